"""Convert records, target values and encoded feature values between a caller's form and a model's."""

from collections.abc import Mapping
from math import isfinite, isnan
from typing import Any

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError, format_value_list
from glasstree.formatting import format_count, format_plural
from glasstree.model.conditions import format_threshold
from glasstree.model.model import Model
from glasstree.table.adapters import ColumnLike, Record, RecordLike
from glasstree.table.encoding import convert_to_level, is_missing
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.target import encode_class_target, encode_regression_target

# Below this magnitude, every JSON reader parses an integer exactly.
_FLOAT32_TYPE_NAMES = ("float32", "float", "float[pyarrow]")  # In pandas, Polars and Arrow.
_MAX_INTEGER_MAGNITUDE = 1e15


def as_record(record: RecordLike, schema: Schema) -> Record:
    """Return ``record`` as a mapping from input name to value.

    ``record`` is a mapping, a pandas Series, a one-row frame, or a sequence of the inputs in order.
    A Series or frame is read by name if all its labels are strings. It is read by position otherwise,
    and also if the model was fitted on an array and the labels lack the generated names (x0, x1, ...).
    """
    # The exact type check spares the usual case the slower check against the abstract class.
    if type(record) is dict or isinstance(record, Mapping):
        return record
    names, values = _extract_row(record)
    if names and all(isinstance(name, int) for name in names):  # They are named as a frame's columns are.
        numbered_names = [f"x{name}" for name in names]
        if set(numbered_names) >= {column.name for column in schema.required_inputs}:
            names = numbered_names
    has_names = bool(names) and all(isinstance(name, str) for name in names)
    if has_names and (
        not schema.is_positional or set(names) >= {column.name for column in schema.required_inputs}
    ):
        return dict(zip(names, values, strict=True))
    if len(values) != len(schema.inputs):
        raise InputError(
            f"The record has {format_plural(len(values), 'value')}, but the model has "
            f"{format_plural(len(schema.inputs), 'input')}. Pass one value per input, or a dict."
        )
    return {column.name: value for column, value in zip(schema.inputs, values, strict=True)}


def _extract_row(row: Any) -> tuple[list[Any], list[Any]]:
    """Return the labels, if any, and the values of one row.

    ``row`` is duck-typed, so that pandas, Polars and Arrow need not be imported.
    """
    is_pandas = hasattr(row, "iloc")
    if not hasattr(row, "columns"):
        if is_pandas:
            return list(row.index), list(row.array) if row.dtype == np.float32 else row.tolist()
        if isinstance(row, np.ndarray) and row.dtype == np.float32:  # Python floats would lose the type.
            return [], list(row.ravel())
        return [], np.asarray(row, object).ravel().tolist()
    if len(row) != 1:
        raise InputError(
            f"Expected one record, got {format_count(len(row))} rows. Select one row, or use explain_rows."
        )
    if is_pandas:
        labels, values, dtypes = row.columns, next(row.itertuples(index=False)), row.dtypes
    elif hasattr(row, "row"):  # Polars.
        labels, values, dtypes = row.columns, row.row(0), row.dtypes
    else:  # Arrow.
        labels, values, dtypes = row.column_names, row.to_pylist()[0].values(), row.schema.types
    return list(labels), [
        np.float32(value) if isinstance(value, float) and str(dtype).lower() in _FLOAT32_TYPE_NAMES else value
        for value, dtype in zip(values, dtypes, strict=True)
    ]


def decode_value(value: float, column: Column) -> Level | None:
    """Return a JSON-compatible value that ``column`` encodes as ``value``, or None if ``value`` is NaN.

    A level code becomes its level, a time becomes ISO 8601 text where that is exact, and infinity
    becomes the string "inf" or "-inf".
    """
    if isnan(value):
        return None
    if column.is_categorical:
        return column.levels[int(value)]
    if not isfinite(value):
        return str(value)
    if column.kind == "time":
        text = format_threshold(value, column)
        is_iso_date = text[4:5] == "-"  # Otherwise the time was formatted as a number of seconds.
        if is_iso_date:
            return text
    return int(value) if value.is_integer() and abs(value) < _MAX_INTEGER_MAGNITUDE else value


def read_unknown_level(value: object, column: Column) -> Level | None:
    """Return the category in an input that ``column`` encodes as NaN, or None if the input is missing."""
    if not column.is_categorical or is_missing(value):
        return None
    level = convert_to_level(value)
    if column.is_missing_code(level) or column.is_missing_token(level):
        return None
    # A frame holds integer codes as floats if one of them is missing.
    return int(level) if isinstance(level, float) and level.is_integer() else level


def encode_target(model: Model, y: ColumnLike, row_count: int) -> FloatArray:
    """Return ``y`` as float64: the values in regression, and otherwise indices into ``model.classes``.

    A label that the model lacks gets the index ``len(model.classes)``. If it lacks every label in ``y``,
    an ``InputError`` is raised.
    """
    if model.is_regression:
        return encode_regression_target(y, row_count).values
    target = encode_class_target(y, row_count)
    class_column = Column(model.target, "category", model.classes)
    model_indices = [class_column.get_level_code(label) for label in target.classes]
    if set(model_indices) == {None}:
        raise InputError(
            f"The model predicts {format_value_list(model.classes)}, but y holds only "
            f"{format_value_list(target.classes)}. Check that it is the right column."
        )
    unknown_index = len(model.classes)
    lookup = np.array([unknown_index if index is None else index for index in model_indices], np.float64)
    return lookup.take(target.class_indices)
