"""Generate the source of an exported Python module.

The module's public names are ``predict``, ``predict_proba`` and ``CLASSES``. Users' text enters the source
only through ``ascii``, so it is always a literal and never code.
"""

from collections.abc import Iterable, Mapping
from inspect import getsource
from math import inf
from typing import NamedTuple

from glasstree.export.flattening import (
    BranchPredicate,
    IfElseChain,
    build_branch_predicate,
    flatten_tree,
    has_fractional_routing,
    list_routing_predicates,
)
from glasstree.export.naming import make_variable_names
from glasstree.export.python import runtime
from glasstree.export.python.readers import format_feature_expression, generate_readers
from glasstree.model.conditions import IntervalCondition, SetCondition, Split, SplitCondition, build_splits
from glasstree.model.decision import TIE_TOLERANCE, ThresholdRule
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.portable import apply_float32_bounds
from glasstree.table.schema import Level

MODULE_HEADER = '''"""A decision tree, exported by glasstree. It needs Python 3.11 or later and nothing else.

A record is a dict of inputs by name. None means a missing value; an absent key raises KeyError.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from datetime import UTC, date, datetime, time, timedelta
from math import floor, isfinite, isnan, nan
from types import SimpleNamespace'''

_PREDICT_TEMPLATE = '''def predict(record):
    """Return the predicted {result_noun} for one record."""
    {body}'''
_PREDICT_PROBA_TEMPLATE = '''def predict_proba(record):
    """Return the probability of each of CLASSES for one record."""
    {body}'''
_REGRESSION_PREDICT_PROBA_BODY = 'raise ValueError("This model predicts a number, not classes. Use predict.")'
_INDENT = "    "


class _ScoringCode(NamedTuple):
    predict_body: str
    probabilities_expression: str
    definitions: list[str]  # The top-level functions and tables that the other two refer to.


def export_python(model: ModelLike) -> str:
    """Return the source of a module that defines ``predict``, ``predict_proba`` and ``CLASSES``.

    Both functions take one record, a dict of inputs by name. The module needs only Python 3.11.
    """
    model = apply_float32_bounds(drop_unused_levels(get_model(model)))
    code = _generate_table_code(model) if has_fractional_routing(model) else _generate_if_else_code(model)
    if model.is_regression:
        result_noun = "value"
        predict_proba_body = _REGRESSION_PREDICT_PROBA_BODY
    else:
        result_noun = "label"
        predict_proba_body = f"return {code.probabilities_expression}"
    sections = [
        MODULE_HEADER,
        f"CLASSES = {list(model.classes)!a}",
        _PREDICT_TEMPLATE.format(result_noun=result_noun, body=code.predict_body),
        _PREDICT_PROBA_TEMPLATE.format(body=predict_proba_body),
        *code.definitions,
        *generate_readers(model),
    ]
    return "\n\n\n".join(map(str.rstrip, sections)) + "\n"


def _format_set(levels: Iterable[Level]) -> str:
    """Format a set literal in the given order, so that the source does not depend on hash order."""
    return "{" + ", ".join(map(ascii, levels)) + "}"


def _generate_if_else_code(model: Model) -> _ScoringCode:
    """Generate nested ``if`` statements, for a tree that routes each row to a single leaf."""
    variable_names = make_variable_names(model)
    node_values = model.tree.value.tolist()
    lines = [
        "def score(record):",
        f'{_INDENT}"""Return the prediction and the class probabilities, which are None in regression."""',
    ]
    for feature, variable_name in variable_names.items():
        lines.append(f"{_INDENT}{variable_name} = {format_feature_expression(model, feature, variable_name)}")

    def append_chain(chain: IfElseChain, indent: str) -> None:
        for split, branch, body in chain.arms:
            lines.append(f"{indent}if {_format_branch(split, branch, variable_names)}:")
            append_chain(body, indent + _INDENT)
        values = node_values[chain.else_leaf]
        if model.is_regression:
            lines.append(f"{indent}return {values[0]!r}, None")
        else:
            label = model.classes[model.node_class_indices[chain.else_leaf]]
            lines.append(f"{indent}return {label!a}, {values}")

    append_chain(flatten_tree(model, build_splits(model)), _INDENT)
    return _ScoringCode(
        predict_body="return score(record)[0]",
        probabilities_expression="score(record)[1]",
        definitions=["\n".join(lines)],
    )


def _format_branch(split: Split, branch: int, variable_names: Mapping[int, str]) -> str:
    """Return the expression that is true if a row takes ``branch``."""
    if not split.surrogates:
        return _format_predicate(build_branch_predicate(split, branch), variable_names)
    arms = "".join(
        f"{selected_branch} if {_format_predicate(predicate, variable_names)} else "
        for predicate, selected_branch in list_routing_predicates(split)
    )
    return f"({arms}{split.missing_branch}) == {branch}"


