"""Estimates of precision and recall from incomplete labels, with 95% confidence intervals.

The intervals are Clopper-Pearson intervals. For ``k`` successes and ``m`` failures, the lower bound is a
quantile of Beta(k, m + 1) and the upper bound a quantile of Beta(k + 1, m). They are computed by sampling,
because for recall ``m`` is itself uncertain. The seed is fixed, so equal counts give equal intervals.
"""

from datetime import datetime

import numpy as np
from msgspec import Struct, field

from glasstree.array_types import FloatArray
from glasstree.service.monitoring.counts import DailyCounts, LabelCounts
from glasstree.service.store.database import to_datetime

_MAX_INTERVAL_WIDTH = 0.5  # An estimate with a wider interval is reported as unknown.
# Recall is also unknown if the unlabeled passed decisions could contain more undetected positives than
# this multiple of the estimated number of positives.
_MAX_UNDETECTED_RATIO_WITHOUT_AUDIT = 0.1
_MAX_UNDETECTED_RATIO_WITH_AUDIT = 2.0
_MAX_LOOKBACK_DAYS = 90  # Extended if label_delay_days is longer.

_SAMPLE_COUNT = 4_000
_LOWER_QUANTILE = 0.025
_UPPER_QUANTILE = 0.975


class Estimate(Struct):
    """A rate and its 95% confidence interval.

    ``value`` is None if the labels are insufficient for a point estimate. The bounds are valid regardless.
    """

    __schema_name__ = "Estimate"

    value: float | None = field(name="value")
    low: float = field(name="low")
    high: float = field(name="high")


class DatedEstimate(Estimate):
    """An estimate, with the time range and the model versions of the decisions that it is based on."""

    __schema_name__ = "DatedEstimate"

    start_time: datetime = field(name="since")
    end_time: datetime = field(name="until")
    model_versions: list[int] = field(name="model_versions")


def estimate_precision(counts: LabelCounts) -> Estimate:
    """Estimate precision from the labeled alerts."""
    rng = np.random.default_rng(0)
    labeled_count = counts.alert_count - counts.unlabeled_alert_count
    false_positives = labeled_count - counts.true_positives
    lower_samples = _sample_beta(rng, counts.true_positives, false_positives + 1)
    upper_samples = _sample_beta(rng, counts.true_positives + 1, false_positives)
    precision = counts.true_positives / labeled_count if labeled_count else None
    return _build_estimate(precision, lower_samples, upper_samples)


def estimate_recall(counts: LabelCounts) -> Estimate:
    """Estimate TP / (TP + FN), where unlabeled decisions make both terms uncertain.

    Unlabeled alerts are not a random sample, because reviewers take the highest scores first. The lower
    bound therefore assumes that all are negative, and the upper bound that all are positive.

    Unlabeled passed decisions are assumed to be positive at the audit's positive rate, within that rate's
    confidence interval, which is [0, 1] without an audit. The ratio has its own sampling error too, so one
    false negative in two positives does not raise an alarm.
    """
    rng = np.random.default_rng(0)
    audit_positive_rate = 0.0
    effective_sample_size = 0.0
    false_negatives = float(counts.false_negatives)
    max_undetected_ratio = _MAX_UNDETECTED_RATIO_WITHOUT_AUDIT
    if counts.audit_count > 0:
        audit_positive_rate = counts.audit_positive_weight_sum / counts.audit_weight_sum
        effective_sample_size = counts.audit_weight_sum**2 / counts.audit_squared_weight_sum  # Kish's.
        false_negatives += _estimate_unreported_false_negatives(counts)
        max_undetected_ratio = _MAX_UNDETECTED_RATIO_WITH_AUDIT

    audit_positives = audit_positive_rate * effective_sample_size
    audit_negatives = max(1 - audit_positive_rate, 0) * effective_sample_size
    upper_positive_rates = _sample_beta(rng, audit_positives + 1, audit_negatives)
    lower_positive_rates = _sample_beta(rng, audit_positives, audit_negatives + 1)
    upper_false_negatives = false_negatives + counts.unlabeled_passed_count * upper_positive_rates
    lower_false_negatives = counts.false_negatives + counts.unlabeled_passed_count * lower_positive_rates
    max_true_positives = counts.true_positives + counts.unlabeled_alert_count
    lower_samples = _sample_beta(rng, counts.true_positives, upper_false_negatives + 1)
    upper_samples = _sample_beta(rng, max_true_positives + 1, lower_false_negatives)

    true_positives = _estimate_true_positives(counts)
    unlabeled_false_negatives = counts.unlabeled_passed_count * audit_positive_rate
    positive_count = true_positives + false_negatives + unlabeled_false_negatives
    # A recall near 0 has a narrow interval even if the number of false negatives is almost unconstrained.
    # It is then only an upper bound, so the width of the interval alone cannot decide whether it is known.
    max_false_negatives = np.quantile(upper_false_negatives, _UPPER_QUANTILE)
    max_undetected_count = max_false_negatives - false_negatives - unlabeled_false_negatives
    is_known = positive_count > 0 and max_undetected_count <= positive_count * max_undetected_ratio
    return _build_estimate(
        true_positives / positive_count if is_known else None, lower_samples, upper_samples
    )


