"""Build the explorer page from ``templates/page.html``, the files in ``static/`` and the model's data.

Python draws every node box and formats every label that does not depend on the entered record. The scripts
position the boxes, route the record and format its prediction.
"""

import base64
import gzip
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from math import isfinite, isnan
from typing import Unpack

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from glasstree.formatting import escape_control_characters, format_plural
from glasstree.inspection.display_names import ClassNames
from glasstree.inspection.encoding import as_record
from glasstree.model.conditions import Condition, SetCondition, Split, build_splits
from glasstree.model.decision import TIE_TOLERANCE, CostMatrixRule, ThresholdRule
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.portable import apply_float32_bounds, get_zone_policy, list_missing_numbers
from glasstree.parameter_checks import check_integer
from glasstree.table.adapters import RecordLike
from glasstree.table.column_format import NUMERIC_MISSING_TOKENS
from glasstree.table.encoding import (
    EPOCH,
    MAX_COMPACT_DATE,
    MAX_SECONDS,
    MIN_COMPACT_DATE,
    encode_value,
    is_missing,
)
from glasstree.table.schema import Column
from glasstree.translation import apply_language_argument, get_language_tag
from glasstree.views.explorer.canvas import (
    CANVAS_SCRIPT_NAMES,
    CANVAS_STYLE_SHEET_NAME,
    read_static_files,
    serialize_tree,
)
from glasstree.views.explorer.messages import build_messages
from glasstree.views.plot.labels import TreeLabels
from glasstree.views.plot.style import PlotStyle, StyleOptions
from glasstree.views.plot.svg import FONT_FAMILY

# Concatenated into one module script, in this order; each may use what the earlier ones define.
_SCRIPT_NAMES = (*CANVAS_SCRIPT_NAMES, "prediction.js", "search.js", "print.js", "main.js")
# The value of a category field for a level that the model has not seen. Also defined in prediction.js.
_UNSEEN_FIELD_VALUE = "unseen"

type _JsonObject = dict[str, object]


@apply_language_argument
def export_html(
    model: ModelLike,
    *,
    max_depth: int | None = None,
    record: RecordLike | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | bool | None = None,
    language: str | None = None,
    **style_options: Unpack[StyleOptions],
) -> str:
    """Return the explorer as one HTML page that makes no network requests.

    Parameters
    ----------
    model, feature_names, class_names, **style_options
        See ``export_svg``.
    max_depth : int, optional
        The depth to which the tree is expanded when the page opens. By default, about 8 leaves are visible.
    record : dict, pandas Series, one-row table or sequence, optional
        Fills in the form, so that the page opens with this record's decision path highlighted.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    check_integer("max_depth", max_depth, 0, allow_none=True)
    model = drop_unused_levels(get_model(model))
    labels = TreeLabels(model, PlotStyle(**style_options), feature_names, class_names)
    display_model = labels.model
    messages = build_messages()
    page_data = {
        "tree": serialize_tree(labels, max_depth),
        "routing": _serialize_routing(labels),
        "inputs": _serialize_inputs(display_model),
        "features": [
            {"inputIndex": feature.input_index, "isHourOfDay": feature.is_hour_of_day}
            for feature in model.schema.features
        ],
        "classLabels": labels.class_labels,
        "decisionRule": _serialize_decision_rule(display_model),
        "initialFieldValues": None if record is None else _format_field_values(model, record),
        "messages": messages,
    }
    # Compression shrinks the data tenfold, and base64 keeps users' text from closing the <script> element.
    compressed_data = gzip.compress(msgspec.json.encode(page_data), compresslevel=1, mtime=0)
    return _load_template().render(
        target=escape_control_characters(model.target),
        heading=labels.format_heading(),
        tree_size=", ".join([format_plural(model.tree.leaf_count, "leaf"), *labels.figures.format_size(0)]),
        legend=labels.build_legend(),
        footnotes=[labels.format_graphics_footnote(), *labels.build_footnotes()],
        encoded_data=Markup(base64.b64encode(compressed_data).decode()),
        font_family=Markup(FONT_FAMILY),
        messages=messages,
        language_tag=get_language_tag(),
        style_sheet=read_static_files(CANVAS_STYLE_SHEET_NAME, "page.css"),
        script=read_static_files(*_SCRIPT_NAMES),
    )


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("page.html")


def _serialize_routing(labels: TreeLabels) -> list[_JsonObject]:
    """Return what prediction.js needs of each node: its split, or else its value."""
    splits = build_splits(apply_float32_bounds(labels.model))
    return [
        {"split": _serialize_split(split), "value": None} if split else {"split": None, "value": value}
        for split, value in zip(splits, labels.model.tree.value.tolist(), strict=True)
    ]


def _serialize_split(split: Split) -> _JsonObject:
    conditions = [
        {
            "feature": condition.feature,
            "featureName": escape_control_characters(condition.column.name),
            "softWidth": condition.soft_width,
            "branchConditions": list(map(_serialize_branch_condition, condition.branch_conditions)),
        }
        for condition in split.conditions
    ]
    return {
        "children": split.children,
        "conditions": conditions,
        "missingBranch": split.missing_branch,
        "weightFractions": split.weight_fractions,
    }


def _serialize_branch_condition(condition: Condition | None) -> _JsonObject | None:
    """Return the level codes of ``condition``, or only its finite bounds, because JSON has no infinity."""
    if condition is None:
        return None
    if isinstance(condition, SetCondition):
        return {"codes": condition.codes}
    bounds = {"low": condition.low, "high": condition.high}
    return {name: bound for name, bound in bounds.items() if isfinite(bound)}


def _serialize_inputs(model: Model) -> list[_JsonObject]:
    """Return the input columns that the tree uses, which become the form's fields, most important first."""
    schema = model.schema
    importances = model.tree.compute_importances(len(schema.features))
    features = sorted(model.predictor.used_features.tolist(), key=lambda feature: -importances[feature])
    input_indices = dict.fromkeys(schema.features[feature].input_index for feature in features)
    return [
        {
            "inputIndex": index,
            "name": escape_control_characters(schema.inputs[index].name),
            "kind": schema.inputs[index].kind,
            "levels": [escape_control_characters(level) for level in schema.inputs[index].levels],
            "contract": _serialize_contract(schema.inputs[index]),
        }
        for index in input_indices
    ]


