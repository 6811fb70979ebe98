"""``train_model``: all that ``glasstree fit`` does, from a file or a frame to a model and its metrics."""

import contextlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, Unpack

import numpy as np

from glasstree.atomic_write import check_writable
from glasstree.errors import InputError
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.formatting import format_plural
from glasstree.model.model import Model
from glasstree.model.serialization import save
from glasstree.progress import StatusCallback
from glasstree.stored_messages import translate_message
from glasstree.table.adapters import is_dask_collection
from glasstree.table.schema import Schema
from glasstree.training import summaries
from glasstree.training.backend import Backend, MemoryBackend
from glasstree.training.column_warnings import describe_suspicious_columns
from glasstree.training.config import TrainingConfig
from glasstree.training.identifiers import find_possible_row_numbers
from glasstree.training.loading import (
    ColumnRoles,
    DataSource,
    describe_unlabeled_rows,
    encode_labeled_rows,
    read_source,
)
from glasstree.training.options import (
    ReaderOptions,
    TrainingOptions,
    build_column_roles,
    build_read_options,
    build_training_config,
    check_option_names,
    get_test_fraction,
    orient_monotonic_constraints,
    reject_options,
)
from glasstree.training.pipeline import FitResult, TrainingData, evaluate_on_holdout, fit_model, screen_data
from glasstree.training.stability import DEFAULT_RESAMPLE_COUNT, add_resampling_summary
from glasstree.translation import translate
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.validation_loss import PruningPoint

MIN_ROWS_TO_SCORE = 50  # On fewer, the sampling error of a held-out score would swamp it.
# The reader's options that concern values rather than a file's layout, and so apply to a frame too.
_VALUE_OPTIONS = frozenset(
    ("missing", "column_missing", "decimal", "date_order", "century_start", "numbers", "match_case")
)


@dataclass(frozen=True, repr=False)
class TrainingResult:
    """The result of ``train_model``. Any function that takes a model accepts it.

    Attributes
    ----------
    model : Model
        Trained on every row. ``metadata.resampling`` holds the results of ``cv`` and ``stability``.
    report : MetricsReport or None
        The held-out metrics of a separate fit; printing it gives the command's table. None with
        ``no_score``, or if there are too few rows.
    curve : list of PruningPoint or None
        For the self-tuning tree, the cross-validated loss by leaf count.
    messages : tuple of str
        What the command prints on standard error: how the data was read, and what was found in it.
    """

    model: Model
    report: MetricsReport | None
    curve: list[PruningPoint] | None
    messages: tuple[str, ...]

    @property
    def metrics(self) -> dict[str, Any] | None:
        """``report`` as the dict that ``glasstree evaluate --json`` prints."""
        return None if self.report is None else dict(json.loads(json.dumps(self.report.to_dict())))

    @property
    def model_(self) -> Model:
        return self.model

    def __repr__(self) -> str:
        return f"<TrainingResult with {self.model!r}>"


class TrainingListener(Protocol):
    """Receives the events of ``run_training``."""

    def on_message(self, message: str, is_warning: bool) -> None:
        """Receive a finding. A warning is one that the user may need to act on."""

    def on_model(self, result: FitResult) -> None:
        """Receive the final model, after it has been saved and evaluated."""

    def track_progress(self, description: str) -> AbstractContextManager[StatusCallback | None]: ...


class _WarningListener:
    def on_message(self, message: str, is_warning: bool) -> None:
        if is_warning:
            warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent), contextlib.__file__))

    def on_model(self, result: FitResult) -> None:
        pass

    def track_progress(self, description: str) -> AbstractContextManager[None]:
        return nullcontext()


class _SilentListener(_WarningListener):
    def on_message(self, message: str, is_warning: bool) -> None:
        pass


@dataclass(frozen=True)
class _MessageLog:
    """Keeps the messages for the result, and forwards each to ``listener``."""

    listener: TrainingListener
    messages: list[str] = field(default_factory=list)

    def add_messages(self, *messages: str, is_warning: bool = False) -> None:
        for message in messages:
            self.messages.append(message)
            self.listener.on_message(message, is_warning)

    def add_warnings(self, *messages: str) -> None:
        self.add_messages(*messages, is_warning=True)


