"""The colors of a tree's classes, nodes and edges."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.formatting import format_amount, format_percent
from glasstree.inspection.node_figures import NodeFigures, format_lift
from glasstree.model.decision import ThresholdRule
from glasstree.parameter_checks import make_parameter_error
from glasstree.translation import translate
from glasstree.views.plot.shapes import BAR_BACKGROUND_COLOR, BORDER_COLOR, PALETTE, WHITE, interpolate_color
from glasstree.views.plot.style import Color, PlotStyle

# Color maps are their low, middle and high colors. In the one for regression, lightness varies as well as
# hue.
_VALUE_COLOR_MAP = ("#f0d060", "#7fa39a", "#123f7a")
_GRAY_COLOR_MAP = ("#b0b0b0", "#707070", "#1a1a1a")

# The strength of a box's fill, as a percentage of its color. Text stays legible on the strongest.
_LEAF_TINT_PERCENT = 13
_MAX_TINT_PERCENT = 40
_MAX_GRAY_TINT_PERCENT = 18


class LegendEntry(NamedTuple):
    label: str
    color: str | None


class TreeColors:
    """Colors each node by its predicted class, its predicted value or, if that is shown, its event rate.

    Attributes
    ----------
    class_colors : list of str
        Empty in regression.
    node_colors : list of str
    edge_colors : list of str
        The color of each node, blended toward gray as its prediction approaches a tie.
    """

    def __init__(self, figures: NodeFigures, style: PlotStyle) -> None:
        self._figures = figures
        self._model = model = figures.model
        self._is_filled = style.filled
        self._max_tint_percent = _MAX_GRAY_TINT_PERCENT if style.grayscale else _MAX_TINT_PERCENT
        custom_colors = None
        if style.fill_colors is not None and style.filled is not False and not style.grayscale:
            custom_colors = _parse_fill_colors(style.fill_colors, len(model.classes) or 1)
        self._color_map = _GRAY_COLOR_MAP if style.grayscale else _VALUE_COLOR_MAP
        self.class_colors: list[str] = []

        # From 0 to 1: how far a node is from a tie, from the overall event rate, or from the lowest value.
        strengths: FloatArray
        if model.is_regression:
            if custom_colors:
                [color] = custom_colors
                self._color_map = (
                    interpolate_color(WHITE, color, 20),
                    interpolate_color(WHITE, color, 60),
                    color,
                )
            values = model.tree.value[:, 0]
            self._min_value, self._max_value = values.min().item(), values.max().item()
            self.node_colors = [self.compute_value_color(value) for value in values.tolist()]
            strengths = (values - self._min_value) / (self._max_value - self._min_value or 1)
        else:
            self.class_colors = custom_colors or _assign_class_colors(figures, style.grayscale)
            if figures.shows_event_rate:
                assert model.positive_index is not None
                if not style.grayscale:
                    negative_color = self.class_colors[1 - model.positive_index]
                    self._color_map = (negative_color, BORDER_COLOR, self.class_colors[model.positive_index])
                positions = _scale_lifts(figures.lifts)
                self.node_colors = [_map_color(self._color_map, position) for position in positions.tolist()]
                strengths = np.abs(2 * positions - 1)
            else:
                self.node_colors = [self.class_colors[index] for index in model.node_class_indices.tolist()]
                chance = 1 / max(len(model.classes), 2)
                strengths = ((figures.probabilities - chance) / (1 - chance)).clip(0, 1)
        self._strengths: list[float] = strengths.tolist()
        edge_strengths = np.ones_like(strengths) if model.is_regression else strengths
        edge_percents = (15 + 50 * edge_strengths).round().astype(int).tolist()
        self.edge_colors = list(
            map(interpolate_color, repeat(BAR_BACKGROUND_COLOR), self.node_colors, edge_percents)
        )

    def compute_value_color(self, value: float) -> str:
        """Map a regression target to a color. Values outside the nodes' predictions are clipped."""
        return _map_color(
            self._color_map, (value - self._min_value) / (self._max_value - self._min_value or 1)
        )

    def compute_fill_color(self, node: int, is_expanded: bool) -> str:
        """Return the background of ``node``'s box. By default the tint emphasizes the leaves."""
        if self._is_filled is None and self._figures.shows_event_rate:
            percent = self._max_tint_percent // 3 if is_expanded else self._max_tint_percent
        elif self._is_filled is None:
            percent = 0 if is_expanded else _LEAF_TINT_PERCENT
        else:
            percent = round(self._max_tint_percent * self._strengths[node]) if self._is_filled else 0
        return interpolate_color(WHITE, self.node_colors[node], percent)

    def build_scale_legend(self) -> list[LegendEntry]:
        """Return the ends and the middle of the color map, or nothing if nodes are colored by class."""
        figures = self._figures
        if self._model.is_regression:
            values = np.linspace(self._min_value, self._max_value, 3).tolist()
            color_by_label = {format_amount(value): self.compute_value_color(value) for value in values}
        elif figures.shows_event_rate:
            rates = np.nan_to_num(figures.event_rates, nan=figures.event_rates[0])
            color_by_label = {}
            for node in (int(rates.argmin()), 0, int(rates.argmax())):
                rate, lift = format_percent(rates.item(node)), format_lift(figures.lifts.item(node))
                color_by_label[translate("{rate} (lift {lift})", rate=rate, lift=lift)] = self.node_colors[
                    node
                ]
        else:
            return []
        return [LegendEntry(label, color) for label, color in color_by_label.items()]


def _map_color(color_map: tuple[str, str, str], position: float) -> str:
    """Return the color at ``position``, which is clipped to the range from 0 to 1."""
    low_color, middle_color, high_color = color_map
    step = min(max(round(200 * position), 0), 200)  # Two segments of 100 steps each.
    if step < 100:
        return interpolate_color(low_color, middle_color, step)
    return interpolate_color(middle_color, high_color, step - 100)


def _scale_lifts(lifts: FloatArray) -> FloatArray:
    """Map a lift of 0 to 0, of 1 to 0.5 and the highest to 1. Above 1 the scale is logarithmic."""
    lifts = np.nan_to_num(lifts, nan=1.0)
    logarithms = np.log(lifts.clip(1))
    return np.asarray((lifts.clip(0, 1) + logarithms / (logarithms.max() or 1)) / 2)


def _assign_class_colors(figures: NodeFigures, is_grayscale: bool) -> list[str]:
    model = figures.model
    class_count = len(model.classes)
    if is_grayscale:
        lightest, _, darkest = _GRAY_COLOR_MAP
        percents = np.linspace(0, 100, class_count).round().astype(int).tolist()
        colors = [interpolate_color(lightest, darkest, percent) for percent in percents]
    else:
        colors = [PALETTE[class_index % len(PALETTE)] for class_index in range(class_count)]
    if (figures.shows_event_rate or isinstance(model.decision, ThresholdRule)) and model.positive_index == 0:
        colors.reverse()  # An event is always orange, or dark.
    return colors


def _parse_fill_colors(colors: Sequence[Color], expected_count: int) -> list[str]:
    from matplotlib.colors import to_hex  # Deferred, because it is slow to import and SVG does not need it.

    if isinstance(colors, str) or len(colors) != expected_count:
        raise make_parameter_error(
            "fill_colors",
            colors,
            translate("a list of length {expected_count}", expected_count=expected_count),
        )
    try:
        return [to_hex(color) for color in colors]  # type: ignore[arg-type]
    except ValueError as error:
        raise InputError(
            translate("The 'fill_colors' parameter must list Matplotlib colors: {error}", error=error)
        ) from error
