"""Conversion of a raw column to numbers, datetimes or categories, by inference or as a schema requires."""

import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import cast

import polars as pl

from glasstree.table.files import datetimes, numbers
from glasstree.table.files.categories import match_levels, normalize_categories
from glasstree.table.files.missing_values import (
    replace_missing_codes,
    replace_missing_tokens,
    warn_missing_tokens,
)
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import RawTable
from glasstree.table.files.statistical_format import apply_value_labels, has_categorical_labels
from glasstree.table.schema import Column
from glasstree.translation import translate

# Text in at most this fraction of the rows is an invalid value in a numeric or date column, not a category.
_MAX_INVALID_FRACTION = 0.1
# More distinct numbers than this are measurements, not levels such as 2, 3, 4 and "5 or more".
_MAX_NUMERIC_LEVELS = 10
_SAMPLE_SIZE = 1000
_MIN_ROWS_FOR_THREADS = 20_000  # Shorter columns spend most of their time in Python.
_DAYS_PER_YEAR = 365.2425

# A number, date or time contains a digit, and starts with no word other than a currency or a month.
_FIRST_WORD_PATTERN = f"{numbers.CURRENCY_PATTERN}|(?i:{datetimes.MONTH_PATTERN})"
_POSSIBLE_NUMBER_OR_DATE_PATTERN = rf"(?s)^(?:\d|(?:\P{{L}}|{_FIRST_WORD_PATTERN}).*\d)"
_NUMBER_START_PATTERN = re.compile("-?[0-9][^<>=]*")
_DIGIT_TEXT_PATTERN = re.compile(r"[^<>=\d]*\d[^<>=]*")  # A range such as 0<=X<200 is a category.
# A number with a comparison prefix or a unit suffix, such as "<5" or "12 kg".
_NUMBER_WITH_UNIT_PATTERN = r"^[<>≤≥~≈]?=? ?-?[0-9][0-9.,]* ?[^0-9]{0,12}$"


def convert_columns(table: RawTable, expected_columns: Mapping[str, Column | None]) -> dict[str, pl.Series]:
    """Convert the columns that ``expected_columns`` names, in the table's order. None infers the kind.

    The result omits the columns that need no conversion.
    Warnings and errors are reported in that order too, although threads may convert the columns.
    """
    context = table.context
    dtypes = zip(table.frame.columns, table.frame.dtypes, strict=True)
    dtype_by_name = {name: dtype for name, dtype in dtypes if name in expected_columns}
    columns = {
        name: table.frame[name]
        for name, dtype in dtype_by_name.items()
        if not (isinstance(dtype, pl.Int64) and _is_final_integer_column(name, expected_columns[name], table))
    }
    string_names = [name for name, dtype in dtype_by_name.items() if isinstance(dtype, pl.String)]
    columns |= datetimes.parse_iso_columns(
        columns[name] for name in string_names if _may_parse_as_times(name, expected_columns[name], table)
    )
    # These steps take one query for all columns, instead of several for each.
    text_names = (
        []
        if table.has_declared_types
        else [name for name in string_names if columns[name].dtype == pl.String]
    )
    for name in text_names:
        if codes := context.get_format(name).missing_codes:
            columns[name] = replace_missing_codes(columns[name], codes)
            table.distinct_values.pop(name, None)
    word_names = _find_word_columns(
        [columns[name] for name in text_names if not expected_columns[name]], table
    )

    def convert_by_name(name: str) -> pl.Series:
        if name in word_names:
            return _convert_inferred_categories(columns[name], table)
        return _convert_column(columns[name], expected_columns[name], table)

    if len(text_names) < 2 or table.frame.height < _MIN_ROWS_FOR_THREADS:
        return {name: convert_by_name(name) for name in columns}
    note_count = len(context.notes)
    caller_context = copy_context()  # Holds the language of messages.
    with ThreadPoolExecutor(pl.thread_pool_size()) as executor:
        results = list(executor.map(lambda name: caller_context.copy().run(convert_by_name, name), columns))
    index_by_name = {name: index for index, name in enumerate(columns)}
    index_by_note = {
        note: index_by_name.get(name, -1) for (name, _), note in context.reported_warnings.items()
    }
    context.notes[note_count:] = sorted(context.notes[note_count:], key=index_by_note.__getitem__)
    return dict(zip(columns, results, strict=True))


