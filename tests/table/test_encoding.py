"""``RecordEncoder`` and ``encode_table`` give a value the same encoding."""

from datetime import UTC, datetime
from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from glasstree.table.encoding import RecordEncoder
from glasstree.table.frame_encoding import encode_table
from glasstree.table.schema import Column, Feature, Schema
from tests.table.encoding_cases import ENCODING_CASES, ZONED_DATETIME


@pytest.mark.parametrize(("column", "values", "expected"), ENCODING_CASES)
def test_encode_table_and_record_encoder_give_expected_encoding(column, values, expected):
    schema = Schema.of((column,))
    arrow_table = pa.table({"v": values})
    frames = [
        {"v": values},
        pd.DataFrame({"v": pd.array(values)}),
        arrow_table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame({"v": values}),
        arrow_table,
    ]

    for frame in frames:
        assert_array_equal(encode_table(frame, schema).to_row_major()[:, 0], expected, str(type(frame)))
    assert_array_equal([RecordEncoder(schema)({"v": value})[0] for value in values], expected)


def test_record_encoder_converts_numpy_time_scalars_to_seconds():
    schema = Schema.of((Column("time", "time"), Column("duration")))
    columns = {
        "time": np.array([3 * 10**9], "datetime64[ns]"),
        "duration": np.array([2 * 10**9], "timedelta64[ns]"),
    }
    record = {name: values[0] for name, values in columns.items()}

    assert_array_equal(encode_table(columns, schema).to_row_major(), [[3, 2]])
    assert_array_equal(RecordEncoder(schema)(record), [3, 2])


def test_hour_of_day_feature_uses_utc_and_handles_times_before_1970():
    schema = Schema((Column("time", "time", time_zone="UTC"),), (Feature("hour", 0, is_hour_of_day=True),))
    values = [ZONED_DATETIME, datetime(1969, 12, 31, 23, 59, tzinfo=UTC), None]

    assert_array_equal(encode_table({"time": values}, schema).to_row_major()[:, 0], [1, 23, nan])
    assert_array_equal([RecordEncoder(schema)({"time": value})[0] for value in values], [1, 23, nan])
