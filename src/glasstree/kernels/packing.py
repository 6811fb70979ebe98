"""Convert a tree's arrays to the records that the prediction kernels read."""

import math

import numpy as np

from glasstree.array_types import Array1D, Const
from glasstree.kernels.jit import jit_entry_point, jit_inline
from glasstree.kernels.prediction import (
    MAX_FAST_LEVEL_CODE,
    NO_CHILD,
    PackedCondition,
    PackedNode,
    PackedRoute,
)
from glasstree.kernels.records import RecordArray


@jit_entry_point
def pack_tree(
    subtree_end: Const[Array1D[np.int64]],
    missing_branch: Const[Array1D[np.int64]],
    condition_nodes: Const[Array1D[np.int64]],
    route_starts: Const[Array1D[np.int64]],
    route_branches: Const[Array1D[np.int64]],
    children: Array1D[np.int64],
    nodes: RecordArray[PackedNode],
    conditions: RecordArray[PackedCondition],
    routes: RecordArray[PackedRoute],
) -> None:
    """Fill in the fields that refer to other records, and the fast path, which must start as zeros.

    ``children`` is scratch space, with one element more than there are nodes.
    """
    children[len(children) - 1] = NO_CHILD  # The branch -1 leads to no child.
    condition_index = 0
    for node_index in range(len(nodes)):
        node = nodes[node_index]
        node.subtree_end = subtree_end[node_index]
        child_count = 0
        child = node_index + 1
        while child < node.subtree_end:
            children[child_count] = child
            child_count += 1
            child = int(subtree_end[child])
        node.missing_child = children[missing_branch[node_index]] if child_count else NO_CHILD
        node.condition_start = condition_index
        while condition_index < len(conditions) and condition_nodes[condition_index] == node_index:
            condition = conditions[condition_index]
            condition.route_start = route_starts[condition_index]
            condition.route_end = route_starts[condition_index + 1]
            for route_index in range(condition.route_start, condition.route_end):
                routes[route_index].child = children[route_branches[route_index]]
            condition_index += 1
        node.condition_end = condition_index
        node.threshold = math.nan
        if child_count == 2:
            _add_fast_path(node, conditions[node.condition_start], routes, children, subtree_end)


@jit_inline
def _add_fast_path(
    node: PackedNode,
    condition: PackedCondition,
    routes: RecordArray[PackedRoute],
    children: Array1D[np.int64],
    subtree_end: Array1D[np.int64],
) -> None:
    """Fill in the fast path of a node with two ``children``, if it can express the primary ``condition``."""
    start, last = condition.route_start, condition.route_end - 1
    left_child, right_child = int(children[0]), int(children[1])
    if condition.is_categorical:
        if (
            last == start
            or routes[last].child != NO_CHILD
            or routes[last - 1].threshold >= MAX_FAST_LEVEL_CODE
        ):
            return
        for route in routes[start:last]:
            node.listed_levels |= int(route.child != NO_CHILD) << int(route.threshold)
            node.right_levels |= int(route.child == right_child) << int(route.threshold)
    else:
        left_child, right_child = int(routes[start].child), int(routes[last].child)
        if last != start + 1 or condition.soft_width > 0 or min(left_child, right_child) == NO_CHILD:
            return
        node.threshold = routes[start].threshold
        node.listed_levels = -1
    node.feature = condition.feature
    node.left_child, node.right_child = (
        _get_cursor(left_child, subtree_end),
        _get_cursor(right_child, subtree_end),
    )
    if node.condition_end == node.condition_start + 1 and node.missing_child != NO_CHILD:
        node.missing_cursor = _get_cursor(node.missing_child, subtree_end)


@jit_inline
def _get_cursor(node_index: int, subtree_end: Array1D[np.int64]) -> int:
    return ~node_index if subtree_end[node_index] == node_index + 1 else node_index
