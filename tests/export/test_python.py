import ast
import math
from inspect import getsource

import numpy as np
import pandas as pd
import pytest

from glasstree import InputError, export_python
from glasstree.export.python import runtime
from glasstree.table.schema import Schema
from tests.export.runners import assert_matches_model, run_python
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
from tests.table.encoding_cases import ENCODING_CASES


def load_exported_module(model):
    """Return the global namespace of the exported module."""
    namespace = {}
    exec(export_python(model), namespace)
    return namespace


def build_discriminating_model(column, encoded_values):
    """Return a stump with a separate leaf for each of ``encoded_values``, and one for missing values."""
    thresholds = sorted({value for value in encoded_values if not math.isnan(value)}) or [0]
    if column.is_categorical:
        condition = ConditionSpec(0, thresholds, [*range(len(thresholds)), -1])
    else:  # One threshold at each value, and one just below it.
        thresholds = sorted({*thresholds, *(math.nextafter(value, -math.inf) for value in thresholds)})
        condition = ConditionSpec(0, thresholds, list(range(len(thresholds) + 1)))
    missing_branch = max(condition.branches) + 1
    leaves = [NodeSpec(0, class_weights=(1,), value=branch) for branch in range(missing_branch + 1)]
    return build_model(Schema.of((column,)), [NodeSpec(-1, (condition,), missing_branch), *leaves])


def test_export_python_matches_model_in_isolated_interpreter():
    models = [
        *make_varied_models(100),
        *make_varied_models(50, simple=True),
        make_deep_model(),
        make_deep_model(fractional=True),
        make_large_model(),
        make_large_model(simple=True),
    ]
    cases = [(model, make_random_records(model, 100)) for model in models]

    for output, (model, records) in zip(run_python(cases), cases, strict=True):
        assert_matches_model(output, model, records)


def test_export_python_uses_only_python_3_11_syntax():
    for source in [getsource(runtime), *map(export_python, make_varied_models(10))]:
        assert ast.parse(source, feature_version=(3, 11)).body


@pytest.mark.parametrize(("column", "values", "encoded_values"), ENCODING_CASES)
def test_exported_predict_parses_values_as_model_does(column, values, encoded_values):
    model = build_discriminating_model(column, encoded_values)
    predict = load_exported_module(model)["predict"]

    for value in [*values, pd.NA, pd.NaT, np.float32("nan"), np.int64(7), np.True_]:
        try:
            expected = model.predict_one({"v": value})
        except InputError:
            with pytest.raises(ValueError, match="'v' needs"):
                predict({"v": value})
        else:
            assert predict({"v": value}) == expected, value


def test_exported_predict_proba_is_bit_identical_with_fractional_routing():
    for model in make_varied_models(20, task="classification"):
        records = make_random_records(model, 50, missing_fraction=0.5)
        predict_proba = load_exported_module(model)["predict_proba"]

        assert list(map(predict_proba, records)) == model.predict_proba(records).tolist()


def test_exported_predict_raises_for_absent_input():
    with pytest.raises(KeyError, match="x"):
        load_exported_module(make_deep_model(3))["predict"]({"y": 1})


def test_exported_predict_raises_for_non_numeric_text():
    with pytest.raises(ValueError, match="'x' needs a number"):
        load_exported_module(make_deep_model(3))["predict"]({"x": "1_0"})


def test_exported_predict_proba_raises_in_regression():
    with pytest.raises(ValueError, match="not classes"):
        load_exported_module(make_random_model(0, task="regression"))["predict_proba"]({})
