"""Replay forty days of synthetic payments through the service.

After twelve days the fraud pattern shifts, which raises a recall alarm until a retrained tree is promoted.
A week-long sale, which begins on the same day and moves many payments to one merchant, shows as drift.

    python examples/service_replay.py
    glasstree serve --store replay.db

The replay runs on a simulated clock that ends at the current time. The reviewer is simulated too, and always
gives the true label.
"""

import json
import sys
import time
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
from litestar.testing import TestClient

from glasstree import InputError, fraud_study, synthetic_transactions
from glasstree.formatting import format_interval, format_percent
from glasstree.service.monitoring.status import MonitorStatus
from glasstree.service.retraining.run import retrain_model
from glasstree.service.scoring.schemas import MAX_BATCH_SIZE
from glasstree.service.store.database import SECONDS_PER_DAY, SECONDS_PER_HOUR, Store
from glasstree.service.store.model_registry import register_model
from glasstree.service.store.reviews import list_pending_reviews, record_verdict
from glasstree.service.web.app import create_app
from glasstree.service.web.auth import Tokens

ACTOR = "the replay"
ID_PREFIX = "p"  # A transaction's id is this prefix followed by its row index.
LABEL_DELAY_DAYS = 5  # Every chargeback arrives within this many days.
AUDIT_RATE = 0.02
MIN_DAYS_BETWEEN_RETRAININGS = 4
DISGUISED_FRAUD_FRACTION = 0.8
LEGITIMATE_MARKER_RATE = 0.002
SALE_FRACTION = 0.4


class DailyReport(NamedTuple):
    """The state of the service at the end of a day."""

    status: MonitorStatus
    true_recall: float  # Over the same period as the estimate in ``status``.
    retraining_summary: str  # Empty if no retraining was attempted.


class SimulatedClock:
    def __init__(self, now):
        self.now = now

    def __call__(self):
        return self.now


def shift_fraud_pattern(payments, target, is_after_shift, marker_column, marker_value):
    """Disguise most frauds after the shift, by giving each the values of a random legitimate payment.

    Only ``marker_value`` in ``marker_column`` distinguishes them, and a few legitimate payments have it too.
    All columns but ``target`` are copied, so the caller must restore the time column.
    """
    rng = np.random.default_rng(0)
    row_count = len(payments)
    is_fraud = payments[target].to_numpy() == 1
    is_disguised = is_after_shift & is_fraud & (rng.random(row_count) < DISGUISED_FRAUD_FRACTION)
    source_rows = np.arange(row_count)
    source_rows[is_disguised] = rng.choice(source_rows[is_after_shift & ~is_fraud], is_disguised.sum())
    has_marker = is_disguised | (is_after_shift & (rng.random(row_count) < LEGITIMATE_MARKER_RATE))
    marker_values = (
        pl.when(pl.Series(has_marker))
        .then(pl.lit(marker_value))
        .otherwise(pl.col(marker_column).cast(pl.String))
    )
    return payments[source_rows].with_columns(marker_values.alias(marker_column), payments[target])


def add_sale(payments, is_during_sale):
    """Move ``SALE_FRACTION`` of the legitimate payments during the sale to one merchant."""
    is_moved = is_during_sale & (np.random.default_rng(1).random(len(payments)) < SALE_FRACTION)
    merchant = pl.when(pl.Series(is_moved) & (pl.col("fraud") == 0)).then(pl.lit("clothing"))
    return payments.with_columns(merchant.otherwise("merchant").alias("merchant"))


