import numpy as np
import polars as pl
import pytest

import glasstree
from glasstree import InputError, TreeEditor, refit_model
from glasstree.model.conditions import build_splits
from tests.commands import run_command
from tests.editor.loans import assert_counts_match_recount, make_loans

X, Y, LOSS = make_loans(missing_fraction=0.1)
NEW_X, NEW_Y, NEW_LOSS = make_loans(300, seed=1, missing_fraction=0.2)
WEIGHTS = np.random.default_rng(0).choice([0, 1, 2.5, 4], len(X))


def list_conditions(model):
    splits = filter(None, build_splits(model))
    return [(list(map(str, split.primary.branch_conditions)), split.missing_branch) for split in splits]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize(
    "estimator",
    [
        glasstree.AutoTreeClassifier(),
        glasstree.ID3Classifier(),
        glasstree.C45Classifier(laplace=True),
        glasstree.CARTClassifier(max_depth=4, class_weight="balanced", missing="surrogate"),
        glasstree.CARTClassifier(max_depth=3, priors={"bad": 0.5, "good": 0.5}, soft_margin=0.1),
        glasstree.CARTRegressor(max_depth=4, shrinkage=10),
        glasstree.CARTRegressor(max_depth=3, criterion="absolute_error"),
        glasstree.CARTRegressor(max_depth=3, criterion="poisson"),
    ],
    ids=repr,
)
def test_refit_model_on_the_training_rows_reproduces_the_learner(estimator, weights):
    y = LOSS.abs() if isinstance(estimator, glasstree.CARTRegressor) else Y
    model = estimator.fit(X, y, sample_weight=weights).model_

    refitted = refit_model(model, X, y, sample_weight=weights)

    for name in ("row_count", "weight", "class_weights", "value", "target_std"):
        np.testing.assert_allclose(
            getattr(refitted.tree, name), getattr(model.tree, name), atol=1e-7, err_msg=name
        )
    np.testing.assert_allclose(
        refitted.tree.weight * refitted.tree.impurity, model.tree.weight * model.tree.impurity, atol=1e-7
    )
    assert refitted.metadata.data_fingerprint == model.metadata.data_fingerprint


@pytest.mark.parametrize(
    "estimator", [glasstree.C45Classifier(), glasstree.CARTClassifier(max_depth=4)], ids=repr
)
def test_refit_model_keeps_the_conditions_and_recounts_new_rows(estimator):
    estimator.fit(X, Y)

    refitted = refit_model(estimator, NEW_X, NEW_Y)

    assert list_conditions(refitted) == list_conditions(estimator.model_)
    assert_counts_match_recount(refitted, NEW_X, NEW_Y)


@pytest.mark.parametrize(
    "estimator", [glasstree.ID3Classifier(), glasstree.CARTClassifier(max_depth=5)], ids=repr
)
def test_refit_model_keeps_subtrees_that_no_row_reaches(estimator, tmp_path):
    model = estimator.fit(X, Y).model_
    is_kept = (X["income"] > 4000).fill_null(False) & (X["flag"] == "no").fill_null(False)

    glasstree.save(refit_model(model, X.filter(is_kept), Y.filter(is_kept)), tmp_path / "model.json")

    refitted = glasstree.load(tmp_path / "model.json")
    tree = refitted.tree
    is_empty = tree.weight == 0
    assert tree.node_count == model.tree.node_count
    assert (is_empty & ~tree.is_leaf).any()
    np.testing.assert_array_equal(tree.value[is_empty], tree.value[tree.parent[is_empty]])
    np.testing.assert_allclose(refitted.predict_proba(X).sum(axis=1), 1)
    for render_view in (
        glasstree.export_text,
        glasstree.export_svg,
        glasstree.export_graphviz,
        glasstree.extract_rules,
    ):
        assert "nan" not in str(render_view(refitted)).replace("dominant", "")
    assert len(glasstree.explain_rows(refitted, X)) == len(X)
    assert glasstree.evaluation_page(refitted, X, Y)


def test_refit_model_keeps_overrides_edits_and_the_threshold():
    editor = TreeEditor(X, Y)
    editor.split_node("root", "income", 3000)
    model = glasstree.set_threshold(editor.set_label("2", "bad"), 0.9)

    refitted = refit_model(model, NEW_X, NEW_Y)

    assert refitted.predict(
        pl.DataFrame([{**X.row(0, named=True), "income": v} for v in (1, 5000)])
    ).tolist() == ["good", "bad"]
    assert refitted.metadata.edits == model.metadata.edits
    assert_counts_match_recount(refitted, NEW_X, NEW_Y)


def test_refit_model_rejects_a_class_that_the_model_lacks():
    with pytest.raises(InputError, match="holds 'unknown'"):
        refit_model(TreeEditor(X, Y), X, ["unknown", *Y[1:]])


def test_refit_command_saves_the_recounted_model(tmp_path):
    glasstree.save(glasstree.CARTClassifier(max_depth=2).fit(X, Y), tmp_path / "old.json")
    NEW_X.with_columns(NEW_Y).write_csv(tmp_path / "new.csv")

    output = run_command("refit", tmp_path / "old.json", tmp_path / "new.csv", "--out", tmp_path / "new.json")

    assert "Rows counted: 300." in output.stderr
    assert_counts_match_recount(glasstree.load(tmp_path / "new.json"), NEW_X, NEW_Y)
