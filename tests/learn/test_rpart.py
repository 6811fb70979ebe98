"""CART with surrogate splits and ``ccp_risk="error"`` against rpart's stored trees, by row partition."""

import numpy as np
import pytest

from glasstree import CARTClassifier, CARTRegressor
from glasstree.model.conditions import build_splits
from glasstree.model.validation import validate_model
from tests.learn.brute_force import compute_weighted_impurity, group_rows_by_node
from tests.learn.test_j48 import list_reference_tables
from tests.tables import MANIFEST, load_reference, load_table

RPART_DEFAULTS = {"min_samples_split": 20, "min_samples_leaf": 7, "max_depth": 30, "missing": "surrogate"}


def apply_rpart_split(split, X):
    """Return each row's direction: 1 for left, 0 for right, or NaN if ``split`` does not apply."""
    column = X[split["var"]]
    if "threshold" in split:
        is_left = (column < split["threshold"]) == (split["left_if"] == "<")
        return is_left.astype(float).where(column.notna()).to_numpy()
    directions = dict.fromkeys(split["left_levels"], 1.0) | dict.fromkeys(split["right_levels"], 0.0)
    return column.astype(object).map(directions).to_numpy(float)


def apply_split_condition(split_condition, X):
    """Like ``apply_rpart_split``, for a glasstree primary or surrogate split."""
    column = X[split_condition.column.name]
    directions = np.full(len(X), np.nan)
    for direction, condition in zip((1.0, 0.0), split_condition.branch_conditions, strict=True):
        if split_condition.column.is_categorical:
            directions[column.isin(condition.levels)] = direction
        else:
            directions[(column > condition.low) & (column <= condition.high)] = direction
    return directions


def is_same_partition(directions, other_directions):
    """Return whether the directions are equal, or equal after swapping left and right."""
    candidates = (other_directions, 1 - other_directions)
    return any(np.array_equal(directions, candidate, equal_nan=True) for candidate in candidates)


class RpartComparison:
    """Traverses rpart's tree together with the unpruned glasstree one, and explains every difference."""

    def __init__(self, X, y, reference):
        self.is_regression = y.dtype != "category"
        self.X = X
        self.y = y.to_numpy(float) if self.is_regression else y.cat.codes.to_numpy()
        self.rpart_nodes = {node["id"]: node for node in reference["frame"]}
        self.leaf_penalty = reference["cp"] * self.rpart_nodes[1]["dev"]
        estimator_type = CARTRegressor if self.is_regression else CARTClassifier
        unpruned_model = estimator_type(**RPART_DEFAULTS).fit(X, y).model_
        pruned_estimator = estimator_type(
            **RPART_DEFAULTS, ccp_risk="error", ccp_alpha=self.leaf_penalty / len(X)
        )
        self.pruned_model = pruned_estimator.fit(X, y).model_
        self.splits = build_splits(unpruned_model)
        self.node_rows = group_rows_by_node(unpruned_model, X)
        self.explained_differences = []
        self.rpart_leaf_rows = []

    def compute_gain(self, rows, directions):
        criterion = "squared_error" if self.is_regression else "gini"
        y = self.y[rows]
        node_impurity, *child_impurities = (
            compute_weighted_impurity(criterion, y[mask], np.ones(mask.sum()))
            for mask in (~np.isnan(directions), directions == 1, directions == 0)
        )
        return node_impurity - sum(child_impurities)

    def compare_subtrees(self, node=0, rpart_id=1):
        rpart_node = self.rpart_nodes[rpart_id]
        rows = self.node_rows[node]
        split = self.splits[node]
        assert rpart_node["n"] == len(rows)
        if rpart_node["var"] is None:
            self.rpart_leaf_rows.append(rows)
            return

        X = self.X.iloc[rows]
        primary = apply_split_condition(split.primary, X)
        rpart_primary = apply_rpart_split(rpart_node["primary"], X)
        if not is_same_partition(primary, rpart_primary):
            assert self.compute_gain(rows, primary) == pytest.approx(
                self.compute_gain(rows, rpart_primary), rel=1e-9
            )
            self.explained_differences.append("tied splits")
            return

        expected = rpart_primary
        for surrogate in rpart_node["surrogates"]:
            expected = np.where(np.isnan(expected), apply_rpart_split(surrogate, X), expected)
        left_fraction = np.nanmean(rpart_primary)
        if left_fraction == 0.5 and np.isnan(expected).any():
            self.explained_differences.append("rpart keeps rows in the node when the majority is tied")
            return
        expected = np.where(np.isnan(expected), left_fraction > 0.5, expected)
        directions = np.isin(rows, self.node_rows[split.children[0]]).astype(float)
        if not is_same_partition(directions, expected):
            reason = self.explain_surrogate_difference(split, rpart_node, X, primary, rpart_primary)
            self.explained_differences.append(reason)
            return

        children = split.children if np.array_equal(directions, expected) else split.children[::-1]
        for branch, child in enumerate(children):
            self.compare_subtrees(child, 2 * rpart_id + branch)

    def explain_surrogate_difference(self, split, rpart_node, X, primary, rpart_primary):
        surrogate_directions = [apply_split_condition(surrogate, X) for surrogate in split.surrogates]
        for surrogate, directions in zip(split.surrogates, surrogate_directions, strict=True):
            if surrogate.column.is_categorical and (directions == 1 - primary).sum() < 2:
                return "rpart rejects a categorical surrogate with fewer than two errors"
        expected_agreements = [
            (apply_rpart_split(surrogate, X) == rpart_primary).sum() for surrogate in rpart_node["surrogates"]
        ]
        assert [(directions == primary).sum() for directions in surrogate_directions] == expected_agreements
        return "tied surrogates"

    def compute_cost_complexity(self, leaf_rows):
        """Return the risk plus the penalty for the leaves, which pruning minimizes."""
        leaf_targets = [self.y[rows] for rows in leaf_rows]
        risks = [
            y.var() * len(y) if self.is_regression else len(y) - np.bincount(y).max() for y in leaf_targets
        ]
        return sum(risks) + self.leaf_penalty * len(leaf_rows)


