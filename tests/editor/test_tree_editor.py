import copy
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import glasstree
from glasstree import InputError, TreeEditor
from glasstree.model.node_paths import list_node_paths
from glasstree.model.serialization import serialize_model
from tests.editor.loans import REGIONS, assert_counts_match_recount, make_loans
from tests.export.conftest import run_pmml
from tests.export.databases import SQLiteDatabase
from tests.export.runners import assert_matches_model, run_onnx, run_python

__all__ = ["run_pmml"]

X, Y, LOSS = make_loans()
STARTING_ESTIMATORS = {
    "empty": None,
    "empty regression": None,
    "id3": glasstree.ID3Classifier(max_depth=2),
    "c45": glasstree.C45Classifier(max_depth=3),
    "surrogates": glasstree.CARTClassifier(max_depth=2, missing="surrogate"),
    "cart regression": glasstree.CARTRegressor(max_depth=2),
}


def apply_random_edit(editor, rng):
    tree = editor.model.tree
    path = str(rng.choice(list_node_paths(tree)))
    label = rng.normal() if editor.model.is_regression else rng.choice(["bad", "good"])
    regions = rng.permutation(REGIONS)
    edits = [
        lambda: editor.split_node(path, rng.choice(X.columns)),
        lambda: editor.split_node(path, "income", rng.integers(0, 6000)),
        lambda: editor.split_node(path, "age", [35, 50.5], missing_branch=3),
        lambda: editor.split_node(path, "region", categories=set(regions[: rng.integers(1, 5)])),
        lambda: editor.split_node(path, "region", categories=[regions[:1], regions[1:3]]),
        lambda: editor.grow_subtree(path, algorithm="cart", max_depth=2),
        lambda: editor.grow_subtree(path, algorithm="c45", max_depth=2),
        lambda: editor.prune_node(path),
        lambda: editor.set_label(path, label),
        lambda: editor.set_label(path, label),
    ]
    edits[rng.integers(len(edits))]()


def run_script(script):
    namespace = {}
    exec(script, namespace)
    return namespace


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("start", STARTING_ESTIMATORS)
def test_tree_editor_keeps_its_invariants_under_random_edits(start, seed, tmp_path, run_pmml):
    rng = np.random.default_rng(seed)
    X, y, loss = make_loans(150, seed, missing_fraction=0.15)
    y = loss if "regression" in start else y
    weights = rng.choice([0, 0.5, 1, 3], len(X)) if seed % 2 else None
    model = None if (estimator := STARTING_ESTIMATORS[start]) is None else estimator.fit(X, y).model_
    editor = TreeEditor(X, y, model, sample_weight=weights)
    history = [serialize_model(editor.model)]

    while len(history) <= 10:
        try:
            apply_random_edit(editor, rng)
        except InputError:
            assert serialize_model(editor.model) == history[-1]
        else:
            history.append(serialize_model(editor.model))
            assert_counts_match_recount(editor.model, X, y, weights)

    assert [serialize_model(editor.undo()) for _ in history[1:]] == history[-2::-1]
    assert [serialize_model(editor.redo()) for _ in history[1:]] == history[1:]
    replayed = run_script(editor.export_script())["apply_edits"](
        TreeEditor(X, y, model, sample_weight=weights)
    )
    assert serialize_model(replayed.model) == history[-1]
    glasstree.save(editor, tmp_path / "model.json")
    assert serialize_model(glasstree.load(tmp_path / "model.json")) == history[-1]
    assert_exports_match(editor.model, make_loans(60, seed + 10, missing_fraction=0.15)[0], run_pmml)


def assert_exports_match(model, X, run_pmml):
    records = X.to_dicts()
    with closing(sqlite3.connect(":memory:")) as connection:
        outputs = [
            *run_python([(model, records)]),
            SQLiteDatabase(connection).score_records(model, records),
        ]
    tree = model.tree
    if tree.is_primary_condition.all() and (tree.is_leaf | (tree.missing_branch >= 0)).all():
        outputs += [run_onnx(model, records), run_pmml(model, records)]  # They cannot divide a row.
    for output in outputs:
        assert_matches_model(output, model, records)


def test_list_candidates_matches_a_brute_force_search():
    editor = TreeEditor(X, Y)
    editor.split_node("root", "flag", categories=["no"])
    is_in_node = (X["flag"] == "no").to_numpy()
    income, is_bad = X["income"].to_numpy()[is_in_node], (Y == "bad").to_numpy()[is_in_node]

    def compute_weighted_entropy(labels):
        return -sum(count * np.log2(count / len(labels)) for count in np.bincount(labels) if count)

    costs = {
        value: compute_weighted_entropy(is_bad[income <= value])
        + compute_weighted_entropy(is_bad[income > value])
        for value in np.unique(income)[:-1]
    }
    best_value = min(costs, key=costs.get)

    candidates = editor.list_candidates("1")

    assert candidates[0].feature == "income"
    assert {candidate.feature for candidate in candidates} == {"income", "age", "region"}
    assert candidates[0].gain == pytest.approx(
        (compute_weighted_entropy(is_bad) - costs[best_value]) / len(income)
    )
    assert candidates[0].row_counts == ((income <= best_value).sum(), (income > best_value).sum())
    assert editor.split_node("1", "income").tree.row_count[2] == (income <= candidates[0].threshold).sum()


