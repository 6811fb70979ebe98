"""Labeled traffic for the retraining tests."""

from tests.service.helpers import (
    HUGE_PAYMENT,
    SECONDS_PER_DAY,
    SMALL_PAYMENT,
    assert_ok,
    post_outcomes,
    repeat_record,
    score_records,
)

APP_PAYMENT = {
    "amount": 20,
    "channel": "app",
}  # The champion has never seen this channel, and scores it 0.01.
ROWS_PER_DAY = 210


def simulate_labeled_traffic(client, clock, day_count=8, is_app_fraud=True):
    """Score each day's payments, report the frauds, and advance ``clock`` until all labels are mature.

    A day has 10 frauds that the champion detects, 15 app payments that it passes, and 185 legitimate ones.
    """
    assert_ok(client.patch("/v1/settings", json={"outcome_days": 1}))
    for day in range(day_count):
        detected_frauds = repeat_record(f"day{day}-fraud", 10, HUGE_PAYMENT)
        app_payments = repeat_record(f"day{day}-app", 15, APP_PAYMENT)
        legitimate_payments = repeat_record(f"day{day}-ok", 185, SMALL_PAYMENT)
        score_records(client, detected_frauds | app_payments | legitimate_payments)
        post_outcomes(client, detected_frauds | app_payments if is_app_fraud else detected_frauds)
        clock.now += SECONDS_PER_DAY
    clock.now += 60
