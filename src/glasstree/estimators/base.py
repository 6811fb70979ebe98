"""Base classes that give a learner scikit-learn's estimator interface."""

import warnings
from collections.abc import Container, Iterable, Sized
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, cast

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.utils import Tags, metadata_routing

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.estimators.sklearn_internals import get_parameter_names
from glasstree.estimators.sklearn_tree import build_decision_path
from glasstree.formatting import format_plural
from glasstree.learn.cart import RandomStateLike
from glasstree.learn.learner import Learner
from glasstree.model.model import Model
from glasstree.parameter_checks import check_integer
from glasstree.table.adapters import (
    ColumnLike,
    RawColumn,
    TableLike,
    WeightsLike,
    adapt_column,
    is_dask_collection,
    warn_if_misaligned,
)
from glasstree.table.dataset import Dataset
from glasstree.table.inference import ColumnSelection, infer_table
from glasstree.table.ordering import OrderedFeatures
from glasstree.table.table import Table
from glasstree.table.target import encode_class_target, encode_regression_target, validate_sample_weight
from glasstree.training.backend import Backend, MemoryBackend
from glasstree.training.column_warnings import describe_estimator_input
from glasstree.training.config import TrainingConfig
from glasstree.training.loading import encode_groups, encode_times
from glasstree.training.pipeline import TrainingData, fit_model, resolve_positive_class

# The constructor parameters that the estimator uses itself, and does not pass to its learner.
_ESTIMATOR_ONLY_PARAMETERS = ("categorical_features", "ordered_features", "n_jobs")


