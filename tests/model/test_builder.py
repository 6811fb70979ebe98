"""``TreeBuilder`` and ``sort_in_preorder``: the result must not depend on the order of the splits."""

import random
from dataclasses import fields
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glasstree.learn.node_statistics import refit_node_statistics
from glasstree.model.builder import ConditionSpec, TreeBuilder, sort_in_preorder
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH, NO_PARENT, ConditionArrays
from glasstree.model.validation import validate_model
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target
from tests.random_models import make_deep_model, make_varied_models

BINARY_SPLIT = [ConditionSpec(0, [0.5], [0, 1])]


@pytest.mark.parametrize(("class_count", "value_width"), [(0, 1), (3, 3)])
def test_build_tree_returns_single_leaf_without_splits(class_count, value_width):
    tree = TreeBuilder().build_tree(class_count)

    assert tree.parent.tolist() == [NO_PARENT]
    assert tree.missing_branch.tolist() == [NO_BRANCH]
    assert len(tree.conditions.node) == 0
    assert tree.class_weights.tolist() == [[0] * class_count]
    assert tree.value.tolist() == [[0] * value_width]


@pytest.mark.parametrize("split_order", list(permutations(range(3))))
def test_build_tree_returns_same_preorder_arrays_for_any_split_order(split_order):
    surrogate = ConditionSpec(0, [7.0], [1, 0], agreement=0.5)
    child_splits = [
        ([ConditionSpec(1, [5.0], [0, 1], soft_width=0.25), surrogate], 1),
        ([ConditionSpec(2, [0, 3], [1, 0, NO_BRANCH])], NO_BRANCH),
        ([ConditionSpec(3, [], [0])], 1),  # The second branch is only for missing values.
    ]
    builder = TreeBuilder()
    children = builder.split_node(0, [ConditionSpec(0, [1.0, 2.0], [0, 1, 2])], missing_branch=2)
    for branch in split_order:
        builder.split_node(children[branch], *child_splits[branch])

    tree = builder.build_tree(class_count=2)

    assert tree.parent.tolist() == [NO_PARENT, 0, 1, 1, 0, 4, 4, 0, 7, 7]
    assert tree.missing_branch.tolist() == [2, 1, -1, -1, -1, -1, -1, 1, -1, -1]
    conditions = tree.conditions
    assert conditions.node.tolist() == [0, 1, 1, 4, 7]
    assert conditions.feature.tolist() == [0, 1, 0, 2, 3]
    assert conditions.soft_width.tolist() == [0, 0.25, 0, 0, 0]
    assert conditions.agreement.tolist() == [1, 1, 0.5, 1, 1]
    assert conditions.start.tolist() == [0, 3, 5, 7, 10, 11]
    assert conditions.thresholds.tolist() == [1, 2, np.inf, 5, np.inf, 7, np.inf, 0, 3, np.inf, np.inf]
    assert conditions.branches.tolist() == [0, 1, 2, 0, 1, 1, 0, 1, 0, NO_BRANCH, 0]


def list_condition_specs(tree, node):
    conditions = tree.conditions
    return [
        ConditionSpec(
            feature=conditions.feature[index],
            thresholds=conditions.thresholds[conditions.start[index] : conditions.start[index + 1] - 1],
            branches=conditions.branches[conditions.start[index] : conditions.start[index + 1]],
            soft_width=conditions.soft_width[index],
            agreement=conditions.agreement[index],
        )
        for index in np.flatnonzero(conditions.node == node)
    ]


