"""Infer the column types, category levels and classes that all partitions must encode identically."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.cluster.partitions import Partition, PartitionedFrame, reduce_results
from glasstree.errors import InputError, format_value_list
from glasstree.formatting import format_count, format_plural
from glasstree.model.tree import compute_offsets
from glasstree.table.adapters import FactorizedColumn, adapt_column, adapt_frame
from glasstree.table.column_format import ColumnFormat
from glasstree.table.dataset import Dataset
from glasstree.table.frame_encoding import encode_column, encode_table, find_levels, replace_missing_codes
from glasstree.table.inference import (
    ColumnSelection,
    find_observed_levels,
    infer_column,
    infer_table,
    parse_text_column,
    resolve_column_indices,
)
from glasstree.table.ordering import OrderedFeatures, apply_level_order, resolve_level_orders
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.target import (
    MAX_CLASSES,
    Target,
    encode_class_target,
    encode_regression_target,
    get_target_name,
    validate_sample_weight,
)

MAX_ROWS = 2**32 - 1  # Histograms count rows in 32 bits.
MAX_LEVELS = 2**16 - 1  # Level codes have 16 bits, and one code means a missing value.
HIGH_CARDINALITY_REASON = f"it has over {format_count(MAX_LEVELS)} categories, the limit on a cluster"
_MAX_INFERENCE_ROWS = 1_000_000  # The row counts of a text column are scaled down to about this total.


@dataclass(frozen=True)
class DatasetSummary:
    """What a worker needs to encode its partitions consistently with all others."""

    schema: Schema
    target: Target  # Its ``values`` are only the minimum and the maximum.
    class_row_counts: IntArray  # In regression, a single total.
    partition_offsets: IntArray  # The index of each partition's first row, followed by the row count.
    high_cardinality_columns: tuple[str, ...]  # Over MAX_LEVELS levels: inputs of ``schema``, not features.

    @property
    def row_count(self) -> int:
        return int(self.partition_offsets[-1])

    def get_row_indices(self, partition: Partition) -> IntArray:
        """Return the table-wide indices of the partition's rows, after checking its row count."""
        start_index = self.partition_offsets[partition.partition_index]
        end_index = self.partition_offsets[partition.partition_index + 1]
        expected_row_count = int(end_index - start_index)
        if len(partition.X) != expected_row_count:
            raise InputError(
                f"The row count changed from {format_count(expected_row_count)} in the first pass to "
                f"{format_count(len(partition.X))}. The frame is read several times, so it must not change: "
                "persist it, or write it to Parquet."
            )
        return np.arange(start_index, end_index)

    def encode_target(self, partition: Partition) -> FloatArray:
        """Return the partition's class indices or, in regression, its target values."""
        target = self.target
        column = Column(target.name, "number" if target.is_regression else "category", target.classes)
        return np.asarray(encode_column(column, adapt_column(partition.y)), np.float64)

    def encode_partition(self, partition: Partition) -> Dataset:
        target = replace(self.target, values=self.encode_target(partition))
        return Dataset(
            table=encode_table(partition.X, self.schema),
            target=target,
            weights=validate_sample_weight(partition.sample_weight, len(partition.X)),
        )


class _ScannedColumn(NamedTuple):
    column: Column  # As its dtype and the options describe it.
    is_forced_categorical: bool
    is_reordered: bool  # ordered_features replaces the order that its dtype declares.


class _PartitionSummary(NamedTuple):
    """The summary of one partition, or of several merged ones."""

    row_count_by_partition: dict[int, int]
    columns: list[Column | None]  # One per scanned column; None if all of its values are missing.
    text_row_counts: dict[str, Counter[str]]  # For each column of plain strings, the rows with each string.
    declared_classes: tuple[Level, ...]
    class_row_counts: Counter[Level]
    target_min: float  # The range is used only in regression.
    target_max: float


