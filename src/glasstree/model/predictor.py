"""Find the leaves that rows reach."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.kernels import prediction
from glasstree.kernels.packing import pack_tree
from glasstree.kernels.prediction import MULTIPLE_LEAVES, ROW_BATCH_SIZE, HotPathStep
from glasstree.kernels.records import RecordArray, allocate_records
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool, resolve_thread_count
from glasstree.table.float32 import compute_float32_bounds
from glasstree.table.schema import Schema
from glasstree.table.table import Table

VALUES_PER_BLOCK = 2**18  # Rows are converted a block at a time, which fits in the CPU cache.
MIN_ROWS_PER_THREAD = 8_000  # With fewer, starting a thread costs more than it saves.
HOT_PATH_MIN_FRACTION = 0.7
MAX_MEMBERSHIPS_PER_BATCH = 2**18
FRACTION_TOLERANCE = 1e-12

type _KernelArrays = tuple[prediction.Nodes, prediction.Conditions, prediction.Routes]
type _BatchArrays = tuple[
    prediction.Nodes, prediction.Conditions, prediction.Routes, RecordArray[HotPathStep], bool
]


class LeafMembership(NamedTuple):
    """Row ``row[i]`` has ``fraction[i]`` of its weight in ``leaf[i]``. Sorted by row, then by leaf."""

    row: IntArray
    leaf: IntArray
    fraction: FloatArray


class _FractionalBatch(NamedTuple):
    """Rows that reach several leaves. Row i's ``leaves`` and ``fractions`` end at ``row_ends[i]``."""

    row_indices: IntArray
    row_ends: IntArray
    leaves: IntArray
    fractions: FloatArray


