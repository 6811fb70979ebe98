"""Sort or encode every feature once, so that any number of trees can grow from the result."""

import math
import mmap
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray, as_readonly_array
from glasstree.kernels.engine import presort
from glasstree.kernels.engine.buffers import MAX_HISTOGRAM_BINS, MISSING_RANK, FeatureInfo, RowBuffers
from glasstree.kernels.records import RecordArray, allocate_records
from glasstree.learn.binning import encode_bins, find_coarse_edges
from glasstree.parallel import ThreadPool
from glasstree.table.table import Table
from glasstree.table.target import Target

MIN_HISTOGRAM_BINS = 16  # A feature with at most this many values uses histograms, unless they are disabled.
USABLE_WORD_BITS = 63
MIN_COARSE_ROWS = 8_000
MIN_COARSE_ROWS_PER_LEAF = 64
MIN_COARSE_BINS, MAX_COARSE_BINS = 255, 2047
COLLINEARITY_SAMPLE_ROWS = 100
MIN_COLLINEAR_CORRELATION = 0.99
VALUES_PER_BLOCK, MIN_ROWS_PER_BLOCK = 2**16, 256


@dataclass(frozen=True)
class PreparedFeatures:
    """A table in the grower's format, which ``kernels/engine/buffers.py`` describes."""

    table: Table
    target: Target
    bin_edges: Mapping[int, FloatArray]
    feature_info: RecordArray[FeatureInfo]  # Only the storage fields are set.
    packed_codes: Array
    sorted_entries: Array
    has_missing_values: bool
    coarse_values: FloatArray = field(default_factory=lambda: np.empty((0, 0)))  # As in ``GrowerInputs``.
    level_values: FloatArray = field(default_factory=lambda: np.empty(0))
    original_indices: IntArray | None = None  # If the rows were reordered, each one's original index.

    def create_row_buffers(self, weights: FloatArray | None, overwrite: bool) -> RowBuffers:
        """Return buffers that hold the rows of positive weight.

        With ``overwrite`` they reuse this object's memory, so it cannot grow another tree.
        """
        row_count = self.table.row_count
        capacity = self.sorted_entries.shape[1]
        keeps_all = weights is None or weights.all()
        kept_rows = (
            np.arange(row_count, dtype=np.uint32) if weights is None or keeps_all else weights.nonzero()[0]
        )
        kept_count = len(kept_rows)
        selection = slice(row_count) if keeps_all else kept_rows
        row_indices, targets, row_weights = (
            np.empty(capacity, np.uint32),
            np.empty(capacity),
            np.empty(capacity),
        )
        row_indices[:kept_count] = kept_rows
        targets[:kept_count] = self.target.values[selection]
        row_weights[:kept_count] = 1.0 if weights is None else weights[selection]
        is_sorted = np.zeros((np.count_nonzero(self.feature_info["is_coarse"]), capacity), bool)
        if overwrite and keeps_all:
            return RowBuffers(
                row_indices, targets, row_weights, self.packed_codes, self.sorted_entries, is_sorted
            )

        new_indices = np.full(row_count, -1, np.int32)
        new_indices[kept_rows] = np.arange(kept_count, dtype=np.int32)
        packed_codes = np.empty_like(self.packed_codes)
        for words, out in zip(self.packed_codes, packed_codes, strict=True):
            words.take(kept_rows, out=out[:kept_count], mode="clip")
        sorted_entries = (
            self.sorted_entries
            if overwrite
            else _allocate_entries(self.sorted_entries.shape, is_sparse=len(is_sorted) > 0)
        )
        presorted_entries = self.sorted_entries[: len(sorted_entries) - len(is_sorted)]
        for entries, out in zip(presorted_entries, sorted_entries, strict=False):
            presort.filter_entries(entries[:row_count], new_indices, out)
        return RowBuffers(row_indices, targets, row_weights, packed_codes, sorted_entries, is_sorted)


class _Storage(NamedTuple):
    uses_histogram: bool
    level_count: int
    sorted_index: int = 0
    level_values: FloatArray | None = None  # Of a coarse feature.


