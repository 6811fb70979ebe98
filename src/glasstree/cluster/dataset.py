"""A training dataset on a cluster: its stratified sample, and its division into training and held-out rows.

Every row has a *split key*: its time if there is a time column, and otherwise a hash of its group, its row
index or its values, mapped to [0, 1). A subset of the table is a half-open range of split keys, so it
contains the same rows however the table is partitioned.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from dask.delayed import Delayed
from pandas.util import hash_array, hash_pandas_object

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.cluster.partitions import Partition, PartitionedFrame, compute_results
from glasstree.cluster.schema_inference import DatasetSummary, summarize_dataset
from glasstree.errors import InputError
from glasstree.table.adapters import FactorizedColumn, TimestampColumn, adapt_column
from glasstree.table.column_format import ColumnFormat
from glasstree.table.dataset import Dataset
from glasstree.table.inference import ColumnSelection
from glasstree.table.ordering import OrderedFeatures
from glasstree.table.schema import Schema
from glasstree.table.table import Table

type RowHasher = Callable[[Sequence[Array] | Array, int], Array]  # Takes the columns and the row count.

MAX_SAMPLE_ROWS = 300_000
MAX_SAMPLE_VALUES = 10_000_000  # Rows times input columns.

# Sampling uses this hash stream and split keys use ``seed + 1``, so that the two are independent.
_SAMPLING_STREAM = 0
_FLOAT64_PRECISION_BITS = 53


@dataclass(frozen=True)
class StratifiedSample:
    """An in-memory sample that has every row of the rare classes, and equally many of each other class."""

    dataset: Dataset
    sampling_weights: FloatArray  # The number of table rows that each sampled row represents.
    split_keys: FloatArray
    is_in_uniform_sample: BoolArray

    def take(self, row_indices: IntArray) -> StratifiedSample:
        return StratifiedSample(
            dataset=self.dataset.take(row_indices),
            sampling_weights=self.sampling_weights[row_indices],
            split_keys=self.split_keys[row_indices],
            is_in_uniform_sample=self.is_in_uniform_sample[row_indices],
        )

    @property
    def uniform_sample(self) -> Dataset:
        """The smaller sample in which every class has the same sampling rate."""
        return self.dataset.take(np.flatnonzero(self.is_in_uniform_sample))


@dataclass(frozen=True)
class _PartitionReader:
    """Runs on the workers, and reads the rows whose split key is in ``[start_key, end_key)``."""

    summary: DatasetSummary
    seed: int
    start_key: float = -np.inf
    end_key: float = np.inf
    hash_rows: RowHasher | None = None  # If set, equal rows get equal split keys.

    def compute_split_keys(self, partition: Partition) -> FloatArray:
        row_indices = self.summary.get_row_indices(partition)
        if partition.times is not None:
            raw_column = adapt_column(partition.times)
            times = raw_column.seconds if isinstance(raw_column, TimestampColumn) else raw_column
            if isinstance(times, FactorizedColumn) or not np.isfinite(times).all():
                raise InputError(
                    "The time column must have a date or a number in every row. "
                    "Correct or drop the other rows."
                )
            return times.astype(np.float64)
        if self.hash_rows:
            return self.compute_hash_keys(self.summary.encode_partition(partition).table)
        if partition.groups is None:
            return _hash_to_unit_interval(row_indices, stream=self.seed + 1)
        if partition.groups.hasnans:
            raise InputError("The group column has a missing value. Give every row a group.")
        group_hashes = hash_pandas_object(partition.groups, index=False).to_numpy()
        return _hash_to_unit_interval(group_hashes, stream=self.seed + 1)

    def compute_hash_keys(self, table: Table) -> FloatArray:
        assert self.hash_rows
        return _hash_to_unit_interval(self.hash_rows(table.columns, table.row_count), stream=self.seed + 1)

    def is_in_range(self, split_keys: FloatArray) -> BoolArray:
        return (self.start_key <= split_keys) & (split_keys < self.end_key)

    def apply_function(self, function: Callable[[Dataset], object], partition: Partition) -> object:
        """Return ``function`` of the partition's rows in the key range, or None if there are none."""
        if not len(self.summary.get_row_indices(partition)):
            return None
        dataset = self.summary.encode_partition(partition)
        if self.start_key > -np.inf or self.end_key < np.inf:
            is_in_range = self.is_in_range(self.compute_split_keys(partition))
            dataset = dataset.take(np.flatnonzero(is_in_range))
        return function(dataset) if dataset.row_count else None

    def sample_partition(self, class_rates: FloatArray, partition: Partition) -> StratifiedSample | None:
        """Sample each row with its class's probability in ``class_rates``. Return None for no rows."""
        row_indices = self.summary.get_row_indices(partition)
        if not len(row_indices):
            return None
        if len(class_rates) > 1:
            row_rates = class_rates[self.summary.encode_target(partition).astype(np.intp)]
        else:
            row_rates = np.full(len(row_indices), class_rates[0])
        sample_keys = _hash_to_unit_interval(row_indices, _SAMPLING_STREAM)
        sampled_indices = np.flatnonzero(sample_keys < row_rates)
        return StratifiedSample(
            dataset=self.summary.encode_partition(partition.take(sampled_indices)),
            sampling_weights=1 / row_rates[sampled_indices],
            split_keys=self.compute_split_keys(partition)[sampled_indices],
            is_in_uniform_sample=sample_keys[sampled_indices] < class_rates.min(),
        )


