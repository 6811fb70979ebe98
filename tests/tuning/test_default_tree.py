"""What a reader can check in the self-tuning tree: its labels, thresholds, size and constraints."""

import numpy as np
import pandas as pd
import pytest

from glasstree import AutoTreeClassifier, AutoTreeRegressor, InputError, export_text, train_model
from glasstree.learn.thresholds import compute_rounded_midpoints, round_thresholds
from glasstree.model.serialization import serialize_model
from tests.tables import load_table


def make_applicants(seed, row_count=1500):
    """Return applicants whose risk falls with income and rises with debt, but not everywhere in a sample."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(row_count) < 0.05, np.nan, rng.lognormal(8, 0.5, row_count)),
            "debt": rng.random(row_count),
            "region": rng.choice(list("abcd"), row_count),
        }
    )
    risk = 2 * X.debt - np.log(X.income.fillna(2000) / 3000) + np.sin(X.debt * 20) / 2 + (X.region == "a")
    return X, risk + rng.normal(0, 0.7, row_count)


@pytest.mark.parametrize("table_name", ["credit_g", "vote", "glass", "soybean"])
def test_fit_gives_leaves_that_agree_with_their_own_rows(table_name):
    X, y = load_table(table_name)
    estimator = AutoTreeClassifier().fit(X, y)

    for fitted in (estimator, estimator.at_most(6)):
        tree = fitted.model_.tree
        counts = pd.crosstab(fitted.apply(X), y.to_numpy()).reindex(columns=fitted.classes_, fill_value=0)
        labels = fitted.model_.node_class_indices[counts.index]
        assert counts.to_numpy().tolist() == tree.class_weights[tree.is_leaf].tolist()
        assert (counts.to_numpy()[np.arange(len(counts)), labels] == counts.max(axis=1)).all()
        assert fitted.get_n_leaves() == fitted.size_.n_leaves
        for node in np.flatnonzero(~tree.is_leaf):
            children = np.flatnonzero(tree.parent == node)
            assert tree.row_count[children].min() > 5 or np.ptp(tree.value[children], axis=0).max() >= 0.1


def test_fit_selects_similar_size_for_each_seed():
    X, y = load_table("soybean")

    leaf_counts = [AutoTreeClassifier(random_state=seed).fit(X, y).get_n_leaves() for seed in range(4)]

    assert max(leaf_counts) <= 1.5 * min(leaf_counts)


def test_build_model_keeps_majority_under_any_shrinkage():
    estimator = AutoTreeClassifier().fit(*load_table("credit_g"))

    model = estimator._pruning_curve.build_model(estimator.curve_[-1]._replace(shrinkage=1000.0))

    counts = model.tree.class_weights
    assert model.tree.leaf_count > 100
    assert (counts[np.arange(len(counts)), model.node_class_indices] == counts.max(axis=1)).all()
    assert model.tree.value.sum(axis=1) == pytest.approx(1)


def test_fit_is_deterministic_and_at_most_equals_refit():
    X, y = load_table("glass")

    estimator = AutoTreeClassifier(n_jobs=1).fit(X, y)

    assert serialize_model(AutoTreeClassifier(n_jobs=2).fit(X, y).model_) == serialize_model(estimator.model_)
    assert {point.method for point in estimator.curve_} == {"greedy", "optimal", "distilled"}
    assert export_text(estimator.at_most(5)) == export_text(AutoTreeClassifier(max_leaf_nodes=5).fit(X, y))
    assert {point.method for point in AutoTreeClassifier(growth="greedy").fit(X, y).curve_} == {"greedy"}


@pytest.mark.parametrize(
    ("below", "above", "is_time", "expected"),
    [
        (2, 3, False, 2),
        (10, 15, False, 12),
        (-3, -2, False, -3),
        (2950, 3010, False, 3000),
        (0.27, 0.34, False, 0.3),
        (1.0, 1.93, False, 1.5),
        (-0.4, 0.7, False, 0),
        (86_400 * 9 - 50, 86_400 * 9 + 70_000, True, 86_400 * 9),
        (86_400 * 9, 86_400 * 10, True, 86_400 * 9),
        (7_000, 7_900, True, 7_200),
    ],
)
def test_round_thresholds_selects_roundest_value(below, above, is_time, expected):
    pair = np.array([[below], [above]], float)

    assert round_thresholds(compute_rounded_midpoints(*pair), *pair, np.array([is_time])).tolist() == [
        expected
    ]


def test_round_thresholds_always_separates_pair():
    rng = np.random.default_rng(0)
    below = rng.normal(size=5000) * 10.0 ** rng.integers(-300, 300, 5000)
    above = np.maximum(below + np.abs(below) * 10.0 ** rng.uniform(-17, 2, 5000), np.nextafter(below, np.inf))
    below[:10], above[10:20] = -np.inf, np.inf

    thresholds = round_thresholds(
        compute_rounded_midpoints(below, above), below, above, rng.random(5000) < 0.3
    )

    assert (np.isfinite(thresholds) & (below <= thresholds) & (thresholds < above)).all()


def test_fit_stores_integer_threshold_for_integer_feature():
    travel_class = np.tile([1, 2, 3], 40)

    assert "travel_class <= 2:" in export_text(
        AutoTreeClassifier().fit({"travel_class": travel_class}, travel_class < 3)
    )


def test_fit_stores_whole_date_in_zone_of_column():
    times = pd.date_range("2024-01-01 09:10", periods=60, freq="D", tz="Asia/Shanghai")

    estimator = AutoTreeClassifier().fit(pd.DataFrame({"opened": times}), np.arange(60) < 30)

    assert "opened <= 2024-01-31 00:00:00+08:00" in export_text(estimator)


@pytest.mark.filterwarnings("ignore:Column .* may be a row identifier")
def test_train_model_grows_unvalidated_tree_for_tiny_table():
    X, y = load_table("weather_nominal")

    result = train_model(X.assign(play=y), "play")

    assert result.model.predict(X).tolist() == y.tolist()
    assert not result.model.metadata.is_validated
    assert "not validated" in export_text(result).lower()


@pytest.mark.parametrize("positive", ["bad", "good", None])
@pytest.mark.parametrize("seed", range(2))
def test_fit_respects_all_constraints_together(seed, positive):
    X, risk = make_applicants(seed)
    sign = -1 if positive == "good" else 1
    constraints = {
        "monotonic_cst": {"income": -sign, "debt": sign},
        "threshold_steps": {"income": 500, "debt": 0.1},
        "min_samples_leaf": 0.02,
        "max_leaf_nodes": 12,
    }
    if positive is None:
        estimator = AutoTreeRegressor(**constraints).fit(X, risk)
    else:
        estimator = AutoTreeClassifier(positive=positive, **constraints).fit(
            X, np.where(risk > 2, "bad", "good")
        )

    model = estimator.model_
    assert 4 < model.tree.leaf_count <= 12
    assert np.unique(estimator.apply(X), return_counts=True)[1].min() >= 30
    assert model.metadata.constraints == constraints
    for feature, step in enumerate([500, 0.1]):
        thresholds = model.tree.conditions.thresholds[
            model.tree.conditions.start[:-1][model.tree.conditions.feature == feature]
        ]
        assert {*thresholds.tolist()} <= {round(step * multiple, 1) for multiple in range(100)} | {np.inf}
    for point in (estimator.size_, estimator.curve_[-1]._replace(shrinkage=100.0)):
        model = estimator._pruning_curve.build_model(point)
        for name, values in [("debt", np.linspace(0, 1, 21)), ("income", np.linspace(9000, 500, 35))]:
            risks = [
                model.predict_values(model.encode_table(X[:200].assign(**{name: value})))[:, 0]
                for value in values
            ]
            assert np.diff(risks, axis=0).min() > -1e-12


def test_fit_command_accepts_constraints_and_states_them(run_cli, tmp_path):
    X, risk = make_applicants(0, 400)
    X.assign(status=np.where(risk > 2, "bad", "good")).to_csv(tmp_path / "loans.csv", index=False)

    result = run_cli(
        f"fit {tmp_path}/loans.csv --target status --no-score --monotonic-cst debt=1",
        *["--threshold-step", "income=500", "--threshold-step", "debt=0.5"],
    )

    assert "The probability of bad never falls as debt rises." in result.stderr
    assert "debt <= 0.5" in result.stdout


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"region": 1}, "numeric column"),
        ({"debt": 0}, "above 0"),
        ({"debt": "a"}, "above 0"),
        (5, "by feature name"),
    ],
)
def test_fit_rejects_invalid_threshold_steps(steps, message):
    with pytest.raises(InputError, match=message):
        AutoTreeRegressor(threshold_steps=steps).fit(*make_applicants(0, 50))