def estimate_window_recall(daily_counts: DailyCounts, days_ago: int) -> DatedEstimate:
    """Estimate recall in the window that ended ``days_ago`` days before now."""
    counts = daily_counts.get_window_counts(days_ago)
    recall = estimate_recall(counts)
    start_time, end_time = daily_counts.get_window_time_range(days_ago)
    return DatedEstimate(
        value=recall.value,
        low=recall.low,
        high=recall.high,
        start_time=to_datetime(start_time),
        end_time=to_datetime(end_time),
        model_versions=counts.model_versions,
    )


def estimate_latest_recall(daily_counts: DailyCounts) -> tuple[int, DatedEstimate]:
    """Return ``days_ago`` and the recall of the latest window whose recall is known.

    If there is no such window, the result is for the current window.
    """
    label_delay_days = daily_counts.settings.label_delay_days or 0
    lookback_days = min(daily_counts.day_count, max(_MAX_LOOKBACK_DAYS, label_delay_days + 1))
    for days_ago in range(lookback_days):
        counts = daily_counts.get_window_counts(days_ago)
        has_positives = counts.true_positives > 0 or counts.false_negatives > 0
        if has_positives and estimate_recall(counts).value is not None:
            return days_ago, estimate_window_recall(daily_counts, days_ago)
    return 0, estimate_window_recall(daily_counts, 0)


def _estimate_true_positives(counts: LabelCounts) -> float:
    """Add the expected positives among the unlabeled alerts to the labeled ones.

    The expectation is the sum of their scores, calibrated by the ratio of positives to scores among the
    labeled alerts, with add-one smoothing.
    """
    expected_count = (
        counts.unlabeled_alert_score_sum * (counts.true_positives + 1) / (counts.labeled_alert_score_sum + 1)
    )
    return counts.true_positives + min(counts.unlabeled_alert_count, expected_count)


def _estimate_unreported_false_negatives(counts: LabelCounts) -> float:
    """Return how many fewer false negatives the unaudited days have than the other days' rate predicts.

    Unaudited days are usually the latest, so more of their outcomes are still to be reported.
    """
    other_false_negatives = counts.false_negatives - counts.unaudited_false_negatives
    other_passed_count = counts.passed_count - counts.unaudited_passed_count
    expected_count = other_false_negatives / max(other_passed_count, 1) * counts.unaudited_passed_count
    return max(expected_count - counts.unaudited_false_negatives, 0)


def _sample_beta(rng: np.random.Generator, alpha: float | FloatArray, beta: float | FloatArray) -> FloatArray:
    """Sample from Beta(alpha, beta). Unlike ``rng.beta``, this allows one of the parameters to be 0."""
    alpha_samples = rng.standard_gamma(alpha, _SAMPLE_COUNT)
    beta_samples = rng.standard_gamma(beta, _SAMPLE_COUNT)
    return alpha_samples / (alpha_samples + beta_samples)


def _build_estimate(value: float | None, lower_samples: FloatArray, upper_samples: FloatArray) -> Estimate:
    low = float(np.quantile(lower_samples, _LOWER_QUANTILE))
    high = float(np.quantile(upper_samples, _UPPER_QUANTILE))
    return Estimate(value=value if high - low <= _MAX_INTERVAL_WIDTH else None, low=low, high=high)
