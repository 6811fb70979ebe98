"""The rows that train or evaluate a model."""

from dataclasses import dataclass

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.table.table import Table
from glasstree.table.target import Target


@dataclass(frozen=True)
class Dataset:
    """Features and a target, with optional arrays that have one element per row.

    Attributes
    ----------
    weights : array or None
        Sample weights. None means 1 for every row.
    groups : array or None
        Rows with an equal value stay on one side of every split.
    times : array or None
        Validation rows are always later than training rows.
    amounts : array or None
        The loss if a positive row is missed.
    copy_ids : array or None
        Equal for a row and its copies, which count as one observation. None if no row has a copy.
    """

    table: Table
    target: Target
    weights: FloatArray | None = None
    groups: Array | None = None
    times: Array | None = None
    amounts: FloatArray | None = None
    copy_ids: IntArray | None = None

    @property
    def row_count(self) -> int:
        return self.table.row_count

    @property
    def rows_per_observation(self) -> int:
        """How many times a typical independent row occurs."""
        if self.copy_ids is None:
            return 1
        copy_counts = np.bincount(self.copy_ids)
        return int(np.median(copy_counts[copy_counts > 0]))

    def take(self, row_indices: IntArray) -> Dataset:
        def take_optional(values: Array | None) -> Array | None:
            return None if values is None else values[row_indices]

        return Dataset(
            table=self.table.take(row_indices),
            target=self.target.take(row_indices),
            weights=take_optional(self.weights),
            groups=take_optional(self.groups),
            times=take_optional(self.times),
            amounts=take_optional(self.amounts),
            copy_ids=take_optional(self.copy_ids),
        )

    def find_original_rows(self) -> IntArray:
        """Return the rows that are not a copy of an earlier row, in ascending order."""
        if self.copy_ids is None:
            return np.arange(self.row_count)
        first_rows = np.full(self.copy_ids.max() + 1, self.row_count)
        np.minimum.at(first_rows, self.copy_ids, np.arange(self.row_count))
        return np.flatnonzero(first_rows[self.copy_ids] == np.arange(self.row_count))
