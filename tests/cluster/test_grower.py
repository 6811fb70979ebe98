"""A tree grown from distributed histograms equals the tree grown in memory with the same bin edges."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score

from glasstree import CARTClassifier, CARTRegressor
from glasstree.cluster import dataset, grower, histograms
from glasstree.cluster.histograms import BinnedDataset
from tests.cluster.helpers import (
    assert_dask_fit_matches_memory,
    assert_same_tree,
    fit_on_dask,
    make_payments,
    to_dask_frame,
)
from tests.tables import load_table

X, TARGETS = make_payments()

BINARY_OPTIONS = [
    {},
    {"criterion": "entropy", "min_samples_leaf": 0.01, "level_penalty": 1.0},
    {"criterion": "hellinger", "max_depth": 6, "shrinkage": 10},
    {"max_leaf_nodes": 2},
    {"max_leaf_nodes": 37, "category_splits": "single"},
    {"class_weight": "balanced", "min_weight_fraction_leaf": 0.01},
    {"priors": [0.05, 0.95], "min_impurity_decrease": 1e-4},
    {"costs": [[0, 5], [1, 0]], "ccp_risk": "error", "ccp_alpha": 0.002},
    {"max_features": 2, "random_state": 3, "min_samples_split": 40},
    {"monotonic_cst": {"amount": -1, "risk": -1}, "max_depth": 6},
    {"binning": "quantile", "max_bins": 1000, "max_depth": 6},
    {"binning": "kmeans", "max_bins": 8, "max_depth": 6, "categorical_features": ["items"]},
]
TARGETS_AND_OPTIONS = [
    *(("label", options) for options in BINARY_OPTIONS),
    ("grade", {"min_samples_leaf": 5}),
    ("grade", {"class_weight": {0: 0, 5: 20}, "max_leaf_nodes": 50, "criterion": "entropy"}),
    ("loss", {"min_samples_leaf": 3}),
    ("loss", {"max_leaf_nodes": 40, "shrinkage": 5}),
    ("loss", {"criterion": "poisson", "max_depth": 7}),
    ("loss", {"monotonic_cst": {"amount": 1}, "max_depth": 6}),
]


def make_estimator(target, **options):
    return CARTRegressor(**options) if target == "loss" else CARTClassifier(**options)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("target", ["label", "grade", "loss"])
def test_fit_on_worker_processes_matches_memory_for_any_partitioning(
    client, monkeypatch, target, is_weighted
):
    monkeypatch.setattr(dataset, "MAX_SAMPLE_ROWS", 1000)
    estimator = make_estimator(target, max_depth=5, ccp_alpha=1e-4)
    y = TARGETS[target]
    weights = TARGETS.weight if is_weighted else None

    fitted = assert_dask_fit_matches_memory(
        estimator, X, y, weights, boundaries=(0, 0.001, 0.5, 0.5, 0.98, 1)
    )

    assert fitted.get_n_leaves() > 15
    assert_same_tree(fit_on_dask(estimator, X, y, weights, boundaries=()), fitted)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("target", "options"), TARGETS_AND_OPTIONS, ids=str)
def test_fit_matches_memory_for_each_option(monkeypatch, target, options, is_weighted):
    monkeypatch.setattr(dataset, "MAX_SAMPLE_ROWS", 1000)
    weights = TARGETS.weight if is_weighted else None

    fitted = assert_dask_fit_matches_memory(make_estimator(target, **options), X, TARGETS[target], weights)

    assert fitted.get_depth() > 0


@pytest.mark.parametrize("target", ["grade", "loss"])
def test_fit_matches_memory_with_many_partitions_and_low_memory_limits(monkeypatch, target):
    monkeypatch.setattr(grower, "HISTOGRAM_BYTES_PER_PASS", 100_000)
    monkeypatch.setattr(grower, "PARENT_HISTOGRAM_BYTES", 100_000)
    monkeypatch.setattr(histograms, "BYTES_PER_TASK", 1000)
    estimator = make_estimator(target, max_depth=5)

    assert_dask_fit_matches_memory(estimator, X, TARGETS[target], boundaries=np.linspace(0, 1, 20))


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e9), (0, 19.99)])
def test_fit_splits_are_invariant_to_target_scale_and_offset(scale, offset):
    x = np.arange(400.0)
    y = (x > 299) * scale + offset

    tree = fit_on_dask(CARTRegressor(), pd.DataFrame({"x": x}), y).model_.tree

    assert tree.conditions.thresholds[:1].tolist() == ([299.5] if scale else [])
    assert_array_equal(tree.value[tree.is_leaf, 0], np.unique(y))


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1.0], [0]),
        ([1.0, 2.0, 3.0], [1, 1, 1]),
        ([1.0, 2.0, np.nan, np.nan], [0, 0, 1, 1]),
        ([-np.inf, 0.0, 1.0, np.inf], [1, 0, 0, 1]),
        ([1700000000, 1700000030], [0, 1]),
        (pd.Series([None, None, None, "a", "b", "a"], dtype="str"), [0, 0, 0, 0, 1, 0]),
        (pd.Series([None, None, True, False, True], dtype="boolean"), [0, 0, 1, 0, 1]),
    ],
)
def test_fit_matches_memory_on_degenerate_tables(x, y):
    frame = pd.DataFrame({"x": x})

    fitted = assert_dask_fit_matches_memory(CARTClassifier(), frame, y)

    assert fitted.predict(frame).tolist() == y


def test_fit_merges_categories_that_differ_between_partitions():
    features = X[["city", "shop", "risk"]]
    frame = to_dask_frame(features.assign(y=TARGETS.label)).astype({"city": "category", "y": "category"})

    fitted = CARTClassifier(max_depth=4).fit(frame.drop(columns="y"), frame.y)

    reference = CARTClassifier(max_depth=4, binning=fitted.bin_edges_).fit(features, TARGETS.label)
    assert_same_tree(fitted, reference)


def test_compute_bin_edges_keeps_given_edges_and_computes_the_others():
    estimator = CARTClassifier(max_depth=3, binning={"amount": [10, 50]})

    edges = assert_dask_fit_matches_memory(estimator, X, TARGETS.label).bin_edges_

    assert edges["amount"].tolist() == [10, 50]
    assert edges["items"].tolist() == [1.5, 2.5, 3.5, 4.5]
    assert list(edges) == ["amount", "risk", "items", "when", "blank"]
    assert list(estimator.fit(X, TARGETS.label).bin_edges_) == ["amount"]  # In memory, others stay unbinned.


def test_fit_uses_middle_edge_of_empty_bins_as_threshold():
    estimator = CARTClassifier(binning={"x": [1, 2, 3, 4.5, 8, 9, 11]})

    fitted = assert_dask_fit_matches_memory(estimator, pd.DataFrame({"x": [0, 0, 10, 10]}), [0, 0, 1, 1])

    assert fitted.tree_.threshold[0] == 4.5


def test_cost_complexity_pruning_path_matches_memory():
    estimator = CARTRegressor(max_depth=4, binning="quantile")
    frame = to_dask_frame(X.assign(y=TARGETS.loss))

    path = estimator.cost_complexity_pruning_path(frame[list(X)], frame.y)

    expected_path = estimator.cost_complexity_pruning_path(X, TARGETS.loss)
    assert_allclose(path.ccp_alphas, expected_path.ccp_alphas, rtol=1e-9)


def test_compute_bin_edges_separates_rare_class_in_tail_of_feature(monkeypatch):
    monkeypatch.setattr(dataset, "MAX_SAMPLE_ROWS", 10_000)
    x_train, x_test = np.random.default_rng(0).normal(size=(2, 100_000))
    tail_start = 3.3

    def compute_average_precision(**options):
        estimator = CARTClassifier(max_depth=2, **options)
        fitted = fit_on_dask(estimator, pd.DataFrame({"x": x_train}), x_train > tail_start)
        scores = fitted.predict_proba(pd.DataFrame({"x": x_test}))[:, 1]
        return average_precision_score(x_test > tail_start, scores)

    assert compute_average_precision() > 0.9
    assert compute_average_precision(binning="quantile") < 0.3


@pytest.mark.parametrize(
    "options",
    [
        {"criterion": "entropy", "max_leaf_nodes": 12, "shrinkage": 10},
        {"criterion": "entropy", "max_depth": 5},
        {"max_depth": 4, "min_samples_leaf": 20},
    ],
    ids=str,
)
def test_fit_matches_average_precision_of_unbinned_tree_on_creditcard(options):
    features, y = load_table("creditcard")
    test_start = int(0.7 * len(y))

    def compute_average_precision(fitted):
        return average_precision_score(y[test_start:], fitted.predict_proba(features[test_start:])[:, 1])

    unbinned = CARTClassifier(**options).fit(features[:test_start], y[:test_start])
    binned = fit_on_dask(unbinned, features[:test_start], y[:test_start])

    assert compute_average_precision(binned) == pytest.approx(compute_average_precision(unbinned), abs=0.01)


@pytest.mark.parametrize("target", ["label", "loss"])
def test_fit_matches_memory_when_worker_dies_during_growth(client, monkeypatch, target):
    build_histograms = BinnedDataset.build_histograms
    key_count_by_killed_worker = {}

    def kill_worker_and_build_histograms(self, request):
        if request.depth == 3 and not key_count_by_killed_worker:
            keys_by_worker = client.has_what()
            busiest_worker = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
            key_count_by_killed_worker[busiest_worker] = len(keys_by_worker[busiest_worker])
            os.kill(client.run(os.getpid)[busiest_worker], signal.SIGKILL)
        return build_histograms(self, request)

    monkeypatch.setattr(BinnedDataset, "build_histograms", kill_worker_and_build_histograms)

    assert_dask_fit_matches_memory(
        make_estimator(target, max_depth=6),
        X,
        TARGETS[target],
        TARGETS.weight,
        boundaries=(0.2, 0.4, 0.6, 0.8),
    )

    [(killed_worker, lost_key_count)] = key_count_by_killed_worker.items()
    assert killed_worker not in client.nthreads()
    assert lost_key_count >= 3
