"""Render a ``Scene`` as a Matplotlib figure, and save it in any format that Matplotlib writes."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, override

import matplotlib as mpl
from matplotlib import patches
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase, RendererBase
from matplotlib.collections import PatchCollection
from matplotlib.figure import Figure
from matplotlib.path import Path as MatplotlibPath
from matplotlib.text import Text as MatplotlibText

from glasstree.atomic_write import write_atomically
from glasstree.errors import InputError
from glasstree.formatting import format_count, format_number
from glasstree.inspection.display_names import ClassNames
from glasstree.model.model import ModelLike
from glasstree.table.adapters import ColumnLike, RecordLike, TableLike
from glasstree.translation import apply_language_argument, translate
from glasstree.views.plot.fonts import find_font_families
from glasstree.views.plot.scene import build_tree_scene, find_max_depth, select_visible_nodes
from glasstree.views.plot.shapes import (
    PIXELS_PER_INCH,
    POINTS_PER_INCH,
    WHITE,
    EdgePath,
    Group,
    Rectangle,
    Scene,
    Text,
    compute_font_scale,
)
from glasstree.views.plot.style import PlotStyle, StyleOptions, check_positive_number, resolve_model
from glasstree.views.plot.svg import render_scene_svg

# Without max_depth, a tree with more leaves than the first number is collapsed to at most the second.
_MAX_EXPANDED_LEAVES = 32
_COLLAPSED_LEAF_COUNT = 16
_MAX_NODES = 1000

_TITLE_HEIGHT_INCHES = 0.4  # Left free in a new pyplot figure, for plt.title.
_DEFAULT_DPI = 2 * PIXELS_PER_INCH
_MAX_IMAGE_PIXELS = 80_000_000
_MAX_IMAGE_SIDE_PIXELS = 60_000
_TRUETYPE_PDF_FONT_TYPE = 42

_VECTOR_FORMATS = ("eps", "pdf", "pgf", "ps", "svg", "svgz")
_ALIGNMENT_BY_ANCHOR = {"start": "left", "middle": "center", "end": "right"}


@apply_language_argument
def plot_tree(
    model: ModelLike | None = None,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    path: str | os.PathLike[str] | None = None,
    ax: Axes | None = None,
    max_depth: int | None = None,
    record: RecordLike | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | bool | None = None,
    fontsize: float | None = None,
    dpi: float | None = None,
    decision_tree: ModelLike | None = None,
    language: str | None = None,
    **style_options: Unpack[StyleOptions],
) -> Figure:
    """Draw the plot of ``export_svg`` with Matplotlib, and return the figure.

    It accepts every argument of ``sklearn.tree.plot_tree``.

    Parameters
    ----------
    model, X, y, record, feature_names, class_names, **style_options
        See ``export_svg``. The style options are ``title``, ``event_rate``, ``full_conditions``,
        ``leaf_numbers``, ``grayscale``, ``impurity``, ``node_ids``, ``proportion``, ``label``, ``filled``,
        ``fill_colors``, ``rounded`` and ``precision``.
    path : path, optional
        A file to write, in the format that its extension names: any that Matplotlib writes.
    ax : Axes, optional
        The axes to draw in. With neither ``path`` nor ``ax``, the plot goes into pyplot's current figure or
        axes if that is empty, and otherwise into a new pyplot figure.
    fontsize : float, optional
        The size of the conditions, in points. A new figure is sized to suit. In existing axes, the tree
        fills them by default, and is shrunk with a warning if it does not fit at this size.
    dpi : float, optional
        The resolution of the file, or of a new figure. A file has 192 by default.
    decision_tree : optional
        scikit-learn's name for ``model``.
    max_depth : int, optional
        Collapse the subtrees below this depth. By default, a tree with more than 32 leaves is collapsed to
        at most 16. More than 1,000 visible nodes raise ``InputError``.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    model = resolve_model(model, decision_tree)
    tree = model.tree
    if max_depth is None and tree.leaf_count > _MAX_EXPANDED_LEAVES:
        max_depth = max(find_max_depth(tree, _COLLAPSED_LEAF_COUNT), 1)
    node_count = len(select_visible_nodes(tree, max_depth).nodes)
    if node_count > _MAX_NODES:
        raise InputError(
            translate(
                "The plot would have {node_count} nodes; the limit for a Matplotlib figure is "
                "{max_nodes}. Lower max_depth, or use export_svg or export_html.",
                node_count=format_count(node_count),
                max_nodes=format_count(_MAX_NODES),
            )
        )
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
    return plot_scene(scene, path, ax, fontsize=fontsize, dpi=dpi)


