"""Find each feature's best split of the current node, and select the best feature."""

import math

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.array_ops import add_scaled, copy_array
from glasstree.kernels.engine.buffers import (
    ABSOLUTE_ERROR,
    BIN_ROW_COUNT,
    BIN_SUMS,
    BIN_WEIGHT,
    CATEGORY_SUBSET,
    KNOWN_TOTALS_BIN,
    MISSING_LEARNED,
    MISSING_RANK,
    NUMERIC_THRESHOLD,
    ONE_VS_REST,
    SIDE_BIN,
    UNASSIGNED,
    FeatureInfo,
    GrowerInputs,
    GrowerParameters,
    NodeBuffers,
    NodeTask,
    RowBuffers,
    SplitInfo,
    ThreadBuffers,
    count_known_values,
    get_index,
    get_rank,
    has_sorted_entries,
    is_constant,
    is_multiway,
)
from glasstree.kernels.engine.categorical import order_levels
from glasstree.kernels.engine.criteria import (
    NO_GAIN,
    SplitCandidate,
    SplitContext,
    build_split_context,
    compute_gain_per_bit,
    compute_xlogx,
)
from glasstree.kernels.engine.histogram import (
    build_histogram,
    build_histogram_from_sorted,
    compute_multiway_gain,
    compute_subset_gain_bound,
    get_bin,
    get_cached_sums,
    get_code_sum_width,
    has_constant_code,
    list_nonempty_bins,
    scan_histogram,
    sort_codes,
)
from glasstree.kernels.engine.refinement import prepare_coarse_feature, store_refined_threshold
from glasstree.kernels.engine.sorted_scan import scan_sorted_binary, scan_sorted_two_pass
from glasstree.kernels.jit import jit_helper, jit_inline
from glasstree.kernels.records import RecordArray

MAX_BIN_TO_ROW_RATIO = 3  # In a node with more, sorting its rows is faster than visiting every bin.
AVERAGE_GAIN_TOLERANCE = 1e-3  # J48 accepts a gain this far below the average gain.


@jit_inline
def find_feature_split(
    feature_index: int,
    task: NodeTask,
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    scratch: ThreadBuffers,
) -> None:
    """Fill in ``current.splits[feature_index]``, unless the feature has no valid split that could win.

    This function obtains the feature's values in ascending order: as row entries, as the entries of a
    histogram's bins, or both. A categorical feature always needs the histogram.
    """
    parameters = inputs.parameters[0]
    feature = inputs.features[feature_index]
    state = current.state[0]
    start, end = state.row_start, state.row_start + state.row_count
    bin_width = state.bin_width
    weights = rows.weights[start:end]
    compact_classes = current.compact_classes[: state.row_count if parameters.class_count else 0]

    row_entries = scratch.scratch_entries[:0]
    bin_count = 0
    if len(current.external_histograms):
        offset = (feature.level_start + feature_index) * bin_width  # Each feature also has a bin for missing.
        size = (feature.level_count + 1) * bin_width
        copy_array(current.external_histograms[offset : offset + size], scratch.histogram)
        bin_count = list_nonempty_bins(scratch.histogram, feature.level_count, bin_width, scratch.bin_entries)
    elif not has_sorted_entries(feature, rows, start):
        words = rows.packed_codes[feature.word_index, start:end]
        uses_cache = task.is_cached or state.fills_cache
        if not (uses_cache or feature.is_coarse) and has_constant_code(feature, words):
            return
        width = get_code_sum_width(parameters.class_count > 0, bin_width, parameters.has_per_class_weights)
        code_sums = scratch.code_sums[: (feature.level_count + 1) * width]
        if uses_cache:
            code_sums = get_cached_sums(current.cached_sums, task.cache_slot, feature, width)
        is_small = feature.level_count > MAX_BIN_TO_ROW_RATIO * state.row_count
        if not is_small or (uses_cache and not feature.is_coarse):
            bin_count = build_histogram(
                parameters, feature, task, words, weights, compact_classes, code_sums, width, current, scratch
            )
        if feature.is_coarse:
            bin_count = prepare_coarse_feature(
                feature_index,
                task,
                bin_count,
                code_sums,
                width,
                compact_classes,
                inputs,
                rows,
                current,
                scratch,
            )
        elif not bin_count:
            row_entries = scratch.scratch_entries[state.row_count : 2 * state.row_count]
            sort_codes(feature, words, compact_classes, row_entries, scratch.scratch_entries)
    if has_sorted_entries(feature, rows, start):
        row_entries = rows.sorted_entries[feature.sorted_index, start:end]

    if not bin_count:
        if is_constant(row_entries):
            return
        if feature.split_kind != NUMERIC_THRESHOLD:
            bin_count = build_histogram_from_sorted(
                row_entries, weights, current.weighted_targets, compact_classes, bin_width, scratch.histogram,
                scratch.bin_entries,
            )  # fmt: skip
    split = current.splits[feature_index]
    class_row_weights = current.class_row_weights[: (bin_width - BIN_SUMS) * parameters.has_per_class_weights]
    _score_feature(
        parameters, feature, task, split, row_entries, scratch.bin_entries[:bin_count], weights,
        compact_classes, class_row_weights, current, scratch,
    )  # fmt: skip
    if state.is_refining and bin_count and split.gain != NO_GAIN:
        store_refined_threshold(split, scratch.prefix_sums)


