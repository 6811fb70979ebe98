"""Parsing of formatted numbers: either decimal separator, thousands separators, currencies and percentages.

A number is called unformatted if ``float`` could parse it, apart from a decimal comma.
"""

import re
from collections.abc import Sequence
from itertools import chain

import polars as pl

from glasstree.formatting import format_exact_number
from glasstree.table.column_format import NUMERIC_MISSING_TOKENS, DecimalSeparator
from glasstree.table.files.missing_values import (
    find_missing_tokens,
    replace_missing_codes,
    replace_missing_tokens,
    set_null,
    warn_missing_tokens,
)
from glasstree.table.files.normalization import PADDING_CHARACTERS
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import RawTable, count_per_part
from glasstree.translation import translate

DECIMAL_SEPARATORS: tuple[DecimalSeparator, ...] = (".", ",")
CURRENCY_PATTERN = r"(?:US|HK|NT|[ACR])?\p{Sc}|USD|EUR|GBP|CHF|CNY|RMB|JPY|INR|元|円|zł|kr"

_SAMPLE_SIZE = 200

_UNFORMATTED_NUMBER_PATTERN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# These match cells that are joined by newlines, which is several times faster than matching each.
_FLOAT_CHARACTERS_PATTERN = re.compile(r"[-+.0-9eE\n]*+")
_PLAIN_INTEGERS_PATTERN = re.compile(r"\n*+-?[0-9][-0-9\n]*+")
_DIGIT_PATTERN = re.compile("[0-9]")
_FRACTION_PATTERN = re.compile(r"[0-9][.,][0-9]")
# Such as 1.234, whose point could also be a thousands separator.
_AMBIGUOUS_POINT_PATTERN = re.compile(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$")
_INTEGER_OR_AMBIGUOUS_PATTERN = f"^[-+]?[0-9]+$|{_AMBIGUOUS_POINT_PATTERN.pattern}"
# A cheap prefilter: a number has no comparison, and letters only in an exponent, infinity or currency.
_POSSIBLE_NUMBER_PATTERN = rf"^(?:[^A-Za-z<>=]|[eE]|(?i:inf|infinity)|{CURRENCY_PATTERN})*$"
_ASCII_BY_CHARACTER = dict(
    zip("０１２３４５６７８９．，＋－％−’\xa0\u2009\u202f", "0123456789.,+-%-'   ", strict=True)
)


def are_plain_integers(cells: Sequence[str]) -> bool:
    """Return whether ``cells`` are empty or digits with an optional minus sign, and not all are empty."""
    text = "\n".join(cells)
    return _PLAIN_INTEGERS_PATTERN.fullmatch(text) is not None and text.count("-") == f"\n{text}".count("\n-")


def are_unambiguous_floats(cells: Sequence[str]) -> bool:
    """Return whether ``cells`` are unformatted numbers or empty, and some "." must be a decimal point."""
    if not _FLOAT_CHARACTERS_PATTERN.fullmatch("\n".join(cells)):
        return False
    try:
        list(map(float, filter(None, cells)))
    except ValueError:
        return False
    return any("." in cell and not _AMBIGUOUS_POINT_PATTERN.match(cell) for cell in cells)


def get_number_mask(strings: pl.Series) -> pl.Series:
    """Return a mask of the ``strings`` that are numbers under either decimal separator."""
    mask = strings.str.contains(_POSSIBLE_NUMBER_PATTERN).fill_null(False)
    if not mask.any():
        return mask
    candidates = strings.filter(mask)
    is_number = parse_numbers(candidates, ".").is_not_null() | parse_numbers(candidates, ",").is_not_null()
    return mask.scatter(mask.arg_true(), is_number)


def parse_numbers(column: pl.Series, decimal_separator: DecimalSeparator) -> pl.Series:
    """Convert ``column`` to Float64, with null for a cell that is no number under ``decimal_separator``."""
    literals = _strip_number_formatting(column, decimal_separator) if column.dtype == pl.String else column
    return literals.cast(pl.Float64, strict=False)


def convert_numeric_column(column: pl.Series, table: RawTable, *, hint_suffix: str = "") -> pl.Series:
    """Convert a String ``column`` to Int64 if all its values are written as 64-bit integers, else Float64.

    Raises InputError for a cell that is neither a number nor a missing token, with ``hint_suffix``
    appended to the message's last sentence, and for mixed units or an ambiguous decimal separator.
    """
    if (plain_numbers := convert_unformatted_numbers(column, table)) is not None:
        return plain_numbers
    strings, missing_tokens = replace_missing_tokens(column, table)
    decimal_separator = _get_known_decimal_separator(column.name, table)
    if decimal_separator is None:
        decimal_separator = _infer_decimal_separator(strings, table)
        if strings.str.contains("[0-9][.,．，][0-9]").any():
            table.context.update_format(column.name, decimal_separator=decimal_separator)

    unformatted = _strip_number_formatting(strings, decimal_separator)
    numbers = unformatted.cast(pl.Float64, strict=False)
    if (is_invalid := numbers.is_null() & strings.is_not_null()).any():
        problem = translate("which is not a number")
        hint = translate(
            "Correct it, or list all missing-value tokens with {option}{hint_suffix}.",
            option=format_option_hint("missing"),
            hint_suffix=hint_suffix,
        )
        if get_number_mask(strings.filter(is_invalid).head(1)).item():
            problem += translate(
                " when the decimal separator is {decimal_separator!r}", decimal_separator=decimal_separator
            )
            hint = translate(
                "Use one decimal separator throughout, and see {option}.",
                option=format_option_hint("decimal"),
            )
        raise table.make_cell_error(strings, is_invalid, problem, hint)

    warn_missing_tokens(column.name, missing_tokens, table)
    if (is_formatted := unformatted != strings).any():
        _check_single_unit(strings, numbers, table)
        row_index = is_formatted.arg_true()[0]
        warn_formatted_number(column.name, strings[row_index], numbers[row_index], table)
    integers = unformatted.cast(pl.Int64, strict=False)
    is_integer_column = integers.null_count() == numbers.null_count() < len(numbers)
    return integers if is_integer_column else numbers


def convert_unformatted_numbers(column: pl.Series, table: RawTable) -> pl.Series | None:
    """The fast path of ``convert_numeric_column``, with the same result and warnings.

    Returns None unless every cell is an unformatted number or a missing token.
    """
    has_fractions = _FRACTION_PATTERN.search(" ".join(filter(None, column.head(_SAMPLE_SIZE).to_list())))
    integers = column.clear() if has_fractions else column.cast(pl.Int64, strict=False)
    if not has_fractions and integers.count() == column.count():
        return integers
    # The minimum is nearly free to compute, and rules out most other columns.
    min_cell = str(column.min()).replace(",", ".").lower()
    is_punctuation_token = min_cell < "0" and min_cell in ("", *NUMERIC_MISSING_TOKENS)
    if not (_UNFORMATTED_NUMBER_PATTERN.fullmatch(min_cell) or is_punctuation_token):
        return None

    decimal_separator: DecimalSeparator = "," if _contains_character(column, ",") else "."
    literals, numbers = _parse_unformatted_numbers(column, decimal_separator)
    missing_tokens: list[str] = []
    if numbers.count() < column.count():
        unparsed_values = column.filter(numbers.is_null()).drop_nulls().unique(maintain_order=True)
        texts = dict.fromkeys(text.strip(PADDING_CHARACTERS) for text in unparsed_values.to_list())
        missing_tokens = find_missing_tokens(texts, table.context.get_format(column.name).missing_tokens)
        if len(missing_tokens) < len(texts) or not numbers.count():
            return None
        literals = literals.filter(numbers.is_not_null())
    if integers.count() == numbers.count():
        warn_missing_tokens(column.name, missing_tokens, table)
        return integers

    known_separator = _get_known_decimal_separator(column.name, table)
    if known_separator not in (None, decimal_separator):
        return None
    if not _has_unambiguous_point(literals):
        if decimal_separator == "," or not literals.str.contains(_INTEGER_OR_AMBIGUOUS_PATTERN).all():
            return None
        is_ambiguous = column.str.contains(_AMBIGUOUS_POINT_PATTERN.pattern) & numbers.is_not_null()
        if not is_ambiguous.any() or (
            not known_separator and _resolve_ambiguous_separator(column, is_ambiguous, numbers, table) == ","
        ):
            return None
    if known_separator is None:
        table.context.update_format(column.name, decimal_separator=decimal_separator)
    warn_missing_tokens(column.name, missing_tokens, table)
    if decimal_separator == ",":
        literal = literals.filter(literals.str.contains(".", literal=True))[0]
        warn_formatted_number(column.name, literal.replace(".", ","), float(literal), table)
    return numbers


def _has_unambiguous_point(literals: pl.Series) -> bool:
    """Return whether one of the unformatted numbers has a "." that cannot be a thousands separator."""

    def is_unambiguous(sample: pl.Series) -> bool:
        return are_unambiguous_floats(list(filter(None, sample.to_list())))

    if is_unambiguous(literals.head()) or is_unambiguous(
        literals.gather_every(len(literals) // _SAMPLE_SIZE + 1)
    ):
        return True
    has_point = literals.str.contains(r"^[-+]?[0-9]+\.[0-9]+$")
    return (has_point & ~literals.str.contains(_AMBIGUOUS_POINT_PATTERN.pattern)).any()


def _parse_unformatted_numbers(
    strings: pl.Series, decimal_separator: DecimalSeparator
) -> tuple[pl.Series, pl.Series]:
    """Return ``strings`` with a decimal point, and as Float64 with null for any other text."""
    if decimal_separator == ",":
        if _contains_character(strings, "."):  # As a thousands separator, or in a missing token.
            strings = set_null(strings, strings.str.contains(".", literal=True))
        strings = strings.str.replace(",", ".", literal=True)
    return strings, replace_missing_codes(strings.cast(pl.Float64, strict=False), ())


def _contains_character(strings: pl.Series, character: str) -> bool:
    return character in strings.str.join("").item()


def _get_known_decimal_separator(name: str, table: RawTable) -> DecimalSeparator | None:
    """Return the separator that the file format, the ``decimal`` option or an earlier batch prescribes."""
    return "." if name in table.decimal_point_columns else table.context.get_format(name).decimal_separator


def warn_formatted_number(column_name: str, text: str, number: float, table: RawTable) -> None:
    message = translate("read {string!r} as {number}.", string=text, number=format_exact_number(number))
    if not (table.options.decimal or column_name in table.decimal_point_columns):
        message += translate(
            " To set the decimal separator, use {option}.", option=format_option_hint("decimal")
        )
    table.add_warning(column_name, "parsed", message)


def _strip_number_formatting(strings: pl.Series, decimal_separator: DecimalSeparator) -> pl.Series:
    """Rewrite each number as a float literal, such as ``($1,200.50)`` as ``-1200.50``; other text is null."""
    decimal, thousands = (r"\.", ",") if decimal_separator == "." else (",", r"\.")
    western_groups = rf"(?:[{thousands} '][0-9]{{3}})+"
    indian_groups = rf"(?:[{thousands}][0-9]{{2}})+[{thousands}][0-9]{{3}}"  # Lakhs and crores: 12,34,567.
    grouped_integer = rf"[1-9][0-9]{{0,2}}(?:{western_groups}|{indian_groups})"
    mantissa = rf"(?:(?:[0-9]+|{grouped_integer})(?:{decimal}[0-9]*)?|{decimal}[0-9]+)"
    number_pattern = rf"^[-+]?(?:{mantissa}(?: ?%|[eE][-+]?[0-9]+)?|(?i:inf|infinity))$"

    without_currency = (
        pl.first()
        .str.replace_many(_ASCII_BY_CHARACTER)
        .str.strip_chars(PADDING_CHARACTERS)
        .str.replace(rf"^([-+(]?)(?:{CURRENCY_PATTERN}) *| *(?:{CURRENCY_PATTERN})(\)?)$", "${1}${2}")
        .str.replace(r"^\(([0-9].*)\)$", "-${1}")  # Accounting notation puts negatives in parentheses.
    )
    without_groups = pl.first().str.replace_all(rf"[{thousands} ']", "")
    float_literal = without_groups.str.replace_many({decimal_separator: ".", "%": "e-2"})
    frame = strings.to_frame().select(without_currency)
    return frame.select(pl.when(pl.first().str.contains(number_pattern)).then(float_literal)).to_series()


def _infer_decimal_separator(strings: pl.Series, table: RawTable) -> DecimalSeparator:
    """Infer the separator from this column, the other columns, the training data, or the CSV delimiter.

    Raises InputError if it is still ambiguous.
    """
    parsed_with_point = parse_numbers(strings, ".")
    parsed_with_comma = parse_numbers(strings, ",")
    if parsed_with_point.null_count() != parsed_with_comma.null_count():
        return "." if parsed_with_point.null_count() < parsed_with_comma.null_count() else ","
    is_ambiguous = parsed_with_point != parsed_with_comma
    if not is_ambiguous.any():
        return "."
    return _resolve_ambiguous_separator(strings, is_ambiguous, parsed_with_point, table)


def _resolve_ambiguous_separator(
    strings: pl.Series, is_ambiguous: pl.Series, parsed_with_point: pl.Series, table: RawTable
) -> DecimalSeparator:
    """Return the separator of a column whose own values do not show it, or raise InputError."""
    detected = table.detected_decimal_separators
    if not detected:
        detected.update(_detect_decimal_separators(table))
    training_formats = table.context.training_formats
    training_separator = training_formats[strings.name].decimal_separator
    # A column that already differed from this one in training is no evidence of a new convention.
    other_separators = {
        separator
        for name, separator in detected.items()
        if separator
        and (separator == training_separator or separator != training_formats[name].decimal_separator)
    }
    if len(other_separators) == 1:
        return other_separators.pop()
    if training_separator:
        return training_separator

    ambiguous_values = strings.filter(is_ambiguous)
    # 950 beside 1.169 and 5.951, and never one or two decimals, suggests thousands separators.
    suggests_thousands = ambiguous_values.n_unique() > 3 and (~is_ambiguous & (parsed_with_point > 99)).any()
    has_commas = ambiguous_values.str.contains(",").any()
    if table.delimiter == "," if has_commas else table.delimiter != ";" and not suggests_thousands:
        return "."
    problem = translate("where the separator could be a decimal or a thousands separator")
    hints = " or ".join(format_option_hint("decimal", separator) for separator in DECIMAL_SEPARATORS)
    raise table.make_cell_error(
        strings, is_ambiguous, problem, translate("Set the decimal separator with {hints}.", hints=hints)
    )


def _detect_decimal_separators(table: RawTable) -> dict[str, DecimalSeparator | None]:
    """Return the separator under which a sample of each column parses, or None if both or neither do."""
    separators: dict[str, DecimalSeparator | None] = {}
    samples = {}
    for column in table.frame:
        if column.dtype == pl.String:
            cells = (column.drop_nulls() if column.has_nulls() else column).head(_SAMPLE_SIZE).to_list()
            samples[column.name] = list(filter(_DIGIT_PATTERN.search, set(cells)))
        elif column.dtype != pl.Int64:
            syntax = table.syntax_by_name.get(column.name)
            separators[column.name] = "," if syntax and syntax.decimal_comma_example else "."
    texts = pl.Series(chain.from_iterable(samples.values()), dtype=pl.String)
    failure_counts = (
        count_per_part(parse_numbers(texts, key).is_null(), samples.values()) for key in DECIMAL_SEPARATORS
    )
    for name, point_failure_count, comma_failure_count in zip(samples, *failure_counts, strict=True):
        is_undecided = bool(point_failure_count) == bool(comma_failure_count)
        separators[name] = None if is_undecided else "," if point_failure_count else "."
    return separators


def _check_single_unit(strings: pl.Series, numbers: pl.Series, table: RawTable) -> None:
    """Raise InputError if the column mixes currencies, or percentages with other nonzero numbers."""
    currencies = strings.str.extract(CURRENCY_PATTERN, 0)
    is_percentage = set_null(strings.str.contains("[%％]"), numbers == 0)
    for units in (currencies, is_percentage):
        non_null_units = units.drop_nulls()
        if non_null_units.n_unique() > 1:
            first_value = strings[units.is_not_null().arg_true()[0]]
            problem = translate("whose unit is not that of {first_value!r}", first_value=first_value)
            raise table.make_cell_error(
                strings, units != non_null_units[0], problem, translate("Convert it to one unit.")
            )
