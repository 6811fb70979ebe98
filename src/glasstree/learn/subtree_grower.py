"""Allocate the grower's buffers, and run its kernel on them."""

from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.engine import buffers, grower, histogram
from glasstree.kernels.engine.buffers import (
    BIN_SUMS,
    MAX_HISTOGRAM_BINS,
    UNASSIGNED,
    GrowerInputs,
    NodeBuffers,
    NodeTask,
    PartitionPlan,
    RowBuffers,
    ThreadBuffers,
    TreeBuffers,
    TreeCounters,
)
from glasstree.kernels.engine.partition import LOOKUP_BLOCK_SIZE
from glasstree.kernels.engine.refinement import MAX_REFINED_FRACTION
from glasstree.kernels.records import allocate_records, copy_record
from glasstree.learn.grower_config import UNLIMITED, GrowerConfig
from glasstree.learn.presort import PreparedFeatures

INITIAL_TASK_CAPACITY = 64
VALUES_PER_CODE_SUM = 3  # Searching one cached sum takes as long as adding up this many values.
NODE_RECORD_SIZE = 8  # Approximately, in 8-byte values.
EXTRA_LEVEL_COUNT = 3  # Beyond the levels: missing values, or the two branches of a numeric split and those.
MAX_INITIAL_NODE_BUFFER_SIZE = 2**17  # Bounds the size of the first node buffers. They grow on demand.


class Subtree(NamedTuple):
    """A node that is yet to be grown, and the buffers that hold its rows."""

    task: NodeTask
    rows: RowBuffers
    cached_sums: FloatArray | None = None

    @property
    def row_count(self) -> int:
        return int(buffers.count_task_rows(self.task))


