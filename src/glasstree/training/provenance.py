"""The metadata that records how a model was trained: the learner, and each feature's distribution."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from glasstree.array_types import Array, FloatArray
from glasstree.learn.learner import Learner
from glasstree.learn.sampling import compute_sample_indices, get_sample_fractions
from glasstree.model.levels import restrict_distributions
from glasstree.model.metadata import FeatureDistribution
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.table import Table

DISTRIBUTION_SAMPLE_ROWS = 5_000
DISTRIBUTION_BIN_COUNT = 10
# A level that so many rows share identifies no one, so a model may name it without needing it.
MIN_COMMON_LEVEL_ROWS = 50
MIN_COMMON_LEVEL_FRACTION = 0.01


def serialize_learner(learner: Learner) -> dict[str, Any]:
    """Return the algorithm, and the parameters that differ from its defaults, as JSON values."""
    parameters = {"algorithm": learner.algorithm}
    for field in fields(learner):
        value = convert_to_json(getattr(learner, field.name))
        if value != field.default:
            parameters[field.name] = value
    return parameters


def convert_to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    is_json = (
        value is None or isinstance(value, str | int) or (isinstance(value, float) and np.isfinite(value))
    )
    return value if is_json else str(value)


def find_features_with_missing(table: Table) -> tuple[str, ...]:
    # Most such features have a missing value among their first rows, which saves scanning the others.
    return tuple(
        feature.name
        for feature, values in zip(table.schema.features, table.columns, strict=True)
        if np.isnan(values[:100].min()) or np.isnan(values.min())
    )


def find_common_levels(table: Table, row_count: int, feature_index: int) -> list[Level]:
    """Return a feature's common levels. ``table`` is all ``row_count`` rows, or a uniform sample of them."""
    column = table.schema.feature_columns[feature_index]
    if not column.levels:
        return []
    codes = table.columns[feature_index]
    counts = np.bincount(np.fmin(codes, len(column.levels)).astype(np.intp))[: len(column.levels)]
    min_fraction = max(MIN_COMMON_LEVEL_ROWS / row_count, MIN_COMMON_LEVEL_FRACTION)
    return [column.levels[code] for code in np.flatnonzero(counts / table.row_count >= min_fraction).tolist()]


def prepare_distributions(
    table: Table, weights: FloatArray | None, schema: Schema
) -> Callable[[], dict[str, FeatureDistribution]]:
    """Copy a sample of ``table``, and return a function that describes each feature of that sample.

    The distributions name only the levels that ``schema`` has.
    """
    sample = _sample_rows(table, weights)

    def compute_distributions() -> dict[str, FeatureDistribution]:
        columns = zip(sample.schema.feature_columns, sample.columns, strict=True)
        distributions = {column.name: _compute_distribution(column, values) for column, values in columns}
        return restrict_distributions(distributions, schema)

    return compute_distributions


def _sample_rows(table: Table, weights: FloatArray | None) -> Table:
    """Return a copy of at most DISTRIBUTION_SAMPLE_ROWS rows, drawn in proportion to ``weights``."""
    if weights is None and table.row_count <= DISTRIBUTION_SAMPLE_ROWS:
        return table.take(np.arange(table.row_count))
    if weights is None:
        return table.take(compute_sample_indices(table.row_count, DISTRIBUTION_SAMPLE_ROWS))
    positions, cumulative_weights = get_sample_fractions(DISTRIBUTION_SAMPLE_ROWS), weights.cumsum()
    return table.take(np.searchsorted(cumulative_weights, positions * cumulative_weights[-1], "right"))


def _compute_distribution(column: Column, values: Array) -> FeatureDistribution:
    """Return the fractions in the most frequent levels and in all others, or in each bin between deciles."""
    known_values = np.sort(values[values == values].astype(np.float64))
    known_count = len(known_values)
    levels = edges = None
    if column.is_categorical:
        codes, counts = np.unique(known_values, return_counts=True)
        top_indices = np.argsort(-counts, kind="stable")[:DISTRIBUTION_BIN_COUNT]
        levels = tuple(column.levels[int(code)] for code in codes[top_indices])
        counts = np.append(counts[top_indices], known_count - counts[top_indices].sum())
    else:
        decile_indices = np.arange(1, DISTRIBUTION_BIN_COUNT) * known_count // DISTRIBUTION_BIN_COUNT
        deciles = np.unique(known_values[decile_indices]) if known_count else known_values
        edges = tuple(deciles[np.isfinite(deciles)].tolist())
        counts = np.diff([0, *np.searchsorted(known_values, edges, "right"), known_count])
    return FeatureDistribution(
        fractions=tuple((counts / len(values)).tolist()),
        missing_fraction=1 - known_count / len(values),
        levels=levels,
        edges=edges,
    )
