"""Timing, memory measurement, command-line filtering and Markdown output for all the benchmarks."""

import subprocess
import sys
from time import perf_counter
from typing import NamedTuple

GLASSTREE_PROGRAM = (sys.executable, "-m", "glasstree")

MIN_RUN_COUNT = 3
MAX_RUN_COUNT = 2000
MIN_TOTAL_SECONDS = 1.5
LONG_RUN_SECONDS = 3.0  # A function that takes this long runs only once.

# A child's peak memory starts at its parent's, so this small process launches the measured command.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
bytes_per_unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * bytes_per_unit / 1e6)
"""


class ExternalTiming(NamedTuple):
    """The duration that another process measured itself, which excludes inter-process communication."""

    seconds: float


def time_interleaved(functions):
    """Time the values of the dict ``functions`` in round-robin order, so that noise affects them equally.

    Return two dicts with the same keys: each function's minimum time in seconds, and its last result.
    A function that returns an ``ExternalTiming`` is credited with that time instead.
    """
    durations = {name: [] for name in functions}
    results = {}
    while pending_names := [name for name in functions if _needs_another_run(durations[name])]:
        for name in pending_names:
            start_time = perf_counter()
            result = results[name] = functions[name]()
            elapsed_seconds = perf_counter() - start_time
            durations[name].append(result.seconds if isinstance(result, ExternalTiming) else elapsed_seconds)
    return {name: min(seconds) for name, seconds in durations.items()}, results


def _needs_another_run(durations):
    if len(durations) < MIN_RUN_COUNT:
        return not durations or min(durations) < LONG_RUN_SECONDS
    return len(durations) < MAX_RUN_COUNT and sum(durations) < MIN_TOTAL_SECONDS


def measure_peak_memory(command):
    """Run ``command`` and return its peak resident memory in MB."""
    return float(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY_SCRIPT, *command]))


def is_selected(name):
    """Return whether ``name`` contains a command-line argument. No arguments select every name."""
    return len(sys.argv) == 1 or any(argument in name for argument in sys.argv[1:])


def format_parameters(parameters):
    return ", ".join(f"{name}={value}" for name, value in parameters.items())


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names):
    print_row(*column_names)
    print_row(*["---"] * len(column_names))
