"""The grower against brute force, and against itself with other threads, storage and buffer capacities.

The Makefile also runs this file with bounds checks, and uncompiled without the tests named ``*threads*``.
"""

import numpy as np
import pandas as pd
import pytest

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
from glasstree.kernels.engine.buffers import RowBuffers
from glasstree.learn import cart, grower, grower_config, id3_c45, learner, subtree_grower
from glasstree.learn.subtree_grower import SubtreeGrower
from glasstree.model.serialization import serialize_model
from glasstree.model.validation import validate_model
from tests.learn.brute_force import (
    assert_tree_matches_brute_force,
    compute_weighted_impurity,
    find_best_splits,
)
from tests.learn.random_tables import make_random_table, make_target, make_wide_table

CRITERIA_AND_CLASS_COUNTS = [
    ("gini", 2), ("gini", 4), ("entropy", 2), ("entropy", 3), ("hellinger", 2),
    ("squared_error", 0), ("poisson", 0), ("absolute_error", 0),
]  # fmt: skip


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("criterion", "class_count"), CRITERIA_AND_CLASS_COUNTS)
def test_cart_fit_selects_first_best_split_at_every_node(criterion, class_count, seed):
    rng = np.random.default_rng([seed, class_count, len(criterion)])
    is_large = seed % 3 == 0 and criterion != "absolute_error"
    has_leaf_minimums = seed % 4 == 1
    row_count = 400 if is_large else int(rng.integers(2, 45))
    max_depth = 2 if is_large else None
    min_leaf_rows, min_weight_fraction = (3, 0.051) if has_leaf_minimums else (1, 0.0)
    # Ordering levels by their mean is exact neither for absolute error nor under leaf minimums.
    is_ordering_exact = criterion != "absolute_error" and not has_leaf_minimums
    X, signal = make_random_table(rng, row_count, categorical=is_ordering_exact)
    y = make_target(signal, class_count)
    weight_choices = [np.ones(row_count), rng.random(row_count) + 0.1, rng.integers(1, 4, row_count) * 1.0]
    weights = weight_choices[rng.integers(3)]
    estimator = (CARTClassifier if class_count else CARTRegressor)(
        criterion=criterion,
        max_depth=max_depth,
        min_samples_leaf=min_leaf_rows,
        min_weight_fraction_leaf=min_weight_fraction,
    )

    model = estimator.fit(X, y, weights).model_

    validate_model(model)
    min_leaf_weight = min_weight_fraction * weights.sum()
    assert_tree_matches_brute_force(
        model, X, y, weights, criterion, min_leaf_rows, min_leaf_weight, max_depth
    )


@pytest.mark.parametrize("criterion", ["gini", "entropy", "hellinger"])
@pytest.mark.parametrize("seed", range(6))
def test_scan_sorted_binary_skips_no_block_with_best_split_of_rare_class(criterion, seed):
    rng = np.random.default_rng(seed)
    X, signal = make_random_table(rng, 1500, categorical=False)
    y = signal + rng.normal(size=1500) * 0.3 > 1.25
    class_weight = {False: 1.0, True: [1.0, 7.3][seed % 2]}

    model = CARTClassifier(criterion=criterion, max_depth=1, class_weight=class_weight).fit(X, y).model_

    assert_tree_matches_brute_force(model, X, y, np.where(y, class_weight[True], 1.0), criterion, max_depth=1)


def test_order_levels_heuristic_is_within_five_percent_of_best_multiclass_subset():
    rng = np.random.default_rng(0)
    for _ in range(3):
        codes = rng.integers(0, 13, 400)
        y = np.array(
            [rng.choice(4, p=probabilities) for probabilities in rng.dirichlet(np.ones(4), 13)[codes]]
        )
        X = pd.DataFrame({"c": pd.Categorical(codes)})

        gain = CARTClassifier(max_depth=1).fit(X, y).model_.tree.gain[0]

        _, best_gain = find_best_splits(X, y, np.ones(400), "gini")
        assert 0.95 * best_gain <= gain <= best_gain + 1e-9


def test_cart_fit_scores_category_subsets_by_median_for_absolute_error():
    X = pd.DataFrame({"c": list("aaabbbcccddd")})
    y = np.array([1, 2, 3, 50, 51, 52, 2, 3, 4, 49, 50, 90.0])

    tree = CARTRegressor(criterion="absolute_error", max_depth=1).fit(X, y).model_.tree

    assert tree.value[1:, 0].tolist() == [2.5, 50.5]
    root_error, left_error, right_error = (
        compute_weighted_impurity("absolute_error", values, np.ones(len(values)))
        for values in (y, y[y < 9], y[y > 9])
    )
    assert tree.gain[0] == pytest.approx(root_error - left_error - right_error)


