"""A tree as flat arrays."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.kernels.tree_traversal import compute_depths_and_ends

NO_BRANCH = -1
NO_PARENT = -1
NO_FEATURE = -1


def concatenate_ranges(starts: IntArray, ends: IntArray) -> IntArray:
    """Return the concatenation of ``range(start, end)`` for each pair."""
    sizes = ends - starts
    return np.repeat(ends - sizes.cumsum(), sizes) + np.arange(sizes.sum())


def compute_offsets(sizes: IntArray) -> IntArray:
    """Return the start of each of several concatenated lists, followed by their total size."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class ConditionArrays:
    """Every split condition of a tree, ordered by node: its primary split, then any surrogate splits.

    Condition i owns ``thresholds[start[i]:start[i + 1]]``, which ascend to infinity, and as many
    ``branches``. A number takes the branch of the first threshold at or above it. A category takes the
    branch of the threshold equal to its code, or else the last branch. For a missing value, or where the
    branch is NO_BRANCH, the condition does not apply.
    """

    node: IntArray
    feature: IntArray
    soft_width: FloatArray  # A soft threshold blends both branches within this distance; 0 for a hard one.
    agreement: FloatArray  # A surrogate split's adjusted agreement with the primary split, which has 1.
    start: IntArray
    thresholds: FloatArray  # Or category codes.
    branches: IntArray

    def take(self, indices: IntArray, node: IntArray) -> ConditionArrays:
        """Return the conditions at ``indices``, assigned to the nodes in ``node``."""
        starts, ends = self.start[indices], self.start[indices + 1]
        threshold_indices = concatenate_ranges(starts, ends)
        return ConditionArrays(
            node=node,
            feature=self.feature[indices],
            soft_width=self.soft_width[indices],
            agreement=self.agreement[indices],
            start=compute_offsets(ends - starts),
            thresholds=self.thresholds[threshold_indices],
            branches=self.branches[threshold_indices],
        )


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in preorder: the root is 0, and each node is followed by the subtrees of its branches in turn."""

    conditions: ConditionArrays
    parent: IntArray
    # For rows to which no condition applies. NO_BRANCH sends a fraction down every branch, by its weight.
    missing_branch: IntArray
    row_count: IntArray  # Training rows that reach the node, entirely or fractionally.
    weight: FloatArray
    impurity: FloatArray
    gain: FloatArray  # The decrease in weighted impurity from the node's split; 0 in a leaf.
    class_weights: FloatArray  # [nodes, classes]: each class's training weight. No columns in regression.
    target_std: FloatArray  # 0 in classification.
    value: FloatArray  # [nodes, classes] probabilities, or [nodes, 1] predictions.
    # True if sample weights, class weights or priors make ``weight`` and ``class_weights`` differ from rows.
    is_weighted: bool = False
    class_counts: FloatArray | None = (
        None  # In a weighted classifier, ``class_weights`` without the weighting.
    )

    @property
    def observed_class_counts(self) -> FloatArray | None:
        """[nodes, classes]: the training rows, or fractions of rows. None if a weighted model lacks them."""
        return self.class_counts if self.is_weighted else self.class_weights

    @property
    def observed_row_counts(self) -> FloatArray:
        """The training rows in each node, in which a fractionally routed row counts as its fraction."""
        if not self.is_weighted:
            return self.weight
        return (
            self.row_count.astype(np.float64) if self.class_counts is None else self.class_counts.sum(axis=1)
        )

    @property
    def node_arrays(self) -> dict[str, Array]:
        """The fields that have one element per node, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    @property
    def node_count(self) -> int:
        return len(self.parent)

    @property
    def leaf_count(self) -> int:
        return int(self.is_leaf.sum())

    @cached_property
    def _depths_and_ends(self) -> tuple[IntArray, IntArray]:
        depth, subtree_end = np.empty((2, self.node_count), np.int64)
        compute_depths_and_ends(np.require(self.parent, np.int64, ["C", "W"]), depth, subtree_end)
        return depth, subtree_end

    @property
    def depth(self) -> IntArray:
        return self._depths_and_ends[0]

    @property
    def subtree_end(self) -> IntArray:
        """A node's subtree is ``range(node, subtree_end[node])``."""
        return self._depths_and_ends[1]

    @cached_property
    def child_start(self) -> IntArray:
        """A node's children are ``children[child_start[node]:child_start[node + 1]]``."""
        return compute_offsets(np.bincount(self.parent[1:], minlength=self.node_count))

    @cached_property
    def children(self) -> IntArray:
        return np.argsort(self.parent[1:], kind="stable") + 1

    @cached_property
    def is_leaf(self) -> BoolArray:
        return np.equal(np.diff(self.child_start), 0)

    @cached_property
    def condition_start(self) -> IntArray:
        """A node's conditions are ``range(condition_start[node], condition_start[node + 1])``."""
        return compute_offsets(np.bincount(self.conditions.node, minlength=self.node_count))

    @cached_property
    def is_primary_condition(self) -> BoolArray:
        """For each condition, whether it is its node's primary split."""
        nodes = self.conditions.node
        return np.equal(self.condition_start[nodes], np.arange(len(nodes)))

    @cached_property
    def feature(self) -> IntArray:
        """The feature of each node's primary split; NO_FEATURE in a leaf."""
        feature = np.full(self.node_count, NO_FEATURE)
        feature[~self.is_leaf] = self.conditions.feature[self.condition_start[:-1][~self.is_leaf]]
        return feature

    @cached_property
    def weight_fraction(self) -> FloatArray:
        """Each node's fraction of its parent's weight; 0 for an empty branch."""
        parent_weight = self.weight[np.maximum(self.parent, 0)]
        return np.divide(self.weight, parent_weight, out=np.zeros(self.node_count), where=parent_weight > 0)

    def sum_children(self, values: FloatArray) -> FloatArray:
        """Return, for each node, the sum of ``values`` over its children."""
        return np.asarray(np.bincount(self.parent[1:], values[1:], self.node_count), np.float64)

    def compute_kept_mask(self, leaf_mask: BoolArray) -> BoolArray:
        """Return which nodes remain if the nodes in ``leaf_mask`` become leaves."""
        new_leaves = leaf_mask.nonzero()[0]
        size = self.node_count + 1
        range_starts = np.bincount(new_leaves + 1, minlength=size)
        range_ends = np.bincount(self.subtree_end[new_leaves], minlength=size)
        return np.equal((range_starts - range_ends).cumsum()[:-1], 0)

    def prune_nodes(self, leaf_mask: BoolArray) -> Tree:
        """Return a tree in which the nodes in ``leaf_mask`` are leaves."""
        if not (leaf_mask & ~self.is_leaf).any():
            return self
        return self.select_nodes(self.compute_kept_mask(leaf_mask), leaf_mask, self.parent)

    def select_nodes(self, kept_mask: BoolArray, leaf_mask: BoolArray, parent: IntArray) -> Tree:
        """Return the nodes in ``kept_mask``, renumbered, with those in ``leaf_mask`` as leaves.

        ``parent`` gives each kept node's new parent, by its current index. The first kept node is the root.
        """
        new_indices = kept_mask.cumsum() - 1
        arrays: dict[str, Any] = {name: array[kept_mask] for name, array in self.node_arrays.items()}
        arrays["parent"] = new_indices[parent[kept_mask]]
        arrays["parent"][0] = NO_PARENT
        arrays["missing_branch"][leaf_mask[kept_mask]] = NO_BRANCH
        arrays["gain"][leaf_mask[kept_mask]] = 0.0
        kept_conditions = (kept_mask & ~leaf_mask)[self.conditions.node].nonzero()[0]
        conditions = self.conditions.take(kept_conditions, new_indices[self.conditions.node[kept_conditions]])
        return replace(self, conditions=conditions, **arrays)

    def compute_importances(self, feature_count: int) -> FloatArray:
        """Return each feature's fraction of the total gain. A surrogate counts as gain times agreement."""
        gains = self.gain[self.conditions.node] * self.conditions.agreement
        totals = np.bincount(self.conditions.feature, gains, feature_count).astype(np.float64)
        return totals / (totals.sum() or 1.0)
