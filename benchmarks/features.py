"""Time algorithms, options, pruning, prediction and more: python -m benchmarks features [SECTION NAMES]."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import lightgbm
import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from uv import find_uv_bin

from benchmarks.harness import (
    GLASSTREE_PROGRAM,
    is_selected,
    measure_peak_memory,
    print_header,
    print_row,
    time_interleaved,
)
from benchmarks.workloads import LARGE_WORKLOADS, DatasetShape, Workload, generate_dataset
from glasstree import AutoTreeClassifier, C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier

REPOSITORY_ROOT = Path(__file__).parents[1]
FIRST_FIT_ARGUMENTS = ("fit", REPOSITORY_ROOT / "tests/classics/data/credit_g.csv", "--target", "class")
BYTES_PER_FLOAT64 = 8


def compare_with_baseline(task, function, baseline_name, baseline_function):
    function()  # Load the kernels outside the timer.
    seconds, _ = time_interleaved({"glasstree": function, "baseline": baseline_function})
    ratio = seconds["baseline"] / seconds["glasstree"]
    print_row(task, f"{seconds['glasstree']:.3g}", baseline_name, f"{ratio:.3g}x")


def benchmark_algorithms():
    for name in ("creditcard", "ieee_fraud", "fars", "adult", "letter"):
        workload = Workload(name)
        fit_cart = partial(CARTClassifier(max_depth=10).fit, workload.frame, workload.y)
        for algorithm, estimator_class in (("C4.5", C45Classifier), ("ID3", ID3Classifier)):
            fit = partial(estimator_class(max_depth=10).fit, workload.frame, workload.y)
            compare_with_baseline(f"{algorithm}, {name}, depth 10", fit, "CART", fit_cart)


def benchmark_options():
    for name, parameters in (
        ("california_housing", {"criterion": "absolute_error"}),
        ("normal", {"max_features": "sqrt"}),
        ("letter", {"max_features": "sqrt"}),
        ("normal", {"max_leaf_nodes": 100}),
        ("letter", {"max_leaf_nodes": 100}),
    ):
        workload = Workload(name, parameters)
        X = np.nan_to_num(workload.matrix)
        estimator_class = CARTClassifier if workload.class_count else CARTRegressor
        baseline_class = DecisionTreeClassifier if workload.class_count else DecisionTreeRegressor
        fit = partial(estimator_class(**parameters).fit, X, workload.y)
        fit_baseline = partial(baseline_class(**parameters).fit, X, workload.y)
        compare_with_baseline(workload, fit, "scikit-learn", fit_baseline)


def benchmark_binning():
    workload = Workload("creditcard")
    fit_exact = partial(CARTClassifier().fit, workload.matrix, workload.y)
    for method in ("quantile", "kmeans"):
        fit_binned = partial(CARTClassifier(binning=method).fit, workload.matrix, workload.y)
        compare_with_baseline(f"creditcard, {method} bins", fit_binned, "exact", fit_exact)


def benchmark_pruning():
    """Time each pruning method on a tree of about 20,000 leaves, against growing that tree."""
    workload = Workload("normal")
    estimators = {
        "cost-complexity": CARTClassifier(ccp_alpha=1e-5),
        "cost-complexity on error": CARTClassifier(ccp_alpha=1e-5, ccp_risk="error"),
    }
    for method in ("error_based", "pessimistic", "reduced_error"):
        estimators[method] = C45Classifier(pruning=method, mdl=False, min_samples_leaf=1, cuts="midpoint")
    for name, estimator in estimators.items():
        learner = estimator._build_learner()
        dataset = estimator._validate_training_data(workload.matrix, workload.y, None)
        grow = partial(learner.grow_unpruned, dataset, n_jobs=None)
        unpruned = grow()
        task = f"pruning {unpruned.tree.leaf_count:,} leaves, {name}"
        compare_with_baseline(task, partial(learner.prune_tree, unpruned), "growing", grow)


def benchmark_prediction():
    for workload in Workload("creditcard"), Workload("normal", {"max_depth": 12}), Workload("letter"):
        name = str(workload)
        row_major_matrix = np.ascontiguousarray(workload.matrix)
        tree = CARTClassifier(**workload.parameters).fit(row_major_matrix, workload.y)
        baseline = DecisionTreeClassifier(**workload.parameters).fit(row_major_matrix, workload.y)
        for task, X in (
            (f"predict, {name}", row_major_matrix),
            (f"predict, {name}, column-major", workload.matrix),
        ):
            compare_with_baseline(
                task, partial(tree.predict, X), "scikit-learn", partial(baseline.predict, X)
            )
        record = {f"x{index}": value for index, value in enumerate(row_major_matrix[0].tolist())}
        compare_with_baseline(
            f"predict_one, {name}",
            partial(tree.model_.predict_one, record),
            "scikit-learn",
            partial(baseline.predict, row_major_matrix[:1]),
        )


def benchmark_inputs():
    X, y = generate_dataset(DatasetShape(300_000, 5, level_counts=(3, 10, 50, 200, 1000)))
    text_columns = X.select_dtypes("category").columns
    frame = X.astype(dict.fromkeys(text_columns, "str"))
    labels = y.astype(int)
    lightgbm_parameters = {"objective": "regression", "max_depth": 8, "num_leaves": 256, "verbose": -1}

    def fit_lightgbm():
        dataset = lightgbm.Dataset(frame.astype(dict.fromkeys(text_columns, "category")), labels)
        return lightgbm.train(lightgbm_parameters, dataset, num_boost_round=1)

    tree = CARTClassifier(max_depth=8)
    compare_with_baseline(
        "text columns in pandas, depth 8", partial(tree.fit, frame, y), "LightGBM", fit_lightgbm
    )

    workload = Workload("normal")
    tree = CARTClassifier(max_depth=8)
    compare_with_baseline(
        "a row-major array, depth 8",
        partial(tree.fit, np.ascontiguousarray(workload.matrix), workload.y),
        "column-major",
        partial(tree.fit, workload.matrix, workload.y),
    )


def benchmark_tuning():
    workload = Workload("creditcard")
    compare_with_baseline(
        "the self-tuning tree, creditcard",
        partial(AutoTreeClassifier().fit, workload.matrix, workload.y),
        "one scikit-learn fit",
        partial(DecisionTreeClassifier().fit, workload.matrix, workload.y),
    )


def benchmark_scaling():
    fit_small = partial(CARTClassifier(max_depth=8).fit, *generate_dataset(DatasetShape(200_000, 30)))
    fit_large = partial(CARTClassifier(max_depth=8).fit, *generate_dataset(DatasetShape(2_000_000, 30)))
    compare_with_baseline("200,000 rows, depth 8", fit_small, "ten times the rows", fit_large)


def benchmark_threads():
    """Two independent one-thread fits at once show the speed-up that the machine itself allows."""
    for workload in map(replace, LARGE_WORKLOADS):
        estimator_class = CARTClassifier if workload.class_count else CARTRegressor
        X = workload.frame if workload.categorical_indices else workload.matrix

        def fit_tree(n_jobs, estimator_class=estimator_class, workload=workload, X=X):
            return estimator_class(**workload.parameters, n_jobs=n_jobs).fit(X, workload.y)

        with ThreadPoolExecutor(2) as executor:
            seconds, _ = time_interleaved(
                {
                    "one": partial(fit_tree, 1),
                    "two": partial(fit_tree, 2),
                    "pair": lambda executor=executor, fit_tree=fit_tree: list(executor.map(fit_tree, [1, 1])),
                }
            )
        print_row(
            f"two threads, {workload}",
            f"{seconds['two']:.3g}",
            f"one thread; two separate fits gain {2 * seconds['one'] / seconds['pair']:.2f}x",
            f"{seconds['one'] / seconds['two']:.2f}x",
        )


def benchmark_many_classes():
    """Measure the peak memory of a whole default ``glasstree fit``."""
    X = generate_dataset(DatasetShape(20_000, 4))[0].iloc[:, :3]
    ranks = (X["n0"] + X["n1"] / 50).rank().to_numpy(int) - 1
    with TemporaryDirectory() as directory:
        for class_count in 300, 3000:
            path = Path(directory, "classes.csv")
            X.assign(y=[f"c{label}" for label in ranks * class_count // len(X)]).to_csv(path, index=False)
            start_time = perf_counter()
            megabytes = measure_peak_memory([*GLASSTREE_PROGRAM, "fit", path, "--target", "y"])
            task = f"default fit command, 20,000 rows, {class_count:,} classes"
            print_row(task, f"{perf_counter() - start_time:.3g}", "peak memory", f"{megabytes:.0f} MB")


def read_memory_status(field):
    """Return a field of /proc/self/status in bytes."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def benchmark_memory():
    """Measure the increase in resident memory during a fit. It requires Linux and glibc."""
    for workload in map(replace, LARGE_WORKLOADS):  # Copies, so that each cached dataset is freed afterwards.
        estimator_class = CARTClassifier if workload.class_count else CARTRegressor
        fit = partial(estimator_class(**workload.parameters).fit, workload.frame, workload.y)
        fit()
        # Otherwise the second fit reuses freed memory, which is not counted.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak, VmHWM.
        initial_bytes = read_memory_status("VmRSS")
        fit()
        added_bytes = read_memory_status("VmHWM") - initial_bytes
        ratio = added_bytes / (workload.frame.size * BYTES_PER_FLOAT64)
        print_row(
            f"memory, {workload}", f"{added_bytes >> 20} MB", "of the table as float64", f"{ratio:.2f}x"
        )


