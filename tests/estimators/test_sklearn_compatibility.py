"""The estimators compared with scikit-learn's decision trees, and used in scikit-learn's meta-estimators."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
from glasstree.model.metadata import ModelMetadata
from tests.tables import load_table

TREE_LEAF = -1
ROW_COUNT = 250

# (criterion, class count), where 0 classes means regression.
CRITERIA = [
    ("gini", 2),
    ("gini", 3),
    ("entropy", 2),
    ("log_loss", 4),
    ("squared_error", 0),
    ("poisson", 0),
    ("absolute_error", 0),
]
PARAMETER_SETS = [
    {},
    {"max_depth": 3},
    {"min_samples_split": 25},
    {"min_samples_split": 0.13},
    {"min_samples_leaf": 7},
    {"min_samples_leaf": 0.031},
    {"min_weight_fraction_leaf": 0.06},
    {"min_impurity_decrease": 0.006},
    {"max_leaf_nodes": 9},
    {"max_leaf_nodes": 12, "max_depth": 4},
    {"ccp_alpha": 0.012},
    {"class_weight": "balanced", "max_depth": 4},
    {"class_weight": {0: 2.5}, "max_depth": 4},
    {"monotonic_cst": [1, -1, 0, 0], "max_depth": 4},
]


def make_numeric_data(seed, class_count, has_missing=False):
    """Return X, y and weights. X is exact in scikit-learn's float32, and the weights make tied gains rare."""
    rng = np.random.default_rng(seed)
    X = np.round(rng.normal(size=(ROW_COUNT, 4)) * [1000, 1000, 4, 1000])
    signal = (X[:, 0] - X[:, 1]) / 1000 + np.sin(X[:, 2]) + rng.normal(size=ROW_COUNT)
    ranks = np.argsort(np.argsort(signal))
    y = ranks * class_count // ROW_COUNT if class_count else np.exp(signal / 3)
    missing_fraction = 0.15 if has_missing else 0.0
    X[rng.random(X.shape) < missing_fraction] = np.nan
    weights = rng.random(ROW_COUNT) + 0.5
    return X, y, weights


def make_estimator_pair(class_count, **parameters):
    """Return a CART estimator and scikit-learn's equivalent, with the same parameters."""
    if class_count:
        return CARTClassifier(**parameters), DecisionTreeClassifier(**parameters)
    return CARTRegressor(**parameters), DecisionTreeRegressor(**parameters)


def compute_impurity_decrease(tree, node):
    weighted_impurity = tree.impurity * tree.weighted_n_node_samples
    left_child = tree.children_left[node]
    right_child = tree.children_right[node]
    return weighted_impurity[node] - weighted_impurity[left_child] - weighted_impurity[right_child]


def assert_trees_equal_up_to_ties(estimator, reference, X):
    """Compare the trees from the root, and return the number of nodes compared.

    Two splits must have equal gain. If they partition the rows differently, their subtrees are skipped.
    """
    paths = estimator.decision_path(X).tocsc()
    reference_paths = reference.decision_path(X).tocsc()
    tree = estimator.tree_
    reference_tree = reference.tree_
    pending_pairs = [(0, 0)]
    compared_count = 0
    while pending_pairs:
        node, reference_node = pending_pairs.pop()
        compared_count += 1
        assert tree.n_node_samples[node] == reference_tree.n_node_samples[reference_node]
        expected_weight = reference_tree.weighted_n_node_samples[reference_node]
        assert tree.weighted_n_node_samples[node] == pytest.approx(expected_weight)
        assert tree.impurity[node] == pytest.approx(reference_tree.impurity[reference_node], abs=1e-9)
        np.testing.assert_allclose(tree.value[node], reference_tree.value[reference_node], atol=1e-9)

        children = [tree.children_left[node], tree.children_right[node]]
        reference_children = [
            reference_tree.children_left[reference_node],
            reference_tree.children_right[reference_node],
        ]
        is_leaf = children[0] == TREE_LEAF
        if is_leaf and reference_tree.impurity[reference_node] < 1e-12:
            continue  # Rounding errors make scikit-learn split some pure nodes.
        assert is_leaf == (reference_children[0] == TREE_LEAF)
        if is_leaf:
            continue
        expected_decrease = compute_impurity_decrease(reference_tree, reference_node)
        assert compute_impurity_decrease(tree, node) == pytest.approx(expected_decrease, abs=1e-8)
        for ordered_children in (reference_children, reference_children[::-1]):
            differing_row_count = (paths[:, children[0]] != reference_paths[:, ordered_children[0]]).nnz
            if differing_row_count == 0:
                pending_pairs.extend(zip(children, ordered_children, strict=True))
    return compared_count


@pytest.mark.parametrize("parameters", PARAMETER_SETS, ids=str)
@pytest.mark.parametrize(("criterion", "class_count"), CRITERIA)
def test_cart_fit_matches_sklearn_tree(criterion, class_count, parameters):
    seed = PARAMETER_SETS.index(parameters)
    is_class_weight_invalid = "class_weight" in parameters and not class_count
    is_monotonic_cst_invalid = "monotonic_cst" in parameters and class_count > 2
    if is_class_weight_invalid or is_monotonic_cst_invalid:
        parameters = {"max_depth": 2}
        seed = 99
    X, y, weights = make_numeric_data(seed, class_count, has_missing=seed % 2 == 0)
    estimator, reference = make_estimator_pair(class_count, criterion=criterion, random_state=0, **parameters)

    estimator.fit(X, y, weights)
    reference.fit(X, y, weights)

    assert assert_trees_equal_up_to_ties(estimator, reference, X) > 0.6 * reference.tree_.node_count


