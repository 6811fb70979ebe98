import json

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.model_selection import KFold, cross_val_score

from glasstree import (
    AutoTreeClassifier,
    CARTClassifier,
    CARTRegressor,
    InputError,
    TreeSearchCV,
    assess_stability,
    evaluation_page,
    load,
    set_threshold,
    train_model,
)
from glasstree.evaluate.splitters import make_stratified_folds
from tests.commands import run_command


def make_table(row_count, seed=0):
    """Return rows whose risk is 70% above an age of 60 and otherwise 10%."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(20, 90, row_count).round(1)
    is_ill = rng.random(row_count) < np.where(age > 60, 0.7, 0.1)
    return pl.DataFrame({"age": age, "noise": rng.random(row_count), "y": is_ill.astype(int)})


TABLE = make_table(600)
X, Y = TABLE.drop("y"), TABLE["y"]


def test_assess_stability_matches_sklearn_cross_validation():
    estimator = CARTClassifier(max_depth=2)
    folds = make_stratified_folds(Y.to_numpy(), 4)
    aucs = cross_val_score(estimator, X.to_numpy(), Y.to_numpy(), cv=folds, scoring="roc_auc")
    expected_interval = stats.t.interval(0.95, 3, aucs.mean(), np.sqrt((1 / 4 + 1 / 3) * aucs.var(ddof=1)))

    auc = assess_stability(estimator, X, Y, cv=4, n_resamples=2).metrics["roc_auc"]

    assert (auc.value, auc.low, auc.high) == pytest.approx((aucs.mean(), *expected_interval))
    assert not hasattr(estimator, "model_")


def test_assess_stability_finds_the_true_split_in_every_resample():
    result = assess_stability(AutoTreeClassifier(), X, Y, n_resamples=10)

    age = result.features.row(0, named=True)
    assert (age["feature"], age["use_fraction"], age["root_fraction"]) == ("age", 1, 1)
    assert 57 < age["threshold_low"] <= age["threshold_median"] <= age["threshold_high"] < 63
    assert result.stability.same_root_fraction >= 0.9
    assert json.loads(json.dumps(result.to_dict()))["stability"]["resample_count"] == 10


def test_assess_stability_reports_an_unstable_root_for_noise():
    rng = np.random.default_rng(0)

    result = assess_stability(
        CARTRegressor(max_depth=2), rng.random((200, 8)), rng.random(200), n_resamples=20
    )

    assert result.stability.same_root_fraction < 0.5
    assert result.metrics["r_squared"].value < 0


def test_assess_stability_keeps_duplicates_in_one_fold():
    rng = np.random.default_rng(0)
    features, labels = np.tile(rng.random((100, 3)), (5, 1)), np.tile(rng.integers(2, size=100), 5)

    assert (
        assess_stability(CARTClassifier(), features, labels, n_resamples=2).metrics["accuracy"].value < 0.65
    )


def test_assess_stability_repeats_a_grid_search():
    search = TreeSearchCV(CARTClassifier(), {"max_depth": [1, None]}, cv=3)

    assert assess_stability(search, X, Y, cv=2, n_resamples=3).stability.leaf_count.high == 2


def test_assess_stability_raises_for_a_splitter_a_model_or_too_many_folds():
    with pytest.raises(InputError, match="Set cv to an integer"):
        assess_stability(AutoTreeClassifier(cv=KFold()), X, Y)
    with pytest.raises(InputError, match="but got Model"):
        assess_stability(CARTClassifier().fit(X, Y).model_, X, Y)
    with pytest.raises(InputError, match="Use fewer folds"):
        assess_stability(CARTClassifier(), X[:8], Y[:8], cv=9)


def test_train_model_cross_validated_intervals_reach_their_coverage():
    population = make_table(20_000, seed=1000)
    trial_count = 60
    covered_count = 0
    for seed in range(trial_count):
        model = train_model(
            make_table(200, seed), "y", algorithm="cart", max_depth=1, cv=5, no_score=True
        ).model
        accuracy = np.mean(model.predict(population) == population["y"].to_numpy())
        interval = model.metadata.resampling.cross_validation.metrics["accuracy"]
        covered_count += interval.low <= accuracy <= interval.high
    assert covered_count >= 55


def test_fit_stores_results_that_the_report_shows_until_the_decisions_change(tmp_path):
    TABLE.write_csv(tmp_path / "data.csv")
    options = [
        "--algorithm",
        "cart",
        "--max-depth",
        1,
        "--cv",
        3,
        "--stability",
        "--out",
        tmp_path / "model.json",
    ]

    output = run_command("fit", tmp_path / "data.csv", "--target", "y", *options).stdout

    model = load(tmp_path / "model.json")
    for expected_text in ("Cross-validated metrics over 3 folds", "Stability over 50 trees"):
        assert expected_text in output
        assert expected_text in evaluation_page(model, X, Y)
    assert "Cross-validated metrics over" not in evaluation_page(set_threshold(model, 0.01), X, Y)
