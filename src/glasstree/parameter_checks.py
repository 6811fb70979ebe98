"""Parameter validation. Each check raises an ``InputError`` that names the parameter and its value."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import TypeGuard

import numpy as np

from glasstree.errors import InputError, format_value_list
from glasstree.translation import translate


def make_parameter_error(name: str, value: object, expected: str) -> InputError:
    return InputError(
        translate(
            "The {name!r} parameter must be {expected}; got {value!r}.",
            name=name,
            expected=expected,
            value=value,
        )
    )


def is_integer(value: object) -> TypeGuard[int]:
    """Return whether ``value`` is a Python or NumPy integer. A boolean is not one."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not (value is None or isinstance(value, str | bool | np.bool_)) or value not in choices:
        raise make_parameter_error(
            name, value, translate("one of {choices}", choices=format_value_list(choices))
        )


def check_integer(
    name: str, value: object, minimum: int, maximum: float = inf, *, allow_none: bool = False
) -> None:
    if (value is None and allow_none) or (is_integer(value) and minimum <= value <= maximum):
        return
    expected = translate("an integer {bounds}", bounds=_format_range(minimum, maximum))
    raise make_parameter_error(
        name, value, translate("{expected}, or None", expected=expected) if allow_none else expected
    )


def check_number(name: str, value: object, minimum: float = 0, maximum: float = inf) -> None:
    if not (isinstance(value, Real) and not isinstance(value, bool) and minimum <= float(value) <= maximum):
        raise make_parameter_error(
            name, value, translate("a number {bounds}", bounds=_format_range(minimum, maximum))
        )


def check_count_or_fraction(name: str, value: object, min_count: int) -> None:
    is_count = is_integer(value) and value >= min_count
    is_fraction = isinstance(value, float | np.floating) and 0 < value <= 1
    if not (is_count or is_fraction):
        expected = translate(
            "an integer of at least {count}, or a fraction above 0 and at most 1", count=min_count
        )
        raise make_parameter_error(name, value, expected)


def check_not_ignored(name: str, is_ignored: bool, requirement: str) -> None:
    """Reject a parameter that was set although it has no effect without ``requirement``."""
    if is_ignored:
        raise InputError(
            f"The {name!r} parameter would be ignored: it requires {requirement}. Set that, or omit {name!r}."
        )


def _format_range(minimum: float, maximum: float) -> str:
    if maximum == inf:
        return translate("of at least {minimum}", minimum=minimum)
    return translate("from {minimum} to {maximum}", minimum=minimum, maximum=maximum)
