"""``glasstree fraud`` writes the released files, with the released keys."""

import json
import shutil
from contextlib import chdir

import pytest

import glasstree
from tests.commands import run_command
from tests.released.comparison import find_differences, find_structure_differences, parse_csv
from tests.released.golden_files import read_bytes, read_json


@pytest.fixture(scope="module")
def study_directory(release, tmp_path_factory):
    """The output of the released study's command, run by the current code."""
    directory = tmp_path_factory.mktemp("study")
    shutil.copytree(release / "data", directory, dirs_exist_ok=True)
    with chdir(directory):
        run_command("fraud", *read_json(release / "study/arguments.json"), "--out", "study")
    return directory / "study"


def read_scores(path):
    return parse_csv(read_bytes(path).decode())


def test_fraud_writes_released_files(study_directory):
    file_names = {path.name for path in study_directory.iterdir()}

    assert file_names >= {"metrics.json", "model.json", "report.html", "scores.csv"}


def test_fraud_metrics_keep_released_keys_and_types(release, study_directory):
    metrics = json.loads((study_directory / "metrics.json").read_bytes())

    assert find_structure_differences(metrics, read_json(release / "study/metrics.json")) == []


@pytest.mark.parametrize("section", ["settings", "data"])
def test_fraud_metrics_keep_values_that_do_not_depend_on_tuning(release, study_directory, section):
    metrics = json.loads((study_directory / "metrics.json").read_bytes())
    released_metrics = read_json(release / "study/metrics.json")

    assert find_differences(metrics[section], released_metrics[section], {"validation"}) == []


def test_fraud_scores_cover_released_test_rows(release, study_directory):
    scores = read_scores(study_directory / "scores.csv")

    assert find_differences(scores, read_scores(release / "study/scores.csv.gz"), {"score"}) == []


def test_released_study_model_reproduces_its_scores_and_alerts(release):
    released_scores = read_scores(release / "study/scores.csv.gz")
    released_metrics = read_json(release / "study/metrics.json")
    model = glasstree.load(release / "models/study.json")
    transactions = glasstree.read_table(release / "data/transactions.csv.gz")
    test_rows = transactions[[int(row["row"]) for row in released_scores]]

    assert model.predict_proba(test_rows)[:, 1].tolist() == [row["score"] for row in released_scores]
    assert model.predict(test_rows).sum() == released_metrics["test"]["at_threshold"]["alerts"]