class SubtreeGrower:
    """One thread's buffers. It grows subtrees of at most ``max_row_count`` rows into ``tree``."""

    rows: RowBuffers  # Those of the subtree that is being grown.

    def __init__(self, inputs: GrowerInputs, max_row_count: int, scratch: ThreadBuffers) -> None:
        parameters = inputs.parameters[0]
        class_count = parameters.class_count
        feature_count = len(inputs.features)
        total_level_count = int(inputs.features["level_count"].sum()) + 1
        node_capacity = INITIAL_TASK_CAPACITY + min(
            max_row_count // 2, MAX_INITIAL_NODE_BUFFER_SIZE // (NODE_RECORD_SIZE + class_count)
        )
        if parameters.is_best_first:  # The size is known, and resizing would copy every class's weights.
            node_capacity = INITIAL_TASK_CAPACITY + 2 * min(int(parameters.max_split_count), max_row_count)
        self._histogram_feature_count = int(np.count_nonzero(inputs.features["uses_histogram"]))
        code_count = int(inputs.features["level_count"] @ inputs.features["uses_histogram"]) + feature_count
        # Each slot is for a child with at most half of its parent's rows.
        slot_count = max_row_count.bit_length() + 1 if parameters.min_cached_rows < UNLIMITED else 0
        self.inputs = inputs
        self.scratch = scratch
        self.current = NodeBuffers(
            state=allocate_records(buffers.NodeState, 1),
            totals=np.zeros(BIN_SUMS + class_count + 1),
            class_row_weights=np.ones(class_count + 1),
            weighted_targets=np.empty(0 if class_count else max_row_count),
            compact_classes=np.empty(max_row_count, np.uint16),
            external_histograms=np.empty(0),
            cached_sums=np.empty(
                (slot_count, code_count * histogram.get_code_sum_width(class_count > 0, BIN_SUMS + 2, True))
            ),
            feature_order=np.zeros(feature_count, np.int64),
            splits=allocate_records(buffers.SplitInfo, feature_count),
            present_levels=np.empty(total_level_count, np.int32),
            level_branches=np.empty(total_level_count, np.int32),
        )
        self.plan = PartitionPlan(
            task=allocate_records(NodeTask, 1),
            row_ranks=np.empty(max_row_count, np.int32),
            row_branches=np.empty(max_row_count, np.int32),
            row_destinations=np.empty(max_row_count, np.uint32),
            row_swaps=np.empty((2, max_row_count + 1), np.uint32),
            branches=allocate_records(buffers.BranchInfo, parameters.max_level_count + EXTRA_LEVEL_COUNT),
        )
        spare_count = 2 * parameters.max_level_count
        self.tree = TreeBuffers(
            counters=allocate_records(TreeCounters, 1),
            pending_tasks=allocate_records(NodeTask, INITIAL_TASK_CAPACITY + spare_count, zeroed=False),
            task_heap=allocate_records(NodeTask, INITIAL_TASK_CAPACITY, zeroed=False),
            nodes=allocate_records(buffers.NodeRecord, node_capacity),
            class_weights=np.zeros((node_capacity, class_count)),
            conditions=allocate_records(buffers.ConditionRecord, node_capacity, zeroed=False),
            routes=allocate_records(buffers.RouteRecord, 2 * node_capacity + spare_count, zeroed=False),
        )
        self.counters = self.tree.counters[0]

    @classmethod
    def for_root(
        cls, features: PreparedFeatures, config: GrowerConfig, overwrite_features: bool
    ) -> SubtreeGrower:
        """Return a grower whose only task is the root. See ``PreparedFeatures.create_row_buffers``."""
        inputs = config.build_inputs(features)
        row_count = (
            features.table.row_count if config.weights is None else int(np.count_nonzero(config.weights))
        )
        task = allocate_records(NodeTask, 1)[0]
        task.row_end = task.free_start = row_count
        task.parent = task.node_index = task.split_feature = UNASSIGNED
        task.seed = config.seed
        task.min_value, task.max_value = -np.inf, np.inf
        root_grower = cls(inputs, row_count, allocate_thread_buffers(inputs, row_count))
        root_grower.start_subtree(
            Subtree(task, features.create_row_buffers(config.weights, overwrite_features))
        )
        return root_grower

    @property
    def next_task(self) -> NodeTask:
        return self.tree.pending_tasks[int(self.counters.pending_count) - 1]

    @property
    def next_row_count(self) -> int:
        return int(buffers.count_task_rows(self.next_task))

    def start_subtree(self, subtree: Subtree) -> None:
        self.tree.pending_tasks[0] = subtree.task
        self.counters.pending_count = 1
        self.rows = subtree.rows
        if subtree.cached_sums is not None:
            self.current.cached_sums[0] = subtree.cached_sums

    def set_external_histograms(self, histograms: Array) -> None:
        """Make FIND_SPLITS read ``histograms``, instead of building them from rows."""
        self.current = self.current._replace(external_histograms=histograms.ravel())

    def grow_nodes(self, max_row_count: int = UNLIMITED) -> int:
        """Process nodes until the kernel returns TREE_COMPLETE, NODE_TOO_LARGE or WORK_LIMIT_REACHED."""
        return self._run_kernel(grower.INITIALIZE_NODE, False, max_row_count, 0, 1, self.scratch)

    def estimate_shared_work(self, step: int) -> int:
        """Return about how many values ``step`` reads in parts that threads can share."""
        state = self.current.state[0]
        row_count, is_sorted = int(state.row_count), self.rows.is_sorted[:, state.row_start]
        sorted_count = len(self.rows.sorted_entries) - len(is_sorted) + int(np.count_nonzero(is_sorted))
        match step:
            case grower.FIND_SPLITS if state.is_refining:
                is_refined = self.current.splits["gain_bound"] >= state.refinement_gain
                return row_count * (int(np.count_nonzero(is_refined)) - 1)
            case grower.FIND_SPLITS if self.plan.task[0].is_cached:
                return row_count * sorted_count + VALUES_PER_CODE_SUM * int(self.current.cached_sums.shape[1])
            case grower.FIND_SPLITS | grower.FIND_SURROGATES:
                return row_count * len(self.inputs.features)
            case grower.PARTITION_FEATURES:
                moved_count = row_count if state.swap_count == UNASSIGNED else 2 * int(state.swap_count)
                return row_count * sorted_count + moved_count * len(self.rows.packed_codes)
            case grower.SUBTRACT_SUMS:
                return int(state.subtracted_count) * self._histogram_feature_count
        return 0

    def run_step(
        self, step: int, chunk_index: int = 0, chunk_count: int = 1, scratch: ThreadBuffers | None = None
    ) -> int:
        """Run one step, or one chunk of a per-feature step, and return the next step."""
        return self._run_kernel(step, True, UNLIMITED, chunk_index, chunk_count, scratch or self.scratch)

    def _run_kernel(
        self,
        step: int,
        single_step: bool,
        max_row_count: int,
        chunk_index: int,
        chunk_count: int,
        scratch: ThreadBuffers,
    ) -> int:
        while True:
            status = grower.run_grower_steps(
                step, single_step, max_row_count, chunk_index, chunk_count,
                self.inputs, self.rows, self.current, self.plan, scratch, self.tree,
            )  # fmt: skip
            if status != grower.BUFFERS_FULL:
                return status
            self.resize_buffers()

    def resize_buffers(self) -> None:
        """Enlarge the buffers to the sizes that the kernel asked for when it returned BUFFERS_FULL."""
        counters, tree = self.counters, self.tree
        self.tree = TreeBuffers(
            counters=tree.counters,
            pending_tasks=ensure_capacity(tree.pending_tasks, counters.required_pending_tasks),
            task_heap=ensure_capacity(tree.task_heap, counters.required_task_heap),
            nodes=ensure_capacity(tree.nodes, counters.required_nodes),
            class_weights=ensure_capacity(tree.class_weights, counters.required_nodes),
            conditions=ensure_capacity(tree.conditions, counters.required_conditions),
            routes=ensure_capacity(tree.routes, counters.required_routes),
        )
        self.rows = RowBuffers(
            *(ensure_capacity(array, counters.required_rows, axis=-1) for array in self.rows)
        )

    def pop_subtree(self) -> Subtree:
        """Remove the next task, for another thread to grow.

        Under fractional routing siblings share rows, so the subtree gets its own copy, with spare capacity.
        """
        task = copy_record(self.next_task)
        self.counters.pending_count -= 1
        cached_sums = self.current.cached_sums[task.cache_slot].copy() if task.is_cached else None
        subtree = Subtree(task, self.rows, cached_sums)
        task.is_subtree_root = True
        task.cache_slot = 0
        if self.inputs.parameters[0].missing_strategy != buffers.MISSING_FRACTIONAL:
            return subtree
        own_count = task.row_end - task.row_start
        row_count = subtree.row_count
        rows = RowBuffers(*(np.empty((*array.shape[:-1], 2 * row_count), array.dtype) for array in self.rows))
        for source, destination in zip(self.rows, rows, strict=True):
            destination[..., :own_count] = source[..., task.row_start : task.row_end]
            destination[..., own_count:row_count] = source[..., task.missing_start : task.missing_end]
        task.row_start = 0
        task.row_end = task.missing_start = own_count
        task.missing_end = task.free_start = row_count
        return subtree._replace(rows=rows)


