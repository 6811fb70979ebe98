"""Encoding of a single value, or of a single record, as the floats that a tree compares."""

import re
import struct
import sys
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from math import isfinite, nan
from numbers import Real
from operator import itemgetter
from typing import Any, cast, overload

import numpy as np

from glasstree.array_types import Array, BoolArray, FloatArray
from glasstree.errors import CellError, InputError, format_value_list, make_unknown_name_error
from glasstree.table.adapters import FactorizedColumn, Record, TimestampColumn, is_instance_of
from glasstree.table.column_format import NUMERIC_MISSING_TOKENS
from glasstree.table.schema import Column, ColumnKind, Level, Schema
from glasstree.table.text_conversion import convert_text
from glasstree.table.time_zones import ANY_TIME_ZONE
from glasstree.translation import mark_message, translate

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_SECONDS_PER_HOUR = 3600
_MAX_REPR_LENGTH = 80
_EXPECTED_VALUE_BY_KIND: dict[ColumnKind, str] = {
    "number": mark_message("a number"),
    "time": mark_message("a time such as 2024-01-31T09:30"),
    "category": mark_message("one category"),
}
# struct would pack these as a count of their own unit, not as seconds.
_NUMPY_TIME_TYPES = frozenset({np.datetime64, np.timedelta64})
# And it would pack these with their binary value, not their shortest decimal.
_NARROW_FLOAT_TYPES = frozenset({np.float32, np.float16})
# Numbers in these ranges are dates such as 20240601, and milliseconds or finer units, rather than seconds.
MIN_COMPACT_DATE, MAX_COMPACT_DATE = 19_000_101, 21_001_231
MAX_SECONDS = 1e11
_THOUSANDS_POINT_PATTERN = re.compile(r"\s*[-+]?[1-9][0-9]{0,2}\.[0-9]{3}\s*")
_DECIMAL_COMMA_PATTERN = re.compile(r"[-+]?[0-9]+,[0-9]+")


class FormattedTextError(Exception):
    """Only the file reader's parsers can convert the text, or tell that it is invalid."""


class _MismatchError(ValueError):
    """A value that its column cannot accept. The message says what the column needs."""


def is_missing(value: object) -> bool:
    """Return whether ``value`` is None, NaN, NaT, ``pandas.NA`` or the empty string."""
    if value is None or value is getattr(sys.modules.get("pandas"), "NA", None):
        return True
    if isinstance(value, str):
        return not value
    # Only NaN and NaT differ from themselves. The identity test avoids np.all for ordinary scalars.
    differs_from_itself = value != value
    return differs_from_itself is not False and bool(np.all(differs_from_itself))


def is_number(value: object) -> bool:
    """Return whether ``value`` is a real number or a ``Decimal``. A boolean is not a number."""
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def is_time(value: object) -> bool:
    """Return whether ``value`` is a date, a datetime, a ``numpy.datetime64`` or a pandas period."""
    return isinstance(value, date | np.datetime64) or is_instance_of(value, "pandas", "Period")


@overload
def is_plausible_seconds(seconds: float) -> bool: ...
@overload
def is_plausible_seconds(seconds: Array) -> BoolArray: ...
def is_plausible_seconds(seconds: float | Array) -> bool | BoolArray:
    """Return whether a number that is given for a time can be seconds since 1970. NaN cannot."""
    is_in_range = (seconds > -MAX_SECONDS) & (seconds < MAX_SECONDS)
    return is_in_range & ((seconds < MIN_COMPACT_DATE) | (seconds > MAX_COMPACT_DATE))


def convert_to_level(value: object) -> Level:
    """Convert ``value`` to a type that a model file can store: str, bool, int or finite float.

    A NumPy scalar becomes the Python equivalent. Bytes are decoded as UTF-8. Any other type becomes its
    string form.
    """
    if isinstance(value, np.generic):
        value = float(str(value)) if type(value) in _NARROW_FLOAT_TYPES else value.item()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if type(value) in (str, bool, int) or (type(value) is float and isfinite(value)):
        return cast("Level", value)
    return str(value)


