"""Compile kernel modules in parallel: all of them for a wheel, or those that an installation lacks.

The compilers are subprocesses, so their settings do not affect the caller's own use of Numba. Unlike those of
``multiprocessing``, they do not import the caller's main module, and a daemonic process can start them.
"""

import os
import subprocess
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path
from queue import SimpleQueue

from filelock import FileLock

from glasstree.kernels.compilation.cache import (
    create_cache_directory,
    delete_old_versions,
    get_lock_path,
    read_object,
    write_object,
)
from glasstree.kernels.compilation.sources import KERNELS_DIRECTORY, get_object_name, list_kernel_modules
from glasstree.kernels.compilation.targets import Target, list_supported_targets

MAX_PROCESS_COUNT = 4  # More finish no sooner, because the grower takes longer than the others' share.
RESULT_PREFIX = "object code: "  # Distinguishes a compiler's result from its warnings and errors.

_compiled_objects: dict[str, bytes] = {}  # By object name, in case the cache cannot store them.


def write_shipped_objects(output_directory: Path) -> None:
    """Write every module's object file for a wheel, reusing any that is cached."""
    target = list_supported_targets()[0]._replace(checks_bounds=False)
    for module_name in list_kernel_modules():
        object_name = get_object_name(module_name, target)
        object_code = read_object(object_name) or build_missing_module(module_name, target, for_wheel=True)
        write_object(output_directory, object_name, object_code)


def build_missing_module(module_name: str, target: Target, *, for_wheel: bool = False) -> bytes:
    """Return a module's machine code. Also compile every other missing module, if the result can be kept."""
    object_name = get_object_name(module_name, target)
    if object_name in _compiled_objects:
        return _compiled_objects[object_name]
    cache_directory = create_cache_directory()
    if cache_directory or for_wheel:
        _print_message("once")
        _build_modules(list_kernel_modules(), target, cache_directory)
    else:
        _print_message("on every run until NUMBA_CACHE_DIR names a directory that only this user can write")
        _build_modules([module_name], target, None)
    return _compiled_objects[object_name]


@cache  # Each message is printed once per process.
def _print_message(frequency: str) -> None:
    print(f"glasstree: compiling for this machine, {frequency}...", file=sys.stderr, flush=True)


def _build_modules(module_names: Sequence[str], target: Target, cache_directory: Path | None) -> None:
    object_names = {module_name: get_object_name(module_name, target) for module_name in module_names}
    with ExitStack() as stack:
        if cache_directory:  # Wait for any process that is compiling the same code, and use its results.
            with suppress(OSError):  # Without the lock, the work is merely repeated.
                stack.enter_context(FileLock(get_lock_path(cache_directory, object_names[module_names[0]])))
        for object_name in object_names.values():
            if object_code := read_object(object_name):
                _compiled_objects[object_name] = object_code
        missing_modules = [name for name in module_names if object_names[name] not in _compiled_objects]
        results = stack.enter_context(closing(_compile_in_parallel(missing_modules, target)))
        for finished_count, (module_name, object_code) in enumerate(results, 1):
            object_name = object_names[module_name]
            _compiled_objects[object_name] = object_code
            if cache_directory:
                with suppress(OSError):  # On a full disk, this process can still run.
                    write_object(cache_directory, object_name, object_code)
                    delete_old_versions(cache_directory, object_name)
            _print_progress(finished_count, len(missing_modules))


def _print_progress(finished_count: int, total_count: int) -> None:
    if sys.stderr and sys.stderr.isatty():
        end = "\n" if finished_count == total_count else "\r"
        print(f"glasstree: compiled {finished_count} of {total_count} modules", end=end, file=sys.stderr)


def _compile_in_parallel(module_names: Sequence[str], target: Target) -> Generator[tuple[str, bytes]]:
    """Yield each module's name and machine code as soon as it is compiled."""
    process_count = min(len(module_names), os.process_cpu_count() or 1, MAX_PROCESS_COUNT)
    idle_compilers: SimpleQueue[_CompilerProcess] = SimpleQueue()

    def compile_module(module_name: str) -> tuple[str, bytes]:
        compiler = idle_compilers.get()
        try:
            return module_name, compiler.compile_module(module_name)
        finally:
            idle_compilers.put(compiler)

    # After an error or an interrupt, the compilers are killed first, which ends the threads' jobs.
    with ThreadPoolExecutor(max(process_count, 1)) as executor, ExitStack() as stack:
        for _ in range(process_count):
            idle_compilers.put(stack.enter_context(closing(_CompilerProcess(target))))
        for future in as_completed([executor.submit(compile_module, name) for name in module_names]):
            yield future.result()


class _CompilerProcess:
    """A subprocess that runs ``compiler.py``."""

    def __init__(self, target: Target) -> None:
        self._target = target
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment |= {
            "NUMBA_CPU_NAME": target.cpu_name,
            "NUMBA_CPU_FEATURES": "",  # Otherwise Numba adds this machine's.
            "NUMBA_BOUNDSCHECK": str(int(target.checks_bounds)),
            "NUMBA_DISABLE_INTEL_SVML": "1",
            "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
            "PYTHONIOENCODING": "utf-8",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.compiler"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=KERNELS_DIRECTORY,  # Numba reads a configuration file in the working directory.
            env=environment,
            encoding="utf-8",
            errors="replace",
        )

    def compile_module(self, module_name: str) -> bytes:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):  # Its output says why it has exited.
            print(
                module_name, get_object_name(module_name, self._target), file=self._process.stdin, flush=True
            )
        messages = []
        for line in self._process.stdout:
            message, prefix, result = line.partition(RESULT_PREFIX)
            if prefix:
                return bytes.fromhex(result)
            messages.append(message)
        raise RuntimeError(
            f"Compiling {module_name} failed with exit status {self._process.wait()}.\n{''.join(messages)}"
        )

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()
