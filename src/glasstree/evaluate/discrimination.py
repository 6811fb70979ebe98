"""How well scores and decisions separate one class from the rest, with closed-form 95% intervals.

The intervals treat weights as sampling weights: multiplying all of them by a constant changes nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glasstree.array_types import BoolArray, FloatArray
from glasstree.evaluate.intervals import Z_SCORE, Estimate, compute_effective_counts, compute_wilson_interval
from glasstree.evaluate.metrics import ScoreGroups, compute_grouped_roc_auc, group_by_score

GAINS_FRACTIONS = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
UNDEFINED_ESTIMATE = Estimate(math.nan, math.nan, math.nan)

_ZERO_CELL_CORRECTION = 0.5
_GAINS_WINDOW = 0.25  # The positive rate at a cut is measured within this relative distance of it.
_GAINS_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Proportion:
    """A weighted proportion, as sums of row weights and of their squares. Adding two pools their rows."""

    successes: float
    failures: float
    squared_successes: float
    squared_failures: float

    @classmethod
    def from_masks(
        cls,
        is_success: BoolArray,
        is_failure: BoolArray,
        weights: FloatArray | None,
        squared_weights: FloatArray | None,
    ) -> Proportion:
        return cls(
            *(
                float(np.count_nonzero(mask) if values is None else (values * mask).sum())
                for values in (weights, squared_weights)
                for mask in (is_success, is_failure)
            )
        )

    def __add__(self, other: Proportion) -> Proportion:
        return Proportion(
            self.successes + other.successes,
            self.failures + other.failures,
            self.squared_successes + other.squared_successes,
            self.squared_failures + other.squared_failures,
        )

    @property
    def value(self) -> float:
        total = self.successes + self.failures
        return self.successes / total if total else math.nan

    @property
    def effective_count(self) -> float:
        sums = np.array([self.successes, self.failures, self.squared_successes, self.squared_failures])
        return float(compute_effective_counts(*sums))

    def take_complement(self) -> Proportion:
        return Proportion(self.failures, self.successes, self.squared_failures, self.squared_successes)

    def compute_estimate(self) -> Estimate:
        """Return the proportion with its Wilson interval, or NaN if it has no rows."""
        interval = compute_wilson_interval(self.value * self.effective_count, self.effective_count)
        return Estimate(self.value, interval.low, interval.high)


@dataclass(frozen=True)
class GainsPoint:
    """The highest-scoring ``fraction`` of the rows holds the fraction ``gain`` of the positives."""

    fraction: float
    gain: Estimate

    @property
    def lift(self) -> Estimate:
        return Estimate(
            *(value / self.fraction for value in (self.gain.value, self.gain.low, self.gain.high))
        )


@dataclass(frozen=True)
class WeightedScores:
    """Rows grouped by score, with each group's sums of weights and of squared weights."""

    groups: ScoreGroups
    squared_positives: FloatArray
    squared_negatives: FloatArray

    @classmethod
    def from_rows(
        cls,
        is_positive: BoolArray,
        scores: FloatArray,
        weights: FloatArray | None = None,
        squared_weights: FloatArray | None = None,
    ) -> WeightedScores:
        groups = group_by_score(is_positive, scores, weights)
        if squared_weights is None:
            return cls(groups, groups.positive_weights, groups.negative_weights)
        group_count = len(groups.scores)
        # A row of weight 0 may have no group. It adds nothing to the one that it is clipped to.
        group_indices = np.minimum(np.searchsorted(-groups.scores, -scores), group_count - 1)
        sums = np.bincount(2 * group_indices + is_positive, squared_weights, 2 * group_count)
        return cls(groups, sums[1::2].astype(np.float64), sums[::2].astype(np.float64))

    @property
    def has_both_classes(self) -> bool:
        return bool(self.groups.positive_weights.any() and self.groups.negative_weights.any())

    @property
    def effective_counts(self) -> tuple[float, float]:
        """Kish's effective sample size of the positives, and of the negatives."""
        return (
            float(self.groups.positive_weights.sum() ** 2 / self.squared_positives.sum()),
            float(self.groups.negative_weights.sum() ** 2 / self.squared_negatives.sum()),
        )

    def estimate_roc_auc(self) -> Estimate:
        """Return the ROC AUC with DeLong's interval, computed on the logit scale."""
        if not self.has_both_classes:
            return UNDEFINED_ESTIMATE
        auc = min(compute_grouped_roc_auc(self.groups), 1.0)
        positive_count, negative_count = self.effective_counts
        positives, negatives = self.groups.positive_weights, self.groups.negative_weights
        negatives_below = 1 - (negatives.cumsum() - negatives / 2) / negatives.sum()
        positives_above = (positives.cumsum() - positives / 2) / positives.sum()
        min_count = min(positive_count, negative_count)
        if min_count < 2 or math.isclose(abs(auc - 0.5), 0.5):
            # The rows show no variance, so its upper bound is used: that of a proportion of the rarer class.
            interval = compute_wilson_interval(auc * min_count, min_count)
            return Estimate(auc, interval.low, interval.high)
        variance = sum(
            float((squares * (placements - auc) ** 2).sum() / weights.sum() ** 2) * count / (count - 1)
            for squares, placements, weights, count in (
                (self.squared_positives, negatives_below, positives, positive_count),
                (self.squared_negatives, positives_above, negatives, negative_count),
            )
        )
        logit = math.log(auc / (1 - auc))
        half_width = Z_SCORE * math.sqrt(variance) / (auc * (1 - auc))
        low, high = ((1 + math.tanh(bound / 2)) / 2 for bound in (logit - half_width, logit + half_width))
        return Estimate(auc, low, high)

    def estimate_ks(self) -> Estimate:
        """Return the largest distance between the two classes' distribution functions.

        The interval is Newcombe's for the difference of two proportions, at the score of that distance.
        """
        if not self.has_both_classes:
            return UNDEFINED_ESTIMATE
        positives, negatives = self.groups.positive_weights, self.groups.negative_weights
        distances = np.abs(positives.cumsum() / positives.sum() - negatives.cumsum() / negatives.sum())
        end = int(distances.argmax()) + 1
        estimates = [
            Proportion(
                weights[:end].sum(), weights[end:].sum(), squares[:end].sum(), squares[end:].sum()
            ).compute_estimate()
            for weights, squares in ((positives, self.squared_positives), (negatives, self.squared_negatives))
        ]
        lower, upper = sorted(estimates, key=lambda estimate: estimate.value)
        ks = float(upper.value - lower.value)
        return Estimate(
            ks,
            max(ks - math.hypot(upper.value - upper.low, lower.high - lower.value), 0.0),
            min(ks + math.hypot(upper.high - upper.value, lower.value - lower.low), 1.0),
        )

    def compute_gains(self) -> tuple[GainsPoint, ...]:
        """Return the gains table. A cut through equal scores takes their positives in proportion."""
        if not self.has_both_classes:
            return ()
        total_weight, positive_weight = self.groups.weights.sum(), self.groups.positive_weights.sum()
        row_fractions = np.append(0.0, self.groups.weights.cumsum()) / total_weight
        gains = np.append(0.0, self.groups.positive_weights.cumsum()) / positive_weight
        points = []
        for fraction in GAINS_FRACTIONS:
            margin = _GAINS_WINDOW * min(fraction, 1 - fraction)
            before, gain, after = np.interp(
                [fraction - margin, fraction, fraction + margin], row_fractions, gains
            )
            # The cut itself depends on the sample, so each row's influence involves the positive rate there.
            cut_rate = (after - before) / (2 * margin) * positive_weight / total_weight
            included = np.clip((fraction - row_fractions[:-1]) / self.groups.weights * total_weight, 0, 1)
            negative_influence = cut_rate * (fraction - included)
            positive_influence = negative_influence + included - gain
            variance = (
                self.squared_positives * positive_influence**2
                + self.squared_negatives * negative_influence**2
            ).sum() / positive_weight**2
            has_variance = variance > _GAINS_TOLERANCE**2 and _GAINS_TOLERANCE < gain < 1 - _GAINS_TOLERANCE
            count = float(gain * (1 - gain) / variance) if has_variance else self.effective_counts[0]
            points.append(GainsPoint(fraction, compute_wilson_interval(min(float(gain), 1) * count, count)))
        return tuple(points)


