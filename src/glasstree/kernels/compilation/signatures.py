"""Derive the signatures of an entry point from its annotations.

| Annotation | Argument |
|---|---|
| ``int``, ``float``, ``bool`` | A scalar, converted to int64, float64 or bool. |
| ``Array1D[np.uint32]``, ``Array2D``, ``Array3D`` | A writable, aligned, C-contiguous array of that dtype. |
| ``Array1D[np.uint8 | np.uint16]`` | Either. There is a signature for each combination of union members. |
| ``RecordArray[Record]``, ``Record`` | A writable array of records, or one element of it. |
| ``Const[array]`` | May be read-only. Another layout, or a dtype that casts safely, is copied. |
| A ``NamedTuple`` of these | An instance of that class. |
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAliasType, cast, get_args, get_origin

import numpy as np

from glasstree.array_types import Array1D, Array2D, Array3D, Const
from glasstree.kernels.records import RecordArray, get_record_dtype

_DIMENSION_COUNTS: dict[object, int] = {Array1D: 1, Array2D: 2, Array3D: 3}


class ScalarType(NamedTuple):
    python_class: type


class ArrayType(NamedTuple):
    dtype: np.dtype[Any]
    dimension_count: int
    is_const: bool = False


class RecordType(NamedTuple):
    dtype: np.dtype[Any]


class TupleType(NamedTuple):
    python_class: Any
    field_types: Signature


type ParameterType = ScalarType | ArrayType | RecordType | TupleType
type Signature = tuple[ParameterType, ...]


@cache
def list_signatures(function: Callable[..., Any]) -> list[Signature]:
    return _list_combinations(function.__annotations__[name] for name in _get_parameter_names(function))


def get_symbol_name(function: Callable[..., Any], signature: Signature) -> str:
    """Return the name of one signature's function in the object file. It covers the layout of each record."""
    return f"{function.__name__}.{hashlib.sha256(repr(signature).encode()).hexdigest()[:16]}"


def list_expected_objects(signature: Signature) -> list[object]:
    """Return the classes and dtypes that a wrapper compares its arguments with, in the order of use."""
    objects: list[object] = []
    for parameter_type in signature:
        match parameter_type:
            case ArrayType(dtype):
                objects += [np.ndarray, dtype]
            case RecordType(dtype):
                objects += [np.void, dtype]
            case TupleType(python_class, field_types):
                objects += [python_class, *list_expected_objects(field_types)]
    return objects


def convert_arguments(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[int, list[Any]]:
    """Return the index of the first signature that ``arguments`` can be converted to, and the results."""
    names = _get_parameter_names(function)
    if len(arguments) != len(names):
        raise TypeError(f"{function.__name__} takes {len(names)} arguments; got {len(arguments)}.")
    errors = []
    for index, signature in enumerate(list_signatures(function)):
        try:
            return index, list(map(_convert_argument, names, signature, arguments, strict=True))
        except TypeError as error:
            errors.append(str(error))
    raise TypeError(
        f"{function.__name__} has no signature for its arguments: {'; '.join(sorted(set(errors)))}."
    )


def _get_parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


def _list_combinations(annotations: Iterable[Any]) -> list[Signature]:
    return list(product(*map(_list_types, annotations)))


def _list_types(annotation: Any) -> Sequence[ParameterType]:
    """Return every type that ``annotation`` allows."""
    if isinstance(annotation, TypeAliasType):
        return _list_types(annotation.__value__)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (int, float, bool):
        return [ScalarType(annotation)]
    if origin in _DIMENSION_COUNTS:
        element_types = get_args(arguments[0]) or arguments
        return [ArrayType(np.dtype(element), _DIMENSION_COUNTS[origin]) for element in element_types]
    if origin is RecordArray:
        return [ArrayType(get_record_dtype(arguments[0]), 1)]
    if origin is Const:
        parameter_types = _list_types(arguments[0])
        if const_types := [t._replace(is_const=True) for t in parameter_types if isinstance(t, ArrayType)]:
            return const_types
    if isinstance(annotation, type) and (fields := getattr(annotation, "__annotations__", None)):
        if issubclass(annotation, tuple):
            return [TupleType(annotation, field_types) for field_types in _list_combinations(fields.values())]
        return [RecordType(get_record_dtype(cast(type, annotation)))]
    raise TypeError(f"An entry point cannot take {annotation}. {__name__} lists the valid annotations.")


def _convert_argument(name: str, parameter_type: ParameterType, value: Any) -> Any:
    match parameter_type:
        case ScalarType():
            return value
        case RecordType(dtype):
            if isinstance(value, np.void) and value.dtype == dtype:
                return value
            raise TypeError(f"{name} must be a record with the fields {dtype.names}")
        case TupleType(python_class, field_types):
            if not isinstance(value, python_class):
                raise TypeError(f"{name} must be a {python_class.__name__}, not {type(value).__name__}")
            field_names = (f"{name}.{field}" for field in python_class._fields)
            return python_class._make(map(_convert_argument, field_names, field_types, value, strict=True))
        case ArrayType():
            return _convert_array(name, parameter_type, value)


def _convert_array(name: str, array_type: ArrayType, value: object) -> object:
    dtype, dimension_count, is_const = array_type
    if not isinstance(value, np.ndarray) or value.ndim != dimension_count:
        raise TypeError(f"{name} must be a {dimension_count}-dimensional array")
    if is_const and np.can_cast(value.dtype, dtype):
        return np.require(value, dtype, ["C", "A"])
    # Any other array is never copied, because the caller would not see what the kernel writes.
    if value.dtype != dtype:
        raise TypeError(f"{name} must have dtype {dtype}, not {value.dtype}")
    if not value.flags.carray:
        raise TypeError(f"{name} must be writable, aligned and C-contiguous")
    return value
