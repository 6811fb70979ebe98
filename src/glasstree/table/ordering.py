"""Apply ``ordered_features``, which declares the order of a column's categories or removes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glasstree.errors import InputError, format_value_list, make_unknown_name_error
from glasstree.table.encoding import convert_to_level, is_missing
from glasstree.table.schema import Column, Level, parse_scalar

type OrderedFeatures = Mapping[Any, Iterable[Any] | bool]
"""By column name or index: its levels from lowest to highest, or False to ignore its data type's order."""

type LevelOrders = dict[int, tuple[Level, ...]]
"""By column index: the declared levels, or an empty tuple if the column is to have no order."""


def check_ordered_features(ordered_features: OrderedFeatures | None) -> OrderedFeatures:
    """Return the mapping, or an empty one for None. Raise InputError for anything else."""
    if ordered_features is not None and not isinstance(ordered_features, Mapping):
        raise InputError(
            'ordered_features must map each column to its levels, such as {"grade": ["A", "B"]}; '
            f"got {ordered_features!r}."
        )
    return ordered_features or {}


def resolve_level_orders(ordered_features: OrderedFeatures | None, names: Sequence[str]) -> LevelOrders:
    """Validate ``ordered_features``, and key it by index in ``names``."""
    if not (ordered_features := check_ordered_features(ordered_features)):
        return {}
    index_by_key = {key: index for index, name in enumerate(names) for key in (name, index)}
    for key in ordered_features.keys() - index_by_key.keys():
        raise InputError(f"ordered_features: {make_unknown_name_error('column', key, names)}")
    return {index_by_key[key]: _validate_levels(key, levels) for key, levels in ordered_features.items()}


def apply_level_order(column: Column, observed_levels: Iterable[Level], order: tuple[Level, ...]) -> Column:
    """Return ``column`` with the levels in ``order``, which must include each of ``observed_levels``."""
    if not order:
        return replace(column, is_ordered=False)
    observed_levels = list(observed_levels)
    if not any(isinstance(level, str) for level in observed_levels):  # A flag gives numbers as text.
        order = tuple(parse_scalar(level) if isinstance(level, str) else level for level in order)
    ordered_column = replace(column.replace_levels(()), levels=order, is_ordered=True)
    if unlisted_levels := [level for level in observed_levels if ordered_column.match_level(level) is None]:
        raise InputError(
            f"Column {column.name!r} holds {format_value_list(unlisted_levels)}, which its declared order "
            f"lacks: {format_value_list(order)}. List every level, or correct the values."
        )
    level_by_spelling = {
        text: str(order[code])
        for text in (*column.format.level_by_spelling, *observed_levels)
        if isinstance(text, str) and ordered_column.get_level_code(text) is None
        if (code := ordered_column.match_level(column.format.level_by_spelling.get(text) or text)) is not None
    }
    return replace(ordered_column, format=replace(column.format, level_by_spelling=level_by_spelling))


def _validate_levels(key: object, values: Iterable[Any] | bool) -> tuple[Level, ...]:
    if values is False:
        return ()
    if isinstance(values, Iterable) and not isinstance(values, str | set | frozenset):
        values = list(values)
        levels = tuple(convert_to_level(value) for value in values if not is_missing(value))
        if len(set(map(str, levels))) == len(set(levels)) == len(values) > 1:
            return levels
    raise InputError(
        f"The order of column {key!r} must be a list of at least two distinct levels, from lowest to "
        f"highest, or False for no order; got {values!r}."
    )