def summarize_dataset(
    frame: PartitionedFrame,
    categorical_features: ColumnSelection | None,
    is_classification: bool,
    ordered_features: OrderedFeatures | None = None,
    formats: Mapping[str, ColumnFormat] | None = None,
) -> DatasetSummary:
    """Scan the target, the weights, and the columns whose dtype does not determine their encoding."""
    X = frame.X
    empty_frame = X._meta
    # infer_table also validates the column names and their number. It requires at least one row.
    inputs = list(infer_table(empty_frame.reindex([0]), formats=formats).schema.inputs)
    names = [column.name for column in inputs]
    categorical_indices = resolve_column_indices(categorical_features, names)
    orders = resolve_level_orders(ordered_features, names)
    categorical_indices.update(index for index, order in orders.items() if order)
    adapter = adapt_frame(empty_frame)
    scanned_indices = [
        index
        for index in range(len(names))
        if index in categorical_indices or not isinstance(adapter.get_column(index), np.ndarray)
    ]
    summarize_partition = partial(
        _summarize_partition,
        [
            _ScannedColumn(inputs[index], index in categorical_indices, index in orders)
            for index in scanned_indices
        ],
        is_classification,
    )
    scanned_labels = [X.columns[index] for index in scanned_indices]
    merged = reduce_results(frame.map_partitions(summarize_partition, scanned_labels), _merge_summaries)
    if merged is None:
        raise _make_row_count_error(0)
    row_counts = [merged.row_count_by_partition.get(index, 0) for index in range(X.npartitions)]
    row_count = sum(row_counts)
    if row_count > MAX_ROWS:
        raise _make_row_count_error(row_count)

    for index, column in zip(scanned_indices, merged.columns, strict=True):
        name = names[index]
        column = column or (
            inputs[index] if inputs[index].kind == "time" else Column(name, format=inputs[index].format)
        )
        if name in merged.text_row_counts and column.is_categorical:
            column = _infer_text_column(column, merged.text_row_counts[name])
        if index in orders and column.is_categorical:
            column = apply_level_order(column, column.levels, orders[index])
        inputs[index] = replace(column, is_named=inputs[index].is_named)
    high_cardinality_columns = tuple(column.name for column in inputs if len(column.levels) > MAX_LEVELS)
    classes = _sort_levels(merged.class_row_counts)
    return DatasetSummary(
        schema=_build_schema(inputs, high_cardinality_columns),
        target=Target(
            values=np.array([merged.target_min, merged.target_max]),
            name=get_target_name(frame.series_by_name["y"]),
            classes=classes,
            declared_classes=merged.declared_classes,
        ),
        class_row_counts=np.array([merged.class_row_counts[label] for label in classes] or [row_count]),
        partition_offsets=compute_offsets(np.array(row_counts)),
        high_cardinality_columns=high_cardinality_columns,
    )


def _infer_text_column(column: Column, row_counts: Counter[str]) -> Column:
    """Return a numeric or time column if ``column`` holds those as text. All partitions decide together."""
    counts = np.array(list(row_counts.values()))
    repeats = np.ceil(counts * min(1.0, _MAX_INFERENCE_ROWS / max(counts.sum(), 1))).astype(np.intp)
    texts = FactorizedColumn(np.repeat(np.arange(len(counts)), repeats), list(row_counts), is_text=True)
    raw_column, column_format = parse_text_column(column.name, texts, has_row_indices=False)
    if column_format is None:
        return column
    column_format = replace(
        column_format, missing_tokens=column.format.missing_tokens, missing_codes=column.format.missing_codes
    )
    return infer_column(column.name, raw_column, False, column_format)


def _make_row_count_error(row_count: int) -> InputError:
    return InputError(
        f"The table has {format_plural(row_count, 'row')}. "
        f"Training on a cluster requires from 1 to {format_count(MAX_ROWS)}."
    )


def _build_schema(inputs: Sequence[Column], dropped_names: Sequence[str]) -> Schema:
    """Return a schema in which the columns in ``dropped_names`` have no levels and are not features."""
    schema = Schema.of(
        tuple(replace(column, levels=()) if column.name in dropped_names else column for column in inputs)
    )
    features = tuple(feature for feature in schema.features if feature.name not in dropped_names)
    return Schema(schema.inputs, features)


