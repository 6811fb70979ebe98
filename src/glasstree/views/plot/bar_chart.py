"""A horizontal bar chart as a ``Scene``, used for feature importances."""

from collections.abc import Sequence
from typing import NamedTuple

from glasstree.formatting import format_number
from glasstree.views.plot.scene import MARGIN, TITLE_BASELINE, TITLE_FONT_SIZE, draw_footnotes
from glasstree.views.plot.shapes import (
    BORDER_COLOR,
    MUTED_TEXT_COLOR,
    PALETTE,
    TEXT_COLOR,
    Group,
    Rectangle,
    Scene,
    Shape,
    Text,
)
from glasstree.views.plot.text_metrics import measure_text_width, wrap_text

_POSITIVE_COLOR = PALETTE[0]
_NEGATIVE_COLOR = PALETTE[1]

_PLOT_TOP = MARGIN + 26
_PLOT_WIDTH = 360
_BAR_HEIGHT = 16
_ERROR_BAR_HEIGHT = 1.5
_ROW_PADDING = 8

_LABEL_FONT_SIZE = 12
_LABEL_LINE_HEIGHT = 15
_LABEL_SPACING = 8
_MAX_LABEL_WIDTH = 240

_VALUE_FONT_SIZE = 11
_VALUE_SPACING = 6
_MIN_RIGHT_MARGIN = 76


class Bar(NamedTuple):
    """One bar. A nonzero ``std`` is drawn as an error bar to both sides of ``value``."""

    label: str
    value: float
    std: float


def build_bar_chart(title: str, bars: Sequence[Bar], footnotes: Sequence[str]) -> Scene:
    """Draw ``bars`` from top to bottom, each with its label on the left and its value on the right."""
    wrapped_labels = [wrap_text(bar.label, _MAX_LABEL_WIDTH, _LABEL_FONT_SIZE) for bar in bars]
    label_widths = [measure_text_width(line, _LABEL_FONT_SIZE) for lines in wrapped_labels for line in lines]
    label_right = MARGIN + round(max(label_widths, default=0))
    plot_left = label_right + _LABEL_SPACING
    axis_min = min([0.0, *(bar.value - bar.std for bar in bars)])
    axis_max = max([0.0, *(bar.value + bar.std for bar in bars)])
    pixels_per_unit = _PLOT_WIDTH / (axis_max - axis_min or 1.0)
    zero_x = plot_left - axis_min * pixels_per_unit

    shapes: list[Shape] = [Text(MARGIN, TITLE_BASELINE, title, TITLE_FONT_SIZE, is_bold=True, anchor="start")]
    row_top = _PLOT_TOP
    for bar, lines in zip(bars, wrapped_labels, strict=True):
        for line_number, line in enumerate(lines, start=1):
            baseline = row_top + _LABEL_LINE_HEIGHT * line_number + 1
            shapes.append(Text(label_right, baseline, line, _LABEL_FONT_SIZE, anchor="end"))
        row_height = _LABEL_LINE_HEIGHT * len(lines) + _ROW_PADDING
        shapes += _draw_bar(bar, zero_x, row_top + row_height / 2, pixels_per_unit)
        row_top += row_height
    shapes.append(Rectangle(zero_x - 1, _PLOT_TOP, 1, row_top - _PLOT_TOP, BORDER_COLOR))

    value_width = max((measure_text_width(_format_value(bar), _VALUE_FONT_SIZE) for bar in bars), default=0)
    right_margin = max(_MIN_RIGHT_MARGIN, value_width + 2 * _VALUE_SPACING)
    title_width = measure_text_width(title, TITLE_FONT_SIZE, is_bold=True) + 2 * MARGIN
    width = round(max(plot_left + _PLOT_WIDTH + right_margin, title_width))
    footer, bottom = draw_footnotes(footnotes, width, row_top + 4)
    return Scene(width=width, height=bottom + MARGIN, description=title, groups=[Group(0, 0, shapes), footer])


def _draw_bar(bar: Bar, zero_x: float, center_y: float, pixels_per_unit: float) -> list[Shape]:
    """Return the bar, its error bar and its printed value."""
    end_x = zero_x + bar.value * pixels_per_unit
    std_length = bar.std * pixels_per_unit
    color = _POSITIVE_COLOR if bar.value > 0 else _NEGATIVE_COLOR
    bar_top = center_y - _BAR_HEIGHT / 2
    shapes: list[Shape] = [Rectangle(min(zero_x, end_x), bar_top, abs(end_x - zero_x), _BAR_HEIGHT, color)]
    if bar.std:
        error_top = center_y - _ERROR_BAR_HEIGHT / 2
        shapes.append(Rectangle(end_x - std_length, error_top, 2 * std_length, _ERROR_BAR_HEIGHT, TEXT_COLOR))
    value_x = max(zero_x, end_x + std_length) + _VALUE_SPACING
    shapes.append(
        Text(value_x, center_y + 4, _format_value(bar), _VALUE_FONT_SIZE, MUTED_TEXT_COLOR, anchor="start")
    )
    return shapes


def _format_value(bar: Bar) -> str:
    return format_number(bar.value, 3)
