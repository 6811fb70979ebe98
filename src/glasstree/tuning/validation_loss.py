"""The validation loss of one grown tree at every size and shrinkage."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.evaluate.metrics import MIN_PROBABILITY
from glasstree.evaluate.scorers import Predictions, get_scorers
from glasstree.kernels.tree_traversal import accumulate_subtree_sums
from glasstree.learn.node_statistics import compute_subtree_sums
from glasstree.learn.smoothing import VALUES_PER_BLOCK, Smoother
from glasstree.model.model import Model
from glasstree.model.tree import Tree
from glasstree.tuning.cross_validation import LeafAssignments, find_effective_leaves
from glasstree.tuning.subtrees import Sizes, Subtrees

type Method = Literal["greedy", "optimal", "distilled"]

MIN_Z_SCORE = 3.0  # Standard errors by which the best of many trees must beat a single leaf.
SIZES_PER_DOUBLING = 64
NON_ADDITIVE_SIZES_PER_DOUBLING = 4  # For a metric that must be computed separately for each size.
MAX_EXHAUSTIVE_LEAF_COUNT = 16  # Every size up to this one is on the curve.


def _compute_brier_losses(probabilities: FloatArray, _: Model) -> FloatArray:
    losses = (probabilities**2).sum(axis=1, keepdims=True) + 1 - 2 * probabilities
    return losses / 2 if probabilities.shape[1] == 2 else losses  # As in ``compute_brier_score``.


def _compute_log_losses(probabilities: FloatArray, _: Model) -> FloatArray:
    return -np.log(np.maximum(probabilities, MIN_PROBABILITY))


def _compute_zero_one_losses(probabilities: FloatArray, model: Model) -> FloatArray:
    return np.not_equal(model.select_classes(probabilities)[:, None], np.arange(probabilities.shape[1])) * 1.0


# These metrics are a mean over rows, so all sizes can be computed in one pass. Each function returns the
# loss of one row as [nodes, true class].
CLASSIFICATION_LOSSES: dict[str, Callable[[FloatArray, Model], FloatArray]] = {
    "neg_brier_score": _compute_brier_losses,
    "neg_log_loss": _compute_log_losses,
    "accuracy": _compute_zero_one_losses,
}
ADDITIVE_METRICS = {*CLASSIFICATION_LOSSES, "neg_mean_squared_error"}


class PruningPoint(NamedTuple):
    """One tree size, with its validation loss at the best shrinkage for that size."""

    n_leaves: int
    loss: float  # An error metric as it is, or 1 minus a score such as accuracy.
    standard_error: float  # Across folds; NaN with only one.
    shrinkage: float
    ccp_alpha: float  # 0 for an optimal subtree.
    method: Method = "greedy"
    error_rate: float | None = None  # Known only when the loss is the Brier score.


class Observations(NamedTuple):
    """A fold's validation rows, weighted as independent evidence: a row and its copies count once."""

    leaf: IntArray
    y_true: Array
    weights: FloatArray
    squared_weights: FloatArray  # If an element represents several observations, the sum of their squares.


class GrownTree(NamedTuple):
    """An unpruned tree, with the rows that validate it unless it grew on all rows."""

    model: Model
    risk: FloatArray  # What pruning minimizes: each node's loss as a leaf.
    validation_rows: LeafAssignments | None = None
    observations: Observations | None = None
    # Flat indices and values, after ``compress_values``.
    nonzero_values: tuple[IntArray, FloatArray] | None = None

    def compress_values(self) -> GrownTree:
        """Keep only the nonzero probabilities of a tree with many classes, where most nodes have few."""
        tree = self.model.tree
        if tree.value.size <= VALUES_PER_BLOCK:
            return self
        indices = np.flatnonzero(tree.value)
        zeros = np.broadcast_to(0.0, tree.value.shape)
        return self._replace(
            model=replace(self.model, tree=replace(tree, value=zeros, class_weights=zeros)),
            nonzero_values=(indices, tree.value.take(indices)),
        )

    def restore_tree(self) -> Tree:
        """Return the tree with its ``value``. Its class weights may be lost."""
        tree = self.model.tree
        if self.nonzero_values is None:
            return tree
        value = np.zeros(tree.value.shape)
        value.put(*self.nonzero_values)
        return replace(tree, value=value)


