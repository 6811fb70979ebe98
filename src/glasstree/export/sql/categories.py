"""The expression that matches a value of any SQL type to a level, as ``Column.match_level`` does."""

import re
from collections.abc import Iterable

import numpy as np

from glasstree.export.sql.dialects import Dialect
from glasstree.export.sql.syntax import format_case, format_coalesce, format_conditional
from glasstree.model.portable import list_spellings
from glasstree.table.schema import Column, Level, parse_scalar

# From this magnitude on, a database may write a floating-point number in scientific notation.
_MIN_SCIENTIFIC_MAGNITUDE = 1e6
_BOOLEAN_TEXTS = {0: "false", 1: "true"}


def list_level_literals(column: Column, dialect: Dialect) -> list[str]:
    """Return the string literal that represents each level in the result of ``format_level_lookup``."""
    is_ambiguous = len(set(map(str, column.levels))) < len(column.levels)  # Such as 1 and "1".
    return [dialect.quote_string(repr(level) if is_ambiguous else str(level)) for level in column.levels]


def format_level_lookup(column: Column, reference: str, dialect: Dialect) -> str:
    """Return an expression whose value is one of ``list_level_literals``, or NULL if no level matches.

    Text matches a level or a spelling seen in training, whatever its padding and, unless that is ambiguous,
    its case. A number or boolean also matches its text form, in both directions.
    """
    lookup = _LevelLookup(column, reference, dialect)
    numbers = [number for number in map(_parse_number, column.code_by_spelling) if number is not None]
    has_text_type = dialect.has_text_type(reference)
    if numbers:
        exact_lookup = lookup.match_values(lookup.exact_text, list_spellings(column))
        text_lookup = format_coalesce(
            exact_lookup,
            lookup.match_variants(),
            lookup.match_number_text(numbers, is_text=True),
            lookup.match_zero_padded(numbers),
        )
        non_text_lookup = format_coalesce(
            lookup.match_floats(numbers), lookup.match_number_text(numbers, is_text=False)
        )
        return dialect.make_binary(format_conditional([(has_text_type, text_lookup)], non_text_lookup))
    if not column.levels:
        return lookup.exact_text

    # Nearly every value is a level as it stands, so that is tried first.
    arms = [(f"{lookup.exact_text} IN ({', '.join(lookup.level_literals)})", lookup.exact_text)]
    if column.has_only_text_levels and not column.missing_numbers:
        arms.append((f"NOT ({has_text_type})", dialect.reject_value(reference, "a category", as_text=True)))
    spellings = [text for text in column.format.level_by_spelling if text != text.strip(" ")]
    variant_lookup = format_coalesce(
        lookup.match_values(lookup.exact_text, spellings), lookup.match_variants()
    )
    return format_conditional(arms, variant_lookup)


class _LevelLookup:
    """Formats the ``CASE`` expressions that map one form of a column's value to a level's literal."""

    def __init__(self, column: Column, reference: str, dialect: Dialect) -> None:
        self._column = column
        self._reference = reference
        self._dialect = dialect
        self._text = dialect.read_text(reference)
        self.exact_text = dialect.make_binary(self._text)
        self.level_literals = list_level_literals(column, dialect)

    def match_values(self, operand: str, texts: Iterable[str]) -> str:
        return self._format_lookup(operand, ((self._dialect.quote_string(text), text) for text in texts))

    def match_variants(self) -> str:
        """Match text without the spaces around it, as a CHAR(n) column needs, and then in lower case."""
        column, dialect = self._column, self._dialect
        code_by_text = {
            text: code for text, code in list_spellings(column).items() if text == text.strip(" ")
        }
        codes_by_key: dict[str, set[int | None]] = {}
        for text, code in code_by_text.items():
            forms = (text.lower(), text.upper(), text.swapcase())
            codes_by_key.setdefault(text.lower(), set()).update([code, *map(column.match_level, forms)])
        keys = (
            {}
            if column.format.match_case
            else {key: None for key, codes in codes_by_key.items() if len(codes) == 1}
        )
        # Some databases change the case of ASCII letters only.
        other_texts = [text for text in code_by_text if text.encode().lower().decode() not in keys]
        return format_coalesce(
            self.match_values(dialect.make_binary(f"trim({self._text})"), other_texts),
            self.match_values(dialect.make_binary(f"lower(trim({self._text}))"), keys),
        )

    def match_number_text(self, numbers: list[float], is_text: bool) -> str:
        """Match the text of a number or boolean, whatever its case and its trailing decimal zeros."""
        dialect, text = self._dialect, f"trim({self._text})"
        has_exponent = dialect.contains_character(f"lower({text})", "e")
        is_decimal = f"{dialect.contains_character(text, '.')} AND NOT {has_exponent}"
        without_zeros = dialect.trim_trailing(dialect.trim_trailing(text, "0"), ".")
        normalized_text = format_conditional([(is_decimal, without_zeros)], f"lower({text})")
        pairs = (
            (dialect.quote_string(form), _make_variant(form) if is_text else number)
            for number in numbers
            for form in _list_normalized_texts(number)
        )
        return self._format_lookup(dialect.make_binary(normalized_text), pairs)

    def match_zero_padded(self, numbers: list[float]) -> str:
        """Match text such as 007 to the level 7."""
        dialect = self._dialect
        pairs = (
            (f"'{int(number)}'", f"00{int(number)}") for number in numbers if number > 0 and not number % 1
        )
        return self._format_lookup(
            dialect.make_binary(dialect.trim_leading(f"trim({self._text})", "0")), pairs
        )

    def match_floats(self, numbers: list[float]) -> str:
        """Match a floating-point value whose text may be in scientific notation."""
        dialect = self._dialect
        pairs = (
            (dialect.format_float(float(number)), float(number))
            for number in numbers
            if number % 1 or abs(number) >= _MIN_SCIENTIFIC_MAGNITUDE
        )
        return self._format_lookup(dialect.read_if_float(self._reference), pairs)

    def _format_lookup(self, operand: str, literal_value_pairs: Iterable[tuple[str, Level]]) -> str:
        """Return a CASE that maps each literal to the level that its value matches."""
        codes = {literal: self._column.match_level(value) for literal, value in literal_value_pairs}
        results = {literal: self.level_literals[code] for literal, code in codes.items() if code is not None}
        return format_case(operand, results)


def _parse_number(value: object) -> float | None:
    """Return the number or boolean that a level or spelling is or represents, if any."""
    scalar = parse_scalar(value) if isinstance(value, str) else value
    if isinstance(scalar, int | float):
        return scalar
    return int(scalar) if isinstance(scalar, str) and re.fullmatch("[0-9]{1,30}", scalar) else None


def _make_variant(text: str) -> str:
    """Return another way to write a number or boolean, which stands for all those that are not a level."""
    return text.title().swapcase() if text.isalpha() else text + ("0" if "." in text else ".00")


def _list_normalized_texts(number: float) -> list[str]:
    """Return how a database may write ``number``, in lower case and without trailing decimal zeros."""
    if number % 1:
        return [np.format_float_positional(number)]
    integer = int(number)
    return [str(integer), _BOOLEAN_TEXTS[integer]] if integer in _BOOLEAN_TEXTS else [str(integer)]