def run_uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)


def time_fit_command(task, environment_directory):
    """Time one ``glasstree fit`` of 1,000 rows. The cache of compiled kernels starts empty."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    variables["NUMBA_CACHE_DIR"] = str(environment_directory / "cache")
    command = [environment_directory / "bin/glasstree", *FIRST_FIT_ARGUMENTS]
    start_time = perf_counter()
    subprocess.run(command, env=variables, check=True, capture_output=True)
    print_row(task, f"{perf_counter() - start_time:.3g}", "", "")


def benchmark_first_fit():
    with TemporaryDirectory() as directory:
        run_uv("build", "--wheel", "--python", sys.executable, "--out-dir", directory, REPOSITORY_ROOT)
        [wheel_path] = Path(directory).glob("*.whl")
        # uv writes no bytecode by default. With this option it does, as pip does.
        for label, options in ("without bytecode", []), ("with bytecode", ["--compile-bytecode"]):
            environment_directory = Path(directory, label)
            run_uv("venv", "--python", sys.executable, environment_directory)
            run_uv("pip", "install", "--python", environment_directory, *options, wheel_path)
            time_fit_command(f"first fit command, wheel installed {label}", environment_directory)
        [shipped_directory] = environment_directory.glob("**/glasstree/kernels/compiled")
        shutil.rmtree(shipped_directory)
        time_fit_command("first fit command, compiling every kernel", environment_directory)


SECTIONS = {
    "algorithms": benchmark_algorithms,
    "options": benchmark_options,
    "binning": benchmark_binning,
    "pruning": benchmark_pruning,
    "prediction": benchmark_prediction,
    "inputs": benchmark_inputs,
    "tuning": benchmark_tuning,
    "scaling": benchmark_scaling,
    "threads": benchmark_threads,
    "many_classes": benchmark_many_classes,
    "memory": benchmark_memory,
    "first_fit": benchmark_first_fit,
}


def main():
    print_header("Task", "Seconds", "Baseline", "Baseline's time / glasstree's")
    for name, run_section in SECTIONS.items():
        if is_selected(name):
            run_section()


if __name__ == "__main__":
    main()
