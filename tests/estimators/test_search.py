"""``TreeSearchCV`` compared with ``GridSearchCV`` over the same estimator."""

import _thread
import warnings
from inspect import signature
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import make_scorer, matthews_corrcoef
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier, InputError, TreeSearchCV
from glasstree.learn import learner
from glasstree.learn.cart import CartLearner
from glasstree.model.serialization import serialize_model
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target
from glasstree.tuning.grid_search import run_grid_search
from tests.tables import load_table

STOPPING_GRID = {
    "max_depth": [2, 5, None],
    "min_samples_split": [2, 0.1],
    "min_impurity_decrease": [0, 0.004],
}
PRUNING_GRID = {"ccp_alpha": [0.0, 0.003, 0.02], "ccp_risk": ["impurity", "error"], "shrinkage": [0, 20]}
LEAF_COUNT_GRID = {"max_leaf_nodes": [4, 25, None], "max_depth": [4, None], "ccp_alpha": [0, 0.004]}
SPLITTING_GRID = {
    "criterion": ["gini", "entropy"],
    "min_samples_leaf": [1, 9],
    "max_features": [None, "sqrt"],
    "max_depth": [3, 6],
}
C45_GRID = [
    {"confidence": [0.05, 0.25], "subtree_raising": [True, False], "max_depth": [3, None]},
    {"pruning": ["pessimistic", "reduced_error", None], "laplace": [True, False]},
]
BINARY_METRICS = [
    "accuracy",
    "balanced_accuracy",
    "roc_auc",
    "average_precision",
    "f1",
    "precision",
    "recall",
    "f1_macro",
    "neg_log_loss",
    "neg_brier_score",
]
REGRESSION_METRICS = [
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
]
SPLIT_WITH_REPEATED_ROWS = [(np.arange(200) ** 2 % 150, np.arange(150, 209))]


class SearchCase(NamedTuple):
    dataset_name: str
    estimator: object
    grid: dict | list
    search_parameters: dict


CASES = {
    "stopping rules": SearchCase("credit_g", CARTClassifier(), STOPPING_GRID, {"scoring": "roc_auc"}),
    "pruning": SearchCase(
        "credit_g", CARTClassifier(), PRUNING_GRID, {"scoring": "neg_log_loss", "return_train_score": True}
    ),
    "best-first growth": SearchCase(
        "credit_g", CARTClassifier(), LEAF_COUNT_GRID, {"cv": ShuffleSplit(3, random_state=0)}
    ),
    "leaf counts only": SearchCase("soybean", CARTClassifier(), {"max_leaf_nodes": [5, 20, 40]}, {}),
    "splitting": SearchCase("credit_g", CARTClassifier(random_state=3), SPLITTING_GRID, {"cv": 3}),
    "every metric": SearchCase(
        "credit_g_integer_labels",
        CARTClassifier(),
        {"max_depth": [1, 4]},
        {"scoring": BINARY_METRICS, "refit": "f1"},
    ),
    "missing values": SearchCase(
        "vote", CARTClassifier(), {"missing": ["learned", "surrogate"], "max_depth": [2, 4]}, {}
    ),
    "binning and soft splits": SearchCase(
        "glass", CARTClassifier(), {"binning": [None, "kmeans"], "soft_margin": [0, 0.1]}, {}
    ),
    "absent classes": SearchCase("glass", CARTClassifier(), {"max_depth": [2, 6]}, {"cv": KFold(3)}),
    "class weights": SearchCase(
        "glass", CARTClassifier(max_depth=4), {"class_weight": [None, "balanced"]}, {}
    ),
    "costs": SearchCase("credit_g", CARTClassifier(costs=[[0, 5], [1, 0]]), PRUNING_GRID, {"cv": 2}),
    "custom scorer": SearchCase(
        "credit_g", CARTClassifier(), STOPPING_GRID, {"scoring": make_scorer(matthews_corrcoef), "cv": 2}
    ),
    "regression": SearchCase(
        "cpu_with_vendor", CARTRegressor(), STOPPING_GRID, {"scoring": REGRESSION_METRICS, "refit": "r2"}
    ),
    "absolute error": SearchCase(
        "cpu_with_vendor",
        CARTRegressor(criterion="absolute_error"),
        LEAF_COUNT_GRID,
        {"cv": TimeSeriesSplit(3)},
    ),
    "repeated rows": SearchCase(
        "cpu_with_vendor", CARTRegressor(min_samples_leaf=4), STOPPING_GRID, {"cv": SPLIT_WITH_REPEATED_ROWS}
    ),
    "c4.5": SearchCase("soybean", C45Classifier(), C45_GRID, {"cv": 3, "scoring": "neg_log_loss"}),
    "c4.5 on strings": SearchCase("credit_g_strings", C45Classifier(), C45_GRID, {"cv": GroupKFold(3)}),
    "id3": SearchCase("labor", ID3Classifier(), {"max_depth": [1, 2, None], "max_bins": [2, 4]}, {}),
}


