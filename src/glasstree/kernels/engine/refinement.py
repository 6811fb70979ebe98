"""Find a coarse feature's exact threshold, by sorting only the bins that can contain the best split.

FIND_SPLITS first scores the boundaries between bins, and bounds the gain inside each bin. It then visits the
features whose bound reaches the best boundary of any feature. Their bins that reach it are *marked*, in the
lowest bit of their entries, and are replaced with one bin per distinct value.
"""

import math

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.array_ops import MAX_FLOAT, compute_sort_key, copy_array, fill_zeros, sort_keys
from glasstree.kernels.engine.buffers import (
    BIN_ROW_COUNT,
    BIN_WEIGHT,
    MISSING_RANK,
    UNASSIGNED,
    FeatureInfo,
    GrowerInputs,
    NodeBuffers,
    NodeState,
    NodeTask,
    RowBuffers,
    SplitInfo,
    ThreadBuffers,
    count_known_values,
    get_index,
    get_rank,
)
from glasstree.kernels.engine.criteria import NO_GAIN, SplitContext, build_split_context, compute_binary_gain
from glasstree.kernels.engine.histogram import (
    CODE_SQUARE_SUM,
    CODE_TARGET_SUM,
    build_histogram_from_sorted,
    get_bin,
)
from glasstree.kernels.engine.presort import rank_sorted_keys
from glasstree.kernels.jit import jit_helper, jit_inline, to_unsigned
from glasstree.kernels.records import RecordArray

# The rows of ``ThreadBuffers.prefix_sums`` that hold each refined row's value, and each bin's value and code.
ROW_VALUES, BIN_VALUES, BIN_CODES = range(3)
LOWEST_RANK, RANK_BELOW, RANK_ABOVE, HIGHEST_RANK = range(4)
MAX_REFINED_FRACTION = 0.4  # Of a node's rows. Beyond it, sorting all of them once for the subtree is faster.
MIN_SPARSE_STRIDE = 50  # The mean distance between refined rows at which a branch beats a branchless copy.
BOUND_TOLERANCE_FACTOR = 3  # More than a scan's, so that both bins beside any split it accepts are marked.


@jit_inline
def start_refinement(state: NodeState, splits: RecordArray[SplitInfo]) -> bool:
    """Set the gain that a coarse feature's bin must be able to reach, and return whether any does."""
    best_score, max_bound = 0.0, NO_GAIN
    for split in splits:  # Unlike ``state.best_score``, this does not depend on the threads' timing.
        best_score = max(best_score, split.gain - split.penalty)
        max_bound = max(max_bound, split.gain_bound)
    state.best_score = best_score
    state.refinement_gain = _get_min_bound(state)
    return max_bound >= state.refinement_gain


@jit_inline
def prepare_coarse_feature(
    feature_index: int,
    task: NodeTask,
    bin_count: int,
    code_sums: FloatArray,
    code_sum_width: int,
    compact_classes: Array,
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    scratch: ThreadBuffers,
) -> int:
    """Bound the feature's gain, refine its bins if the node is at that stage, and return the bins to scan.

    Returns 0 if the feature cannot win, or if it has been sorted instead. A ``bin_count`` of 0 asks for that.
    """
    feature, state, split = inputs.features[feature_index], current.state[0], current.splits[feature_index]
    start, end, bin_width = state.row_start, state.row_start + state.row_count, state.bin_width
    level_values = inputs.level_values[feature.level_start :]
    refined_row_count = state.row_count
    if bin_count:
        context = build_split_context(inputs.parameters[0], state, task, feature, current.totals[:bin_width])
        bin_entries = scratch.bin_entries[:bin_count]
        min_gain = state.refinement_gain if state.is_refining else _get_min_bound(state)
        split.gain = NO_GAIN
        split.gain_bound = _bound_bin_gains(
            context, bin_entries, scratch.histogram, bin_width, code_sums, code_sum_width, min_gain,
            state.is_refining,
        )  # fmt: skip
        if not state.is_refining:
            return 0 if split.gain_bound == NO_GAIN else bin_count
        is_refined = scratch.scratch_integers[: feature.level_count + 1]
        refined_row_count = _select_refined_codes(
            bin_entries, scratch.histogram, bin_width, level_values, is_refined
        )

    sorts_node = refined_row_count > MAX_REFINED_FRACTION * state.row_count
    refined_row_count = state.row_count if sorts_node else refined_row_count
    row_entries = (
        rows.sorted_entries[feature.sorted_index, start:end] if sorts_node else scratch.refined_entries
    )
    if refined_row_count:
        _sort_refined_rows(
            feature, rows.packed_codes[feature.word_index, start:end], rows.row_indices[start:end],
            inputs.coarse_values[feature_index], compact_classes, refined_row_count, scratch, row_entries,
        )  # fmt: skip
    if sorts_node:
        rows.is_sorted[feature.coarse_index, start] = True
        return 0
    return _split_refined_bins(
        bin_count, bin_width, row_entries, level_values, rows.weights[start:end], current.weighted_targets,
        compact_classes, scratch,
    )  # fmt: skip


