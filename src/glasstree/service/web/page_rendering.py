"""Render the HTML pages.

The functions that take a ``Store`` run in the ``BackgroundExecutor``, so their arguments and results must be
picklable. The plotting modules use much memory, so they are imported only inside those functions.
"""

import json
from functools import lru_cache
from importlib import import_module
from typing import NamedTuple
from urllib.parse import urlencode

from markupsafe import Markup

from glasstree.evaluate.drift import PSI_WARNING_THRESHOLD
from glasstree.formatting import escape_control_characters
from glasstree.inspection.explainer import Explainer
from glasstree.model.alerts import get_threshold_rule
from glasstree.model.model import Model
from glasstree.report.rendering import render_template
from glasstree.service.monitoring.drift import MIN_DRIFT_ROWS
from glasstree.service.monitoring.status import format_model_versions, refresh_status
from glasstree.service.retraining.summary import (
    format_changed_alerts,
    format_rule_changes,
    format_test_weighting,
)
from glasstree.service.scoring.scorer import replace_threshold
from glasstree.service.store.alarms import Alarm
from glasstree.service.store.database import Store
from glasstree.service.store.decisions import QueueName, load_decision
from glasstree.service.store.model_registry import get_champion_version, list_model_versions, read_model
from glasstree.service.store.retrainings import list_retrainings
from glasstree.service.store.reviews import SortOrder, count_pending_reviews, list_pending_reviews
from glasstree.service.store.search import VerdictFilter, list_judged_cases, list_reviewers, search_decisions
from glasstree.service.store.settings import list_audit_log, load_settings, read_settings
from glasstree.service.web.auth import SessionUser
from glasstree.service.web.charts import CHART_TITLES, render_monitor_charts
from glasstree.translation import get_script_translations, mark_message, translate, use_language

WEB_PACKAGE = "glasstree.service.web"
PAGE_SIZE = 50  # Cases in a list.
MAX_AUDIT_LOG_ENTRIES = 50
MAX_RETRAININGS = 10

_SETTING_NAMES = {
    "model_version": mark_message("model version"),
    "threshold": mark_message("threshold"),
    "alerts_per_day": mark_message("alerts per day"),
    "recall_target": mark_message("recall target"),
    "audit_rate": mark_message("audit rate"),
    "window_days": mark_message("window days"),
    "outcome_days": mark_message("outcome days"),
    "recall_floor": mark_message("recall floor"),
    "precision_floor": mark_message("precision floor"),
}
_EXAMPLE_VALUE_BY_KIND = {"number": 0, "time": "2025-01-31T09:30:00", "category": None}


class PageContext(NamedTuple):
    """What ``base.html`` shows on every page, and the page's language."""

    user: SessionUser | None
    alarms: list[Alarm]
    language: str


def render_queue_page(
    store: Store, context: PageContext, queue: QueueName, order: SortOrder, offset: int
) -> str:
    model = _load_champion(store)
    return _render_page(
        "queue.html",
        context,
        decisions=list_pending_reviews(store, queue, order, PAGE_SIZE, offset),
        pending_counts=count_pending_reviews(store),
        has_threshold=get_threshold_rule(model) is not None,
        has_amounts=model.metadata.amount_column is not None,
        queue=queue,
        order=order,
        offset=offset,
        page_size=PAGE_SIZE,
    )


def render_case_page(store: Store, context: PageContext, decision_id: str, order: SortOrder) -> str:
    """Explain a decision with the model version and the threshold that made it."""
    from glasstree.views.plot.svg import export_svg

    decision = load_decision(store, decision_id)
    model = replace_threshold(_load_model(store, decision.model_version), decision.threshold)
    with use_language(context.language):
        explanation = Explainer(model).explain(decision.features)
        path_svg = Markup(export_svg(model, record=decision.features, max_depth=0))
    return _render_page(
        "case.html",
        context,
        decision=decision,
        explanation=explanation,
        labels=_format_labels(model),
        has_amounts=model.metadata.amount_column is not None,
        path_svg=path_svg,
        order=order,
    )


def render_judged_page(store: Store, context: PageContext, verdict_filter: VerdictFilter, offset: int) -> str:
    total_count, decisions = list_judged_cases(store, verdict_filter, PAGE_SIZE, offset)
    query_keys = ("reviewer", "verdict", "outcome", "queue", "since", "until")
    filters = {key: value for key, value in zip(query_keys, verdict_filter, strict=True) if value}
    return _render_page(
        "judged.html",
        context,
        decisions=decisions,
        total_count=total_count,
        reviewer_options={name: name for name in (*list_reviewers(store), verdict_filter.reviewer) if name},
        labels=_format_labels(_load_champion(store)),
        filters=filters,
        filter_query=urlencode(filters),
        offset=offset,
        page_size=PAGE_SIZE,
    )