def allocate_thread_buffers(inputs: GrowerInputs, row_count: int) -> ThreadBuffers:
    """Return scratch space for nodes of up to ``row_count`` rows. Pages that stay unused cost no memory."""
    parameters = inputs.parameters[0]
    level_count = int(parameters.max_level_count) + EXTRA_LEVEL_COUNT
    bin_width = BIN_SUMS + max(int(parameters.class_count), 2)  # No code sum is wider.
    code_count = min(level_count, MAX_HISTOGRAM_BINS + 1)
    refined_count = int(MAX_REFINED_FRACTION * row_count) + 1 if len(inputs.level_values) else 0
    bin_count = min(level_count, max(row_count, MAX_HISTOGRAM_BINS) + 1) + refined_count
    accumulator_size = min(row_count, buffers.ACCUMULATOR_COUNT * code_count * bin_width)
    link_count = 2 * row_count + 2 if parameters.criterion == buffers.ABSOLUTE_ERROR else 0
    return ThreadBuffers(
        bin_entries=np.empty(level_count + refined_count, np.int64),
        scratch_entries=np.empty(max(row_count + 1, 2 * level_count), np.int64),
        refined_entries=np.empty(refined_count, np.int64),
        code_sums=np.empty(code_count * bin_width),
        histogram=np.empty(max(bin_count * bin_width, accumulator_size)),
        scratch_integers=np.empty(max(LOOKUP_BLOCK_SIZE, level_count, bin_width, link_count), np.uint32),
        bins=np.empty((buffers.SCRATCH_BIN_COUNT, bin_width)),
        prefix_sums=np.empty((buffers.PREFIX_ROW_COUNT, row_count + 2)),
    )


def ensure_capacity[A: Array](array: A, required_size: int, axis: int = 0) -> A:
    """Return ``array``, or a zero-padded copy with twice ``required_size`` elements along ``axis``."""
    if required_size <= array.shape[axis]:
        return array
    shape = list(array.shape)
    shape[axis] = 2 * required_size
    resized = np.zeros(shape, array.dtype)
    resized[tuple(map(slice, array.shape))] = array
    return resized  # type: ignore[return-value]
