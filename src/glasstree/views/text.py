"""Render a tree as indented text."""

from collections.abc import Sequence

from glasstree.errors import InputError
from glasstree.formatting import escape_control_characters, format_number, format_plural, format_weight
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.display_names import ClassNames, apply_display_names
from glasstree.inspection.node_figures import NodeFigures
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.parameter_checks import check_integer
from glasstree.translation import apply_language_argument, translate


@apply_language_argument
def export_text(
    model: ModelLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    max_depth: int | None = None,
    event_rate: bool | None = None,
    full_conditions: bool = False,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
    decision_tree: ModelLike | None = None,
    language: str | None = None,
) -> str:
    """Return the tree as text, with one line per branch and then any footnotes.

    Parameters
    ----------
    model : Model or fitted estimator
    feature_names : sequence of str, optional
        Display names of the input columns, in order.
    class_names : sequence or mapping, optional
        Display names of the sorted classes, or a mapping from label to name.
    max_depth : int, optional
        Each subtree at this depth is collapsed into one line that gives its leaf count. The root has depth 0.
    event_rate : bool, optional
        With two classes, show each node's rate of the positive class, and its lift. By default they are
        shown if one class is rare.
    full_conditions : bool
        Print every route of missing and unseen values, and every category, in the conditions themselves.
    spacing : int
        The number of characters between the vertical lines of two depths.
    decimals : int, optional
        The decimals of regression predictions and of ``show_weights``. Thresholds are always exact.
    show_weights : bool
        Also print each class's training rows or, if the rows were weighted, its weight.
    decision_tree : Model or fitted estimator
        scikit-learn's name for ``model``.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    if model is None and decision_tree is not None:
        model = decision_tree
    elif model is None or decision_tree is not None:
        raise InputError(translate("Pass the tree exactly once: as model, or as decision_tree."))
    check_integer("max_depth", max_depth, 0, allow_none=True)
    check_integer("spacing", spacing, 1)
    check_integer("decimals", decimals, 0, allow_none=True)
    model = apply_display_names(get_model(model), feature_names, class_names)
    conditions = ConditionFormatter(model, full_conditions=full_conditions)
    return _format_tree(
        conditions, NodeFigures(model, event_rate), max_depth, spacing, decimals, show_weights
    )


def format_tree_preview(model: Model, max_depth: int | None) -> str:
    """Return ``export_text`` with very long lists of categories truncated, for a command to print."""
    return _format_tree(ConditionFormatter(model, is_preview=True), NodeFigures(model), max_depth)


def _format_tree(
    conditions: ConditionFormatter,
    figures: NodeFigures,
    max_depth: int | None,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    model = figures.model
    tree = model.tree
    preceding_leaf_counts = [0, *tree.is_leaf.cumsum().tolist()]
    edge, padding = "-" * (spacing - 1) + " ", " " * spacing
    lines = []
    splits, shows_event_rate = conditions.splits, figures.shows_event_rate
    # Each entry is a node, its depth, the text of its line before the summary, and its subtree's indent.
    pending = [(0, 0, escape_control_characters(model.target), "")]
    while pending:
        node, depth, line, indent = pending.pop()
        split = splits[node]
        if split is None or shows_event_rate or depth in (0, max_depth):
            line += f": {_format_summary(figures, node, decimals, show_weights)}"
        if split and depth == max_depth:
            leaf_count = preceding_leaf_counts[tree.subtree_end[node]] - preceding_leaf_counts[node]
            line += f" [{translate('{leaves} collapsed', leaves=format_plural(leaf_count, 'leaf'))}]"
        lines.append(line)
        if split is None or depth == max_depth:
            continue
        if routing_note := conditions.format_routing_note(split):
            lines.append(f"{indent}|{padding}({routing_note})")
        children = []
        for branch, child in enumerate(split.children):
            corner, bar = ("`", " ") if child == split.children[-1] else ("|", "|")
            label = conditions.format_branch(split, branch)
            children.append((child, depth + 1, f"{indent}{corner}{edge}{label}", f"{indent}{bar}{padding}"))
        pending += reversed(children)
    return "\n".join([*lines, *figures.build_footnotes(), *conditions.build_footnotes()]) + "\n"


def _format_summary(figures: NodeFigures, node: int, decimals: int | None, show_weights: bool) -> str:
    """Return the node's prediction, followed by its figures in parentheses."""
    model = figures.model
    parts = [*figures.format_rates(node), *figures.format_size(node)]
    if model.is_regression:
        value = model.tree.value.item(node, 0)
        prediction = format_number(value) if decimals is None else f"{value:z,.{decimals}f}"
    else:
        prediction = escape_control_characters(model.classes[model.node_class_indices.item(node)])
        if show_weights:
            weights = "; ".join(
                format_weight(weight) if decimals is None else f"{weight:,.{decimals}f}"
                for weight in model.tree.class_weights[node].tolist()
            )
            parts.append(
                translate("class weights [{weights}]", weights=weights)
                if model.tree.is_weighted
                else translate("class rows [{weights}]", weights=weights)
            )
    return f"{prediction} ({', '.join(parts)})"
