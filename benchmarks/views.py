"""Time every view of small and large fitted trees: python -m benchmarks views."""

from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import polars as pl

import glasstree
from benchmarks.harness import print_header, print_row

ROW_COUNT = 100_000
LARGE_LEAF_COUNT = 10_000
EXPLAINED_RECORD_COUNT = 2_000
PERMUTED_ROW_COUNT = 10_000
MISSING_FRACTION = 0.02


def generate_dataset(seed):
    """Return 16 numeric and 4 categorical features with missing values, and a noisy binary label."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(ROW_COUNT, 16)).round(3)
    codes = rng.integers(6, size=(ROW_COUNT, 4))
    signal = numbers[:, :8].sum(axis=1) + (codes % 2 - 0.5).sum(axis=1) + rng.normal(0, 3, ROW_COUNT)
    columns = [pl.Series(f"number_{index}", values) for index, values in enumerate(numbers.T)]
    columns += [
        pl.Series(f"kind_{index}", list("abcdef")).gather(values) for index, values in enumerate(codes.T)
    ]
    X = pl.DataFrame(
        [column.scatter(np.flatnonzero(rng.random(ROW_COUNT) < MISSING_FRACTION), None) for column in columns]
    )
    return X, np.where(signal > 0, "yes", "no")


def measure_min_seconds(function, run_count=3):
    return min(repeat(function, "gc.enable()", repeat=run_count, number=1))


def measure_views(estimator, X, y, output_directory):
    """Return the table's cells for one fitted ``estimator``, by row label."""
    model = estimator.model_
    records = X.head(EXPLAINED_RECORD_COUNT).to_dicts()
    explainer = glasstree.Explainer(model)
    picture_path = output_directory / "tree.png"
    views = {
        "export_text": lambda: glasstree.export_text(model),
        "extract_rules, as text": lambda: str(glasstree.extract_rules(model)),
        "export_svg, fully expanded": lambda: glasstree.export_svg(model),
        "plot_tree to PNG, collapsed to fit": lambda: glasstree.plot_tree(model, path=picture_path),
        "export_graphviz": lambda: glasstree.export_graphviz(model),
        "export_html": lambda: glasstree.export_html(model),
        "explain, with a counterfactual": lambda: glasstree.explain(model, records[0]),
        f"explain_rows, {len(X):,} rows": lambda: glasstree.explain_rows(model, X),
        f"permutation_importance, {PERMUTED_ROW_COUNT:,} rows": lambda: glasstree.permutation_importance(
            model, X[:PERMUTED_ROW_COUNT], y[:PERMUTED_ROW_COUNT]
        ),
    }
    cells = {"Leaves": f"{estimator.get_n_leaves():,}"}
    for name, render_view in views.items():
        cells[name] = f"{1000 * measure_min_seconds(render_view):,.0f} ms"
    # The first pass fills the explainer's cache of decision paths, and the second pass hits it.
    for name in ("Explainer.explain, new paths", "Explainer.explain, cached paths"):
        seconds = measure_min_seconds(lambda: [explainer.explain(record) for record in records], run_count=1)
        cells[name] = f"{1e6 * seconds / len(records):,.0f} µs"
    return cells


def main():
    estimators = {
        "Small CART": glasstree.CARTClassifier(max_leaf_nodes=30),
        "Large CART": glasstree.CARTClassifier(max_leaf_nodes=LARGE_LEAF_COUNT),
        "C4.5": glasstree.C45Classifier(),
    }
    X_train, y_train = generate_dataset(seed=0)
    X_test, y_test = generate_dataset(seed=1)
    with TemporaryDirectory() as directory:
        columns = [
            measure_views(estimator.fit(X_train, y_train), X_test, y_test, Path(directory))
            for estimator in estimators.values()
        ]
    print_header("View", *estimators)
    for row_label in columns[0]:
        print_row(row_label, *(cells[row_label] for cells in columns))


if __name__ == "__main__":
    main()
