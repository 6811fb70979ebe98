import html
import re
import shlex
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import glasstree
from glasstree.cli.app import run_command
from glasstree.cli.evaluate import TRAINING_DATA_WARNING

DATA_FILE = "my cards.csv"  # The space tests the quoting of the reproduce command.


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    glasstree.synthetic_transactions(8000).write_csv(DATA_FILE, separator=";")


def run_fraud_command(options):
    """Return the exit status of ``glasstree fraud`` on ``DATA_FILE``."""
    return run_command(["fraud", DATA_FILE, *shlex.split(options)])


def test_fraud_synthetic_writes_model_whose_threshold_predict_applies(capsys):
    assert run_command(["fraud", "--synthetic", "--no-compare", "--threshold", "0.01", "--out", "study"]) == 0
    stdout, stderr = capsys.readouterr()
    assert stdout.startswith("At a threshold of 0.01, ")
    assert "rows are synthetic" in stderr

    assert (
        run_command(["predict", "study/model.json", "study/synthetic_transactions.csv", "--out", "p.csv"])
        == 0
    )
    predictions = pl.read_csv("p.csv")
    scores = pl.read_csv("study/scores.csv")
    assert predictions["p_1"][scores["row"]].to_list() == scores["score"].to_list()
    assert predictions["prediction"].to_list() == (predictions["p_1"] >= 0.01).to_list()


def test_reproduce_command_writes_identical_files():
    options = (
        "--target FRAUD --amount amount --ignore channel --categories payments_last_hour --recall 0.6 "
        "--grid max-depth=3,none --grid gaps=learned --rebalance smote --seed 4 --separator ';'"
    )
    assert run_fraud_command(f"{options} --no-compare --out first") == 0
    report = Path("first/report.html").read_text("utf-8")
    command = html.unescape(re.search("<pre>(.*)</pre>", report)[1])

    assert run_command(shlex.split(command)[1:]) == 0

    for file_name in ("model.json", "metrics.json", "scores.csv", "report.html"):
        assert Path("study", file_name).read_bytes() == Path("first", file_name).read_bytes(), file_name


def test_evaluate_warns_when_given_the_studied_file(capsys):
    assert run_fraud_command("--target fraud --no-compare --out study") == 0

    assert run_command(["evaluate", "study/model.json", DATA_FILE]) == 0

    assert TRAINING_DATA_WARNING in capsys.readouterr().err


@pytest.mark.parametrize("invalid_time", ["", "soon"])
def test_fraud_reports_line_of_invalid_time(invalid_time, capsys):
    lines = Path(DATA_FILE).read_text().splitlines()
    lines[99] = re.sub(";[^;]*", f";{invalid_time}", lines[99], count=1)
    Path(DATA_FILE).write_text("\n".join(lines))

    assert run_fraud_command("--target fraud --time time --out study") == 1

    assert re.search(f"[Ll]ine 100 of {DATA_FILE}", capsys.readouterr().err)
    assert not Path("study").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out study", "--target"),
        ("--target fraud --synthetic --out study", "either"),
        (f"--target fraud --out '{DATA_FILE}'", "Cannot"),
    ],
)
def test_fraud_fails_with_message_when_options_are_invalid(options, message, capsys):
    assert run_fraud_command(options) == 1
    assert message in capsys.readouterr().err


def test_fraud_study_without_comparisons_does_not_import_sklearn():
    source_directory = str(Path(glasstree.__file__).parents[1])
    statements = [
        "import sys",
        f"sys.path.insert(0, {source_directory!r})",
        "import glasstree",
        f"glasstree.fraud_study({DATA_FILE!r}, 'fraud', compare=False, out='study')",
        "sys.exit('sklearn' in sys.modules)",
    ]

    assert subprocess.run([sys.executable, "-c", "\n".join(statements)]).returncode == 0
