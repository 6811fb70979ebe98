"""Copying, filling and sorting, as plain loops. Numba's built-in versions are slow to compile."""

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.jit import jit_helper, jit_inline, to_unsigned

MAX_FLOAT = float(np.finfo(np.float64).max)
MISSING_SORT_KEY = 2**63 - 1
_MAGNITUDE_MASK = 2**63 - 1
_INSERTION_SORT_LENGTH = 8


@jit_inline
def compute_sort_key(value: float) -> int:
    """Return an int64 that sorts as ``value`` does, with NaN last.

    -inf gets the key of ``-MAX_FLOAT``, because no finite threshold separates the two.
    """
    bits = int(np.float64(max(value, -MAX_FLOAT)).view(np.int64))
    sign = bits >> 63  # Arithmetic, since a branch on the sign is unpredictable.
    key = (bits & _MAGNITUDE_MASK ^ sign) - sign
    return key if value == value else MISSING_SORT_KEY


@jit_inline
def copy_array(source: Array, out: Array) -> None:
    for i in range(len(source)):
        out[i] = source[i]


@jit_inline
def fill_zeros(out: Array) -> None:
    for i in range(len(out)):
        out[i] = 0


@jit_inline
def add_scaled(out: FloatArray, values: FloatArray, factor: float) -> None:
    for i in range(len(out)):
        out[i] += factor * values[i]


@jit_helper
def merge_sorted(first: Array, second: Array, out: Array) -> None:
    """Merge two ascending arrays into ``out``, which may start at the same address as ``first``."""
    i, j = len(first), len(second)
    while i > 0 and j > 0:
        first_value, second_value = first[i - 1], second[j - 1]
        out[i + j - 1] = max(first_value, second_value)
        i -= first_value > second_value
        j -= first_value <= second_value
    copy_array(first[:i], out)
    copy_array(second[:j], out)


@jit_helper
def sort_keys(keys: Array, scratch: Array) -> None:
    """Sort ``keys`` in place with a branchless merge sort. ``scratch`` needs the same length."""
    count = len(keys)
    pass_count = 0
    while count > _INSERTION_SORT_LENGTH << pass_count:
        pass_count += 1
    source, destination = (scratch, keys) if pass_count & 1 else (keys, scratch)
    for run in range(1 << pass_count):  # The runs' lengths differ by at most 1.
        start = run * count >> pass_count
        for i in range(start, (run + 1) * count >> pass_count):
            key = keys[to_unsigned(i)]
            for j in range(start, i):
                other_key = source[to_unsigned(j)]
                source[to_unsigned(j)], key = min(other_key, key), max(other_key, key)
            source[to_unsigned(i)] = key
    for level in range(pass_count - 1, -1, -1):
        for run in range(1 << level):
            start, end = run * count >> level, (run + 1) * count >> level
            _merge_halves(source, start, (2 * run + 1) * count >> level + 1, end, destination)
        source, destination = destination, source


@jit_inline
def _merge_halves(keys: Array, start: int, middle: int, end: int, out: Array) -> None:
    """Merge two runs of nearly equal length from both ends at once, so that neither end waits on a load."""
    if keys[middle - 1] <= keys[middle]:
        copy_array(keys[start:end], out[start:])
        return
    first_low, second_low, first_high, second_high = start, middle, middle - 1, end - 1
    half_count = (end - start) >> 1
    for i in range(half_count):
        first_key, second_key = keys[to_unsigned(first_low)], keys[to_unsigned(second_low)]
        lowest_key = min(first_key, second_key)
        first_low += first_key <= second_key
        second_low += first_key > second_key
        first_key, second_key = keys[to_unsigned(first_high)], keys[to_unsigned(second_high)]
        first_high -= first_key > second_key
        second_high -= first_key <= second_key
        out[to_unsigned(start + i)], out[to_unsigned(end - 1 - i)] = lowest_key, max(first_key, second_key)
    if (end - start) & 1:
        out[start + half_count] = keys[to_unsigned(first_low if first_low <= first_high else second_low)]


@jit_helper
def compute_quantile(values: FloatArray, fraction: float) -> float:
    """Return ``np.quantile(values, fraction)`` by Hoare's quickselect, which reorders ``values``."""
    index = int(fraction * (len(values) - 1))
    low, high = 0, len(values) - 1
    random_state = 1
    while low < high:
        random_state = random_state * 48271 % (2**31 - 1)  # The MINSTD generator.
        pivot = values[low + random_state % (high - low + 1)]
        i, j = low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = (i if j < index else low), (j if index < i else high)
    next_value = values[len(values) - 1]
    for value in values[index + 1 :]:
        next_value = min(next_value, value)
    remainder = fraction * (len(values) - 1) - index
    return float(values[index] + (next_value - values[index]) * remainder)
