"""Score with higher-order functions over arrays: Spark's counterpart of ``recursive_query``.

Each row has an array of visits ``v``, which starts at the root. A step replaces every visit by the
transitions ``t`` that it takes. A leaf's one transition leads to itself, so every visit ends at a leaf. The
query needs no join and no shuffle.
"""

import json

from glasstree.export.naming import make_variable_names
from glasstree.export.sql.decision import build_decision_sql
from glasstree.export.sql.feature_query import build_feature_query
from glasstree.export.sql.specification import QuerySpecification
from glasstree.export.sql.syntax import format_case, format_select
from glasstree.export.sql.transitions import (
    NO_FEATURE,
    TAKES_TRANSITION,
    TRANSITION_FRACTION,
    TransitionRow,
    count_max_steps,
    iterate_transition_rows,
)
from glasstree.model.model import Model
from glasstree.model.predictor import FRACTION_TOLERANCE

_TRANSITION_TYPE = (
    "STRUCT<next_state: INT, next_feature: INT, "
    "missing_fraction: DOUBLE, low: DOUBLE, high: DOUBLE, soft_width: DOUBLE>"
)


def build_array_query(specification: QuerySpecification) -> str:
    model, kept_aliases = specification.model, list(specification.kept_columns)
    feature_query = build_feature_query(specification, specification.kept_columns, use_level_codes=True)
    visits_query = format_select(
        [*kept_aliases, f"{_format_leaf_visits(model)} AS visits"], f"FROM ({feature_query}) AS features"
    )

    rule_aliases = ["rule_number"] if specification.has_rule else []
    sum_columns = [f"{_format_weighted_sums(model)} AS totals"]
    if specification.has_rule:
        sum_columns.append(f"{_format_rule_number(model)} AS rule_number")
    query = format_select([*kept_aliases, *sum_columns], f"FROM ({visits_query}) AS leaves")
    value_names = specification.value_names
    value_columns = [f"totals[{index}] AS {name}" for index, name in enumerate(value_names)]
    query = format_select([*kept_aliases, *value_columns, *rule_aliases], f"FROM ({query}) AS sums")

    decision = build_decision_sql(model, specification.dialect, value_names)
    if decision.extra_columns:
        query = format_select(["*", *decision.extra_columns], f"FROM ({query}) AS averages")
    results = [*kept_aliases, *decision.label_expressions, *value_names, *rule_aliases]
    return format_select(specification.name_results(results), f"FROM ({query}) AS scores")


def _format_constant_array(elements: list[object], element_type: str) -> str:
    """Spark parses one JSON string, while it plans, much faster than thousands of nested literals."""
    lines = ",\n".join(map(json.dumps, elements))
    return f"from_json('[\n{lines}]', 'ARRAY<{element_type}>')"


def _format_leaf_visits(model: Model) -> str:
    """Return the expression for the array of the leaves that a row reaches, in order, with its fractions."""
    leaves = model.tree.is_leaf.nonzero()[0].tolist()
    loops = [TransitionRow(leaf, leaf, NO_FEATURE, 1.0, None, None, 0.0) for leaf in leaves]
    transitions_by_state: dict[int, list[object]] = {}
    for row in [*iterate_transition_rows(model), *loops]:
        fields = {name: value for name, value in row._asdict().items() if value is not None}
        transitions_by_state.setdefault(fields.pop("state"), []).append(fields)
    transitions = _format_constant_array(
        [transitions_by_state.get(state, []) for state in range(max(transitions_by_state) + 1)],
        f"ARRAY<{_TRANSITION_TYPE}>",
    )

    variable_names = make_variable_names(model)
    root_value = variable_names[int(model.tree.feature[0])]
    next_value = format_case("t.next_feature", {str(key): name for key, name in variable_names.items()})
    first_visit = f"named_struct('state', 0, 'fraction', 1D, 'x', CAST({root_value} AS DOUBLE))"
    next_visit = (
        f"named_struct('state', t.next_state, 'fraction', v.fraction * {TRANSITION_FRACTION}, "
        f"'x', CAST({next_value} AS DOUBLE))"
    )
    next_visits = f"transform(filter({transitions}[v.state], t -> {TAKES_TRANSITION}),\n  t -> {next_visit})"
    return (
        f"sort_array(aggregate(sequence(1, {count_max_steps(model)}), array({first_visit}),\n"
        f"  (visits, step) -> flatten(transform(visits, v -> {next_visits}))))"
    )


def _format_weighted_sums(model: Model) -> str:
    tree = model.tree
    node_values = zip(tree.value.tolist(), tree.is_leaf.tolist(), strict=True)
    values = _format_constant_array(
        [value if is_leaf else [] for value, is_leaf in node_values], "ARRAY<DOUBLE>"
    )
    return (
        f"aggregate(visits, array_repeat(0D, {tree.value.shape[1]}), (totals, v) -> "
        f"zip_with(totals, {values}[v.state], (total, value) -> total + v.fraction * value))"
    )


def _format_rule_number(model: Model) -> str:
    rule_numbers = f"from_json('{model.tree.is_leaf.cumsum().tolist()}', 'ARRAY<INT>')"
    is_dominant = f"v.fraction >= array_max(visits.fraction) - {FRACTION_TOLERANCE}"
    return f"{rule_numbers}[filter(visits, v -> {is_dominant})[0].state]"