@dataclass(frozen=True)
class DistributedDataset:
    """All rows of ``frame`` or a range of their split keys, with the sample of those rows."""

    frame: PartitionedFrame
    sample: StratifiedSample
    _reader: _PartitionReader

    @property
    def summary(self) -> DatasetSummary:
        """The summary of the entire frame, even if this dataset is a subset of its rows."""
        return self._reader.summary

    def map_partitions(self, function: Callable[[Dataset], object]) -> list[Delayed]:
        """Return the lazy result of ``function`` on this dataset's rows in each partition.

        The result is None for a partition that has none of them.
        """
        return self.frame.map_partitions(partial(self._reader.apply_function, function))

    def split_holdout(self, test_fraction: float) -> tuple[DistributedDataset, DistributedDataset]:
        """Return the training and test rows. The test rows are the latest, if there is a time column.

        The boundary is estimated from the sample, so ``test_fraction`` is met only approximately.
        """
        unique_keys, key_indices = np.unique(self.sample.split_keys, return_inverse=True)
        if len(unique_keys) < 2:
            raise InputError("Cannot hold out rows: there is only one row, group or time. Supply more.")
        cumulative_row_counts = np.bincount(key_indices, self.sample.sampling_weights).cumsum()
        training_row_count = (1 - test_fraction) * cumulative_row_counts[-1]
        last_training_index = np.abs(cumulative_row_counts[:-1] - training_row_count).argmin()
        boundary_key = float(unique_keys[last_training_index + 1])
        train = self._select_rows(replace(self._reader, end_key=boundary_key))
        test = self._select_rows(replace(self._reader, start_key=boundary_key))
        return train, test

    def select_features(self, schema: Schema) -> DistributedDataset:
        """Return the same rows under ``schema``, whose features must be a subset of the current ones."""
        dataset = self.sample.dataset
        values_by_column = dict(zip(self.summary.schema.feature_columns, dataset.table.columns, strict=True))
        columns = [values_by_column[column] for column in schema.feature_columns]
        dataset = replace(dataset, table=Table(schema, dataset.row_count, columns))
        summary = replace(self.summary, schema=schema, high_cardinality_columns=())
        return DistributedDataset(
            self.frame, replace(self.sample, dataset=dataset), replace(self._reader, summary=summary)
        )

    def replace_positive_index(self, positive_index: int | None) -> DistributedDataset:
        dataset = self.sample.dataset
        dataset = replace(dataset, target=replace(dataset.target, positive_index=positive_index))
        summary = replace(self.summary, target=replace(self.summary.target, positive_index=positive_index))
        return DistributedDataset(
            self.frame, replace(self.sample, dataset=dataset), replace(self._reader, summary=summary)
        )

    def split_by_row_hash(self, hash_rows: RowHasher) -> DistributedDataset:
        """Return a dataset that never separates equal rows, unless groups or times decide its splits."""
        if self.frame.series_by_name.keys() & {"groups", "times"}:
            return self
        reader = replace(self._reader, hash_rows=hash_rows)
        split_keys = reader.compute_hash_keys(self.sample.dataset.table)
        return DistributedDataset(self.frame, replace(self.sample, split_keys=split_keys), reader)

    def _select_rows(self, reader: _PartitionReader) -> DistributedDataset:
        sample = self.sample.take(np.flatnonzero(reader.is_in_range(self.sample.split_keys)))
        return DistributedDataset(self.frame, sample, reader)


