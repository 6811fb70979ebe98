"""Trace each column that a fitted scikit-learn transformer outputs back to the input column it came from."""

import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csc_array
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

from glasstree.array_types import Array, FloatArray
from glasstree.errors import InputError
from glasstree.estimators import sklearn_internals
from glasstree.table.encoding import is_missing

UNSEEN_CATEGORY = "\0unseen"  # Stands for every category that an encoder was not fitted on.

type Scaler = StandardScaler | RobustScaler | MinMaxScaler | MaxAbsScaler


@dataclass(frozen=True)
class DerivedColumn:
    """An elementwise function of one input column. Unless it is encoded, it never decreases.

    Attributes
    ----------
    categories : tuple or None
        The categories of the first encoder among ``steps``, including missing values; None without one.
    accepts_unseen : bool
        Whether that encoder transforms other values, instead of raising an error.
    is_rescaled : bool
        Whether a step changes numbers that are not missing.
    is_missing_indicator : bool
        Whether it only says if the input is missing, whatever the input's type.
    """

    input_index: int
    steps: tuple[Callable[[Array], Array], ...] = ()
    categories: tuple[object, ...] | None = None
    accepts_unseen: bool = False
    is_rescaled: bool = False
    is_missing_indicator: bool = False

    def append_step(self, step: Callable[[Array], Array]) -> DerivedColumn:
        return replace(self, steps=(*self.steps, step))

    def transform_values(self, values: Array) -> Array:
        for step in self.steps:
            values = step(values)
        return values


def trace_transformer(transformer: object, columns: Sequence[DerivedColumn]) -> list[DerivedColumn]:
    """Return the output columns of ``transformer``, given its input columns."""
    match transformer:
        case None | "passthrough" | FunctionTransformer(func=None):
            return list(columns)
        case FrozenEstimator():
            return trace_transformer(transformer.estimator, columns)
        case Pipeline():
            for _, step in transformer.steps:
                columns = trace_transformer(step, columns)
            return list(columns)
        case ColumnTransformer():
            return _trace_column_transformer(transformer, columns)
        case SelectorMixin():
            return [columns[index] for index in transformer.get_support(indices=True)]
        case StandardScaler() | RobustScaler() | MinMaxScaler() | MaxAbsScaler():
            return [
                replace(column.append_step(partial(_apply_scaler, transformer, index)), is_rescaled=True)
                for index, column in enumerate(columns)
            ]
        case SimpleImputer():
            return _trace_imputer(transformer, columns)
        case OneHotEncoder() | OrdinalEncoder():
            return _trace_encoder(transformer, columns)
    raise InputError(
        f"The pipeline's {type(transformer).__name__} cannot be expressed as rules on the original columns. "
        "Only one-hot and ordinal encoders, linear scalers, SimpleImputer and column selections can. "
        "Pass pipeline[-1] for rules on the transformed columns."
    )


def _trace_column_transformer(
    transformer: ColumnTransformer, columns: Sequence[DerivedColumn]
) -> list[DerivedColumn]:
    input_indices = sklearn_internals.get_transformer_input_indices(transformer)
    outputs = []
    for name, step, _ in transformer.transformers_:
        if step == "drop" or not len(input_indices[name]):
            continue
        step_outputs = trace_transformer(step, [columns[index] for index in input_indices[name]])
        weight = (transformer.transformer_weights or {}).get(name, 1)
        if weight <= 0:
            raise InputError(f"transformer_weights[{name!r}] must be positive to be converted, not {weight}.")
        if weight != 1:
            multiply = partial(np.multiply, weight)
            step_outputs = [
                replace(column.append_step(multiply), is_rescaled=True) for column in step_outputs
            ]
        outputs += step_outputs
    return outputs


def _apply_scaler(scaler: Scaler, index: int, values: Array) -> FloatArray:
    """Transform column ``index`` with the scaler's own sequence of operations, so that rounding is equal."""
    values = values.astype(np.float64)
    match scaler:
        case StandardScaler():
            values -= scaler.mean_[index] if scaler.with_mean else 0
            values /= scaler.scale_[index] if scaler.with_std else 1
        case RobustScaler():
            values -= scaler.center_[index] if scaler.with_centering else 0
            values /= scaler.scale_[index] if scaler.with_scaling else 1
        case MinMaxScaler():
            values = values * scaler.scale_[index] + scaler.min_[index]
            values = values.clip(*scaler.feature_range) if scaler.clip else values
        case _:
            values /= scaler.scale_[index]
            values = values.clip(-1, 1) if scaler.clip else values
    return values


