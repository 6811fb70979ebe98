"""Optimal subtrees, against an enumeration of every subtree."""

from itertools import product

import numpy as np
import pytest

from glasstree import CARTRegressor
from glasstree.tuning.subtrees import CostComplexitySubtrees, OptimalSubtrees


def enumerate_subtrees(tree, risk, node=0):
    """Return the leaf count and the risk of each subtree of ``node``."""
    subtrees = [(1, risk[node])]
    if not tree.is_leaf[node]:
        sides = [enumerate_subtrees(tree, risk, child) for child in np.flatnonzero(tree.parent == node)]
        subtrees += [(left[0] + right[0], left[1] + right[1]) for left, right in product(*sides)]
    return subtrees


def grow_random_tree(seed):
    rng = np.random.default_rng(seed)
    tree = CARTRegressor(max_leaf_nodes=14).fit(rng.normal(size=(80, 3)), rng.normal(size=80)).model_.tree
    return tree, tree.weight * tree.impurity


@pytest.mark.parametrize("seed", range(10))
def test_optimal_subtrees_have_least_risk_at_each_size(seed):
    tree, risk = grow_random_tree(seed)
    all_subtrees = enumerate_subtrees(tree, risk)
    subtrees = OptimalSubtrees(tree, risk)

    sizes = subtrees.list_sizes()

    assert sizes.leaf_counts.tolist() == list(range(1, 15))
    for leaf_count, alpha in zip(*sizes, strict=True):
        pruned = tree.prune_nodes(subtrees.get_leaf_mask(leaf_count, alpha))
        expected_risk = min(total for count, total in all_subtrees if count == leaf_count)
        assert pruned.leaf_count == leaf_count
        assert (pruned.weight * pruned.impurity)[pruned.is_leaf].sum() == pytest.approx(expected_risk)


@pytest.mark.parametrize("subtrees_type", [CostComplexitySubtrees, OptimalSubtrees])
@pytest.mark.parametrize("seed", range(3))
def test_find_leaves_sums_over_leaves_of_each_size(subtrees_type, seed):
    tree, risk = grow_random_tree(seed)
    subtrees = subtrees_type(tree, risk)
    sizes = subtrees.list_sizes()

    nodes, sum_by_size = subtrees.find_leaves(sizes)

    pruned_trees = [tree.prune_nodes(subtrees.get_leaf_mask(*size)) for size in zip(*sizes, strict=True)]
    expected = [(pruned.weight * pruned.impurity)[pruned.is_leaf].sum() for pruned in pruned_trees]
    assert sum_by_size(risk[nodes]) == pytest.approx(expected)
