"""A float32 value stands for its shortest decimal: the float32 that prints as 0.3 behaves as 0.3.

A cast to float64 would give 0.30000001192092896 instead. Converting every value would be slow, so training
and batch prediction leave float32 arrays as they are, and convert only the thresholds.
"""

import numpy as np

from glasstree.array_types import Array, FloatArray

_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # Higher powers are inexact in float64.
# Any decimal of up to 6 significant digits survives a round trip through float32, and 9 identify every value.
_DIGIT_COUNTS = range(6, 10)
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-13, 1e26  # Between these, rounding needs only the exact powers of ten.
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def widen_float32(values: Array) -> FloatArray:
    """Convert ``values`` to float64. Each float32 value becomes the shortest decimal that identifies it."""
    widened = values.astype(np.float64, order="C", copy=values.dtype == np.float32)
    if values.dtype != np.float32:
        return widened
    flat = widened.reshape(-1)
    magnitudes = np.abs(flat)
    is_regular = (magnitudes > _MIN_MAGNITUDE) & (magnitudes < _MAX_MAGNITUDE)
    if (is_extreme := ~is_regular & (magnitudes > 0)).any():
        flat[is_extreme] = flat[is_extreme].astype(np.float32).astype(str).astype(np.float64)
    pending = np.flatnonzero(is_regular)
    exponents = np.floor(np.log10(magnitudes[pending])).astype(np.intp)
    for digit_count in _DIGIT_COUNTS:
        exact = flat[pending]
        decimals = digit_count - 1 - exponents
        scale = _POWERS_OF_TEN[np.abs(decimals)]
        rounded = np.where(decimals > 0, np.rint(exact * scale) / scale, np.rint(exact / scale) * scale)
        round_trips = rounded.astype(np.float32) == exact
        flat[pending[round_trips]] = rounded[round_trips]
        pending, exponents = pending[~round_trips], exponents[~round_trips]
        if not len(pending):
            break
    return widened


def compute_float32_bounds(thresholds: FloatArray) -> FloatArray:
    """Return bounds such that ``x <= bound`` exactly when ``widen_float32(float32(x)) <= threshold``."""
    is_in_range = np.abs(thresholds) < _MAX_FLOAT32
    nearest = np.where(is_in_range, thresholds, 0.0).astype(np.float32)
    with np.errstate(over="ignore"):
        below = np.where(widen_float32(nearest) <= thresholds, nearest, np.nextafter(nearest, -np.inf))
        midpoints = (below.astype(np.float64) + np.nextafter(below, np.inf)) / 2
        bounds = np.where(midpoints.astype(np.float32) == below, midpoints, np.nextafter(midpoints, -np.inf))
    return np.where(is_in_range & np.isfinite(midpoints), bounds, thresholds)
