"""The base class of ID3, C4.5 and CART: prepare the features, grow a tree, and post-process it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pickle import dumps
from typing import Any, ClassVar, Self

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.learn.binning import MAX_BINS, Binning, find_bin_edges
from glasstree.learn.class_parameters import resolve_class_values
from glasstree.learn.grower import MIN_VALUES_PER_THREAD, grow_tree
from glasstree.learn.grower_config import UNLIMITED, GrowerConfig
from glasstree.learn.node_statistics import refit_node_statistics
from glasstree.learn.presort import PreparedFeatures
from glasstree.learn.smoothing import apply_shrinkage, apply_soft_thresholds
from glasstree.model.decision import CostMatrixRule
from glasstree.model.model import Model
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool, resolve_thread_count
from glasstree.parameter_checks import check_choice, check_integer, check_not_ignored, check_number
from glasstree.progress import ProgressCallback
from glasstree.table.dataset import Dataset
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.table.target import Target

__all__ = ["Binning", "ClassWeight", "Learner", "TrainingSubset", "UnprunedTree", "create_thread_pool"]

type ClassWeight = str | Mapping[Any, float] | None  # None, "balanced", or a weight by label.


@dataclass(frozen=True)
class TrainingSubset:
    """The rows of a table that train one tree. The others stay in the table, with a weight of 0."""

    table: Table
    target: Target
    weights: FloatArray | None  # Sample weights times class weights.
    row_count: int
    has_per_class_weights: bool  # Whether the weights within the subset depend only on the class.

    @property
    def total_weight(self) -> float:
        return self.row_count if self.weights is None else float(self.weights.sum())


@dataclass(frozen=True)
class UnprunedTree:
    """A tree before pruning and smoothing, with what those steps need."""

    tree: Tree
    subset: TrainingSubset
    bin_edges: Mapping[int, FloatArray]
    # If the tree grew on resampled rows, the real ones, which its statistics must describe.
    original_dataset: Dataset | None = None
    may_have_missing_values: bool = True

    @property
    def bin_edges_by_name(self) -> dict[str, FloatArray]:
        """The edges in the form that the ``binning`` parameter takes."""
        columns = self.subset.table.schema.feature_columns
        return {columns[feature].name: edges for feature, edges in self.bin_edges.items()}


@dataclass(frozen=True, kw_only=True)
class Learner(ABC):
    """An algorithm with its hyperparameters, which the estimators' docstrings explain.

    The field names are public: they are parameters of the estimators, and keys in model files.
    """

    max_depth: int | None = None
    class_weight: ClassWeight = None
    binning: Binning = None
    max_bins: int | None = None
    soft_margin: float = 0.0
    shrinkage: float = 0.0

    algorithm: ClassVar[str]  # Its name in ``--algorithm`` and in model files.
    display_name: ClassVar[str]
    # These only prune or relabel a grown tree, so a grid search can share one tree among their values.
    POST_GROWTH_PARAMETERS: ClassVar[frozenset[str]] = frozenset({"max_depth", "soft_margin", "shrinkage"})

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.generic):  # As from np.arange in a grid. Its arithmetic would overflow.
                object.__setattr__(self, name, value.item())
        check_integer("max_depth", self.max_depth, 1, allow_none=True)
        if not isinstance(self.class_weight, Mapping):
            check_choice("class_weight", self.class_weight, (None, "balanced"))
        if not isinstance(self.binning, Mapping):
            check_choice("binning", self.binning, (None, "quantile", "kmeans"))
        check_integer("max_bins", self.max_bins, 2, MAX_BINS, allow_none=True)
        is_ignored = self.max_bins is not None and not isinstance(self.binning, str)
        check_not_ignored("max_bins", is_ignored, "binning='quantile' or 'kmeans'")
        check_number("soft_margin", self.soft_margin, 0, 1)
        check_number("shrinkage", self.shrinkage)

    def fit(
        self, dataset: Dataset, *, n_jobs: int | None = None, on_progress: ProgressCallback | None = None
    ) -> Model:
        return self.finalize_model(self.grow_unpruned(dataset, n_jobs, on_progress))

    def grow_unpruned(
        self, dataset: Dataset, n_jobs: int | None, on_progress: ProgressCallback | None = None
    ) -> UnprunedTree:
        subset = self.select_subset(dataset)
        with create_thread_pool(dataset.table, n_jobs) as thread_pool:
            features = self.prepare_features(subset, thread_pool)
            return self.grow_tree(
                features, subset, thread_pool, overwrite_features=True, on_progress=on_progress
            )

    def select_subset(self, dataset: Dataset, row_indices: IntArray | None = None) -> TrainingSubset:
        """Return all rows, or the distinct ``row_indices``, weighted as if they were the whole dataset."""
        target, weights = dataset.target, dataset.weights
        selection = slice(None) if row_indices is None else row_indices
        has_per_class_weights = weights is None or bool(weights[selection].min() == weights[selection].max())
        if self.class_weight is not None:
            class_row_counts = (
                np.zeros(0, np.intp) if target.is_regression else np.bincount(target.class_indices[selection])
            )
            class_weights = self.compute_class_factors(target.classes, class_row_counts)
            weights = class_weights.take(target.class_indices, mode="clip") * (
                1.0 if weights is None else weights
            )
        if row_indices is not None:
            subset_weights = np.zeros(dataset.row_count)
            subset_weights[row_indices] = 1.0 if weights is None else weights[row_indices]
            weights = subset_weights
        if weights is not None and not weights.any():
            raise InputError("Sample weights must contain at least one non-zero number, after class weights.")
        row_count = dataset.row_count if row_indices is None else len(row_indices)
        return TrainingSubset(dataset.table, target, weights, row_count, has_per_class_weights)

    def compute_class_factors(self, classes: tuple[Level, ...], class_row_counts: IntArray) -> FloatArray:
        """Return the factor that ``class_weight`` gives each class."""
        if not classes:
            raise InputError(
                "The 'class_weight' parameter requires classes. In regression, use sample_weight."
            )
        if self.class_weight == "balanced":
            present_count = np.count_nonzero(class_row_counts)
            return class_row_counts.sum() / (present_count * np.maximum(class_row_counts, 1))
        return resolve_class_values("class_weight", self.class_weight, classes, 1.0)

    def grow_tree(
        self,
        features: PreparedFeatures,
        subset: TrainingSubset,
        thread_pool: ThreadPool,
        overwrite_features: bool,
        on_progress: ProgressCallback | None = None,
    ) -> UnprunedTree:
        config = self.build_grower_config(features, subset)
        tree = grow_tree(features, config, thread_pool, overwrite_features, on_progress)
        return UnprunedTree(
            tree, subset, features.bin_edges, may_have_missing_values=features.has_missing_values
        )

    def finalize_model(self, unpruned: UnprunedTree) -> Model:
        """Prune and smooth the tree, and return it as a model."""
        subset = unpruned.subset
        tree = self.prune_tree(unpruned)
        if unpruned.original_dataset:
            tree = refit_node_statistics(
                tree, unpruned.original_dataset, self.get_criterion_name(subset.target)
            )
        tree = apply_shrinkage(tree, self.shrinkage)
        tree = apply_soft_thresholds(tree, subset.table, subset.weights, self.soft_margin)
        return self.build_model(tree, subset)

    def build_model(self, tree: Tree, subset: TrainingSubset) -> Model:
        """Return ``tree``, unchanged, with its schema, labels and decision rule."""
        target = subset.target
        class_indices = {label: index for index, label in enumerate(target.classes)}
        return Model(
            schema=subset.table.schema,
            tree=tree,
            target=target.name,
            classes=target.classes,
            class_priority=tuple(
                class_indices[label] for label in target.declared_classes if label in class_indices
            ),
            decision=self.build_decision_rule(target),
            positive_index=target.positive_index,
        )

    def get_criterion_name(self, target: Target) -> str:
        return "entropy"

    @property
    def reweights_classes(self) -> bool:
        """Whether a parameter makes the tree's class weights differ from those of the rows."""
        return self.class_weight is not None

    def build_decision_rule(self, target: Target) -> CostMatrixRule | None:
        return None

    @abstractmethod
    def prepare_features(self, subset: TrainingSubset, thread_pool: ThreadPool) -> PreparedFeatures: ...

    @abstractmethod
    def build_grower_config(self, features: PreparedFeatures, subset: TrainingSubset) -> GrowerConfig: ...

    @abstractmethod
    def prune_tree(self, unpruned: UnprunedTree) -> Tree: ...

    def _find_bin_edges(
        self, subset: TrainingSubset, default_bin_count: int, thread_pool: ThreadPool
    ) -> dict[int, FloatArray]:
        bin_count = self.max_bins or default_bin_count
        return find_bin_edges(subset.table, subset.weights, self.binning, bin_count, thread_pool)

    @property
    def _max_binary_leaf_count(self) -> int:
        """The most leaves that a binary tree can have within ``max_depth``."""
        return min(1 << min(self.max_depth or UNLIMITED, UNLIMITED.bit_length()), UNLIMITED)

    # Cross-validation and grid search use the remaining members to share work among folds and candidates.

    def get_presort_cache_key(self, target: Target) -> Hashable | None:
        """Learners with an equal key share one ``prepare_features`` among folds. None if this one cannot."""
        return None

    @property
    def tree_sharing_key(self) -> Hashable:
        """Learners with an equal key select the same splits."""
        values = (value for name, value in vars(self).items() if name not in self.POST_GROWTH_PARAMETERS)
        return type(self), *(
            value if isinstance(value, str | float | None) else dumps(value) for value in values
        )

    def get_least_restrictive(self, candidates: Sequence[Self], row_count: int) -> Self:
        """Return a learner whose tree contains the tree of each candidate. They must have one sharing key."""
        depths = [candidate.max_depth or 0 for candidate in candidates]
        return replace(self, max_depth=max(depths) if all(depths) else None)

    def compute_stopping_mask(self, unpruned: UnprunedTree) -> BoolArray:
        """Return the nodes of a less restricted tree at which this learner would have stopped growing."""
        return unpruned.tree.depth >= min(self.max_depth or UNLIMITED, UNLIMITED)


def create_thread_pool(table: Table, n_jobs: int | None) -> ThreadPool:
    """Return a pool of at most ``n_jobs`` threads, and no more than the size of ``table`` justifies."""
    useful_thread_count = 1 + table.row_count * len(table.columns) // (2 * MIN_VALUES_PER_THREAD)
    return ThreadPool(min(resolve_thread_count(n_jobs), useful_thread_count))
