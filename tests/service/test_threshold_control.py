from itertools import count

import polars as pl
import pytest

from glasstree.service import threshold_control
from glasstree.service.file_import import score_rows
from glasstree.service.store.database import SECONDS_PER_HOUR
from glasstree.service.store.model_registry import register_model, roll_back_model
from glasstree.service.store.settings import update_settings
from glasstree.service.threshold_control import adjust_threshold
from tests.service.helpers import (
    HUGE_PAYMENT,
    LARGE_PAYMENT,
    ONLINE_PAYMENT,
    SECONDS_PER_DAY,
    SMALL_PAYMENT,
    assert_error,
    assert_ok,
    make_payment_model,
    post_outcomes,
    post_score,
    post_verdict,
    repeat_record,
    score_records,
)

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

PAGE_PATHS = ("/review", "/review/case", "/threshold", "/monitor", "/models")
# Of these 30 records, the first 1, 4, 10 and 30 score at least 0.9, 0.6, 0.2 and 0.01.
TRAFFIC_MIX = [HUGE_PAYMENT] + [ONLINE_PAYMENT] * 3 + [LARGE_PAYMENT] * 6 + [SMALL_PAYMENT] * 20

_id_counter = count()


def simulate_hours(client, store, clock, hour_count, mixes_per_hour=1):
    """Send ``TRAFFIC_MIX`` at a steady rate, and run the controller every hour.

    One mix an hour gives 24, 96, 240 and 720 alerts a day at the four scores. Returns the lowest score that
    alerts after each hour.
    """
    lowest_scores = []
    for _ in range(hour_count):
        for _ in range(mixes_per_hour):
            send_mixes(client, 1)
            clock.now += SECONDS_PER_HOUR / mixes_per_hour
        if mixes_per_hour == 0:
            clock.now += SECONDS_PER_HOUR
        adjust_threshold(store)
        lowest_scores.append(get_lowest_alert_score(client))
    return lowest_scores


def send_mixes(client, mix_count):
    score_records(client, {f"t{next(_id_counter)}": record for record in TRAFFIC_MIX * mix_count})


def set_budget(client, alerts_per_day):
    assert_ok(client.put("/v1/threshold", json={"alerts_per_day": alerts_per_day}))


def get_lowest_alert_score(client):
    threshold = get_threshold(client)
    return next((score for score in (0.01, 0.2, 0.6, 0.9) if score >= threshold), None)


def get_threshold_message(client):
    alarms = assert_ok(client.get("/v1/monitor"))["alarms"]
    return next((alarm["message"] for alarm in alarms if alarm["subject"] == "threshold"), None)


def simulate_day(client, clock, id_prefix, scale=1):
    """Score 10 rows at 0.9, 30 at 0.6, 60 at 0.2 and 200 at 0.01, then advance the clock almost a day."""
    score_records(client, repeat_record(f"{id_prefix}-huge", 10 * scale, HUGE_PAYMENT))
    score_records(client, repeat_record(f"{id_prefix}-online", 30 * scale, ONLINE_PAYMENT))
    score_records(client, repeat_record(f"{id_prefix}-large", 60 * scale, LARGE_PAYMENT))
    score_records(client, repeat_record(f"{id_prefix}-small", 200 * scale, SMALL_PAYMENT))
    clock.now += SECONDS_PER_DAY - 1


def get_preview(client, **request_body):
    return assert_ok(client.post("/v1/threshold/preview", json=request_body))


def get_threshold(client):
    return assert_ok(client.get("/v1/settings"))["threshold"]


def test_preview_threshold_counts_recent_alerts_without_changing_the_threshold(client, clock):
    simulate_day(client, clock, "a")

    preview = get_preview(client, threshold=0.2)

    assert preview["decisions"] == 300
    assert preview["current"]["alerts"] == 40
    assert preview["proposed"]["alerts"] == 100
    assert preview["proposed"]["alerts_per_day"] == pytest.approx(100, rel=1e-3)
    assert preview["proposed"]["recall"] is None
    assert get_threshold(client) == 0.5


def test_set_threshold_is_logged_and_applies_to_every_worker_immediately(store, create_client):
    first_client = create_client(store)
    second_client = create_client(store)
    for index, threshold in enumerate([0.1, 0.7, 0.15]):
        assert_ok(first_client.put("/v1/threshold?by=ana&why=sale", json={"threshold": threshold}))
        assert assert_ok(post_score(second_client, f"t{index}", LARGE_PAYMENT))["threshold"] == threshold

    audit_log = assert_ok(second_client.get("/v1/changes"))
    threshold_changes = [entry["moves"]["threshold"] for entry in audit_log]
    assert threshold_changes == [[0.7, 0.15], [0.1, 0.7], [0.5, 0.1], [None, 0.5]]
    assert audit_log[0]["who"] == "ana"
    assert audit_log[0]["why"] == "sale"


