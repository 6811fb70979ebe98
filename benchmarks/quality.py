"""Ten-fold accuracy of the self-tuning tree, compared with J48, rpart and scikit-learn on the same folds.

It requires GLASSTREE_DATA, which holds the datasets, the folds and the other programs' scores.
"""

import gzip
import json
import sys

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import print_header, print_row
from glasstree import AutoTreeClassifier, AutoTreeRegressor
from tests.tables import DATA_DIRECTORY, load_table

CLASSIFICATION_DATASETS = [
    "vote", "colic", "glass", "diabetes", "titanic", "credit_g", "soybean", "car", "hypothyroid", "splice",
    "nursery", "mammography", "letter", "credit_default", "bank_marketing", "adult",
]  # fmt: skip
REGRESSION_DATASETS = ["california_housing", "auto_mpg"]
# The display name for each key of scores.json.
CLASSIFICATION_BASELINES = {"j48": "J48", "rpart": "rpart", "sklearn": "scikit-learn"}
REGRESSION_BASELINES = {"rpart": "rpart", "sklearn": "scikit-learn"}
FOLD_COUNT = 10
LEAF_LIMITS = (8, 16)


def cross_validate(estimator, X, y, fold_indices, leaf_limits=()):
    """Return the percent accuracy or the RMSE, pooled over the folds, and the mean leaf count.

    Such a pair follows for each of ``leaf_limits``.
    """
    predictions = np.empty((1 + len(leaf_limits), len(y)), object)
    leaf_counts = np.zeros(len(predictions))
    for fold_index in range(FOLD_COUNT):
        is_test = fold_indices == fold_index
        estimator.fit(X[~is_test], y[~is_test])
        for index, fitted in enumerate([estimator, *(estimator.at_most(limit) for limit in leaf_limits)]):
            predictions[index, is_test] = fitted.predict(X[is_test])
            leaf_counts[index] += fitted.get_n_leaves() / FOLD_COUNT
    if is_regressor(estimator):
        scores = np.mean((predictions - y.to_numpy()) ** 2, axis=1) ** 0.5
    else:
        scores = 100 * np.mean(predictions == y.to_numpy(), axis=1)
    return list(zip(scores, leaf_counts, strict=True))


def parse_folds(fold_digits):
    return np.array(list(fold_digits), int)


def print_results(name, results):
    print_row(name, *(f"{accuracy:.1f} ({leaf_count:,.0f})" for accuracy, leaf_count in results))


def print_means(all_results):
    accuracies, leaf_counts = np.array(all_results).T  # Each is indexed by program, then by dataset.
    means = zip(accuracies.mean(axis=1), np.exp(np.log(leaf_counts).mean(axis=1)), strict=True)
    print_row(
        "Mean (geometric, for leaves)",
        *(f"{accuracy:.2f} ({leaf_count:.0f})" for accuracy, leaf_count in means),
    )


def benchmark_unseen_datasets():
    """Compare with scikit-learn on datasets that guided no default."""
    print_header("Dataset", "Accuracy % (leaves)", "scikit-learn")
    tables = {name: load_table(name) for name in ("labor", "mushroom", "fars")}
    tables["breast_cancer"] = load_breast_cancer(return_X_y=True, as_frame=True)
    tables["iris"] = load_iris(return_X_y=True, as_frame=True)
    all_results = []
    for name, (X, y) in tables.items():
        fold_indices = np.random.default_rng(0).permutation(len(y)) % FOLD_COUNT
        results = cross_validate(AutoTreeClassifier(), X, y, fold_indices)
        results += cross_validate(DecisionTreeClassifier(random_state=0), pd.get_dummies(X), y, fold_indices)
        print_results(name, results)
        all_results.append(results)
    print_means(all_results)


def benchmark_classification(folds, baseline_scores):
    limit_titles = [f"At most {limit} leaves" for limit in LEAF_LIMITS]
    print_header("Dataset", "Accuracy % (leaves)", *limit_titles, *CLASSIFICATION_BASELINES.values())
    all_results = []
    for name in CLASSIFICATION_DATASETS:
        results = cross_validate(
            AutoTreeClassifier(), *load_table(name), parse_folds(folds[name]), LEAF_LIMITS
        )
        for baseline in CLASSIFICATION_BASELINES:
            scores = baseline_scores[name][baseline]
            results.append((100 * scores["accuracy"], scores["mean_leaves"]))
        print_results(name, results)
        all_results.append(results)
    print_means(all_results)


def benchmark_regression(folds, baseline_scores):
    print_header("Dataset", "RMSE (leaves)", *REGRESSION_BASELINES.values())
    for name in REGRESSION_DATASETS:
        results = cross_validate(AutoTreeRegressor(), *load_table(name), parse_folds(folds[name]))
        for baseline in REGRESSION_BASELINES:
            scores = baseline_scores[name][baseline]
            results.append((scores["rmse"], scores["mean_leaves"]))
        print_row(name, *(f"{rmse:,.5g} ({leaf_count:,.0f})" for rmse, leaf_count in results))


def main():
    scores_path = DATA_DIRECTORY / "reference/scores.json"
    if not scores_path.exists():
        sys.exit(__doc__)
    folds = json.loads(gzip.decompress((DATA_DIRECTORY / "reference/folds.json.gz").read_bytes()))
    baseline_scores = json.loads(scores_path.read_bytes())["datasets"]
    benchmark_classification(folds, baseline_scores)
    print()
    benchmark_regression(folds, baseline_scores)
    print()
    benchmark_unseen_datasets()


if __name__ == "__main__":
    main()
