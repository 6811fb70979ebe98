"""The grower's queue of nodes: a stack for depth-first growth, and a heap for best-first growth."""

from glasstree.array_types import FloatArray
from glasstree.kernels.array_ops import fill_zeros
from glasstree.kernels.engine.buffers import (
    FIRST_SCRATCH_BIN,
    UNASSIGNED,
    BranchInfo,
    GrowerInputs,
    GrowerParameters,
    NodeBuffers,
    NodeRecord,
    NodeState,
    NodeTask,
    PartitionPlan,
    RowBuffers,
    ThreadBuffers,
    TreeBuffers,
)
from glasstree.kernels.engine.node_statistics import store_class_statistics
from glasstree.kernels.jit import jit_inline
from glasstree.kernels.records import RecordArray

# A mostly missing feature copies nearly every row into each branch, so the work grows exponentially with
# depth. Once one split would make this many copies, its branches of very low mean weight become leaves.
MIN_ROW_COPIES_FOR_CUTOFF = 250_000


@jit_inline
def update_required_capacity(parameters: GrowerParameters, tree: TreeBuffers) -> bool:
    """Record in ``tree.counters`` what one more node may need, and return whether the buffers have it."""
    counters = tree.counters[0]
    max_conditions = 1 + parameters.max_surrogate_count
    max_branches = parameters.max_level_count + 2
    counters.required_pending_tasks = counters.pending_count + max_branches
    counters.required_task_heap = counters.heap_size + 1
    counters.required_nodes = counters.node_count + max_branches + 1
    counters.required_conditions = counters.condition_count + max_conditions
    counters.required_routes = counters.route_count + max_conditions * max_branches
    return (
        counters.required_pending_tasks <= len(tree.pending_tasks)
        and counters.required_task_heap <= len(tree.task_heap)
        and counters.required_nodes <= len(tree.nodes)
        and counters.required_conditions <= len(tree.conditions)
        and counters.required_routes <= len(tree.routes)
    )


@jit_inline
def initialize_node_record(node: NodeRecord, task: NodeTask, row_count: int) -> None:
    node.parent = task.parent
    node.is_subtree_root = task.is_subtree_root
    node.branch = task.branch
    node.missing_branch = UNASSIGNED
    node.row_count = row_count


@jit_inline
def push_children(
    state: NodeState,
    task: NodeTask,
    monotonic_direction: int,
    branches: RecordArray[BranchInfo],
    largest_branch: int,
    tree: TreeBuffers,
) -> None:
    """Push a task per branch. The largest goes to the bottom, so that it is processed last."""
    counters = tree.counters[0]
    missing = branches[state.branch_count]
    known_weight = 0.0
    for branch in range(state.branch_count):
        known_weight += branches[branch].weight
    preceding_row_count = task.preceding_row_count
    for branch in range(state.branch_count):
        stack_index = counters.pending_count + (
            0 if branch == largest_branch else branch + (branch < largest_branch)
        )
        tree.pending_tasks[stack_index] = task
        child = tree.pending_tasks[stack_index]
        row_count = branches[branch].row_count
        child.row_start = state.row_start + branches[branch].start
        child.row_end = child.row_start + row_count
        child.missing_start = state.row_start + missing.start
        child.missing_end = child.missing_start + (missing.row_count if row_count else 0)
        child.missing_fraction = branches[branch].weight / known_weight
        child.free_start = max(task.free_start, state.row_start + state.row_count)
        child.parent = task.node_index
        child.is_subtree_root = False
        child.branch = branch
        child.depth = task.depth + 1
        child.seed = hash_seed(task.seed ^ hash_seed(branch + 1))
        child.preceding_row_count = preceding_row_count
        child.cache_slot = task.cache_slot + (branch != largest_branch)
        child.is_cached = state.subtracted_count > 0
        child.node_index = child.split_feature = UNASSIGNED
        preceding_row_count += row_count
        if monotonic_direction and (monotonic_direction > 0) == (branch == 0):
            child.max_value = state.value_midpoint
        elif monotonic_direction:
            child.min_value = state.value_midpoint
    counters.pending_count += state.branch_count