def convert_to_number(value: object) -> float:
    """Convert a number, a numeric string, or a duration or time of day (in seconds) to a float.

    Raises ValueError, TypeError or OverflowError for any other ``value``.
    """
    if isinstance(value, str) and "_" in value:  # float() would parse "1_2" as 12.
        raise ValueError(value)
    if isinstance(value, np.timedelta64):  # float() would return a count of the value's own unit.
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, time):
        return convert_to_seconds(datetime.combine(EPOCH, value, UTC))
    if type(value) in _NARROW_FLOAT_TYPES:
        return float(str(value))
    return float(value)  # type: ignore[arg-type]  # An unsupported type raises the documented TypeError.


def convert_to_seconds(value: object) -> float:
    """Convert a date, a datetime or an ISO 8601 string to seconds since 1970. A number is already seconds.

    A value without a time zone is treated as UTC. Raises the same exceptions as ``convert_to_number``.
    """
    timestamp = _convert_to_datetime(value)
    if timestamp is None:
        return convert_to_number(value)
    return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - EPOCH).total_seconds()


def _convert_to_datetime(value: Any) -> datetime | None:
    """Return None if ``value`` is neither a time nor a string. A period becomes its start."""
    if isinstance(value, str):
        return datetime.fromisoformat(value)
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif is_instance_of(value, "pandas", "Period"):
        value = value.start_time
    if not isinstance(value, date):
        return None
    return value if isinstance(value, datetime) else datetime.combine(value, time())


def encode_value(column: Column, value: object, location: str) -> float:
    """Return the encoding of ``value`` in ``column``: NaN for a missing value or an unseen category.

    Raises InputError if ``value`` does not fit the column's contract. ``location`` says where the value is
    in that message, such as ``"the record"`` or ``"row 3"``.
    """
    try:
        try:
            return encode_plain_value(column, value)
        except FormattedTextError:
            return _encode_formatted_text(column, cast("str", value))
    except (TypeError, ValueError, OverflowError) as error:
        raise make_value_error(column, value, location, error) from None


def make_value_error(column: Column, value: object, location: str, cause: Exception) -> InputError:
    expected = (
        str(cause) if isinstance(cause, _MismatchError) else translate(_EXPECTED_VALUE_BY_KIND[column.kind])
    )
    generic_problems = (translate("which is not a number"), translate("which is not a date"))
    has_detail = isinstance(cause, CellError) and cause.problem not in generic_problems
    detail = f", {cause.problem}" if isinstance(cause, CellError) and has_detail else ""
    return InputError(
        translate(
            "Column {name!r} needs {expected}, but {location} holds {value}{detail}. Correct it, or "
            "leave it empty to mean missing.",
            name=column.name,
            expected=expected,
            location=location,
            value=repr(value)[:_MAX_REPR_LENGTH],
            detail=detail,
        )
    )


def encode_plain_value(column: Column, value: object) -> float:
    """Like ``encode_value``, but raise FormattedTextError for text such as ``$1,200`` or ``31/01/2024``.

    Raises TypeError, ValueError or OverflowError for an invalid value.
    """
    if is_missing(value):
        return nan
    if column.is_categorical:
        return _encode_category(column, value)
    if isinstance(value, str):
        return _encode_plain_text(column, value)
    if column.kind == "time":
        return _encode_time(column, value)
    number = convert_to_number(value)
    if not column.missing_numbers:
        return number
    return nan if column.is_missing_number(number) else number


