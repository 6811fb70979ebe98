"""Normalization of categorical columns, so that each category has exactly one string."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from glasstree.errors import format_value_list
from glasstree.formatting import format_count
from glasstree.table.category_matching import compute_category_key, format_level_text, normalize_whitespace
from glasstree.table.column_format import MISSING_PUNCTUATION, MISSING_TOKENS
from glasstree.table.files.missing_values import set_null, warn_missing_tokens
from glasstree.table.files.normalization import get_variant_mask
from glasstree.table.files.options import format_column_missing_hint, format_option_hint
from glasstree.table.files.raw_table import RawTable
from glasstree.table.schema import Column
from glasstree.translation import translate

# In a column that has one of these, "-" is a negative test result and not a missing value.
_POSITIVE_SIGNS = ("+", "++")
_ALL_DEFAULT_TOKENS = MISSING_TOKENS | MISSING_PUNCTUATION | {""}
# Beside abbreviations such as EU and APAC, "NA" is one of them: North America, or Namibia.
_ABBREVIATION_PATTERN = "^[A-Z]{2,5}$"
_BOOLEAN_WORDS = frozenset(("yes", "no", "true", "false", "ok", "ja", "si"))
_FLAG_PAIRS = ({"y", "n"}, {"t", "f"}, {"m", "f"})
# One letter, or only repeated letters, as in the genotypes Aa and AaBb and the rating Aaa.
_LETTER_CODE_PATTERN = re.compile(r"[a-z]|(?:([a-z])\1+)+")
# Up to this many distinct values, a Python loop over all of them is faster than a Polars prefilter.
_MAX_VALUES_WITHOUT_PREFILTER = 100
_MAX_EXAMPLES = 3
_MAX_EXAMPLE_LENGTH = 40


def normalize_categories(column: pl.Series, table: RawTable) -> pl.Series:
    """Replace missing tokens by null, and merge the variants of each category into the most frequent one.

    Variants differ in whitespace or, unless ``match_case`` is set, share a ``compute_category_key``.
    Short codes such as Aa and aa are not variants.
    """
    column_format = table.context.get_format(column.name)
    [distinct_values] = table.find_distinct_values(column)
    values = distinct_values
    if len(values) > _MAX_VALUES_WITHOUT_PREFILTER:
        tokens = [*_get_missing_tokens(column.name, (), table), *_POSITIVE_SIGNS]
        values = values.filter(get_variant_mask(values) | values.is_in(tokens))
    spellings = sorted(values.to_list())
    if (
        column_format.missing_tokens is None
        and not column_format.level_by_spelling
        and _are_canonical(spellings)
    ):
        return column
    normalized_by_value = {value: normalize_whitespace(value) for value in spellings}
    categories = set(normalized_by_value.values())
    missing_tokens = _get_missing_tokens(column.name, categories, table)
    if (
        "NA" in categories
        and column_format.missing_tokens is None
        and _has_only_abbreviations(distinct_values)
    ):
        missing_tokens.remove("NA")
        hint = translate(
            "If it means a missing value, use {name}.", name=format_column_missing_hint(column.name, "NA")
        )
        table.add_warning(
            column.name,
            "kept",
            translate("kept 'NA' as an abbreviation, like the other values. {hint}", hint=hint),
        )

    found_tokens = sorted(missing_tokens & categories)
    canonical_by_variant: dict[str, str | None] = dict.fromkeys(found_tokens)
    if not column_format.match_case:
        canonical_by_variant |= _find_variant_merges(
            column, categories - missing_tokens, normalized_by_value, table
        )
    if changes := _format_replacements(normalized_by_value):
        table.add_warning(
            column.name,
            "spaces",
            translate("normalized whitespace and accents, reading {changes}.", changes=changes),
        )
    warn_missing_tokens(column.name, found_tokens, table)
    level_by_spelling = {
        value: level
        for value, normalized in normalized_by_value.items()
        if (level := canonical_by_variant.get(normalized, normalized)) != value
    }
    if level_by_spelling != column_format.level_by_spelling:
        table.context.update_format(column.name, level_by_spelling=level_by_spelling)
    return _replace_values(column, level_by_spelling)


def match_levels(column: pl.Series, expected_column: Column, table: RawTable) -> pl.Series:
    """Replace each value by the level of ``expected_column`` that it is a variant of.

    A value that matches no level becomes null if it is a missing token, and is otherwise kept with a
    warning. A value that equals a level is never missing.
    """
    context = table.context
    values = table.find_distinct_values(column)[0].to_list()
    unmatched_values = [value for value in values if expected_column.get_level_code(value) is None]
    if not unmatched_values:
        return column
    levels = [format_level_text(level) for level in expected_column.levels]
    missing_tokens = _get_missing_tokens(column.name, {*map(normalize_whitespace, values), *levels}, table)
    spellings = context.training_formats[column.name].level_by_spelling
    column_format = replace(context.get_format(column.name), level_by_spelling=spellings)
    matched_column = replace(expected_column, format=column_format)
    replacements: dict[str, str | None] = {}
    for value in unmatched_values:
        if (code := matched_column.match_level(value)) is not None:
            replacements[value] = levels[code]
        else:
            normalized = normalize_whitespace(value)
            replacements[value] = None if normalized in missing_tokens else normalized

    if changes := _format_replacements(replacements):
        table.add_warning(column.name, "merged", translate("read {changes}.", changes=changes))
    tokens = (normalize_whitespace(value) for value, level in replacements.items() if level is None)
    warn_missing_tokens(column.name, tokens, table)
    results = filter(None, dict.fromkeys(replacements.values()))
    if unseen_values := [text for text in results if expected_column.get_level_code(text) is None]:
        examples = format_value_list((text[:_MAX_EXAMPLE_LENGTH] for text in unseen_values), _MAX_EXAMPLES)
        message = translate(
            "the model has never seen {examples}, or omits them because it routes them as missing.",
            examples=examples,
        )
        table.add_warning(column.name, "unseen", message)
    return _replace_values(column, replacements)


def _are_canonical(values: list[str]) -> bool:
    """Return whether ``values`` are normalized, and none is another's variant or a default missing token."""
    return (
        _ALL_DEFAULT_TOKENS.isdisjoint(values)
        and list(map(normalize_whitespace, values)) == values
        and len(set(map(compute_category_key, values))) == len(values)
    )


