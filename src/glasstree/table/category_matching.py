"""Match a text to the category level that it is a variant of. Files, frames and records share this rule."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import cast

from glasstree.table.column_format import MISSING_PUNCTUATION, MISSING_TOKENS, ColumnFormat

# Fixed-width exports pad with NUL, and concatenating two files leaves a byte-order mark in the middle.
INVISIBLE_CHARACTERS = "\0\ufeff\u200b"
_DELETE_INVISIBLE_TABLE = dict.fromkeys(map(ord, INVISIBLE_CHARACTERS))
# Word processors and spreadsheets substitute these for ASCII punctuation during typing.
ASCII_BY_TYPOGRAPHIC_CHARACTER = {"‘": "'", "’": "'", "“": '"', "”": '"', "‐": "-", "–": "-", "—": "-"}
_LEVEL_SEPARATOR = "\x01"  # Normalization neither changes it nor combines it with another character.
_POSSIBLE_NUMBER_PATTERN = re.compile(rf"{_LEVEL_SEPARATOR}[\W\d_]")  # A level that starts with no letter.
_ASCII_PUNCTUATION_TABLE = str.maketrans(ASCII_BY_TYPOGRAPHIC_CHARACTER)


def normalize_whitespace(text: str) -> str:
    """Strip ``text``, collapse whitespace to single spaces, drop invisible characters and apply NFC."""
    if text.isascii() and "\0" not in text:  # The common case needs no Unicode tables.
        return " ".join(text.split())
    return unicodedata.normalize("NFC", " ".join(text.translate(_DELETE_INVISIBLE_TABLE).split()))


def normalize_case(text: str) -> str:
    """Normalize whitespace, character width (NFKC) and typographic punctuation, and then case-fold."""
    if text.isascii():
        return normalize_whitespace(text).lower()
    compatible_text = unicodedata.normalize("NFKC", normalize_whitespace(text))
    return compatible_text.translate(_ASCII_PUNCTUATION_TABLE).casefold()


def compute_category_key(value: str) -> str:
    """Return ``normalize_case(value)`` without the trailing period that some files append to a label."""
    key = normalize_case(value)
    return key.removesuffix(".") or key


def parse_decimal(text: str) -> Decimal | None:
    """Return a key that equates numeric codes, since spreadsheets save 007 as 7 and pandas saves 7 as 7.0."""
    if text[:1].isalpha():  # Faster than the exception.
        return None
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


def format_level_text(level: object) -> str:
    """Return a string that ``Column.get_level_code`` matches to ``level``, so never with an exponent."""
    return format(Decimal(repr(level)), "f") if isinstance(level, float) else str(level)


class LevelMatcher:
    """Finds the level that differs from a text only in whitespace, in case, or in how a number is written.

    A comparison under which several levels are equal, such as case for AA and aa, matches none of them.
    """

    def __init__(self, levels: Sequence[object], column_format: ColumnFormat) -> None:
        self._texts = texts = list(map(format_level_text, levels))
        self._code_by_key = _build_code_lookup(texts, compute_category_key)
        self._code_by_number = _build_code_lookup(texts, parse_decimal)
        self._match_case = column_format.match_case
        tokens = column_format.missing_tokens
        default_tokens = MISSING_TOKENS | MISSING_PUNCTUATION
        self._missing_tokens = {*(default_tokens if tokens is None else tokens), *column_format.missing_codes}

    @cached_property
    def _code_by_text(self) -> dict[Hashable, int | None]:
        return _build_code_lookup(self._texts, normalize_whitespace)

    def is_missing_token(self, text: str) -> bool:
        normalized = normalize_whitespace(text)
        return not normalized or normalized in self._missing_tokens

    def match_text(self, text: str) -> int | None:
        """Return the index of the level that ``text`` is a variant of, or None."""
        key = compute_category_key(text)
        if key not in self._code_by_key and not self._code_by_number:
            return None
        normalized = normalize_whitespace(text)
        code = self._code_by_text.get(normalized)
        # A missing token uses only the strictest comparison, so that NA does not match the level Na.
        if code is not None or normalized in self._missing_tokens:
            return code
        code = None if self._match_case else self._code_by_key.get(key)
        return self._code_by_number.get(parse_decimal(text)) if code is None else code


def may_have_variants(levels: Sequence[object]) -> bool:
    """Return False if no two ``levels`` are equal under any comparison of ``LevelMatcher``.

    True is inconclusive. Normalizing all levels as one text is several times faster than each on its own.
    """
    if set(map(type, levels)) != {str}:
        return True
    text = _LEVEL_SEPARATOR.join(("", *cast("Sequence[str]", levels)))
    if _POSSIBLE_NUMBER_PATTERN.search(text) or text.count(_LEVEL_SEPARATOR) != len(levels):
        return True
    keys = normalize_case(text).replace(" ", "").replace(".", "").split(_LEVEL_SEPARATOR)
    return len(set(keys[1:])) < len(levels)


def find_variants(texts: Sequence[str], level_texts: Sequence[str]) -> list[bool]:
    """Return whether each of ``texts`` equals some level under one of the comparisons of ``LevelMatcher``."""
    keys = set(map(compute_category_key, level_texts))
    numbers = set(map(parse_decimal, level_texts)) - {None}
    return [
        compute_category_key(text) in keys or (bool(numbers) and parse_decimal(text) in numbers)
        for text in texts
    ]


def _build_code_lookup(
    texts: list[str], compute_key: Callable[[str], Hashable]
) -> dict[Hashable, int | None]:
    """Return each text's index by its key, or None for a key that several share. The key None is omitted."""
    keys = list(map(compute_key, texts))
    key_counts = Counter(keys)
    return {key: code if key_counts[key] == 1 else None for code, key in enumerate(keys) if key is not None}
