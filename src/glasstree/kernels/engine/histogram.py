"""Build one feature's histogram for the current node, and scan it for the best threshold.

The rows are first added up as *code sums*, which hold only what cannot be derived::

    classification: | rows or weight of each class ... | row count, unless the weights are per class |
    regression:     | target sum | row count | sum of squared targets | weight, unless all are 1 |

With per-class weights, a node caches its code sums. Those of its largest child are then the difference from
those of the other child, so that child's rows are not read at all.

Here, ``compact_classes`` is empty in regression.
"""

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.array_ops import add_scaled, copy_array, fill_zeros, sort_keys
from glasstree.kernels.engine.buffers import (
    ACCUMULATOR_COUNT,
    BIN_ROW_COUNT,
    BIN_SUMS,
    BIN_WEIGHT,
    MISSING_RANK,
    FeatureInfo,
    GrowerParameters,
    NodeBuffers,
    NodeTask,
    ThreadBuffers,
    get_index,
    get_rank,
)
from glasstree.kernels.engine.criteria import (
    NO_GAIN,
    SplitCandidate,
    SplitContext,
    compute_binary_gain,
    compute_histogram_gain,
    compute_weighted_impurity,
    meets_leaf_minimums,
    passes_gain_bound,
    update_best_binary_split,
)
from glasstree.kernels.jit import jit_helper, jit_inline, jit_inline_ir, to_unsigned

CODE_TARGET_SUM, CODE_ROW_COUNT, CODE_SQUARE_SUM, CODE_WEIGHT = range(4)  # The code sums in regression.


@jit_inline_ir
def get_bin(histogram: FloatArray, bin_width: int, bin_index: int) -> FloatArray:
    return histogram[to_unsigned(bin_index * bin_width) : to_unsigned(bin_index * bin_width + bin_width)]


@jit_inline_ir
def get_cached_sums(cached_sums: FloatArray, slot: int, feature: FeatureInfo, width: int) -> FloatArray:
    start = feature.code_start * width
    return cached_sums[slot, start : start + (feature.level_count + 1) * width]


@jit_inline
def get_code_sum_width(is_classification: bool, bin_width: int, has_per_class_weights: bool) -> int:
    return (bin_width - BIN_SUMS if is_classification else CODE_WEIGHT) + (not has_per_class_weights)


@jit_inline
def build_histogram(
    parameters: GrowerParameters,
    feature: FeatureInfo,
    task: NodeTask,
    words: Array,
    weights: FloatArray,
    compact_classes: Array,
    code_sums: FloatArray,
    width: int,
    current: NodeBuffers,
    scratch: ThreadBuffers,
) -> int:
    """Fill ``scratch.histogram`` and ``scratch.bin_entries`` with the non-empty bins. Return their number.

    ``code_sums`` is overwritten first, unless the task's are cached.
    """
    state = current.state[0]
    is_per_class, level_count = parameters.has_per_class_weights, feature.level_count
    histogram, bin_entries = scratch.histogram, scratch.bin_entries
    if not task.is_cached:
        compute_code_sums(
            feature, words, weights, current.weighted_targets, compact_classes, is_per_class, width,
            histogram, code_sums,
        )  # fmt: skip
    if parameters.class_count:
        row_weights = current.class_row_weights[: state.bin_width - BIN_SUMS]
        return _build_class_histogram(
            code_sums, level_count, row_weights, is_per_class, histogram, bin_entries
        )
    target_shift = task.cache_offset - state.target_offset
    return _build_regression_histogram(code_sums, level_count, width, target_shift, histogram, bin_entries)


@jit_helper
def compute_code_sums(
    feature: FeatureInfo,
    words: Array,
    weights: FloatArray,
    weighted_targets: FloatArray,
    compact_classes: Array,
    has_per_class_weights: bool,
    width: int,
    scratch: FloatArray,
    out: FloatArray,
) -> None:
    """Overwrite ``out`` with ``width`` sums for each code. Only a coarse feature sums squared targets."""
    shift, mask = feature.code_shift, feature.code_mask
    size = len(out)
    has_accumulators = len(words) > ACCUMULATOR_COUNT * size
    sums = scratch[: ACCUMULATOR_COUNT * size] if has_accumulators else out
    accumulator_stride = size if has_accumulators else 0
    fill_zeros(sums)
    if len(compact_classes) and has_per_class_weights:  # The most common case has a loop of its own.
        for i in range(len(words)):
            offset = (i & ACCUMULATOR_COUNT - 1) * accumulator_stride + (words[i] >> shift & mask) * width
            sums[to_unsigned(offset + int(compact_classes[i]))] += 1.0
    elif len(compact_classes):
        for i in range(len(words)):
            offset = (i & ACCUMULATOR_COUNT - 1) * accumulator_stride + (words[i] >> shift & mask) * width
            sums[to_unsigned(offset + int(compact_classes[i]))] += weights[i]
            sums[to_unsigned(offset + width - 1)] += 1.0
    else:
        is_coarse = feature.is_coarse
        for i in range(len(words)):
            offset = (i & ACCUMULATOR_COUNT - 1) * accumulator_stride + (words[i] >> shift & mask) * width
            target = weighted_targets[i]
            square = target * target
            sums[to_unsigned(offset + CODE_TARGET_SUM)] += target
            sums[to_unsigned(offset + CODE_ROW_COUNT)] += 1.0
            if not has_per_class_weights:
                sums[to_unsigned(offset + CODE_WEIGHT)] += weights[i]
                square /= weights[i]
            if is_coarse:
                sums[to_unsigned(offset + CODE_SQUARE_SUM)] += square
    if has_accumulators:
        copy_array(sums[:size], out)
        for accumulator in range(1, ACCUMULATOR_COUNT):
            add_scaled(out, sums[accumulator * size :], 1.0)


