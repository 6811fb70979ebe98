"""Fit one tree of depth 8 from Parquet files, on two Dask workers with one thread and 1.5 GB each.

python -m benchmarks cluster [scale] [peers] [rare] [predict]

The generated files need 9 GB of disk space.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import dask.dataframe as dd
from pyarrow import parquet
from sklearn.metrics import average_precision_score

import glasstree
from benchmarks.cluster_trial import MAX_DEPTH, ROWS_PER_FILE, generate_partition
from benchmarks.harness import (
    GLASSTREE_PROGRAM,
    format_parameters,
    is_selected,
    measure_peak_memory,
    print_header,
    print_row,
)
from benchmarks.workloads import load_dataset

SMALL_MILLION_ROWS = 3
LARGE_MILLION_ROWS = 30
TRIAL_COLUMNS = ("Million rows", "Seconds", "Worker, MB", "Client, MB", "Sent, MB", "Average precision")
RARE_CLASS_PARAMETERS = [
    {"criterion": "entropy", "max_leaf_nodes": 12, "shrinkage": 10},
    {"criterion": "entropy", "max_depth": 5},
    {"max_depth": 4, "min_samples_leaf": 20},
    {"max_depth": 8},
]


def write_partitions(directory, million_rows):
    """Return the paths of Parquet files that hold ``million_rows``, writing those that do not exist."""
    paths = [directory / f"{index}.parquet" for index in range(round(million_rows * 1e6 / ROWS_PER_FILE))]
    for index, path in enumerate(paths):
        if not path.exists():
            generate_partition(seed=index).to_parquet(path, use_dictionary=False)
    os.sync()  # So that no fit competes with the disk writes.
    return paths


def run_trial(method, directory, million_rows):
    """Measure one fit in a new process, which kills its workers whatever their state."""
    file_count = len(write_partitions(directory, million_rows))
    command = [sys.executable, "-m", "benchmarks.cluster_trial", method, directory, str(file_count)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def print_trial(method, million_rows, trial, reference_trial=None):
    """Print a row whose last cell is the time as a multiple of ``reference_trial``'s."""
    if "failure" in trial:
        print_row(method, million_rows, trial["failure"], *[""] * 5)
        return
    has_reference = reference_trial and "failure" not in reference_trial
    print_row(
        method,
        million_rows,
        f"{trial['seconds']:.1f}",
        *(f"{trial[key] / 1e6:,.0f}" for key in ("worker_bytes", "client_bytes", "sent_bytes")),
        f"{trial['average_precision']:.3f}",
        f"{trial['seconds'] / reference_trial['seconds']:.1f}x" if has_reference else "",
    )


def benchmark_scale(directory):
    print_header("Fit", *TRIAL_COLUMNS, "Time / first row's")
    first_trial = run_trial("glasstree", directory, SMALL_MILLION_ROWS)
    print_trial("glasstree", SMALL_MILLION_ROWS, first_trial, first_trial)
    for method, million_rows in (
        ("glasstree", LARGE_MILLION_ROWS),
        ("regression", LARGE_MILLION_ROWS),
        ("in memory", SMALL_MILLION_ROWS),
    ):
        print_trial(method, million_rows, run_trial(method, directory, million_rows), first_trial)


def benchmark_other_libraries(directory):
    """Add a million rows at a time until the library fails, and compare at its largest successful size."""
    print_header("Library", *TRIAL_COLUMNS, "Time / glasstree's")
    for library in ("LightGBM", "XGBoost"):
        successful_trials = {}
        for million_rows in range(SMALL_MILLION_ROWS, LARGE_MILLION_ROWS + 1):
            trial = run_trial(library, directory, million_rows)
            if "failure" in trial:
                print_trial(library, million_rows, trial)
                break
            successful_trials[million_rows] = trial
        if successful_trials:
            million_rows = max(successful_trials)
            glasstree_trial = run_trial("glasstree", directory, million_rows)
            print_trial(library, million_rows, successful_trials[million_rows], glasstree_trial)
            print_trial("glasstree", million_rows, glasstree_trial)


def benchmark_rare_class(_directory):
    """Compare exact and binned splits by average precision on the latest 30% of creditcard."""
    X, labels = load_dataset("creditcard")
    y = labels.cat.codes
    training_row_count = int(0.7 * len(y))
    frame = dd.from_pandas(X.assign(label=y)[:training_row_count], npartitions=4)
    dask_data = (frame.drop(columns="label"), frame.label)
    in_memory_data = (X[:training_row_count], y[:training_row_count])

    def format_test_score(parameters, training_data):
        classifier = glasstree.CARTClassifier(**parameters).fit(*training_data)
        scores = classifier.predict_proba(X[training_row_count:])[:, 1]
        return f"{average_precision_score(y[training_row_count:], scores):.3f}"

    print_header("Parameters", "Exact", "Dask", "Dask, sample of a tenth", "Quantile bins")
    for parameters in RARE_CLASS_PARAMETERS:
        # The whole table fits in the sample that selects bin edges. A smaller one simulates a larger table.
        with patch("glasstree.cluster.dataset.MAX_SAMPLE_ROWS", training_row_count // 10):
            small_sample_score = format_test_score(parameters, dask_data)
        print_row(
            format_parameters(parameters),
            format_test_score(parameters, in_memory_data),
            format_test_score(parameters, dask_data),
            small_sample_score,
            format_test_score(parameters | {"binning": "quantile"}, in_memory_data),
        )


def benchmark_predict_command(directory):
    """Time ``glasstree predict`` on one large file, without a cluster."""
    model_path = directory / "model.json"
    data_path = directory / "all_rows.parquet"
    X = generate_partition(seed=0)
    y = X.pop("label")
    glasstree.save(glasstree.CARTClassifier(max_depth=MAX_DEPTH).fit(X, y), model_path)
    command = [*GLASSTREE_PROGRAM, "predict", model_path, data_path, "--out", directory / "scores.csv"]
    print_header("Million rows", "File, MB", "Seconds", "Peak memory, MB")
    for million_rows in (SMALL_MILLION_ROWS, LARGE_MILLION_ROWS):
        paths = write_partitions(directory, million_rows)
        with parquet.ParquetWriter(data_path, parquet.read_schema(paths[0]), use_dictionary=False) as writer:
            for path in paths:
                writer.write_table(parquet.read_table(path))
        start_time = perf_counter()
        peak_megabytes = measure_peak_memory(command)
        seconds = perf_counter() - start_time
        print_row(
            million_rows, f"{data_path.stat().st_size / 1e6:,.0f}", f"{seconds:.1f}", f"{peak_megabytes:,.0f}"
        )


SECTIONS = {
    "scale": benchmark_scale,
    "peers": benchmark_other_libraries,
    "rare": benchmark_rare_class,
    "predict": benchmark_predict_command,
}


def main(directory):
    (directory / "warm_up").mkdir()
    for index in range(4):
        generate_partition(seed=index, row_count=5000).to_parquet(directory / f"warm_up/{index}.parquet")
    for name, run_section in SECTIONS.items():
        if is_selected(name):
            run_section(directory)
            print()


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
