"""Choose a threshold between two adjacent feature values, so that it separates them exactly."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np

from glasstree.array_types import BoolArray, FloatArray
from glasstree.kernels.array_ops import MAX_FLOAT
from glasstree.kernels.rounding import MAX_EXACT_POWER_OF_TEN, find_round_thresholds

# Takes the values below and above, and returns finite thresholds with ``below <= threshold < above``.
type ThresholdFunction = Callable[[FloatArray, FloatArray], FloatArray]

MAX_ROUNDING_FRACTION = 0.01  # Of the interval between two values: how far rounding may move their midpoint.


def compute_rounded_midpoints(below: FloatArray, above: FloatArray) -> FloatArray:
    """Return each pair's midpoint, rounded to the fewest digits that barely move it."""
    with np.errstate(all="ignore"):
        midpoints = below / 2 + above / 2  # Halving first cannot overflow.
        max_shift = (above / 2 - below / 2) * (2 * MAX_ROUNDING_FRACTION)
        # Some multiple of 10**power is within ``max_shift``, and at most one multiple of ten times that.
        power = np.floor(np.log10(2 * max_shift))
        thresholds = midpoints
        for decimals in (-power, -power - 1):
            scale = 10.0 ** np.abs(decimals)
            rounded = np.where(
                decimals > 0, np.rint(midpoints * scale) / scale, np.rint(midpoints / scale) * scale
            )
            for i in np.flatnonzero(
                np.isfinite(decimals) & (np.abs(decimals) > MAX_EXACT_POWER_OF_TEN)
            ).tolist():
                rounded[i] = float(round(Decimal(midpoints[i]), int(decimals[i])))
            # Adding 0.0 turns -0.0 into 0.0.
            thresholds = np.where(np.abs(rounded - midpoints) < max_shift, rounded + 0.0, thresholds)
        return _clamp_thresholds(thresholds, below, above)


def round_thresholds(
    thresholds: FloatArray, below: FloatArray, above: FloatArray, is_time: BoolArray
) -> FloatArray:
    """Replace each threshold with the roundest number, or time, that separates its pair with a margin.

    No margin is needed where both values are as round: ``<= 2`` separates 2 from 3 as well as ``<= 2.5``.
    """
    rounded = thresholds.copy()
    find_round_thresholds(below, above, is_time, rounded)
    return rounded


def compute_midpoints(below: FloatArray, above: FloatArray) -> FloatArray:
    """Return each pair's midpoint, raised past any value that only a rounding error puts above it."""
    with np.errstate(all="ignore"):
        midpoints = below / 2 + above / 2 + 2 * np.spacing(np.maximum(np.abs(below), np.abs(above)))
        return _clamp_thresholds(np.minimum(midpoints, np.nextafter(above, -np.inf)), below, above)


def _clamp_thresholds(thresholds: FloatArray, below: FloatArray, above: FloatArray) -> FloatArray:
    """Replace the thresholds that are invalid because the values are adjacent floats, or infinite."""
    is_valid = (below <= thresholds) & (thresholds < above) & (thresholds > -np.inf)
    if is_valid.all():
        return thresholds
    finite_below = np.maximum(np.floor(above) - np.abs(np.floor(above)) - 1, -MAX_FLOAT)
    fallback = np.where(below > -np.inf, below, np.where(above < np.inf, finite_below, 0.0))
    return np.where(is_valid, thresholds, fallback)
