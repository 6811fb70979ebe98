"""The self-tuning tree, which selects its own method, size and shrinkage by validation.

``tuning.folds`` grows the trees in memory, and ``cluster.tuning`` on Dask. ``AutoTuner`` does the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.evaluate.metrics import compute_mean_ignoring_nan
from glasstree.evaluate.scorers import get_scorers, resolve_scorer_name
from glasstree.learn.binning import compute_step_edges
from glasstree.learn.cart import CartLearner, MonotonicConstraints
from glasstree.learn.learner import ClassWeight
from glasstree.learn.smoothing import Smoother
from glasstree.parameter_checks import check_choice, check_integer, check_not_ignored, is_integer
from glasstree.table.dataset import Dataset
from glasstree.table.target import Target
from glasstree.tuning.distillation import MAX_SMALL_TABLE_ROWS
from glasstree.tuning.folds import ValidatedTrees
from glasstree.tuning.pruning_curve import (
    NEAR_BEST_SCORE_RULE,
    SELECTION_RULES,
    Candidate,
    PruningCurve,
    merge_points,
)
from glasstree.tuning.subtrees import CostComplexitySubtrees, OptimalSubtrees, Subtrees
from glasstree.tuning.validation_loss import (
    FoldFit,
    GrownTree,
    Method,
    PruningPoint,
    compute_points,
    is_significant_improvement,
)

GROWTH_MODES = ("best", "greedy")
SHRINKAGE_GRID = (0.0, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# By chance a subset gains 0.46 bits per level, and up to 1 when single-row levels separate two classes.
CLASSIFICATION_LEVEL_PENALTY = 1.0
REGRESSION_LEVEL_PENALTY = 0.6
REGRESSION_MIN_SAMPLES_LEAF = 5  # With fewer, outliers would drive the splits.
MIN_VALIDATED_ROWS = 30  # With fewer distinct rows, even a true pattern is rarely significant.
MIN_DISTILLED_ROWS = 100  # With fewer, validation cannot tell which method is better.
MAX_DISTILLED_LEVELS = 30  # Synthetic rows repeat rare levels, which would look like evidence about them.
GINI_RISK_FRACTION = 0.3  # An optimal subtree minimizes the training error, blended with this much Gini.
MAX_OVERSIZED_POINTS = 24  # Sizes above ``max_leaf_nodes`` are scored only to show what that limit costs.
MAX_NODE_VALUES = 2_000_000  # Nodes times classes per tree, which bounds the memory for many classes.


class TuningResult(NamedTuple):
    curve: PruningCurve
    fold_fits: dict[Method, list[FoldFit]]

    def predict_out_of_fold(self, point: PruningPoint) -> FloatArray:
        return np.concatenate([fit.predict_observations(point) for fit in self.fold_fits[point.method]])


@dataclass(frozen=True, kw_only=True)
class AutoTuner:
    """The docstring of ``AutoTreeClassifier`` explains the parameters that it shares.

    ``size_scoring`` is for a tree that ranks rows, and gets its labels from a threshold. It names a second
    scorer, which selects the method and the size while ``scoring`` selects the shrinkage.
    """

    criterion: str | None = None  # Entropy, or squared error in regression.
    scoring: str | None = None  # The Brier score, or mean squared error in regression.
    rule: str | None = None  # "penalized", or "near_best" in regression.
    growth: str = "best"
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: float | None = None
    class_weight: ClassWeight = None
    monotonic_cst: MonotonicConstraints | None = None  # For the positive class.
    threshold_steps: Mapping[str, float] | None = None
    level_penalty: float | None = None
    size_scoring: str | None = None

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, (None, *SELECTION_RULES))
        check_choice("growth", self.growth, GROWTH_MODES)
        check_integer("max_leaf_nodes", self.max_leaf_nodes, 1, allow_none=True)

    def resolve_scoring(self, target: Target) -> str:
        return resolve_scorer_name(
            self.scoring or ("mse" if target.is_regression else "brier"), len(target.classes)
        )

    def resolve_rule(self, target: Target) -> str:
        return self.rule or ("near_best" if target.is_regression else "penalized")

    def should_distill(self, dataset: Dataset) -> bool:
        """Return whether to grow a distilled tree too. A large table gains from it only in ranking."""
        if self.growth == "greedy" or len(dataset.target.classes) < 2 or len(dataset.table.columns) < 2:
            return False
        row_count = len(dataset.find_original_rows())
        if row_count > MAX_SMALL_TABLE_ROWS:
            return self.size_scoring is not None
        columns = dataset.table.schema.feature_columns
        has_many_levels = any(
            column.is_nominal and len(column.levels) > MAX_DISTILLED_LEVELS for column in columns
        )
        return row_count >= MIN_DISTILLED_ROWS and not has_many_levels

    def build_learner(self, dataset: Dataset, rows_per_observation: int = 1) -> CartLearner:
        """Return the learner that grows the unpruned trees.

        If the rows include copies, the evidence that a split needs is multiplied by ``rows_per_observation``.
        """
        target = dataset.target
        min_samples_leaf: float = REGRESSION_MIN_SAMPLES_LEAF if target.is_regression else 1
        if self.min_samples_leaf is not None:
            min_samples_leaf = self.min_samples_leaf
        if is_integer(min_samples_leaf):
            min_samples_leaf *= rows_per_observation
        level_penalty = self.level_penalty
        if level_penalty is None:
            level_penalty = REGRESSION_LEVEL_PENALTY if target.is_regression else CLASSIFICATION_LEVEL_PENALTY
        class_count = len(target.classes)
        max_leaf_count = max(class_count, MAX_NODE_VALUES // (2 * class_count)) if class_count > 50 else None
        learner = CartLearner(
            criterion=self.criterion or ("squared_error" if target.is_regression else "entropy"),
            max_depth=self.max_depth,
            max_leaf_nodes=max_leaf_count,
            min_samples_leaf=min_samples_leaf,
            class_weight=self.class_weight,
            level_penalty=level_penalty * rows_per_observation,
            monotonic_cst=self.monotonic_cst,
            binning=compute_step_edges(dataset.table, self.threshold_steps) if self.threshold_steps else None,
            rounds_thresholds=True,
        )
        directions = learner.resolve_monotonic_directions(dataset.table.schema, class_count)
        if directions is None or target.positive_index != 0:
            return learner
        return replace(learner, monotonic_cst=-directions)  # CART's are for the second class.

    def describe_constraints(self, dataset: Dataset) -> dict[str, Any]:
        """Return the constraints that the user set, as ``ModelMetadata.constraints`` stores them."""
        schema = dataset.table.schema
        directions = CartLearner(monotonic_cst=self.monotonic_cst).resolve_monotonic_directions(schema, 2)
        pairs = () if directions is None else zip(schema.features, directions.tolist(), strict=True)
        constraints = {
            "monotonic_cst": {feature.name: int(direction) for feature, direction in pairs if direction},
            "threshold_steps": {name: float(step) for name, step in (self.threshold_steps or {}).items()},
            "min_samples_leaf": self.min_samples_leaf,
            "max_leaf_nodes": self.max_leaf_nodes,
        }
        if self.min_samples_leaf == (REGRESSION_MIN_SAMPLES_LEAF if dataset.target.is_regression else 1):
            del constraints["min_samples_leaf"]  # The default.
        return {name: value for name, value in constraints.items() if value}

    def compute_curve(
        self, trees: ValidatedTrees, learner: CartLearner, rows_per_observation: int = 1
    ) -> TuningResult:
        """Return the validation loss of every pruned form of ``trees``, which ``learner`` grew."""
        subset = trees.unpruned.subset
        target = subset.target
        scoring, rule = self.resolve_scoring(target), self.resolve_rule(target)
        check_not_ignored("rule", rule == "one_se" and len(trees.greedy) == 2, "several folds to be 'one_se'")
        smoother = Smoother(
            keeps_majority=self.size_scoring is None,
            monotonic_directions=learner.resolve_monotonic_directions(
                subset.table.schema, len(target.classes)
            ),
        )
        candidates: dict[Method, Candidate] = {}
        fold_fits: dict[Method, list[FoldFit]] = {}
        points = [] if trees.greedy[1:] else [PruningPoint(1, 0.0, np.nan, 0.0, np.inf)]  # A single row.
        shrinkage_grid = [shrinkage * rows_per_observation for shrinkage in SHRINKAGE_GRID]
        for method, (full_tree, *fold_trees) in self._list_methods(trees).items():
            candidates[method] = Candidate(full_tree.model, _build_subtrees(method, full_tree))
            fold_fits[method] = [_build_fold_fit(method, tree, smoother) for tree in fold_trees]
            if fold_trees:
                sizes = candidates[method].subtrees.list_sizes()
                points += compute_points(method, sizes, fold_fits[method], scoring, shrinkage_grid)

        # Testing the best of all methods would find more trees in noise.
        best_point = min(
            (point for point in points if point.method == "greedy"), key=lambda point: point.loss
        )
        beats_baseline = is_significant_improvement(fold_fits["greedy"], points[0], best_point)
        observation_count = max(1, subset.row_count // rows_per_observation)
        is_validated = beats_baseline or observation_count >= MIN_VALIDATED_ROWS
        if not is_validated:
            points = [point._replace(shrinkage=0.0) for point in points if point.method == "greedy"]
        elif self.size_scoring is not None:
            scoring, rule = self.size_scoring, NEAR_BEST_SCORE_RULE
            points = self._rescore_points(points, fold_fits, scoring)
        curve = PruningCurve(
            candidates=candidates,
            smoother=smoother,
            points=merge_points(points, rule),
            scoring=scoring,
            rule=rule,
            beats_baseline=beats_baseline,
            observation_count=observation_count,
            is_validated=is_validated,
            rows_per_observation=rows_per_observation,
        )
        return TuningResult(curve, fold_fits)

    def _list_methods(self, trees: ValidatedTrees) -> dict[Method, list[GrownTree]]:
        methods: dict[Method, list[GrownTree]] = {"greedy": trees.greedy}
        if self.growth != "greedy" and self.size_scoring is None:
            methods["optimal"] = trees.greedy
        if trees.distilled:
            methods["distilled"] = trees.distilled
        return methods

    def _rescore_points(
        self, points: Sequence[PruningPoint], fold_fits: Mapping[Method, Sequence[FoldFit]], scoring: str
    ) -> list[PruningPoint]:
        """Return the points with 1 minus the mean score as their loss, thinned above ``max_leaf_nodes``."""
        max_leaf_count = self.max_leaf_nodes or np.inf
        oversized_points = sorted(
            (point for point in points if point.n_leaves > max_leaf_count), key=attrgetter("n_leaves")
        )
        stride = len(oversized_points) // MAX_OVERSIZED_POINTS + 1
        scorer = get_scorers(2)[scoring]
        rescored_points = []
        for point in [
            *(point for point in points if point.n_leaves <= max_leaf_count),
            *oversized_points[::-stride],
        ]:
            scores = np.array([scorer(fit.predict_validation_rows(point)) for fit in fold_fits[point.method]])
            rescored_points.append(
                point._replace(loss=1 - compute_mean_ignoring_nan(scores), standard_error=np.nan)
            )
        return rescored_points


def _build_subtrees(method: Method, grown: GrownTree) -> Subtrees:
    tree = grown.model.tree
    if method != "optimal":
        return CostComplexitySubtrees(tree, grown.risk)
    if grown.model.is_regression:
        return OptimalSubtrees(tree, grown.risk)
    value = grown.restore_tree().value
    errors, gini = 1 - value.max(axis=1), 1 - np.einsum("nk,nk->n", value, value)
    return OptimalSubtrees(
        tree, tree.weight * ((1 - GINI_RISK_FRACTION) * errors + GINI_RISK_FRACTION * gini)
    )


def _build_fold_fit(method: Method, grown: GrownTree, smoother: Smoother) -> FoldFit:
    assert grown.validation_rows and grown.observations
    return FoldFit(grown, _build_subtrees(method, grown), smoother, grown.validation_rows, grown.observations)