@pytest.mark.parametrize(("criterion", "class_count"), [("gini", 3), ("squared_error", 0)])
def test_cost_complexity_pruning_path_matches_sklearn(criterion, class_count):
    X, y, weights = make_numeric_data(1, class_count)
    estimator, reference = make_estimator_pair(class_count, criterion=criterion, min_samples_leaf=6)

    path = estimator.cost_complexity_pruning_path(X, y, weights)

    expected_path = reference.cost_complexity_pruning_path(X, y, weights)
    np.testing.assert_allclose(path.ccp_alphas, expected_path.ccp_alphas, atol=1e-12)
    np.testing.assert_allclose(path.impurities, expected_path.impurities, atol=1e-12)
    leaf_counts = [
        estimator.set_params(ccp_alpha=alpha).fit(X, y, weights).get_n_leaves() for alpha in path.ccp_alphas
    ]
    assert leaf_counts == path.n_leaves.tolist()


def test_tree_arrays_route_rows_to_same_leaves_as_apply():
    X, y, weights = make_numeric_data(2, 2, has_missing=True)
    estimator = CARTClassifier(max_depth=3).fit(X, y, weights)
    tree = estimator.tree_

    leaves = []
    for row in X:
        node = 0
        while tree.children_left[node] != TREE_LEAF:
            value = row[tree.feature[node]]
            goes_left = tree.missing_go_to_left[node] if np.isnan(value) else value <= tree.threshold[node]
            node = tree.children_left[node] if goes_left else tree.children_right[node]
        leaves.append(node)

    assert leaves == estimator.apply(X).tolist()
    assert [path.indices[-1] for path in tree.decision_path(X)] == leaves


def test_feature_importances_match_sklearn():
    X, y, weights = make_numeric_data(2, 2, has_missing=True)
    estimator, reference = make_estimator_pair(2, max_depth=3)

    importances = estimator.fit(X, y, weights).feature_importances_

    np.testing.assert_allclose(importances, reference.fit(X, y, weights).feature_importances_)


def list_root_features(X, y, seed_count):
    """Return the root's feature for each seed, when one feature is sampled per split."""
    stump = CARTClassifier(max_features=1, max_depth=1)
    return [stump.set_params(random_state=seed).fit(X, y).tree_.feature[0] for seed in range(seed_count)]


def test_max_features_samples_features_uniformly():
    X, y, _ = make_numeric_data(3, 2)

    assert np.abs(np.bincount(list_root_features(X, y, 400)) - 100).max() < 30


def test_max_features_skips_constant_features():
    X, y, _ = make_numeric_data(3, 2)
    X[:, 1:] = 0

    assert set(list_root_features(X, y, 20)) == {0}


def test_fit_on_sparse_input_matches_dense_input():
    X, y, _ = make_numeric_data(4, 2)
    X[np.abs(X) < 500] = 0

    dense_estimator = CARTClassifier().fit(X, y)
    sparse_estimator = CARTClassifier().fit(sparse.csr_array(X), y)

    assert sparse_estimator.apply(sparse.csc_matrix(X)).tolist() == dense_estimator.apply(X).tolist()


@parametrize_with_checks([CARTClassifier(), CARTRegressor(), C45Classifier(), ID3Classifier()])
def test_estimators_pass_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "estimator", [CARTClassifier(max_depth=2), C45Classifier(max_depth=2), ID3Classifier(max_depth=2)]
)
def test_classifiers_work_in_sklearn_meta_estimators_and_permutation_importance(estimator):
    X, y, _ = make_numeric_data(5, 2)

    for meta_estimator in (
        make_pipeline(StandardScaler(), estimator),
        GridSearchCV(estimator, {"max_depth": [1, 2, 3]}),
        CalibratedClassifierCV(estimator),
        BaggingClassifier(estimator, random_state=0),
        AdaBoostClassifier(estimator, n_estimators=15, random_state=0),
    ):
        assert cross_val_score(meta_estimator, X, y).mean() > 0.6  # Chance accuracy is 0.5 ± 0.03.

    fitted = clone(estimator).fit(X, y)
    importances = permutation_importance(fitted, X, y, random_state=0).importances_mean
    assert importances.max() > 0.1
    assert not importances[fitted.feature_importances_ == 0].any()


@pytest.mark.parametrize("estimator", [CARTClassifier(missing="surrogate"), C45Classifier()])
def test_pickle_and_deepcopy_preserve_tree_with_categorical_features(estimator):
    X, y = load_table("labor")
    fitted = clone(estimator).fit(X, y)

    for duplicate in (pickle.loads(pickle.dumps(fitted)), deepcopy(fitted)):
        assert (duplicate.predict_proba(X) == fitted.predict_proba(X)).all()
        # Not the function that computes it, which holds training rows.
        assert isinstance(vars(duplicate.model_)["metadata"], ModelMetadata)
