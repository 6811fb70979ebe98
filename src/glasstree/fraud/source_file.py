"""The file that a study read, and the command that reproduces the study."""

import json
import shlex
from dataclasses import dataclass, fields

from glasstree.fraud.settings import EXTERNAL_NAMES, ParameterGrid, StudySettings
from glasstree.table.files import ReadOptions

_OUTPUT_DIRECTORY_NAME = "study"
# On the command line, "missing" is the reader's option, so CART's parameter of that name has another name.
_GRID_AXIS_NAMES = {"missing": "gaps"}


@dataclass(frozen=True)
class SourceFile:
    """The file that a study read. ``name`` omits the directory, which a shared report must not disclose."""

    name: str
    read_options: ReadOptions
    warnings: tuple[str, ...]
    redacted_warnings: tuple[str, ...] = ()  # For the report: they quote no cell.


def build_reproduce_command(
    settings: StudySettings, source: SourceFile | None, *, compare: bool, compare_rebalancing: bool
) -> str:
    """Return the shell command that repeats a study of a file, or the Python call if ``source`` is None.

    Options that have their default value are omitted.
    """
    if source is None:
        return _build_python_call(settings, compare, compare_rebalancing)
    file_argument = f"./{source.name}" if source.name.startswith("-") else source.name
    arguments = ["glasstree", "fraud", file_argument]
    for field_name, value in _get_non_default_settings(settings).items():
        if field_name == "grid" and settings.grid is not None:
            value = _format_grid_axes(settings.grid)
        arguments += _format_option(EXTERNAL_NAMES[field_name].flag, value)
    if not compare:
        arguments.append("--no-compare")
    if compare_rebalancing:
        arguments.append("--compare-rebalancing")
    for stored_key, value in source.read_options.to_stored().items():
        flag = "--" + stored_key.replace("_", "-")  # The reader's stored keys are also its flag names.
        arguments += [flag] if value is True else _format_option(flag, value)
    return shlex.join([*arguments, "--out", _OUTPUT_DIRECTORY_NAME])


def _build_python_call(settings: StudySettings, compare: bool, compare_rebalancing: bool) -> str:
    arguments = ["data"]
    arguments += [f"{name}={value!r}" for name, value in _get_non_default_settings(settings).items()]
    if not compare:
        arguments.append("compare=False")
    if compare_rebalancing:
        arguments.append("compare_rebalancing=True")
    arguments.append(f"out={_OUTPUT_DIRECTORY_NAME!r}")
    return f"glasstree.fraud_study({', '.join(arguments)})"


def _get_non_default_settings(settings: StudySettings) -> dict[str, object]:
    """Return the values that differ from their default, by field name. ``target`` has no default."""
    return {
        field.name: getattr(settings, field.name)
        for field in fields(settings)
        if getattr(settings, field.name) != field.default
    }


def _format_grid_axes(grid: ParameterGrid) -> list[str]:
    return [f"{_GRID_AXIS_NAMES.get(name, name)}={json.dumps(values)}" for name, values in grid.items()]


def _format_option(flag: str, value: object) -> list[str]:
    """Return ``flag`` and its value, repeated for each element if ``value`` is a list or tuple."""
    values = value if isinstance(value, list | tuple) else [value]
    return [argument for element in values for argument in (flag, str(element))]
