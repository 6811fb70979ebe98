"""The text of a tree's nodes, edges and legend, shared by all plot formats and the explorer."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite
from typing import NamedTuple

import numpy as np

from glasstree.formatting import (
    escape_control_characters,
    format_amount,
    format_exact_number,
    format_number,
    format_percent,
    format_plural,
    format_weight,
)
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.display_names import ClassNames, apply_display_names
from glasstree.inspection.node_figures import NodeFigures
from glasstree.model.conditions import IntervalCondition, SetCondition, Split, format_level, format_threshold
from glasstree.model.model import Model
from glasstree.table.schema import Column
from glasstree.translation import translate
from glasstree.views.plot.colors import LegendEntry, TreeColors
from glasstree.views.plot.style import PlotStyle

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
FIGURE_SEPARATOR = " · "

_MAX_UNWRAPPED_LENGTH = 30  # In characters.
_MIN_EDGE_WIDTH = 1.2
_MAX_EDGE_WIDTH = 34
_DEFAULT_STYLE = PlotStyle()


class NodeLabel(NamedTuple):
    """The text of a node. ``annotations`` are printed in small type at the bottom of its box."""

    title: str
    figures: list[str]
    annotations: list[str]


class EdgeLabel(NamedTuple):
    """The text of an edge. ``missing_suffix`` is empty unless missing values also take this edge."""

    condition: str
    missing_suffix: str


class TreeLabels:
    """Formats the labels of ``model``'s nodes and edges. An edge is identified by its child node.

    ``feature_names`` and ``class_names`` are as in ``export_svg``.

    Attributes
    ----------
    model : Model
        With the display names.
    class_labels : list of str
        Empty in regression.
    splits, parents, edge_widths, leaf_counts, rule_numbers : list
        One element per node. ``leaf_counts`` counts the leaves of the node's subtree, and ``rule_numbers``
        applies only to leaves. These are lists because indexing a list is faster than indexing an array.
    """

    def __init__(
        self,
        model: Model,
        style: PlotStyle = _DEFAULT_STYLE,
        feature_names: Sequence[str] | None = None,
        class_names: ClassNames | bool | None = None,
    ) -> None:
        if isinstance(class_names, bool):
            class_names = [f"y[{index}]" for index in range(len(model.classes))] if class_names else None
        self.model = model = apply_display_names(model, feature_names, class_names)
        self.style = style
        self.figures = NodeFigures(model, style.event_rate)
        self.colors = TreeColors(self.figures, style)
        self.class_labels = [escape_control_characters(label) for label in model.classes]

        printed_model = model if style.precision is None else _round_thresholds(model, style.precision)
        self._formatter = ConditionFormatter(printed_model, full_conditions=style.full_conditions)
        self._full_formatter = ConditionFormatter(model, full_conditions=True)
        self.splits = self._formatter.splits if printed_model is model else self._full_formatter.splits

        tree = model.tree
        self.parents: list[int] = tree.parent.tolist()
        row_counts = self.figures.row_counts
        self.edge_widths: list[float] = (
            (_MAX_EDGE_WIDTH * row_counts / (row_counts[0] or 1)).clip(_MIN_EDGE_WIDTH).round(1).tolist()
        )
        preceding_leaf_counts = np.append(0, tree.is_leaf.cumsum())
        leaf_counts = preceding_leaf_counts[tree.subtree_end] - preceding_leaf_counts[:-1]
        self.leaf_counts: list[int] = leaf_counts.tolist()
        self.rule_numbers: list[int] = preceding_leaf_counts[1:].tolist()
        self._branch_by_child = {
            child: branch for split in self.splits if split for branch, child in enumerate(split.children)
        }
        self._is_regression = model.is_regression
        self._size_texts: dict[
            tuple[float, float, bool], list[str]
        ] = {}  # Most nodes of a large tree are small.

    def format_heading(self) -> str:
        """Return the plot's title, which is by default the name of the target."""
        return escape_control_characters(self.model.target if self.style.title is None else self.style.title)

    def build_legend(self) -> list[LegendEntry]:
        """Return an entry per class, and the scale of a color map. Under a title, the target comes first."""
        entries = (
            []
            if self.style.title is None
            else [LegendEntry(escape_control_characters(self.model.target), None)]
        )
        entries += map(LegendEntry, self.class_labels, self.colors.class_colors, strict=True)
        if self.figures.shows_event_rate:
            entries.append(
                LegendEntry(
                    translate("Boxes by {event_name} rate:", event_name=self.figures.event_name), None
                )
            )
        return entries + self.colors.build_scale_legend()

    def build_footnotes(self) -> list[str]:
        """Return the footnotes. They spell out the lists that edges summarized, so format the edges first."""
        footnotes = self.figures.build_footnotes()
        if self._formatter.model is not self.model:
            footnotes.append(translate("Thresholds are rounded for display. Predictions use the exact ones."))
        return footnotes + self._formatter.build_footnotes()

    def format_graphics_footnote(self) -> str:
        """Return the footnote that explains the edge widths and the bars."""
        if self._is_regression:
            return translate(
                "Edge widths show the training rows. Bars show the prediction ± one standard deviation."
            )
        if self.figures.are_rates_weighted:
            return translate(
                "Edge widths show the training rows. Bars and the numbers below them show class weights."
            )
        if self.figures.shows_event_rate or self.style.proportion or self.figures.weights is not None:
            return translate("Edge widths and bars show the training rows.")
        return translate(
            "Edge widths and bars show the training rows. A percentage is the predicted probability."
        )

    def format_title(self, node: int, is_collapsed: bool = False) -> str:
        """Return the feature of an expanded node, or else its prediction."""
        if (split := self.splits[node]) and not is_collapsed:
            return escape_control_characters(split.primary.column.name)
        if self._is_regression:
            value = self.model.tree.value.item(node)
            return format_number(value) if self.style.precision is None else self._format_decimals(value)
        return self.class_labels[self.model.node_class_indices.item(node)]

    def format_node(self, node: int, is_collapsed: bool = False) -> NodeLabel:
        split = self.splits[node]
        is_expanded = split is not None and not is_collapsed
        figures = self._format_prediction_figures(node, is_expanded) + self._get_size_texts(node)
        annotations = self._format_optional_figures(node)
        if split and is_collapsed:
            annotations.append(
                translate("{leaves} collapsed", leaves=format_plural(self.leaf_counts[node], "leaf"))
            )
        return NodeLabel(self.format_title(node, is_collapsed), figures, annotations)

    def format_class_count(self, count: float, total_count: float) -> str:
        """Return the number of a node's rows that have one class or, with ``proportion``, their fraction."""
        if not self.style.proportion:
            return format_weight(count)
        fraction = count / (total_count or 1)
        return format_percent(fraction) if self.style.precision is None else self._format_decimals(fraction)

    def format_routing_note(self, node: int) -> str:
        """Return the soft width and the surrogate splits of ``node``, as ``export_text`` prints them."""
        split = self._formatter.splits[node]
        return self._formatter.format_routing_note(split) if split else ""

    def format_full_routing_note(self, node: int) -> str:
        split = self.splits[node]
        return self._full_formatter.format_routing_note(split) if split else ""

    def format_routing_annotations(self, node: int) -> list[str]:
        """Return a form of ``format_routing_note`` that suits a box."""
        split = self.splits[node]
        if split is None or not (split.surrogates or split.primary.soft_width):
            return []
        return [self.format_routing_note(node)] if self.style.full_conditions else _summarize_routing(split)

    def format_condition(self, child: int) -> str:
        """Return the condition of the edge into ``child``, as ``export_text`` prints it."""
        return self._formatter.format_branch(*self._get_branch(self._formatter.splits, child))

    def format_full_condition(self, child: int) -> str:
        """Return the exact condition of the edge into ``child``, with every route and every level."""
        return self._full_formatter.format_branch(*self._get_branch(self.splits, child))

    def format_edge(self, child: int) -> EdgeLabel:
        """Return ``format_condition`` without the feature's name, which the parent's box shows."""
        split, branch = self._get_branch(self._formatter.splits, child)
        column = split.primary.column
        condition = split.primary.branch_conditions[branch]
        suffix = translate("or missing") if self._formatter.includes_missing(split, branch) else ""
        if excluded_codes := self._formatter.find_excluded_codes(split, branch):
            return EdgeLabel(
                translate("not in {{{levels}}}", levels=self._format_levels(column, excluded_codes)), suffix
            )
        if condition is None:
            return EdgeLabel(
                translate("other or missing") if column.is_categorical else translate("missing"), ""
            )
        if isinstance(condition, IntervalCondition):
            bounds = [
                format_threshold(bound, column) if isfinite(bound) else ""
                for bound in (condition.low, condition.high)
            ]
            return EdgeLabel(_format_range(*bounds), suffix)
        if suffix and self.style.full_conditions:
            suffix = translate("other or missing")
        first, last = condition.codes[0], condition.codes[-1]
        if column.is_ordered and 1 < len(condition.codes) == last - first + 1:
            low = format_level(column.levels[first - 1]) if first else ""
            high = format_level(column.levels[last]) if last + 1 < len(column.levels) else ""
            return EdgeLabel(_format_range(low, high), suffix)
        return EdgeLabel(self._format_levels(column, condition.codes), suffix)

    def list_edge_categories(self, child: int) -> list[str]:
        """Return every category that the model lists for the edge into ``child``."""
        if child == 0:
            return []
        split, branch = self._get_branch(self.splits, child)
        condition = split.primary.branch_conditions[branch]
        return (
            list(map(escape_control_characters, condition.levels))
            if isinstance(condition, SetCondition)
            else []
        )

    def _get_branch(self, splits: list[Split | None], child: int) -> tuple[Split, int]:
        split = splits[self.parents[child]]
        assert split is not None
        return split, self._branch_by_child[child]

    def _format_levels(self, column: Column, codes: Sequence[int]) -> str:
        text = self._formatter.format_levels(column, codes)
        return text if len(codes) == 1 else ", ".join(map(_prevent_wrapping, text.split(", ")))

    def _format_decimals(self, value: float) -> str:
        return format_number(round(value, self.style.precision), 15)

    def _has_figure_labels(self, node: int) -> bool:
        return self.style.label == "all" or (self.style.label == "root" and node == 0)

    def _format_prediction_figures(self, node: int, is_expanded: bool) -> list[str]:
        if not self._is_regression:
            return self.figures.format_rates(node) if self.figures.shows_event_rate or not is_expanded else []
        mean, std = self.model.tree.value.item(node), self.model.tree.target_std.item(node)
        if self.style.precision is None:
            mean_text, std_text = format_amount(mean) if is_expanded else "", format_number(std, 3)
        else:
            mean_text, std_text = self._format_decimals(mean), self._format_decimals(std)
        return [f"{mean_text} ± {std_text}" if is_expanded else f"± {std_text}"]

    def _get_size_texts(self, node: int) -> list[str]:
        key = (self.figures.row_counts.item(node), self.model.tree.weight.item(node), node == 0)
        if key not in self._size_texts:
            self._size_texts[key] = self._format_size(node)
        return self._size_texts[key]

    def _format_size(self, node: int) -> list[str]:
        texts = self.figures.format_size(node)
        row_counts = self.figures.row_counts
        if self.style.proportion:
            percent = format_percent(row_counts.item(node) / (row_counts.item(0) or 1))
            return [
                translate("{percent} of rows", percent=percent) if self._has_figure_labels(node) else percent,
                *texts[1:],
            ]
        return texts if self._has_figure_labels(node) else [format_weight(row_counts.item(node)), *texts[1:]]

    def _format_optional_figures(self, node: int) -> list[str]:
        style = self.style
        texts = []
        if style.impurity:
            impurity = self.model.tree.impurity.item(node)
            text = format_number(impurity, 3) if style.precision is None else self._format_decimals(impurity)
            texts.append(translate("impurity {text}", text=text) if self._has_figure_labels(node) else text)
        if style.node_ids:
            texts.append(
                translate("node #{node}", node=node) if self._has_figure_labels(node) else f"#{node}"
            )
        if style.leaf_numbers and self.splits[node] is None:
            texts.append(translate("rule {rule_number}", rule_number=self.rule_numbers[node]))
        return texts


