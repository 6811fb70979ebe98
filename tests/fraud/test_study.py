import json
import re
import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import polars as pl
import pytest

import glasstree
from glasstree import InputError, fraud_study
from glasstree.evaluate.thresholds import BestF1, PrecisionTarget, RecallTarget, ThresholdCurve
from glasstree.fraud.settings import StudySettings
from glasstree.fraud.study import run_study
from glasstree.model.serialization import serialize_model
from glasstree.training.thresholds import select_threshold_from_curves
from tests.fraud.studies import TRAIN_ROW_COUNT, TRANSACTIONS, run_fraud_study
from tests.tables import load_table

ROW_INDEX = pl.col("synthetic_id") - 1
# Half of the positive rows: too few for the general leakage check to detect.
IS_REPORTED = (pl.col("fraud") == 1) & (ROW_INDEX % 2 == 0)


def get_feature_names(study):
    return [feature.name for feature in study.model.schema.features]


def test_fraud_study_saves_model_that_reproduces_scores_from_raw_rows(tmp_path):
    output_directory = tmp_path / "new/study"

    study = run_fraud_study(out=output_directory)

    model = glasstree.load(output_directory / "model.json")
    saved_scores = pl.read_csv(output_directory / "scores.csv")
    saved_metrics = json.loads((output_directory / "metrics.json").read_text())
    test_rows = TRANSACTIONS[saved_scores["row"]]
    assert saved_scores.columns == ["row", "label", "score"]
    assert saved_scores["row"].to_list() == list(range(TRAIN_ROW_COUNT, len(TRANSACTIONS)))
    assert np.array_equal(saved_scores["label"], test_rows["fraud"])
    assert np.array_equal(saved_scores["score"], model.predict_proba(test_rows)[:, 1])
    assert np.array_equal(model.predict(test_rows), saved_scores["score"] >= saved_metrics["threshold"])
    assert saved_metrics == study.to_dict()


@pytest.mark.parametrize(
    "time_expression", [pl.col("time"), pl.col("time").dt.epoch("s"), pl.col("time").dt.to_string()]
)
def test_fraud_study_replaces_time_with_hour_of_day(time_expression):
    is_fraud = (pl.col("time").dt.hour() < 3) & (ROW_INDEX % 2 == 0)
    data = TRANSACTIONS.select("amount", time=time_expression, fraud=is_fraud)
    future_times = ["2031-05-01T02:59:59", "2031-05-01T03:00:00"]
    if data["time"].dtype.is_numeric():
        future_times = np.array(future_times, "datetime64[s]").astype(int)

    study = run_fraud_study(data, time="time")

    assert get_feature_names(study) == ["amount", "hour of time"]
    assert study.test.at_threshold.recall == 1
    assert study.model.predict({"amount": [1, 1], "time": future_times}).tolist() == [True, False]


def test_export_sql_of_study_reads_raw_columns():
    time = pl.col("time")
    data = TRANSACTIONS.select("amount", time=time.dt.epoch("s"), fraud=time.dt.hour() == 2)

    query = glasstree.export_sql(run_fraud_study(data, time="time"), "sqlite", "payments")

    with closing(sqlite3.connect(":memory:")) as database:
        data.to_pandas().to_sql("payments", database)
        assert [row[0] for row in database.execute(query)] == data["fraud"].to_list()


