"""The statistics and alarms that the Monitor page, ``/v1/monitor`` and ``/metrics`` all report."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from glasstree.evaluate.drift import PSI_WARNING_THRESHOLD
from glasstree.formatting import format_list, format_percent
from glasstree.service.errors import UnavailableError
from glasstree.service.monitoring.counts import DailyCounts
from glasstree.service.monitoring.drift import DriftReport, measure_drift
from glasstree.service.monitoring.estimates import (
    DatedEstimate,
    Estimate,
    estimate_latest_recall,
    estimate_precision,
    estimate_window_recall,
)
from glasstree.service.monitoring.history import (
    HistoryPoint,
    SettingsPeriod,
    build_history,
    compute_default_min_recall,
    read_settings_periods,
)
from glasstree.service.store.alarms import Alarm, AlarmPeriod, read_alarm_periods, record_alarms, record_drift
from glasstree.service.store.database import SECONDS_PER_DAY, Store, to_datetime
from glasstree.service.store.latency import compute_median_and_p99, load_latency_counts
from glasstree.service.store.model_registry import get_champion_version, read_champion
from glasstree.service.store.reviews import count_pending_reviews
from glasstree.service.store.settings import Settings
from glasstree.service.threshold_control import check_threshold
from glasstree.stored_messages import format_message

_MAX_NAMES_IN_MESSAGE = 4


class MonitorStatus(Struct):
    """The statistics of the last ``window_days``. ``recall`` is from the latest window where it is known.

    ``model_versions`` made the window's decisions. The last three fields cover the requested history.
    """

    __schema_name__ = "Status"

    created_at: datetime = field(name="at")
    settings: Settings = field(name="settings")
    alarms: list[Alarm] = field(name="alarms")
    decision_count: int = field(name="decisions")
    alert_count: int = field(name="alerts")
    model_versions: list[int] = field(name="model_versions")
    pending_review_counts: dict[str, int] = field(name="waiting")
    precision: Estimate = field(name="precision")
    recall: DatedEstimate = field(name="recall")
    min_recall: float | None = field(name="recall_floor")
    median_seconds: float | None = field(name="median_seconds")
    p99_seconds: float | None = field(name="p99_seconds")
    drift: DriftReport = field(name="drift")
    history: list[HistoryPoint] = field(name="history")
    alarm_periods: list[AlarmPeriod] = field(name="alarm_history")
    settings_periods: list[SettingsPeriod] = field(name="settings_history")


def refresh_status(store: Store, history_days: int = 0) -> MonitorStatus:
    """Compute the current statistics and alarms, and add the alarms and the drift to the stored history.

    The history has one point per day, oldest first, or one point per hour if ``history_days`` is 1.
    """
    now = store.clock()
    with store.open_connection() as connection:
        settings, model = read_champion(connection)
        daily_counts = DailyCounts(connection, settings, now)
        window_counts = daily_counts.get_window_counts()
        window_start_time, _ = daily_counts.get_window_time_range()

        drift = measure_drift(connection, model, window_start_time, now, window_counts.decision_count)
        precision = estimate_precision(window_counts)
        recall_days_ago, recall = estimate_latest_recall(daily_counts)
        min_recall = compute_default_min_recall(model) if settings.min_recall is None else settings.min_recall
        check_results = [
            check_threshold(daily_counts, model),
            _check_recall(daily_counts, recall_days_ago, recall, min_recall),
            _check_minimum("precision", precision, settings.min_precision, window_counts.model_versions),
            _check_drift(drift),
        ]
        alarms = [alarm for alarm in check_results if alarm is not None]
        with suppress(UnavailableError):  # A full store can still be monitored. The next call records these.
            record_alarms(store, alarms, get_champion_version(settings), now)
            if drift.leaves is not None:
                record_drift(store, max(item.psi for item in (drift.leaves, *(drift.columns or []))), now)

        history_start_time = now - history_days * SECONDS_PER_DAY
        latency_counts = load_latency_counts(store, min(window_start_time, history_start_time))
        history = build_history(daily_counts, latency_counts, history_days)
        alarm_periods = read_alarm_periods(connection, history_start_time)
        settings_periods = read_settings_periods(connection, settings, history_start_time)
    median_seconds, p99_seconds = compute_median_and_p99(latency_counts, window_start_time, now)
    return MonitorStatus(
        created_at=to_datetime(now),
        settings=settings,
        alarms=alarms,
        decision_count=window_counts.decision_count,
        alert_count=window_counts.alert_count,
        model_versions=window_counts.model_versions,
        pending_review_counts=count_pending_reviews(store),
        precision=precision,
        recall=recall,
        min_recall=min_recall,
        median_seconds=median_seconds,
        p99_seconds=p99_seconds,
        drift=drift,
        history=history,
        alarm_periods=alarm_periods,
        settings_periods=settings_periods,
    )


def format_model_versions(versions: Sequence[int]) -> str:
    """Return ``version 2`` or ``versions 1, 2``."""
    numbers_text = format_list([str(version) for version in versions], _MAX_NAMES_IN_MESSAGE)
    return (
        format_message("version {number}", number=numbers_text)
        if len(versions) == 1
        else format_message("versions {numbers}", numbers=numbers_text)
    )


def _check_recall(
    daily_counts: DailyCounts, latest_days_ago: int, latest_recall: DatedEstimate, min_recall: float | None
) -> Alarm | None:
    """Return the most severe recall alarm, if any.

    An estimate from the audit is available early, but has a wide interval. Unless that whole interval meets
    ``min_recall``, the latest window with mature labels is checked too.
    """
    if min_recall is None:
        return None
    settings = daily_counts.settings
    recall_by_days_ago = {latest_days_ago: latest_recall}
    delay_days = settings.label_delay_days
    if delay_days is not None and delay_days > latest_days_ago and latest_recall.low < min_recall:
        recall_by_days_ago[delay_days] = estimate_window_recall(daily_counts, delay_days)

    alarms = []
    for days_ago, recall in recall_by_days_ago.items():
        alarm = _check_minimum("recall", recall, min_recall, recall.model_versions)
        if alarm is None:
            continue
        if days_ago > 0:
            alarm.message += " " + format_message(
                "This is for the window that ended on {date}.", date=f"{recall.end_time:%d %b}"
            )
        is_by_other_versions = settings.model_version not in recall.model_versions
        if is_by_other_versions or (days_ago > 0 and len(recall.model_versions) > 1):
            alarm.level = "warning"
            alarm.message += " " + format_message("The model has changed since.")
        alarms.append(alarm)
    return max(alarms, key=lambda alarm: alarm.level == "alarm", default=None)


def _check_minimum(
    subject: Literal["recall", "precision"],
    estimate: Estimate,
    minimum: float | None,
    model_versions: Sequence[int],
) -> Alarm | None:
    """Return an alarm if the point estimate, or the upper bound if there is none, is below ``minimum``."""
    compared_value = estimate.high if estimate.value is None else estimate.value
    if minimum is None or compared_value >= minimum:
        return None
    if estimate.value is None:
        value_text = format_message("at most {high}", high=format_percent(estimate.high))
    else:
        value_text = format_message(
            "{value} ({low} to {high})",
            value=format_percent(estimate.value),
            low=format_percent(estimate.low),
            high=format_percent(estimate.high),
        )
    values = {
        "value": value_text,
        "versions": format_model_versions(model_versions),
        "floor": format_percent(minimum),
    }
    if subject == "recall":
        message = format_message("Recall is {value} for {versions}, below its floor of {floor}.", **values)
    else:
        message = format_message("Precision is {value} for {versions}, below its floor of {floor}.", **values)
    return Alarm(
        subject=subject,
        level="alarm" if estimate.high < minimum else "warning",
        message=message,
    )


def _check_drift(report: DriftReport) -> Alarm | None:
    drifted_names = [drift.name for drift in report.columns or [] if drift.psi >= PSI_WARNING_THRESHOLD]
    if report.leaves is not None and report.leaves.psi >= PSI_WARNING_THRESHOLD:
        drifted_names.insert(0, format_message("the tree's leaves"))
    if not drifted_names:
        return None
    names_text = format_list(drifted_names, _MAX_NAMES_IN_MESSAGE)
    return Alarm(
        subject="drift",
        level="warning",
        message=format_message("Traffic differs from training in {names_text}.", names_text=names_text),
    )
