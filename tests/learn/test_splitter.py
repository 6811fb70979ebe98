"""``find_best_split`` and ``HistogramSplitter`` against brute force."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glasstree.kernels.engine.node_statistics import RegressionStatistics
from glasstree.learn import subtree_grower
from glasstree.learn.cart import CartLearner
from glasstree.learn.id3_c45 import C45Learner
from glasstree.learn.splitter import HistogramSplitter, find_best_split
from glasstree.model.model import Model
from glasstree.model.serialization import serialize_model
from glasstree.model.validation import validate_model
from glasstree.parallel import ThreadPool
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target, encode_regression_target
from tests.learn.brute_force import (
    assert_tree_matches_brute_force,
    compute_weighted_impurity,
    find_best_splits,
)
from tests.learn.random_tables import make_random_table, make_target

HISTOGRAM_CRITERIA = [
    ("gini", 2), ("gini", 4), ("entropy", 2), ("entropy", 3), ("hellinger", 2),
    ("squared_error", 0), ("poisson", 0),
]  # fmt: skip


def select_all_rows(learner, X, y, weights=None, is_regression=False):
    encode_target = encode_regression_target if is_regression else encode_class_target
    return learner.select_subset(Dataset(infer_table(X), encode_target(y, len(y)), weights))


def prepare_split_search(learner, X, y, weights=None, is_regression=False):
    """Return the ``features`` and ``config`` arguments of ``find_best_split``."""
    subset = select_all_rows(learner, X, y, weights, is_regression)
    features = learner.prepare_features(subset, ThreadPool(1))
    return features, learner.build_grower_config(features, subset)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("criterion", "class_count"), [*HISTOGRAM_CRITERIA, ("absolute_error", 0)])
def test_find_best_split_matches_brute_force_on_rows_of_node(criterion, class_count, seed):
    rng = np.random.default_rng([seed, class_count, len(criterion)])
    min_leaf_rows = 8 if seed >= 6 else 1
    # Ordering levels by their mean is exact neither for absolute error nor under leaf minimums.
    X, signal = make_random_table(rng, 80, categorical=criterion != "absolute_error" and min_leaf_rows == 1)
    y = make_target(signal, class_count)
    weights = rng.random(80) + 0.1 if seed % 2 else np.ones(80)
    learner = CartLearner(criterion=criterion, min_samples_leaf=min_leaf_rows)
    features, config = prepare_split_search(learner, X, y, weights, is_regression=not class_count)

    # The nodes use the same ``features``, which each search must therefore leave unchanged.
    for row_fractions in (np.ones(80), rng.choice([0, 1.0], 80), rng.choice([0, 0.25, 1], 80)):
        stump = find_best_split(features, config, row_fractions).stump

        model = Model(features.table.schema, stump, classes=features.target.classes)
        rows = np.flatnonzero(row_fractions)
        node_weights = (weights * row_fractions)[rows]
        assert_tree_matches_brute_force(
            model, X.iloc[rows], y[rows], node_weights, criterion, min_leaf_rows, max_depth=1
        )


@pytest.mark.parametrize(
    ("row_fractions", "min_leaf_rows"),
    [
        pytest.param([1, 1, 0, 0], 1, id="pure node"),
        pytest.param([0, 1, 1, 0], 1, id="constant feature"),
        pytest.param([0, 0, 0, 1], 1, id="single row"),
        pytest.param([1, 1, 1, 1], 2, id="leaf minimum"),
    ],
)
def test_find_best_split_returns_none_without_valid_split(row_fractions, min_leaf_rows):
    X = pd.DataFrame({"x": [1.0, 2.0, 2.0, 3.0]})
    features, config = prepare_split_search(CartLearner(min_samples_leaf=min_leaf_rows), X, [0, 0, 1, 1])

    assert find_best_split(features, config, np.array(row_fractions, float)) is None


def test_find_best_split_returns_c45_mdl_penalty_and_split_information():
    X = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 7, 8, np.nan, np.nan]})
    y = np.array([0, 0, 0, 1, 1, 1, 1, 1, 0, 1])
    features, config = prepare_split_search(C45Learner(), X, y)

    split = find_best_split(features, config, np.ones(10))

    # The 8 known rows separate into 3 and 5. Five thresholds leave at least 2 rows on each side.
    assert split.stump.conditions.thresholds[0] == pytest.approx(3.5)
    assert split.stump.gain[0] == pytest.approx(3 * math.log2(8 / 3) + 5 * math.log2(8 / 5))
    assert split.penalty == pytest.approx(math.log2(5))
    assert split.split_information == pytest.approx(sum(count * math.log2(10 / count) for count in (3, 5, 2)))


@pytest.mark.parametrize(("level_penalty", "expected_feature"), [(0.0, 0), (0.5, 0), (3.0, 1)])
def test_find_best_split_compares_features_after_level_penalty(level_penalty, expected_feature):
    # The category gains 8 bits, less a penalty for 2 of its 4 levels. The number gains 4.39 bits.
    X = pd.DataFrame({"category": pd.Categorical(list("aabbccdd")), "number": [0, 0, 0, 1, 1, 1, 1, 1.0]})
    y = np.array([0, 0, 0, 0, 1, 1, 1, 1])
    features, config = prepare_split_search(
        CartLearner(criterion="entropy", level_penalty=level_penalty), X, y
    )

    split = find_best_split(features, config, np.ones(8))

    assert split.stump.feature[0] == expected_feature
    _, expected_gain = find_best_splits(X.iloc[:, [expected_feature]], y, np.ones(8), "entropy")
    assert split.stump.gain[0] == pytest.approx(expected_gain)
    assert split.penalty == pytest.approx(2 * level_penalty if expected_feature == 0 else 0)


class HistogramSource:
    """Builds histograms with NumPy for a ``HistogramSplitter``. Every distinct value has its own bin."""

    def __init__(self, learner, X, y, weights):
        self.criterion = learner.criterion
        is_regression = self.criterion in ("squared_error", "poisson")
        subset = select_all_rows(learner, X, y, weights, is_regression)
        self.schema = subset.table.schema
        self.target = subset.target
        self.weights = weights
        self.codes = []
        self.level_counts = []
        bin_edges = {}
        for feature, column in enumerate(self.schema.feature_columns):
            values = subset.table.columns[feature]
            is_missing = np.isnan(values)
            level_count = len(column.levels)
            if not column.is_categorical:
                bin_edges[feature] = np.unique(values[~is_missing])[:-1]
                level_count = len(bin_edges[feature]) + 1
                values = np.searchsorted(bin_edges[feature], values)
            self.codes.append(np.where(is_missing, level_count, values).astype(int))
            self.level_counts.append(level_count)
        config = learner.build_grower_config(None, subset)
        self.splitter = HistogramSplitter(
            config, self.schema, self.target, bin_edges, np.array(self.level_counts)
        )

    def compute_class_factors(self, rows):
        if self.target.is_regression:
            return np.zeros(0)
        return np.bincount(self.target.class_indices[rows], self.weights[rows], len(self.target.classes))

    def compute_mean(self, rows):
        return np.average(self.target.values[rows], weights=self.weights[rows])

    def compute_regression_statistics(self, rows):
        y, weights = self.target.values[rows], self.weights[rows]
        mean = self.compute_mean(rows)
        target_offset = 0.0 if self.criterion == "poisson" else mean
        is_constant = np.ptp(y) == 0
        return RegressionStatistics(
            weight=weights.sum(),
            value=mean,
            target_offset=target_offset,
            target_sum=weights @ (y - target_offset),
            squared_error=weights @ (y - mean) ** 2,
            weighted_impurity=0.0 if is_constant else compute_weighted_impurity(self.criterion, y, weights),
        )

    def build_histogram(self, rows, statistics):
        y, weights = self.target.values[rows, None], self.weights[rows, None]
        sums = y - statistics.target_offset if statistics else y == np.arange(len(self.target.classes))
        row_terms = np.hstack([np.ones_like(weights), weights, weights * sums])
        return np.vstack(
            [
                (np.arange(level_count + 1)[:, None] == codes[rows]) @ row_terms
                for codes, level_count in zip(self.codes, self.level_counts, strict=True)
            ]
        )

    def create_root(self):
        """Return the root node and its rows."""
        rows = np.arange(len(self.weights))
        return self.splitter.create_root(
            len(rows), self.compute_class_factors(rows), self.compute_mean(rows)
        ), rows

    def split_node(self, node, rows, *, has_histogram=True):
        statistics = self.compute_regression_statistics(rows) if self.target.is_regression else None
        histogram = self.build_histogram(rows, statistics) if has_histogram else None
        return self.splitter.split_node(node, histogram, statistics)

    def grow_model(self, rng):
        """Split the pending nodes in random order, checking each child against the rows that reach it."""
        pending = [self.create_root()]
        while pending:
            node, rows = pending.pop(rng.integers(len(pending)))
            assert node.row_count == len(rows)
            assert_allclose(node.class_weights, self.compute_class_factors(rows))
            if self.target.is_regression:
                assert node.approximate_mean == pytest.approx(self.compute_mean(rows), abs=1e-9)
            if split := self.split_node(node, rows, has_histogram=node.may_split):
                is_right = split.is_right_bin[self.codes[split.feature][rows]]
                pending += zip(split.children, (rows[~is_right], rows[is_right]), strict=True)
        return self.build_model()

    def build_model(self):
        return Model(self.schema, self.splitter.build_tree(), classes=self.target.classes)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("criterion", "class_count"), HISTOGRAM_CRITERIA)
def test_histogram_splitter_matches_brute_force_at_every_node(criterion, class_count, seed):
    rng = np.random.default_rng([seed, class_count, len(criterion)])
    min_leaf_rows, max_depth = (4, 3) if seed >= 4 else (1, None)
    X, signal = make_random_table(rng, 50, categorical=min_leaf_rows == 1)
    y = make_target(signal, class_count)
    weights = rng.random(50) + 0.1 if seed % 2 else np.ones(50)
    learner = CartLearner(criterion=criterion, min_samples_leaf=min_leaf_rows, max_depth=max_depth)

    model = HistogramSource(learner, X, y, weights).grow_model(rng)

    validate_model(model)
    assert_tree_matches_brute_force(model, X, y, weights, criterion, min_leaf_rows, max_depth=max_depth)


def test_histogram_splitter_is_independent_of_node_order_and_initial_capacity(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 8, (400, 3)) * 1.0, columns=list("abc"))
    y = rng.integers(0, 3, 400)
    learner = CartLearner(criterion="gini")
    expected = HistogramSource(learner, X, y, np.ones(400)).grow_model(rng)
    monkeypatch.setattr(subtree_grower, "INITIAL_TASK_CAPACITY", 1)
    monkeypatch.setattr(subtree_grower, "MAX_INITIAL_NODE_BUFFER_SIZE", 0)

    model = HistogramSource(learner, X, y, np.ones(400)).grow_model(rng)

    assert model.tree.leaf_count > 100
    assert serialize_model(model) == serialize_model(expected)


def test_histogram_splitter_makes_leaf_of_node_without_histogram():
    X = pd.DataFrame({"x": [1.0, 2.0, 3.0, 4.0]})
    source = HistogramSource(CartLearner(criterion="gini"), X, [0, 0, 0, 1], np.ones(4))

    assert source.split_node(*source.create_root(), has_histogram=False) is None

    assert_array_equal(source.build_model().tree.value, [[0.75, 0.25]])


@pytest.mark.parametrize(
    ("y", "expected_first_branch"),
    [
        pytest.param([0, 0, 0, 1, 2, 2, 3, 3], 1, id="higher gain first"),
        pytest.param([0, 0, 1, 1, 2, 2, 3, 3], 0, id="leftmost on a tie"),
    ],
)
def test_histogram_split_priority_orders_nodes_for_best_first_growth(y, expected_first_branch):
    X = pd.DataFrame({"half": [0.0] * 4 + [1.0] * 4, "offset": [0.0, 1.0, 2.0, 3.0] * 2})
    source = HistogramSource(CartLearner(criterion="entropy"), X, y, np.ones(8))
    left, right = source.split_node(*source.create_root()).children

    priorities = [
        source.split_node(left, np.arange(4)).priority,
        source.split_node(right, np.arange(4, 8)).priority,
    ]

    assert (left.index, right.index) == (1, 2)
    assert priorities[expected_first_branch] < priorities[1 - expected_first_branch]
