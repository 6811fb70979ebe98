"""``to_sklearn``: a model as a fitted scikit-learn tree, for the tools that accept only those."""

from collections.abc import Sequence

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from glasstree.array_types import Array, FloatArray
from glasstree.errors import InputError
from glasstree.estimators import sklearn_internals
from glasstree.estimators.conversion.feature_encoder import IndicatorOutput, NumericOutput, TreeFeatureEncoder
from glasstree.estimators.sklearn_tree import TREE_LEAF, TREE_UNDEFINED
from glasstree.model.decision import TIE_TOLERANCE
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.tree import NO_BRANCH
from glasstree.table.float32 import compute_float32_bounds, widen_float32

type SklearnTree = DecisionTreeClassifier | DecisionTreeRegressor

_SHARED_CRITERIA = ("entropy", "log_loss", "absolute_error", "poisson")  # Besides the defaults.


def to_sklearn(model: ModelLike) -> SklearnTree | Pipeline:
    """Return a fitted scikit-learn tree with the nodes and predictions of ``model``.

    If the model's inputs are not all plain numbers, or float32 cannot hold a threshold, the result is a
    ``Pipeline`` of a ``TreeFeatureEncoder`` and the tree. Raises ``InputError`` with the reason if
    scikit-learn's trees cannot represent the model.
    """
    model = drop_unused_levels(get_model(model))
    _check_representable(model)
    schema = model.schema
    outputs, node_fields = _convert_splits(model)
    needs_encoder = _needs_encoder(model)

    estimator = _build_estimator(model, node_fields, len(outputs))
    if needs_encoder:
        return Pipeline([("encoder", TreeFeatureEncoder(schema, tuple(outputs))), ("tree", estimator)])
    if not schema.is_positional:
        estimator.feature_names_in_ = np.array([column.name for column in schema.inputs], object)
    return estimator


def _check_representable(model: Model) -> None:
    tree = model.tree
    changes_labels = model.decision is not None and bool(
        (tree.value.max(axis=1) - _get_predicted_probabilities(model) > TIE_TOLERANCE)[tree.is_leaf].any()
    )
    for is_present, reason in (
        (not model.schema.features, "it has no feature"),
        (
            (np.diff(tree.child_start) > 2).any(),
            "it has a split with more than two branches. Use CART or the self-tuning tree",
        ),
        (tree.conditions.soft_width.any(), "it has soft thresholds. Fit it with soft_margin=0"),
        (not tree.is_primary_condition.all(), "it has surrogate splits. Fit it with missing='learned'"),
        (
            (tree.missing_branch[~tree.is_leaf] == NO_BRANCH).any(),
            "it sends a missing value down several branches, as ID3 and C4.5 do. "
            "Use CART or the self-tuning tree",
        ),
        (
            changes_labels,
            "its decision threshold or costs select a class that is not the most probable one. "
            "To convert its probabilities alone, pass dataclasses.replace(model, decision=None)",
        ),
    ):
        if is_present:
            raise InputError(f"A scikit-learn tree cannot represent this model: {reason}.")


def _get_predicted_probabilities(model: Model) -> FloatArray:
    return model.tree.value[np.arange(model.tree.node_count), model.node_class_indices]


def _needs_encoder(model: Model) -> bool:
    schema, conditions = model.schema, model.tree.conditions
    if not schema.is_all_numeric or any(column.unit for column in schema.inputs):
        return True
    with np.errstate(over="ignore"):
        rounded = widen_float32(conditions.thresholds.astype(np.float32))
    is_float32 = np.repeat(schema.is_float32_feature[conditions.feature], np.diff(conditions.start))
    return not (is_float32 | (rounded == conditions.thresholds)).all()


