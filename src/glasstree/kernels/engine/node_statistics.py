"""Compute a node's prediction and impurity, and the per-row arrays that the split search reads."""

import math
from typing import NamedTuple

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.array_ops import fill_zeros
from glasstree.kernels.engine.buffers import (
    ABSOLUTE_ERROR,
    BIN_SUMS,
    BIN_WEIGHT,
    POISSON,
    SQUARED_ERROR,
    GrowerParameters,
    NodeBuffers,
    NodeRecord,
)
from glasstree.kernels.engine.criteria import RELATIVE_TOLERANCE, compute_weighted_impurity
from glasstree.kernels.jit import jit_inline, to_unsigned

# Gains that differ by less than these fractions of the node's weighted impurity, and of its weight, are tied.
IMPURITY_TOLERANCE = 1e-10
TOLERANCE_PER_WEIGHT = 1e-13


class RegressionStatistics(NamedTuple):
    weight: float
    value: float  # The prediction.
    target_offset: float
    target_sum: float  # The sum of weight * (target - target_offset).
    squared_error: float  # The sum of weight * (target - mean)**2.
    weighted_impurity: float


@jit_inline
def compute_class_statistics(
    parameters: GrowerParameters,
    labels: FloatArray,
    weights: FloatArray,
    current: NodeBuffers,
    node: NodeRecord,
    class_weights: FloatArray,
    compact_indices: Array,
) -> bool:
    """Fill in ``class_weights``, ``node`` and ``current`` from the rows. Return whether the node is impure.

    Per-class weights are counted and multiplied once, which is exact. ``compact_indices`` is scratch space.
    """
    compact_classes = current.compact_classes
    class_row_weights = current.class_row_weights
    is_per_class = parameters.has_per_class_weights
    fill_zeros(class_weights)
    if parameters.class_count == 2 and is_per_class:  # Integer sums vectorize.
        second_count = 0
        for i in range(len(labels)):
            compact_classes[i] = labels[i] > 0
            second_count += labels[i] > 0
        class_weights[0], class_weights[1] = len(labels) - second_count, second_count
        i = 0
        while 0 < second_count < len(labels) and labels[i] == labels[0]:
            i += 1
        class_row_weights[compact_classes[0]], class_row_weights[compact_classes[i]] = weights[0], weights[i]
    elif parameters.class_count == 2:  # Two sums fit in registers.
        first_weight = second_weight = 0.0
        for i in range(len(labels)):
            compact_classes[i] = labels[i] > 0
            first_weight += weights[i] * (1 - labels[i])
            second_weight += weights[i] * labels[i]
        class_weights[0], class_weights[1] = first_weight, second_weight
    else:
        for i in range(len(labels)):
            class_index = to_unsigned(int(labels[i]))
            compact_classes[i] = class_index
            class_row_weights[class_index] = weights[i] if is_per_class else 1.0
            class_weights[class_index] += 1.0 if is_per_class else weights[i]
    is_impure = store_class_statistics(parameters, current, node, class_weights, compact_indices)
    if 1 < current.state[0].bin_width - BIN_SUMS < len(class_weights):  # Some class is absent.
        for i in range(len(labels)):
            compact_classes[i] = compact_indices[compact_classes[i]]
    return is_impure


@jit_inline
def store_class_statistics(
    parameters: GrowerParameters,
    current: NodeBuffers,
    node: NodeRecord,
    class_weights: FloatArray,
    compact_indices: Array,
) -> bool:
    """Fill in ``node`` and ``current`` from ``class_weights``. Return whether the node is impure.

    Of more than two classes, only those present get a sum in a bin. ``compact_indices`` is overwritten
    with each one's index, and ``current.class_row_weights`` is compacted to the same order.
    """
    state = current.state[0]
    totals = current.totals
    class_row_weights = current.class_row_weights
    sum_count = 0
    weight = majority_weight = 0.0
    for class_index in range(len(class_weights)):
        if class_weights[class_index] > 0 or parameters.class_count == 2:
            class_weights[class_index] *= class_row_weights[class_index]
            totals[BIN_SUMS + sum_count] = class_weights[class_index]
            class_row_weights[sum_count] = class_row_weights[class_index]
            compact_indices[class_index] = sum_count
            sum_count += 1
            weight += class_weights[class_index]
            majority_weight = max(majority_weight, class_weights[class_index])
    totals[BIN_WEIGHT] = node.weight = weight
    state.bin_width = BIN_SUMS + sum_count
    state.target_offset = 0.0
    state.weighted_impurity = max(
        compute_weighted_impurity(parameters.criterion, totals[: state.bin_width]), 0.0
    )
    tolerance_per_weight = max(TOLERANCE_PER_WEIGHT, parameters.comparison_tolerance)
    state.gain_tolerance = IMPURITY_TOLERANCE * state.weighted_impurity + tolerance_per_weight * weight
    node.value = class_weights[len(class_weights) - 1] / weight
    node.target_std = 0.0
    return weight - majority_weight > max(parameters.comparison_tolerance, RELATIVE_TOLERANCE * weight)


