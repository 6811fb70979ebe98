"""Find the roundest number that separates two values."""

import math

import numpy as np

from glasstree.array_types import Array1D, Const
from glasstree.kernels.jit import jit_entry_point

MIN_MARGIN_FRACTION = 0.1  # Of the interval between two values: how close a round threshold may be to either.
TIME_STEPS_SECONDS = (1.0, 60.0, 3600.0, 86_400.0)
MAX_EXACT_POWER_OF_TEN = 22  # Higher powers are not exact in float64.
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(MAX_EXACT_POWER_OF_TEN + 1)])


@jit_entry_point
def find_round_thresholds(
    values_below: Const[Array1D[np.float64]],
    values_above: Const[Array1D[np.float64]],
    is_time: Const[Array1D[np.bool_]],
    thresholds: Array1D[np.float64],
) -> None:
    """Overwrite each of ``thresholds`` for which a round number, or time, separates its pair of values."""
    for i in range(len(thresholds)):
        below, above = float(values_below[i]), float(values_above[i])
        midpoint, width = below / 2 + above / 2, above - below
        if not 0 < width < math.inf:
            width_exponent = MAX_EXACT_POWER_OF_TEN + 1 if width else -MAX_EXACT_POWER_OF_TEN
        else:
            width_exponent = math.floor(math.log10(width))
        finest_decimals = min(1 - width_exponent, MAX_EXACT_POWER_OF_TEN)
        margin = 0.0 if is_time[i] else width * MIN_MARGIN_FRACTION
        for coarseness in range(len(TIME_STEPS_SECONDS)):  # A coarser step overwrites a finer one.
            decimals = max(finest_decimals - coarseness, -MAX_EXACT_POWER_OF_TEN)
            # Dividing by an exact power of ten gives the float that is nearest to the decimal.
            divisor = 1.0 if is_time[i] else float(_POWERS_OF_TEN[max(decimals, 0)])
            factor = (
                TIME_STEPS_SECONDS[coarseness] if is_time[i] else float(_POWERS_OF_TEN[max(-decimals, 0)])
            )
            are_round = (
                np.rint(below * divisor / factor) * factor / divisor == below
                and np.rint(above * divisor / factor) * factor / divisor == above
            )
            multiple = midpoint * divisor / factor
            rounded = (np.floor(multiple) if are_round else np.rint(multiple)) * factor / divisor
            has_margin = (are_round and width < math.inf) or below + margin <= rounded <= above - margin
            if has_margin and below <= rounded < above and rounded > -math.inf:
                thresholds[i] = rounded + 0.0  # Adding 0.0 turns -0.0 into 0.0.
