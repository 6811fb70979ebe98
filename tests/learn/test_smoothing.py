"""Shrinkage, soft thresholds and Laplace smoothing, against their definitions."""

import numpy as np
import pytest

from glasstree import C45Classifier, CARTClassifier, CARTRegressor
from tests.learn.brute_force import group_rows_by_node
from tests.tables import load_table


@pytest.mark.parametrize("estimator_type", [CARTClassifier, C45Classifier])
def test_apply_shrinkage_scales_each_change_from_parent_to_child(estimator_type):
    X, y = load_table("labor")
    tree = estimator_type(shrinkage=0).fit(X, y).model_.tree

    shrunk_tree = estimator_type(shrinkage=12).fit(X, y).model_.tree

    for node in range(tree.node_count):
        expected = tree.value[0].copy()
        child = node
        while child:
            parent = tree.parent[child]
            expected += (tree.value[child] - tree.value[parent]) / (1 + 12 / tree.weight[parent])
            child = parent
        np.testing.assert_allclose(shrunk_tree.value[node], expected, atol=1e-12)


def test_apply_soft_thresholds_uses_fraction_of_node_range_and_makes_predictions_continuous():
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(800, 2))
    y = np.log(X).sum(axis=1) + rng.normal(size=800)
    hard_estimator = CARTRegressor(max_depth=3, soft_margin=0).fit(X, y)

    soft_estimator = CARTRegressor(max_depth=3, soft_margin=0.05).fit(X, y)

    conditions = soft_estimator.model_.tree.conditions
    node_rows = group_rows_by_node(hard_estimator.model_, X)
    ranges = [
        np.ptp(np.percentile(X[node_rows[node], feature], [1, 99]))
        for node, feature in zip(conditions.node, conditions.feature, strict=True)
    ]
    np.testing.assert_allclose(conditions.soft_width, 0.05 * np.array(ranges), rtol=5e-3)
    diagonal = np.linspace([0, 0], [6, 6], 20_000)
    assert np.abs(np.diff(soft_estimator.predict(diagonal))).max() < 0.02
    assert np.abs(np.diff(hard_estimator.predict(diagonal))).max() > 0.5


def test_apply_laplace_smoothing_adds_one_to_each_class():
    estimator = C45Classifier(laplace=True).fit([[0]] * 6 + [[1]] * 4, ["good"] * 6 + ["bad"] * 4)

    np.testing.assert_allclose(estimator.predict_proba([[0], [1]]), [[1 / 8, 7 / 8], [5 / 6, 1 / 6]])