def _trace_imputer(imputer: SimpleImputer, columns: Sequence[DerivedColumn]) -> list[DerivedColumn]:
    if not is_missing(imputer.missing_values):
        raise InputError(
            f"SimpleImputer(missing_values={imputer.missing_values!r}) cannot be converted: only NaN, None "
            "and pandas.NA can. Pass pipeline[-1] for rules on the transformed columns."
        )
    # None is a value like any other to an imputer of NaN.
    replaces_none = not isinstance(imputer.missing_values, float)

    def find_missing(values: Array) -> Array:
        return (
            np.array([value != value or (replaces_none and value is None) for value in values], bool)
            if values.dtype == object
            else np.isnan(values)
        )

    def fill_missing(fill_value: object, values: Array) -> Array:
        values = values.copy()
        values[find_missing(values)] = fill_value
        return values

    outputs = [
        column.append_step(partial(fill_missing, fill_value))
        for column, fill_value in zip(columns, imputer.statistics_, strict=True)
        if imputer.keep_empty_features or fill_value == fill_value  # It drops a column that had no value.
    ]
    for index in imputer.indicator_.features_ if imputer.add_indicator else ():
        indicator = columns[index].append_step(lambda values: find_missing(values).astype(np.float64))
        outputs.append(replace(indicator, is_missing_indicator=True))
    return outputs


def _trace_encoder(
    encoder: OneHotEncoder | OrdinalEncoder, columns: Sequence[DerivedColumn]
) -> list[DerivedColumn]:
    encodings = _tabulate_encoder(encoder)
    is_one_hot = isinstance(encoder, OneHotEncoder)
    output_counts = sklearn_internals.get_one_hot_widths(encoder) if is_one_hot else [1] * len(columns)
    outputs: list[DerivedColumn] = []
    for column, category_array, output_count in zip(columns, encoder.categories_, output_counts, strict=True):
        categories = tuple(category_array)
        if column.categories is None and not column.is_missing_indicator:
            if column.is_rescaled:
                raise InputError(
                    "A column that is scaled and then encoded as categories cannot be converted. "
                    "Pass pipeline[-1] for rules on the transformed columns."
                )
            column = replace(column, categories=categories, accepts_unseen=encoder.handle_unknown != "error")
        row_by_category = {_get_category_key(category): row for row, category in enumerate(categories)}
        for _ in range(output_count):
            outputs.append(
                column.append_step(partial(_look_up_encoding, encodings, len(outputs), row_by_category))
            )
    return outputs


def _tabulate_encoder(encoder: OneHotEncoder | OrdinalEncoder) -> csc_array:
    """Return the encoder's output for each column's i-th category in row i, and for unseen ones in the last.

    Running the encoder covers all of its options, such as dropped and infrequent categories.
    """
    encoder = deepcopy(encoder).set_output(transform="default")
    vars(encoder).pop("feature_names_in_", None)
    if isinstance(encoder, OneHotEncoder):
        encoder.sparse_output = True
        if encoder.handle_unknown == "error":
            encoder.handle_unknown = "ignore"
    elif encoder.handle_unknown == "error":
        encoder.set_params(handle_unknown="use_encoded_value", unknown_value=np.nan, dtype=np.float64)
    rows = np.full(
        (max(map(len, encoder.categories_)) + 1, len(encoder.categories_)), UNSEEN_CATEGORY, object
    )
    for index, categories in enumerate(encoder.categories_):
        rows[: len(categories), index] = list(categories)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")
        return csc_array(encoder.transform(rows), dtype=np.float64)


def _get_category_key(value: object) -> object:
    """Return a dict key under which all NaNs are equal."""
    return np.nan if value is not None and not isinstance(value, str) and is_missing(value) else value


def _look_up_encoding(
    encodings: csc_array, output_index: int, row_by_category: dict[object, int], values: Array
) -> FloatArray:
    rows = [row_by_category.get(_get_category_key(value), -1) for value in values]
    return np.asarray(encodings[:, [output_index]].toarray()[rows, 0], np.float64)
