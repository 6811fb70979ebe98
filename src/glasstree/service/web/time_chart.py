"""A chart of non-negative values against time, written directly as SVG.

The Monitor page draws seven per request. Matplotlib needs longer for that than the page's queries do.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from math import floor, log10

from markupsafe import Markup, escape

from glasstree.report.chart_colors import BLUE, GRAY, GRID_COLOR, ORANGE, TEXT_COLOR
from glasstree.views.plot.text_metrics import measure_text_width

# In points.
_WIDTH, _HEIGHT = 331, 173
_LEFT, _RIGHT, _TOP, _BOTTOM = 43, 314, 21, 152  # The sides of the plot area.
_TICK_LENGTH = 3.5
_LEGEND_Y = 9
_LEGEND_FONT_SIZE = 9
_LEGEND_KEY_WIDTH = 18

_RIGHT_MARGIN = 0.02  # As a fraction of the time range.
_MIN_SPAN_WIDTH = 1.5
_HEADROOM = 1.15  # Leaves space for labels above the data.
_MAX_TICK_INTERVALS = 5

type _Point = tuple[float, float]


class TimeChart:
    """Collects shapes, back to front. Times are Unix times, and a value of None leaves a gap.

    Parameters
    ----------
    start_time, end_time : float
        The horizontal range. An earlier time is drawn at ``start_time``.
    max_value : float
        The highest value that will be drawn.
    format_tick : callable
        Formats a value on the vertical axis.
    """

    def __init__(
        self, start_time: float, end_time: float, max_value: float, format_tick: Callable[[float], str]
    ) -> None:
        self._start_time = start_time
        self._duration = (end_time - start_time) * (1 + _RIGHT_MARGIN)
        self._axis_max = _HEADROOM * (max_value or 1)
        self._format_tick = format_tick
        self._background: list[Markup] = []
        self._shapes: list[Markup] = []
        self._legend_x: float = _LEFT + 4

    def draw_line(
        self, times: Sequence[float], values: Sequence[float | None], color: str = BLUE, label: str = ""
    ) -> None:
        """Draw a line with a dot at each value."""
        for points in self._split_at_missing_values(times, values):
            self._shapes += _format_dotted_line(points, points, color)
        if label:
            left, right = self._add_legend_label(label)
            center = ((left + right) / 2, _LEGEND_Y)
            self._shapes += _format_dotted_line([(left, _LEGEND_Y), (right, _LEGEND_Y)], [center], color)

    def draw_rings(self, times: Sequence[float], values: Sequence[float | None]) -> None:
        for points in self._split_at_missing_values(times, values):
            self._shapes += [
                _format_element("circle", cx=x, cy=y, r=2.5, fill="white", stroke=BLUE) for x, y in points
            ]

    def draw_steps(
        self, edges: Sequence[float], values: Sequence[float | None], limit_label: str = ""
    ) -> None:
        """Draw each value between two adjacent ``edges``. With a label it is a limit, and is dashed."""
        lines = self._split_at_missing_values(*_list_step_corners(edges, values))
        if limit_label:
            lines.append([(x, _LEGEND_Y) for x in self._add_legend_label(limit_label)])
        style = {"stroke": ORANGE, "stroke_dasharray": "5.5 2.4"} if limit_label else {"stroke": BLUE}
        self._shapes += [_format_polyline(points, stroke_width=1.5, **style) for points in lines]

    def draw_bars(self, edges: Sequence[float], values: Sequence[float]) -> None:
        """Fill the area up to each value, between two adjacent ``edges``."""
        [points] = self._split_at_missing_values(*_list_step_corners(edges, values))
        outline = [(points[0][0], _BOTTOM), *points, (points[-1][0], _BOTTOM)]
        self._shapes.append(_format_polygon(outline, BLUE, opacity=0.6))

    def draw_band(
        self, times: Sequence[float], lows: Sequence[float | None], highs: Sequence[float | None], label: str
    ) -> None:
        """Fill the area between ``lows`` and ``highs``, which have the same gaps."""
        pairs = zip(
            self._split_at_missing_values(times, lows),
            self._split_at_missing_values(times, highs),
            strict=True,
        )
        outlines = [lower + upper[::-1] for lower, upper in pairs]
        outlines.append(_list_corners(*self._add_legend_label(label), _LEGEND_Y - 3, _LEGEND_Y + 3))
        self._shapes += [_format_polygon(outline, BLUE, opacity=0.15) for outline in outlines]

    def shade_span(self, start_time: float, end_time: float, color: str) -> None:
        left = self._scale_time(start_time)
        right = max(self._scale_time(end_time), left + _MIN_SPAN_WIDTH)
        self._background.append(_format_polygon(_list_corners(left, right, _TOP, _BOTTOM), color))

    def draw_vertical_line(self, time: float) -> None:
        x = self._scale_time(time)
        self._shapes.append(_format_polyline([(x, _TOP), (x, _BOTTOM)], stroke=GRAY))

    def draw_top_label(self, time: float, text: str) -> None:
        self._shapes.append(
            _format_element("text", text, x=self._scale_time(time) + 3, y=_TOP + 9, fill=GRAY)
        )

    def draw_axis_marker(self, time: float) -> None:
        x = self._scale_time(time)
        self._shapes.append(_format_polygon([(x - 3, _BOTTOM), (x, _BOTTOM - 6), (x + 3, _BOTTOM)], GRAY))

    def draw_placeholder(self, text: str) -> None:
        x, y = (_LEFT + _RIGHT) / 2, _TOP + (_BOTTOM - _TOP) / 4
        self._shapes.append(_format_element("text", text, x=x, y=y, fill=GRAY, text_anchor="middle"))

    def render_svg(self, description: str, time_labels: Mapping[float, str]) -> Markup:
        """Return the ``<svg>`` element. ``description`` is its alternative text."""
        grid = []
        axes = [_format_polyline([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], stroke=GRAY)]
        for value in _compute_ticks(self._axis_max):
            x, y = _LEFT - _TICK_LENGTH, self._scale_value(value)
            grid.append(_format_polyline([(_LEFT, y), (_RIGHT, y)], stroke=GRID_COLOR))
            axes.append(_format_element("text", self._format_tick(value), x=x, y=y + 3.5, text_anchor="end"))
        for time, label in time_labels.items():
            x, y = self._scale_time(time), _BOTTOM + _TICK_LENGTH
            axes.append(_format_polyline([(x, _BOTTOM), (x, y)], stroke=GRAY))
            axes.append(_format_element("text", label, x=x, y=y + 11, text_anchor="middle"))
        return _format_element(
            "svg",
            Markup("\n").join([*self._background, *grid, *self._shapes, *axes]),
            **{"class": "chart"},
            role="img",
            overflow="visible",  # A long tick label extends into the margin.
            aria_label=description,
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            font_size=10,
            fill=TEXT_COLOR,
        )

    def _scale_time(self, time: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * max(time - self._start_time, 0) / self._duration

    def _scale_value(self, value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * value / self._axis_max

    def _split_at_missing_values(
        self, times: Sequence[float], values: Sequence[float | None]
    ) -> list[list[_Point]]:
        """Return the coordinates of each run of values that are not None."""
        points = [
            None if value is None else (self._scale_time(time), self._scale_value(value))
            for time, value in zip(times, values, strict=True)
        ]
        return [list(filter(None, run)) for is_present, run in groupby(points, bool) if is_present]

    def _add_legend_label(self, label: str) -> tuple[float, float]:
        """Append ``label`` to the legend, and return the left and right side of the space for its key."""
        left, right = self._legend_x, self._legend_x + _LEGEND_KEY_WIDTH
        text_x = right + 6
        self._shapes.append(
            _format_element("text", label, x=text_x, y=_LEGEND_Y + 3, font_size=_LEGEND_FONT_SIZE)
        )
        self._legend_x = text_x + measure_text_width(label, _LEGEND_FONT_SIZE) + 16
        return left, right


def _compute_ticks(axis_max: float) -> list[float]:
    """Return the multiples of a round step, from 0 up to ``axis_max``."""
    min_step = axis_max / _MAX_TICK_INTERVALS
    unit = 10.0 ** floor(log10(min_step))
    step = next(factor * unit for factor in (1, 2, 2.5, 5, 10) if factor * unit >= min_step)
    return [index * step for index in range(int(axis_max / step) + 1)]


def _list_step_corners(
    edges: Sequence[float], values: Sequence[float | None]
) -> tuple[list[float], list[float | None]]:
    times = [edge for edge in edges for _ in range(2)][1:-1]
    return times, [value for value in values for _ in range(2)]


def _list_corners(left: float, right: float, top: float, bottom: float) -> list[_Point]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _format_dotted_line(points: Sequence[_Point], dots: Sequence[_Point], color: str) -> list[Markup]:
    circles = [_format_element("circle", cx=x, cy=y, r=2, fill=color) for x, y in dots]
    return [_format_polyline(points, stroke=color, stroke_width=1.5), *circles]


def _format_polyline(points: Sequence[_Point], **attributes: str | float) -> Markup:
    return _format_element("polyline", "", points=_format_points(points), fill="none", **attributes)


def _format_polygon(points: Sequence[_Point], color: str, opacity: float = 1) -> Markup:
    return _format_element("polygon", points=_format_points(points), fill=color, opacity=opacity)


def _format_points(points: Sequence[_Point]) -> str:
    return " ".join(f"{x:.4g},{y:.4g}" for x, y in points)


def _format_element(tag: str, content: str = "", /, **attributes: str | float) -> Markup:
    """Return an element with its content and values escaped. An underscore in a name becomes a hyphen."""
    attribute_texts = (
        f' {name.replace("_", "-")}="{escape(value) if isinstance(value, str) else format(value, ".4g")}"'
        for name, value in attributes.items()
    )
    return Markup(f"<{tag}{''.join(attribute_texts)}>{escape(content)}</{tag}>")
