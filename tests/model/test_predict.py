"""Prediction against the reference implementation in ``tests/random_models.py``.

The Makefile also runs this file with bounds checks, and uncompiled without the tests named ``*threads*`` or
``*large_tree*``.
"""

import copy
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glasstree.errors import InputError
from glasstree.model.builder import ConditionSpec
from glasstree.model.decision import CostMatrixRule, ThresholdRule
from glasstree.model.model import get_model
from glasstree.model.tree import NO_BRANCH, NO_PARENT
from glasstree.model.validation import validate_model
from glasstree.table.schema import Column, Schema
from tests.random_models import (
    NodeSpec,
    build_model,
    compute_reference_leaves,
    compute_reference_values,
    make_deep_model,
    make_large_model,
    make_random_model,
    make_random_records,
    make_varied_models,
    predict_reference,
)

MODELS = [*make_varied_models(60), make_deep_model(), make_deep_model(200, fractional=True)]


def build_stump(
    threshold=1.9, missing_branch=NO_BRANCH, soft_width=0.0, class_weights=((6, 0), (0, 4)), **options
):
    root = NodeSpec(NO_PARENT, (ConditionSpec(0, [threshold], [0, 1], soft_width),), missing_branch)
    leaves = [NodeSpec(0, class_weights=leaf_weights) for leaf_weights in class_weights]
    return build_model(Schema.of((Column("x"),)), [root, *leaves], ("good", "fraud"), **options)


@pytest.mark.parametrize("model", MODELS)
def test_predict_and_predict_one_match_reference(model):
    records = make_random_records(model, 40)
    expected_values = [compute_reference_values(model, record) for record in records]
    expected = [predict_reference(model, record) for record in records]

    assert_allclose(model.predict_values(model.encode_table(records)), expected_values, rtol=0, atol=1e-12)
    assert model.predict(records).tolist() == expected
    assert [model.predict_one(record) for record in records] == expected
    assert [model.predict([record])[0] for record in records] == expected


@pytest.mark.parametrize("model", MODELS[:20])
def test_compute_leaf_membership_and_apply_match_reference(model):
    records = make_random_records(model, 40)
    expected_leaves = [compute_reference_leaves(model, record) for record in records]

    membership = model.predictor.compute_leaf_membership(model.encode_table(records))

    assert list(zip(*membership, strict=True)) == [
        (row, leaf, fraction)
        for row, fractions in enumerate(expected_leaves)
        for leaf, fraction in fractions.items()
    ]
    assert model.apply(records).tolist() == [
        max(fractions, key=lambda leaf: round(fractions[leaf], 10)) for fractions in expected_leaves
    ]


def test_predict_proba_on_large_tree_matches_reference_when_fractional_rows_exceed_one_batch():
    model = make_large_model()
    records = make_random_records(model, 15)
    all_missing_record = dict.fromkeys(records[0])

    probabilities = model.predict_proba(records + [all_missing_record] * 3000)

    expected = [compute_reference_values(model, record) for record in [*records, all_missing_record]]
    assert_allclose(probabilities[:16], expected, atol=1e-12)
    assert (probabilities[15:] == probabilities[15]).all()


def test_predict_is_independent_of_threads_and_memory_layout():
    model = make_random_model(3, 200, numeric_only=True)
    X = np.random.default_rng(0).uniform(-20, 20, (40_001, 8))
    X[::7, 2] = np.nan
    X.flags.writeable = False
    expected = model.predict(X, n_jobs=1)

    assert_array_equal(model.predict(X, n_jobs=3), expected)
    assert_array_equal(model.predict(np.asfortranarray(X)), expected)
    assert_array_equal(model.predict(X[::-2]), expected[::-2])
    assert model.predict(X[:0]).shape == (0,)


def test_predict_routes_threshold_value_left_and_next_float_right():
    values = [-math.inf, math.nextafter(1.9, 0), 1.9, math.nextafter(1.9, 2), math.inf]

    assert build_stump(threshold=1.9).predict({"x": values}).tolist() == ["good"] * 3 + ["fraud"] * 2


@pytest.mark.parametrize(("missing_branch", "expected"), [(NO_BRANCH, [0.6, 0.4]), (1, [0, 1])])
def test_predict_proba_routes_missing_value_fractionally_or_to_missing_branch(missing_branch, expected):
    assert build_stump(missing_branch=missing_branch).predict_proba([{"x": None}]).tolist() == [expected]


def test_predict_proba_interpolates_linearly_within_soft_width():
    model = build_stump(threshold=10, soft_width=2)

    assert model.predict_proba({"x": [7, 8, 9, 10, 12]})[:, 1].tolist() == [0, 0, 0.25, 0.5, 1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"class_weights": ((5, 0), (0, 5)), "class_priority": (1, 0)}, "fraud"),
        ({"class_weights": ((5, 0), (0, 5))}, "good"),
        ({"decision": ThresholdRule("fraud", 0.4)}, "fraud"),
        ({"decision": ThresholdRule("fraud", 0.41)}, "good"),
        ({"decision": CostMatrixRule(((0, 1), (2, 0)))}, "fraud"),
        ({"decision": CostMatrixRule(((0, 2), (1, 0)))}, "good"),
    ],
)
def test_predict_one_applies_class_priority_and_decision_rule(options, expected):
    assert build_stump(**options).predict_one({"x": None}) == expected


@pytest.mark.parametrize("model", [*MODELS[:6], make_deep_model()])
def test_model_supports_pickle_and_deepcopy_after_prediction(model):
    records = make_random_records(model, 20)
    expected = [model.predict_one(record) for record in records]

    for restored in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert [restored.predict_one(record) for record in records] == expected


@pytest.mark.parametrize("seed", range(10))
def test_prune_nodes_gives_valid_tree_that_predicts_from_topmost_pruned_ancestor(seed):
    model = make_random_model(seed, 30, simple=True)
    leaf_mask = np.random.default_rng(seed).random(model.tree.node_count) < 0.2
    records = make_random_records(model, 30)

    def find_effective_leaf(leaf):
        path = [leaf]
        while path[-1]:
            path.append(model.tree.parent[path[-1]])
        return next((node for node in reversed(path) if leaf_mask[node]), leaf)

    pruned = replace(model, tree=model.tree.prune_nodes(leaf_mask))

    validate_model(pruned)
    expected = model.tree.value[[find_effective_leaf(leaf) for leaf in model.apply(records)]]
    assert_array_equal(pruned.predict_values(pruned.encode_table(records)), expected)


def test_predict_proba_raises_for_regression_model():
    with pytest.raises(InputError, match=r"regression model.*has no classes"):
        make_random_model(0, task="regression").predict_proba([])


def test_get_model_raises_when_argument_has_no_model():
    with pytest.raises(InputError, match="Call fit first"):
        get_model("model.json")


@pytest.mark.parametrize(
    ("record", "expected_message"),
    [
        ({"X": 1}, r"needs 'x'.*Did you mean 'X'"),
        ({"x": "many"}, r"'x' needs a number.*'many'"),
        ([1.0], "dict"),
    ],
)
def test_predict_one_raises_for_invalid_record(record, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_stump().predict_one(record)


def test_predict_raises_when_n_jobs_is_zero():
    with pytest.raises(InputError, match="n_jobs"):
        build_stump().predict([[1.0]], n_jobs=0)
