"""Every supported container type gives the same table, in training and in prediction."""

from datetime import datetime
from math import nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from glasstree.table.inference import infer_table
from tests.random_models import make_random_model, make_random_records, predict_reference


def make_column_dict(records):
    return {name: [record[name] for record in records] for name in records[0]}


def make_pandas_frame_with_reversed_levels(records):
    frame = pd.DataFrame(records)
    for name in frame.select_dtypes("str"):
        levels = [*sorted(frame[name].dropna().unique(), reverse=True), "unused"]
        frame[name] = pd.Categorical(frame[name], levels)
    return frame


def make_chunked_arrow_table(records):
    """Return a table in two chunks, whose string columns have a different dictionary in each."""
    table = pa.Table.from_pylist(records)
    chunks = []
    for chunk in (table[:7], table[7:]):
        columns = [
            column.dictionary_encode() if column.type == pa.string() else column for column in chunk.columns
        ]
        chunks.append(pa.table(columns, table.column_names))
    return pa.concat_tables(chunks)


# These keep the column order and declare no levels, so schema inference gives the same result for each.
ORDER_PRESERVING_CONVERTERS = {
    "records": list,
    "columns": make_column_dict,
    "rows": lambda records: [list(record.values()) for record in records],
    "numpy": lambda records: np.array([list(record.values()) for record in records], object),
    "pandas": pd.DataFrame,
    "pandas objects": lambda records: pd.DataFrame(records, dtype=object),
    "pandas nullable": lambda records: pd.DataFrame(records).convert_dtypes(),
    "pandas on arrow": lambda records: pa.Table.from_pylist(records).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda records: pl.DataFrame(make_column_dict(records)),
    "polars lazy": lambda records: pl.LazyFrame(make_column_dict(records)).cast({pl.String: pl.Categorical}),
    "arrow": pa.Table.from_pylist,
    "arrow batch": pa.RecordBatch.from_pylist,
}
CONVERTERS = ORDER_PRESERVING_CONVERTERS | {
    "reversed columns": lambda records: pd.DataFrame(records).iloc[:, ::-1].assign(extra=[[]] * len(records)),
    "reversed levels": make_pandas_frame_with_reversed_levels,
    "arrow chunks": make_chunked_arrow_table,
}


@pytest.mark.parametrize("container", CONVERTERS)
@pytest.mark.parametrize("seed", range(4))
def test_predict_matches_reference_for_every_container(container, seed):
    model = make_random_model(seed, 40, hostile=seed % 2)
    records = make_random_records(model, 60, seed)

    predictions = model.predict(CONVERTERS[container](records))

    assert predictions.tolist() == [predict_reference(model, record) for record in records]


@pytest.mark.parametrize("container", ORDER_PRESERVING_CONVERTERS)
def test_infer_table_gives_same_table_for_every_container(container):
    records = [
        {"number": 1.5, "label": "b", "flag": True, "time": datetime(1970, 1, 2)},
        {"number": None, "label": None, "flag": None, "time": None},
        {"number": -2.0, "label": "a", "flag": False, "time": datetime(1969, 12, 31, 23, 59, 59, 500_000)},
    ]

    table = infer_table(CONVERTERS[container](records))

    assert [(column.kind, column.levels) for column in table.schema.inputs] == [
        ("number", ()),
        ("category", ("a", "b")),
        ("category", (False, True)),
        ("time", ()),
    ]
    assert_array_equal(table.to_row_major(), [[1.5, 1, 1, 86_400], [nan] * 4, [-2, 0, 0, -0.5]])


def test_infer_table_keeps_declared_level_order():
    levels = ["low", "mid", "high"]
    for column in (
        pd.Categorical(["high", "low"], levels),
        pl.Series(["high", "low"], dtype=pl.Enum(levels)),
        pa.DictionaryArray.from_arrays([2, 0], levels),
    ):
        table = infer_table({"c": column})

        assert table.schema.inputs[0].levels == tuple(levels)
        assert_array_equal(table.to_row_major(), [[2], [0]])


def test_infer_table_reads_masked_entries_as_missing():
    assert_array_equal(infer_table(np.ma.array([[1, 2]], mask=[[0, 1]])).to_row_major(), [[1, nan]])
    assert_array_equal(infer_table({"v": np.ma.array([1, 2], mask=[0, 1])}).to_row_major(), [[1], [nan]])


def test_infer_table_reads_sparse_and_float32_arrays_exactly():
    assert_array_equal(infer_table(sparse.csr_array([[0, 2]])).to_row_major(), [[0, 2]])
    assert infer_table(np.float32([[0.1]])).to_row_major()[0, 0] == float(np.float32(0.1))