def load_distributed_dataset(
    frame: PartitionedFrame,
    categorical_features: ColumnSelection | None,
    is_classification: bool,
    seed: int = 0,
    ordered_features: OrderedFeatures | None = None,
    formats: Mapping[str, ColumnFormat] | None = None,
) -> DistributedDataset:
    """Infer the schema of ``frame`` in one pass, and sample it in a second.

    ``seed`` determines the split keys. The sample does not depend on it.
    """
    summary = summarize_dataset(frame, categorical_features, is_classification, ordered_features, formats)
    reader = _PartitionReader(summary, seed)
    sample_size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // len(summary.schema.inputs))
    class_rates = _compute_sampling_rates(summary.class_row_counts, sample_size)
    results = compute_results(frame.map_partitions(partial(reader.sample_partition, class_rates)))
    sample = _concatenate_samples([result for result in results if result is not None], summary)
    return DistributedDataset(frame, sample, reader)


def _concatenate_samples(samples: Sequence[StratifiedSample], summary: DatasetSummary) -> StratifiedSample:
    datasets = [sample.dataset for sample in samples]
    target_values = np.concatenate([dataset.target.values for dataset in datasets])
    chunks_by_feature = zip(*(dataset.table.columns for dataset in datasets), strict=True)
    columns = [np.concatenate(chunks) for chunks in chunks_by_feature]
    weight_chunks = [dataset.weights for dataset in datasets if dataset.weights is not None]
    return StratifiedSample(
        dataset=Dataset(
            table=Table(summary.schema, len(target_values), columns),
            target=replace(summary.target, values=target_values),
            weights=np.concatenate(weight_chunks) if weight_chunks else None,
        ),
        sampling_weights=np.concatenate([sample.sampling_weights for sample in samples]),
        split_keys=np.concatenate([sample.split_keys for sample in samples]),
        is_in_uniform_sample=np.concatenate([sample.is_in_uniform_sample for sample in samples]),
    )


def _compute_sampling_rates(class_row_counts: IntArray, sample_size: int) -> FloatArray:
    """Return each class's sampling rate, for the highest per-class row cap that fits in ``sample_size``."""
    sorted_counts = np.sort(class_row_counts)
    # Candidate i keeps the i smallest classes entirely, and divides the rest of the sample equally.
    rows_in_smaller_classes = sorted_counts.cumsum() - sorted_counts
    remaining_class_counts = np.arange(len(sorted_counts), 0, -1)
    max_rows_per_class = ((sample_size - rows_in_smaller_classes) / remaining_class_counts).max()
    return np.minimum(max_rows_per_class / class_row_counts, 1.0)


def _hash_to_unit_interval(keys: Array, stream: int) -> FloatArray:
    """Return a pseudorandom number in [0, 1) for each key, which depends only on the key and ``stream``."""
    salt = hash_array(np.array([stream + 1], np.uint64))
    hashes = hash_array(keys.astype(np.uint64) + salt)
    high_bits = hashes >> np.uint64(64 - _FLOAT64_PRECISION_BITS)
    unit_values: FloatArray = high_bits * 2.0**-_FLOAT64_PRECISION_BITS
    return unit_values
