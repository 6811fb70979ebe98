"""The command line, ``train_model`` and the estimators train the same model on the same rows and options."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics as sklearn_metrics
from sklearn.base import clone

import glasstree
from glasstree import (
    AutoTreeClassifier,
    AutoTreeRegressor,
    C45Classifier,
    CARTClassifier,
    InputError,
    train_model,
)
from glasstree.evaluate.splitters import split_holdout
from glasstree.model.serialization import serialize_model
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target
from glasstree.training.duplicates import find_duplicates

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

# The options of train_model, and the estimator that is equivalent to them.
CONFIGURATIONS = [
    ({}, AutoTreeClassifier()),
    (
        {"seed": 3, "folds": 4, "max_leaf_nodes": 4},
        AutoTreeClassifier(random_state=3, cv=4, max_leaf_nodes=4),
    ),
    ({"metric": "average_precision"}, AutoTreeClassifier(scoring="average_precision")),
    ({"metric": "f1", "positive": "good"}, AutoTreeClassifier(scoring="f1", positive="good")),
    ({"class_weight": "balanced"}, AutoTreeClassifier(class_weight="balanced")),
    (
        {"algorithm": "cart", "max_depth": 3, "gaps": "surrogate"},
        CARTClassifier(max_depth=3, missing="surrogate"),
    ),
    ({"algorithm": "c45"}, C45Classifier()),
]


def make_loans(seed, row_count=400):
    """Return loans with missing values and, for an odd ``seed``, rows that were drawn with replacement."""
    rng = np.random.default_rng(seed)
    income = rng.normal(size=row_count).round(3)
    region = rng.choice(["east", "north", "south", "west"], row_count)
    risk = -1.5 * income + (region == "north") + rng.normal(size=row_count)
    frame = pl.DataFrame(
        {
            "income": pl.Series(np.where(rng.random(row_count) < 0.1, np.nan, income)).fill_nan(None),
            "age": rng.integers(18, 80, row_count),
            "region": region,
            "status": np.where(risk > 1.2, "bad", "good"),
        }
    )
    return frame[rng.integers(0, row_count, row_count)] if seed % 2 else frame


def format_flags(options):
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())


def read_without_separator(path):
    """Return a model file without the decimal separator, which CSV has and a frame of floats lacks."""
    return path.read_bytes().replace(b',"decimal_separator":"."', b"")


def get_tree_document(model):
    """Return all of the model file that affects a prediction or a view."""
    document = json.loads(serialize_model(model))
    del document["metadata"]
    return document


@pytest.mark.parametrize("seed", range(2 * len(CONFIGURATIONS)))
def test_fit_train_model_and_estimator_give_same_tree_and_metrics(run_cli, tmp_path, seed):
    options, estimator = CONFIGURATIONS[seed // 2]
    frame = make_loans(seed)
    X, y = frame.drop("status"), frame["status"]
    frame.write_csv(tmp_path / "loans.csv")

    output = run_cli(
        f"fit {tmp_path}/loans.csv --target status --out {tmp_path}/model.json {format_flags(options)}"
    )
    result = train_model(frame.to_pandas(), "status", **options)

    assert serialize_model(result.model) == read_without_separator(tmp_path / "model.json")
    assert str(result.report) in output.stdout
    assert get_tree_document(clone(estimator).fit(X, y).model_) == get_tree_document(result.model)
    table, target = infer_table(X), encode_class_target(y, len(y))
    dataset = Dataset(table, target, copy_ids=find_duplicates(table, target).original_rows)
    train, test = split_holdout(dataset, 0.25, options.get("seed", 0))
    fitted = clone(estimator).fit(X[train], y[train])
    assert result.report.accuracy.model == pytest.approx(fitted.score(X[test], y[test]))
    assert result.report.log_loss.model == pytest.approx(
        sklearn_metrics.log_loss(y[test], fitted.predict_proba(X[test])), rel=0.05
    )


@pytest.mark.parametrize("algorithm", [{}, {"algorithm": "cart", "max_depth": 4}])
@pytest.mark.parametrize(
    "objective", [{"recall": 0.8}, {"precision": 0.7}, {"alert_rate": 0.2}, {"threshold": 0.3}]
)
def test_fit_and_train_model_select_same_threshold(run_cli, tmp_path, algorithm, objective):
    frame = make_loans(0, 2000)
    frame.write_csv(tmp_path / "loans.csv")
    options = algorithm | objective

    run_cli(
        f"fit {tmp_path}/loans.csv --target status --no-score --out {tmp_path}/model.json "
        f"{format_flags(options)}"
    )
    model = train_model(frame, "status", no_score=True, **options).model

    assert serialize_model(model) == read_without_separator(tmp_path / "model.json")
    new_rows = make_loans(2, 5000)
    is_alert, is_bad = model.predict(new_rows) == "bad", (new_rows["status"] == "bad").to_numpy()
    assert_array_equal(is_alert, model.predict_proba(new_rows)[:, 0] >= model.decision.threshold)
    assert is_alert[is_bad].mean() >= objective.get("recall", 0) - 0.05
    assert is_bad[is_alert].mean() >= objective.get("precision", 0) - 0.05
    assert 0 < is_alert.mean() <= objective.get("alert_rate", 0.6) + 0.02


def test_train_model_and_regressor_give_same_tree():
    frame = make_loans(1).drop_nulls().with_columns(loss=pl.col("income") * 3 + pl.col("age") / 50)

    model = train_model(frame, "loss", no_score=True).model

    assert model.tree.leaf_count > 4
    assert get_tree_document(model) == get_tree_document(
        AutoTreeRegressor().fit(frame.drop("loss"), frame["loss"]).model_
    )


def test_train_model_metrics_have_keys_of_evaluate_json(run_cli, tmp_path):
    make_loans(0).write_csv(tmp_path / "loans.csv")

    result = train_model(tmp_path / "loans.csv", "status", out=tmp_path / "model.json")

    assert (
        result.metrics.keys()
        == json.loads(run_cli(f"evaluate {tmp_path}/model.json {tmp_path}/loans.csv --json").stdout).keys()
    )


@pytest.mark.parametrize(("positive", "expected"), [(None, "bad"), ("good", "good")])
def test_train_model_stores_positive_class_and_reports_on_it(tmp_path, positive, expected):
    result = train_model(make_loans(0), "status", positive=positive, out=tmp_path / "model.json")

    assert glasstree.load(tmp_path / "model.json").positive == expected
    assert f"ROC AUC ({expected})" in str(result.report)


def test_auto_tree_classifier_tunes_for_rarer_class_whatever_its_name():
    frame = make_loans(0)
    X, y = frame.drop("status"), frame["status"]

    curves = [
        AutoTreeClassifier(
            scoring="average_precision", growth="greedy", cv=[(np.arange(300), np.arange(300, 400))]
        )
        .fit(X, labels)
        .curve_
        for labels in (y, y.replace("bad", "late"))
    ]

    assert [point.loss for point in curves[0]] == pytest.approx([point.loss for point in curves[1]])
    assert 1 - curves[0][0].loss == pytest.approx((y[300:] == "bad").mean())


@pytest.mark.parametrize(
    ("positive", "sentence", "bad_direction"),
    [
        (None, "bad never rises as age rises", -1),
        ("bad", "bad never falls as age rises", 1),
        ("good", "good never falls as age rises", -1),
    ],
)
def test_train_model_orients_monotonic_constraint_and_states_it(positive, sentence, bad_direction):
    frame = make_loans(0)

    result = train_model(
        frame, "status", algorithm="cart", monotonic_cst={"age": 1}, positive=positive, no_score=True
    )

    assert f"The probability of {sentence}." in result.messages
    scores = [result.model.predict_proba(frame.with_columns(age=age))[:, 0] for age in range(18, 80, 4)]
    changes = bad_direction * np.diff(scores, axis=0)
    assert changes.min() >= 0 < changes.max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_dept": 3}, "max_depth"),
        ({"positive": "late"}, "'late'"),
        ({"recall": 0.9, "threshold": 0.2}, "mutually exclusive"),
        ({"recall": 90}, "recall"),
        ({"encoding": "gbk"}, "only to a file"),
        ({"confidence": 0.1}, "c45"),
        ({"test_share": 1}, "between 0 and 1"),
    ],
)
def test_train_model_rejects_invalid_option(options, message):
    with pytest.raises(InputError, match=message):
        train_model(make_loans(0), "status", **options)


def test_set_threshold_returns_new_model_and_rejects_other_tasks():
    frame = make_loans(0)
    model = train_model(frame, "status", no_score=True).model

    strict_model = glasstree.set_threshold(model, 0.9, positive="good")

    assert model.decision is None
    assert_array_equal(strict_model.predict(frame) == "good", model.predict_proba(frame)[:, 1] >= 0.9)
    with pytest.raises(InputError, match="has 4 classes"):
        glasstree.set_threshold(train_model(frame, "region", no_score=True), 0.5)
