"""The dialect of Spark SQL, which evaluates ``typeof`` while it plans, so a test of a type costs nothing."""

from glasstree.errors import InputError
from glasstree.export.sql.dialects.base import (
    DATETIME_PATTERN,
    NUMBER_PATTERN,
    ZONE_PATTERN,
    Dialect,
    enclose_text,
)
from glasstree.model.portable import ZonePolicy

# Spark replaces ${name} by a variable or an environment variable anywhere in a query, even within quotes.
_SUBSTITUTION_PREFIX = "${"


class Spark(Dialect):
    name = "Spark"
    max_columns = 10_000
    max_case_leaves = 500  # A larger CASE approaches the size limit of a Java method.
    traversal = "arrays"  # A recursive query runs a job per level, and is limited to a million rows.
    double_type = "DOUBLE"

    def _quote_name(self, name: str) -> str:
        if _SUBSTITUTION_PREFIX in name:
            raise InputError(f"Spark would substitute a variable in the name {name!r}. Rename it.")
        return enclose_text(name, "`")

    def _quote_value(self, value: str) -> str:
        escaped = value.replace("\\", "\\\\").replace("'", "\\'").replace(_SUBSTITUTION_PREFIX, "$\\u007B")
        return f"'{escaped}'"

    def format_float(self, value: float) -> str:
        return f"{value!r}D"

    def normalize_identifier(self, name: str) -> bytes:
        return name.lower().encode()

    def _raise_error(self, message: str, column: str) -> str:
        return f"raise_error({message} || {self.read_text(column)})"

    def has_text_type(self, column: str) -> str:
        return f"typeof({column}) NOT RLIKE '^(boolean|double|float|decimal.*|[a-z]*int)$'"

    def read_text(self, column: str) -> str:
        return f"CAST({column} AS STRING)"  # The result has the default collation, which is binary.

    def is_number_text(self, text: str) -> str:
        return f"{text} RLIKE '{NUMBER_PATTERN}'"

    def replace_nan(self, number: str) -> str:
        return f"nanvl({number}, NULL)"

    def read_number(self, column: str) -> str:
        from_text = self.cast_to_double(self.read_text(column))
        return f"CASE WHEN typeof({column}) = 'float' THEN {from_text} ELSE {self.cast_to_double(column)} END"

    def read_if_float(self, column: str) -> str:
        from_text = self.cast_to_double(self.read_text(column))
        return f"CASE WHEN typeof({column}) IN ('double', 'float') THEN {from_text} END"

    def read_duration(self, column: str) -> str:
        text = self.read_text(column)
        fields = ("DAY TO SECOND", "HOUR TO SECOND", "HOUR TO MINUTE")
        intervals = ", ".join(f"try_cast({text} AS INTERVAL {names})" for names in fields)
        return self.cast_to_double(f"CAST(coalesce({intervals}) AS DECIMAL(20, 6))")

    def read_seconds(self, column: str, zone_policy: ZonePolicy) -> str:
        """A TIMESTAMP is an instant. If zones are forbidden, it is read as the session's zone shows it."""
        text = self.read_text(column)
        arms = []
        if zone_policy != "forbidden":
            has_zone = f"typeof({column}) = 'timestamp' OR {text} RLIKE '{DATETIME_PATTERN}{ZONE_PATTERN}$'"
            arms.append(f"WHEN {has_zone} THEN unix_micros(CAST({column} AS TIMESTAMP))")
        if zone_policy != "required":
            # The pattern rejects what Spark would guess at, such as a year alone or text with an offset.
            is_valid = f"typeof({column}) <> 'string' OR {text} RLIKE '{DATETIME_PATTERN}$'"
            epoch = "TIMESTAMP_NTZ '1970-01-01 00:00:00'"
            local_time = f"CAST({column} AS TIMESTAMP_NTZ)"
            arms.append(f"WHEN {is_valid} THEN timestampdiff(MICROSECOND, {epoch}, {local_time})")
        return f"CASE {' '.join(arms)} END / 1e6"