def _is_final_integer_column(name: str, expected_column: Column | None, table: RawTable) -> bool:
    is_number = expected_column is None or expected_column.kind == "number"
    return is_number and name in table.syntax_by_name and not table.get_missing_token(name)


def _may_parse_as_times(name: str, expected_column: Column | None, table: RawTable) -> bool:
    """Return whether the column's ISO dates can only be dates: neither categories nor missing-value codes."""
    column_format = table.context.get_format(name)
    if column_format.missing_tokens or column_format.missing_codes:
        return False
    return expected_column.kind == "time" if expected_column else not table.has_declared_types


def _convert_column(column: pl.Series, expected_column: Column | None, table: RawTable) -> pl.Series:
    """Convert ``column`` to the kind and any levels of ``expected_column``, or else to the inferred kind."""
    column_format = table.context.get_format(column.name)
    codes = column_format.missing_codes
    all_codes = (*codes, *(column_format.missing_tokens or ()))
    if column.dtype != pl.String or table.has_declared_types:  # The parsers of text apply the tokens.
        column = replace_missing_codes(_normalize_dtype(column, table), all_codes)
    if syntax := table.syntax_by_name.get(column.name):
        warn_missing_tokens(column.name, [syntax.missing_token or ""], table)
        if example := syntax.decimal_comma_example:
            numbers.warn_formatted_number(column.name, example, float(example.replace(",", ".")), table)
    if expected_column is None:
        column = _infer_column(column, table)
    elif expected_column.is_categorical:
        column = _convert_categorical_column(column, expected_column, table)
    else:
        column = _convert_number_or_time_column(column, expected_column.kind == "time", table)
    is_parsed_time = not table.has_declared_types and column.dtype.is_temporal()
    if expected_column is None and is_parsed_time and not column_format.century_start:
        table.context.update_format(column.name, century_start=_compute_century_start(column))
    # A code may also match the parsed value, as -999 matches "-999,0", or a value label.
    return (
        replace_missing_codes(column, all_codes if column.dtype.is_numeric() else codes)
        if all_codes
        else column
    )


def _convert_number_or_time_column(column: pl.Series, is_time_expected: bool, table: RawTable) -> pl.Series:
    if column.dtype in (pl.String, pl.Enum):
        strings = column.cast(pl.String)
        if is_time_expected:
            return datetimes.convert_datetime_column(strings, table)
        sample = strings.drop_nulls().head(_SAMPLE_SIZE)
        if datetimes.get_time_of_day_mask(sample).sum() > len(sample) / 2:
            return datetimes.convert_time_of_day_column(strings, table)
        return numbers.convert_numeric_column(strings, table)
    if column.count() and column.dtype.is_temporal() != is_time_expected:
        problem = translate("which is not a date") if is_time_expected else translate("which is not a number")
        raise table.make_cell_error(column, column.is_not_null(), problem, translate("Correct it."))
    return column


def _convert_categorical_column(column: pl.Series, expected_column: Column, table: RawTable) -> pl.Series:
    levels = expected_column.levels
    labels = table.value_labels.get(column.name, {}).values()
    if labels and (not levels or not set(levels).isdisjoint(labels)):
        column = apply_value_labels(column, table)
    has_strings = column.dtype in (pl.String, pl.Enum)
    if levels and (has_strings or table.context.training_formats[column.name].level_by_spelling):
        return match_levels(column.cast(pl.String), expected_column, table)
    if not has_strings:
        return column if levels else column.cast(pl.String)
    return column if table.has_declared_types else normalize_categories(column, table)


