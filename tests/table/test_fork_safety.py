"""Worker processes of a script that has read a table."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import glasstree

SCRIPT = """
import faulthandler, multiprocessing
import glasstree
from glasstree.errors import GlasstreeError

faulthandler.dump_traceback_later(100, exit=True)  # Ends a worker that hangs.
TABLE = glasstree.read_table("t.csv")

def count_rows(table):
    return len(glasstree.read_table("t.csv"))

def fit_and_predict(table):
    model = glasstree.train_model(table, "y", algorithm="cart", no_score=True).model
    return "".join(model.predict(table[:2]))

if __name__ == "__main__":
    for method in ("forkserver", "spawn", "fork"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            for function in (count_rows, fit_and_predict):
                try:
                    print(method, pool.apply_async(function, [TABLE]).get(60))
                except GlasstreeError as error:
                    print(method, str(error)[:23])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Requires fork.")
def test_check_polars_usable_lets_workers_run_or_raises_after_fork(tmp_path):
    (tmp_path / "t.csv").write_text("colour,y\n" + "red,a\nblue,b\n" * 10)
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(Path(glasstree.__file__).parents[1])}

    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=environment, text=True)

    assert output.splitlines() == [
        *("forkserver 20", "forkserver ab", "spawn 20", "spawn ab"),
        *["fork This process was forked"] * 2,
    ]
