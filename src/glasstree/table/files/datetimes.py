"""Parsing of dates, datetimes and times of day. An ambiguous order or century is never guessed."""

import datetime as dt
import re
from collections.abc import Iterable

import polars as pl

from glasstree.formatting import format_number
from glasstree.table.column_format import DateOrder
from glasstree.table.files.missing_values import replace_missing_tokens, warn_missing_tokens
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import RawTable
from glasstree.translation import translate

# Not taken from the calendar module, whose names depend on the locale.
_MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH_PATTERN = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
# The three fields are named by position, because their meaning depends on the date order.
_DATE_PATTERN = re.compile(
    rf"(?P<first>[0-9]{{4}}|[0-9]{{1,2}}|{MONTH_PATTERN})(?P<separator>[-/. 年]) ?"
    rf"(?P<middle>[0-9]{{1,2}}|{MONTH_PATTERN}),?[-/. 月] ?(?P<last>[0-9]{{4}}|[0-9]{{1,2}})日?",
    re.IGNORECASE,
)
# Also matches a duration, which may be negative or exceed 24 hours.
_TIME_PATTERN = (
    r"(?<sign>-?)(?<hour>[0-9]{1,6}):(?<minute>[0-5][0-9])"
    r"(?::(?<second>(?:[0-5][0-9]|60)(?:[.,][0-9]+)?))? ?(?<am_pm>[ap]m)?"
)
_TIME_SUFFIX_PATTERN = (
    rf"(?:(?:T|,? +){_TIME_PATTERN} ?(?<zone>Z|UTC|GMT|[-+][0-9]{{2}}(?::?[0-9]{{2}})?)?)?$"
)
# 1.2.10 is a version number and 10-12-14 is a code. Type inference therefore also requires one of these:
# a four-digit year, slashes, a month name, the form 01.02.03, or a time of day.
_DATE_EVIDENCE_PATTERN = r"^[^:]*[0-9]{4}|/[0-9]{2}\b|[A-Za-z]{3}|^[0-9]{2}\.[0-9]{2}\.[0-9]{2}\b|:"
_FULL_YEAR_PATTERN = re.compile("[0-9]{4}")
_ISO_DATE_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$"
_ISO_DATETIME_PATTERN = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]+)?$"
# The ISO forms of fixed width, which Polars parses several times faster than others.
_PATTERN_BY_FIXED_FORMAT = {
    "%Y-%m-%d": re.compile(_ISO_DATE_PATTERN),
    "%Y-%m-%d %H:%M:%S": re.compile(r"^[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-5][0-9]$"),
    "%Y-%m-%dT%H:%M:%S": re.compile(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]$"),
}
_SECONDS_PER_DAY = 86_400
_DEFAULT_CENTURY_START = 1969  # As in POSIX: 68 is 2068, and 69 is 1969.


def get_datetime_mask(strings: pl.Series) -> pl.Series:
    """Return a mask of the ``strings`` that have the form of a date, with or without a time of day."""
    has_date_form = strings.str.contains(f"(?i)^{_DATE_PATTERN.pattern}{_TIME_SUFFIX_PATTERN}")
    return has_date_form & strings.str.contains(_DATE_EVIDENCE_PATTERN)


def get_time_of_day_mask(strings: pl.Series) -> pl.Series:
    """Return a mask of the ``strings`` that are a time of day or a duration, such as 13:45."""
    return strings.str.contains(f"(?i)^{_TIME_PATTERN}$")


def parse_iso_columns(columns: Iterable[pl.Series]) -> dict[str, pl.Series]:
    """Return those String ``columns`` whose cells all have one fixed ISO form, as Date or Datetime, by name.

    This is the fast path of ``convert_datetime_column``. It makes one query per form, not several per column.
    """
    columns_by_format: dict[str, list[pl.Series]] = {}
    for column in columns:
        first_cell = str(column.first(ignore_nulls=True))
        for time_format, pattern in _PATTERN_BY_FIXED_FORMAT.items():
            if pattern.match(first_cell):
                columns_by_format.setdefault(time_format, []).append(column)
                break
    parsed_columns = {}
    for time_format, group in columns_by_format.items():
        cells = pl.first()
        dtype = pl.Datetime("us") if "%H" in time_format else pl.Date()
        times = pl.when(cells.str.contains(_PATTERN_BY_FIXED_FORMAT[time_format].pattern)).then(
            cells.str.strptime(dtype, time_format, strict=False, cache=False)
        )
        query = pl.concat(group).to_frame().lazy().select(times)
        all_times = query.collect(engine="streaming").to_series().rechunk()
        for index, column in enumerate(group):
            parsed_column = all_times.slice(index * len(column), len(column))
            if parsed_column.null_count() == column.null_count():
                parsed_columns[column.name] = parsed_column.alias(column.name)
    return parsed_columns


