"""The ways in which the self-tuning tree prunes one grown tree to each size."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.kernels.tree_traversal import accumulate_path_minimums
from glasstree.learn.pruning import PruningPath
from glasstree.model.tree import Tree

MAX_OPTIMAL_LEAF_COUNT = 32  # Above it, consecutive cost-complexity subtrees differ little in size.
# Optimal subtrees are searched for within the cost-complexity subtree of about this many leaves.
SEARCHED_LEAF_COUNT = 2 * MAX_OPTIMAL_LEAF_COUNT


class Sizes(NamedTuple):
    """Sizes of the tree that grew on all rows, ascending. A fold's tree is pruned to match each."""

    leaf_counts: IntArray
    alphas: FloatArray  # 0 for optimal subtrees.


class Subtrees(ABC):
    """Subtrees of ``tree`` that minimize the sum of their leaves' ``risk``."""

    def __init__(self, tree: Tree, risk: FloatArray) -> None:
        self.tree = tree
        self.risk = risk
        self._path = PruningPath(tree, risk)

    @abstractmethod
    def list_sizes(self) -> Sizes: ...

    @abstractmethod
    def get_leaf_mask(self, leaf_count: int, alpha: float) -> BoolArray: ...

    @abstractmethod
    def find_leaves(self, sizes: Sizes) -> tuple[IntArray, Callable[[FloatArray], FloatArray]]:
        """Return the nodes that are a leaf at some size, and a function that sums their values by size."""


class CostComplexitySubtrees(Subtrees):
    """Breiman's nested sequence. It skips a size wherever several splits pay off only together."""

    def list_sizes(self) -> Sizes:
        step_alphas, _, leaf_counts = self._path.compute_steps()
        is_distinct = np.append(step_alphas[1:] > step_alphas[:-1] * (1 + 1e-9), True)
        step_alphas = step_alphas[is_distinct]
        # Each size is validated at the geometric mean of the alphas that give it (Breiman and others, 1984).
        alphas = np.append(np.sqrt(step_alphas[:-1]) * np.sqrt(step_alphas[1:]), np.inf)
        return Sizes(leaf_counts[is_distinct][::-1], alphas[::-1])

    def get_leaf_mask(self, leaf_count: int, alpha: float) -> BoolArray:
        return self._path.get_leaf_mask(alpha)

    def find_leaves(self, sizes: Sizes) -> tuple[IntArray, Callable[[FloatArray], FloatArray]]:
        # Along the sizes, a node is a leaf from the index where its parent splits until it splits itself.
        node_alphas = self._path.node_alphas.copy()
        accumulate_path_minimums(self.tree.parent, node_alphas)
        ends = np.searchsorted(-sizes.alphas, -node_alphas, "right")
        starts = ends[self.tree.parent]
        starts[0] = 0
        nodes = np.flatnonzero(starts < ends)
        starts, ends, length = starts[nodes], ends[nodes], len(sizes.alphas) + 1

        def sum_by_size(values: FloatArray) -> FloatArray:
            return (np.bincount(starts, values, length) - np.bincount(ends, values, length)).cumsum()[:-1]

        return nodes, sum_by_size


class OptimalSubtrees(Subtrees):
    """For each small leaf count, the subtree of least risk, by dynamic programming. The tree is binary."""

    def list_sizes(self) -> Sizes:
        leaf_counts = np.unique(self._leaf_masks.sum(axis=1))
        return Sizes(leaf_counts, np.zeros(len(leaf_counts)))

    def get_leaf_mask(self, leaf_count: int, alpha: float) -> BoolArray:
        return np.asarray(self._leaf_masks[leaf_count - 1])

    def find_leaves(self, sizes: Sizes) -> tuple[IntArray, Callable[[FloatArray], FloatArray]]:
        masks = self._leaf_masks[sizes.leaf_counts - 1]
        nodes = np.flatnonzero(masks.any(axis=0))
        return nodes, masks[:, nodes].astype(np.float64).dot

    @cached_property
    def _leaf_masks(self) -> BoolArray:
        """[limits, nodes]: row i marks the leaves of the best subtree with at most i + 1 of them."""
        tree, size = self.tree, MAX_OPTIMAL_LEAF_COUNT
        alphas, _, leaf_counts = self._path.compute_steps()
        is_pruned = self._path.get_leaf_mask(
            alphas[max(0, int(np.argmax(leaf_counts <= SEARCHED_LEAF_COUNT)) - 1)]
        )
        is_kept = tree.compute_kept_mask(is_pruned) & (tree.depth < size)
        splits = np.flatnonzero(is_kept & ~is_pruned & (tree.depth < size - 1)).tolist()

        # Both tables are indexed by the number of splits that a node's subtree may have.
        min_risks = {node: np.full(size, self.risk[node]) for node in np.flatnonzero(is_kept).tolist()}
        left_split_counts: dict[int, IntArray] = {}  # -1 where the node should stay a leaf.
        counts = np.arange(size)
        right_counts = counts[:, None] - 1 - counts  # [the node's count, its left child's]
        penalties = np.where(right_counts < 0, np.inf, 0.0)
        for node in reversed(splits):
            risks = min_risks[node + 1] + min_risks[tree.subtree_end[node + 1]][right_counts] + penalties
            best_risks = risks.min(axis=1)
            is_improved = best_risks < self.risk[node] * (1 - 1e-9)
            left_split_counts[node] = np.where(is_improved, risks.argmin(axis=1), -1)
            min_risks[node] = np.where(is_improved, best_risks, self.risk[node])

        masks = np.zeros((size, tree.node_count), bool)
        masks[:, 0] = True
        budgets = {0: counts}
        for node in splits:
            left, right = node + 1, tree.subtree_end[node + 1]
            left_counts = left_split_counts[node][budgets[node]]
            masks[:, left] = masks[:, right] = masks[:, node] & (left_counts >= 0)
            masks[:, node] &= left_counts < 0
            budgets[left] = np.maximum(left_counts, 0)
            budgets[right] = np.maximum(budgets[node] - 1 - left_counts, 0)
        return masks
