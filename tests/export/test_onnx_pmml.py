import random
from dataclasses import replace

import numpy as np
import pytest

from glasstree import InputError, export_onnx, export_pmml
from glasstree.table.inference import infer_table
from glasstree.table.schema import Column, Schema
from tests.export.runners import ExportOutput, assert_matches_model, create_onnx_session, run_onnx
from tests.random_models import (
    ConditionSpec,
    NodeSpec,
    build_model,
    make_deep_model,
    make_large_model,
    make_random_model,
    make_random_records,
    make_varied_models,
)


@pytest.fixture(params=["onnx", "pmml"])
def run_export(request):
    return run_onnx if request.param == "onnx" else request.getfixturevalue("run_pmml")


@pytest.mark.parametrize(
    "model", [*make_varied_models(42, simple=True), make_deep_model(), make_large_model(simple=True)]
)
def test_export_matches_model_for_random_deep_and_large_trees(run_export, model):
    records = make_random_records(model, 200)

    assert_matches_model(run_export(model, records), model, records)


def test_export_matches_model_for_feature_with_300_levels(run_export):
    rng = random.Random(0)
    levels = tuple(f"city {index}" for index in range(300))
    nodes = []
    for depth in range(8):  # A chain of splits, each of which lists 250 of the levels.
        condition = ConditionSpec(0, list(range(250)), [*rng.choices([0, 1], [9, 1], k=250), -1])
        nodes.append(NodeSpec(depth - 1, (condition,), missing_branch=depth % 2))
    leaf_parents = [7, *range(7, -1, -1)]
    nodes += [NodeSpec(parent, class_weights=(1,), value=value) for value, parent in enumerate(leaf_parents)]
    model = build_model(Schema.of((Column("city", "category", levels),)), nodes)
    records = [{"city": city} for city in [*levels, None, "elsewhere"]]

    assert_matches_model(run_export(model, records), model, records)


def test_export_matches_model_when_input_names_collide_with_generated_names(run_export):
    model = make_random_model(2, 30, simple=True, numeric_only=True, task="classification")
    names = ["prediction", "probabilities", model.target, f"p_{model.classes[0]}", "constant0", "X", "a", "A"]
    model = replace(model, schema=Schema.of(tuple(map(Column, names))))
    records = make_random_records(model, 50)

    assert_matches_model(run_export(model, records), model, records)


def test_export_onnx_takes_one_matrix_for_model_fitted_on_array():
    model = make_random_model(0, 30, simple=True, numeric_only=True, task="classification")
    X = np.random.default_rng(0).choice([-np.inf, -9, 0, 1.9, 7, np.inf, np.nan], (200, 8))
    model = replace(model, schema=infer_table(X).schema)

    predictions, probabilities = create_onnx_session(model).run(["prediction", "probabilities"], {"X": X})

    assert_matches_model(ExportOutput(predictions, probabilities), model, X)


@pytest.mark.parametrize("export_model", [export_onnx, export_pmml])
@pytest.mark.parametrize(
    ("root", "reason"),
    [
        (NodeSpec(-1, (ConditionSpec(0, [1], [0, 1]),)), "down several branches"),
        (NodeSpec(-1, (ConditionSpec(0, [1], [0, 1], soft_width=0.5),), missing_branch=0), "soft splits"),
        (
            NodeSpec(-1, (ConditionSpec(0, [1], [0, 1]), ConditionSpec(1, [1], [0, 1])), missing_branch=0),
            "surrogate",
        ),
    ],
)
def test_export_rejects_unsupported_routing_and_names_alternative(export_model, root, reason):
    leaf = NodeSpec(0, class_weights=(1,))
    model = build_model(Schema.of((Column("a"), Column("b"))), [root, leaf, leaf])

    with pytest.raises(InputError, match=f"{reason}.*SQL or Python"):
        export_model(model)


def test_export_pmml_rejects_control_character():
    with pytest.raises(InputError, match="XML cannot hold"):
        export_pmml(replace(make_deep_model(3), classes=("a", "bell\a")))