def replay_payments(model, payments, timestamps, database_url, original_data_path=None):
    """Serve ``model`` from a new store, send it ``payments``, and yield a ``DailyReport`` for each day.

    ``timestamps`` are the payments' times in seconds, in ascending order. Each hour's payments are scored in
    the middle of that hour. While an alarm is active, the model is retrained every few days.
    """
    features = payments.drop(model.target)
    is_fraud = payments[model.target].to_numpy() == 1
    is_alert = np.zeros(len(payments), bool)
    day_count = int(np.ptp(timestamps) // SECONDS_PER_DAY) + 1
    start_time = time.time() - day_count * SECONDS_PER_DAY
    hour_indices = (timestamps - timestamps[0]) // SECONDS_PER_HOUR
    scored_at = start_time + (hour_indices + 0.5) * SECONDS_PER_HOUR
    delay_days = np.random.default_rng(0).uniform(0, LABEL_DELAY_DAYS - 1, len(payments))
    reported_at = scored_at + delay_days * SECONDS_PER_DAY

    clock = SimulatedClock(start_time)
    tokens = Tokens.from_environment()
    with Store(database_url, create=True, clock=clock) as store:
        register_model(store, model, "study/model.json", ACTOR)
        with TestClient(create_app(store, tokens, background=False)) as client:
            client.headers["Authorization"] = f"Bearer {tokens.full}"
            send_request(
                client,
                "PATCH",
                f"/v1/settings?by={ACTOR}",
                outcome_days=LABEL_DELAY_DAYS,
                audit_rate=AUDIT_RATE,
            )
            next_retraining_day = 0
            for day in range(day_count):
                for hour_index in range(24 * day, 24 * (day + 1)):
                    clock.now = start_time + (hour_index + 0.5) * SECONDS_PER_HOUR
                    row_indices = range(*hour_indices.searchsorted([hour_index, hour_index + 1]))
                    is_alert[row_indices] = score_payments(client, features, row_indices)

                clock.now = start_time + (day + 1) * SECONDS_PER_DAY
                if day < day_count - 1:  # The last day's cases stay in the queue, for the user to review.
                    review_pending_cases(store, is_fraud)
                is_reported_today = (clock.now - SECONDS_PER_DAY < reported_at) & (reported_at <= clock.now)
                report_chargebacks(client, np.flatnonzero(is_fraud & is_reported_today))

                status = msgspec.convert(send_request(client, "GET", "/v1/monitor"), MonitorStatus)
                retraining_summary = ""
                if day >= next_retraining_day and any(alarm.level == "alarm" for alarm in status.alarms):
                    retraining_summary = try_retraining(store, original_data_path)
                    next_retraining_day = day + MIN_DAYS_BETWEEN_RETRAININGS
                true_recall = compute_true_recall(status.recall, scored_at[is_fraud], is_alert[is_fraud])
                yield DailyReport(status, true_recall, retraining_summary)


def send_request(client, method, path, **body):
    return client.request(method, path, json=body).raise_for_status().json()


def score_payments(client, features, row_indices):
    """Score the consecutive rows ``row_indices``, and return whether each raised an alert."""
    is_alert = []
    for batch_indices in batched(row_indices, MAX_BATCH_SIZE, strict=False):
        records = json.loads(features.slice(batch_indices[0], len(batch_indices)).write_json())
        transactions = [
            {"id": f"{ID_PREFIX}{row_index}", "features": record}
            for row_index, record in zip(batch_indices, records, strict=True)
        ]
        decisions = send_request(client, "POST", "/v1/score/batch", transactions=transactions)["decisions"]
        is_alert += [decision["action"] == "review" for decision in decisions]
    return is_alert


def review_pending_cases(store, is_fraud):
    for queue in ("alert", "audit"):
        for decision in list_pending_reviews(store, queue, "score", limit=100_000):
            row_index = int(decision.id.removeprefix(ID_PREFIX))
            record_verdict(store, decision.id, bool(is_fraud[row_index]), ACTOR)


def report_chargebacks(client, row_indices):
    outcomes = [{"id": f"{ID_PREFIX}{row_index}", "positive": True} for row_index in row_indices]
    send_request(client, "POST", "/v1/outcomes", outcomes=outcomes)


def try_retraining(store, original_data_path):
    """Return the summary of a retraining, or the reason why there are too few labels for one."""
    try:
        return retrain_model(store, ACTOR, original_data_path).summary
    except InputError as error:
        return str(error)


def compute_true_recall(estimate, fraud_times, is_detected):
    """Return the fraction of frauds that were detected, in the period that ``estimate`` covers."""
    is_in_period = (estimate.start_time.timestamp() < fraud_times) & (
        fraud_times <= estimate.end_time.timestamp()
    )
    return is_detected[is_in_period].sum() / max(1, is_in_period.sum())


def replay_synthetic_payments(database_url, row_count=90_000):
    """Train on the first 20 days, and replay the next 40. The shift comes after 12 of those."""
    payments = synthetic_transactions(row_count).drop("synthetic_id")
    timestamps = payments["time"].dt.epoch("s").to_numpy()
    elapsed_days = (timestamps - timestamps[0]) / SECONDS_PER_DAY
    is_replayed = elapsed_days >= 20
    study = fraud_study(payments.filter(~is_replayed), "fraud", time="time", amount="amount", compare=False)
    shifted_payments = shift_fraud_pattern(payments, "fraud", elapsed_days >= 32, "merchant", "crypto")
    shifted_payments = shifted_payments.with_columns(payments["time"])
    shifted_payments = add_sale(shifted_payments, (elapsed_days >= 32) & (elapsed_days < 39))
    yield from replay_payments(
        study.model, shifted_payments.filter(is_replayed), timestamps[is_replayed], database_url
    )


def format_daily_report(report):
    recall = report.status.recall
    recall_text = "unknown"
    if recall.value is not None:
        recall_text = f"{format_percent(recall.value)} ({format_interval(recall, format_percent)})"
    parts = [
        f"{report.status.created_at:%d %b}",
        f"estimated recall {recall_text}, true recall {format_percent(report.true_recall)}",
        " ".join(f"[{alarm.subject} {alarm.level}]" for alarm in report.status.alarms),
        report.retraining_summary,
    ]
    return "  ".join(part for part in parts if part)


def main():
    if Path("replay.db").exists():
        sys.exit("replay.db exists. Delete it to replay again.")
    for report in replay_synthetic_payments("replay.db"):
        print(format_daily_report(report), flush=True)
    print("To see the pages: glasstree serve --store replay.db")


if __name__ == "__main__":
    main()
