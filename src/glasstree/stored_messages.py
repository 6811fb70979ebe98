"""Messages that are written in English, stored, and translated each time that they are shown.

A model's findings and the service's alarms are read later, by several users in different languages. They are
translated by matching the finished text against the catalogue. The service works in English throughout, so
its errors are translated in the same way.
"""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from string import Formatter
from typing import NamedTuple

from glasstree.formatting import COUNTED_NOUN_CONTEXT, pluralize_noun
from glasstree.translation import ENGLISH, get_language, load_catalog, translate, use_language

STORED_CONTEXT = "stored"  # The gettext context of these messages.

# Longer text is mostly users' own, and the time to match it grows faster than its length.
_MAX_TEXT_LENGTH = 1000
_VALUE_PATTERN = r"(?:(?!\. [A-Z]).)+?"  # A value never extends into the next sentence.
_INTERVAL_PATTERN = re.compile(r"([+−]?[\d.]+%?) to ([+−]?[\d.]+%?)")
_SHORTENED_LIST_PATTERN = re.compile(r"(.+) and ([\d,]+) more")


class _Template(NamedTuple):
    pattern: re.Pattern[str]  # Matches the English message, with a named group for each placeholder.
    translation: str


def format_message(message: str, /, **values: object) -> str:
    """Return ``message``, a string literal, in English. ``translate_message`` recognizes the result."""
    return message.format_map(values)


def mark_stored_message(message: str, /) -> str:
    """Return ``message`` unchanged, but have ``translate_message`` recognize it in a library's text."""
    return message


def translate_message(text: str) -> str:
    """Translate each sentence of ``text`` that came from ``format_message``, and keep the others."""
    language = get_language()
    return text if language == ENGLISH or len(text) > _MAX_TEXT_LENGTH else _translate_text(text, language)


@lru_cache(maxsize=256)
def _translate_text(text: str, language: str) -> str:
    sentences = re.split(r"(?<=\.)\s+(?=[A-Z\d])", text)
    parts = []
    while sentences:
        # A message may have several sentences, so try the longest run first.
        for sentence_count in range(len(sentences), 0, -1):
            english = " ".join(sentences[:sentence_count])
            if (translation := _translate_phrase(english, language, is_value=False)) != english:
                break
        parts.append(translation)
        del sentences[:sentence_count]
    return " ".join(parts).replace("。 ", "。")


def _translate_phrase(text: str, language: str, is_value: bool = True) -> str:
    """Translate one message or one of its values. A value that matches nothing, such as a name, is kept."""
    for template in _load_templates(language):
        if match := template.pattern.fullmatch(text):
            values = {name: _translate_value(value, language) for name, value in match.groupdict().items()}
            return _fill_placeholders(template.translation, values)
    if match := _INTERVAL_PATTERN.fullmatch(text):
        return translate("{low} to {high}", low=match[1], high=match[2])
    if match := _SHORTENED_LIST_PATTERN.fullmatch(text):
        return translate(
            "{items} and {count} more", items=_translate_phrase(match[1], language), count=match[2]
        )
    first_item, separator, other_items = text.partition(", ")
    return (
        _translate_phrase(first_item, language) + separator + other_items if separator and is_value else text
    )


def _translate_value(value: str, language: str) -> str:
    return _translate_text(value, language) if value.endswith(".") else _translate_phrase(value, language)


def _fill_placeholders(message: str, values: Mapping[str, str]) -> str:
    """Ignore conversions and format specifications, which the values have already been through."""
    return "".join(
        literal + (values[name] if name else "") for literal, name, _, _ in Formatter().parse(message)
    )


@cache
def _load_templates(language: str) -> list[_Template]:
    """Return the templates of the stored messages and of counted nouns, the most specific first."""
    templates = []
    for (context, message), translation in load_catalog(language).items():
        if context == STORED_CONTEXT:
            templates.append(_Template(_compile_message(message), translation))
        elif context == COUNTED_NOUN_CONTEXT:
            with use_language(ENGLISH):
                nouns = f"{re.escape(message)}|{re.escape(pluralize_noun(2, message))}"
            templates.append(_Template(re.compile(rf"(?P<count>[\d,.]+) (?:{nouns})"), translation))
    return sorted(templates, key=lambda template: -len(template.pattern.pattern.replace(_VALUE_PATTERN, "")))


def _compile_message(message: str) -> re.Pattern[str]:
    pattern = ""
    for literal, name, _, _ in Formatter().parse(message):
        pattern += re.escape(literal)
        if name and f"(?P<{name}>" in pattern:
            pattern += f"(?P={name})"
        elif name:
            is_quoted_message = message.endswith(f": {{{name}}}")  # It may have several sentences.
            pattern += f"(?P<{name}>{'.+' if is_quoted_message else _VALUE_PATTERN})"
    return re.compile(pattern)
