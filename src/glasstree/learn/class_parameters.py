"""Parameters that give a value per class: ``class_weight``, ``priors`` and ``costs``."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError, format_value_list, make_unknown_name_error
from glasstree.model.decision import CostMatrixRule
from glasstree.parameter_checks import make_parameter_error
from glasstree.table.schema import Column, Level

# The keys are labels. They are typed Any because a mapping is invariant in its key type.
type ClassValues = Mapping[Any, float] | Sequence[float] | FloatArray
type CostMatrix = Mapping[Any, ClassValues] | Sequence[ClassValues] | FloatArray


def resolve_class_values(
    name: str, values: object, classes: Sequence[Level], default: float | None = None
) -> FloatArray:
    """Return a number per class, from a mapping by label or a sequence in the order of ``classes``."""
    if isinstance(values, Mapping):
        values = order_by_class(name, values, classes, default)
    try:
        numbers = np.array(values, np.float64)
    except TypeError, ValueError:
        numbers = np.empty(0)
    if numbers.shape != (len(classes),) or not (np.isfinite(numbers) & (numbers >= 0)).all():
        expected = f"a finite, non-negative number for each of the classes {format_value_list(classes)}"
        raise make_parameter_error(name, values, expected)
    return numbers


def order_by_class[Value](
    name: str, values_by_label: Mapping[Any, Value], classes: Sequence[Level], default: Value
) -> list[Value]:
    """Return the values in the order of ``classes``.

    An unknown label is an error, unless every class has a value: a fold may lack one of the classes.
    """
    column = Column(name, "category", tuple(classes))
    values_by_index = {column.get_level_code(label): value for label, value in values_by_label.items()}
    if None in values_by_index and len(values_by_index) <= len(classes):
        unknown_label = next(label for label in values_by_label if column.get_level_code(label) is None)
        raise InputError(f"{name}: {make_unknown_name_error('class', unknown_label, classes)}")
    return [values_by_index.get(index, default) for index in range(len(classes))]


def resolve_cost_matrix(costs: CostMatrix, classes: Sequence[Level]) -> CostMatrixRule:
    """Validate ``costs[true][predicted]``. In a mapping, an omitted cost is 1, or 0 on the diagonal."""
    rows = order_by_class("costs", costs, classes, {}) if isinstance(costs, Mapping) else costs
    if not isinstance(rows, Collection) or len(rows) != len(classes):
        raise make_parameter_error(
            "costs", rows, f"a row for each true class among {format_value_list(classes)}"
        )
    matrix = np.array([resolve_class_values("costs", row, classes, 1.0) for row in rows])
    for index, row in enumerate(rows):
        matrix[index, index] = resolve_class_values("costs", row, classes, 0.0)[index]
    if matrix.diagonal().any() or (len(classes) > 1 and not matrix.any(axis=1).all()):
        raise make_parameter_error(
            "costs", costs, "0 for a correct prediction, and above 0 somewhere in each row"
        )
    return CostMatrixRule(tuple(map(tuple, matrix.tolist())))
