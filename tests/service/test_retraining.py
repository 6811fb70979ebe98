"""Labels, the train and test split, the model comparison, promotion and the schedule."""

from datetime import UTC, datetime

import msgspec
import numpy as np
import polars as pl
import pytest

from glasstree.errors import InputError
from glasstree.model.metadata import Edit
from glasstree.service.file_import import score_rows
from glasstree.service.monitoring.counts import DailyCounts
from glasstree.service.retraining.comparison import diff_alert_rules, split_by_time
from glasstree.service.retraining.dataset import load_retraining_dataset
from glasstree.service.retraining.run import retrain_model
from glasstree.service.retraining.schedule import (
    claim_due_retraining,
    compute_next_run_time,
    run_scheduled_retraining,
    set_schedule,
)
from glasstree.service.retraining.summary import format_retraining, format_rule_changes
from glasstree.service.store.model_registry import read_champion, read_model, register_model, roll_back_model
from glasstree.service.store.reviews import list_pending_reviews, record_verdict
from glasstree.service.store.settings import RetrainingSchedule, load_settings, update_settings
from tests.service.helpers import (
    HUGE_PAYMENT,
    ONLINE_PAYMENT,
    SECONDS_PER_DAY,
    SMALL_PAYMENT,
    assert_ok,
    make_payment_model,
    post_outcomes,
    post_score,
    post_verdict,
    repeat_record,
    score_records,
)
from tests.service.traffic import APP_PAYMENT, ROWS_PER_DAY, simulate_labeled_traffic


def load_stored_dataset(store):
    with store.open_connection() as connection:
        settings, champion = read_champion(connection)
        daily_counts = DailyCounts(connection, settings, store.clock())
        dataset, _ = load_retraining_dataset(
            daily_counts, champion, max_age_days=None, original_data_path=None
        )
    return dataset


def load_model(store, version):
    with store.open_connection() as connection:
        return read_model(connection, version)


def test_retrain_model_promotes_better_challenger_until_rolled_back(client, store, clock):
    simulate_labeled_traffic(client, clock)

    result = retrain_model(store, "ana")

    comparison = result.comparison
    assert result.is_promoted
    assert (comparison.training_row_count, comparison.test_row_count) == (6 * ROWS_PER_DAY, 2 * ROWS_PER_DAY)
    assert (comparison.champion.recall, comparison.challenger.recall) == (0.4, 1.0)
    _, improvement_low, _ = comparison.improvement
    assert improvement_low > 0
    assert any("app" in rule for rule in result.rule_changes.added)
    assert len(result.rule_changes.removed) == 2

    response = assert_ok(post_score(client, "after-promotion", APP_PAYMENT))
    assert (response["model_version"], response["action"]) == (2, "review")
    assert assert_ok(client.get("/v1/retrainings")) == [msgspec.json.decode(msgspec.json.encode(result))]
    assert "Version 2 replaced version 1" in client.get("/models").text
    assert not retrain_model(store, "ana").is_promoted  # There are no new labels.

    roll_back_model(store, "ana")
    assert assert_ok(post_score(client, "after-rollback", APP_PAYMENT))["action"] == "pass"


def test_retrain_model_never_promotes_over_an_edited_champion(empty_store, create_client, clock):
    edited_model = make_payment_model().replace_metadata(edits=(Edit("prune_node", "2"),))
    register_model(empty_store, edited_model, "edited.json", "test")
    simulate_labeled_traffic(create_client(empty_store), clock)

    result = retrain_model(empty_store, "ana")

    assert "is significantly better. Version 1 stays, because it has manual edits" in result.summary
    assert load_settings(empty_store).model_version == 1


def test_retrain_model_stores_but_does_not_promote_challenger_that_is_no_better(client, store, clock):
    simulate_labeled_traffic(client, clock, is_app_fraud=False)

    result = retrain_model(store, "ana")

    assert not result.is_promoted
    assert "is not significantly better" in result.summary
    models = assert_ok(client.get("/v1/models"))
    assert [(model["version"], model["is_champion"]) for model in models] == [(2, False), (1, True)]


def test_retrain_model_trains_same_challenger_when_test_labels_change(client, store, clock):
    simulate_labeled_traffic(client, clock)
    first = retrain_model(store, "ana", promote=False).comparison

    post_outcomes(client, repeat_record("day7-ok", 100, SMALL_PAYMENT))
    second = retrain_model(store, "ana", promote=False).comparison

    assert first.challenger.version == second.challenger.version == 2  # Identical files share a version.
    assert second.test_positive_count == 150
    assert load_settings(store).model_version == 1


