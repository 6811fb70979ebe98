"""The grower's state machine. One thread runs it in a loop, or Python runs it one step at a time."""

from glasstree.kernels.array_ops import compute_sort_key
from glasstree.kernels.engine.branch_assignment import record_and_apply_split, sum_branch_weights
from glasstree.kernels.engine.buffers import (
    ABSOLUTE_ERROR,
    BIN_ROW_COUNT,
    MISSING_FRACTIONAL,
    MISSING_SURROGATE,
    PREFIX_WEIGHTS,
    UNASSIGNED,
    GrowerInputs,
    GrowerParameters,
    NodeBuffers,
    NodeRecord,
    NodeTask,
    PartitionPlan,
    RowBuffers,
    ThreadBuffers,
    TreeBuffers,
    count_task_rows,
    get_merged_row_start,
    has_fractional_rows,
    has_sorted_entries,
)
from glasstree.kernels.engine.criteria import NO_GAIN
from glasstree.kernels.engine.node_statistics import compute_class_statistics, compute_regression_statistics
from glasstree.kernels.engine.partition import (
    append_missing_rows,
    compute_branch_offsets,
    convert_swaps_to_destinations,
    merge_missing_entries,
    move_rows,
    partition_sorted_feature,
    plan_stable_moves,
    plan_swaps,
)
from glasstree.kernels.engine.refinement import start_refinement
from glasstree.kernels.engine.splitter import find_feature_split, select_best_feature
from glasstree.kernels.engine.subtraction import plan_cache_use, store_subtracted_targets, subtract_code_sums
from glasstree.kernels.engine.surrogates import (
    AGREEMENT_TOLERANCE,
    find_surrogate_split,
    select_best_surrogate,
)
from glasstree.kernels.engine.task_queue import (
    finalize_leaf_children,
    hash_seed,
    initialize_node_record,
    move_heap_top_to_stack,
    push_children,
    push_to_heap,
    update_required_capacity,
)
from glasstree.kernels.jit import jit_entry_point, jit_inline

# The steps of one node. Functions return the next step, so INITIALIZE_NODE means "go on to the next node".
INITIALIZE_NODE, FIND_SPLITS, SELECT_SPLIT, FIND_SURROGATES = range(4)
PARTITION_ROWS, PARTITION_FEATURES, SUBTRACT_SUMS = range(4, 7)

# Status codes that return control to Python, instead of initializing the next node. They differ from every
# step, because a single step returns either.
TREE_COMPLETE = 7
NODE_TOO_LARGE = 8  # The next node has more than ``max_row_count`` rows.
BUFFERS_FULL = 9  # Resize the buffers to the ``required_*`` counters, then resume.
WORK_LIMIT_REACHED = 10  # Lets Python handle signals and report progress; then resume.

MAX_VALUES_PER_CALL = 50_000_000
PERFECT_SPLIT_TOLERANCE = 1e-3  # Of the gain tolerance, so that no later feature can beat a perfect split.
NODE_OVERHEAD_ROWS = 8  # The fixed cost of a node, measured in rows.
GAIN_QUANTUM_ULPS = 2**16  # Best-first growth rounds gains to this, so that rounding errors break no tie.


