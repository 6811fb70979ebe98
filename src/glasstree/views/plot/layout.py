"""Horizontal tree layout in the style of Reingold and Tilford, for nodes of varying width.

A parent is centered over its children, and sibling subtrees are as close as their contours allow.
``views/explorer/static/layout.js`` is a port of this module.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

NODE_SPACING = 14


@dataclass(slots=True)
class _Contour:
    """The left or right boundary of a subtree: one x coordinate per depth, deepest first.

    ``shift`` must be added to each of ``xs``. Keeping it separate moves a subtree in constant time.
    """

    xs: list[float]
    shift: float = 0.0


def compute_tree_layout(
    children: Mapping[int, Sequence[int]], widths: Mapping[int, float]
) -> dict[int, float]:
    """Return the x coordinate of each node's center, with the root at 0.

    Parameters
    ----------
    children : mapping
        The children of each expanded node, from left to right.
    widths : mapping
        The width of each visible node. The keys must be in preorder.
    """
    offsets_from_parent: dict[int, float] = {}
    contours: dict[int, tuple[_Contour, _Contour]] = {}
    for node in reversed(list(widths)):
        if node_children := children.get(node):
            left, right, offsets = _pack_subtrees([contours.pop(child) for child in node_children])
            offsets_from_parent.update(zip(node_children, offsets, strict=True))
        else:
            left = _Contour([])
            right = _Contour([])
        left.xs.append(-widths[node] / 2 - left.shift)
        right.xs.append(widths[node] / 2 - right.shift)
        contours[node] = left, right

    center_xs = {0: 0.0}
    for node in widths:
        for child in children.get(node, ()):
            center_xs[child] = center_xs[node] + offsets_from_parent[child]
    return center_xs


def _pack_subtrees(contours: list[tuple[_Contour, _Contour]]) -> tuple[_Contour, _Contour, list[float]]:
    """Position sibling subtrees side by side around x = 0, given their left and right ``contours``.

    Return the left and right contour of the result, and each subtree's x. ``contours`` are modified.
    """
    left, right = contours[0]
    offsets = [0.0]
    for next_left, next_right in contours[1:]:
        x_pairs = zip(reversed(right.xs), reversed(next_left.xs), strict=False)
        overlap = max(right_x - left_x for right_x, left_x in x_pairs)
        offset = overlap + right.shift - next_left.shift + NODE_SPACING
        offsets.append(offset)
        next_left.shift += offset
        next_right.shift += offset
        left = _merge_contours(left, next_left)
        right = _merge_contours(next_right, right)
    center = offsets[-1] / 2
    left.shift -= center
    right.shift -= center
    return left, right, [offset - center for offset in offsets]


def _merge_contours(outer: _Contour, inner: _Contour) -> _Contour:
    """Return ``outer``, extended by ``inner`` at the depths that only ``inner`` has.

    ``inner`` may be overwritten, which makes the cost proportional to the shorter contour.
    """
    if len(inner.xs) <= len(outer.xs):
        return outer
    inner.xs[-len(outer.xs) :] = [x + outer.shift - inner.shift for x in outer.xs]
    return inner
