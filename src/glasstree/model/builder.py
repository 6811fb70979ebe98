"""Build a ``Tree`` from its structure, node by node."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glasstree.array_types import IntArray
from glasstree.kernels.tree_traversal import compute_preorder_indices
from glasstree.model.tree import NO_BRANCH, NO_PARENT, ConditionArrays, Tree, compute_offsets


class ConditionSpec(NamedTuple):
    """One condition of ``ConditionArrays``. It omits the last threshold, which is always infinite."""

    feature: int
    thresholds: Sequence[float]
    branches: Sequence[int]
    soft_width: float = 0.0
    agreement: float = 1.0


def build_condition_arrays(nodes: Sequence[int], conditions: Sequence[ConditionSpec]) -> ConditionArrays:
    """Return ``conditions`` as arrays. ``nodes`` gives each one's node, and must be ascending."""
    return ConditionArrays(
        node=np.array(nodes, np.int64),
        feature=np.array([condition.feature for condition in conditions], np.int64),
        soft_width=np.array([condition.soft_width for condition in conditions], np.float64),
        agreement=np.array([condition.agreement for condition in conditions], np.float64),
        start=compute_offsets(np.array([len(condition.branches) for condition in conditions], np.int64)),
        thresholds=np.array([value for c in conditions for value in (*c.thresholds, np.inf)], np.float64),
        branches=np.array([branch for condition in conditions for branch in condition.branches], np.int64),
    )


def read_condition_specs(tree: Tree, node: int) -> tuple[ConditionSpec, ...]:
    """Return the primary split of ``node`` and its surrogate splits, as ``TreeBuilder`` takes them."""
    arrays = tree.conditions
    return tuple(
        ConditionSpec(
            int(arrays.feature[index]),
            arrays.thresholds[arrays.start[index] : arrays.start[index + 1] - 1].tolist(),
            arrays.branches[arrays.start[index] : arrays.start[index + 1]].tolist(),
            float(arrays.soft_width[index]),
            float(arrays.agreement[index]),
        )
        for index in range(tree.condition_start[node], tree.condition_start[node + 1])
    )


def sort_in_preorder(parent: IntArray, branch: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Order nodes that were created in any order in which parents precede their children.

    Returns each node's preorder index, the inverse of that permutation, and the new ``parent`` array.
    """
    node_count = len(parent)
    preorder_indices, order = np.empty((2, node_count), np.int64)
    sibling_order = np.argsort(parent << 32 | branch, kind="stable")
    compute_preorder_indices(parent, sibling_order, np.ones(node_count, np.int64), preorder_indices)
    order[preorder_indices] = np.arange(node_count)
    new_parent = preorder_indices.take(parent.take(order))
    new_parent[0] = NO_PARENT
    return preorder_indices, order, new_parent


class TreeBuilder:
    """Starts as a single leaf, with id 0. Any leaf can then be split, in any order.

    The built tree's statistics are all zero. ``learn.node_statistics.refit_node_statistics`` computes them,
    or the caller can set them with ``dataclasses.replace``.
    """

    def __init__(self) -> None:
        self._parents = [NO_PARENT]
        self._branches = [0]
        self._missing_branches = [NO_BRANCH]
        self._conditions: dict[int, Sequence[ConditionSpec]] = {}

    def split_node(
        self, node_id: int, conditions: Sequence[ConditionSpec], missing_branch: int = NO_BRANCH
    ) -> range:
        """Give a leaf its primary split and any surrogate splits. Return the ids of its new children."""
        if node_id in self._conditions or not 0 <= node_id < len(self._parents):
            raise ValueError(f"node_id {node_id} is not a leaf of this tree.")
        if not conditions:
            raise ValueError("conditions must hold at least the primary split.")
        branch_count = max(*conditions[0].branches, missing_branch) + 1
        for condition in conditions:  # The prediction kernels check no bounds.
            if len(condition.branches) != len(condition.thresholds) + 1:
                raise ValueError(f"{condition} must have one branch more than it has thresholds.")
            if not all(NO_BRANCH <= branch < branch_count for branch in condition.branches):
                raise ValueError(f"{condition} has a branch outside the split's {branch_count} branches.")
        self._conditions[node_id] = conditions
        self._missing_branches[node_id] = missing_branch
        self._parents += [node_id] * branch_count
        self._branches += range(branch_count)
        self._missing_branches += [NO_BRANCH] * branch_count
        return range(len(self._parents) - branch_count, len(self._parents))

    def build_tree(self, class_count: int) -> Tree:
        """Return the tree, with its nodes in preorder. ``class_count`` is 0 for regression."""
        _, node_ids, parent = sort_in_preorder(np.array(self._parents), np.array(self._branches))
        node_conditions = [self._conditions.get(node_id, ()) for node_id in node_ids.tolist()]
        node_count = len(parent)
        return Tree(
            conditions=build_condition_arrays(
                [node for node, conditions in enumerate(node_conditions) for _ in conditions],
                [condition for conditions in node_conditions for condition in conditions],
            ),
            parent=parent,
            missing_branch=np.array(self._missing_branches)[node_ids],
            row_count=np.zeros(node_count, np.int64),
            weight=np.zeros(node_count),
            impurity=np.zeros(node_count),
            gain=np.zeros(node_count),
            class_weights=np.zeros((node_count, class_count)),
            target_std=np.zeros(node_count),
            value=np.zeros((node_count, max(class_count, 1))),
        )
