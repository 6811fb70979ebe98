"""The dialect that MySQL and MariaDB share. Its literals mean the same under every ``sql_mode``."""

import re
from collections.abc import Iterable

from glasstree.errors import InputError
from glasstree.export.sql.dialects.base import (
    DATETIME_PATTERN,
    NUMBER_PATTERN,
    ConstantRow,
    Dialect,
    enclose_text,
)
from glasstree.model.portable import ZonePolicy

_MAX_IDENTIFIER_LENGTH = 64
_FLOAT32_DIGIT_COUNTS = (6, 7, 8)  # Nine significant digits identify any float32.
_EPOCH = "'1970-01-01 00:00:00'"


class MySQL(Dialect):
    name = "MySQL"
    max_columns = 1_000  # In an InnoDB table, which may hold an intermediate result.
    max_case_leaves = 2**12
    max_recursion_depth = 1_000  # The servers' default. MariaDB then drops rows with only a warning.
    summation = "window"
    optimization_fence = " LIMIT 18446744073709551615"
    materialized_keyword = ""
    lookup_join = "STRAIGHT_JOIN"  # MariaDB would otherwise index the visits, on disk.
    row_id_expression = "uuid_short()"  # MariaDB's row_number() would shuffle the rows.
    double_type = "DOUBLE"
    has_nan = False

    def _quote_name(self, name: str) -> str:
        if len(name) > _MAX_IDENTIFIER_LENGTH or max(name) > "\uffff":
            raise InputError(
                f"MySQL cannot name a column {name!r}: a name has at most {_MAX_IDENTIFIER_LENGTH} "
                "characters, and no emoji. Rename the column or class, and fit again."
            )
        return enclose_text(name, "`")

    def _quote_value(self, value: str) -> str:
        # The meaning of a backslash depends on sql_mode, and drivers take a percent sign for a parameter.
        if re.search(r"[\\%]", value):
            return f"CONVERT(X'{value.encode().hex()}' USING utf8mb4)"
        literal = enclose_text(value, "'")
        return literal if value.isascii() else f"CONVERT({literal} USING utf8mb4)"

    def format_constant_table(self, rows: Iterable[ConstantRow], integer_count: int) -> str:
        """The two servers have no ``VALUES`` syntax in common, so the rows are a JSON document."""
        row_texts, column_count = [], 0
        for row in rows:
            # As strings, because MySQL's JSON parser does not round numbers correctly.
            values = ("null" if value is None else f'"{value!r}"' for value in row)
            row_texts.append(f"\n  [{', '.join(values)}]")
            column_count = len(row)
        columns = ", ".join(
            f"c{index} {'INT' if index < integer_count else 'DOUBLE'} PATH '$[{index}]'"
            for index in range(column_count)
        )
        table = f"JSON_TABLE('[{','.join(row_texts)}]', '$[*]' COLUMNS ({columns}))"
        return f"SELECT * FROM {table} AS constants{self.optimization_fence}"

    def normalize_identifier(self, name: str) -> bytes:
        return name.lower().encode()

    def _raise_error(self, message: str, column: str) -> str:
        """A ``SELECT`` cannot raise an error directly, but an overflow does, and quotes its expression."""
        return f"~0 + length(concat({message}, {column}))"

    def has_text_type(self, column: str) -> str:
        return f"coercibility({column}) < 5"  # Numbers and times have 5 or more.

    def read_text(self, column: str) -> str:
        return f"CONVERT({column} USING utf8mb4)"

    def make_binary(self, text: str) -> str:
        return f"CAST({text} AS BINARY)"

    def is_number_text(self, text: str) -> str:
        return f"{text} REGEXP '{NUMBER_PATTERN}'"

    def read_number(self, column: str) -> str:
        # No function returns a type, but only a FLOAT differs from its own text, which has six digits.
        value = self.cast_to_double(column)
        is_exact = (
            f"abs({value}) > 1e38 OR {value} <> CAST({column} AS FLOAT) "
            f"OR {value} = {self.cast_to_double(f'concat({column})')}"
        )
        arms = [f"WHEN {is_exact} THEN {value}"]
        for digit_count in _FLOAT32_DIGIT_COUNTS:
            rounded = _round_to_significant_digits(value, digit_count)
            arms.append(f"WHEN CAST({rounded} AS FLOAT) = {value} THEN {rounded}")
        return self.cast_to_double(f"CASE {' '.join(arms)} ELSE {_round_to_significant_digits(value, 9)} END")

    read_any_number = read_number

    def read_if_float(self, column: str) -> str:
        # The text of a float is exact, so only scientific notation needs parsing.
        text = self.read_text(column)
        return f"CASE WHEN {self.contains_character(text, 'e')} THEN {self.cast_to_double(text)} END"

    def is_duration(self, column: str) -> str:
        return f"{self.has_text_type(column)} OR {self.contains_character(column, ':')}"

    def read_duration(self, column: str) -> str:
        microseconds = f"timestampdiff(MICROSECOND, {_EPOCH}, timestamp({_EPOCH}, {column}))"
        return f"CASE WHEN {self.contains_character(column, ':')} THEN {microseconds} / 1e6 END"

    def read_seconds(self, column: str, zone_policy: ZonePolicy) -> str:
        """No value shows a zone. If one is required it is the session's, which is exact for a TIMESTAMP."""
        if zone_policy == "required":
            microseconds = f"nullif(unix_timestamp({column}), 0) * 1000000"
        else:
            microseconds = f"timestampdiff(MICROSECOND, {_EPOCH}, {column})"
        # The pattern rejects what MySQL would guess at, such as 23/02/28, 240601 and text with an offset.
        is_valid = f"{self.read_text(column)} REGEXP '{DATETIME_PATTERN}$'"
        if zone_policy == "required":
            is_valid += f" AND NOT {self.has_text_type(column)}"
        return f"CASE WHEN {is_valid} THEN {microseconds} / 1e6 END"


def _round_to_significant_digits(value: str, digit_count: int) -> str:
    return f"round({value}, {digit_count - 1} - floor(log10(abs({value}))))"
