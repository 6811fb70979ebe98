"""Test data as Dask frames, and comparison with the tree that an in-memory fit gives."""

from dataclasses import fields
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

# LocalCluster options for listening only on loopback, and on no fixed port.
LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}
DEFAULT_BOUNDARIES = (0.3, 0.3, 0.9)  # Four partitions, of which the second is empty.


def make_payments(row_count=3000, seed=0):
    """Return features of every column type, with missing values, and a frame of targets and weights.

    The targets are ``label`` (two classes), ``grade`` (six classes) and ``loss`` (continuous). The city Oslo
    appears only in the last 40 rows, and so only in the last partition.
    """
    rng = np.random.default_rng(seed)

    def add_missing_values(values):
        return pd.Series(values).where(rng.random(row_count) > 0.1)

    amount = rng.lognormal(3, 1, row_count)
    risk = rng.normal(size=row_count).astype(np.float32)
    city = rng.choice(["Lima", "Pune", "Graz", "湖州"], row_count)
    city[-40:] = "Oslo"
    shop_numbers = rng.integers(0, 300, row_count)
    X = pd.DataFrame(
        {
            "amount": add_missing_values(amount),
            "risk": risk,
            "items": rng.integers(1, 6, row_count),
            "city": add_missing_values(city),
            "shop": [f"s{number}" for number in shop_numbers],
            "tier": pd.Categorical(rng.choice(["low", "high"], row_count), ["low", "unused", "high"]),
            "abroad": rng.random(row_count) < 0.3,
            "when": pd.Timestamp("2026-01-01") + pd.to_timedelta(np.arange(row_count), "min"),
            "blank": np.nan,
        }
    )
    signal = np.log(amount) - 3 + risk * X.abroad + 4 * (city == "Oslo") + X.amount.isna()
    signal += shop_numbers % 7 == 0
    signal += (X.tier == "high") + 0.5 * rng.normal(size=row_count)
    targets = pd.DataFrame(
        {
            "label": np.where(signal > 1.5, "fraud", "ok"),
            "grade": np.digitize(signal, [-1, 0, 1, 2, 4.5]),
            "loss": np.maximum(signal, 0) * 10,
            "weight": rng.lognormal(size=row_count) * (rng.random(row_count) > 0.1),
        }
    )
    return X, targets


def to_dask_frame(frame, boundaries=DEFAULT_BOUNDARIES):
    """Partition ``frame`` at ``boundaries``, which are fractions of its rows. A repeat gives an empty one."""
    offsets = [0, *(round(boundary * len(frame)) for boundary in boundaries), len(frame)]
    partitions = [frame.iloc[start:end] for start, end in pairwise(offsets)]
    return dd.from_map(_return_unchanged, partitions, meta=frame.iloc[:0], enforce_metadata=False)


def _return_unchanged(partition):
    return partition


def fit_on_dask(estimator, X, y, weights=None, boundaries=DEFAULT_BOUNDARIES, **split_columns):
    """Fit a clone of ``estimator`` on a Dask frame. ``split_columns`` may be ``groups`` or ``times``."""
    table = X.assign(y=y, weight=1.0 if weights is None else weights, **split_columns)
    frame = to_dask_frame(table, boundaries)
    sample_weight = None if weights is None else frame.weight
    split_series = {name: frame[name] for name in split_columns}
    return clone(estimator).fit(frame[list(X)], frame.y, sample_weight, **split_series)


def assert_same_tree(actual_estimator, expected_estimator):
    """Assert that the structure is identical, and that the node statistics agree to 1e-9."""
    actual = actual_estimator.model_
    expected = expected_estimator.model_
    assert actual.schema == expected.schema
    assert actual.classes == expected.classes
    assert actual.class_priority == expected.class_priority
    for field in fields(actual.tree.conditions):
        assert_array_equal(
            getattr(actual.tree.conditions, field.name),
            getattr(expected.tree.conditions, field.name),
            field.name,
        )
    for name in ("parent", "missing_branch", "row_count"):
        assert_array_equal(getattr(actual.tree, name), getattr(expected.tree, name), name)
    for name in ("value", "weight", "class_weights", "impurity", "gain", "target_std"):
        assert_allclose(
            getattr(actual.tree, name), getattr(expected.tree, name), rtol=1e-9, atol=1e-9, err_msg=name
        )


def assert_dask_fit_matches_memory(estimator, X, y, weights=None, boundaries=DEFAULT_BOUNDARIES):
    """Compare a Dask fit with an in-memory fit that has the same bin edges, and return the Dask fit."""
    fitted = fit_on_dask(estimator, X, y, weights, boundaries)
    reference = clone(estimator).set_params(binning=fitted.bin_edges_, max_bins=None)
    assert_same_tree(fitted, reference.fit(X, y, weights))
    return fitted
