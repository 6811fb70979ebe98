"""ROC, precision-recall and calibration curves. Rows with equal scores always belong to the same point."""

from dataclasses import dataclass

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.evaluate.intervals import Estimate, compute_wilson_interval
from glasstree.evaluate.metrics import group_by_score

_MIN_CALIBRATION_BINS = 3
_MAX_CALIBRATION_BINS = 10
_EXPECTED_POSITIVES_PER_BIN = 10


@dataclass(frozen=True, slots=True)
class RocCurve:
    """The rates for ``score >= threshold``, starting at (0, 0). Interpolate linearly between points."""

    thresholds: FloatArray
    false_positive_rate: FloatArray
    true_positive_rate: FloatArray


@dataclass(frozen=True, slots=True)
class PrecisionRecallCurve:
    """Precision and recall for ``score >= threshold``, in descending order of threshold."""

    thresholds: FloatArray
    precision: FloatArray
    recall: FloatArray


@dataclass(frozen=True)
class CalibrationBin:
    """The rows in one range of scores."""

    row_count: int
    mean_score: float
    positive_rate: Estimate

    def to_dict(self) -> dict[str, object]:
        """Return the fields under their keys in ``metrics.json``."""
        return {"n_rows": self.row_count, "mean_score": self.mean_score, "rate": self.positive_rate.to_dict()}


@dataclass(frozen=True)
class Calibration:
    """The mean score and the observed positive rate, over all rows and for each bin."""

    mean_score: float
    positive_rate: float
    bins: tuple[CalibrationBin, ...]  # In descending order of score.

    def to_dict(self) -> dict[str, object]:
        """Return the fields under their keys in ``metrics.json``."""
        return {
            "mean_score": self.mean_score,
            "rate": self.positive_rate,
            "bands": tuple(calibration_bin.to_dict() for calibration_bin in self.bins),
        }


def compute_roc_curve(is_positive: Array, scores: FloatArray, weights: FloatArray | None = None) -> RocCurve:
    """Return the ROC curve. A rate is NaN if its class has no rows."""
    groups = group_by_score(is_positive, scores, weights)
    return RocCurve(
        thresholds=np.append(np.inf, groups.scores),
        false_positive_rate=_compute_cumulative_fraction(np.append(0.0, groups.negative_weights)),
        true_positive_rate=_compute_cumulative_fraction(np.append(0.0, groups.positive_weights)),
    )


def compute_precision_recall_curve(
    is_positive: Array, scores: FloatArray, weights: FloatArray | None = None, *, points_per_tie: int = 1
) -> PrecisionRecallCurve:
    """Return the precision-recall curve. Recall is NaN if there are no positive rows.

    Linear interpolation between two points overstates precision (Davis and Goadrich, 2006). For plotting,
    set ``points_per_tie`` above 1: each group of equal scores is then divided into that many equal parts,
    whose points lie on the correct curve.
    """
    groups = group_by_score(is_positive, scores, weights)
    positive_weights = np.repeat(groups.positive_weights / points_per_tie, points_per_tie)
    total_weights = np.repeat(groups.weights / points_per_tie, points_per_tie)
    return PrecisionRecallCurve(
        thresholds=np.repeat(groups.scores, points_per_tie),
        precision=np.cumsum(positive_weights) / np.cumsum(total_weights),
        recall=_compute_cumulative_fraction(positive_weights),
    )


def compute_calibration(is_positive: Array, scores: FloatArray) -> Calibration:
    """Compare ``scores`` with the observed positive rate, in bins of about equally many expected positives.

    Equal-width or equal-frequency bins would put nearly all positives of a rare event into a single bin.
    """
    groups = group_by_score(is_positive, scores)
    row_counts = groups.weights
    expected_positives = row_counts * groups.scores
    expected_total = expected_positives.sum()
    supported_bin_count = expected_total // _EXPECTED_POSITIVES_PER_BIN
    bin_count = int(np.clip(supported_bin_count, _MIN_CALIBRATION_BINS, _MAX_CALIBRATION_BINS))

    group_midpoints = (expected_positives.cumsum() - expected_positives / 2) / (expected_total or 1.0)
    group_bins = np.minimum(np.floor(group_midpoints * bin_count), bin_count - 1)
    bin_starts = np.flatnonzero(np.diff(group_bins, prepend=-1))
    bins = tuple(
        CalibrationBin(
            row_count=int(row_count),
            mean_score=score_sum / row_count,
            positive_rate=compute_wilson_interval(positive_count, row_count),
        )
        for row_count, score_sum, positive_count in zip(
            np.add.reduceat(row_counts, bin_starts).tolist(),
            np.add.reduceat(expected_positives, bin_starts).tolist(),
            np.add.reduceat(groups.positive_weights, bin_starts).tolist(),
            strict=True,
        )
    )
    return Calibration(mean_score=float(scores.mean()), positive_rate=float(is_positive.mean()), bins=bins)


def _compute_cumulative_fraction(weights: FloatArray) -> FloatArray:
    cumulative_weights = np.cumsum(weights)
    if not cumulative_weights.any():
        return np.full(len(weights), np.nan)
    fractions: FloatArray = cumulative_weights / cumulative_weights[-1]
    return fractions
