"""The ``--language`` option."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, signature
from itertools import pairwise
from typing import Annotated

import typer

from glasstree.cli.output import print_error
from glasstree.errors import GlasstreeError
from glasstree.translation import match_language, use_language

_FLAG = "--language"
_VARIABLE = "GLASSTREE_LANGUAGE"

_LanguageOption = Annotated[
    str | None,
    typer.Option(
        _FLAG,
        envvar=_VARIABLE,
        metavar="en|zh",
        help="The language of the output: English, or Simplified Chinese. Default: en.",
    ),
]


def find_language(arguments: Sequence[str]) -> str | None:
    """Return the language of help and usage errors, which are printed before the options are parsed."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    return match_language(dict(pairwise(words)).get(_FLAG) or os.environ.get(_VARIABLE, ""))


def add_language_option(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap ``command`` so that it runs, and reports its errors, in the language that the option names."""

    @wraps(command)
    def run_in_language(*, language: str | None, **arguments: object) -> None:
        with use_language(language):
            try:
                command(**arguments)
            except (GlasstreeError, MemoryError) as error:
                print_error(error)
                raise typer.Exit(1) from None

    command_signature = signature(command)
    option = Parameter("language", Parameter.KEYWORD_ONLY, default=None, annotation=_LanguageOption)
    parameters = [*command_signature.parameters.values(), option]
    run_in_language.__signature__ = command_signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run_in_language
