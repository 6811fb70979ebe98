"""Smooth a tree's predictions without changing any split."""

from dataclasses import dataclass, replace

import numpy as np

from glasstree.array_types import FloatArray, IntArray, as_readonly_array
from glasstree.kernels.tree_traversal import accumulate_path_sums, compute_quantile_ranges
from glasstree.learn.node_statistics import find_nonempty_ancestors
from glasstree.model.predictor import TreePredictor
from glasstree.model.tree import Tree, compute_offsets
from glasstree.table.table import Table

MIN_MAJORITY_LEAD = 0.02  # In probability, so that rounded percentages show which class leads.
VALUES_PER_BLOCK = 2**16  # Bounds the temporary arrays of a tree with many classes.
RANGE_TAIL_FRACTION = 0.01  # A feature's range runs from its 1st to its 99th percentile.


def compute_shrunk_values(tree: Tree, shrinkage: float) -> FloatArray:
    """Return ``tree.value`` after hierarchical shrinkage (Agarwal and others, 2022).

    Each change from a parent to its child is divided by ``1 + shrinkage / parent weight``. Weights with a
    mean below 1 are first scaled up to that, so that they count as rows.
    """
    if not shrinkage:
        return tree.value
    parent = np.maximum(tree.parent, 0)
    parent_weight = tree.weight[parent] * max(1.0, tree.row_count[0] / tree.weight[0])
    values: FloatArray = tree.value.take(parent, axis=0)
    np.subtract(tree.value, values, out=values)
    values *= (parent_weight / (parent_weight + shrinkage))[:, None]
    values[0] = tree.value[0]
    accumulate_path_sums(tree.parent, values)
    return np.clip(values, 0.0, 1.0, out=values) if tree.class_weights.shape[1] else values


def apply_shrinkage(tree: Tree, shrinkage: float) -> Tree:
    return replace(tree, value=compute_shrunk_values(tree, shrinkage)) if shrinkage else tree


def apply_laplace_smoothing(tree: Tree) -> Tree:
    """Add a weight of 1 to each class when computing probabilities. An empty branch gets its parent's."""
    source_nodes = find_nonempty_ancestors(tree.weight, tree.parent)
    class_weights = tree.class_weights[source_nodes] + 1
    return replace(tree, value=class_weights / class_weights.sum(axis=1, keepdims=True))


def apply_soft_thresholds(tree: Tree, table: Table, weights: FloatArray | None, soft_margin: float) -> Tree:
    """Set each soft width to ``soft_margin`` times the feature's range in the node's training rows."""
    if not soft_margin or tree.node_count == 1:
        return tree
    conditions = tree.conditions
    predictor = TreePredictor(tree, table.schema)
    rows = np.arange(table.row_count) if weights is None else np.flatnonzero(weights)
    leaves = predictor.find_dominant_leaves(table)[rows]
    # With the rows sorted by leaf, each node's rows are contiguous.
    rows = rows[np.argsort(leaves)]
    row_starts = compute_offsets(np.bincount(leaves, minlength=tree.node_count))
    is_binary_primary = (np.diff(conditions.start) == 2) & tree.is_primary_condition
    soft_widths = np.zeros(len(conditions.node))
    spare_values = np.empty(len(rows) + 1)
    for feature in predictor.used_features.tolist():
        if not table.schema.feature_columns[feature].is_categorical:
            indices = np.flatnonzero(is_binary_primary & (conditions.feature == feature))
            nodes = conditions.node[indices]
            values = as_readonly_array(table.columns[feature][rows])
            ranges = np.empty(len(indices))
            starts, ends = row_starts[nodes], row_starts[tree.subtree_end[nodes]]
            compute_quantile_ranges(values, starts, ends, RANGE_TAIL_FRACTION, spare_values, ranges)
            # Round to three digits, so that the printed width is both short and exact.
            widths = np.nan_to_num(soft_margin * ranges, posinf=0.0).tolist()
            soft_widths[indices] = [float(f"{width:.3g}") for width in widths]
    return replace(tree, conditions=replace(conditions, soft_width=soft_widths))


@dataclass(frozen=True)
class Smoother:
    """Hierarchical shrinkage that keeps what a reader can check, in every pruning of a binary tree."""

    keeps_majority: bool = False  # Whether each node's most probable class stays a most frequent one.
    monotonic_directions: IntArray | None = None  # By feature, for the second class or the prediction.

    def compute_values(self, tree: Tree, shrinkage: float) -> FloatArray:
        values = compute_shrunk_values(tree, shrinkage)
        if self.keeps_majority and shrinkage and values.shape[1] > 1:
            block_size = max(1, VALUES_PER_BLOCK // values.shape[1])
            for start in range(0, len(values), block_size):
                _restore_majorities(
                    values[start : start + block_size], tree.value[start : start + block_size]
                )
        if self.monotonic_directions is None:
            return values
        predictions = _restore_order(tree, values[:, -1], self.monotonic_directions)
        return (
            predictions[:, None] if values.shape[1] == 1 else np.column_stack([1 - predictions, predictions])
        )


def _restore_majorities(values: FloatArray, observed: FloatArray) -> None:
    """Move each row of ``values`` toward ``observed``, just until a most frequent class leads again."""
    best_classes = values.argmax(axis=1)[:, None]
    max_observed = observed.max(axis=1, keepdims=True)
    nodes = np.flatnonzero(np.take_along_axis(observed, best_classes, axis=1) < max_observed)
    shrunk, observed, max_observed = values[nodes], observed[nodes], max_observed[nodes]
    leads = shrunk - (shrunk * (observed == max_observed)).max(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        fractions = np.where(leads > 0, (leads + MIN_MAJORITY_LEAD) / (leads + max_observed - observed), 0.0)
    values[nodes] += np.minimum(fractions.max(axis=1, keepdims=True), 1.0) * (observed - shrunk)


def _restore_order(tree: Tree, predictions: FloatArray, directions: IntArray) -> FloatArray:
    """Clip ``predictions`` so that below a constrained split, one side never crosses the other."""
    predictions = predictions.copy()
    lows, highs = np.full(tree.node_count, -np.inf), np.full(tree.node_count, np.inf)
    splits = np.flatnonzero(~tree.is_leaf)
    splits = splits[np.argsort(tree.depth[splits], kind="stable")]
    for nodes in np.split(splits, np.flatnonzero(np.diff(tree.depth[splits])) + 1):
        direction = directions[tree.feature[nodes]]
        children = np.array([nodes + 1, tree.subtree_end[nodes + 1]])
        lower, upper = np.where(direction < 0, children[::-1], children)
        middles = np.clip(predictions[children], lows[nodes], highs[nodes]).mean(axis=0)
        lows[lower], highs[lower] = lows[nodes], np.where(direction, middles, highs[nodes])
        lows[upper], highs[upper] = np.where(direction, middles, lows[nodes]), highs[nodes]
        predictions[children] = np.clip(predictions[children], lows[children], highs[children])
    return predictions
