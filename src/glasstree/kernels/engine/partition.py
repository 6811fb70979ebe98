"""Partition a node's rows among its children. Presorted features keep their order.

The children are laid out within the parent's own range::

    | the largest branch | rows with a missing value | the other branches |

The middle part exists only under fractional routing. A child that receives those rows is copied to free
space, together with them, when it is processed. The largest child is processed last and uses them in place,
so the buffers grow only with the smaller children.
"""

import numpy as np

from glasstree.array_types import Array
from glasstree.kernels.array_ops import copy_array, merge_sorted
from glasstree.kernels.engine.buffers import (
    ENTRY_INDEX_MASK,
    UNASSIGNED,
    BranchInfo,
    NodeTask,
    RowBuffers,
    count_task_rows,
    get_index,
    get_merged_row_start,
    is_constant,
)
from glasstree.kernels.jit import jit_helper, jit_inline, to_unsigned
from glasstree.kernels.records import RecordArray

LOOKUP_BLOCK_SIZE = 256

type Branches = RecordArray[BranchInfo]  # The last element holds the rows with a missing value.


@jit_inline
def compute_branch_offsets(branches: Branches) -> tuple[int, int]:
    """Overwrite each branch's ``start``. Return the largest branch, and the number of non-empty elements."""
    branch_count = len(branches) - 1
    missing = branches[branch_count]
    largest = 0
    for branch in range(branch_count):
        largest = branch if branches[branch].row_count > branches[largest].row_count else largest
    branches[largest].start = 0
    missing.start = branches[largest].row_count
    start = missing.start + missing.row_count
    nonempty_count = 0
    for branch in range(len(branches)):
        nonempty_count += branches[branch].row_count > 0
        if branch != largest and branch < branch_count:
            branches[branch].start = start
            start += branches[branch].row_count
    return largest, nonempty_count


@jit_inline
def plan_swaps(row_branches: Array, largest_branch: int, largest_count: int, swaps: Array) -> int:
    """List the pairs of rows that must be exchanged to partition two branches, and return their number.

    Only misplaced rows move, so an unbalanced split is cheap.
    """
    swap_count = 0
    for side in range(2):
        indices = swaps[side]
        swap_count = 0
        for i in range(largest_count if side else 0, len(row_branches) if side else largest_count):
            indices[to_unsigned(swap_count)] = i
            swap_count += (row_branches[to_unsigned(i)] == largest_branch) == side
    return swap_count


@jit_inline
def convert_swaps_to_destinations(
    swaps: Array, swap_count: int, largest_count: int, destinations: Array
) -> None:
    for i in range(len(destinations)):
        destinations[i] = i << 1 | (i >= largest_count)
    move_rows(destinations, swaps, swap_count, destinations, destinations)


@jit_inline
def plan_stable_moves(row_branches: Array, branches: Branches, cursors: Array, destinations: Array) -> None:
    """Overwrite ``destinations`` so that the rows of each branch keep their order."""
    cursors = cursors[: len(branches)]
    for branch in range(len(branches)):
        cursors[branch] = branches[branch].start
    for i in range(len(row_branches)):
        branch = int(row_branches[i])
        destinations[i] = cursors[branch] << 1
        cursors[branch] += 1


@jit_helper
def move_rows(values: Array, swaps: Array, swap_count: int, destinations: Array, scratch: Array) -> None:
    """Partition one value per row: by ``swaps`` or, if ``swap_count`` is UNASSIGNED, by ``destinations``."""
    if swap_count == UNASSIGNED:
        for i in range(len(values)):
            scratch[destinations[i] >> 1] = values[i]
        copy_array(scratch[: len(values)], values)
    for i in range(swap_count):
        first, second = swaps[0, i], swaps[1, i]
        values[first], values[second] = values[second], values[first]


@jit_helper
def partition_sorted_feature(
    entries: Array,
    row_branches: Array,
    branches: Branches,
    is_two_way: bool,
    largest_count: int,
    destinations: Array,
    scratch_integers: Array,
    scratch: Array,
) -> None:
    """Partition one presorted feature's entries, giving each its index within its child."""
    if is_constant(entries):
        return  # The feature is constant in this subtree, so its indices are never read again.
    if is_two_way:  # Branchless: each entry is written to both sides, and one cursor advances.
        largest_cursor = other_cursor = to_unsigned(0)
        for start in range(0, len(entries), LOOKUP_BLOCK_SIZE):
            block = entries[start : start + LOOKUP_BLOCK_SIZE]
            for i in range(len(block)):  # In a loop of their own, the lookups' cache misses overlap.
                scratch_integers[i] = destinations[get_index(block[i])]
            for i in range(len(block)):
                destination = np.int64(scratch_integers[i])
                entry = block[i] & ~ENTRY_INDEX_MASK | destination & ~1
                entries[largest_cursor], scratch[other_cursor] = entry, entry - 2 * largest_count
                largest_cursor += to_unsigned(int(~destination & 1))
                other_cursor += to_unsigned(int(destination & 1))
        copy_array(scratch[:other_cursor], entries[largest_cursor:])
        return
    cursors = scratch_integers[: len(branches)]
    for branch in range(len(branches)):
        cursors[branch] = branches[branch].start
    for entry in entries:
        branch = int(row_branches[get_index(entry)])
        child_index = destinations[get_index(entry)] - 2 * branches[branch].start
        scratch[cursors[branch]] = entry & ~ENTRY_INDEX_MASK | child_index
        cursors[branch] += 1
    copy_array(scratch[: len(entries)], entries)


@jit_inline
def append_missing_rows(task: NodeTask, rows: RowBuffers) -> None:
    """Join the task's own rows and its fraction of the missing rows, at ``get_merged_row_start(task)``."""
    _append_missing_values(task, rows.row_indices)
    _append_missing_values(task, rows.targets)
    _append_missing_values(task, rows.weights)
    start = get_merged_row_start(task)
    missing_weights = rows.weights[start + task.row_end - task.row_start : start + count_task_rows(task)]
    fraction = task.missing_fraction
    for i in range(len(missing_weights)):
        missing_weights[i] *= fraction
    for word_index in range(len(rows.packed_codes)):
        _append_missing_values(task, rows.packed_codes[word_index])


@jit_helper
def _append_missing_values(task: NodeTask, values: Array) -> None:
    start = get_merged_row_start(task)
    if start != task.row_start:
        copy_array(values[task.row_start : task.row_end], values[start:])
        copy_array(
            values[task.missing_start : task.missing_end], values[start + task.row_end - task.row_start :]
        )


@jit_inline
def merge_missing_entries(task: NodeTask, entries: Array, scratch: Array) -> None:
    """Do for one presorted feature what ``append_missing_rows`` does for the rows."""
    own_entries = entries[task.row_start : task.row_end]
    missing_entries = entries[task.missing_start : task.missing_end]
    for i in range(len(missing_entries)):
        entry = missing_entries[i]
        scratch[i] = entry & ~ENTRY_INDEX_MASK | (entry + 2 * len(own_entries)) & ENTRY_INDEX_MASK
    merge_sorted(own_entries, scratch[: len(missing_entries)], entries[get_merged_row_start(task) :])