@jit_inline
def _get_min_bound(state: NodeState) -> float:
    return max(state.best_score, 0.0) - BOUND_TOLERANCE_FACTOR * state.gain_tolerance


@jit_helper
def _bound_bin_gains(
    context: SplitContext,
    bin_entries: Array,
    histogram: FloatArray,
    bin_width: int,
    code_sums: FloatArray,
    code_sum_width: int,
    min_gain: float,
    marks_bins: bool,
) -> float:
    """Return a bound on the gain of any threshold, or NO_GAIN if none can gain ``min_gain``.

    With ``marks_bins``, mark the bins in which, or beside which, a threshold may gain ``min_gain``.
    """
    max_bound = NO_GAIN
    known_count = count_known_values(bin_entries)
    has_missing = known_count < len(bin_entries)
    for is_missing_right in range(1 + has_missing):
        row_count = weight = target_sum = 0.0  # Of the rows to the right of the bin.
        if is_missing_right:
            missing_bin = get_bin(histogram, bin_width, get_index(bin_entries[known_count]))
            row_count, weight = missing_bin[BIN_ROW_COUNT], missing_bin[BIN_WEIGHT]
            target_sum = missing_bin[bin_width - 1]
        for index in range(known_count - 1, -1, -1):
            entry = bin_entries[to_unsigned(index)]
            current_bin = get_bin(histogram, bin_width, get_index(entry))
            bin_weight, bin_sum = current_bin[BIN_WEIGHT], current_bin[to_unsigned(bin_width - 1)]
            if context.is_classification:
                bound = _bound_class_gain(context, weight, target_sum, bin_weight, bin_sum, min_gain)
            else:
                offset = get_rank(entry) * code_sum_width
                square_sum = code_sums[to_unsigned(offset + CODE_SQUARE_SUM)]
                bin_error = square_sum - code_sums[to_unsigned(offset + CODE_TARGET_SUM)] ** 2 / bin_weight
                bin_error = max(bin_error, 0.0) + context.tolerance
                bound = _bound_squared_error_gain(
                    context, weight, target_sum, bin_weight, bin_sum, bin_error, min_gain
                )
            next_row_count = row_count + current_bin[BIN_ROW_COUNT]
            if (
                bound >= min_gain
                and min(next_row_count, context.row_count - row_count) >= context.min_side_rows
                and min(weight + bin_weight, context.weight - weight) >= context.min_side_weight
            ):
                max_bound = max(max_bound, bound)
                if marks_bins:
                    bin_entries[index] |= 1
                else:
                    min_gain = max_bound
            row_count, weight, target_sum = next_row_count, weight + bin_weight, target_sum + bin_sum
    return max_bound


@jit_inline
def _get_min_weight_product(context: SplitContext, side_weight: float, bin_weight: float) -> float:
    """Return the least product of the two sides' weights, as a threshold moves through a bin."""
    larger_weight = side_weight + bin_weight
    return min(side_weight * (context.weight - side_weight), larger_weight * (context.weight - larger_weight))


@jit_inline
def _bound_class_gain(
    context: SplitContext,
    weight: float,
    target_sum: float,
    bin_weight: float,
    bin_sum: float,
    min_gain: float,
) -> float:
    """Bound the gain of a side that takes any part of a bin. Below ``min_gain``, this may return NO_GAIN.

    Gain is convex in the two class weights, so it is highest where the side takes all or none of each class.
    """
    mean = context.target_mean
    centered_sum = target_sum - weight * mean
    max_distance = max(centered_sum + bin_sum * (1 - mean), (bin_weight - bin_sum) * mean - centered_sum)
    min_product = _get_min_weight_product(context, weight, bin_weight)
    if max_distance * max_distance * context.gain_bound_scale < min_gain * min_product:
        return NO_GAIN
    bound = NO_GAIN
    for corner in range(4):
        added_sum = bin_sum * (corner & 1)
        added_weight = added_sum + (bin_weight - bin_sum) * (corner >> 1)
        bound = max(bound, compute_binary_gain(context, weight + added_weight, target_sum + added_sum))
    return bound