def test_split_node_keeps_the_subtree_only_when_it_moves_the_same_split():
    editor = TreeEditor(X, Y)
    editor.split_node("root", "income", 2987.5)
    editor.split_node("1", "flag")
    editor.set_label("2", "bad")

    moved = editor.split_node("root", "income", threshold=3000)
    replaced = editor.split_node("root", "age", threshold=40)

    assert list_node_paths(moved.tree) == ["root", "1", "1.1", "1.2", "2"]
    assert moved.tree.row_count[1] == (X["income"] <= 3000).sum()
    assert moved.metadata.overridden_leaves == {"2": "bad"}
    assert (replaced.tree.leaf_count, replaced.metadata.overridden_leaves) == (2, {})


def test_split_node_sends_missing_values_to_the_branch_that_they_resemble():
    editor = TreeEditor({"x": [1, 2, 3, 4, 5, 6, None, None]}, list("aaaabbbb"))

    assert editor.split_node("root", "x", 4).tree.class_weights.tolist() == [[4, 4], [4, 0], [0, 4]]


def test_split_node_accepts_a_date_as_the_threshold():
    days = [date(2024, 1, 1) + timedelta(day % 20) for day in range(len(Y))]

    model = TreeEditor(pl.DataFrame({"day": days}), Y).split_node("root", "day", date(2024, 1, 5))

    assert model.tree.row_count.tolist() == [400, 100, 300]


def test_tree_editor_offers_levels_that_the_model_omits_and_saves_only_those_needed():
    shops = X.with_columns(shop=pl.Series([f"shop {row % 40}" for row in range(len(X))]))
    model = glasstree.CARTClassifier(max_depth=1).fit(shops, Y).model_
    editor = TreeEditor(shops, Y, model)
    editor.prune_node("root")
    assert editor.model.schema.inputs[-1].levels == ()

    edited = editor.split_node("root", "shop", categories=["shop 7"])

    assert edited.tree.row_count.tolist() == [400, 10, 390]
    assert b"shop 8" not in serialize_model(edited)


CONSTRAINTS = {
    "monotonic_cst": {"income": -1},
    "threshold_steps": {"income": 500},
    "min_samples_leaf": 0.05,
    "max_leaf_nodes": 4,
}


@pytest.fixture(scope="module")
def constrained_editor():
    editor = TreeEditor(X, Y, **CONSTRAINTS)
    editor.split_node("root", "income", 3000)
    editor.split_node("1", "income", 2000)
    return editor


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("split_node", ("3", "age"), "no node '3'"),
        ("split_node", ("2", "wage"), "wage"),
        ("split_node", ("2", "income", 1000), "No training row reaches node 2.1"),
        ("split_node", ("root", "income", 1500), "No training row reaches node 1.2"),
        ("split_node", ("2", "income", 4200), "multiple of 500"),
        ("split_node", ("2", "age", 20), "min_samples_leaf requires 20"),
        ("split_node", ("2", "age", [30, 40, 50]), "max_leaf_nodes is 4"),
        ("split_node", ("2", "age", [50, 40]), "ascending"),
        ("split_node", ("2", "age", float("nan")), "finite|number"),
        ("split_node", ("2", "age", 40, ["east"]), "mutually exclusive"),
        ("split_node", ("2", "age", None, [40]), "not categorical"),
        ("split_node", ("2", "region", 1), "no threshold"),
        ("split_node", ("2", "region", None, ["centre"]), "centre"),
        ("split_node", ("2", "region", None, []), "empty"),
        ("split_node", ("2", "region", None, REGIONS), "every level"),
        ("split_node", ("2", "region", None, [["east"], ["east"]]), "two groups"),
        ("prune_node", ("2",), "already a leaf"),
        ("set_label", ("1", "bad"), "not a leaf"),
        ("set_label", ("2", "ugly"), "ugly"),
        ("set_label", ("2", None), "no override"),
        ("set_label", ("2", "bad"), "predictions rise as 'income' rises"),
        ("redo", (), "no edit to redo"),
    ],
)
def test_tree_editor_rejects_an_impossible_edit_and_changes_nothing(
    constrained_editor, method, arguments, cause
):
    model = constrained_editor.model

    with pytest.raises(InputError, match=cause):
        getattr(constrained_editor, method)(*arguments)

    assert constrained_editor.model is model
    assert len(constrained_editor.edits) == 2


@pytest.mark.parametrize(("positive", "direction"), [("bad", 1), ("good", -1)])
def test_split_node_rejects_a_split_whose_rows_contradict_the_direction(positive, direction):
    editor = TreeEditor(X, Y, positive=positive, monotonic_cst={"income": direction})

    with pytest.raises(InputError, match="monotonic_cst forbids"):
        editor.split_node("root", "income", 3000)


