"""Known ways in which rare-event studies leak test data or overstate results, and the correct behavior."""

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sklearn_metrics

from glasstree.fraud import settings as settings_module
from glasstree.fraud.data_split import split_dataset
from glasstree.fraud.dataset import build_study_dataset
from glasstree.fraud.settings import REBALANCING_METHODS, StudySettings
from glasstree.fraud.tuning import make_validation_folds
from glasstree.model.serialization import serialize_model
from glasstree.table.files import ReadOptions
from glasstree.training.loading import read_source
from glasstree.tuning.resampling import SmoteResampler
from tests.fraud.studies import TRAIN_ROW_COUNT, TRANSACTIONS, run_fraud_study
from tests.tables import load_table

GRID = {"max_depth": [2, 6], "shrinkage": [10.0]}


def make_constant_table(negative_count, positive_count):
    """Return a table whose only feature is constant, so that every row must get the same score."""
    return {
        "x": np.ones(negative_count + positive_count),
        "fraud": np.repeat([0, 1], [negative_count, positive_count]),
    }


def get_split_frames(data, **options):
    """Return the training and test rows of ``data`` for the holdout, and then for each validation fold."""
    settings = StudySettings(target="fraud", **options)
    dataset = build_study_dataset(*read_source(data, settings.column_roles, ReadOptions()))
    split = split_dataset(dataset, settings)
    sorted_rows = data[dataset.input_row_indices]
    train_rows = sorted_rows[split.train_indices]
    frames = [(train_rows, sorted_rows[split.test_indices])]
    for train_indices, validation_indices in make_validation_folds(dataset.rows.take(split.train_indices)):
        frames.append((train_rows[train_indices], train_rows[validation_indices]))
    return frames


@pytest.mark.parametrize("grid", [None, {"max_leaf_nodes": [None]}])
def test_fraud_study_with_smote_finds_no_signal_in_noise(grid):
    rng = np.random.default_rng(0)
    noise = {f"x{index}": rng.normal(size=5000) for index in range(5)}
    noise["fraud"] = rng.random(5000) < 0.02

    study = run_fraud_study(noise, rebalance="smote", grid=grid)

    assert study.test.ranking_metrics.tie_neutral_average_precision.value == pytest.approx(0.02, abs=0.015)
    assert max(study.validation_curve.average_precisions) < 0.06


@pytest.mark.parametrize("grid", [None, GRID])
def test_fraud_study_resamples_only_training_rows_of_each_fold(monkeypatch, grid):
    resampled_id_sets = set()

    class RecordingResampler(SmoteResampler):
        def __call__(self, dataset):
            resampled_id_sets.add(tuple(dataset.table.columns[0].tolist()))
            return super().__call__(dataset)

    monkeypatch.setattr(settings_module, "SmoteResampler", RecordingResampler)

    run_fraud_study(use="synthetic_id", rebalance="smote", grid=grid)

    id_ranges = sorted((min(ids), max(ids), len(ids)) for ids in resampled_id_sets)
    assert id_ranges == [(1, row_count, row_count) for row_count in (2100, 4200, 6300, TRAIN_ROW_COUNT)]


@pytest.mark.parametrize("grid", [None, GRID])
@pytest.mark.parametrize("method", REBALANCING_METHODS)
def test_fraud_study_scores_are_calibrated_after_rebalancing(method, grid):
    constant_study = run_fraud_study(make_constant_table(990, 10), rebalance=method, grid=grid)
    model = run_fraud_study(rebalance=method, grid=grid).model
    train_rows = TRANSACTIONS[:TRAIN_ROW_COUNT]

    assert constant_study.scores["score"].to_list() == pytest.approx([0.01] * 300)
    assert model.tree.leaf_count > 1
    assert model.predict_proba(train_rows)[:, 1].mean() == pytest.approx(train_rows["fraud"].mean())


def test_fraud_study_average_precision_of_constant_scores_is_positive_rate():
    ranking_metrics = run_fraud_study(make_constant_table(9900, 100)).test.ranking_metrics

    assert ranking_metrics.average_precision.value == pytest.approx(0.01)
    assert ranking_metrics.tie_neutral_average_precision.value == pytest.approx(0.01, abs=0.003)


def test_fraud_study_stays_within_alert_budget_at_tie_and_warns():
    x = np.tile(np.repeat([2, 1, 0], [2, 40, 58]), 34)[:3334]
    y = np.random.default_rng(0).random(len(x)) < np.take([0.001, 0.1, 0.9], x)

    study = run_fraud_study({"x": x, "fraud": y}, alerts=50)

    assert 0 < study.test.at_threshold.alerts <= 50
    assert "rows share the next score" in study.to_html()
    assert "unused" in study.warnings[0]


def test_fraud_study_raises_no_alert_when_that_minimizes_cost():
    data = make_constant_table(90, 10)

    study = run_fraud_study(data, review_cost=1, miss_cost=5)

    false_negative_count = (study.model.predict(data)[90:] == 0).sum()
    assert study.test.at_threshold.alerts == 0
    assert false_negative_count == 10
    assert "that cost is 15, against 15" in str(study)


def test_fraud_study_keeps_split_that_does_not_change_majority_class():
    x = np.tile(np.repeat([0, 1], 100), 5)
    y = np.tile(np.concatenate([np.arange(100) < 1, np.arange(100) < 30]), 5)

    study = run_fraud_study({"x": x, "fraud": y})

    assert study.model.predict({"x": [0, 1]}).tolist() == [False, True]


