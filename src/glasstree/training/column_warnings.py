"""Warnings about columns that are valid, but probably do not mean what the user intends."""

from collections.abc import Iterator, Sequence

import numpy as np

from glasstree.array_types import Array
from glasstree.formatting import format_plural
from glasstree.table.category_matching import normalize_case, normalize_whitespace
from glasstree.table.dataset import Dataset
from glasstree.table.schema import Level
from glasstree.table.target import Target
from glasstree.translation import translate

MAX_EXAMINED_ROWS = 20_000
MAX_EXAMINED_LEVELS = 100  # Comparing more spellings would slow down a small fit.
MIN_WORD_LENGTH = 3  # In a shorter code, such as Aa, the case often has a meaning.

_NINES = frozenset(10.0**digit_count - 1 for digit_count in range(2, 10))  # 99, 999 and so on.
MIN_CODE_TO_VALUE_RATIO = 2  # A positive code exceeds every real value by this factor.

MIN_GROUP_COUNT = 30
MAX_MEAN_GROUP_SIZE = 20
MIN_EXPECTED_DIFFERENCES = 15  # With fewer, the targets of equal values could agree by chance.
MAX_WITHIN_GROUP_DIFFERENCE = 0.3  # Relative to the difference between neighboring groups.


def describe_suspicious_columns(dataset: Dataset, *, has_groups: bool) -> Iterator[str]:
    """Yield a warning for each apparent missing-value code and, unless ``has_groups``, group identifier."""
    rows = dataset.find_original_rows()[:MAX_EXAMINED_ROWS]
    target = dataset.target.take(rows)
    for column, all_values in zip(dataset.table.schema.feature_columns, dataset.table.columns, strict=True):
        values = all_values[rows]
        if column.kind == "number" and (code := _find_missing_code(values)) is not None:
            yield translate(
                "Column {name!r} has {code} in {rows}, apart from its other values. If that means a missing "
                "value, add --column-missing {assignment!r}.",
                name=column.name,
                code=code,
                rows=format_plural(int(np.count_nonzero(all_values == code)), "row"),
                assignment=f"{column.name}={code}",
            )
        if not has_groups and column.kind != "time" and _is_group_identifier(values, target):
            yield translate(
                "Rows with the same {name!r} have nearly the same target, like the rows of one patient or "
                "customer. If so, add --group {name!r}, or the metrics will be optimistically biased.",
                name=column.name,
            )


def describe_estimator_input(dataset: Dataset) -> Iterator[str]:
    """Yield a warning for each mistake that ``train_model`` prevents, and an estimator does not."""
    target = dataset.target
    levels_by_name = {target.name: target.classes}
    for column, values in zip(dataset.table.schema.feature_columns, dataset.table.columns, strict=True):
        levels_by_name.setdefault(column.name, column.levels)
        if column.name == target.name and _is_target_copy(values, target):
            yield translate(
                "X includes the target column {name!r}, so the tree predicts it from itself. Drop it from X.",
                name=column.name,
            )
    for name, levels in levels_by_name.items():
        if len(levels) <= MAX_EXAMINED_LEVELS and (variants := _find_spelling_variants(levels)):
            yield translate(
                "Column {name!r} has both {first!r} and {second!r}, which are kept as different categories. "
                "To merge such spellings, use train_model or read_table.",
                name=name,
                first=variants[0],
                second=variants[1],
            )


def _find_missing_code(values: Array) -> int | None:
    """Return a repeated value such as -999 among non-negative values, or 999 among much lower ones."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    for code in (low, high):
        if abs(code) not in _NINES or np.count_nonzero(values == code) < 2:
            continue
        others = values[(values != code) & (values == values)]
        if not len(others) or others.min() == others.max():
            continue
        if (others.min() >= 0) if code < 0 else (code > MIN_CODE_TO_VALUE_RATIO * others.max()):
            return int(code)
    return None


def _is_group_identifier(values: Array, target: Target) -> bool:
    """Return whether rows with equal integers or levels share their target, while neighboring values do not.

    A numeric feature that predicts the target well has similar targets at neighboring values too.
    """
    if (values > np.floor(values)).any():
        return False
    order = np.argsort(values, kind="stable")[: np.count_nonzero(values == values)]
    _, group_sizes = np.unique(values[order], return_counts=True)
    if len(group_sizes) < max(MIN_GROUP_COUNT, len(order) / MAX_MEAN_GROUP_SIZE):
        return False
    y = target.values[order].astype(np.float64)
    # Each of these rows is compared with the next of its group, and with a row of a following group.
    indices = np.flatnonzero(np.diff(values[order]) == 0)
    other_indices = (indices + np.repeat(group_sizes, group_sizes)[indices]) % len(order)
    within, between = np.abs(y[indices] - y[indices + 1]), np.abs(y[indices] - y[other_indices])
    if not target.is_regression:
        within, between = np.sign(within), np.sign(between)
    has_evidence = np.count_nonzero(between) >= MIN_EXPECTED_DIFFERENCES
    return bool(has_evidence and within.sum() < MAX_WITHIN_GROUP_DIFFERENCE * between.sum())


def _is_target_copy(values: Array, target: Target) -> bool:
    """Return whether ``values`` are the target. A series that was computed from a column keeps its name."""
    y = target.values
    if target.is_regression:
        return np.array_equal(values, y)
    return np.array_equal(values[1:] == values[:-1], y[1:] == y[:-1])  # Classes may be encoded differently.


def _find_spelling_variants(levels: Sequence[Level]) -> tuple[str, str] | None:
    level_by_key: dict[str, str] = {}
    for level in levels:
        if isinstance(level, str):
            text = normalize_whitespace(level)
            key = normalize_case(text) if len(text) >= MIN_WORD_LENGTH else text
            if (other_level := level_by_key.setdefault(key, level)) != level:
                return other_level, level
    return None
