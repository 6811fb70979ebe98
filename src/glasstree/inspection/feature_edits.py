"""Describe a counterfactual's change to one feature."""

from math import inf, isnan, nextafter

from glasstree.array_types import FloatArray
from glasstree.formatting import escape_control_characters
from glasstree.inspection.encoding import decode_value, read_unknown_level
from glasstree.inspection.explanation import FeatureEdit
from glasstree.model.conditions import format_level, format_threshold
from glasstree.table.schema import Column, Level
from glasstree.translation import translate


def describe_feature_edit(
    column: Column, input_value: object, old_value: float, new_value: float, thresholds: FloatArray
) -> FeatureEdit:
    """Describe an edit between two encoded values.

    ``input_value`` is the record's value before encoding, and ``thresholds`` are the tree's on ``column``.
    """
    decoded_old_value, decoded_new_value = decode_value(old_value, column), decode_value(new_value, column)
    if column.is_categorical:
        if decoded_old_value is None:
            decoded_old_value = read_unknown_level(input_value, column)
        text = _format_categorical_edit(column, decoded_old_value, decoded_new_value)
    else:
        text = _format_numeric_edit(column, old_value, new_value, thresholds)
    return FeatureEdit(column.name, decoded_old_value, decoded_new_value, text)


def _format_categorical_edit(column: Column, old_level: Level | None, new_level: Level | None) -> str:
    name = escape_control_characters(column.name)
    if new_level is None:
        return translate("changing {name} to a category that the tree does not list", name=name)
    if old_level is None:
        return translate("setting {name} to {new_level}", name=name, new_level=format_level(new_level))
    return translate(
        "changing {name} from {old_level} to {new_level}",
        name=name,
        old_level=format_level(old_level),
        new_level=format_level(new_level),
    )


def _format_numeric_edit(column: Column, old_value: float, new_value: float, thresholds: FloatArray) -> str:
    name = escape_control_characters(column.name)
    previous_float = nextafter(new_value, -inf)
    if column.kind == "number" and previous_float in thresholds:
        new_text = translate("just above {threshold}", threshold=format_threshold(previous_float, column))
    else:
        new_text = format_threshold(new_value, column)
    if isnan(old_value):
        return translate("setting {name} to {new_text}", name=name, new_text=new_text)
    old_text = format_threshold(old_value, column)
    if new_value > old_value:
        return translate(
            "raising {name} from {old_text} to {new_text}", name=name, old_text=old_text, new_text=new_text
        )
    return translate(
        "lowering {name} from {old_text} to {new_text}", name=name, old_text=old_text, new_text=new_text
    )
