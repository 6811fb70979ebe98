"""End to end: weeks of traffic in order of time, with delayed outcomes and a shift in the fraud pattern."""

import random

import numpy as np
import polars as pl
import pytest

from examples.service_replay import (
    SECONDS_PER_DAY,
    format_daily_report,
    replay_payments,
    replay_synthetic_payments,
    shift_fraud_pattern,
)
from glasstree import fraud_study
from glasstree.service.monitoring.status import refresh_status
from glasstree.service.store.database import Store
from tests.tables import get_table_path

MAX_DETECTION_DELAY_DAYS = 12


@pytest.fixture(autouse=True)
def seeded_audit_sampling(monkeypatch):
    monkeypatch.setattr("glasstree.service.scoring.scorer.random", random.Random(0).random)


def assert_replay_timeline(reports, shift_day):
    """Assert that an alarm follows the shift, that retraining ends it, and that the intervals are valid."""
    timeline = "\n".join(map(format_daily_report, reports))
    alarm_days = [
        day
        for day, report in enumerate(reports)
        if any(alarm.level == "alarm" for alarm in report.status.alarms)
    ]
    assert alarm_days, timeline
    assert shift_day <= alarm_days[0] <= shift_day + MAX_DETECTION_DELAY_DAYS, timeline
    assert any("replaced version" in report.retraining_summary for report in reports), timeline
    assert alarm_days[-1] < len(reports) - 1, timeline
    assert reports[-1].true_recall > 2 * reports[alarm_days[0]].true_recall, timeline
    assert reports[0].status.recall.value is None
    assert reports[-1].status.recall.value is not None

    # The windows overlap, so one unrepresentative audit sample causes a miss on several consecutive days.
    is_covered = [
        report.status.recall.low <= report.true_recall <= report.status.recall.high for report in reports
    ]
    print(f"{timeline}\nThe interval covered the true recall on {sum(is_covered)} of {len(is_covered)} days.")
    assert np.mean(is_covered) >= 0.9, timeline


def test_replay_synthetic_payments_raises_alarm_retrains_and_promotes(database_url):
    assert_replay_timeline(list(replay_synthetic_payments(database_url)), shift_day=12)

    with Store(database_url) as store:
        status = refresh_status(store, history_days=30)  # What the Monitor page shows by default.
    past_alarms = {(period.subject, period.level) for period in status.alarm_periods if period.end_time}
    assert past_alarms >= {("recall", "alarm"), ("drift", "warning")}
    assert status.alarms == []
    assert status.settings_periods[0].model_version < status.settings.model_version


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_replay_payments_of_ieee_fraud_raises_alarm_retrains_and_promotes(database_url, tmp_path):
    """The study uses 60 days. The next 40 are replayed, and the shift comes after 14 of them."""
    payments = pl.read_parquet(get_table_path("ieee_fraud"))
    timestamps = payments["TransactionDT"].to_numpy()
    elapsed_days = (timestamps - timestamps[0]) / SECONDS_PER_DAY
    original_path = tmp_path / "original.parquet"
    payments.filter(elapsed_days < 60).write_parquet(original_path)
    study = fraud_study(
        original_path, "isFraud", time="TransactionDT", amount="TransactionAmt", compare=False
    )
    shifted_payments = shift_fraud_pattern(payments, "isFraud", elapsed_days >= 74, "DeviceInfo", "emulator")
    shifted_payments = shifted_payments.with_columns(payments["TransactionDT"])
    is_replayed = (elapsed_days >= 60) & (elapsed_days < 100)

    reports = replay_payments(
        study.model,
        shifted_payments.filter(is_replayed),
        timestamps[is_replayed],
        database_url,
        original_path,
    )

    assert_replay_timeline(list(reports), shift_day=14)