def _has_only_abbreviations(distinct_values: pl.Series) -> bool:
    """Return whether there are values other than missing tokens, and all are like EU or APAC."""
    values = distinct_values.str.strip_chars()
    values = values.filter(~values.is_in(["", *MISSING_TOKENS, *MISSING_PUNCTUATION]))
    is_boolean = values.str.to_lowercase().is_in(list(_BOOLEAN_WORDS)).all()
    return not is_boolean and values.str.contains(_ABBREVIATION_PATTERN).all()


def _find_variant_merges(
    column: pl.Series, categories: set[str], category_by_value: dict[str, str], table: RawTable
) -> dict[str, str]:
    """Map each variant of a category to the most frequent one. A tie goes to the one that sorts first."""
    variants_by_key: dict[str, list[str]] = {}
    for category in sorted(categories):
        variants_by_key.setdefault(compute_category_key(category), []).append(category)
    if len(variants_by_key) == len(categories):
        return {}
    row_counts = Counter[str]()
    cells = column.filter(column.is_in(list(category_by_value))).alias("value")
    for value, row_count in cells.value_counts().iter_rows():
        row_counts[category_by_value[value]] += row_count
    is_flag_column = variants_by_key.keys() in _FLAG_PAIRS
    merges = {}
    for variants in variants_by_key.values():
        if len(variants) > 1 and (is_flag_column or not _is_case_significant(variants)):
            canonical = max(variants, key=row_counts.__getitem__)
            merges.update({variant: canonical for variant in variants if variant != canonical})
        elif len(variants) > 1:
            table.add_warning(
                column.name,
                "kept",
                translate("kept the codes {variants} apart.", variants=format_value_list(variants)),
            )
    if merges:
        hint = translate("To keep them apart, use {option}.", option=format_option_hint("match_case", True))
        table.add_warning(
            column.name,
            "merged",
            translate("read {merges}. {hint}", merges=_format_replacements(merges), hint=hint),
        )
    return merges


def _is_case_significant(variants: list[str]) -> bool:
    """Return whether ``variants`` are codes such as Aa and aa, Co and CO, or mPa and MPa."""
    spellings = {"".join(filter(str.isalpha, variant)) for variant in variants}
    letters = min(spellings).lower()
    if len({unicodedata.normalize("NFKC", text) for text in spellings}) == 1 or letters in _BOOLEAN_WORDS:
        return False
    mixed_case_spellings = [text for text in spellings if not (text.isupper() or text.islower())]
    return _LETTER_CODE_PATTERN.fullmatch(letters) is not None or any(
        len(text) == 2 or (len(text) == 3 and not text.istitle()) for text in mixed_case_spellings
    )


def _get_missing_tokens(column_name: str, values: Collection[str], table: RawTable) -> set[str]:
    """Return the strings that mean a missing value in a categorical column with these ``values``."""
    if (tokens := table.context.get_format(column_name).missing_tokens) is not None:
        return {"", *tokens}
    if table.has_declared_types:
        return set()
    has_positive_sign = any(map(values.__contains__, _POSITIVE_SIGNS))
    return {"", *MISSING_TOKENS, *(() if has_positive_sign else MISSING_PUNCTUATION)}


def _replace_values(column: pl.Series, replacements: dict[str, str | None]) -> pl.Series:
    if not replacements:
        return column
    if not any(replacements.values()):
        return set_null(column, column.is_in(list(replacements)))
    return column.replace(list(replacements), pl.Series(replacements.values(), dtype=pl.String))


def _format_replacements(replacements: Mapping[str, str | None]) -> str:
    """Format the first few changes: ``'rome' as 'Rome', ...``. A space after a delimiter is not reported."""
    changes = [(old, new) for old, new in replacements.items() if new and new != old.lstrip(" ")]
    length = _MAX_EXAMPLE_LENGTH
    text = ", ".join(
        translate("{old!r} as {new!r}", old=old[:length], new=new[:length])
        for old, new in changes[:_MAX_EXAMPLES]
    )
    omitted_count = len(changes) - _MAX_EXAMPLES
    return (
        translate("{text} and {omitted_count} more", text=text, omitted_count=format_count(omitted_count))
        if omitted_count > 0
        else text
    )
