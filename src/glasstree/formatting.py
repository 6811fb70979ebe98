"""Text formatting of numbers, percentages, plurals, lists and tables, shared by every view and message.

The numeric formatters return ``UNDEFINED`` for None and NaN. Views of large trees call them once per node,
mostly with repeated values, so the slower ones are cached.

``views/explorer/static/formatting.js`` ports the formatters that the explorer needs in the browser.
Change both together; a test compares their output.
"""

import math
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Protocol

from glasstree.translation import ENGLISH, get_language, translate, translate_in_context

UNDEFINED = "–"
# The gettext contexts of a noun by itself, and of a noun that follows a ``{count}``.
NOUN_CONTEXT = "noun"
COUNTED_NOUN_CONTEXT = "counted noun"

# From this magnitude on, float64 no longer holds every digit of the integer part.
_MIN_SCIENTIFIC_MAGNITUDE = 1e15
# Sums of fractional rows miss 0 or 1 by a rounding error, which must not print as 99.99999999999999%.
_FRACTION_TOLERANCE = 1e-12
_CACHE_SIZE = 2**12
_MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]|$~&!#@:]|<(?![ =])")

type NumberFormatter = Callable[[float | None], str]


class Interval(Protocol):
    """Any object with a lower and an upper bound, such as an estimate with its confidence interval."""

    @property
    def low(self) -> float | None: ...

    @property
    def high(self) -> float | None: ...


def format_count(count: float | None) -> str:
    """Format a count with thousands separators, and one decimal if it is fractional: ``1,234``, ``12.5``."""
    if count is None or math.isnan(count):
        return UNDEFINED
    if isinstance(count, int):
        return f"{count:,}"
    return f"{count:z,.1f}".removesuffix(".0")


@lru_cache(maxsize=_CACHE_SIZE)
def format_weight(weight: float | None) -> str:
    """Format a sum of row weights like a count, but with two significant digits below 1: ``0.034``."""
    if weight is not None and abs(weight) < 1:
        return format_number(weight, 2)
    return format_count(weight)


def format_number(value: float | None, significant_digits: int = 6, *, keep_zeros: bool = False) -> str:
    """Format a number with thousands separators: ``0.123457``, ``1,234.57``, ``206,652``.

    Parameters
    ----------
    value : float or None
        Scientific notation is used only for magnitudes below 1e-4 and from 1e15.
    significant_digits : int
        The integer part is never rounded, even if it has more digits than this.
    keep_zeros : bool
        Keep trailing zeros (``0.5000``), so that the numbers in a table column align.
    """
    if value is None or math.isnan(value):
        return UNDEFINED
    flags = "z#" if keep_zeros else "z"
    text = f"{float(value):{flags},.{significant_digits}g}"
    if "e+" in text and abs(value) < _MIN_SCIENTIFIC_MAGNITUDE:
        return f"{value:,.0f}"
    return text.removesuffix(".")


def format_amount(amount: float | None) -> str:
    """Format money, or a value in the target's unit, to four significant digits: ``12.35``, ``206,652``."""
    return format_number(amount, 4)


def format_exact_number(value: float) -> str:
    """Return the shortest text that parses back to exactly ``value``, without separators: ``1234.5``."""
    return repr(float(value)).removesuffix(".0")


def format_score_threshold(threshold: float) -> str:
    """Format a threshold on a probability exactly, or as ``above 1`` if no score can reach it."""
    return translate("above 1") if threshold > 1 else format_exact_number(threshold)


def format_metric(value: float | None, decimals: int = 3) -> str:
    """Format a unitless metric, such as ROC AUC, with a fixed number of decimals: ``0.850``."""
    if value is None or math.isnan(value):
        return UNDEFINED
    return f"{value:z.{decimals}f}"


def format_metric_difference(difference: float | None) -> str:
    """Format the difference of two metrics, always signed: ``+0.012``. The minus sign is U+2212."""
    if difference is None or math.isnan(difference):
        return UNDEFINED
    return f"{difference:+z.3f}".replace("-", "\N{MINUS SIGN}")