@jit_inline
def _score_feature(
    parameters: GrowerParameters,
    feature: FeatureInfo,
    task: NodeTask,
    split: SplitInfo,
    row_entries: Array,
    bin_entries: Array,
    weights: FloatArray,
    compact_classes: Array,
    class_row_weights: FloatArray,
    current: NodeBuffers,
    scratch: ThreadBuffers,
) -> None:
    """Overwrite ``split`` with the best split of ``bin_entries`` or, without those, of ``row_entries``."""
    state = current.state[0]
    bin_width = state.bin_width
    histogram = scratch.histogram
    is_histogram = len(bin_entries) > 0
    entries = bin_entries if is_histogram else row_entries
    known_count = count_known_values(entries)
    totals = scratch.bins[KNOWN_TOTALS_BIN, :bin_width]
    copy_array(current.totals[:bin_width], totals)
    if parameters.missing_strategy != MISSING_LEARNED:  # Only the rows that have a value score the feature.
        _subtract_missing_rows(
            entries[known_count:],
            is_histogram,
            weights,
            current.weighted_targets,
            compact_classes,
            histogram,
            totals,
        )
        entries = entries[:known_count]
    if is_constant(entries) or totals[BIN_WEIGHT] <= 0:
        return

    context = build_split_context(parameters, state, task, feature, totals)
    missing_weight = current.totals[BIN_WEIGHT] - context.weight
    split.present_level_count = known_count
    split.missing_branch = UNASSIGNED
    split.penalty = 0.0
    if parameters.level_penalty_bits > 0 and feature.split_kind == CATEGORY_SUBSET:
        penalty_bits = parameters.level_penalty_bits * (len(entries) - 2)
        split.penalty = penalty_bits * compute_gain_per_bit(context, bin_width)
    min_gain = 0.0 if parameters.scores_every_feature else max(state.best_score + split.penalty, 0.0)
    min_gain -= 2 * context.tolerance

    is_categorical = feature.split_kind != NUMERIC_THRESHOLD
    if is_categorical:
        if (
            not is_multiway(feature.split_kind)
            and parameters.criterion != ABSOLUTE_ERROR
            and compute_subset_gain_bound(context, entries, histogram, bin_width) < min_gain
        ):
            return
        for i in range(known_count):
            current.present_levels[feature.level_start + i] = get_rank(entries[i])
        if is_multiway(feature.split_kind):
            _score_multiway_split(context, entries, histogram, bin_width, missing_weight, split)
            return
        is_one_vs_rest = feature.split_kind == ONE_VS_REST
        order_levels(
            context, entries, is_one_vs_rest, histogram, totals, scratch.bins, scratch.scratch_entries
        )
    scan_entries = entries
    if is_histogram and parameters.criterion == ABSOLUTE_ERROR:  # Medians cannot be computed from sums.
        row_count = _group_rows_by_level(
            entries, row_entries, histogram, bin_width, scratch.scratch_integers, scratch.scratch_entries
        )
        scan_entries = scratch.scratch_entries[:row_count]
        is_histogram = False

    missing_count = 0 if is_categorical else len(entries) - known_count
    best = _scan_entries(
        parameters, context, feature.split_kind, split, scan_entries, is_histogram, missing_count, min_gain,
        weights, current.weighted_targets, compact_classes, class_row_weights, totals, scratch,
    )  # fmt: skip
    if best.gain == NO_GAIN:
        return
    if is_categorical:
        _record_level_branches(entries, split, current.level_branches[feature.level_start :])
    if parameters.scores_every_feature:
        side_terms = compute_xlogx(best.side_weight) + compute_xlogx(context.weight - best.side_weight)
        node_terms = compute_xlogx(context.weight + missing_weight) - compute_xlogx(missing_weight)
        split.split_information = node_terms - side_terms
    split.gain = max(best.gain, 0.0)
    split.value_midpoint = best.value_midpoint + state.target_offset
    # Threads may race here. That is harmless, since either value is a score that some feature has reached.
    state.best_score = max(state.best_score, split.gain - split.penalty)


