"""Released model files load, and every command returns for them what it did."""

from pathlib import Path

import pytest

import glasstree
from tests.commands import run_command
from tests.released.comparison import find_differences, parse_csv
from tests.released.golden_files import RELEASE_DIRECTORIES, read_json
from tests.released.interface import collect_model_outputs

pytestmark = pytest.mark.usefixtures("working_directory")

MODEL_NAMES = sorted(
    {path.stem for directory in RELEASE_DIRECTORIES for path in directory.glob("models/*.json")}
)
# A self-tuning tree may improve between releases. A tree with explicit hyperparameters may not change.
FIXED_MODEL_NAMES = [name for name in MODEL_NAMES if not name.startswith(("auto", "study"))]
PROSE_KEYS = {"condition", "fallback", "fallbacks", "notes", "reason_1", "reason_2", "text"}


def read_recording(release, name):
    path = release / f"models/{name}.outputs.json.gz"
    if not path.exists():
        pytest.skip(f"{release.name} has no model {name}")
    return read_json(path)


def parse_outputs(outputs):
    return {name: parse_csv(output) if name.endswith(".csv") else output for name, output in outputs.items()}


def assert_predicts_as_released(model_file, recording):
    predictions = parse_csv(run_command("predict", model_file, recording["rows_file"]).stdout)
    assert find_differences(predictions, parse_csv(recording["outputs"]["predict.csv"])) == []


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_commands_return_released_outputs(release, name):
    recording = read_recording(release, name)

    outputs = collect_model_outputs(f"{name}.json", recording["rows_file"])

    assert find_differences(parse_outputs(outputs), parse_outputs(recording["outputs"]), PROSE_KEYS) == []


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_save_after_load_preserves_predictions(release, name):
    recording = read_recording(release, name)

    glasstree.save(glasstree.load(f"{name}.json"), "saved.json")

    assert_predicts_as_released("saved.json", recording)


@pytest.mark.parametrize("name", FIXED_MODEL_NAMES)
def test_fit_with_released_flags_reproduces_predictions(release, name):
    recording = read_recording(release, name)

    run_command("fit", *recording["fit_arguments"], "--no-score", "--out", "refitted.json")

    assert_predicts_as_released("refitted.json", recording)


@pytest.mark.parametrize("name", ["c45_soft_thresholds", "cart_surrogates", "cart_regressor", "study"])
def test_model_predict_returns_released_predictions(release, name):
    recording = read_recording(release, name)
    model = glasstree.load(f"{name}.json")
    table = glasstree.read_table(recording["rows_file"])
    expected = [row["prediction"] for row in parse_csv(recording["outputs"]["predict.csv"])]

    assert find_differences(model.predict(table).tolist(), expected) == []
    assert find_differences([model.predict_one(row) for row in table.iter_rows(named=True)], expected) == []


@pytest.mark.parametrize("name", ["id3", "c45_soft_thresholds", "cart_costs", "auto_regressor"])
def test_show_splits_reads_stored_hyperparameters(name):
    output = run_command("show", f"{name}.json", "--splits", "root", "--data", "loans.csv").stdout

    assert "income" in output


def test_evaluate_recognizes_training_rows_by_stored_fingerprint():
    lines = Path("loans.csv").read_text(encoding="utf-8").splitlines(keepends=True)
    Path("subset.csv").write_text("".join(lines[:-1]), encoding="utf-8")

    on_training_rows = run_command("evaluate", "cart_costs.json", "loans.csv").stderr
    on_other_rows = run_command("evaluate", "cart_costs.json", "subset.csv").stderr

    assert len(on_training_rows.splitlines()) > len(on_other_rows.splitlines())
