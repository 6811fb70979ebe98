"""Evaluate a model on a distributed dataset, from sums that the workers aggregate by leaf."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.cluster.dataset import DistributedDataset
from glasstree.cluster.partitions import reduce_results
from glasstree.errors import InputError
from glasstree.evaluate.drift import compare_leaves
from glasstree.evaluate.metrics_report import MetricsReport, MetricWithBaseline
from glasstree.evaluate.report_builders import build_classification_report, build_regression_report
from glasstree.learn.node_statistics import compute_subtree_sums
from glasstree.model.model import Model
from glasstree.table.dataset import Dataset
from glasstree.tuning.cross_validation import LeafAssignments

# Indices into the first axis of LeafStatistics.sums.
_ROW_COUNT = 0
_WEIGHT = 1
_SQUARED_WEIGHT = 2
_NONZERO_ROW_COUNT = 3  # Rows whose weight is not 0.
# The following exist only in regression, and are weighted.
_ERROR = 4
_SQUARED_ERROR = 5
_ABSOLUTE_ERROR = 6
_BASELINE_ABSOLUTE_ERROR = 7  # Of predicting the root's value for every row.


@dataclass(frozen=True)
class LeafStatistics:
    """Sufficient statistics of ``model`` on held-out rows.

    ``sums[statistic, group]`` sums over one group of rows. In classification a group is a leaf and a true
    class, with the index ``leaf * class_count + class_index``. In regression it is a leaf.
    """

    model: Model
    sums: FloatArray

    @cached_property
    def _nonempty_groups(self) -> IntArray:
        return np.flatnonzero(self.sums[_WEIGHT])

    @cached_property
    def leaf_assignments(self) -> LeafAssignments:
        """Weighted synthetic rows that have the same loss as the real rows.

        In classification each group becomes one row. In regression it becomes two, at the mean minus and
        plus the standard deviation, which preserves the mean and the variance of the target.
        """
        groups = self._nonempty_groups
        sums = self.sums[:, groups]
        if not self.model.is_regression:
            class_count = len(self.model.classes)
            leaves, class_indices = np.divmod(groups, class_count)
            return LeafAssignments(
                leaf=leaves, y_true=class_indices, weights=sums[_WEIGHT], class_count=class_count
            )
        mean_error = sums[_ERROR] / sums[_WEIGHT]
        mean = self.model.tree.value[groups, 0] + mean_error
        std = np.sqrt(np.maximum(sums[_SQUARED_ERROR] / sums[_WEIGHT] - mean_error**2, 0.0))
        return LeafAssignments(
            leaf=np.tile(groups, 2),
            y_true=np.append(mean - std, mean + std),
            weights=np.tile(sums[_WEIGHT] / 2, 2),
            class_count=0,
        )

    @property
    def squared_weights(self) -> FloatArray:
        """For each row of ``leaf_assignments``, the summed squared weights of the real rows behind it."""
        squared_weights = self.sums[_SQUARED_WEIGHT, self._nonempty_groups]
        return np.tile(squared_weights / 2, 2) if self.model.is_regression else squared_weights

    def count_class_rows(self) -> FloatArray:
        """Return [nodes, classes]: the rows of positive weight that reach each node."""
        tree = self.model.tree
        return compute_subtree_sums(tree, self.sums[_NONZERO_ROW_COUNT].reshape(tree.value.shape))

    def compute_metrics(self) -> MetricsReport:
        """Return the report that the individual rows would give."""
        model = self.model
        assignments = self.leaf_assignments
        leaf_values = model.tree.value[assignments.leaf]
        totals = self.sums.sum(axis=1).tolist()
        row_count = int(totals[_ROW_COUNT])
        is_weighted = not np.array_equal(self.sums[_WEIGHT], self.sums[_ROW_COUNT])
        leaf_weights = np.bincount(assignments.leaf, assignments.weights, model.tree.node_count)
        common_fields: dict[str, Any] = {
            "row_count": row_count,
            "is_weighted": is_weighted,
            "row_origin": "held_out",
            "leaf_drift": compare_leaves(model, leaf_weights[model.tree.is_leaf], row_count, is_weighted),
        }
        if not model.is_regression:
            classification_report = build_classification_report(
                assignments.y_true,
                leaf_values,
                model.classes,
                model.tree.class_weights[0],
                y_pred=model.select_classes(leaf_values),
                weights=assignments.weights,
                positive_index=model.positive_index,
                row_counts=self.sums[_ROW_COUNT, self._nonempty_groups],
                squared_weights=self.squared_weights,
            )
            return replace(classification_report, **common_fields)
        regression_report = build_regression_report(
            assignments.y_true, leaf_values[:, 0], model.tree.value[0, 0], weights=assignments.weights
        )
        # The synthetic rows preserve squared errors, but not absolute errors.
        mae = MetricWithBaseline(
            model=totals[_ABSOLUTE_ERROR] / totals[_WEIGHT],
            baseline=totals[_BASELINE_ABSOLUTE_ERROR] / totals[_WEIGHT],
        )
        return replace(regression_report, mae=mae, **common_fields)


def aggregate_by_leaf(
    model: Model, dataset: DistributedDataset, class_weights: FloatArray | None = None
) -> LeafStatistics:
    """Route ``dataset`` through ``model`` on the workers. ``class_weights`` multiply the row weights."""
    partition_sums = dataset.map_partitions(partial(_aggregate_partition, model, class_weights))
    sums = reduce_results(partition_sums, _add_arrays)
    if sums is None or not sums[_WEIGHT].any():
        raise InputError("No held-out row has a positive weight. Supply more rows with a weight above 0.")
    return LeafStatistics(model, sums)


def _aggregate_partition(model: Model, class_weights: FloatArray | None, dataset: Dataset) -> FloatArray:
    """Return ``LeafStatistics.sums`` for the rows of one partition."""
    target = dataset.target
    weights = np.ones(dataset.row_count) if dataset.weights is None else dataset.weights
    if class_weights is not None:
        weights = weights * class_weights[target.class_indices]
    node_values = model.tree.value
    leaves = model.predictor.find_leaves(model.encode_table(dataset.table), 1)
    summands = {
        _ROW_COUNT: None,
        _NONZERO_ROW_COUNT: np.sign(weights),
        _WEIGHT: weights,
        _SQUARED_WEIGHT: weights**2,
    }
    if model.is_regression:
        groups = leaves
        errors = target.values - node_values[leaves, 0]
        summands[_ERROR] = weights * errors
        summands[_SQUARED_ERROR] = weights * errors**2
        summands[_ABSOLUTE_ERROR] = weights * np.abs(errors)
        summands[_BASELINE_ABSOLUTE_ERROR] = weights * np.abs(target.values - node_values[0, 0])
    else:
        groups = leaves * len(model.classes) + target.class_indices
    sums = np.empty((len(summands), node_values.size))
    for statistic, summand in summands.items():
        sums[statistic] = np.bincount(groups, summand, minlength=node_values.size)
    return sums


def _add_arrays(first: FloatArray, *others: FloatArray) -> FloatArray:
    return sum(others, first)
