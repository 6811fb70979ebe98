"""Histograms of a node's split feature over the given rows, as drawn inside the node's box."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.formatting import format_number
from glasstree.inspection.encoding import encode_target
from glasstree.model.conditions import IntervalCondition, format_threshold
from glasstree.model.model import Model
from glasstree.table.adapters import ColumnLike, TableLike
from glasstree.table.schema import Column
from glasstree.views.plot.labels import TreeLabels
from glasstree.views.plot.shapes import BORDER_COLOR, MUTED_TEXT_COLOR, TEXT_COLOR, Rectangle, Shape, Text
from glasstree.views.plot.text_metrics import measure_text_width

BIN_COUNT = 24

# Values beyond this quantile at either end go into the end bins, so that outliers do not compress the axis.
_TAIL_QUANTILE = 0.005
# Larger values are dropped along with the missing ones, because the range of the axis would overflow.
_MAX_MAGNITUDE = 1e300

_HEIGHT = 40
_MIN_WIDTH = 150
_BAR_SPACING = 0.8
_THRESHOLD_LINE_WIDTH = 1.4
_AXIS_FONT_SIZE = 9
_AXIS_LABEL_HEIGHT = 12
_AXIS_LABEL_SPACING = 6


class Histogram(NamedTuple):
    """The distribution of one numeric feature among the rows that reach one node.

    Attributes
    ----------
    weights : float64[BIN_COUNT, class_count + 1]
        Row weight by bin and class. The last column is for labels that the model lacks; in regression it is
        the only column.
    target_means : float64[BIN_COUNT]
        The mean target of each bin. Used only in regression.
    threshold_positions : list of float
        The split's thresholds, from 0 at the left end of the axis to 1 at the right end.
    left_label, right_label : str
        The values at the ends of the axis.
    """

    weights: FloatArray
    target_means: FloatArray
    threshold_positions: list[float]
    left_label: str
    right_label: str


def compute_histograms(
    model: Model, labels: TreeLabels, nodes: Iterable[int], X: TableLike, y: ColumnLike
) -> dict[int, Histogram]:
    """Return a histogram for each of the internal ``nodes``.

    A node is omitted if its split has no threshold, or if no row with a value for its feature reaches it.
    """
    table = model.encode_table(X)
    target_values = encode_target(model, y, table.row_count)
    membership = model.predictor.compute_leaf_membership(table)
    # Sorted by leaf, the rows of every subtree are contiguous.
    order = np.argsort(membership.leaf, kind="stable")
    row_indices = membership.row[order]
    leaves = membership.leaf[order]
    fractions = membership.fraction[order]

    histograms = {}
    for node in nodes:
        split = labels.splits[node]
        assert split is not None
        thresholds = [
            condition.high
            for condition in split.primary.branch_conditions
            if isinstance(condition, IntervalCondition) and condition.high < inf
        ]
        start, end = np.searchsorted(leaves, [node, model.tree.subtree_end[node]])
        node_rows = row_indices[start:end]
        feature_values = table.columns[split.primary.feature][node_rows].astype(np.float64)
        is_usable = np.abs(feature_values) < _MAX_MAGNITUDE
        if thresholds and is_usable.any():
            histograms[node] = _compute_histogram(
                feature_values=feature_values[is_usable],
                target_values=target_values[node_rows][is_usable],
                row_weights=fractions[start:end][is_usable],
                thresholds=thresholds,
                column=split.primary.column,
                class_count=len(model.classes),
            )
    return histograms


def _compute_histogram(
    *,
    feature_values: FloatArray,
    target_values: FloatArray,
    row_weights: FloatArray,
    thresholds: list[float],
    column: Column,
    class_count: int,
) -> Histogram:
    """Bin ``feature_values``. ``target_values`` are class indices, unless ``class_count`` is 0."""
    low = min(float(np.quantile(feature_values, _TAIL_QUANTILE, method="lower")), *thresholds)
    high = max(float(np.quantile(feature_values, 1 - _TAIL_QUANTILE, method="higher")), *thresholds)
    bin_width = (high - low) / (BIN_COUNT - 1) or 1.0
    # Bin edges are measured from the first threshold, so that no bin straddles it.
    origin = thresholds[0]
    left_bin_count = int(np.floor((origin - low) / bin_width)) + 1
    unclipped_indices = np.ceil((feature_values - origin) / bin_width) + left_bin_count - 1
    bin_indices = unclipped_indices.clip(0, BIN_COUNT - 1).astype(np.intp)

    class_indices = target_values.astype(np.intp) if class_count else np.zeros_like(bin_indices)
    weights = np.zeros((BIN_COUNT, class_count + 1))
    np.add.at(weights, (bin_indices, class_indices), row_weights)
    target_sums = np.bincount(bin_indices, row_weights * target_values, BIN_COUNT)

    left_prefix = "≤ " if feature_values.min() < low else ""
    right_prefix = "≥ " if feature_values.max() > high else ""
    return Histogram(
        weights=weights,
        target_means=target_sums / weights[:, 0].clip(1e-9),
        threshold_positions=[
            min((left_bin_count + (threshold - origin) / bin_width) / BIN_COUNT, 1.0)
            for threshold in thresholds
        ],
        left_label=left_prefix + _format_axis_value(low, column),
        right_label=right_prefix + _format_axis_value(high, column),
    )


def _format_axis_value(value: float, column: Column) -> str:
    if column.kind == "time":
        return format_threshold(float(round(value)), column)[: len("YYYY-MM-DD")]
    return format_number(value, 3)


def measure_histogram_width(histogram: Histogram) -> float:
    """Return the smallest width at which ``histogram`` is legible and its axis labels do not overlap."""
    label_width = measure_text_width(histogram.left_label + histogram.right_label, _AXIS_FONT_SIZE)
    return max(_MIN_WIDTH, label_width + _AXIS_LABEL_SPACING)


def draw_histogram(
    shapes: list[Shape], histogram: Histogram, labels: TreeLabels, width: int, top: int
) -> int:
    """Append ``histogram`` to ``shapes``, centered on x = 0 below ``top``, and return its bottom y."""
    left = -width / 2
    axis_y = top + _HEIGHT
    bin_width = width / BIN_COUNT
    bar_heights = histogram.weights * (_HEIGHT / histogram.weights.sum(axis=1).max())
    bar_tops = axis_y - bar_heights.cumsum(axis=1)
    class_colors = [*labels.colors.class_colors, BORDER_COLOR]
    for bin_index, class_index in np.argwhere(bar_heights).tolist():
        if labels.model.is_regression:
            color = labels.colors.compute_value_color(histogram.target_means.item(bin_index))
        else:
            color = class_colors[class_index]
        bar = Rectangle(
            x=round(left + bin_index * bin_width + _BAR_SPACING / 2, 2),
            y=round(bar_tops.item(bin_index, class_index), 2),
            width=round(bin_width - _BAR_SPACING, 2),
            height=round(bar_heights.item(bin_index, class_index), 2),
            fill=color,
        )
        shapes.append(bar)

    shapes.append(Rectangle(left, axis_y, width, 1, BORDER_COLOR))
    for position in histogram.threshold_positions:
        line_x = round(left + position * width - _THRESHOLD_LINE_WIDTH / 2, 1)
        shapes.append(Rectangle(line_x, top - 1, _THRESHOLD_LINE_WIDTH, _HEIGHT + 4, TEXT_COLOR))
    bottom = axis_y + _AXIS_LABEL_HEIGHT
    shapes.append(Text(left, bottom, histogram.left_label, _AXIS_FONT_SIZE, MUTED_TEXT_COLOR, anchor="start"))
    shapes.append(Text(-left, bottom, histogram.right_label, _AXIS_FONT_SIZE, MUTED_TEXT_COLOR, anchor="end"))
    return bottom