def convert_datetime_column(column: pl.Series, table: RawTable, *, hint_suffix: str = "") -> pl.Series:
    """Convert a String ``column`` to Date, or to Datetime if it has times; in UTC if they have time zones.

    Raises InputError for a cell that is neither a date nor a missing token, with ``hint_suffix`` appended to
    the message's last sentence.
    """
    strings, missing_tokens = replace_missing_tokens(column, table)
    if _all_match(strings, _ISO_DATETIME_PATTERN):
        texts = strings.str.replace(" ", "T")
        datetimes = texts.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", strict=False, time_unit="us")
    elif _all_match(strings, _ISO_DATE_PATTERN):
        datetimes = strings.str.to_date("%Y-%m-%d", strict=False, cache=False)
    elif strings.str.contains(":", literal=True).any():
        fields = strings.str.extract_groups(f"(?i)^(?<date>[^:]+?){_TIME_SUFFIX_PATTERN}").struct.unnest()
        dates = _parse_dates(fields["date"].alias(column.name), table)
        datetimes = _add_time_of_day(dates, strings, fields, table)
    else:
        datetimes = _parse_dates(strings, table)
    if datetimes.null_count() > strings.null_count():
        is_invalid = datetimes.is_null() & strings.is_not_null()
        hint = translate(
            "Write it like 2024-01-31 or 2024-01-31 13:45, check {order_option}, or list all missing-value "
            "tokens with {missing_option}{hint_suffix}.",
            order_option=format_option_hint("date_order"),
            missing_option=format_option_hint("missing"),
            hint_suffix=hint_suffix,
        )
        raise table.make_cell_error(strings, is_invalid, translate("which is not a date"), hint)
    warn_missing_tokens(column.name, missing_tokens, table)
    return datetimes.alias(column.name)


def convert_time_of_day_column(column: pl.Series, table: RawTable) -> pl.Series:
    """Convert a String ``column`` of times of day or durations, such as 13:45, to Float64 seconds."""
    strings, missing_tokens = replace_missing_tokens(column, table)
    if (is_invalid := ~get_time_of_day_mask(strings)).any():
        hint = translate(
            "Correct it, or list all missing-value tokens with {option}.",
            option=format_option_hint("missing"),
        )
        raise table.make_cell_error(strings, is_invalid, translate("which is not a time such as 13:45"), hint)
    fields = strings.str.extract_groups(f"(?i){_TIME_PATTERN}").struct.unnest()
    seconds = fields.select(_build_seconds_expression().round(9)).to_series().alias(column.name)
    warn_missing_tokens(column.name, missing_tokens, table)
    example = translate(
        "{string!r} as {second}",
        string=strings.drop_nulls()[0],
        second=format_number(seconds.drop_nulls()[0]),
    )
    table.add_warning(column.name, "parsed", translate("read {example} seconds.", example=example))
    is_within_day = seconds.is_between(0, _SECONDS_PER_DAY).all()
    table.context.update_format(column.name, unit="time_of_day" if is_within_day else "duration")
    return seconds


def _all_match(strings: pl.Series, pattern: str) -> bool:
    first_cell = strings.first(ignore_nulls=True)
    return first_cell is None or bool(
        re.match(pattern, str(first_cell)) and strings.str.contains(pattern).all()
    )


def _parse_dates(strings: pl.Series, table: RawTable) -> pl.Series:
    """Convert ``strings`` to Date, with null for an invalid date. Each distinct string is parsed once."""
    texts = filter(None, strings.unique(maintain_order=True).to_list())
    matches = list(filter(None, map(_DATE_PATTERN.fullmatch, texts)))
    date_order = _resolve_date_order(strings, matches, table)
    century_start = table.context.get_format(strings.name).century_start
    dates = {match[0]: _build_date(match, date_order, century_start) for match in matches}
    guessed_dates = {
        text: date for text, date in dates.items() if date and not _FULL_YEAR_PATTERN.search(text)
    }
    if guessed_dates and century_start is None:
        earliest, latest = (select(guessed_dates, key=guessed_dates.__getitem__) for select in (min, max))
        hint = translate(
            "Set the earliest year that two digits can mean with {option}.",
            option=format_option_hint("century_start"),
        )
        if guessed_dates[earliest].year < 2000 <= guessed_dates[latest].year:
            problem = translate(
                "which would be {date}, although {earliest!r} would be {other_date}",
                date=dates[latest],
                earliest=earliest,
                other_date=dates[earliest],
            )
            raise table.make_cell_error(strings, strings == latest, problem, hint)
        table.add_warning(
            strings.name,
            "parsed",
            translate("read {latest!r} as {date}. {hint}", latest=latest, date=dates[latest], hint=hint),
        )
    new_values = pl.Series(dates.values(), dtype=pl.Date)
    return strings.replace_strict(list(dates), new_values, default=None, return_dtype=pl.Date)


