"""The steps before and after FIND_SPLITS, for a node whose histograms were built outside the grower."""

import numpy as np

from glasstree.array_types import Array1D, Const
from glasstree.kernels.array_ops import copy_array
from glasstree.kernels.engine.buffers import (
    BIN_ROW_COUNT,
    BIN_WEIGHT,
    GrowerInputs,
    NodeBuffers,
    NodeTask,
    PartitionPlan,
    RowBuffers,
    ThreadBuffers,
    TreeBuffers,
)
from glasstree.kernels.engine.grower import (
    BUFFERS_FULL,
    PARTITION_ROWS,
    assign_branches,
    select_split,
    start_split_search,
)
from glasstree.kernels.engine.node_statistics import (
    RegressionStatistics,
    store_class_statistics,
    store_regression_statistics,
)
from glasstree.kernels.engine.task_queue import (
    initialize_node_record,
    push_children,
    update_required_capacity,
)
from glasstree.kernels.jit import jit_entry_point


@jit_entry_point
def initialize_node_from_statistics(
    task: NodeTask,
    row_count: int,
    class_weights: Const[Array1D[np.float64]],
    regression_statistics: RegressionStatistics,
    inputs: GrowerInputs,
    current: NodeBuffers,
    plan: PartitionPlan,
    scratch: ThreadBuffers,
    tree: TreeBuffers,
) -> int:
    """Make ``task`` the current node. Return FIND_SPLITS, INITIALIZE_NODE for a leaf, or BUFFERS_FULL.

    Classification reads ``class_weights``, and regression ``regression_statistics``.
    """
    parameters = inputs.parameters[0]
    counters = tree.counters[0]
    counters.pending_count = 0
    counters.node_count = max(counters.node_count, task.node_index + 1)
    if not update_required_capacity(parameters, tree):
        return BUFFERS_FULL
    plan.task[0] = task
    state = current.state[0]
    state.row_start = 0
    state.row_count = row_count
    current.totals[BIN_ROW_COUNT] = row_count
    node = tree.nodes[task.node_index]
    initialize_node_record(node, task, row_count)
    if parameters.class_count:
        node_class_weights = tree.class_weights[task.node_index]
        copy_array(class_weights, node_class_weights)
        is_impure = store_class_statistics(
            parameters, current, node, node_class_weights, scratch.scratch_integers
        )
    else:
        is_impure = store_regression_statistics(parameters, current, node, regression_statistics)
    return start_split_search(parameters, is_impure, current, task, node, tree)


@jit_entry_point
def select_split_from_histograms(
    inputs: GrowerInputs, rows: RowBuffers, current: NodeBuffers, plan: PartitionPlan, tree: TreeBuffers
) -> int:
    """Like ``select_split``, but also apply the split.

    After PARTITION_ROWS, ``plan.row_branches`` holds each bin's branch, and ``tree.pending_tasks`` the two
    children, with their node indices. Each bin of the selected feature acts as one row, so
    ``rows.row_indices`` and ``rows.packed_codes[0]`` must both count up from 0.
    """
    task = plan.task[0]
    step = select_split(inputs, current, task, tree)
    if step != PARTITION_ROWS:
        return step
    state = current.state[0]
    feature = inputs.features[task.split_feature]
    histogram = current.external_histograms[(feature.level_start + task.split_feature) * state.bin_width :]
    state.row_count = feature.level_count + 1
    for code in range(state.row_count):
        rows.weights[code] = histogram[code * state.bin_width + BIN_WEIGHT]
    assign_branches(inputs, rows, current, plan, tree)

    branches = plan.branches[:3]
    branches[0].row_count = branches[1].row_count = branches[2].row_count = 0
    for code in range(state.row_count):
        branch = int(plan.row_branches[code] == 1)  # An empty bin may have no branch.
        plan.row_branches[code] = branch
        branches[branch].row_count += int(histogram[code * state.bin_width + BIN_ROW_COUNT])
    push_children(state, task, feature.monotonic_direction, branches, 0, tree)
    counters = tree.counters[0]
    for branch in range(2):
        tree.pending_tasks[branch].node_index = counters.node_count
        counters.node_count += 1
    return PARTITION_ROWS
