"""C4.5's error-based pruning with subtree raising, as an explicit stack machine.

Subtree raising may replace a node with the subtree of its heaviest child. To estimate that subtree's errors,
the node's rows are routed through it: a *raising evaluation*. If none of the subtree's own rows was routed
fractionally, those rows stay where they are, and only the rows of the other branches need routing.

A *slot* is a node's position in the original tree. Raising moves a descendant into its ancestor's slot.
"""

import math
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array1D, Array2D, Const, FloatArray, IntArray
from glasstree.kernels.array_ops import add_scaled, copy_array, fill_zeros
from glasstree.kernels.jit import jit_entry_point, jit_helper, jit_inline
from glasstree.kernels.prediction import NO_CHILD, Conditions, Nodes, Routes, evaluate_condition
from glasstree.kernels.records import RecordArray

J48_TOLERANCE = 1e-6  # J48's tolerance for comparing weights and scores.
SIMPLER_TREE_MARGIN = 0.1  # J48 prefers the simpler tree unless its estimated errors are this much higher.
MAX_ROWS_PER_CALL = 20_000_000  # Then Python gets control, to handle signals.

# What a stack frame does with its subtree.
PRUNE_SUBTREE, EVALUATE_ALL_ROWS, EVALUATE_ADDED_ROWS = range(3)
# The stages of a frame.
ENTER_NODE, VISIT_CHILDREN, COMPARE_ERRORS = range(3)
# The status codes of ``run_pruning_steps``.
PRUNING_COMPLETE, ROW_BUFFERS_FULL, WORK_LIMIT_REACHED = range(3)


class PruningNode:
    """Entry i describes both slot i and node i."""

    # The slot:
    occupant: int  # The node that is now in this slot.
    row_start: int  # The rows that the parent's condition sends here,
    row_count: int
    known_weight: float  # and their weight.
    # The node:
    parent: int
    is_leaf: bool
    has_fractional_rows: bool  # Anywhere in its subtree.
    has_estimate: bool
    estimated_errors: float  # Of its pruned subtree.
    training_row_count: int
    training_weight: float


class StackFrame:
    slot: int
    mode: int
    stage: int
    row_start: int  # The node's rows. Once they are partitioned, the last ``missing_count`` lack a value.
    row_end: int
    free_start: int  # The row buffers are unused from here on.
    missing_count: int
    known_weight: float
    missing_fraction: float  # A leaf receives this fraction of its parent's missing rows, as class weights.
    next_child: int
    heaviest_child: int
    leaf_errors: float  # The estimate if the node became a leaf.
    returned_errors: float  # The sum of the estimates that the frames above this one have returned.


class PruningProblem(NamedTuple):
    nodes: Nodes
    conditions: Conditions
    routes: Routes
    values: Const[Array2D[np.float64]]  # [features, rows]
    labels: Const[Array1D[np.int64]]
    confidence: float
    z_score: float  # The standard normal quantile of ``1 - confidence``.
    subtree_raising: bool


class PruningState(NamedTuple):
    nodes: RecordArray[PruningNode]
    class_weights: Array2D[np.float64]  # [nodes, classes]
    stack: RecordArray[StackFrame]
    stack_size: Array1D[np.int64]  # One element.
    row_indices: Array1D[np.int64]  # Each frame owns a slice of these two buffers.
    row_weights: Array1D[np.float64]
    # Scratch space:
    row_children: Array1D[np.int64]  # One per table row.
    node_class_weights: Array1D[np.float64]  # [classes]
    missing_class_weights: Array2D[np.float64]  # [frames, classes]


