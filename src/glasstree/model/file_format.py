"""The current version of the model file, which docs/model-format.md specifies.

The attribute names of these structs are the file's keys. Do not rename them.
"""

from typing import Annotated

from msgspec import Meta, Struct

from glasstree.model.metadata import ModelMetadata
from glasstree.table.column_format import DateOrder, DecimalSeparator, Unit
from glasstree.table.schema import ColumnKind, Level
from glasstree.table.target import Task

FORMAT_NAME = "glasstree-model"
FORMAT_VERSION = 2

Index = Annotated[int, Meta(ge=-1, lt=2**31)]
RowCount = Annotated[int, Meta(ge=0, lt=2**62)]


class Header(Struct):
    format: str = ""
    version: int = 0


class InputEntry(Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    kind: ColumnKind
    levels: tuple[Level, ...] = ()
    ordered: bool = False
    missing_tokens: tuple[str, ...] | None = None
    missing_codes: tuple[str, ...] = ()
    spellings: dict[str, str] = {}
    match_case: bool = False
    decimal_separator: DecimalSeparator | None = None
    date_order: DateOrder | None = None
    century_start: Annotated[int, Meta(ge=-99, lt=10_000)] | None = None
    time_zone: str | None = None
    unit: Unit | None = None
    float32: bool = False
    named: bool = False


class FeatureEntry(Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    input_index: Index
    hour_of_day: bool = False


class ThresholdEntry(Struct, forbid_unknown_fields=True, tag="threshold", tag_field="rule"):
    threshold: float


class CostsEntry(Struct, forbid_unknown_fields=True, tag="costs", tag_field="rule"):
    matrix: tuple[tuple[float, ...], ...]


class NodeArrays(Struct, forbid_unknown_fields=True, omit_defaults=True):
    parent: list[Index]
    missing_branch: list[Index]
    row_count: list[RowCount]
    weight: list[float]
    impurity: list[float]
    gain: list[float]
    class_weights: list[list[float]]
    target_std: list[float]
    value: list[list[float]]
    class_counts: list[list[float]] | None = None


class ConditionEntry(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    node: Index
    feature: Index
    thresholds: list[float]
    branches: list[Index]
    soft_width: float = 0.0
    agreement: float = 1.0


class Document(Struct, forbid_unknown_fields=True, kw_only=True):
    format: str
    version: int
    task: Task
    target: str
    classes: tuple[Level, ...] = ()
    class_priority: tuple[Index, ...] = ()
    positive: Level | None = None
    decision: ThresholdEntry | CostsEntry | None = None
    inputs: list[InputEntry]
    features: list[FeatureEntry]
    weighted: bool = False
    nodes: NodeArrays
    conditions: list[ConditionEntry]
    metadata: ModelMetadata = ModelMetadata()
