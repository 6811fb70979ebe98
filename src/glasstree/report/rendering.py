"""The Jinja environment of the reports and of the service's pages.

Autoescaping is on, so users' text is never interpreted as HTML. ``page.html`` inlines its style sheet and
script, and its content security policy allows only that script to run.
"""

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from glasstree import formatting
from glasstree.report.alert_summary import format_alert_summary
from glasstree.template_translation import install_translation

_REPORT_PACKAGE = "glasstree.report"

# Templates use these names. Each is a filter, and also a global so that it can be passed as an argument.
_FORMATTERS: dict[str, Callable[..., str]] = {
    "escape_control_characters": formatting.escape_control_characters,
    "format_amount": formatting.format_amount,
    "format_count": formatting.format_count,
    "format_interval": formatting.format_interval,
    "format_metric": formatting.format_metric,
    "format_metric_difference": formatting.format_metric_difference,
    "format_number": formatting.format_number,
    "format_percent": formatting.format_percent,
    "format_percent_setting": formatting.format_percent_setting,
    "format_plural": formatting.format_plural,
    "format_score_threshold": formatting.format_score_threshold,
    "format_weight": formatting.format_weight,
    "pluralize_noun": formatting.pluralize_noun,
}


@cache
def get_environment(package: str = _REPORT_PACKAGE) -> Environment:
    """Return the environment for ``package``'s ``templates`` directory, with the report's as a fallback."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader(_REPORT_PACKAGE)])
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )

    def read_asset(name: str) -> Markup:
        """Return a file of the template directories verbatim, to be inlined."""
        source, _, _ = loader.get_source(environment, name)
        return Markup(source)

    def hash_asset(name: str) -> str:
        """Return the hash by which a content security policy allows the inlined file."""
        digest = hashlib.sha256(read_asset(name).encode()).digest()
        return f"sha256-{base64.b64encode(digest).decode()}"

    install_translation(environment)
    environment.filters.update(_FORMATTERS)
    environment.globals.update(
        _FORMATTERS,
        format_alert_summary=format_alert_summary,
        read_asset=read_asset,
        hash_asset=hash_asset,
        version=version("glasstree"),
    )
    return environment


def render_template(template_name: str, package: str = _REPORT_PACKAGE, **context: object) -> str:
    """Render a template of ``package``, with ``context`` as its variables."""
    return get_environment(package).get_template(template_name).render(context)
