"""When a process compiles. Each test runs a copy of the package whose only kernels are two tiny modules."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import glasstree

COPIED_FILES = ("__init__.py", "array_types.py", "kernels/jit.py", "kernels/records.py")
# A module records its name each time that a compiler imports it.
MODULE_HEADER = """
import os
import numpy as np
from glasstree.array_types import Array1D, Const
from glasstree.kernels.jit import create_dispatcher, jit_entry_point, jit_helper

if create_dispatcher:
    with open(os.environ["COMPILATION_LOG"], "a") as log:
        print(__name__.rpartition(".")[2], file=log)
"""
MODULES = {
    "constants": "OFFSET = 10",
    "reading": MODULE_HEADER
    + """
from glasstree.kernels.constants import OFFSET

@jit_helper
def get_element(values, index):
    return values[index]

@jit_entry_point
def read_past_end(values: Const[Array1D[np.int64]]):
    return get_element(values, len(values)) + OFFSET
""",
    "scaling": MODULE_HEADER
    + """
@jit_entry_point
def scale_number(value: float, is_negated: bool):
    return -2 * value if is_negated else 2 * value, value > 0
""",
}
# It has no ``if __name__ == "__main__"`` guard. The array is a view of a longer one, so the unchecked read
# past its end stays within allocated memory.
SCRIPT = """
import os, sys
import numpy as np
from glasstree.kernels.reading import read_past_end
from glasstree.kernels.scaling import scale_number

print(read_past_end(np.arange(9)[:4]), scale_number(1.5, True), "numba" in sys.modules)
assert "NUMBA_CPU_NAME" not in os.environ
"""
EXPECTED_OUTPUT = "14 (-3.0, True) False\n"
MESSAGE = "glasstree: compiling for this machine, once...\n"


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.kernels_directory = directory / "glasstree/kernels"
        self.cache_directory = directory / "cache/glasstree"

    def run_script(self, preamble="", **variables):
        """Return the completed process. Of the ``NUMBA_*`` variables, it inherits none."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA")}
        environment |= {
            "PYTHONPATH": str(self.directory),
            "NUMBA_CACHE_DIR": str(self.cache_directory.parent),
            "COMPILATION_LOG": str(self.directory / "compilation.log"),
        }
        command = [sys.executable, "-P", "-c", preamble + SCRIPT]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True)

    def list_compiled_modules(self):
        return sorted((self.directory / "compilation.log").read_text().split())


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    """A new project, and the results of three processes that started in it at once."""
    project = Project(tmp_path_factory.mktemp("project"))
    package_directory = Path(glasstree.__file__).parent
    shutil.copytree(package_directory / "kernels/compilation", project.kernels_directory / "compilation")
    for file_name in COPIED_FILES:
        shutil.copy(package_directory / file_name, project.directory / "glasstree" / file_name)
    for name, source in MODULES.items():
        (project.kernels_directory / f"{name}.py").write_text(source)
    with ThreadPoolExecutor(3) as executor:
        return project, list(executor.map(lambda _: project.run_script(), range(3)))


@pytest.fixture
def project(first_runs, tmp_path):
    """That project and its cache, in another directory and with other modification times."""
    shutil.copytree(first_runs[0].directory, tmp_path / "a copy", copy_function=shutil.copy)
    (tmp_path / "a copy/compilation.log").write_text("")
    return Project(tmp_path / "a copy")


def test_concurrent_processes_compile_each_module_once(first_runs):
    project, results = first_runs

    assert [result.stdout for result in results] == [EXPECTED_OUTPUT] * 3, results
    assert {result.stderr for result in results} - {""} == {MESSAGE}
    assert project.list_compiled_modules() == ["reading", "scaling"]


def test_entry_point_loads_read_only_cache(project):
    for path in (project.cache_directory, *project.cache_directory.iterdir()):
        path.chmod(0o555)

    result = project.run_script()

    assert (result.stdout, result.stderr, project.list_compiled_modules()) == (EXPECTED_OUTPUT, "", [])


def test_entry_point_replaces_empty_cache_file(project):
    [path] = project.cache_directory.glob("scaling-*.bin")
    path.write_bytes(b"")

    results = [project.run_script(), project.run_script()]

    assert [(r.stdout, r.stderr) for r in results] == [(EXPECTED_OUTPUT, MESSAGE), (EXPECTED_OUTPUT, "")]
    assert project.list_compiled_modules() == ["scaling"]


def test_entry_point_recompiles_only_modules_that_import_edited_file(project):
    (project.kernels_directory / "constants.py").write_text("OFFSET = 100")

    assert project.run_script().stdout.startswith("104 ")
    assert project.list_compiled_modules() == ["reading"]


def test_entry_point_recompiles_for_bounds_checks(project):
    (project.kernels_directory / "scaling.py").write_text("scale_number = None")

    assert project.run_script(NUMBA_BOUNDSCHECK="1").stderr.endswith("IndexError: index is out of bounds\n")


def test_entry_point_runs_as_python_when_jit_is_disabled(project):
    result = project.run_script(NUMBA_DISABLE_JIT="1")

    assert result.stderr.endswith("IndexError: index 4 is out of bounds for axis 0 with size 4\n")


def test_entry_point_ignores_shipped_code_that_processor_cannot_run(project):
    if not any(project.cache_directory.glob("*-x86-64-v3-*")):
        pytest.skip("requires an x86-64-v3 processor")
    project.cache_directory.rename(project.kernels_directory / "compiled")
    assert project.run_script().stderr == ""

    result = project.run_script("import llvmlite.binding as llvm; llvm.get_host_cpu_features = dict")

    assert (result.stdout, result.stderr) == (EXPECTED_OUTPUT, MESSAGE)
    assert len(list(project.cache_directory.glob("*-generic-*.bin"))) == 2


def test_entry_point_compiles_in_memory_when_no_directory_is_writable(project):
    next(project.cache_directory.glob("scaling-*.bin")).unlink()
    project.cache_directory.rename(project.kernels_directory / "compiled")
    for path in project.cache_directory, project.kernels_directory / "__pycache__":
        shutil.rmtree(path, ignore_errors=True)
        path.touch()  # A file in place of a directory blocks root too, unlike permissions.

    result = project.run_script()

    assert result.stdout == EXPECTED_OUTPUT
    assert "on every run until NUMBA_CACHE_DIR names a directory" in result.stderr


def test_entry_point_reports_compiler_error(project):
    (project.kernels_directory / "constants.py").write_text("OFFSET = None")

    result = project.run_script()

    assert "RuntimeError: Compiling glasstree.kernels.reading failed" in result.stderr
    assert "TypingError" in result.stderr


def test_entry_point_caches_nothing_when_source_changes_before_compilation(project):
    path = project.kernels_directory / "constants.py"
    path.write_text("OFFSET = 100")
    preamble = f"""
from glasstree.kernels.compilation.sources import list_kernel_modules
list_kernel_modules()  # Reads the sources.
open({str(path)!r}, "w").write("OFFSET = 1000")
"""

    assert "has changed since its import" in project.run_script(preamble).stderr
    assert len(list(project.cache_directory.glob("reading-*.bin"))) == 1