def train_model(data: DataSource, target: str, **options: Unpack[TrainingOptions]) -> TrainingResult:
    """Train a tree exactly as ``glasstree fit`` does.

    Parameters
    ----------
    data : path, data frame, dict of columns, or Dask frame
        The table, including the target. With ``cluster``, a directory of Parquet files.
    target : str
        The column to predict.
    **options
        The command's flags, spelled with underscores: ``max_leaf_nodes=8``, ``ignore=["id"]``,
        ``no_score=True``, ``out="model.json"``. Values are Python objects, as in
        ``grid={"max_depth": [3, 5, None]}``.
    """
    return run_training(data, target, options, _WarningListener())


def run_training(
    data: DataSource, target: str, options: Mapping[str, Any], listener: TrainingListener
) -> TrainingResult:
    check_option_names(options)
    log = _MessageLog(listener)
    test_fraction = get_test_fraction(options)
    roles = build_column_roles(target, options)
    config = build_training_config(options)
    if model_path := options.get("out"):
        _check_model_path(Path(model_path), data)
    with _open_backend(data, roles, config, options, log) as (backend, roles):
        training_data = _screen_and_report(backend, roles, options, log)
        if options.get("positive") is not None:
            config = orient_monotonic_constraints(config, training_data.backend.sample.target)
        with listener.track_progress(translate("Training")) as on_progress:
            result = fit_model(config, training_data, on_progress)
        if result.pruning_curve:  # No other size is built, so free the unpruned trees before the next fit.
            result = result._replace(pruning_curve=replace(result.pruning_curve, candidates={}))
        if options.get("cv") or options.get("stability"):
            resample_count = DEFAULT_RESAMPLE_COUNT if options.get("stability") else None
            with listener.track_progress(translate("Resampling")) as on_progress:
                model = add_resampling_summary(
                    result.model, config, training_data, options.get("cv"), resample_count, on_progress
                )
            result = result._replace(model=model)
        if model_path:
            save(result.model, model_path)
        log.add_messages(*summaries.describe_monotonic_constraints(result.model, result.learner))
        log.add_messages(*summaries.describe_fit(result))
        log.add_warnings(*summaries.describe_constant_decision(result.model))
        report = None if test_fraction is None else _score_holdout(config, training_data, test_fraction, log)
        if report and report.verdict and (not result.pruning_curve or result.pruning_curve.beats_baseline):
            log.add_messages(
                translate(
                    "The tree found nothing reliable: with the same options, a tree did not beat the "
                    "baseline on held-out rows."
                )
            )
        listener.on_model(result)
    curve = result.pruning_curve.points if result.pruning_curve else None
    return TrainingResult(result.model, report, curve, tuple(log.messages))


def load_training_data(
    data: DataSource, target: str, options: Mapping[str, Any]
) -> tuple[TrainingData, list[str]]:
    """Read and screen rows in memory as ``run_training`` does. Return them, and the messages about them."""
    log = _MessageLog(_SilentListener())
    roles = build_column_roles(target, options)
    with _open_backend(data, roles, TrainingConfig(AutoTuner()), options, log) as (backend, roles):
        return _screen_and_report(backend, roles, options, log), log.messages


def _check_model_path(model_path: Path, data: DataSource) -> None:
    if (
        isinstance(data, str | os.PathLike)
        and model_path.exists()
        and model_path.resolve() == Path(data).resolve()
    ):
        raise InputError(
            translate(
                "{model_path} is the training data, and saving would overwrite it. Choose another path.",
                model_path=model_path,
            )
        )
    check_writable(model_path)