def _infer_column(column: pl.Series, table: RawTable) -> pl.Series:
    """Infer the kind of ``column`` from its values and convert it. A column with no values is Float64."""
    if has_categorical_labels(column, table):
        return apply_value_labels(column, table)
    if column.dtype != pl.String:
        return column
    if table.has_declared_types:
        sample = column.drop_nulls().head(_SAMPLE_SIZE)
        if (
            sample.n_unique() > _MAX_NUMERIC_LEVELS
            and numbers.get_number_mask(sample).sum() > len(sample) / 2
        ):
            _warn_read_as_categorical(
                column, translate("its numbers are stored as text or exceed 64 bits"), table
            )
        return column
    if not column.count():
        return column.cast(pl.Float64)
    has_leading_zeros = _has_leading_zeros(table.distinct_values.get(column.name, column))
    result = None if has_leading_zeros else numbers.convert_unformatted_numbers(column, table)
    return _infer_column_with_digits(column, table) if result is None else result


def _convert_inferred_categories(column: pl.Series, table: RawTable) -> pl.Series:
    categories = normalize_categories(column, table)
    if codes := table.context.get_format(column.name).missing_codes:
        categories = replace_missing_codes(categories, codes)
    return categories if categories.count() else categories.cast(pl.Float64)


def _find_word_columns(columns: list[pl.Series], table: RawTable) -> set[str]:
    """Return the names of the String ``columns`` that have values, but none like a number or a date."""
    columns = [
        column
        for column in columns
        if column.count() and not _NUMBER_START_PATTERN.fullmatch(str(column.first(ignore_nulls=True)))
    ]
    word_names = set()
    undecided_columns = []
    for column, values in zip(columns, table.find_distinct_values(*columns), strict=True):
        texts = values.slice(0, _MAX_NUMERIC_LEVELS).to_list()
        if not any(map(_NUMBER_START_PATTERN.fullmatch, texts)):
            word_names.add(column.name)
            if len(values) + column.has_nulls() > _MAX_NUMERIC_LEVELS or any(
                map(_DIGIT_TEXT_PATTERN.fullmatch, texts)
            ):
                undecided_columns.append(column)
    other_columns = table.search_columns(undecided_columns, _POSSIBLE_NUMBER_OR_DATE_PATTERN)
    return word_names - {column.name for column in other_columns}


def _infer_column_with_digits(column: pl.Series, table: RawTable) -> pl.Series:
    """Decide between dates, times of day, numbers and categories, using the distinct non-missing values."""
    [cells] = table.find_distinct_values(column)
    all_values, _ = replace_missing_tokens(cells.alias(column.name), table)
    values = all_values.drop_nulls() if all_values.has_nulls() else all_values

    def count_rows(mask: pl.Series) -> int:
        """Return the number of rows that have one of the ``values`` in ``mask``."""
        matching_cells = cells.filter(all_values.is_not_null()).filter(mask)
        return int(column.is_in(matching_cells.implode()).sum()) if len(matching_cells) else 0

    if values.is_empty():
        return numbers.convert_numeric_column(column, table)
    hint_suffix = translate(
        "; if the column is categorical, use {option}", option=format_option_hint("categories", [column.name])
    )
    if _is_dominant_type(datetimes.get_datetime_mask(values), count_rows):
        return datetimes.convert_datetime_column(column, table, hint_suffix=hint_suffix)
    if datetimes.get_time_of_day_mask(values).all():
        return datetimes.convert_time_of_day_column(column, table)

    is_number = numbers.get_number_mask(values)
    has_unit = values.str.contains(_NUMBER_WITH_UNIT_PATTERN)
    numeric_values = values.filter(is_number)
    # A single number beside words, such as 0 and "disputed", is a level like them.
    is_flag = len(numeric_values) == 1 < len(values) and values.str.contains(r"\d").sum() == 1
    are_digits = len(numeric_values) and numeric_values.str.contains("^[0-9]+$").all()
    if _has_leading_zeros(numeric_values):
        _warn_read_as_categorical(column, translate("its leading zeros suggest codes"), table)
    elif are_digits and numeric_values.cast(pl.Int64, strict=False).has_nulls():
        _warn_read_as_categorical(column, translate("its integers do not fit in 64 bits"), table)
    elif _is_dominant_type(is_number, count_rows) and not is_flag:
        return numbers.convert_numeric_column(column, table, hint_suffix=hint_suffix)
    elif is_number.any() and count_rows(is_number) > _MAX_INVALID_FRACTION * count_rows(is_number | True):
        reason = translate(
            "it mixes numbers with text such as {example!r}", example=values.filter(~is_number).min()
        )
        _warn_read_as_categorical(column, reason, table)
    elif has_unit.sum() > max(_MAX_NUMERIC_LEVELS, len(values) / 2):
        example = values.filter(has_unit & ~is_number).min()
        table.add_warning(
            column.name,
            "kind",
            translate("read as categories. If {example!r} is a number, remove its unit.", example=example),
        )
    return normalize_categories(column, table)


