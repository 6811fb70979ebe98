"""Route rows through a fitted tree. Nodes are in preorder, so a node's first child directly follows it."""

from collections.abc import Callable
from typing import cast

import numpy as np

from glasstree.array_types import Array, Array1D, Array2D, Const, FloatArray, IntArray
from glasstree.kernels.jit import jit_entry_point, jit_helper, jit_inline, to_unsigned
from glasstree.kernels.records import Int32, RecordArray, UInt32

NO_CHILD = -1
NO_CONDITION = -1
MULTIPLE_LEAVES = -1  # Returned instead of a leaf for a row that has a fraction in several leaves.
ROW_BATCH_SIZE = 256
VALUES_PER_CACHE_LINE = 8
MAX_FAST_LEVEL_CODE = 62  # It and every higher code share one bit, which no split on the fast path lists.

_to_uint32 = cast(Callable[[int], int], np.uint32)


class PackedNode:
    # The first seven fields are a fast path for a hard binary split. They store each child as a cursor (see
    # ``_advance_row``), or as 0 where the conditions must be evaluated instead.
    threshold: float  # NaN unless the split is numeric.
    listed_levels: int  # A bit per level code that the split lists; all bits in a numeric split.
    right_levels: int
    feature: UInt32
    left_child: Int32
    right_child: Int32
    missing_cursor: Int32  # For a missing value, or a level that is not listed.
    condition_start: Int32
    condition_end: Int32
    missing_child: Int32  # NO_CHILD for fractional routing.
    subtree_end: Int32
    weight_fraction: float  # Of the parent's weight.


class PackedCondition:
    feature: Int32
    is_categorical: bool
    route_start: Int32
    route_end: Int32
    soft_width: float


class PackedRoute:
    """One case of a condition: a number up to ``threshold``, or the category code equal to it."""

    threshold: float
    child: Int32


class HotPathStep:
    """One step of the path that most rows start along. A row follows it if ``low < value <= high``."""

    low: float
    high: float
    feature: UInt32
    child: Int32


type Nodes = Const[RecordArray[PackedNode]]
type Conditions = Const[RecordArray[PackedCondition]]
type Routes = Const[RecordArray[PackedRoute]]


@jit_inline
def evaluate_condition(condition: PackedCondition, routes: Routes, value: float) -> int:
    """Return the child that ``condition`` selects for ``value``, or NO_CHILD."""
    if value != value:
        return NO_CHILD
    index = _to_uint32(condition.route_start)
    candidate_count = _to_uint32(condition.route_end - condition.route_start)
    # A multiway split lists every code in order.
    if condition.is_categorical and 0 <= value < candidate_count:
        route = routes[to_unsigned(index + int(value))]
        if route.threshold == value:
            return route.child
    # Binary search for the first threshold at or above the value. The last threshold is infinite.
    while candidate_count > 1:
        half = _to_uint32(candidate_count >> 1)
        index = _to_uint32(index + half * (routes[_to_uint32(index + half - 1)].threshold < value))
        candidate_count = _to_uint32(candidate_count - half)
    if condition.is_categorical and routes[index].threshold != value:
        index = _to_uint32(condition.route_end - 1)
    return routes[index].child


@jit_inline
def _select_child(
    node: PackedNode, conditions: Conditions, routes: Routes, values: FloatArray, feature_stride: int
) -> tuple[int, int]:
    """Return the single child that a row enters (or NO_CHILD) and the condition applied (or NO_CONDITION)."""
    for condition_index in range(node.condition_start, node.condition_end):
        condition = conditions[condition_index]
        value = values[to_unsigned(condition.feature * feature_stride)]
        soft_width = condition.soft_width
        if soft_width > 0 and abs(value - routes[condition.route_start].threshold) < soft_width:
            return NO_CHILD, condition_index
        child = evaluate_condition(condition, routes, value)
        if child != NO_CHILD:
            return child, condition_index
    return node.missing_child, NO_CONDITION


@jit_inline
def _advance_row(
    nodes: Nodes, conditions: Conditions, routes: Routes, values: FloatArray, feature_stride: int, cursor: int
) -> int:
    """Move a row down from the internal node ``cursor``, and return its new cursor.

    A cursor is an internal node's index while the row is moving, and negative once it has stopped:
    ``~leaf``, or ``~len(nodes)`` if the row takes several branches.
    """
    node = nodes[_to_uint32(cursor)]
    value = values[to_unsigned(node.feature * feature_stride)]
    left_child, right_child = node.left_child, node.right_child
    if value == value and node.threshold == node.threshold:
        return left_child + (right_child - left_child) * int(value > node.threshold)
    child = _select_child(node, conditions, routes, values, feature_stride)[0]
    if child == NO_CHILD:
        return ~len(nodes)
    return ~child if nodes[child].subtree_end == child + 1 else child


