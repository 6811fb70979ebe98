"""Quinlan's ID3 and C4.5: a branch per category, and fractional routing of missing values."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.kernels.array_ops import MAX_FLOAT
from glasstree.kernels.engine import buffers
from glasstree.kernels.error_based_pruning import J48_TOLERANCE
from glasstree.learn import pruning
from glasstree.learn.binning import DEFAULT_BIN_COUNT, Binning, encode_bins
from glasstree.learn.grower_config import GrowerConfig
from glasstree.learn.learner import Learner, TrainingSubset, UnprunedTree
from glasstree.learn.presort import PreparedFeatures, compute_max_histogram_bins, presort_features
from glasstree.learn.smoothing import apply_laplace_smoothing
from glasstree.learn.thresholds import compute_midpoints, compute_rounded_midpoints
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool
from glasstree.parameter_checks import (
    check_choice,
    check_integer,
    check_not_ignored,
    check_number,
    make_parameter_error,
)
from glasstree.table.dataset import Dataset
from glasstree.table.float32 import widen_float32

DEFAULT_CONFIDENCE = 0.25
DEFAULT_PRUNING_FOLDS = 3
MIN_SIDE_FRACTION = 0.1  # Of the mean weight per class: what C4.5 requires on each side of a threshold.
MIN_MEAN_WEIGHT_FRACTION = 0.01  # Of the median row weight.
MAX_LEVEL_TO_ROW_RATIO = 0.3  # A feature with more levels would inflate the average gain.
# What textbook=True means for the other parameters of C4.5.
TEXTBOOK_PARAMETERS = {
    "pruning": None,
    "mdl": False,
    "average_gain_filter": False,
    "cuts": "midpoint",
    "min_samples_leaf": 1,
}


@dataclass(frozen=True, kw_only=True)
class MultiwayLearner(Learner):
    min_samples_leaf: float = 1
    min_samples_split: int = 2

    default_bin_count: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("min_samples_leaf", self.min_samples_leaf, 1)
        check_integer("min_samples_split", self.min_samples_split, 2, 2**31)

    def select_subset(self, dataset: Dataset, row_indices: IntArray | None = None) -> TrainingSubset:
        """Weights count as rows here, so those with a mean below 1 (AdaBoost's) are scaled up to it."""
        if dataset.target.is_regression:
            raise InputError(
                f"{self.display_name} predicts classes. "
                f"For the continuous target {dataset.target.name!r}, use CART."
            )
        subset = super().select_subset(dataset, row_indices)
        if subset.weights is None:
            return subset
        mean_weight = subset.total_weight / np.count_nonzero(subset.weights)
        return (
            subset
            if mean_weight > 1 - J48_TOLERANCE
            else replace(subset, weights=subset.weights / mean_weight)
        )

    def prepare_features(self, subset: TrainingSubset, thread_pool: ThreadPool) -> PreparedFeatures:
        table, target = subset.table, subset.target
        bin_edges = self._find_bin_edges(subset, self.default_bin_count, thread_pool)
        max_histogram_bins = compute_max_histogram_bins(
            table.row_count, len(target.classes), self._max_binary_leaf_count
        )
        return presort_features(
            table,
            target,
            bin_edges,
            thread_pool,
            max_histogram_bins=max_histogram_bins,
            uses_fractional_routing=True,
        )

    def build_grower_config(self, features: PreparedFeatures, subset: TrainingSubset) -> GrowerConfig:
        weights = subset.weights
        median_weight = 1.0 if weights is None else float(np.median(weights[weights > 0]))
        return GrowerConfig(
            criterion=buffers.ENTROPY,
            missing_strategy=buffers.MISSING_FRACTIONAL,
            weights=weights,
            has_per_class_weights=subset.has_per_class_weights and not features.has_missing_values,
            categorical_split_kind=buffers.MULTIWAY_CATEGORY,
            max_depth=self.max_depth,
            min_split_rows=self.min_samples_split,
            min_split_weight=2 * self.min_samples_leaf - J48_TOLERANCE,
            min_leaf_weight=self.min_samples_leaf,
            min_mean_row_weight=MIN_MEAN_WEIGHT_FRACTION * median_weight,
            scores_every_feature=True,
        )


@dataclass(frozen=True, kw_only=True)
class ID3Learner(MultiwayLearner):
    binning: Binning = "quantile"

    algorithm = "id3"
    display_name = "ID3"
    default_bin_count = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.binning is None:
            expected = "'quantile', 'kmeans' or edges, since ID3 has no numeric thresholds"
            raise make_parameter_error("binning", None, expected)
        check_not_ignored("soft_margin", bool(self.soft_margin), "binary numeric splits, as in C4.5 or CART")

    def build_grower_config(self, features: PreparedFeatures, subset: TrainingSubset) -> GrowerConfig:
        for feature, column in enumerate(subset.table.schema.feature_columns):
            if not column.is_categorical and feature not in features.bin_edges:
                raise InputError(f"binning: ID3 needs edges for every numeric column. Add {column.name!r}.")
        return replace(
            super().build_grower_config(features, subset),
            numeric_split_kind=buffers.MULTIWAY_BINS,
            min_gain_per_weight=J48_TOLERANCE,
        )

    def prune_tree(self, unpruned: UnprunedTree) -> Tree:
        return unpruned.tree


@dataclass(frozen=True, kw_only=True)
class C45Learner(MultiwayLearner):
    min_samples_leaf: float = 2
    pruning: str | None = "error_based"
    confidence: float = DEFAULT_CONFIDENCE
    subtree_raising: bool = True
    pruning_folds: int = DEFAULT_PRUNING_FOLDS
    laplace: bool = False
    mdl: bool = True
    average_gain_filter: bool = True
    cuts: str = "data"
    textbook: bool = False

    algorithm = "c45"
    display_name = "C4.5"
    default_bin_count = DEFAULT_BIN_COUNT
    POST_GROWTH_PARAMETERS = Learner.POST_GROWTH_PARAMETERS | {
        "pruning",
        "confidence",
        "subtree_raising",
        "laplace",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("textbook", self.textbook, (True, False))
        if self.textbook:
            for name, value in TEXTBOOK_PARAMETERS.items():
                is_set = getattr(self, name) not in (value, getattr(C45Learner, name))
                check_not_ignored(name, is_set, "textbook=False")
                object.__setattr__(self, name, value)
        check_choice("pruning", self.pruning, ("error_based", "pessimistic", "reduced_error", None))
        check_number("confidence", self.confidence, 1e-7, 0.5)
        check_integer("pruning_folds", self.pruning_folds, 2)
        check_choice("cuts", self.cuts, ("data", "midpoint"))
        for name in ("subtree_raising", "laplace", "mdl", "average_gain_filter"):
            check_choice(name, getattr(self, name), (True, False))
        for name, is_set, required_pruning in (
            ("confidence", self.confidence != DEFAULT_CONFIDENCE, "error_based"),
            ("subtree_raising", not self.subtree_raising, "error_based"),
            ("pruning_folds", self.pruning_folds != DEFAULT_PRUNING_FOLDS, "reduced_error"),
        ):
            check_not_ignored(
                name, is_set and self.pruning != required_pruning, f"pruning={required_pruning!r}"
            )

    @property
    def tree_sharing_key(self) -> Hashable:
        return super().tree_sharing_key, self.pruning == "reduced_error"  # That method grows on fewer rows.

    def build_grower_config(self, features: PreparedFeatures, subset: TrainingSubset) -> GrowerConfig:
        is_nominal = np.array([column.is_nominal for column in subset.table.schema.feature_columns])
        max_level_count = MAX_LEVEL_TO_ROW_RATIO * subset.row_count - J48_TOLERANCE
        has_many_levels = is_nominal & (features.feature_info["level_count"] >= max_level_count)
        weights = subset.weights
        if self.pruning == "reduced_error":
            weights = _get_row_weights(subset) * ~self._select_pruning_rows(subset)
        return replace(
            super().build_grower_config(features, subset),
            weights=weights,
            compute_thresholds=compute_midpoints if self.cuts == "data" else compute_rounded_midpoints,
            min_side_fraction=(0 if self.textbook else MIN_SIDE_FRACTION)
            / len(subset.target.declared_classes or subset.target.classes),
            comparison_tolerance=J48_TOLERANCE,
            uses_gain_ratio=True,
            uses_mdl_penalty=self.mdl,
            uses_average_gain_filter=self.average_gain_filter,
            average_gain_mask=~has_many_levels | has_many_levels.all(),
        )

    def prune_tree(self, unpruned: UnprunedTree) -> Tree:
        tree, subset = unpruned.tree, unpruned.subset
        weights = _get_row_weights(subset)
        if self.pruning == "reduced_error":
            node_classes = self.build_model(tree, subset).node_class_indices
            pruning_set = Dataset(subset.table, subset.target, weights * self._select_pruning_rows(subset))
            tree = pruning.prune_reduced_error(tree, node_classes, pruning_set)
        elif not self.textbook:
            tree = pruning.collapse_redundant_subtrees(tree)
        if self.pruning == "error_based":
            training_set = Dataset(subset.table, subset.target, weights)
            tree = pruning.prune_error_based(tree, training_set, self.confidence, self.subtree_raising)
        elif self.pruning == "pessimistic":
            tree = pruning.prune_pessimistic(tree)
        if self.cuts == "data":
            tree = _snap_thresholds_to_data(tree, unpruned)
        return apply_laplace_smoothing(tree) if self.laplace else tree

    def _select_pruning_rows(self, subset: TrainingSubset) -> BoolArray:
        """Return a mask of every ``pruning_folds``-th row, with the rows sorted by class."""
        rows = np.flatnonzero(_get_row_weights(subset))
        rows_by_class = rows[np.argsort(subset.target.class_indices[rows], kind="stable")]
        mask = np.zeros(subset.table.row_count, bool)
        mask[rows_by_class[1 :: self.pruning_folds]] = True
        return mask


def _get_row_weights(subset: TrainingSubset) -> FloatArray:
    return np.ones(subset.table.row_count) if subset.weights is None else subset.weights


def _snap_thresholds_to_data(tree: Tree, unpruned: UnprunedTree) -> Tree:
    """Lower each threshold to the nearest training value, which partitions the training rows identically."""
    conditions = tree.conditions
    table, weights = unpruned.subset.table, unpruned.subset.weights
    thresholds = conditions.thresholds.copy()
    for feature in np.unique(conditions.feature).tolist():
        if not table.schema.feature_columns[feature].is_categorical and feature not in unpruned.bin_edges:
            values = table.columns[feature] if weights is None else table.columns[feature][weights > 0]
            indices = conditions.start[:-1][conditions.feature == feature]
            edges, edge_indices = np.unique(thresholds[indices], return_inverse=True)
            bins = np.empty(len(values), np.uint32)
            encode_bins(values, edges, bins)
            values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)
            max_values = np.full(len(edges) + 2, -np.inf, values.dtype)
            with np.errstate(invalid="ignore"):  # Missing values have a bin of their own.
                np.maximum.at(max_values, bins, values)
            nearest_values = widen_float32(np.maximum.accumulate(max_values[: len(edges)])[edge_indices])
            thresholds[indices] = np.where(
                nearest_values > -MAX_FLOAT, nearest_values + 0.0, thresholds[indices]
            )
    return replace(tree, conditions=replace(conditions, thresholds=thresholds))
