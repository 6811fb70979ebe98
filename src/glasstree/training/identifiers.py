"""Find features that identify rows instead of describing them."""

import numpy as np

from glasstree.array_types import Array, IntArray
from glasstree.formatting import format_count
from glasstree.stored_messages import format_message
from glasstree.table.dataset import Dataset
from glasstree.table.schema import Column
from glasstree.table.table import Table

MIN_ROW_COUNT = 30  # With fewer rows, ordinary features are all distinct by chance.
MIN_ROWS_FOR_ROW_NUMBERS = 8
MIN_DISTINCT_FRACTION = 0.9
MAX_INTEGERS_PER_ROW = 2  # The range of a serial number.


def find_identifiers(dataset: Dataset, sample_fraction: float = 1.0) -> dict[str, str]:
    """Return the reason why each identifier looks like one, by name. Copies of a row are not counted.

    ``dataset`` may be a sample of ``sample_fraction`` of the rows, under the schema of all of them.
    """
    table = dataset.table
    rows = slice(None) if dataset.copy_ids is None else dataset.find_original_rows()
    return {
        column.name: reason
        for column, values in zip(table.schema.feature_columns, table.columns, strict=True)
        if (reason := _describe_identifier(column, values, rows, sample_fraction))
    }


def _describe_identifier(
    column: Column, values: Array, rows: IntArray | slice, sample_fraction: float
) -> str | None:
    """Return why the column looks like an identifier, or None if it does not."""
    if column.kind == "time" or (
        column.is_categorical and len(column.levels) < MIN_ROW_COUNT * MIN_DISTINCT_FRACTION
    ):
        return None
    first_values = values[:MIN_ROW_COUNT]
    if column.kind == "number" and (first_values > np.floor(first_values)).any():
        return None
    values = values[rows]
    known_values = values[values == values].astype(np.float64)
    if len(known_values) < MIN_ROW_COUNT:
        return None
    known_count = round(len(known_values) / sample_fraction)
    if column.is_categorical:
        distinct_count = len(column.levels)
        if sample_fraction == 1:
            distinct_count = int(np.count_nonzero(np.bincount(known_values.astype(np.intp))))
        if distinct_count < MIN_DISTINCT_FRACTION * known_count:
            return None
        return format_message(
            "it has {distinct_count} different values in {known_count} rows, like an identifier",
            distinct_count=format_count(distinct_count),
            known_count=format_count(known_count),
        )
    low, high = known_values.min(), known_values.max()
    is_dense = np.isfinite(low) and len(known_values) - 1 <= high - low < MAX_INTEGERS_PER_ROW * known_count
    if is_dense and (known_values == np.floor(known_values)).all() and np.diff(np.sort(known_values)).all():
        return format_message(
            "its integers run from {low:.0f} to {high:.0f} and never repeat, like an identifier",
            low=low,
            high=high,
        )
    return None


def find_possible_row_numbers(table: Table) -> list[str]:
    """In a table too small for ``find_identifiers``, return the features that count up or never repeat."""
    if not MIN_ROWS_FOR_ROW_NUMBERS <= table.row_count < MIN_ROW_COUNT or len(table.columns) == 1:
        return []
    return [
        column.name
        for column, values in zip(table.schema.feature_columns, table.columns, strict=True)
        if (len(column.levels) == table.row_count if column.levels else (np.diff(values) == 1).all())
    ]