@jit_inline
def compute_regression_statistics(
    parameters: GrowerParameters,
    targets: FloatArray,
    weights: FloatArray,
    current: NodeBuffers,
    node: NodeRecord,
) -> bool:
    """Fill in ``node`` and ``current`` from the rows. Return whether the node is impure."""
    criterion = parameters.criterion
    weighted_targets = current.weighted_targets
    first_target = targets[0]
    total_weight = difference_sum = 0.0
    is_varying = False
    for i in range(len(targets)):
        value, weight = targets[i], weights[i]
        total_weight += weight
        difference_sum += weight * (value - first_target)
        is_varying |= value != first_target
    prediction = mean = first_target + difference_sum / total_weight
    if criterion == ABSOLUTE_ERROR:
        prediction = _compute_weighted_median(targets, weights, total_weight)

    target_offset = 0.0 if criterion == POISSON else prediction
    squared_error = weighted_impurity = target_sum = 0.0
    for i in range(len(targets)):
        value, weight = targets[i], weights[i]
        squared_error += weight * (value - mean) ** 2
        weighted_targets[i] = weighted_target = weight * (value - target_offset)
        target_sum += weighted_target
        if criterion == ABSOLUTE_ERROR:
            weighted_impurity += abs(weighted_target)
        elif criterion == POISSON and value > 0:
            weighted_impurity += weighted_target * math.log(value / mean)
    statistics = RegressionStatistics(
        weight=total_weight,
        value=prediction,
        target_offset=target_offset,
        target_sum=target_sum,
        squared_error=squared_error,
        weighted_impurity=squared_error if criterion == SQUARED_ERROR else weighted_impurity,
    )
    return store_regression_statistics(parameters, current, node, statistics) and is_varying


@jit_inline
def store_regression_statistics(
    parameters: GrowerParameters, current: NodeBuffers, node: NodeRecord, statistics: RegressionStatistics
) -> bool:
    """Fill in ``node`` and ``current`` from ``statistics``. Return whether the node is impure."""
    state = current.state[0]
    current.totals[BIN_WEIGHT] = node.weight = statistics.weight
    current.totals[BIN_SUMS] = statistics.target_sum
    current.class_row_weights[0] = 1.0
    state.bin_width = BIN_SUMS + 1
    state.target_offset = statistics.target_offset
    state.weighted_impurity = max(statistics.weighted_impurity, 0.0)
    state.gain_tolerance = IMPURITY_TOLERANCE * state.weighted_impurity
    if parameters.criterion == POISSON:
        state.gain_tolerance += TOLERANCE_PER_WEIGHT * statistics.target_sum
    node.value = statistics.value
    node.target_std = math.sqrt(statistics.squared_error / statistics.weight)
    return state.weighted_impurity > 0


@jit_inline
def _compute_weighted_median(ascending_values: FloatArray, weights: FloatArray, total_weight: float) -> float:
    index = 0
    cumulative_weight = weights[0]
    while cumulative_weight < total_weight * (0.5 - RELATIVE_TOLERANCE):
        index += 1
        cumulative_weight += weights[index]
    if cumulative_weight <= total_weight * (0.5 + RELATIVE_TOLERANCE):
        return float(ascending_values[index] / 2 + ascending_values[index + 1] / 2)
    return float(ascending_values[index])
