"""The dialect of SQLite, where any column can hold any type, and an imported CSV file is all text."""

from itertools import batched

from glasstree.export.sql.dialects.base import Dialect, select_by_zone
from glasstree.model.portable import ZonePolicy

_MAX_VALUES_ROWS = 10_000


class SQLite(Dialect):
    name = "SQLite"
    max_columns = 2_000
    max_case_leaves = 2**12  # At most 12 nested CASEs, so that its parser still accepts an enclosing query.
    summation = "recursion"  # Since 3.43 its sum compensates for rounding errors; the model's does not.
    optimization_fence = " LIMIT -1 OFFSET 0"
    max_function = "max"
    has_nan = False
    accepts_seconds = True

    def format_float(self, value: float) -> str:
        text = f"{value:.17g}"  # SQLite misparses some of the shortest round-trip forms.
        return f"{text}.0" if text.lstrip("-").isdigit() else text

    def _format_values(self, row_texts: list[str]) -> str:
        # SQLite's size estimate of a VALUES list overflows above 32,767 rows. It then scans the list
        # instead of indexing it.
        queries = [
            f"SELECT * FROM (VALUES{','.join(batch)})"
            for batch in batched(row_texts, _MAX_VALUES_ROWS, strict=False)
        ]
        return f"{' UNION ALL '.join(queries)} LIMIT 1000000000"

    def _raise_error(self, message: str, column: str) -> str:
        """A ``SELECT`` cannot raise an error directly, but an invalid JSON path does, and is quoted."""
        return f"json_extract('0', {message} || {column})"

    def has_text_type(self, column: str) -> str:
        # Text sorts after every number, and this is faster than typeof. The plus sign removes affinity.
        return f"+{column} > 9e999"

    def read_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def trim_leading(self, text: str, character: str) -> str:
        return f"ltrim({text}, '{character}')"

    def trim_trailing(self, text: str, character: str) -> str:
        return f"rtrim({text}, '{character}')"

    def is_number_text(self, text: str) -> str:
        # The comparison converts text only if all of it is numeric. CAST alone would read 'n/a' as 0.
        return f"{text} = CAST({text} AS NUMERIC)"

    def read_number(self, column: str) -> str:
        return self.cast_to_double(column)

    read_any_number = read_number

    def read_if_float(self, column: str) -> str:
        return f"CASE WHEN typeof({column}) = 'real' THEN {column} END"

    def read_duration(self, column: str) -> str:
        return _parse_timestamp(f"('1970-01-01 ' || {column})")

    def read_seconds(self, column: str, zone_policy: ZonePolicy) -> str:
        # The date functions would accept "now", a time of day and 30 February.
        is_date = f"date(substr({column}, 1, 10), '+0 days') = substr({column}, 1, 10)"
        seconds = f"CASE WHEN {is_date} THEN {_parse_timestamp(column)} END"
        return select_by_zone(f"{column} GLOB '*:*[Z+-]*'", zone_policy, seconds)

    def extract_hour_of_day(self, seconds: str) -> str:
        # floor() is absent from some builds of SQLite. CAST truncates towards zero, and saturates at 9.2e18.
        hours = f"{seconds} / 3600"
        floored_hours = f"CAST({hours} AS INTEGER) - ({hours} < CAST({hours} AS INTEGER))"
        return f"CASE WHEN abs({hours}) < 9e18 THEN (({floored_hours}) % 24 + 24) % 24 END"


def _parse_timestamp(text: str) -> str:
    # SQLite's date functions round to milliseconds, so the fractional seconds are removed from the
    # text and added separately. They start at character 20 of "YYYY-MM-DD HH:MM:SS.ffffff".
    has_fraction = f"substr({text}, 20, 1) = '.'"
    without_fraction = f"substr({text}, 1, 19) || ltrim(substr({text}, 20), '.0123456789')"
    microseconds = f"CAST(round(({has_fraction}) * substr({text}, 20, 7) * 1e6) AS INTEGER)"
    return f"(strftime('%s', {without_fraction}) * 1000000 + {microseconds}) / 1e6"
