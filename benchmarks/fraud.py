"""Time the whole fraud command, start-up included, against one untuned scikit-learn fit of its training rows.

python -m benchmarks fraud [DATASET NAMES]
"""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import polars as pl
from sklearn.tree import DecisionTreeClassifier

import glasstree
from benchmarks.harness import (
    GLASSTREE_PROGRAM,
    measure_peak_memory,
    print_header,
    print_row,
    time_interleaved,
)
from tests.tables import MANIFEST, get_table_path


class ColumnRoles(NamedTuple):
    target: str
    time: str
    amount: str


COLUMN_ROLES = {
    "creditcard": ColumnRoles(target="Class", time="Time", amount="Amount"),
    "ieee_fraud": ColumnRoles(target="isFraud", time="TransactionDT", amount="TransactionAmt"),
    "synthetic": ColumnRoles(target="fraud", time="time", amount="amount"),
}
SYNTHETIC_ROW_COUNT = 300_000
WARM_UP_ROW_COUNT = 10_000


def run_study(data_path, roles, output_directory):
    """Run ``glasstree fraud`` and return its peak memory in MB."""
    role_options = ["--target", roles.target, "--time", roles.time, "--amount", roles.amount]
    return measure_peak_memory(
        [*GLASSTREE_PROGRAM, "fraud", data_path, *role_options, "--no-compare", "--out", output_directory]
    )


def benchmark_dataset(name, directory):
    """Print the row of the timing table, and return that of the accuracy table."""
    roles = COLUMN_ROLES[name]
    if name in MANIFEST:
        table = pl.read_parquet(get_table_path(name))
    else:
        table = glasstree.synthetic_transactions(SYNTHETIC_ROW_COUNT)
    data_path = directory / "table.csv"
    table.write_csv(data_path)
    training_rows = table.sort(roles.time).head(len(table) * 7 // 10)  # The study tests on the latest 30%.
    category_codes = pl.selectors.by_dtype(pl.String, pl.Categorical).cast(pl.String).rank("dense")
    X = training_rows.drop(roles.target).with_columns(category_codes).cast(pl.Float64).to_numpy()
    y = training_rows[roles.target]
    study = partial(run_study, data_path, roles, directory)
    seconds, results = time_interleaved(
        {"study": study, "baseline": lambda: DecisionTreeClassifier().fit(X, y)}
    )

    metrics = json.loads((directory / "metrics.json").read_bytes())
    calibration = metrics["test"]["calibration"]
    print_row(
        name,
        f"{seconds['study']:.1f}",
        f"{results['study']:,.0f} MB",
        f"{seconds['baseline'] / seconds['study']:.1f}x",
    )
    return (
        name,
        f"{len(table):,}",
        "{value:.3f} ({low:.2f} to {high:.2f})".format(**metrics["test"]["tie_neutral_average_precision"]),
        metrics["n_leaves"],
        f"{calibration['mean_score'] / calibration['rate']:.2f}",
    )


def run_small_study(directory):
    """Compile the kernels outside the timer, if this installation has not yet done so."""
    glasstree.synthetic_transactions(WARM_UP_ROW_COUNT).write_csv(directory / "table.csv")
    run_study(directory / "table.csv", COLUMN_ROLES["synthetic"], directory)


def main():
    available_names = [name for name in COLUMN_ROLES if name in MANIFEST]
    with TemporaryDirectory() as directory:
        run_small_study(Path(directory))
        print_header("Dataset", "Seconds", "Peak memory", "Speed-up over one scikit-learn fit")
        names = sys.argv[1:] or available_names or ["synthetic"]
        accuracy_rows = [benchmark_dataset(name, Path(directory)) for name in names]
    print()
    print_header("Dataset", "Rows", "Average precision", "Leaves", "Mean score / positive rate")
    for cells in accuracy_rows:
        print_row(*cells)


if __name__ == "__main__":
    main()