@lru_cache(maxsize=_CACHE_SIZE)
def format_percent(fraction: float | None) -> str:
    """Format a fraction as a percentage: ``0.13%``, ``3.4%``, ``73%``, ``99.96%``.

    Below 50% the result has two significant digits. From 50% it has as many decimals as are needed to show
    one digit of the distance from 100%. Only a fraction within 1e-12 of 0 or 1 prints as 0% or 100%.
    """
    if fraction is None or not math.isfinite(fraction):
        return UNDEFINED
    fraction = float(fraction)
    is_lower_half = fraction < 0.5
    distance = abs(fraction) if is_lower_half else abs(1 - fraction)
    if distance < _FRACTION_TOLERANCE:
        return "0%" if is_lower_half else "100%"
    # The exponent is taken after rounding to two digits, so that 0.0999 prints as 10%, not 10.0%.
    exponent = int(f"{100 * distance:.1e}".partition("e")[2])
    significant_digits = 2 if is_lower_half else 1
    decimals = max(0, significant_digits - 1 - exponent)
    return f"{100 * fraction:,.{decimals}f}%"


def format_percent_setting(fraction: float) -> str:
    """Format a chosen fraction, such as a recall target or an axis tick, as given: ``5%``, ``85.5%``.

    Use ``format_percent`` for a measured fraction.
    """
    return f"{format_number(100 * fraction, 12)}%"


def format_interval(interval: Interval, format_bound: NumberFormatter = format_metric) -> str:
    """Format ``interval.low`` and ``interval.high`` with ``format_bound``: ``0.812 to 0.874``."""
    if interval.low is None or math.isnan(interval.low):
        return UNDEFINED
    return translate("{low} to {high}", low=format_bound(interval.low), high=format_bound(interval.high))


def pluralize_noun(count: float, noun: str) -> str:
    """Return ``noun`` if ``count`` prints as 1, and otherwise its plural.

    The last word of ``noun`` is inflected. It must be a regular English noun, or "leaf". In another
    language the result is its translation.
    """
    if get_language() != ENGLISH:
        return translate_in_context(NOUN_CONTEXT, noun)
    if format_weight(count) == "1":
        return noun
    if noun.endswith("leaf"):
        return f"{noun[:-1]}ves"
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{noun}es"
    if noun.endswith("y") and not noun.endswith(("ay", "ey", "oy")):
        return f"{noun[:-1]}ies"
    return f"{noun}s"


def format_plural(count: float, noun: str) -> str:
    """Format a count or weight followed by its noun: ``1 row``, ``1,200 leaves``, ``2.5 weighted rows``.

    The translation of ``noun`` positions the count itself, because Chinese adds a measure word.
    """
    return _format_plural(count, noun, get_language())


@lru_cache(maxsize=_CACHE_SIZE)
def _format_plural(count: float, noun: str, language: str) -> str:
    if language != ENGLISH and (template := translate_in_context(COUNTED_NOUN_CONTEXT, noun)) != noun:
        return template.format(count=format_weight(count))
    return f"{format_weight(count)} {pluralize_noun(count, noun)}"


def mark_noun(noun: str, /) -> str:
    """Return ``noun`` unchanged, but have it extracted. Use it for a noun in a variable."""
    return noun


def format_list(items: Sequence[str], max_count: int) -> str:
    """Join the first ``max_count`` of ``items`` with commas, and count the rest: ``a, b and 3 more``."""
    text = ", ".join(items[:max_count])
    omitted_count = len(items) - max_count
    if omitted_count <= 0:
        return text
    return translate("{items} and {count} more", items=text, count=format_count(omitted_count))


def escape_control_characters(value: object) -> str:
    """Return ``str(value)`` with each unprintable character replaced by its Python escape sequence.

    The result is one line and cannot control a terminal. It is not escaped for HTML.
    """
    text = str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def escape_markdown(text: str) -> str:
    """Return ``text`` as one line in which no character is Markdown syntax."""
    return _MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", escape_control_characters(text))


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format rows of equal length as a text table: the first column left-aligned, the others right-aligned.

    Cells are escaped, and padded by their width in a terminal, where a CJK character takes two columns.
    """
    escaped_rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    column_widths = [max(map(_measure_terminal_width, column)) for column in zip(*escaped_rows, strict=True)]
    lines = []
    for row in escaped_rows:
        padded_cells = []
        for column_index, cell in enumerate(row):
            padding = " " * (column_widths[column_index] - _measure_terminal_width(cell))
            padded_cells.append(cell + padding if column_index == 0 else padding + cell)
        lines.append("  ".join(padded_cells))
    return "\n".join(lines)


def _measure_terminal_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # Imported here because its Unicode tables slow down start-up.

    return wcswidth(text)
