"""Binned partitions, which stay on the workers, and the node histograms that are built from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from distributed import futures_of

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.cluster.dataset import DistributedDataset
from glasstree.cluster.partitions import compute_results, reduce_results
from glasstree.kernels import distributed as kernels
from glasstree.kernels.engine.buffers import BIN_SUMS
from glasstree.kernels.records import RecordArray
from glasstree.learn.binning import encode_bins
from glasstree.model.tree import compute_offsets
from glasstree.table.dataset import Dataset

BYTES_PER_TASK = 2**27  # Of binned partitions, which a worker must hold in memory at once.


class BinnedPartition(NamedTuple):
    """One partition's rows of positive weight. Dask measures a tuple by its arrays, so it can spill one."""

    codes: Array  # uint8 or uint16 [rows, features]
    labels: Array  # uint16; empty in regression.
    targets: FloatArray  # Empty in classification.
    weights: FloatArray  # Empty if all are 1.
    class_row_counts: IntArray  # Including rows of weight 0. Regression has one element.


class DatasetTotals(NamedTuple):
    """Sums over a partition, or over all of them. In regression the arrays have one element."""

    class_row_counts: IntArray
    class_weights: FloatArray
    weighted_row_count: int  # Rows of positive weight.
    target_sum: float  # Weighted; 0 in classification.
    byte_count: int


class HistogramRequest(NamedTuple):
    """The tree so far, and the nodes to summarize. Only the first ``histogram_count`` get a histogram."""

    splits: RecordArray[kernels.BinnedSplit]
    bitsets: Array
    depth: int
    node_indices: IntArray
    histogram_count: int
    approximate_means: FloatArray  # For each requested node in regression; otherwise empty.
    is_poisson: bool


class HistogramResult(NamedTuple):
    histograms: Array  # See ``HistogramLayout.allocate_histograms``.
    moments: FloatArray  # [nodes, MOMENT_COUNT] in regression; otherwise empty.


@dataclass(frozen=True)
class HistogramLayout:
    level_counts: IntArray  # By feature. Its bin for missing values follows its levels.
    class_count: int
    is_count_histogram: bool  # True for unweighted classification, where a bin is a row count per class.

    @property
    def first_bins(self) -> IntArray:
        return compute_offsets(self.level_counts + 1)

    @property
    def histogram_bytes(self) -> int:
        histograms = self.allocate_histograms(0)
        return histograms.itemsize * int(np.prod(histograms.shape[1:]))

    def allocate_histograms(self, count: int) -> Array:
        """Return zeros: uint32[count, bins, classes] for counts, or else float64[count, bins, width]."""
        if self.is_count_histogram:
            return np.zeros((count, self.first_bins[-1], self.class_count), np.uint32)
        return np.zeros((count, self.first_bins[-1], BIN_SUMS + max(self.class_count, 1)))


