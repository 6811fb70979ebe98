"""Assemble a tree's legend, nodes, edges and footnotes into a ``Scene``."""

from collections.abc import Container, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from glasstree.errors import InputError
from glasstree.formatting import escape_control_characters, format_count, format_plural
from glasstree.inspection.display_names import ClassNames
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import ModelLike, get_model
from glasstree.model.tree import Tree
from glasstree.parameter_checks import check_integer
from glasstree.table.adapters import ColumnLike, RecordLike, TableLike
from glasstree.translation import translate
from glasstree.views.plot.decision_path import DecisionPath, trace_decision_path
from glasstree.views.plot.histograms import compute_histograms
from glasstree.views.plot.labels import TreeLabels
from glasstree.views.plot.layout import compute_tree_layout
from glasstree.views.plot.nodes import LabelBox, NodeRenderer
from glasstree.views.plot.shapes import (
    MUTED_TEXT_COLOR,
    TEXT_COLOR,
    EdgePath,
    Group,
    Rectangle,
    Scene,
    Shape,
    Text,
    convert_to_gray,
    fade_color,
    recolor_group,
)
from glasstree.views.plot.style import PlotStyle
from glasstree.views.plot.text_metrics import measure_text_width, wrap_text

MARGIN = 16
TITLE_FONT_SIZE = 14
TITLE_BASELINE = MARGIN + 12
EDGE_LABEL_SPACING = 9  # Between an edge label and the node box below it.

_MAX_DEFAULT_DEPTH = 12
_MIN_TREE_WIDTH = 360
_MAX_TEXT_BLOCK_WIDTH = 1100  # Of the legend and the footnotes.

# The curved part of an edge is taller the further it travels horizontally, within these limits.
_MIN_CURVE_HEIGHT = 30
_MAX_CURVE_HEIGHT = 140
_CURVE_ASPECT_RATIO = 7
_EDGE_INSET = 6  # Keeps edges off the rounded corners of the parent's box.
_PATH_LINE_WIDTH = 2.5

_LEGEND_FONT_SIZE = 12
_LEGEND_LINE_HEIGHT = 19
_LEGEND_SWATCH_SIZE = 11
_LEGEND_SWATCH_ADVANCE = 16  # From the left side of a swatch to its label.
_LEGEND_ENTRY_SPACING = 14

_FOOTNOTE_FONT_SIZE = 11
_FOOTNOTE_LINE_HEIGHT = 15

type ChildrenByNode = Mapping[int, Sequence[int]]


class VisibleNodes(NamedTuple):
    """The nodes of a plot in preorder, and those among them whose children are also visible."""

    nodes: list[int]
    expanded: set[int]


def find_max_depth(tree: Tree, max_leaf_count: int) -> int:
    """Return the largest ``max_depth``, up to 12, that shows at most ``max_leaf_count`` leaves.

    A collapsed node counts as a leaf.
    """
    leaf_counts = np.bincount(tree.depth, tree.is_leaf)
    shallower_leaf_counts = leaf_counts.cumsum() - leaf_counts
    visible_leaf_counts = np.bincount(tree.depth) + shallower_leaf_counts
    return min(int((visible_leaf_counts <= max_leaf_count).sum()) - 1, _MAX_DEFAULT_DEPTH)


def select_visible_nodes(tree: Tree, max_depth: int | None, path: DecisionPath | None = None) -> VisibleNodes:
    """Collapse the nodes at ``max_depth``, except the ancestors of ``path``'s dominant leaf."""
    check_integer("max_depth", max_depth, 0, allow_none=True)
    leaf_mask = tree.is_leaf if max_depth is None else tree.is_leaf | (tree.depth >= max_depth)
    if path:
        is_ancestor = (np.arange(tree.node_count) < path.dominant_leaf) & (
            path.dominant_leaf < tree.subtree_end
        )
        leaf_mask = leaf_mask & ~is_ancestor
    is_visible = tree.compute_kept_mask(leaf_mask)
    return VisibleNodes(
        nodes=np.flatnonzero(is_visible).tolist(),
        expanded=set(np.flatnonzero(is_visible & ~leaf_mask).tolist()),
    )


