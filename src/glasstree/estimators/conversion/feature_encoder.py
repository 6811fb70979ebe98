"""The transformer that prepares a model's inputs for a scikit-learn tree."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from glasstree.array_types import Array, FloatArray
from glasstree.estimators.conversion.derived_columns import DerivedColumn
from glasstree.model.conditions import SetCondition
from glasstree.table.adapters import TableLike
from glasstree.table.frame_encoding import encode_table
from glasstree.table.schema import Schema

_MAX_FLOAT32 = np.finfo(np.float32).max
_MAX_CUT = 3e38  # Leaves room below the largest float32 to make the cuts distinct.


@dataclass(frozen=True, eq=False)
class NumericOutput:
    """A feature, rounded to float32 such that ``value <= bounds[i]`` exactly when ``rounded <= cuts[i]``."""

    feature: int
    bounds: FloatArray
    cuts: Array

    @classmethod
    def from_bounds(cls, feature: int, bounds: FloatArray) -> Self:
        """``bounds`` must be finite and strictly ascending."""
        cuts = bounds.clip(-_MAX_CUT, _MAX_CUT).astype(np.float32)
        if (np.diff(cuts) <= 0).any():
            for index in range(1, len(cuts)):
                cuts[index] = max(cuts[index], np.nextafter(cuts[index - 1], np.float32(np.inf)))
        return cls(feature, bounds, cuts)

    def transform_values(self, values: FloatArray) -> Array:
        intervals = self.bounds.searchsorted(values)
        lowest = np.append(-_MAX_FLOAT32, np.nextafter(self.cuts, np.float32(np.inf)))
        highest = np.append(self.cuts, _MAX_FLOAT32)
        return np.asarray(values.clip(lowest[intervals], highest[intervals]), np.float32)


@dataclass(frozen=True)
class IndicatorOutput:
    """1 if a categorical feature has one of the level ``codes``, and otherwise 0."""

    feature: int
    codes: tuple[int, ...]

    def transform_values(self, values: FloatArray) -> Array:
        return np.isin(values, self.codes).astype(np.float32)


class TreeFeatureEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Reads rows under a model's input contract, and returns the float32 columns that its splits need.

    ``to_sklearn`` creates it. It needs no fitting.
    """

    def __init__(self, schema: Schema, outputs: tuple[NumericOutput | IndicatorOutput, ...]) -> None:
        self.schema = schema
        self.outputs = outputs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = True
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"TreeFeatureEncoder({len(self.schema.inputs)} inputs, {len(self.outputs)} outputs)"

    @property
    def n_features_in_(self) -> int:
        return len(self.schema.inputs)

    @property
    def source_names_(self) -> Array:
        """The name of the input column from which each output column is derived."""
        input_indices = [self.schema.features[output.feature].input_index for output in self.outputs]
        return np.array([self.schema.inputs[index].name for index in input_indices], object)

    def fit(self, X: TableLike, y: object = None) -> Self:
        return self

    def transform(self, X: TableLike) -> Array:
        """Return a float32 [rows, outputs] array. A missing number is NaN."""
        rows = encode_table(X, self.schema).to_row_major()
        return np.column_stack([output.transform_values(rows[:, output.feature]) for output in self.outputs])

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return each numeric feature's name, and each indicator's condition, such as ``city in {A, B}``."""
        names = []
        for output in self.outputs:
            column = self.schema.feature_columns[output.feature]
            codes = output.codes if isinstance(output, IndicatorOutput) else ()
            names.append(str(SetCondition(column, codes)) if codes else column.name)
        return np.array(names, object)

    def list_derived_columns(self) -> list[DerivedColumn]:
        """Return each output as a function of a feature of ``schema``, for ``from_sklearn``."""
        return [self._derive_column(output) for output in self.outputs]

    def _derive_column(self, output: NumericOutput | IndicatorOutput) -> DerivedColumn:
        if isinstance(output, NumericOutput):
            return DerivedColumn(output.feature, (output.transform_values,), is_rescaled=True)
        column = self.schema.feature_columns[output.feature]

        def encode_levels(levels: Array) -> FloatArray:
            return np.array([column.get_level_code(level) for level in levels], np.float64)

        return DerivedColumn(output.feature, (encode_levels, output.transform_values))
