"""Score a model quickly enough to do so after every edit."""

import numpy as np

from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.evaluate.report_builders import build_classification_report, build_regression_report
from glasstree.kernels.prediction import MULTIPLE_LEAVES
from glasstree.model.model import Model
from glasstree.table.dataset import Dataset


def evaluate_dataset(model: Model, dataset: Dataset) -> MetricsReport:
    """Return the metrics without the drift. ``dataset`` must have the model's schema and classes."""
    tree, table = model.tree, dataset.table
    if model.is_regression:
        predictions = model.predict_values(table)[:, 0]
        return build_regression_report(
            dataset.target.values, predictions, tree.value[0, 0], weights=dataset.weights
        )

    # The rows of one leaf and class score alike, so each such group is merged into its first row.
    leaves = model.predictor.find_leaves(table)
    class_indices = dataset.target.class_indices
    class_count = len(model.classes)
    row_indices = np.arange(table.row_count)
    keys = np.where(
        leaves == MULTIPLE_LEAVES,
        tree.node_count * class_count + row_indices,
        leaves * class_count + class_indices,
    )
    row_counts = np.bincount(keys)
    used_keys = np.flatnonzero(row_counts)
    first_rows = np.full(len(row_counts), table.row_count)
    np.minimum.at(first_rows, keys, row_indices)
    rows = first_rows[used_keys]
    probabilities = model.predict_values(table.take(rows))
    weights = np.ones(table.row_count) if dataset.weights is None else dataset.weights
    return build_classification_report(
        class_indices[rows],
        probabilities,
        model.classes,
        tree.class_weights[0],
        y_pred=model.select_classes(probabilities),
        weights=np.bincount(keys, weights)[used_keys].astype(np.float64),
        positive_index=model.positive_index,
        row_counts=row_counts[used_keys],
        squared_weights=np.bincount(keys, weights**2)[used_keys].astype(np.float64),
    )
