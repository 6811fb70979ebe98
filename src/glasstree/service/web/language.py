"""The language of a request."""

import re

from glasstree.service.web.parameters import HttpRequest
from glasstree.translation import ENGLISH, match_language

_LANGUAGE_RANGE_PATTERN = re.compile(r"\s*([\w-]+)\s*(?:;\s*q=([01](?:\.\d{0,3})?)\s*)?")


def get_request_language(request: HttpRequest) -> str:
    return select_language(request.headers.get("accept-language", ""))


def select_language(accept_language: str) -> str:
    """Return the supported language that an ``Accept-Language`` header ranks highest, or else English."""
    best_language, best_quality = ENGLISH, 0.0
    for language_range in accept_language.split(","):
        if match := _LANGUAGE_RANGE_PATTERN.fullmatch(language_range):
            language, quality = match_language(match[1]), float(match[2] or 1)
            if language is not None and quality > best_quality:
                best_language, best_quality = language, quality
    return best_language