def load_dataset(name):
    """Return X and y of a bundled table, or of one of two variants of credit_g."""
    if name == "credit_g_integer_labels":
        X, y = load_table("credit_g")
        return X, (y == "bad").to_numpy(int)
    if name == "credit_g_strings":
        X, y = load_table("credit_g")
        string_dtypes = dict.fromkeys(X.select_dtypes("category"), "str")
        return X[:150].astype(string_dtypes), y[:150].astype(str)
    return load_table(name)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_fit_matches_grid_search_cv(case, is_weighted):
    X, y = load_dataset(case.dataset_name)
    fit_parameters = {}
    if isinstance(case.search_parameters.get("cv"), GroupKFold):
        fit_parameters["groups"] = np.arange(len(y)) % 7
    if is_weighted:
        fit_parameters["sample_weight"] = np.random.default_rng(0).integers(0, 9, len(y)) / 4

    with warnings.catch_warnings(action="ignore"):
        search = TreeSearchCV(case.estimator, case.grid, **case.search_parameters).fit(X, y, **fit_parameters)
        reference = GridSearchCV(case.estimator, case.grid, **case.search_parameters).fit(
            X, y, **fit_parameters
        )

    assert list(search.cv_results_) == list(reference.cv_results_)
    for key, expected in reference.cv_results_.items():
        if key.endswith("_time"):
            assert search.cv_results_[key].shape == expected.shape
        elif key.startswith("param"):
            assert list(search.cv_results_[key]) == list(expected)
        else:
            np.testing.assert_allclose(search.cv_results_[key], expected, rtol=1e-9, atol=1e-12, err_msg=key)
    assert search.best_params_ == reference.best_params_
    assert search.multimetric_ == reference.multimetric_
    assert serialize_model(search.model_) == serialize_model(reference.best_estimator_.model_)
    assert search.score(X, y) == reference.score(X, y)


def test_constructor_matches_grid_search_cv():
    def describe_parameters(search_type):
        parameters = signature(search_type).parameters.values()
        return [(parameter.name, parameter.kind, repr(parameter.default)) for parameter in parameters]

    values = {name: object() for name in signature(GridSearchCV).parameters}

    assert describe_parameters(TreeSearchCV) == describe_parameters(GridSearchCV)
    assert TreeSearchCV(**values).get_params(deep=False) == values


def test_fit_grows_one_tree_per_fold_for_stopping_and_pruning_parameters(monkeypatch):
    grow_calls = []
    original_grow_tree = learner.grow_tree

    def record_and_grow(*arguments, **options):
        grow_calls.append(arguments)
        return original_grow_tree(*arguments, **options)

    monkeypatch.setattr(learner, "grow_tree", record_and_grow)
    grid = STOPPING_GRID | PRUNING_GRID | {"criterion": ["gini", "entropy"]}

    TreeSearchCV(CARTClassifier(), grid).fit(*load_dataset("glass"))

    assert len(grow_calls) == 2 * 5 + 1  # Two criteria on five folds, and the refit.


def test_fit_scores_invalid_candidate_as_nan():
    search = TreeSearchCV(CARTClassifier(), {"max_depth": [0, 3]})

    with pytest.warns(FitFailedWarning, match="max_depth"), pytest.warns(UserWarning, match="non-finite"):
        search.fit(*load_dataset("glass"))

    assert np.isnan(search.cv_results_["mean_test_score"][0])
    assert search.best_params_ == {"max_depth": 3}


def test_fit_suggests_correction_for_unknown_parameter():
    with pytest.raises(InputError, match="Did you mean 'max_depth'"):
        TreeSearchCV(CARTClassifier(), {"max_dept": [3]}).fit(*load_dataset("glass"))


def test_fit_cancels_remaining_jobs_on_keyboard_interrupt():
    scored_estimators = []

    def interrupt_and_score(estimator, X, y):
        scored_estimators.append(estimator)
        if len(scored_estimators) == 1:
            _thread.interrupt_main()
        return estimator.score(X, y)

    search = TreeSearchCV(CARTClassifier(), {"min_samples_leaf": range(1, 41)}, scoring=interrupt_and_score)

    with pytest.raises(KeyboardInterrupt):
        search.fit(*load_dataset("credit_g"))

    assert len(scored_estimators) < 50  # Of 200 jobs.


def test_run_grid_search_matches_grid_search_cv():
    X, y = load_dataset("credit_g")
    dataset = Dataset(infer_table(X), encode_class_target(y, len(y)))
    folds = list(KFold(3).split(X))

    result = run_grid_search(CartLearner(), STOPPING_GRID, dataset, folds=folds, scoring="roc_auc")

    reference = GridSearchCV(CARTClassifier(), STOPPING_GRID, cv=folds, scoring="roc_auc").fit(X, y)
    np.testing.assert_allclose(result.scores.mean(axis=1), reference.cv_results_["mean_test_score"])
    assert result.candidates[result.best_index] == reference.best_params_