def test_threshold_and_settings_routes_reject_invalid_values(client):
    for body in ({}, {"threshold": 0.1, "recall_target": 0.5}, {"threshold": -1}, {"recall_target": 80}):
        assert_error(client.put("/v1/threshold", json=body), 422)
    assert "audit_rate" in assert_error(client.patch("/v1/settings", json={"audit_rate": 5}), 422)


def test_adjust_threshold_meets_the_alert_budget_with_tied_scores_and_a_surge(client, store, clock):
    settings = assert_ok(client.put("/v1/threshold", json={"alerts_per_day": 110}))
    assert settings["threshold"] == 0.5  # Unchanged, because there is no traffic yet.

    simulate_day(client, clock, "a")
    adjust_threshold(store)
    assert 0.01 < get_threshold(client) <= 0.2  # 100 alerts.

    clock.now += 2
    simulate_day(client, clock, "b", scale=3)
    adjust_threshold(store)
    adjust_threshold(store)  # Must not add a second audit log entry.
    assert 0.6 < get_threshold(client) <= 0.9  # 30 alerts; including the next score would give 120.
    audit_log = assert_ok(client.get("/v1/changes"))
    assert len(audit_log) == 4
    assert audit_log[0]["who"] == "glasstree"
    assert "110 alerts a day" in audit_log[0]["why"]

    assert_ok(client.put("/v1/threshold", json={"threshold": 0.05}))  # A fixed threshold clears the budget.
    adjust_threshold(store)
    assert get_threshold(client) == 0.05


def test_adjust_threshold_applies_a_recall_target_only_once_recall_is_known(client, store, clock):
    simulate_day(client, clock, "a")
    positive_ids = [
        *repeat_record("a-huge", 9, HUGE_PAYMENT),
        *repeat_record("a-online", 21, ONLINE_PAYMENT),
        *repeat_record("a-large", 15, LARGE_PAYMENT),
        *repeat_record("a-small", 5, SMALL_PAYMENT),
    ]
    post_outcomes(client, positive_ids)
    assert_ok(client.put("/v1/threshold", json={"recall_target": 0.85}))
    adjust_threshold(store)
    assert get_threshold(client) == 0.5
    assert "Unchanged" in get_preview(client, recall_target=0.85)["note"]

    assert_ok(client.patch("/v1/settings", json={"outcome_days": 1}))
    clock.now += 3600
    preview = get_preview(client, recall_target=0.85)
    assert preview["current"]["recall"] == 0.6
    assert preview["proposed"]["recall"] == 0.9
    adjust_threshold(store)
    assert 0.01 < get_threshold(client) <= 0.2


def test_preview_threshold_weights_audited_positives_to_represent_unlabeled_rows(client):
    assert_ok(client.patch("/v1/settings", json={"audit_rate": 0.5}))
    alerts = repeat_record("alert", 100, HUGE_PAYMENT)
    score_records(client, alerts | repeat_record("pass", 100, LARGE_PAYMENT))
    post_outcomes(client, alerts)
    for decision in assert_ok(client.get("/v1/reviews?queue=audit&limit=1000"))["cases"]:
        assert_ok(post_verdict(client, decision["id"], True))

    assert get_preview(client, threshold=0.5)["proposed"]["recall"] == pytest.approx(0.5)


def test_adjust_threshold_ignores_an_imported_file_and_reports_the_budget_as_not_in_force(
    client, store, clock
):
    records = TRAFFIC_MIX * 100
    score_rows(store, [f"row{index}" for index in range(len(records))], pl.DataFrame(records))
    set_budget(client, 50)

    assert simulate_hours(client, store, clock, 2, mixes_per_hour=0) == [0.6, 0.6]
    assert "not in force yet" in client.get("/review").text
    preview = get_preview(client, threshold=0.2)["proposed"]
    assert (preview["alerts"], preview["alerts_per_day"]) == (1000, None)

    simulate_day(client, clock, "live")
    assert get_preview(client, threshold=0.2)["proposed"]["alerts_per_day"] == pytest.approx(100)


@sqlite_only
def test_adjust_threshold_extrapolates_a_sustained_rate_but_not_a_burst(client, store, clock):
    set_budget(client, 200)
    send_mixes(client, 40)  # 160 alerts, which would be 3,840 a day at this speed.

    assert simulate_hours(client, store, clock, 1, mixes_per_hour=0) == [0.6]
    assert "not yet fully in force" in get_threshold_message(client)

    clock.now += 8 * SECONDS_PER_DAY
    assert simulate_hours(client, store, clock, 2, mixes_per_hour=6)[-1] == 0.9  # 144 a day, instead of 576.


@sqlite_only
def test_adjust_threshold_keeps_the_highest_score_alerting_when_it_exceeds_the_budget(client, store, clock):
    set_budget(client, 5)
    simulate_day(client, clock, "a")

    adjust_threshold(store)

    assert get_lowest_alert_score(client) == 0.9
    assert "cannot be met" in get_threshold_message(client)