@jit_inline
def _scan_entries(
    parameters: GrowerParameters,
    context: SplitContext,
    split_kind: int,
    split: SplitInfo,
    entries: Array,
    is_histogram: bool,
    missing_count: int,
    min_gain: float,
    weights: FloatArray,
    weighted_targets: FloatArray,
    compact_classes: Array,
    class_row_weights: FloatArray,
    totals: FloatArray,
    scratch: ThreadBuffers,
) -> SplitCandidate:
    """Return the best split of ``entries``, and record its ranks and missing branch in ``split``.

    The last ``missing_count`` entries are missing values. They are tried on the right, then on the left.
    """
    best = SplitCandidate(NO_GAIN, 0, 0.0, 0.0)
    for is_missing_left in range(2 if missing_count else 1):
        if is_missing_left:
            known_count = len(entries) - missing_count
            copy_array(entries[known_count:], scratch.scratch_entries)
            copy_array(entries[:known_count], scratch.scratch_entries[missing_count:])
            entries = scratch.scratch_entries[: len(entries)]
        min_index = 1 + missing_count if is_missing_left else 1
        if is_histogram:
            max_index = 1 if split_kind == ONE_VS_REST else len(entries) - 1
            side = scratch.bins[SIDE_BIN, : len(totals)]
            candidate, split.threshold_count = scan_histogram(
                context, entries, min_index, max_index, min_gain, scratch.histogram, totals, side
            )
        else:
            min_index = max(min_index, _count_min_side_rows(context, entries, False, weights))
            max_index = len(entries) - _count_min_side_rows(context, entries, True, weights)
            if parameters.scores_every_feature:
                split.threshold_count = _count_thresholds(entries, min_index, max_index)
                if parameters.uses_mdl_penalty:
                    min_gain = max(min_gain, math.log2(max(split.threshold_count, 1)) - context.tolerance)
            if parameters.class_count > 2 or parameters.criterion == ABSOLUTE_ERROR:
                candidate = scan_sorted_two_pass(
                    context, entries, min_index, max_index, min_gain, weights, weighted_targets,
                    compact_classes, scratch.bins, scratch.prefix_sums, scratch.scratch_integers,
                )  # fmt: skip
            else:
                candidate = scan_sorted_binary(
                    context, entries, min_index, max_index, min_gain, weights, weighted_targets,
                    class_row_weights, scratch.prefix_sums,
                )  # fmt: skip
        if candidate.gain == NO_GAIN:
            continue
        rank_below = get_rank(entries[candidate.split_index - 1])
        wins_tie = candidate.gain >= best.gain - context.tolerance and rank_below < split.rank_below
        if candidate.gain > best.gain + context.tolerance or wins_tie:
            best = candidate
            split.rank_below = rank_below
            split.rank_above = get_rank(entries[candidate.split_index])
            split.missing_branch = int(not is_missing_left) if missing_count else UNASSIGNED
            min_gain = max(min_gain, candidate.gain - 2 * context.tolerance)
    return best


@jit_inline
def _subtract_missing_rows(
    missing_entries: Array,
    is_histogram: bool,
    weights: FloatArray,
    weighted_targets: FloatArray,
    compact_classes: Array,
    histogram: FloatArray,
    totals: FloatArray,
) -> None:
    for entry in missing_entries:
        index = get_index(entry)
        if is_histogram:
            add_scaled(totals, get_bin(histogram, len(totals), index), -1.0)
        else:
            totals[BIN_ROW_COUNT] -= 1
            totals[BIN_WEIGHT] -= weights[index]
            if len(compact_classes):
                totals[BIN_SUMS + compact_classes[index]] -= weights[index]
            else:
                totals[BIN_SUMS] -= weighted_targets[index]


@jit_inline
def _count_min_side_rows(context: SplitContext, entries: Array, from_end: bool, weights: FloatArray) -> int:
    """Return how many rows from one end of ``entries`` are needed to meet the leaf minimums."""
    count = 0
    weight = 0.0
    while weight < context.min_side_weight and count < len(entries):
        weight += weights[get_index(entries[len(entries) - 1 - count if from_end else count])]
        count += 1
    return max(count, context.min_side_rows)


