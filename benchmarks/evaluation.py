"""Time the segment table and the metrics for 1,000,000 rows: python -m benchmarks evaluation."""

from time import process_time
from timeit import repeat

import numpy as np
import polars as pl

import glasstree
from benchmarks.harness import print_header, print_row
from benchmarks.views import generate_dataset
from glasstree.evaluate.predictions import predict_labeled_rows

PART_COUNT = 10  # Of 100,000 rows each.


def measure_cpu_seconds(function):
    return min(repeat(function, timer=process_time, repeat=3, number=1))


def measure_evaluation(model, X, y):
    """Return the CPU seconds of prediction, and those that each result takes beyond it."""
    prediction_seconds = measure_cpu_seconds(lambda: model.predict_proba(X))
    segment_seconds = measure_cpu_seconds(lambda: glasstree.build_segment_table(model, X, y))
    metric_seconds = measure_cpu_seconds(lambda: predict_labeled_rows(model, X, y).build_report())
    return prediction_seconds, segment_seconds - prediction_seconds, metric_seconds - prediction_seconds


def main():
    parts = [generate_dataset(seed) for seed in range(1, PART_COUNT + 1)]
    X = pl.concat([features for features, _ in parts], rechunk=True)
    y = pl.Series(np.concatenate([labels for _, labels in parts]))
    print_header("Leaves", "Prediction", "Segment table, beyond it", "Metrics and PSI, beyond it")
    for leaf_count in (30, 1000):
        model = glasstree.CARTClassifier(max_leaf_nodes=leaf_count).fit(*generate_dataset(seed=0)).model_
        print_row(f"{leaf_count:,}", *(f"{seconds:.2f} s" for seconds in measure_evaluation(model, X, y)))


if __name__ == "__main__":
    main()