def _is_dominant_type(is_match: pl.Series, count_rows: Callable[[pl.Series], int]) -> bool:
    """Return whether so many values match a type that the others are invalid values, not categories.

    ``is_match`` has one entry per distinct value, and ``count_rows`` counts the rows of such a mask.
    """
    if not is_match.any() or is_match.all():
        return is_match.any()
    matching_value_count, other_value_count = int(is_match.sum()), int((~is_match).sum())
    other_row_count = count_rows(~is_match)
    return (
        other_row_count <= _MAX_INVALID_FRACTION * (other_row_count + count_rows(is_match))
        or (other_row_count == 1 and matching_value_count > 2)
        or other_value_count <= _MAX_NUMERIC_LEVELS < matching_value_count
    )


def _has_leading_zeros(strings: pl.Series) -> bool:
    # Comparisons rule out most cells faster than the regular expression can.
    if str(strings.min()) >= "1":
        return False
    candidates = strings.filter((strings >= "00") & (strings < "0:"))
    return len(candidates) > 0 and candidates.str.contains("^0[0-9]+$").any()


def _normalize_dtype(column: pl.Series, table: RawTable) -> pl.Series:
    """Cast a column to one of the reader's result types.

    Times of day and durations become seconds, and an unordered Categorical becomes String. Decimals become
    Float64 or Int64 or, like the same digits in a CSV file, String if they do not fit.
    """
    dtype = column.dtype
    if isinstance(dtype, pl.Float64 | pl.Int64 | pl.Date):
        return column
    if dtype in (pl.Time, pl.Duration):
        table.context.update_format(column.name, unit="time_of_day" if dtype == pl.Time else "duration")
        durations = column.cast(pl.Duration("ns")) if dtype == pl.Time else column
        return durations.dt.total_seconds(fractional=True)
    if dtype in (pl.Int128, pl.UInt128) or (isinstance(dtype, pl.Decimal) and dtype.scale == 0):
        integers = column.cast(pl.Int64, strict=False)
        return integers if integers.count() == column.count() else column.cast(pl.String)
    if dtype in (pl.Decimal, pl.Null, pl.Float16):
        return column.cast(pl.String).cast(pl.Float64)  # The direct cast of a decimal rounds incorrectly.
    return column.cast(pl.String) if dtype == pl.Categorical else column


def _compute_century_start(dates: pl.Series) -> int | None:
    """Return the first of the 100 years centered on ``dates``; None if they span more or are all null."""
    days = dates.cast(pl.Date).cast(pl.Int32)
    if not days.count():
        return None
    first_year, last_year = (1970 + int(cast(int, day) // _DAYS_PER_YEAR) for day in (days.min(), days.max()))
    return (first_year + last_year) // 2 - 49 if last_year - first_year < 98 else None


def _warn_read_as_categorical(column: pl.Series, reason: str, table: RawTable) -> None:
    hint = translate(
        "To read it as numbers, use {option}.", option=format_option_hint("numbers", [column.name])
    )
    message = translate("read as categories, because {reason}. {hint}", reason=reason, hint=hint)
    table.add_warning(column.name, "kind", message)
