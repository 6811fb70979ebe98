"""Estimate the width of text and wrap it, without loading a font."""

import re
import unicodedata
from functools import lru_cache

# Advance widths of the printable ASCII characters in DejaVu Sans, in hundredths of an em. It is the widest of
# the common sans-serif fonts, so text that fits by these widths fits in whichever font a viewer selects.
_REGULAR_WIDTHS = (
    "32 41 46 84 64 96 78 28 40 40 50 84 32 37 32 34 64 64 64 64 64 64 64 64 64 64 34 34 84 84 84 54 100 "
    "69 69 70 78 64 58 78 76 30 30 66 56 87 75 79 61 79 70 64 62 74 69 99 69 62 69 40 34 40 84 50 50 62 "
    "64 55 64 62 36 64 64 28 28 58 28 98 64 62 64 64 42 53 40 64 60 82 60 60 53 64 34 64 84 "
)
_BOLD_WIDTHS = (
    "35 46 53 84 70 101 88 31 46 46 53 84 38 42 38 37 70 70 70 70 70 70 70 70 70 70 40 40 84 84 84 59 100 "
    "78 77 74 84 69 69 83 84 38 38 78 64 100 84 86 74 86 78 73 69 82 78 111 78 73 73 46 37 46 84 50 50 68 "
    "72 60 72 68 44 72 72 35 35 67 35 105 72 69 72 72 50 60 48 72 66 93 65 66 59 72 37 72 84 "
)
_PRINTABLE_ASCII = [chr(code_point) for code_point in range(32, 127)]
_CHARACTER_WIDTHS = {
    is_bold: dict(zip(_PRINTABLE_ASCII, map(int, widths.split()), strict=True))
    for is_bold, widths in ((False, _REGULAR_WIDTHS), (True, _BOLD_WIDTHS))
}

# Upper estimates for other characters, in the same unit.
_EMOJI_WIDTH = 130
_CJK_WIDTH = 102
_MIDDLE_DOT_WIDTH = 45
_UPPERCASE_WIDTH = 110
_DEFAULT_WIDTH = 90

_CJK = r"\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef"
_CJK_OPENING_PUNCTUATION = r"\u3008\u300a\u300c\u300e\u3010\uff08"
_CJK_CLOSING_PUNCTUATION = r"\u3001\u3002\u3009\u300b\u300d\u300f\u3011\uff01\uff09\uff0c\uff1a\uff1b\uff1f"
_LINE_BREAK_PATTERN = re.compile(
    rf"""
    (?=[ ]) | (?<=[ _])
    | (?<=[^\W\d][-/.])(?=[^\W\d])  # After a hyphen, slash or dot between letters.
    | (?<=[a-z]{{2}})(?=[A-Z][a-z])  # Within camelCase.
    | (?:(?<=[{_CJK}]) | (?=[{_CJK}]))  # Beside a CJK character, except that punctuation stays attached.
      (?<![{_CJK_OPENING_PUNCTUATION}({{]) (?![{_CJK_CLOSING_PUNCTUATION},.:)}}])
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=2**16)
def measure_text_width(text: str, font_size: float, is_bold: bool = False) -> float:
    """Return an upper estimate of the width of ``text``, in the unit of ``font_size``."""
    ascii_widths = _CHARACTER_WIDTHS[is_bold]
    widths = [ascii_widths.get(character) or _estimate_width(character, is_bold) for character in text]
    return sum(widths) * font_size / 100


def is_wide_character(character: str) -> bool:
    """Return whether ``character`` is full-width, as CJK characters and emoji are."""
    return unicodedata.east_asian_width(character) in ("W", "F")


def is_symbol(character: str) -> bool:
    """Return whether ``character`` is in Unicode's "Symbol, other" category, which includes emoji."""
    return unicodedata.category(character) == "So"


def _estimate_width(character: str, is_bold: bool) -> int:
    """Estimate the width of a non-ASCII character. An accented letter is as wide as its base letter."""
    if unicodedata.combining(character):
        return 0
    if is_wide_character(character):
        return _EMOJI_WIDTH if is_symbol(character) else _CJK_WIDTH
    if character == "\N{MIDDLE DOT}":
        return _MIDDLE_DOT_WIDTH
    base_character = unicodedata.normalize("NFD", character)[0]
    fallback_width = _UPPERCASE_WIDTH if character.isupper() else _DEFAULT_WIDTH
    return _CHARACTER_WIDTHS[is_bold].get(base_character, fallback_width)


@lru_cache(maxsize=2**12)
def wrap_text(
    text: str,
    max_width: float,
    font_size: float,
    is_bold: bool = False,
    *,
    max_line_count: int | None = 12,
    max_word_width: float = 0,
) -> tuple[str, ...]:
    """Break ``text`` between words into lines no wider than ``max_width``.

    A wider word gets a line of its own, and is broken only if it also exceeds ``max_word_width``. Beyond
    ``max_line_count`` lines an ellipsis replaces the middle, since similar names often differ at the end.
    """
    if measure_text_width(text, font_size, is_bold) <= max_width:
        return (text,)
    lines = [""]
    line_width = 0.0
    for word in filter(None, _LINE_BREAK_PATTERN.split(text)):
        is_unbroken = measure_text_width(word, font_size, is_bold) <= max(max_width, max_word_width)
        for token in [word] if is_unbroken else word:
            token_width = measure_text_width(token, font_size, is_bold)
            if line_width + token_width > max_width and token != " " and lines[-1]:
                lines.append("")
                line_width = 0.0
            lines[-1] += token
            line_width += token_width
    if max_line_count is not None and len(lines) > max_line_count:
        lines[max_line_count - 3 : -2] = ["…"]
    return tuple(map(str.strip, lines))
