"""Synthetic card transactions, for trying out the study. Metrics on them say nothing about real fraud."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from glasstree.array_types import Array
from glasstree.errors import InputError
from glasstree.formatting import format_count

MAX_ROWS = 20_000_000

_START_TIME = np.datetime64("2025-01-01", "s")
_DAY_COUNT = 60
_SECONDS_PER_HOUR = 3_600
_SECONDS_PER_DAY = 86_400
_BACKGROUND_FRAUD_PROBABILITY = 0.001
_CHANNEL_PROBABILITIES = {"shop": 0.55, "online": 0.35, "atm": 0.10}
_MERCHANT_PROBABILITIES = {
    "grocery": 0.33,
    "restaurant": 0.2,
    "fuel": 0.15,
    "clothing": 0.14,
    "travel": 0.07,
    "electronics": 0.07,
    "gift cards": 0.04,
}


def synthetic_transactions(n_rows: int = 50_000, *, seed: int = 0) -> pl.DataFrame:
    """Return sixty days of synthetic transactions in time order. About 1% of them have ``fraud`` = 1.

    Three patterns account for most of the fraud: resellable goods bought online from a new device, cash
    withdrawn at night far from home, and bursts of small online payments. The rest is random, so no model is
    perfect. ``distance_km`` has missing values, and ``synthetic_id`` is an identifier that a study drops.
    """
    if not 1 <= n_rows <= MAX_ROWS:
        raise InputError(f"n_rows must be from 1 to {format_count(MAX_ROWS)}, not {format_count(n_rows)}.")
    # The order of the random draws determines the rows for a seed, so it must not change.
    rng = np.random.default_rng(seed)
    seconds_of_day = (rng.normal(14, 5, n_rows) % 24 * _SECONDS_PER_HOUR).astype(np.int64)
    days = rng.integers(_DAY_COUNT, size=n_rows)
    elapsed_seconds = np.sort(days * _SECONDS_PER_DAY + seconds_of_day)
    hour_of_day = elapsed_seconds // _SECONDS_PER_HOUR % 24
    channel = _sample_levels(rng, _CHANNEL_PROBABILITIES, n_rows)
    merchant = _sample_levels(rng, _MERCHANT_PROBABILITIES, n_rows)
    is_online = channel == "online"
    is_cash = channel == "atm"
    merchant[is_cash] = "cash"
    is_resellable = np.isin(merchant, ["electronics", "gift cards"])
    amount = rng.lognormal(3.3 + 1.0 * (is_resellable | is_cash), 1.0).round(2)
    distance_km = rng.lognormal(2.0, 1.6, n_rows).round(1)
    is_new_device = is_online & (rng.random(n_rows) < 0.15)
    payments_last_hour = rng.geometric(0.6, n_rows) - 1
    is_distance_missing = is_online | (rng.random(n_rows) < 0.05)
    account_age_days = rng.integers(1, 3_650, n_rows)

    fraud_patterns = [  # (row mask, fraud probability). The first matching pattern applies.
        (is_new_device & is_resellable & (amount > 40), 0.85),
        (is_cash & (hour_of_day < 6) & (distance_km > 15), 0.7),
        (is_online & (payments_last_hour >= 4) & (amount < 30), 0.55),
        (is_new_device, 0.015),
    ]
    masks, probabilities = zip(*fraud_patterns, strict=True)
    fraud_probability = np.select(masks, probabilities, _BACKGROUND_FRAUD_PROBABILITY)
    is_fraud = rng.random(n_rows) < fraud_probability
    columns = {
        "synthetic_id": np.arange(1, n_rows + 1),
        "time": (_START_TIME + elapsed_seconds).astype("datetime64[us]"),
        "amount": amount,
        "channel": channel,
        "merchant": merchant,
        "distance_km": np.where(is_distance_missing, np.nan, distance_km),
        "new_device": is_new_device,
        "payments_last_hour": payments_last_hour,
        "account_age_days": account_age_days,
        "fraud": is_fraud.astype(np.int8),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _sample_levels(rng: np.random.Generator, probabilities: Mapping[str, float], row_count: int) -> Array:
    return rng.choice(list(probabilities), row_count, p=list(probabilities.values()))
