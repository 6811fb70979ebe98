"""Compute node statistics from class weights, or by routing rows through a finished tree."""

from dataclasses import replace

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.kernels.tree_traversal import accumulate_subtree_sums
from glasstree.model.predictor import LeafMembership, TreePredictor
from glasstree.model.tree import NO_BRANCH, Tree, compute_offsets
from glasstree.table.dataset import Dataset


def compute_subtree_sums(tree: Tree, values: Array) -> FloatArray:
    """Return the sum of ``values`` (a number or a row per node) over each node's subtree."""
    sums = np.array(values, np.float64, order="C")
    accumulate_subtree_sums(tree.parent, sums.reshape(tree.node_count, -1))
    return sums


def find_nonempty_ancestors(weight: FloatArray, parent: IntArray) -> IntArray:
    """Return each node that has weight, and for each other node its nearest ancestor that has."""
    nodes = np.where(weight == 0, np.maximum(parent, 0), np.arange(len(weight)))
    while ((ancestors := nodes[nodes]) != nodes).any():  # Each pass doubles the distance covered.
        nodes = ancestors
    return nodes


def compute_class_probabilities(
    class_weights: FloatArray, parent: IntArray, out: FloatArray | None = None
) -> FloatArray:
    """Return each node's class fractions. An empty branch gets its parent's."""
    totals = class_weights @ np.ones(class_weights.shape[1])
    if not totals.all():
        source_nodes = find_nonempty_ancestors(totals, parent)
        class_weights, totals = class_weights[source_nodes], totals[source_nodes]
    return np.divide(class_weights, totals[:, None], out=out)


def compute_class_impurity(probabilities: FloatArray, criterion: str) -> FloatArray:
    """Return the impurity of each row of ``probabilities``. Entropy is in bits."""
    if criterion == "gini":
        return np.asarray((probabilities * (1 - probabilities)).sum(axis=1))
    if criterion == "hellinger":
        return np.asarray(2 * np.sqrt(probabilities[:, 0] * probabilities[:, 1:].sum(axis=1)))
    logarithms = np.log2(np.where(probabilities > 0, probabilities, 1.0))
    return np.asarray(np.abs((probabilities * logarithms).sum(axis=1)))


def compute_gains(tree: Tree, weighted_impurity: FloatArray) -> FloatArray:
    """Return the decrease in ``weighted_impurity`` from each node to its children; 0 in a leaf."""
    return np.maximum(weighted_impurity - tree.sum_children(weighted_impurity), 0.0) * ~tree.is_leaf


def compute_class_weights(
    tree: Tree, dataset: Dataset, membership: LeafMembership | None = None
) -> FloatArray:
    """Return [nodes, classes]: the weight of the rows of ``dataset`` that reaches each node."""
    table = dataset.table
    rows, leaves, fractions = membership or TreePredictor(tree, table.schema).compute_leaf_membership(table)
    class_count = len(dataset.target.classes)
    weights = fractions if dataset.weights is None else fractions * dataset.weights[rows]
    keys = leaves * class_count + dataset.target.class_indices[rows]
    leaf_weights = np.bincount(keys, weights, tree.node_count * class_count)
    return compute_subtree_sums(tree, leaf_weights.reshape(tree.node_count, class_count))


def refit_node_statistics(
    tree: Tree, dataset: Dataset, criterion: str, *, keep_empty_nodes: bool = False
) -> Tree:
    """Return a tree with the same conditions, and every statistic computed from ``dataset``.

    A node that no row reaches predicts like its parent, and becomes a leaf unless ``keep_empty_nodes``.
    As in training, a soft threshold partitions the rows like a hard one.
    """
    if dataset.weights is not None and not dataset.weights.all():
        dataset = dataset.take(np.flatnonzero(dataset.weights))
    membership = route_training_rows(tree, dataset)
    row_counts = _count_node_rows(tree, membership)
    if dataset.target.is_regression:
        tree = _refit_regression_statistics(tree, dataset, membership, criterion)
    else:
        class_weights = compute_class_weights(tree, dataset, membership)
        probabilities = compute_class_probabilities(class_weights, tree.parent)
        tree = replace(
            tree,
            class_weights=class_weights,
            weight=class_weights.sum(axis=1),
            value=probabilities,
            impurity=compute_class_impurity(probabilities, criterion),
        )
    is_empty = tree.weight == 0
    # An empty node has no weights by which to divide a row, and all its branches predict the same.
    cannot_divide = is_empty & ~tree.is_leaf & (tree.missing_branch == NO_BRANCH)
    tree = replace(
        tree,
        row_count=row_counts,
        missing_branch=np.where(cannot_divide, 0, tree.missing_branch),
        gain=compute_gains(tree, tree.weight * tree.impurity),
    )
    return tree if keep_empty_nodes else tree.prune_nodes(is_empty)


