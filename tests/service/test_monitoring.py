import math
import random

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy.stats import binomtest

from glasstree.service.monitoring.counts import LabelCounts
from glasstree.service.monitoring.estimates import estimate_precision, estimate_recall
from glasstree.service.store.model_registry import register_model, roll_back_model
from glasstree.service.store.reviews import record_verdict
from tests.service.helpers import (
    HUGE_PAYMENT,
    LARGE_PAYMENT,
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


def get_status(client, **query):
    return assert_ok(client.get("/v1/monitor", params=query))


def get_metrics(client):
    """Return each Prometheus sample's value, keyed by a tuple of its name and label values."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def patch_settings(client, **values):
    assert_ok(client.patch("/v1/settings", json=values))


def make_training_like_records(id_prefix):
    """Return 1,000 records with the same leaf and column distributions as the model's training data."""
    records = [SMALL_PAYMENT] * 800 + [LARGE_PAYMENT] * 160 + [ONLINE_PAYMENT] * 30 + [HUGE_PAYMENT] * 10
    return {f"{id_prefix}{index}": record for index, record in enumerate(records)}


def test_monitor_reports_unknown_recall_when_only_alerts_are_reviewed(client):
    patch_settings(client, audit_rate=0)
    score_records(
        client, repeat_record("alert", 40, HUGE_PAYMENT) | repeat_record("pass", 500, SMALL_PAYMENT)
    )
    for index in range(40):
        assert_ok(post_verdict(client, f"alert{index}", positive=index < 30))
    post_outcomes(client, ["pass0"])  # One chargeback gives no information on the other 499.

    status = get_status(client)

    assert status["decisions"] == 540
    assert status["alerts"] == 40
    assert status["precision"]["value"] == 0.75
    assert status["recall"]["value"] is None
    assert math.isnan(get_metrics(client)["glasstree_recall", "estimate"])
    assert "unknown" in client.get("/monitor").text


def test_monitor_reports_recall_and_an_alarm_once_the_label_delay_has_passed(client, clock):
    patch_settings(client, outcome_days=10, recall_floor=0.5)
    score_records(client, repeat_record("alert", 40, HUGE_PAYMENT))
    score_records(client, repeat_record("pass", 1000, SMALL_PAYMENT))
    post_outcomes(client, repeat_record("alert", 20, HUGE_PAYMENT))
    clock.now += 9.5 * SECONDS_PER_DAY
    post_outcomes(client, repeat_record("pass", 60, SMALL_PAYMENT))
    assert get_status(client)["recall"]["value"] is None

    clock.now += SECONDS_PER_DAY
    status = get_status(client)
    expected_interval = binomtest(20, 80).proportion_ci()
    assert status["recall"]["value"] == 0.25
    assert (status["recall"]["low"], status["recall"]["high"]) == pytest.approx(expected_interval, abs=0.01)
    assert [(alarm["subject"], alarm["level"]) for alarm in status["alarms"]] == [("recall", "alarm")]
    assert "below its floor of 50%" in client.get("/review").text
    assert get_metrics(client)["glasstree_alarm", "recall"] == 2

    for min_recall, expected_levels in ((0.3, ["warning"]), (0.2, [])):
        patch_settings(client, recall_floor=min_recall)
        assert [alarm["level"] for alarm in get_status(client)["alarms"]] == expected_levels


def test_monitor_downgrades_an_alarm_to_a_warning_after_the_model_is_replaced(client, store, clock):
    patch_settings(client, outcome_days=10, recall_floor=0.5)
    score_records(client, repeat_record("pass", 100, SMALL_PAYMENT))
    post_outcomes(client, repeat_record("pass", 60, SMALL_PAYMENT))
    clock.now += 11 * SECONDS_PER_DAY
    assert get_status(client)["alarms"][0]["level"] == "alarm"

    register_model(store, make_payment_model(amount_threshold=10.0), "second", "test")

    [alarm] = get_status(client)["alarms"]
    assert alarm["level"] == "warning"
    assert "changed since" in alarm["message"]


def test_monitor_raises_an_alarm_from_the_upper_bound_when_recall_is_unknown(client):
    alerts = repeat_record("alert", 40, HUGE_PAYMENT)
    score_records(client, alerts | repeat_record("pass", 3000, SMALL_PAYMENT))
    post_outcomes(client, [*alerts, *repeat_record("pass", 50, SMALL_PAYMENT)])
    patch_settings(client, recall_floor=0.9)

    status = get_status(client)

    assert status["recall"]["value"] is None
    assert "at most 5" in status["alarms"][0]["message"]


def test_monitor_estimates_false_negatives_from_audit_verdicts(client, monkeypatch):
    monkeypatch.setattr("glasstree.service.scoring.scorer.random", random.Random(0).random)
    patch_settings(client, audit_rate=0.1)
    alerts = repeat_record("alert", 200, HUGE_PAYMENT)
    score_records(client, alerts | repeat_record("pass", 1000, SMALL_PAYMENT))
    post_outcomes(client, alerts)
    audited_decisions = assert_ok(client.get("/v1/reviews?queue=audit&limit=1000"))["cases"]
    audited_ids = [decision["id"] for decision in audited_decisions]
    # Every fifth passed row is positive: 200 false negatives, so the true recall is 0.5.
    verdicts = [int(decision_id.removeprefix("pass")) % 5 == 0 for decision_id in audited_ids]
    for decision_id, positive in zip(audited_ids, verdicts, strict=True):
        assert_ok(post_verdict(client, decision_id, positive))

    recall = get_status(client)["recall"]

    assert recall["value"] == pytest.approx(200 / (200 + 1000 * np.mean(verdicts)))
    assert 0.3 < recall["low"] < 0.5 < recall["high"] < 0.7


def test_monitor_does_not_overestimate_recall_when_recent_days_are_partly_labeled(client, store, clock):
    """Each day has 50 true positives and 50 false negatives, whose outcomes arrive after two days."""
    patch_settings(client, audit_rate=1, outcome_days=2)
    reviewed_counts = [50, 25, 0]  # The audit has a growing backlog.
    for day, reviewed_count in enumerate(reviewed_counts):
        if day > 0:
            clock.now += SECONDS_PER_DAY
        true_positives = repeat_record(f"{day}tp", 50, HUGE_PAYMENT)
        false_negatives = repeat_record(f"{day}fn", 50, SMALL_PAYMENT)
        true_negatives = repeat_record(f"{day}tn", 50, SMALL_PAYMENT)
        score_records(client, true_positives | false_negatives | true_negatives)
        post_outcomes(client, true_positives)
        for index in range(reviewed_count):
            record_verdict(store, f"{day}fn{index}", True, "ana")
            record_verdict(store, f"{day}tn{index}", False, "ana")
        clock.now += 1
    post_outcomes(client, repeat_record("0fn", 50, SMALL_PAYMENT))

    recall = get_status(client)["recall"]

    assert recall["low"] < recall["value"] <= 0.5 < recall["high"]


@pytest.mark.parametrize(("audit_rate", "report_rate"), [(0.01, 0.0), (0.05, 0.0), (0.02, 0.6)])
def test_estimate_recall_has_95_percent_coverage_and_low_bias(audit_rate, report_rate):
    """``report_rate`` is the fraction of false negatives with an outcome, which must not count twice."""
    rng = np.random.default_rng(1)
    passed_count = 50_000
    covered_count = 0
    errors = []
    for _ in range(200):
        true_positives = rng.binomial(2000, 0.3)
        is_positive = rng.random(passed_count) < 0.012
        is_reported = is_positive & (rng.random(passed_count) < report_rate)
        is_audited = ~is_reported & (rng.random(passed_count) < audit_rate)
        audit_count = is_audited.sum()
        audit_positive_count = (is_audited & is_positive).sum()
        counts = LabelCounts(
            true_positives=true_positives,
            false_negatives=is_reported.sum() + audit_positive_count,
            unlabeled_passed_count=passed_count - is_reported.sum() - audit_count,
            audit_count=audit_count,
            audit_weight_sum=audit_count,
            audit_squared_weight_sum=audit_count,
            audit_positive_weight_sum=audit_positive_count,
        )

        estimate = estimate_recall(counts)

        true_recall = true_positives / (true_positives + is_positive.sum())
        covered_count += estimate.low <= true_recall <= estimate.high
        if estimate.value is not None:
            errors.append(estimate.value - true_recall)
    assert covered_count >= 188
    assert len(errors) > 150
    assert abs(np.mean(errors)) < 0.03


def test_estimate_recall_bounds_allow_unlabeled_alerts_to_be_all_negative_or_all_positive():
    counts = LabelCounts(
        alert_count=1500, true_positives=1000, unlabeled_alert_count=500, false_negatives=1000
    )
    estimate = estimate_recall(counts)
    assert estimate.low < 1000 / 2000
    assert estimate.high > 1500 / 2500


def test_estimate_precision_is_unknown_without_labeled_alerts():
    assert estimate_precision(LabelCounts(alert_count=5, unlabeled_alert_count=5)).value is None


def test_measure_drift_is_zero_for_training_like_traffic_and_names_a_shifted_column(client, clock):
    assert get_status(client)["drift"] == {"rows": 0, "leaves": None, "columns": None}

    score_records(client, make_training_like_records("a"))
    status = get_status(client)
    assert [drift["psi"] for drift in (status["drift"]["leaves"], *status["drift"]["columns"])] == [0, 0, 0]
    assert status["alarms"] == []

    clock.now += 8 * SECONDS_PER_DAY
    shifted_records = {
        transaction_id: record | {"channel": "app"}
        for transaction_id, record in make_training_like_records("b").items()
    }
    score_records(client, shifted_records)
    status = get_status(client)
    channel_drift, amount_drift = status["drift"]["columns"]
    assert channel_drift["name"] == "channel"
    assert channel_drift["part"] == "other categories"
    assert channel_drift["observed"] == 1
    assert channel_drift["psi"] > 1
    assert amount_drift["psi"] == 0
    assert "channel" in status["alarms"][0]["message"]
    psi_history = [point["psi"] for point in get_status(client, days=30)["history"]]
    assert psi_history == [0, *[None] * 7, max(channel_drift["psi"], status["drift"]["leaves"]["psi"])]


def test_measure_drift_matches_the_psi_formula_and_omits_columns_without_distributions(client, store):
    register_model(store, make_payment_model(distributions={}), "no distributions", "test")
    score_records(
        client,
        repeat_record("a", 1000, SMALL_PAYMENT)
        | repeat_record("b", 1000, LARGE_PAYMENT)
        | repeat_record("c", 500, ONLINE_PAYMENT)
        | repeat_record("d", 500, HUGE_PAYMENT),
    )
    training_fractions = np.array([0.8, 0.16, 0.03, 0.01])
    traffic_fractions = np.array([2, 2, 1, 1]) / 6
    expected_psi = (traffic_fractions - training_fractions) @ np.log(traffic_fractions / training_fractions)

    drift = get_status(client)["drift"]

    assert drift["leaves"]["psi"] == pytest.approx(expected_psi, rel=0.01)
    assert drift["columns"] is None
    assert "no training distributions" in client.get("/monitor").text


def test_history_and_metrics_include_the_requests_of_every_worker(store, create_client, clock):
    first_client = create_client(store)
    second_client = create_client(store)
    score_records(first_client, repeat_record("a", 30, SMALL_PAYMENT))
    get_metrics(first_client)  # Saves the first worker's latency counts.
    clock.now += 2 * SECONDS_PER_DAY + 60
    assert_ok(post_score(second_client, "b", HUGE_PAYMENT))
    post_score(second_client, "c", {})

    daily_history = get_status(second_client, days=7)["history"]
    assert [(point["decisions"], point["alerts"]) for point in daily_history] == [(30, 0), (0, 0), (1, 1)]
    hourly_history = get_status(second_client, days=1)["history"]
    assert [point["decisions"] for point in hourly_history] == [0] * 23 + [1]
    metrics = get_metrics(first_client)
    assert metrics["glasstree_score_requests_total", "200"] == 2
    assert metrics["glasstree_score_seconds_count",] == 2
    assert metrics["glasstree_score_requests_total", "422"] == 1
    assert metrics["glasstree_window_decisions",] == 31
    assert metrics["glasstree_alert_rate",] == 1 / 31


def test_monitor_latency_includes_the_partial_first_hour_of_the_window(client, clock):
    clock.now += 45 * 60
    assert_ok(post_score(client, "a", SMALL_PAYMENT))
    get_status(client)  # Saves the latency counts.
    clock.now += 7 * SECONDS_PER_DAY - 15 * 60

    status = get_status(client, days=7)

    assert status["decisions"] == 1
    assert status["p99_seconds"] is not None
    assert status["history"][0]["p99_seconds"] == status["p99_seconds"]


def test_monitor_keeps_one_period_for_an_alarm_that_has_cleared(client, store, create_client, clock):
    patch_settings(client, precision_floor=0.5, recall_floor=0)
    alerts = repeat_record("alert", 40, HUGE_PAYMENT)
    score_records(client, alerts)
    post_outcomes(client, alerts, positive=False)
    get_status(client)
    clock.now += 3600
    [active_period] = get_status(create_client(store))["alarm_history"]
    clock.now += 8 * SECONDS_PER_DAY

    status = get_status(client, days=30)

    assert status["alarms"] == []
    assert active_period["until"] is None
    [period] = status["alarm_history"]
    assert (period["subject"], period["level"], period["model_version"]) == ("precision", "alarm", 1)
    assert (period["since"], period["until"]) == ("2027-01-15T08:00:00Z", "2027-01-23T09:00:00Z")
    assert period["message"] in client.get("/monitor").text
    clock.now += 3 * SECONDS_PER_DAY
    assert get_status(client, days=2)["alarm_history"] == []


def test_monitor_reports_the_version_behind_each_figure_and_the_settings_of_each_period(client, store, clock):
    def score_and_label(id_prefix):
        records = repeat_record(id_prefix, 30, ONLINE_PAYMENT)
        score_records(client, records)
        post_outcomes(client, records)

    patch_settings(client, window_days=1)
    score_and_label("first")
    clock.now += SECONDS_PER_DAY
    register_model(store, make_payment_model(threshold=0.7), "second", "test")
    score_and_label("second")
    clock.now += 3600
    roll_back_model(store, "test")
    clock.now += 3600
    patch_settings(client, recall_floor=0.3)

    status = get_status(client, days=7)

    assert status["settings"]["model_version"] == 1
    assert (status["recall"]["value"], status["recall"]["model_versions"]) == (0, [2])
    assert [point["model_versions"] for point in status["history"]] == [[1], [2]]
    [alarm] = status["alarms"]
    assert alarm["level"] == "warning"
    assert "for version 2" in alarm["message"]
    assert get_metrics(client)["glasstree_recall_model", "2"] == 1
    # The default floors are two thirds of the training recalls, which are 27/67 and 9/67.
    assert [
        (period["since"], period["model_version"], period["threshold"], period["recall_floor"])
        for period in status["settings_history"]
    ] == [
        ("2027-01-15T08:00:00Z", 1, 0.5, 0.27),
        ("2027-01-16T08:00:00Z", 2, 0.7, 0.09),
        ("2027-01-16T09:00:00Z", 1, 0.5, 0.27),
        ("2027-01-16T10:00:00Z", 1, 0.5, 0.3),
    ]
    score_and_label("third")
    assert get_status(client)["model_versions"] == [1, 2]