def _serialize_contract(column: Column) -> _JsonObject | None:
    """Return how ``parseFieldValue`` in prediction.js reads typed text. A category is chosen from a list."""
    if column.is_categorical:
        return None
    return {
        "missingTexts": sorted(column.missing_texts),
        "missingTokens": sorted(NUMERIC_MISSING_TOKENS) if column.format.missing_tokens is None else [],
        "missingNumbers": list_missing_numbers(column),
        "hasDecimalComma": column.format.decimal_separator == ",",
        "isDuration": column.unit in ("duration", "time_of_day"),
        "zonePolicy": get_zone_policy(column),
        "compactDates": (MIN_COMPACT_DATE, MAX_COMPACT_DATE),
        "maxSeconds": MAX_SECONDS,
    }


def _serialize_decision_rule(model: Model) -> _JsonObject:
    """Return what ``selectClass`` in prediction.js needs to reproduce ``Model.select_classes``."""
    rule = model.decision
    if isinstance(rule, ThresholdRule):
        return {"positiveIndex": model.classes.index(rule.positive), "threshold": rule.threshold}
    return {
        "costMatrix": rule.matrix if isinstance(rule, CostMatrixRule) else None,
        "classPriority": model.class_priority or tuple(range(len(model.classes))),
        "tieTolerance": TIE_TOLERANCE,
    }


def _format_field_values(model: Model, record: RecordLike) -> dict[int, str]:
    """Return the form's value for each input index. Inputs that the tree does not use are omitted."""
    schema = model.schema
    input_values = as_record(record, schema)
    model.encode_record(input_values)  # Raises InputError if the record is invalid.
    field_values = {}
    for index in {schema.features[feature].input_index for feature in model.predictor.used_features.tolist()}:
        column = schema.inputs[index]
        input_value = input_values[column.name]
        encoded_value = encode_value(column, input_value, "the record")
        if isnan(encoded_value):
            is_unseen = column.is_categorical and not is_missing(input_value)
            field_values[index] = _UNSEEN_FIELD_VALUE if is_unseen else ""
        elif column.is_categorical:
            field_values[index] = str(int(encoded_value))
        else:
            field_values[index] = _format_field_text(column, encoded_value)
    return field_values


def _format_field_text(column: Column, value: float) -> str:
    """Return text that ``parseFieldValue`` reads as exactly ``value``."""
    if column.kind == "time":
        timestamp = EPOCH + timedelta(seconds=value)
        return str(timestamp if get_zone_policy(column) == "required" else timestamp.replace(tzinfo=None))
    text = repr(value).removesuffix(".0")
    return text.replace(".", ",") if column.format.decimal_separator == "," else text