@jit_inline
def _count_thresholds(entries: Array, min_index: int, max_index: int) -> int:
    entries_below, entries_above = entries[min_index - 1 :], entries[min_index : max_index + 1]
    count = 0
    for i in range(len(entries_above)):
        count += get_rank(entries_below[i]) != get_rank(entries_above[i])
    return count


@jit_inline
def _group_rows_by_level(
    bin_entries: Array,
    row_entries: Array,
    histogram: FloatArray,
    bin_width: int,
    bin_starts: Array,
    out: Array,
) -> int:
    """Copy the row entries of each bin to ``out``, in the order of ``bin_entries``. Return their number."""
    row_count = 0
    for bin_index in range(len(bin_entries)):
        bin_starts[bin_index] = row_count
        row_count += int(histogram[bin_index * bin_width + BIN_ROW_COUNT])
    row_count = 0
    for entry in bin_entries:
        start = int(bin_starts[get_index(entry)])
        bin_row_count = int(histogram[get_index(entry) * bin_width + BIN_ROW_COUNT])
        copy_array(row_entries[start : start + bin_row_count], out[row_count:])
        row_count += bin_row_count
    return row_count


@jit_inline
def _record_level_branches(bin_entries: Array, split: SplitInfo, level_branches: Array) -> None:
    """Assign the levels before ``split.rank_above`` to branch 0, and the others to branch 1."""
    branch = 0
    for entry in bin_entries:
        branch |= get_rank(entry) == split.rank_above
        if get_rank(entry) == MISSING_RANK:
            split.missing_branch = branch
        else:
            level_branches[get_rank(entry)] = branch


@jit_inline
def _score_multiway_split(
    context: SplitContext,
    bin_entries: Array,
    histogram: FloatArray,
    bin_width: int,
    missing_weight: float,
    split: SplitInfo,
) -> None:
    """Score one branch per level, which is valid if at least two branches have the minimum weight."""
    heavy_branch_count = 0
    split_information = compute_xlogx(context.weight + missing_weight) - compute_xlogx(missing_weight)
    for entry in bin_entries:
        weight = histogram[get_index(entry) * bin_width + BIN_WEIGHT]
        heavy_branch_count += weight >= context.min_side_weight
        split_information -= compute_xlogx(weight)
    if heavy_branch_count >= 2:
        split.gain = max(compute_multiway_gain(context, bin_entries, histogram, bin_width), 0.0)
        split.split_information = split_information
        split.threshold_count = 1


@jit_helper
def select_best_feature(
    parameters: GrowerParameters,
    features: RecordArray[FeatureInfo],
    splits: RecordArray[SplitInfo],
    node_weight: float,
    gain_tolerance: float,
) -> int:
    """Return the first feature whose score is within tolerance of the best, or UNASSIGNED."""
    tolerance = parameters.comparison_tolerance if parameters.uses_gain_ratio else gain_tolerance
    min_gain = NO_GAIN
    if parameters.uses_gain_ratio and parameters.uses_average_gain_filter:
        gain_sum = 0.0
        gain_count = 0
        for i in range(len(splits)):
            gain = _apply_mdl_penalty(parameters, features[i], splits[i], node_weight)
            if gain != NO_GAIN and features[i].is_in_average_gain:
                gain_sum += gain
                gain_count += 1
        min_gain = gain_sum / gain_count - AVERAGE_GAIN_TOLERANCE * node_weight if gain_count else math.inf

    best_feature = UNASSIGNED
    best_score = NO_GAIN
    for i in range(len(splits) - 1, -1, -1):
        score = splits[i].gain - splits[i].penalty
        if parameters.uses_gain_ratio and score != NO_GAIN:
            gain = _apply_mdl_penalty(parameters, features[i], splits[i], node_weight)
            information = splits[i].split_information
            is_eligible = gain >= min_gain and information > tolerance and gain > tolerance * information
            score = gain / information if is_eligible else NO_GAIN
        if score != NO_GAIN and score >= best_score - tolerance:
            best_feature = i
            best_score = max(best_score, score)
    return best_feature


@jit_inline
def _apply_mdl_penalty(
    parameters: GrowerParameters, feature: FeatureInfo, split: SplitInfo, node_weight: float
) -> float:
    """Return the gain less the bits that identify a numeric threshold among the valid ones, as in C4.5."""
    if feature.split_kind != NUMERIC_THRESHOLD or split.gain == NO_GAIN:
        return split.gain
    gain = split.gain - (math.log2(split.threshold_count) if parameters.uses_mdl_penalty else 0.0)
    return gain if gain > parameters.comparison_tolerance * node_weight else NO_GAIN
