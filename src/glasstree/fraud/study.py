"""The steps of a study, ordered so that no information from the test rows reaches the model."""

import os
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from glasstree.errors import InputError, make_unknown_name_error
from glasstree.evaluate.binary_report import evaluate_binary_scores
from glasstree.evaluate.thresholds import ThresholdObjective
from glasstree.fraud.baselines import BaselineComparison, StepCallback
from glasstree.fraud.data_split import DataSplit, split_dataset
from glasstree.fraud.dataset import build_study_dataset
from glasstree.fraud.diagnostics import collect_warnings, summarize_data
from glasstree.fraud.features import SECONDS_PER_DAY, build_features, is_in_seconds
from glasstree.fraud.results import Study, check_output_directory
from glasstree.fraud.settings import StudySettings
from glasstree.fraud.source_file import SourceFile
from glasstree.fraud.tuning import ValidationCurve, describe_tuning, make_validation_folds, train_alert_model
from glasstree.model.alerts import get_positive_class_index
from glasstree.table.dataset import Dataset
from glasstree.table.files import ReadOptions
from glasstree.table.files.options import format_option_hint
from glasstree.training.backend import MemoryBackend
from glasstree.training.fingerprint import prepare_fingerprint
from glasstree.training.loading import DataSource, read_source
from glasstree.training.pipeline import screen_data
from glasstree.translation import translate


def fraud_study(
    data: DataSource,
    target: str,
    *,
    out: str | os.PathLike[str] | None = None,
    compare: bool = True,
    compare_rebalancing: bool = False,
    reading: ReadOptions | None = None,
    n_jobs: int | None = None,
    progress: StepCallback | None = None,
    **settings: Any,
) -> Study:
    """Study a rare event: hold out test rows, tune a tree and its threshold, then score the test rows once.

    Parameters
    ----------
    data : data frame, dict of columns, or path
    target : str
        The target column, which must have two classes.
    out : path
        A directory in which to write ``model.json``, ``report.html``, ``metrics.json`` and ``scores.csv``.
    compare : bool
        Also evaluate an untuned tree and scikit-learn's histogram gradient boosting.
    compare_rebalancing : bool
        Also tune and evaluate a tree under every rebalancing method.
    reading : ReadOptions
        How to read ``data`` if it is a path.
    n_jobs : int
        The number of threads. The default is one per core.
    progress : callable
        Called with a description of each step as it starts.
    **settings
        The fields of ``StudySettings``, such as ``time``, ``amount``, ``rebalance`` and ``recall``.
    """
    setting_names = [field.name for field in fields(StudySettings)]
    for name in settings:
        if name not in setting_names:
            raise make_unknown_name_error("setting", name, setting_names)
    study_settings = StudySettings(target=target, **settings)
    if out is not None:
        check_output_directory(out)  # Fail before the study runs, not after.
    study = run_study(
        data,
        study_settings,
        compare=compare,
        compare_rebalancing=compare_rebalancing,
        read_options=reading,
        n_jobs=n_jobs,
        on_progress=progress,
    )
    if out is not None:
        study.save(out)
    return study


