"""The fit benchmark on datasets of extreme shape: python -m benchmarks shapes [SUBSTRINGS of their names]."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.fit import benchmark_workloads
from benchmarks.workloads import DATASET_SHAPES, DatasetShape, Workload, generate_dataset

NORMAL_90TH_PERCENTILE = 1.28


def make_mostly_missing_dataset():
    X, y = generate_dataset(DATASET_SHAPES["normal"])
    return X.mask(np.random.default_rng(1).random(X.shape) < 0.9), y


def make_mostly_tied_dataset():
    X, y = generate_dataset(DATASET_SHAPES["normal"])
    return X.clip(lower=NORMAL_90TH_PERCENTILE), y


def make_sorted_dataset():
    X, y = generate_dataset(DATASET_SHAPES["normal"])
    return X.apply(np.sort), y.iloc[X["n0"].argsort()]


def make_alternating_dataset():
    """The classes alternate along the only informative feature, so each split separates a single row."""
    X = pd.DataFrame({"position": np.arange(10_000.0), "zero": 0.0})
    return X, pd.Series(pd.Categorical(np.arange(10_000) % 2))


def make_workload(name, make_dataset, max_depth=8, skipped_libraries=()):
    return Workload(
        name,
        parameters={} if max_depth is None else {"max_depth": max_depth},
        skipped_libraries=("obliquetree", *skipped_libraries),
        make_dataset=make_dataset,
    )


WORKLOADS = [
    make_workload("5,000 columns", partial(generate_dataset, DatasetShape(2_000, 5_000))),
    make_workload("200 classes", partial(generate_dataset, DatasetShape(50_000, 20, class_count=200))),
    make_workload(
        "100,000 levels",
        partial(generate_dataset, DatasetShape(300_000, 5, level_counts=(100_000,))),
        skipped_libraries=("YDF",),
    ),
    make_workload("90% missing", make_mostly_missing_dataset),
    make_workload("90% tied", make_mostly_tied_dataset),
    make_workload("already sorted", make_sorted_dataset),
    make_workload(
        "10,000 deep",
        make_alternating_dataset,
        max_depth=None,
        skipped_libraries=("YDF", "LightGBM", "XGBoost"),
    ),
    make_workload(
        "2,000,000 rows",
        partial(generate_dataset, DatasetShape(2_000_000, 30)),
        skipped_libraries=("scikit-learn",),
    ),
]

if __name__ == "__main__":
    benchmark_workloads(WORKLOADS)
