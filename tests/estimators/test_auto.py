"""The AutoTree estimators: their pruning curve against actual refits, and their resistance to overfitting."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from glasstree import AutoTreeClassifier, AutoTreeRegressor, CARTClassifier, CARTRegressor, InputError
from glasstree.evaluate.scorers import SCORER_ALIASES
from glasstree.model.serialization import deserialize_model, serialize_model
from glasstree.model.validation import validate_model
from glasstree.tuning.folds import fit_folds
from tests.tables import load_table


def get_used_feature_names(estimator):
    model = estimator.model_
    return {model.schema.feature_columns[index].name for index in model.tree.conditions.feature}


def make_signal_data(row_count, seed=0):
    """Return a frame with the columns "signal" and "noise", a noisy copy of "signal", and the generator."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"signal": rng.normal(size=row_count), "noise": rng.normal(size=row_count)})
    y = X["signal"] + rng.normal(size=row_count)
    return X, y, rng


@pytest.mark.parametrize("scoring", ["brier", "log_loss", "accuracy", "roc_auc", "f1", "mse", "mae"])
def test_curve_matches_refitting_each_point_on_each_fold(scoring, monkeypatch):
    # CART has neither of these, which tests/tuning/test_default_tree.py covers.
    monkeypatch.setattr("glasstree.learn.assembly.round_thresholds", lambda thresholds, *_: thresholds)
    monkeypatch.setattr("glasstree.learn.smoothing._restore_majorities", lambda *_: None)
    X, y, _ = make_signal_data(300)
    folds = list(KFold(3).split(X))
    if scoring in ("mse", "mae"):
        estimator = AutoTreeRegressor(scoring=scoring, cv=folds, growth="greedy")
        reference = CARTRegressor(min_samples_leaf=5)
    else:
        y = (y > 0.5).astype(int)
        estimator = AutoTreeClassifier(scoring=scoring, cv=folds, growth="greedy")
        reference = CARTClassifier(criterion="entropy")
    scorer_name = SCORER_ALIASES.get(scoring, scoring)
    scorer = get_scorer(scorer_name)
    perfect_score = 0 if scorer_name.startswith("neg") else 1

    estimator.fit(X, y)

    assert len(estimator.curve_) > 8
    for point in estimator.curve_[1::3]:
        reference.set_params(ccp_alpha=point.ccp_alpha, shrinkage=point.shrinkage)
        scores = [
            scorer(reference.fit(X.iloc[train], y.iloc[train]), X.iloc[test], y.iloc[test])
            for train, test in folds
        ]
        assert point.loss == pytest.approx(perfect_score - np.mean(scores))
        assert point.standard_error == pytest.approx(np.std(scores, ddof=1) / np.sqrt(3))
        assert reference.fit(X, y).get_n_leaves() == point.n_leaves
    reference.set_params(ccp_alpha=estimator.size_.ccp_alpha, shrinkage=estimator.size_.shrinkage).fit(X, y)
    np.testing.assert_allclose(estimator.model_.tree.value, reference.model_.tree.value)


def test_rule_selects_smallest_tree_within_its_tolerance():
    X, y = load_table("soybean")

    best = AutoTreeClassifier(rule="best").fit(X, y)
    near_best = AutoTreeClassifier(rule="near_best").fit(X, y)
    one_se = AutoTreeClassifier(rule="one_se").fit(X, y)

    assert best.size_.loss == min(point.loss for point in best.curve_)
    for estimator, tolerance in ((near_best, 0.01 * best.size_.loss), (one_se, best.size_.standard_error)):
        expected = next(point for point in best.curve_ if point.loss <= best.size_.loss + tolerance)
        assert (estimator.size_.n_leaves, estimator.size_.loss) == (expected.n_leaves, expected.loss)
    assert one_se.get_n_leaves() < best.get_n_leaves()


def test_at_most_equals_refit_after_pickling():
    X, y = load_table("soybean")
    estimator = pickle.loads(pickle.dumps(AutoTreeClassifier().fit(X, y)))

    pruned = estimator.at_most(12)

    assert pruned.get_n_leaves() <= 12 < estimator.get_n_leaves()
    assert pruned.size_.loss > estimator.size_.loss
    refitted = AutoTreeClassifier(max_leaf_nodes=12).fit(X, y)
    assert serialize_model(pruned.model_) == serialize_model(refitted.model_)


@pytest.mark.parametrize("row_count", [60, 400, 3000])
def test_fit_gives_one_leaf_on_pure_noise(row_count):
    leaf_counts = []
    for seed in range(10):
        X, _, rng = make_signal_data(row_count, seed)
        leaf_counts.append(AutoTreeClassifier().fit(X, rng.random(row_count) < 0.4).get_n_leaves())
        leaf_counts.append(AutoTreeRegressor().fit(X, rng.normal(size=row_count)).get_n_leaves())
    assert leaf_counts == [1] * 20