@jit_entry_point
def run_grower_steps(
    step: int,
    single_step: bool,
    max_row_count: int,
    chunk_index: int,
    chunk_count: int,
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    plan: PartitionPlan,
    scratch: ThreadBuffers,
    tree: TreeBuffers,
) -> int:
    """Run from ``step`` and return a status code or, with ``single_step``, the next step.

    A per-feature step covers every ``chunk_count``-th feature, starting from ``chunk_index``.
    """
    parameters = inputs.parameters[0]
    features = inputs.features
    state = current.state[0]
    task = plan.task[0]
    processed_value_count = 0
    while True:
        start, end = state.row_start, state.row_start + state.row_count
        if step == INITIALIZE_NODE:
            if processed_value_count >= MAX_VALUES_PER_CALL:
                return WORK_LIMIT_REACHED
            status = _check_next_task(parameters, max_row_count, len(rows.row_indices), tree)
            if status != INITIALIZE_NODE:
                return status
            step = _initialize_node(inputs, rows, current, plan, scratch, tree)
            processed_value_count += (state.row_count + NODE_OVERHEAD_ROWS) * len(features)

        elif step == FIND_SPLITS:
            may_stop_early = parameters.max_feature_count == len(features) and not (
                parameters.scores_every_feature or state.fills_cache
            )
            for i in range(state.search_start + chunk_index, state.search_end, chunk_count):
                feature_index = int(current.feature_order[i])
                feature = features[feature_index]
                split = current.splits[feature_index]
                if state.is_refining and split.gain_bound < state.refinement_gain:
                    continue
                if has_fractional_rows(task) and not feature.uses_histogram:
                    merge_missing_entries(
                        task, rows.sorted_entries[feature.sorted_index], scratch.scratch_entries
                    )
                find_feature_split(feature_index, task, inputs, rows, current, scratch)
                is_perfect = (
                    split.gain - split.penalty
                    >= state.weighted_impurity - PERFECT_SPLIT_TOLERANCE * state.gain_tolerance
                )
                if is_perfect and may_stop_early:  # Later features can only tie, and would lose the tie.
                    break
            step = SELECT_SPLIT

        elif step == SELECT_SPLIT:
            step = select_split(inputs, current, task, tree)
            if step == PARTITION_ROWS:
                assign_branches(inputs, rows, current, plan, tree)
                step = FIND_SURROGATES if parameters.max_surrogate_count else PARTITION_ROWS

        elif step == FIND_SURROGATES:
            for feature_index in range(chunk_index, len(features), chunk_count):
                feature = features[feature_index]
                if feature_index == task.split_feature:
                    current.splits[feature_index].agreement = 0.0
                    continue
                find_surrogate_split(
                    feature,
                    rows.sorted_entries[feature.sorted_index, start:end],
                    rows.weights[start:end],
                    plan.row_branches,
                    plan.branches,
                    current.splits[feature_index],
                    current.present_levels[feature.level_start :],
                    current.level_branches[feature.level_start :],
                )
            step = PARTITION_ROWS

        elif step == PARTITION_ROWS:
            step = _partition_node(inputs, rows, current, plan, scratch, tree)

        elif step == PARTITION_FEATURES:
            branches = plan.branches[: state.branch_count + 1]
            first_coarse_index = len(rows.sorted_entries) - len(rows.is_sorted)
            largest_count = branches[state.branch_count].start
            for i in range(chunk_index, len(rows.sorted_entries), chunk_count):
                if i >= first_coarse_index:
                    if not rows.is_sorted[i - first_coarse_index, start]:
                        continue
                    rows.is_sorted[i - first_coarse_index, start + largest_count] = True
                partition_sorted_feature(
                    rows.sorted_entries[i, start:end], plan.row_branches, branches,
                    state.swap_count != UNASSIGNED, largest_count, plan.row_destinations,
                    scratch.scratch_integers, scratch.scratch_entries,
                )  # fmt: skip
            # In reverse chunk order, so that the remainders of the two loops go to different threads.
            for i in range(chunk_count - 1 - chunk_index, len(rows.packed_codes), chunk_count):
                words = rows.packed_codes[i, start:end]
                move_rows(
                    words, plan.row_swaps, state.swap_count, plan.row_destinations, scratch.scratch_entries
                )
            step = SUBTRACT_SUMS if state.subtracted_count else INITIALIZE_NODE

        else:  # SUBTRACT_SUMS
            for feature_index in range(chunk_index, len(features), chunk_count):
                if not has_sorted_entries(features[feature_index], rows, start):
                    subtract_code_sums(parameters, features[feature_index], task, rows, current, scratch)
            step = INITIALIZE_NODE

        if single_step:
            return step


@jit_inline
def _check_next_task(
    parameters: GrowerParameters, max_row_count: int, row_capacity: int, tree: TreeBuffers
) -> int:
    """Return INITIALIZE_NODE if the top of the stack can be processed, or else a status code."""
    counters = tree.counters[0]
    if not counters.pending_count:
        if not counters.heap_size or counters.split_count == parameters.max_split_count:
            return TREE_COMPLETE
        move_heap_top_to_stack(tree)
    task = tree.pending_tasks[counters.pending_count - 1]
    if count_task_rows(task) > max_row_count:
        return NODE_TOO_LARGE
    counters.required_rows = get_merged_row_start(task) + count_task_rows(task)
    has_capacity = update_required_capacity(parameters, tree) and counters.required_rows <= row_capacity
    return INITIALIZE_NODE if has_capacity else BUFFERS_FULL