def parallelize_small_tables(monkeypatch):
    for module in (grower, learner):
        monkeypatch.setattr(module, "MIN_VALUES_PER_THREAD", 200)


@pytest.mark.parametrize(
    "estimator",
    [
        CARTClassifier(),
        CARTClassifier(criterion="entropy", missing="surrogate", max_depth=6),
        CARTClassifier(max_leaf_nodes=60),
        CARTClassifier(max_features=2, random_state=1),
        CARTRegressor(min_samples_leaf=3),
        CARTRegressor(criterion="absolute_error", max_depth=5),
        C45Classifier(),
        C45Classifier(pruning=None, mdl=False),
        ID3Classifier(),
    ],
    ids=str,
)
@pytest.mark.parametrize("class_count", [2, 5])
def test_grow_tree_is_identical_for_any_number_of_threads(estimator, class_count, monkeypatch):
    parallelize_small_tables(monkeypatch)
    X, signal = make_wide_table(np.random.default_rng(class_count), 2000, table_count=3)
    y = make_target(signal, class_count)

    serial_model, *parallel_models = (
        estimator.set_params(n_jobs=n_jobs).fit(X, y).model_ for n_jobs in (1, 2, 5)
    )

    validate_model(serial_model)
    assert serial_model.tree.leaf_count > 5
    assert [serialize_model(model) for model in parallel_models] == [serialize_model(serial_model)] * 2


@pytest.mark.parametrize(
    "estimator",
    [
        CARTClassifier(),
        CARTClassifier(criterion="entropy"),
        CARTRegressor(),
        C45Classifier(),
        ID3Classifier(),
    ],
    ids=str,
)
@pytest.mark.parametrize("class_count", [2, 5])
def test_grow_tree_is_identical_for_histogram_and_presorted_features(estimator, class_count, monkeypatch):
    # With this many columns, the packed codes need several words per row.
    X, signal = make_wide_table(np.random.default_rng(class_count), 1500, table_count=4)
    y = make_target(signal, class_count)

    def fit_tree(max_histogram_bins):
        for module in (cart, id3_c45):
            monkeypatch.setattr(module, "compute_max_histogram_bins", lambda *_: max_histogram_bins)
        return estimator.fit(X, y).model_.tree

    presorted_tree, histogram_tree = fit_tree(0), fit_tree(2000)

    assert presorted_tree.leaf_count > 5
    assert histogram_tree.feature.tolist() == presorted_tree.feature.tolist()
    assert histogram_tree.conditions.thresholds.tolist() == presorted_tree.conditions.thresholds.tolist()
    assert histogram_tree.weight == pytest.approx(presorted_tree.weight)


def use_coarse_features(monkeypatch, bin_count):
    """Make every numeric feature with more than two values coarse, and cache the sums of small nodes too."""
    monkeypatch.setattr(cart, "compute_max_histogram_bins", lambda *_: 2)
    monkeypatch.setattr(cart, "compute_coarse_bin_count", lambda *_: bin_count)
    monkeypatch.setattr(grower_config, "MIN_CACHED_ROWS", 2)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("criterion", "class_count"), [("gini", 2), ("entropy", 2), ("hellinger", 2), ("squared_error", 0)]
)
def test_cart_fit_with_coarse_features_selects_first_best_split(criterion, class_count, seed, monkeypatch):
    rng = np.random.default_rng([seed, len(criterion)])
    use_coarse_features(monkeypatch, [7, 31, 63][seed % 3])
    X, signal = make_random_table(rng, 300, categorical=False)
    y = make_target(signal, class_count)
    weights = [np.ones(300), rng.random(300) + 0.1][seed % 2]
    min_leaf_rows = 20 if seed % 4 == 0 else 1
    estimator = (CARTClassifier if class_count else CARTRegressor)(
        criterion=criterion, max_depth=3, min_samples_leaf=min_leaf_rows
    )

    model = estimator.fit(X, y, weights).model_

    assert_tree_matches_brute_force(model, X, y, weights, criterion, min_leaf_rows, max_depth=3)