@pytest.mark.parametrize("estimator_type", [AutoTreeClassifier, AutoTreeRegressor])
def test_fit_uses_high_cardinality_feature_only_if_informative(estimator_type):
    X, y, rng = make_signal_data(6000)
    shop_codes = rng.integers(0, 2000, 6000)
    X["shop"] = [f"shop {code}" for code in shop_codes]
    y_with_shop_effect = y + 3 * (shop_codes % 2) - 1.5
    if estimator_type is AutoTreeClassifier:
        y = y > 0
        y_with_shop_effect = y_with_shop_effect > 0

    used_names = get_used_feature_names(estimator_type().fit(X, y))

    assert "signal" in used_names
    assert "shop" not in used_names
    assert "shop" in get_used_feature_names(estimator_type().fit(X, y_with_shop_effect))


@pytest.mark.parametrize(("rows_per_value", "positive_counts"), [(100, (1, 30)), (50_000, (50, 400))])
def test_fit_keeps_split_that_changes_only_rare_class_probability(rows_per_value, positive_counts):
    X = np.repeat([[0], [1]], rows_per_value, axis=0)
    y = np.concatenate([np.arange(rows_per_value) < count for count in positive_counts])

    estimator = AutoTreeClassifier().fit(X, y)

    low_probability, high_probability = estimator.predict_proba([[0], [1]])[:, 1]
    assert high_probability > 5 * low_probability
    assert not estimator.predict([[0], [1]]).any()


def test_fit_drops_identifiers_and_keeps_distinct_measurements():
    X, y, rng = make_signal_data(500)
    X["row"] = np.argsort(np.argsort(y)) + 1000  # Row numbers of a file that is sorted by the target.
    X["name"] = [f"customer {index}" for index in range(500)]
    X["income"] = rng.choice(10**6, 500, replace=False)

    with pytest.warns(UserWarning, match="Left out"):
        estimator = AutoTreeClassifier().fit(X, y > 0)

    assert list(estimator.left_out_) == ["row", "name"]
    assert estimator.feature_importances_[2:4].tolist() == [0, 0]
    assert (estimator.predict(X.drop(columns=["row", "name"])) == estimator.predict(X)).all()
    with pytest.warns(UserWarning, match="'row' may leak"):
        assert get_used_feature_names(AutoTreeClassifier(keep_identifiers=True).fit(X, y > 0)) == {"row"}
    assert not AutoTreeClassifier().fit(X[:12], y[:12] > 0).left_out_  # Too few rows to detect identifiers.


def test_fit_gives_one_leaf_if_every_column_is_an_identifier():
    X = pd.DataFrame({"id": range(100)})

    with pytest.warns(UserWarning, match="Left out 'id'"):
        estimator = AutoTreeClassifier().fit(X, X["id"] < 70)

    model = deserialize_model(serialize_model(estimator.model_))
    np.testing.assert_allclose(model.predict_proba(X[:1]), [[0.3, 0.7]])


def test_fit_reports_every_leak_of_rare_class():
    X, y, rng = make_signal_data(20_000)
    is_fraud = y > 3.5
    X["refund"] = is_fraud * rng.random(20_000)
    X["closed"] = np.where(is_fraud, "yes", "no")

    with pytest.warns(UserWarning, match="may leak"):
        assert set(AutoTreeClassifier().fit(X, is_fraud).leaks_) == {"refund", "closed"}


@pytest.mark.parametrize("y", [["a"], ["a", "b"], ["a"] * 9, ["a"] * 20 + ["b"] * 19 + ["c"]])
def test_fit_accepts_fewer_rows_per_class_than_folds(y):
    estimator = AutoTreeClassifier().fit([[0.5 * index] for index in range(len(y))], y)

    validate_model(estimator.model_)
    assert estimator.classes_.tolist() == sorted(set(y))


def test_fit_with_groups_does_not_overfit_similar_rows():
    X, _, rng = make_signal_data(200)
    patient_ids = np.repeat(np.arange(200), 5)
    X = X.iloc[patient_ids] + rng.normal(0, 1e-6, (1000, 2))
    y = (rng.random(200) < 0.5)[patient_ids]

    assert AutoTreeClassifier().fit(X, y).get_n_leaves() > 20
    assert AutoTreeClassifier().fit(X, y, groups=patient_ids).get_n_leaves() == 1


def test_fit_with_times_validates_only_on_later_rows(monkeypatch):
    X, y, rng = make_signal_data(300)
    times = rng.permutation(300)
    recorded_folds = []

    def record_and_fit_folds(learner, dataset, folds, *options):
        recorded_folds.extend(folds)
        return fit_folds(learner, dataset, folds, *options)

    monkeypatch.setattr("glasstree.training.backend.fit_folds", record_and_fit_folds)

    AutoTreeRegressor().fit(X, y, times=times)

    assert [times[train].max() < times[test].min() for train, test in recorded_folds] == [True] * 5


def test_fit_rejects_binary_metric_for_multiclass_target():
    with pytest.raises(InputError, match="needs two classes"):
        AutoTreeClassifier(scoring="roc_auc").fit(*load_table("glass"))


def get_expected_failures(estimator):
    reason = "repeated rows are spread over several folds, whereas a weighted row is in one"
    return {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@pytest.mark.filterwarnings("ignore:.*may leak")
@parametrize_with_checks(
    [AutoTreeClassifier(), AutoTreeRegressor()], expected_failed_checks=get_expected_failures
)
def test_auto_estimators_pass_sklearn_checks(estimator, check):
    check(estimator)
