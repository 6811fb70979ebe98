"""Render a ``Scene`` as SVG.

The output has no scripts, style sheets or ids, so one HTML page can embed several plots under any content
security policy.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from html import escape
from typing import Unpack

from glasstree.inspection.display_names import ClassNames
from glasstree.model.model import Model, ModelLike
from glasstree.table.adapters import ColumnLike, RecordLike, TableLike
from glasstree.translation import apply_language_argument
from glasstree.views.plot.scene import build_tree_scene, find_max_depth
from glasstree.views.plot.shapes import (
    WHITE,
    EdgePath,
    Group,
    Rectangle,
    Scene,
    Shape,
    Text,
    compute_font_scale,
)
from glasstree.views.plot.style import PlotStyle, StyleOptions, check_positive_number

FONT_FAMILY = "Helvetica, Arial, 'Liberation Sans', 'DejaVu Sans', sans-serif"

_MAX_NOTEBOOK_LEAVES = 12


@apply_language_argument
def export_svg(
    model: ModelLike,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    max_depth: int | None = None,
    record: RecordLike | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | bool | None = None,
    fontsize: float | None = None,
    language: str | None = None,
    **style_options: Unpack[StyleOptions],
) -> str:
    """Return a plot of the tree as SVG text.

    Parameters
    ----------
    model : Model or fitted estimator
    X, y : table and column, optional
        Rows and their targets; give both or neither. Each numeric split then shows a histogram of the rows
        that reach it.
    max_depth : int, optional
        Collapse the subtrees below this depth. By default the whole tree is drawn.
    record : dict, pandas Series, one-row table or sequence, optional
        Highlight this record's decision path, which stays expanded below ``max_depth``.
    feature_names : sequence of str, optional
        Display names of the input columns, in order.
    class_names : sequence, mapping or True, optional
        Display names of the sorted classes, or a mapping from label to display name. True gives ``y[0]``,
        ``y[1]`` and so on.
    fontsize : float, optional
        The size of the conditions, in points; 9 by default. The whole plot is scaled with them.
    title : str, optional
    event_rate : bool, optional
        Show and color each node by the positive class's rate and lift. By default, if one of two classes is
        rare.
    full_conditions : bool, default=False
        Print every route and every category on the edges.
    leaf_numbers, node_ids, impurity : bool, default=False
        Print each leaf's rule number, each node's index, or each node's impurity.
    grayscale : bool, default=False
    proportion : bool, default=False
        Print a node's rows as a percentage of all rows, and its classes as fractions of the node.
    label : {"all", "root", "none"}, default="all"
        The nodes in which the row count, impurity and index are named.
    filled : bool, optional
        True tints every node by its prediction, and False none. By default only leaves are tinted.
    fill_colors : sequence, optional
        A Matplotlib color per class, or one in regression.
    rounded : bool, default=True
    precision : int, optional
        The decimals of thresholds, impurities and values. By default thresholds are exact.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    check_positive_number("fontsize", fontsize)
    scene = build_tree_scene(
        model,
        X,
        y,
        style=PlotStyle(**style_options),
        max_depth=max_depth,
        record=record,
        feature_names=feature_names,
        class_names=class_names,
    )
    return render_scene_svg(scene, fontsize)


def render_notebook_svg(model: Model) -> str:
    """Return the tree as SVG text, collapsed to a size that is legible in a notebook cell."""
    return export_svg(model, max_depth=find_max_depth(model.tree, _MAX_NOTEBOOK_LEAVES))


def render_scene_svg(scene: Scene, fontsize: float | None = None) -> str:
    """Return ``scene`` as a complete SVG document, scaled so that its main text is ``fontsize`` points."""
    scale = compute_font_scale(fontsize)
    size = f'width="{scene.width * scale:.0f}" height="{scene.height * scale:.0f}"'
    opening_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {scene.width} {scene.height}" '
        f'font-family="{FONT_FAMILY}" text-anchor="middle" role="img" '
        f'aria-label="{escape(scene.description)}">'
    )
    background = f'<rect width="{scene.width}" height="{scene.height}" fill="{WHITE}"/>'
    return "\n".join([opening_tag, background, *map(_render_group, scene.groups), "</svg>\n"])


def render_shapes_svg(shapes: Iterable[Shape], tooltip: str = "") -> str:
    """Return ``shapes`` and their ``tooltip`` as the content of an SVG ``<g>`` element."""
    title = f"<title>{escape(tooltip, quote=False)}</title>" if tooltip else ""
    return title + "".join(map(_render_shape, shapes))


def _render_group(group: Group) -> str:
    attributes = f'transform="translate({group.x} {group.y})"'
    if group.node is not None:
        attributes += f' data-node="{group.node}"'
    if group.is_on_path:
        attributes += ' class="on-path"'
    return f"<g {attributes}>{render_shapes_svg(group.shapes, group.tooltip)}</g>"


@lru_cache(maxsize=2**14)  # Coordinates are relative to a box, so many nodes have identical shapes.
def _render_shape(shape: Shape) -> str:
    if isinstance(shape, Rectangle):
        return _render_rectangle(shape)
    if isinstance(shape, Text):
        return _render_text(shape)
    return _render_edge(shape)


def _render_rectangle(rectangle: Rectangle) -> str:
    attributes = (
        f'x="{rectangle.x:g}" y="{rectangle.y:g}" width="{rectangle.width:g}" height="{rectangle.height:g}" '
        f'fill="{rectangle.fill}"'
    )
    if rectangle.corner_radius:
        attributes += f' rx="{rectangle.corner_radius:g}"'
    if rectangle.stroke:
        attributes += f' stroke="{rectangle.stroke}" stroke-width="{rectangle.stroke_width:g}"'
    return f"<rect {attributes}/>"


def _render_text(text: Text) -> str:
    attributes = f'x="{text.x:g}" y="{text.y:g}" font-size="{text.font_size:g}" fill="{text.color}"'
    if text.is_bold:
        attributes += ' font-weight="bold"'
    if text.anchor != "middle":
        attributes += f' text-anchor="{text.anchor}"'
    return f"<text {attributes}>{escape(text.text, quote=False)}</text>"


def _render_edge(edge: EdgePath) -> str:
    start_x = f"{edge.start_x:.1f}"
    end_x = f"{edge.end_x:.0f}"
    control_y = f"{(edge.curve_start_y + edge.curve_end_y) / 2:.1f}"
    path_data = (
        f"M{start_x} {edge.start_y:.0f}V{edge.curve_start_y:.0f}"
        f"C{start_x} {control_y} {end_x} {control_y} {end_x} {edge.curve_end_y:.0f}V{edge.end_y:.0f}"
    )
    return f'<path d="{path_data}" fill="none" stroke="{edge.color}" stroke-width="{edge.width:g}"/>'
