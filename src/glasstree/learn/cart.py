"""CART: binary splits and cost-complexity pruning."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.kernels.engine import buffers
from glasstree.learn.binning import DEFAULT_BIN_COUNT
from glasstree.learn.class_parameters import (
    ClassValues,
    CostMatrix,
    resolve_class_values,
    resolve_cost_matrix,
)
from glasstree.learn.grower_config import UNLIMITED, GrowerConfig
from glasstree.learn.learner import Learner, TrainingSubset, UnprunedTree
from glasstree.learn.node_statistics import scale_class_weights, scale_weights
from glasstree.learn.presort import (
    PreparedFeatures,
    compute_coarse_bin_count,
    compute_max_histogram_bins,
    presort_features,
)
from glasstree.learn.pruning import PruningPath, compute_best_first_mask, compute_leaf_errors
from glasstree.model.decision import CostMatrixRule
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool
from glasstree.parameter_checks import (
    check_choice,
    check_count_or_fraction,
    check_integer,
    check_not_ignored,
    check_number,
    is_integer,
    make_parameter_error,
)
from glasstree.progress import ProgressCallback
from glasstree.table.schema import Schema
from glasstree.table.target import Target

__all__ = [
    "CartLearner",
    "ClassValues",
    "CostMatrix",
    "MonotonicConstraints",
    "RandomStateLike",
    "get_weight_scale",
]

type MonotonicConstraints = Mapping[str, int] | Sequence[int] | IntArray
type RandomStateLike = int | np.random.RandomState | None

CLASSIFICATION_CRITERIA = {
    "gini": buffers.GINI,
    "entropy": buffers.ENTROPY,
    "log_loss": buffers.ENTROPY,
    "hellinger": buffers.HELLINGER,
}
REGRESSION_CRITERIA = {
    "squared_error": buffers.SQUARED_ERROR,
    "friedman_mse": buffers.SQUARED_ERROR,
    "absolute_error": buffers.ABSOLUTE_ERROR,
    "poisson": buffers.POISSON,
}
MISSING_STRATEGIES = {"learned": buffers.MISSING_LEARNED, "surrogate": buffers.MISSING_SURROGATE}
CATEGORY_SPLIT_KINDS = {"subset": buffers.CATEGORY_SUBSET, "single": buffers.ONE_VS_REST}
DEFAULT_MAX_SURROGATES = 5
GAIN_TOLERANCE = 1e-10


class _AlteredPriors(NamedTuple):
    """Breiman's altered priors, as a factor per class."""

    growth_factors: FloatArray  # Make the split search reflect ``priors`` and ``costs``.
    cost_removal_factors: FloatArray  # Then make the class weights proportional to probabilities again.