def plot_scene(
    scene: Scene,
    path: str | os.PathLike[str] | None,
    ax: Axes | None,
    *,
    fontsize: float | None = None,
    dpi: float | None = None,
) -> Figure:
    """Draw ``scene``, save it to ``path`` if given, and return the figure. See ``plot_tree``."""
    check_positive_number("fontsize", fontsize)
    check_positive_number("dpi", dpi)
    file_format = None if path is None else _infer_format(path)
    # The caller's figure may hold more than the scene, so only Matplotlib can save that one.
    is_native_svg = file_format == "svg" and ax is None
    # An SVG viewer selects its own fonts, so none need to be installed here.
    font_families = find_font_families("" if is_native_svg else _concatenate_text(scene))
    if ax is None and path is None:
        ax = _find_empty_pyplot_axes()
    if ax is None:
        ax = _create_axes(scene, compute_font_scale(fontsize), dpi, use_pyplot=path is None)
        _set_limits(ax, scene, fontsize=None)
    else:
        _set_limits(ax, scene, fontsize)
    _draw_scene(scene, ax, font_families)
    figure = ax.get_figure(root=True)
    assert figure is not None
    if path is not None:
        with write_atomically(path) as temporary_path:
            if is_native_svg:
                temporary_path.write_text(render_scene_svg(scene, fontsize), encoding="utf-8")
            else:
                _save_figure(figure, temporary_path, _infer_format(path), dpi)
    return figure


def _infer_format(path: str | os.PathLike[str]) -> str:
    file_format = Path(path).suffix.lower().removeprefix(".")
    supported_formats = FigureCanvasBase.get_supported_filetypes()
    if file_format not in supported_formats:
        other_suffixes = ", ".join(f".{name}" for name in supported_formats if name != "png")
        raise InputError(
            translate(
                "Cannot infer the image format of {path}. End the name in .png or one of {other_suffixes}.",
                path=path,
                other_suffixes=other_suffixes,
            )
        )
    return file_format


def _save_figure(figure: Figure, path: Path, file_format: str, dpi: float | None) -> None:
    width, height = figure.get_size_inches().tolist()
    max_dpi = min((_MAX_IMAGE_PIXELS / (width * height)) ** 0.5, _MAX_IMAGE_SIDE_PIXELS / max(width, height))
    if dpi is not None and dpi > max_dpi and file_format not in _VECTOR_FORMATS:
        raise InputError(
            translate(
                "At dpi={dpi} the image would exceed {max_image_pixels} pixels, or "
                "{max_image_side_pixels} on a side. Lower dpi to {max_dpi}, or write a PDF.",
                dpi=format_number(dpi),
                max_image_pixels=format_count(_MAX_IMAGE_PIXELS),
                max_image_side_pixels=format_count(_MAX_IMAGE_SIDE_PIXELS),
                max_dpi=int(max_dpi),
            )
        )
    try:
        with mpl.rc_context({"pdf.fonttype": _TRUETYPE_PDF_FONT_TYPE}):
            figure.savefig(path, format=file_format, dpi=dpi or min(_DEFAULT_DPI, max_dpi), facecolor=WHITE)
    except RuntimeError as error:  # For example, .pgf needs LaTeX.
        raise InputError(
            translate(
                "Matplotlib cannot write a .{file_format} file: {error}", file_format=file_format, error=error
            )
        ) from error


def _concatenate_text(scene: Scene) -> str:
    return "".join(shape.text for group in scene.groups for shape in group.shapes if isinstance(shape, Text))


def _find_empty_pyplot_axes() -> Axes | None:
    """Return the current axes of pyplot's current figure, unless there is no figure or they have content."""
    from matplotlib import pyplot

    if not pyplot.get_fignums():
        return None
    figure = pyplot.gcf()
    if not figure.axes and (figure.images or figure.artists):
        return None
    axes = figure.gca()
    has_content = axes.has_data() or axes.texts or axes.artists or axes.tables
    return None if has_content or axes.name != "rectilinear" else axes


def _create_axes(scene: Scene, scale: float, dpi: float | None, *, use_pyplot: bool) -> Axes:
    """Return axes in a new figure, which are ``scale`` times the scene's size."""
    width, height = scale * scene.width / PIXELS_PER_INCH, scale * scene.height / PIXELS_PER_INCH
    if not use_pyplot:
        return Figure((width, height), dpi).add_axes((0, 0, 1, 1))
    from matplotlib import pyplot

    figure_height = height + _TITLE_HEIGHT_INCHES
    return pyplot.figure(figsize=(width, figure_height), dpi=dpi).add_axes((0, 0, 1, height / figure_height))