@pytest.mark.parametrize("model", [*make_varied_models(14), make_deep_model()])
def test_build_tree_reproduces_tree_whose_nodes_are_split_in_random_order(model):
    rng = random.Random(0)
    expected = model.tree
    builder = TreeBuilder()
    pending = [(0, 0)]
    while pending:
        node, node_id = pending.pop(rng.randrange(len(pending)))
        if conditions := list_condition_specs(expected, node):
            child_ids = builder.split_node(node_id, conditions, expected.missing_branch[node])
            pending += zip(np.flatnonzero(expected.parent == node), child_ids, strict=True)

    tree = builder.build_tree(len(model.classes))

    assert_array_equal(tree.parent, expected.parent, strict=True)
    assert_array_equal(tree.missing_branch, expected.missing_branch, strict=True)
    for field in fields(ConditionArrays):
        assert_array_equal(
            getattr(tree.conditions, field.name), getattr(expected.conditions, field.name), strict=True
        )


def test_build_tree_result_is_unchanged_by_later_splits():
    builder = TreeBuilder()
    left_id, _ = builder.split_node(0, BINARY_SPLIT)
    stump = builder.build_tree(class_count=2)

    assert builder.split_node(left_id, BINARY_SPLIT) == range(3, 5)

    assert stump.parent.tolist() == [NO_PARENT, 0, 0]
    assert builder.build_tree(class_count=2).parent.tolist() == [NO_PARENT, 0, 1, 1, 0]


def test_build_tree_result_is_valid_model_after_refit_node_statistics():
    X = {"x": [0, 0, 1, 1, 2, np.nan]}
    dataset = Dataset(infer_table(X), encode_class_target(list("aaabbb"), 6))
    builder = TreeBuilder()
    _, right_id = builder.split_node(0, BINARY_SPLIT, missing_branch=1)
    builder.split_node(right_id, [ConditionSpec(0, [1.5], [0, 1])], missing_branch=1)

    tree = refit_node_statistics(builder.build_tree(class_count=2), dataset, "gini")

    model = Model(dataset.table.schema, tree, classes=("a", "b"))
    validate_model(model)
    assert tree.class_weights.tolist() == [[3, 3], [2, 0], [1, 3], [1, 1], [0, 2]]
    assert model.predict_proba(X)[:, 1].tolist() == [0, 0, 0.5, 0.5, 1, 1]


@pytest.mark.parametrize("node_id", [0, 3, -1])
def test_split_node_raises_when_node_is_not_a_leaf(node_id):
    builder = TreeBuilder()
    builder.split_node(0, BINARY_SPLIT)

    with pytest.raises(ValueError, match=f"node_id {node_id} is not a leaf"):
        builder.split_node(node_id, BINARY_SPLIT)

    assert builder.build_tree(class_count=2).node_count == 3


def test_sort_in_preorder_orders_siblings_by_branch_not_by_creation():
    parent = np.array([NO_PARENT, 0, 0, 1, 2, 1, 2])
    branch = np.array([0, 1, 0, 0, 1, 1, 0])

    preorder_indices, order, new_parent = sort_in_preorder(parent, branch)

    assert order.tolist() == [0, 2, 6, 4, 1, 3, 5]
    assert preorder_indices.tolist() == [0, 4, 1, 5, 3, 6, 2]
    assert new_parent.tolist() == [NO_PARENT, 0, 1, 1, 0, 4, 4]


@pytest.mark.parametrize(
    "conditions",
    [[], [ConditionSpec(0, [0.5], [0, 1, 1])], [*BINARY_SPLIT, ConditionSpec(1, [0.5], [0, 7])]],
)
def test_split_node_rejects_inconsistent_conditions(conditions):
    with pytest.raises(ValueError, match=r"primary split|branch"):
        TreeBuilder().split_node(0, conditions)


def test_refit_node_statistics_divides_missing_values_among_branches_of_built_tree():
    builder = TreeBuilder()
    builder.split_node(0, BINARY_SPLIT)
    table = infer_table(np.array([[0], [0], [0], [1], [np.nan], [np.nan]]))
    dataset = Dataset(table, encode_class_target([0, 0, 0, 1, 1, 1], 6))

    tree = refit_node_statistics(builder.build_tree(2), dataset, "gini")

    assert tree.weight.tolist() == [6, 4.5, 1.5]