def build_tree_scene(
    model: ModelLike,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    style: PlotStyle,
    max_depth: int | None = None,
    record: RecordLike | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | bool | None = None,
) -> Scene:
    """Build the scene that ``export_svg`` and ``plot_tree`` render. See ``export_svg`` for the parameters."""
    model = get_model(model)
    if (X is None) != (y is None):
        raise InputError(
            translate("Histograms need both X and y. To highlight one row's path, pass it as record.")
        )
    labels = TreeLabels(drop_unused_levels(model), style, feature_names, class_names)
    path = None if record is None else trace_decision_path(model, labels, record)
    path_annotations = path.annotations if path else {}
    nodes, expanded = select_visible_nodes(model.tree, max_depth, path)
    collapsed = {node for node in nodes if labels.splits[node] and node not in expanded}
    children = {node: split.children for node in expanded if (split := labels.splits[node])}
    histograms = {} if X is None or y is None else compute_histograms(model, labels, expanded, X, y)

    renderer = NodeRenderer(labels)
    node_boxes = {
        node: renderer.draw_node(
            node, node in collapsed, path_annotations.get(node, ""), histograms.get(node)
        )
        for node in nodes
    }
    edge_labels = {node: renderer.draw_edge_label(node) for node in nodes}
    node_widths = {node: max(node_boxes[node].width, edge_labels[node].width) for node in nodes}
    center_xs, scene_width = _position_horizontally(children, node_widths)
    text_width = min(scene_width, _MAX_TEXT_BLOCK_WIDTH)

    legend, legend_bottom = _draw_legend(labels, text_width)
    tree_groups, tree_bottom = _draw_tree(
        labels=labels,
        children=children,
        node_boxes=node_boxes,
        edge_labels=edge_labels,
        center_xs=center_xs,
        path_nodes=path_annotations,
        top=legend_bottom,
    )
    if path:
        tree_groups = [
            group if group.is_on_path else recolor_group(group, fade_color) for group in tree_groups
        ]

    footnotes = [path.footnote] if path else []
    if collapsed:
        hidden_count = format_count(sum(labels.leaf_counts[node] for node in collapsed))
        total = format_plural(model.tree.leaf_count, "leaf")
        footnotes.append(
            translate(
                "{hidden_count} of {total} are collapsed, below depth {max_depth}.",
                hidden_count=hidden_count,
                total=total,
                max_depth=max_depth,
            )
        )
    if histograms:
        footnotes.append(
            translate("Histograms show the given rows that reach each node; a line marks the threshold.")
        )
    footnotes += [labels.format_graphics_footnote(), *labels.build_footnotes()]
    footer, footer_bottom = draw_footnotes(footnotes, text_width, tree_bottom + 10)
    groups = [legend, *tree_groups, footer]
    if style.grayscale:
        groups = [recolor_group(group, convert_to_gray) for group in groups]
    return Scene(
        width=scene_width,
        height=footer_bottom + MARGIN,
        description=translate("Decision tree for {target}", target=escape_control_characters(model.target)),
        groups=groups,
    )


def _position_horizontally(children: ChildrenByNode, widths: Mapping[int, int]) -> tuple[dict[int, int], int]:
    """Return the x of each node's center, with the tree centered in the scene, and the scene's width."""
    center_xs = compute_tree_layout(children, widths)
    left = min(center_xs[node] - width / 2 for node, width in widths.items())
    right = max(center_xs[node] + width / 2 for node, width in widths.items())
    scene_width = round(max(right - left, _MIN_TREE_WIDTH)) + 2 * MARGIN
    shift = (scene_width - left - right) / 2
    return {node: round(x + shift) for node, x in center_xs.items()}, scene_width


def _draw_tree(
    *,
    labels: TreeLabels,
    children: ChildrenByNode,
    node_boxes: Mapping[int, LabelBox],
    edge_labels: Mapping[int, LabelBox],
    center_xs: Mapping[int, int],
    path_nodes: Container[int],
    top: float,
) -> tuple[list[Group], float]:
    """Position the boxes one depth at a time from ``top``, and connect them with edges.

    Edges curve only in the empty strip between two depths, so they cross no box.
    Return the groups, from back to front, and their bottom y.
    """
    parents = labels.parents
    start_offsets = compute_edge_start_offsets(labels, children, node_boxes)
    edges = Group(0, 0, [])
    path_edges = Group(0, 0, [], is_on_path=True)

    def position_node(node: int, y: float) -> Group:
        box = node_boxes[node]
        return Group(center_xs[node], y, box.shapes, box.tooltip, node=node, is_on_path=node in path_nodes)

    parent_top = top + EDGE_LABEL_SPACING
    bottom = parent_top + node_boxes[0].height
    box_groups = [position_node(0, parent_top)]
    depth_nodes = children.get(0, ())
    while depth_nodes:
        max_distance = max(abs(center_xs[node] - center_xs[parents[node]]) for node in depth_nodes)
        curve_height = min(_MIN_CURVE_HEIGHT + max_distance / _CURVE_ASPECT_RATIO, _MAX_CURVE_HEIGHT)
        curve_end_y = bottom + round(curve_height)
        label_bottom = curve_end_y + max(edge_labels[node].height for node in depth_nodes)
        node_top = label_bottom + EDGE_LABEL_SPACING
        for node in depth_nodes:
            parent = parents[node]
            is_on_path = node in path_nodes
            edge = EdgePath(
                start_x=center_xs[parent] + start_offsets[node],
                end_x=center_xs[node],
                start_y=parent_top + node_boxes[parent].height,
                curve_start_y=bottom,
                curve_end_y=curve_end_y,
                end_y=node_top,
                width=labels.edge_widths[node],
                color=labels.colors.edge_colors[node],
            )
            if is_on_path:
                path_edges.shapes.extend([edge, replace(edge, width=_PATH_LINE_WIDTH, color=TEXT_COLOR)])
            else:
                edges.shapes.append(edge)
            label = edge_labels[node]
            label_top = label_bottom - label.height
            box_groups.append(
                Group(center_xs[node], label_top, label.shapes, label.tooltip, is_on_path=is_on_path)
            )
            box_groups.append(position_node(node, node_top))
        parent_top = node_top
        bottom = node_top + max(node_boxes[node].height for node in depth_nodes)
        depth_nodes = [child for node in depth_nodes for child in children.get(node, ())]
    edge_groups = [group for group in (edges, path_edges) if group.shapes]
    return edge_groups + box_groups, bottom