def test_split_by_time_excludes_champion_training_rows_from_test(client, store, clock):
    simulate_labeled_traffic(client, clock)
    dataset = load_stored_dataset(store)
    second_last_time, last_time = np.unique(dataset.scored_at)[-2:]

    train, test = split_by_time(
        dataset, trained_through=second_last_time, max_test_seconds=7 * SECONDS_PER_DAY
    )

    assert test.row_count == ROWS_PER_DAY
    assert train.scored_at.max() == second_last_time < test.scored_at.min()
    with pytest.raises(InputError, match="champion was not trained on"):
        split_by_time(dataset, trained_through=last_time, max_test_seconds=7 * SECONDS_PER_DAY)


def test_load_retraining_dataset_counts_unlabeled_rows_as_negative_only_after_label_delay(
    client, store, clock
):
    simulate_labeled_traffic(client, clock)

    assert_ok(client.patch("/v1/settings", json={"outcome_days": None}))
    with pytest.raises(InputError, match=r"(?s)Found 0 positives.*Left out 200 labeled decisions.*over 1%"):
        retrain_model(store, "ana")

    assert_ok(client.patch("/v1/settings", json={"outcome_days": 4}))
    assert load_stored_dataset(store).row_count == 5 * ROWS_PER_DAY


def test_load_retraining_dataset_weights_reviewed_rows_to_represent_their_stratum(client, store):
    assert_ok(client.patch("/v1/settings", json={"audit_rate": 0.1}))
    score_records(
        client,
        repeat_record("small", 500, SMALL_PAYMENT)
        | repeat_record("huge", 12, HUGE_PAYMENT)
        | repeat_record("online", 10, ONLINE_PAYMENT),
    )
    post_outcomes(client, ["small0", "small1", "huge0", "huge1", "online0"])
    audit_cases = assert_ok(client.get("/v1/reviews?queue=audit&limit=1000"))["cases"]
    for decision_id in [*(case["id"] for case in audit_cases), "huge2", "huge3"]:
        assert_ok(post_verdict(client, decision_id, False))

    dataset = load_stored_dataset(store)

    def sum_total_and_positive_weights(payment):
        weights = dataset.weights * (dataset.table.columns[0] == payment["amount"])
        return weights.sum(), weights[dataset.is_positive].sum()

    assert sum_total_and_positive_weights(SMALL_PAYMENT) == pytest.approx((500, 2))
    assert sum_total_and_positive_weights(HUGE_PAYMENT) == pytest.approx((12, 2))
    # No "online" alert was reviewed. Its one chargeback must not make the whole stratum look positive.
    assert sum_total_and_positive_weights(ONLINE_PAYMENT) == pytest.approx((0, 0))
    with pytest.raises(InputError, match="Left out 1 labeled alert,"):
        retrain_model(store, "ana")


def test_retrain_model_adds_original_table_to_training_rows_only(client, store, clock, tmp_path):
    simulate_labeled_traffic(client, clock, day_count=1)
    with pytest.raises(InputError, match="--data"):
        retrain_model(store, "ana")
    path = tmp_path / "original.csv"
    path.write_text("Channel;amount;label\n" + "kiosk;5;fraud\nshop;20;ok\nshop;;ok\n" * 30)

    comparison = retrain_model(store, "ana", path).comparison

    assert (comparison.training_row_count, comparison.test_row_count) == (90, ROWS_PER_DAY)
    assert load_model(store, 2).predict_one({"amount": 5, "channel": "kiosk"}) == "fraud"


def test_retrain_model_rejects_original_table_with_unlabeled_row(store, tmp_path):
    path = tmp_path / "original.csv"
    path.write_text("channel,amount,label\nshop,20,ok\nshop,5,\n")

    with pytest.raises(InputError, match="line 3"):
        retrain_model(store, "ana", path)


def test_retrain_model_keeps_alert_rate_of_manual_threshold(client, store, clock):
    simulate_labeled_traffic(client, clock)
    assert_ok(client.put("/v1/threshold", json={"threshold": 0.8}))

    comparison = retrain_model(store, "ana").comparison

    assert comparison.challenger.alert_rate <= comparison.champion.alert_rate == 10 / ROWS_PER_DAY


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_retrain_model_does_not_derive_a_daily_budget_from_an_imported_file(client, store, clock):
    records = ([HUGE_PAYMENT] * 5 + [SMALL_PAYMENT] * 45) * 20
    transaction_ids = [f"row{index}" for index in range(len(records))]
    for start in range(0, len(records), 250):
        score_rows(store, transaction_ids[start : start + 250], pl.DataFrame(records[start : start + 250]))
        clock.now += 1
    post_outcomes(client, transaction_ids, positive=False)
    post_outcomes(client, [f"row{index}" for index, record in enumerate(records) if record is HUGE_PAYMENT])
    update_settings(store, "test", alerts_per_day=20)

    comparison = retrain_model(store, "ana").comparison

    assert comparison.challenger.alert_rate == comparison.champion.alert_rate == 0.1