@dataclass(frozen=True, kw_only=True)
class CartLearner(Learner):
    criterion: str | None = None
    splitter: str = "best"
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    max_leaf_nodes: int | None = None
    max_features: float | str | None = None
    random_state: RandomStateLike = None
    monotonic_cst: MonotonicConstraints | None = None
    category_splits: str = "subset"
    level_penalty: float = 0.0
    missing: str = "learned"
    max_surrogates: int = DEFAULT_MAX_SURROGATES
    ccp_alpha: float = 0.0
    ccp_risk: str = "impurity"
    priors: ClassValues | None = None
    costs: CostMatrix | None = None
    rounds_thresholds: bool = False  # Only the self-tuning tree sets it.

    algorithm = "cart"
    display_name = "CART"
    POST_GROWTH_PARAMETERS = Learner.POST_GROWTH_PARAMETERS | {
        "min_samples_split", "min_impurity_decrease", "max_leaf_nodes", "ccp_alpha", "ccp_risk",
    }  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("criterion", self.criterion, (None, *CLASSIFICATION_CRITERIA, *REGRESSION_CRITERIA))
        if self.splitter != "best":
            raise make_parameter_error("splitter", self.splitter, "'best', since every split is exact")
        check_count_or_fraction("min_samples_split", self.min_samples_split, 2)
        check_count_or_fraction("min_samples_leaf", self.min_samples_leaf, 1)
        check_number("min_weight_fraction_leaf", self.min_weight_fraction_leaf, 0, 0.5)
        check_number("min_impurity_decrease", self.min_impurity_decrease)
        check_integer("max_leaf_nodes", self.max_leaf_nodes, 2, allow_none=True)
        if self.max_features is None or isinstance(self.max_features, str):
            check_choice("max_features", self.max_features, (None, "sqrt", "log2"))
        else:
            check_count_or_fraction("max_features", self.max_features, 1)
        if not isinstance(self.random_state, np.random.RandomState):
            check_integer("random_state", self.random_state, 0, 2**32 - 1, allow_none=True)
        check_choice("category_splits", self.category_splits, CATEGORY_SPLIT_KINDS)
        check_number("level_penalty", self.level_penalty, 0, 1e6)
        is_ignored = bool(self.level_penalty) and self.category_splits != "subset"
        check_not_ignored("level_penalty", is_ignored, "category_splits='subset'")
        check_choice("missing", self.missing, MISSING_STRATEGIES)
        check_integer("max_surrogates", self.max_surrogates, 0, 100)
        is_ignored = self.max_surrogates != DEFAULT_MAX_SURROGATES and self.missing != "surrogate"
        check_not_ignored("max_surrogates", is_ignored, "missing='surrogate'")
        check_number("ccp_alpha", self.ccp_alpha)
        check_choice("ccp_risk", self.ccp_risk, ("impurity", "error"))
        if self.category_splits == "single" and self.criterion == "absolute_error":
            raise InputError(
                "category_splits='single' cannot be combined with criterion='absolute_error'. Drop one."
            )
        breaks_monotonicity = (
            self.missing == "surrogate" or self.shrinkage or self.soft_margin or self.costs is not None
        )
        if self.monotonic_cst is not None and breaks_monotonicity:
            raise InputError(
                "monotonic_cst cannot be combined with surrogates, shrinkage, soft_margin or costs. Drop one."
            )

    def prepare_features(self, subset: TrainingSubset, thread_pool: ThreadPool) -> PreparedFeatures:
        table, target = subset.table, subset.target
        bin_edges = self._find_bin_edges(subset, DEFAULT_BIN_COUNT, thread_pool)
        max_histogram_bins = 0  # Surrogate splits and medians need sorted rows.
        original_indices = None
        if self._resolve_criterion(target) == buffers.ABSOLUTE_ERROR:
            # Medians need the rows in target order.
            original_indices = np.argsort(target.values, kind="stable")
            table, target = table.take(original_indices), target.take(original_indices)
        elif self.missing == "learned":
            max_histogram_bins = compute_max_histogram_bins(
                table.row_count, len(target.classes), self._estimate_leaf_count(target)
            )
        features = presort_features(
            table,
            target,
            bin_edges,
            thread_pool,
            max_histogram_bins=max_histogram_bins,
            uses_fractional_routing=False,
            coarse_bin_count=self._compute_coarse_bin_count(target),
        )
        return features if original_indices is None else replace(features, original_indices=original_indices)

    def _estimate_leaf_count(self, target: Target) -> int:
        """Return about the most leaves that the tree can have. A rare class needs at most one per row."""
        row_count = len(target.values)
        limits = [self._max_binary_leaf_count, row_count // self.resolve_min_leaf_rows(row_count)]
        if len(target.classes) == 2:
            second_count = int(target.values.sum())
            limits.append(min(second_count, row_count - second_count))
        return max(1, min(self.max_leaf_nodes or UNLIMITED, *limits))

    def _compute_coarse_bin_count(self, target: Target) -> int:
        """Coarse features need a bound on the gain within a bin, which only these trees have."""
        has_bound = len(target.classes) == 2 or self._resolve_criterion(target) == buffers.SQUARED_ERROR
        if not has_bound or self.missing != "learned" or self.monotonic_cst is not None:
            return 0
        return compute_coarse_bin_count(len(target.values), self._estimate_leaf_count(target))

    def build_grower_config(self, features: PreparedFeatures | None, subset: TrainingSubset) -> GrowerConfig:
        """``features`` is None when the tree grows from histograms that are built elsewhere."""
        schema = subset.table.schema
        weights = subset.weights
        weight_scale = get_weight_scale(subset)
        if weights is not None and weight_scale != 1:
            weights = weights / weight_scale
        if altered_priors := self._compute_altered_priors(subset):
            class_factors = altered_priors.growth_factors.take(subset.target.class_indices)
            weights = class_factors * (1.0 if weights is None else weights)
        if weights is not None and features is not None and features.original_indices is not None:
            weights = weights[features.original_indices]
        return GrowerConfig(
            criterion=self._resolve_criterion(subset.target),
            missing_strategy=MISSING_STRATEGIES[self.missing],
            weights=weights,
            has_per_class_weights=subset.has_per_class_weights,
            categorical_split_kind=CATEGORY_SPLIT_KINDS[self.category_splits],
            monotonic_directions=self.resolve_monotonic_directions(schema, len(subset.target.classes)),
            rounds_thresholds=self.rounds_thresholds,
            max_surrogate_count=self.max_surrogates if self.missing == "surrogate" else 0,
            max_feature_count=self.resolve_max_features(len(schema.features)),
            seed=self._resolve_seed(),
            max_depth=self.max_depth,
            max_leaf_count=self.max_leaf_nodes,
            min_split_rows=self._resolve_min_split_rows(subset),
            min_leaf_rows=self.resolve_min_leaf_rows(subset.row_count),
            min_leaf_weight=self.min_weight_fraction_leaf * subset.total_weight / weight_scale,
            min_gain=self._resolve_min_gain(subset) / weight_scale,
            level_penalty_bits=self.level_penalty,
        )

    def grow_tree(
        self,
        features: PreparedFeatures,
        subset: TrainingSubset,
        thread_pool: ThreadPool,
        overwrite_features: bool,
        on_progress: ProgressCallback | None = None,
    ) -> UnprunedTree:
        unpruned = super().grow_tree(features, subset, thread_pool, overwrite_features, on_progress)
        return replace(unpruned, tree=scale_weights(unpruned.tree, get_weight_scale(subset)))

    def prune_tree(self, unpruned: UnprunedTree) -> Tree:
        tree, subset = unpruned.tree, unpruned.subset
        if self._is_pruned:
            tree = tree.prune_nodes(self.compute_pruning_path(tree, subset).get_leaf_mask(self.ccp_alpha))
        return self.remove_cost_weights(tree, subset)

    def compute_pruning_path(
        self, tree: Tree, subset: TrainingSubset, leaf_mask: BoolArray | None = None
    ) -> PruningPath:
        if self.ccp_risk == "impurity" or subset.target.is_regression:
            return PruningPath.from_impurity(tree, leaf_mask)
        tree = self.remove_cost_weights(tree, subset)
        costs = self.build_decision_rule(subset.target)
        risk = (
            (tree.class_weights @ np.array(costs.matrix)).min(axis=1) if costs else compute_leaf_errors(tree)
        )
        return PruningPath(tree, risk, leaf_mask)

    def remove_cost_weights(self, tree: Tree, subset: TrainingSubset) -> Tree:
        """Return a grown tree with ``costs`` divided out of its class weights, to give probabilities."""
        altered_priors = None if self.costs is None else self._compute_altered_priors(subset)
        return scale_class_weights(tree, altered_priors.cost_removal_factors) if altered_priors else tree

    def get_criterion_name(self, target: Target) -> str:
        return self.criterion or ("squared_error" if target.is_regression else "gini")

    @property
    def reweights_classes(self) -> bool:
        return super().reweights_classes or self.priors is not None

    def build_decision_rule(self, target: Target) -> CostMatrixRule | None:
        return None if self.costs is None else resolve_cost_matrix(self.costs, target.classes)

    def get_presort_cache_key(self, target: Target) -> Hashable | None:
        if self.binning is not None:
            return None
        return self.missing, self.criterion == "absolute_error", self._compute_coarse_bin_count(target) > 0

    def get_least_restrictive(self, candidates: Sequence[Self], row_count: int) -> Self:
        # Under different stopping rules, best-first growth would split different nodes.
        stopping_rules = {(c.max_depth, c.min_samples_split, c.min_impurity_decrease) for c in candidates}
        leaf_limits = [candidate.max_leaf_nodes or 0 for candidate in candidates]
        return replace(
            super().get_least_restrictive(candidates, row_count),
            min_samples_split=max(
                2, min(_resolve_row_count(c.min_samples_split, row_count) for c in candidates)
            ),
            min_impurity_decrease=min(candidate.min_impurity_decrease for candidate in candidates),
            max_leaf_nodes=max(leaf_limits) if len(stopping_rules) == 1 and all(leaf_limits) else None,
        )

    def compute_stopping_mask(self, unpruned: UnprunedTree) -> BoolArray:
        tree, subset = unpruned.tree, unpruned.subset
        leaf_mask = super().compute_stopping_mask(unpruned)
        leaf_mask |= tree.row_count < self._resolve_min_split_rows(subset)
        leaf_mask |= tree.gain < self._resolve_min_gain(subset)
        if self.max_leaf_nodes is None:
            return leaf_mask
        return compute_best_first_mask(tree, leaf_mask, self.max_leaf_nodes)

    def compute_pruning_mask(self, unpruned: UnprunedTree) -> BoolArray:
        """Return the nodes of a less restricted tree that this learner's stopping and pruning make leaves."""
        leaf_mask = self.compute_stopping_mask(unpruned)
        if not self._is_pruned:
            return leaf_mask
        return self.compute_pruning_path(unpruned.tree, unpruned.subset, leaf_mask).get_leaf_mask(
            self.ccp_alpha
        )

    @property
    def _is_pruned(self) -> bool:
        return self.ccp_alpha > 0 or self.ccp_risk == "error"

    def resolve_max_features(self, feature_count: int) -> int:
        """Return the number of features to sample at each node."""
        if isinstance(self.max_features, str):
            count = math.sqrt(feature_count) if self.max_features == "sqrt" else math.log2(feature_count)
        elif is_integer(self.max_features):
            count = self.max_features
        else:
            count = (self.max_features or 1.0) * feature_count
        return min(max(int(count), 1), feature_count)

    def resolve_min_leaf_rows(self, row_count: int) -> int:
        return _resolve_row_count(self.min_samples_leaf, row_count)

    def _resolve_min_split_rows(self, subset: TrainingSubset) -> int:
        min_leaf_rows = self.resolve_min_leaf_rows(subset.row_count)
        return max(_resolve_row_count(self.min_samples_split, subset.row_count), 2 * min_leaf_rows)

    def _resolve_min_gain(self, subset: TrainingSubset) -> float:
        return self.min_impurity_decrease * subset.total_weight * (1 - GAIN_TOLERANCE)

    def _resolve_criterion(self, target: Target) -> int:
        criteria = REGRESSION_CRITERIA if target.is_regression else CLASSIFICATION_CRITERIA
        name = self.get_criterion_name(target)
        check_choice("criterion", name, criteria)
        if name == "hellinger" and len(target.classes) > 2:
            raise InputError(
                f"criterion='hellinger' needs two classes, not {len(target.classes)}. Use 'entropy'."
            )
        if name == "poisson" and (target.values.min() < 0 or not target.values.any()):
            raise InputError(
                "criterion='poisson' needs counts: no target may be negative, and their sum must be "
                f"positive, but row {target.values.argmin()} holds {target.values.min()}. "
                "Use 'squared_error'."
            )
        return criteria[name]

    def _compute_altered_priors(self, subset: TrainingSubset) -> _AlteredPriors | None:
        if self.priors is None and self.costs is None:
            return None
        target = subset.target
        check_not_ignored("priors" if self.costs is None else "costs", target.is_regression, "classes")
        class_count = len(target.classes)
        class_fractions = np.bincount(target.class_indices, subset.weights, class_count) / subset.total_weight
        is_present = class_fractions > 0
        priors = class_fractions
        if self.priors is not None:
            priors = resolve_class_values("priors", self.priors, target.classes)
            if abs(priors.sum() - 1) > 1e-6 or not priors.all():
                raise make_parameter_error("priors", self.priors, "fractions above 0 that sum to 1")
        priors = priors * is_present / priors[is_present].sum()
        costs = self.build_decision_rule(target)
        error_costs = np.sum(costs.matrix, axis=1) if costs and class_count > 1 else np.ones(class_count)
        error_costs /= priors @ error_costs
        return _AlteredPriors(
            priors * error_costs / np.where(is_present, class_fractions, 1.0), 1 / error_costs
        )

    def resolve_monotonic_directions(self, schema: Schema, class_count: int) -> IntArray | None:
        constraints = self.monotonic_cst
        if constraints is None:
            return None
        names = [column.name for column in schema.feature_columns]
        if isinstance(constraints, Mapping):
            for name in constraints.keys() - set(names):
                raise InputError(f"monotonic_cst: {make_unknown_name_error('column', name, names)}")
            constraints = [constraints.get(name, 0) for name in names]
        directions = np.asarray(constraints)
        if directions.shape != (len(names),) or not np.isin(directions, (-1, 0, 1)).all():
            expected = f"-1, 0 or 1 for each of {len(names)} columns"
            raise make_parameter_error("monotonic_cst", self.monotonic_cst, expected)
        if class_count > 2:
            raise InputError(
                "monotonic_cst is not supported with multiclass classification: it needs two classes."
            )
        for column, direction in zip(schema.feature_columns, directions, strict=True):
            if direction and column.is_nominal:
                raise InputError(
                    f"monotonic_cst: the categories of {column.name!r} have no order. Give it 0, or declare "
                    "one."
                )
        return None if class_count == 1 else directions

    def _resolve_seed(self) -> int:
        if is_integer(self.random_state):
            return int(self.random_state)
        if self.max_features is None:  # Nothing is random, so leave the generator's state alone.
            return 0
        generator = self.random_state if isinstance(self.random_state, np.random.RandomState) else np.random
        return int(generator.randint(2**31 - 1))


def _resolve_row_count(count_or_fraction: float, row_count: int) -> int:
    if is_integer(count_or_fraction):
        return min(count_or_fraction, row_count + 1)
    return math.ceil(count_or_fraction * row_count)


def get_weight_scale(subset: TrainingSubset) -> float:
    """Return the weight that the grower treats as 1, so that rescaling all weights cannot change the tree."""
    if subset.weights is None:
        return 1.0
    max_weight = float(subset.weights.max())
    return max_weight if subset.has_per_class_weights or not 1e-30 < max_weight < 1e30 else 1.0
