"""Time TreeSearchCV against GridSearchCV over scikit-learn's tree, both on every core.

Where GridSearchCV would need minutes or hours, its time is estimated from a random sample of its fits.
"""

import os
from functools import partial

import numpy as np
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold, train_test_split
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import is_selected, print_header, print_row, time_interleaved
from benchmarks.workloads import Workload
from glasstree import CARTClassifier, TreeSearchCV
from glasstree.table.dataset import Dataset
from glasstree.table.inference import infer_table
from glasstree.table.target import encode_class_target
from glasstree.tuning.resampling import SmoteResampler

LARGE_GRID = {
    "max_depth": [5, 10, 15, 20, None],
    "min_samples_split": [2, 5, 10],
    "min_samples_leaf": [1, 2, 4],
    "criterion": ["gini", "entropy"],
    "max_features": ["sqrt", "log2", None],
}
SMALL_GRID = {
    "max_depth": [3, 5, 7],
    "min_samples_split": [10, 30],
    "min_impurity_decrease": [0.001, 0.01],
    "ccp_alpha": [0, 0.01],
}
FOLD_COUNT = 5


def load_arrays(dataset_name):
    workload = Workload(dataset_name)
    return workload.matrix, workload.y


def load_creditcard_after_smote():
    X, y = load_arrays("creditcard")
    X_train, _, y_train, _ = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    dataset = Dataset(table=infer_table(X_train), target=encode_class_target(y_train, len(y_train)))
    resampled = SmoteResampler()(dataset)
    return np.array(resampled.table.columns).T, resampled.target.class_indices


def estimate_grid_search_seconds(X, y, grid, sampled_fit_count):
    """Extrapolate GridSearchCV's time from ``sampled_fit_count`` candidates on one fold, with no refit."""
    rng = np.random.default_rng(0)
    # max_features affects the time most, so the sample is stratified by it.
    candidates = sorted(ParameterGrid(grid), key=lambda candidate: str(candidate.get("max_features")))
    sampled_candidates = [rng.choice(stratum) for stratum in np.array_split(candidates, sampled_fit_count)]
    search = GridSearchCV(
        DecisionTreeClassifier(),
        [{name: [value] for name, value in candidate.items()} for candidate in sampled_candidates],
        scoring="roc_auc",
        cv=[next(StratifiedKFold(FOLD_COUNT).split(X, y))],
        n_jobs=-1,
        refit=False,
    )
    results = search.fit(X, y).cv_results_
    seconds_per_fit = (results["mean_fit_time"] + results["mean_score_time"]).mean()
    return seconds_per_fit * len(candidates) * FOLD_COUNT / os.process_cpu_count()


def benchmark_search(name, load_data, grid, sampled_fit_count=None):
    """Print one row, if ``name`` is selected. With ``sampled_fit_count``, GridSearchCV is only estimated."""
    if not is_selected(name):
        return
    X, y = load_data()
    options = {"param_grid": grid, "scoring": "roc_auc", "cv": FOLD_COUNT, "n_jobs": -1}
    searches = {"glasstree": lambda: TreeSearchCV(CARTClassifier(random_state=0), **options).fit(X, y)}
    if not sampled_fit_count:
        searches["baseline"] = lambda: GridSearchCV(DecisionTreeClassifier(), **options).fit(X, y)
    CARTClassifier(ccp_alpha=0.1).fit(X[:999], np.arange(999) % 2).predict(X)  # Compile outside the timer.

    seconds, _ = time_interleaved(searches)

    estimate_note = ""
    if sampled_fit_count:
        seconds["baseline"] = estimate_grid_search_seconds(X, y, grid, sampled_fit_count)
        estimate_note = f" (estimated from {sampled_fit_count} fits)"
    print_row(
        name,
        f"{len(y):,}",
        f"{seconds['glasstree']:.3g}",
        f"{seconds['baseline']:,.3g}{estimate_note}",
        f"{seconds['baseline'] / seconds['glasstree']:.0f}x",
    )


def main():
    print_header("Search", "Rows", "TreeSearchCV, s", "GridSearchCV, s", "Speed-up")
    benchmark_search("24 candidates, credit_g", partial(load_arrays, "credit_g"), SMALL_GRID)
    benchmark_search(
        "24 candidates, creditcard", partial(load_arrays, "creditcard"), SMALL_GRID, sampled_fit_count=12
    )
    benchmark_search(
        "270 candidates, creditcard after SMOTE",
        load_creditcard_after_smote,
        LARGE_GRID,
        sampled_fit_count=18,
    )


if __name__ == "__main__":
    main()