def compute_max_histogram_bins(row_count: int, class_count: int, max_leaf_count: int) -> int:
    """Return the most distinct values for which a histogram is faster than presorting.

    Each bin costs every node about as much as one row does.
    """
    limit_for_any_tree = min(row_count // 256, 255)
    limit_for_this_tree = 16 * row_count // (max(max_leaf_count, 64) * max(class_count, 2) ** 2)
    return min(max(MIN_HISTOGRAM_BINS, limit_for_any_tree, limit_for_this_tree), MAX_HISTOGRAM_BINS)


def compute_coarse_bin_count(row_count: int, max_leaf_count: int) -> int:
    """Return the bins of a coarse feature, or 0 if the tree may have so many nodes that presorting is faster.

    With a multiple of the square root of the rows, the fraction of bins that need refining stays constant.
    """
    if row_count < max(MIN_COARSE_ROWS, MIN_COARSE_ROWS_PER_LEAF * max_leaf_count):
        return 0
    bin_count = min(2 * row_count**0.5, 1.3 * row_count / max_leaf_count)
    return min(max(2 ** round(math.log2(bin_count)) - 1, MIN_COARSE_BINS), MAX_COARSE_BINS)


def presort_features(
    table: Table,
    target: Target,
    bin_edges: Mapping[int, FloatArray],
    thread_pool: ThreadPool,
    *,
    max_histogram_bins: int,
    uses_fractional_routing: bool,
    coarse_bin_count: int = 0,
) -> PreparedFeatures:
    """Encode the features of at most ``max_histogram_bins`` values, and sort the others. 0 sorts them all.

    With a ``coarse_bin_count``, a numeric feature is coarse instead of sorted.
    ``uses_fractional_routing`` reserves capacity for the row copies that fractional routing makes.
    """
    row_count = table.row_count
    feature_count = len(table.columns)
    low_bit_count = row_count.bit_length() + 1
    allows_histograms = max_histogram_bins > 0
    # A categorical feature is searched level by level even if it is presorted, so its limit is higher.
    max_categorical_bins = min(4 * max_histogram_bins, MAX_HISTOGRAM_BINS)
    is_second_class = (
        target.values.astype(np.uint8) if len(target.classes) == 2 else np.zeros(row_count, np.uint8)
    )
    if coarse_bin_count and _are_features_collinear(table):
        coarse_bin_count = 0
    # Pages that are never written cost no memory, so both arrays have a row for every feature.
    codes = np.empty((feature_count, row_count), np.uint16)
    sorted_entries = _allocate_entries(
        (feature_count, row_count * (1 + uses_fractional_routing) + 1), is_sparse=coarse_bin_count > 0
    )
    sorted_indices = count()
    storage = [_Storage(False, 0)] * feature_count
    thread_indices = range(thread_pool.thread_count)
    spare_keys = [np.empty(row_count, np.int64) for _ in thread_indices]
    hash_tables = [np.empty((3, 8 << max_histogram_bins.bit_length()), np.int64) for _ in thread_indices]

    columns, coarse_values = (
        table.columns,
        np.empty((feature_count, row_count) if coarse_bin_count else (0, 0)),
    )
    if coarse_bin_count and isinstance(columns, np.ndarray):
        columns = coarse_values = _convert_to_contiguous(columns, coarse_values, thread_pool)

    def store_feature(thread_index: int, feature: int) -> _Storage:
        column = table.schema.feature_columns[feature]
        values = columns[feature]
        level_count = len(column.levels)
        if feature in bin_edges:
            level_count = len(bin_edges[feature]) + 1
            if allows_histograms and level_count <= MAX_HISTOGRAM_BINS:
                encode_bins(values, bin_edges[feature], codes[feature])
                return _Storage(True, level_count)
            bins = np.empty(row_count, np.uint32)
            encode_bins(values, bin_edges[feature], bins)
            values = np.where(bins < level_count, bins, np.nan)
        elif column.is_categorical and allows_histograms and level_count <= max_categorical_bins:
            np.fmin(values, level_count, out=codes[feature], casting="unsafe")
            return _Storage(True, level_count)

        values = as_readonly_array(values)
        values_are_codes = column.is_categorical or feature in bin_edges
        if allows_histograms and not values_are_codes:
            value_count = presort.encode_distinct_values(
                values, max_histogram_bins, hash_tables[thread_index], codes[feature]
            )
            if value_count != presort.TOO_MANY_VALUES:
                return _Storage(True, value_count)
            if coarse_bin_count:
                edges, level_values = find_coarse_edges(values, coarse_bin_count)
                encode_bins(values, edges, codes[feature])
                if columns is not coarse_values:
                    coarse_values[feature] = values
                return _Storage(True, len(level_values), level_values=level_values)
        sorted_index = next(sorted_indices)
        keys = sorted_entries[sorted_index, :row_count]
        is_exact, is_sorted = presort.build_sort_keys(values, is_second_class, low_bit_count, keys)
        if not is_sorted:
            keys.sort()  # NumPy's sort is vectorized, and releases the GIL.
        presort.convert_keys_to_entries(
            keys, values, low_bit_count, is_exact, values_are_codes, spare_keys[thread_index]
        )
        return _Storage(False, level_count, sorted_index)

    def run_job(thread_index: int, feature: int) -> None:
        storage[feature] = store_feature(thread_index, feature)

    thread_pool.run_jobs(run_job, range(feature_count))
    uses_histogram, level_counts, storage_indices, values_by_feature = zip(*storage, strict=True)
    feature_info = create_feature_info(np.array(level_counts))
    feature_info["uses_histogram"] = uses_histogram
    feature_info["sorted_index"] = storage_indices
    sorted_count, coarse_count = next(sorted_indices), 0
    level_values = np.empty(sum(level_counts))
    for feature, values in enumerate(values_by_feature):
        if values is not None:
            info = feature_info[feature]
            info.is_coarse = True
            info.coarse_index, info.sorted_index = coarse_count, sorted_count + coarse_count
            level_values[info.level_start : info.level_start + len(values)] = values
            coarse_count += 1
    packed_codes, has_missing_codes = _pack_codes(feature_info, codes, sorted_entries.shape[1], thread_pool)
    return PreparedFeatures(
        table=table,
        target=target,
        bin_edges=bin_edges,
        feature_info=feature_info,
        packed_codes=packed_codes,
        sorted_entries=sorted_entries[: sorted_count + coarse_count],
        has_missing_values=has_missing_codes
        or bool((sorted_entries[:sorted_count, row_count - 1] >> 32 == MISSING_RANK).any()),
        coarse_values=coarse_values,
        level_values=level_values if coarse_count else level_values[:0],
    )


def _allocate_entries(shape: tuple[int, ...], *, is_sparse: bool) -> Array:
    """Coarse features write few of their entries, but NumPy's huge pages would commit memory for all."""
    if not is_sparse:
        return np.empty(shape, np.int64)
    return np.frombuffer(mmap.mmap(-1, 8 * math.prod(shape), access=mmap.ACCESS_COPY), np.int64).reshape(
        shape
    )


def _are_features_collinear(table: Table) -> bool:
    """Return whether most features order the rows almost as their neighbours do, as cumulative series do.

    A node then lies within a few bins of every feature, so all of them would have to be sorted anyway.
    """
    sample = np.array(
        [values[:: len(values) // COLLINEARITY_SAMPLE_ROWS + 1] for values in table.columns], float
    )
    ranks = sample.argsort().argsort() - (sample.shape[1] - 1) / 2
    correlations = np.abs((ranks[1:] * ranks[:-1]).sum(axis=1)) / (ranks[0] @ ranks[0])
    sample.sort()
    is_distinct = (sample[:, 1:] > sample[:, :-1]).mean(axis=1) > 0.9  # Tied values have arbitrary ranks.
    return 2 * int(((correlations > MIN_COLLINEAR_CORRELATION) & is_distinct[1:]).sum()) > len(sample)


def _convert_to_contiguous(columns: Array, out: FloatArray, thread_pool: ThreadPool) -> FloatArray:
    """Return ``columns`` if it is C-contiguous float64, or else copy it to ``out`` in cache-sized blocks."""
    if columns.dtype == np.float64 and columns.flags.c_contiguous and columns.flags.aligned:
        return columns
    block_size = max(VALUES_PER_BLOCK // len(columns), MIN_ROWS_PER_BLOCK)

    def copy_block(_: int, start: int) -> None:
        out[:, start : start + block_size] = columns[:, start : start + block_size]

    thread_pool.run_jobs(copy_block, range(0, columns.shape[1], block_size))
    return out


def create_feature_info(level_counts: IntArray) -> RecordArray[FeatureInfo]:
    feature_info = allocate_records(FeatureInfo, len(level_counts))
    feature_info["level_count"] = level_counts
    feature_info["level_start"][1:] = level_counts[:-1].cumsum()
    return feature_info


def _pack_codes(
    feature_info: RecordArray[FeatureInfo], codes: Array, capacity: int, thread_pool: ThreadPool
) -> tuple[Array, bool]:
    """Return the histogram features' packed codes, and whether any value is missing.

    Records each feature's word, shift and mask in ``feature_info``.
    """
    histogram_features = feature_info["uses_histogram"].nonzero()[0]
    level_counts = feature_info["level_count"][histogram_features]
    feature_info["code_start"][histogram_features[1:]] = (level_counts[:-1] + 1).cumsum()
    first_features: list[int] = []  # Of each word.
    bit_fields = []
    used_bits = USABLE_WORD_BITS + 1
    for feature, level_count in zip(histogram_features.tolist(), level_counts.tolist(), strict=True):
        bit_count = level_count.bit_length()
        if used_bits + bit_count > USABLE_WORD_BITS:
            first_features.append(feature)
            used_bits = 0
        bit_fields.append((len(first_features) - 1, used_bits, 2**bit_count - 1))
        used_bits += bit_count
    for name, values in zip(
        ("word_index", "code_shift", "code_mask"), zip(*bit_fields, strict=True), strict=False
    ):
        feature_info[name][histogram_features] = values

    packed_codes = np.empty((len(first_features), capacity), np.int64)
    boundaries = [*first_features, len(feature_info)]
    missing_flags = []

    def pack_word(_: int, word_index: int) -> None:
        features = slice(boundaries[word_index], boundaries[word_index + 1])
        words = packed_codes[word_index, : codes.shape[1]]
        missing_flags.append(presort.pack_codes(feature_info[features], codes[features], words))

    thread_pool.run_jobs(pack_word, range(len(packed_codes)))
    return packed_codes, any(missing_flags)
