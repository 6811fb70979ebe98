"""The data behind the parts that several reports share: the tree, its rules and the threshold slider."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypedDict
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup

from glasstree.evaluate.thresholds import ConfusionCounts, ThresholdCurve
from glasstree.formatting import (
    format_amount,
    format_count,
    format_metric,
    format_percent,
    format_score_threshold,
)
from glasstree.inspection.importance import DEFAULT_TOP_COUNT, impurity_importance
from glasstree.inspection.rule_list import Rule
from glasstree.inspection.rules import extract_rules
from glasstree.model.model import Model
from glasstree.table.adapters import ColumnLike
from glasstree.table.table import Table
from glasstree.translation import mark_message, translate
from glasstree.views.plot.scene import find_max_depth
from glasstree.views.plot.svg import export_svg

_MAX_PLOT_DEPTH = 5
_MAX_PLOT_SIZE = 1_150  # In pixels. A larger plot would print on A4 at less than 60% of its size.
_MAX_VISIBLE_LEAVES = 12
_MAX_RULES = 100
_MAX_SLIDER_STEPS = 200

type MetricFormatter = Callable[[ConfusionCounts], str]

_SLIDER_METRICS: dict[str, MetricFormatter] = {
    mark_message("Predicted positive"): lambda counts: (
        f"{format_count(counts.alerts)} ({format_percent(counts.alert_rate)})"
    ),
    mark_message("True positives"): lambda counts: format_count(counts.true_positives),
    mark_message("False negatives"): lambda counts: format_count(counts.false_negatives),
    mark_message("False positives"): lambda counts: format_count(counts.false_positives),
    mark_message("Positive predictive value (precision)"): lambda counts: format_percent(counts.precision),
    mark_message("Sensitivity (recall)"): lambda counts: format_percent(counts.recall),
    mark_message("Specificity"): lambda counts: format_percent(counts.specificity),
    "F1": lambda counts: format_metric(counts.f1),
}


@dataclass(frozen=True)
class TreeSection:
    """What the macros of ``tree_macros.html`` render.

    Attributes
    ----------
    importances : list of (str, float)
        The most important features by impurity, in descending order.
    plot_svg : Markup
        The top of the tree, or all of it if ``is_plot_complete``.
    """

    importances: list[tuple[str, float]]
    plot_svg: Markup
    is_plot_complete: bool


def build_tree_section(model: Model) -> TreeSection:
    """Describe ``model``, with as many levels of its tree as stay legible on a printed page."""
    importance_by_name = impurity_importance(model).to_dict()
    importances = [(name, importance) for name, importance in importance_by_name.items() if importance > 0]
    for plot_depth in range(min(_MAX_PLOT_DEPTH, find_max_depth(model.tree, _MAX_VISIBLE_LEAVES)), -1, -1):
        plot_svg = export_svg(model, max_depth=plot_depth)
        _, _, width, height = map(float, ElementTree.fromstring(plot_svg).attrib["viewBox"].split())
        if max(width, height) <= _MAX_PLOT_SIZE or plot_depth <= 1:
            break
    return TreeSection(
        importances=importances[:DEFAULT_TOP_COUNT],
        plot_svg=Markup(plot_svg),
        is_plot_complete=bool(model.tree.depth.max() <= plot_depth),
    )


@dataclass(frozen=True)
class AlertRuleSection:
    """The ``omitted_rule_count`` rules with the fewest held-out rows are not in ``rules``."""

    rules: list[Rule]
    omitted_rule_count: int
    rule_footnotes: list[str]


def build_alert_rule_section(model: Model, table: Table, y: ColumnLike, class_index: int) -> AlertRuleSection:
    """List the rules that predict ``class_index`` by descending probability, scored on held-out rows."""
    all_rules = extract_rules(model, table, y)
    rules = [rule for rule in all_rules if model.node_class_indices[rule.leaf] == class_index]
    rules.sort(key=lambda rule: -rule.held_out.rows if rule.held_out else 0)
    listed_rules = sorted(rules[:_MAX_RULES], key=lambda rule: -rule.probability)
    return AlertRuleSection(listed_rules, len(rules) - len(listed_rules), all_rules.footnotes)


class SliderStep(TypedDict):
    """One position of the slider, as ``page.js`` reads it. ``cells`` is indexed by metric, then by column."""

    threshold: str
    cells: list[list[str]]


@dataclass(frozen=True)
class ThresholdSlider:
    """A slider over thresholds, with a table of metrics.

    All text is formatted here; the script only shows it. ``steps`` are in ascending order of alert count.
    """

    column_names: list[str]
    metric_names: list[str]
    steps: list[SliderStep]
    initial_step: int


def build_threshold_slider(
    curves_by_name: Mapping[str, ThresholdCurve],
    threshold: float,
    extra_metrics: Mapping[str, MetricFormatter] | None = None,
) -> ThresholdSlider:
    """Build a slider that starts at ``threshold``.

    Parameters
    ----------
    curves_by_name : mapping
        One table column for each set of rows. The slider's thresholds come from the last curve.
    threshold : float
    extra_metrics : mapping, optional
        Table rows to add after the standard ones.
    """
    last_curve = list(curves_by_name.values())[-1]
    metrics = {translate(name): format_cell for name, format_cell in _SLIDER_METRICS.items()}
    if last_curve.amount_caught[-1]:
        metrics[translate("Amount in true positives")] = _format_amount_caught
    metrics |= extra_metrics or {}

    thresholds = _select_slider_thresholds(last_curve, threshold)
    steps = []
    for step_threshold in thresholds:
        column_counts = [curve.get_counts(step_threshold) for curve in curves_by_name.values()]
        cells = [[format_cell(counts) for counts in column_counts] for format_cell in metrics.values()]
        steps.append(SliderStep(threshold=format_score_threshold(step_threshold), cells=cells))
    return ThresholdSlider(
        column_names=list(curves_by_name),
        metric_names=list(metrics),
        steps=steps,
        initial_step=thresholds.index(threshold),
    )


def _format_amount_caught(counts: ConfusionCounts) -> str:
    return f"{format_amount(counts.amount_caught)} ({format_percent(counts.amount_recall)})"


def _select_slider_thresholds(curve: ThresholdCurve, threshold: float) -> list[float]:
    """Return thresholds of ``curve`` in descending order, with ``threshold`` in place of its equivalent.

    A long curve is sampled at geometrically spaced alert counts.
    """
    steps = np.arange(len(curve.alerts))
    if len(steps) > _MAX_SLIDER_STEPS:
        alert_counts = np.geomspace(curve.alerts[1], curve.alerts[-1], _MAX_SLIDER_STEPS)
        steps = np.union1d(np.searchsorted(curve.alerts[:-1], alert_counts), [0])
    equivalent_step = np.count_nonzero(curve.scores >= threshold)
    other_thresholds = [curve.get_threshold(step) for step in steps.tolist() if step != equivalent_step]
    return sorted([threshold, *other_thresholds], reverse=True)
