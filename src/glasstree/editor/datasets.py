"""Encode the rows that an edited tree is trained, validated and tested on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from glasstree.editor.structure import build_tree
from glasstree.errors import InputError, format_value_list
from glasstree.evaluate.splitters import split_holdout
from glasstree.inspection.encoding import encode_target
from glasstree.learn.cart import CartLearner
from glasstree.model.model import Model
from glasstree.parameter_checks import check_choice, check_integer, check_number
from glasstree.table.adapters import (
    ColumnLike,
    FactorizedColumn,
    TableLike,
    WeightsLike,
    adapt_column,
    adapt_frame,
)
from glasstree.table.dataset import Dataset
from glasstree.table.files.labeled_file import read_evaluation_file
from glasstree.table.frame_encoding import encode_training_table
from glasstree.table.inference import infer_table
from glasstree.table.schema import Level
from glasstree.table.table import Table
from glasstree.table.target import (
    Target,
    Task,
    encode_class_target,
    encode_regression_target,
    infer_task,
    resolve_positive_index,
    validate_sample_weight,
)
from glasstree.training.backend import MemoryBackend
from glasstree.training.loading import SourceTable, encode_groups, encode_times
from glasstree.training.options import build_column_roles, build_read_options, reject_options
from glasstree.training.pipeline import TrainingData, screen_data
from glasstree.training.provenance import serialize_learner
from glasstree.training.train import load_training_data
from glasstree.translation import mark_message, translate
from glasstree.tuning.auto import AutoTuner

STARTING_MODEL_WARNING = mark_message(
    "If any of these rows trained the starting model, its splits make the validation and test metrics "
    "optimistic. To avoid that, start from an empty root and grow the tree in the editor."
)


@dataclass(frozen=True)
class EditorData:
    """``model`` gives the starting conditions, and the settings that every edited model keeps."""

    model: Model
    training: Dataset
    validation: Dataset | None = None
    test: Dataset | None = None
    messages: tuple[str, ...] = ()


def encode_dataset(
    model: Model, table: Table, y: ColumnLike, sample_weight: WeightsLike | None = None
) -> Dataset:
    """Return the rows of ``table`` with ``y`` encoded by the model's classes. Reject other labels."""
    weights = validate_sample_weight(sample_weight, table.row_count)
    if not table.row_count or (weights is not None and not weights.any()):
        raise InputError(translate("There are no rows. Supply rows that have a target and a weight above 0."))
    values = encode_target(model, y, table.row_count)
    if model.classes and (unknown_rows := np.flatnonzero(values == len(model.classes))).size:
        label = (labels := encode_class_target(y, table.row_count)).classes[
            labels.class_indices[unknown_rows[0]]
        ]
        raise InputError(
            translate(
                "The target holds {label!r}, but the model's classes are {classes}. Remove those rows, "
                "or train a new model.",
                label=label,
                classes=format_value_list(model.classes),
            )
        )
    if model.metadata.learner.get("criterion") == "poisson" and values.min() < 0:
        raise InputError(
            translate(
                "The model predicts counts, but the target holds {values}. Correct those rows.",
                values=values.min(),
            )
        )
    return Dataset(
        table, Target(values, model.target, model.classes, positive_index=model.positive_index), weights
    )


def screen_for_model(model: Model, dataset: Dataset) -> tuple[Model, Dataset]:
    """Return ``model`` with what screening finds in these rows, and the rows with their copies marked."""
    data = screen_data(MemoryBackend(dataset), positive=model.positive, kept_columns="all")
    findings = {
        "duplicate_count": data.metadata.duplicate_count,
        "suspected_leaks": data.metadata.suspected_leaks,
    }
    return model.replace_metadata(**findings), data.backend.sample


def encode_editor_data(
    X: TableLike,
    y: ColumnLike,
    model: Model | None,
    *,
    sample_weight: WeightsLike | None,
    task: Task | None,
    positive: Level | None,
    keep_identifiers: bool,
) -> EditorData:
    """Return every row as a training row. Without ``model``, the tree starts as an empty root."""
    check_choice("task", task, (None, "classification", "regression"))
    if model is not None:
        _check_model_settings(model, task, positive)
        dataset = encode_dataset(model, encode_training_table(X, model.schema), y, sample_weight)
        return EditorData(*screen_for_model(model, dataset))
    table = infer_table(X)
    is_regression = (task or _infer_target_task(y, table.row_count)) == "regression"
    target = (encode_regression_target if is_regression else encode_class_target)(y, table.row_count)
    backend = MemoryBackend(Dataset(table, target, validate_sample_weight(sample_weight, table.row_count)))
    data = screen_data(backend, positive=positive, kept_columns="all" if keep_identifiers else ())
    return EditorData(_build_empty_model(data), data.backend.sample)


