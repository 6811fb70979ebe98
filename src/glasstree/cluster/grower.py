"""Grow a tree one depth at a time: the workers build the nodes' histograms, and the client splits them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.cluster.binning import compute_bin_edges
from glasstree.cluster.dataset import DistributedDataset
from glasstree.cluster.histograms import BinnedDataset, DatasetTotals, HistogramLayout, HistogramRequest
from glasstree.cluster.schema_inference import HIGH_CARDINALITY_REASON
from glasstree.errors import InputError
from glasstree.kernels.distributed import BinnedSplit
from glasstree.kernels.engine.buffers import BIN_ROW_COUNT, BIN_SUMS, BIN_WEIGHT, POISSON
from glasstree.kernels.engine.node_statistics import RegressionStatistics
from glasstree.kernels.records import allocate_records
from glasstree.learn.cart import CartLearner, get_weight_scale
from glasstree.learn.learner import TrainingSubset, UnprunedTree
from glasstree.learn.node_statistics import scale_weights
from glasstree.learn.splitter import HistogramNode, HistogramSplit, HistogramSplitter
from glasstree.model.tree import Tree
from glasstree.progress import StatusCallback

MAX_LEAVES = 20_000
MAX_HISTOGRAM_BYTES = 2**28  # For one node.
HISTOGRAM_BYTES_PER_PASS = 2**24  # A depth with more takes several passes over the partitions.
PARENT_HISTOGRAM_BYTES = 2**27  # Kept on the client, for histogram subtraction.


def grow_tree(
    learner: CartLearner,
    dataset: DistributedDataset,
    n_jobs: int | None = None,
    on_progress: StatusCallback | None = None,
) -> UnprunedTree:
    """Return the unpruned tree. ``learner`` must have passed ``check_learner``."""
    summary = dataset.summary
    on_progress = on_progress or (lambda _: None)
    _check_dataset(learner, dataset)
    classes = summary.target.classes
    bin_edges = compute_bin_edges(learner, dataset.sample, n_jobs)
    level_counts = [
        len(bin_edges[feature]) + 1 if feature in bin_edges else len(column.levels)
        for feature, column in enumerate(summary.schema.feature_columns)
    ]
    is_count_histogram = bool(classes) and dataset.sample.dataset.weights is None
    layout = HistogramLayout(np.array(level_counts), len(classes), is_count_histogram)
    if layout.histogram_bytes > MAX_HISTOGRAM_BYTES:
        raise InputError(
            f"One node's histogram would take {layout.histogram_bytes / 2**20:,.0f} MB, over the limit "
            f"of {MAX_HISTOGRAM_BYTES // 2**20} MB. Use fewer columns, categories, bins or classes."
        )

    def compute_class_factors(class_row_counts: IntArray) -> FloatArray:
        if learner.class_weight is None:
            return np.ones(len(class_row_counts))
        return learner.compute_class_factors(classes, class_row_counts)

    on_progress("binning")
    binned = BinnedDataset(dataset, bin_edges, layout, compute_class_factors(summary.class_row_counts) > 0)
    if not binned.totals.weighted_row_count:
        raise InputError("Sample weights must contain at least one non-zero number, after class weights.")
    class_factors = compute_class_factors(binned.totals.class_row_counts)
    subset = _build_summary_subset(dataset, binned.totals, class_factors)
    tree = _DepthwiseGrower(learner, subset, class_factors, bin_edges, binned).grow_tree(on_progress)
    unpruned = UnprunedTree(scale_weights(tree, get_weight_scale(subset)), subset, bin_edges)
    if learner.max_leaf_nodes:
        return replace(unpruned, tree=unpruned.tree.prune_nodes(learner.compute_stopping_mask(unpruned)))
    return unpruned


def _check_dataset(learner: CartLearner, dataset: DistributedDataset) -> None:
    for name in dataset.summary.high_cardinality_columns:
        raise InputError(
            f"Column {name!r} cannot be used: {HIGH_CARDINALITY_REASON}. Leave it out, or group them."
        )
    target = dataset.summary.target
    if learner.criterion == "poisson" and target.is_regression:
        min_target, max_target = target.values
        if min_target < 0 or not max_target:
            raise InputError(
                f"criterion='poisson' needs counts, some above 0, but the target runs from {min_target} "
                f"to {max_target}. Use 'squared_error'."
            )


def _build_summary_subset(
    dataset: DistributedDataset, totals: DatasetTotals, class_factors: FloatArray
) -> TrainingSubset:
    """Return a subset that has one weighted row per class or, in regression, the target's two extremes.

    A learner reads only its row count, its weight by class and its target's range. Its table is a uniform
    sample of the rows, from which the model records each feature's distribution.
    """
    target = dataset.summary.target
    weights = totals.class_weights * class_factors
    if target.is_regression:
        weights = np.repeat(weights / 2, 2)
    else:
        target = replace(target, values=np.arange(len(weights), dtype=np.float64))
    return TrainingSubset(
        table=dataset.sample.uniform_sample.table,
        target=target,
        weights=weights,
        row_count=int(totals.class_row_counts.sum()),
        has_per_class_weights=False,
    )


class _Siblings(NamedTuple):
    """The children of one split. Given the parent's histogram, only the smaller child's needs building."""

    nodes: list[HistogramNode]
    parent_histogram: Array | None = None

    @property
    def requested_nodes(self) -> list[HistogramNode]:
        splittable_nodes = [node for node in self.nodes if node.may_split]
        if self.parent_histogram is None or not splittable_nodes:
            return splittable_nodes
        return [min(self.nodes, key=lambda node: node.row_count)]


class _DepthwiseGrower:
    def __init__(
        self,
        learner: CartLearner,
        subset: TrainingSubset,
        class_factors: FloatArray,
        bin_edges: Mapping[int, FloatArray],
        binned: BinnedDataset,
    ) -> None:
        """``class_factors`` are the class weights in ``subset.weights``, which the partitions lack."""
        config = learner.build_grower_config(None, subset)
        assert config.weights is not None and subset.weights is not None
        learner_factors = config.weights / np.where(subset.weights > 0, subset.weights, 1.0)
        self._weight_factors = class_factors * learner_factors[: len(class_factors)]
        self._is_poisson = config.criterion == POISSON
        self._max_leaf_count = learner.max_leaf_nodes
        self._binned = binned
        self._layout = binned.layout
        self._splitter = HistogramSplitter(
            config, subset.table.schema, subset.target, bin_edges, binned.layout.level_counts
        )
        self._splits: dict[HistogramNode, HistogramSplit] = {}
        # The tree so far, as the fields of ``BinnedSplit``. Leaves use the zeros at the start of the bitsets.
        self._split_fields = [(0, 0, 0)]
        self._bitsets = bytearray(int(binned.layout.level_counts.max()) // 8 + 1)

    def grow_tree(self, on_progress: StatusCallback) -> Tree:
        totals = self._binned.totals
        root = self._splitter.create_root(
            totals.weighted_row_count,
            totals.class_weights * self._weight_factors,
            totals.target_sum / totals.class_weights.sum(),
        )
        frontier = [_Siblings([root])]
        depth = 0
        while frontier:
            on_progress(f"depth {depth}, {len(self._splits) + 1:,} leaves")
            frontier = self._split_frontier(frontier, depth)
            depth += 1
            if self._max_leaf_count and len(self._splits) >= self._max_leaf_count - 1:
                expandable_nodes = self._find_expandable_nodes(root, self._max_leaf_count)
                for node in (node for siblings in frontier for node in siblings.nodes):
                    node.may_split &= node in expandable_nodes
            elif len(self._splits) >= MAX_LEAVES:
                raise InputError(
                    f"At depth {depth} the tree has over {MAX_LEAVES:,} leaves, the limit on a cluster. "
                    "Set max_depth, max_leaf_nodes or min_samples_leaf."
                )
        return self._splitter.build_tree()

    def _split_frontier(self, frontier: list[_Siblings], depth: int) -> list[_Siblings]:
        """Split the nodes at ``depth``, and return their children."""
        histogram_bytes = self._layout.histogram_bytes
        next_frontier: list[_Siblings] = []
        for batch in _batch_siblings(frontier, max(1, HISTOGRAM_BYTES_PER_PASS // histogram_bytes)):
            histograms, moments = self._request_histograms(batch, depth)
            for siblings in batch:
                for node, sibling in zip(siblings.nodes, siblings.nodes[::-1], strict=True):
                    if node.may_split and node not in histograms:
                        histograms[node] = siblings.parent_histogram - histograms[sibling]
                    histogram = histograms[node] if node.may_split else None
                    if split := self._split_node(node, histogram, moments.get(node)):
                        # Subtracting floats could lose a light sibling to rounding, so only counts are kept.
                        has_capacity = len(next_frontier) * histogram_bytes < PARENT_HISTOGRAM_BYTES
                        is_kept = self._layout.is_count_histogram and has_capacity
                        next_frontier.append(_Siblings(split.children, histogram if is_kept else None))
        return next_frontier

    def _request_histograms(
        self, batch: list[_Siblings], depth: int
    ) -> tuple[dict[HistogramNode, Array], dict[HistogramNode, FloatArray]]:
        """Return the requested nodes' histograms and, in regression, every node's moments."""
        is_regression = not self._layout.class_count
        histogram_nodes = [node for siblings in batch for node in siblings.requested_nodes]
        nodes = list(histogram_nodes)
        if is_regression:
            nodes += [node for siblings in batch for node in siblings.nodes if not node.may_split]
        if not nodes:
            return {}, {}
        splits = allocate_records(BinnedSplit, len(self._split_fields))
        splits[:] = self._split_fields
        request = HistogramRequest(
            splits=splits,
            bitsets=np.frombuffer(bytes(self._bitsets), np.uint8),
            depth=depth,
            node_indices=np.array([node.index for node in nodes]),
            histogram_count=len(histogram_nodes),
            approximate_means=np.array([node.approximate_mean for node in nodes] if is_regression else []),
            is_poisson=self._is_poisson,
        )
        result = self._binned.build_histograms(request)
        histograms = dict(zip(histogram_nodes, result.histograms, strict=True))
        for node, histogram in histograms.items():
            first_feature_bins = histogram[: self._layout.level_counts[0] + 1]
            row_counts = (
                first_feature_bins
                if self._layout.is_count_histogram
                else first_feature_bins[:, BIN_ROW_COUNT]
            )
            if row_counts.sum() != node.row_count:
                raise InputError(
                    "The rows changed when read again. Persist the frame, or write it to Parquet."
                )
        return histograms, dict(zip(nodes, result.moments, strict=False))

    def _split_node(
        self, node: HistogramNode, histogram: Array | None, moments: FloatArray | None
    ) -> HistogramSplit | None:
        statistics = (
            None if moments is None else self._compute_regression_statistics(node.approximate_mean, moments)
        )
        if histogram is not None:
            offset_change = (
                statistics.value - node.approximate_mean if statistics and not self._is_poisson else 0.0
            )
            histogram = self._convert_histogram(histogram, offset_change)
        split = self._splitter.split_node(node, histogram, statistics)
        if split:
            self._splits[node] = split
            self._split_fields[node.index] = split.feature, split.children[0].index, len(self._bitsets)
            self._split_fields += [(0, child.index, 0) for child in split.children]
            self._bitsets += np.packbits(split.is_right_bin, bitorder="little").tobytes()
        return split

    def _convert_histogram(self, histogram: Array, offset_change: float) -> FloatArray:
        """Return the workers' histogram with the grower's bins, weights and (in regression) target offset."""
        class_count = self._layout.class_count
        if not class_count:
            converted: FloatArray = histogram * [1.0, self._weight_factors[0], self._weight_factors[0]]
            converted[:, BIN_SUMS] -= offset_change * converted[:, BIN_WEIGHT]
            return converted
        converted = np.empty((len(histogram), BIN_SUMS + class_count))
        if self._layout.is_count_histogram:
            converted[:, BIN_ROW_COUNT] = np.einsum("bk->b", histogram)
            converted[:, BIN_SUMS:] = histogram * self._weight_factors
        else:
            converted[:, BIN_ROW_COUNT] = histogram[:, BIN_ROW_COUNT]
            converted[:, BIN_SUMS:] = histogram[:, BIN_SUMS:] * self._weight_factors
        converted[:, BIN_WEIGHT] = np.einsum("bk->b", converted[:, BIN_SUMS:])
        return converted

    def _compute_regression_statistics(
        self, approximate_mean: float, moments: FloatArray
    ) -> RegressionStatistics:
        *sums, min_target, max_target = moments
        weight, offset_sum, squared_offset_sum, poisson_sum = np.multiply(sums, self._weight_factors[0])
        if min_target == max_target:
            return RegressionStatistics(
                weight=weight,
                value=min_target,
                target_offset=0.0,
                target_sum=0.0,
                squared_error=0.0,
                weighted_impurity=0.0,
            )
        mean = approximate_mean + offset_sum / weight
        squared_error = max(squared_offset_sum - offset_sum * (offset_sum / weight), 0.0)
        statistics = RegressionStatistics(
            weight=weight,
            value=mean,
            target_offset=mean,
            target_sum=offset_sum - weight * (mean - approximate_mean),
            squared_error=squared_error,
            weighted_impurity=squared_error,
        )
        if not self._is_poisson:
            return statistics
        deviance = poisson_sum - weight * mean * math.log(mean / approximate_mean)
        return statistics._replace(target_offset=0.0, target_sum=weight * mean, weighted_impurity=deviance)

    def _find_expandable_nodes(self, root: HistogramNode, max_leaf_count: int) -> set[HistogramNode]:
        """Return the nodes that best-first growth may still split. Unknown splits only displace others."""
        expandable_nodes = set()
        heap = [(self._splits[root].priority, root)]
        for _ in range(max_leaf_count - 2):
            if heap:
                for child in self._splits[heappop(heap)[1]].children:
                    expandable_nodes.add(child)
                    if child in self._splits:
                        heappush(heap, (self._splits[child].priority, child))
        return expandable_nodes


def _batch_siblings(frontier: list[_Siblings], max_histogram_count: int) -> Iterator[list[_Siblings]]:
    start = histogram_count = 0
    for end, siblings in enumerate(frontier, 1):
        histogram_count += len(siblings.requested_nodes)
        if histogram_count >= max_histogram_count or end == len(frontier):
            yield frontier[start:end]
            start = end
            histogram_count = 0
