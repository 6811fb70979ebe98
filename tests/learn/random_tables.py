"""Seeded random training data that exercises every way in which the engine stores a feature."""

import numpy as np
import pandas as pd


def make_random_table(rng, row_count, *, categorical=True, missing=True):
    """Return a frame of 1 to 4 columns, and a signal in (0, 1] that depends on all of them."""
    columns = {}
    for index in range(rng.integers(1, 5)):
        kind = rng.choice(
            ["continuous", "tied", "few_values", "close_values", *["category"] * categorical * 2]
        )
        values = {
            "continuous": rng.normal(size=row_count),
            "tied": rng.integers(0, 30, row_count).astype(float),
            "few_values": rng.integers(0, 4, row_count).astype(float),
            "close_values": 1e9 + rng.integers(0, 40, row_count) * 2.0**-22,
            "category": rng.integers(0, rng.integers(2, 6), row_count).astype(float),
        }[kind]
        if missing and rng.random() < 0.5:
            values[rng.random(row_count) < rng.choice([0.1, 0.6])] = np.nan
        levels = range(rng.choice([6, 300]))  # With 6 levels a feature uses histograms; with 300, presorting.
        columns[f"c{index}"] = pd.Categorical(values, levels) if kind == "category" else values
    X = pd.DataFrame(columns)
    signal = X.astype(float).rank(pct=True).fillna(0.9).mul(rng.normal(size=X.shape[1])).sum(axis=1)
    return X, (signal + rng.normal(size=row_count) * 0.3).rank(pct=True).to_numpy()


def make_wide_table(rng, row_count, table_count, **options):
    """Return the columns of ``table_count`` random tables in one frame, and the mean of their signals."""
    frames, signals = zip(
        *(make_random_table(rng, row_count, **options) for _ in range(table_count)), strict=True
    )
    X = pd.concat([frame.add_prefix(f"t{index}") for index, frame in enumerate(frames)], axis=1)
    return X, np.mean(signals, axis=0)


def make_target(signal, class_count):
    """Return imbalanced class labels or, if ``class_count`` is 0, counts from 0 to 12."""
    return np.floor(signal**2 * class_count * 0.999) if class_count else np.floor(signal**2 * 12)
