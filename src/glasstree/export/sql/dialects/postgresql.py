"""The dialect of PostgreSQL. Its queries have no percent sign, which psycopg would take for a parameter."""

import re
from collections.abc import Iterable

from glasstree.errors import InputError
from glasstree.export.sql.dialects.base import (
    NUMBER_PATTERN,
    Dialect,
    enclose_text,
    select_by_zone,
)
from glasstree.model.portable import ZonePolicy

_MAX_IDENTIFIER_BYTES = 63


class PostgreSQL(Dialect):
    name = "PostgreSQL"
    max_columns = 1_600
    # For a large table, PostgreSQL JIT-compiles a CASE. That takes 13 s if it has 1,000 leaves.
    max_case_leaves = 200
    optimization_fence = " OFFSET 0"
    position_function = "strpos"
    has_text_times = False

    def _quote_name(self, name: str) -> str:
        if "%" not in name:
            return enclose_text(name, '"')
        return "U&" + enclose_text(name.replace("\\", "\\\\").replace("%", r"\0025"), '"')

    def _quote_value(self, value: str) -> str:
        if not re.search(r"[\\%]", value):
            return enclose_text(value, "'")
        # An E'...' literal has the same meaning whatever standard_conforming_strings is set to.
        return "E" + enclose_text(value.replace("\\", "\\\\").replace("%", r"\x25"), "'")

    def format_float(self, value: float) -> str:
        return repr(value)

    def normalize_identifier(self, name: str) -> bytes:
        """PostgreSQL keeps the case, but truncates a name at a character boundary."""
        return name.encode()[:_MAX_IDENTIFIER_BYTES].decode(errors="ignore").encode()

    def check_output_names(self, names: Iterable[str]) -> None:
        for name in names:
            if len(name.encode()) > _MAX_IDENTIFIER_BYTES:
                raise InputError(
                    f"The column name {name!r} exceeds PostgreSQL's limit of {_MAX_IDENTIFIER_BYTES} "
                    "bytes. Shorten the class label, and fit again."
                )

    def _raise_error(self, message: str, column: str) -> str:
        """A ``SELECT`` cannot raise an error directly, but a failed cast does, and quotes its input."""
        return self.cast_to_double(f"{message} || {self.read_text(column)}")

    def has_text_type(self, column: str) -> str:
        return f"NOT {_has_type(column, 'float8,int4,int8,numeric,int2,float4,bool')}"

    def is_number_text(self, text: str) -> str:
        return f"{text} ~ '{NUMBER_PATTERN}'"

    def read_number(self, column: str) -> str:
        from_text = self.cast_to_double(f"CAST({column} AS TEXT)")
        is_float32 = _has_type(column, "float4")
        return f"CASE WHEN {is_float32} THEN {from_text} ELSE {self.cast_to_double(column)} END"

    def read_if_float(self, column: str) -> str:
        from_text = self.cast_to_double(f"CAST({column} AS TEXT)")
        return f"CASE WHEN {_has_type(column, 'float4,float8')} THEN {from_text} END"

    def read_duration(self, column: str) -> str:
        return self.cast_to_double(f"EXTRACT(EPOCH FROM CAST(CAST({column} AS TEXT) AS INTERVAL))")

    def read_seconds(self, column: str, zone_policy: ZonePolicy) -> str:
        has_zone = _has_type(column, "timestamptz")
        return select_by_zone(has_zone, zone_policy, self.cast_to_double(f"EXTRACT(EPOCH FROM {column})"))


def _has_type(column: str, type_names: str) -> str:
    return f"pg_typeof({column}) = ANY (CAST('{{{type_names}}}' AS regtype[]))"
