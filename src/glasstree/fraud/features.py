"""Selection and derivation of the features that a study's tree may split on, from training rows only."""

from dataclasses import dataclass, replace

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.fraud.dataset import StudyDataset
from glasstree.fraud.settings import StudySettings
from glasstree.stored_messages import format_message, translate_message
from glasstree.table.encoding import compute_hour_of_day
from glasstree.table.files.options import format_stored_option_hint
from glasstree.table.schema import Column, Feature, Schema
from glasstree.table.table import Table
from glasstree.translation import translate

SECONDS_PER_DAY = 86_400

_MAX_EPOCH_SECONDS = 1e11  # The year 5138. Larger times must be in a smaller unit, such as milliseconds.
_TIME_PROXY_SAMPLE_ROWS = 3_000
_TIME_PROXY_PERIOD_COUNT = 3
_MIN_TIME_PROXY_ROWS_PER_PERIOD = 20
_TIME_PROXY_QUANTILES = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class StudyFeatures:
    """The schema of ``table`` reads the raw input columns, so scoring needs no separate preprocessing."""

    table: Table
    dropped_features: dict[str, str]  # The reason for dropping each column, by name.


def build_features(dataset: StudyDataset, train_indices: IntArray, settings: StudySettings) -> StudyFeatures:
    """Drop unusable columns, replace the time by its hour of day, and keep only the training levels.

    The result has all rows of ``dataset``. Raises ``InputError`` if no feature remains.
    """
    dropped_features = _find_dropped_features(dataset, train_indices, settings)
    time_column = dataset.time_column
    inputs = []
    features = []
    feature_values = []
    for input_index, column in enumerate(dataset.rows.table.schema.inputs):
        values = dataset.rows.table.columns[input_index]
        is_time_column = False
        if time_column is not None and column.name == time_column.name:
            is_time_column = True
            column = time_column  # Type inference may have read a text column of times as categorical.

        if column.name in dropped_features:
            inputs.append(column)
            continue
        if is_time_column and dataset.rows.times is not None:
            name = _make_unique_name(f"hour of {column.name}", dataset.rows.table.schema)
            features.append(Feature(name, input_index, is_hour_of_day=True))
            feature_values.append(compute_hour_of_day(dataset.rows.times))
        else:
            if column.is_categorical:
                column, values = _restrict_to_training_levels(column, values, train_indices)
            features.append(Feature(column.name, input_index))
            feature_values.append(values)
        inputs.append(column)

    if not features:
        reasons = "; ".join(
            f"{name!r}: {translate_message(reason)}" for name, reason in dropped_features.items()
        )
        raise InputError(
            translate(
                "No column is left to learn from ({reasons}). Add columns, or keep one with {option}.",
                reasons=reasons,
                option=format_stored_option_hint("use"),
            )
        )
    schema = Schema(tuple(inputs), tuple(features))
    return StudyFeatures(Table(schema, dataset.rows.table.row_count, feature_values), dropped_features)


def is_in_seconds(times: FloatArray) -> bool:
    """Return whether ``times`` are small enough to be numbers of seconds."""
    return bool(np.abs(times).max() < _MAX_EPOCH_SECONDS)


def _find_dropped_features(
    dataset: StudyDataset, train_indices: IntArray, settings: StudySettings
) -> dict[str, str]:
    """Return the reason for dropping each column. If several reasons apply, the last one assigned is kept."""
    reasons = {}
    if dataset.rows.times is not None:
        for name in _find_time_proxies(dataset, train_indices, settings):
            reasons[name] = format_message("it rises or falls with the time, like a counter")
    reasons.update(dataset.identifiers)
    for column in dataset.rows.table.schema.inputs:
        if column.kind == "time" and column.name not in settings.use:
            reasons[column.name] = format_message(
                "it is a timestamp, and later rows will lie beyond its training range"
            )
    if dataset.time_column is not None and dataset.rows.times is not None:
        reasons.pop(dataset.time_column.name, None)
        problem = _describe_unusable_hour(dataset.rows.times[train_indices])
        if problem is not None:
            reasons[dataset.time_column.name] = format_message(
                "it orders the split, but gives no hour of day: {problem}", problem=problem
            )
    if settings.group is not None and settings.group not in settings.use:
        reasons[settings.group] = format_message("it is the group column")
    for name in settings.ignore:
        reasons[name] = format_message("as requested")
    return reasons


def _find_time_proxies(dataset: StudyDataset, train_indices: IntArray, settings: StudySettings) -> list[str]:
    """Return the numeric columns that would let the tree split on time indirectly, such as serial numbers."""
    stride = len(train_indices) // _TIME_PROXY_SAMPLE_ROWS + 1
    periods = np.array_split(train_indices[::stride], _TIME_PROXY_PERIOD_COUNT)  # The rows are in time order.
    exempt_names = (settings.amount, *settings.use)
    return [
        column.name
        for column, values in zip(dataset.rows.table.schema.inputs, dataset.rows.table.columns, strict=True)
        if column.kind == "number"
        and column.name not in exempt_names
        and _has_time_trend([values[row_indices] for row_indices in periods])
    ]


def _has_time_trend(values_by_period: list[Array]) -> bool:
    """Return whether nearly all values of each period lie above, or all below, those of the period before."""
    finite_values = [values[np.isfinite(values)].astype(float) for values in values_by_period]
    if min(map(len, finite_values)) < _MIN_TIME_PROXY_ROWS_PER_PERIOD:
        return False
    lows, medians, highs = np.transpose(
        [np.quantile(values, _TIME_PROXY_QUANTILES) for values in finite_values]
    )
    is_increasing = (lows[1:] >= highs[:-1]) & (np.diff(medians) > 0)
    is_decreasing = (highs[1:] <= lows[:-1]) & (np.diff(medians) < 0)
    return bool(is_increasing.all() or is_decreasing.all())


def _describe_unusable_hour(train_times: FloatArray) -> str | None:
    """Return why ``train_times`` give no useful hour of day, or None if they do."""
    if not is_in_seconds(train_times):
        return format_message("its values are too large to be seconds")
    if np.ptp(train_times) < SECONDS_PER_DAY:
        return format_message("read as seconds, the training rows span less than a day")
    if not np.ptp(compute_hour_of_day(train_times)):
        return format_message("every training row has the same hour")
    return None


def _restrict_to_training_levels(
    column: Column, codes: Array, train_indices: IntArray
) -> tuple[Column, Array]:
    """Recode a categorical column to its training levels. Other levels become missing, as when scoring."""
    missing_code = len(column.levels)
    integer_codes = np.nan_to_num(codes, nan=missing_code).astype(np.intp)
    train_counts = np.bincount(integer_codes[train_indices], minlength=missing_code + 1)
    train_codes = np.flatnonzero(train_counts[:missing_code])
    code_mapping = np.full(missing_code + 1, np.nan, np.float32)
    code_mapping[train_codes] = np.arange(len(train_codes))
    train_levels = tuple(column.levels[code] for code in train_codes.tolist())
    return replace(column, levels=train_levels), code_mapping[integer_codes]


def _make_unique_name(name: str, schema: Schema) -> str:
    while any(column.name == name for column in schema.inputs):
        name += " (derived)"
    return name
