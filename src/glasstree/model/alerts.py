"""How a two-class model raises alerts, whether or not a fraud study trained it."""

from dataclasses import replace

import numpy as np

from glasstree.errors import InputError
from glasstree.formatting import format_plural
from glasstree.model.decision import TIE_TOLERANCE, CostMatrixRule, ThresholdRule
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.parameter_checks import check_number
from glasstree.table.schema import Column, Level
from glasstree.table.target import resolve_positive_index


def get_threshold_rule(model: Model) -> ThresholdRule | None:
    """Return the model's threshold rule, or the equivalent one on its positive class. None unless binary."""
    if len(model.classes) != 2:
        return None
    if isinstance(model.decision, ThresholdRule):
        return model.decision
    return _build_equivalent_rule(model, get_positive_class_index(model))


def set_threshold(model: ModelLike, threshold: float, positive: Level | None = None) -> Model:
    """Return a model that predicts ``positive`` when its probability is at least ``threshold``.

    ``model`` must have two classes, and is left unchanged. ``positive`` defaults to its positive class.
    """
    model = get_model(model)
    check_two_classes(model.classes)
    check_number("threshold", threshold, 0, 1)
    label = model.positive if positive is None else positive
    positive_index = resolve_positive_index(model.classes, model.tree.class_weights[0], label)
    assert positive_index is not None
    return replace(
        model, decision=ThresholdRule(model.classes[positive_index], limit_threshold(model, threshold))
    )


def limit_threshold(model: Model, threshold: float) -> float:
    """Raise a threshold of 0, if it would alert on a leaf that an edit overrode to a probability of 0."""
    return max(float(threshold), TIE_TOLERANCE) if model.metadata.overridden_leaves else float(threshold)


def check_two_classes(classes: tuple[Level, ...]) -> None:
    if len(classes) != 2:
        description = f"has {format_plural(len(classes), 'class')}" if classes else "is continuous"
        raise InputError(f"A decision threshold needs a target with two classes, but this one {description}.")


def replace_positive_class(model: Model, label: str) -> Model:
    """Return a model that raises alerts on the class that the user typed as ``label``."""
    rule = get_threshold_rule(model)
    if rule is None:
        raise InputError("--positive needs a model with two classes. Leave it out to serve predictions.")
    class_index = resolve_positive_index(model.classes, model.tree.class_weights[0], label)
    assert class_index is not None
    if model.classes[class_index] == rule.positive:
        return model
    if isinstance(model.decision, ThresholdRule):
        raise InputError(f"The model's own threshold alerts on {rule.positive!r}. Leave --positive out.")
    return replace(model, decision=_build_equivalent_rule(model, class_index))


def _build_equivalent_rule(model: Model, positive_index: int) -> ThresholdRule:
    """Return a threshold of 0.5 or, with a cost matrix, the one at which both decisions cost the same."""
    threshold = 0.5
    if isinstance(model.decision, CostMatrixRule):
        costs = model.decision.matrix
        negative_index = 1 - positive_index
        false_positive_cost = costs[negative_index][positive_index] - costs[negative_index][negative_index]
        false_negative_cost = costs[positive_index][negative_index] - costs[positive_index][positive_index]
        if (total_cost := false_positive_cost + false_negative_cost) > 0:
            threshold = float(np.clip(false_positive_cost / total_cost, 0, 1))
    return ThresholdRule(model.classes[positive_index], threshold)


def get_positive_class_index(model: Model) -> int:
    """Return the index of the class that raises alerts. The model must have two classes."""
    assert model.positive_index is not None
    return model.positive_index


def compute_training_recall(model: Model, threshold: float) -> float:
    """Return the fraction of the positive training weight that scores at least ``threshold``."""
    tree = model.tree
    positive_index = get_positive_class_index(model)
    positive_weights = tree.class_weights[tree.is_leaf, positive_index]
    is_alert = tree.value[tree.is_leaf, positive_index] >= threshold
    return float(positive_weights[is_alert].sum() / (positive_weights.sum() or 1))


def get_time_column(model: Model) -> Column | None:
    """Return the column by which the model's study split its rows."""
    name = model.metadata.time_column
    return next((column for column in model.schema.inputs if column.name == name), None)


def get_non_feature_columns(model: Model) -> list[Column]:
    """Return the time and amount columns, except those that the tree itself reads."""
    amount_name = model.metadata.amount_column
    required_names = {column.name for column in model.schema.required_inputs}
    columns = (get_time_column(model), Column(amount_name) if amount_name else None)
    return [column for column in columns if column and column.name not in required_names]