class TreePredictor:
    """A tree packed into the record arrays that the prediction kernels take."""

    def __init__(self, tree: Tree, schema: Schema) -> None:
        self.tree = tree
        self.used_features = np.bincount(tree.conditions.feature).nonzero()[0]
        self._schema = schema
        # The bounds that values are compared with. For a float32 feature they are not the printed thresholds.
        self.thresholds = _compute_bounds(tree, schema.is_float32_feature)
        self.kernel_arrays = _pack_tree(tree, schema, self.thresholds)
        self._batch_arrays: dict[tuple[int, ...], _BatchArrays] = {}

    def _get_batch_arrays(self, table: Table) -> _BatchArrays:
        """Return the arrays for ``table``, in which other features may be float32 than in training."""
        widened_features = table.find_features_to_widen()
        if widened_features not in self._batch_arrays:
            arrays = self.kernel_arrays
            if widened_features:
                is_float32 = self._schema.is_float32_feature.copy()
                is_float32[list(widened_features)] = True
                arrays = _pack_tree(self.tree, self._schema, _compute_bounds(self.tree, is_float32))
            has_categories = bool(self._schema.is_categorical_feature[self.used_features].any())
            self._batch_arrays[widened_features] = (*arrays, self._find_hot_path(arrays[0]), has_categories)
        return self._batch_arrays[widened_features]

    def _find_hot_path(self, nodes: prediction.Nodes) -> RecordArray[HotPathStep]:
        """Return the hard numeric splits, from the root down, at which most training rows take one branch."""
        tree = self.tree
        is_hot = tree.row_count > HOT_PATH_MIN_FRACTION * tree.row_count[0]
        path = (is_hot & (nodes["condition_end"] > nodes["condition_start"])).nonzero()[0]
        parents, children = nodes[path[:-1]], path[1:]
        is_high = parents["right_child"] == children
        is_connected = ((parents["left_child"] == children) != is_high) & ~np.isnan(parents["threshold"])
        steps = allocate_records(HotPathStep, len(children), zeroed=False)
        steps["low"] = np.where(is_high, parents["threshold"], -np.inf)
        steps["high"] = np.where(is_high, np.inf, parents["threshold"])
        steps["feature"] = parents["feature"]
        steps["child"] = children
        starts_at_root = len(path) > 0 and path[0] == 0
        connected_count = int(is_connected.cumprod().sum())
        return steps[: connected_count if starts_at_root else 0]

    def find_leaves(self, table: Table, n_jobs: int | None = None) -> IntArray:
        """Return each row's leaf, or MULTIPLE_LEAVES for a row that reaches several."""
        leaves = np.empty(table.row_count, np.int64)
        thread_count = min(resolve_thread_count(n_jobs), table.row_count // MIN_ROWS_PER_THREAD) or 1
        block_size = max(ROW_BATCH_SIZE, VALUES_PER_BLOCK // max(1, len(table.columns)))
        block_size = min(block_size, table.row_count // thread_count + 1)
        batch_arrays = self._get_batch_arrays(table)

        def route_block(_: int, start: int) -> None:
            block = table.get_strided_block(start, start + block_size, self.used_features)
            row_lists = np.empty((2, ROW_BATCH_SIZE), np.uint32)
            out = leaves[start : start + block_size]
            prediction.find_leaves(*batch_arrays, *block, row_lists, out)

        with ThreadPool(thread_count) as thread_pool:
            thread_pool.run_jobs(route_block, range(0, table.row_count, block_size))
        return leaves

    def _route_fractional_rows(self, table: Table, leaves: IntArray) -> Iterator[_FractionalBatch]:
        """Yield, in batches of bounded size, the rows whose entry in ``leaves`` is MULTIPLE_LEAVES."""
        row_indices = np.flatnonzero(leaves == MULTIPLE_LEAVES)
        if not len(row_indices):
            return
        rows = table.take(row_indices).to_row_major(feature_indices=self.used_features)
        node_count = self.tree.node_count
        node_fractions = np.zeros(node_count)
        capacity = node_count + min(MAX_MEMBERSHIPS_PER_BATCH, len(row_indices) * node_count)
        while len(row_indices):
            row_ends = np.empty(len(row_indices), np.int64)
            batch_leaves = np.empty(capacity, np.int64)
            fractions = np.empty(capacity)
            count = prediction.route_fractional_rows(
                *self.kernel_arrays, rows, node_fractions, row_ends, batch_leaves, fractions
            )
            end = row_ends[count - 1]
            yield _FractionalBatch(row_indices[:count], row_ends[:count], batch_leaves[:end], fractions[:end])
            row_indices, rows = row_indices[count:], rows[count:]

    def average_leaf_values(self, table: Table, leaves: IntArray, node_values: FloatArray) -> FloatArray:
        """Return each row's weighted mean of ``node_values`` ([nodes, k]), given its ``find_leaves``."""
        node_values = np.require(node_values, np.float64, ["C", "W"])
        values = node_values.take(leaves, axis=0)
        for batch in self._route_fractional_rows(table, leaves):
            sums = np.zeros((len(batch.row_indices), node_values.shape[1]))
            prediction.accumulate_leaf_values(
                batch.row_ends, batch.leaves, batch.fractions, node_values, sums
            )
            values[batch.row_indices] = sums
        return values

    def find_dominant_leaves(self, table: Table, n_jobs: int | None = None) -> IntArray:
        """Return the leaf that has each row's largest fraction; the first such leaf on a tie."""
        leaves = self.find_leaves(table, n_jobs)
        for batch in self._route_fractional_rows(table, leaves):
            starts = np.append(0, batch.row_ends[:-1])
            max_fractions = np.repeat(np.maximum.reduceat(batch.fractions, starts), batch.row_ends - starts)
            is_largest = batch.fractions >= max_fractions - FRACTION_TOLERANCE
            candidates = np.where(is_largest, batch.leaves, self.tree.node_count)
            leaves[batch.row_indices] = np.minimum.reduceat(candidates, starts)
        return leaves

    def compute_leaf_membership(self, table: Table, n_jobs: int | None = None) -> LeafMembership:
        """Return every leaf that each row reaches."""
        leaves = self.find_leaves(table, n_jobs)
        single_leaf_rows = np.flatnonzero(leaves != MULTIPLE_LEAVES)
        parts = [LeafMembership(single_leaf_rows, leaves[single_leaf_rows], np.ones(len(single_leaf_rows)))]
        for batch in self._route_fractional_rows(table, leaves):
            rows = np.repeat(batch.row_indices, np.diff(batch.row_ends, prepend=0))
            parts.append(LeafMembership(rows, batch.leaves, batch.fractions))
        if len(parts) == 1:
            return parts[0]
        unsorted = LeafMembership(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(unsorted.row, kind="stable")
        return LeafMembership(unsorted.row[order], unsorted.leaf[order], unsorted.fraction[order])

    def find_applied_conditions(self, table: Table, rows: IntArray, nodes: IntArray) -> IntArray:
        """For each row at an internal node, return 0 for the primary split, k for surrogate k, or -1."""
        out = np.empty(len(rows), np.int64)
        prediction.find_applied_conditions(
            *self.kernel_arrays,
            table.to_row_major(feature_indices=self.used_features),
            np.require(rows, np.int64, ["C", "W"]),
            np.require(nodes, np.int64, ["C", "W"]),
            out,
        )
        return out


def _compute_bounds(tree: Tree, is_float32_feature: BoolArray) -> FloatArray:
    """Return the tree's thresholds, with a float32 bound for each hard condition on a marked feature."""
    conditions = tree.conditions
    if not is_float32_feature.any():
        return conditions.thresholds
    is_float32 = is_float32_feature[conditions.feature] & (conditions.soft_width == 0)
    is_bound = np.repeat(is_float32, np.diff(conditions.start)) & (conditions.thresholds < np.inf)
    bounds = conditions.thresholds.copy()
    bounds[is_bound] = compute_float32_bounds(bounds[is_bound])
    return bounds


def _pack_tree(tree: Tree, schema: Schema, thresholds: FloatArray) -> _KernelArrays:
    arrays = tree.conditions
    nodes = allocate_records(prediction.PackedNode, tree.node_count)
    nodes["weight_fraction"] = tree.weight_fraction
    conditions = allocate_records(prediction.PackedCondition, len(arrays.node), zeroed=False)
    conditions["feature"] = arrays.feature
    conditions["is_categorical"] = schema.is_categorical_feature[arrays.feature]
    conditions["soft_width"] = arrays.soft_width
    routes = allocate_records(prediction.PackedRoute, len(thresholds), zeroed=False)
    routes["threshold"] = thresholds
    pack_tree(
        tree.subtree_end, tree.missing_branch, arrays.node, arrays.start, arrays.branches,
        np.empty(tree.node_count + 1, np.int64), nodes, conditions, routes,
    )  # fmt: skip
    return nodes, conditions, routes
