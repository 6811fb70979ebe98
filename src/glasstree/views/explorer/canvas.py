"""The data, script and styles of ``TreeCanvas``, the browser component that draws a tree in any page."""

from importlib.resources import files

from markupsafe import Markup

from glasstree.translation import translate
from glasstree.views.plot.labels import TreeLabels
from glasstree.views.plot.layout import NODE_SPACING
from glasstree.views.plot.nodes import LabelBox, NodeRenderer
from glasstree.views.plot.scene import EDGE_LABEL_SPACING, compute_edge_start_offsets, find_max_depth
from glasstree.views.plot.svg import render_shapes_svg

# To be concatenated into one module script, in this order; each may use what the earlier ones define.
CANVAS_SCRIPT_NAMES = ("formatting.js", "layout.js", "drawing.js", "gestures.js", "canvas.js")
CANVAS_STYLE_SHEET_NAME = "canvas.css"

_MAX_INITIAL_LEAVES = 8

type JsonObject = dict[str, object]


def read_static_files(*names: str) -> Markup:
    """Return the concatenated text of files in ``static/``."""
    directory = files(__package__) / "static"
    return Markup("\n".join((directory / name).read_text(encoding="utf-8") for name in names))


def serialize_tree(labels: TreeLabels, max_depth: int | None = None) -> JsonObject:
    """Return the argument of ``TreeCanvas.setTree``, as JSON values.

    The tree is first expanded to ``max_depth``; by default to about 8 leaves, or fewer on a narrow screen.
    """
    default_depth = max(find_max_depth(labels.model.tree, _MAX_INITIAL_LEAVES), 1)
    return {
        "nodes": _serialize_nodes(labels),
        "initialDepth": default_depth if max_depth is None else int(max_depth),
        "isDepthFixed": max_depth is not None,
        "spacing": {"node": NODE_SPACING, "edgeLabel": EDGE_LABEL_SPACING},
        "messages": {"collapsedLeaves": translate("+ {count} leaves")},
    }


def _serialize_nodes(labels: TreeLabels) -> list[JsonObject]:
    """Return the nodes in preorder, each with its drawn box and the edge into it."""
    renderer = NodeRenderer(labels)
    node_boxes = {node: renderer.draw_node(node) for node in range(labels.model.tree.node_count)}
    children = {node: split.children for node, split in enumerate(labels.splits) if split}
    start_offsets = compute_edge_start_offsets(labels, children, node_boxes)
    serialized_nodes: list[JsonObject] = []
    for node, box in node_boxes.items():
        edge_label = renderer.draw_edge_label(node)
        serialized_nodes.append(
            {
                "parent": labels.parents[node],
                "title": labels.format_title(node),
                "leafCount": labels.leaf_counts[node],
                "ruleNumber": labels.rule_numbers[node],
                "color": labels.colors.node_colors[node],
                "box": _serialize_box(box),
                "edgeLabel": _serialize_box(edge_label),
                "conditionText": labels.format_condition(node) if node else "",
                "categories": labels.list_edge_categories(node),
                "edgeStartOffset": start_offsets.get(node),
                "edgeWidth": labels.edge_widths[node],
                "edgeColor": labels.colors.edge_colors[node],
            }
        )
    return serialized_nodes


def _serialize_box(box: LabelBox) -> JsonObject:
    return {"width": box.width, "height": box.height, "svg": render_shapes_svg(box.shapes, box.tooltip)}
