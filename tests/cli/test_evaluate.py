"""What ``evaluate`` and ``fit`` claim about their rows, and the drift that they report."""

import json
from math import log
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from glasstree import build_segment_table, fraud_study, load, permutation_importance, train_model
from glasstree.atomic_write import write_atomically
from glasstree.evaluate.scorers import get_scorers
from tests.commands import run_command

RNG = np.random.default_rng(0)
ROWS = pl.DataFrame({"x": RNG.random(400), "kind": ["a", "b"] * 200, "noise": RNG.random(400)}).with_columns(
    y=(pl.col("x") + pl.col("noise") / 4 > 0.8).cast(int)
)
NOISE = pl.DataFrame(
    {"a": RNG.random(2000), "b": RNG.random(2000), "y": (RNG.random(2000) < 0.1).astype(int)}
)


@pytest.fixture
def result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return train_model(ROWS, "y", algorithm="cart", max_depth=2, out="rows.json")


def evaluate_rows(rows, *options):
    rows.write_csv("rows.csv")
    return run_command("evaluate", "rows.json", "rows.csv", *options).stdout


@pytest.mark.parametrize(("row_count", "expected_origin"), [(400, "training"), (100, "unknown")])
def test_evaluate_never_calls_supplied_rows_held_out(result, tmp_path, row_count, expected_origin):
    text = evaluate_rows(ROWS[:row_count], "--out", "report.html")
    metrics = json.loads(evaluate_rows(ROWS[:row_count], "--json"))
    rules = run_command("show", "rows.json", "--rules", "--data", "rows.csv").stdout

    assert metrics["row_origin"] == expected_origin
    for output in (text, rules, (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert "held out" not in output.lower().replace("-", " ")
    assert result.metrics["row_origin"] == "held_out"
    assert list(result.metrics) == list(metrics)


def test_evaluate_json_psi_matches_the_formula_and_the_segment_table(result):
    rows = ROWS[:200].with_columns(kind=pl.Series(["a"] * 150 + ["b"] * 50))

    metrics = json.loads(evaluate_rows(rows, "--json"))

    assert metrics["feature_psi"]["kind"]["model"] == pytest.approx(0.25 * log(1.5) - 0.25 * log(0.5))
    assert metrics["psi"]["model"] == pytest.approx(
        build_segment_table(load("rows.json"), rows, rows["y"])["psi"].sum()
    )


def test_fit_says_before_the_tree_that_it_found_nothing():
    result = train_model(NOISE, "y", algorithm="cart")

    assert result.messages[-1].startswith("The tree found nothing")
    assert result.metrics["beats_baseline"] is False


def test_fraud_study_opens_by_saying_that_it_found_nothing():
    study = fraud_study(NOISE, "y", compare=False)
    page = study.to_html()

    assert str(study).startswith("The tree found nothing")
    assert page.index("The tree found nothing") < page.index('<p class="headline">')


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_permutation_importance_accepts_every_scorer(task):
    model = train_model(ROWS, "y", algorithm="cart", max_depth=2, task=task, no_score=True).model
    for name in get_scorers(len(model.classes)):
        importances = permutation_importance(model, ROWS, ROWS["y"], scoring=name, n_repeats=1).to_dict()
        assert importances["x"] > 0 == importances["kind"], name


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="This system has no /dev/fd.")
def test_write_atomically_appends_to_an_open_descriptor(tmp_path):
    log_path = tmp_path / "log"
    log_path.write_text("first\n")
    with log_path.open("a") as log_file:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log_file.fileno()}")
        with write_atomically(tmp_path / "stdout") as path:
            path.write_text("second\n")

    assert log_path.read_text() == "first\nsecond\n"
