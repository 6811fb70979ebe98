"""A study's data summary and warnings. They are only reported, and never affect the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glasstree.array_types import BoolArray, IntArray
from glasstree.errors import format_value_list
from glasstree.evaluate.binary_report import BinaryReport
from glasstree.evaluate.splitters import Fold
from glasstree.evaluate.thresholds import (
    AlertBudget,
    ConfusionCounts,
    PrecisionTarget,
    RecallTarget,
    ThresholdObjective,
)
from glasstree.formatting import format_count, format_percent, format_plural
from glasstree.fraud.data_split import DataSplit
from glasstree.fraud.dataset import StudyDataset
from glasstree.model.conditions import format_threshold
from glasstree.stored_messages import format_message
from glasstree.table.files.options import format_stored_option_hint
from glasstree.training.thresholds import AlertThreshold
from glasstree.translation import ENGLISH, use_language

MIN_RELIABLE_TEST_POSITIVES = 30
CALIBRATION_TOLERANCE = 0.2  # The allowed relative difference of the mean score from the positive rate.


@dataclass(frozen=True, kw_only=True)
class SubsetSummary:
    """``time_range`` is the formatted first and last time of the rows, or None without a time column."""

    row_count: int
    positive_count: int
    time_range: tuple[str, str] | None

    def to_dict(self) -> dict[str, object]:
        """Return the fields under their keys in ``metrics.json``."""
        return {"n_rows": self.row_count, "n_positives": self.positive_count, "period": self.time_range}


@dataclass(frozen=True, kw_only=True)
class DataSummary:
    """Counts that describe a study's labeled rows.

    Attributes
    ----------
    validation : SubsetSummary
        The training rows that some fold validates on.
    missing_counts : dict
        The number of missing values in each column that has any, in descending order.
    duplicate_count : int
        Rows that repeat an earlier row, ignoring the target and identifiers.
    conflicting_count : int
        Sets of such equal rows that contain both classes.
    invalid_amount_count : int
        Positive rows whose amount is missing, infinite or negative.
    """

    all_rows: SubsetSummary
    train: SubsetSummary
    validation: SubsetSummary
    test: SubsetSummary
    missing_counts: dict[str, int]
    duplicate_count: int
    conflicting_count: int
    invalid_amount_count: int

    def to_dict(self) -> dict[str, object]:
        """Return the fields under their keys in ``metrics.json``."""
        return {
            "whole": self.all_rows.to_dict(),
            "train": self.train.to_dict(),
            "validation": self.validation.to_dict(),
            "test": self.test.to_dict(),
            "gaps": self.missing_counts,
            "n_duplicates": self.duplicate_count,
            "n_conflicting": self.conflicting_count,
            "n_odd_amounts": self.invalid_amount_count,
        }


def summarize_data(
    dataset: StudyDataset, split: DataSplit, folds: Sequence[Fold], positive_index: int
) -> DataSummary:
    """``folds`` index the training rows of ``split``."""
    is_positive = dataset.rows.target.class_indices == positive_index
    validation_indices = split.train_indices[np.concatenate([indices for _, indices in folds])]
    row_count = dataset.rows.table.row_count
    # np.unique_counts sorts, which for mostly distinct values is far faster than the hashing of np.unique.
    positive_hashes, negative_hashes = (
        np.unique_counts(dataset.row_hashes[mask]).values for mask in (is_positive, ~is_positive)
    )
    conflicting_count = len(np.intersect1d(positive_hashes, negative_hashes, assume_unique=True))
    return DataSummary(
        all_rows=_summarize_subset(dataset, is_positive, np.arange(row_count)),
        train=_summarize_subset(dataset, is_positive, split.train_indices),
        validation=_summarize_subset(dataset, is_positive, validation_indices),
        test=_summarize_subset(dataset, is_positive, split.test_indices),
        missing_counts=_count_missing_values(dataset),
        duplicate_count=row_count - (len(positive_hashes) + len(negative_hashes) - conflicting_count),
        conflicting_count=conflicting_count,
        invalid_amount_count=_count_invalid_amounts(dataset, is_positive),
    )


@use_language(ENGLISH)  # The result is stored.
def collect_warnings(
    dataset: StudyDataset,
    summary: DataSummary,
    leaks: Mapping[str, str],
    threshold: AlertThreshold,
    test_report: BinaryReport,
) -> tuple[str, ...]:
    """Return the problems that a reader should know of before relying on the study's metrics."""
    warnings = [
        format_message(
            "Suspected leak in {name!r}: {evidence}. If it is not, every metric here is too "
            "optimistic: exclude the column with {option}.",
            name=name,
            evidence=evidence,
            option=format_stored_option_hint("ignore"),
        )
        for name, evidence in leaks.items()
    ]
    if dataset.rows.times is None and dataset.rows.groups is None:
        timestamp_names = [
            column.name for column in dataset.rows.table.schema.inputs if column.kind == "time"
        ]
        time_candidates = [*dataset.monotonic_columns, *timestamp_names]
        if time_candidates:
            warnings.append(
                format_message(
                    "The rows were split at random, although {time_candidates} may be a time column. If so, "
                    "name it with {option}: a test on later rows is harder, and closer to production use.",
                    time_candidates=format_value_list(time_candidates),
                    option=format_stored_option_hint("time"),
                )
            )
    if dataset.unlabeled_row_count:
        warnings.append(
            format_message(
                "Left out {rows} with a missing target. If a missing target means the negative class, "
                "label those rows.",
                rows=format_plural(dataset.unlabeled_row_count, "row"),
            )
        )
    if threshold.warning:
        warnings.append(format_message("On the validation rows: {warning}", warning=threshold.warning))
    shortfall = _describe_shortfall(threshold.objective, test_report.at_threshold)
    if shortfall is not None:
        warnings.append(
            format_message(
                "The threshold was set for {objective}, but on the test rows {shortfall}.",
                objective=threshold.objective,
                shortfall=shortfall,
            )
        )

    calibration = test_report.calibration
    if summary.test.positive_count < MIN_RELIABLE_TEST_POSITIVES:
        warnings.append(
            format_message(
                "The test set has only {rows}. Rely on the confidence intervals, not on the point estimates.",
                rows=format_plural(summary.test.positive_count, "positive row"),
            )
        )
    elif abs(calibration.mean_score / calibration.positive_rate - 1) > CALIBRATION_TOLERANCE:
        warnings.append(
            format_message(
                "The mean score is {mean_score}, but {positive_rate} of the test rows are positive. "
                "They differ from the training rows: use the scores as a ranking, not as probabilities.",
                mean_score=format_percent(calibration.mean_score),
                positive_rate=format_percent(calibration.positive_rate),
            )
        )
    if summary.invalid_amount_count:
        warnings.append(
            format_message(
                "Positive rows with a missing, infinite or negative amount, which counts as 0: "
                "{invalid_amount_count}.",
                invalid_amount_count=format_count(summary.invalid_amount_count),
            )
        )
    return tuple(warnings)