def compute_edge_start_offsets(
    labels: TreeLabels, children: ChildrenByNode, node_boxes: Mapping[int, LabelBox]
) -> dict[int, float]:
    """Return, for each child, the x at which its edge leaves the parent, relative to the parent's center.

    Sibling edges start side by side, as in a Sankey diagram, and overlap if the parent's box is too narrow.
    """
    offsets = {}
    for parent, node_children in children.items():
        boundaries = list(accumulate((labels.edge_widths[child] for child in node_children), initial=0.0))
        total_width = boundaries[-1]
        scale = min(1.0, (node_boxes[parent].width - 2 * _EDGE_INSET) / total_width)
        for child, (left, right) in zip(node_children, pairwise(boundaries), strict=True):
            offsets[child] = round((left + right - total_width) / 2 * scale, 1)
    return offsets


def _draw_legend(labels: TreeLabels, width: float) -> tuple[Group, float]:
    """Draw the heading followed by the legend entries. Return the group and its bottom y."""
    shapes: list[Shape] = []
    text_width = width - 2 * MARGIN
    baseline = TITLE_BASELINE - _LEGEND_LINE_HEIGHT
    heading_lines = wrap_text(labels.format_heading(), text_width, TITLE_FONT_SIZE, is_bold=True)
    for line in heading_lines:
        baseline += _LEGEND_LINE_HEIGHT
        shapes.append(Text(MARGIN, baseline, line, TITLE_FONT_SIZE, is_bold=True, anchor="start"))
    # A title has its lines to itself, and so has an entry that wraps.
    x = width
    if labels.style.title is None:
        x = MARGIN + measure_text_width(heading_lines[-1], TITLE_FONT_SIZE, is_bold=True) + MARGIN
    for label, color in labels.build_legend():
        indent = _LEGEND_SWATCH_ADVANCE if color else 0
        lines = wrap_text(label, text_width - indent, _LEGEND_FONT_SIZE)
        entry_width = indent + measure_text_width(label, _LEGEND_FONT_SIZE)
        if x + entry_width > width - MARGIN:
            x = MARGIN
            baseline += _LEGEND_LINE_HEIGHT
        if color:
            size = _LEGEND_SWATCH_SIZE
            shapes.append(Rectangle(round(x), baseline - size + 1, size, size, color, corner_radius=2))
        baseline -= _LEGEND_LINE_HEIGHT
        for line in lines:
            baseline += _LEGEND_LINE_HEIGHT
            shapes.append(Text(round(x) + indent, baseline, line, _LEGEND_FONT_SIZE, anchor="start"))
        x += entry_width + _LEGEND_ENTRY_SPACING
    return Group(0, 0, shapes), baseline + 4


def draw_footnotes(footnotes: Sequence[str], width: float, top: float) -> tuple[Group, float]:
    """Draw ``footnotes`` below ``top``, wrapped to ``width``. Return the group and its bottom y."""
    shapes: list[Shape] = []
    baseline = top
    for footnote in footnotes:
        for line in wrap_text(footnote, width - 2 * MARGIN, _FOOTNOTE_FONT_SIZE, max_line_count=None):
            baseline += _FOOTNOTE_LINE_HEIGHT
            shapes.append(Text(MARGIN, baseline, line, _FOOTNOTE_FONT_SIZE, MUTED_TEXT_COLOR, anchor="start"))
    return Group(0, 0, shapes), baseline
