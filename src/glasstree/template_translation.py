"""Translation in Jinja templates."""

from jinja2 import Environment
from markupsafe import Markup

from glasstree.stored_messages import translate_message
from glasstree.translation import get_language_tag, translate


def install_translation(environment: Environment) -> None:
    """Give templates ``_("Rule {number}", number=3)``, ``language_tag()`` and the filter ``translate``.

    The message of ``_`` is HTML, and its values are escaped. The filter is for plain text that Python code
    has marked with ``mark_message``, and ``translate_message(text)`` is for stored text.
    """
    environment.globals.update(
        _=_translate_html, language_tag=get_language_tag, translate_message=translate_message
    )
    environment.filters["translate"] = translate


def _translate_html(message: str, /, **values: object) -> Markup:
    html = Markup(translate(message))
    return html.format(**values) if values else html
