"""The grower's constants, records and buffers. docs/architecture.md has a diagram of them.

A node owns one contiguous range of ``RowBuffers``, the same range in every array. A row's *local index* is
its offset in that range. Each feature is stored in one of two ways.

A *presorted* feature lists the node's rows in order of value, missing values last, as 64-bit *entries*::

    | rank of the value, or category code : 32 | local index : 31 | is the second class : 1 |

A *histogram* feature has few distinct values. It stores a code per row, packed with other features' codes
into 64-bit *words* so that they are partitioned together. Each node sums its rows into a *bin* per code::

    | row count | weight | sum, sum, ... |

The sums are the weights of the classes present in the node or, in regression, one weighted target sum.
Any vector with this layout, such as a node's totals or one side of a split, is called a bin too.
Non-empty bins are listed as entries too, with the bin's index in place of the local index.

A *coarse* feature is a histogram feature whose codes stand for ranges of values. Its histogram shows which
ranges can contain the best threshold, and ``refinement.py`` sorts only the rows in those. Where those are
many, it sorts the whole node, and the feature is presorted in that subtree.
"""

from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, Array1D, Array2D, Const
from glasstree.kernels.jit import jit_inline
from glasstree.kernels.records import Int32, RecordArray

# Criteria.
GINI, ENTROPY, HELLINGER, SQUARED_ERROR, POISSON, ABSOLUTE_ERROR = range(6)
# Missing-value strategies: the better branch, surrogate splits, or a fraction in every branch.
MISSING_LEARNED, MISSING_SURROGATE, MISSING_FRACTIONAL = range(3)
# Split kinds.
NUMERIC_THRESHOLD, CATEGORY_SUBSET, ONE_VS_REST, MULTIWAY_CATEGORY, MULTIWAY_BINS = range(5)
# The fields of a bin. The sums start at BIN_SUMS.
BIN_ROW_COUNT, BIN_WEIGHT, BIN_SUMS = range(3)
# The rows of ``ThreadBuffers.bins``.
KNOWN_TOTALS_BIN, SIDE_BIN, FIRST_SCRATCH_BIN, SECOND_SCRATCH_BIN = range(4)
SCRATCH_BIN_COUNT = 4
# The rows of ``ThreadBuffers.prefix_sums``. Row k is computed from the left end and row k + 1 from the right.
# The binary scan, the refinement and the partition use some of them as scratch space.
PREFIX_IMPURITIES, PREFIX_WEIGHTS, PREFIX_MEDIANS = 0, 2, 4
PREFIX_ROW_COUNT = 6

MISSING_RANK = 2**31 - 1
UNLISTED_CODE = 2**31 - 1  # The code of a route that is not for one level or bin.
ENTRY_INDEX_MASK = 2**32 - 2
MAX_HISTOGRAM_BINS = 8191  # Distinct values of a histogram feature. The next code means a missing value.
ACCUMULATOR_COUNT = 4  # Copies of the code sums, so that a run of equal codes does not wait on one counter.
MAX_EMPTY_BRANCHES = 100  # Above this, the absent levels of a multiway split share one branch.
UNASSIGNED = -1


class GrowerParameters:
    """``GrowerConfig`` documents the fields that come from it."""

    criterion: int
    missing_strategy: int
    class_count: int  # 0 in regression.
    max_level_count: int  # Of any feature.
    max_depth: int
    max_split_count: int
    max_feature_count: int
    max_surrogate_count: int
    min_split_rows: int
    min_leaf_rows: int
    min_split_weight: float
    min_leaf_weight: float
    min_mean_row_weight: float
    min_side_fraction: float
    min_gain: float
    min_gain_per_weight: float
    comparison_tolerance: float
    level_penalty_bits: float
    min_cached_rows: int  # A smaller node keeps no code sums for its children.
    is_best_first: bool
    uses_gain_ratio: bool
    uses_mdl_penalty: bool
    uses_average_gain_filter: bool
    scores_every_feature: bool
    has_per_class_weights: bool
    has_unit_weights: bool


class FeatureInfo:
    split_kind: int
    uses_histogram: bool
    is_coarse: bool
    is_in_average_gain: bool  # Whether it counts toward C4.5's average gain.
    word_index: int  # Its row in ``packed_codes``.
    sorted_index: int  # Its row in ``sorted_entries``, unless it is a histogram feature that is not coarse.
    code_shift: int  # Its code is ``word >> code_shift & code_mask``.
    code_mask: int
    coarse_index: int  # Its row in ``is_sorted``.
    level_count: int  # Categories, bins or distinct values; 0 for a presorted numeric feature.
    level_start: int  # Its offset in ``present_levels``, ``level_branches`` and ``level_values``.
    code_start: int  # The number of codes that the earlier histogram features have.
    monotonic_direction: int  # -1, 0 or 1.


