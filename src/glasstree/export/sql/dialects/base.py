"""What a query needs from a database: its identifiers, literals, conversions and limits.

The methods return SQL text. A ``column`` parameter is a quoted reference such as ``t."age"``. The export does
not know the column's SQL type, so an expression over it must be valid for every type that it may have.
"""

from collections.abc import Iterable, Sequence
from math import inf
from typing import ClassVar, Literal

from glasstree.errors import InputError
from glasstree.model.portable import ZonePolicy
from glasstree.table.schema import Level

# These patterns have no backslash, which each dialect would escape differently.
NUMBER_PATTERN = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$"
DATETIME_PATTERN = "^[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?)?"
ZONE_PATTERN = "(Z|[-+][0-9]{2}:[0-9]{2})"

type ConstantRow = Sequence[float | None]


class Dialect:
    """The base class of the dialects. Its defaults are the syntax that most of them share."""

    name: ClassVar[str]
    max_columns: ClassVar[int]
    max_case_leaves: ClassVar[float] = inf  # A larger tree is exported as a table of transitions.
    # How a query traverses that table: with a recursive CTE, or with higher-order functions over arrays.
    traversal: ClassVar[Literal["recursion", "arrays"]] = "recursion"
    max_recursion_depth: ClassVar[float] = inf
    # How to add doubles in a given order with ordinary rounding, as the model does.
    summation: ClassVar[Literal["aggregate", "window", "recursion"]] = "aggregate"
    # Appended to a subquery to stop the planner from inlining its expressions at each use.
    optimization_fence: ClassVar[str] = ""
    materialized_keyword: ClassVar[str] = "MATERIALIZED "
    # Joins the visits to a constant table. In SQLite and MySQL it makes the visits the outer loop.
    lookup_join: ClassVar[str] = "CROSS JOIN"
    row_id_expression: ClassVar[str] = "row_number() OVER ()"  # Increases from row to row.
    double_type: ClassVar[str] = "DOUBLE PRECISION"
    max_function: ClassVar[str] = "GREATEST"
    position_function: ClassVar[str] = "instr"
    has_nan: ClassVar[bool] = True
    has_text_times: ClassVar[bool] = True  # Whether a time column may hold text.
    accepts_seconds: ClassVar[bool] = False  # Whether a time column may hold a number of seconds.

    # Names and literals

    def quote_identifier(self, name: str) -> str:
        if not name:
            raise InputError(f"{self.name} cannot refer to an empty name. Name every table and column.")
        return self._quote_name(_check_no_nul(name))

    def quote_string(self, value: str) -> str:
        return self._quote_value(_check_no_nul(value))

    def _quote_name(self, name: str) -> str:
        return enclose_text(name, '"')

    def _quote_value(self, value: str) -> str:
        return enclose_text(value, "'")

    def format_float(self, value: float) -> str:
        """Return a literal that the database parses as exactly this float64."""
        text = repr(value)
        return text if "e" in text else f"{text}e0"  # A literal without an exponent is a DECIMAL.

    def format_labels(self, classes: Sequence[Level]) -> list[str]:
        """Return a literal for each label, all of one SQL type so that they can share a column."""
        label_types = set(map(type, classes))
        if label_types == {bool} or label_types == {int}:
            return [str(label).upper() for label in classes]
        if label_types <= {int, float}:
            return [self.cast_to_double(self.format_float(float(label))) for label in classes]
        return [self.quote_string(str(label)) for label in classes]

    def format_constant_table(self, rows: Iterable[ConstantRow], integer_count: int) -> str:
        """Return a query that yields ``rows``, each of ``integer_count`` integers followed by doubles."""
        row_texts: list[str] = []
        for row in rows:
            literals = [
                "NULL" if value is None else self.format_float(value) for value in row[integer_count:]
            ]
            if not row_texts:  # The first row determines the column types.
                literals = [self.cast_to_double(literal) for literal in literals]
            row_texts.append(f"\n  ({', '.join([*map(str, row[:integer_count]), *literals])})")
        return self._format_values(row_texts)

    def _format_values(self, row_texts: list[str]) -> str:
        return f"VALUES{','.join(row_texts)}"

    def normalize_identifier(self, name: str) -> bytes:
        """Return the key by which the database looks up a quoted name. Only ASCII letters lose their case."""
        return name.encode().lower()

    def check_distinct_names(self, names: Iterable[str]) -> None:
        """Raise an ``InputError`` if two different names would refer to the same column."""
        name_by_key: dict[bytes, str] = {}
        for name in names:
            first_name = name_by_key.setdefault(self.normalize_identifier(name), name)
            if first_name != name:
                raise InputError(
                    f"{self.name} cannot tell the columns {first_name!r} and {name!r} apart. "
                    "Rename one, and fit again."
                )

    def check_output_names(self, names: Iterable[str]) -> None:
        """Raise an ``InputError`` if the database would alter one of the result's column names."""

    # Errors

    def reject_value(self, column: str, expected: str, *, as_text: bool = False) -> str:
        """Return an expression that is NULL if the value is, and otherwise aborts the query."""
        message = self.quote_string(f"needs {expected}: {column} holds ")
        error = self._raise_error(message, column)
        return f"CASE WHEN {column} IS NOT NULL THEN {self.read_text(error) if as_text else error} END"

    def _raise_error(self, message: str, column: str) -> str:
        """Return an expression that aborts the query with the literal ``message`` and the column's value."""
        raise NotImplementedError

    # Text

    def has_text_type(self, column: str) -> str:
        """Return the SQL predicate that the value is neither numeric nor boolean."""
        raise NotImplementedError

    def read_text(self, column: str) -> str:
        return f'CAST({column} AS TEXT) COLLATE "C"'

    def make_binary(self, text: str) -> str:
        """Make an expression over ``read_text`` compare byte by byte, whatever the column's collation."""
        return text

    def contains_character(self, text: str, character: str) -> str:
        return f"{self.position_function}({text}, '{character}') > 0"

    def trim_leading(self, text: str, character: str) -> str:
        return f"trim(LEADING '{character}' FROM {text})"

    def trim_trailing(self, text: str, character: str) -> str:
        return f"trim(TRAILING '{character}' FROM {text})"

    def is_number_text(self, text: str) -> str:
        """Return the SQL predicate that all of ``text`` is a decimal number."""
        raise NotImplementedError

    # Numbers

    def cast_to_double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.double_type})"

    def replace_nan(self, number: str) -> str:
        """Replace NaN by NULL, because a database orders it above every number."""
        return f"NULLIF({number}, 'NaN')" if self.has_nan else number

    def read_number(self, column: str) -> str:
        """Read a numeric value as a double. A float32 becomes its shortest decimal, such as 0.3."""
        raise NotImplementedError

    def read_any_number(self, column: str) -> str:
        """Like ``read_number``, and perhaps slower, but also valid for a boolean or interval column."""
        text = self.read_text(column)
        return f"CASE {text} WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {self.cast_to_double(text)} END"

    def read_if_float(self, column: str) -> str:
        """Read the value if it has a floating-point type, and NULL otherwise."""
        raise NotImplementedError

    # Times

    def is_duration(self, column: str) -> str:
        """Return the SQL predicate that the value is an interval, a time of day, or text such as 13:45."""
        return self.has_text_type(column)

    def read_duration(self, column: str) -> str:
        """Read an interval or a time of day as seconds. Other text is NULL, or aborts the query."""
        raise NotImplementedError

    def read_seconds(self, column: str, zone_policy: ZonePolicy) -> str:
        """Read a date or timestamp as seconds since 1970. It is NULL if it violates ``zone_policy``."""
        raise NotImplementedError

    def extract_hour_of_day(self, seconds: str) -> str:
        """Return the hour from 0 to 23, or NULL if ``seconds`` is not finite."""
        hours = f"floor({seconds} / 3600)"
        return f"CASE WHEN abs({seconds}) < 1e19 THEN {hours} - 24 * floor({hours} / 24) END"


def enclose_text(text: str, quote_character: str) -> str:
    return quote_character + text.replace(quote_character, quote_character * 2) + quote_character


def select_by_zone(has_zone: str, zone_policy: ZonePolicy, seconds: str) -> str:
    """Return ``seconds`` if the SQL predicate ``has_zone`` satisfies ``zone_policy``, and NULL otherwise."""
    if zone_policy == "optional":
        return seconds
    return f"CASE WHEN {'' if zone_policy == 'required' else 'NOT '}({has_zone}) THEN {seconds} END"


def _check_no_nul(text: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Remove it, and fit again.")
    return text
