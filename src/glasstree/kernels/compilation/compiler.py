"""The compiler process. For each request on standard input, it prints a module's machine code."""

import gc
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numba

from glasstree.kernels import jit
from glasstree.kernels.compilation import numba_internals
from glasstree.kernels.compilation.build import RESULT_PREFIX
from glasstree.kernels.compilation.signatures import get_symbol_name, list_signatures
from glasstree.kernels.compilation.sources import get_object_name
from glasstree.kernels.compilation.targets import Target
from glasstree.kernels.compilation.wrapper import build_wrapper, get_numba_type

# No fastmath: NaN means a missing value.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", **numba_internals.NO_ALLOCATION_OPTIONS}
_HELPER_OPTIONS: dict[str, Any] = _OPTIONS | numba_internals.HELPER_OPTIONS
_OPTIONS_BY_KIND: dict[jit.KernelKind, dict[str, Any]] = {
    "entry_point": _HELPER_OPTIONS,  # Only its wrapper calls it.
    "helper": _HELPER_OPTIONS,
    "inline": _HELPER_OPTIONS | {"forceinline": True},
    "inline_ir": _OPTIONS | {"inline": "always"},
}
_GC_THRESHOLD = 1_000_000  # Numba creates millions of objects, which the default would scan repeatedly.

_entry_points_by_module: dict[str, list[Any]] = defaultdict(list)


def create_dispatcher(function: Callable[..., Any], kind: jit.KernelKind) -> Any:
    dispatcher = numba.njit(**_OPTIONS_BY_KIND[kind])(function)
    if kind == "entry_point":
        _entry_points_by_module[function.__module__].append(dispatcher)
    return dispatcher


def compile_module(module_name: str) -> bytes:
    """Return an object file with a wrapper for each signature of each of the module's entry points."""
    library = numba_internals.ObjectFileLibrary(module_name)
    for dispatcher in _entry_points_by_module[module_name]:
        for signature in list_signatures(dispatcher.py_func):
            argument_types = tuple(map(get_numba_type, signature))
            dispatcher.compile(argument_types)
            kernel = dispatcher.overloads[argument_types]
            library.add_linking_library(kernel.library)
            library.add_ir_module(
                build_wrapper(get_symbol_name(dispatcher.py_func, signature), signature, kernel)
            )
    return library.emit_object_file()


def main() -> None:
    gc.set_threshold(_GC_THRESHOLD)
    jit.create_dispatcher = create_dispatcher
    target = Target(os.environ["NUMBA_CPU_NAME"], os.environ["NUMBA_BOUNDSCHECK"] == "1")
    for line in sys.stdin:
        module_name, object_name = line.split()
        import_module(module_name)
        # Otherwise the new code would be cached under the name of the old sources.
        if get_object_name(module_name, target) != object_name:
            sys.exit(f"{module_name} has changed since its import. Restart Python.")
        print(RESULT_PREFIX + compile_module(module_name).hex(), flush=True)


if __name__ == "__main__":
    main()
