"""``glasstree fit`` trains the same tree as the Python API, and reports how it used the rows and columns."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

import glasstree
from glasstree import AutoTreeClassifier, C45Classifier, CARTClassifier, ID3Classifier
from glasstree.evaluate.splitters import make_stratified_folds
from glasstree.tuning.folds import fit_folds

FIT_CREDIT = "fit credit_g.csv --target class --no-score --out model.json"


def load_credit_data():
    frame = pd.read_csv("credit_g.csv", keep_default_na=False)
    return frame.drop(columns="class"), frame["class"]


def parse_accuracy(result):
    return float(re.search(r"Accuracy +(\S+)", result.stdout)[1])


def assert_saved_tree_equals(estimator):
    assert glasstree.export_text(glasstree.load("model.json")) == glasstree.export_text(estimator)


@pytest.mark.parametrize(
    ("flags", "estimator_type", "parameters"),
    [
        ("", AutoTreeClassifier, {}),
        (
            "--max-leaf-nodes 4 --rule best --metric log_loss",
            AutoTreeClassifier,
            {"max_leaf_nodes": 4, "rule": "best", "scoring": "log_loss"},
        ),
        ("--algorithm id3 --max-bins 3", ID3Classifier, {"max_bins": 3}),
        (
            "--algorithm c45 --pruning none --no-mdl --laplace",
            C45Classifier,
            {"pruning": None, "mdl": False, "laplace": True},
        ),
        (
            "--algorithm cart --min-samples-leaf .05 --class-weight bad=5,good=1 --gaps surrogate",
            CARTClassifier,
            {"min_samples_leaf": 0.05, "class_weight": {"bad": 5, "good": 1}, "missing": "surrogate"},
        ),
        (
            '--algorithm cart --max-depth 4 --costs {"bad":{"good":5}} --max-features 1 --random-state 3',
            CARTClassifier,
            {"max_depth": 4, "costs": {"bad": {"good": 5}}, "max_features": 1, "random_state": 3},
        ),
    ],
)
def test_fit_saves_same_tree_as_estimator(run_cli, flags, estimator_type, parameters):
    run_cli(f"{FIT_CREDIT} {flags}")

    assert_saved_tree_equals(estimator_type(**parameters).fit(*load_credit_data()))


def test_fit_grid_selects_same_candidate_as_grid_search_cv(run_cli):
    X, y = load_credit_data()
    grid = {"max_depth": [1, 3, None], "min_samples_leaf": [5, 40]}
    folds = make_stratified_folds((y == "good").to_numpy(int), 3)
    expected = GridSearchCV(CARTClassifier(), grid, scoring="roc_auc", cv=folds).fit(X, y)

    result = run_cli(
        f"{FIT_CREDIT} --algorithm cart --grid max-depth=1,3,none --grid min_samples_leaf=[5,40] "
        "--metric roc_auc --folds 3"
    )

    assert_saved_tree_equals(expected.best_estimator_)
    first_table_row = result.stdout.split("Std\n")[1].splitlines()[0]
    assert f"{expected.best_score_:.4f}" in first_table_row


def test_fit_separates_missing_value_strategy_from_missing_value_tokens(run_cli, loans):
    loans.assign(age=[-1, *loans.age[1:]]).to_csv("loans.csv", index=False)

    result = run_cli(
        "fit loans.csv --target label --algorithm cart --gaps surrogate --missing=-1 --out model.json"
    )

    assert "Missing values: age (1)." in result.stderr
    assert glasstree.load("model.json").metadata.learner["missing"] == "surrogate"


def test_fit_curve_marks_leaf_count_of_saved_tree(run_cli):
    result = run_cli(f"{FIT_CREDIT} --curve")

    selected_leaf_count = int(re.search(r"selected\D+(\d+)", result.stdout)[1])
    assert selected_leaf_count == glasstree.load("model.json").tree.leaf_count


@pytest.mark.parametrize(
    ("target_values", "flags", "class_count"),
    [
        (["a", "b", "c"], "", 3),
        ([0, 1], "", 2),
        ([1.0, 2.0, 3.0], "", 3),
        ([1, 2, 3], "--task regression", 0),
        ([0.5, 1.5], "", 0),
        ([0.5, 1.5], "--task classification", 2),
        (list(range(30)), "", 0),
    ],
)
def test_fit_infers_task_from_target_values(run_cli, target_values, flags, class_count):
    pd.DataFrame({"x": np.arange(60) % 7, "y": np.resize(target_values, 60)}).to_csv("data.csv", index=False)

    result = run_cli(f"fit data.csv --target y --out model.json {flags}")

    assert len(glasstree.load("model.json").classes) == class_count
    assert ("classification into" if class_count else "regression, from") in result.stderr
    assert ("Accuracy" if class_count else "RMSE") in run_cli("evaluate model.json data.csv").stdout


def test_fit_reports_dropped_rows_and_feature_types(run_cli, loans):
    loans.loc[[3, 8], "label"] = None
    loans.loc[0, "amount"] = None
    loans.to_csv("loans.csv", index=False)

    result = run_cli("fit loans.csv --target LABEL")

    assert "Left out 2 rows without a target: lines 5, 10." in result.stderr
    assert (
        "Numeric features: amount, age.\nCategorical features, with level counts: region (2)."
        in result.stderr
    )
    assert "Missing values: amount (1)." in result.stderr
    assert "198 rows" in result.stdout.splitlines()[0]


def test_fit_omits_identifier_from_model_file(run_cli, loans):
    result = run_cli("fit loans.csv --target label --out model.json")

    assert "Left out 'id': it has 200 different values" in result.stderr
    assert "00199" not in Path("model.json").read_text()


def test_fit_use_keeps_identifier(run_cli, loans):
    run_cli("fit loans.csv --target label --use id --out model.json")

    assert glasstree.load("model.json").schema.feature_columns[0].name == "id"


def test_fit_warns_about_row_identifiers_in_small_table(run_cli):
    rows = [f"{day},D{day},{day % 3},{'yes' if day < 6 else 'no'}" for day in range(1, 15)]
    Path("days.csv").write_text("\n".join(["n,day,wind,play", *rows]))

    messages = run_cli("fit days.csv --target play --algorithm id3").stderr

    assert [name for name in ("n", "day", "wind") if f"add --ignore {name!r}" in messages] == ["n", "day"]


def test_fit_warns_about_target_leak_unless_column_is_ignored(run_cli, loans):
    loans.assign(written_off=loans.label == "bad").to_csv("loans.csv", index=False)

    assert (
        "'written_off' may leak the target" in run_cli("fit loans.csv --target label --algorithm c45").stderr
    )
    assert "written_off" not in "".join(run_cli("fit loans.csv --target label --ignore written_off"))


def test_fit_does_not_parse_ignored_column(run_cli, loans):
    loans.assign(age=["about 40", *loans.age[1:]]).to_csv("loans.csv", index=False)

    run_cli("fit loans.csv --target label", error="'about 40' at line 2")
    run_cli("fit loans.csv --target label --ignore age")


def test_fit_weights_are_equivalent_to_repeated_rows(run_cli, loans):
    loans.assign(n=loans.age % 3).to_csv("weighted.csv", index=False)
    loans.loc[loans.index.repeat(loans.age % 3)].to_csv("repeated.csv", index=False)
    flags = "--target label --algorithm cart --max-depth 1 --ignore id --no-score"

    run_cli(f"fit weighted.csv --weights n {flags} --out weighted.json")
    run_cli(f"fit repeated.csv {flags} --out repeated.json")

    weighted = glasstree.extract_rules(glasstree.load("weighted.json"))
    repeated = glasstree.extract_rules(glasstree.load("repeated.json"))
    assert [(rule.condition, rule.prediction, rule.weight, rule.probability) for rule in weighted] == [
        (rule.condition, rule.prediction, rule.rows, rule.probability) for rule in repeated
    ]
    assert sum(rule.rows for rule in weighted) == (loans.age % 3 > 0).sum()


def test_fit_reports_line_of_invalid_weight(run_cli):
    Path("data.csv").write_text("x,w,y\n1,1,a\n2,1,\n3,-2,b\n")

    run_cli("fit data.csv --target y --weights w", error="'w' holds -2.0 at line 4")


@pytest.mark.parametrize("flags", ["--algorithm cart", "--algorithm cart --grid max-depth=20,none", ""])
def test_fit_holdout_accuracy_is_at_chance_on_noise(run_cli, flags):
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": rng.random(600), "y": rng.choice(["a", "b"], 600)}).to_csv("noise.csv", index=False)

    assert parse_accuracy(run_cli(f"fit noise.csv --target y {flags}")) < 0.62


def test_fit_group_holds_out_entire_groups(run_cli):
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(
        {"patient": range(120), "height": rng.random(120), "y": rng.choice(["a", "b"], 120)}
    )
    visits = patients.loc[patients.index.repeat(8)]
    visits.assign(height=visits.height + rng.normal(0, 1e-6, len(visits))).to_csv("visits.csv", index=False)
    command_line = "fit visits.csv --target y --out model.json"

    assert parse_accuracy(run_cli(f"{command_line} --ignore patient")) > 0.9
    assert parse_accuracy(run_cli(f"{command_line} --group patient")) < 0.7
    assert glasstree.load("model.json").tree.leaf_count == 1


def test_fit_time_validates_only_on_later_rows(run_cli, monkeypatch):
    days = np.random.default_rng(0).permutation(200)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    pd.DataFrame({"day": dates, "x": days + 0.5, "y": days % 2}).to_csv("data.csv", index=False)
    latest_tuned_times = []

    def check_and_fit_folds(learner, dataset, folds, *options):
        times = dataset.table.columns[0]  # The feature x increases with the date.
        latest_tuned_times.append(times.max())
        assert all(times[train].max() < times[test].min() for train, test in folds)
        return fit_folds(learner, dataset, folds, *options)

    monkeypatch.setattr("glasstree.training.backend.fit_folds", check_and_fit_folds)

    assert "Left out 'day'" in run_cli("fit data.csv --target y --time day").stderr
    assert latest_tuned_times == [199.5, 149.5]  # All rows, then all but the held-out last quarter.


def test_fit_no_score_skips_holdout_metrics(run_cli):
    assert "Accuracy" not in run_cli(FIT_CREDIT).stdout


def test_fit_skips_holdout_metrics_for_small_table(run_cli):
    result = run_cli("fit weather_numeric.arff --target play --algorithm c45")

    assert "Accuracy" not in result.stdout
    assert "No held-out score" in result.stderr


def test_fit_truncates_a_long_category_list_that_show_prints_in_full(run_cli):
    levels = [f"tail {number:03}" for number in range(100)]
    pd.DataFrame({"tail": levels * 5, "late": (["yes"] * 40 + ["no"] * 60) * 5}).to_csv(
        "tails.csv", index=False
    )

    result = run_cli("fit tails.csv --target late --algorithm cart --no-score --out model.json")

    assert result.stdout.splitlines()[-2:] == [
        f"List 1, of tail: {', '.join(levels[:30])} and 10 more",
        "glasstree show prints the lists of a saved tree in full.",
    ]
    assert run_cli("show model.json").stdout.splitlines()[-1] == f"List 1, of tail: {', '.join(levels[:40])}"


def test_fit_prints_large_tree_collapsed_and_saves_it_in_full(run_cli):
    result = run_cli(f"{FIT_CREDIT} --algorithm id3")

    assert "leaves collapsed]" in result.stdout
    assert len(result.stdout.splitlines()) < 200 < len(run_cli("show model.json").stdout.splitlines())


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--target lable", "Did you mean 'label'"),
        ("--target label --ignore regoin", "Did you mean 'region'"),
        ("--target label --confidence 0.1", "use --algorithm c45"),
        ("--target label --gaps surrogate", "--gaps does not apply to --algorithm auto"),
        ("--target label --grid max-depth=1,2", "--grid requires --algorithm cart"),
        ("--target label --algorithm cart --grid depth=1", "Did you mean 'max_depth'"),
        ("--target label --algorithm cart --grid max-depth=1 --max-depth 2", "also in --grid"),
        ("--target label --algorithm cart --grid max-depth=x", "must be an integer"),
        ("--target label --algorithm cart --rule best", "--rule requires --algorithm auto"),
        ("--target label --algorithm cart --costs {bad:1}", "not valid JSON"),
        ("--target label --max-depth 2.7", "--max-depth"),
        ("--target label --metric mse", "mse"),
        ("--target label --task regression", "at line 2 of loans.csv, which is not a number"),
        ("--target label --weights region", "which is not a number"),
        ("--target label --time region", "requires dates or numbers"),
        ("--target label --group id --time age", "not both"),
        ("--target label --ignore amount --ignore region --ignore age", "looks like an identifier"),
        ("--target amount --algorithm c45", "use CART"),
    ],
)
def test_fit_rejects_invalid_options_without_saving(run_cli, loans, flags, error):
    run_cli(f"fit loans.csv --out model.json {flags}", error=error)

    assert not Path("model.json").exists()


def test_fit_command_applies_every_occurrence_of_a_repeated_option(run_cli):
    run_cli(f"{FIT_CREDIT} --monotonic-cst duration=1 --monotonic-cst age=-1 --min-samples-leaf 5%")

    assert glasstree.load("model.json").metadata.constraints == {
        "monotonic_cst": {"duration": 1, "age": -1},
        "min_samples_leaf": 0.05,
    }

    run_cli(f"{FIT_CREDIT} --algorithm CART --max-depth 2 --class-weight bad=5 --class-weight good=2")

    assert_saved_tree_equals(
        CARTClassifier(max_depth=2, class_weight={"bad": 5, "good": 2}).fit(*load_credit_data())
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--monotonic-cst age=1 --monotonic-cst age=-1", "'age' is given two values"),
        ("--monotonic-cst age=1,age=-1", "'age' is given two values"),
        ("--class-weight balanced --class-weight bad=2", "must be NAME=VALUE; got 'balanced'"),
        ("--group age --group job", "--group takes one column"),
    ],
)
def test_fit_command_rejects_conflicting_occurrences_of_an_option(run_cli, flags, message):
    run_cli(f"{FIT_CREDIT} {flags}", error=message)