@jit_inline
def _initialize_node(
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    plan: PartitionPlan,
    scratch: ThreadBuffers,
    tree: TreeBuffers,
) -> int:
    """Pop the next task, record its node and its statistics, and return the next step."""
    parameters = inputs.parameters[0]
    counters = tree.counters[0]
    state = current.state[0]
    counters.pending_count -= 1
    plan.task[0] = tree.pending_tasks[counters.pending_count]
    task = plan.task[0]
    state.row_start = get_merged_row_start(task)
    state.row_count = count_task_rows(task)
    if has_fractional_rows(task):
        append_missing_rows(task, rows)
    if task.node_index == UNASSIGNED:
        task.node_index = counters.node_count
        counters.node_count += 1
    node = tree.nodes[task.node_index]
    initialize_node_record(node, task, state.row_count)
    if not state.row_count:
        return INITIALIZE_NODE

    row_end = state.row_start + state.row_count
    targets, weights = rows.targets[state.row_start : row_end], rows.weights[state.row_start : row_end]
    current.totals[BIN_ROW_COUNT] = state.row_count
    if parameters.class_count:
        class_weights = tree.class_weights[task.node_index]
        is_impure = compute_class_statistics(
            parameters, targets, weights, current, node, class_weights, scratch.scratch_integers
        )
    else:
        is_impure = compute_regression_statistics(parameters, targets, weights, current, node)
    return start_split_search(parameters, is_impure, current, task, node, tree)


@jit_inline
def start_split_search(
    parameters: GrowerParameters,
    is_impure: bool,
    current: NodeBuffers,
    task: NodeTask,
    node: NodeRecord,
    tree: TreeBuffers,
) -> int:
    """Return INITIALIZE_NODE if a stopping rule applies. Otherwise sample features and return FIND_SPLITS."""
    state = current.state[0]
    counters = tree.counters[0]
    node.impurity = state.weighted_impurity / node.weight
    node.value = min(max(node.value, task.min_value), task.max_value)
    if not (
        is_impure
        and may_split(parameters, task.depth, state.row_count)
        and node.weight >= parameters.min_split_weight
        and counters.split_count != parameters.max_split_count
    ):
        counters.finished_weight += node.weight
        return INITIALIZE_NODE

    plan_cache_use(parameters, state, task)
    state.best_score = NO_GAIN
    state.search_start, state.search_end = 0, parameters.max_feature_count
    feature_order = current.feature_order
    seed = task.seed
    for feature_index in range(len(feature_order)):  # An inside-out Fisher-Yates shuffle, or the identity.
        current.splits[feature_index].gain = current.splits[feature_index].gain_bound = NO_GAIN
        current.splits[feature_index].is_flipped = False
        swap_index = feature_index
        if parameters.max_feature_count < len(feature_order):
            seed = hash_seed(seed + 1)
            swap_index = seed * (feature_index + 1) >> 32
        feature_order[feature_index] = feature_order[swap_index]
        feature_order[swap_index] = feature_index
    if task.split_feature != UNASSIGNED:  # The node has come from the heap: recompute only its known split.
        feature_order[0] = task.split_feature
        state.search_end = 1
    return FIND_SPLITS


@jit_inline
def may_split(parameters: GrowerParameters, depth: int, row_count: int) -> bool:
    return depth < parameters.max_depth and row_count >= parameters.min_split_rows


