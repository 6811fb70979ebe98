"""A reference CART splitter that scores every possible split. It shares no code with the engine."""

from itertools import combinations

import numpy as np
import pandas as pd

from glasstree.model.conditions import build_splits


def compute_weighted_impurity(criterion, y, weights):
    """Return the total weight times the impurity."""
    total_weight = weights.sum()
    if criterion in ("gini", "entropy", "hellinger"):
        fractions = np.array([weights[y == label].sum() for label in np.unique(y)]) / total_weight
        if criterion == "hellinger":
            return total_weight * 2 * np.sqrt(fractions.prod()) if len(fractions) == 2 else 0.0
        if criterion == "gini":
            return total_weight * (1 - fractions @ fractions)
        return total_weight * (-fractions @ np.log2(fractions))
    mean = np.average(y, weights=weights)
    if criterion == "absolute_error":
        return min(weights @ np.abs(y - center) for center in y)
    if criterion == "poisson":
        return weights[y > 0] @ (y[y > 0] * np.log(y[y > 0] / mean)) if mean > 0 else np.inf
    return weights @ (y - mean) ** 2


def iterate_left_masks(column):
    """Yield the mask of the left rows for every binary split of ``column``, lowest threshold first."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        first_code, *other_codes = np.unique(codes)
        for size in range(len(other_codes)):
            yield from (np.isin(codes, [first_code, *subset]) for subset in combinations(other_codes, size))
        return
    is_missing = column.isna().to_numpy()
    values = column.to_numpy(float)
    for threshold in np.unique(values[~is_missing]):
        yield values <= threshold
        if is_missing.any():
            yield (values <= threshold) | is_missing


def find_best_splits(X, y, weights, criterion, min_leaf_rows=1, min_leaf_weight=0.0):
    """Return each (feature, left mask) that ties for the highest gain, in tie-breaking order, and that gain.

    Without a valid split, the result is ``([], None)``.
    """
    node_impurity = compute_weighted_impurity(criterion, y, weights)
    splits = []
    for feature, name in enumerate(X):
        for is_left in iterate_left_masks(X[name]):
            sides = (is_left, ~is_left)
            if any(side.sum() < min_leaf_rows or weights[side].sum() < min_leaf_weight for side in sides):
                continue
            child_impurity = sum(
                compute_weighted_impurity(criterion, y[side], weights[side]) for side in sides
            )
            gain = node_impurity - child_impurity
            if gain > -np.inf:
                splits.append((gain, feature, is_left))
    best_gain = max((gain for gain, _, _ in splits), default=None)
    tolerance = 1e-9 * node_impurity
    return [
        (feature, is_left) for gain, feature, is_left in splits if gain >= best_gain - tolerance
    ], best_gain


def group_rows_by_node(model, X):
    """Return, for each node, the ascending indices of the rows whose leaf is in its subtree."""
    tree = model.tree
    leaves = model.apply(X)
    order = np.argsort(leaves, kind="stable")
    starts = np.searchsorted(leaves[order], np.arange(tree.node_count))
    ends = np.searchsorted(leaves[order], tree.subtree_end)
    return [np.sort(order[start:end]) for start, end in zip(starts, ends, strict=True)]


def assert_tree_matches_brute_force(
    model, X, y, weights, criterion, min_leaf_rows=1, min_leaf_weight=0.0, max_depth=None
):
    """Assert that every split of ``model`` is the first of ``find_best_splits``, and that no leaf has one."""
    node_rows = group_rows_by_node(model, X)
    for node, (rows, split) in enumerate(zip(node_rows, build_splits(model), strict=True)):
        assert model.tree.row_count[node] == len(rows)
        np.testing.assert_allclose(model.tree.weight[node], weights[rows].sum())
        best_splits, best_gain = [], None
        if len(np.unique(y[rows])) > 1 and model.tree.depth[node] != max_depth:
            best_splits, best_gain = find_best_splits(
                X.iloc[rows], y[rows], weights[rows], criterion, min_leaf_rows, min_leaf_weight
            )
        assert (split is None) == (not best_splits), f"node {node}"
        if split is None:
            continue
        expected_feature, expected_left = best_splits[0]
        is_left = np.isin(rows, node_rows[split.children[0]])
        assert split.primary.feature == expected_feature, f"node {node}"
        np.testing.assert_allclose(model.tree.gain[node], best_gain, rtol=1e-7, atol=1e-9)
        if split.primary.column.is_categorical:  # Any tied subset is correct, on either side.
            assert any((is_left == mask).all() or (is_left != mask).all() for _, mask in best_splits), (
                f"node {node}"
            )
        else:
            assert (is_left == expected_left).all(), f"node {node}"