def test_tree_editor_keeps_predictions_monotonic_across_subtrees():
    editor = TreeEditor(X, Y, monotonic_cst={"income": -1})
    editor.split_node("root", "income", 3000)
    editor.split_node("1", "region", categories=["east"])
    editor.split_node("2", "flag")
    editor.split_node("2.2", "region", categories=["south"])
    model = editor.split_node("1.2", "flag")

    low, high = (model.predict_proba(X.with_columns(income=income))[:, 0] for income in (1000, 5000))

    assert (low >= high).all()


def test_list_candidates_and_grow_subtree_respect_the_constraints(constrained_editor):
    editor = copy.copy(constrained_editor)

    candidates = {candidate.feature: candidate for candidate in editor.list_candidates("root")}
    model = editor.grow_subtree("root")

    assert candidates["income"].threshold % 500 == 0
    assert min(min(candidate.row_counts) for candidate in candidates.values()) >= 20
    assert 2 <= model.tree.leaf_count <= 4
    assert model.tree.row_count.min() >= 20
    assert model.metadata.constraints == CONSTRAINTS
    assert TreeEditor(X, Y, model).constraints == CONSTRAINTS
    assert len(constrained_editor.edits) == 2


def test_tree_editor_records_a_constraint_only_once_the_starting_model_satisfies_it():
    editor = TreeEditor(X, Y, glasstree.CARTClassifier(max_depth=2).fit(X, Y), max_leaf_nodes=3)
    assert editor.violations == ["The tree has 4 leaves, but max_leaf_nodes is 3."]
    assert editor.model.metadata.constraints == {}

    with pytest.raises(InputError, match="5 leaves"):
        editor.split_node("1.1", "age")

    assert editor.prune_node("1").metadata.constraints == {"max_leaf_nodes": 3}


@pytest.mark.parametrize("threshold", [0, 0.01, 0.5, 1])
def test_set_label_holds_under_any_threshold(threshold):
    editor = TreeEditor(X, Y)
    editor.split_node("root", "income", 3000)
    editor.set_label("1", "good")
    model = glasstree.set_threshold(editor.set_label("2", "bad"), threshold)

    assert model.predict(X).tolist() == np.where(X["income"] <= 3000, "good", "bad").tolist()
    assert "Overridden rules: 1, 2." in glasstree.export_text(model)


def test_evaluate_model_scores_the_validation_rows():
    X_validation, y_validation, _ = make_loans(200, seed=1)
    editor = TreeEditor(X, Y, validation=(X_validation, y_validation))
    model = editor.split_node("root", "income", 1500)

    assert model.tree.row_count[0] == len(X)
    assert editor.evaluate_model().accuracy.model == pytest.approx(
        np.mean(model.predict(X_validation) == y_validation.to_numpy())
    )
    assert editor.build_segment_table()["rows"][0] == (X_validation["income"] <= 1500).sum()


def test_compute_distribution_gives_each_bin_its_rows_and_event_rate():
    editor = TreeEditor(X, Y)

    regions, incomes = (editor.compute_distribution("root", name) for name in ("region", "income"))

    is_south = X["region"] == "south"
    assert regions.bins[regions.levels.index("south")] == (
        is_south.sum(),
        (Y.filter(is_south) == "bad").mean(),
    )
    assert incomes.bins[3].rows == X["income"].is_between(*incomes.edges[3:5], closed="right").sum()
    assert sum(income_bin.rows for income_bin in incomes.bins) == len(X)


@pytest.mark.parametrize("has_model", [False, True])
def test_from_file_keeps_copies_in_one_part_and_its_script_rebuilds_the_model(has_model, tmp_path):
    pl.concat([X.with_columns(Y)] * 3).write_csv(tmp_path / "loans.csv")
    model_path = tmp_path / "start.json" if has_model else None
    if has_model:
        glasstree.train_model(
            tmp_path / "loans.csv", "outcome", max_leaf_nodes=3, no_score=True, out=model_path
        )
    editor = TreeEditor.from_file(tmp_path / "loans.csv", "outcome", model=model_path, seed=3)
    editor.grow_subtree("root", algorithm="cart")

    run_script(editor.export_script(tmp_path / "replayed.json"))

    assert (tmp_path / "replayed.json").read_bytes() == serialize_model(editor.model)
    row_counts = [editor.evaluate_model(rows).row_count for rows in ("training", "validation", "test")]
    assert row_counts == [720, 240, 240]
    assert (editor.model.tree.row_count % 3 == 0).all()
    assert editor.evaluate_model("test").accuracy.model < 0.85  # A copy of a training row would be memorized.


def test_evaluation_page_lists_the_edits_and_marks_the_overridden_rule():
    editor = TreeEditor(X, Y)
    editor.split_node("root", "income", 3000)

    html = glasstree.evaluation_page(editor.set_label("2", "bad"), X, Y)

    assert "<li>Split node root: income &lt;= 3000 | income &gt; 3000.</li>" in html
    assert "<li>Overrode leaf 2 to predict bad.</li>" in html
    assert "Rule 2 predicts bad (overridden)" in html
    assert html.count("(overridden)") == 1