@jit_inline
def select_split(inputs: GrowerInputs, current: NodeBuffers, task: NodeTask, tree: TreeBuffers) -> int:
    """Return PARTITION_ROWS if the node splits now, on ``task.split_feature``.

    Otherwise return FIND_SPLITS to refine the coarse features or to try one more feature, or INITIALIZE_NODE
    if the node has become a leaf or has been pushed to the heap.
    """
    parameters = inputs.parameters[0]
    state = current.state[0]
    counters = tree.counters[0]
    node = tree.nodes[task.node_index]
    task.is_cached |= state.fills_cache
    state.fills_cache = False
    has_coarse_features = len(inputs.level_values) > 0
    state.is_refining = (
        has_coarse_features and not state.is_refining and start_refinement(state, current.splits)
    )
    if state.is_refining:
        return FIND_SPLITS
    feature_index = select_best_feature(
        parameters, inputs.features, current.splits, node.weight, state.gain_tolerance
    )
    if feature_index == UNASSIGNED and state.search_end < len(current.feature_order):
        state.search_start, state.search_end = state.search_end, state.search_end + 1
        return FIND_SPLITS
    min_gain = max(parameters.min_gain, parameters.min_gain_per_weight * node.weight)
    if feature_index == UNASSIGNED or current.splits[feature_index].gain < min_gain:
        counters.finished_weight += node.weight
        return INITIALIZE_NODE

    split = current.splits[feature_index]
    is_from_heap = task.split_feature != UNASSIGNED
    task.split_feature = feature_index
    task.priority = (compute_sort_key(split.gain) + GAIN_QUANTUM_ULPS // 2) // GAIN_QUANTUM_ULPS
    if parameters.is_best_first and not is_from_heap:
        push_to_heap(tree, task)
        return INITIALIZE_NODE
    counters.split_count += 1
    node.gain = split.gain
    state.value_midpoint = split.value_midpoint
    return PARTITION_ROWS


@jit_inline
def assign_branches(
    inputs: GrowerInputs, rows: RowBuffers, current: NodeBuffers, plan: PartitionPlan, tree: TreeBuffers
) -> None:
    """Apply the primary split to the rows, and choose the node's branch for missing values."""
    state = current.state[0]
    task = plan.task[0]
    row_branches = plan.row_branches[: state.row_count]
    for i in range(len(row_branches)):
        row_branches[i] = UNASSIGNED
    state.branch_count = record_and_apply_split(task.split_feature, 1.0, inputs, rows, current, plan, tree)
    branches = plan.branches[: state.branch_count + 1]
    weights = rows.weights[state.row_start : state.row_start + state.row_count]
    sum_branch_weights(row_branches, weights, inputs.parameters[0].has_unit_weights, branches)
    if inputs.parameters[0].missing_strategy != MISSING_FRACTIONAL:
        heavier_branch = int(branches[1].weight >= branches[0].weight * (1 - AGREEMENT_TOLERANCE))
        learned_branch = current.splits[task.split_feature].missing_branch
        tree.nodes[task.node_index].missing_branch = (
            heavier_branch if learned_branch == UNASSIGNED else learned_branch
        )


@jit_inline
def _partition_node(
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    plan: PartitionPlan,
    scratch: ThreadBuffers,
    tree: TreeBuffers,
) -> int:
    """Apply any surrogate splits, partition the rows, push the children, and return the next step."""
    parameters = inputs.parameters[0]
    state = current.state[0]
    task = plan.task[0]
    start, end = state.row_start, state.row_start + state.row_count
    weights = rows.weights[start:end]
    row_branches = plan.row_branches[: state.row_count]
    branches = plan.branches[: state.branch_count + 1]
    for _ in range(parameters.max_surrogate_count):
        feature_index = select_best_surrogate(current.splits)
        if feature_index == UNASSIGNED:
            break
        surrogate = current.splits[feature_index]
        record_and_apply_split(feature_index, surrogate.agreement, inputs, rows, current, plan, tree)
        surrogate.agreement = 0.0
    if parameters.missing_strategy == MISSING_SURROGATE:
        for i in range(state.row_count):
            if row_branches[i] == UNASSIGNED:
                row_branches[i] = tree.nodes[task.node_index].missing_branch
        sum_branch_weights(row_branches, weights, parameters.has_unit_weights, branches)

    largest_branch, nonempty_count = compute_branch_offsets(branches)
    largest_count, missing_count = branches[largest_branch].row_count, branches[state.branch_count].row_count
    # If every child will be a leaf, no feature is read again.
    has_split_child = may_split(parameters, task.depth + 1, largest_count + missing_count)
    swaps, destinations = plan.row_swaps, plan.row_destinations[: state.row_count]
    swap_count = UNASSIGNED
    if nonempty_count == 2 and parameters.criterion != ABSOLUTE_ERROR:  # Medians need the rows' order.
        swap_count = plan_swaps(row_branches, largest_branch, largest_count, swaps)
        if has_split_child and _has_any_sorted_entries(rows, start):
            convert_swaps_to_destinations(swaps, swap_count, largest_count, destinations)
    else:
        plan_stable_moves(row_branches, branches, scratch.scratch_integers, destinations)
    state.swap_count = swap_count
    targets, scratch_floats = rows.targets[start:end], scratch.prefix_sums[PREFIX_WEIGHTS]
    move_rows(rows.row_indices[start:end], swaps, swap_count, destinations, scratch.scratch_entries)
    move_rows(targets, swaps, swap_count, destinations, scratch_floats)
    if not parameters.has_unit_weights:
        move_rows(weights, swaps, swap_count, destinations, scratch_floats)

    subtracts = task.is_cached and has_split_child and largest_count >= parameters.min_cached_rows
    state.subtracted_count = state.row_count - largest_count if subtracts and nonempty_count == 2 else 0
    if state.subtracted_count:
        store_subtracted_targets(targets[largest_count:], task.cache_offset, current)
    monotonic_direction = inputs.features[task.split_feature].monotonic_direction
    push_children(state, task, monotonic_direction, branches, largest_branch, tree)
    if missing_count:
        finalize_leaf_children(inputs, rows, current, plan, scratch, tree)
    return PARTITION_FEATURES if has_split_child else INITIALIZE_NODE


@jit_inline
def _has_any_sorted_entries(rows: RowBuffers, row_start: int) -> bool:
    has_entries = len(rows.sorted_entries) > len(rows.is_sorted)
    for i in range(len(rows.is_sorted)):
        has_entries |= rows.is_sorted[i, row_start]
    return has_entries
