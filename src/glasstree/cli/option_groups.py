"""Option groups, which Typer lacks.

A group is a ``TypedDict`` whose values are annotated with ``typer.Option("--flag", ...)``. A command function
takes the whole group as one parameter, and receives a dict of only the options that the user gave.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, signature
from typing import get_type_hints, is_typeddict


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap ``command`` for Typer, replacing each option group in its signature with the group's options."""
    command_signature = signature(command)
    expanded_parameters: list[Parameter] = []
    group_names: list[str] = []
    group_and_key_by_name: dict[str, tuple[str, str]] = {}
    for parameter in command_signature.parameters.values():
        if not is_typeddict(parameter.annotation):
            expanded_parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
            continue
        group_names.append(parameter.name)
        for key, annotation in get_type_hints(parameter.annotation, include_extras=True).items():
            name = f"{parameter.name}__{key}"  # Two groups of one command may have the same key.
            group_and_key_by_name[name] = (parameter.name, key)
            expanded_parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )

    @wraps(command)
    def call_with_groups(**arguments: object) -> None:
        groups: dict[str, dict[str, object]] = {group_name: {} for group_name in group_names}
        for name, (group_name, key) in group_and_key_by_name.items():
            value = arguments.pop(name)
            if value is not None:
                groups[group_name][key] = value
        command(**arguments, **groups)

    expanded_signature = command_signature.replace(parameters=expanded_parameters)
    call_with_groups.__signature__ = expanded_signature  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {
        parameter.name: parameter.annotation for parameter in expanded_parameters
    }
    return call_with_groups


def get_group_flags(group_type: type) -> dict[str, str]:
    """Return the flag of each key of an option group. For ``--x/--no-x`` that is ``--x``."""
    flags = {}
    for key, annotation in get_type_hints(group_type, include_extras=True).items():
        [option] = annotation.__metadata__
        # Inside Annotated, the first argument of typer.Option is a flag, but is stored as ``default``.
        flags[key] = option.default.partition("/")[0]
    return flags


def index_by_flag(group_type: type, options: Mapping[str, object]) -> dict[str, object]:
    """Return ``options``, an instance of ``group_type``, with each key replaced by its flag."""
    flags = get_group_flags(group_type)
    return {flags[key]: value for key, value in options.items()}
