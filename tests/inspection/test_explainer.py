import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from glasstree import Explainer, InputError, explain
from glasstree.model.decision import ThresholdRule
from tests.example_trees import LOAN_MODEL, SURROGATE_MODEL
from tests.random_models import (
    compute_reference_branches,
    compute_reference_leaves,
    compute_reference_values,
    make_deep_model,
    make_random_records,
    make_varied_models,
    predict_reference,
)

RECORD = {"age": 40, "region": "f"}


def compute_reference_contributions(model, record, class_index):
    """Return each feature's contribution by name, climbing from each leaf one node at a time."""
    tree = model.tree
    contributions = defaultdict(float)
    for leaf, fraction in compute_reference_leaves(model, record).items():
        child = leaf
        while child != 0:
            parent = tree.parent[child]
            conditions = np.flatnonzero(tree.conditions.node == parent)
            applied_condition = next(
                (
                    condition
                    for condition in conditions
                    if compute_reference_branches(model, condition, record)
                ),
                conditions[0],
            )
            name = model.schema.features[tree.conditions.feature[applied_condition]].name
            contributions[name] += fraction * (
                tree.value[child, class_index] - tree.value[parent, class_index]
            )
            child = parent
    return dict(contributions)


def test_explain_prints_contributions_as_sum():
    assert str(explain(LOAN_MODEL, RECORD)).splitlines() == [
        "loan = bad (probability 100%)",
        "Rule 3: (30 < age <= 45 or missing) and region = f",
        "Probability of bad:",
        "   0.320  all training rows",
        "  +0.720  region = f",
        "  -0.040  30 < age <= 45  [40]",
        "   1.000  this record",
        "Smallest change: raising age from 40 to just above 45 gives good.",
    ]


def test_explainer_matches_reference_implementation():
    for model in make_varied_models(28):
        explainer = Explainer(model)
        for record in make_random_records(model, 25):
            explanation = explainer.explain(record)

            class_index = 0 if model.is_regression else model.classes.index(explanation.toward)
            fraction_by_leaf = {rule.leaf: rule.share for rule in explanation.rules}
            amounts = {contribution.column: contribution.amount for contribution in explanation.contributions}
            assert explanation.prediction == pytest.approx(predict_reference(model, record))
            assert explanation.score == pytest.approx(compute_reference_values(model, record)[class_index])
            assert fraction_by_leaf == pytest.approx(compute_reference_leaves(model, record))
            assert amounts == pytest.approx(compute_reference_contributions(model, record, class_index))
            assert explanation.baseline + sum(amounts.values()) == pytest.approx(explanation.score)
            assert json.loads(json.dumps(explanation.to_dict(), allow_nan=False)) == explanation.to_dict()


def test_explain_reports_no_fallback_for_complete_record():
    assert explain(LOAN_MODEL, {"age": 40, "region": "a"}).fallbacks == ()


def test_explain_distinguishes_missing_value_from_unseen_category():
    assert explain(LOAN_MODEL, {"age": None, "region": "new"}).fallbacks == (
        "age is missing, so the branch for missing values was taken",
        "region is an unseen category, so the branch for missing values was taken",
    )


def test_explain_attributes_step_to_surrogate_that_routed_it():
    assert explain(SURROGATE_MODEL, {"x": None, "z": 1}).fallbacks == (
        "x is missing, so the surrogate z was used",
    )
    assert explain(SURROGATE_MODEL, [None, 1]).contributions == (("z", 1, "z <= 2 (surrogate for x)", 0.6),)


def test_explain_with_threshold_decomposes_positive_class_and_ranks_by_predicted_class():
    model = replace(LOAN_MODEL, decision=ThresholdRule("bad", 0.3))

    explanation = explain(model, {"age": 40, "region": "a"})

    assert explanation.prediction == "good"
    assert explanation.toward == "bad"
    assert explanation.score == 0.1
    assert [
        (contribution.column, round(contribution.amount, 2)) for contribution in explanation.contributions
    ] == [("region", -0.18), ("age", -0.04)]


@pytest.mark.parametrize(
    "record",
    [
        pd.Series(RECORD),
        pd.DataFrame([RECORD]),
        pl.DataFrame([RECORD]),
        pa.Table.from_pylist([RECORD]),
        [40, "f"],
    ],
    ids=lambda record: type(record).__module__,
)
def test_explain_accepts_series_frame_or_list(record):
    assert explain(LOAN_MODEL, record) == explain(LOAN_MODEL, RECORD)


@pytest.mark.parametrize(
    ("record", "message"),
    [({"age": 1}, "needs 'region'"), ([1], "has 2 inputs"), (pl.DataFrame([RECORD] * 2), "explain_rows")],
)
def test_explain_rejects_invalid_record(record, message):
    with pytest.raises(InputError, match=message):
        explain(LOAN_MODEL, record)


def test_explain_handles_tree_of_depth_1499():
    assert len(explain(make_deep_model(fractional=True), {"x": None}).rules) == 1500
    assert explain(make_deep_model(), {"x": 1400}).contributions[0].condition == "1399.5 < x <= 1400.5"


def test_explain_with_threshold_states_the_decision_and_only_its_reasons():
    explanation = explain(replace(LOAN_MODEL, decision=ThresholdRule("bad", 0.3)), RECORD)
    lines = str(explanation).splitlines()

    assert lines[0] == "loan = bad (the probability of bad, 100%, reaches the threshold 0.3)"
    assert "Reasons for bad: region = f." in lines
    assert explanation.to_dict()["reasons"] == ["region = f"]


def test_explain_with_reasons_for_says_when_nothing_raised_that_class():
    explanation = explain(LOAN_MODEL, {"age": 40, "region": "a"}, reasons_for="bad")

    assert (explanation.prediction, explanation.toward, explanation.reasons) == ("good", "bad", ())
    assert "No feature moved this record toward bad." in str(explanation)


def test_explain_shows_observed_rate_when_it_differs_from_probability():
    model = replace(LOAN_MODEL, tree=replace(LOAN_MODEL.tree, value=0.5 * LOAN_MODEL.tree.value + 0.25))

    lines = str(explain(model, {"age": 20, "region": "a"})).splitlines()

    assert lines[0] == "loan = bad (probability 65%)"
    assert lines[2] == "Observed rate of bad: 80% of the rule's 10 training rows."
