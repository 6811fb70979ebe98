"""The drawing primitives and colors of a plot.

Coordinates are in pixels from the top left corner. Colors are ``#rrggbb`` strings.
"""

from collections.abc import Callable
from functools import cache
from math import sumprod
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

WHITE = "#ffffff"
TEXT_COLOR = "#1c2430"
MUTED_TEXT_COLOR = "#566170"
BORDER_COLOR = "#b9c1cc"
BAR_BACKGROUND_COLOR = "#e6e9ee"

# The Okabe-Ito palette, then Paul Tol's muted palette. Both are safe for color-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555"),
    *("#332288", "#117733", "#999933", "#882255", "#44aa99", "#ddcc77", "#aa4499", "#cc6677"),
)

PIXELS_PER_INCH = 96
POINTS_PER_INCH = 72
MAIN_FONT_SIZE = 12  # In pixels. Conditions have this size, which the ``fontsize`` option sets.

_FADED_COLOR_PERCENT = 45
_LUMA_COEFFICIENTS = (0.299, 0.587, 0.114)  # ITU-R BT.601.


class ShapeBase(Struct, frozen=True, gc=False):
    """Base class of the plot's records.

    A large tree has 300,000 shapes. Structs are cheap to create, and ``gc=False`` keeps the garbage collector
    from traversing them.
    """


class Rectangle(ShapeBase, frozen=True):
    """A filled rectangle whose top left corner is ``(x, y)``."""

    x: float
    y: float
    width: float
    height: float
    fill: str
    stroke: str | None = None
    corner_radius: float = 0
    stroke_width: float = 1


class Text(ShapeBase, frozen=True):
    """One line of text with its baseline at ``y``. ``anchor`` is the part of the line that lies at ``x``."""

    x: float
    y: float
    text: str
    font_size: float
    color: str = TEXT_COLOR
    is_bold: bool = False
    anchor: Literal["start", "middle", "end"] = "middle"


class EdgePath(ShapeBase, frozen=True):
    """The line from a parent to a child: vertical, then a cubic Bézier curve, then vertical again."""

    start_x: float
    end_x: float
    start_y: float
    curve_start_y: float
    curve_end_y: float
    end_y: float
    width: float
    color: str


type Shape = Rectangle | Text | EdgePath


class Group(ShapeBase, frozen=True):
    """Shapes with coordinates relative to ``(x, y)``.

    ``node`` is set if the group is that node's box. ``is_on_path`` marks the highlighted decision path.
    """

    x: float
    y: float
    shapes: list[Shape]
    tooltip: str = ""
    node: int | None = None
    is_on_path: bool = False


class Scene(ShapeBase, frozen=True):
    """A complete plot. ``groups`` are ordered from back to front; ``description`` is the alternative text."""

    width: float
    height: float
    description: str
    groups: list[Group]


def compute_font_scale(fontsize: float | None) -> float:
    """Return the magnification at which the main text of a scene is ``fontsize`` points high."""
    return 1.0 if fontsize is None else fontsize * PIXELS_PER_INCH / POINTS_PER_INCH / MAIN_FONT_SIZE


def recolor_group(group: Group, convert_color: Callable[[str], str]) -> Group:
    """Return ``group`` with ``convert_color`` applied to each of its colors."""

    def recolor_shape(shape: Shape) -> Shape:
        if isinstance(shape, Rectangle):
            stroke = None if shape.stroke is None else convert_color(shape.stroke)
            return replace(shape, fill=convert_color(shape.fill), stroke=stroke)
        return replace(shape, color=convert_color(shape.color))

    return replace(group, shapes=list(map(recolor_shape, group.shapes)))


def fade_color(color: str) -> str:
    """Blend ``color`` toward white. Unlike a translucent box, a faded one still hides the edges behind it."""
    return interpolate_color(WHITE, color, _FADED_COLOR_PERCENT)


@cache
def convert_to_gray(color: str) -> str:
    """Return the gray that is as light as ``color``."""
    return "#" + f"{round(sumprod(bytes.fromhex(color[1:]), _LUMA_COEFFICIENTS)):02x}" * 3


@cache
def interpolate_color(start_color: str, end_color: str, percent: int) -> str:
    """Interpolate linearly in RGB: ``percent=0`` gives ``start_color``, and 100 gives ``end_color``."""
    channels = zip(bytes.fromhex(start_color[1:]), bytes.fromhex(end_color[1:]), strict=True)
    return "#" + bytes(round(start + (end - start) * percent / 100) for start, end in channels).hex()
