"""``from_sklearn``: the model of a fitted scikit-learn tree, search or pipeline."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.utils.validation import check_is_fitted

from glasstree.array_types import FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.estimators import sklearn_internals
from glasstree.estimators.base import TreeEstimator
from glasstree.estimators.conversion.derived_columns import DerivedColumn, trace_transformer
from glasstree.estimators.conversion.feature_encoder import TreeFeatureEncoder
from glasstree.estimators.conversion.folding import fold_transformations, infer_original_schema
from glasstree.estimators.sklearn_tree import TREE_LEAF
from glasstree.learn.cart import CLASSIFICATION_CRITERIA, REGRESSION_CRITERIA, CartLearner
from glasstree.model.builder import ConditionSpec, build_condition_arrays, sort_in_preorder
from glasstree.model.decision import TIE_TOLERANCE
from glasstree.model.levels import drop_unused_levels
from glasstree.model.metadata import ModelMetadata
from glasstree.model.model import Model, SklearnEstimator
from glasstree.model.tree import NO_BRANCH, NO_PARENT, ConditionArrays, Tree
from glasstree.model.validation import InvalidModelError, validate_model
from glasstree.table.encoding import convert_to_level
from glasstree.table.float32 import widen_float32
from glasstree.table.schema import Column, Schema
from glasstree.training.provenance import serialize_learner

# The parameters that mean the same to CartLearner, which retraining and split_candidates use.
_SHARED_PARAMETERS = (
    "max_depth",
    "min_samples_split",
    "min_samples_leaf",
    "min_weight_fraction_leaf",
    "min_impurity_decrease",
    "max_leaf_nodes",
    "max_features",
    "ccp_alpha",
    "monotonic_cst",
    "class_weight",
)
_PER_COLUMN_PARAMETERS = ("monotonic_cst", "binning")


def from_sklearn(estimator: SklearnEstimator) -> Model:
    """Return a model that predicts as ``estimator`` does, with rules on its original input columns.

    Parameters
    ----------
    estimator : fitted tree, search or pipeline
        It must end in a scikit-learn tree or a glasstree estimator. One-hot and ordinal encoders, linear
        scalers, ``SimpleImputer`` and column selections are folded into the tree's conditions. Any other
        step raises ``InputError``. It is left unchanged.
    """
    *transformers, tree_estimator = steps = _flatten_steps(estimator)
    if not isinstance(tree_estimator, BaseDecisionTree | TreeEstimator):
        if hasattr(tree_estimator, "refit"):
            reason = "Call fit first, with refit enabled."
        else:
            reason = "Only one decision tree, or a search or pipeline that ends in one, can be converted."
        raise InputError(f"Expected a fitted decision tree, got {type(tree_estimator).__name__}. {reason}")
    try:
        check_is_fitted(tree_estimator)
    except NotFittedError:
        raise InputError(f"This {type(tree_estimator).__name__} is not fitted. Call fit first.") from None

    if isinstance(tree_estimator, TreeEstimator):
        model, category_encoder = tree_estimator.model_, None
    else:
        model = _convert_tree(tree_estimator)
        category_encoder = sklearn_internals.get_category_encoder(tree_estimator)
    if transformers or category_encoder:
        model = _fold_steps(model, steps, category_encoder)
    elif isinstance(tree_estimator, TreeEstimator):
        return model
    try:
        validate_model(model)
    except InvalidModelError as error:
        raise InputError(f"This {type(estimator).__name__} cannot be converted, because {error}.") from None
    return drop_unused_levels(model)


def _flatten_steps(estimator: Any) -> list[Any]:
    """Return the estimators that a row passes through, in order."""
    if isinstance(estimator, FrozenEstimator):
        return _flatten_steps(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return [inner_step for step in steps for inner_step in _flatten_steps(step)]
    if hasattr(estimator, "best_estimator_"):
        return _flatten_steps(estimator.best_estimator_)
    return [estimator]


def _build_inputs(estimator: Any) -> list[Column]:
    """Return a numeric column for each input of ``estimator``."""
    default_names = [f"x{index}" for index in range(estimator.n_features_in_)]
    if not hasattr(estimator, "feature_names_in_"):
        return [Column(name) for name in default_names]
    names = list(map(str, estimator.feature_names_in_))
    return [Column(name, is_named=names == default_names) for name in names]


def _fold_steps(model: Model, steps: list[Any], category_encoder: object) -> Model:
    """Return ``model``, which reads the input of the last of ``steps``, as a model of the first one's."""
    first_step, tree_estimator = steps[0], steps[-1]
    if isinstance(first_step, TreeFeatureEncoder) and len(steps) == 2:
        schema, derived_features = first_step.schema, first_step.list_derived_columns()
        if isinstance(tree_estimator, BaseDecisionTree) and not category_encoder:
            return _reset_metadata(fold_transformations(model, schema, derived_features))
    if not hasattr(first_step, "n_features_in_"):
        trace_transformer(first_step, [])  # Raises the error for an unsupported step.
        raise InputError(f"The pipeline's {type(first_step).__name__} is not fitted. Call fit first.")
    inputs = _build_inputs(first_step)
    columns = [DerivedColumn(index) for index in range(len(inputs))]
    for transformer in steps[:-1]:
        columns = trace_transformer(transformer, columns)
    if category_encoder:
        indices = np.flatnonzero(tree_estimator.is_categorical_).tolist()
        encoded_columns = trace_transformer(category_encoder, [columns[index] for index in indices])
        for index, column in zip(indices, encoded_columns, strict=True):
            columns[index] = column

    schema = infer_original_schema(model, columns, inputs)
    feature_by_input = {feature.input_index: index for index, feature in enumerate(schema.features)}
    derived_features = [
        replace(column, input_index=feature_by_input[column.input_index])
        for column in (columns[feature.input_index] for feature in model.schema.features)
    ]
    return _reset_metadata(fold_transformations(model, schema, derived_features))


