import itertools
from dataclasses import replace

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

from glasstree import C45Classifier, CARTClassifier, Explainer, ID3Classifier, InputError, explain_rows
from glasstree.model.decision import ThresholdRule
from glasstree.views.batch import contributions
from tests.example_trees import LOAN_MODEL
from tests.random_models import make_random_records, make_varied_models
from tests.tables import load_table

CLASSIFIER_TYPES = [CARTClassifier, C45Classifier, ID3Classifier]
RECORD = {"age": 40, "region": "f"}


def test_explain_rows_and_contributions_match_explainer_for_each_record(monkeypatch):
    monkeypatch.setattr("glasstree.inspection.contributions.MAX_BATCH_ROWS", 16)
    for model in make_varied_models(28):
        explainer = Explainer(model)
        records = make_random_records(model, 40)

        rows = explain_rows(explainer, records).iter_rows(named=True)
        contribution_matrix = contributions(model, records)

        for record, row, row_contributions in zip(records, rows, contribution_matrix, strict=True):
            expected = explainer.explain(record)
            assert row["prediction"] == expected.prediction
            assert row["rule"] == expected.rules[0].number
            assert row["condition"] == expected.rules[0].condition
            assert row["fallback"] == ("; ".join(expected.fallbacks) or None)
            assert row_contributions.sum() == pytest.approx(expected.score - expected.baseline)
            reasons = expected.reasons if expected.threshold_rule else expected.contributions
            for rank, contribution in itertools.zip_longest((1, 2, 3), reasons[:3]):
                if contribution is None:
                    assert row[f"reason_{rank}"] is None
                    assert row[f"contribution_{rank}"] is None
                else:
                    assert row[f"reason_{rank}"] == contribution.condition
                    assert row[f"contribution_{rank}"] == pytest.approx(contribution.amount)


@pytest.mark.parametrize("make_table", [list, pd.DataFrame, pl.DataFrame, pa.Table.from_pylist])
def test_explain_rows_copies_kept_column(make_table):
    X = make_table([{"id": "007", **RECORD}, {"id": None, "age": 20, "region": None}])

    frame = explain_rows(LOAN_MODEL, X, top=1, keep="id")

    assert frame.select("id", "p_bad", "reason_1").rows() == [
        ("007", 1.0, "region = f"),
        (None, 0.8, "age <= 30"),
    ]


def test_explain_rows_has_same_schema_for_empty_frame():
    X = pl.DataFrame([RECORD])

    assert explain_rows(LOAN_MODEL, X[:0]).schema == explain_rows(LOAN_MODEL, X).schema


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_explain_rows_distinguishes_unseen_category_from_missing_value(classifier_type):
    classifier = classifier_type().fit({"kind": ["a"] * 6 + ["b"] * 4}, ["good"] * 6 + ["fraud"] * 4)

    frame = explain_rows(classifier, pd.DataFrame({"kind": ["a", "new", "b", None]}))

    assert frame["prediction"].to_list() == ["good", "good", "fraud", "good"]
    assert [text and text.split(",")[0] for text in frame["fallback"]] == [
        None,
        "kind is an unseen category",
        None,
        "kind is missing",
    ]


@pytest.mark.parametrize("classifier_type", CLASSIFIER_TYPES)
def test_explain_rows_reads_columns_by_name_and_rows_independently(classifier_type):
    X, y = load_table("labor")
    classifier = classifier_type().fit(X, y)
    expected = explain_rows(classifier, X)
    reordered = X[X.columns[::-1]].assign(extra=1)
    for name in reordered.select_dtypes("category"):
        reordered[name] = reordered[name].cat.reorder_categories(reordered[name].cat.categories[::-1])

    assert_frame_equal(explain_rows(classifier, reordered), expected)
    assert_frame_equal(explain_rows(classifier, X[7:8]), expected[7:8])
    with pytest.raises(InputError, match=X.columns[1]):
        explain_rows(classifier, X.drop(columns=X.columns[1]))


@pytest.mark.parametrize(
    ("record", "options", "message"),
    [
        (RECORD, {"keep": "id"}, "no column 'id'"),
        ({**RECORD, "rule": 1}, {"keep": "rule"}, "several columns named 'rule'"),
        (RECORD, {"top": -1}, "'top' parameter must"),
        (RECORD, {"reasons_for": "poor"}, "reasons_for: .*'poor'"),
    ],
)
def test_explain_rows_rejects_invalid_options(record, options, message):
    with pytest.raises(InputError, match=message):
        explain_rows(LOAN_MODEL, [record], **options)


@pytest.mark.parametrize(
    "options", [{"feature_names": ["a", "b"]}, {"class_names": ["a", "b"]}, {"reasons_for": "bad"}]
)
def test_explain_rows_rejects_options_that_the_explainer_supplies(options):
    with pytest.raises(InputError, match="Pass them to Explainer"):
        explain_rows(Explainer(LOAN_MODEL), [RECORD], **options)


def test_explain_rows_with_reasons_for_lists_only_features_that_raised_that_class():
    records = [RECORD, {"age": 20, "region": "a"}, {"age": 40, "region": "a"}]

    frame = explain_rows(LOAN_MODEL, records, top=2, reasons_for="bad")

    assert frame["reason_1"].to_list() == ["region = f", "age <= 30", None]
    assert frame["contribution_1"].to_list() == pytest.approx([0.72, 0.48, None])
    assert frame["reason_2"].null_count() == frame["contribution_2"].null_count() == 3


def test_explain_rows_with_threshold_lists_only_reasons_for_the_decision():
    model = replace(LOAN_MODEL, decision=ThresholdRule("bad", 0.3))

    frame = explain_rows(model, [RECORD, {"age": 40, "region": "a"}], top=2)

    assert frame.select("prediction", "reason_1", "reason_2").rows() == [
        ("bad", "region = f", None),
        ("good", "region = a", "30 < age <= 45"),
    ]
