"""Selection of the alert threshold on validation rows, for a tree that is refitted on all training rows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.evaluate.thresholds import (
    AlertBudget,
    ConfusionCounts,
    MinimumCost,
    PrecisionTarget,
    RecallTarget,
    SpecificityTarget,
    ThresholdCurve,
    ThresholdObjective,
    ThresholdSelection,
    select_threshold,
)
from glasstree.model.alerts import get_positive_class_index
from glasstree.model.model import Model
from glasstree.table.dataset import Dataset
from glasstree.tuning.pruning_curve import PruningCurve
from glasstree.tuning.validation_loss import PruningPoint

# At a recall target, a tree needs this fraction of the highest specificity of the trees up to this size.
MIN_RELATIVE_SPECIFICITY = 0.5
MAX_LEAVES_FOR_RECALL = 32


@dataclass(frozen=True)
class AlertThreshold:
    """A model's threshold, and how it was selected.

    ``objective`` is None if the user specified the value. ``warning`` is empty unless the objective could not
    be met exactly. ``threshold_curve`` and ``validation_counts`` describe the out-of-fold predictions.
    """

    value: float
    objective: ThresholdObjective | None
    warning: str
    threshold_curve: ThresholdCurve = field(repr=False)
    validation_counts: ConfusionCounts
    training_counts: ConfusionCounts  # Of the refitted tree.


def select_alert_threshold(
    objective: ThresholdObjective | float,
    model: Model,
    dataset: Dataset,
    row_indices: IntArray,
    probabilities: FloatArray,
) -> AlertThreshold:
    """Select the threshold of ``model``, which was refitted on ``dataset``. A number is the threshold itself.

    ``probabilities`` are for ``row_indices``, from trees that were not trained on those rows, so only they
    are unbiased. But only ``model`` shows which rows it gives equal scores.
    """
    is_positive = dataset.target.values[row_indices] == model.positive_index

    def build_curve(probabilities: FloatArray) -> ThresholdCurve:
        return ThresholdCurve.from_scores(
            is_positive,
            probabilities[:, get_positive_class_index(model)],
            weights=None if dataset.weights is None else dataset.weights[row_indices],
            amounts=None if dataset.amounts is None else dataset.amounts[row_indices],
        )

    refit_curve = build_curve(model.predict_values(dataset.table)[row_indices])
    return select_threshold_from_curves(objective, build_curve(probabilities), refit_curve)


def select_threshold_from_curves(
    objective: ThresholdObjective | float, out_of_fold_curve: ThresholdCurve, refit_curve: ThresholdCurve
) -> AlertThreshold:
    if not isinstance(objective, ThresholdObjective):
        counts = out_of_fold_curve.get_counts(objective)
        return AlertThreshold(
            float(objective), None, "", out_of_fold_curve, counts, refit_curve.get_counts(objective)
        )
    selection = refit_selection = select_threshold(refit_curve, objective)
    if isinstance(objective, AlertBudget):
        # Alert counts do not depend on labels, so the refitted tree's are unbiased. The other trees score on
        # their own scales, so their figures are taken at the same budget, not at the same threshold.
        counts = select_threshold(out_of_fold_curve, objective).counts
        return AlertThreshold(
            selection.threshold, objective, selection.warning, out_of_fold_curve, counts, selection.counts
        )
    selection = select_threshold(out_of_fold_curve, objective)
    value, warning = selection.threshold, selection.warning
    if _misses_objective(objective, refit_curve.get_counts(value), refit_selection):
        value, warning = refit_selection.threshold, warning or refit_selection.warning
    counts = out_of_fold_curve.get_counts(value)
    return AlertThreshold(value, objective, warning, out_of_fold_curve, counts, refit_curve.get_counts(value))


def select_point_for_recall(
    curve: PruningCurve,
    selected_point: PruningPoint,
    max_leaf_count: int | None,
    select_threshold_at: Callable[[PruningPoint], AlertThreshold],
) -> PruningPoint:
    """Return the smallest tree, from ``selected_point`` upward, that is specific at a recall target.

    The size that minimizes the loss often has no leaf with few enough positives, so that only alerting on
    every row reaches a high recall. The most specific size is not taken, because it overfits the validation
    rows, and then misses the target on new ones.
    """

    def compute_specificity(point: PruningPoint) -> float:
        threshold = select_threshold_at(point)
        return min(threshold.validation_counts.specificity, threshold.training_counts.specificity)

    specificity = compute_specificity(selected_point)
    if not curve.beats_baseline or not specificity < MIN_RELATIVE_SPECIFICITY:
        return selected_point
    leaf_limit = min(max_leaf_count or MAX_LEAVES_FOR_RECALL, MAX_LEAVES_FOR_RECALL)
    larger_points = [
        point for point in curve.points if selected_point.n_leaves < point.n_leaves <= leaf_limit
    ]
    specificities = np.array([specificity, *map(compute_specificity, larger_points)])
    is_specific = specificities >= MIN_RELATIVE_SPECIFICITY * specificities.max()
    return [selected_point, *larger_points][int(is_specific.argmax())]


def _misses_objective(
    objective: ThresholdObjective, refit_counts: ConfusionCounts, refit_selection: ThresholdSelection
) -> bool:
    """Return whether the out-of-fold threshold fails on the refitted tree, where it gives ``refit_counts``.

    Refitting changes each leaf's score slightly, which can move the leaf across the threshold.
    """
    if not refit_counts.alerts and not isinstance(objective, MinimumCost):
        return True
    if isinstance(objective, RecallTarget):
        return refit_counts.alerts < refit_selection.counts.alerts
    if isinstance(objective, SpecificityTarget):
        return refit_counts.specificity < objective.specificity
    if isinstance(objective, PrecisionTarget):
        is_lower_threshold = refit_counts.threshold < refit_selection.threshold
        return refit_counts.precision < objective.precision and is_lower_threshold
    return False
