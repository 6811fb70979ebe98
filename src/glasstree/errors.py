"""The exception for invalid input, and helpers that build its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

from glasstree.formatting import format_count, pluralize_noun
from glasstree.translation import mark_message, translate

_COMMON_OS_ERRORS = (
    mark_message("No such file or directory"),
    mark_message("Permission denied"),
    mark_message("Is a directory"),
)


class GlasstreeError(Exception):
    """An expected failure. Its message is written for the user, and is shown without a traceback."""


class InputError(GlasstreeError, ValueError):
    """Invalid data, option or file. The message says where the problem is, what it is and how to proceed."""


class CellError(InputError):
    """An invalid value in a column. ``problem`` is a relative clause, such as "which is not a number"."""

    def __init__(self, message: str, row_index: int = 0, problem: str = "") -> None:
        super().__init__(message)
        self.row_index = row_index
        self.problem = problem


def make_unknown_name_error(kind: str, name: object, known_names: Iterable[object]) -> InputError:
    """Return the error for a ``name`` that is not in ``known_names``, suggesting the closest matches.

    ``kind`` says what is being named, such as ``"column"`` or ``"class"``.
    """
    names_by_key = {str(known_name).casefold(): known_name for known_name in known_names}
    close_keys = get_close_matches(str(name).casefold(), names_by_key, n=3, cutoff=0.5)
    if close_keys:
        names = translate(" or ").join(repr(names_by_key[key]) for key in close_keys)
        hint = translate("Did you mean {names}?", names=names)
    else:
        hint = translate("The choices are {names}.", names=format_value_list(names_by_key.values()))
    return InputError(
        translate("There is no {kind} {name!r}. {hint}", kind=pluralize_noun(1, kind), name=name, hint=hint)
    )


def describe_os_error(error: OSError) -> str:
    """Return the operating system's description of ``error``, translated if it is a common one."""
    description = error.strerror or str(error)
    return translate(description) if description in _COMMON_OS_ERRORS else description


def format_value_list(values: Iterable[object], max_count: int = 10) -> str:
    """Return the ``repr`` of the first ``max_count`` values, followed by the number of values omitted."""
    values = list(values)
    text = ", ".join(map(repr, values[:max_count]))
    if len(values) <= max_count:
        return text
    return translate("{items} and {count} more", items=text, count=format_count(len(values) - max_count))
