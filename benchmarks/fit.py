"""Time one tree against five other libraries: python -m benchmarks fit [SUBSTRINGS of workload names]."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import libraries
from benchmarks.harness import is_selected, print_header, print_row, time_interleaved
from benchmarks.workloads import WORKLOADS


def compute_training_loss(workload, predictions):
    """Return the mean squared error: of the prediction, of class 1's probability, or summed over classes."""
    if workload.class_count > 2:
        omits_empty_classes = predictions.shape[1] < workload.class_count
        classes = np.unique(workload.y) if omits_empty_classes else np.arange(workload.class_count)
        squared_errors = ((predictions - (workload.y[:, None] == classes)) ** 2).sum(axis=1)
    else:
        squared_errors = (predictions.reshape(len(workload.y), -1)[:, -1] - workload.y) ** 2
    return np.average(squared_errors, weights=workload.sample_weight)


def benchmark_workload(workload):
    glasstree_adapter = libraries.prepare_glasstree(workload)
    leaf_count, _ = glasstree_adapter.inspect_tree(glasstree_adapter.fit())  # This also loads the kernels.
    adapter_factories = {
        "scikit-learn": libraries.prepare_sklearn,
        "YDF": libraries.prepare_ydf,
        "obliquetree": libraries.prepare_obliquetree,
    }
    if workload.class_count <= 2:  # The boosting libraries cannot grow one tree for more classes.
        adapter_factories["LightGBM"] = partial(libraries.prepare_lightgbm, leaf_count=leaf_count)
        adapter_factories["XGBoost"] = libraries.prepare_xgboost
    adapters = {"glasstree": glasstree_adapter}
    for library, prepare_adapter in adapter_factories.items():
        if library not in workload.skipped_libraries:
            adapters[library] = prepare_adapter(workload)

    seconds, trees = time_interleaved({library: adapter.fit for library, adapter in adapters.items()})

    for library, adapter in adapters.items():
        leaf_count, predictions = adapter.inspect_tree(trees[library])
        print_row(
            workload,
            library,
            f"{seconds[library]:.3g}",
            f"{seconds[library] / seconds['glasstree']:.1f}x",
            f"{leaf_count:,}",
            f"{compute_training_loss(workload, predictions):.4g}",
        )


def benchmark_workloads(workloads):
    print_header("Workload", "Library", "Seconds", "Time / glasstree's", "Leaves", "Training loss")
    for workload in workloads:
        if is_selected(str(workload)):
            benchmark_workload(replace(workload))  # A copy, so that its cached dataset is freed afterwards.


if __name__ == "__main__":
    benchmark_workloads(WORKLOADS)
