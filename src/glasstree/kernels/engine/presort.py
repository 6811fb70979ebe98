"""Encode or sort each feature, once per fit."""

import numpy as np

from glasstree.array_types import Array, Array1D, Array2D, Const, FloatArray
from glasstree.kernels.array_ops import MISSING_SORT_KEY, compute_sort_key, fill_zeros, sort_keys
from glasstree.kernels.engine.buffers import ENTRY_INDEX_MASK, MISSING_RANK, FeatureInfo, get_index
from glasstree.kernels.jit import jit_entry_point, jit_helper, jit_inline, to_unsigned
from glasstree.kernels.records import RecordArray

TOO_MANY_VALUES = -1
_EMPTY_BITS = -1  # A NaN, so a value with these bits is rightly ranked as missing in any empty slot.
_EXTRA_KEY_COUNT = 4  # For NaNs, and for -0.0 and -inf, which equal other values.


@jit_entry_point
def encode_distinct_values(
    values: Const[Array1D[np.float64]], max_count: int, scratch: Array2D[np.int64], out: Array1D[np.uint16]
) -> int:
    """Overwrite ``out`` with each value's rank, missing last, and return the distinct value count.

    Returns TOO_MANY_VALUES above ``max_count``. ``scratch`` is int64[3, a power of 2 well above that].
    """
    hash_table, slot_ranks, distinct_keys = scratch[0], scratch[1], scratch[2]
    for slot in range(len(hash_table)):
        hash_table[slot] = _EMPTY_BITS
    key_count = 0
    # The table holds the values' bits, so equal values may have several slots.
    for row in range(len(values)):
        bits = int(np.float64(values[row]).view(np.int64))
        slot = _hash_bits(bits, len(hash_table))
        if hash_table[slot] != bits:
            while hash_table[slot] != bits and hash_table[slot] != _EMPTY_BITS:
                slot = (slot + to_unsigned(1)) & to_unsigned(len(hash_table) - 1)
            if hash_table[slot] != bits:
                if key_count > max_count + _EXTRA_KEY_COUNT:
                    return TOO_MANY_VALUES
                hash_table[slot], distinct_keys[key_count] = bits, compute_sort_key(values[row])
                key_count += 1
        out[row] = slot

    sort_keys(distinct_keys[:key_count], slot_ranks)
    value_count = 0
    for key in distinct_keys[:key_count]:
        if key != MISSING_SORT_KEY and (value_count == 0 or key != distinct_keys[value_count - 1]):
            distinct_keys[value_count] = key
            value_count += 1
    if value_count > max_count:
        return TOO_MANY_VALUES
    for slot in range(len(hash_table)):
        key = compute_sort_key(float(np.int64(hash_table[slot]).view(np.float64)))
        low, high = (value_count if key == MISSING_SORT_KEY else 0), value_count
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if distinct_keys[middle] < key else (low, middle)
        slot_ranks[slot] = low
    for row in range(len(out)):
        out[row] = slot_ranks[out[row]]
    return value_count


@jit_inline
def _hash_bits(bits: int, slot_count: int) -> int:
    mixed_bits = ((bits ^ bits >> 32 ^ bits >> 45) & 0xFFFFFFFF) * 0x61C88647 & 0xFFFFFFFF
    return to_unsigned(mixed_bits * slot_count >> 32)


@jit_entry_point
def pack_codes(
    features: Const[RecordArray[FeatureInfo]], codes: Const[Array2D[np.uint16]], words: Array1D[np.int64]
) -> bool:
    """Overwrite ``words`` with the histogram features' ``codes`` (uint16[features, rows]).

    Returns whether any value is missing.
    """
    fill_zeros(words)
    has_missing = False
    for feature_index in range(len(features)):
        feature = features[feature_index]
        feature_codes = codes[feature_index]
        shift = feature.code_shift
        missing_code = feature.level_count
        for row in range(len(words) if feature.uses_histogram else 0):
            words[row] |= int(feature_codes[row]) << shift
            has_missing |= feature_codes[row] == missing_code
    return has_missing


@jit_entry_point
def build_sort_keys(
    values: Const[Array1D[np.float64]],
    is_second_class: Const[Array1D[np.uint8]],
    low_bit_count: int,
    out: Array1D[np.int64],
) -> tuple[bool, bool]:
    """Overwrite ``out`` with keys for NumPy to sort: a value's leading bits, then its row and class.

    Returns whether the leading bits represent every value exactly, and whether the keys are already sorted.
    """
    low_mask = (1 << low_bit_count) - 1
    dropped_bits = 0
    for row in range(len(values)):
        key = compute_sort_key(values[row])
        dropped_bits |= key & low_mask if key != MISSING_SORT_KEY else 0
        out[row] = key & ~low_mask | row << 1 | int(is_second_class[row])
    sorted_count = 1
    while sorted_count < len(out) and out[sorted_count - 1] < out[sorted_count]:
        sorted_count += 1
    return dropped_bits == 0, sorted_count >= len(out)


@jit_entry_point
def convert_keys_to_entries(
    keys: Array1D[np.int64],
    values: Const[Array1D[np.float64]],
    low_bit_count: int,
    is_exact: bool,
    values_are_codes: bool,
    spare: Array1D[np.int64],
) -> None:
    """Convert sorted ``keys`` to entries in place, sorting each run of equal leading bits by the other bits.

    With ``values_are_codes``, an entry holds the value itself instead of its rank.
    """
    rank_sorted_keys(keys, values, low_bit_count, is_exact, values_are_codes, spare)


@jit_helper
def rank_sorted_keys(
    keys: Array, values: FloatArray, low_bit_count: int, is_exact: bool, values_are_codes: bool, spare: Array
) -> None:
    """The body of ``convert_keys_to_entries``, which other kernels call too."""
    low_mask = (1 << low_bit_count) - 1
    start = rank = 0
    while start < len(keys):
        leading_bits = keys[start] >> low_bit_count
        end = start + 1
        while end < len(keys) and keys[end] >> low_bit_count == leading_bits:
            end += 1
        run = keys[start:end]
        is_missing = leading_bits == MISSING_SORT_KEY >> low_bit_count
        if is_missing or is_exact or end == start + 1:
            run_rank = rank
            if is_missing:
                run_rank = MISSING_RANK
            elif values_are_codes:
                run_rank = int(values[(run[0] & low_mask) >> 1])
            for i in range(len(run)):
                run[i] = run_rank << 32 | run[i] & low_mask
        else:
            is_sorted = True
            for i in range(len(run)):
                key = compute_sort_key(values[(run[i] & low_mask) >> 1])
                run[i] = (key & low_mask) << 32 | run[i] & low_mask
                is_sorted &= i == 0 or run[i - 1] < run[i]
            if not is_sorted:
                sort_keys(run, spare)
            trailing_bits = run[0] >> 32
            for i in range(len(run)):
                rank += run[i] >> 32 != trailing_bits
                trailing_bits = run[i] >> 32
                entry_rank = int(values[get_index(run[i])]) if values_are_codes else rank
                run[i] = entry_rank << 32 | run[i] & low_mask
        start = end
        rank += 1


@jit_entry_point
def filter_entries(
    entries: Const[Array1D[np.int64]], new_indices: Const[Array1D[np.int32]], out: Array1D[np.int64]
) -> None:
    """Copy the entries whose new index is not negative. ``out`` needs one spare element."""
    kept_count = to_unsigned(0)
    for entry in entries:
        index = np.int64(new_indices[get_index(entry)])
        out[kept_count] = entry & ~ENTRY_INDEX_MASK | index << 1
        kept_count += to_unsigned(bool(index >= 0))
