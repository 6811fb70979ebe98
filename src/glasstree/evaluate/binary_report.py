"""Evaluation of one class's scores on labeled rows: ranking, calibration and alerts at a threshold."""

from dataclasses import dataclass, field

import numpy as np

from glasstree.array_types import BoolArray, FloatArray
from glasstree.evaluate.curves import Calibration, compute_calibration
from glasstree.evaluate.discrimination import WeightedScores, is_better_than_chance
from glasstree.evaluate.intervals import (
    Estimate,
    RankingMetrics,
    bootstrap_ranking_metrics,
    compute_wilson_interval,
)
from glasstree.evaluate.metrics import compute_tie_neutral_average_precision
from glasstree.evaluate.thresholds import ConfusionCounts, ThresholdCurve


@dataclass(frozen=True, kw_only=True)
class BinaryReport:
    """Metrics for one class against the rest.

    Attributes
    ----------
    at_threshold, at_half : ConfusionCounts
        The counts at the model's threshold, and at the conventional threshold of 0.5.
    precision, recall : Estimate
        At the model's threshold, with Wilson intervals.
    ranking_metrics : RankingMetrics
        With bootstrap intervals.
    is_positive, scores : array
        The evaluated rows.
    """

    at_threshold: ConfusionCounts
    at_half: ConfusionCounts
    precision: Estimate
    recall: Estimate
    ranking_metrics: RankingMetrics
    calibration: Calibration
    threshold_curve: ThresholdCurve = field(repr=False)
    is_positive: BoolArray = field(repr=False)
    scores: FloatArray = field(repr=False)

    @property
    def chosen(self) -> ConfusionCounts:
        """The documented public name of ``at_threshold``."""
        return self.at_threshold

    @property
    def quality(self) -> RankingMetrics:
        """The documented public name of ``ranking_metrics``."""
        return self.ranking_metrics

    @property
    def chance_tie_neutral_average_precision(self) -> float:
        """The metric's value for constant scores, which is slightly above the positive rate."""
        return compute_tie_neutral_average_precision(self.is_positive, np.zeros(len(self.scores)))

    @property
    def is_better_than_chance(self) -> bool | None:
        scores = WeightedScores.from_rows(self.is_positive, self.scores)
        return is_better_than_chance([scores])

    def to_dict(self) -> dict[str, object]:
        """Return the metrics under their keys in ``metrics.json``. An undefined metric is NaN."""
        return {
            **self.ranking_metrics.to_dict(),
            "precision": self.precision.to_dict(),
            "recall": self.recall.to_dict(),
            "at_threshold": self.at_threshold.to_dict(),
            "at_half": self.at_half.to_dict(),
            "calibration": self.calibration.to_dict(),
        }


def evaluate_binary_scores(
    is_positive: BoolArray,
    scores: FloatArray,
    threshold: float,
    amounts: FloatArray | None = None,
    *,
    seed: int = 0,
) -> BinaryReport:
    """Evaluate ``scores`` and the alerts that they raise at ``threshold``. ``seed`` seeds the bootstrap."""
    threshold_curve = ThresholdCurve.from_scores(is_positive, scores, amounts=amounts)
    counts = threshold_curve.get_counts(threshold)
    return BinaryReport(
        at_threshold=counts,
        at_half=threshold_curve.get_counts(0.5),
        precision=compute_wilson_interval(counts.true_positives, counts.alerts),
        recall=compute_wilson_interval(counts.true_positives, counts.positives),
        ranking_metrics=bootstrap_ranking_metrics(is_positive, scores, seed=seed),
        calibration=compute_calibration(is_positive, scores),
        threshold_curve=threshold_curve,
        is_positive=is_positive,
        scores=scores,
    )