@contextmanager
def _open_backend(
    data: DataSource, roles: ColumnRoles, config: TrainingConfig, options: Mapping[str, Any], log: _MessageLog
) -> Iterator[tuple[Backend, ColumnRoles]]:
    """Yield the labeled rows, and ``roles`` with the table's own column names."""
    task = options.get("task")
    is_path = isinstance(data, str | os.PathLike)
    if options.get("cluster") is not None or is_dask_collection(data):
        reader_options = ReaderOptions.__optional_keys__ - {"missing", "column_missing"}
        reject_options(
            options, ["grid", "cv", "stability", *reader_options], "cannot be combined with --cluster"
        )
        from glasstree.training.cluster_loading import open_cluster_backend

        with open_cluster_backend(
            data, roles, config, options.get("cluster"), task, build_read_options(options), log.add_messages
        ) as opened:
            yield opened
        return

    if not is_path:
        reject_options(options, ReaderOptions.__optional_keys__ - _VALUE_OPTIONS, "applies only to a file")
    elif Path(str(data)).is_dir():
        raise InputError(
            translate("{data} is a directory. To train on its Parquet files, add --cluster local.", data=data)
        )
    source, roles = read_source(data, roles, build_read_options(options), task)
    dataset, row_indices = encode_labeled_rows(source, roles, roles.select_inputs(source.column_names), task)
    rows = format_plural(dataset.row_count, "row")
    log.add_messages(
        translate("Read {rows} of {name}.", rows=rows, name=Path(str(data)).name)
        if is_path
        else translate("Read {rows}.", rows=rows)
    )
    log.add_warnings(*source.notes, *describe_unlabeled_rows(source, row_indices))
    log.add_messages(summaries.format_target_summary(dataset.target))
    if not task and isinstance(source.get_column(roles.target), np.ndarray):
        log.add_messages(*summaries.describe_inferred_task(dataset.target))
    yield MemoryBackend(dataset), roles


def _screen_and_report(
    backend: Backend, roles: ColumnRoles, options: Mapping[str, Any], log: _MessageLog
) -> TrainingData:
    split_column = roles.group or roles.time
    if split_column and split_column not in (*roles.use, *roles.ignore):
        log.add_messages(
            translate(
                "Left out {split_column!r}, which defines the validation folds. To use it as a feature "
                "too, add --use {split_column!r}.",
                split_column=split_column,
            )
        )
    unusable_columns = backend.unusable_columns
    for name in unusable_columns.keys() & set(roles.use):
        raise InputError(
            translate(
                "--use {name!r}: {unusable_column}. Merge some of its levels first.",
                name=name,
                unusable_column=unusable_columns[name],
            )
        )

    data = screen_data(backend, positive=options.get("positive"), kept_columns=roles.use)
    metadata = data.metadata
    for name, reason in metadata.dropped_features.items():
        hint = "" if name in unusable_columns else translate(" To keep it, add --use {name!r}.", name=name)
        log.add_warnings(
            translate(
                "Left out {name!r}: {reason}.{hint}", name=name, reason=translate_message(reason), hint=hint
            )
        )
    table = data.backend.sample.table
    if not table.schema.features:
        raise InputError(translate("Every column looks like an identifier. Keep one with --use."))
    for name in find_possible_row_numbers(table):
        if name not in roles.use:
            log.add_warnings(
                translate("Column {name!r} may be a row identifier. If so, add --ignore {name!r}.", name=name)
            )

    if isinstance(backend, MemoryBackend):
        log.add_warnings(
            *describe_suspicious_columns(data.backend.sample, has_groups=split_column is not None)
        )

    # A sample's missing-value counts would be mistaken for the dataset's.
    is_sample = not isinstance(backend, MemoryBackend)
    log.add_messages(*summaries.format_feature_summary(table.take(np.arange(0)) if is_sample else table))
    log.add_messages(
        *summaries.describe_duplicates(
            metadata.duplicate_count, table.row_count, backend.row_count, split_column
        )
    )
    for name, evidence in metadata.suspected_leaks.items():
        log.add_warnings(
            translate(
                "Column {name!r} may leak the target: {evidence}.",
                name=name,
                evidence=translate_message(evidence),
            )
        )
    # A dropped column is not an input of the model, so an array of rows need not have it.
    return TrainingData(
        data.backend.replace_table(replace(table, schema=Schema.of(table.schema.feature_columns))), metadata
    )


def _score_holdout(
    config: TrainingConfig, data: TrainingData, test_fraction: float, log: _MessageLog
) -> MetricsReport | None:
    if data.backend.row_count < MIN_ROWS_TO_SCORE:
        log.add_messages(
            translate(
                "No held-out score: with fewer than {min_rows_to_score} rows, sampling error would "
                "dominate it.",
                min_rows_to_score=MIN_ROWS_TO_SCORE,
            )
        )
        return None
    try:
        with log.listener.track_progress(translate("Evaluating")) as on_progress:
            return evaluate_on_holdout(config, data, test_fraction, on_progress)
    except InputError as error:  # Training still succeeds: the model is valid and already saved.
        log.add_warnings(translate("No held-out score. {error}", error=error))
        return None
