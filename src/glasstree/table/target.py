"""Validation and encoding of the target ``y`` and of ``sample_weight``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.formatting import format_count, format_plural
from glasstree.table.adapters import ColumnLike, FactorizedColumn, TimestampColumn, WeightsLike, adapt_column
from glasstree.table.encoding import convert_to_level, is_missing, is_number
from glasstree.table.frame_encoding import encode_column, factorize_numbers, find_levels
from glasstree.table.schema import Column, Level

Task = Literal["classification", "regression"]

# An integer target holds class labels if it has few distinct values and they occur several times on average.
MAX_NUMERIC_CLASSES = 20
_MIN_MEAN_ROWS_PER_CLASS = 4
MAX_CLASSES = 5_000
MAX_MAGNITUDE = 1e100  # For targets and weights, so that sums of their squares stay finite.


@dataclass(frozen=True)
class Target:
    """The encoded column to predict.

    Attributes
    ----------
    values : float64[row_count]
        The target values for regression, or indices into ``classes`` for classification.
    name : str
        The name of the target column.
    classes : tuple
        The class labels that occur, sorted with numbers before strings. Empty for regression.
    declared_classes : tuple
        Every class that the column's data type declares, in declared order, including those that no row has.
        An earlier class wins a tie in prediction.
    positive_index : int or None
        The index of the class of interest, once training has resolved it.
    """

    values: FloatArray
    name: str = "target"
    classes: tuple[Level, ...] = ()
    declared_classes: tuple[Level, ...] = ()
    positive_index: int | None = None

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @property
    def is_regression(self) -> bool:
        return self.task == "regression"

    @property
    def class_indices(self) -> IntArray:
        """``values`` as a new integer array."""
        return self.values.astype(np.intp)

    def take(self, row_indices: IntArray) -> Target:
        """Return the rows at ``row_indices``. ``classes`` is unchanged, even if a class no longer occurs."""
        return replace(self, values=self.values[row_indices])


def infer_task(distinct_values: Sequence[Any], row_count: int) -> Task:
    """Infer the task from a target's distinct values, of which MAX_NUMERIC_CLASSES + 1 are enough."""
    if not all(map(is_number, distinct_values)):
        return "classification"
    max_class_count = max(2, min(MAX_NUMERIC_CLASSES, row_count / _MIN_MEAN_ROWS_PER_CLASS))
    are_labels = len(distinct_values) <= max_class_count and all(
        float(v).is_integer() for v in distinct_values
    )
    return "classification" if are_labels else "regression"


def resolve_positive_index(
    classes: tuple[Level, ...], class_totals: Array, positive: Level | None = None
) -> int | None:
    """Return the index of the class of interest. Every interface decides it here.

    It is ``positive`` if that is given. Otherwise it is the one of two classes with the lower of
    ``class_totals``, or the second on a tie. With any other number of classes there is no default.
    """
    if positive is None:
        return int(class_totals[1] <= class_totals[0]) if len(classes) == 2 else None
    if not classes:
        raise InputError(f"The target is continuous, so {positive!r} cannot be a positive class. Omit it.")
    index = Column("target", "category", classes).get_level_code(convert_to_level(positive))
    if index is None:
        raise make_unknown_name_error("class", positive, classes)
    return index


def encode_class_target(y: ColumnLike, row_count: int) -> Target:
    """Encode class labels. Raises InputError for a missing label, a fractional number or a datetime."""
    name = get_target_name(y)
    raw_column = adapt_column(y)
    if isinstance(raw_column, TimestampColumn):
        raise InputError(f"The target {name!r} holds times. To use them as classes, convert them to strings.")
    if not isinstance(raw_column, FactorizedColumn):
        _check_target_values(name, raw_column, row_count)
        _check_integral_labels(raw_column)
        raw_column = factorize_numbers(raw_column)
    elif not raw_column.is_text:
        _check_label_types(name, raw_column.values)

    levels = find_levels(name, raw_column)
    level_codes = encode_column(Column(name, "category", levels), raw_column)
    _check_target_values(name, level_codes, row_count)
    level_codes = level_codes.astype(np.intp)
    observed_codes = np.bincount(level_codes).nonzero()[0].tolist()
    if len(observed_codes) > MAX_CLASSES:
        raise InputError(
            f"The target {name!r} has {format_plural(len(observed_codes), 'class')}, past the limit of "
            f"{format_count(MAX_CLASSES)}. Check that it is the right column, or use regression for a "
            "continuous target."
        )

    observed_codes.sort(key=lambda code: (isinstance(levels[code], str), levels[code]))
    class_index_by_code = np.zeros(len(levels))
    class_index_by_code[observed_codes] = range(len(observed_codes))
    return Target(
        values=class_index_by_code.take(level_codes),
        name=name,
        classes=tuple(levels[code] for code in observed_codes),
        declared_classes=levels,
    )


