"""Inference of a schema from training data."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import lru_cache
from numbers import Integral

import numpy as np

from glasstree.array_types import Array
from glasstree.errors import CellError, InputError, make_unknown_name_error
from glasstree.formatting import format_count, format_plural
from glasstree.table.adapters import (
    DurationArray,
    FactorizedColumn,
    FrameAdapter,
    RawColumn,
    TableLike,
    TimestampColumn,
    adapt_frame,
)
from glasstree.table.column_format import ColumnFormat
from glasstree.table.encoding import (
    encode_value,
    is_missing,
    is_number,
    is_time,
)
from glasstree.table.frame_encoding import (
    check_unique_names,
    encode_column,
    factorize_numbers,
    find_levels,
    format_row_location,
)
from glasstree.table.ordering import OrderedFeatures, apply_level_order, resolve_level_orders
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.table import Table
from glasstree.table.text_conversion import convert_text, may_hold_numbers_or_times
from glasstree.table.time_zones import get_time_zone_name

MAX_ROWS = 2**30  # The engine packs a row index into 30 bits.
MAX_COLUMNS = 100_000

_SECONDS_PER_DAY = 86_400

type ColumnSelection = str | int | Iterable[str | int]
"""One or several column names or indices, or a boolean mask with an entry for each column.

``"from_dtype"`` selects none, because categorical data types are always respected.
"""


def infer_table(
    X: TableLike,
    categorical_features: ColumnSelection | None = None,
    ordered_features: OrderedFeatures | None = None,
    formats: Mapping[str, ColumnFormat] | None = None,
) -> Table:
    """Infer a schema from the training data ``X`` and encode ``X`` under it.

    Boolean and categorical columns become categorical features, as do the columns in
    ``categorical_features`` and ``ordered_features``. So does a string column, unless the file reader would
    read it as numbers or times. Columns without names are called ``x0``, ``x1`` and so on.

    ``formats`` says that the reader has already converted the text in ``X``, and how.
    """
    frame = adapt_frame(X)
    _check_shape(frame)
    names = frame.names or [f"x{index}" for index in range(frame.column_count)]
    check_unique_names(names)
    orders = resolve_level_orders(ordered_features, names)
    categorical_indices = resolve_column_indices(categorical_features, names)
    categorical_indices.update(index for index, order in orders.items() if order)
    if frame.matrix is not None and not categorical_indices:
        schema = _get_positional_schema(frame.column_count, frame.matrix.dtype == np.float32)
        return Table(schema, frame.row_count, frame.matrix.T)
    has_names = frame.names is not None and not frame.has_integer_labels
    inputs = []
    encoded_columns = []
    for index, name in enumerate(names):
        raw_column = frame.get_column(index)
        column_format = formats.get(name) if formats else None
        if formats is None and index not in categorical_indices:
            raw_column, column_format = parse_text_column(name, raw_column)
        column = infer_column(name, raw_column, index in categorical_indices, column_format)
        if index in orders and column.is_categorical:
            column = apply_level_order(column, find_observed_levels(column, raw_column), orders[index])
        inputs.append(replace(column, is_named=True) if has_names and name == f"x{index}" else column)
        encoded_columns.append(_encode_inferred_column(column, raw_column))
    return Table(Schema.of(tuple(inputs)), frame.row_count, encoded_columns)


def resolve_column_indices(categorical_features: ColumnSelection | None, names: list[str]) -> set[int]:
    """Return the indices in ``names`` of the columns that ``categorical_features`` selects."""
    if categorical_features is None or (
        isinstance(categorical_features, str) and categorical_features == "from_dtype"
    ):
        return set()
    if isinstance(categorical_features, str | int | Integral):
        keys: list[object] = [categorical_features]
    else:
        keys = list(categorical_features)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != len(names):
            raise InputError(
                f"categorical_features is a mask of {len(keys)} booleans, "
                f"but X has {format_plural(len(names), 'column')}."
            )
        return {index for index, is_selected in enumerate(keys) if is_selected}
    index_by_key: dict[object, int] = {
        key: index for index, name in enumerate(names) for key in (name, index)
    }
    for key in keys:
        if key not in index_by_key:
            raise InputError(f"categorical_features: {make_unknown_name_error('column', key, names)}")
    return {index_by_key[key] for key in keys}


def parse_text_column(
    name: str, raw_column: RawColumn, has_row_indices: bool = True
) -> tuple[RawColumn, ColumnFormat | None]:
    """Return text that a file would hold as numbers or times as those, with its format; else unchanged.

    ``has_row_indices`` is false for a summary of a column, whose indices mean nothing to the user.
    """
    if not (isinstance(raw_column, FactorizedColumn) and raw_column.is_text):
        return raw_column, None
    if not may_hold_numbers_or_times(raw_column):
        return raw_column, None
    try:
        converted = convert_text(name, raw_column)
    except CellError as error:
        location = format_row_location(error.row_index) if has_row_indices else "one row"
        raise InputError(
            f"Column {name!r} holds numbers or times as text, but {location} holds "
            f"{raw_column.values[raw_column.codes[error.row_index]]!r}, {error.problem}. Correct it, convert "
            "the column, or list it in categorical_features."
        ) from None
    if isinstance(converted.raw_column, FactorizedColumn):
        return raw_column, None
    return converted.raw_column, converted.format


def infer_column(
    name: str, raw_column: RawColumn, force_categorical: bool, column_format: ColumnFormat | None = None
) -> Column:
    """Return the contract of ``raw_column``. ``column_format`` is how the reader converted it, if it did."""
    if isinstance(raw_column, TimestampColumn):
        if force_categorical:
            raise InputError(
                f"Column {name!r} holds times. To use them as categories, convert them to strings."
            )
        column = Column(name, "time", time_zone=raw_column.time_zone)
    elif isinstance(raw_column, FactorizedColumn) or force_categorical:
        factorized = raw_column if isinstance(raw_column, FactorizedColumn) else factorize_numbers(raw_column)
        is_inferred = factorized.needs_type_inference and not (force_categorical or factorized.is_text)
        column = (_infer_object_column(name, factorized) if is_inferred else None) or Column(
            name, "category", find_levels(name, factorized), factorized.is_ordered
        )
    elif isinstance(raw_column, DurationArray):
        column = Column(name, format=ColumnFormat(unit="duration"))
    else:
        column = Column(name, is_float32=raw_column.dtype == np.float32)
    if column_format:
        column = _apply_format(column, column_format)
    if column.kind == "time" and not column.time_zone:
        seconds = encode_column(column, raw_column)
        if len(seconds) and np.fmax.reduce(seconds % _SECONDS_PER_DAY) == 0:
            return replace(column, format=replace(column.format, unit="date"))
    return column


def _apply_format(column: Column, column_format: ColumnFormat) -> Column:
    """Return ``column`` with the parts of ``column_format`` that apply to its kind."""
    is_number, is_time = column.kind == "number", column.kind == "time"
    stored_format = ColumnFormat(
        missing_tokens=column_format.missing_tokens,
        missing_codes=column_format.missing_codes,
        level_by_spelling=column_format.level_by_spelling,
        match_case=column.is_categorical and column_format.match_case,
        decimal_separator=column_format.decimal_separator if is_number else None,
        date_order=column_format.date_order if is_time else None,
        century_start=column_format.century_start if is_time else None,
        unit=(column.unit or column_format.unit) if is_number else None,
    )
    is_ordered = column.is_categorical and (column.is_ordered or column_format.is_ordered)
    return replace(column, format=stored_format, is_ordered=is_ordered).replace_levels(column.levels)


def _infer_object_column(name: str, factorized: FactorizedColumn) -> Column | None:
    """Return None if these Python objects are categories. If any is a number, all must convert to one."""
    values = [value for value in factorized.values if not is_missing(value)]
    if values and all(isinstance(value, timedelta | np.timedelta64) for value in values):
        return Column(name, format=ColumnFormat(unit="duration"))
    if values and all(isinstance(value, time) for value in values):
        return Column(name, format=ColumnFormat(unit="time_of_day"))
    if all(map(is_number, values)):
        return Column(name)
    if all(map(is_time, values)):
        zone = values[0].tzinfo if isinstance(values[0], datetime) else None
        return Column(name, "time", time_zone=get_time_zone_name(zone) if zone else None)
    if not any(map(is_number, values)):
        return None
    for value in values:
        try:
            encode_value(Column(name), value, "")
        except InputError:
            row_index = np.flatnonzero(factorized.codes == factorized.values.index(value))[0]
            raise InputError(
                f"Column {name!r} holds numbers, but {format_row_location(row_index)} holds {value!r}. "
                "Correct it, use None for a missing value, or list the column in categorical_features."
            ) from None
    return Column(name)


def _encode_inferred_column(column: Column, raw_column: RawColumn) -> Array:
    if (
        column.levels
        and isinstance(raw_column, FactorizedColumn)
        and list(column.levels) == raw_column.values
    ):
        # The codes are already level codes. Only the missing-value code -1 has to become NaN.
        return np.append(np.arange(len(column.levels), dtype=np.float32), np.float32("nan")).take(
            raw_column.codes
        )
    return encode_column(column, raw_column)


def find_observed_levels(column: Column, raw_column: RawColumn) -> list[Level]:
    """Return the levels of ``column`` that some row has. A data type may declare others."""
    codes = np.unique(_encode_inferred_column(column, raw_column))
    return [column.levels[int(code)] for code in codes[~np.isnan(codes)]]


@lru_cache(maxsize=8)
def _get_positional_schema(column_count: int, is_float32: bool) -> Schema:
    return Schema.of(tuple(Column(f"x{index}", is_float32=is_float32) for index in range(column_count)))


def _check_shape(frame: FrameAdapter) -> None:
    shape = (frame.row_count, frame.column_count)
    for count, noun, max_count in zip(shape, ("sample", "feature"), (MAX_ROWS, MAX_COLUMNS), strict=True):
        if count == 0:  # scikit-learn's estimator checks require this wording.
            raise InputError(f"Found 0 {noun}(s) (shape={shape}) while a minimum of 1 is required.")
        if count > max_count:
            raise InputError(
                f"The table has {format_plural(count, noun)}, past the limit of {format_count(max_count)}. "
                f"Select fewer {noun}s."
            )