class CrossValidator(Protocol):
    """A scikit-learn splitter, such as ``KFold``."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Array, Array]]: ...


type CrossValidationLike = int | CrossValidator | Iterable[tuple[ColumnLike, ColumnLike]]
"""``cv``: a number of folds, a splitter, or (train indices, test indices) pairs."""


class TreeEstimator(BaseEstimator):  # type: ignore[misc]
    """The base of every estimator. A subclass sets ``_learner_type``, or overrides ``fit``.

    Attributes
    ----------
    model_ : Model
        The fitted tree, with its schema and decision rule.
    bin_edges_ : dict of str to array
        The bin edges of each binned feature. On a Dask frame, all but the categorical features are binned.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : array of str
        Their names. Absent if the training data had none.
    is_categorical_ : array of bool or None
        Which input columns are categorical, or None if none is.
    n_outputs_ : int
        Always 1.
    """

    categorical_features: ColumnSelection | None
    ordered_features: OrderedFeatures | None
    n_jobs: int | None

    model_: Model
    bin_edges_: dict[str, FloatArray]
    n_features_in_: int
    feature_names_in_: Array
    n_outputs_: int

    _learner_type: ClassVar[type[Learner]]
    _hyperparameter_names: ClassVar[frozenset[str]] = frozenset()

    # check_input is not metadata, so meta-estimators must not route it.
    __metadata_request__fit: ClassVar = {"check_input": metadata_routing.UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": metadata_routing.UNUSED}

    if TYPE_CHECKING:  # Inherited from scikit-learn, which has no type annotations.

        def get_params(self, deep: bool = True) -> dict[str, Any]: ...

        def set_params(self, **params: object) -> Self: ...

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        # Inspecting the signature takes as long as a small fit, so it is done once per class.
        # The inherited names count too, because a subclass may pass them to super().__init__ as constants.
        names = cls._hyperparameter_names.union(get_parameter_names(cls))
        cls._hyperparameter_names = names.difference(_ESTIMATOR_ONLY_PARAMETERS)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags

    def fit(
        self, X: TableLike, y: ColumnLike, sample_weight: WeightsLike | None = None, check_input: bool = True
    ) -> Self:
        """Fit the tree.

        Parameters
        ----------
        X : array, sparse matrix, or pandas, Polars, Arrow or Dask table
            Categorical features need no encoding, and missing values need no imputation.
        y : array, series or sequence
            One class label or number per row.
        sample_weight : array, series, sequence, float or None
            One non-negative weight per row.
        check_input : bool
            Accepted here and in the prediction methods, as in scikit-learn. Input is always validated.
        """
        config = self._build_config()
        backend = resolve_positive_class(self._build_backend(config, X, y, sample_weight))
        result = fit_model(config, TrainingData(backend))
        self._set_fitted_attributes(result.model, y)
        self.bin_edges_ = dict(result.bin_edges)
        return self

    def apply(self, X: TableLike, check_input: bool = True) -> IntArray:
        """Return the index of each row's leaf. A row that reaches several gets its largest fraction's."""
        return self._get_fitted_model().apply(X, self.n_jobs)

    def decision_path(self, X: TableLike, check_input: bool = True) -> csr_matrix:
        """Return a [rows, nodes] indicator matrix of each row's path to the leaf that ``apply`` returns."""
        return build_decision_path(self._get_fitted_model().tree, np.asarray(self.apply(X)))

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self._get_fitted_model().tree.leaf_count

    def get_depth(self) -> int:
        """Return the depth of the deepest leaf. The root has depth 0."""
        return int(self._get_fitted_model().tree.depth.max())

    @property
    def is_categorical_(self) -> BoolArray | None:
        mask = np.array([column.is_categorical for column in self._get_fitted_model().schema.inputs])
        return mask if mask.any() else None

    @property
    def feature_importances_(self) -> FloatArray:
        """Each input column's fraction of the total impurity decrease."""
        model = self._get_fitted_model()
        input_indices = np.array([feature.input_index for feature in model.schema.features], np.intp)
        importances = model.tree.compute_importances(len(input_indices))
        # Several features may derive from one input column, such as a datetime and its hour of day.
        return np.bincount(input_indices, weights=importances, minlength=self.n_features_in_)

    def _get_hyperparameters(self, accepted_names: Container[str]) -> dict[str, Any]:
        """Return the constructor parameters in ``accepted_names``. A user's subclass may have others."""
        return {
            name: getattr(self, name)
            for name in self._hyperparameter_names
            if name in accepted_names and hasattr(self, name)
        }

    def _build_learner(self) -> Learner:
        """Return the learner for the current parameters. Raise ``InputError`` if one is invalid."""
        return self._learner_type(**self._get_hyperparameters(self._learner_type.__dataclass_fields__))

    def _build_config(self) -> TrainingConfig:
        return TrainingConfig(self._build_learner(), n_jobs=self.n_jobs)

    def _build_backend(
        self,
        config: TrainingConfig,
        X: TableLike,
        y: ColumnLike,
        sample_weight: WeightsLike | None,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> Backend:
        """Infer the schema of ``X``, and return the rows for the training pipeline."""
        if not is_dask_collection(X):
            dataset = self._validate_training_data(X, y, sample_weight)
            if groups is not None:
                dataset = replace(
                    dataset, groups=encode_groups(_adapt_role_column("groups", groups, dataset))
                )
            if times is not None:
                _, values = encode_times("times", _adapt_role_column("times", times, dataset))
                dataset = replace(dataset, times=values)
            return MemoryBackend(dataset)
        from glasstree.cluster.dataset import load_distributed_dataset
        from glasstree.cluster.partitions import PartitionedFrame
        from glasstree.training.cluster_backend import ClusterBackend, check_cluster_support

        check_cluster_support(config)
        frame = PartitionedFrame(X, y, sample_weight, groups, times)
        is_classification = isinstance(self, ClassifierMixin)
        return ClusterBackend(
            load_distributed_dataset(
                frame, self.categorical_features, is_classification, config.seed, self.ordered_features
            )
        )

    def _validate_training_data(
        self, X: TableLike, y: ColumnLike | None, sample_weight: WeightsLike | None
    ) -> Dataset:
        """Infer the schema of in-memory data, and encode it."""
        if y is None:  # scikit-learn's estimator checks require this wording.
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        table = infer_table(X, self.categorical_features, self.ordered_features)
        encode_target = encode_class_target if isinstance(self, ClassifierMixin) else encode_regression_target
        dataset = Dataset(
            table=table,
            target=encode_target(_flatten_target(y), table.row_count),
            weights=validate_sample_weight(sample_weight, table.row_count),
        )
        for message in describe_estimator_input(dataset):
            warnings.warn(message, stacklevel=4)  # The caller of fit.
        return dataset

    def _validate_prediction_data(self, X: TableLike) -> Table | TableLike:
        """Encode ``X`` with the fitted schema. A Dask frame is returned as is, to be encoded lazily."""
        model = self._get_fitted_model()
        if is_dask_collection(X):
            return X
        if isinstance(X, np.ndarray) and X.ndim == 2 and X.shape[1] != self.n_features_in_:
            raise InputError(  # scikit-learn's estimator checks require this wording.
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                "features as input."
            )
        return model.encode_table(X)

    def _set_fitted_attributes(self, model: Model, y: ColumnLike) -> None:
        """Replace the attributes of any earlier fit with those of ``model``, which was fitted to ``y``."""
        stale_names = [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]
        for name in stale_names:
            delattr(self, name)
        self.model_ = model
        self.n_features_in_ = len(model.schema.inputs)
        self.n_outputs_ = 1
        if not model.schema.is_positional:
            self.feature_names_in_ = np.array([column.name for column in model.schema.inputs], object)

    def _get_fitted_model(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.model_


class TreeClassifier(ClassifierMixin, TreeEstimator):  # type: ignore[misc]
    """The base of the classifiers.

    Attributes
    ----------
    classes_ : array
        The labels seen in training, sorted.
    n_classes_ : int
    """

    classes_: Array
    n_classes_: int

    __metadata_request__predict_proba: ClassVar = {"check_input": metadata_routing.UNUSED}

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Return the accuracy of the predictions for ``X``."""
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        if getattr(y, "dtype", None) == np.dtype(object) and self.classes_.dtype.kind in "biuf":
            y = np.asarray(y).tolist()  # scikit-learn's metrics reject numbers of object dtype.
        return float(super().score(X, y, sample_weight))

    def predict(self, X: TableLike, check_input: bool = True) -> Array:
        """Return each row's predicted label. A Dask frame gives a lazy Dask series."""
        if is_dask_collection(X):
            return self._get_fitted_model().predict(X)
        table = cast(Table, self._validate_prediction_data(X))
        return self.classes_.take(self.model_.predict_class_indices(table, self.n_jobs))

    def predict_proba(self, X: TableLike, check_input: bool = True) -> FloatArray:
        """Return [rows, classes] probabilities, in the order of ``classes_``."""
        return self._get_fitted_model().predict_proba(self._validate_prediction_data(X), self.n_jobs)

    def predict_log_proba(self, X: TableLike) -> FloatArray:
        """Return the natural logarithm of ``predict_proba``. A probability of 0 gives ``-inf``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _set_fitted_attributes(self, model: Model, y: ColumnLike) -> None:
        super()._set_fitted_attributes(model, y)
        # As in scikit-learn, classes_ and so the predictions have the dtype of y.
        y_dtype = getattr(y, "dtype", None)
        has_native_dtype = isinstance(y_dtype, np.dtype) and y_dtype.kind != "O"
        self.classes_ = model.labels.astype(y_dtype) if has_native_dtype else model.labels
        self.n_classes_ = len(model.classes)


class TreeRegressor(RegressorMixin, TreeEstimator):  # type: ignore[misc]
    """The base of the regressors."""

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Return the R² of the predictions for ``X``."""
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def predict(self, X: TableLike, check_input: bool = True) -> FloatArray:
        """Return each row's predicted value. A Dask frame gives a lazy Dask series."""
        return self._get_fitted_model().predict(self._validate_prediction_data(X), self.n_jobs)


def resolve_seed(random_state: RandomStateLike) -> int:
    """Return ``random_state`` as an integer: 0 for None, and the next draw of a ``RandomState``."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    check_integer("random_state", random_state, 0, allow_none=True)
    return random_state or 0


def _adapt_role_column(name: str, values: ColumnLike, dataset: Dataset) -> RawColumn:
    if (value_count := len(cast(Sized, values))) != dataset.row_count:
        raise InputError(
            f"{name} has {format_plural(value_count, 'value')}, but X has "
            f"{format_plural(dataset.row_count, 'row')}."
        )
    return adapt_column(values)


def _flatten_target(y: ColumnLike) -> ColumnLike:
    """Convert a column vector to 1-D, with a warning. Raise ``InputError`` if ``y`` has several columns."""
    if not hasattr(y, "__len__"):
        y = np.asarray(y)
    shape: tuple[int, ...] = np.shape(y) if isinstance(y, list | tuple) else getattr(y, "shape", ())
    if len(shape) != 2:
        return y
    if shape[1] != 1:
        raise InputError(
            f"y has {shape[1]} columns, but multi-output targets are not supported. Fit one tree per column."
        )
    # scikit-learn's estimator checks require the first sentence. The stack level is that of fit's caller.
    message = "A column-vector y was passed when a 1d array was expected. It was flattened."
    warnings.warn(message, DataConversionWarning, stacklevel=5)
    return np.asarray(y)[:, 0]