def compute_decision_proportions(
    is_positive: BoolArray,
    is_predicted: BoolArray,
    weights: FloatArray | None = None,
    squared_weights: FloatArray | None = None,
) -> dict[str, Proportion]:
    """Return the sensitivity, specificity and both predictive values, under their JSON keys."""
    true_positives, false_positives = is_predicted & is_positive, is_predicted & ~is_positive
    false_negatives, true_negatives = ~is_predicted & is_positive, ~is_predicted & ~is_positive
    masks_by_name = {
        "sensitivity": (true_positives, false_negatives),
        "specificity": (true_negatives, false_positives),
        "positive_predictive_value": (true_positives, false_positives),
        "negative_predictive_value": (true_negatives, false_negatives),
    }
    return {
        name: Proportion.from_masks(*masks, weights, squared_weights) for name, masks in masks_by_name.items()
    }


def estimate_ratio(numerator: Proportion, denominator: Proportion) -> Estimate:
    """Return the ratio of two independent proportions, with Katz's logarithmic interval.

    If either is 0 or 1, the interval adds half a row to each cell. The ratio may be 0 or infinite.
    """
    rates = np.array([numerator.value, denominator.value])
    if np.isnan(rates).any() or not rates.any():
        return UNDEFINED_ESTIMATE
    correction = _ZERO_CELL_CORRECTION if np.isin(rates, (0, 1)).any() else 0.0
    totals = np.array([numerator.effective_count, denominator.effective_count])
    successes, totals = rates * totals + correction, totals + 2 * correction
    center = float(successes[0] / totals[0] / (successes[1] / totals[1]))
    factor = math.exp(Z_SCORE * math.sqrt((1 / successes - 1 / totals).sum()))
    if not rates[1]:
        return Estimate(math.inf, center / factor, math.inf)
    return Estimate(float(rates[0] / rates[1]), center / factor if rates[0] else 0.0, center * factor)


def is_better_than_chance(scores_by_class: Sequence[WeightedScores]) -> bool | None:
    """Return whether the one-vs-rest ROC AUC is significantly above 0.5, or None if it is undefined.

    For two classes this is the Mann-Whitney test with ties, at the one-sided level 2.5%. For more, the
    classes' statistics are averaged by class weight.
    """
    defined_scores = [scores for scores in scores_by_class if scores.has_both_classes]
    if not defined_scores:
        return None
    excess = variance = total_share = 0.0
    for scores in defined_scores:
        shares = scores.groups.weights / scores.groups.weights.sum()
        class_share = scores.groups.positive_weights.sum() / scores.groups.weights.sum()
        null_variance = (1 - (shares**3).sum()) / 12 * sum(1 / count for count in scores.effective_counts)
        excess += class_share * (compute_grouped_roc_auc(scores.groups) - 0.5)
        variance += class_share * null_variance
        total_share += class_share
    # The statistics of two classes are identical. Those of k classes have about k - 1 degrees of freedom.
    variance /= total_share * max(len(defined_scores) - 1, 1)
    return bool(variance > 0 and excess / total_share > Z_SCORE * math.sqrt(variance))