@jit_inline
def _get_root_cursor(nodes: Nodes) -> int:
    return 0 if len(nodes) > 1 else ~0


@jit_inline
def _get_leaf(nodes: Nodes, final_cursor: int) -> int:
    return ~final_cursor if ~final_cursor < len(nodes) else MULTIPLE_LEAVES


@jit_entry_point
def find_leaf(
    nodes: Nodes, conditions: Conditions, routes: Routes, values: Const[Array1D[np.float64]]
) -> int:
    """Return one row's leaf, or MULTIPLE_LEAVES."""
    cursor = _get_root_cursor(nodes)
    while cursor >= 0:
        cursor = _advance_row(nodes, conditions, routes, values, 1, cursor)
    return _get_leaf(nodes, cursor)


@jit_entry_point
def find_leaves(
    nodes: Nodes,
    conditions: Conditions,
    routes: Routes,
    hot_path: Const[RecordArray[HotPathStep]],
    has_categories: bool,
    values: Const[Array1D[np.float64]],
    row_stride: int,
    feature_stride: int,
    row_lists: Array2D[np.uint32],
    out: Array1D[np.int64],
) -> None:
    """Overwrite ``out`` with each row's leaf, or MULTIPLE_LEAVES.

    A value is at ``values[row * row_stride + feature * feature_stride]``. ``row_lists`` is scratch space: [2,
    ROW_BATCH_SIZE]. Along ``hot_path`` the CPU predicts each branch correctly. Below it, the rows of a batch
    descend one level at a time, so that their cache misses overlap.
    """
    active_rows, general_rows = row_lists[0], row_lists[1]
    lines_per_row = row_stride // VALUES_PER_CACHE_LINE
    should_prefetch = 0 < lines_per_row < 32 and len(nodes) >> lines_per_row > 0  # By about the tree's depth.
    for start in range(0, len(out), ROW_BATCH_SIZE):
        cursors = out[start : start + ROW_BATCH_SIZE]
        batch_values = values[start * row_stride :]
        if should_prefetch:  # Reading each cache line in order is several times faster than at random.
            positive_count = 0
            for line in range(len(cursors) * row_stride // VALUES_PER_CACHE_LINE):
                positive_count += batch_values[to_unsigned(line * VALUES_PER_CACHE_LINE)] > 0
            general_rows[0] = positive_count  # Unused, but it keeps the compiler from removing the loop.
        for row in range(len(cursors)):
            active_rows[row] = row
            cursor = _get_root_cursor(nodes)
            for step in hot_path:
                value = batch_values[to_unsigned(row * row_stride + step.feature * feature_stride)]
                if not step.low < value <= step.high:
                    break
                cursor = step.child
            cursors[row] = cursor
        active_count = len(cursors) if len(nodes) > 1 else 0
        while active_count:
            rows = active_rows[:active_count]
            general_count = _advance_simple_rows(
                nodes, has_categories, batch_values, row_stride, feature_stride, rows, general_rows, cursors
            )
            for row in general_rows[:general_count]:
                row_values = batch_values[to_unsigned(row * row_stride) :]
                cursors[row] = _advance_row(
                    nodes, conditions, routes, row_values, feature_stride, cursors[row]
                )
            active_count = 0
            for row in rows:  # In the loops above, these dependent stores would delay the next rows' loads.
                active_rows[to_unsigned(active_count)] = row
                active_count += cursors[row] >= 0
        for row in range(len(cursors)):
            cursors[row] = _get_leaf(nodes, cursors[row])


@jit_inline
def _advance_simple_rows(
    nodes: Nodes,
    has_categories: bool,
    values: FloatArray,
    row_stride: int,
    feature_stride: int,
    active_rows: Array,
    general_rows: Array,
    cursors: Array,
) -> int:
    """Move each row down one level by the fast path. List the others in ``general_rows``, and count them."""
    general_count = 0
    for i in range(len(active_rows)):
        row = active_rows[i]
        node = nodes[to_unsigned(cursors[row])]
        value, threshold = (
            values[to_unsigned(row * row_stride + node.feature * feature_stride)],
            node.threshold,
        )
        left_child, right_child, missing_cursor = node.left_child, node.right_child, node.missing_cursor
        is_right, is_unlisted = int(value > threshold), int(value != value)
        if has_categories:
            code = int(max(0.0, value if value < MAX_FAST_LEVEL_CODE else float(MAX_FAST_LEVEL_CODE)))
            is_right |= node.right_levels >> code & 1
            is_unlisted |= ~node.listed_levels >> code & 1
        cursor = left_child + (right_child - left_child) * is_right
        cursor += (missing_cursor - cursor) * is_unlisted
        if cursor:
            cursors[row] = cursor
        else:
            general_rows[to_unsigned(general_count)] = row
            general_count += 1
    return general_count


@jit_helper
def _route_fractional_row(
    nodes: Nodes,
    conditions: Conditions,
    routes: Routes,
    values: FloatArray,
    node_fractions: FloatArray,
    leaves: IntArray,
    fractions: FloatArray,
) -> int:
    """Write the leaves that one row reaches, in order, with its fraction in each. Return their number.

    ``node_fractions`` is scratch space, with a zero per node before and after the call.
    """
    node_fractions[0] = 1.0
    node_index = leaf_count = 0
    while node_index < len(nodes):
        node = nodes[node_index]
        fraction = node_fractions[node_index]
        node_fractions[node_index] = 0.0
        if fraction == 0:
            node_index = int(node.subtree_end)
            continue
        if node.subtree_end == node_index + 1:
            leaves[leaf_count], fractions[leaf_count] = node_index, fraction
            leaf_count += 1
        else:
            child, condition_index = _select_child(node, conditions, routes, values, 1)
            if child != NO_CHILD:
                node_fractions[child] = fraction
            elif condition_index != NO_CONDITION:  # The value is within a soft threshold's width.
                condition = conditions[condition_index]
                low_route, high_route = routes[condition.route_start], routes[condition.route_start + 1]
                distance = values[condition.feature] - low_route.threshold
                high_fraction = 0.5 + 0.5 * distance / condition.soft_width
                node_fractions[low_route.child] = fraction * (1 - high_fraction)
                node_fractions[high_route.child] = fraction * high_fraction
            else:
                child = node_index + 1
                while child < node.subtree_end:
                    node_fractions[child] = fraction * nodes[child].weight_fraction
                    child = nodes[child].subtree_end
        node_index += 1
    return leaf_count


@jit_entry_point
def route_fractional_rows(
    nodes: Nodes,
    conditions: Conditions,
    routes: Routes,
    rows: Const[Array2D[np.float64]],
    node_fractions: Array1D[np.float64],
    row_ends: Array1D[np.int64],
    leaves: Array1D[np.int64],
    fractions: Array1D[np.float64],
) -> int:
    """List the leaves and fractions of as many ``rows`` as are sure to fit, and return how many that was.

    Row i's entries in ``leaves`` and ``fractions`` end at ``row_ends[i]``.
    """
    end = 0
    for row in range(len(rows)):
        if end + len(nodes) > len(leaves):
            return row
        end += _route_fractional_row(
            nodes, conditions, routes, rows[row], node_fractions, leaves[end:], fractions[end:]
        )
        row_ends[row] = end
    return len(rows)


@jit_entry_point
def accumulate_leaf_values(
    row_ends: Const[Array1D[np.int64]],
    leaves: Const[Array1D[np.int64]],
    fractions: Const[Array1D[np.float64]],
    node_values: Const[Array2D[np.float64]],
    out: Array2D[np.float64],
) -> None:
    """Add to each row of ``out`` the values of its leaves, weighted by its fractions."""
    for row in range(len(row_ends)):
        for i in range(row_ends[row - 1] if row else 0, row_ends[row]):
            for k in range(node_values.shape[1]):
                out[row, k] += fractions[i] * node_values[leaves[i], k]


@jit_entry_point
def find_applied_conditions(
    nodes: Nodes,
    conditions: Conditions,
    routes: Routes,
    rows: Const[Array2D[np.float64]],
    row_indices: Const[Array1D[np.int64]],
    node_indices: Const[Array1D[np.int64]],
    out: Array1D[np.int64],
) -> None:
    """For each (row, node) pair, write 0 for the primary split, k for surrogate k, or NO_CONDITION."""
    for i in range(len(row_indices)):
        node = nodes[int(node_indices[i])]
        condition_index = _select_child(node, conditions, routes, rows[row_indices[i]], 1)[1]
        out[i] = NO_CONDITION if condition_index == NO_CONDITION else condition_index - node.condition_start
