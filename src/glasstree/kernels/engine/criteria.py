"""Split criteria. Gain is the decrease in weighted impurity (weight times impurity). Entropy is in bits."""

import math
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.kernels.engine.buffers import (
    BIN_ROW_COUNT,
    BIN_SUMS,
    BIN_WEIGHT,
    ENTROPY,
    GINI,
    HELLINGER,
    NUMERIC_THRESHOLD,
    POISSON,
    SQUARED_ERROR,
    FeatureInfo,
    GrowerParameters,
    NodeState,
    NodeTask,
)
from glasstree.kernels.jit import jit_helper, jit_inline

NO_GAIN = -math.inf
RELATIVE_TOLERANCE = 1e-12  # The rounding error that subtraction may leave, relative to the total.
MIN_SIDE_WEIGHT_CAP = 25.0  # C4.5's cap on the weight that it requires on each side of a threshold.
_XLOGX_TABLE = np.arange(4096) * np.log2(np.maximum(np.arange(4096), 1))


class SplitContext(NamedTuple):
    """The totals and limits against which one feature's splits of one node are scored.

    With two classes, the *target sum* is the weight of the second class.
    """

    criterion: int
    is_classification: bool
    has_scalar_target: bool  # True for two classes and regression: a side is just a weight and a target sum.
    row_count: float
    weight: float
    target_sum: float
    target_mean: float
    weighted_impurity: float
    gain_bound_scale: float  # See ``passes_gain_bound``.
    tolerance: float
    min_side_rows: int
    min_side_weight: float
    monotonic_direction: int
    min_value: float  # Bounds on a side's prediction, less the node's ``target_offset``.
    max_value: float


class SplitCandidate(NamedTuple):
    gain: float
    split_index: int  # The entries before this index go left.
    side_weight: float  # Of either side.
    value_midpoint: float  # Between the two sides' predictions.


@jit_helper
def compute_xlogx(x: float) -> float:
    if 0 <= x < len(_XLOGX_TABLE) and int(x) == x:
        return float(_XLOGX_TABLE[int(x)])
    return x * math.log2(x) if x > 0 else 0.0


@jit_helper
def compute_weighted_impurity(criterion: int, class_bin: FloatArray) -> float:
    """Return the weighted impurity of a histogram bin of class weights."""
    weight = float(class_bin[BIN_WEIGHT])
    total = 0.0
    if criterion == ENTROPY:
        for k in range(BIN_SUMS, len(class_bin)):
            total += compute_xlogx(class_bin[k])
        return compute_xlogx(weight) - total
    if criterion == HELLINGER:
        return _compute_weighted_hellinger(weight, class_bin[len(class_bin) - 1], 0.0)
    for k in range(BIN_SUMS, len(class_bin)):
        total += class_bin[k] * (weight - class_bin[k])
    return total / weight


@jit_inline
def _compute_weighted_hellinger(weight: float, second_class_weight: float, tolerance: float) -> float:
    first_class_weight = weight - second_class_weight
    if min(second_class_weight, first_class_weight) > tolerance:
        return 2 * math.sqrt(second_class_weight * first_class_weight)
    return 0.0


@jit_inline
def _is_quadratic(criterion: int) -> bool:
    """Return whether the criterion's gain equals its quadratic bound."""
    return (criterion == GINI) | (criterion == SQUARED_ERROR)


@jit_inline
def _compute_max_curvature(criterion: int, target_mean: float) -> float:
    """Return c such that the impurity at any mean m is within ``c * (m - target_mean)**2`` of its tangent."""
    minority = max(min(target_mean, 1 - target_mean), RELATIVE_TOLERANCE)
    if criterion == GINI:
        return 2.0
    if criterion == ENTROPY:
        return 1 / (minority * (1 - minority) * math.log(2))
    if criterion == HELLINGER:
        return 1 / (minority * math.sqrt(minority * (1 - minority)))
    if criterion == POISSON:
        return 1 / max(target_mean, 1e-300)
    return 1.0


@jit_inline
def build_split_context(
    parameters: GrowerParameters, state: NodeState, task: NodeTask, feature: FeatureInfo, totals: FloatArray
) -> SplitContext:
    """``totals`` is the bin of all the rows that the feature's splits partition."""
    criterion = parameters.criterion
    weight = totals[BIN_WEIGHT]
    target_sum = totals[len(totals) - 1]
    target_mean = target_sum / weight
    weighted_impurity = state.weighted_impurity
    if parameters.class_count and totals[BIN_ROW_COUNT] < state.row_count:
        weighted_impurity = compute_weighted_impurity(criterion, totals)
    min_side_weight = parameters.min_leaf_weight
    scaled_minimum = parameters.min_side_fraction * weight
    is_numeric = feature.split_kind == NUMERIC_THRESHOLD
    if is_numeric and scaled_minimum > min_side_weight + parameters.comparison_tolerance:
        min_side_weight = min(scaled_minimum, MIN_SIDE_WEIGHT_CAP)
    return SplitContext(
        criterion=criterion,
        is_classification=parameters.class_count > 0,
        has_scalar_target=len(totals) <= BIN_SUMS + 2,
        row_count=totals[BIN_ROW_COUNT],
        weight=weight,
        target_sum=target_sum,
        target_mean=target_mean,
        weighted_impurity=weighted_impurity,
        gain_bound_scale=_compute_max_curvature(criterion, target_mean) * weight,
        tolerance=state.gain_tolerance,
        min_side_rows=parameters.min_leaf_rows,
        min_side_weight=min_side_weight * (1 - RELATIVE_TOLERANCE) - parameters.comparison_tolerance,
        monotonic_direction=feature.monotonic_direction,
        min_value=task.min_value - state.target_offset,
        max_value=task.max_value - state.target_offset,
    )


