"""The tokens that mean a missing value, and their replacement by null."""

import math
from collections.abc import Collection, Iterable, Sequence

import polars as pl

from glasstree.errors import format_value_list
from glasstree.table.column_format import NUMERIC_MISSING_TOKENS
from glasstree.table.files.normalization import PADDING_CHARACTERS
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import RawTable
from glasstree.translation import translate


def replace_missing_tokens(strings: pl.Series, table: RawTable) -> tuple[pl.Series, list[str]]:
    """Strip the cells of a numeric or date column, and replace empty cells and missing tokens by null.

    Returns the result and the distinct tokens that were replaced, in order of appearance.
    """
    tokens = table.context.get_format(strings.name).missing_tokens
    if tokens is None and strings.str.contains("^[0-9].*[0-9]$").all():
        return strings, []
    strings = strings.str.strip_chars(PADDING_CHARACTERS)
    found_tokens = find_missing_tokens(strings.drop_nulls().unique(maintain_order=True).to_list(), tokens)
    return set_null(strings, strings.is_in(found_tokens)) if found_tokens else strings, found_tokens


def find_missing_tokens(texts: Iterable[str], tokens: Collection[str] | None) -> list[str]:
    """Return the stripped ``texts`` that mean a missing number or date. None means the default ``tokens``."""
    if tokens is None:
        return [text for text in texts if not text or text.lower() in NUMERIC_MISSING_TOKENS]
    return [text for text in texts if not text or text in tokens]


def replace_missing_codes(column: pl.Series, codes: Sequence[str]) -> pl.Series:
    """Replace NaN and ``codes`` by null. Numbers are compared by value, and other types as text."""
    if column.dtype.is_float() and math.isnan(column.sum()):  # The sum is the fastest way to rule out NaN.
        column = column.fill_nan(None)
    if not codes or column.dtype.is_nested() or column.dtype == pl.Binary:
        return column
    if not column.dtype.is_numeric():
        return set_null(column, column.cast(pl.String).str.strip_chars(PADDING_CHARACTERS).is_in(list(codes)))
    dtype = pl.Float32 if column.dtype == pl.Float32 else pl.Float64
    return set_null(column, column.cast(dtype).is_in(pl.Series(codes).cast(dtype, strict=False).implode()))


def set_null(column: pl.Series, mask: pl.Series) -> pl.Series:
    """Return ``column`` with null where ``mask`` is true. A null in ``mask`` counts as false."""
    return column.set(mask.fill_null(False), None) if mask.any() else column


def warn_missing_tokens(column_name: str, tokens: Iterable[str], table: RawTable) -> None:
    """Warn that the non-empty ``tokens`` were read as missing, unless an option listed them."""
    if (tokens := list(filter(None, tokens))) and table.context.get_format(
        column_name
    ).missing_tokens is None:
        hint = translate(
            "To set the missing-value tokens, use {option}.", option=format_option_hint("missing")
        )
        table.add_warning(
            column_name,
            "missing",
            translate("read {tokens} as missing. {hint}", tokens=format_value_list(tokens), hint=hint),
        )