class BinnedDataset:
    """The workers hold the partitions while this object lives. Dask recomputes those of a lost worker."""

    def __init__(
        self,
        dataset: DistributedDataset,
        bin_edges: Mapping[int, FloatArray],
        layout: HistogramLayout,
        is_weighted_class: BoolArray,
    ) -> None:
        """Rows are dropped if ``is_weighted_class`` is false for their class."""
        self.layout = layout
        lazy_partitions = dataset.map_partitions(
            partial(_bin_partition, bin_edges, layout, is_weighted_class)
        )
        partitions = dask.persist(*lazy_partitions, optimize_graph=False)
        partition_totals = compute_results(
            [dask.delayed(_compute_totals)(partition) for partition in partitions]
        )
        self._sized_partitions = [
            (partition, totals.byte_count)
            for partition, totals in zip(partitions, partition_totals, strict=True)
            if totals
        ]
        self.totals = DatasetTotals._make(map(sum, zip(*filter(None, partition_totals), strict=True)))

    def build_histograms(self, request: HistogramRequest) -> HistogramResult:
        task = dask.delayed(partial(_build_histograms, self.layout, request))
        result = reduce_results([task(*batch) for batch in self._batch_by_worker()], _merge_results)
        assert result is not None
        return result

    def _batch_by_worker(self) -> Iterator[list[Delayed]]:
        """Group the partitions that one worker holds, so that fewer histograms cross the network."""
        thread_counts: dict[str | None, int] = {None: CPU_COUNT}
        workers_by_key: dict[Any, Sequence[str]] = {}
        if futures := futures_of([partition for partition, _ in self._sized_partitions]):
            workers_by_key = futures[0].client.who_has(futures)
            thread_counts = futures[0].client.nthreads()
        partitions_by_worker = defaultdict(list)
        bytes_by_worker: dict[str | None, int] = defaultdict(int)
        for partition, byte_count in self._sized_partitions:
            worker = min(workers_by_key.get(partition.key, ()), default=None)
            partitions_by_worker[worker].append(partition)
            bytes_by_worker[worker] += byte_count
        for worker, partitions in partitions_by_worker.items():
            task_count = max(
                -(-bytes_by_worker[worker] // BYTES_PER_TASK), thread_counts.get(worker, len(partitions))
            )
            for task_index in range(min(task_count, len(partitions))):
                yield partitions[task_index::task_count]


def _bin_partition(
    bin_edges: Mapping[int, FloatArray],
    layout: HistogramLayout,
    is_weighted_class: BoolArray,
    dataset: Dataset,
) -> BinnedPartition:
    target, weights = dataset.target, dataset.weights
    labels = (
        np.zeros(dataset.row_count, np.uint16) if target.is_regression else target.values.astype(np.uint16)
    )
    columns = np.empty(
        (len(layout.level_counts), dataset.row_count), np.min_scalar_type(layout.level_counts.max())
    )
    for feature, values in enumerate(dataset.table.columns):
        if feature in bin_edges:
            encode_bins(values, bin_edges[feature], columns[feature])
        else:
            np.fmin(values, int(layout.level_counts[feature]), out=columns[feature], casting="unsafe")
    codes = np.empty(columns.shape[::-1], columns.dtype)
    kernels.transpose_codes(columns, codes)
    has_weight = is_weighted_class[labels] if weights is None else is_weighted_class[labels] & (weights > 0)
    rows = slice(None) if has_weight.all() else np.flatnonzero(has_weight)
    return BinnedPartition(
        codes=codes[rows],
        labels=np.zeros(0, np.uint16) if target.is_regression else labels[rows],
        targets=target.values[rows].copy() if target.is_regression else np.zeros(0),
        weights=np.zeros(0) if weights is None else weights[rows],
        class_row_counts=np.bincount(labels, minlength=len(is_weighted_class)),
    )


def _compute_totals(partition: BinnedPartition | Exception | None) -> DatasetTotals | Exception | None:
    if not isinstance(partition, BinnedPartition):
        return partition
    weights = partition.weights if len(partition.weights) else np.ones(len(partition.codes))
    if len(partition.targets):
        class_weights: Array = weights.sum(keepdims=True)
        target_sum = float((weights * partition.targets).sum())
    else:
        class_weights = np.bincount(partition.labels, weights, len(partition.class_row_counts))
        target_sum = 0.0
    return DatasetTotals(
        class_row_counts=partition.class_row_counts,
        class_weights=class_weights,
        weighted_row_count=len(partition.codes),
        target_sum=target_sum,
        byte_count=sum(array.nbytes for array in partition),
    )


def _build_histograms(
    layout: HistogramLayout, request: HistogramRequest, *partitions: BinnedPartition
) -> HistogramResult:
    slot_count = len(request.node_indices)
    node_slots = np.full(len(request.splits), slot_count, np.uint32)  # All other nodes share one extra slot.
    node_slots[request.node_indices] = np.arange(slot_count)
    histograms = layout.allocate_histograms(request.histogram_count)
    moments = np.zeros((len(request.approximate_means), kernels.MOMENT_COUNT))
    moments[:, kernels.MIN_TARGET], moments[:, kernels.MAX_TARGET] = np.inf, -np.inf
    first_bins = layout.first_bins.astype(np.uint64)
    means = request.approximate_means
    target_offsets = np.zeros(len(means)) if request.is_poisson else means
    for codes, labels, targets, weights, _ in partitions:
        row_slots, row_order = np.empty((2, len(codes)), np.uint32)
        slot_starts = np.zeros(slot_count + 3, np.int64)
        kernels.assign_rows_to_slots(
            codes, request.splits, request.bitsets, request.depth, node_slots, row_slots
        )
        kernels.group_rows_by_slot(row_slots, slot_starts, row_order)
        if layout.is_count_histogram:
            kernels.build_count_histograms(codes, labels, row_order, slot_starts, first_bins, histograms)
        else:
            kernels.build_weighted_histograms(
                codes,
                labels,
                targets,
                weights,
                target_offsets,
                row_order,
                slot_starts,
                first_bins,
                histograms,
            )
        if not layout.class_count:
            kernels.accumulate_moments(
                targets, weights, means, request.is_poisson, row_order, slot_starts, moments
            )
    return HistogramResult(histograms, moments)


def _merge_results(first: HistogramResult, *others: HistogramResult) -> HistogramResult:
    histograms, moments = first.histograms.copy(), first.moments.copy()
    for other in others:
        histograms += other.histograms
        moments[:, : kernels.SUMMED_MOMENT_COUNT] += other.moments[:, : kernels.SUMMED_MOMENT_COUNT]
        for field, combine in ((kernels.MIN_TARGET, np.minimum), (kernels.MAX_TARGET, np.maximum)):
            moments[:, field] = combine(moments[:, field], other.moments[:, field])
    return HistogramResult(histograms, moments)