@pytest.mark.parametrize(
    "options",
    [{}, {"rebalance": "smote"}, {"grid": GRID}, {"recall": 0.8}, {"alerts": 30}, {"review_cost": 5}],
    ids=str,
)
def test_fraud_study_model_is_independent_of_test_labels(options):
    study = run_fraud_study(amount="amount", **options)
    test_indices = study.scores["row"].to_numpy()
    labels = TRANSACTIONS["fraud"].to_numpy().copy()
    labels[test_indices] = np.random.default_rng(0).random(len(test_indices)) < 0.9

    relabeled_study = run_fraud_study(TRANSACTIONS.with_columns(fraud=labels), amount="amount", **options)

    assert serialize_model(relabeled_study.model) == serialize_model(study.model)
    assert relabeled_study.test.at_threshold.positives > 50 * study.test.at_threshold.positives


def test_fraud_study_model_omits_level_that_occurs_only_in_test_rows():
    merchant = pl.when(pl.col("synthetic_id") > 11_000).then(pl.lit("aardvarks")).otherwise("merchant")

    study = run_fraud_study(TRANSACTIONS.with_columns(merchant=merchant))

    assert b"aardvarks" not in serialize_model(study.model)


@pytest.mark.parametrize("options", [{"rebalance": "smote"}, {"rebalance": "undersample", "ignore": "time"}])
def test_fraud_study_is_independent_of_row_order(options):
    data = TRANSACTIONS.with_columns(pl.col("time").dt.truncate("6h"))
    permutation = np.random.default_rng(0).permutation(len(data))

    study = run_fraud_study(data, **options)
    shuffled_study = run_fraud_study(data[permutation], **options)

    assert serialize_model(study.model) == serialize_model(shuffled_study.model)
    assert study.to_dict() == shuffled_study.to_dict()
    original_indices = permutation[shuffled_study.scores["row"]]
    assert study.scores.equals(shuffled_study.scores.with_columns(row=original_indices).sort("row"))


def test_split_dataset_trains_only_on_strictly_earlier_times():
    data = TRANSACTIONS.with_columns(pl.col("time").dt.truncate("1d"))

    for train_rows, test_rows in get_split_frames(data):
        assert train_rows["time"].max() < test_rows["time"].min()


def test_split_dataset_keeps_duplicates_together_when_identifiers_differ():
    rows = TRANSACTIONS.drop("time", "synthetic_id")[:3000].with_columns(row_key=np.arange(3000) + 0.5)
    tripled_rows = pl.concat([rows] * 3).with_row_index("id")

    for train_rows, test_rows in get_split_frames(tripled_rows):
        assert not set(train_rows["row_key"]) & set(test_rows["row_key"])
        assert test_rows["fraud"].mean() == pytest.approx(rows["fraud"].mean(), rel=0.3)
    assert run_fraud_study(tripled_rows).data_summary.duplicate_count == 6000


def test_summarize_data_counts_duplicates_and_conflicting_labels():
    rows = TRANSACTIONS.drop("time", "synthetic_id")[:3000].with_columns(row_key=np.arange(3000) + 0.5)
    relabeled_rows = rows[:7].with_columns(fraud=1 - pl.col("fraud"))

    summary = run_fraud_study(pl.concat([rows, rows[:20], relabeled_rows])).data_summary

    assert (summary.duplicate_count, summary.conflicting_count) == (27, 7)


def test_split_dataset_keeps_groups_together():
    data = TRANSACTIONS.with_columns(card=pl.col("synthetic_id") % 400)

    for train_rows, test_rows in get_split_frames(data, group="card"):
        assert not set(train_rows["card"]) & set(test_rows["card"])


def test_study_to_dict_matches_sklearn_metrics():
    study = run_fraud_study(amount="amount")
    test_rows = TRANSACTIONS[study.scores["row"]]
    y_true = study.scores["label"].to_numpy()
    scores = study.scores["score"].to_numpy()
    y_pred = study.model.predict(test_rows)

    metrics = study.to_dict()["test"]

    expected_average_precision = sklearn_metrics.average_precision_score(y_true, scores)
    expected_amount = test_rows["amount"].to_numpy() @ (y_true * y_pred)
    assert metrics["average_precision"]["value"] == pytest.approx(expected_average_precision)
    assert metrics["roc_auc"]["value"] == pytest.approx(sklearn_metrics.roc_auc_score(y_true, scores))
    assert metrics["at_threshold"]["f1"] == pytest.approx(sklearn_metrics.f1_score(y_true, y_pred))
    assert metrics["at_half"]["recall"] == pytest.approx(sklearn_metrics.recall_score(y_true, scores >= 0.5))
    assert metrics["at_threshold"]["amount_caught"] == pytest.approx(expected_amount)


@pytest.mark.parametrize(
    ("table_name", "time_column", "min_average_precision"),
    [("creditcard", "Time", 0.73), ("ieee_fraud", "TransactionDT", 0.37)],
)
def test_fraud_study_reaches_documented_average_precision(table_name, time_column, min_average_precision):
    X, y = load_table(table_name)

    study = run_fraud_study(X.assign(label=y), "label", time=time_column)

    assert study.test.ranking_metrics.tie_neutral_average_precision.value >= min_average_precision
    assert study.model.tree.leaf_count <= 64
    assert not study.leaks
    assert not study.dropped_features
    assert study.scores["score"].mean() == pytest.approx(study.scores["label"].mean(), rel=0.2)
