"""The processors and options that kernels are compiled for."""

import os
from functools import cache
from typing import NamedTuple

from llvmlite import binding as llvm

# LLVM's names for what x86-64-v3 adds to x86-64. It reports AVX only if the operating system enables it too.
X86_64_V3_FEATURES = (
    *("crc32", "cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"),
    *("avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
)


class Target(NamedTuple):
    cpu_name: str  # LLVM's name for a level of the instruction set. "generic" is the architecture's baseline.
    checks_bounds: bool


@cache
def list_supported_targets() -> list[Target]:
    """Return the targets whose code this process can run, fastest first."""
    cpu_names = ["generic"]
    if llvm.get_process_triple().startswith("x86_64"):
        features = llvm.get_host_cpu_features()
        if all(features.get(name) for name in X86_64_V3_FEATURES):
            cpu_names.insert(0, "x86-64-v3")
    checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "") not in ("", "0")
    return [Target(cpu_name, checks_bounds) for cpu_name in cpu_names]
