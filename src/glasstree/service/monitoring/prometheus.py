"""The monitoring statistics in Prometheus's text format.

They are computed from the store, so every worker reports the same values. Users' dashboards and alerting
rules depend on the metric names, label names and label values, so each is written out in full.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from itertools import accumulate
from math import nan
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from glasstree.service.monitoring.estimates import Estimate
from glasstree.service.monitoring.status import MonitorStatus, refresh_status
from glasstree.service.store.alarms import AlarmSubject
from glasstree.service.store.database import Store
from glasstree.service.store.latency import (
    BIN_BOUNDS,
    LatencyCount,
    count_successes_by_bin,
    load_latency_totals,
)

CONTENT_TYPE = "text/plain; version=0.0.4"

_SEVERITY_BY_LEVEL = {"warning": 1, "alarm": 2}


def render_metrics(store: Store) -> bytes:
    """Return the response body of ``/metrics``."""
    return generate_latest(_StoreCollector(store))


class _StoreCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store = store

    def collect(self) -> Iterator[Metric]:
        yield from _build_request_metrics(load_latency_totals(self._store))
        yield from _build_status_metrics(refresh_status(self._store))


def _build_request_metrics(latency_totals: list[LatencyCount]) -> Iterator[Metric]:
    request_counts_by_status = Counter[int]()
    for total in latency_totals:
        request_counts_by_status[total.status_code] += total.request_count
    counter = CounterMetricFamily("glasstree_score_requests", "Scoring requests.", labels=["status"])
    for status_code, request_count in sorted(request_counts_by_status.items()):
        counter.add_metric([str(status_code)], request_count)
    yield counter

    bound_labels = [*map(str, BIN_BOUNDS), "+Inf"]
    cumulative_counts = accumulate(count_successes_by_bin(latency_totals))
    yield HistogramMetricFamily(
        "glasstree_score_seconds",
        "Latency of successful scoring requests, including the database write.",
        buckets=list(zip(bound_labels, cumulative_counts, strict=True)),
        sum_value=sum(total.total_seconds for total in latency_totals if total.status_code == HTTPStatus.OK),
    )


def _build_status_metrics(status: MonitorStatus) -> Iterator[Metric]:
    settings = status.settings
    alert_rate = status.alert_count / status.decision_count if status.decision_count else None
    leaf_psi = status.drift.leaves.psi if status.drift.leaves else None
    yield _build_gauge("glasstree_model_version", "Version of the champion model.", settings.model_version)
    yield _build_gauge("glasstree_threshold", "Lowest score that raises an alert.", settings.threshold)
    yield _build_gauge("glasstree_window_decisions", "Decisions in the window.", status.decision_count)
    yield _build_gauge("glasstree_window_alerts", "Alerts in the window.", status.alert_count)
    yield _build_gauge("glasstree_alert_rate", "Alerts divided by decisions in the window.", alert_rate)
    yield _build_gauge("glasstree_recall_floor", "Recall below this raises an alarm.", status.min_recall)
    yield _build_gauge("glasstree_leaf_drift", "PSI of the leaves against the training data.", leaf_psi)
    yield _build_estimate_gauge("glasstree_precision", status.precision)
    yield _build_estimate_gauge("glasstree_recall", status.recall)
    yield _build_labeled_gauge(
        "glasstree_waiting", "Decisions pending review.", "queue", status.pending_review_counts
    )

    versions = {str(version): 1 for version in status.model_versions}
    yield _build_labeled_gauge(
        "glasstree_window_model", "1 for each version with decisions in the window.", "version", versions
    )
    versions = {str(version): 1 for version in status.recall.model_versions}
    yield _build_labeled_gauge(
        "glasstree_recall_model", "1 for each version that glasstree_recall covers.", "version", versions
    )

    psi_by_column = {drift.name: drift.psi for drift in status.drift.columns or []}
    yield _build_labeled_gauge(
        "glasstree_column_drift", "PSI of a column against the training data.", "column", psi_by_column
    )

    severity_by_subject = dict.fromkeys(get_args(AlarmSubject), 0)
    for alarm in status.alarms:
        severity_by_subject[alarm.subject] = _SEVERITY_BY_LEVEL[alarm.level]
    yield _build_labeled_gauge(
        "glasstree_alarm", "0 for none, 1 for a warning, 2 for an alarm.", "subject", severity_by_subject
    )


def _build_gauge(name: str, description: str, value: float | None) -> Metric:
    return GaugeMetricFamily(name, description, nan if value is None else value)


def _build_estimate_gauge(name: str, estimate: Estimate) -> Metric:
    description = "Point estimate (NaN if unknown) and bounds of the 95% confidence interval."
    values_by_label = {"estimate": estimate.value, "low": estimate.low, "high": estimate.high}
    return _build_labeled_gauge(name, description, "figure", values_by_label)


def _build_labeled_gauge(
    name: str, description: str, label_name: str, values_by_label: Mapping[str, float | None]
) -> Metric:
    gauge = GaugeMetricFamily(name, description, labels=[label_name])
    for label_value, value in values_by_label.items():
        gauge.add_metric([label_value], nan if value is None else value)
    return gauge