def _encode_category(column: Column, value: object) -> float:
    code = column.code_by_spelling.get(value)  # Raises TypeError for an unhashable value, such as a list.
    if code is not None:
        return code
    level = convert_to_level(value)
    if column.is_missing_code(level):
        return nan
    if not isinstance(level, str) and column.has_only_text_levels:
        raise _MismatchError(translate("a category such as {level!r}", level=column.levels[0]))
    code = column.match_level(level)
    if code is None and isinstance(value, bytes):  # Version 1 models store bytes by their repr.
        code = column.get_level_code(str(value))
    return nan if code is None else code


def _encode_plain_text(column: Column, text: str) -> float:
    stripped = text.strip()
    if not stripped or stripped in column.missing_texts:
        return nan
    if column.format.missing_tokens is None and stripped.lower() in NUMERIC_MISSING_TOKENS:
        return nan
    if column.kind == "number" and column.format.decimal_separator == ",":
        if _THOUSANDS_POINT_PATTERN.fullmatch(text):
            raise FormattedTextError
        if _DECIMAL_COMMA_PATTERN.fullmatch(text):
            text = text.replace(",", ".")
    try:
        value = datetime.fromisoformat(text) if column.kind == "time" else convert_to_number(text)
    except ValueError:
        raise FormattedTextError from None
    return encode_plain_value(column, value)


@lru_cache(maxsize=4096)
def _encode_formatted_text(column: Column, text: str) -> float:
    converted = convert_text(column.name, FactorizedColumn(np.zeros(1, np.intp), [text]), column).raw_column
    if isinstance(converted, TimestampColumn):
        return float(encode_timestamps(column, converted)[0])
    return float(converted[0]) if isinstance(converted, np.ndarray) else nan


def _encode_time(column: Column, value: object) -> float:
    timestamp = _convert_to_datetime(value)
    if timestamp is None:
        if not is_number(value) or isinstance(value, np.timedelta64):
            raise TypeError(value)
        seconds = float(cast("float", value))
        if seconds in column.missing_numbers:
            return nan
        if not is_plausible_seconds(seconds):
            raise _MismatchError(
                translate("{time}, or seconds since 1970", time=_EXPECTED_VALUE_BY_KIND["time"])
            )
        return seconds
    seconds = convert_to_seconds(timestamp)
    if seconds in column.missing_seconds:
        return nan
    _check_time_zone(column, timestamp.tzinfo is not None)
    return seconds


def encode_timestamps(column: Column, timestamps: TimestampColumn) -> FloatArray:
    """Return the seconds, with NaN for a missing-value code. Raises ValueError if the zones do not match."""
    seconds = timestamps.seconds
    if column.missing_seconds:
        seconds = np.where(np.isin(seconds, list(column.missing_seconds)), np.nan, seconds)
    if not np.isnan(seconds).all():
        _check_time_zone(column, timestamps.time_zone is not None)
    return seconds


def _check_time_zone(column: Column, has_time_zone: bool) -> None:
    """A time without a zone is no known instant, so it cannot be compared with a time that has one."""
    if column.time_zone != ANY_TIME_ZONE and has_time_zone != (column.time_zone is not None):
        raise _MismatchError(
            translate("a time without a time zone, as in training")
            if has_time_zone
            else translate("a time with a time zone, as in training")
        )


@overload
def compute_hour_of_day(seconds: float) -> float: ...
@overload
def compute_hour_of_day(seconds: Array) -> FloatArray: ...
def compute_hour_of_day(seconds: float | Array) -> float | FloatArray:
    """Return the hour from 0 to 23 for ``seconds`` since 1970. NaN and infinity give NaN."""
    with np.errstate(invalid="ignore"):
        return np.floor(np.asarray(seconds, np.float64) / _SECONDS_PER_HOUR) % 24