def make_awkward_features(rng, row_count):
    """Return columns with infinities, both zeros, heavy tails, a frequent value and distant clusters."""
    normal = rng.normal(size=(6, row_count))
    special_values = rng.choice([-np.inf, -np.finfo(float).max, -0.0, 0.0, np.inf, np.nan], row_count)
    columns = [
        np.where(rng.random(row_count) < 0.5, special_values, normal[0]),
        normal[1] / normal[2] ** 3,
        np.maximum(normal[3], 1.0),
        normal[4] + 1e12 * (normal[5] > 0),
        np.where(normal[5] > -1, np.nan, normal[2].round(1)),
    ]
    X = pd.DataFrame(dict(enumerate(columns)))
    return X, (X.rank(pct=True).fillna(0.9).sum(axis=1) + rng.normal(size=row_count) / 2).rank(pct=True)


@pytest.mark.parametrize(
    "estimator",
    [
        CARTClassifier(max_depth=7),
        CARTClassifier(criterion="entropy", class_weight="balanced", min_samples_leaf=9),
        CARTClassifier(max_leaf_nodes=25),
        CARTClassifier(max_features=2, random_state=1, max_depth=6),
        CARTRegressor(max_depth=6),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(2))
def test_grow_tree_is_identical_for_coarse_and_presorted_features(estimator, seed, monkeypatch):
    X, signal = make_awkward_features(np.random.default_rng(seed), 1200)
    y = signal.where(signal < 0.998, 1e7) if isinstance(estimator, CARTRegressor) else signal > 0.8
    monkeypatch.setattr(cart, "compute_max_histogram_bins", lambda *_: 0)
    expected = estimator.fit(X, y).model_.tree
    use_coarse_features(monkeypatch, 63)

    tree = estimator.fit(X, y).model_.tree

    assert expected.leaf_count > 10
    assert tree.feature.tolist() == expected.feature.tolist()
    assert tree.conditions.thresholds.tolist() == expected.conditions.thresholds.tolist()
    assert tree.missing_branch.tolist() == expected.missing_branch.tolist()
    assert tree.gain == pytest.approx(expected.gain)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("estimator_class", [CARTClassifier, CARTRegressor])
def test_grow_tree_with_coarse_features_is_identical_for_any_number_of_threads(
    estimator_class, is_weighted, monkeypatch
):
    rng = np.random.default_rng(0)
    parallelize_small_tables(monkeypatch)
    use_coarse_features(monkeypatch, 127)
    X, signal = make_awkward_features(rng, 6000)
    y = signal if estimator_class is CARTRegressor else signal > 0.6
    weights = rng.random(len(X)) if is_weighted else None

    expected, *models = (
        serialize_model(estimator_class(max_depth=9, n_jobs=n_jobs).fit(X, y, weights).model_)
        for n_jobs in (1, 2, 5)
    )

    assert models == [expected] * 2


@pytest.mark.parametrize(("missing_count", "expects_leaves"), [(3_000, False), (12_000, True)])
def test_finalize_leaf_children_stops_low_weight_branches_only_above_max_row_copies(
    missing_count, expects_leaves
):
    rng = np.random.default_rng(0)
    level_sizes = np.array([3000, *[20] * 30])
    codes = np.append(np.repeat(np.arange(31), level_sizes), np.full(missing_count, -1))
    X = pd.DataFrame(
        {"device": pd.Categorical.from_codes(codes, range(31)), "side": rng.choice(["a", "b"], len(codes))}
    )
    y = np.where(codes < 0, rng.random(len(X)) < 0.5 + 0.02 * (X.side == "a"), codes > 0)

    tree = ID3Classifier().fit(X.assign(side=X.side.where(codes != 0, "a")), y).model_.tree

    children = np.flatnonzero(tree.parent == 0)
    known_class_weights = np.array([np.bincount(y[codes == code], minlength=2) for code in range(31)])
    missing_class_weights = np.outer(level_sizes / level_sizes.sum(), np.bincount(y[codes < 0]))
    np.testing.assert_allclose(tree.class_weights[children], known_class_weights + missing_class_weights)
    assert tree.row_count[children].tolist() == (level_sizes + missing_count).tolist()
    assert tree.is_leaf[children].tolist() == [False, *[expects_leaves] * 30]


TREE_BUFFER_NAMES = {"pending_tasks", "task_heap", "nodes", "class_weights", "conditions", "routes"}


def use_minimum_capacities(monkeypatch, *, exact):
    """Make every subtree start with no spare capacity. Return a set that collects the resized buffers' names.

    With ``exact``, a buffer grows only to the size that the kernel requested. If a request is too small, the
    run with bounds checks then raises IndexError.
    """
    resized_names = set()
    start_subtree = SubtreeGrower.start_subtree
    resize_buffers = SubtreeGrower.resize_buffers
    ensure_capacity = subtree_grower.ensure_capacity

    def truncate_array(array, size, axis):
        return array.take(np.arange(size), axis)

    def truncate_and_start_subtree(self, subtree):
        if not self.counters.node_count:
            empty_buffers = {
                name: truncate_array(getattr(self.tree, name), 0, 0) for name in TREE_BUFFER_NAMES
            }
            root_stack = truncate_array(self.tree.pending_tasks, 1, 0)
            self.tree = self.tree._replace(**empty_buffers | {"pending_tasks": root_stack})
        rows = RowBuffers(*(truncate_array(array, subtree.task.free_start, -1) for array in subtree.rows))
        start_subtree(self, subtree._replace(rows=rows))

    def resize_and_record_buffers(self):
        old_buffers = self.tree._asdict() | self.rows._asdict()
        resize_buffers(self)
        new_buffers = self.tree._asdict() | self.rows._asdict()
        resized_names.update(
            name for name, array in new_buffers.items() if array.shape != old_buffers[name].shape
        )

    def ensure_exact_capacity(array, required_size, axis=0):
        resized = ensure_capacity(array, required_size, axis)
        return array if resized is array else truncate_array(resized, required_size, axis)

    monkeypatch.setattr(SubtreeGrower, "start_subtree", truncate_and_start_subtree)
    monkeypatch.setattr(SubtreeGrower, "resize_buffers", resize_and_record_buffers)
    if exact:
        monkeypatch.setattr(subtree_grower, "ensure_capacity", ensure_exact_capacity)
    return resized_names


RESIZING_ESTIMATORS = [
    CARTClassifier(),
    CARTClassifier(missing="surrogate"),
    CARTClassifier(max_leaf_nodes=30),
    CARTRegressor(min_samples_leaf=3),
    C45Classifier(pruning=None, mdl=False),
    ID3Classifier(max_depth=3),
]


def make_resizing_data(row_count):
    """Return three classes, and numeric and categorical columns that all have missing values."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "continuous": rng.normal(size=row_count),
            "few_values": rng.integers(0, 4, row_count) * 1.0,
            "category": pd.Categorical(rng.integers(0, 6, row_count)),
        }
    )
    signal = X.astype(float).rank(pct=True).sum(axis=1) + rng.normal(size=row_count) * 0.3
    return X.mask(rng.random(X.shape) < 0.2), pd.qcut(signal, 3, labels=False).to_numpy()


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("estimator", RESIZING_ESTIMATORS, ids=str)
def test_resize_buffers_from_minimum_capacities_gives_identical_model(estimator, exact, monkeypatch):
    X, y = make_resizing_data(200)
    expected = serialize_model(estimator.fit(X, y).model_)
    resized_names = use_minimum_capacities(monkeypatch, exact=exact)

    model = estimator.fit(X, y).model_

    assert serialize_model(model) == expected
    assert model.tree.leaf_count > 10
    is_fractional = isinstance(estimator, C45Classifier | ID3Classifier)  # Only that routing copies rows.
    assert resized_names == TREE_BUFFER_NAMES | (set(RowBuffers._fields) if is_fractional else set())


@pytest.mark.parametrize("estimator", RESIZING_ESTIMATORS, ids=str)
def test_resize_buffers_on_several_threads_gives_identical_model(estimator, monkeypatch):
    X, y = make_resizing_data(3000)
    expected = serialize_model(estimator.fit(X, y).model_)
    parallelize_small_tables(monkeypatch)
    resized_names = use_minimum_capacities(monkeypatch, exact=True)

    model = type(estimator)(**estimator.get_params() | {"n_jobs": 3}).fit(X, y).model_

    assert serialize_model(model) == expected
    assert resized_names >= TREE_BUFFER_NAMES


def test_resize_buffers_from_minimum_capacities_matches_brute_force(monkeypatch):
    X, y = make_resizing_data(60)
    use_minimum_capacities(monkeypatch, exact=True)

    model = CARTClassifier().fit(X, y).model_

    assert_tree_matches_brute_force(model, X, y, np.ones(60), "gini")