def route_training_rows(tree: Tree, dataset: Dataset) -> LeafMembership:
    """Return the leaves that the rows would have reached, had they grown ``tree``.

    Fractional routing divides a row in proportion to the weight of the rows that the node's conditions route,
    which depends on the divisions above it. So those weights are computed one depth at a time.
    """
    table = dataset.table
    tree = replace(tree, conditions=replace(tree.conditions, soft_width=np.zeros(len(tree.conditions.node))))
    weight = np.zeros(tree.node_count)
    weight[0] = dataset.row_count if dataset.weights is None else dataset.weights.sum()
    is_fractional = ~tree.is_leaf & (tree.missing_branch == NO_BRANCH)
    for depth in range(1, tree.depth[is_fractional].max(initial=-1) + 2):
        is_at_depth = tree.depth == depth
        # The nodes at this depth have no weight yet, so they receive only the rows that a condition routes.
        top = replace(tree, weight=weight).prune_nodes(is_at_depth)
        rows, leaves, fractions = TreePredictor(top, table.schema).compute_leaf_membership(table)
        row_weights = fractions if dataset.weights is None else fractions * dataset.weights[rows]
        routed = np.zeros(tree.node_count)
        routed[tree.depth <= depth] = np.bincount(leaves, row_weights, top.node_count)
        routed[tree.sum_children(routed)[tree.parent] == 0] = 1.0  # No condition applies: divide equally.
        parents = tree.parent[is_at_depth]
        weight[is_at_depth] = weight[parents] * routed[is_at_depth] / tree.sum_children(routed)[parents]
    return TreePredictor(replace(tree, weight=weight), table.schema).compute_leaf_membership(table)


def _count_node_rows(tree: Tree, membership: LeafMembership) -> IntArray:
    """Return the number of rows that reach each node. A row in several of its leaves counts once."""
    rows, leaves, _ = membership
    counts = np.bincount(leaves, minlength=tree.node_count)
    # Each consecutive pair of one row's leaves is a repetition, from their lowest common ancestor upward.
    is_repeated = rows[1:] == rows[:-1]
    ancestors, later_leaves = leaves[:-1][is_repeated], leaves[1:][is_repeated]
    while (is_below := tree.subtree_end[ancestors] <= later_leaves).any():
        ancestors[is_below] = tree.parent[ancestors[is_below]]
    counts -= np.bincount(ancestors, minlength=tree.node_count)
    return compute_subtree_sums(tree, counts).astype(np.int64)


def _refit_regression_statistics(
    tree: Tree, dataset: Dataset, membership: LeafMembership, criterion: str
) -> Tree:
    # With the rows sorted by leaf, each node's rows are contiguous.
    order = np.argsort(membership.leaf, kind="stable")
    rows = membership.row[order]
    all_values = dataset.target.values[rows]
    all_weights = membership.fraction[order] * (1.0 if dataset.weights is None else dataset.weights[rows])
    starts = compute_offsets(np.bincount(membership.leaf, minlength=tree.node_count))
    weight, value, target_std, impurity = np.zeros((4, tree.node_count))
    for node in range(tree.node_count):
        node_rows = slice(starts[node], starts[tree.subtree_end[node]])
        values, weights = all_values[node_rows], all_weights[node_rows]
        weight[node] = weights.sum()
        if weight[node]:
            value[node], target_std[node], impurity[node] = _summarize_target(values, weights, criterion)
        else:
            value[node] = value[tree.parent[node]]
    return replace(tree, weight=weight, value=value[:, None], target_std=target_std, impurity=impurity)


def _summarize_target(values: FloatArray, weights: FloatArray, criterion: str) -> tuple[float, float, float]:
    """Return one node's prediction, standard deviation and impurity."""
    fractions = weights / weights.sum()
    mean = values[0] + fractions @ (values - values[0])  # Exact if the values are equal.
    variance = fractions @ (values - mean) ** 2
    prediction, impurity = mean, variance
    if criterion == "absolute_error":
        lower, upper = (
            sign * np.quantile(sign * values, 0.5, weights=weights, method="inverted_cdf") for sign in (1, -1)
        )
        prediction = lower / 2 + upper / 2
        impurity = fractions @ np.abs(values - prediction)
    elif criterion == "poisson":
        is_positive = values > 0
        impurity = max(fractions[is_positive] @ (values[is_positive] * np.log(values[is_positive] / mean)), 0)
    return float(prediction), float(np.sqrt(variance)), float(impurity)


def scale_weights(tree: Tree, factor: float) -> Tree:
    """Return the tree that would result if every row's weight were multiplied by ``factor``."""
    if factor == 1:
        return tree
    return replace(
        tree, weight=tree.weight * factor, gain=tree.gain * factor, class_weights=tree.class_weights * factor
    )


def scale_class_weights(tree: Tree, factors: FloatArray) -> Tree:
    """Return the tree with each class's weight multiplied by its factor, and the probabilities to match."""
    class_weights = tree.class_weights * factors
    weight = class_weights.sum(axis=1)
    return replace(tree, class_weights=class_weights, weight=weight, value=class_weights / weight[:, None])
