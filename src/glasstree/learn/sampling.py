"""A deterministic sample of rows."""

from functools import lru_cache

import numpy as np

from glasstree.array_types import FloatArray, IntArray


@lru_cache(maxsize=8)
def get_sample_fractions(sample_size: int) -> FloatArray:
    """Return ascending numbers between 0 and 1. The array is shared, so it must not be modified.

    Multiples of the golden ratio are evenly distributed, and align with no periodic pattern in the rows.
    """
    return np.sort(np.arange(sample_size) * (5**0.5 - 1) / 2 % 1)


def compute_sample_indices(row_count: int, sample_size: int) -> IntArray:
    return (get_sample_fractions(sample_size) * row_count).astype(np.intp)
