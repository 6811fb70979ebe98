"""Tests of target encoding and sample-weight validation."""

import numpy as np
import pandas as pd
import pytest

from glasstree.errors import InputError
from glasstree.table.target import encode_class_target, encode_regression_target, validate_sample_weight


def test_encode_class_target_sorts_observed_labels_and_keeps_declared_order():
    y = pd.Series(pd.Categorical(["ok", "bad", "ok"], ["ok", "void", "bad"]), name="y")

    target = encode_class_target(y, 3)

    assert target.name == "y"
    assert target.classes == ("bad", "ok")
    assert target.declared_classes == ("ok", "void", "bad")
    assert target.class_indices.tolist() == [1, 0, 1]
    assert encode_class_target([7, 3, 7], 3).classes == (3, 7)


@pytest.mark.parametrize(
    ("function", "values", "message"),
    [
        (encode_class_target, ["a", None], "missing.*row 1"),
        (encode_class_target, [1, 0.5], "continuous"),
        (encode_class_target, [1], "1 value,.*2 rows"),
        (encode_regression_target, [1, np.inf], "row 1"),
        (encode_regression_target, [1, "x"], "row 1"),
        (validate_sample_weight, [1, -1], "row 1"),
        (validate_sample_weight, [1, np.nan], "row 1"),
    ],
)
def test_target_and_weight_validation_raises_for_invalid_values(function, values, message):
    with pytest.raises(InputError, match=message):
        function(values, 2)
