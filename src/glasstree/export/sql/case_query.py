"""Score with ``CASE`` expressions, for a tree that routes each row to a single leaf.

The query has three levels: the features, the leaf number, and the outputs that are looked up by leaf.
"""

from math import ceil, inf

from glasstree.export.flattening import (
    BranchPredicate,
    IfElseChain,
    build_branch_predicate,
    flatten_tree,
    list_routing_predicates,
)
from glasstree.export.naming import make_variable_names
from glasstree.export.sql.categories import list_level_literals
from glasstree.export.sql.dialects import Dialect
from glasstree.export.sql.feature_query import build_feature_query
from glasstree.export.sql.specification import QuerySpecification
from glasstree.export.sql.syntax import format_case, format_select
from glasstree.model.conditions import IntervalCondition, SetCondition, Split, build_splits
from glasstree.model.model import Model

MAX_CASE_ARMS = 8  # A database tries the arms in order, so a lookup over more leaves is nested.
_INDENT = "  "


def build_case_query(specification: QuerySpecification) -> str:
    model, dialect, kept_columns = specification.model, specification.dialect, specification.kept_columns
    tree = model.tree
    feature_query = build_feature_query(specification, kept_columns, use_level_codes=False)

    chain = flatten_tree(model, build_splits(model))
    leaf_expression = _TreeFormatter(model, dialect).format_chain(chain, _INDENT)
    leaf_query = format_select(
        [*kept_columns, f"{leaf_expression} AS leaf"],
        f"FROM ({feature_query}) AS features{dialect.optimization_fence}",
    )

    expressions = list(kept_columns)
    if not model.is_regression:
        labels = dialect.format_labels(model.classes)
        leaf_labels = [labels[class_index] for class_index in model.node_class_indices[tree.is_leaf].tolist()]
        expressions.append(_format_leaf_lookup(leaf_labels))
    for leaf_values in tree.value[tree.is_leaf].T.tolist():
        literals = [dialect.format_float(value) for value in leaf_values]
        expressions.append(dialect.cast_to_double(_format_leaf_lookup(literals)))
    if specification.has_rule:
        expressions.append("leaf")
    return format_select(specification.name_results(expressions), f"FROM ({leaf_query}) AS leaves")


def _format_leaf_lookup(literals: list[str], first_leaf_number: int = 1) -> str:
    """Return an expression that selects one of ``literals`` by the column ``leaf``, in a few comparisons."""
    if len(set(literals)) == 1:
        return literals[0]
    if len(literals) <= MAX_CASE_ARMS:
        return format_case(
            "leaf", {str(number): literal for number, literal in enumerate(literals, first_leaf_number)}
        )
    group_size = max(MAX_CASE_ARMS, ceil(len(literals) / MAX_CASE_ARMS))
    arms = []
    for start in range(0, len(literals), group_size):
        group_lookup = _format_leaf_lookup(literals[start : start + group_size], first_leaf_number + start)
        arms.append(f"\n    WHEN leaf < {first_leaf_number + start + group_size} THEN {group_lookup}")
    return f"CASE{''.join(arms)} END"


class _TreeFormatter:
    """Formats a tree as an expression whose value is the leaf number, counted from 1, left to right."""

    def __init__(self, model: Model, dialect: Dialect) -> None:
        self._dialect = dialect
        self._variable_names = make_variable_names(model)
        self._level_literals = {
            feature: list_level_literals(model.schema.feature_columns[feature], dialect)
            for feature in self._variable_names
        }
        self._leaf_numbers = model.tree.is_leaf.cumsum().tolist()

    def format_chain(self, chain: IfElseChain, indent: str) -> str:
        else_result = str(self._leaf_numbers[chain.else_leaf])
        if not chain.arms:
            return else_result
        arm_indent = indent + _INDENT
        arms = []
        for split, branch, body in chain.arms:
            result = self.format_chain(body, arm_indent)
            arms.append(f"{arm_indent}WHEN {self._format_branch(split, branch)} THEN {result}\n")
        return f"CASE\n{''.join(arms)}{arm_indent}ELSE {else_result}\n{indent}END"

    def _format_branch(self, split: Split, branch: int) -> str:
        """Return the expression that is true if a row takes ``branch``."""
        if not split.surrogates:
            return self._format_predicate(build_branch_predicate(split, branch))
        arms = " ".join(
            f"WHEN {self._format_predicate(predicate)} THEN {selected_branch}"
            for predicate, selected_branch in list_routing_predicates(split)
        )
        return f"CASE {arms} ELSE {split.missing_branch} END = {branch}"

    def _format_predicate(self, predicate: BranchPredicate) -> str:
        name = self._variable_names[predicate.feature]
        alternatives = []
        match predicate.condition:
            case IntervalCondition(low=low, high=high):
                comparisons = [
                    f"{name} {operator} {self._dialect.format_float(bound)}"
                    for operator, bound in ((">", low), ("<=", high))
                    if abs(bound) < inf
                ]
                alternatives.append(" AND ".join(comparisons) or f"{name} IS NOT NULL")
            case SetCondition(codes=()):  # An empty IN list is not valid SQL.
                alternatives.append("TRUE" if predicate.is_negated else "FALSE")
            case SetCondition(codes=codes):
                literals = ", ".join(self._level_literals[predicate.feature][code] for code in codes)
                alternatives.append(f"{name} {'NOT IN' if predicate.is_negated else 'IN'} ({literals})")
        if predicate.includes_missing:
            alternatives.append(f"{name} IS NULL")
        return " OR ".join(alternatives)
