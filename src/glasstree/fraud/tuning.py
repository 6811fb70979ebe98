"""The training pipeline's settings for a rare event. The study and the service's retraining both use them."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from glasstree.errors import InputError
from glasstree.evaluate.splitters import Fold, make_folds
from glasstree.evaluate.thresholds import ThresholdObjective
from glasstree.formatting import format_number, format_plural
from glasstree.fraud.settings import StudySettings
from glasstree.learn.cart import CartLearner
from glasstree.progress import ProgressCallback, StatusCallback
from glasstree.stored_messages import format_message
from glasstree.table.dataset import Dataset
from glasstree.table.files.options import format_option_hint
from glasstree.training.config import DEFAULT_FOLD_COUNT, TrainingConfig
from glasstree.training.pipeline import FitResult, TrainingData, fit_model
from glasstree.translation import ENGLISH, use_language
from glasstree.tuning.auto import AutoTuner

TIME_FOLD_COUNT = 3
# Shrinkage weakens as the parent grows, so a leaf of two positives under a large node would score nearly 1.
DEFAULT_MIN_LEAF_ROWS = 10
# With few positives, leaves must be allowed to be smaller: one row for every this many positives.
POSITIVES_PER_MIN_LEAF_ROW = 5
# Positives come in bursts that share a device or an address, so a categorical split needs twice the evidence.
LEVEL_PENALTY_BITS = 2.0

_RANKING_SCORER = "tie_neutral_average_precision"
# With any of these, the scores would no longer be calibrated probabilities.
_FORBIDDEN_GRID_PARAMETERS = ("class_weight", "priors", "costs")


@dataclass(frozen=True, kw_only=True)
class ValidationCurve:
    """Each candidate's leaf count and its tie-neutral average precision on the validation rows.

    In a grid search, a leaf count is the mean over the folds.
    """

    leaf_counts: tuple[float, ...]
    average_precisions: tuple[float, ...]
    selected_index: int

    @classmethod
    def from_result(cls, result: FitResult) -> ValidationCurve:
        if search := result.search:
            assert search.leaf_counts is not None
            return cls(
                leaf_counts=tuple(search.leaf_counts.tolist()),
                average_precisions=tuple(search.scores.mean(axis=1).tolist()),
                selected_index=search.best_index,
            )
        assert result.pruning_curve and result.selected_point
        points = result.pruning_curve.points
        return cls(
            leaf_counts=tuple(point.n_leaves for point in points),
            average_precisions=tuple(1 - point.loss for point in points),
            selected_index=points.index(result.selected_point),
        )

    @property
    def selected_average_precision(self) -> float:
        return self.average_precisions[self.selected_index]

    def to_dict(self) -> dict[str, object]:
        """Return the fields under their keys in ``metrics.json``."""
        return {
            "leaves": self.leaf_counts,
            "average_precision": self.average_precisions,
            "chosen": self.selected_index,
        }


def train_alert_model(
    data: TrainingData,
    folds: list[Fold],
    settings: StudySettings,
    objective: ThresholdObjective | float | None,
    n_jobs: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> FitResult:
    """Tune a tree and select its threshold. The model has ``settings`` in its metadata."""
    config = TrainingConfig(
        learner=_build_learner(data.backend.sample, settings),
        grid=settings.grid or {},
        scoring=_RANKING_SCORER,
        prefers_small_trees=True,
        folds=folds,
        resampler=settings.build_resampler(),
        threshold=objective,
        n_jobs=n_jobs,
    )
    # Only a cluster reports its progress as text.
    result = fit_model(config, data, cast(StatusCallback | None, on_progress))
    model = result.model.replace_metadata(
        study_settings=replace(settings, positive=result.model.positive).to_dict(),
        amount_column=settings.amount,
        time_column=settings.time,
    )
    return result._replace(model=model)


def make_validation_folds(dataset: Dataset, seed: int = 0) -> list[Fold]:
    """Return the folds whose training rows have both classes.

    Raises ``InputError`` unless at least one of them also has both classes in its validation rows.
    """
    split_keys = dataset.groups if dataset.times is None else dataset.times
    folds = []
    if split_keys is None or np.ptp(split_keys) > 0:
        fold_count = DEFAULT_FOLD_COUNT if dataset.times is None else TIME_FOLD_COUNT
        folds = make_folds(dataset, fold_count, seed, allow_fewer=True)
    labels = dataset.target.class_indices
    usable_folds = [fold for fold in folds if np.ptp(labels[fold[0]])]
    if not any(np.ptp(labels[validation_indices]) for _, validation_indices in usable_folds):
        rare_count = int(np.bincount(labels).min())
        dimension = "too few groups of rows" if dataset.times is None else "time"
        raise InputError(
            f"The {format_plural(rare_count, 'training row')} of the rarer class lie too close together "
            f"(in {dimension}) to train on some and validate on others. "
            "Supply rows in which that class is more widely distributed."
        )
    return usable_folds


@use_language(ENGLISH)  # The result is stored.
def describe_tuning(result: FitResult, settings: StudySettings) -> str:
    """Return the report's paragraph on how the tree was selected."""
    max_leaves = format_plural(settings.max_leaf_nodes, "leaf")
    if search := result.search:
        parameters = ", ".join(
            f"{name} = {value}" for name, value in search.candidates[search.best_index].items()
        )
        return format_message(
            "Of the grid's {candidates}, the best by tie-neutral average precision on the "
            "validation rows was {parameters}. It was then refitted on all the training rows. "
            "Unless the grid overrides it, trees split by {criterion} and have at most "
            "{max_leaves}.",
            candidates=format_plural(len(search.candidates), "candidate"),
            parameters=parameters,
            criterion=settings.criterion,
            max_leaves=max_leaves,
        )
    assert result.pruning_curve and result.selected_point
    if not result.pruning_curve.beats_baseline:
        return format_message(
            "On validation rows no tree beat a constant score by more than the sampling error, so "
            "there is one leaf."
        )
    min_leaf_rows = result.model.metadata.learner.get("min_samples_leaf", 1)
    return format_message(
        "The tree splits by {criterion}, into leaves of at least {rows}. On validation rows, "
        "tie-neutral average precision selected its size, up to {max_leaves}, and log-loss "
        "selected its shrinkage ({shrinkage}), which moves a leaf's score towards its parent's. "
        "It was then refitted on all the training rows.",
        criterion=settings.criterion,
        rows=format_plural(min_leaf_rows, "row"),
        max_leaves=max_leaves,
        shrinkage=format_number(result.selected_point.shrinkage),
    )


