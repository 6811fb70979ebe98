"""Small inputs on which other decision tree libraries fail or give a wrong result."""

import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier, InputError, export_text
from glasstree.model.serialization import deserialize_model, serialize_model
from tests.learn.random_tables import make_random_table

CLASSIFIERS = [CARTClassifier(), C45Classifier(min_samples_leaf=1, pruning=None), ID3Classifier()]
ESTIMATORS = [
    *CLASSIFIERS,
    CARTRegressor(),
    CARTClassifier(missing="surrogate", soft_margin=0.1, binning="kmeans"),
]


def make_column(*values):
    return np.array(values, float)[:, None]


def get_finite_thresholds(estimator):
    thresholds = estimator.model_.tree.conditions.thresholds
    return thresholds[thresholds < np.inf].tolist()


def round_trip_model(estimator):
    """Return the estimator's model after serialization and deserialization, which both validate it."""
    return deserialize_model(serialize_model(estimator.model_))


@pytest.mark.parametrize("estimator", CLASSIFIERS)
@pytest.mark.parametrize(
    "values",
    [(1700000000, 1700000030), (20260103, 20260104), (1e-9, 2e-9), (1, np.nextafter(1, 2)), (0, 5e-324)],
)
def test_fit_separates_close_values(estimator, values):
    X = make_column(*values)

    assert estimator.fit(X, [0, 1]).predict(X).tolist() == [0, 1]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1, 1e9)])
def test_cart_regressor_fit_is_invariant_to_target_scale_and_offset(scale, offset):
    X = make_column(1, 2, 3, 4)
    y = np.array([0, 0, 0, 1.0]) * scale + offset

    estimator = CARTRegressor().fit(X, y)

    assert get_finite_thresholds(estimator) == [3.5]
    assert (estimator.predict(X) == y).all()


def test_cart_regressor_fit_gives_one_exact_leaf_for_constant_target():
    estimator = CARTRegressor().fit(make_column(*range(77)), [19.99] * 77)

    assert estimator.model_.tree.value.tolist() == [[19.99]]


@pytest.mark.parametrize("estimator_type", [CARTClassifier, CARTRegressor])
@pytest.mark.parametrize("seed", range(4))
def test_cart_fit_treats_weights_as_repeated_rows_at_any_scale(estimator_type, seed):
    rng = np.random.default_rng(seed)
    X, signal = make_random_table(rng, 300)
    y = np.floor(signal * 3)
    repeat_counts = rng.integers(0, 4, 300)

    def fit_conditions(X, y, weights):
        conditions = estimator_type().fit(X, y, weights).model_.tree.conditions
        return conditions.feature.tolist(), conditions.thresholds.tolist(), conditions.branches.tolist()

    assert fit_conditions(X, y, np.full(300, 0.1)) == fit_conditions(X, y, None)
    expected = fit_conditions(X.loc[X.index.repeat(repeat_counts)], y.repeat(repeat_counts), None)
    for scale in (1, 0.1, 1e-90, 1e90):
        assert fit_conditions(X, y, repeat_counts * scale) == expected


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_fit_raises_with_row_index_of_invalid_weight(weight):
    with pytest.raises(InputError, match="row 2"):
        CARTClassifier().fit(make_column(1, 2, 3), [0, 1, 0], [1, 1, weight])


def test_cart_fit_breaks_ties_by_first_feature_and_lowest_threshold():
    estimator = CARTClassifier(max_depth=1).fit(np.tile(make_column(1, 2, 3, 4), 3), [0, 1, 1, 0])

    assert estimator.tree_.feature[0] == 0
    assert get_finite_thresholds(estimator) == [1.5]


def test_fit_prune_copy_serialize_and_export_support_depth_1499():
    X = make_column(*range(1500))
    y = np.arange(1500) % 2

    estimator = CARTClassifier(shrinkage=0.001).fit(X, y)

    assert estimator.get_depth() == 1499
    for restored in (deepcopy(estimator), pickle.loads(pickle.dumps(estimator)), round_trip_model(estimator)):
        assert (restored.predict(X) == y).all()
    assert export_text(estimator).count("1 row") == 1500
    assert estimator.cost_complexity_pruning_path(X, y).n_leaves[[0, -1]].tolist() == [1500, 1]
    assert C45Classifier(min_samples_leaf=1, mdl=False).fit(X, y).score(X, y) >= 0.5


@pytest.mark.parametrize("estimator", [*CLASSIFIERS, CARTClassifier(binning="kmeans", max_bins=4)])
@pytest.mark.parametrize(
    "values", [(-np.inf, 0, 1, np.inf), (-np.inf, np.inf), (-1e308, 1e308, np.inf, np.nan)]
)
def test_fit_gives_finite_thresholds_for_read_only_infinite_and_missing_values(estimator, values):
    X = make_column(*values).repeat(3, axis=0)
    X.flags.writeable = False
    y = np.arange(len(values)).repeat(3)

    model = round_trip_model(estimator.fit(X, y))

    is_known = ~np.isnan(X[:, 0])
    assert (model.predict(X) == y)[is_known].all()
    assert "inf" not in export_text(model)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (make_column(1), [1]),
        (make_column(1, 2, 3), [1, 1, 1]),
        (make_column(np.nan, np.nan), [1, 2]),
        (make_column(7, 7), [1, 2]),
        (pd.DataFrame({"c": pd.Categorical([None, None])}), [1, 2]),
    ],
)
def test_fit_gives_single_leaf_when_no_split_exists(estimator, X, y):
    model = round_trip_model(estimator.fit(X, y))

    assert export_text(model).count("\n") == model.tree.node_count == 1


def test_cart_fit_splits_missing_from_known_values():
    estimator = CARTClassifier().fit(make_column(1, 2, np.nan, np.nan), [0, 0, 1, 1])

    assert estimator.predict(make_column(1e300, np.nan)).tolist() == [0, 1]
    assert "x0 is missing: 1" in export_text(estimator)


def test_c45_fit_uses_declared_class_order_for_ties_but_sorts_classes():
    y = pd.Categorical(["ok", "fraud"], ["ok", "unused", "fraud"])

    estimator = C45Classifier().fit(make_column(1, 1), y)

    assert estimator.classes_.tolist() == ["fraud", "ok"]
    assert estimator.predict(make_column(1)).tolist() == ["ok"]