def _reset_metadata(model: Model) -> Model:
    """Keep only the metadata that does not refer to the transformed columns."""
    old = model.metadata
    learner = {
        name: value
        for name, value in old.learner.items()
        if name not in _PER_COLUMN_PARAMETERS or isinstance(value, str)
    }
    metadata = ModelMetadata(
        learner=learner, scoring=old.scoring, selection_rule=old.selection_rule, is_validated=old.is_validated
    )
    return replace(model, metadata=metadata)


def _convert_tree(estimator: BaseDecisionTree) -> Model:
    """Return the tree as a model. The levels of a categorical column are scikit-learn's category codes."""
    if estimator.n_outputs_ != 1:
        raise InputError(
            f"This tree has {estimator.n_outputs_} outputs, but a model has one. Fit one tree per target."
        )
    source = estimator.tree_
    split_nodes = np.flatnonzero(source.children_left != TREE_LEAF)
    parent, branch = np.full(source.node_count, NO_PARENT), np.zeros(source.node_count, np.int64)
    parent[source.children_left[split_nodes]] = parent[source.children_right[split_nodes]] = split_nodes
    branch[source.children_right[split_nodes]] = 1
    _, order, parent = sort_in_preorder(parent, branch)  # With max_leaf_nodes, they are in best-first order.
    is_split = source.children_left[order] != TREE_LEAF

    classes = tuple(map(convert_to_level, getattr(estimator, "classes_", ())))
    value = source.value[order, 0]
    weight = source.weighted_n_node_samples[order]
    impurity = np.maximum(source.impurity[order], 0)  # Rounding can make it slightly negative.
    has_variance = not classes and estimator.criterion in ("squared_error", "friedman_mse")
    children_risk = np.bincount(parent[1:], (weight * impurity)[1:], len(parent))
    is_weighted = not np.array_equal(weight, source.n_node_samples[order])
    class_weights = value[:, : len(classes)] * weight[:, np.newaxis]
    category_counts = sklearn_internals.get_category_counts(source)
    tree = Tree(
        conditions=_convert_conditions(source, np.flatnonzero(is_split), order[is_split], category_counts),
        parent=parent,
        missing_branch=np.where(is_split, np.where(source.missing_go_to_left[order], 0, 1), NO_BRANCH),
        row_count=source.n_node_samples[order].astype(np.int64),
        weight=weight,
        impurity=impurity,
        gain=np.where(is_split, np.maximum(weight * impurity - children_risk, 0), 0),
        class_weights=class_weights if is_weighted else class_weights.round(6),
        target_std=np.sqrt(impurity) if has_variance else np.zeros(len(parent)),
        value=_separate_near_ties(value) if classes else value,
        is_weighted=is_weighted,
    )
    inputs = tuple(
        replace(column, kind="category", levels=tuple(range(count)))
        if count > 0
        else replace(column, is_float32=True)
        for column, count in zip(_build_inputs(estimator), category_counts, strict=True)
    )
    return Model(Schema.of(inputs), tree, classes=classes, metadata=_describe_training(estimator))


def _convert_conditions(
    source: Any, nodes: IntArray, source_nodes: IntArray, category_counts: list[int]
) -> ConditionArrays:
    specs = []
    thresholds = _convert_thresholds(source.threshold[source_nodes]).tolist()
    features = source.feature[source_nodes].tolist()
    for source_node, feature, threshold in zip(source_nodes.tolist(), features, thresholds, strict=True):
        if (category_count := category_counts[feature]) > 0:
            goes_left = sklearn_internals.route_categories(source, source_node, category_count)
            specs.append(
                ConditionSpec(feature, range(category_count), [*(1 - goes_left).tolist(), NO_BRANCH])
            )
        elif threshold == np.inf:  # It separates only the missing values.
            specs.append(ConditionSpec(feature, (), (0,)))
        else:
            specs.append(ConditionSpec(feature, (threshold,), (0, 1)))
    return build_condition_arrays(nodes.tolist(), specs)


def _convert_thresholds(thresholds: FloatArray) -> FloatArray:
    """Return the largest float32 at or below each threshold, as the decimal that it stands for."""
    nearest = thresholds.astype(np.float32)
    return widen_float32(np.where(nearest <= thresholds, nearest, np.nextafter(nearest, -np.inf)))


def _separate_near_ties(probabilities: FloatArray) -> FloatArray:
    """scikit-learn's argmax has no tolerance, so widen each lead that a model would treat as a tie."""
    winners = probabilities.argmax(axis=1)
    first_tied = (probabilities >= probabilities.max(axis=1, keepdims=True) - TIE_TOLERANCE).argmax(axis=1)
    nodes = np.flatnonzero(first_tied != winners)
    probabilities[nodes, winners[nodes]] += 2 * TIE_TOLERANCE
    return probabilities


def _describe_training(estimator: BaseDecisionTree) -> ModelMetadata:
    parameters: dict[str, Any] = {name: getattr(estimator, name, None) for name in _SHARED_PARAMETERS}
    if estimator.criterion not in CLASSIFICATION_CRITERIA | REGRESSION_CRITERIA:  # A Criterion object.
        return ModelMetadata()
    return ModelMetadata(learner=serialize_learner(CartLearner(criterion=estimator.criterion, **parameters)))
