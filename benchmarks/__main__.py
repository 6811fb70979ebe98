"""Run one benchmark: python -m benchmarks [NAME] [ARGUMENTS]. The default NAME is fit."""

import runpy
import sys

BENCHMARK_NAMES = (
    "cluster",
    "commands",
    "conversion",
    "editor",
    "evaluation",
    "exports",
    "features",
    "fit",
    "fraud",
    "quality",
    "reading",
    "search",
    "service",
    "shapes",
    "views",
)

benchmark_name = sys.argv.pop(1) if len(sys.argv) > 1 else "fit"
if benchmark_name not in BENCHMARK_NAMES:
    sys.exit(f"{__doc__}\nThe benchmarks are: {', '.join(BENCHMARK_NAMES)}.")
runpy.run_module(f"benchmarks.{benchmark_name}", run_name="__main__")
