"""Rebalance the classes while a tree grows.

Tuning passes a resampler only training rows, and afterwards refits the tree's statistics to the real ones.
``ratio`` is the minimum size of any class as a fraction of the largest; 1 makes them equal.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.table.target import Target

type Resampler = Callable[[Dataset], Dataset]

MAX_SYNTHETIC_VALUES = 1_000_000_000  # 8 GB.
# A larger class is split at random into chunks and neighbors are found within each, so the time is linear.
NEIGHBOR_CHUNK_SIZE = 2_000


@dataclass(frozen=True)
class _RatioResampler:
    ratio: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.ratio <= 1:
            raise InputError(
                f"The rebalancing ratio must be above 0 and at most 1 (equal classes), not {self.ratio}."
            )


@dataclass(frozen=True)
class ClassWeightResampler(_RatioResampler):
    """Only reweights: it increases the weights of the smaller classes, and keeps the total weight."""

    def __call__(self, dataset: Dataset) -> Dataset:
        _check_classification(dataset.target)
        class_indices = dataset.target.class_indices
        totals = np.bincount(class_indices, dataset.weights).astype(np.float64)
        new_totals = np.where(totals > 0, np.maximum(totals, self.ratio * totals.max()), 0)
        factors = new_totals / np.where(totals > 0, totals, 1) * (totals.sum() / new_totals.sum())
        return replace(
            dataset, weights=factors[class_indices] * (1.0 if dataset.weights is None else dataset.weights)
        )


@dataclass(frozen=True)
class RandomUndersampler(_RatioResampler):
    """Drop random rows of the larger classes."""

    seed: int = 0

    def __call__(self, dataset: Dataset) -> Dataset:
        class_rows = _group_rows_by_class(dataset)
        generator = np.random.default_rng(self.seed)
        max_count = round(min(map(len, class_rows)) / self.ratio)
        return dataset.take(
            np.sort(np.concatenate([generator.permutation(rows)[:max_count] for rows in class_rows]))
        )


@dataclass(frozen=True)
class SmoteResampler(_RatioResampler):
    """Add rows between a small class's rows and their nearest neighbors in it (Chawla and others, 2002).

    Distances use standardized features, so units do not matter. A value that cannot be interpolated (a
    category, an hour of day or a missing value) is copied from the nearer row, and integer features stay
    integers. A class with too few rows for ``neighbor_count`` uses all of them; a single row is copied.
    """

    seed: int = 0
    neighbor_count: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.neighbor_count < 1:
            raise InputError(f"SMOTE needs at least 1 neighbor, not {self.neighbor_count}.")

    def __call__(self, dataset: Dataset) -> Dataset:
        table, target, weights = dataset.table, dataset.target, dataset.weights
        class_rows = _group_rows_by_class(dataset)
        generator = np.random.default_rng(self.seed)
        min_count = round(self.ratio * max(map(len, class_rows)))
        small_classes = [rows for rows in class_rows if len(rows) < min_count]
        if not small_classes:
            return dataset
        _check_synthetic_size(sum(min_count - len(rows) for rows in small_classes), len(table.columns))
        pairs = [self._sample_pairs(table, rows, min_count - len(rows), generator) for rows in small_classes]
        base_rows, neighbor_rows = np.concatenate(pairs, axis=1)
        fractions = generator.random(len(base_rows))
        columns = []
        for feature, column, values in zip(
            table.schema.features, table.schema.feature_columns, table.columns, strict=True
        ):
            is_continuous = not column.is_categorical and not feature.is_hour_of_day
            new_values = _interpolate_values(values, base_rows, neighbor_rows, fractions, is_continuous)
            columns.append(np.concatenate([values, new_values]))
        return Dataset(
            Table(table.schema, table.row_count + len(base_rows), columns),
            replace(target, values=np.append(target.values, target.values[base_rows])),
            None if weights is None else np.append(weights, weights[base_rows]),
        )

    def _sample_pairs(
        self, table: Table, rows: IntArray, pair_count: int, generator: np.random.Generator
    ) -> IntArray:
        """Return [2, pair_count]: random elements of ``rows``, each with one of its neighbors."""
        rows = generator.permutation(rows)
        neighbors = find_nearest_neighbors(table.take(rows), self.neighbor_count)
        bases, neighbor_indices = np.divmod(
            generator.integers(neighbors.size, size=pair_count), neighbors.shape[1]
        )
        return np.stack([rows[bases], rows[neighbors[bases, neighbor_indices]]])


def find_nearest_neighbors(table: Table, neighbor_count: int) -> IntArray:
    """Return [rows, k]: each row's nearest other rows in its chunk. A single row is its own neighbor.

    A different category adds 1 to the squared distance, as does a missing value against a number.
    """
    from scipy.spatial.distance import cdist

    if table.row_count == 1:
        return np.zeros((1, 1), np.intp)
    values = table.to_row_major()
    is_categorical = np.array([column.is_categorical for column in table.schema.feature_columns])
    numbers, is_finite = _standardize_columns(values[:, ~is_categorical])
    codes = np.hstack(
        [np.nan_to_num(values[:, is_categorical], nan=-1), is_finite[:, ~is_finite.all(axis=0)]]
    )
    chunks = np.array_split(np.arange(table.row_count), -(-table.row_count // NEIGHBOR_CHUNK_SIZE))
    k = min(neighbor_count, len(chunks[-1]) - 1)
    neighbors = []
    for rows in chunks:
        distances = np.zeros((len(rows), len(rows)))
        if numbers.size:
            distances += cdist(numbers[rows], numbers[rows], "sqeuclidean")
        if codes.size:
            distances += cdist(codes[rows], codes[rows], "hamming") * codes.shape[1]
        np.fill_diagonal(distances, np.inf)
        # NumPy's partition breaks ties differently on different processors, so they are broken here.
        distances += np.abs(rows - rows[:, None]) * 1e-12
        neighbors.append(rows[np.sort(np.argpartition(distances, k - 1)[:, :k])])
    return np.concatenate(neighbors)


def _standardize_columns(values: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return z-scores, with 0 for a value that is not finite, and the mask of finite values."""
    is_finite = np.isfinite(values)
    finite_counts = np.maximum(is_finite.sum(axis=0), 1)
    scaled = np.where(is_finite, values, 0.0)
    scaled /= np.abs(scaled).max(axis=0).clip(min=np.finfo(float).tiny)  # So that squares cannot overflow.
    centered = (scaled - scaled.sum(axis=0) / finite_counts) * is_finite
    std = np.sqrt(np.square(centered).sum(axis=0) / finite_counts)
    return centered / np.where(std > 1e-14, std, np.inf), is_finite