def _summarize_partition(
    scanned_columns: list[_ScannedColumn], is_classification: bool, partition: Partition
) -> _PartitionSummary | None:
    """Return None for an empty partition. ``partition.X`` has only the scanned columns."""
    row_count = len(partition.X)
    if not row_count:
        return None
    columns: list[Column | None] = []
    text_row_counts: dict[str, Counter[str]] = {}
    frame = adapt_frame(partition.X)
    for index, (declared, is_forced, is_reordered) in enumerate(scanned_columns):
        raw_column = replace_missing_codes(declared, frame.get_column(index))
        column = infer_column(declared.name, raw_column, is_forced, declared.format)
        if is_reordered and column.is_categorical:
            column = replace(column, levels=tuple(find_observed_levels(column, raw_column)), is_ordered=False)
        has_values = column.is_categorical or not np.isnan(encode_column(column, raw_column)).all()
        columns.append(replace(column, levels=_truncate_levels(column.levels)) if has_values else None)
        if isinstance(raw_column, FactorizedColumn) and raw_column.is_text and not is_forced:
            value_row_counts = np.bincount(
                raw_column.codes[raw_column.codes >= 0], minlength=len(raw_column.values)
            )
            pairs = zip(raw_column.values, value_row_counts.tolist(), strict=True)
            text_counts = Counter({text: count for text, count in pairs if isinstance(text, str)})
            text_row_counts[column.name] = _truncate_counts(text_counts)
    validate_sample_weight(partition.sample_weight, row_count)
    class_row_counts: Counter[Level] = Counter()
    if is_classification:
        target = encode_class_target(partition.y, row_count)
        counts = np.bincount(target.class_indices).tolist()
        class_row_counts.update(dict(zip(target.classes, counts, strict=True)))
    else:
        target = encode_regression_target(partition.y, row_count)
    return _PartitionSummary(
        row_count_by_partition={partition.partition_index: row_count},
        columns=columns,
        text_row_counts=text_row_counts,
        declared_classes=target.declared_classes,
        class_row_counts=class_row_counts,
        target_min=target.values.min(),
        target_max=target.values.max(),
    )


def _merge_summaries(*summaries: _PartitionSummary) -> _PartitionSummary:
    row_count_by_partition: dict[int, int] = {}
    class_row_counts: Counter[Level] = Counter()
    text_row_counts: dict[str, Counter[str]] = {}
    for summary in summaries:
        for name, counts in summary.text_row_counts.items():
            text_row_counts[name] = _truncate_counts(text_row_counts.get(name, Counter()) + counts)
        row_count_by_partition |= summary.row_count_by_partition
        class_row_counts += summary.class_row_counts
    if len(class_row_counts) > MAX_CLASSES:
        raise InputError(
            f"The target has over {format_count(MAX_CLASSES)} classes, which is the limit. "
            "Check that it is the right column, or use regression for a continuous target."
        )
    versions_by_column = zip(*(summary.columns for summary in summaries), strict=True)
    return _PartitionSummary(
        row_count_by_partition=row_count_by_partition,
        columns=[_merge_columns(versions) for versions in versions_by_column],
        text_row_counts=text_row_counts,
        declared_classes=_merge_levels([summary.declared_classes for summary in summaries]),
        class_row_counts=class_row_counts,
        target_min=min(summary.target_min for summary in summaries),
        target_max=max(summary.target_max for summary in summaries),
    )


def _merge_columns(versions: Sequence[Column | None]) -> Column | None:
    """Merge what different partitions inferred for one column."""
    columns = [column for column in versions if column is not None]
    if not columns:
        return None
    kinds = sorted({column.kind for column in columns})
    if len(kinds) > 1:
        raise InputError(
            f"Column {columns[0].name!r} has the type {kinds[0]} in one partition and {kinds[1]} in another. "
            "Convert it to one type, or list it in categorical_features."
        )
    if columns[0].is_ordered:
        return _merge_ordered_columns(columns)
    # A column has the unit "date" only if every partition holds only dates.
    first = next((column for column in columns if column.unit is None), columns[0])
    return replace(first, levels=_truncate_levels(_merge_levels([column.levels for column in columns])))


def _merge_ordered_columns(columns: list[Column]) -> Column:
    """Return the version whose order includes those of all others."""
    longest = max(columns, key=lambda column: len(column.levels))
    for column in columns:
        if tuple(filter(set(column.levels).__contains__, longest.levels)) != column.levels:
            raise InputError(
                f"The partitions of column {column.name!r} declare different orders: "
                f"{format_value_list(longest.levels)}; and {format_value_list(column.levels)}. "
                "Give the order with ordered_features or --ordered."
            )
    return longest


def _truncate_counts(row_counts: Counter[str]) -> Counter[str]:
    return Counter(dict(row_counts.most_common(MAX_LEVELS))) if len(row_counts) > MAX_LEVELS else row_counts


def _truncate_levels(levels: tuple[Level, ...]) -> tuple[Level, ...]:
    """Bound the size of a summary. One level over the limit is enough to show that it is exceeded."""
    return levels[: MAX_LEVELS + 1]


def _merge_levels(level_lists: Sequence[tuple[Level, ...]]) -> tuple[Level, ...]:
    """Return the union, sorted unless all lists are identical: only then can their order be declared."""
    if all(levels == level_lists[0] for levels in level_lists):
        return level_lists[0]
    return _sort_levels(set().union(*level_lists))


def _sort_levels(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Sort ``levels`` as an in-memory fit does."""
    return find_levels("", FactorizedColumn(codes=np.zeros(0, np.intp), values=list(levels)))
