"""Subclassing, metadata routing, callbacks and other conventions, compared with scikit-learn itself."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.callback import FitCallback, ProgressBar
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.tree import DecisionTreeClassifier

import glasstree
from glasstree import AutoTreeClassifier, C45Classifier, CARTClassifier, InputError, TreeSearchCV

RNG = np.random.default_rng(0)
X = RNG.normal(size=(150, 4))
Y = (X[:, 0] + X[:, 1] + RNG.normal(size=150) > 0).astype(int)
WEIGHTS, OTHER_WEIGHTS = RNG.exponential(size=(2, 150))
GRID = {"max_depth": [1, 2, 4]}
ESTIMATOR_NAMES = [name for name in glasstree.__all__ if name.endswith(("Classifier", "Regressor"))]


def assert_same_search(estimator, fit_parameters, **options):
    expected, actual = (
        search_type(estimator, GRID, return_train_score=True, **options).fit(X, Y, **fit_parameters)
        for search_type in (GridSearchCV, TreeSearchCV)
    )
    for key in expected.cv_results_:
        if key.startswith("split"):
            assert_allclose(actual.cv_results_[key], expected.cv_results_[key], err_msg=key)
    assert actual.best_params_ == expected.best_params_
    assert_array_equal(actual.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    ("fit_request", "score_request"),
    [(True, False), (False, True), (True, True), (True, "other"), ("other", True)],
)
def test_tree_search_routes_weights_as_grid_search(fit_request, score_request):
    parameters = {"sample_weight": WEIGHTS}
    if "other" in (fit_request, score_request):
        parameters["other"] = OTHER_WEIGHTS
    with config_context(enable_metadata_routing=True):
        estimator = CARTClassifier().set_fit_request(sample_weight=fit_request)
        assert_same_search(estimator.set_score_request(sample_weight=score_request), parameters)


def test_tree_search_routes_metadata_to_each_scorer_and_the_splitter():
    def compute_cost(y, predicted, amount):
        return -amount[y != predicted].sum()

    with config_context(enable_metadata_routing=True):
        scoring = {
            "weighted": make_scorer(accuracy_score).set_score_request(sample_weight=True),
            "plain": make_scorer(accuracy_score).set_score_request(sample_weight=False),
            "cost": make_scorer(compute_cost).set_score_request(amount=True),
        }
        parameters = {"sample_weight": WEIGHTS, "amount": OTHER_WEIGHTS, "groups": np.arange(150) % 7}
        estimator = C45Classifier().set_fit_request(sample_weight=False)
        assert_same_search(estimator, parameters, scoring=scoring, refit="cost", cv=GroupKFold(3))


def test_tree_search_rejects_unrequested_and_unknown_metadata():
    with config_context(enable_metadata_routing=True), pytest.raises(ValueError, match="not explicitly set"):
        TreeSearchCV(CARTClassifier(), GRID).fit(X, Y, sample_weight=WEIGHTS)
    with pytest.raises(TypeError, match="'weights'"):
        TreeSearchCV(CARTClassifier(), GRID).fit(X, Y, weights=WEIGHTS)


def test_tree_search_copies_a_random_state_for_each_fit():
    assert_same_search(CARTClassifier(max_features=1, random_state=np.random.RandomState(3)), {})


def test_tree_search_calls_an_overridden_fit():
    class FirstColumnTree(CARTClassifier):
        def fit(self, X, y):
            return super().fit(X * [1, 0, 0, 0], y)

    assert_same_search(FirstColumnTree(), {})


class RecordingCallback(FitCallback):
    def __init__(self):
        self.events = Counter()

    def setup(self, estimator, context):
        self.events["setup"] += 1

    def teardown(self, estimator, context):
        self.events["teardown"] += 1

    def on_fit_task_begin(self, estimator, context, *, y=None):
        self.events["begin", context.task_name, context.task_id, None if y is None else tuple(y)] += 1

    def on_fit_task_end(self, estimator, context, *, X=None):
        self.events["end", context.task_name, context.task_id, None if X is None else X.sum()] += 1


@pytest.mark.filterwarnings("ignore")
def test_tree_search_calls_callbacks_for_the_tasks_of_grid_search():
    expected, actual = RecordingCallback(), RecordingCallback()
    grid = {"max_depth": [1, -1, 3]}  # The invalid candidate has tasks too.

    GridSearchCV(CARTClassifier(), grid, cv=3).set_callbacks(expected).fit(X, Y)
    TreeSearchCV(CARTClassifier(), grid, cv=3).set_callbacks(actual).fit(X, Y)

    assert actual.events == expected.events
    assert actual.events.total() == 2 + 2 * (3 + 9)


def test_tree_search_completes_the_progress_bar(capsys):
    TreeSearchCV(CARTClassifier(), GRID, cv=3).set_callbacks(ProgressBar()).fit(X, Y)

    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_fit_applies_parameters_that_a_subclass_fixes(name):
    class Stump(getattr(glasstree, name)):
        def __init__(self, unrelated=None):
            super().__init__(max_depth=1)
            self.unrelated = unrelated

    y = (X[:, 0] > 0) & (X[:, 1] > 0)

    assert getattr(glasstree, name)().fit(X, y).get_depth() > 1
    assert Stump().fit(X, y).get_depth() == 1


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_methods_accept_check_input_without_routing_it(name):
    estimator = getattr(glasstree, name)(max_depth=2).fit(X, Y, check_input=False)

    for method_name in ("predict", "apply", "predict_proba"):
        if method := getattr(estimator, method_name, None):
            assert_array_equal(method(X, check_input=False), method(X))
    assert estimator.decision_path(X, check_input=False).shape[0] == len(X)
    assert "check_input" not in str(estimator.get_metadata_routing())


@pytest.mark.parametrize("columns", [["number"], ["number", "category"]])
def test_is_categorical_matches_scikit_learn(columns):
    frame = pd.DataFrame({"number": X[:, 0], "category": pd.Categorical(np.arange(150) % 3)})[columns]

    expected = DecisionTreeClassifier(categorical_features="from_dtype").fit(frame, Y).is_categorical_

    assert_array_equal(CARTClassifier().fit(frame, Y).is_categorical_, expected)


def test_auto_tree_draws_its_folds_from_a_random_state():
    first, repeated, other = (
        AutoTreeClassifier(random_state=np.random.RandomState(seed)).fit(X, Y).curve_ for seed in (1, 1, 2)
    )

    assert first == repeated != other


def test_textbook_c45_splits_on_the_highest_gain_ratio_at_a_midpoint():
    # "rare" has gain 0.138 and ratio 0.254; "common" has gain 0.189 and ratio 0.189.
    frame = {"common": [0, 0, 0, 1, 1, 1, 1, 0], "rare": [10, 20, 20, 20, 20, 20, 20, 20]}
    y = ["a"] * 4 + ["b"] * 4

    estimator = C45Classifier(textbook=True).fit(frame, y)
    trained = glasstree.train_model(frame | {"y": y}, "y", algorithm="c45", textbook=True, no_score=True)

    for model in (estimator.model_, trained.model):
        assert (model.tree.feature[0], model.tree.conditions.thresholds[0]) == (1, 15)


def test_textbook_c45_rejects_a_parameter_that_it_determines():
    with pytest.raises(InputError, match="min_samples_leaf"):
        C45Classifier(textbook=True, min_samples_leaf=5).fit(X, Y)
    with pytest.raises(InputError, match="--textbook determines --mdl"):
        glasstree.train_model({"x": X[:, 0], "y": Y}, "y", algorithm="c45", textbook=True, mdl=True)