@jit_inline
def _bound_squared_error_gain(
    context: SplitContext,
    weight: float,
    target_sum: float,
    bin_weight: float,
    bin_sum: float,
    bin_error: float,
    min_gain: float,
) -> float:
    """Like ``_bound_class_gain``, for a bin whose rows have the squared error ``bin_error``."""
    centered_sum = target_sum - weight * context.target_mean
    centered_bin_sum = bin_sum - bin_weight * context.target_mean
    # By the Cauchy-Schwarz inequality, the sum of any part of the bin is this close to its share of the
    # whole.
    max_deviation = math.sqrt(bin_weight * bin_error) / 2
    max_distance = max(abs(centered_sum), abs(centered_sum + centered_bin_sum)) + max_deviation
    numerator = max_distance * max_distance * context.gain_bound_scale
    min_product = _get_min_weight_product(context, weight, bin_weight)
    if numerator < min_gain * min_product:
        return NO_GAIN
    # No threshold gains more than separating both sides of the bin and each of its rows. This is the tighter
    # bound for the outermost bins.
    bound = bin_error + centered_bin_sum**2 / bin_weight
    other_weight = context.weight - weight - bin_weight
    bound += centered_sum**2 / weight if weight > 0 else 0.0
    bound += (centered_sum + centered_bin_sum) ** 2 / other_weight if other_weight > 0 else 0.0
    return min(bound, numerator / min_product) if min_product > 0 else bound


@jit_inline
def _select_refined_codes(
    bin_entries: Array, histogram: FloatArray, bin_width: int, level_values: FloatArray, is_refined: Array
) -> int:
    """Overwrite ``is_refined``, by code, for the marked bins of several values. Return their row count."""
    fill_zeros(is_refined)
    row_count = 0.0
    for entry in bin_entries:
        if entry & 1 and math.isnan(level_values[get_rank(entry)]):
            is_refined[get_rank(entry)] = 1
            row_count += histogram[get_index(entry) * bin_width + BIN_ROW_COUNT]
    return int(row_count)


@jit_helper
def _split_refined_bins(
    bin_count: int,
    bin_width: int,
    row_entries: Array,
    level_values: FloatArray,
    weights: FloatArray,
    weighted_targets: FloatArray,
    compact_classes: Array,
    scratch: ThreadBuffers,
) -> int:
    """Replace each refined bin of ``scratch.bin_entries`` with a bin per value. Return the new bin count.

    ``row_entries`` comes from ``_sort_refined_rows``. A bin's rank becomes its index in the list, and also in
    the BIN_VALUES and BIN_CODES rows of ``scratch.prefix_sums``.
    """
    bin_entries, histogram, is_refined = (
        scratch.bin_entries[:bin_count],
        scratch.histogram,
        scratch.scratch_integers,
    )
    row_values, bin_values = scratch.prefix_sums[ROW_VALUES], scratch.prefix_sums[BIN_VALUES]
    bin_codes = scratch.prefix_sums[BIN_CODES]
    out = scratch.scratch_entries
    count = row_start = 0
    next_bin = bin_count  # New bins are appended to the histogram.
    for entry in bin_entries:
        code = get_rank(entry)
        if code == MISSING_RANK or not is_refined[code]:
            out[count] = (MISSING_RANK if code == MISSING_RANK else count) << 32 | get_index(entry) << 1
            bin_values[count] = math.nan if code == MISSING_RANK else level_values[code]
            bin_codes[count] = code
            count += 1
            continue
        row_end = row_start + int(histogram[get_index(entry) * bin_width + BIN_ROW_COUNT])
        value_count = build_histogram_from_sorted(
            row_entries[row_start:row_end], weights, weighted_targets, compact_classes, bin_width,
            histogram[next_bin * bin_width :], out[count:],
        )  # fmt: skip
        for _ in range(value_count):
            out[to_unsigned(count)] = count << 32 | next_bin << 1
            bin_values[to_unsigned(count)] = row_values[get_index(row_entries[to_unsigned(row_start)])]
            bin_codes[to_unsigned(count)] = code
            row_start += int(histogram[to_unsigned(next_bin * bin_width + BIN_ROW_COUNT)])
            count += 1
            next_bin += 1
    copy_array(out[:count], scratch.bin_entries)
    return count


