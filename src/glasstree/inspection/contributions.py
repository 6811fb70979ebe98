"""Each feature's contribution to a prediction, by decomposing the decision path.

A step from a node to its child changes the tree's estimate. That change is attributed to the feature of
the condition that routed the row: the primary condition's, or a surrogate's. The root's value plus all
contributions therefore equals the prediction.

Within a split, a *condition index* is 0 for the primary condition, k for the k-th surrogate, and
``NO_CONDITION`` if none of them could route the row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.kernels.prediction import MULTIPLE_LEAVES, NO_CONDITION
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model
from glasstree.model.predictor import LeafMembership
from glasstree.table.table import Table

PRIMARY_CONDITION = 0
NO_STEP = -1
NO_FEATURE = -1
# A reason needs more support than this, which exceeds the rounding error of steps that cancel.
MIN_REASON_SUPPORT = 1e-12

# These two bound the size of the working arrays.
MAX_BATCH_VALUES = 2**22
MAX_BATCH_ROWS = 4096
_STEPS_PER_BATCH_ROW = 4
# Row fractions are scaled by this and truncated, so that they can be compared as part of an integer key.
_FRACTION_RESOLUTION = 2**20


class Fallbacks(NamedTuple):
    """Parallel arrays with an element for each time that a primary condition could not route a row."""

    row: IntArray
    node: IntArray
    condition_index: IntArray  # The surrogate that routed the row, or NO_CONDITION.

    def select_elements(self, indices: IntArray) -> Fallbacks:
        return Fallbacks(self.row[indices], self.node[indices], self.condition_index[indices])


def concatenate_fallbacks(parts: list[Fallbacks]) -> Fallbacks:
    """Concatenate ``parts``, which may be empty."""
    if not parts:
        empty = np.empty(0, np.int64)
        return Fallbacks(empty, empty, empty)
    return Fallbacks(*map(np.concatenate, zip(*parts, strict=True)))


class ContributionBatch(NamedTuple):
    """Predictions and contributions of a batch of rows.

    The second axis of ``contributions`` and ``step_ids`` follows ``ContributionCalculator.used_features``.
    """

    values: FloatArray  # [rows, classes] probabilities, or [rows, 1] in regression.
    predicted_classes: IntArray  # Class indices; 0 in regression.
    explained_classes: IntArray  # The column of ``values`` that the contributions decompose.
    dominant_leaves: IntArray  # The leaf with the largest fraction of each row.
    contributions: FloatArray  # [rows, used features]
    # [rows, used features]: the step that represents each contribution (see ``decode_step``),
    # or NO_STEP if the feature routed no step of the row.
    step_ids: IntArray
    fallbacks: Fallbacks

    @property
    def row_count(self) -> int:
        return len(self.values)


class ContributionCalculator:
    """Computes contributions for one model, from lookup tables that it builds once.

    ``reason_class_index`` is the class to explain in every row. None explains each row's decision.
    """

    def __init__(self, model: Model, reason_class_index: int | None = None) -> None:
        tree = model.tree
        self.model = model
        self.reason_class_index = reason_class_index
        self.used_features = model.predictor.used_features
        self._used_index_by_condition = np.searchsorted(self.used_features, tree.conditions.feature)
        self._change_from_parent = tree.value - tree.value[np.maximum(tree.parent, 0)]
        # The number of distinct condition indices, NO_CONDITION included.
        self._condition_index_count = int(np.diff(tree.condition_start).max()) + 1
        self._step_id_count = tree.node_count * self._condition_index_count

    def encode_steps(self, nodes: IntArray, condition_indices: IntArray) -> IntArray:
        """Pack pairs of a node and a condition index into non-negative ids that increase with the node."""
        return nodes * self._condition_index_count + (condition_indices - NO_CONDITION)

    def decode_step(self, step_id: int) -> tuple[int, int]:
        """Unpack one result of ``encode_steps``.

        For an id in ``ContributionBatch.step_ids``, the node is the child that the step entered, and the
        condition index refers to its parent's split.
        """
        node, offset = divmod(step_id, self._condition_index_count)
        return node, offset + NO_CONDITION

    def iterate_batches(self, table: Table) -> Iterator[tuple[slice, ContributionBatch]]:
        """Yield consecutive slices of the rows of ``table``, each with its contributions."""
        model = self.model
        batch_size = min(MAX_BATCH_ROWS, MAX_BATCH_VALUES // (len(table.columns) + len(model.classes)) + 1)
        if (model.predictor.find_leaves(table) == MULTIPLE_LEAVES).any():  # One row may reach every leaf.
            batch_size = min(batch_size, MAX_BATCH_VALUES // model.tree.leaf_count + 1)
        for start in range(0, table.row_count, batch_size):
            stop = start + batch_size
            rows = table.to_row_major(start, stop, self.used_features)
            yield slice(start, stop), self.compute_contributions(rows)

    def compute_contributions(self, rows: FloatArray) -> ContributionBatch:
        """Compute the contributions of encoded ``rows``, float64[rows, features]."""
        model = self.model
        tree = model.tree
        row_count = len(rows)
        used_count = len(self.used_features)
        table = Table(model.schema, row_count, rows.T)
        membership = model.predictor.compute_leaf_membership(table, n_jobs=1)
        if len(membership.leaf) == row_count and (membership.fraction == 1).all():  # No row is divided.
            values, dominant_leaves = tree.value[membership.leaf], membership.leaf
        else:
            values = model.predict_values(table, n_jobs=1)
            dominant_leaves = model.predictor.find_dominant_leaves(table, n_jobs=1)
        predicted_classes: IntArray
        if model.is_regression:
            predicted_classes = np.zeros(row_count, np.int64)
        else:
            predicted_classes = model.select_classes(values)
        explained_classes = predicted_classes
        if self.reason_class_index is not None:
            explained_classes = np.full(row_count, self.reason_class_index)
        elif isinstance(model.decision, ThresholdRule):
            explained_classes = np.full(row_count, model.classes.index(model.decision.positive))

        # Both arrays are flat, because ``ufunc.at`` is faster with one index array than with two.
        contributions = np.zeros(row_count * used_count)
        step_ids = np.full(row_count * used_count, NO_STEP)
        fallback_parts = []
        for row_indices, children, fractions in self._iterate_steps(membership):
            parents = tree.parent[children]
            condition_indices = model.predictor.find_applied_conditions(table, row_indices, parents)
            # A step that no condition routed is attributed to the primary condition's feature.
            conditions = tree.condition_start[parents] + np.maximum(condition_indices, PRIMARY_CONDITION)
            flat_indices = row_indices * used_count + self._used_index_by_condition[conditions]
            changes = self._change_from_parent[children, explained_classes[row_indices]]
            np.add.at(contributions, flat_indices, fractions * changes)
            # A feature is represented by its deepest step towards the leaf with the largest fraction.
            # Adding a priority to the step id lets one maximum compare fractions first, and then nodes.
            priorities = (fractions * _FRACTION_RESOLUTION).astype(np.int64) * self._step_id_count
            np.maximum.at(step_ids, flat_indices, priorities + self.encode_steps(children, condition_indices))
            fallback_indices = np.flatnonzero(condition_indices != PRIMARY_CONDITION)
            if fallback_indices.size:
                steps = Fallbacks(row_indices, parents, condition_indices)
                fallback_parts.append(steps.select_elements(fallback_indices))
        # Drop priorities.
        np.remainder(step_ids, self._step_id_count, out=step_ids, where=step_ids != NO_STEP)
        return ContributionBatch(
            values=values,
            predicted_classes=predicted_classes,
            explained_classes=explained_classes,
            dominant_leaves=dominant_leaves,
            contributions=contributions.reshape(row_count, used_count),
            step_ids=step_ids.reshape(row_count, used_count),
            fallbacks=concatenate_fallbacks(fallback_parts),
        )

    def compute_support(self, batch: ContributionBatch) -> FloatArray:
        """Return [rows, used features]: how far each feature moved a row toward the class of its reasons.

        That is the class at ``reason_class_index``, or else the predicted class. In regression, the support
        is the absolute contribution. It is -inf for a feature that routed no step of the row.
        """
        if self.model.is_regression:
            support = np.abs(batch.contributions)
        elif self.reason_class_index is not None:
            support = batch.contributions.copy()
        else:
            signs = np.where(batch.predicted_classes == batch.explained_classes, 1.0, -1.0)
            support = batch.contributions * signs[:, None]
        support[batch.step_ids == NO_STEP] = -np.inf
        return support

    def rank_features(
        self, batch: ContributionBatch, top_count: int, min_support: float = -np.inf
    ) -> IntArray:
        """Return [rows, top_count] indices into ``used_features``, padded with ``NO_FEATURE``.

        The feature with the most support comes first. Only those with more than ``min_support`` are ranked.
        """
        support = self.compute_support(batch)
        row_indices = np.arange(batch.row_count)
        ranking = np.full((batch.row_count, top_count), NO_FEATURE)
        for rank in range(min(top_count, len(self.used_features))):
            best_indices = support.argmax(axis=1)
            is_ranked = support[row_indices, best_indices] > min_support
            ranking[:, rank] = np.where(is_ranked, best_indices, NO_FEATURE)
            support[row_indices, best_indices] = -np.inf
        return ranking

    def _iterate_steps(self, membership: LeafMembership) -> Iterator[tuple[IntArray, IntArray, FloatArray]]:
        """Yield every step as arrays of (row index, child entered, fraction of the row), in chunks.

        The steps are found by climbing to the root from each leaf that a row reaches.
        """
        parent = self.model.tree.parent
        row_indices, nodes, fractions = membership
        pending = []
        pending_step_count = 0
        while len(nodes):
            if not nodes.all():  # Some have arrived at the root, node 0.
                below_root = nodes.nonzero()[0]
                row_indices = row_indices[below_root]
                nodes = nodes[below_root]
                fractions = fractions[below_root]
            pending.append((row_indices, nodes, fractions))
            pending_step_count += len(nodes)
            nodes = parent[nodes]
            if pending_step_count > MAX_BATCH_ROWS * _STEPS_PER_BATCH_ROW or not len(nodes):
                step_rows, step_children, step_fractions = map(np.concatenate, zip(*pending, strict=True))
                yield step_rows, step_children, step_fractions
                pending = []
                pending_step_count = 0
