"""Read and write the model file: versioned JSON, as docs/model-format.md specifies."""

import os
from pathlib import Path

import msgspec
import numpy as np

from glasstree.array_types import FloatArray
from glasstree.atomic_write import write_atomically
from glasstree.errors import InputError, describe_os_error
from glasstree.model import file_format
from glasstree.model.builder import ConditionSpec, build_condition_arrays
from glasstree.model.decision import CostMatrixRule, DecisionRule, ThresholdRule
from glasstree.model.file_format import (
    FORMAT_NAME,
    FORMAT_VERSION,
    ConditionEntry,
    CostsEntry,
    Document,
    ThresholdEntry,
)
from glasstree.model.migration import migrate_version_1
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.tree import Tree
from glasstree.model.validation import InvalidModelError, check_invariant, validate_model
from glasstree.table.column_format import ColumnFormat
from glasstree.table.schema import Column, Feature, Schema
from glasstree.translation import translate

MAX_FILE_BYTES = 2**30


def save(model: ModelLike, path: str | os.PathLike[str]) -> None:
    """Write a model, or the model of a fitted estimator, so that ``load`` returns exactly the same."""
    data = serialize_model(get_model(model))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(data)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file. An invalid file, or one of a newer format, raises an error that names the cause."""
    try:
        with Path(path).open("rb") as file:
            is_too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            data = b"" if is_too_large else file.read()
    except OSError as error:
        raise InputError(
            translate(
                "Cannot read the model {path}: {error}. Check the path.",
                path=path,
                error=describe_os_error(error),
            )
        ) from error
    if is_too_large:
        raise InputError(
            translate(
                "{path} exceeds the limit of {max_file_bytes:,} bytes for a model. Check the path.",
                path=path,
                max_file_bytes=MAX_FILE_BYTES,
            )
        )
    return deserialize_model(data, str(path))


def serialize_model(model: Model) -> bytes:
    try:
        validate_model(model)
        data = msgspec.json.encode(_build_document(model), enc_hook=_convert_numpy_value) + b"\n"
    except (TypeError, UnicodeError, InvalidModelError) as error:
        raise InputError(
            translate("The model cannot be saved: {error}. Correct that, and save it again.", error=error)
        ) from error
    if len(data) > MAX_FILE_BYTES:
        raise InputError(
            translate(
                "The model exceeds the limit of {max_file_bytes:,} bytes. Prune it, or limit its depth.",
                max_file_bytes=MAX_FILE_BYTES,
            )
        )
    return data


def deserialize_model(data: bytes, source: str = "The data") -> Model:
    """``source`` names the data in error messages."""
    try:
        text = data.decode("utf-8-sig")  # Editors on Windows add a byte-order mark.
        header = msgspec.json.decode(text, type=file_format.Header)
        check_invariant(header.format == FORMAT_NAME, f'it lacks "format": "{FORMAT_NAME}"')
        if header.version > FORMAT_VERSION:
            raise InputError(
                translate(
                    "{source} is in model format version {version}, newer than this glasstree reads "
                    "({format_version}). Upgrade glasstree.",
                    source=source,
                    version=header.version,
                    format_version=FORMAT_VERSION,
                )
            )
        check_invariant(header.version >= 1, f"there is no format version {header.version}")
        document = (
            migrate_version_1(text) if header.version == 1 else msgspec.json.decode(text, type=Document)
        )
        model = _build_model(document)
        validate_model(model)
    except (msgspec.DecodeError, UnicodeError, RecursionError, InvalidModelError) as error:
        raise InputError(
            translate(
                "{source} is damaged or is not a glasstree model: {error}. Restore it from a copy, or "
                "fit again.",
                source=source,
                error=error,
            )
        ) from error
    return model


def _convert_numpy_value(value: object) -> object:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError(f"JSON cannot hold its {type(value).__name__}")
    return value.tolist()


def _build_document(model: Model) -> Document:
    tree = model.tree
    decision: ThresholdEntry | CostsEntry | None = None
    if isinstance(model.decision, ThresholdRule):
        decision = ThresholdEntry(float(model.decision.threshold))
    elif isinstance(model.decision, CostMatrixRule):
        decision = CostsEntry(model.decision.matrix)
    return Document(
        format=FORMAT_NAME,
        version=FORMAT_VERSION,
        task=model.task,
        target=model.target,
        classes=model.classes,
        class_priority=model.class_priority,
        positive=model.positive,
        decision=decision,
        inputs=list(map(_build_input_entry, model.schema.inputs)),
        features=[
            file_format.FeatureEntry(f.name, f.input_index, f.is_hour_of_day) for f in model.schema.features
        ],
        weighted=tree.is_weighted,
        nodes=file_format.NodeArrays(
            parent=tree.parent.tolist(),
            missing_branch=tree.missing_branch.tolist(),
            row_count=tree.row_count.tolist(),
            weight=tree.weight.tolist(),
            impurity=tree.impurity.tolist(),
            gain=tree.gain.tolist(),
            class_weights=tree.class_weights.tolist(),
            target_std=tree.target_std.tolist(),
            value=tree.value.tolist(),
            class_counts=None if tree.class_counts is None else tree.class_counts.tolist(),
        ),
        conditions=_list_conditions(tree),
        metadata=model.metadata,
    )


def _build_input_entry(column: Column) -> file_format.InputEntry:
    column_format = column.format
    return file_format.InputEntry(
        name=column.name,
        kind=column.kind,
        levels=column.levels,
        ordered=column.is_ordered,
        missing_tokens=column_format.missing_tokens,
        missing_codes=column_format.missing_codes,
        spellings={text: level for text, level in column_format.level_by_spelling.items() if level},
        match_case=column_format.match_case,
        decimal_separator=column_format.decimal_separator,
        date_order=column_format.date_order,
        century_start=column_format.century_start,
        time_zone=column.time_zone,
        unit=column.unit,
        float32=column.is_float32,
        named=column.is_named,
    )


def _build_column(entry: file_format.InputEntry) -> Column:
    return Column(
        name=entry.name,
        kind=entry.kind,
        levels=entry.levels,
        is_ordered=entry.ordered,
        format=ColumnFormat(
            missing_tokens=entry.missing_tokens,
            missing_codes=entry.missing_codes,
            level_by_spelling=entry.spellings,
            match_case=entry.match_case,
            decimal_separator=entry.decimal_separator,
            date_order=entry.date_order,
            century_start=entry.century_start,
            unit=entry.unit,
        ),
        time_zone=entry.time_zone,
        is_float32=entry.float32,
        is_named=entry.named,
    )


def _list_conditions(tree: Tree) -> list[ConditionEntry]:
    conditions = tree.conditions
    thresholds = conditions.thresholds.tolist()
    branches = conditions.branches.tolist()
    arrays = (
        conditions.node,
        conditions.feature,
        conditions.start[:-1],
        conditions.start[1:],
        conditions.soft_width,
        conditions.agreement,
    )
    # A condition's last threshold is always infinite, which JSON cannot hold.
    return [
        ConditionEntry(node, feature, thresholds[start : end - 1], branches[start:end], soft_width, agreement)
        for node, feature, start, end, soft_width, agreement in zip(
            *(a.tolist() for a in arrays), strict=True
        )
    ]


def _build_model(document: Document) -> Model:
    classes, positive = document.classes, document.positive
    check_invariant(
        bool(classes) == (document.task == "classification"), "the task does not match the classes"
    )
    check_invariant(len(set(classes)) == len(classes), "a class is repeated")
    check_invariant(positive is None or positive in classes, "the positive class is not one of the classes")
    decision: DecisionRule = None
    if isinstance(document.decision, ThresholdEntry):
        if positive is None:
            raise InvalidModelError("the threshold has no positive class")
        decision = ThresholdRule(positive, document.decision.threshold)
    elif isinstance(document.decision, CostsEntry):
        decision = CostMatrixRule(document.decision.matrix)
    return Model(
        schema=Schema(
            tuple(map(_build_column, document.inputs)),
            tuple(Feature(f.name, f.input_index, f.hour_of_day) for f in document.features),
        ),
        tree=_build_tree(document),
        target=document.target,
        classes=classes,
        class_priority=document.class_priority,
        decision=decision,
        metadata=document.metadata,
        positive_index=None if positive is None else classes.index(positive),
    )


def _build_tree(document: Document) -> Tree:
    nodes, conditions = document.nodes, document.conditions
    check_invariant(
        all(len(condition.branches) == len(condition.thresholds) + 1 for condition in conditions),
        "a condition does not have exactly one more branch than thresholds",
    )
    return Tree(
        conditions=build_condition_arrays(
            [condition.node for condition in conditions],
            [
                ConditionSpec(c.feature, c.thresholds, c.branches, c.soft_width, c.agreement)
                for c in conditions
            ],
        ),
        parent=np.array(nodes.parent, np.int64),
        missing_branch=np.array(nodes.missing_branch, np.int64),
        row_count=np.array(nodes.row_count, np.int64),
        weight=np.array(nodes.weight, np.float64),
        impurity=np.array(nodes.impurity, np.float64),
        gain=np.array(nodes.gain, np.float64),
        class_weights=_build_matrix("class_weights", nodes.class_weights),
        target_std=np.array(nodes.target_std, np.float64),
        value=_build_matrix("value", nodes.value),
        is_weighted=document.weighted,
        class_counts=None
        if nodes.class_counts is None
        else _build_matrix("class_counts", nodes.class_counts),
    )


def _build_matrix(name: str, rows: list[list[float]]) -> FloatArray:
    check_invariant(len({len(row) for row in rows}) == 1, f"the rows of {name} differ in length")
    return np.array(rows, np.float64)
