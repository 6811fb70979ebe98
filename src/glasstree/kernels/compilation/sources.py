"""Find the kernel modules, and name their object files after everything that determines the contents."""

import hashlib
import re
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from glasstree.kernels.compilation.targets import Target

KERNELS_DIRECTORY = Path(__file__).parents[1]
_IMPORT_ROOT = KERNELS_DIRECTORY.parents[1]
_COMPILER_MODULE = "glasstree.kernels.compilation.compiler"
# Parsing the modules instead would add a tenth of a second to every command.
_IMPORT_PATTERN = re.compile(r"from (glasstree[\w.]*) import (\([^)]*\)|.*)")


def list_kernel_modules() -> list[str]:
    """Return the modules that have entry points. Those with the most code, which compile slowest, lead."""
    paths = sorted(path.relative_to(_IMPORT_ROOT) for path in KERNELS_DIRECTORY.rglob("*.py"))
    module_names = [".".join(path.with_suffix("").parts) for path in paths]
    return sorted(
        (name for name in module_names if "\n@jit_entry_point" in _read_source(name)),
        key=lambda name: -sum(len(_read_source(dependency)) for dependency in find_dependencies(name)),
    )


def find_dependencies(module_name: str) -> set[str]:
    """Return ``module_name``, the compiler, and the modules of this package that they import transitively."""
    dependencies = set()
    pending_names = [module_name, _COMPILER_MODULE]
    while pending_names:
        name = pending_names.pop()
        if name not in dependencies:
            dependencies.add(name)
            pending_names += _list_imports(name)
    return dependencies


def get_object_name(module_name: str, target: Target) -> str:
    """Return the file name of a module's machine code. It depends on no path or modification time."""
    # The code uses Python's stable ABI, in which only the size of an object's header varies between builds.
    python_abi = (sys.implementation.name, object.__basicsize__)
    architecture = llvm.get_process_triple().partition("-")[0]
    key = (architecture, sys.platform, python_abi, llvmlite.__version__, _read_numba_version(), target)
    digest = hashlib.sha256(repr(key).encode())
    for dependency in sorted(find_dependencies(module_name)):
        digest.update(_read_source(dependency).encode())
    return f"{module_name.removeprefix('glasstree.kernels.')}-{target.cpu_name}-{digest.hexdigest()[:24]}.bin"


@cache
def _read_numba_version() -> str:
    """Return the text of Numba's version file. Importing Numba would take longer than most commands do."""
    spec = find_spec("numba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'numba'", name="numba")
    return Path(spec.origin).with_name("_version.py").read_text(encoding="utf-8")


def _get_source_path(module_name: str) -> Path:
    return _IMPORT_ROOT / f"{module_name.replace('.', '/')}.py"


@cache
def _read_source(module_name: str) -> str:
    return _get_source_path(module_name).read_text(encoding="utf-8")


@cache
def _list_imports(module_name: str) -> list[str]:
    imported_modules = []
    for parent, imported_names in _IMPORT_PATTERN.findall(_read_source(module_name)):
        if _get_source_path(parent).exists():
            imported_modules.append(parent)
        else:  # It is a package.
            candidates = [f"{parent}.{name}" for name in re.findall(r"\w+", imported_names)]
            imported_modules += [name for name in candidates if _get_source_path(name).exists()]
    return imported_modules