@jit_helper
def _sort_refined_rows(
    feature: FeatureInfo,
    words: Array,
    row_indices: Array,
    table_values: FloatArray,
    compact_classes: Array,
    row_count: int,
    scratch: ThreadBuffers,
    out: Array,
) -> None:
    """Write to ``out`` the sorted entries of all rows, or of the ``row_count`` whose code is refined.

    Their values are left in the ROW_VALUES row of ``scratch.prefix_sums``, by local index.
    """
    is_refined, row_values = scratch.scratch_integers, scratch.prefix_sums[ROW_VALUES]
    shift, mask = feature.code_shift, feature.code_mask
    keys = out[:row_count]
    if row_count == len(words):
        for i in range(row_count):
            keys[i] = i
    elif row_count * MIN_SPARSE_STRIDE < len(words):  # The CPU predicts this branch.
        count = 0
        for i in range(len(words)):
            if is_refined[to_unsigned(words[i] >> shift & mask)]:
                keys[to_unsigned(count)] = i
                count += 1
    else:
        count = 0
        for i in range(len(words)):
            out[to_unsigned(count)] = i
            count += int(is_refined[to_unsigned(words[i] >> shift & mask)])
    low_bit_count = 1
    while len(words) >> low_bit_count - 1:
        low_bit_count += 1
    for key in keys:  # In a loop of their own, the cache misses overlap.
        row_values[to_unsigned(key)] = table_values[row_indices[to_unsigned(key)]]
    for i in range(row_count):
        index = to_unsigned(keys[i])
        is_second_class = len(compact_classes) > 0 and compact_classes[index] == 1
        leading_bits = compute_sort_key(row_values[index]) >> low_bit_count << low_bit_count
        keys[i] = leading_bits | keys[i] << 1 | is_second_class
    sort_keys(keys, scratch.scratch_entries)
    rank_sorted_keys(keys, row_values, low_bit_count, False, False, scratch.scratch_entries)


@jit_inline
def store_refined_threshold(split: SplitInfo, prefix_sums: FloatArray) -> None:
    """Replace the ranks that ``_split_refined_bins`` assigned with their values and codes."""
    bin_values, bin_codes = prefix_sums[BIN_VALUES], prefix_sums[BIN_CODES]
    split.value_below, split.rank_below = bin_values[split.rank_below], int(bin_codes[split.rank_below])
    split.value_above = math.nan
    if split.rank_above != MISSING_RANK:
        split.value_above, split.rank_above = bin_values[split.rank_above], int(bin_codes[split.rank_above])


@jit_inline
def rank_coarse_rows(
    feature: FeatureInfo,
    split: SplitInfo,
    words: Array,
    row_indices: Array,
    table_values: FloatArray,
    level_values: FloatArray,
    rank_by_code: Array,
    out: Array,
) -> None:
    """Give each row one of four ranks: below, at and above the values on the two sides of the threshold."""
    value_below, value_above = max(split.value_below, -MAX_FLOAT), split.value_above
    for code in range(feature.level_count):
        rank_by_code[code] = LOWEST_RANK if code < split.rank_below else HIGHEST_RANK
        if code == split.rank_below or code == split.rank_above:
            value = level_values[code]
            rank_by_code[code] = (
                UNASSIGNED if math.isnan(value) else _rank_value(value, value_below, value_above)
            )
    shift, mask, missing_code = feature.code_shift, feature.code_mask, feature.level_count
    for i in range(len(words)):
        code = words[i] >> shift & mask
        rank = int(rank_by_code[to_unsigned(code)])
        rank = MISSING_RANK if code == missing_code else rank
        if rank == UNASSIGNED:
            rank = _rank_value(table_values[row_indices[i]], value_below, value_above)
        out[i] = rank


@jit_inline
def _rank_value(value: float, value_below: float, value_above: float) -> int:
    return int(max(value, -MAX_FLOAT) >= value_below) + int(value >= value_above) + int(value > value_above)
