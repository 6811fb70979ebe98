"""Encoding of whole frames and columns under an existing schema. ``encoding.py`` handles single values."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from glasstree.array_types import Array
from glasstree.errors import CellError, InputError, format_value_list
from glasstree.formatting import format_count
from glasstree.table.adapters import (
    FactorizedColumn,
    FrameAdapter,
    RawColumn,
    TableLike,
    TimestampColumn,
    adapt_frame,
)
from glasstree.table.encoding import (
    FormattedTextError,
    check_required_columns,
    compute_hour_of_day,
    convert_to_level,
    encode_plain_value,
    encode_timestamps,
    encode_value,
    is_missing,
    is_plausible_seconds,
    make_value_error,
)
from glasstree.table.float32 import widen_float32
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.table import Table
from glasstree.table.text_conversion import convert_text

MAX_LEVELS = 2**24  # Level codes are stored as float32, which holds integers exactly up to this value.

_BINCOUNT_VALUE_LIMIT = 2**16


def encode_table(X: TableLike, schema: Schema, used_features: Container[int] | None = None) -> Table:
    """Encode ``X`` under an existing ``schema``, matching a data frame by name and an array by index.

    If ``used_features`` (feature indices) is given, the other categorical features are filled with NaN
    instead of being encoded. That skips no validation, because an unseen category is not an error.
    """
    frame = adapt_frame(X)
    column_index_by_input = _match_input_columns(frame, schema)
    if frame.matrix is not None and schema.is_all_numeric:
        return Table(schema, frame.row_count, frame.matrix.T)
    encoded_columns: list[Array] = []
    for feature_index, feature in enumerate(schema.features):
        column = schema.inputs[feature.input_index]
        if column.is_categorical and used_features is not None and feature_index not in used_features:
            encoded_columns.append(np.broadcast_to(np.nan, frame.row_count))
        else:
            values = encode_column(column, frame.get_column(column_index_by_input[feature.input_index]))
            encoded_columns.append(compute_hour_of_day(values) if feature.is_hour_of_day else values)
    return Table(schema, frame.row_count, encoded_columns)


def encode_training_table(X: TableLike, schema: Schema) -> Table:
    """Like ``encode_table``, but add the levels that ``schema`` lacks, so that splits can use them."""
    frame = adapt_frame(X)
    column_indices = _match_input_columns(frame, schema)
    inputs = list(schema.inputs)
    for index in {feature.input_index for feature in schema.features}:
        if inputs[index].is_categorical:
            inputs[index] = add_new_levels(inputs[index], frame.get_column(column_indices[index]))
    table = encode_table(frame, replace(schema, inputs=tuple(inputs)))
    if not (schema.is_float32_feature.any() or table.find_features_to_widen()):
        return table
    return replace(
        table, columns=list(map(apply_precision, schema.feature_columns, table.columns, strict=True))
    )


def add_new_levels(column: Column, raw_column: RawColumn) -> Column:
    """Return the categorical ``column`` with the levels of ``raw_column`` that it lacks, after its own.

    An ordered column is unchanged, because a new level has no position in its order.
    """
    # A timestamp column has no levels; encode_column rejects it.
    if isinstance(raw_column, TimestampColumn) or (column.is_ordered and column.levels):
        return column
    factorized = raw_column if isinstance(raw_column, FactorizedColumn) else factorize_numbers(raw_column)
    new_levels = [
        level
        for level in find_levels(column.name, factorized)
        if column.match_level(level) is None and not column.is_missing_code(level)
    ]
    return replace(column, levels=(*column.levels, *new_levels), is_ordered=False) if new_levels else column


def apply_precision(column: Column, values: Array) -> Array:
    """Convert encoded ``values`` to the precision of ``column``, which training needs them to have."""
    if column.is_float32:
        with np.errstate(over="ignore"):
            return values.astype(np.float32, copy=False)
    return widen_float32(values) if values.dtype == np.float32 and not column.is_categorical else values


def encode_column(column: Column, raw_column: RawColumn) -> Array:
    """Encode ``raw_column`` under the contract of ``column``. Missing values and unseen categories are NaN.

    Raises InputError, with the row index, for a value that does not fit the contract.
    """
    if type(raw_column) is np.ndarray and column.kind == "number" and not column.missing_texts:
        return raw_column
    if isinstance(raw_column, TimestampColumn):
        if column.kind != "time":
            raise InputError(f"Column {column.name!r} holds times, but held a {column.kind} in training.")
        try:
            return encode_timestamps(column, raw_column)
        except ValueError as error:
            zone = f"in the zone {raw_column.time_zone}" if raw_column.time_zone else "without a zone"
            raise InputError(
                f"Column {column.name!r} needs {error}, but holds times {zone}. Convert the column."
            ) from None
    if isinstance(raw_column, FactorizedColumn):
        return _encode_factorized(column, raw_column)
    if column.is_categorical:
        return _encode_factorized(column, factorize_numbers(raw_column))
    values = _replace_missing_numbers(column, np.asarray(raw_column))
    if column.kind == "time":
        values = values.astype(np.float64, copy=False)
        for row_index in np.flatnonzero(~is_plausible_seconds(values) & ~np.isnan(values))[:1]:
            encode_value(column, raw_column[row_index].item(), format_row_location(row_index))
    return values


def replace_missing_codes(column: Column, raw_column: RawColumn) -> RawColumn:
    """Return ``raw_column`` with a missing value for each of the missing-value codes of ``column``."""
    if not column.missing_texts:
        return raw_column
    if isinstance(raw_column, TimestampColumn):
        seconds = encode_timestamps(replace(column, time_zone=raw_column.time_zone), raw_column)
        return raw_column._replace(seconds=seconds)
    if isinstance(raw_column, FactorizedColumn):
        values = [None if column.is_missing_code(convert_to_level(v)) else v for v in raw_column.values]
        return raw_column._replace(values=values)
    return _replace_missing_numbers(column, raw_column).view(type(raw_column))


def _replace_missing_numbers(column: Column, values: Array) -> Array:
    if not column.missing_numbers:
        return values
    dtype = np.float32 if column.is_float32 or values.dtype == np.float32 else np.float64
    with np.errstate(over="ignore"):
        is_code = np.isin(values.astype(dtype, copy=False), np.array(list(column.missing_numbers), dtype))
    return np.where(is_code, np.nan, values) if is_code.any() else values


def _encode_factorized(column: Column, factorized: FactorizedColumn) -> Array:
    # The extra last entry is the NaN that the missing-value code -1 selects.
    dtype = np.float32 if column.is_categorical else np.float64
    encoding_by_code = np.full(len(factorized.values) + 1, np.nan, dtype)
    has_formatted_text = False
    code_by_spelling = column.code_by_spelling
    for code, value in enumerate(factorized.values):
        try:
            level_code = code_by_spelling.get(value)
            encoding_by_code[code] = encode_plain_value(column, value) if level_code is None else level_code
        except FormattedTextError:
            has_formatted_text = True
        except (TypeError, ValueError, OverflowError) as error:
            # A declared level that no row has is not an error.
            for row_index in np.flatnonzero(factorized.codes == code)[:1]:
                raise make_value_error(column, value, format_row_location(row_index), error) from None
    values = encoding_by_code.take(factorized.codes)
    if not has_formatted_text:
        return values
    # The reader gets all of the text, because one value can show the convention of the others.
    try:
        converted = convert_text(column.name, factorized, column).raw_column
    except CellError as error:
        value = factorized.values[factorized.codes[error.row_index]]
        raise make_value_error(column, value, format_row_location(error.row_index), error) from None
    is_text = np.array([*(isinstance(value, str) for value in factorized.values), False])
    return np.where(is_text.take(factorized.codes), encode_column(column, converted), values)


def format_row_location(row_index: int) -> str:
    return f"row {row_index} (counted from 0)"


def factorize_numbers(values: Array) -> FactorizedColumn:
    """Factorize a numeric array. The distinct values are sorted, and integral ones become ``int``."""
    if len(values) and values.min() >= 0 and values.max() < _BINCOUNT_VALUE_LIMIT:
        # Small non-negative integers, the common case, need no sort.
        integers = values.astype(np.intp)
        if values.dtype.kind != "f" or (integers == values).all():
            is_present = np.bincount(integers) > 0
            code_by_integer = is_present.cumsum() - 1
            return FactorizedColumn(code_by_integer.take(integers), is_present.nonzero()[0].tolist())
    distinct_values, codes = np.unique(np.asarray(values), return_inverse=True)
    if distinct_values.dtype == np.float32:
        distinct_values = widen_float32(distinct_values)
    levels = [int(value) if float(value).is_integer() else value for value in distinct_values.tolist()]
    return FactorizedColumn(codes, levels)


def find_levels(name: str, factorized: FactorizedColumn) -> tuple[Level, ...]:
    """Return the levels of the column called ``name``, without missing values.

    Declared levels keep their order. Other levels are sorted, with numbers before strings.
    """
    if len(factorized.values) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has over {format_count(MAX_LEVELS)} categories. "
            "Drop the column, or group its categories."
        )
    if set(map(type, factorized.values)) == {str}:
        # An identifier column has a level per row, so strings skip the per-value conversion below.
        strings = dict.fromkeys(filter(None, factorized.values))
        return tuple(strings if factorized.has_declared_levels else sorted(strings))
    levels = dict.fromkeys(convert_to_level(value) for value in factorized.values if not is_missing(value))
    if factorized.has_declared_levels:
        return tuple(levels)
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def check_unique_names(names: list[str], checked_names: Container[str] | None = None) -> None:
    """Raise InputError if ``names`` has duplicates. If ``checked_names`` is given, ignore all other names."""
    if len(set(names)) == len(names):
        return
    counts = Counter(name for name in names if checked_names is None or name in checked_names)
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise InputError(
            f"Several columns are named {format_value_list(duplicates)}. Give each column a unique name."
        )


def _match_input_columns(frame: FrameAdapter, schema: Schema) -> Sequence[int]:
    """Return the index in ``frame`` of each input of ``schema``, or -1 for an unused input that is absent.

    Columns are matched by index if ``frame`` has no names. They are also if it lacks the model's names and
    either side has only default names: the model's from an array, or the frame's from pandas.
    """
    names = frame.names
    if names is None or (
        (schema.is_positional or (frame.has_integer_labels and not _has_numbered_names(schema)))
        and not set(names) >= {column.name for column in schema.required_inputs}
    ):
        if frame.column_count != len(schema.inputs):  # scikit-learn's estimator checks require this wording.
            raise InputError(
                f"X has {frame.column_count} features, but the model is expecting {len(schema.inputs)} "
                f"features as input: {format_value_list(column.name for column in schema.inputs)}."
            )
        return range(frame.column_count)
    index_by_name = {name: index for index, name in enumerate(names)}
    check_required_columns(index_by_name, schema)
    check_unique_names(names, {column.name for column in schema.required_inputs})
    return [index_by_name.get(column.name, -1) for column in schema.inputs]


def _has_numbered_names(schema: Schema) -> bool:
    """Return whether the inputs have the names that a frame with integer labels gives them."""
    return not any(column.is_named for column in schema.inputs) and all(
        column.name[:1] == "x" and column.name[1:].isdigit() for column in schema.inputs
    )