def _summarize_subset(dataset: StudyDataset, is_positive: BoolArray, row_indices: IntArray) -> SubsetSummary:
    time_range = None
    if dataset.time_column is not None and dataset.rows.times is not None:
        times = dataset.rows.times[row_indices]
        first_time = format_threshold(float(times.min()), dataset.time_column)
        last_time = format_threshold(float(times.max()), dataset.time_column)
        time_range = (first_time, last_time)
    return SubsetSummary(
        row_count=len(row_indices), positive_count=int(is_positive[row_indices].sum()), time_range=time_range
    )


def _count_missing_values(dataset: StudyDataset) -> dict[str, int]:
    missing_counts = {}
    for column, values in zip(dataset.rows.table.schema.inputs, dataset.rows.table.columns, strict=True):
        missing_count = int(np.isnan(values).sum())
        if missing_count:
            missing_counts[column.name] = missing_count
    return dict(sorted(missing_counts.items(), key=lambda item: -item[1]))


def _count_invalid_amounts(dataset: StudyDataset, is_positive: BoolArray) -> int:
    if dataset.rows.amounts is None:
        return 0
    amounts = dataset.rows.amounts[is_positive]
    is_valid = np.isfinite(amounts) & (amounts >= 0)
    return int(np.count_nonzero(~is_valid))


def _describe_shortfall(objective: ThresholdObjective | None, counts: ConfusionCounts) -> str | None:
    """Return how ``counts`` miss ``objective``, or None if they do not."""
    true_positives = format_count(counts.true_positives)
    if isinstance(objective, RecallTarget) and counts.recall < objective.recall:
        positives = format_count(counts.positives)
        return format_message(
            "it caught {true_positives} of {positives} ({recall})",
            true_positives=true_positives,
            positives=positives,
            recall=format_percent(counts.recall),
        )
    if isinstance(objective, PrecisionTarget) and counts.precision < objective.precision:
        alerts = format_plural(counts.alerts, "alert")
        return format_message(
            "{true_positives} of {alerts} were correct ({precision})",
            true_positives=true_positives,
            alerts=alerts,
            precision=format_percent(counts.precision),
        )
    if isinstance(objective, AlertBudget) and counts.alert_rate > objective.alert_rate:
        max_alerts = int(objective.alert_rate * counts.row_count)
        return format_message(
            "it raised {alerts} where {max_alerts} were allowed",
            alerts=format_plural(counts.alerts, "alert"),
            max_alerts=format_count(max_alerts),
        )
    return None
