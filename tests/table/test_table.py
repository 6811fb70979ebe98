"""Tests of column selection and matching in ``infer_table`` and ``encode_table``."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from glasstree.errors import InputError
from glasstree.table.frame_encoding import encode_table
from glasstree.table.inference import infer_table
from glasstree.table.schema import Column, Schema

NUMERIC_SCHEMA = Schema.of((Column("a"), Column("b")))


@pytest.mark.parametrize("categorical_features", ["b", ["b"], [1], [False, True]])
def test_infer_table_reads_numbers_in_categorical_features_as_levels(categorical_features):
    table = infer_table({"a": [1, 2, 3], "b": [7.0, np.nan, -3.0]}, categorical_features)

    assert table.schema.inputs == (Column("a"), Column("b", "category", (-3, 7)))


def test_encode_table_accepts_frame_without_unused_input():
    schema = infer_table({"id": [1, 2], "x": [3, 4]}).select_features([1]).schema

    assert_array_equal(encode_table({"x": [5]}, schema).to_row_major(), [[5]])
    assert_array_equal(encode_table(np.array([[9, 5]]), schema).to_row_major(), [[5]])


def test_encode_table_raises_when_records_lack_required_column():
    with pytest.raises(InputError, match="needs 'b'"):
        encode_table([{"a": 1}], NUMERIC_SCHEMA)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"a": [1], "bb": [2]}, "needs 'b'.*Did you mean 'bb'"),
        (np.zeros((1, 3)), "3 features.*expecting 2"),
        (np.zeros(2), "2D array"),
        ([[1, 2], [3]], "different lengths"),
        ({"a": 1, "b": 2}, "predict_one"),
        ({"a": [1, "x"], "b": [1, 2]}, "'a' needs a number, but row 1"),
        ({"a": ["1_2"], "b": [1]}, "'1_2'"),
        (pd.DataFrame({"a": [datetime(2020, 1, 1)], "b": [1]}), "'a' holds times"),
        (pd.DataFrame([[1, 2, 3]], columns=["a", "b", "a"]), "Several columns are named 'a'"),
    ],
)
def test_encode_table_raises_when_data_does_not_match_schema(X, message):
    with pytest.raises(InputError, match=message):
        encode_table(X, NUMERIC_SCHEMA)


def test_encode_table_matches_by_name_when_extra_column_has_integer_name():
    frame = pd.DataFrame({"b": [2], 0: [9], "a": [1]})

    assert_array_equal(encode_table(frame, NUMERIC_SCHEMA).to_row_major(), [[1, 2]])
