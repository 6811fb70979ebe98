"""Compare current outputs with released ones, allowing additions."""

import csv
import io
import math

RELATIVE_TOLERANCE = 1e-9  # Sums may be reordered, and another processor may round differently.
ABSOLUTE_TOLERANCE = 1e-12


def parse_csv(text):
    """Return the rows of ``text`` as dicts, with numeric cells as floats."""
    rows = csv.DictReader(io.StringIO(text.removeprefix("\ufeff")))
    return [{column: _parse_cell(cell) for column, cell in row.items()} for row in rows]


def _parse_cell(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def find_differences(actual, released, ignored_values=(), path="$"):
    """Describe each value of ``released`` that ``actual`` lacks or changes. Dicts may have additional keys.

    A key in ``ignored_values`` must be present, but its value may differ.
    """
    if isinstance(released, dict) and isinstance(actual, dict):
        differences = [f"{path}.{key} is missing" for key in released if key not in actual]
        for key, released_value in released.items():
            if key in actual and key not in ignored_values:
                differences += find_differences(actual[key], released_value, ignored_values, f"{path}.{key}")
        return differences
    if isinstance(released, list) and isinstance(actual, list) and len(actual) == len(released):
        return [
            difference
            for index, released_item in enumerate(released)
            for difference in find_differences(
                actual[index], released_item, ignored_values, f"{path}[{index}]"
            )
        ]
    if _get_json_type(actual) == _get_json_type(released) == "number":
        is_equal = math.isclose(actual, released, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE)
    else:
        is_equal = type(actual) is type(released) and actual == released
    return [] if is_equal else [f"{path} is {actual!r}, but was {released!r}"]


def find_structure_differences(actual, released, path="$"):
    """Like ``find_differences``, but compare only keys and JSON types. Null matches any type.

    Lists may differ in length; their items are compared as far as both go.
    """
    if actual is None or released is None:
        return []
    if _get_json_type(actual) != _get_json_type(released):
        return [f"{path} has type {_get_json_type(actual)}, but had type {_get_json_type(released)}"]
    differences = []
    if isinstance(released, dict):
        for key, released_value in released.items():
            if key in actual:
                differences += find_structure_differences(actual[key], released_value, f"{path}.{key}")
            else:
                differences.append(f"{path}.{key} is missing")
    elif isinstance(released, list):
        for index, (actual_item, released_item) in enumerate(zip(actual, released, strict=False)):
            differences += find_structure_differences(actual_item, released_item, f"{path}[{index}]")
    return differences


def _get_json_type(value):
    return "number" if type(value) in (int, float) else type(value).__name__
