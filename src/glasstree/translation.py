"""The current language, and the lookup of messages in its gettext catalogue.

English is the source language: a message is its own key, and has ``{named}`` placeholders. The catalogues in
``locale/`` are read in their source format, so there is no compiled file to keep up to date.
``python -m tests.catalog`` adds new messages to them; see ``docs/languages.md``.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps

ENGLISH = "en"
# Each language's BCP 47 tag, for the ``lang`` attribute of a page.
LANGUAGE_TAGS = {ENGLISH: "en", "zh": "zh-Hans"}
SCRIPT_CONTEXT = "script"  # The gettext context of the messages in JavaScript files.

_current_language = ContextVar("language", default=ENGLISH)


def get_language() -> str:
    """Return the language of the current thread or task: a key of ``LANGUAGE_TAGS``."""
    return _current_language.get()


def get_language_tag() -> str:
    return LANGUAGE_TAGS[get_language()]


def match_language(tag: str) -> str | None:
    """Return the language of a tag or locale name, such as ``zh-CN`` or ``en_US``; None if unsupported."""
    language = tag.strip().lower().replace("_", "-").partition("-")[0]
    return language if language in LANGUAGE_TAGS else None


@contextmanager
def use_language(language: str | None) -> Iterator[None]:
    """Write text in ``language``, ``"en"`` or ``"zh"``, within the block. None keeps the current language."""
    matched_language = get_language() if language is None else match_language(str(language))
    if matched_language is None:
        from glasstree.errors import make_unknown_name_error  # That module imports this one.

        raise make_unknown_name_error("language", language, LANGUAGE_TAGS)
    token = _current_language.set(matched_language)
    try:
        yield
    finally:
        _current_language.reset(token)


def apply_language_argument[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function to run in the language that its keyword-only ``language`` parameter names."""

    @wraps(function)
    def call_in_language(*args: P.args, **kwargs: P.kwargs) -> R:
        with use_language(kwargs.get("language")):  # type: ignore[arg-type]
            return function(*args, **kwargs)

    return call_in_language


def translate(message: str, /, **values: object) -> str:
    """Return ``message`` in the current language, with ``values`` in its placeholders.

    ``message`` must be a string literal, or come from ``mark_message``, so that it can be extracted.
    Without ``values`` the placeholders are kept, for a script to fill in.
    """
    language = _current_language.get()
    if language != ENGLISH:
        message = load_catalog(language).get((None, message), message)
    return message.format_map(values) if values else message


def translate_in_context(context: str, message: str, /) -> str:
    """Translate a ``message`` that has several meanings. ``context`` is gettext's ``msgctxt``."""
    language = _current_language.get()
    return message if language == ENGLISH else load_catalog(language).get((context, message), message)


def mark_message(message: str, /) -> str:
    """Return ``message`` unchanged, but have it extracted. Use it for a constant."""
    return message


def get_script_translations() -> dict[str, str]:
    """Return the current language's translations of the messages that scripts pass to their ``translate``."""
    language = get_language()
    catalog = {} if language == ENGLISH else load_catalog(language)
    return {message: text for (context, message), text in catalog.items() if context == SCRIPT_CONTEXT}


@cache
def load_catalog(language: str) -> dict[tuple[str | None, str], str]:
    """Return the translations of ``language`` by context and message."""
    from importlib.resources import files

    from babel.messages.pofile import read_po  # Imported here so that English output never loads Babel.

    with (files("glasstree") / "locale" / f"{language}.po").open("rb") as file:
        entries = read_po(file)
    return {
        (entry.context, str(entry.id)): str(entry.string) for entry in entries if entry.id and entry.string
    }
