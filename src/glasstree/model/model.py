"""A fitted model: plain data, with methods that predict."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Protocol, cast

import numpy as np
from msgspec import structs

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.kernels.prediction import MULTIPLE_LEAVES, find_leaf
from glasstree.model.decision import TIE_TOLERANCE, CostMatrixRule, DecisionRule, ThresholdRule
from glasstree.model.metadata import MetadataField
from glasstree.model.predictor import TreePredictor
from glasstree.model.tree import Tree
from glasstree.table.adapters import Record, TableLike, is_dask_collection, map_partitions
from glasstree.table.encoding import RecordEncoder
from glasstree.table.frame_encoding import encode_table
from glasstree.table.schema import Level, Schema
from glasstree.table.table import Table
from glasstree.table.target import Task, resolve_positive_index


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A tree with everything that is needed to use it.

    Attributes
    ----------
    schema : Schema
        The input columns, and the features that the tree splits on.
    tree : Tree
    target : str
        The name of the target column.
    classes : tuple
        The labels, in the order of the probability columns. Empty in regression.
    class_priority : tuple of int
        Indices into ``classes``; the earliest wins a tie. Empty means the order of ``classes``.
    decision : ThresholdRule, CostMatrixRule or None
        How probabilities become a label. None predicts the most probable class.
    metadata : ModelMetadata
        A description of the training. It never affects a prediction.
    positive_index : int or None
        The index of the class of interest, which tuning, metrics and views use. With two classes it is always
        set: by default to a threshold rule's class, or else to the rarer class.
    """

    schema: Schema
    tree: Tree
    target: str = "target"
    classes: tuple[Level, ...] = ()
    class_priority: tuple[int, ...] = ()
    decision: DecisionRule = None
    metadata: MetadataField = MetadataField()  # noqa: RUF009 (a descriptor)
    positive_index: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.decision, ThresholdRule) and self.decision.positive in self.classes:
            object.__setattr__(self, "positive_index", self.classes.index(self.decision.positive))
        elif self.positive_index is None and self.tree.class_weights.shape[1] == len(self.classes):
            positive_index = resolve_positive_index(self.classes, self.tree.class_weights[0])
            object.__setattr__(self, "positive_index", positive_index)

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def positive(self) -> Level | None:
        """The label of the class of interest, or None if there is none."""
        return None if self.positive_index is None else self.classes[self.positive_index]

    def replace_metadata(self, **changes: object) -> Model:
        """Return this model with some fields of its metadata replaced."""
        return replace(self, metadata=structs.replace(self.metadata, **changes))

    def predict(self, X: TableLike | Table, n_jobs: int | None = None) -> Array:
        """Return a label or value for each row. A frame is read by column name, an array by column index.

        For a Dask frame the result is lazy, here and in ``predict_proba`` and ``apply``.
        """
        if is_dask_collection(X):
            dtype = np.float64 if self.is_regression else self.labels.dtype
            return map_partitions(X, partial(self.predict, n_jobs=1), dtype, "prediction")
        table = self.encode_table(X)
        if self.is_regression:
            return self.predict_values(table, n_jobs)[:, 0]
        return self.labels.take(self.predict_class_indices(table, n_jobs))

    def predict_proba(self, X: TableLike | Table, n_jobs: int | None = None) -> FloatArray:
        """Return each row's probability of each of ``classes``."""
        if self.is_regression:
            raise InputError(
                f"This is a regression model of {self.target!r}: it has no classes. Use predict."
            )
        if is_dask_collection(X):
            return map_partitions(X, partial(self.predict_proba, n_jobs=1), np.float64, self.classes)
        return self.predict_values(self.encode_table(X), n_jobs)

    def predict_one(self, record: Record) -> Level:
        """Return the label or value for one mapping of input names to values. None is a missing value."""
        row = self.encode_record(record)
        leaf = find_leaf(*self.predictor.kernel_arrays, row)
        if leaf != MULTIPLE_LEAVES:
            return self._node_predictions[leaf]
        return self._convert_to_predictions(self.predict_values(Table(self.schema, 1, row[:, None])))[0]

    def apply(self, X: TableLike | Table, n_jobs: int | None = None) -> IntArray:
        """Return each row's leaf. For a row that reaches several, it is the one with the largest fraction."""
        if is_dask_collection(X):
            return map_partitions(X, partial(self.apply, n_jobs=1), np.int64, "leaf")
        return self.predictor.find_dominant_leaves(self.encode_table(X), n_jobs)

    def encode_table(self, X: TableLike | Table) -> Table:
        """Return ``X`` under this model's schema. Unused categorical features are left missing."""
        if isinstance(X, Table):
            return X if X.schema is self.schema else X.replace_schema(self.schema)
        return encode_table(X, self.schema, self._used_features)

    def predict_values(self, table: Table, n_jobs: int | None = None) -> FloatArray:
        """Return [rows, classes] probabilities, or [rows, 1] predictions."""
        table = self.encode_table(table)
        leaves = self.predictor.find_leaves(table, n_jobs)
        return self.predictor.average_leaf_values(table, leaves, self.tree.value)

    def predict_class_indices(self, table: Table, n_jobs: int | None = None) -> IntArray:
        """Return each row's predicted class, as an index into ``classes``."""
        table = self.encode_table(table)
        leaves = self.predictor.find_leaves(table, n_jobs)
        class_indices = self.node_class_indices.take(leaves)
        fractional_rows = np.flatnonzero(leaves == MULTIPLE_LEAVES)
        if fractional_rows.size:
            probabilities = self.predictor.average_leaf_values(
                table.take(fractional_rows), leaves[fractional_rows], self.tree.value
            )
            class_indices[fractional_rows] = self.select_classes(probabilities)
        return class_indices

    def select_classes(self, probabilities: FloatArray) -> IntArray:
        """Apply the decision rule to each row of ``probabilities``, and return indices into ``classes``."""
        if isinstance(self.decision, ThresholdRule):
            positive_index = self.classes.index(self.decision.positive)
            is_positive = probabilities[:, positive_index] >= self.decision.threshold
            return np.where(is_positive, positive_index, 1 - positive_index)
        utilities = probabilities
        if isinstance(self.decision, CostMatrixRule):
            utilities = probabilities @ self.decision.compute_utilities()
        priority = np.array(self.class_priority or range(len(self.classes)))
        is_best = utilities >= utilities.max(axis=1, keepdims=True) - TIE_TOLERANCE
        return priority[is_best[:, priority].argmax(axis=1)]

    @cached_property
    def labels(self) -> Array:
        """``classes`` as an array."""
        has_one_type = len({type(label) for label in self.classes}) == 1
        is_numeric = has_one_type and not isinstance(self.classes[0], str)
        return np.array(self.classes, None if is_numeric else object)

    @cached_property
    def node_class_indices(self) -> IntArray:
        """The class that each node predicts."""
        return self.select_classes(self.tree.value)

    @cached_property
    def predictor(self) -> TreePredictor:
        return TreePredictor(self.tree, self.schema)

    @cached_property
    def encode_record(self) -> RecordEncoder:
        return RecordEncoder(self.schema)

    @cached_property
    def _used_features(self) -> frozenset[int]:
        return frozenset(self.predictor.used_features.tolist())

    @cached_property
    def _node_predictions(self) -> list[Level]:
        return self._convert_to_predictions(self.tree.value)

    def _convert_to_predictions(self, values: FloatArray) -> list[Level]:
        predictions = values[:, 0] if self.is_regression else self.labels[self.select_classes(values)]
        return list(predictions.tolist())

    def __getstate__(self) -> dict[str, object]:
        """Pickle the fields, but not the cached properties."""
        return {model_field.name: getattr(self, model_field.name) for model_field in fields(self)}

    def __repr__(self) -> str:
        return f"<Model of {self.target!r}: {self.tree.leaf_count:,} leaves, depth {self.tree.depth.max()}>"

    def _repr_svg_(self) -> str:
        """Return the picture that a notebook shows. Views are a higher layer, so the import is deferred."""
        from glasstree.views.plot.svg import render_notebook_svg

        return render_notebook_svg(self)


class HasModel(Protocol):
    """A fitted estimator, search or study."""

    @property
    def model_(self) -> Model: ...


class SklearnEstimator(Protocol):
    """A fitted scikit-learn tree, or a search or pipeline that ends in a tree."""

    def get_params(self, deep: bool = True) -> dict[str, Any]: ...


type ModelLike = Model | HasModel | SklearnEstimator


def get_model(model_like: ModelLike) -> Model:
    """Return ``model_like`` if it is a model, or else the model of a fitted estimator, search or pipeline."""
    model = model_like if isinstance(model_like, Model) else getattr(model_like, "model_", None)
    if isinstance(model, Model):
        return model
    if isinstance(model_like, type) or not hasattr(model_like, "get_params"):
        raise InputError(
            f"Expected a glasstree model or a fitted estimator, got {type(model_like).__name__}. "
            "Call fit first, or load a saved model."
        )
    # Deferred, so that only those who pass a scikit-learn object import scikit-learn.
    from glasstree.estimators.conversion.from_sklearn import from_sklearn

    return from_sklearn(cast(SklearnEstimator, model_like))
