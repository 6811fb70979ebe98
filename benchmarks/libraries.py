"""Adapters that fit one tree with each library.

Each ``prepare_*`` function converts the workload to the library's preferred input, outside the timer.
"""

import os
import pickle
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE, Popen
from typing import NamedTuple

import numpy as np

from benchmarks.harness import ExternalTiming

CORE_COUNT = os.process_cpu_count()


class TreeAdapter(NamedTuple):
    fit: Callable  # Takes no argument and returns the tree. It includes sorting and binning.
    inspect_tree: Callable  # Takes the tree, and returns its leaf count and its training-set predictions.


def _inspect_estimator(estimator, workload, X):
    predictions = estimator.predict_proba(X) if workload.class_count else estimator.predict(X)
    return estimator.get_n_leaves(), predictions


def prepare_glasstree(workload):
    from glasstree import CARTClassifier, CARTRegressor

    estimator_class = CARTClassifier if workload.class_count else CARTRegressor
    X = workload.frame if workload.categorical_indices else workload.matrix
    return TreeAdapter(
        fit=lambda: estimator_class(**workload.parameters).fit(X, workload.y),
        inspect_tree=lambda tree: _inspect_estimator(tree, workload, X),
    )


def prepare_sklearn(workload):
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    estimator_class = DecisionTreeClassifier if workload.class_count else DecisionTreeRegressor
    X = workload.matrix.astype(np.float32)
    return TreeAdapter(
        fit=lambda: estimator_class(**workload.parameters, random_state=0).fit(X, workload.y),
        inspect_tree=lambda tree: _inspect_estimator(tree, workload, X),
    )


def prepare_lightgbm(workload, leaf_count):
    """LightGBM allocates for ``leaf_count`` leaves. Squared error on 0/1 labels selects Gini's splits."""
    import lightgbm

    X = workload.matrix
    y = workload.y.astype(np.float32)
    parameters = {
        "objective": "regression",
        "learning_rate": 1,
        "max_depth": workload.parameters.get("max_depth", -1),
        "num_leaves": leaf_count,
        "min_data_in_leaf": 1,
        "min_sum_hessian_in_leaf": 0,
        "min_data_per_group": 1,
        "cat_smooth": 0,
        "cat_l2": 0,
        "num_threads": CORE_COUNT,
        "force_col_wise": True,
        "verbose": -1,
    }

    def fit():
        dataset = lightgbm.Dataset(
            X, y, weight=workload.sample_weight, categorical_feature=workload.categorical_indices
        )
        return lightgbm.train(parameters, dataset, num_boost_round=1)

    def inspect_tree(booster):
        return booster.predict(X, pred_leaf=True).max() + 1, booster.predict(X)

    return TreeAdapter(fit, inspect_tree)


def prepare_xgboost(workload):
    import xgboost

    X = np.ascontiguousarray(workload.matrix, np.float32)
    y = workload.y.astype(np.float32)
    feature_types = ["c" if index in workload.categorical_indices else "q" for index in range(X.shape[1])]
    parameters = {
        "tree_method": "hist",
        "eta": 1,
        "max_depth": workload.parameters.get("max_depth", 0),
        "lambda": 0,
        "min_child_weight": 0,
        "nthread": CORE_COUNT,
        "max_cached_hist_node": 4096,  # At its default, a tree of 20,000 leaves takes over 9 GB.
    }

    def fit():
        matrix = xgboost.QuantileDMatrix(X, y, weight=workload.sample_weight, feature_types=feature_types)
        return xgboost.train(parameters, matrix, num_boost_round=1)

    def inspect_tree(booster):
        predictions = booster.predict(xgboost.DMatrix(X, feature_types=feature_types))
        return booster.get_dump()[0].count("leaf="), predictions

    return TreeAdapter(fit, inspect_tree)


def prepare_ydf(workload):
    import ydf

    columns = {f"x{index}": values.astype(np.float32) for index, values in enumerate(workload.matrix.T)}
    categorical_names = [f"x{index}" for index in workload.categorical_indices]
    for name in categorical_names:
        columns[name] = np.nan_to_num(columns[name], nan=-1).astype(np.int32) + 1
    columns["y"] = workload.y if workload.class_count else workload.y.astype(np.float32)
    if workload.sample_weight is not None:
        columns["weight"] = workload.sample_weight.astype(np.float32)
    max_depth = workload.parameters.get("max_depth")
    parameters = {
        "label": "y",
        "weights": "weight" if "weight" in columns else None,
        "min_examples": 1,
        "validation_ratio": 0.0,
        "task": ydf.Task.CLASSIFICATION if workload.class_count else ydf.Task.REGRESSION,
        "num_threads": CORE_COUNT,
        "max_depth": -1 if max_depth is None else max_depth + 1,  # YDF counts the root as depth 1.
        "sorting_strategy": "PRESORT",
        "features": [(name, ydf.Semantic.CATEGORICAL) for name in categorical_names],
        "include_all_columns": True,
        "min_vocab_frequency": 1,
        "max_vocab_count": -1,
    }

    def fit():
        return ydf.CartLearner(**parameters).train(columns, verbose=0)

    def inspect_tree(tree):
        predictions = tree.predict(columns)
        if workload.class_count > 2:
            predictions = predictions[:, np.argsort([int(label) for label in tree.label_classes()])]
        return (tree.num_nodes() + 1) // 2, predictions

    return TreeAdapter(fit, inspect_tree)


def prepare_obliquetree(workload):
    """obliquetree has no build for this Python version, so obliquetree_worker.py runs it in a subprocess."""
    from uv import find_uv_bin

    categorical_indices = workload.categorical_indices
    X = workload.matrix.copy("F")
    # It rejects missing values in a categorical feature, so they become level 0.
    X[:, categorical_indices] = np.nan_to_num(X[:, categorical_indices] + 1)
    parameters = {
        "use_oblique": False,
        "max_depth": workload.parameters.get("max_depth", -1),
        "categories": categorical_indices,
    }
    script_path = Path(__file__).with_name("obliquetree_worker.py")
    process = Popen([find_uv_bin(), "run", "--quiet", "--script", script_path], stdin=PIPE, stdout=PIPE)

    def send_request(request):
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    def fit():
        return ExternalTiming(send_request("fit"))

    def inspect_tree(_timing):
        with process:
            return send_request("inspect")

    send_request((workload.class_count, parameters, X, workload.y.astype(float), workload.sample_weight))
    return TreeAdapter(fit, inspect_tree)
