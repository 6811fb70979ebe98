"""Draw the box of each node and of each edge label.

A box's shapes have their origin at the middle of its top side. Each ``_draw_*`` helper appends to ``shapes``
below ``top``, and returns the y coordinate at which the next element starts.
"""

from collections.abc import Iterable
from math import ceil

import numpy as np

from glasstree.formatting import format_weight
from glasstree.translation import translate
from glasstree.views.plot.histograms import Histogram, draw_histogram, measure_histogram_width
from glasstree.views.plot.labels import FIGURE_SEPARATOR, NO_BREAK_SPACE, TreeLabels
from glasstree.views.plot.shapes import (
    BAR_BACKGROUND_COLOR,
    BORDER_COLOR,
    MAIN_FONT_SIZE,
    MUTED_TEXT_COLOR,
    TEXT_COLOR,
    WHITE,
    Rectangle,
    Shape,
    ShapeBase,
    Text,
)
from glasstree.views.plot.text_metrics import measure_text_width, wrap_text

_PADDING = 9
_CORNER_RADIUS = 6
_MIN_CONTENT_WIDTH = 76
_MAX_TEXT_WIDTH = 180
_MAX_WORD_WIDTH = 300  # A box widens up to this rather than break a word.
_MAX_FIGURE_LINE_WIDTH = 150
_LINE_SPACING = 4
# A collapsed node is drawn as a stack: two more frames show below its own, at these offsets.
_STACK_OFFSETS = (8, 4)

_MAX_EDGE_LABEL_WIDTH = 130
_MAX_NO_BREAK_EDGE_LABEL_WIDTH = 200
_MAX_EDGE_LABEL_LINES = 30
_EDGE_LABEL_CORNER_RADIUS = 9

_BAR_HEIGHT = 7
_MAX_BAR_SEGMENTS = 12  # Rarer classes are left gray.
_MAX_PRINTED_CLASS_COUNTS = 4  # With more classes, the counts appear only in the tooltip.
_SWATCH_SIZE = 6
_SWATCH_ADVANCE = 9  # From the left side of a swatch to its text.
_CLASS_COUNT_SPACING = 7


class _TextStyle(ShapeBase, frozen=True):
    font_size: float
    color: str
    is_bold: bool = False


_TITLE_STYLE = _TextStyle(13, TEXT_COLOR, is_bold=True)
_SUBTITLE_STYLE = _TextStyle(11, MUTED_TEXT_COLOR)
_SMALL_STYLE = _TextStyle(10, MUTED_TEXT_COLOR)
_PATH_ANNOTATION_STYLE = _TextStyle(11, TEXT_COLOR, is_bold=True)
_CONDITION_STYLE = _TextStyle(MAIN_FONT_SIZE, TEXT_COLOR)

type _StyledLine = tuple[str, _TextStyle]


class LabelBox(ShapeBase, frozen=True):
    """A drawn node or edge label that has not been positioned yet."""

    width: int
    height: int
    shapes: list[Shape]
    tooltip: str