@jit_entry_point
def run_pruning_steps(problem: PruningProblem, state: PruningState) -> int:
    """Process ``state.stack`` until it is empty or Python must intervene, and return the status."""
    routed_row_count = 0
    while state.stack_size[0]:
        level = int(state.stack_size[0] - 1)
        frame = state.stack[level]
        if frame.free_start + 2 * (frame.row_end - frame.row_start) > len(state.row_indices):
            return ROW_BUFFERS_FULL
        if routed_row_count > MAX_ROWS_PER_CALL:
            return WORK_LIMIT_REACHED
        node_index = state.nodes[frame.slot].occupant
        if frame.stage == ENTER_NODE:
            routed_row_count += frame.row_end - frame.row_start + 1
            _enter_node(problem, state, level, node_index)
        elif frame.stage == VISIT_CHILDREN and frame.next_child < problem.nodes[node_index].subtree_end:
            _visit_next_child(problem, state, level)
        elif frame.mode != PRUNE_SUBTREE:
            _return_estimate(state, level, frame.returned_errors)
        elif frame.stage == VISIT_CHILDREN:
            _start_raising_evaluation(problem, state, level, node_index)
        else:
            _compare_errors(state, level, node_index)
    return PRUNING_COMPLETE


@jit_inline
def _enter_node(problem: PruningProblem, state: PruningState, level: int, node_index: int) -> None:
    """Estimate the node's errors as a leaf. Return that for a leaf; partition an internal node's rows."""
    frame = state.stack[level]
    node = state.nodes[node_index]
    class_weights = state.node_class_weights
    if node.is_leaf or frame.mode == PRUNE_SUBTREE:
        fill_zeros(class_weights)
        if frame.mode == EVALUATE_ADDED_ROWS:
            copy_array(state.class_weights[node_index], class_weights)
        _add_class_weights(problem.labels, state, frame.row_start, frame.row_end, class_weights)
        if frame.missing_fraction:
            add_scaled(class_weights, state.missing_class_weights[level - 1], frame.missing_fraction)
        frame.leaf_errors = estimate_leaf_errors(class_weights, problem.confidence, problem.z_score)
    if frame.mode == PRUNE_SUBTREE:
        copy_array(class_weights, state.class_weights[node_index])
        node.has_fractional_rows = False
        node.training_row_count = frame.row_end - frame.row_start
        if frame.missing_fraction:
            node.training_row_count += state.stack[level - 1].missing_count
        node.training_weight = 0.0
        for class_weight in class_weights:
            node.training_weight += class_weight
    if node.is_leaf:
        _return_estimate(state, level, frame.leaf_errors)
        return
    _partition_rows(problem, state, frame, node_index)
    missing_class_weights = state.missing_class_weights[level]
    fill_zeros(missing_class_weights)
    missing_start = frame.row_end - frame.missing_count
    _add_class_weights(problem.labels, state, missing_start, frame.row_end, missing_class_weights)
    frame.stage = VISIT_CHILDREN
    frame.next_child = frame.heaviest_child = node_index + 1
    frame.returned_errors = 0.0


@jit_inline
def _visit_next_child(problem: PruningProblem, state: PruningState, level: int) -> None:
    """Push a frame for the next child, or reuse its estimate if its rows have not changed."""
    frame = state.stack[level]
    slot = state.nodes[frame.next_child]
    child = state.nodes[slot.occupant]
    missing_count = frame.missing_count if slot.known_weight > 0 else 0
    is_unchanged = (
        frame.mode == PRUNE_SUBTREE
        and child.has_estimate
        and not missing_count
        and child.training_row_count == slot.row_count
        and abs(child.training_weight - slot.known_weight) < J48_TOLERANCE * J48_TOLERANCE
    )
    if is_unchanged or not slot.row_count + missing_count:
        child.has_estimate = True
        if frame.mode != EVALUATE_ALL_ROWS:
            frame.returned_errors += child.estimated_errors
    else:
        child_frame = _push_frame(state, level, frame.next_child, frame.mode)
        fraction = slot.known_weight / frame.known_weight
        slot_end = slot.row_start + slot.row_count
        if missing_count and not child.is_leaf:
            _append_rows(state, slot.row_start, slot_end, 1.0, child_frame)
            _append_rows(state, frame.row_end - missing_count, frame.row_end, fraction, child_frame)
        else:
            child_frame.row_start, child_frame.row_end = slot.row_start, slot_end
            child_frame.missing_fraction = fraction if missing_count else 0.0
    if slot.known_weight >= state.nodes[frame.heaviest_child].known_weight - J48_TOLERANCE:
        frame.heaviest_child = frame.next_child
    frame.next_child = problem.nodes[frame.next_child].subtree_end


