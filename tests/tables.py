"""Real datasets for tests and benchmarks: nine bundled ones, or those in the ``GLASSTREE_DATA`` directory."""

import gzip
import json
import os
from functools import cache
from pathlib import Path
from unittest import SkipTest

import pandas as pd

BUNDLED_DIRECTORY = Path(__file__).parent / "classics"
DATA_DIRECTORY = Path(os.environ.get("GLASSTREE_DATA") or BUNDLED_DIRECTORY).resolve()
MANIFEST = json.loads((DATA_DIRECTORY / "data/manifest.json").read_text(encoding="utf-8"))


def get_table_path(name):
    """Return the path of the dataset ``name``. Skip the test if the manifest does not list it."""
    if name not in MANIFEST:
        # Not pytest.skip: the benchmarks import this module, and their environment has no pytest.
        raise SkipTest(f"{name} is not bundled; set GLASSTREE_DATA to a directory that contains it")
    return DATA_DIRECTORY / "data" / MANIFEST[name]["file"]


@cache
def load_table(name):
    """Return the dataset ``name`` as pandas ``(X, y)``, with levels and classes in the manifest's order.

    The result is cached and shared between tests: do not modify it.
    """
    path = get_table_path(name)
    entry = MANIFEST[name]
    levels_by_column = dict(entry["categorical"])
    if path.suffix == ".parquet":
        frame = pd.read_parquet(path)
    else:
        if "classes" in entry:
            levels_by_column[entry["target"]] = entry["classes"]
        frame = pd.read_csv(
            path,
            dtype=dict.fromkeys(levels_by_column, str),
            keep_default_na=False,
            na_values=[""],
        )
    for column, levels in levels_by_column.items():
        frame[column] = pd.Categorical(frame[column], categories=levels)
    return frame.drop(columns=entry["target"]), frame[entry["target"]]


def load_reference(program, name):
    """Return the trees that ``program`` (j48, id3 or rpart) fitted to the dataset ``name``, by option set."""
    get_table_path(name)  # Skips the test if the dataset is not available.
    path = DATA_DIRECTORY / f"reference/{program}/{name}.json.gz"
    return json.loads(gzip.decompress(path.read_bytes()))["models"]