class NodeTask:
    """A node that is waiting to be processed."""

    row_start: int
    row_end: int
    missing_start: int  # The parent's rows with a missing value, under fractional routing.
    missing_end: int
    missing_fraction: float  # They join this node with this fraction of their weight.
    free_start: int  # The row buffers are unused from here on.
    parent: int
    is_subtree_root: bool  # If true, ``parent`` is a node of the main thread's ``TreeBuffers``.
    branch: int
    depth: int
    seed: int  # Depends only on the node's path, so that pruning one subtree does not change the others.
    preceding_row_count: int  # In earlier branches. Breaks ties in best-first growth.
    min_value: float  # Bounds on the prediction, from monotonic constraints.
    max_value: float
    node_index: int  # UNASSIGNED until the node is first initialized.
    split_feature: int  # UNASSIGNED until its split is selected.
    priority: int  # The quantized gain of that split.
    cache_slot: int  # Its row in ``cached_sums``. Only its descendants use the later rows.
    is_cached: bool  # Whether that row holds this node's code sums.
    cache_offset: float  # In regression, the ``target_offset`` and ``weighted_impurity`` of the ancestor
    cache_impurity: float  # whose code sums these were derived from.


class SplitInfo:
    """One feature's best split of the current node."""

    gain: float  # The decrease in weighted impurity, or NO_GAIN.
    penalty: float  # Subtracted from the gain when features are compared.
    rank_below: int  # The ranks on each side of the threshold or, in scan order, of a subset split.
    rank_above: int
    gain_bound: float  # Of a coarse feature: no threshold gains more.
    value_below: float  # Of a coarse feature: the values on each side of the threshold.
    value_above: float  # Its ranks are then the codes of these values.
    missing_branch: int
    present_level_count: int
    threshold_count: int  # The number of valid thresholds, for the MDL penalty.
    split_information: float
    value_midpoint: float  # Between the two children's predictions.
    agreement: float  # Of a surrogate split; 0 if the feature has none.
    is_flipped: bool  # A surrogate split whose low values take the second branch.


class BranchInfo:
    """The rows of the current node that take one branch."""

    start: int  # A local index.
    row_count: int
    weight: float


class NodeState:
    """The node that is being processed."""

    row_start: int
    row_count: int
    bin_width: int
    target_offset: float  # Subtracted from the target, so that sums keep their precision.
    weighted_impurity: float
    gain_tolerance: float
    best_score: float  # The highest penalized gain of any feature so far.
    search_start: int  # The next FIND_SPLITS step searches ``feature_order[search_start:search_end]``.
    search_end: int
    is_refining: bool  # FIND_SPLITS is visiting the coarse features again, for thresholds inside their bins
    refinement_gain: float  # that can gain this much.
    fills_cache: bool  # FIND_SPLITS stores its code sums in the task's slot.
    value_midpoint: float  # Of the selected split.
    branch_count: int
    swap_count: int  # The pairs in ``row_swaps``, or UNASSIGNED if the rows move to ``row_destinations``.
    subtracted_count: int  # The rows at the node's end that SUBTRACT_SUMS takes out of its code sums.


class TreeCounters:
    """How much of each array in ``TreeBuffers`` is in use, and how much the next node may need."""

    pending_count: int
    heap_size: int
    node_count: int
    condition_count: int
    route_count: int
    split_count: int
    finished_weight: float  # The weight that has reached a leaf, for progress reports.
    required_pending_tasks: int
    required_task_heap: int
    required_nodes: int
    required_conditions: int
    required_routes: int
    required_rows: int


class NodeRecord:
    parent: int
    is_subtree_root: bool  # As in ``NodeTask``.
    branch: int
    missing_branch: int
    row_count: int
    weight: float
    impurity: float
    gain: float
    target_std: float
    value: float  # The prediction or, with two classes, the probability of the second.


class ConditionRecord:
    node: int
    feature: int
    agreement: float
    row_below: int  # A numeric threshold lies between the values in these table rows. Otherwise UNASSIGNED.
    row_above: int
    route_start: int
    route_end: int


class RouteRecord:
    """One case of a condition: the values that take one branch."""

    code: Int32  # A level or bin; UNLISTED_CODE for a numeric interval, and for all other levels.
    branch: Int32


class GrowerInputs(NamedTuple):
    """Read-only during growth."""

    parameters: RecordArray[GrowerParameters]  # One element.
    features: RecordArray[FeatureInfo]
    coarse_values: Const[Array2D[np.float64]]  # [features, table rows]. Only coarse features' rows are read.
    level_values: Const[Array1D[np.float64]]  # For each coarse feature, a bin's only value, or else NaN.


class RowBuffers(NamedTuple):
    """The rows, grouped by node."""

    row_indices: Array1D[np.uint32]  # [capacity]: table rows.
    targets: Array1D[np.float64]  # [capacity]: class indices, or the regression target.
    weights: Array1D[np.float64]  # [capacity]
    packed_codes: Array2D[np.int64]  # [words per row, capacity]
    sorted_entries: Array2D[np.int64]  # [presorted features and then coarse features, capacity]
    is_sorted: Array2D[np.bool_]  # [coarse features, capacity]: at a node's start, if it has sorted entries.


