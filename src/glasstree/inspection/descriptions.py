"""The description of a prediction, shared by explanations and plots."""

from glasstree.formatting import escape_control_characters, format_number
from glasstree.table.schema import Level


def format_prediction(prediction: Level) -> str:
    """Format a float to six significant digits, and any other label as escaped text."""
    if isinstance(prediction, float):
        return format_number(prediction)
    return escape_control_characters(prediction)