@jit_helper
def _build_class_histogram(
    code_sums: FloatArray,
    level_count: int,
    class_row_weights: FloatArray,
    has_per_class_weights: bool,
    histogram: FloatArray,
    bin_entries: Array,
) -> int:
    """Write a bin and an entry for each code that has rows, and return their number."""
    arguments = (code_sums, level_count, class_row_weights, has_per_class_weights, histogram, bin_entries)
    if len(class_row_weights) == 2:  # With a constant, the compiler unrolls the loop over the classes.
        return _build_class_bins(2, *arguments)
    return _build_class_bins(len(class_row_weights), *arguments)


@jit_inline
def _build_class_bins(
    sum_count: int,
    code_sums: FloatArray,
    level_count: int,
    class_row_weights: FloatArray,
    has_per_class_weights: bool,
    histogram: FloatArray,
    bin_entries: Array,
) -> int:
    width = sum_count + (not has_per_class_weights)
    bin_count = 0
    for code in range(level_count + 1):
        offset = bin_count * (BIN_SUMS + sum_count)
        row_count = weight = 0.0
        for k in range(sum_count):
            class_sum = code_sums[to_unsigned(code * width + k)]
            class_weight = class_sum * class_row_weights[k]
            histogram[to_unsigned(offset + BIN_SUMS + k)] = class_weight
            row_count += class_sum
            weight += class_weight
        if not has_per_class_weights:
            row_count = code_sums[to_unsigned(code * width + sum_count)]
        histogram[to_unsigned(offset + BIN_ROW_COUNT)] = row_count
        histogram[to_unsigned(offset + BIN_WEIGHT)] = weight
        bin_entries[to_unsigned(bin_count)] = _make_bin_entry(code, level_count, bin_count)
        bin_count += row_count > 0
    return bin_count


@jit_helper
def _build_regression_histogram(
    code_sums: FloatArray,
    level_count: int,
    width: int,
    target_shift: float,
    histogram: FloatArray,
    bin_entries: Array,
) -> int:
    """Like ``_build_class_histogram``. ``target_shift`` is added to every row's target."""
    weight_field = CODE_WEIGHT if width > CODE_WEIGHT else CODE_ROW_COUNT
    bin_count = 0
    for code in range(level_count + 1):
        offset = bin_count * (BIN_SUMS + 1)
        row_count = code_sums[to_unsigned(code * width + CODE_ROW_COUNT)]
        weight = code_sums[to_unsigned(code * width + weight_field)]
        target_sum = code_sums[to_unsigned(code * width + CODE_TARGET_SUM)]
        histogram[to_unsigned(offset + BIN_ROW_COUNT)] = row_count
        histogram[to_unsigned(offset + BIN_WEIGHT)] = weight
        histogram[to_unsigned(offset + BIN_SUMS)] = target_sum + weight * target_shift
        bin_entries[to_unsigned(bin_count)] = _make_bin_entry(code, level_count, bin_count)
        bin_count += row_count > 0
    return bin_count


@jit_inline
def _make_bin_entry(code: int, level_count: int, bin_index: int) -> int:
    return (code if code < level_count else MISSING_RANK) << 32 | bin_index << 1


@jit_helper
def build_histogram_from_sorted(
    row_entries: Array,
    weights: FloatArray,
    weighted_targets: FloatArray,
    compact_classes: Array,
    bin_width: int,
    histogram: FloatArray,
    bin_entries: Array,
) -> int:
    """Write a bin and an entry for each run of equal ranks in ``row_entries``, and return their number."""
    bin_count = 0
    rank = -1
    if len(compact_classes) and bin_width > BIN_SUMS + 2:
        for entry in row_entries:
            if get_rank(entry) != rank:
                rank = get_rank(entry)
                bin_entries[bin_count] = rank << 32 | bin_count << 1
                fill_zeros(get_bin(histogram, bin_width, bin_count))
                bin_count += 1
            offset, index = (bin_count - 1) * bin_width, get_index(entry)
            histogram[to_unsigned(offset + BIN_ROW_COUNT)] += 1
            histogram[to_unsigned(offset + BIN_WEIGHT)] += weights[index]
            histogram[to_unsigned(offset + BIN_SUMS + int(compact_classes[index]))] += weights[index]
        return bin_count
    row_count = weight = first_sum = last_sum = 0.0  # A scalar target's sums fit in registers.
    for entry in row_entries:
        is_same = int(get_rank(entry) == rank)
        rank, index = get_rank(entry), get_index(entry)
        bin_count += 1 - is_same
        row_weight = weights[index]
        target = row_weight * compact_classes[index] if len(compact_classes) else weighted_targets[index]
        row_count, weight = row_count * is_same + 1, weight * is_same + row_weight
        first_sum, last_sum = first_sum * is_same + (row_weight - target), last_sum * is_same + target
        offset = (bin_count - 1) * bin_width
        bin_entries[to_unsigned(bin_count - 1)] = rank << 32 | (bin_count - 1) << 1
        histogram[to_unsigned(offset + BIN_ROW_COUNT)] = row_count
        histogram[to_unsigned(offset + BIN_WEIGHT)] = weight
        histogram[to_unsigned(offset + BIN_SUMS)] = first_sum  # In regression, the next line overwrites it.
        histogram[to_unsigned(offset + bin_width - 1)] = last_sum
    return bin_count


