"""Cost-complexity and reduced-error pruning, against their definitions."""

import numpy as np
import pytest

from glasstree import C45Classifier, CARTClassifier
from tests.learn.brute_force import group_rows_by_node
from tests.tables import load_table


def compute_min_cost_complexity(tree, node, leaf_penalty):
    """Return the minimum of ``errors + leaf_penalty * leaf count`` over the prunings of a node's subtree."""
    leaf_cost = tree.weight[node] - tree.class_weights[node].max() + leaf_penalty
    children = np.flatnonzero(tree.parent == node)
    child_costs = [compute_min_cost_complexity(tree, child, leaf_penalty) for child in children]
    return min(leaf_cost, sum(child_costs)) if child_costs else leaf_cost


@pytest.mark.parametrize("leaf_penalty", [0, 0.7, 2, 6.5])
def test_cart_prune_tree_with_error_risk_minimizes_cost_complexity(leaf_penalty):
    X, y = load_table("credit_g")
    unpruned_tree = CARTClassifier().fit(X, y).model_.tree

    tree = CARTClassifier(ccp_risk="error", ccp_alpha=leaf_penalty / len(X)).fit(X, y).model_.tree

    risk = (tree.weight - tree.class_weights.max(axis=1))[tree.is_leaf].sum()
    expected = compute_min_cost_complexity(unpruned_tree, 0, leaf_penalty)
    assert risk + leaf_penalty * tree.leaf_count == pytest.approx(expected)


def test_prune_reduced_error_keeps_only_subtrees_that_reduce_held_out_errors():
    X, y = load_table("credit_g")
    labels = np.array(y, str)
    held_out_rows = np.argsort(labels, kind="stable")[1::3]
    X_held_out, y_held_out = X.iloc[held_out_rows], labels[held_out_rows]

    model = C45Classifier(pruning="reduced_error").fit(X, y).model_

    assert model.tree.weight[0] == 1000 - len(held_out_rows)
    assert model.tree.leaf_count > 10
    is_misclassified = model.predict(X_held_out) != y_held_out
    for node, rows in enumerate(group_rows_by_node(model, X_held_out)):
        leaf_errors = (y_held_out[rows] != model.classes[model.node_class_indices[node]]).sum()
        assert model.tree.is_leaf[node] or is_misclassified[rows].sum() < leaf_errors