@pytest.mark.parametrize(
    ("time_expression", "expected_reason"),
    [
        (ROW_INDEX // 20, "less than a day"),
        (pl.col("time").dt.epoch("ms"), "too large"),
        (pl.col("time").dt.date(), "same hour"),
    ],
)
def test_fraud_study_uses_time_without_hour_only_for_split(time_expression, expected_reason):
    study = run_fraud_study(TRANSACTIONS.with_columns(time=time_expression), time="time")

    assert study.split_strategy == "time"
    assert expected_reason in study.dropped_features["time"]
    assert not any("time" in name for name in get_feature_names(study))


def test_fraud_study_drops_identifiers_and_other_dates_unless_listed_in_use():
    data = TRANSACTIONS.with_columns(card=pl.format("secret{}", ROW_INDEX), opened=date(2020, 1, 1))

    study = run_fraud_study(data, time="time", ignore="channel")
    study_with_use = run_fraud_study(data, time="time", use=["opened", "synthetic_id"])

    assert set(study.dropped_features) == {"synthetic_id", "card", "opened", "channel"}
    assert b"secret" not in serialize_model(study.model)
    assert {"opened", "synthetic_id"} < set(get_feature_names(study_with_use))


def test_fraud_study_drops_time_proxies_unless_listed_in_use():
    time_proxies = {
        "serial": ROW_INDEX * 37 + ROW_INDEX % 5,
        "settled": pl.col("time").dt.epoch("s") + ROW_INDEX % 7 * 9_000,
        "weeks_ago": 9 - ROW_INDEX // 1_400,
    }
    data = TRANSACTIONS.with_columns(**time_proxies, weekday=pl.col("time").dt.weekday(), constant=1)

    assert set(run_fraud_study(data).dropped_features) == {"synthetic_id", *time_proxies}
    assert "serial" in get_feature_names(run_fraud_study(data, use="serial"))


def test_fraud_study_drops_rare_levels_unless_tree_splits_on_feature():
    customer_id = ROW_INDEX * 7 % 600
    is_guest = ROW_INDEX % 9 == 0
    data = TRANSACTIONS.with_columns(
        email=pl.when(is_guest).then(pl.lit("guest")).otherwise(pl.format("c{}@x", customer_id))
    )

    study = run_fraud_study(data)

    assert b"@x" not in serialize_model(study.model)
    assert "email" in get_feature_names(study)
    distribution = study.model.metadata.distributions["email"]
    assert list(distribution.levels) == ["guest"]
    assert list(distribution.fractions) == pytest.approx([1 / 9, 8 / 9], abs=0.01)
    assert np.array_equal(study.model.predict_proba(data[TRAIN_ROW_COUNT:])[:, 1], study.scores["score"])

    email_model = run_fraud_study(data.with_columns(fraud=(customer_id < 20) & ~is_guest)).model

    new_rows = data.head(2).with_columns(email=pl.Series(["c7@x", "c70@x"]))
    assert email_model.predict(new_rows).tolist() == [True, False]


@pytest.mark.parametrize(
    ("leaking_expression", "expected_condition"),
    [
        (pl.when(IS_REPORTED).then((ROW_INDEX % 3).cast(str)), "not missing"),
        (pl.when(~IS_REPORTED).then("amount"), "missing"),
        (IS_REPORTED * pl.col("amount"), "other than 0"),
        (
            pl.when(IS_REPORTED).then(pl.lit("disputed")).otherwise("channel"),
            "one rare value",
        ),
    ],
)
def test_fraud_study_detects_leak_that_covers_only_some_positives(leaking_expression, expected_condition):
    count = len(TRANSACTIONS[:TRAIN_ROW_COUNT].filter(IS_REPORTED))

    leaks = run_fraud_study(TRANSACTIONS.with_columns(dispute=leaking_expression)).leaks

    assert list(leaks) == ["dispute"]
    expected_evidence = f"of the {count} training rows where it is {expected_condition}, {count} are positive"
    assert expected_evidence in leaks["dispute"]


def test_fraud_study_counts_missing_values_and_warns_of_leaks_time_columns_and_unlabeled_rows():
    data = TRANSACTIONS.with_columns(
        chargeback=pl.col("fraud") * 25.0,
        time=pl.col("time").dt.epoch("s"),
        fraud=pl.when(ROW_INDEX >= 7).then("fraud"),
    )

    study = run_fraud_study(data)

    assert study.data_summary.missing_counts == {"distance_km": data["distance_km"][7:].null_count()}
    assert list(study.leaks) == ["chargeback"]
    for expected_text in (
        "leak in 'chargeback'",
        "'time' may be a time column",
        "7 rows with a missing target",
    ):
        assert expected_text in " ".join(study.warnings)
    assert np.array_equal(study.scores["label"], data["fraud"][study.scores["row"]])


@pytest.mark.parametrize(
    ("rare_label", "common_label"), [("bad", "ok"), ("worse", "ok"), (3, 7), (False, True)]
)
def test_fraud_study_uses_rarer_class_unless_positive_is_set(rare_label, common_label):
    labels = pl.when(fraud=1).then(pl.lit(rare_label)).otherwise(pl.lit(common_label))
    data = TRANSACTIONS.with_columns(fraud=labels)

    default_study = run_fraud_study(data)
    overridden_study = run_fraud_study(data, positive=str(common_label))

    assert default_study.model.decision.positive == rare_label
    assert overridden_study.model.decision.positive == common_label
    assert default_study.scores["label"].to_list() == TRANSACTIONS["fraud"][TRAIN_ROW_COUNT:].to_list()
    assert default_study.test.ranking_metrics.roc_auc.value > 0.7


def test_fraud_study_names_leaking_level_only_if_it_is_common():
    rng = np.random.default_rng(0)
    is_fraud = rng.random(4000) < 0.1
    status = np.where(is_fraud & (rng.random(4000) < 0.5), "disputed", rng.choice(["new", "old"], 4000))

    assert "where it is disputed," in run_fraud_study({"status": status, "fraud": is_fraud}).leaks["status"]


def test_fraud_study_reports_out_of_fold_recall_for_alert_budget():
    rng = np.random.default_rng(0)
    noise = {f"x{index}": rng.normal(size=3000) for index in range(5)} | {"fraud": rng.random(3000) < 0.05}

    study = run_fraud_study(noise, alert_rate=0.1, grid={"max_leaf_nodes": [None]})

    # This tree separates its own training rows perfectly, and other rows no better than chance.
    assert study.threshold.validation_counts.recall < 0.2


@pytest.mark.parametrize("negative_count", [60, 61, 62, 65])
def test_fraud_study_error_states_true_minimum_positive_count(negative_count):
    def run_with(positive_count):
        labels = [0] * negative_count + [1] * positive_count
        return run_fraud_study({"amount": np.arange(len(labels)) * 1.5, "fraud": labels})

    with pytest.raises(InputError, match="needs at least") as error:
        run_with(1)
    min_count = int(re.search(r"at least (\d+)", str(error.value))[1])

    assert run_with(min_count).data_summary.all_rows.positive_count == min_count
    with pytest.raises(InputError, match=f"needs at least {min_count} "):
        run_with(min_count - 1)


def test_fraud_study_accepts_binary_table_without_time():
    X, y = load_table("credit_g")

    study = fraud_study(X.assign(risk=y), "risk", amount="credit_amount", review_cost=500)

    assert study.settings.positive == "bad"
    assert study.test.ranking_metrics.roc_auc.low > 0.55


def test_fraud_study_meets_each_objective_on_validation_rows():
    def get_validation_counts(**options):
        return run_fraud_study(amount="amount", **options).threshold.validation_counts

    assert get_validation_counts(recall=0.75).recall >= 0.75
    assert get_validation_counts(precision=0.5).precision >= 0.5
    assert 0.005 < get_validation_counts(alert_rate=0.02).alert_rate <= 0.02
    assert 0.005 < get_validation_counts(alerts_per_day=4).alert_rate <= 0.0205  # About 200 rows per day.
    assert get_validation_counts(review_cost=1).alerts > get_validation_counts(review_cost=60).alerts
    assert run_fraud_study(threshold=0.123).model.decision.threshold == 0.123


@pytest.mark.parametrize(
    ("objective", "refit_leaf_scores", "expected_alerts"),
    [
        (RecallTarget(0.9), [0.9, 0.1, 0], 4),
        (PrecisionTarget(0.9), [0.9, 0.8, 0], 2),
        (BestF1(), [0.1, 0.1, 0], 4),
    ],
)
def test_select_threshold_from_curves_meets_objective_when_refit_moves_leaf_across_threshold(
    objective, refit_leaf_scores, expected_alerts
):
    is_positive = np.array([1, 1, 1, 0, 0, 0], bool)
    out_of_fold_curve = ThresholdCurve.from_scores(is_positive, np.repeat([0.9, 0.5, 0.0], 2))
    refit_curve = ThresholdCurve.from_scores(is_positive, np.repeat(refit_leaf_scores, 2))

    threshold = select_threshold_from_curves(objective, out_of_fold_curve, refit_curve)

    assert refit_curve.get_counts(threshold.value).alerts == expected_alerts


def test_fraud_study_selects_best_grid_candidate_and_respects_max_leaf_nodes():
    grid = {"max_depth": np.array([1, 7]), "min_samples_leaf": range(5, 6)}

    model = run_fraud_study(grid=grid, max_leaf_nodes=9).model

    assert model.metadata.learner["max_depth"] == 7
    assert model.tree.leaf_count == 9
    assert run_fraud_study(max_leaf_nodes=3).model.tree.leaf_count <= 3


def test_run_study_reproduces_model_from_stored_settings(tmp_path):
    study = run_fraud_study(amount="amount", recall=0.7, grid={"max_depth": [4, None]}, seed=3, out=tmp_path)
    settings = StudySettings.from_model(glasstree.load(tmp_path / "model.json"))

    repeated_study = run_study(TRANSACTIONS.to_pandas(), settings, n_jobs=1)

    assert serialize_model(repeated_study.model) == serialize_model(study.model)


def test_fraud_study_comparisons_use_same_split_and_do_not_change_model():
    data = TRANSACTIONS.with_columns(
        high_cardinality=(ROW_INDEX * 7 % 600).cast(str),
        infinite=pl.when(ROW_INDEX % 9 == 0).then(np.inf),
        always_missing=np.nan,
    )

    study = fraud_study(data, "fraud", compare_rebalancing=True)

    tuned_result, untuned_result, boosting_result = study.comparisons
    smote_study = run_fraud_study(data, rebalance="smote")
    assert serialize_model(study.model) == serialize_model(run_fraud_study(data).model)
    assert untuned_result.leaf_count > tuned_result.leaf_count
    assert untuned_result.difference.average_precision.high < 0
    assert boosting_result.ranking_metrics.roc_auc.value > 0.8
    assert study.rebalancing[3].ranking_metrics == smote_study.test.ranking_metrics
    tuned_average_precision = tuned_result.ranking_metrics.average_precision.value
    for result in (untuned_result, boosting_result, *study.rebalancing[1:]):
        expected_difference = result.ranking_metrics.average_precision.value - tuned_average_precision
        assert result.difference.average_precision.value == pytest.approx(expected_difference)


@pytest.mark.parametrize(
    ("replaced_columns", "options", "message"),
    [
        ({"fraud": 0}, {}, "All 12,000 rows have fraud = 0"),
        ({"fraud": ROW_INDEX % 3}, {}, r"3 classes.*0 \(4,000\)"),
        (
            {"fraud": ROW_INDEX % 4000 == 0},
            {"rebalance": "smote"},
            "3 of its 12,000 rows with fraud = True.*least 6",
        ),
        ({"fraud": ROW_INDEX > 11_900}, {}, r"training set \(the earliest rows\) has 0 of its 8,400"),
        ({"fraud": ROW_INDEX < 100}, {}, r"test set \(the latest rows\) has 0 of its 3,600"),
        ({"fraud": (ROW_INDEX < 9) | (ROW_INDEX > 11_900)}, {}, "9 training rows .* too close together"),
        ({"time": pl.when(ROW_INDEX != 41).then("time")}, {"time": "time"}, "'time' is empty at row 41"),
        (
            {"time": pl.when(ROW_INDEX != 41).then(ROW_INDEX.cast(str)).otherwise(pl.lit("noon"))},
            {"time": "time"},
            "noon.*row 41",
        ),
        ({"time": 5}, {"time": "time"}, "2 distinct times"),
        ({}, {"time": "channel"}, "needs a time"),
        ({}, {"amount": "channel"}, "needs a number"),
        ({}, {"amount": "amuont"}, "Did you mean 'amount'"),
        ({}, {"time": "fraud"}, "two roles"),
        ({}, {"positive": "yes"}, "no class 'yes'"),
        ({}, {"recall": 0.8, "alerts": 5}, "--recall .* and --alerts .* are mutually exclusive"),
        ({}, {"recall": 80}, "not 80"),
        ({}, {"review_cost": 1}, "requires the cost of a false negative"),
        ({}, {"alerts_per_day": 5, "ignore": "time"}, "needs a time"),
        ({}, {"rebalance": "smoat"}, "Did you mean 'smote'"),
        ({}, {"rebalance_ratio": 7}, "not 7"),
        ({}, {"recal": 0.8}, "Did you mean 'recall'"),
        ({}, {"grid": {"depth": [1]}}, "Did you mean 'max_depth'"),
        ({}, {"grid": {"max_depth": 3}}, "list of values"),
        ({}, {"grid": {"class_weight": ["balanced"]}}, "other than probabilities"),
        ({}, {"grid": {"max_depth": range(1, 999), "min_samples_leaf": range(1, 999)}}, "limit of 10,000"),
    ],
)
def test_fraud_study_raises_with_specific_message_when_input_is_invalid(replaced_columns, options, message):
    with pytest.raises(InputError, match=message):
        run_fraud_study(TRANSACTIONS.with_columns(**replaced_columns), **options)
