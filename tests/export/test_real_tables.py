"""Exports of trees fitted on real tables, scored on training rows and on values at each threshold."""

from functools import cache

import pytest

from glasstree import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier, export_sql
from tests.export.runners import assert_matches_model, run_onnx, run_python
from tests.random_models import make_random_records
from tests.tables import load_table

# Each case is an estimator and a table name. ONNX and PMML support only the first list.
SINGLE_CONDITION_CASES = [
    *((CARTClassifier(), name) for name in ("credit_g", "labor", "soybean", "glass")),
    (CARTClassifier(max_depth=4, shrinkage=5), "vote"),
    (CARTRegressor(), "cpu_with_vendor"),
]
ALL_CASES = [
    *SINGLE_CONDITION_CASES,
    *((C45Classifier(), name) for name in ("credit_g", "labor", "soybean", "vote")),
    *((ID3Classifier(), name) for name in ("weather_nominal", "contact_lenses", "glass")),
    (CARTClassifier(missing="surrogate"), "labor"),
    (CARTClassifier(missing="surrogate", max_depth=5), "soybean"),
    (CARTClassifier(soft_margin=0.2, max_depth=5), "credit_g"),
    (CARTRegressor(soft_margin=0.2, missing="surrogate"), "cpu_with_vendor"),
]


@cache
def fit_case(estimator, table_name):
    """Return the fitted model and the records to score."""
    X, y = load_table(table_name)
    model = estimator.fit(X, y).model_
    training_records = X[::3].astype(object).where(X.notna(), None).to_dict("records")
    return model, training_records + make_random_records(model, 150)


def test_export_sql_matches_model(database):
    for estimator, table_name in ALL_CASES:
        model, records = fit_case(estimator, table_name)

        assert_matches_model(database.score_records(model, records), model, records)


def test_export_python_matches_model():
    cases = [fit_case(estimator, table_name) for estimator, table_name in ALL_CASES]

    for output, (model, records) in zip(run_python(cases), cases, strict=True):
        assert_matches_model(output, model, records)


@pytest.mark.parametrize(("estimator", "table_name"), SINGLE_CONDITION_CASES)
def test_export_onnx_and_export_pmml_match_model(estimator, table_name, run_pmml):
    model, records = fit_case(estimator, table_name)

    assert_matches_model(run_onnx(model, records), model, records)
    assert_matches_model(run_pmml(model, records), model, records)


def test_export_sql_writes_learned_threshold_as_printed():
    classifier = CARTClassifier().fit({"x": [1.8, 2.0]}, ["low", "high"])

    assert "<= 1.9 " in export_sql(classifier, "postgresql")
