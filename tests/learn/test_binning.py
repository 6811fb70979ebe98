"""Bin edges and bin assignment, against their definitions."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from glasstree import CARTClassifier, ID3Classifier
from glasstree.learn.binning import encode_bins, find_bin_edges
from glasstree.parallel import ThreadPool
from glasstree.table.inference import infer_table


def find_column_edges(values, binning, bin_count, weights=None):
    return find_bin_edges(infer_table(values[:, None]), weights, binning, bin_count, ThreadPool(1))[0]


def compute_squared_error(sorted_values, bin_starts):
    return sum(group.var() * len(group) for group in np.split(sorted_values, bin_starts))


@pytest.mark.parametrize("seed", range(30))
def test_find_bin_edges_kmeans_minimizes_squared_error(seed):
    rng = np.random.default_rng(seed)
    values = np.sort([rng.lognormal(size=13), np.arange(13.0), rng.integers(0, 40, 13) * 1.0][seed % 3])
    bin_count = 2 + seed // 3 % 7

    edges = find_column_edges(values, "kmeans", bin_count)

    min_error = min(
        compute_squared_error(values, starts) for starts in combinations(range(1, 13), bin_count - 1)
    )
    assert len(edges) == bin_count - 1
    assert compute_squared_error(values, np.searchsorted(values, edges, "right")) == pytest.approx(min_error)


@pytest.mark.parametrize("bin_count", [4, 255])
@pytest.mark.parametrize("distribution", ["normal", "heavy_tails", "distant_clusters"])
def test_find_bin_edges_kmeans_is_near_the_minimum_for_a_long_column(distribution, bin_count, monkeypatch):
    rng = np.random.default_rng(0)
    values = rng.normal(size=40_000)
    if distribution == "heavy_tails":
        values = rng.standard_cauchy(40_000)
    elif distribution == "distant_clusters":
        values += 1e4 * rng.integers(0, 3, 40_000)

    edges = find_column_edges(values, "kmeans", bin_count)

    monkeypatch.setattr("glasstree.learn.kmeans.MIN_KMEANS_GROUPS", len(values))
    values.sort()
    error, min_error = (
        compute_squared_error(values, np.searchsorted(values, column_edges, "right"))
        for column_edges in (edges, find_column_edges(values, "kmeans", bin_count))
    )
    assert len(edges) == bin_count - 1
    assert error <= 1.1 * min_error


@pytest.mark.parametrize("binning", ["quantile", "kmeans"])
def test_find_bin_edges_treats_weights_as_repeated_rows(binning):
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=500), np.nan)
    repeat_counts = rng.integers(0, 4, 501)

    edges = find_column_edges(values, binning, 7, weights=repeat_counts * 1.0)

    assert edges.tolist() == find_column_edges(values.repeat(repeat_counts), binning, 7).tolist()


def test_find_bin_edges_quantile_gives_equal_row_counts():
    values = np.random.default_rng(0).lognormal(size=1000)

    edges = find_column_edges(values, "quantile", 8)

    assert np.bincount(np.searchsorted(edges, values)).tolist() == [125] * 8


@pytest.mark.parametrize("bin_count", [6, 300])
def test_cart_fit_with_binning_equals_exact_fit_on_bin_indices_and_splits_at_edges(bin_count):
    rng = np.random.default_rng(bin_count)
    X = pd.DataFrame(rng.normal(size=(600, 2)), columns=["a", "b"]).mask(rng.random((600, 2)) < 0.1)
    y = X.sum(axis=1) + rng.normal(size=600) > 0
    edges = {name: find_column_edges(X[name].to_numpy(), "quantile", bin_count) for name in X}
    bin_indices = pd.DataFrame({name: np.searchsorted(edges[name], X[name]) for name in X}).mask(X.isna())

    estimator = CARTClassifier(binning="quantile", max_bins=bin_count).fit(X, y)

    assert (estimator.apply(X) == CARTClassifier().fit(bin_indices, y).apply(bin_indices)).all()
    assert set(estimator.model_.tree.conditions.thresholds) <= {*edges["a"], *edges["b"], np.inf}


@pytest.mark.parametrize(
    "edges",
    [
        [],
        [0.1],
        [-1.7e308, 0, 5e-324, 1.7e308],
        [0, 5e-324],
        np.logspace(-30, 30, 5000),
        1.7e9 + np.arange(254),
    ],
)
def test_encode_bins_counts_edges_below_each_value(edges):
    edges = np.array(edges, float)
    values = np.concatenate(
        [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), [-np.inf, np.inf]]
    )
    codes = np.empty(len(values) + 1, np.uint16)

    encode_bins(np.append(values, np.nan), edges, codes)

    assert codes.tolist() == [*np.searchsorted(edges, values), len(edges) + 1]


def test_id3_fit_creates_one_interval_branch_per_bin():
    X = np.arange(40.0)[:, None]

    tree = ID3Classifier().fit(X, X[:, 0] // 10 % 2).model_.tree

    assert tree.conditions.thresholds.tolist() == [9.5, 19.5, 29.5, np.inf]
    assert tree.leaf_count == 4