def check_required_columns(names: Collection[str], schema: Schema) -> None:
    """Raise an InputError that lists the required inputs of ``schema`` that are not in ``names``."""
    absent_names = [column.name for column in schema.required_inputs if column.name not in names]
    if not absent_names:
        return
    hint = ""
    if extra_names := set(names) - {column.name for column in schema.inputs}:
        hint = f" {make_unknown_name_error('column', absent_names[0], sorted(extra_names, key=str))}"
    raise InputError(
        translate(
            "The model needs {absent_names}, which the data lacks.{hint} If the values are unknown, "
            "supply the column with missing values.",
            absent_names=format_value_list(absent_names),
            hint=hint,
        )
    )


class RecordEncoder:
    """Encodes one record at a time as a row of features.

    Scoring a record takes only microseconds, so every lookup that depends only on the schema is prepared
    in the constructor.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._input_by_feature = [schema.inputs[feature.input_index] for feature in schema.features]
        names = [column.name for column in self._input_by_feature]
        # With a single name, itemgetter would return a scalar instead of a sequence.
        self._get_raw_values = (
            itemgetter(*names) if len(names) > 1 else lambda record: [record[name] for name in names]
        )
        self._pack_floats = struct.Struct(f"{len(names)}d").pack
        self._non_numeric_inputs = [
            (index, column, column.code_by_spelling)
            for index, column in enumerate(self._input_by_feature)
            if column.kind != "number"
        ]
        numeric_columns = [column for column in self._input_by_feature if column.kind == "number"]
        self._slow_types: frozenset[type] = _NUMPY_TIME_TYPES | _NARROW_FLOAT_TYPES
        if all(column.is_float32 for column in numeric_columns):
            self._slow_types -= {np.float32}
        # A record that holds any column's code takes the slow path, which checks each column's own.
        codes = [code for column in numeric_columns for code in column.missing_numbers]
        with np.errstate(over="ignore"):
            self._missing_numbers = frozenset([*codes, *np.array(codes).astype(np.float32).tolist()])
        self._is_numeric = not self._non_numeric_inputs
        self._hour_feature_indices = [
            feature_index for feature_index, feature in enumerate(schema.features) if feature.is_hour_of_day
        ]

    def __call__(self, record: Record) -> FloatArray:
        """Return the features of ``record`` as a read-only float64[feature_count].

        None is a missing value. An absent key raises InputError, and extra keys are ignored.
        """
        try:
            raw_values = self._get_raw_values(record)
        except KeyError:
            check_required_columns(record.keys(), self._schema)
            raise
        except TypeError, IndexError:
            raise InputError(
                translate(
                    "A record is a dict of inputs by name, not {name}. For rows, use predict.",
                    name=type(record).__name__,
                )
            ) from None

        # Fast path: every numeric input is a real number or None.
        if not self._hour_feature_indices and self._slow_types.isdisjoint(map(type, raw_values)):
            try:
                if not self._missing_numbers or self._missing_numbers.isdisjoint(raw_values):
                    values = raw_values if self._is_numeric else self._encode_non_numeric(raw_values)
                    try:
                        return np.frombuffer(self._pack_floats(*values))
                    except struct.error:
                        return np.frombuffer(self._pack_floats(*[nan if v is None else v for v in values]))
            except TypeError, struct.error:
                pass

        missing_numbers = self._missing_numbers
        values = [
            value
            if type(value) is float
            and column.kind == "number"
            and not (missing_numbers and value in missing_numbers)
            else encode_value(column, value, translate("the record"))
            for column, value in zip(self._input_by_feature, raw_values, strict=True)
        ]
        for feature_index in self._hour_feature_indices:
            values[feature_index] = compute_hour_of_day(values[feature_index])
        return np.frombuffer(self._pack_floats(*values))

    def _encode_non_numeric(self, raw_values: Iterable[Any]) -> list[Any]:
        """Encode the categories and times, and leave the numeric inputs as they are."""
        values = list(raw_values)
        for index, column, code_by_spelling in self._non_numeric_inputs:
            code = code_by_spelling.get(values[index])
            values[index] = (
                encode_value(column, values[index], translate("the record")) if code is None else code
            )
        return values
