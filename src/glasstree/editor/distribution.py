"""A feature's distribution in one node, with the outcome in each bin."""

from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.table.dataset import Dataset
from glasstree.table.float32 import widen_float32
from glasstree.table.schema import Level

BIN_COUNT = 24
TAIL_FRACTION = 0.01  # Each tail joins its outermost bin, so that outliers do not flatten the others.


class DistributionBin(NamedTuple):
    rows: float  # Unweighted. A row that reaches several nodes counts as its fraction in this one.
    outcome: float | None  # The weighted event rate, or the target's mean. None in an empty bin.


class NodeDistribution(NamedTuple):
    """There is a bin for each of ``levels``, or else between each pair of adjacent ``edges``.

    ``event`` is the class whose rate the bins give, or None in regression.
    """

    levels: tuple[Level, ...]
    edges: tuple[float, ...]
    bins: tuple[DistributionBin, ...]
    missing: DistributionBin
    event: Level | None


def compute_node_distribution(
    dataset: Dataset, row_fractions: FloatArray, feature: int, event_index: int | None
) -> NodeDistribution:
    rows = np.flatnonzero(row_fractions)
    column = dataset.table.schema.feature_columns[feature]
    values = widen_float32(dataset.table.columns[feature][rows])
    edges = np.zeros(0)
    bin_indices, bin_count = values, len(column.levels)
    if not column.is_categorical:
        edges = _compute_bin_edges(values[np.isfinite(values)])
        bin_indices, bin_count = np.searchsorted(edges[1:-1], values).astype(np.float64), len(edges) - 1
    indices = np.where(np.isnan(values), bin_count, bin_indices).astype(np.intp)
    fractions = row_fractions[rows]
    weights = fractions if dataset.weights is None else fractions * dataset.weights[rows]
    outcomes = dataset.target.values[rows]
    if event_index is not None:
        outcomes = (outcomes == event_index).astype(np.float64)
    sums = (
        np.bincount(indices, terms, bin_count + 1).tolist()
        for terms in (fractions, weights, weights * outcomes)
    )
    *bins, missing = (
        DistributionBin(row_count, total / weight if weight else None)
        for row_count, weight, total in zip(*sums, strict=True)
    )
    event = None if event_index is None else dataset.target.classes[event_index]
    return NodeDistribution(column.levels, tuple(edges.tolist()), tuple(bins), missing, event)


def _compute_bin_edges(values: FloatArray) -> FloatArray:
    """Return at least two edges, at the multiples of a round width. A bin includes its upper edge."""
    if not len(values):
        return np.array([0.0, 1.0])
    low, high = np.quantile(values, [TAIL_FRACTION, 1 - TAIL_FRACTION])
    if low == high:
        low, high = values.min(), values.max()
    min_width = high / BIN_COUNT - low / BIN_COUNT or max(abs(low), 1.0)
    if (values == np.floor(values)).all():
        min_width = max(min_width, 1.0)
    unit = 10.0 ** np.floor(np.log10(min_width))
    width = next(factor * unit for factor in (1, 2, 5, 10, 20) if factor * unit >= min_width)
    first, last = int(np.ceil(low / width)) - 1, int(np.ceil(high / width))
    return np.array([float(f"{index * width:.15g}") for index in range(first, last + 1)])
