"""Array type aliases for annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]

# The C-contiguous arrays that kernels take from Python. Kernels are compiled for the element type, or for
# each member of a union. Type checkers ignore it.
type Array1D[Element] = NDArray[Any]
type Array2D[Element] = NDArray[Any]
type Array3D[Element] = NDArray[Any]
type Const[ArrayType] = ArrayType  # An array that the kernel does not modify.


def as_readonly_array(values: Array, dtype: type = np.float64) -> FloatArray:
    """Return ``values`` as a contiguous, aligned, read-only array of ``dtype``, copying only if needed."""
    array: FloatArray = np.ascontiguousarray(values, dtype)
    array = array.view() if array.flags.aligned else array.copy()
    array.flags.writeable = False
    return array
