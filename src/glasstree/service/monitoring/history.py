"""The monitor's time series: the statistics of each hour or day, and the settings in force at each time."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache

import msgspec
from msgspec import Struct, field
from sqlalchemy import Connection, select

from glasstree.model.alerts import compute_training_recall, get_threshold_rule
from glasstree.model.model import Model
from glasstree.service.monitoring.counts import DailyCounts, LabelCounts, query_label_counts
from glasstree.service.monitoring.estimates import Estimate, estimate_precision, estimate_recall
from glasstree.service.store.alarms import read_drift_history
from glasstree.service.store.database import SECONDS_PER_DAY, SECONDS_PER_HOUR, to_datetime
from glasstree.service.store.latency import LatencyCount, compute_median_and_p99
from glasstree.service.store.model_registry import read_model
from glasstree.service.store.settings import Settings
from glasstree.service.store.tables import audit_log

# The default min_recall is this fraction of the recall on the training data, which is optimistically biased.
_DEFAULT_MIN_RECALL_RATIO = 2 / 3
_HOURS_PER_DAY = 24
_PERIOD_KEYS = frozenset({"model_version", "threshold", "recall_floor", "precision_floor"})


class HistoryPoint(Struct):
    """The statistics of one hour or day. A day's precision and recall cover the window that ends with it.

    ``model_versions`` made the decisions that precision and recall cover. ``max_psi`` is the highest PSI
    that the service measured in this hour or day, against the champion of that time.
    """

    __schema_name__ = "Point"

    end_time: datetime = field(name="until")
    decision_count: int = field(name="decisions")
    alert_count: int = field(name="alerts")
    precision: Estimate = field(name="precision")
    recall: Estimate = field(name="recall")
    model_versions: list[int] = field(name="model_versions")
    max_psi: float | None = field(name="psi")
    median_seconds: float | None = field(name="median_seconds")
    p99_seconds: float | None = field(name="p99_seconds")


class SettingsPeriod(Struct):
    """The champion, its threshold and the floors, from ``start_time`` until the next period."""

    __schema_name__ = "SettingsPeriod"

    start_time: datetime = field(name="since")
    model_version: int = field(name="model_version")
    threshold: float | None = field(name="threshold")
    min_recall: float | None = field(name="recall_floor")
    min_precision: float | None = field(name="precision_floor")


def compute_default_min_recall(model: Model) -> float | None:
    """Return the floor that applies if none is set. A model that raises no alerts has none."""
    rule = get_threshold_rule(model)
    if rule is None:
        return None
    return round(_DEFAULT_MIN_RECALL_RATIO * compute_training_recall(model, rule.threshold), 2)


def build_history(
    daily_counts: DailyCounts, latency_counts: Sequence[LatencyCount], history_days: int
) -> list[HistoryPoint]:
    """Return one point per day, oldest first, or one point per hour if ``history_days`` is 1."""
    connection = daily_counts.connection
    psi_by_time = read_drift_history(connection, daily_counts.now - history_days * SECONDS_PER_DAY)
    history = []
    if history_days == 1:
        for hours_ago in reversed(range(_HOURS_PER_DAY)):
            end_time = daily_counts.now - hours_ago * SECONDS_PER_HOUR
            time_range = (end_time - SECONDS_PER_HOUR, end_time)
            counts = query_label_counts(connection, *time_range, is_label_mature=False)
            history.append(_build_point(time_range, counts, counts, latency_counts, psi_by_time))
    else:
        for days_ago in reversed(range(min(history_days, daily_counts.day_count))):
            time_range = daily_counts.get_time_range(days_ago)
            day_counts = daily_counts.get_day_counts(days_ago)
            window_counts = daily_counts.get_window_counts(days_ago)
            history.append(_build_point(time_range, day_counts, window_counts, latency_counts, psi_by_time))
    return history


def _build_point(
    time_range: tuple[float, float],
    volume_counts: LabelCounts,
    metric_counts: LabelCounts,
    latency_counts: Sequence[LatencyCount],
    psi_by_time: Mapping[int, float],
) -> HistoryPoint:
    start_time, end_time = time_range
    # Without decisions, any requests in the overlapping hours belong to a neighboring point.
    median_seconds, p99_seconds = compute_median_and_p99(
        latency_counts if volume_counts.decision_count else [], start_time, end_time
    )
    return HistoryPoint(
        end_time=to_datetime(end_time),
        decision_count=volume_counts.decision_count,
        alert_count=volume_counts.alert_count,
        precision=estimate_precision(metric_counts),
        recall=estimate_recall(metric_counts),
        model_versions=metric_counts.model_versions,
        max_psi=max(
            (psi for time, psi in psi_by_time.items() if start_time < time <= end_time), default=None
        ),
        median_seconds=median_seconds,
        p99_seconds=p99_seconds,
    )


def read_settings_periods(
    connection: Connection, settings: Settings, start_time: float
) -> list[SettingsPeriod]:
    """Return the periods since ``start_time``, oldest first. The last one has the current ``settings``."""

    @cache
    def read_default_min_recall(model_version: int) -> float | None:
        return compute_default_min_recall(read_model(connection, model_version))

    periods = [
        SettingsPeriod(
            start_time=to_datetime(time),
            model_version=past.model_version,
            threshold=past.threshold,
            min_recall=read_default_min_recall(past.model_version)
            if past.min_recall is None
            else past.min_recall,
            min_precision=past.min_precision,
        )
        for time, past in _iterate_past_settings(connection, settings, start_time)
        if past.model_version is not None
    ]
    return periods[::-1]


def _iterate_past_settings(
    connection: Connection, settings: Settings, start_time: float
) -> Iterator[tuple[float, Settings]]:
    """Undo the audit log from the newest entry, and yield the start time and settings of each period."""
    query = select(audit_log.c.created_at, audit_log.c.changes_json).where(
        audit_log.c.created_at > start_time
    )
    values = msgspec.to_builtins(settings)
    for created_at, changes_json in connection.execute(query.order_by(audit_log.c.revision.desc())).all():
        changes = msgspec.json.decode(changes_json)
        if changed_keys := _PERIOD_KEYS.intersection(changes):
            yield created_at, msgspec.convert(values, Settings)
            values |= {key: changes[key][0] for key in changed_keys}
    yield start_time, msgspec.convert(values, Settings)
