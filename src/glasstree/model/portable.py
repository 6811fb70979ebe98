"""The parts of the input contract that the exports and the explorer need as plain values."""

from dataclasses import replace
from typing import Literal

import numpy as np

from glasstree.model.model import Model
from glasstree.table.schema import Column
from glasstree.table.time_zones import ANY_TIME_ZONE

type ZonePolicy = Literal["required", "forbidden", "optional"]


def apply_float32_bounds(model: Model) -> Model:
    """Return a copy in which each threshold on a float32 feature is the bound that the model compares with.

    Use it only to read conditions: its thresholds are not the ones to display.
    """
    if not model.schema.is_float32_feature.any():
        return model
    conditions = replace(model.tree.conditions, thresholds=model.predictor.thresholds)
    return replace(model, tree=replace(model.tree, conditions=conditions))


def list_missing_numbers(column: Column) -> list[float]:
    """Return the doubles that mean a missing value in a numeric or time column, once it has been read."""
    numbers = set(column.missing_numbers)
    if column.kind == "time":
        numbers |= column.missing_seconds
    if column.is_float32:
        with np.errstate(over="ignore"):
            numbers |= {float(np.float32(number)) for number in numbers}
    return sorted(filter(np.isfinite, numbers))


def get_zone_policy(column: Column) -> ZonePolicy:
    """Return whether a value of a time column must, must not or may have a time zone."""
    if column.time_zone == ANY_TIME_ZONE:
        return "optional"
    return "forbidden" if column.time_zone is None else "required"


def list_spellings(column: Column) -> dict[str, int]:
    """Return the code of each text level and each spelling seen in training, with and without padding."""
    texts = [text for text in (*column.levels, *column.code_by_spelling) if isinstance(text, str)]
    booleans = [
        text for text in texts if text.lower() in ("true", "false")
    ]  # Each language has its own case.
    texts += [form for text in booleans for form in (text.lower(), text.title(), text.upper())]
    codes = {text: column.match_level(text) for text in (*texts, *(text.strip() for text in texts)) if text}
    return {text: code for text, code in codes.items() if code is not None}
