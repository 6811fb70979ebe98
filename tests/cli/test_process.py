"""Process-level behaviour of the command line: imports, signals, encodings and output errors."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import glasstree
from glasstree.cli.app import COMMANDS

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"},
    "PYTHONPATH": str(Path(glasstree.__file__).parents[1]),
}
posix_only = pytest.mark.skipif(os.name != "posix", reason="requires signals, pipes and links")


def start_process(command_line, *python_flags, stdout=subprocess.PIPE, **environment_variables):
    command = [sys.executable, *python_flags, "-m", "glasstree", *command_line.split()]
    return subprocess.Popen(
        command, stdout=stdout, stderr=subprocess.PIPE, env=ENVIRONMENT | environment_variables
    )


def list_imported_modules(command_line):
    with start_process(command_line, "-X", "importtime") as process:
        _, stderr = process.communicate()
    assert process.returncode == 0
    return {line.split("|")[-1].strip() for line in stderr.decode().splitlines()}


def test_help_imports_no_slow_library():
    assert not list_imported_modules("--help") & {"numpy", "polars", "numba", "rich", "sqlalchemy"}


@pytest.mark.parametrize("command_name", COMMANDS)
def test_help_prints_usage_of_each_command(run_cli, command_name):
    assert f"Usage: glasstree {command_name}" in run_cli(f"{command_name} --help").stdout


@pytest.mark.parametrize(
    "command_line", ["fit loans.csv --target label", "predict model.json loans.csv --reasons 1"]
)
def test_fit_and_predict_do_not_import_pandas_sklearn_or_matplotlib(model_file, command_line):
    assert not list_imported_modules(command_line) & {"pandas", "sklearn", "matplotlib"}


@posix_only
def test_fit_saves_model_and_exits_silently_on_broken_pipe(loans):
    with start_process("fit loans.csv --target label --out model.json") as process:
        process.stdout.close()
        stderr = process.stderr.read()

    assert process.returncode == 141
    assert b"Error" not in stderr
    assert glasstree.load("model.json").tree.leaf_count == 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
def test_predict_reports_full_disk(model_file):
    with (
        Path("/dev/full").open("wb") as full_device,
        start_process("predict model.json loans.csv", stdout=full_device) as process,
    ):
        stderr = process.stderr.read().decode()

    assert process.returncode == 1
    assert stderr == "Error: Cannot write to standard output: No space left on device.\n"


@posix_only
@pytest.mark.parametrize(("signal_number", "exit_status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_predict_removes_partial_output_on_signal(model_file, working_directory, signal_number, exit_status):
    os.mkfifo("pipe.csv")
    paths_before = set(working_directory.iterdir())
    # Opening a FIFO blocks until the command opens it too, which it does after creating its temporary file.
    with (
        start_process("predict model.json pipe.csv --out predictions.csv") as process,
        Path("pipe.csv").open("wb") as pipe,
    ):
        assert set(working_directory.iterdir()) > paths_before
        process.send_signal(signal_number)
        pipe.close()
        stderr = process.stderr.read()

    assert process.returncode == exit_status
    assert stderr.strip() == b""
    assert set(working_directory.iterdir()) == paths_before


def test_ascii_locale_escapes_printed_text_and_keeps_csv_utf8():
    Path("data.csv").write_text("湿度,y\n" + "高,是\n低,否\n" * 30, encoding="utf-8")
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}

    tree_text, _ = start_process("fit data.csv --target y --out model.json", **ascii_locale).communicate()
    predictions, _ = start_process("predict model.json data.csv", **ascii_locale).communicate()

    assert rb"\u6e7f\u5ea6 = " in tree_text
    assert predictions.decode("utf-8-sig").splitlines()[:2] == ["prediction,p_否,p_是", "是,0.0,1.0"]


@posix_only
@pytest.mark.parametrize(
    ("command_line", "error"),
    [
        ("fit loans.csv --target label --out ./loans.csv", "would overwrite"),
        ("predict model.json loans.csv --out symlink.csv", "would overwrite loans.csv"),
        ("predict model.json loans.csv --out hardlink.csv", "would overwrite loans.csv"),
        ("evaluate model.json loans.csv --out model.json", "would overwrite model.json"),
        ("export model.json --format sql --out model.json", "would overwrite model.json"),
        ("fit loans.csv --target label --out absent/model.json", "Cannot write absent/model.json"),
        ("fit loans.csv --target label --out loans.csv/model.json", "Cannot write"),
        ("fit loans.csv --target label --out .", "it is a directory"),
    ],
)
def test_check_output_paths_rejects_invalid_output_before_any_work(run_cli, model_file, command_line, error):
    Path("symlink.csv").symlink_to("loans.csv")
    Path("hardlink.csv").hardlink_to("loans.csv")
    input_paths = [Path("loans.csv"), Path("model.json")]
    contents_before = [path.read_bytes() for path in input_paths]

    result = run_cli(command_line, error=error)

    assert result.stderr.startswith("Error")
    assert [path.read_bytes() for path in input_paths] == contents_before


def test_fit_escapes_control_characters_in_data(run_cli):
    Path("data.csv").write_text("a\x1b[2J,y\n" + "u\x1b[31m,p\x07\nv,q\n" * 30)

    result = run_cli("fit data.csv --target y")

    assert (result.stdout + result.stderr).replace("\n", "").isprintable()
