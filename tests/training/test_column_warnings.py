"""The warnings about columns that probably do not mean what the user intends."""

import warnings

import numpy as np
import pandas as pd
import pytest

from glasstree import CARTClassifier, CARTRegressor, ID3Classifier, train_model
from tests.tables import load_table


def get_messages(columns, target="y", **options):
    with warnings.catch_warnings(action="ignore"):
        result = train_model(columns, target, algorithm="cart", max_depth=1, no_score=True, **options)
    return "\n".join(result.messages)


@pytest.mark.parametrize(
    ("low", "high", "code", "is_reported"),
    [(0, 9e5, -999, True), (300, 850, 9999, True), (20, 98, 99, False), (-500, 500, -999, False)],
)
def test_train_model_reports_only_isolated_missing_value_code(low, high, code, is_reported):
    columns = {"x": [*np.linspace(low, high, 48), code, code], "y": [0, 1] * 25}

    assert (f"--column-missing 'x={code}'" in get_messages(columns)) == is_reported
    assert "add --column-missing" not in get_messages(columns, column_missing={"x": [code]})


@pytest.mark.parametrize("is_text", [False, True])
@pytest.mark.parametrize("is_regression", [False, True])
def test_train_model_suggests_group_for_repeated_patients(is_text, is_regression):
    rng = np.random.default_rng(0)
    patients = rng.permutation(np.repeat(np.arange(100), 3))
    risks = rng.normal(size=100)
    columns = {
        "patient": [f"P{number}" for number in patients] if is_text else patients,
        "marker": rng.normal(size=300),
        "y": risks[patients] if is_regression else risks[patients] > 0.5,
    }

    assert "add --group 'patient'" in get_messages(columns)
    assert "add --group" not in get_messages(columns, group="patient")


def test_train_model_does_not_mistake_strong_feature_or_copies_for_groups():
    rng = np.random.default_rng(0)
    ages = rng.integers(0, 100, 300)
    copies = {"x": np.tile(rng.integers(0, 9999, 100), 3), "z": np.tile(rng.normal(size=100), 3)}

    assert "--group" not in get_messages({"age": ages, "z": rng.normal(size=300), "y": ages > 50})
    assert "--group" not in get_messages(copies | {"y": np.tile(rng.integers(0, 2, 100), 3)})


def test_estimator_fit_warns_if_features_include_target():
    frame = pd.DataFrame({"x": [1, 2, 3, 4], "label": list("abba")})

    with pytest.warns(UserWarning, match="X includes the target column 'label'") as records:
        ID3Classifier().fit(frame, frame["label"])

    assert records[0].filename == __file__


@pytest.mark.parametrize(("X", "y"), [({"a": ["Yes", "yes"]}, [0, 1]), ({"a": [1, 2]}, ["是", "是 "])])
def test_estimator_fit_warns_about_variant_spellings(X, y):
    with pytest.warns(UserWarning, match="kept as different categories"):
        CARTClassifier().fit(X, y)


@pytest.mark.filterwarnings("error")
def test_estimator_fit_does_not_warn_about_clean_table_or_short_codes():
    CARTClassifier(max_depth=1).fit(*load_table("credit_g"))
    CARTClassifier().fit({"genotype": ["AA", "Aa", "aa"]}, [0, 1, 1])


@pytest.mark.filterwarnings("error")
def test_estimator_fit_does_not_warn_about_target_computed_from_column():
    frame = pd.DataFrame({"x": np.arange(20.0)})

    assert CARTRegressor(max_depth=1).fit(frame, frame["x"] ** 2).get_n_leaves() == 2
