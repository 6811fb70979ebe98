"""Scan a node's sorted row entries for the best threshold.

Each scan returns the best split from ``min_index`` to ``max_index`` that gains at least ``min_gain``.
"""

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.array_ops import fill_zeros
from glasstree.kernels.engine.buffers import (
    ABSOLUTE_ERROR,
    ENTROPY,
    FIRST_SCRATCH_BIN,
    PREFIX_IMPURITIES,
    PREFIX_MEDIANS,
    PREFIX_WEIGHTS,
    SECOND_SCRATCH_BIN,
    get_index,
    get_rank,
)
from glasstree.kernels.engine.criteria import (
    NO_GAIN,
    RELATIVE_TOLERANCE,
    SplitCandidate,
    SplitContext,
    compute_binary_gain,
    compute_xlogx,
    passes_gain_bound,
    update_best_binary_split,
    update_best_split,
)
from glasstree.kernels.jit import jit_helper, jit_inline, to_unsigned

BLOCK_SIZE = 32
MIN_BLOCK_COUNT = 4  # With fewer blocks, summing them first costs more than it saves.
PROBE_COUNT = 12


@jit_helper
def scan_sorted_binary(
    context: SplitContext,
    entries: Array,
    min_index: int,
    max_index: int,
    min_gain: float,
    weights: FloatArray,
    weighted_targets: FloatArray,
    class_row_weights: FloatArray,
    prefix_sums: FloatArray,
) -> SplitCandidate:
    """Scan in one pass from the high end, for two classes and for regression on the mean.

    ``class_row_weights`` is empty unless it gives every row's weight. Two classes are first summed in blocks.
    Blocks that cannot contain the best split are skipped, with a stride that doubles while that succeeds.
    """
    best = SplitCandidate(NO_GAIN, 0, 0.0, 0.0)
    is_classification = context.is_classification
    is_per_class = len(class_row_weights) > 0
    first_class_row_weight = class_row_weights[0] if is_per_class else 0.0
    second_class_row_weight = class_row_weights[len(class_row_weights) - 1] if is_per_class else 0.0
    uses_blocks = is_classification and len(entries) >= MIN_BLOCK_COUNT * BLOCK_SIZE
    block_size = BLOCK_SIZE if uses_blocks else len(entries)
    block_count = (len(entries) + BLOCK_SIZE - 1) // BLOCK_SIZE if uses_blocks else 1
    # Each class's weight from the start of a block to the end of the entries.
    first_class_weights, second_class_weights = prefix_sums[PREFIX_WEIGHTS], prefix_sums[PREFIX_WEIGHTS + 1]
    first_class_weights[block_count] = second_class_weights[block_count] = 0.0
    if uses_blocks:
        _sum_blocks(
            entries,
            block_count,
            weights,
            is_per_class,
            first_class_row_weight,
            second_class_row_weight,
            first_class_weights,
            second_class_weights,
        )
        # Scoring a few block boundaries first raises ``min_gain``, so that more blocks can be skipped.
        probe_end = 0 if context.monotonic_direction else block_count
        for probe in range(1, probe_end, block_count // PROBE_COUNT + 4):
            index = probe * BLOCK_SIZE
            right_sum = second_class_weights[probe]
            right_weight = first_class_weights[probe] + right_sum
            is_valid = min_index <= index <= max_index and get_rank(entries[index - 1]) != get_rank(
                entries[index]
            )
            if is_valid and passes_gain_bound(context, right_weight, right_sum, min_gain):
                gain = compute_binary_gain(context, right_weight, right_sum)
                min_gain = max(min_gain, gain - 2 * context.tolerance)

    block = block_count  # The scan has covered this block and those above it.
    stride = 1
    while block > 0:
        low_block = max(block - stride, 0)
        start, end = max(low_block * block_size, 1), min(block * block_size, len(entries))
        if uses_blocks:
            is_constant = get_rank(entries[start - 1]) == get_rank(entries[end - 1])
            if is_constant or not _blocks_pass_gain_bound(
                context, first_class_weights, second_class_weights, low_block, block, min_gain
            ):
                block = low_block
                stride *= 2
                continue
            if stride > 1:
                stride = max(stride // 4, 1)
                continue
        right_sum = second_class_weights[block]
        right_weight = first_class_weights[block] + right_sum
        for index in range(end - 1, start - 1, -1):
            entry = entries[to_unsigned(index)]
            if is_classification:
                weight = (
                    (second_class_row_weight if entry & 1 else first_class_row_weight)
                    if is_per_class
                    else weights[get_index(entry)]
                )
                right_sum += weight * (entry & 1)
            else:
                weight = 1.0 if is_per_class else weights[get_index(entry)]
                right_sum += weighted_targets[get_index(entry)]
            right_weight += weight
            if not passes_gain_bound(context, right_weight, right_sum, min_gain):
                continue
            if min_index <= index <= max_index and get_rank(entries[index - 1]) != get_rank(entry):
                gain = compute_binary_gain(context, right_weight, right_sum)
                if gain >= min_gain:
                    best = update_best_binary_split(context, best, gain, index, right_weight, right_sum)
                    min_gain = max(min_gain, best.gain - context.tolerance)
        block = low_block
    return best


@jit_inline
def _sum_blocks(
    entries: Array,
    block_count: int,
    weights: FloatArray,
    is_per_class: bool,
    first_class_row_weight: float,
    second_class_row_weight: float,
    first_class_weights: FloatArray,
    second_class_weights: FloatArray,
) -> None:
    """Overwrite both weight arrays with their class's weight from each block onward."""
    second_count = 0
    for block in range(block_count - 1, -1, -1):
        start = block * BLOCK_SIZE
        block_entries = entries[start : start + BLOCK_SIZE]
        if is_per_class:
            if len(block_entries) == BLOCK_SIZE:  # A constant length lets the compiler vectorize the loop.
                for i in range(BLOCK_SIZE):
                    second_count += block_entries[i] & 1
            else:
                for entry in block_entries:
                    second_count += entry & 1
            first_class_weights[block] = (len(entries) - start - second_count) * first_class_row_weight
            second_class_weights[block] = second_count * second_class_row_weight
        else:
            weight = second_weight = 0.0
            for entry in block_entries:
                weight += weights[get_index(entry)]
                second_weight += weights[get_index(entry)] * (entry & 1)
            first_class_weights[block] = first_class_weights[block + 1] + (weight - second_weight)
            second_class_weights[block] = second_class_weights[block + 1] + second_weight


@jit_inline
def _blocks_pass_gain_bound(
    context: SplitContext,
    first_class_weights: FloatArray,
    second_class_weights: FloatArray,
    low_block: int,
    high_block: int,
    min_gain: float,
) -> bool:
    """Return False if no split between the two blocks can gain ``min_gain``.

    Gain is convex in the two class weights, so it is highest at a corner of the box that contains them.
    """
    min_gain -= context.tolerance
    for corner in range(4):
        target_sum = second_class_weights[low_block if corner & 1 else high_block]
        weight = first_class_weights[low_block if (corner + 1) & 2 == 0 else high_block] + target_sum
        if (
            passes_gain_bound(context, weight, target_sum, min_gain)
            and compute_binary_gain(context, weight, target_sum) >= min_gain
        ):
            return True
    return False


@jit_helper
def scan_sorted_two_pass(
    context: SplitContext,
    entries: Array,
    min_index: int,
    max_index: int,
    min_gain: float,
    weights: FloatArray,
    weighted_targets: FloatArray,
    compact_classes: Array,
    scratch_bins: FloatArray,
    prefix_sums: FloatArray,
    scratch_integers: Array,
) -> SplitCandidate:
    """Scan for more than two classes, and for absolute error.

    Two sums do not describe such a side, so its impurity is updated row by row, once from each end.
    """
    is_absolute_error = context.criterion == ABSOLUTE_ERROR
    for is_reversed in range(2):
        ordered = entries[:: 1 - 2 * is_reversed]
        impurities = prefix_sums[PREFIX_IMPURITIES + is_reversed]
        side_weights = prefix_sums[PREFIX_WEIGHTS + is_reversed]
        if is_absolute_error:
            medians = prefix_sums[PREFIX_MEDIANS + is_reversed]
            _compute_prefix_absolute_errors(
                ordered, weights, weighted_targets, scratch_integers, impurities, side_weights, medians
            )
        else:
            _compute_prefix_impurities(
                context.criterion, ordered, weights, compact_classes, scratch_bins, impurities, side_weights
            )

    count = len(entries)
    left_impurities, right_impurities = prefix_sums[PREFIX_IMPURITIES], prefix_sums[PREFIX_IMPURITIES + 1]
    best = SplitCandidate(NO_GAIN, 0, 0.0, 0.0)
    for index in range(max_index, min_index - 1, -1):
        gain = left_impurities[count] - left_impurities[index] - right_impurities[count - index]
        if gain >= min_gain and get_rank(entries[index - 1]) != get_rank(entries[index]):
            left_value = prefix_sums[PREFIX_MEDIANS, index] if is_absolute_error else 0.0
            right_value = prefix_sums[PREFIX_MEDIANS + 1, count - index] if is_absolute_error else 0.0
            left_weight = prefix_sums[PREFIX_WEIGHTS, index]
            best = update_best_split(context, best, gain, index, left_weight, left_value, right_value)
            min_gain = max(min_gain, best.gain - context.tolerance)
    return best


@jit_helper
def _compute_prefix_impurities(
    criterion: int,
    entries: Array,
    weights: FloatArray,
    compact_classes: Array,
    scratch_bins: FloatArray,
    impurities: FloatArray,
    prefix_weights: FloatArray,
) -> None:
    """Overwrite element i of the last two arrays with the first i rows' weighted impurity and weight."""
    class_weights, class_terms = scratch_bins[FIRST_SCRATCH_BIN], scratch_bins[SECOND_SCRATCH_BIN]
    fill_zeros(class_weights)
    fill_zeros(class_terms)
    weight = term_sum = 0.0
    for i in range(len(entries)):
        row_weight = weights[get_index(entries[i])]
        compact_class = compact_classes[get_index(entries[i])]
        class_weight = class_weights[compact_class] + row_weight
        term = compute_xlogx(class_weight) if criterion == ENTROPY else class_weight * class_weight
        weight += row_weight
        term_sum += term - class_terms[compact_class]
        class_weights[compact_class], class_terms[compact_class] = class_weight, term
        impurities[i + 1] = (
            compute_xlogx(weight) - term_sum if criterion == ENTROPY else weight - term_sum / weight
        )
        prefix_weights[i + 1] = weight


@jit_helper
def _compute_prefix_absolute_errors(
    entries: Array,
    weights: FloatArray,
    weighted_targets: FloatArray,
    links: Array,
    errors: FloatArray,
    prefix_weights: FloatArray,
    medians: FloatArray,
) -> None:
    """Overwrite element i of the last three arrays with the first i rows' absolute error, weight and median.

    Local indices ascend with the target, so a doubly linked list of them (in ``links``) is sorted by target.
    Rows are removed from it, last entry first, and the median moves along it to compensate.
    """
    sentinel = len(weights)
    next_row, previous_row = links[: sentinel + 1], links[sentinel + 1 : 2 * sentinel + 2]
    fill_zeros(next_row)
    for entry in entries:
        next_row[get_index(entry)] = 1  # Marks the rows to link.
    last_row = sentinel
    weight = target_sum = 0.0
    for row in range(sentinel):
        if next_row[row]:
            next_row[last_row], previous_row[row] = row, last_row
            last_row = row
            weight += weights[row]
            target_sum += weighted_targets[row]
    next_row[last_row], previous_row[sentinel] = sentinel, last_row

    median_row = next_row[sentinel]
    weight_below = sum_below = 0.0
    for count in range(len(entries), 0, -1):
        half_weight = weight * (0.5 - RELATIVE_TOLERANCE)
        while previous_row[median_row] != sentinel and (
            median_row == sentinel or weight_below >= half_weight
        ):
            median_row = previous_row[median_row]
            weight_below -= weights[median_row]
            sum_below -= weighted_targets[median_row]
        while next_row[median_row] != sentinel and weight_below + weights[median_row] < half_weight:
            weight_below += weights[median_row]
            sum_below += weighted_targets[median_row]
            median_row = next_row[median_row]
        median = medians[count] = weighted_targets[median_row] / weights[median_row]
        errors[count] = target_sum - 2 * sum_below + median * (2 * weight_below - weight)
        prefix_weights[count] = weight
        following_row = next_row[median_row]
        if following_row != sentinel and weight_below + weights[median_row] <= weight - half_weight:
            medians[count] = median / 2 + weighted_targets[following_row] / weights[following_row] / 2

        row = get_index(entries[count - 1])
        next_row[previous_row[row]], previous_row[next_row[row]] = next_row[row], previous_row[row]
        weight -= weights[row]
        target_sum -= weighted_targets[row]
        weight_below -= weights[row] * (row < median_row)
        sum_below -= weighted_targets[row] * (row < median_row)
        if row == median_row:
            median_row = next_row[row]