def _format_predicate(predicate: BranchPredicate, variable_names: Mapping[int, str]) -> str:
    name = variable_names[predicate.feature]
    condition = predicate.condition
    if isinstance(condition, SetCondition):  # A missing value is None, which is in no set.
        return f"{name} {'not in' if predicate.is_negated else 'in'} {_format_set(condition.levels)}"
    alternatives = [] if condition is None else [_format_interval(name, condition)]
    if predicate.includes_missing:
        alternatives.append(f"isnan({name})")
    return " or ".join(alternatives)


def _format_interval(name: str, interval: IntervalCondition) -> str:
    if interval.low == -inf:
        return f"not isnan({name})" if interval.high == inf else f"{name} <= {interval.high!r}"
    if interval.high == inf:
        return f"{name} > {interval.low!r}"
    return f"{interval.low!r} < {name} <= {interval.high!r}"


def _generate_table_code(model: Model) -> _ScoringCode:
    """Generate the tables for ``runtime.average_leaf_values``, for a tree with fractional routing."""
    split_entries = {}
    leaf_entries = {}
    node_values = model.tree.value.tolist()
    for node, split in enumerate(build_splits(model)):
        if split is None:
            leaf_entries[node] = tuple(node_values[node])
            continue
        if split.missing_branch is None:
            missing_routes = tuple(zip(split.children, split.weight_fractions, strict=True))
        else:
            missing_routes = ((split.children[split.missing_branch], 1.0),)
        conditions = tuple(
            _build_condition_entry(condition, split.children) for condition in split.conditions
        )
        split_entries[node] = (conditions, missing_routes)

    feature_lines = [
        f"{_INDENT * 2}{feature}: {format_feature_expression(model, feature, variable_name)},"
        for feature, variable_name in make_variable_names(model).items()
    ]
    splits_comment = (
        "By node: (conditions, (child, fraction) pairs for a missing value). "
        "A condition is (feature, thresholds, children, soft width)."
    )
    values_expression = f"{runtime.average_leaf_values.__name__}(read_features(record), SPLITS, LEAVES)"
    if model.is_regression:
        predict_body = f"return {values_expression}[0]"
    else:
        predict_body = f"\n{_INDENT}".join(_generate_decision_lines(model))
    return _ScoringCode(
        predict_body=predict_body,
        probabilities_expression=values_expression,
        definitions=[
            "\n".join(["def read_features(record):", f"{_INDENT}return {{", *feature_lines, f"{_INDENT}}}"]),
            _format_dict_constant("SPLITS", splits_comment, split_entries),
            _format_dict_constant("LEAVES", "By node: the class probabilities, or the value.", leaf_entries),
            getsource(runtime.route_value),
            getsource(runtime.average_leaf_values),
        ],
    )


def _build_condition_entry(split_condition: SplitCondition, children: tuple[int, ...]) -> tuple[object, ...]:
    """Return the feature index, followed by the last three arguments of ``runtime.route_value``."""
    branches = list(zip(split_condition.branch_conditions, children, strict=True))
    if split_condition.column.is_categorical:
        child_by_level = {
            level: child
            for condition, child in branches
            if isinstance(condition, SetCondition)
            for level in condition.levels
        }
        return split_condition.feature, None, child_by_level, 0.0
    intervals = sorted(
        (condition.high, child) for condition, child in branches if isinstance(condition, IntervalCondition)
    )
    thresholds = tuple(high for high, _ in intervals[:-1])  # The last interval has no upper bound.
    ordered_children = tuple(child for _, child in intervals)
    return split_condition.feature, thresholds, ordered_children, split_condition.soft_width


def _format_dict_constant(name: str, comment: str, entries: Mapping[int, object]) -> str:
    entry_lines = [f"{_INDENT}{key}: {value!a}," for key, value in entries.items()]
    return "\n".join([f"# {comment}", f"{name} = {{", *entry_lines, "}"])


def _generate_decision_lines(model: Model) -> list[str]:
    """Return the statements that select a label exactly as ``Model.select_classes`` does."""
    decision = model.decision
    if isinstance(decision, ThresholdRule):
        positive_index = model.classes.index(decision.positive)
        is_positive = f"predict_proba(record)[{positive_index}] >= {float(decision.threshold)!r}"
        return [f"return CLASSES[{positive_index} if {is_positive} else {1 - positive_index}]"]
    if decision is None:
        lines = ["utilities = predict_proba(record)"]
    else:
        lines = [
            "probabilities = predict_proba(record)",
            f"matrix = {decision.compute_utilities().T.tolist()}  # Negated costs, by predicted class.",
            "utilities = [sum(p * utility for p, utility in zip(probabilities, row)) for row in matrix]",
        ]
    class_priority = list(model.class_priority or range(len(model.classes)))
    return [
        *lines,
        f"min_tied_utility = max(utilities) - {TIE_TOLERANCE}",
        f"return next(CLASSES[index] for index in {class_priority} if utilities[index] >= min_tied_utility)",
    ]
