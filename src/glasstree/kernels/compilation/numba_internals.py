"""Overrides of Numba's private API. They halve the compile time, and produce a self-contained object file.

``pyproject.toml`` caps Numba at the tested minor version, and ``tests/kernels/test_numba_internals.py``
fails when one of these overrides stops having its effect.
"""

from numba.core import codegen, compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

# Prefixes of the symbols that exist only in a process that has imported Numba, or only in this process.
_RUNTIME_SYMBOL_PREFIXES = ("numba_", "NRT_", "_ZN5numba", ".numba.unresolved")
_DYNAMIC_GLOBAL_PREFIX = "numba.dynamic.globals"

# Without Numba's reference counting, slicing is free and compilation is faster, but kernels cannot allocate.
NO_ALLOCATION_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}


class _DeferredCodeLibrary(codegen.JITCodeLibrary):
    """A code library that skips optimization and machine code generation.

    Numba does both for each function, and again in every caller. A helper only runs inside an object
    file, so doing them there is enough.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Callers link this copy, which keeps the function bodies.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"
        super()._finalize_final_module()  # type: ignore[no-untyped-call,unused-ignore]


class _HelperCompiler(compiler.Compiler):
    def define_pipelines(self) -> object:
        state = self.state
        state.library = _DeferredCodeLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()  # type: ignore[no-untyped-call,unused-ignore]


HELPER_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _HelperCompiler}


class ObjectFileLibrary(codegen.JITCodeLibrary):
    """A code library that is optimized as usual, but is not loaded into this process."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)  # type: ignore[no-untyped-call,unused-ignore]

    def emit_object_file(self) -> bytes:
        with global_compiler_lock:
            self.finalize()
        runtime_symbols = [
            symbol.name
            for symbol in (*self._final_module.functions, *self._final_module.global_variables)
            if symbol.name.startswith(_DYNAMIC_GLOBAL_PREFIX)
            or (symbol.is_declaration and symbol.name.startswith(_RUNTIME_SYMBOL_PREFIXES))
        ]
        if runtime_symbols:
            raise RuntimeError(f"{self.name} cannot run without Numba, because it uses {runtime_symbols}.")
        return bytes(self._codegen._tm.emit_object(self._final_module))

    def _finalize_final_module(self) -> None:
        self._finalized = True
