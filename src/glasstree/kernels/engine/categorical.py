"""Order a categorical feature's levels so that the best subset is a prefix, which a scan then finds.

While subsets are searched, the lowest bit of a bin's entry says whether the level is on the right side.
"""

import math

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.array_ops import add_scaled, compute_sort_key, copy_array, fill_zeros, sort_keys
from glasstree.kernels.engine.buffers import (
    BIN_ROW_COUNT,
    BIN_SUMS,
    BIN_WEIGHT,
    FIRST_SCRATCH_BIN,
    SIDE_BIN,
    get_index,
)
from glasstree.kernels.engine.criteria import (
    NO_GAIN,
    SplitContext,
    compute_histogram_gain,
    meets_leaf_minimums,
)
from glasstree.kernels.engine.histogram import get_bin, scan_histogram
from glasstree.kernels.jit import jit_helper, jit_inline

MAX_EXHAUSTIVE_LEVELS = 12
POWER_ITERATION_COUNT = 8
MAX_LOCAL_SEARCH_PASSES = 8
LEVEL_INDEX_MASK = 2**25 - 1  # The low bits of a sort key hold the level's index.


@jit_helper
def order_levels(
    context: SplitContext,
    bin_entries: Array,
    is_one_vs_rest: bool,
    histogram: FloatArray,
    totals: FloatArray,
    scratch_bins: FloatArray,
    scratch_entries: Array,
) -> None:
    """Reorder ``bin_entries`` so that the levels of the left side come first.

    With two classes, and in regression, sorting by mean is exact (Breiman and others, 1984). With more
    classes, every subset of a few levels is tried. Many levels are sorted along the principal axis of their
    class fractions (Coppersmith, Hong and Hosking, 1999) and split, and then improved by local search.
    """
    level_count = len(bin_entries)
    bin_width = len(totals)
    side, axis = scratch_bins[SIDE_BIN, :bin_width], scratch_bins[FIRST_SCRATCH_BIN, :bin_width]
    if not is_one_vs_rest and (context.has_scalar_target or level_count > MAX_EXHAUSTIVE_LEVELS):
        fill_zeros(axis)
        axis[bin_width - 1] = 1.0
        if not context.has_scalar_target:
            _compute_principal_axis(bin_entries, histogram, totals, axis, side)
        keys = scratch_entries[:level_count]
        for i in range(level_count):
            projection = _project_bin(get_bin(histogram, bin_width, get_index(bin_entries[i])), axis)
            keys[i] = compute_sort_key(projection) & ~LEVEL_INDEX_MASK | i
        sort_keys(keys, scratch_entries[level_count:])
        for i in range(level_count):
            keys[i] = bin_entries[keys[i] & LEVEL_INDEX_MASK]
        copy_array(keys, bin_entries)
        if context.has_scalar_target:
            return
        initial_split = scan_histogram(
            context, bin_entries, 1, level_count, NO_GAIN, histogram, totals, side
        )[0]
        for i in range(initial_split.split_index, level_count):
            bin_entries[i] |= 1
    _search_subsets(context, bin_entries, is_one_vs_rest, histogram, totals, side)

    left_count = right_count = 0
    for entry in bin_entries:
        bin_entries[left_count] = scratch_entries[right_count] = entry & ~1
        left_count += 1 - (entry & 1)
        right_count += entry & 1
    copy_array(scratch_entries[:right_count], bin_entries[left_count:])


@jit_inline
def _search_subsets(
    context: SplitContext,
    bin_entries: Array,
    is_one_vs_rest: bool,
    histogram: FloatArray,
    totals: FloatArray,
    right_side: FloatArray,
) -> None:
    """Mark the best right side, moving one level per step. Of equally good subsets, the first is kept.

    An exhaustive search follows a Gray code. One-vs-rest tries each level alone on the left. Local search
    keeps a move only if it increases the gain, and stops when no level's move does.
    """
    level_count = len(bin_entries)
    bin_width = len(totals)
    is_exhaustive = level_count <= MAX_EXHAUSTIVE_LEVELS and not is_one_vs_rest
    step_count = MAX_LOCAL_SEARCH_PASSES * level_count
    if is_exhaustive:
        step_count = 2 ** (level_count - 1)
    elif is_one_vs_rest:
        step_count = level_count + 1
    fill_zeros(right_side)
    for i in range(level_count):
        bin_entries[i] |= is_one_vs_rest
        add_scaled(right_side, get_bin(histogram, bin_width, get_index(bin_entries[i])), bin_entries[i] & 1)

    best_gain = NO_GAIN
    best_step = 0
    for step in range(step_count):  # Step 0 scores the initial subset.
        i = (step - 1) % level_count
        if is_exhaustive:  # The first level stays on the left.
            i = 1
            while step and not step >> (i - 1) & 1:
                i += 1
        elif not is_one_vs_rest and step > best_step + level_count:
            break
        level_bin = get_bin(histogram, bin_width, get_index(bin_entries[i]))
        if step:
            _move_level(bin_entries, i, level_bin, right_side)
        gain = NO_GAIN
        if meets_leaf_minimums(context, right_side[BIN_ROW_COUNT], right_side[BIN_WEIGHT]):
            gain = compute_histogram_gain(context, right_side, totals)
        is_better = gain > best_gain + context.tolerance
        if is_better:
            best_gain, best_step = gain, step
        if step and not is_exhaustive and (is_one_vs_rest or not is_better):
            _move_level(bin_entries, i, level_bin, right_side)

    if is_exhaustive:
        gray_code = best_step ^ best_step >> 1
        for i in range(1, level_count):
            bin_entries[i] = bin_entries[i] & ~1 | gray_code >> (i - 1) & 1
    elif is_one_vs_rest and best_step:
        bin_entries[best_step - 1] ^= 1


@jit_inline
def _move_level(bin_entries: Array, index: int, level_bin: FloatArray, right_side: FloatArray) -> None:
    """Move one level to the other side."""
    add_scaled(right_side, level_bin, 1.0 - 2 * (bin_entries[index] & 1))
    bin_entries[index] ^= 1


@jit_inline
def _project_bin(level_bin: FloatArray, axis: FloatArray) -> float:
    total = 0.0
    for k in range(BIN_SUMS, len(level_bin)):
        total += level_bin[k] * axis[k]
    return float(total / level_bin[BIN_WEIGHT])


@jit_inline
def _compute_principal_axis(
    bin_entries: Array, histogram: FloatArray, totals: FloatArray, axis: FloatArray, product: FloatArray
) -> None:
    """Overwrite ``axis`` by the power method. ``product`` is scratch space for covariance times ``axis``."""
    for k in range(BIN_SUMS, len(axis)):
        axis[k] = math.sqrt(k)  # Any start works that is not orthogonal to the result.
    for _ in range(POWER_ITERATION_COUNT):
        fill_zeros(product)
        mean_projection = _project_bin(totals, axis)
        for entry in bin_entries:
            level_bin = get_bin(histogram, len(axis), get_index(entry))
            add_scaled(product, level_bin, _project_bin(level_bin, axis) - mean_projection)
        max_magnitude = 0.0
        for k in range(BIN_SUMS, len(axis)):
            max_magnitude = max(max_magnitude, abs(product[k]))
        for k in range(BIN_SUMS, len(axis) if max_magnitude > 0 else 0):
            axis[k] = product[k] / max_magnitude