def _set_limits(axes: Axes, scene: Scene, fontsize: float | None) -> None:
    """Show the whole scene in ``axes``: at ``fontsize`` if it fits, and otherwise as large as possible."""
    magnification = 1.0  # Of the axes' range.
    if fontsize is not None:
        pixels_per_display_unit = PIXELS_PER_INCH / axes.figure.dpi
        max_scale = pixels_per_display_unit * min(
            axes.bbox.width / scene.width, axes.bbox.height / scene.height
        )
        magnification = max_scale / compute_font_scale(fontsize)
        if magnification < 1:
            warnings.warn(
                translate(
                    "The tree does not fit in the axes at fontsize={fontsize}, so it is drawn at "
                    "{other_fontsize}. Enlarge the figure, or lower max_depth.",
                    fontsize=format_number(fontsize),
                    other_fontsize=format_number(fontsize * magnification, 2),
                ),
                stacklevel=4,
            )
            magnification = 1.0
    margin = scene.width * (magnification - 1) / 2
    axes.set(xlim=(-margin, scene.width + margin), ylim=(scene.height * magnification, 0), aspect="equal")
    axes.apply_aspect()


def _get_points_per_scene_pixel(artist: Artist) -> float:
    """Return the current scale of ``artist``'s axes.

    Matplotlib sizes fonts and lines in points, so they must be rescaled whenever the axes are resized.
    """
    figure = artist.get_figure(root=True)
    assert artist.axes is not None and figure is not None
    display_scale = artist.axes.transData.get_matrix()[0, 0]
    return float(abs(display_scale) * POINTS_PER_INCH / figure.dpi)


class _ScaledText(MatplotlibText):
    """Text whose font size is in scene pixels."""

    scene_font_size = 0.0

    def update_font_size(self) -> None:
        self.get_fontproperties().set_size(self.scene_font_size * _get_points_per_scene_pixel(self))

    @override
    def draw(self, renderer: RendererBase) -> None:
        self.update_font_size()
        super().draw(renderer)


class _ScaledPatchCollection(PatchCollection):
    """Patches whose line widths are in scene pixels."""

    scene_line_widths: Sequence[float] = ()

    @override
    def draw(self, renderer: RendererBase) -> None:
        scale = _get_points_per_scene_pixel(self)
        self.set_linewidth([width * scale for width in self.scene_line_widths])
        super().draw(renderer)


def _draw_scene(scene: Scene, axes: Axes, font_families: list[str]) -> None:
    axes.set_axis_off()
    # A title that the caller adds is probably in the same language as the tree.
    axes.title.set_fontfamily([*axes.title.get_fontfamily(), *font_families[1:]])
    scene_patches = []
    face_colors = []
    edge_colors = []
    line_widths = []
    for group in scene.groups:
        for shape in group.shapes:
            if isinstance(shape, Text):
                artist = _create_text_artist(shape, group, font_families)
                axes.add_artist(artist)
                artist.update_font_size()
            elif isinstance(shape, Rectangle):
                scene_patches.append(_create_rectangle_patch(shape, group))
                face_colors.append(shape.fill)
                edge_colors.append(shape.stroke or "none")
                line_widths.append(shape.stroke_width)
            else:
                scene_patches.append(_create_edge_patch(shape))
                face_colors.append("none")
                edge_colors.append(shape.color)
                line_widths.append(shape.width)
    collection = _ScaledPatchCollection(
        scene_patches, facecolors=face_colors, edgecolors=edge_colors, capstyle="butt"
    )
    collection.scene_line_widths = line_widths
    axes.add_collection(collection, autolim=False)


def _create_text_artist(text: Text, group: Group, font_families: list[str]) -> _ScaledText:
    artist = _ScaledText(group.x + text.x, group.y + text.y, text.text, parse_math=False)
    artist.set(
        color=text.color,
        horizontalalignment=_ALIGNMENT_BY_ANCHOR[text.anchor],
        family=font_families,
        weight="bold" if text.is_bold else "normal",
        usetex=False,
        in_layout=False,
    )
    artist.scene_font_size = text.font_size
    return artist


def _create_rectangle_patch(rectangle: Rectangle, group: Group) -> patches.Patch:
    corner = (group.x + rectangle.x, group.y + rectangle.y)
    radius = min(rectangle.corner_radius, rectangle.width / 2, rectangle.height / 2)
    if not radius:
        return patches.Rectangle(corner, rectangle.width, rectangle.height)
    return patches.FancyBboxPatch(
        corner, rectangle.width, rectangle.height, patches.BoxStyle.Round(0, radius)
    )


def _create_edge_patch(edge: EdgePath) -> patches.Patch:
    control_y = (edge.curve_start_y + edge.curve_end_y) / 2
    codes, vertices = zip(
        (MatplotlibPath.MOVETO, (edge.start_x, edge.start_y)),
        (MatplotlibPath.LINETO, (edge.start_x, edge.curve_start_y)),
        (MatplotlibPath.CURVE4, (edge.start_x, control_y)),
        (MatplotlibPath.CURVE4, (edge.end_x, control_y)),
        (MatplotlibPath.CURVE4, (edge.end_x, edge.curve_end_y)),
        (MatplotlibPath.LINETO, (edge.end_x, edge.end_y)),
        strict=True,
    )
    return patches.PathPatch(MatplotlibPath(vertices, codes))
