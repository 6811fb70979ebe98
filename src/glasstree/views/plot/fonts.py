"""Find installed fonts that cover the characters of a Matplotlib figure."""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib as mpl
from matplotlib import ft2font
from matplotlib.font_manager import FontEntry, findfont, findSystemFonts, fontManager, weight_dict

from glasstree.errors import InputError
from glasstree.views.plot.text_metrics import is_symbol, is_wide_character

_DEFAULT_FONT_FAMILY = "DejaVu Sans"  # Bundled with Matplotlib.
_REGULAR_WEIGHT = 400
_BOLD_WEIGHT = 700

# The same Han character has a different shape in each region, so coverage alone does not select a font.
_FAMILIES_BY_REGION = {
    "SC": (
        "Noto Sans CJK SC",
        "Noto Sans SC",
        "Source Han Sans SC",
        "PingFang SC",
        "Microsoft YaHei",
        "Hiragino Sans GB",
    ),
    "TC": ("Noto Sans CJK TC", "Noto Sans TC", "Source Han Sans TC", "PingFang TC", "Microsoft JhengHei"),
    "JP": ("Noto Sans CJK JP", "Noto Sans JP", "Source Han Sans", "Hiragino Sans", "Yu Gothic"),
    "KR": ("Noto Sans CJK KR", "Noto Sans KR", "Source Han Sans K", "Apple SD Gothic Neo", "Malgun Gothic"),
}
_KANA_PATTERN = re.compile(r"[\u3041-\u30fa]")
_HANGUL_PATTERN = re.compile(r"[\uac00-\ud7a3]")
_HAN_PATTERN = re.compile(r"[\u4e00-\u9fff]")

# Raised for a font that is unreadable, or has only bitmaps.
_FONT_ERRORS = (OSError, RuntimeError, NotImplementedError)


def find_font_families(text: str) -> list[str]:
    """Return font families that together have a glyph for each character of ``text``, in fallback order.

    Raise ``InputError``, naming a font to install, if no installed font covers some character.
    """
    families = [_DEFAULT_FONT_FAMILY]
    uncovered = _find_uncovered_characters(ft2font.FT2Font(findfont(_DEFAULT_FONT_FAMILY)), set(text))
    if not uncovered:
        return families
    region = _detect_region(text)
    for font in sorted(_list_system_fonts(), key=lambda font: _rank_font(font, region)):
        with suppress(*_FONT_ERRORS):
            face = ft2font.FT2Font(font.fname, face_index=font.index)
            if (still_uncovered := _find_uncovered_characters(face, uncovered)) != uncovered:
                _register_missing_weights(font)
                families.append(font.name)
                uncovered = still_uncovered
        if not uncovered:
            return families
    character = min(uncovered)
    font_name, package_name = _suggest_font(character)
    raise InputError(
        f"No installed font has a glyph for {character!r}. Install {font_name} (on Debian and Ubuntu, the "
        f"package {package_name}), or write an SVG file, whose text the viewer renders."
    )


def _detect_region(text: str) -> str:
    """Return the key of ``_FAMILIES_BY_REGION`` that suits ``text``; by default Simplified Chinese."""
    if _KANA_PATTERN.search(text):
        return "JP"
    if _HANGUL_PATTERN.search(text):
        return "KR"
    han_text = "".join(_HAN_PATTERN.findall(text))
    is_traditional = len(han_text.encode("big5", "ignore")) > len(han_text.encode("gb2312", "ignore"))
    return "TC" if is_traditional else "SC"


def _rank_font(font: FontEntry, region: str) -> tuple[int | str, ...]:
    """Return a sort key that puts the fonts of ``region`` first, and then regular sans-serif fonts."""
    preferred_families = _FAMILIES_BY_REGION[region]
    return (
        preferred_families.index(font.name) if font.name in preferred_families else len(preferred_families),
        font.name.rpartition(" ")[2] in _FAMILIES_BY_REGION.keys() - {region},
        "Sans" not in font.name,
        "Mono" in font.name,
        font.style != "normal",
        abs(_get_weight(font) - _REGULAR_WEIGHT),
        font.name,
    )


def _get_weight(font: FontEntry) -> int:
    return weight_dict[font.weight] if isinstance(font.weight, str) else font.weight


def _register_missing_weights(font: FontEntry) -> None:
    """Let ``font`` stand in for a regular or bold face that its family lacks.

    Matplotlib makes the same substitution, but logs a warning for every font size.
    """
    weights = {_get_weight(entry) for entry in fontManager.ttflist if entry.name == font.name}
    fontManager.ttflist += [
        replace(font, weight=weight) for weight in {_REGULAR_WEIGHT, _BOLD_WEIGHT} - weights
    ]


def _suggest_font(character: str) -> tuple[str, str]:
    """Return the name of a font that is likely to cover ``character``, and its Debian package."""
    if is_symbol(character):
        return "Symbola", "fonts-symbola"
    if is_wide_character(character):
        return "Noto Sans CJK", "fonts-noto-cjk"
    return "Noto Sans", "fonts-noto-core"


def _find_uncovered_characters(face: ft2font.FT2Font, characters: set[str]) -> set[str]:
    # The Last Resort font maps every character to a placeholder glyph.
    if "LastResort" in face.family_name.replace(" ", ""):
        return characters
    return {character for character in characters if not face.get_char_index(ord(character))}


def _list_system_fonts() -> list[FontEntry]:
    """Return each face that is installed or that the user registered, but not Matplotlib's math fonts."""
    _register_new_fonts()
    return [font for font in fontManager.ttflist if not Path(font.fname).is_relative_to(mpl.get_data_path())]


@cache
def _register_new_fonts() -> None:
    """Register the fonts that were installed after Matplotlib wrote its font cache."""
    for path in sorted(set(findSystemFonts()) - {font.fname for font in fontManager.ttflist}):
        with suppress(*_FONT_ERRORS):
            fontManager.addfont(path)
