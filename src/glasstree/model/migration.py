"""Convert a version 1 model file to the current version.

The attribute names of these structs are the keys of version 1. Do not rename them.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from glasstree.model import file_format
from glasstree.model.file_format import CostsEntry, Document, Index, RowCount
from glasstree.model.metadata import FeatureDistribution, ModelMetadata
from glasstree.model.tree import NO_BRANCH
from glasstree.table.column_format import DecimalSeparator
from glasstree.table.schema import ColumnKind, Level
from glasstree.table.time_zones import ANY_TIME_ZONE


class _Input(Struct, forbid_unknown_fields=True):
    name: str
    kind: ColumnKind
    levels: tuple[Level, ...] = ()


class _Feature(Struct, forbid_unknown_fields=True):
    name: str
    source: Index
    hour_of_day: bool = False


class _Threshold(Struct, forbid_unknown_fields=True, tag="threshold", tag_field="rule"):
    positive: Level
    at: float


class _Nodes(Struct, forbid_unknown_fields=True):
    parent: list[Index]
    gap_branch: list[Index]
    n_rows: list[RowCount]
    weight: list[float]
    impurity: list[float]
    gain: list[float]
    counts: list[list[float]]
    spread: list[float]
    value: list[list[float]]


class _Condition(Struct, forbid_unknown_fields=True, gc=False):
    node: Index
    feature: Index
    points: list[float]
    branches: list[Index]
    band: float = 0.0
    agreement: float = 1.0


class _Distribution(Struct, forbid_unknown_fields=True):
    shares: tuple[float, ...]
    missing: float
    levels: tuple[Level, ...] | None = None
    edges: tuple[float, ...] | None = None


class _StudyColumns(Struct):
    amount: str | None = None
    time: str | None = None


class _Reading(Struct):
    missing: tuple[str, ...] | None = None
    decimal: DecimalSeparator | None = None


class _Document(Struct, forbid_unknown_fields=True):
    format: str
    version: int
    target: str
    classes: tuple[Level, ...]
    tie_order: tuple[Index, ...]
    decision: _Threshold | CostsEntry | None
    inputs: list[_Input]
    features: list[_Feature]
    nodes: _Nodes
    tests: list[_Condition]
    notes: dict[str, Any]


_CENTURY_START = 1969  # Version 1 models read 68 as 2068, and 69 as 1969.
_METADATA_FIELD_BY_KEY = {
    "recipe": "learner",
    "scoring": "scoring",
    "rule": "selection_rule",
    "left_out": "dropped_features",
    "leaks": "suspected_leaks",
    "training_rows": "data_fingerprint",
    "studied_until": "training_end_time",
}


def migrate_version_1(text: str) -> Document:
    old = msgspec.json.decode(text, type=_Document)
    nodes = old.nodes
    metadata = _migrate_metadata(old.notes)
    has_reading = "reading" in old.notes and "reading" not in metadata.extra
    reading = msgspec.convert(old.notes["reading"], _Reading) if has_reading else _Reading()
    decision = old.decision
    return Document(
        format=file_format.FORMAT_NAME,
        version=file_format.FORMAT_VERSION,
        task="classification" if old.classes else "regression",
        target=old.target,
        classes=old.classes,
        class_priority=old.tie_order,
        positive=decision.positive if isinstance(decision, _Threshold) else None,
        decision=file_format.ThresholdEntry(decision.at) if isinstance(decision, _Threshold) else decision,
        inputs=[_migrate_input(column, reading) for column in old.inputs],
        features=[file_format.FeatureEntry(f.name, f.source, f.hour_of_day) for f in old.features],
        weighted=_is_weighted(old, metadata),
        nodes=file_format.NodeArrays(
            parent=nodes.parent,
            missing_branch=nodes.gap_branch,
            row_count=nodes.n_rows,
            weight=nodes.weight,
            impurity=nodes.impurity,
            gain=nodes.gain,
            class_weights=nodes.counts,
            target_std=nodes.spread,
            value=nodes.value,
        ),
        conditions=[
            file_format.ConditionEntry(c.node, c.feature, c.points, c.branches, c.band, c.agreement)
            for c in old.tests
        ],
        metadata=metadata,
    )


def _migrate_input(column: _Input, reading: _Reading) -> file_format.InputEntry:
    """Give the column the contract by which the commands read files for a version 1 model."""
    is_time = column.kind == "time"
    return file_format.InputEntry(
        name=column.name,
        kind=column.kind,
        levels=column.levels,
        missing_tokens=reading.missing,
        decimal_separator=reading.decimal if column.kind == "number" else None,
        century_start=_CENTURY_START if is_time else None,
        time_zone=ANY_TIME_ZONE if is_time else None,
    )


def _is_weighted(old: _Document, metadata: ModelMetadata) -> bool:
    """Infer whether weights differ from rows. Below a fractional split they differ even without weighting."""
    nodes = old.nodes
    if metadata.learner.get("class_weight") or metadata.learner.get("priors"):
        return True
    is_fractional = all(branch == NO_BRANCH for branch in nodes.gap_branch)
    pairs = zip(nodes.weight, nodes.n_rows[:1] if is_fractional else nodes.n_rows, strict=False)
    return not all(math.isclose(weight, row_count) for weight, row_count in pairs)


def _migrate_metadata(notes: Mapping[str, Any]) -> ModelMetadata:
    """Version 1 allowed any JSON, so a key that is unknown, or that has another type, moves to ``extra``."""
    fields: dict[str, Any] = {}
    extra = dict(notes)
    for key, value in notes.items():
        with suppress(KeyError, ValueError, msgspec.ValidationError):
            fields |= _migrate_metadata_entry(key, value)
            del extra[key]
    return ModelMetadata(**fields, extra=extra)


def _migrate_metadata_entry(key: str, value: object) -> dict[str, Any]:
    if key == "reading":
        msgspec.convert(value, _Reading)  # If it is valid, it moves to the inputs.
        return {}
    if key == "study":
        columns = msgspec.convert(value, _StudyColumns)
        return {"study_settings": value, "amount_column": columns.amount, "time_column": columns.time}
    if key == "distributions":
        distributions = {
            name: FeatureDistribution(old.shares, old.missing, old.levels, old.edges)
            for name, old in msgspec.convert(value, dict[str, _Distribution]).items()
        }
        return {"distributions": distributions}
    field_name = _METADATA_FIELD_BY_KEY[key]
    return {field_name: getattr(msgspec.convert({field_name: value}, ModelMetadata), field_name)}