@sqlite_only
def test_adjust_threshold_keeps_the_model_threshold_when_all_traffic_has_a_low_score(client, store, clock):
    set_budget(client, 5)
    score_records(client, repeat_record("small", 200, SMALL_PAYMENT))
    clock.now += SECONDS_PER_DAY - 1

    adjust_threshold(store)

    assert get_threshold(client) == 0.5


@sqlite_only
def test_check_threshold_warns_when_tied_scores_leave_most_of_the_budget_unused(client, store, clock):
    set_budget(client, 100)
    score_records(client, {"huge": HUGE_PAYMENT} | repeat_record("online", 200, ONLINE_PAYMENT))
    clock.now += SECONDS_PER_DAY - 1

    adjust_threshold(store)

    assert get_lowest_alert_score(client) == 0.9
    assert "Less than 10% of the budget" in get_threshold_message(client)


@sqlite_only
def test_adjust_threshold_is_not_lowered_by_quiet_nights(client, store, clock):
    """A day has 8 hours of one mix and 16 hours of two: 160 alerts at 0.6, and 400 at 0.2."""
    set_budget(client, 300)
    lowest_scores = []
    for _ in range(2):
        lowest_scores += simulate_hours(client, store, clock, 8, mixes_per_hour=1)
        lowest_scores += simulate_hours(client, store, clock, 16, mixes_per_hour=2)

    assert set(lowest_scores) == {0.6}
    assert get_threshold_message(client) is None


@sqlite_only
def test_adjust_threshold_recovers_one_day_after_a_burst(client, store, clock):
    set_budget(client, 110)
    for day in range(4):
        simulate_day(client, clock, f"before{day}")
        clock.now += 1
    simulate_day(client, clock, "burst", scale=8)
    adjust_threshold(store)
    assert get_lowest_alert_score(client) == 0.9

    clock.now += 1
    simulate_day(client, clock, "after")
    adjust_threshold(store)

    assert get_lowest_alert_score(client) == 0.2


@sqlite_only
@pytest.mark.parametrize("outage_days", [1, 3, 6, 30])
def test_adjust_threshold_keeps_the_threshold_across_an_outage_and_a_restart(
    client, store, clock, open_store, create_client, outage_days
):
    set_budget(client, 200)
    simulate_hours(client, store, clock, 48)
    clock.now += outage_days * SECONDS_PER_DAY
    restarted_store = open_store(store.database_url, clock=clock)

    lowest_scores = simulate_hours(create_client(restarted_store), restarted_store, clock, 6)

    assert set(lowest_scores) == {0.6}


@sqlite_only
def test_adjust_threshold_counts_the_traffic_of_other_versions_after_a_rollback(client, store, clock):
    set_budget(client, 50)
    simulate_day(client, clock, "first")
    register_model(store, make_payment_model(amount_threshold=50.0), "second", "test")
    for day in range(4):
        clock.now += 1
        simulate_day(client, clock, f"second{day}", scale=2)
    roll_back_model(store, "test")

    adjust_threshold(store)

    assert get_lowest_alert_score(client) == 0.9  # 20 alerts a day; the next score would give 80.


@sqlite_only
def test_adjust_threshold_resets_an_unreachable_threshold_without_traffic(client, store):
    update_settings(store, "test", threshold=2.0, alerts_per_day=200)

    adjust_threshold(store)

    assert get_threshold(client) == 0.5


@sqlite_only
def test_adjust_threshold_does_not_overwrite_a_concurrent_change(client, store, clock, monkeypatch):
    set_budget(client, 110)
    simulate_day(client, clock, "a")
    begin_transaction = threshold_control.begin_settings_transaction

    def promote_and_begin_transaction(*arguments):
        register_model(store, make_payment_model(threshold=0.7), "second", "test")
        return begin_transaction(*arguments)

    monkeypatch.setattr(threshold_control, "begin_settings_transaction", promote_and_begin_transaction)
    adjust_threshold(store)

    assert get_threshold(client) == 0.7


@sqlite_only
@pytest.mark.parametrize(
    ("request_body", "expected_text", "expected_severity"),
    [
        ({"threshold": 0.95}, "No transaction can raise an alert", 2),
        ({"recall_target": 0.8}, "recall target of 80% is not in force yet", 1),
    ],
)
def test_check_threshold_result_appears_at_once_on_every_page_of_another_worker(
    client, store, create_client, request_body, expected_text, expected_severity
):
    other_client = create_client(store)
    assert_ok(post_score(client, "case", HUGE_PAYMENT))
    assert expected_text not in other_client.get("/review").text

    assert_ok(client.put("/v1/threshold", json=request_body))

    assert [path for path in PAGE_PATHS if expected_text not in other_client.get(path).text] == []
    assert f'glasstree_alarm{{subject="threshold"}} {expected_severity}.0' in client.get("/metrics").text
    assert_ok(client.put("/v1/threshold", json={"threshold": 0.9}))
    assert expected_text not in other_client.get("/review").text
