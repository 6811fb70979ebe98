"""Normalization of text, so that variants of a column name or category value compare equal."""

import unicodedata
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
import polars as pl

from glasstree.errors import InputError, format_value_list, make_unknown_name_error
from glasstree.table.category_matching import (
    ASCII_BY_TYPOGRAPHIC_CHARACTER,
    INVISIBLE_CHARACTERS,
    normalize_case,
    normalize_whitespace,
)

# A leading, trailing or doubled space, an invisible character, or any whitespace other than a space.
_IRREGULAR_WHITESPACE_PATTERN = rf"^ | $|  |[[\s\x1c-\x1f{INVISIBLE_CHARACTERS}]--[ ]]"
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))
_HANGUL_JAMO = range(0x1100, 0x1200)  # These compose with their neighbours, although they are not marks.

PADDING_CHARACTERS = " \t\r\n\xa0\u2009\u202f\u3000" + INVISIBLE_CHARACTERS


def compute_name_key(name: str) -> str:
    """Return ``normalize_case(name)`` without spaces, because headers are often wrapped or spaced out."""
    return normalize_case(name).replace(" ", "")


def get_variant_mask(values: pl.Series) -> pl.Series:
    """Return a mask of the distinct ``values`` that may need normalization or share a category key."""
    if _have_distinct_keys(values):
        return pl.repeat(False, len(values), eager=True)
    is_irregular = values.str.contains(_IRREGULAR_WHITESPACE_PATTERN)
    # ASCII and Latin-1 letters need no Unicode normalization, which is slow.
    is_latin = not values.str.contains(r"[^\x00-\x7fÀ-ÿ]").any()
    if not is_latin:
        is_irregular |= values.str.normalize("NFC") != values
    replacements = pl.Series(map(normalize_whitespace, values.filter(is_irregular)), dtype=pl.String)
    keys = values.clone().scatter(is_irregular.arg_true(), replacements)
    if not is_latin:
        keys = keys.str.normalize("NFKC").str.replace_many(ASCII_BY_TYPOGRAPHIC_CHARACTER)
    # Polars has no case folding. Lowercasing and then uppercasing merges everything that it would merge.
    return is_irregular | keys.str.to_lowercase().str.to_uppercase().str.strip_chars_end(".").is_duplicated()


def _have_distinct_keys(values: pl.Series) -> bool:
    """Return True if the distinct ``values`` are all normalized, and no two share a category key.

    False is inconclusive. This works on the bytes of all values at once, and consults Unicode's tables once
    per distinct character, which is about ten times faster than normalizing each value.
    """
    text = values.str.join("\n")
    data = original_data = text.cast(pl.Binary).item()
    other_characters = data.translate(None, _PRINTABLE_ASCII).decode()
    if other_characters.count("\n") >= len(values) or data[:1] == b" " or data[-1:] == b" ":
        return False
    code_points = np.frombuffer(other_characters.replace("\n", "").encode("utf-32-le"), "<u4")
    alphabet = list(map(chr, np.flatnonzero(np.bincount(code_points))))
    keys = list(map(_compute_character_key, alphabet))
    if not all(keys) or text.str.contains("  |\n | \n").any():
        return False
    if replacements := {old: new for old, new in zip(alphabet, keys, strict=True) if old != new}:
        data = text.str.replace_many(replacements).cast(pl.Binary).item()
    data = data.lower()
    if data == original_data and not (data.endswith(b".") or text.str.contains(".\n", literal=True).any()):
        return True
    key_lists = pl.Series([data], dtype=pl.Binary).cast(pl.String).str.split("\n")
    return bool(key_lists[0].str.strip_chars_end(".").n_unique() == len(values))


@cache
def _compute_character_key(character: str) -> str:
    """Return what ``character`` becomes in a category key, or "" if that depends on the text around it."""
    key = normalize_case(character)
    may_compose = any(
        unicodedata.category(part)[0] == "M" or ord(part) in _HANGUL_JAMO for part in character + key
    )
    return "" if may_compose or normalize_whitespace(character) != character else key


def resolve_names(
    requested_names: Sequence[str], available_names: Collection[str], description: str
) -> list[str]:
    """Return the match in ``available_names`` for each requested name: exact, or else by its name key.

    Raises InputError if a name has no match or several. ``description`` says what is being named in that
    message, such as ``"sheet"``.
    """
    exact_names = set(available_names)
    names_by_key: dict[str, list[str]] = {}
    if not exact_names.issuperset(requested_names):
        for name in available_names:
            names_by_key.setdefault(compute_name_key(name), []).append(name)
    resolved_names = []
    for name in requested_names:
        matches = [name] if name in exact_names else names_by_key.get(compute_name_key(name))
        if not matches:
            raise make_unknown_name_error(description, name, available_names)
        if len(matches) > 1:
            raise InputError(f"{name!r} could mean any of {format_value_list(matches)}. Give the exact name.")
        resolved_names.append(matches[0])
    return resolved_names