class NodeRenderer:
    """Draws the node boxes and edge labels of one tree."""

    def __init__(self, labels: TreeLabels) -> None:
        self._labels = labels
        self._tree = tree = labels.model.tree
        self._is_regression = labels.model.is_regression
        if self._is_regression:
            # Every node's mean and standard deviation are drawn on this one axis.
            self._axis_min = float((tree.value[:, 0] - tree.target_std).min())
            self._axis_range = float((tree.value[:, 0] + tree.target_std).max()) - self._axis_min or 1.0
        else:
            # Per node: its most frequent classes, in class order, and their counts.
            class_counts = tree.observed_class_counts
            if class_counts is None:  # The graphics footnote says so.
                class_counts = tree.class_weights
            classes_by_count = np.argsort(-class_counts, kind="stable")
            self._top_classes = np.sort(classes_by_count[:, :_MAX_BAR_SEGMENTS])
            self._top_class_counts = np.take_along_axis(class_counts, self._top_classes, axis=1)
            self._total_counts = class_counts.sum(axis=1)

    def draw_node(
        self,
        node: int,
        is_collapsed: bool = False,
        path_annotation: str = "",
        histogram: Histogram | None = None,
    ) -> LabelBox:
        """Draw ``node``. A ``path_annotation`` marks it as on the decision path, with a thick frame."""
        label = self._labels.format_node(node, is_collapsed)
        header_lines = [*_wrap_lines(label.title, _TITLE_STYLE), *_join_figures(label.figures)]
        annotations = label.annotations
        if not is_collapsed:
            annotations = [*annotations, *self._labels.format_routing_annotations(node)]
        footer_lines = [line for text in annotations for line in self._wrap_annotation(text)]
        if path_annotation:
            footer_lines += _wrap_lines(path_annotation, _PATH_ANNOTATION_STYLE)
        class_counts = self._get_class_counts(node)
        count_texts = []
        if 1 < len(self._labels.class_labels) <= _MAX_PRINTED_CLASS_COUNTS:
            count_texts = [
                self._labels.format_class_count(count, self._total_counts.item(node))
                for _, count in class_counts
            ]

        min_widths = [
            _MIN_CONTENT_WIDTH,
            sum(_measure_class_count(text) + _CLASS_COUNT_SPACING for text in count_texts),
            measure_histogram_width(histogram) if histogram else 0,
            *map(_measure_line, header_lines + footer_lines),
        ]
        content_width = _round_up_to_even(max(min_widths))

        shapes: list[Shape] = []
        y = _draw_lines(shapes, header_lines, _PADDING - 3) + 6
        if histogram:
            y = draw_histogram(shapes, histogram, self._labels, content_width, y) + 5
        if self._is_regression:
            y = self._draw_mean_and_std(shapes, node, content_width, y)
        else:
            y = self._draw_class_bar(shapes, node, class_counts, content_width, y)
            if count_texts:
                y = self._draw_class_counts(shapes, count_texts, content_width, y)
        height = _draw_lines(shapes, footer_lines, y) + _PADDING - 2
        width = content_width + 2 * _PADDING

        frames = self._build_frames(node, width, height, is_collapsed, is_on_path=bool(path_annotation))
        return LabelBox(
            width=width,
            height=height + max(_STACK_OFFSETS) if is_collapsed else height,
            shapes=[*frames, *shapes],
            tooltip=self._format_tooltip(node, label.title, class_counts),
        )

    def draw_edge_label(self, child: int) -> LabelBox:
        """Draw the label of the edge into ``child``. The root has no such edge, and gets an empty box."""
        if child == 0:
            return LabelBox(width=0, height=0, shapes=[], tooltip="")
        condition, missing_suffix = self._labels.format_edge(child)
        max_width = _MAX_NO_BREAK_EDGE_LABEL_WIDTH if NO_BREAK_SPACE in condition else _MAX_EDGE_LABEL_WIDTH
        max_line_count = None if self._labels.style.full_conditions else _MAX_EDGE_LABEL_LINES
        texts = wrap_text(
            condition,
            max_width,
            MAIN_FONT_SIZE,
            max_line_count=max_line_count,
            max_word_width=_MAX_WORD_WIDTH,
        )
        lines = [(text, _CONDITION_STYLE) for text in texts]
        if missing_suffix:
            lines.append((missing_suffix, _SMALL_STYLE))
        shapes: list[Shape] = []
        width = _round_up_to_even(max(map(_measure_line, lines))) + 12
        height = _draw_lines(shapes, lines, 1) + 5
        radius = _EDGE_LABEL_CORNER_RADIUS if self._labels.style.rounded else 0
        frame = Rectangle(-width // 2, 0, width, height, WHITE, BAR_BACKGROUND_COLOR, radius)
        return LabelBox(width, height, [frame, *shapes], tooltip=self._labels.format_full_condition(child))

    def _wrap_annotation(self, text: str) -> list[_StyledLine]:
        if self._labels.style.full_conditions:
            lines = wrap_text(text, _MAX_TEXT_WIDTH, _SMALL_STYLE.font_size, max_line_count=None)
            return [(line, _SMALL_STYLE) for line in lines]
        return _wrap_lines(text, _SMALL_STYLE)

    def _get_class_counts(self, node: int) -> list[tuple[int, float]]:
        """Return ``(class_index, count)`` for the most frequent classes of ``node``; none in regression."""
        if self._is_regression:
            return []
        return list(zip(self._top_classes[node].tolist(), self._top_class_counts[node].tolist(), strict=True))

    def _format_tooltip(self, node: int, title: str, class_counts: list[tuple[int, float]]) -> str:
        labels = self._labels
        split = labels.splits[node]
        heading = (
            translate("{title} (node {node})", title=title, node=node)
            if split
            else translate("{title} (rule {rule_number})", title=title, rule_number=labels.rule_numbers[node])
        )
        distribution = ", ".join(
            f"{labels.class_labels[class_index]} {format_weight(count)}"
            for class_index, count in class_counts
            if count
        )
        return "\n".join(filter(None, [heading, distribution, labels.format_full_routing_note(node)]))

    def _build_frames(
        self, node: int, width: int, height: int, is_collapsed: bool, is_on_path: bool
    ) -> list[Rectangle]:
        """Return the background rectangles, from back to front."""
        colors = self._labels.colors
        is_expanded = not is_collapsed and self._labels.splits[node] is not None
        stroke = BORDER_COLOR if is_expanded else colors.node_colors[node]
        fill = colors.compute_fill_color(node, is_expanded)
        corner_radius = _CORNER_RADIUS if self._labels.style.rounded else 0
        left = -width // 2
        frame = Rectangle(
            x=left,
            y=0,
            width=width,
            height=height,
            fill=fill,
            stroke=TEXT_COLOR if is_on_path else stroke,
            corner_radius=corner_radius,
            stroke_width=2 if is_on_path else 1,
        )
        if not is_collapsed:
            return [frame]
        stacked_frames = [
            Rectangle(left + offset, offset, width - 2 * offset, height, fill, stroke, corner_radius)
            for offset in _STACK_OFFSETS
        ]
        return [*stacked_frames, frame]

    def _draw_class_bar(
        self, shapes: list[Shape], node: int, class_counts: list[tuple[int, float]], width: int, top: int
    ) -> int:
        """Draw the class distribution as a stacked bar."""
        colors = self._labels.colors.class_colors
        total_count = self._total_counts.item(node)
        if not total_count or len(colors) > _MAX_BAR_SEGMENTS:
            shapes.append(Rectangle(-width // 2, top, width, _BAR_HEIGHT, BAR_BACKGROUND_COLOR))
        x = -width / 2
        for class_index, count in class_counts:
            if count:
                length = width * count / total_count
                shapes.append(Rectangle(round(x, 1), top, round(length, 1), _BAR_HEIGHT, colors[class_index]))
                x += length
        return top + _BAR_HEIGHT + 2

    def _draw_class_counts(self, shapes: list[Shape], count_texts: list[str], width: int, top: int) -> int:
        """Draw a color swatch and the count of each class, justified across ``width``."""
        item_widths = [_measure_class_count(text) for text in count_texts]
        spacing = (width - sum(item_widths)) / (len(count_texts) - 1)
        font_size = _SMALL_STYLE.font_size
        baseline = top + 11
        swatch_top = baseline - _SWATCH_SIZE - 1
        x = -width / 2
        for color, text, item_width in zip(
            self._labels.colors.class_colors, count_texts, item_widths, strict=True
        ):
            left = round(x)
            shapes.append(Rectangle(left, swatch_top, _SWATCH_SIZE, _SWATCH_SIZE, color, corner_radius=3))
            shapes.append(
                Text(left + _SWATCH_ADVANCE, baseline, text, font_size, MUTED_TEXT_COLOR, anchor="start")
            )
            x += item_width + spacing
        return baseline + 1

    def _draw_mean_and_std(self, shapes: list[Shape], node: int, width: int, top: int) -> int:
        """Draw the target axis, a bar of one standard deviation to each side of the mean, and the mean."""
        mean_x = width * ((self._tree.value.item(node) - self._axis_min) / self._axis_range - 0.5)
        std_length = width * self._tree.target_std.item(node) / self._axis_range
        axis = Rectangle(-width // 2, top + 3, width, 3, BAR_BACKGROUND_COLOR)
        std_bar = Rectangle(
            x=round(mean_x - std_length, 1),
            y=top + 1,
            width=round(2 * std_length, 1),
            height=_BAR_HEIGHT,
            fill=self._labels.colors.node_colors[node],
            corner_radius=2,
        )
        mean_marker = Rectangle(round(mean_x - 1, 1), top - 1, 2, _BAR_HEIGHT + 4, TEXT_COLOR)
        shapes += [axis, std_bar, mean_marker]
        return top + _BAR_HEIGHT + 4


def _wrap_lines(text: str, style: _TextStyle) -> list[_StyledLine]:
    lines = wrap_text(text, _MAX_TEXT_WIDTH, style.font_size, style.is_bold, max_word_width=_MAX_WORD_WIDTH)
    return [(line, style) for line in lines]


def _join_figures(figures: list[str]) -> list[_StyledLine]:
    """Put as many whole ``figures`` on each line as fit."""
    lines = [figures[0]]
    for figure in figures[1:]:
        joined_line = f"{lines[-1]}{FIGURE_SEPARATOR}{figure}"
        if measure_text_width(joined_line, _SUBTITLE_STYLE.font_size) <= _MAX_FIGURE_LINE_WIDTH:
            lines[-1] = joined_line
        else:
            lines.append(figure)
    return [wrapped_line for line in lines for wrapped_line in _wrap_lines(line, _SUBTITLE_STYLE)]


def _measure_line(line: _StyledLine) -> float:
    text, style = line
    return measure_text_width(text, style.font_size, style.is_bold)


def _measure_class_count(count_text: str) -> float:
    return measure_text_width(count_text, _SMALL_STYLE.font_size) + _SWATCH_ADVANCE


def _round_up_to_even(width: float) -> int:
    """Return an even width, so that both sides of a centered box lie on whole pixels."""
    return ceil(width / 2) * 2


def _draw_lines(shapes: list[Shape], lines: Iterable[_StyledLine], top: int) -> int:
    """Draw centered lines of text."""
    y = top
    for text, style in lines:
        y += int(style.font_size) + _LINE_SPACING
        shapes.append(Text(0, y - _LINE_SPACING // 2, text, style.font_size, style.color, style.is_bold))
    return y
