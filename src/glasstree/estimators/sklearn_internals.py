"""Every use of a private scikit-learn or joblib member.

``TreeSearchCV`` replaces ``GridSearchCV.fit`` but must produce identical results, so it reuses the private
steps of that method. The conversions read and write the private state of fitted trees and encoders. Any
scikit-learn release may change them: ``pyproject.toml`` caps its version, and ``tests/estimators/`` tests
each function here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np
from joblib.parallel import get_active_backend
from sklearn.tree._tree import NODE_DTYPE, Tree
from sklearn.tree._utils import SPLIT_CATEGORICAL_BITSET, SPLIT_LEAF, SPLIT_NUMERIC
from sklearn.utils import Bunch, _safe_indexing
from sklearn.utils.validation import _check_method_params

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.callback import CallbackContext
    from sklearn.compose import ColumnTransformer
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
    from sklearn.tree import BaseDecisionTree

type Score = float | dict[str, float]
"""A single metric's value, or values by metric name in a multi-metric search."""

type SklearnScorer = Callable[..., float | Mapping[str, float | str]]
"""Called as ``scorer(estimator, X, y)``. A multi-metric scorer returns a failed metric's traceback as a
string, unless ``error_score`` is "raise"."""


class FitRecord(TypedDict):
    """The result of one candidate on one split, under the keys that ``format_cv_results`` requires."""

    fit_time: float
    score_time: float
    test_scores: Score
    train_scores: Score


def get_parameter_names(estimator_type: type[BaseEstimator]) -> list[str]:
    """Return the sorted names of the constructor's parameters."""
    return list(estimator_type._get_param_names())


def take_rows[DataT](data: DataT, row_indices: IntArray) -> DataT:
    """Index the rows of an array, list, data frame, series or CSR matrix, as cross-validation does."""
    return cast(DataT, _safe_indexing(data, row_indices))


def validate_search_parameters(search: GridSearchCV) -> None:
    """Raise scikit-learn's ``InvalidParameterError`` if a constructor parameter of ``search`` is invalid."""
    search._validate_params()


def build_scorer(search: GridSearchCV) -> tuple[SklearnScorer, object]:
    """Return one scorer for all of ``search.scoring``, and the name of the metric that selects the best.

    The name is "score" if ``scoring`` is a string, a callable or None; otherwise it is ``search.refit``.
    """
    scorer, refit_metric = search._get_scorers()
    return scorer, refit_metric


def unwrap_scorer(scorer: SklearnScorer) -> SklearnScorer | dict[str, SklearnScorer]:
    """Return the value for ``scorer_``: a multi-metric scorer's dict of scorers, or else ``scorer``."""
    return getattr(scorer, "_scorers", scorer)


def route_fit_parameters(search: GridSearchCV, parameters: Mapping[str, object]) -> Bunch:
    """Return the arguments for ``estimator.fit``, ``scorer.score``, ``splitter.split`` and the callbacks.

    Without metadata routing, ``sample_weight`` goes to each scorer that accepts it; the others cause a
    warning.
    """
    return search._get_routed_params_for_fit(parameters)


def take_parameter_rows(X: object, parameters: Mapping[str, object], row_indices: IntArray) -> dict[str, Any]:
    """Return ``parameters``, with ``row_indices`` applied to each that has a value per row of ``X``."""
    return dict(_check_method_params(X, parameters, row_indices))


def create_callback_context(search: GridSearchCV, subtask_count: int) -> CallbackContext:
    """Set up the callbacks of ``search``, and return the root context of its fit."""
    return search._init_callback_context(max_subtasks=subtask_count)


def has_callbacks(search: GridSearchCV) -> bool:
    return hasattr(search, "_skl_callbacks")


def format_cv_results(
    search: GridSearchCV,
    candidates: Sequence[Mapping[str, object]],
    split_count: int,
    fit_records: Sequence[FitRecord],
) -> dict[str, Any]:
    """Return the value for ``cv_results_``. ``fit_records`` is ordered by candidate, then by split."""
    return dict(search._format_results(candidates, split_count, fit_records))


def select_best_index(search: GridSearchCV, refit_metric: object, cv_results: Mapping[str, Any]) -> int:
    """Return the index of the candidate ranked first by ``refit_metric``, or by a callable ``refit``."""
    return cast(int, search._select_best_index(search.refit, refit_metric, cv_results))


def is_dask_backend_active() -> bool:
    """Return whether the caller is inside ``joblib.parallel_config("dask")``."""
    backend, _ = get_active_backend()
    # The class is in the private module joblib._dask, whose import would also import Dask.
    return type(backend).__name__ == "DaskDistributedBackend"


def get_transformer_input_indices(transformer: ColumnTransformer) -> Mapping[str, Sequence[int]]:
    """Return the indices of the input columns of each of ``transformers_``, by its name."""
    return dict(transformer._transformer_to_input_indices)


def get_one_hot_widths(encoder: OneHotEncoder) -> list[int]:
    """Return the number of output columns for each input column."""
    return list(encoder._n_features_outs)


def get_category_encoder(estimator: BaseDecisionTree) -> OrdinalEncoder | None:
    """Return the encoder of the columns in ``estimator.is_categorical_``, or None if there is none."""
    return estimator._categorical_encoder


def get_category_counts(tree: Tree) -> list[int]:
    """Return each feature's number of category codes, which is -1 for a numeric feature."""
    return list(tree._n_categories.tolist())


def route_categories(tree: Tree, node: int, category_count: int) -> BoolArray:
    """Return whether each category code goes to the left child, as ``goes_left`` in _utils.pxd decides."""
    codes = np.arange(category_count, dtype=np.uint32)
    words = tree._left_cat_bitset[node]
    if tree.split_kind[node] == SPLIT_CATEGORICAL_BITSET:
        return np.asarray(words[codes // 32] >> codes % 32 & 1, bool)
    # splitter="random" stores a seed for the lowbias32 hash instead.
    hashes = words[0] ^ codes
    hashes = (hashes ^ hashes >> 16) * np.uint32(0x7FEB352D)
    hashes = (hashes ^ hashes >> 15) * np.uint32(0x846CA68B)
    return np.asarray((hashes ^ hashes >> 16) & 1, bool)


def set_fitted_tree(
    estimator: BaseDecisionTree,
    node_fields: Mapping[str, Array],
    value: FloatArray,
    feature_count: int,
    depth: int,
) -> None:
    """Make ``estimator`` a fitted tree of numeric features. ``node_fields`` is keyed as ``NODE_DTYPE`` is."""
    nodes = np.zeros(len(value), NODE_DTYPE)
    for name, values in node_fields.items():
        nodes[name] = values
    nodes["split_kind"] = np.where(nodes["left_child"] < 0, SPLIT_LEAF, SPLIT_NUMERIC)
    tree = Tree(feature_count, np.array([value.shape[1]], np.intp), 1, np.full(feature_count, -1, np.intp))
    values = np.ascontiguousarray(value[:, np.newaxis])
    tree.__setstate__({"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    estimator.tree_ = tree
    estimator.n_features_in_ = estimator.max_features_ = feature_count
    estimator.n_outputs_ = 1
    estimator.is_categorical_ = None
    estimator._categorical_encoder = estimator._categorical_counts = estimator._preprocessor = None