@jit_inline
def finalize_leaf_children(
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    plan: PartitionPlan,
    scratch: ThreadBuffers,
    tree: TreeBuffers,
) -> None:
    """Record the children just pushed that will be leaves, and pop them, without copying the missing rows."""
    parameters = inputs.parameters[0]
    state = current.state[0]
    counters = tree.counters[0]
    missing = plan.branches[state.branch_count]
    missing_start = state.row_start + missing.start
    missing_class_weights = scratch.bins[FIRST_SCRATCH_BIN, : parameters.class_count]
    fill_zeros(missing_class_weights)
    _add_class_weights(rows, missing_start, missing_start + missing.row_count, missing_class_weights)
    missing.weight = 0.0
    for class_weight in missing_class_weights:
        missing.weight += class_weight
    copy_count = 0
    for branch in plan.branches[: state.branch_count]:
        copy_count += missing.row_count if branch.row_count else 0
    is_expensive = copy_count >= MIN_ROW_COPIES_FOR_CUTOFF

    counters.pending_count -= state.branch_count
    for stack_index in range(counters.pending_count, counters.pending_count + state.branch_count):
        child = tree.pending_tasks[stack_index]
        branch = plan.branches[child.branch]
        row_count = branch.row_count + missing.row_count
        weight = branch.weight + child.missing_fraction * missing.weight
        is_leaf = (
            child.depth >= parameters.max_depth
            or weight < parameters.min_split_weight
            or (is_expensive and weight < parameters.min_mean_row_weight * row_count)
        )
        if not (is_leaf and branch.row_count):
            tree.pending_tasks[counters.pending_count] = child
            counters.pending_count += 1
            continue
        node = tree.nodes[counters.node_count]
        class_weights = tree.class_weights[counters.node_count]
        counters.node_count += 1
        for k in range(len(class_weights)):
            class_weights[k] = child.missing_fraction * missing_class_weights[k]
        _add_class_weights(rows, child.row_start, child.row_end, class_weights)
        store_class_statistics(parameters, current, node, class_weights, scratch.scratch_integers)
        initialize_node_record(node, child, row_count)
        node.impurity = state.weighted_impurity / node.weight
        counters.finished_weight += node.weight


@jit_inline
def _add_class_weights(rows: RowBuffers, start: int, end: int, out: FloatArray) -> None:
    for i in range(start, end):
        out[int(rows.targets[i])] += rows.weights[i]


@jit_inline
def hash_seed(seed: int) -> int:
    """Return 32 well-mixed bits."""
    for _ in range(2):
        seed = ((seed ^ seed >> 16) & 0xFFFFFFFF) * 0x45D9F3B & 0xFFFFFFFF
    return seed ^ seed >> 16


@jit_inline
def push_to_heap(tree: TreeBuffers, task: NodeTask) -> None:
    counters = tree.counters[0]
    counters.heap_size += 1
    _restore_heap(tree.task_heap[: counters.heap_size], counters.heap_size - 1, task)


@jit_inline
def move_heap_top_to_stack(tree: TreeBuffers) -> None:
    counters = tree.counters[0]
    tree.pending_tasks[counters.pending_count] = tree.task_heap[0]
    counters.pending_count += 1
    counters.heap_size -= 1
    _restore_heap(tree.task_heap[: counters.heap_size], 0, tree.task_heap[counters.heap_size])


@jit_inline
def _restore_heap(heap: RecordArray[NodeTask], index: int, task: NodeTask) -> None:
    """Insert ``task`` into ``heap``, whose element ``index`` is vacant."""
    while index > 0 and _has_higher_priority(task, heap[(index - 1) >> 1]):
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    while 2 * index + 1 < len(heap):
        child = 2 * index + 1
        if child + 1 < len(heap) and _has_higher_priority(heap[child + 1], heap[child]):
            child += 1
        if not _has_higher_priority(heap[child], task):
            break
        heap[index] = heap[child]
        index = child
    if len(heap):
        heap[index] = task


@jit_inline
def _has_higher_priority(task: NodeTask, other: NodeTask) -> bool:
    """Return whether ``task`` has the higher gain or, with an equal one, is further left in the tree."""
    return (task.priority, other.preceding_row_count) > (other.priority, task.preceding_row_count)