def render_search_page(store: Store, context: PageContext, id_prefix: str) -> str:
    decisions = search_decisions(store, id_prefix, PAGE_SIZE + 1) if id_prefix else []
    return _render_page(
        "search.html",
        context,
        id_prefix=id_prefix,
        decisions=decisions[:PAGE_SIZE],
        is_truncated=len(decisions) > PAGE_SIZE,
        labels=_format_labels(_load_champion(store)),
    )


def render_threshold_page(store: Store, context: PageContext) -> str:
    revision = _load_settings_revision(store)
    return _render_page(
        "threshold.html",
        context,
        settings_revision=revision,
        settings=load_settings(store),
        audit_log=list_audit_log(store, MAX_AUDIT_LOG_ENTRIES),
        max_audit_log_entries=MAX_AUDIT_LOG_ENTRIES,
        translate_setting_name=_translate_setting_name,
    )


def render_monitor_page(
    store: Store, user: SessionUser | None, language: str, history_days: int
) -> tuple[str, list[Alarm]]:
    """Return the HTML, and the current alarms, which the caller caches for the other pages."""
    revision = _load_settings_revision(store)
    status = refresh_status(store, history_days)
    with use_language(language):
        charts = render_monitor_charts(status, is_hourly=history_days == 1)
    html = _render_page(
        "monitor.html",
        PageContext(user, status.alarms, language),
        settings_revision=revision,
        status=status,
        history_days=history_days,
        charts=charts,
        chart_titles=CHART_TITLES,
        format_model_versions=format_model_versions,
        min_drift_rows=MIN_DRIFT_ROWS,
        psi_warning_threshold=PSI_WARNING_THRESHOLD,
    )
    return html, status.alarms


def render_models_page(store: Store, context: PageContext) -> str:
    revision = _load_settings_revision(store)
    settings = load_settings(store)
    features = _build_example_features(_load_model(store, get_champion_version(settings)))
    # A model without a threshold is served by /v1/predict, which takes no id.
    example_request = (
        {"features": features} if settings.threshold is None else {"id": "t1", "features": features}
    )
    return _render_page(
        "models.html",
        context,
        settings_revision=revision,
        settings=settings,
        model_versions=list_model_versions(store),
        retrainings=list_retrainings(store, MAX_RETRAININGS),
        example_request_json=json.dumps(example_request, indent=2, ensure_ascii=False),
        format_rule_changes=format_rule_changes,
        format_test_weighting=format_test_weighting,
        format_changed_alerts=format_changed_alerts,
    )


def render_login_page(language: str) -> str:
    return _render_page("login.html", PageContext(user=None, alarms=[], language=language))


def render_error_page(message: str, language: str) -> str:
    return _render_page("error.html", PageContext(user=None, alarms=[], language=language), message=message)


def warm_up_pages(_: Store) -> None:
    """Import the plotting modules in the executor's process, before the first page needs them."""
    import_module("glasstree.views.plot.svg")


@lru_cache(maxsize=8)  # A stored model is immutable.
def _load_model(store: Store, version: int) -> Model:
    with store.open_connection() as connection:
        return read_model(connection, version)


def _load_champion(store: Store) -> Model:
    return _load_model(store, get_champion_version(load_settings(store)))


def _load_settings_revision(store: Store) -> int:
    """Return the revision that a page's changes expect.

    Call it before reading what the page shows. A change in between then causes a conflict, whereas a revision
    that was read afterwards would cover a change that the user never saw.
    """
    with store.open_connection() as connection:
        revision, _ = read_settings(connection)
    return revision


def _format_labels(model: Model) -> dict[bool, str]:
    """Return the text for a positive and a negative label, such as ``fraud = 1``."""
    rule = get_threshold_rule(model)
    if rule is None:
        return {True: "positive", False: "negative"}
    return {
        bool(label == rule.positive): escape_control_characters(f"{model.target or 'class'} = {label}")
        for label in model.classes
    }


def _translate_setting_name(json_key: str) -> str:
    return translate(_SETTING_NAMES.get(json_key, json_key.replace("_", " ")))


def _build_example_features(model: Model) -> dict[str, object]:
    return {
        column.name: column.levels[0] if column.levels else _EXAMPLE_VALUE_BY_KIND[column.kind]
        for column in model.schema.required_inputs
    }


def _render_page(template_name: str, context: PageContext, **variables: object) -> str:
    with use_language(context.language):
        return render_template(
            template_name,
            WEB_PACKAGE,
            user=context.user,
            alarms=context.alarms,
            script_translations=get_script_translations(),
            **variables,
        )