@jit_inline
def list_nonempty_bins(histogram: FloatArray, level_count: int, bin_width: int, bin_entries: Array) -> int:
    """Write an entry for each non-empty bin, and return their number. Bin ``level_count`` is for missing."""
    count = 0
    for code in range(level_count + 1):
        bin_entries[to_unsigned(count)] = _make_bin_entry(code, level_count, code)
        count += histogram[to_unsigned(code * bin_width + BIN_ROW_COUNT)] > 0
    return count


@jit_inline
def has_constant_code(feature: FeatureInfo, words: Array) -> bool:
    mask = feature.code_mask << feature.code_shift
    i = 1
    while i < len(words) and not (words[to_unsigned(i)] ^ words[0]) & mask:
        i += 1
    return i == len(words)


@jit_helper
def sort_codes(
    feature: FeatureInfo, words: Array, compact_classes: Array, out: Array, scratch: Array
) -> None:
    """Overwrite ``out`` with the entries that a histogram feature would have if it were presorted."""
    for i in range(len(words)):
        code = words[i] >> feature.code_shift & feature.code_mask
        is_second_class = len(compact_classes) > 0 and compact_classes[i] == 1
        out[i] = (code if code < feature.level_count else MISSING_RANK) << 32 | i << 1 | is_second_class
    sort_keys(out, scratch)


@jit_helper
def scan_histogram(
    context: SplitContext,
    bin_entries: Array,
    min_index: int,
    max_index: int,
    min_gain: float,
    histogram: FloatArray,
    totals: FloatArray,
    right_side: FloatArray,
) -> tuple[SplitCandidate, int]:
    """Return the best split from ``min_index`` to ``max_index``, and the number of valid splits there.

    Splits that gain less than ``min_gain`` are ignored. ``right_side`` is scratch space for one bin.
    """
    best = SplitCandidate(NO_GAIN, 0, 0.0, 0.0)
    valid_count = 0
    bin_width = len(right_side)
    fill_zeros(right_side)
    row_count = weight = target_sum = 0.0  # With a scalar target, these are the whole right side.
    for index in range(len(bin_entries) - 1, min_index - 1, -1):
        added_bin = get_bin(histogram, bin_width, get_index(bin_entries[to_unsigned(index)]))
        row_count += added_bin[BIN_ROW_COUNT]
        weight += added_bin[BIN_WEIGHT]
        target_sum += added_bin[to_unsigned(bin_width - 1)]
        if not context.has_scalar_target:
            add_scaled(right_side, added_bin, 1.0)
        if index > max_index or not meets_leaf_minimums(context, row_count, weight):
            continue
        valid_count += 1
        if not context.has_scalar_target:
            gain = compute_histogram_gain(context, right_side, totals)
        elif passes_gain_bound(context, weight, target_sum, min_gain):
            gain = compute_binary_gain(context, weight, target_sum)
        else:
            continue
        if gain >= min_gain:
            best = update_best_binary_split(context, best, gain, index, weight, target_sum)
            min_gain = max(min_gain, best.gain - context.tolerance)
    return best, valid_count


@jit_helper
def compute_multiway_gain(
    context: SplitContext, bin_entries: Array, histogram: FloatArray, bin_width: int
) -> float:
    """Return the gain of one branch per bin, in classification. No grouping of the bins gains more."""
    gain = context.weighted_impurity
    for entry in bin_entries:
        gain -= compute_weighted_impurity(context.criterion, get_bin(histogram, bin_width, get_index(entry)))
    return gain


@jit_inline
def compute_subset_gain_bound(
    context: SplitContext, bin_entries: Array, histogram: FloatArray, bin_width: int
) -> float:
    """Return a gain that no grouping of the bins exceeds."""
    if not context.has_scalar_target:
        return compute_multiway_gain(context, bin_entries, histogram, bin_width)
    variation = 0.0
    for entry in bin_entries:
        level_bin = get_bin(histogram, bin_width, get_index(entry))
        centered_sum = level_bin[to_unsigned(bin_width - 1)] - level_bin[BIN_WEIGHT] * context.target_mean
        variation += centered_sum * centered_sum / level_bin[BIN_WEIGHT]
    return variation * context.gain_bound_scale / context.weight