@dataclass(frozen=True)
class FoldFit:
    """One fold's tree, how it is pruned and smoothed, and its validation rows."""

    grown: GrownTree
    subtrees: Subtrees
    smoother: Smoother
    validation_rows: LeafAssignments
    observations: Observations

    @property
    def model(self) -> Model:
        return self.grown.model

    def predict_by_leaf(self, point: PruningPoint) -> tuple[FloatArray, IntArray]:
        """Return the predictions of the leaves that observations reach, and each one's index into those."""
        leaves = self._find_leaves(point.n_leaves, point.ccp_alpha)[self.observations.leaf]
        is_reached = np.bincount(leaves, minlength=self.model.tree.node_count) > 0
        values = self.smoother.compute_values(self.grown.restore_tree(), point.shrinkage)
        return values[is_reached], (is_reached.cumsum() - 1)[leaves]

    def predict_observations(self, point: PruningPoint) -> FloatArray:
        values, indices = self.predict_by_leaf(point)
        return values[indices]

    def predict_validation_rows(self, point: PruningPoint) -> Predictions:
        """Return the predictions merged by leaf, so that any metric is fast to compute."""
        values = self.smoother.compute_values(self.grown.restore_tree(), point.shrinkage)
        return self.validation_rows.build_predictions(
            self._find_leaves(point.n_leaves, point.ccp_alpha), values, self.model
        )

    def _find_leaves(self, leaf_count: int, alpha: float) -> IntArray:
        return find_effective_leaves(self.model.tree, self.subtrees.get_leaf_mask(leaf_count, alpha))

    @cached_property
    def validation_weight(self) -> float:
        rows = self.validation_rows
        return len(rows.leaf) if rows.weights is None else float(rows.weights.sum())

    def compute_losses(self, scoring: str, sizes: Sizes, shrinkages: Sequence[float]) -> FloatArray:
        """Return the validation loss as [shrinkages, sizes]; lower is better."""
        tree, rows = self.grown.restore_tree(), self.validation_rows
        if scoring in ADDITIVE_METRICS:
            nodes, sum_by_size = self.subtrees.find_leaves(sizes)
            if tree.value.size > VALUES_PER_BLOCK and 4 * len(nodes) < tree.node_count:
                tree, nodes, rows = _prune_below_nodes(tree, nodes, rows)
            sums = _compute_validation_sums(tree, rows)
            blocks = np.array_split(nodes, 1 + len(nodes) * tree.value.shape[1] // VALUES_PER_BLOCK)

            def sum_losses(values: FloatArray) -> FloatArray:
                losses = [
                    self._compute_node_losses(scoring, tree, values[block], sums[block]) for block in blocks
                ]
                return sum_by_size(np.concatenate(losses))

            losses = [sum_losses(self.smoother.compute_values(tree, shrinkage)) for shrinkage in shrinkages]
            return np.maximum(losses, 0.0) / self.validation_weight
        all_values = (self.smoother.compute_values(tree, shrinkage) for shrinkage in shrinkages)
        scorer = get_scorers(rows.class_count)[scoring]
        prunings = [self._find_leaves(*size) for size in zip(*sizes, strict=True)]
        scores = np.array(
            [
                [scorer(rows.build_predictions(leaves, values, self.model)) for leaves in prunings]
                for values in all_values
            ]
        )
        return -scores if scoring.startswith("neg_") else 1 - scores

    def _compute_node_losses(
        self, scoring: str, tree: Tree, values: FloatArray, sums: FloatArray
    ) -> FloatArray:
        if not self.model.is_regression:
            return np.asarray(np.einsum("nk,nk->n", sums, CLASSIFICATION_LOSSES[scoring](values, self.model)))
        offsets = values[:, 0] - tree.value[0, 0]
        return np.asarray(sums[:, 2] - 2 * offsets * sums[:, 1] + offsets**2 * sums[:, 0])


def _prune_below_nodes(
    tree: Tree, nodes: IntArray, rows: LeafAssignments
) -> tuple[Tree, IntArray, LeafAssignments]:
    """Return the smallest subtree that has ``nodes``, with their indices and the rows' leaves in it."""
    is_listed = np.bincount(nodes, minlength=tree.node_count)
    leaf_mask = compute_subtree_sums(tree, is_listed) == is_listed
    new_indices = tree.compute_kept_mask(leaf_mask).cumsum() - 1  # A removed node gets that of its new leaf.
    return tree.prune_nodes(leaf_mask), new_indices[nodes], replace(rows, leaf=new_indices[rows.leaf])


def _compute_validation_sums(tree: Tree, rows: LeafAssignments) -> FloatArray:
    """Return each node's validation weight by class or, in regression, the target's moments 0 to 2."""
    weights = np.ones(len(rows.leaf)) if rows.weights is None else rows.weights
    if rows.class_count:
        keys = rows.leaf * rows.class_count + rows.y_true
        sums: Array = np.bincount(keys, weights, tree.value.size).reshape(tree.value.shape)
    else:
        offsets = rows.y_true - tree.value[0, 0]
        sums = np.column_stack(
            [np.bincount(rows.leaf, weights * offsets**power, tree.node_count) for power in range(3)]
        )
    accumulate_subtree_sums(tree.parent, sums)
    return sums


def compute_points(
    method: Method, sizes: Sizes, fold_fits: Sequence[FoldFit], scoring: str, shrinkage_grid: Sequence[float]
) -> list[PruningPoint]:
    """Return the cross-validated loss of ``sizes``, thinned where they are dense."""
    density = SIZES_PER_DOUBLING if scoring in ADDITIVE_METRICS else NON_ADDITIVE_SIZES_PER_DOUBLING
    is_kept: BoolArray = sizes.leaf_counts <= MAX_EXHAUSTIVE_LEAF_COUNT
    is_kept[np.unique(np.ceil(np.log2(sizes.leaf_counts) * density), return_index=True)[1]] = True
    sizes = Sizes(sizes.leaf_counts[is_kept], sizes.alphas[is_kept])

    fold_losses = np.array([fit.compute_losses(scoring, sizes, shrinkage_grid) for fit in fold_fits])
    is_defined = ~np.isnan(fold_losses).any(axis=(1, 2))
    if not is_defined.any():
        raise InputError(
            f"{scoring} is undefined in every fold: the target varies too little. Use the default."
        )
    fold_losses = fold_losses[is_defined]
    fold_weights = np.array([fit.validation_weight for fit in fold_fits])[is_defined]
    losses = np.average(fold_losses, axis=0, weights=fold_weights)
    shrinkage_indices = (losses <= losses.min(axis=0) * (1 + 1e-9)).argmax(axis=0)
    size_indices = np.arange(len(sizes.alphas))
    standard_errors = error_rates = np.full(len(size_indices), np.nan)
    if len(fold_losses) > 1:
        standard_errors = (
            fold_losses[:, shrinkage_indices, size_indices].std(axis=0, ddof=1) / len(fold_losses) ** 0.5
        )
    if scoring == "neg_brier_score":  # Shrinkage changes no label, except where classes tie.
        fold_errors = [fit.compute_losses("accuracy", sizes, [1.0])[0] for fit in fold_fits]
        error_rates = np.average(fold_errors, axis=0, weights=fold_weights)
    return [
        PruningPoint(
            n_leaves=int(sizes.leaf_counts[index]),
            loss=float(losses[shrinkage_index, index]),
            standard_error=float(standard_errors[index]),
            shrinkage=shrinkage_grid[shrinkage_index],
            ccp_alpha=float(sizes.alphas[index]),
            method=method,
            error_rate=None if np.isnan(error_rates[index]) else float(error_rates[index]),
        )
        for index, shrinkage_index in enumerate(shrinkage_indices.tolist())
    ]


def is_significant_improvement(
    fold_fits: Sequence[FoldFit], baseline: PruningPoint, point: PruningPoint
) -> bool:
    """Return whether out-of-fold predictions depart from the baseline toward the target by more than chance.

    This is a permutation test of their covariance, by its normal approximation.
    """
    if point.n_leaves == 1:
        return False
    # With many classes, arrays of [rows, classes] would be too large, so every sum is taken by leaf or fold.
    is_regression = fold_fits[0].model.is_regression
    baselines = np.concatenate([fit.predict_by_leaf(baseline)[0] for fit in fold_fits])
    origin = baselines[0, 0] if is_regression else 0.0  # Subtracting it keeps the squares precise.
    column_count = baselines.shape[1]
    all_rows = [fit.observations for fit in fold_fits]
    # A row's target is a vector with one nonzero element: its column, and its value.
    targets = [
        (np.zeros(len(rows.leaf), np.intp), rows.y_true - origin) if is_regression else (rows.y_true, 1.0)
        for rows in all_rows
    ]
    target_sums, square_sums = (
        np.array([
            np.bincount(columns, rows.weights * values**power, column_count)
            for rows, (columns, values) in zip(all_rows, targets, strict=True)
        ])
        for power in (1, 2)
    )  # fmt: skip
    fold_weights = np.array([rows.weights.sum() for rows in all_rows])
    total_weight = fold_weights.sum()
    # Copies shift the baseline away from the observations' mean, which alone must not count as evidence.
    centers = baselines - origin
    centers += (target_sums.sum(axis=0) - fold_weights @ centers) / total_weight

    predictions = [fit.predict_by_leaf(point) for fit in fold_fits]
    mean_deviation = np.zeros(column_count)
    for rows, (deviations, leaves), fold_baseline in zip(all_rows, predictions, baselines, strict=True):
        deviations -= fold_baseline
        mean_deviation += np.bincount(leaves, rows.weights) @ deviations / total_weight
    covariance = null_variance = 0.0
    for fold, (rows, (deviations, leaves), (columns, values)) in enumerate(
        zip(all_rows, predictions, targets, strict=True)
    ):
        deviations -= mean_deviation
        center_products = deviations @ centers.T
        covariance += rows.weights @ (deviations[leaves, columns] * values - center_products[leaves, fold])
        # For each leaf, the weighted sum over all rows of (its deviation . the row's residual) ** 2.
        squared_products = (
            np.einsum("lk,lk,k->l", deviations, deviations, square_sums.sum(axis=0))
            - 2 * (center_products * (deviations @ target_sums.T)).sum(axis=1)
            + center_products**2 @ fold_weights
        )
        null_variance += np.bincount(leaves, rows.squared_weights) @ squared_products / total_weight
    return bool(covariance > MIN_Z_SCORE * np.sqrt(max(null_variance, 0.0)))