@jit_inline
def _start_raising_evaluation(
    problem: PruningProblem, state: PruningState, level: int, node_index: int
) -> None:
    """Record the pruned subtree's estimate, then evaluate the heaviest child on all of the node's rows."""
    frame = state.stack[level]
    node = state.nodes[node_index]
    node.estimated_errors = frame.returned_errors
    node.has_estimate = True
    node.has_fractional_rows = frame.missing_count > 0
    child_slot = node_index + 1
    while child_slot < problem.nodes[node_index].subtree_end:
        node.has_fractional_rows |= state.nodes[state.nodes[child_slot].occupant].has_fractional_rows
        child_slot = problem.nodes[child_slot].subtree_end

    frame.stage = COMPARE_ERRORS
    slot = state.nodes[frame.heaviest_child]
    child = state.nodes[slot.occupant]
    if not problem.subtree_raising or child.is_leaf:
        frame.returned_errors = np.inf
        return
    frame.returned_errors = 0.0
    mode = EVALUATE_ALL_ROWS if child.has_fractional_rows or frame.missing_count else EVALUATE_ADDED_ROWS
    child_frame = _push_frame(state, level, frame.heaviest_child, mode)
    skipped_count = slot.row_count if mode == EVALUATE_ADDED_ROWS else 0
    _append_rows(state, frame.row_start, slot.row_start, 1.0, child_frame)
    _append_rows(state, slot.row_start + skipped_count, frame.row_end, 1.0, child_frame)


@jit_inline
def _compare_errors(state: PruningState, level: int, node_index: int) -> None:
    """Make the node a leaf, raise its heaviest child, or keep it: whichever has the lowest estimate."""
    frame = state.stack[level]
    node = state.nodes[node_index]
    raised_errors = frame.returned_errors
    if frame.leaf_errors <= min(node.estimated_errors, raised_errors) + SIMPLER_TREE_MARGIN + J48_TOLERANCE:
        node.is_leaf = True
        node.has_fractional_rows = False
        _return_estimate(state, level, frame.leaf_errors)
    elif raised_errors <= node.estimated_errors + SIMPLER_TREE_MARGIN + J48_TOLERANCE:
        raised_index = state.nodes[frame.heaviest_child].occupant
        state.nodes[frame.slot].occupant = raised_index
        state.nodes[raised_index].parent = node.parent
        frame.stage = ENTER_NODE  # Prune the raised subtree again, with its new rows.
    else:
        _return_estimate(state, level, node.estimated_errors)


@jit_inline
def _push_frame(state: PruningState, level: int, slot: int, mode: int) -> StackFrame:
    """Push a frame that has no rows yet on top of the one at ``level``, and return it."""
    frame = state.stack[level + 1]
    frame.slot = slot
    frame.mode = mode
    frame.stage = ENTER_NODE
    frame.row_start = frame.row_end = frame.free_start = state.stack[level].free_start
    frame.missing_fraction = 0.0
    state.stack_size[0] += 1
    return frame


@jit_inline
def _return_estimate(state: PruningState, level: int, estimated_errors: float) -> None:
    """Pop the frame at ``level``, adding its estimate to the frame below."""
    frame = state.stack[level]
    if frame.mode == PRUNE_SUBTREE:
        node = state.nodes[state.nodes[frame.slot].occupant]
        node.estimated_errors = estimated_errors
        node.has_estimate = True
    state.stack_size[0] -= 1
    if level:
        state.stack[level - 1].returned_errors += estimated_errors


