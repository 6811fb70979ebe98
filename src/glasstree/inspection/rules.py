"""Extract one if-then rule per leaf, with its statistics in training and on other rows."""

from collections.abc import Sequence
from math import nan
from typing import Any

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.display_names import ClassNames, apply_display_names
from glasstree.inspection.encoding import encode_target
from glasstree.inspection.node_figures import NodeFigures
from glasstree.inspection.rule_list import HeldOutStatistics, Rule, Rules
from glasstree.inspection.rule_merging import LeafGroup, merge_leaves
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.tree import NO_BRANCH
from glasstree.table.adapters import ColumnLike, TableLike
from glasstree.translation import apply_language_argument, translate


@apply_language_argument
def extract_rules(
    model: ModelLike,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    *,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    merge: bool = False,
    event_rate: bool | None = None,
    full_conditions: bool = False,
    language: str | None = None,
) -> Rules:
    """Return one rule per leaf of ``model``.

    Parameters
    ----------
    model : Model or fitted estimator
    X : table, optional
        Other rows, usually held out from training. Each rule's ``held_out`` then counts those that reach its
        leaf.
    y : column, optional
        The target values of ``X``. ``held_out`` then also scores the rule's prediction.
    feature_names : sequence of str, optional
        Display names of the input columns, in order.
    class_names : sequence or mapping, optional
        Display names of the sorted classes, or a mapping from label to name.
    merge : bool
        Merge the rules of leaves that predict the same class, wherever their union is one rule.
    event_rate, full_conditions
        As in ``export_text``.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    model = get_model(model)
    if X is None and y is not None:
        raise InputError(translate("y was given without X. Pass the held-out rows as X too."))
    if merge and model.is_regression:
        raise InputError(
            translate("Only rules that predict the same class can merge, but this is a regression model.")
        )
    display_model = apply_display_names(model, feature_names, class_names)
    tree = model.tree
    figures = NodeFigures(display_model, event_rate)
    formatter = ConditionFormatter(display_model, full_conditions=full_conditions)
    if merge:
        groups = merge_leaves(model, formatter.clauses_by_node)
    else:
        leaves = np.flatnonzero(tree.is_leaf).tolist()
        groups = [LeafGroup([leaf], formatter.clauses_by_node[leaf]) for leaf in leaves]
    rule_index_by_node = np.zeros(tree.node_count, np.int64)
    rule_index_by_node[[leaf for group in groups for leaf in group.leaves]] = [
        index for index, group in enumerate(groups) for _ in group.leaves
    ]
    statistics = _compute_training_statistics(display_model, rule_index_by_node)
    held_out = None if X is None else _compute_held_out_statistics(model, X, y, rule_index_by_node)

    rule_numbers = tree.is_leaf.cumsum().tolist()
    rules = [
        Rule(
            number=rule_numbers[leaves[0]],
            leaf=leaves[0],
            condition=formatter.format_rule(clauses.values()),
            clauses=tuple(clauses.values()),
            held_out=held_out[index] if held_out else None,
            merged_numbers=tuple([rule_numbers[leaf] for leaf in leaves]),
            **{name: values[index] for name, values in statistics.items()},
        )
        for index, (leaves, clauses) in enumerate(groups)
    ]
    footnotes = [] if figures.are_rates_weighted else figures.build_footnotes()
    footnotes += formatter.build_footnotes()
    if merge and (
        tree.conditions.soft_width.any() or (tree.missing_branch[~tree.is_leaf] == NO_BRANCH).any()
    ):
        footnotes.append(
            translate("A row that follows several branches is decided by its probability, not by one rule.")
        )
    return Rules(figures, rules, footnotes, merge)


def _compute_training_statistics(model: Model, rule_index_by_node: IntArray) -> dict[str, list[Any]]:
    """Return each rule's prediction and training statistics, by attribute name of ``Rule``."""
    tree = model.tree
    leaves = np.flatnonzero(tree.is_leaf)
    rule_indices = rule_index_by_node[leaves]
    first_leaves = leaves[np.unique(rule_indices, return_index=True)[1]]

    def sum_by_rule(leaf_values: FloatArray) -> FloatArray:
        return np.bincount(rule_indices, leaf_values).astype(np.float64)

    row_counts = sum_by_rule(tree.observed_row_counts[leaves])
    weights = sum_by_rule(tree.weight[leaves])
    undefined = np.full(len(first_leaves), nan)
    statistics: dict[str, Array] = {
        "rows": row_counts,
        "support": row_counts / tree.observed_row_counts[0],
        "weight": weights,
        "weighted_support": weights / tree.weight[0],
        **dict.fromkeys(
            ("probability", "confidence", "weighted_confidence", "positive_rate", "lift", "spread"), undefined
        ),
    }
    if model.is_regression:
        statistics |= {"prediction": tree.value[leaves, 0], "spread": tree.target_std[leaves]}
        return {name: values.tolist() for name, values in statistics.items()}

    class_indices = model.node_class_indices[leaves]
    statistics["prediction"] = model.labels[model.node_class_indices[first_leaves]]
    divisors = _replace_zero_with_nan(weights)
    # A merged rule averages its leaves by weight. A rule without weight takes its first leaf's probability.
    fractions = np.nan_to_num(tree.weight[leaves] / divisors[rule_indices])
    fractions[np.isin(leaves, first_leaves[weights == 0])] = 1
    statistics["probability"] = sum_by_rule(fractions * tree.value[leaves, class_indices])
    correct_weights = sum_by_rule(tree.class_weights[leaves, class_indices])
    statistics["weighted_confidence"] = (correct_weights / divisors).clip(0, 1)
    if (class_counts := tree.observed_class_counts) is not None:
        divisors = _replace_zero_with_nan(row_counts)
        statistics["confidence"] = (sum_by_rule(class_counts[leaves, class_indices]) / divisors).clip(0, 1)
        if len(model.classes) == 2:
            rates = (sum_by_rule(class_counts[leaves, model.positive_index]) / divisors).clip(0, 1)
            overall_rate = class_counts[0, model.positive_index] / class_counts[0].sum()
            statistics |= {"positive_rate": rates, "lift": rates / (overall_rate or nan)}
    return {name: values.tolist() for name, values in statistics.items()}