def _build_learner(dataset: Dataset, settings: StudySettings) -> AutoTuner | CartLearner:
    """Return the base of ``settings.grid`` if that is set, and otherwise a self-tuning tree.

    With few positives, log-loss barely distinguishes leaf counts, and often selects a tree that is too coarse
    to rank well. So it selects only the shrinkage, which keeps the scores calibrated, and average precision
    selects the leaf count.
    """
    if settings.grid:
        for name in settings.grid.keys() & _FORBIDDEN_GRID_PARAMETERS:
            raise InputError(
                f"In a study's grid, {name} would turn the scores into something other than probabilities. "
                f"Use {format_option_hint('rebalance', 'weights')}, or select the threshold by cost."
            )
        return CartLearner(
            criterion=settings.criterion, max_leaf_nodes=settings.max_leaf_nodes, random_state=settings.seed
        )
    target = dataset.target
    positive_count = int(
        np.count_nonzero(target.values[dataset.find_original_rows()] == target.positive_index)
    )
    return AutoTuner(
        criterion=settings.criterion,
        scoring="log_loss",
        size_scoring=_RANKING_SCORER,
        max_leaf_nodes=settings.max_leaf_nodes,
        min_samples_leaf=max(1, min(DEFAULT_MIN_LEAF_ROWS, positive_count // POSITIVES_PER_MIN_LEAF_ROW)),
        level_penalty=LEVEL_PENALTY_BITS,
    )
