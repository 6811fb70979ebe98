"""A study's test set, which is fixed before anything is learned."""

from bisect import bisect_left
from typing import Literal, NamedTuple

import numpy as np

from glasstree.array_types import IntArray
from glasstree.errors import InputError
from glasstree.evaluate.splitters import compute_test_counts, split_holdout
from glasstree.formatting import format_count, format_plural
from glasstree.fraud.dataset import StudyDataset
from glasstree.fraud.settings import StudySettings
from glasstree.table.dataset import Dataset
from glasstree.table.inference import MAX_ROWS
from glasstree.translation import translate

# What stays on one side of every split: rows with equal times, the rows of a group, duplicate rows, or only
# each single row. These strings are the values of "data.split_by" in metrics.json.
type SplitStrategy = Literal["time", "groups", "copies", "rows"]

MIN_TRAINING_ROWS_PER_CLASS = 5
MIN_TEST_ROWS_PER_CLASS = 1


class DataSplit(NamedTuple):
    strategy: SplitStrategy
    train_indices: IntArray
    test_indices: IntArray


def split_dataset(dataset: StudyDataset, settings: StudySettings) -> DataSplit:
    """Hold out the test rows. Raises ``InputError`` if either class has too few training or test rows."""
    rows = dataset.rows
    strategy = _select_strategy(dataset)
    original_rows = rows.find_original_rows()
    if strategy in ("time", "groups"):
        min_count = MIN_TRAINING_ROWS_PER_CLASS + MIN_TEST_ROWS_PER_CLASS
    else:
        min_count = _compute_min_class_count(
            np.bincount(rows.target.class_indices[original_rows]), settings.test_share
        )
    _check_class_counts(
        rows, original_rows, min_count, translate("The table"), translate("Supply more rows of that class.")
    )

    train_indices, test_indices = split_holdout(rows, settings.test_share, settings.seed)
    earliest, latest = (
        (translate(" (the earliest rows)"), translate(" (the latest rows)"))
        if strategy == "time"
        else ("", "")
    )
    hint = translate("Supply more rows of that class, or change the held-out fraction with --test-share.")
    _check_class_counts(
        rows,
        train_indices,
        MIN_TRAINING_ROWS_PER_CLASS,
        translate("The training set{earliest}", earliest=earliest),
        hint,
    )
    _check_class_counts(
        rows, test_indices, MIN_TEST_ROWS_PER_CLASS, translate("The test set{latest}", latest=latest), hint
    )
    return DataSplit(strategy, train_indices, test_indices)


def _select_strategy(dataset: StudyDataset) -> SplitStrategy:
    if dataset.rows.times is not None:
        return "time"
    if dataset.rows.groups is not None:
        return "groups"
    duplicates = dataset.duplicates
    return "rows" if duplicates.chance_count > duplicates.copy_count else "copies"


def _compute_min_class_count(class_counts: IntArray, test_fraction: float) -> int:
    """Return the fewest rows of the rarer class that a stratified split divides into enough on each side."""
    rare_index = class_counts.argmin()

    def is_sufficient(rare_count: int) -> bool:
        counts = np.where(np.arange(2) == rare_index, rare_count, class_counts)
        test_count = int(compute_test_counts(counts, test_fraction)[rare_index])
        return MIN_TEST_ROWS_PER_CLASS <= test_count <= rare_count - MIN_TRAINING_ROWS_PER_CLASS

    return bisect_left(range(MAX_ROWS), True, key=is_sufficient)


def _check_class_counts(
    rows: Dataset, row_indices: IntArray, min_count: int, description: str, hint: str
) -> None:
    target = rows.target
    class_counts = np.bincount(target.class_indices[row_indices], minlength=2)
    rare_count = int(class_counts.min())
    if rare_count < min_count:
        rare_label = target.classes[class_counts.argmin()]
        raise InputError(
            translate(
                "{description} has {rare_count} of its {rows} with {name} = {rare_label!r}, and a study "
                "needs at least {min_count} there. {hint}",
                description=description,
                rare_count=format_count(rare_count),
                rows=format_plural(len(row_indices), "row"),
                name=target.name,
                rare_label=rare_label,
                min_count=min_count,
                hint=hint,
            )
        )