def _compute_held_out_statistics(
    model: Model, X: TableLike, y: ColumnLike | None, rule_index_by_node: IntArray
) -> list[HeldOutStatistics]:
    """Return the statistics of each rule."""
    tree = model.tree
    table = model.encode_table(X)
    membership = model.predictor.compute_leaf_membership(table)
    rule_indices = rule_index_by_node[membership.leaf]
    rule_count = int(rule_index_by_node.max()) + 1
    row_counts = np.bincount(rule_indices, membership.fraction, rule_count).astype(np.float64)
    if y is None:
        return [HeldOutStatistics(row_count) for row_count in row_counts.tolist()]
    y_true = encode_target(model, y, table.row_count)[membership.row]

    def average_by_rule(values: Array) -> FloatArray:
        sums = np.bincount(rule_indices, membership.fraction * values, rule_count)
        return sums / _replace_zero_with_nan(row_counts)

    if model.is_regression:
        means = average_by_rule(y_true)
        rmses = np.sqrt(average_by_rule(np.square(y_true - tree.value[membership.leaf, 0])))
        return [
            HeldOutStatistics(row_count, mean=mean, rmse=rmse)
            for row_count, mean, rmse in zip(row_counts.tolist(), means.tolist(), rmses.tolist(), strict=True)
        ]
    # The extra last column receives the labels that the model lacks.
    class_counts = np.zeros((rule_count, len(model.classes) + 1))
    np.add.at(class_counts, (rule_indices, y_true.astype(np.intp)), membership.fraction)
    confidences = average_by_rule(y_true == model.node_class_indices[membership.leaf]).clip(0, 1)
    return [
        HeldOutStatistics(row_count, counts=tuple(counts), confidence=confidence)
        for row_count, counts, confidence in zip(
            row_counts.tolist(), class_counts[:, :-1].tolist(), confidences.tolist(), strict=True
        )
    ]


def _replace_zero_with_nan(divisors: FloatArray) -> FloatArray:
    return np.where(divisors > 0, divisors, nan)