def _resolve_date_order(strings: pl.Series, matches: list[re.Match[str]], table: RawTable) -> DateOrder:
    """Return the given order, or else the one that makes most dates valid. Training breaks a tie."""
    context = table.context
    has_year_last = any(len(match["last"]) == 4 for match in matches)
    orders: list[DateOrder] = ["dmy", "mdy"] if has_year_last else ["dmy", "mdy", "ymd"]
    if (known_order := context.get_format(strings.name).date_order) in orders:
        return known_order
    dates = {order: [_build_date(match, order) for match in matches] for order in orders}
    if all(dates[order] == dates["dmy"] for order in orders):
        return "dmy"  # The order has no effect, so it stays undetermined.

    min_invalid_count = min(dates[order].count(None) for order in orders)
    orders = [order for order in orders if dates[order].count(None) == min_invalid_count]
    training_order = context.training_formats[strings.name].date_order
    date_order, *other_orders = [training_order] if training_order in orders else orders
    for other_order in other_orders:
        for match, date, other_date in zip(matches, dates[date_order], dates[other_order], strict=True):
            # By convention, 01.02.2003 and 01-Feb-03 start with the day.
            is_day_first = match["separator"] == "." if other_order == "mdy" else match["middle"].isalpha()
            if date != other_date and not is_day_first:
                hints = " or ".join(format_option_hint("date_order", order) for order in orders)
                problem = translate("which could be {date} or {other_date}", date=date, other_date=other_date)
                raise table.make_cell_error(
                    strings, strings == match[0], problem, translate("Set {hints}.", hints=hints)
                )
    if training_order not in (None, date_order):
        table.add_warning(
            strings.name,
            "order",
            translate(
                "read as {date_order}, though training had {training_order}.",
                date_order=date_order,
                training_order=training_order,
            ),
        )
    context.update_format(strings.name, date_order=date_order)
    return date_order


def _build_date(match: re.Match[str], order: DateOrder, century_start: int | None = None) -> dt.date | None:
    """Return the date, or None if it does not exist. A full year or a month name overrides ``order``."""
    first, separator, middle, last = match.groups()
    if (len(first) == 4 and first.isdigit()) or separator == "年" or (order == "ymd" and first.isdigit()):
        year, month, day = first, middle, last
    elif first.isalpha() or (order == "mdy" and middle.isdigit()):
        month, day, year = first, middle, last
    else:
        day, month, year = first, middle, last
    start = century_start or _DEFAULT_CENTURY_START
    try:
        full_year = int(year) if len(year) == 4 else start + (int(year) - start) % 100
        month_number = int(month) if month.isdigit() else _MONTH_ABBREVIATIONS.index(month[:3].lower()) + 1
        return dt.date(full_year, month_number, int(day)) if len(year) > 1 else None
    except ValueError:
        return None


def _add_time_of_day(
    dates: pl.Series, strings: pl.Series, fields: pl.DataFrame, table: RawTable
) -> pl.Series:
    has_time_zones = fields["zone"].count() > 0
    if has_time_zones and (lacks_zone := fields["zone"].is_null() & dates.is_not_null()).any():
        problem = translate("which lacks the time zone that other values have")
        raise table.make_cell_error(
            strings, lacks_zone, problem, translate("Give one to all values or to none.")
        )
    # The offset as the signed integer HHMM. Z, UTC and GMT fail the cast and become 0.
    offset = pl.col("zone").str.replace(":", "").str.pad_end(5, "0").cast(pl.Int64, strict=False).fill_null(0)
    offset_seconds = offset.sign() * (offset.abs() // 100 * 3600 + offset.abs() % 100 * 60)
    seconds = _build_seconds_expression().fill_null(0)
    microseconds = ((seconds - offset_seconds) * 1e6).round().cast(pl.Int64)
    datetimes = pl.lit(dates).cast(pl.Datetime("us")) + pl.duration(microseconds=microseconds)
    result = fields.select(pl.when(seconds.is_between(0, _SECONDS_PER_DAY)).then(datetimes)).to_series()
    return result.dt.replace_time_zone("UTC" if has_time_zones else None)


def _build_seconds_expression() -> pl.Expr:
    """Return an expression for the seconds since midnight, from the groups of ``_TIME_PATTERN``."""
    hour, minute = pl.col("hour").cast(pl.Float64), pl.col("minute").cast(pl.Float64)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    is_pm = pl.col("am_pm").str.to_lowercase() == "pm"
    hour = pl.coalesce(hour % 12 + 12 * is_pm.cast(pl.Float64), hour)
    return (hour * 3600 + minute * 60 + second) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