class NodeBuffers(NamedTuple):
    """The current node's statistics and splits. Threads that search its features share them."""

    state: RecordArray[NodeState]  # One element.
    totals: Array1D[np.float64]  # The bin of all its rows.
    class_row_weights: Array1D[np.float64]  # By sum in a bin: one row's weight, or 1 if rows differ.
    weighted_targets: Array1D[np.float64]  # In regression, by local index: weight * (target - target_offset).
    compact_classes: Array1D[np.uint16]  # By local index: which sum in a bin is the row's class.
    external_histograms: Const[Array1D[np.float64]]  # Every feature's bins if built elsewhere, or empty.
    cached_sums: Array2D[np.float64]  # [slots, code sums of all features]. See ``histogram.py``.
    feature_order: Array1D[np.int64]  # [features]
    splits: RecordArray[SplitInfo]  # By feature.
    present_levels: Array1D[np.int32]  # For each feature, the levels that have rows, ascending.
    level_branches: Array1D[np.int32]  # For each feature, the branch of each level.


class PartitionPlan(NamedTuple):
    """Where the current node's rows go."""

    task: RecordArray[NodeTask]  # One element: the current node.
    row_ranks: Array1D[np.int32]  # By local index: the ranks of the feature that is being applied.
    row_branches: Array1D[np.int32]  # By local index.
    row_destinations: Array1D[np.uint32]  # By local index: new index << 1 | is outside the largest branch.
    row_swaps: Array2D[np.uint32]  # [2, pairs]: the local indices that exchange rows in a two-way partition.
    branches: RecordArray[BranchInfo]  # The one after the last branch holds the fractionally routed rows.


class ThreadBuffers(NamedTuple):
    """One thread's scratch space. Nothing in it outlives a step."""

    bin_entries: Array1D[np.int64]  # The non-empty bins, in scan order.
    scratch_entries: Array1D[np.int64]
    refined_entries: Array1D[np.int64]
    code_sums: Array1D[np.float64]
    histogram: Array1D[np.float64]
    scratch_integers: Array1D[np.uint32]
    bins: Array2D[np.float64]  # [SCRATCH_BIN_COUNT, bin width]
    prefix_sums: Array2D[np.float64]  # [PREFIX_ROW_COUNT, rows + 2]


class TreeBuffers(NamedTuple):
    """One thread's finished nodes, and its queue of unfinished ones."""

    counters: RecordArray[TreeCounters]  # One element.
    pending_tasks: RecordArray[NodeTask]  # A stack.
    task_heap: RecordArray[NodeTask]  # In best-first growth: the nodes whose split is known, by priority.
    nodes: RecordArray[NodeRecord]
    class_weights: Array2D[np.float64]  # [nodes, classes]
    conditions: RecordArray[ConditionRecord]
    routes: RecordArray[RouteRecord]


@jit_inline
def get_rank(entry: int) -> int:
    return entry >> 32


@jit_inline
def get_index(entry: int) -> int:
    return (entry & ENTRY_INDEX_MASK) >> 1


@jit_inline
def is_multiway(split_kind: int) -> bool:
    return split_kind in (MULTIWAY_CATEGORY, MULTIWAY_BINS)


@jit_inline
def has_fractional_rows(task: NodeTask) -> bool:
    return task.missing_end > task.missing_start


@jit_inline
def count_task_rows(task: NodeTask) -> int:
    return task.row_end - task.row_start + task.missing_end - task.missing_start


@jit_inline
def get_merged_row_start(task: NodeTask) -> int:
    """Return where the task's rows start once the missing rows have joined them.

    They are copied to free space, unless the missing rows directly follow them.
    """
    is_copied = has_fractional_rows(task) and task.row_end != task.missing_start
    return task.free_start if is_copied else task.row_start


@jit_inline
def has_sorted_entries(feature: FeatureInfo, rows: RowBuffers, row_start: int) -> bool:
    """Return whether the node at ``row_start`` reads the feature from ``sorted_entries``."""
    return not feature.uses_histogram or (
        feature.is_coarse and rows.is_sorted[feature.coarse_index, row_start]
    )


@jit_inline
def is_constant(sorted_entries: Array) -> bool:
    """Return whether the entries have fewer than two distinct ranks."""
    count = len(sorted_entries)
    return count == 0 or get_rank(sorted_entries[0]) == get_rank(sorted_entries[count - 1])


@jit_inline
def count_known_values(sorted_entries: Array) -> int:
    """Return the number of entries before the missing values."""
    high = len(sorted_entries)
    low = 0 if get_rank(sorted_entries[high - 1]) == MISSING_RANK else high
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if get_rank(sorted_entries[middle]) == MISSING_RANK else (middle + 1, high)
    return low