def _interpolate_values(
    values: Array, base_rows: IntArray, neighbor_rows: IntArray, fractions: FloatArray, is_continuous: bool
) -> Array:
    base_values, neighbor_values = values[base_rows], values[neighbor_rows]
    nearer_values = np.where(fractions < 0.5, base_values, neighbor_values)
    if not is_continuous:
        return nearer_values
    with np.errstate(invalid="ignore", over="ignore"):
        interpolated = base_values + fractions * (neighbor_values.astype(np.float64) - base_values)
    if not (values > np.floor(values)).any():
        # Otherwise the tree would learn that fractions mean synthetic rows.
        interpolated = np.rint(interpolated)
    return np.where(np.isfinite(interpolated), interpolated, nearer_values).astype(values.dtype, copy=False)


def _group_rows_by_class(dataset: Dataset) -> list[IntArray]:
    """Return the rows of positive weight, for each class that has any."""
    _check_classification(dataset.target)
    labels = dataset.target.values
    rows = np.arange(len(labels)) if dataset.weights is None else np.flatnonzero(dataset.weights)
    rows = rows[np.argsort(labels[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)


def _check_classification(target: Target) -> None:
    if target.is_regression:
        raise InputError(f"Only classes can be rebalanced, and {target.name!r} is a continuous target.")


def _check_synthetic_size(row_count: int, feature_count: int) -> None:
    if row_count * feature_count > MAX_SYNTHETIC_VALUES:
        raise InputError(
            f"SMOTE would add {row_count:,} rows of {feature_count:,} columns, which exceeds the limit of "
            f"{MAX_SYNTHETIC_VALUES:,} values. Lower the ratio, or use class weights."
        )