@pytest.mark.parametrize("parameter_set", ["default", "cp_0.001"])
@pytest.mark.parametrize("name", list_reference_tables("rpart"))
def test_cart_fit_matches_rpart(name, parameter_set):
    X, y = load_table(name)
    reference = load_reference("rpart", name)[parameter_set]
    has_any_value = X.notna().any(axis=1).to_numpy()  # rpart drops the other rows; glasstree keeps them.
    X, y = X[has_any_value], y[has_any_value]
    comparison = RpartComparison(X, y, reference)

    comparison.compare_subtrees()

    model = comparison.pruned_model
    validate_model(model)
    if comparison.explained_differences:
        return
    leaf_rows = [rows for node, rows in enumerate(group_rows_by_node(model, X)) if model.tree.is_leaf[node]]
    if set(map(tuple, leaf_rows)) != set(map(tuple, comparison.rpart_leaf_rows)):
        # rpart's pruning is approximate, and rounding errors break its ties.
        rpart_cost = comparison.compute_cost_complexity(comparison.rpart_leaf_rows)
        assert comparison.compute_cost_complexity(leaf_rows) <= rpart_cost * (1 + 1e-12)
        return
    assert model.tree.leaf_count == reference["leaves"]
    if MANIFEST[name]["task"] == "regression":
        expected = [node["yval"] for node in reference["frame"] if node["var"] is None]
        np.testing.assert_allclose(np.sort(model.tree.value[model.tree.is_leaf, 0]), np.sort(expected))
    elif not X.isna().any(axis=None):
        assert model.predict(X).tolist() == reference["predicted"]


@pytest.mark.parametrize("name", ["glass", "diabetes"])
def test_feature_importances_include_surrogates_as_in_rpart(name):
    X, y = load_table(name)
    reference = load_reference("rpart", name)["default"]
    ccp_alpha = reference["cp"] * reference["frame"][0]["dev"] / len(X)

    estimator = CARTClassifier(**RPART_DEFAULTS, ccp_risk="error", ccp_alpha=ccp_alpha).fit(X, y)

    expected = np.array([reference["variable_importance"].get(column, 0.0) for column in X])
    np.testing.assert_allclose(estimator.feature_importances_, expected / expected.sum(), atol=1e-9)