def run_study(
    data: DataSource,
    settings: StudySettings,
    *,
    compare: bool = False,
    compare_rebalancing: bool = False,
    read_options: ReadOptions | None = None,
    n_jobs: int | None = None,
    on_progress: StepCallback | None = None,
) -> Study:
    """Run a study with existing ``settings``, such as ``StudySettings.from_model(model)`` on new rows.

    The other parameters are as in ``fraud_study``.
    """
    report_step = on_progress or (lambda description: None)
    report_step(translate("Reading and splitting the rows"))
    read_options = read_options or ReadOptions()
    # The reader's categorical columns move to the settings, so that the model stores them.
    settings = replace(
        settings, categories=list(dict.fromkeys([*read_options.categories, *settings.categories]))
    )
    source_table, roles = read_source(data, settings.column_roles, read_options)
    settings = settings.replace_column_roles(roles)
    dataset = build_study_dataset(source_table, roles)
    split = split_dataset(dataset, settings)
    objective = _resolve_threshold_objective(dataset.rows, split, settings)
    features = build_features(dataset, split.train_indices, settings)
    rows = replace(dataset.rows, table=features.table)
    train = rows.take(split.train_indices)
    training_data = screen_data(MemoryBackend(train), positive=settings.positive, kept_columns="all")
    folds = make_validation_folds(training_data.backend.sample, settings.seed)

    report_step(translate("Tuning the tree"))
    tuned = train_alert_model(
        training_data,
        folds,
        replace(settings, time=dataset.time_column.name if dataset.time_column else None),
        objective,
        n_jobs,
        on_progress=partial(_report_tuning_progress, report_step),
    )
    source = None
    if source_table.file:
        source = SourceFile(
            Path(str(data)).name,
            replace(read_options, categories=()),
            source_table.file.notes,
            source_table.file.redacted_notes,
        )
    model = tuned.model.replace_metadata(
        dropped_features=features.dropped_features,
        # Retraining uses it to avoid testing this tree on its own training rows.
        training_end_time=None if train.times is None else float(train.times.max()),
        # It lets ``glasstree evaluate`` recognize the file that was studied.
        data_fingerprint=prepare_fingerprint(tuned.model, features.table)(),
    )
    threshold = tuned.threshold
    assert threshold is not None

    # The model is now final. Nothing below may change it.
    report_step(translate("Scoring the test rows"))
    test_indices = split.test_indices
    test = rows.take(test_indices)
    positive_index = get_positive_class_index(model)
    is_positive = test.target.class_indices == positive_index
    scores = model.predict_values(test.table, n_jobs)[:, positive_index]
    test_report = evaluate_binary_scores(
        is_positive, scores, threshold.value, test.amounts, seed=settings.seed
    )
    score_frame = pl.DataFrame(
        {
            "row": dataset.input_row_indices[test_indices],
            "label": is_positive.astype(np.int8),
            "score": scores,
        }
    )
    data_summary = summarize_data(dataset, split, folds, positive_index)
    comparison = BaselineComparison(
        data=training_data,
        folds=folds,
        settings=settings,
        tuned=tuned,
        test_table=test.table,
        test_report=test_report,
        n_jobs=n_jobs,
        on_progress=report_step,
    )
    return Study(
        model=model,
        settings=StudySettings.from_model(model),
        is_positive_specified=settings.positive is not None,
        split_strategy=split.strategy,
        data_summary=data_summary,
        tuning_summary=describe_tuning(tuned, settings),
        validation_curve=ValidationCurve.from_result(tuned),
        threshold=threshold,
        test=test_report,
        test_table=model.encode_table(test.table),
        scores=score_frame.sort("row"),
        comparisons=comparison.compare_models() if compare else (),
        rebalancing=comparison.compare_rebalancing_methods() if compare_rebalancing else (),
        warnings=collect_warnings(
            dataset, data_summary, model.metadata.suspected_leaks, threshold, test_report
        ),
        fingerprint=dataset.compute_fingerprint(),
        source=source,
    )


def _resolve_threshold_objective(
    rows: Dataset, split: DataSplit, settings: StudySettings
) -> ThresholdObjective | float:
    """Return the objective that ``settings`` asks for, or the threshold itself if it specifies one."""
    if settings.threshold is not None:
        return settings.threshold
    rows_per_day = 1.0  # Only alerts_per_day uses it.
    if settings.alerts_per_day is not None:
        if rows.times is None or not is_in_seconds(rows.times):
            raise InputError(
                f"{format_option_hint('alerts_per_day')} needs a time column of seconds or timestamps. "
                f"Name one with {format_option_hint('time')}, or use {format_option_hint('alert_rate')}."
            )
        distinct_times, row_counts = np.unique(rows.times[split.train_indices], return_counts=True)
        # The rows at the last time fill an interval beyond the measured span: an entire day, for dates.
        rows_per_day = float(row_counts[:-1].sum() / np.ptp(distinct_times) * SECONDS_PER_DAY)
    return settings.build_objective(len(split.test_indices), rows_per_day)


def _report_tuning_progress(report_step: StepCallback, fraction: float) -> None:
    # A fixed width, because a terminal redraws the line.
    report_step(translate("Tuning the tree, {fraction:4.0%}", fraction=fraction))