def encode_regression_target(y: ColumnLike, row_count: int) -> Target:
    """Copy ``y`` to float64. Raises InputError for a value that is missing or exceeds ``MAX_MAGNITUDE``."""
    name = get_target_name(y)
    values = np.array(encode_column(Column(name), adapt_column(y)), np.float64)
    _check_target_values(name, values, row_count)
    return Target(values, name)


def validate_sample_weight(sample_weight: WeightsLike | None, row_count: int) -> FloatArray | None:
    """Return a float64[row_count] copy of ``sample_weight``, or None for None. A scalar applies to all rows.

    Raises InputError unless every weight is between 0 and ``MAX_MAGNITUDE``.
    """
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights = np.array(encode_column(Column("sample_weight"), adapt_column(sample_weight)), np.float64)
    if len(weights) != row_count:
        raise InputError(
            f"sample_weight has {format_plural(len(weights), 'value')}, "
            f"but the table has {format_plural(row_count, 'row')}."
        )
    invalid_indices = np.flatnonzero(~((weights >= 0) & (weights <= MAX_MAGNITUDE)))
    if invalid_indices.size:
        row_index = invalid_indices[0]
        raise InputError(
            f"The weight of row {row_index} (counted from 0) is {weights[row_index]}. "
            f"Weights must lie between 0 and {MAX_MAGNITUDE}."
        )
    return weights


def are_unit_weights(weights: FloatArray | None) -> bool:
    """Return whether every weight is 0 or 1, so that the weights only select rows. None weights all by 1."""
    return weights is None or bool(((weights == 0) | (weights == 1)).all())


def get_target_name(y: object) -> str:
    """Return ``y.name`` if it is a non-empty string, and otherwise ``"target"``."""
    name = getattr(y, "name", None)
    return name if isinstance(name, str) and name else "target"


def _check_label_types(name: str, values: list[Any]) -> None:
    """Reject labels that a prediction would not equal, and distinct labels that would print alike."""
    label_by_text: dict[str, Level] = {}
    for value in values:
        if is_missing(value):
            continue
        label = convert_to_level(value)
        if label != value:
            raise InputError(
                f"Unknown label type: the target {name!r} holds {value!r}, but a label must be a string, a "
                "number or a boolean. Convert the labels to strings, with .str.decode() if they are bytes."
            )
        if (other_label := label_by_text.setdefault(str(label), label)) != label:
            raise InputError(
                f"The target {name!r} holds both {other_label!r} and {label!r}. Give all labels one type."
            )


def _check_integral_labels(labels: Array) -> None:
    if labels.dtype.kind != "f":
        return
    fractional_indices = np.flatnonzero(labels != np.floor(labels))
    if fractional_indices.size:
        row_index = fractional_indices[0]
        raise InputError(  # scikit-learn's estimator checks require the first sentence.
            f"Unknown label type: continuous. Row {row_index} of the target holds {labels[row_index]}. "
            "Use a regressor for a continuous target, or convert the labels to strings."
        )


def _check_target_values(name: str, values: Array, row_count: int) -> None:
    if len(values) != row_count:
        raise InputError(
            f"The target has {format_plural(len(values), 'value')}, "
            f"but the table has {format_plural(row_count, 'row')}."
        )
    if values.dtype.kind != "f":
        return
    # The negated comparison also selects NaN. The float64 scalar avoids overflow for float32 values.
    invalid_indices = np.flatnonzero(~(np.abs(values) <= np.float64(MAX_MAGNITUDE)))
    if invalid_indices.size:
        row_index = invalid_indices[0]
        value = values[row_index]
        if np.isnan(value):
            problem = "is missing (NaN)"
        else:
            problem = f"is {value}, too large (magnitudes above {MAX_MAGNITUDE} count as infinity)"
        raise InputError(
            f"The target {name!r} {problem} in row {row_index} (counted from 0); rows affected: "
            f"{format_count(len(invalid_indices))}. Correct those rows, or drop them."
        )
