import io
import shutil
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from glasstree.cli.app import run_command
from tests.tables import BUNDLED_DIRECTORY


class CommandResult(NamedTuple):
    stdout: str
    stderr: str

    @property
    def frame(self):
        """Standard output, parsed as CSV."""
        return pd.read_csv(io.StringIO(self.stdout.removeprefix("\ufeff")), keep_default_na=False)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A temporary working directory that contains only the bundled tables."""
    shutil.copytree(BUNDLED_DIRECTORY / "data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def run_cli(capsys):
    """A function that runs a command in this process and returns its ``CommandResult``.

    ``command_line`` is split at whitespace; ``extra_arguments`` are passed as they are. The command must
    succeed or, if ``error`` is given, fail with that text in its message.
    """

    def run_command_line(command_line, *extra_arguments, error=None):
        exit_status = run_command([*command_line.split(), *extra_arguments])
        result = CommandResult(*capsys.readouterr())
        if error is None:
            assert exit_status == 0, result.stderr
        else:
            assert exit_status != 0, result.stderr
            assert error in " ".join(result.stderr.split())
        return result

    return run_command_line


@pytest.fixture
def loans(working_directory):
    """Write loans.csv and return its frame. A loan is bad if and only if it is large and from the south."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "id": [f"{index:05}" for index in range(200)],
            "amount": rng.choice([100.5, 200.25, 800.75, 1900.5], 200),
            "region": rng.choice(["north", "south"], 200),
            "age": rng.integers(20, 70, 200),
        }
    )
    frame["label"] = np.where((frame.amount > 500) & (frame.region == "south"), "bad", "good")
    frame.to_csv("loans.csv", index=False)
    return frame


@pytest.fixture
def model_file(run_cli, loans):
    """Write model.json, a three-leaf tree that classifies loans.csv without error."""
    run_cli("fit loans.csv --target label --algorithm cart --no-score --out model.json")