def _convert_splits(model: Model) -> tuple[Sequence[NumericOutput | IndicatorOutput], dict[str, Array]]:
    """Return the columns that the scikit-learn tree reads, and the fields of its nodes that route a row."""
    tree, schema = model.tree, model.schema
    conditions = tree.conditions
    nodes, starts = conditions.node, conditions.start[:-1]
    missing_branches = tree.missing_branch[nodes]
    left_branches = conditions.branches[starts]
    output_indices = np.empty(len(nodes), np.int64)
    thresholds = conditions.thresholds[starts]

    outputs: list[NumericOutput | IndicatorOutput] = []
    for feature, column in enumerate(schema.feature_columns):
        indices = np.flatnonzero(conditions.feature == feature)
        if not column.is_categorical:
            output_indices[indices] = len(outputs)
            indices = indices[np.isfinite(thresholds[indices])]  # The others test only for a missing value.
            bounds = compute_float32_bounds(thresholds[indices]) if column.is_float32 else thresholds[indices]
            bounds, bound_indices = np.unique(bounds, return_inverse=True)
            output = NumericOutput.from_bounds(feature, bounds)
            thresholds[indices] = output.cuts[bound_indices]
            outputs.append(output)
            continue
        # An indicator is 0 for a missing value, so it lists the levels that take the other branch.
        output_index_by_codes: dict[tuple[int, ...], int] = {}
        for index in indices.tolist():
            start, end = conditions.start[index : index + 2]
            level_branches = np.full(len(column.levels), conditions.branches[end - 1])
            level_branches[conditions.thresholds[start : end - 1].astype(int)] = conditions.branches[
                start : end - 1
            ]
            codes = tuple(np.flatnonzero(level_branches == 1 - missing_branches[index]).tolist())
            output_indices[index] = output_index_by_codes.setdefault(
                codes, len(outputs) + len(output_index_by_codes)
            )
        outputs += [IndicatorOutput(feature, codes) for codes in output_index_by_codes]
        left_branches[indices], thresholds[indices] = missing_branches[indices], 0.5

    def fill_leaves(split_values: Array, leaf_value: int) -> Array:
        values = np.full(tree.node_count, leaf_value, split_values.dtype)
        values[nodes] = split_values
        return values

    first_children = tree.child_start[nodes]
    node_fields = {
        "left_child": fill_leaves(tree.children[first_children + left_branches], TREE_LEAF),
        "right_child": fill_leaves(tree.children[first_children + 1 - left_branches], TREE_LEAF),
        "feature": fill_leaves(output_indices, TREE_UNDEFINED),
        "threshold": fill_leaves(thresholds, TREE_UNDEFINED),
        "missing_go_to_left": fill_leaves(missing_branches == left_branches, 0),
    }
    # scikit-learn needs a column even if the tree is a single leaf.
    return outputs or [IndicatorOutput(0, ())], node_fields


def _build_estimator(model: Model, node_fields: dict[str, Array], column_count: int) -> SklearnTree:
    tree = model.tree
    estimator = DecisionTreeRegressor() if model.is_regression else DecisionTreeClassifier()
    if (criterion := model.metadata.learner.get("criterion")) in _SHARED_CRITERIA:
        estimator.criterion = criterion
    value = tree.value.copy()
    if model.classes:
        estimator.classes_ = model.labels
        estimator.n_classes_ = len(model.classes)
        # argmax has neither a tolerance nor a class priority, so the class that wins a tie needs a lead.
        highest = value.max(axis=1)
        is_tied = highest - _get_predicted_probabilities(model) <= TIE_TOLERANCE
        nodes = np.flatnonzero(is_tied & (value.argmax(axis=1) != model.node_class_indices))
        value[nodes, model.node_class_indices[nodes]] = np.nextafter(highest[nodes], np.inf)
    statistics = {
        "impurity": tree.impurity,
        "n_node_samples": tree.row_count,
        "weighted_n_node_samples": tree.weight,
    }
    sklearn_internals.set_fitted_tree(
        estimator, node_fields | statistics, value, column_count, int(tree.depth.max())
    )
    return estimator
