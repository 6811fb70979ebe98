"""Each private scikit-learn or joblib member that glasstree uses still behaves as it assumes."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV

from glasstree.estimators import sklearn_internals
from glasstree.estimators.sklearn_internals import FitRecord
from tests.requirements import require_module

X = np.arange(8.0).reshape(4, 2)
Y = np.array([0, 0, 0, 1])


def make_search(**parameters):
    return GridSearchCV(DummyClassifier(), {"strategy": ["prior"]}, **parameters)


def test_get_parameter_names_returns_constructor_parameters():
    assert sklearn_internals.get_parameter_names(DummyClassifier) == ["constant", "random_state", "strategy"]


@pytest.mark.parametrize(
    ("data", "convert_to_array"),
    [
        (X, np.asarray),
        (X.tolist(), np.asarray),
        (pd.DataFrame(X, index=[3, 2, 1, 0]), np.asarray),
        (pl.DataFrame(X), np.asarray),
        (pa.table({"a": X[:, 0], "b": X[:, 1]}), np.asarray),
        (sparse.csr_array(X), sparse.csr_array.toarray),
    ],
)
def test_take_rows_indexes_by_position_and_keeps_type(data, convert_to_array):
    row_indices = np.array([2, 0, 2])

    rows = sklearn_internals.take_rows(data, row_indices)

    assert type(rows) is type(data)
    assert_array_equal(convert_to_array(rows), X[row_indices])


def test_validate_search_parameters_rejects_only_invalid_values():
    sklearn_internals.validate_search_parameters(make_search())
    with pytest.raises(ValueError, match="'scoring' parameter"):
        sklearn_internals.validate_search_parameters(make_search(scoring="no_such_metric"))


def test_build_scorer_returns_scalar_scorer_for_single_metric():
    scorer, refit_metric = sklearn_internals.build_scorer(make_search(scoring="accuracy"))

    assert scorer(DummyClassifier().fit(X, Y), X, Y) == 0.75
    assert refit_metric == "score"
    assert sklearn_internals.unwrap_scorer(scorer) is scorer


def test_build_scorer_returns_dict_scorer_for_multiple_metrics():
    search = make_search(scoring=["accuracy", "recall"], refit="recall")

    scorer, refit_metric = sklearn_internals.build_scorer(search)

    assert scorer(DummyClassifier().fit(X, Y), X, Y) == {"accuracy": 0.75, "recall": 0.0}
    assert refit_metric == "recall"
    assert sklearn_internals.unwrap_scorer(scorer).keys() == {"accuracy", "recall"}


def test_build_scorer_returns_failed_metric_as_string():
    def raise_error(estimator, X, y):
        raise RuntimeError("scorer failed")

    search = make_search(scoring={"accuracy": "accuracy", "failing": raise_error}, refit=False)
    scorer, _ = sklearn_internals.build_scorer(search)

    scores = scorer(DummyClassifier().fit(X, Y), X, Y)

    assert scores["accuracy"] == 0.75
    assert "scorer failed" in scores["failing"]


def test_route_fit_parameters_warns_for_unweighted_scorer():
    weights = {"sample_weight": [1, 2, 3, 4]}
    assert (
        sklearn_internals.route_fit_parameters(make_search(scoring="accuracy"), weights).scorer.score
        == weights
    )
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        routed = sklearn_internals.route_fit_parameters(make_search(scoring=lambda _, X, y: 0.0), weights)
    assert (routed.estimator.fit, routed.scorer.score) == (weights, {})


def test_take_parameter_rows_indexes_only_per_row_values():
    parameters = sklearn_internals.take_parameter_rows(X, {"cost": [1, 2, 3, 4], "beta": 2}, np.array([3, 0]))

    assert parameters == {"cost": [4, 1], "beta": 2}


@pytest.mark.parametrize("return_train_score", [False, True])
def test_format_cv_results_reads_records_by_candidate_then_split(return_train_score):
    candidates = [{"strategy": "prior"}, {"strategy": "uniform"}]
    fit_records = [
        FitRecord(fit_time=2.0, score_time=3.0, test_scores=score, train_scores=-score)
        for score in (1.0, 2.0, 5.0, 8.0)
    ]
    search = make_search(return_train_score=return_train_score)

    cv_results = sklearn_internals.format_cv_results(search, candidates, 2, fit_records)

    assert cv_results["params"] == candidates
    assert_array_equal(cv_results["split0_test_score"], [1.0, 5.0])
    assert_array_equal(cv_results["mean_test_score"], [1.5, 6.5])
    assert_array_equal(cv_results["rank_test_score"], [2, 1])
    assert_array_equal(cv_results["mean_fit_time"], [2.0, 2.0])
    assert_array_equal(cv_results["mean_score_time"], [3.0, 3.0])
    if return_train_score:
        assert_array_equal(cv_results["mean_train_score"], [-1.5, -6.5])
    else:
        assert "mean_train_score" not in cv_results


def test_select_best_index_uses_rank_or_callable_refit():
    cv_results = {"params": [{}, {}, {}], "rank_test_recall": np.array([2, 1, 3])}

    assert sklearn_internals.select_best_index(make_search(refit="recall"), "recall", cv_results) == 1
    assert sklearn_internals.select_best_index(make_search(refit=lambda _: 2), "recall", cv_results) == 2


def test_is_dask_backend_active_only_under_dask_backend():
    require_module("distributed")
    from distributed import Client, LocalCluster

    assert not sklearn_internals.is_dask_backend_active()
    with parallel_config("threading"):
        assert not sklearn_internals.is_dask_backend_active()
    with (
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # By default it binds every interface.
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
        parallel_config("dask", client=client),
    ):
        assert sklearn_internals.is_dask_backend_active()


def test_other_estimator_modules_use_no_private_member_of_a_library():
    """Every private attribute that those modules use must be one that they define."""
    internals_path = Path(sklearn_internals.__file__)
    defined_names = set()
    used_names = set()
    for path in set(internals_path.parent.rglob("*.py")) - {internals_path}:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.FunctionDef(name=name) | ast.Attribute(attr=name, ctx=ast.Store()):
                    defined_names.add(name)
                case ast.AnnAssign(target=ast.Name(id=name)):
                    defined_names.add(name)
                case ast.Attribute(attr=name):
                    used_names.add(name)
                case ast.ImportFrom(module=module, names=aliases):
                    used_names.update(module.split("."), (alias.name for alias in aliases))

    private_names = {name for name in used_names if name.startswith("_") and not name.endswith("__")}
    assert private_names
    assert private_names <= defined_names
