"""The decorators that declare kernels. ``kernels/compilation/`` compiles and loads them."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, Literal, cast

import numpy as np

from glasstree.kernels.compilation.signatures import convert_arguments

type KernelKind = Literal["entry_point", "helper", "inline", "inline_ir"]

# Set only in a compiler process. In any other, a helper remains a plain function, and Numba is not imported.
create_dispatcher: Callable[[Callable[..., Any], KernelKind], Any] | None = None


def jit_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Declare a kernel that Python calls, with positional arguments.

    It is compiled for the types in its annotations, which ``compilation/signatures.py`` describes, and never
    for any others.
    """
    if create_dispatcher or os.environ.get("NUMBA_DISABLE_JIT", "") not in ("", "0"):
        return _declare_kernel(function, "entry_point")
    overloads: tuple[Callable[..., Any], ...] = ()

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        nonlocal overloads
        if not overloads:
            from glasstree.kernels.compilation.loader import load_overloads

            overloads = load_overloads(function)
        for overload in overloads:
            if (result := overload(*arguments)) is not NotImplemented:
                return result
        overload_index, converted_arguments = convert_arguments(function, arguments)
        return overloads[overload_index](*converted_arguments)

    return cast(F, call_kernel)


def jit_helper[F: Callable[..., Any]](function: F) -> F:
    """Declare a function that is compiled as part of the kernels that call it. Python runs it uncompiled."""
    return _declare_kernel(function, "helper")


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Declare a helper that LLVM must inline into each caller."""
    return _declare_kernel(function, "inline")


def jit_inline_ir[F: Callable[..., Any]](function: F) -> F:
    """Inline a helper into each caller's Numba IR. Slower to compile, but it can return a slice."""
    return _declare_kernel(function, "inline_ir")


def _declare_kernel[F: Callable[..., Any]](function: F, kind: KernelKind) -> F:
    return cast(F, create_dispatcher(function, kind)) if create_dispatcher else function


# An unsigned index removes Numba's check for negative indices from a hot loop.
to_unsigned = cast(Callable[[float], int], np.uint64)
