"""The decision rule in SQL, for a query that computes each row's probabilities."""

from itertools import batched
from typing import NamedTuple

from glasstree.export.sql.dialects import Dialect
from glasstree.model.decision import TIE_TOLERANCE, ThresholdRule
from glasstree.model.model import Model

MAX_TERMS_PER_GROUP = 100  # SQLite's functions take 127 arguments, and its expressions nest 1,000 deep.


class DecisionSql(NamedTuple):
    extra_columns: list[str]  # To compute from the probabilities, in a subquery.
    label_expressions: list[str]  # The label, from the probabilities and those columns. None in regression.


def build_decision_sql(model: Model, dialect: Dialect, probability_names: list[str]) -> DecisionSql:
    """Return the SQL that selects a label exactly as ``Model.select_classes`` does."""
    if model.is_regression:
        return DecisionSql([], [])
    labels = dialect.format_labels(model.classes)
    decision = model.decision
    if isinstance(decision, ThresholdRule):
        positive_index = model.classes.index(decision.positive)
        is_positive = (
            f"{probability_names[positive_index]} >= {dialect.format_float(float(decision.threshold))}"
        )
        label_expression = (
            f"CASE WHEN {is_positive} THEN {labels[positive_index]} ELSE {labels[1 - positive_index]} END"
        )
        return DecisionSql([], [label_expression])

    utilities = probability_names
    if decision is not None:
        utilities = []
        for coefficients in decision.compute_utilities().T.tolist():
            products = [
                f"{name} * {dialect.format_float(coefficient)}"
                for name, coefficient in zip(probability_names, coefficients, strict=True)
            ]
            utilities.append(_combine_terms(products, function_name="", separator=" + "))
    max_utility = _combine_terms(utilities, function_name=dialect.max_function, separator=", ")
    arms = "".join(
        f"\n    WHEN {utilities[class_index]} >= max_utility - {TIE_TOLERANCE} THEN {labels[class_index]}"
        for class_index in model.class_priority or range(len(labels))
    )
    return DecisionSql([f"{max_utility} AS max_utility"], [f"CASE{arms}\n  END"])


def _combine_terms(terms: list[str], function_name: str, separator: str) -> str:
    """Return ``function_name(a <separator> b ...)``, nested to limit the number of terms in each group."""
    while len(terms) > 1:
        terms = [
            f"{function_name}({separator.join(group)})" if len(group) > 1 else group[0]
            for group in batched(terms, MAX_TERMS_PER_GROUP, strict=False)
        ]
    return terms[0]
