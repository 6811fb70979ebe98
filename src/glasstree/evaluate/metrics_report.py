"""All metrics for a set of predictions, each compared with a constant baseline prediction.

The ``to_dict`` methods define the keys that ``glasstree evaluate --json`` prints. The keys are a released
format, so they are written out instead of being derived from the field names.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from glasstree.evaluate.discrimination import (
    UNDEFINED_ESTIMATE,
    GainsPoint,
    Proportion,
)
from glasstree.evaluate.drift import BinComparison
from glasstree.evaluate.intervals import Estimate
from glasstree.evaluate.metrics_text import format_classification_report, format_regression_report
from glasstree.evaluate.verdicts import RowOrigin
from glasstree.translation import translate

_MAX_LISTED_ERRORS = 10
DECISION_METRICS = ("sensitivity", "specificity", "positive_predictive_value", "negative_predictive_value")
_RATIO_METRICS = ("positive_likelihood_ratio", "negative_likelihood_ratio")
_POSITIVE_CLASS_METRICS = ("gini", "ks", *DECISION_METRICS, *_RATIO_METRICS)


@dataclass(frozen=True)
class MetricWithBaseline:
    """One metric's value for the model and for the baseline. An undefined value is None."""

    model: float | None
    baseline: float | None
    interval: Estimate | None = field(default=None, compare=False)  # The model's, for metrics that have one.

    def to_dict(self) -> dict[str, float | None]:
        bounds = _serialize_bounds(self.interval) if self.interval else {}
        return {"model": self.model, "baseline": self.baseline, **bounds}


@dataclass(frozen=True, kw_only=True)
class _Report:
    """What the reports of both tasks have. ``feature_drift`` is in descending order of PSI."""

    row_count: int
    is_weighted: bool
    beats_baseline: bool | None  # None if the rows cannot tell, because they have only one class.
    verdict: str | None  # The sentence that says that the tree found nothing, if so.
    row_origin: RowOrigin = "unknown"
    leaf_drift: BinComparison | None = field(default=None, compare=False)
    feature_drift: Sequence[BinComparison] = field(default=(), compare=False)

    def _serialize_common_fields(self) -> dict[str, Any]:
        return {
            "n_rows": self.row_count,
            "row_origin": self.row_origin,
            "weighted": self.is_weighted,
            "beats_baseline": self.beats_baseline,
            "verdict": self.verdict,
            "psi": self.leaf_drift and _serialize_drift(self.leaf_drift),
            "feature_psi": {drift.name: _serialize_drift(drift) for drift in self.feature_drift},
        }


@dataclass(frozen=True, kw_only=True)
class ClassMetrics:
    """One-vs-rest metrics of one class. Without sample weights, ``weight`` equals ``row_count``."""

    name: str
    row_count: int
    weight: float
    is_known_to_model: bool
    precision: MetricWithBaseline
    recall: MetricWithBaseline
    f1: MetricWithBaseline
    roc_auc: MetricWithBaseline
    average_precision: MetricWithBaseline
    tie_neutral_average_precision: MetricWithBaseline

    def to_dict(self) -> dict[str, object]:
        return {
            "name": self.name,
            "n_rows": self.row_count,
            "weight": self.weight,
            "known_to_model": self.is_known_to_model,
            "precision": self.precision.to_dict(),
            "recall": self.recall.to_dict(),
            "f1": self.f1.to_dict(),
            "roc_auc": self.roc_auc.to_dict(),
            "average_precision": self.average_precision.to_dict(),
            "tie_neutral_average_precision": self.tie_neutral_average_precision.to_dict(),
        }