@jit_inline
def _append_rows(state: PruningState, start: int, end: int, fraction: float, frame: StackFrame) -> None:
    """Append a copy of the rows ``start:end`` to ``frame``, multiplying their weights by ``fraction``."""
    for i in range(start, end):
        destination = frame.free_start + i - start
        state.row_indices[destination] = state.row_indices[i]
        state.row_weights[destination] = state.row_weights[i] * fraction
    frame.row_end = frame.free_start = frame.free_start + end - start


@jit_inline
def _add_class_weights(labels: IntArray, state: PruningState, start: int, end: int, out: FloatArray) -> None:
    for i in range(start, end):
        out[labels[state.row_indices[i]]] += state.row_weights[i]


@jit_inline
def _partition_rows(problem: PruningProblem, state: PruningState, frame: StackFrame, node_index: int) -> None:
    """Group the frame's rows by child, missing values last, and record each child's rows in its slot."""
    slots = state.nodes
    subtree_end = problem.nodes[node_index].subtree_end
    condition = problem.conditions[problem.nodes[node_index].condition_start]
    values = problem.values[condition.feature]
    rows = state.row_indices[frame.row_start : frame.row_end]
    weights = state.row_weights[frame.row_start : frame.row_end]

    child = node_index + 1
    while child < subtree_end:
        slots[child].row_count = 0
        keeps_own_rows = frame.mode == EVALUATE_ADDED_ROWS
        slots[child].known_weight = slots[slots[child].occupant].training_weight if keeps_own_rows else 0.0
        child = problem.nodes[child].subtree_end
    for i in range(len(rows)):
        state.row_children[i] = child = evaluate_condition(condition, problem.routes, values[rows[i]])
        if child != NO_CHILD:
            slots[child].row_count += 1
            slots[child].known_weight += weights[i]

    # Counting sort. Each ``row_start`` begins at the end of its slice, and moves down as the slice fills.
    frame.known_weight = 0.0
    missing_cursor = frame.row_start
    child = node_index + 1
    while child < subtree_end:
        missing_cursor += slots[child].row_count
        slots[child].row_start = missing_cursor
        frame.known_weight += slots[child].known_weight
        child = problem.nodes[child].subtree_end
    frame.missing_count = frame.row_end - missing_cursor
    spare_rows = state.row_indices[frame.free_start :]
    spare_weights = state.row_weights[frame.free_start :]
    copy_array(rows, spare_rows)
    copy_array(weights, spare_weights)
    for i in range(len(rows) - 1, -1, -1):
        child = int(state.row_children[i])
        if child == NO_CHILD:
            destination = missing_cursor
            missing_cursor += 1
        else:
            slots[child].row_start -= 1
            destination = slots[child].row_start
        state.row_indices[destination], state.row_weights[destination] = spare_rows[i], spare_weights[i]


@jit_helper
def estimate_leaf_errors(class_weights: FloatArray, confidence: float, z: float) -> float:
    """Return C4.5's upper confidence bound on the errors of a leaf with these class weights."""
    weight = majority_weight = 0.0
    for class_weight in class_weights:
        weight += class_weight
        majority_weight = max(majority_weight, class_weight)
    if weight < J48_TOLERANCE:
        return 0.0
    errors = weight - majority_weight
    # The Wilson bound with a continuity correction, for at least one error.
    bounded_errors = max(errors, 1.0)
    rate = (bounded_errors + 0.5) / weight
    extra_errors = max(weight - bounded_errors, 0.0)
    if rate < 1:
        half_width = z * math.sqrt(rate * (1 - rate) / weight + (z / (2 * weight)) ** 2)
        extra_errors = (
            weight * (rate + z * z / (2 * weight) + half_width) / (1 + z * z / weight) - bounded_errors
        )
    if errors < 1:  # Interpolate from the exact binomial bound for zero errors.
        zero_error_bound = weight * (1 - confidence ** (1 / weight))
        extra_errors = zero_error_bound + errors * (extra_errors - zero_error_bound)
    return errors + extra_errors