def load_editor_data(
    path: str | os.PathLike[str],
    target: str,
    model: Model | None,
    validation_fraction: float,
    test_fraction: float,
    seed: int,
    options: Mapping[str, Any],
) -> EditorData:
    """Read a file as ``glasstree fit`` does, and split its rows into training, validation and test rows."""
    check_number("validation_share", validation_fraction, 0, 1)
    check_number("test_share", test_fraction, 0, 1)
    check_integer("seed", seed, 0)
    if not (validation_fraction and test_fraction and validation_fraction + test_fraction < 1):
        raise InputError(
            translate("--validation-share and --test-share must be above 0, and add up to less than 1.")
        )
    if model is None:
        data, messages = load_training_data(path, target, options)
        model, dataset = _build_empty_model(data), data.backend.sample
    else:
        dataset, messages = _read_with_model(path, target, model, options)
        model, dataset = screen_for_model(model, dataset)
    other_rows, test_rows = split_holdout(dataset, test_fraction, seed)
    others = dataset.take(other_rows)
    training_rows, validation_rows = split_holdout(others, validation_fraction / (1 - test_fraction), seed)
    training = others.take(training_rows)
    model = model.replace_metadata(duplicate_count=training.row_count - len(training.find_original_rows()))
    return EditorData(model, training, others.take(validation_rows), dataset.take(test_rows), tuple(messages))


def _read_with_model(
    path: str | os.PathLike[str], target: str, model: Model, options: Mapping[str, Any]
) -> tuple[Dataset, list[str]]:
    reject_options(
        options, ["ignore", "use", "categories", "ordered_features"], "cannot change the features of --model"
    )
    _check_model_settings(model, options.get("task"), options.get("positive"))
    roles = build_column_roles(target, options)
    read_options = build_read_options(options)
    labeled = read_evaluation_file(
        path, read_options, model.schema, target, model.classes, weights=roles.weights
    )
    file = labeled.file
    dataset = encode_dataset(
        model, encode_training_table(file.frame, model.schema), labeled.y, labeled.weights
    )
    source = SourceTable(adapt_frame(file.frame), file.frame.columns, file)
    if roles.group is not None:
        name = file.resolve_column_name(roles.group)
        groups = encode_groups(source.get_column(name))
        source.check_values(name, groups, np.isnan(groups), translate("Give every row a group."))
        dataset = replace(dataset, groups=groups)
    if roles.time is not None:
        name = file.resolve_column_name(roles.time)
        times = encode_times(name, source.get_column(name))[1]
        source.check_values(name, times, ~np.isfinite(times), translate("Give every row a time."))
        dataset = replace(dataset, times=times)
    return dataset, [*file.notes, translate(STARTING_MODEL_WARNING)]


def _check_model_settings(model: Model, task: Task | None, positive: Level | None) -> None:
    if task not in (None, model.task):
        raise InputError(
            translate(
                "task is {task!r}, but the model's is {other_task!r}. Omit task.",
                task=task,
                other_task=model.task,
            )
        )
    class_totals = model.tree.class_weights[0]
    if (
        positive is not None
        and resolve_positive_index(model.classes, class_totals, positive) != model.positive_index
    ):
        raise InputError(
            translate(
                "positive is {positive!r}, but the model's is {other_positive!r}. Omit positive.",
                positive=positive,
                other_positive=model.positive,
            )
        )


def _infer_target_task(y: ColumnLike, row_count: int) -> Task:
    column = adapt_column(y)
    if isinstance(column, np.ndarray):
        return infer_task(np.unique_counts(column[column == column]).values.tolist(), row_count)
    if isinstance(column, FactorizedColumn) and column.needs_type_inference:
        return infer_task(list(column.values), row_count)
    return "classification"


def _build_empty_model(data: TrainingData) -> Model:
    """Return a single leaf without statistics, which has the criterion of the self-tuning tree."""
    dataset = data.backend.sample
    if not dataset.table.schema.features:
        raise InputError(
            translate("Every column looks like an identifier. Add other columns, or set keep_identifiers.")
        )
    learner = CartLearner(criterion=AutoTuner().build_learner(dataset).criterion)
    model = learner.build_model(build_tree({}, len(dataset.target.classes)), learner.select_subset(dataset))
    return replace(model, metadata=structs.replace(data.metadata, learner=serialize_learner(learner)))