@dataclass(frozen=True, kw_only=True)
class ClassificationReport(_Report):
    """The metrics of a classifier.

    The baseline gives every row the training class frequencies, so it always predicts ``baseline_class``.
    ROC AUC and average precision are those of ``positive_class``; if that is None, they are macro averages
    over the classes that have rows. ``confusion_matrix`` is indexed by true class, then predicted class.
    ``positive_metrics`` and ``gains`` set the positive class against all others, and are empty without one.
    """

    baseline_class: str
    positive_class: str | None
    accuracy: MetricWithBaseline
    balanced_accuracy: MetricWithBaseline
    roc_auc: MetricWithBaseline
    average_precision: MetricWithBaseline
    tie_neutral_average_precision: MetricWithBaseline
    log_loss: MetricWithBaseline
    brier_score: MetricWithBaseline
    classes: tuple[ClassMetrics, ...]
    confusion_matrix: tuple[tuple[float, ...], ...]
    warnings: tuple[str, ...]
    positive_metrics: dict[str, MetricWithBaseline]
    gains: tuple[GainsPoint, ...]
    proportions: dict[str, Proportion]  # The sums behind the metrics that can be pooled over folds.

    @property
    def listed_metrics(self) -> dict[str, MetricWithBaseline]:
        """The overall metrics, by JSON key."""
        return {
            "accuracy": self.accuracy,
            "balanced_accuracy": self.balanced_accuracy,
            "roc_auc": self.roc_auc,
            "average_precision": self.average_precision,
            "tie_neutral_average_precision": self.tie_neutral_average_precision,
            "log_loss": self.log_loss,
            "brier_score": self.brier_score,
            **self.positive_metrics,
        }

    @property
    def summary_metrics(self) -> dict[str, MetricWithBaseline]:
        """The metrics that can be averaged over folds. A likelihood ratio may be infinite in one."""
        return {name: metric for name, metric in self.listed_metrics.items() if name not in _RATIO_METRICS}

    def to_dict(self) -> dict[str, Any]:
        """Return the report as built-in values that ``json.dumps`` accepts."""
        undefined_metric = MetricWithBaseline(None, None, UNDEFINED_ESTIMATE)
        undefined_metrics = self.listed_metrics | dict.fromkeys(_POSITIVE_CLASS_METRICS, undefined_metric)
        return {
            "task": "classification",
            **self._serialize_common_fields(),
            "baseline_class": self.baseline_class,
            "positive_class": self.positive_class,
            **{name: metric.to_dict() for name, metric in (undefined_metrics | self.listed_metrics).items()},
            "gains": tuple(
                {
                    "fraction": point.fraction,
                    "gain": {"model": point.gain.value, **_serialize_bounds(point.gain)},
                    "lift": {"model": point.lift.value, **_serialize_bounds(point.lift)},
                }
                for point in self.gains
            ),
            "classes": tuple(class_metrics.to_dict() for class_metrics in self.classes),
            "confusion": self.confusion_matrix,
            "notes": self.warnings,
        }

    def list_frequent_errors(self) -> list[tuple[str, float]]:
        """Return the description and weight of the largest nonzero off-diagonal confusion matrix entries."""
        class_names = [class_metrics.name for class_metrics in self.classes]
        error_weights = np.array(self.confusion_matrix)
        np.fill_diagonal(error_weights, 0)
        flat_indices = np.argsort(-error_weights, axis=None, kind="stable")[:_MAX_LISTED_ERRORS]
        errors = []
        for flat_index in flat_indices.tolist():
            true_index, predicted_index = divmod(flat_index, len(class_names))
            weight = float(error_weights[true_index, predicted_index])
            if weight:
                description = translate(
                    "{class_name} predicted as {other_class_name}",
                    class_name=class_names[true_index],
                    other_class_name=class_names[predicted_index],
                )
                errors.append((description, weight))
        return errors

    def __str__(self) -> str:
        return format_classification_report(self)


@dataclass(frozen=True, kw_only=True)
class RegressionReport(_Report):
    """The metrics of a regressor. The baseline always predicts ``baseline_value``, the training mean."""

    baseline_value: float
    rmse: MetricWithBaseline
    mae: MetricWithBaseline
    r_squared: MetricWithBaseline

    @property
    def listed_metrics(self) -> dict[str, MetricWithBaseline]:
        """The metrics, by JSON key."""
        return {"rmse": self.rmse, "mae": self.mae, "r_squared": self.r_squared}

    @property
    def summary_metrics(self) -> dict[str, MetricWithBaseline]:
        return self.listed_metrics

    def to_dict(self) -> dict[str, Any]:
        """Return the report as built-in values that ``json.dumps`` accepts."""
        return {
            "task": "regression",
            **self._serialize_common_fields(),
            "baseline_value": self.baseline_value,
            "rmse": self.rmse.to_dict(),
            "mae": self.mae.to_dict(),
            "r_squared": self.r_squared.to_dict(),
        }

    def __str__(self) -> str:
        return format_regression_report(self)


type MetricsReport = ClassificationReport | RegressionReport


def convert_to_optional(value: float) -> float | None:
    """Return None for NaN and infinity, which JSON lacks."""
    return float(value) if math.isfinite(value) else None


def _serialize_bounds(estimate: Estimate) -> dict[str, float | None]:
    return {"low": convert_to_optional(estimate.low), "high": convert_to_optional(estimate.high)}


def _serialize_drift(drift: BinComparison) -> dict[str, float]:
    return {"model": drift.psi, "adjusted": drift.adjusted_psi}
