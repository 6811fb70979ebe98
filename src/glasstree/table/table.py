"""``Table``, the encoded feature columns that trees train on and predict from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray, as_readonly_array
from glasstree.table.float32 import widen_float32
from glasstree.table.schema import Column, Schema

_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True)
class Table:
    """One numeric array per feature of ``schema``. A category is its level code; NaN is a missing value.

    ``columns`` is a sequence of 1-D arrays or one array[feature_count, row_count], of any numeric dtype.
    The arrays share memory with the caller's data where possible, so they must never be modified.
    A float32 value stands for its shortest decimal, as ``float32.py`` describes.
    """

    schema: Schema
    row_count: int
    columns: Sequence[Array] | Array

    def take(self, row_indices: IntArray) -> Table:
        """Return a table with copies of the rows at ``row_indices``."""
        if isinstance(self.columns, np.ndarray):
            return Table(self.schema, len(row_indices), self.columns.T[row_indices].T)
        return Table(self.schema, len(row_indices), [column[row_indices] for column in self.columns])

    def select_features(self, feature_indices: Sequence[int]) -> Table:
        """Return a table with only the features at ``feature_indices``.

        The schema keeps all its inputs, so that the columns of array input keep their indices.
        """
        schema = Schema(self.schema.inputs, tuple(self.schema.features[index] for index in feature_indices))
        return Table(schema, self.row_count, [self.columns[index] for index in feature_indices])

    def replace_schema(self, schema: Schema) -> Table:
        """Return the same rows under ``schema``, which has the same features but may have other levels."""
        columns = zip(self.columns, self.schema.feature_columns, schema.feature_columns, strict=False)
        return Table(schema, self.row_count, [recode_levels(*arguments) for arguments in columns])

    def find_features_to_widen(self) -> tuple[int, ...]:
        """Return the numeric features that are float32 in this table, but were not in training."""
        indices = self.schema.float64_features
        if isinstance(self.columns, np.ndarray):
            return indices if self.columns.dtype == _FLOAT32 else ()
        return tuple(index for index in indices if self.columns[index].dtype == _FLOAT32)

    def to_row_major(
        self, start: int = 0, stop: int | None = None, feature_indices: IntArray | None = None
    ) -> FloatArray:
        """Return rows ``start:stop`` as a read-only, C-contiguous float64[row_count, feature_count].

        If ``feature_indices`` is given, the other features may hold uninitialized values.
        """
        widened_features = set(self.find_features_to_widen())
        if isinstance(self.columns, np.ndarray) and self.columns.flags.f_contiguous and not widened_features:
            rows = np.require(self.columns.T[start:stop], np.float64, ["C", "A"]).view()
        else:
            feature_count = len(self.columns)
            rows = np.empty((len(range(self.row_count)[start:stop]), feature_count))
            for index in range(feature_count) if feature_indices is None else feature_indices.tolist():
                values = self.columns[index][start:stop]
                rows[:, index] = widen_float32(values) if index in widened_features else values
        rows.flags.writeable = False
        return rows

    def get_strided_block(
        self, start: int, stop: int, feature_indices: IntArray
    ) -> tuple[FloatArray, int, int]:
        """Return rows ``start:stop`` in their existing memory layout, without a copy where possible.

        The result is ``(values, row_stride, feature_stride)``. ``values`` is flat and read-only, and
        feature ``j`` of row ``start + i`` is ``values[i * row_stride + j * feature_stride]``.
        Features outside ``feature_indices`` may hold uninitialized values.
        """
        columns = self.columns
        if isinstance(columns, np.ndarray) and columns.flags.aligned:
            if columns.flags.f_contiguous:
                return as_readonly_array(columns.T[start:stop]).ravel(), len(columns), 1
            if columns.flags.c_contiguous and columns.dtype == np.float64:
                return as_readonly_array(columns).ravel()[start:], 1, self.row_count
        block_row_count = min(stop, self.row_count) - start
        block = np.empty((len(columns), block_row_count))
        for index in feature_indices.tolist():
            block[index] = columns[index][start:stop]
        return as_readonly_array(block).ravel(), 1, block_row_count


def recode_levels(codes: Array, source: Column, destination: Column) -> Array:
    """Convert ``codes`` from one column's levels to another's. A level that it lacks becomes NaN."""
    if source.levels is destination.levels or source.levels == destination.levels:
        return codes
    new_codes = np.array([*map(destination.get_level_code, source.levels), None], np.float32)
    return new_codes.take(np.fmin(codes, len(source.levels)).astype(np.intp))
