"""CART's class priors and misclassification costs, against Breiman's definitions."""

import numpy as np
import pytest

from glasstree import CARTClassifier, InputError
from glasstree.model.validation import validate_model
from tests.learn.brute_force import assert_tree_matches_brute_force, group_rows_by_node
from tests.learn.random_tables import make_random_table


def test_cart_fit_with_priors_and_costs_uses_altered_priors():
    X, signal = make_random_table(np.random.default_rng(5), 120, missing=False)
    y = np.floor(signal * 2.999).astype(int)
    priors = np.array([0.6, 0.3, 0.1])
    costs = 1 - np.eye(3)
    costs[2, 0] = 9

    model = CARTClassifier(max_depth=2, priors=priors, costs=costs).fit(X, y).model_

    validate_model(model)
    prior_factors = priors / np.bincount(y) * 120
    altered_weights = (prior_factors * costs.sum(axis=1))[y]
    weighted_model = CARTClassifier(max_depth=2).fit(X, y, altered_weights).model_
    assert_tree_matches_brute_force(weighted_model, X, y, altered_weights, "gini", max_depth=2)
    assert (model.apply(X) == weighted_model.apply(X)).all()
    for node, rows in enumerate(group_rows_by_node(model, X)):
        class_weights = np.bincount(y[rows], minlength=3) * prior_factors
        np.testing.assert_allclose(model.tree.value[node], class_weights / class_weights.sum())
        assert model.node_class_indices[node] == (class_weights @ costs).argmin()


@pytest.mark.parametrize(("false_negative_cost", "expected_total_cost"), [(5, 50), (20, 90)])
def test_cart_predict_with_costs_minimizes_total_cost(false_negative_cost, expected_total_cost):
    X = [[0]] * 100
    y = np.array(["good"] * 90 + ["fraud"] * 10)

    y_pred = CARTClassifier(costs={"fraud": {"good": false_negative_cost}}).fit(X, y).predict(X)

    assert np.where(y == "fraud", false_negative_cost, 1)[y_pred != y].sum() == expected_total_cost


@pytest.mark.parametrize("label_type", [int, str])
def test_cart_fit_rejects_cost_of_correct_prediction(label_type):
    costs = {label_type(1): {label_type(1): 5, label_type(0): 2}}

    with pytest.raises(InputError, match="0 for a correct prediction"):
        CARTClassifier(costs=costs).fit([[0], [1]], [0, 1])
