"""Passes over all nodes of a tree, given a ``parent`` array in which parents precede their children."""

import numpy as np

from glasstree.array_types import Array1D, Array2D, Const, FloatArray, IntArray
from glasstree.kernels.array_ops import compute_quantile
from glasstree.kernels.jit import jit_entry_point, jit_helper

EMPTY_HEAP = -1
_ALPHA_TOLERANCE = 1e-12


@jit_entry_point
def compute_depths_and_ends(
    parent: Const[Array1D[np.int64]], depth: Array1D[np.int64], subtree_end: Array1D[np.int64]
) -> None:
    """Overwrite ``depth`` and ``subtree_end`` for nodes in preorder."""
    for node in range(len(parent)):
        depth[node] = depth[parent[node]] + 1 if node else 0
        subtree_end[node] = node + 1
    for node in range(len(parent) - 1, 0, -1):
        subtree_end[parent[node]] = max(subtree_end[parent[node]], subtree_end[node])


@jit_entry_point
def compute_preorder_indices(
    parent: Const[Array1D[np.int64]],
    sibling_order: Const[Array1D[np.int64]],
    subtree_size: Array1D[np.int64],
    out: Array1D[np.int64],
) -> None:
    """Overwrite ``out`` with each node's index in preorder. ``subtree_size`` must start as ones.

    ``sibling_order`` lists the nodes sorted by parent, then by branch.
    """
    for node in range(len(parent) - 1, 0, -1):
        subtree_size[parent[node]] += subtree_size[node]
    out[0] = 0
    for i in range(1, len(parent)):
        node, previous = sibling_order[i], sibling_order[i - 1]
        is_first_child = parent[previous] != parent[node]
        out[node] = out[parent[node]] + 1 if is_first_child else out[previous] + subtree_size[previous]


@jit_entry_point
def accumulate_path_sums(parent: Const[Array1D[np.int64]], values: Array2D[np.float64]) -> None:
    """Replace each node's row of ``values`` with the sum over its path from the root."""
    for node in range(1, len(parent)):
        for k in range(values.shape[1]):
            values[node, k] += values[parent[node], k]


@jit_entry_point
def accumulate_path_minimums(parent: Const[Array1D[np.int64]], values: Array1D[np.float64]) -> None:
    """Replace each node's value with the minimum over its path from the root."""
    for node in range(1, len(parent)):
        values[node] = min(values[node], values[parent[node]])


@jit_entry_point
def accumulate_subtree_sums(parent: Const[Array1D[np.int64]], values: Array2D[np.float64]) -> None:
    """Replace each node's row of ``values`` with the sum over its subtree."""
    for node in range(len(parent) - 1, 0, -1):
        for k in range(values.shape[1]):
            values[parent[node], k] += values[node, k]


@jit_entry_point
def mark_pruned_nodes(
    parent: Const[Array1D[np.int64]],
    leaf_cost: Const[Array1D[np.float64]],
    tolerance: float,
    subtree_cost: Array1D[np.float64],
    leaf_mask: Array1D[np.bool_],
) -> None:
    """Bottom-up, set ``leaf_mask`` where ``leaf_cost`` exceeds the subtree's cost by at most ``tolerance``.

    ``leaf_mask`` must start by marking the leaves, and ``subtree_cost`` as zeros.
    """
    for node in range(len(parent) - 1, -1, -1):
        leaf_mask[node] |= leaf_cost[node] <= subtree_cost[node] + tolerance
        if node:
            subtree_cost[parent[node]] += leaf_cost[node] if leaf_mask[node] else subtree_cost[node]


@jit_entry_point
def compute_pruning_alphas(
    parent: Const[Array1D[np.int64]],
    risk_decrease: Array1D[np.float64],
    added_leaves: Array1D[np.float64],
    heaps: Array2D[np.int64],
    is_pruning_step: Array1D[np.bool_],
) -> None:
    """Find the ``ccp_alpha`` at which each split is pruned: ``risk_decrease / added_leaves``.

    Both arrays start with the values of the node's own split, and end up including the descendants that
    are pruned together with it. ``is_pruning_step`` starts by marking the internal nodes, and ends up
    marking those that are pruned before any ancestor: the steps of the pruning path. Each subtree's steps are
    kept in a skew heap, largest alpha first. ``heaps`` is scratch space: int64[3, nodes] of EMPTY_HEAP.
    """
    heap_root, left, right = heaps[0], heaps[1], heaps[2]
    for node in range(len(parent) - 1, -1, -1):
        if not is_pruning_step[node]:
            continue
        top = heap_root[node]
        while top != EMPTY_HEAP:
            # Compare the two alphas by cross-multiplying.
            top_product = risk_decrease[top] * added_leaves[node]
            if top_product < risk_decrease[node] * added_leaves[top] * (1 - _ALPHA_TOLERANCE):
                break
            risk_decrease[node] += risk_decrease[top]
            added_leaves[node] += added_leaves[top]
            is_pruning_step[top] = False
            top = _merge_heaps(left[top], right[top], risk_decrease, added_leaves, left, right)
        left[node] = top
        if node:
            siblings = heap_root[parent[node]]
            heap_root[parent[node]] = _merge_heaps(siblings, node, risk_decrease, added_leaves, left, right)


@jit_helper
def _merge_heaps(
    first: int,
    second: int,
    risk_decrease: FloatArray,
    added_leaves: FloatArray,
    left: IntArray,
    right: IntArray,
) -> int:
    """Merge the skew heaps rooted at ``first`` and ``second``, and return the new root."""
    root = previous = EMPTY_HEAP
    while first != EMPTY_HEAP or second != EMPTY_HEAP:
        if first == EMPTY_HEAP or (
            second != EMPTY_HEAP
            and risk_decrease[second] * added_leaves[first] > risk_decrease[first] * added_leaves[second]
        ):
            first, second = second, first
        if previous == EMPTY_HEAP:
            root = first
        else:
            left[previous] = first
        if second == EMPTY_HEAP:
            break
        previous, first = first, right[first]
        right[previous] = left[previous]
    return root


@jit_entry_point
def compute_quantile_ranges(
    values: Const[Array1D[np.float64]],
    starts: Const[Array1D[np.int64]],
    ends: Const[Array1D[np.int64]],
    tail_fraction: float,
    scratch: Array1D[np.float64],
    out: Array1D[np.float64],
) -> None:
    """Overwrite ``out`` with the range of each slice of ``values``, without ``tail_fraction`` at each end.

    Only finite values count. ``scratch`` must be one element longer than ``values``.
    """
    for i in range(len(starts)):
        count = 0
        for value in values[starts[i] : ends[i]]:
            scratch[count] = value
            count += abs(value) < np.inf
        finite = scratch[:count]
        out[i] = (
            compute_quantile(finite, 1 - tail_fraction) - compute_quantile(finite, tail_fraction)
            if count
            else 0.0
        )
