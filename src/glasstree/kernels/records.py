"""Typed structured arrays. One annotated class defines both a NumPy dtype and the type that mypy checks."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Self, cast, get_args, overload

import numpy as np

from glasstree.array_types import Array

Int32 = Annotated[int, np.int32]
UInt32 = Annotated[int, np.uint32]
UInt64 = Annotated[int, np.uint64]

_NUMPY_TYPES = {int: np.int64, float: np.float64, bool: np.bool_}


class RecordArray[Record](np.ndarray[Any, Any]):
    """The static type of a structured array of ``Record``. At run time such an array is a plain ndarray."""

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __getitem__(self, index: int, /) -> Record: ...
        @overload
        def __getitem__(self, field_name: str, /) -> Array: ...
        @overload
        def __getitem__(self, indices: slice | Array, /) -> Self: ...
        def __getitem__(self, key: object, /) -> object: ...

        def __setitem__(self, key: object, value: object, /) -> None: ...

        def __iter__(self) -> Iterator[Record]: ...  # type: ignore[override]


@cache
def get_record_dtype(record_type: type) -> np.dtype[Any]:
    """Return the aligned dtype whose fields are the annotated attributes of ``record_type``."""
    fields = [
        (name, _NUMPY_TYPES.get(annotation) or get_args(annotation)[1])
        for name, annotation in record_type.__annotations__.items()
    ]
    return np.dtype((np.record, np.dtype(fields, align=True)))


def allocate_records[Record](
    record_type: type[Record], count: int, *, zeroed: bool = True
) -> RecordArray[Record]:
    allocate = np.zeros if zeroed else np.empty
    return cast("RecordArray[Record]", allocate(count, get_record_dtype(cast(type, record_type))))


def copy_record[Record](record: Record) -> Record:
    """Return a record that no longer shares memory with the array it was read from."""
    return cast(Record, cast(np.record, record).copy())