def test_retrain_model_uses_study_settings_and_needs_only_verdicts(store, create_client, clock):
    champion = make_payment_model(study_settings={"target": "label", "max_leaves": 2, "threshold": 0.25})
    register_model(store, champion, "small", "test")
    client = create_client(store)
    assert_ok(client.patch("/v1/settings", json={"audit_rate": 0.25}))
    for day in range(4):
        score_records(
            client,
            repeat_record(f"day{day}-fraud", 60, HUGE_PAYMENT)
            | repeat_record(f"day{day}-app", 200, APP_PAYMENT)
            | repeat_record(f"day{day}-ok", 340, SMALL_PAYMENT),
        )
        clock.now += SECONDS_PER_DAY
    for queue in ("alert", "audit"):
        for decision in list_pending_reviews(store, queue, "score", 1000):
            record_verdict(store, decision.id, "ok" not in decision.id, "ana")

    result = retrain_model(store, "ana")

    challenger = load_model(store, 3)
    assert result.is_promoted
    assert (challenger.tree.leaf_count, challenger.decision.threshold) == (2, 0.25)
    # Each day has 600 decisions. The added alerts are app payments, of which only a quarter are audited.
    comparison = result.comparison
    decision_count, positive_count = comparison.weighted_test_counts
    [(added_alerts, added_positives)] = result.rule_changes.changed_alerts.values()
    assert comparison.test_row_count < decision_count
    assert decision_count % 600 == 0
    alert_rate_change = comparison.challenger.alert_rate - comparison.champion.alert_rate
    recall_change = comparison.challenger.recall - comparison.champion.recall
    assert added_alerts == pytest.approx(alert_rate_change * decision_count, abs=1)
    assert added_positives == pytest.approx(recall_change * positive_count, abs=1)
    for text in (format_retraining(result), client.get("/models").text):
        assert f"weighted, to represent {decision_count:,} decisions" in text
    # Online payments are 30% of the labeled rows, but 10% of the traffic.
    distribution = challenger.metadata.distributions["channel"]
    assert list(distribution.fractions)[list(distribution.levels).index("online")] == pytest.approx(
        0.1, abs=0.02
    )


def test_diff_alert_rules_classifies_rules_and_counts_changed_alerts(client, store):
    old_model = make_payment_model(amount_threshold=100.0)
    new_model = make_payment_model(amount_threshold=50.0)
    records = (
        repeat_record("between", 5, ONLINE_PAYMENT | {"amount": 70})
        | repeat_record("both", 4, ONLINE_PAYMENT)
        | repeat_record("neither", 3, SMALL_PAYMENT)
    )
    score_records(client, records)
    post_outcomes(client, records, positive=False)
    post_outcomes(client, ["between0", "between1", "both0"])
    dataset = load_stored_dataset(store)

    changes = diff_alert_rules(old_model, 0.5, new_model, 0.5, dataset)
    reverse_changes = diff_alert_rules(new_model, 0.5, old_model, 0.5, dataset)

    [added_rule] = changes.added
    [removed_rule] = changes.removed
    assert "50 < amount" in added_rule
    assert "100 < amount" in removed_rule
    assert list(changes.kept.values()) == [(0.9, 0.9)]
    assert changes.changed_alerts == {added_rule: (5, 2)}
    assert "adds 5 alerts (2 positive) and drops 0 alerts" in format_rule_changes(changes)
    assert "adds 0 alerts and drops 5 alerts (2 positive)" in format_rule_changes(reverse_changes)


def test_compute_next_run_time_returns_next_monday_or_first_of_month():
    friday = datetime(2027, 1, 15, 8, tzinfo=UTC)
    monday = datetime(2027, 1, 18, 3, tzinfo=UTC)

    assert compute_next_run_time("weekly", friday) == monday
    assert compute_next_run_time("weekly", monday).day == 25
    assert compute_next_run_time("monthly", friday) == datetime(2027, 2, 1, 3, tzinfo=UTC)


def test_scheduled_retraining_is_claimed_once_and_records_failure(client, store, clock):
    set_schedule(store, "ana", RetrainingSchedule(frequency="weekly"))
    assert claim_due_retraining(store) is None

    clock.now += 3 * SECONDS_PER_DAY
    schedule = claim_due_retraining(store)
    assert schedule is not None
    assert claim_due_retraining(store) is None

    clock.now += 7 * 3600  # The lease has expired, as if the worker that held it had died.
    assert claim_due_retraining(store) == schedule
    run_scheduled_retraining(store, schedule)
    assert "No challenger was trained" in client.get("/models").text
    assert load_settings(store).next_retraining_at.day == 25

    simulate_labeled_traffic(client, clock)
    assert run_scheduled_retraining(store, claim_due_retraining(store)).is_promoted

    set_schedule(store, "ana", None)
    clock.now += 30 * SECONDS_PER_DAY
    assert claim_due_retraining(store) is None