def _round_thresholds(model: Model, decimals: int) -> Model:
    """Return a model for display whose thresholds are rounded; ``model`` itself if that changes none."""
    conditions = model.tree.conditions
    thresholds = np.array([round(threshold, decimals) for threshold in conditions.thresholds.tolist()])
    if np.array_equal(thresholds, conditions.thresholds):
        return model
    return replace(model, tree=replace(model.tree, conditions=replace(conditions, thresholds=thresholds)))


def _format_range(low: str, high: str) -> str:
    """Format the values above ``low`` and up to ``high``. An empty bound is no bound."""
    comparisons = [
        _prevent_wrapping(f"{operator} {bound}") for operator, bound in ((">", low), ("≤", high)) if bound
    ]
    if len(comparisons) == 2:
        return translate(
            "{comparison} and {other_comparison}", comparison=comparisons[0], other_comparison=comparisons[1]
        )
    return comparisons[0] if comparisons else translate("not missing")


def _prevent_wrapping(text: str) -> str:
    """Replace the spaces of a short comparison or level with no-break spaces."""
    return text.replace(" ", NO_BREAK_SPACE) if len(text) <= _MAX_UNWRAPPED_LENGTH else text


def _summarize_routing(split: Split) -> list[str]:
    annotations = []
    if split.primary.soft_width:
        width = format_exact_number(split.primary.soft_width)
        is_time = split.primary.column.kind == "time"
        annotations.append(
            translate("soft threshold ±{width} s", width=width)
            if is_time
            else translate("soft threshold ±{width}", width=width)
        )
    if split.surrogates:
        names = ", ".join(escape_control_characters(surrogate.column.name) for surrogate in split.surrogates)
        annotations += [translate("if missing, use {names}", names=names), _format_last_resort(split)]
    return annotations


def _format_last_resort(split: Split) -> str:
    if split.missing_branch is None:
        return translate("otherwise all branches")
    if len(split.children) == 2:
        return translate("otherwise left") if split.missing_branch == 0 else translate("otherwise right")
    return translate("otherwise branch {number}", number=split.missing_branch + 1)