@jit_inline
def compute_gain_per_bit(context: SplitContext, bin_width: int) -> float:
    """Return the gain worth one bit of evidence: 2 ln 2 times a random split's gain per degree of freedom."""
    if context.criterion == ENTROPY:
        return context.weight / context.row_count
    if context.criterion == HELLINGER:
        weighted_impurity = max(context.weighted_impurity, context.tolerance)
        return math.log(2) * context.weight**2 / (context.row_count * weighted_impurity)
    degrees_of_freedom = max(bin_width - BIN_SUMS - 1, 1)
    return 2 * math.log(2) * context.weighted_impurity / (context.row_count * degrees_of_freedom)


@jit_inline
def passes_gain_bound(context: SplitContext, weight: float, target_sum: float, min_gain: float) -> bool:
    """Return False if a side with this weight and target sum cannot gain ``min_gain``.

    Gain is at most ``gain_bound_scale * centered_sum**2 / (weight * other weight)``. Most thresholds fail
    this test, which needs no division or logarithm.
    """
    centered_sum = target_sum - weight * context.target_mean
    return centered_sum * centered_sum * context.gain_bound_scale >= min_gain * weight * (
        context.weight - weight
    )


@jit_inline
def compute_binary_gain(context: SplitContext, weight: float, target_sum: float) -> float:
    """Return the gain of separating a side with this weight and target sum from the other rows."""
    other_weight = context.weight - weight
    if min(weight, other_weight) <= RELATIVE_TOLERANCE * RELATIVE_TOLERANCE * context.weight:
        return 0.0
    if not _is_quadratic(context.criterion):
        other_sum = context.target_sum - target_sum
        return _compute_nonquadratic_gain(
            context.criterion, context.weighted_impurity, weight, target_sum, other_weight, other_sum
        )
    centered_sum = target_sum - weight * context.target_mean
    return centered_sum * centered_sum * context.gain_bound_scale / (weight * other_weight)


@jit_helper
def _compute_nonquadratic_gain(
    criterion: int,
    weighted_impurity: float,
    weight: float,
    target_sum: float,
    other_weight: float,
    other_sum: float,
) -> float:
    if criterion == ENTROPY:
        class_terms = (
            compute_xlogx(target_sum)
            + compute_xlogx(weight - target_sum)
            + compute_xlogx(other_sum)
            + compute_xlogx(other_weight - other_sum)
        )
        return weighted_impurity - (compute_xlogx(weight) + compute_xlogx(other_weight) - class_terms)
    if criterion == HELLINGER:
        tolerance = RELATIVE_TOLERANCE * (weight + other_weight)
        side_impurity = _compute_weighted_hellinger(weight, target_sum, tolerance)
        other_impurity = _compute_weighted_hellinger(other_weight, other_sum, tolerance)
        return weighted_impurity - side_impurity - other_impurity
    if criterion == POISSON and min(target_sum, other_sum) > RELATIVE_TOLERANCE * (target_sum + other_sum):
        mean = (target_sum + other_sum) / (weight + other_weight)
        side_term = target_sum * math.log(target_sum / (weight * mean))
        return side_term + other_sum * math.log(other_sum / (other_weight * mean))
    return NO_GAIN  # A Poisson leaf may not predict 0.


@jit_inline
def compute_histogram_gain(context: SplitContext, side: FloatArray, totals: FloatArray) -> float:
    """Return the gain of separating the bin ``side`` from the rest."""
    weight = float(side[BIN_WEIGHT])
    other_weight = context.weight - weight
    if context.has_scalar_target:
        return compute_binary_gain(context, weight, side[len(side) - 1])
    total = 0.0
    if context.criterion == ENTROPY:
        for k in range(BIN_SUMS, len(side)):
            total += compute_xlogx(side[k]) + compute_xlogx(totals[k] - side[k])
        return context.weighted_impurity - (compute_xlogx(weight) + compute_xlogx(other_weight) - total)
    for k in range(BIN_SUMS, len(side)):
        centered_sum = side[k] * context.weight - weight * totals[k]
        total += centered_sum * centered_sum
    return total / (context.weight * weight * other_weight) if min(weight, other_weight) > 0 else 0.0


@jit_inline
def meets_leaf_minimums(context: SplitContext, row_count: float, weight: float) -> bool:
    """Return whether a side with these totals, and the other rows, both have enough rows and weight."""
    return (
        min(row_count, context.row_count - row_count) >= context.min_side_rows
        and min(weight, context.weight - weight) >= context.min_side_weight
    )


@jit_inline
def update_best_split(
    context: SplitContext,
    best: SplitCandidate,
    gain: float,
    split_index: int,
    side_weight: float,
    left_value: float,
    right_value: float,
) -> SplitCandidate:
    """Return the new split, or ``best`` if it breaks a monotonic constraint. The caller checks its gain.

    Scans run from high to low, so the last split accepted is the lowest one within tolerance of the best.
    """
    if context.monotonic_direction and (
        (right_value - left_value) * context.monotonic_direction < 0
        or min(left_value, right_value) < context.min_value
        or max(left_value, right_value) > context.max_value
    ):
        return best
    return SplitCandidate(max(gain, best.gain), split_index, side_weight, left_value / 2 + right_value / 2)


@jit_inline
def update_best_binary_split(
    context: SplitContext,
    best: SplitCandidate,
    gain: float,
    split_index: int,
    right_weight: float,
    right_sum: float,
) -> SplitCandidate:
    """Call ``update_best_split`` for sides that predict their mean."""
    left_value = right_value = 0.0
    if context.monotonic_direction:
        left_value = (context.target_sum - right_sum) / (context.weight - right_weight)
        right_value = right_sum / right_weight
    return update_best_split(context, best, gain, split_index, right_weight, left_value, right_value)
