"""Link a module's machine code into this process, and make its entry points callable."""

import ctypes
import pickle
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

from llvmlite import binding as llvm

from glasstree.kernels.compilation.cache import read_object
from glasstree.kernels.compilation.signatures import get_symbol_name, list_expected_objects, list_signatures
from glasstree.kernels.compilation.sources import get_object_name
from glasstree.kernels.compilation.targets import list_supported_targets

_METH_FASTCALL = 0x80
_LOCK = threading.Lock()


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("docstring", ctypes.c_char_p),
    )


_create_builtin_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_PyMethodDef), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_method_definitions: list[_PyMethodDef] = []  # A built-in function does not own its definition.


def load_overloads(function: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    """Return a built-in function per signature. It returns NotImplemented if its arguments do not match."""
    overloads = []
    with _LOCK:
        engine = _link_module(function.__module__)
        for signature in list_signatures(function):
            address = engine.get_function_address(get_symbol_name(function, signature))
            if not address:
                raise RuntimeError(f"{function.__module__} has changed since its import. Restart Python.")
            definition = _PyMethodDef(function.__name__.encode(), address, _METH_FASTCALL)
            _method_definitions.append(definition)
            # The wrapper receives this tuple as ``self``.
            constants = (NotImplemented, None, _raise_kernel_exception, *list_expected_objects(signature))
            overloads.append(_create_builtin_function(definition, constants, None))
    return tuple(overloads)


@cache  # Also keeps the engine, which owns the executable memory, alive.
def _link_module(module_name: str) -> Any:
    object_code = _get_object_code(module_name)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target_machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine


def _get_object_code(module_name: str) -> bytes:
    targets = list_supported_targets()
    for target in targets:
        if object_code := read_object(get_object_name(module_name, target)):
            return object_code
    from glasstree.kernels.compilation.build import build_missing_module

    return build_missing_module(module_name, targets[0])


def _raise_kernel_exception(serialized_exception: bytes) -> NoReturn:
    """Raise the exception that Numba embedded in the machine code, such as a failed bounds check's."""
    exception_class, arguments, _ = pickle.loads(serialized_exception)
    raise exception_class(*arguments or ())
