"""Tests that files, frames and records are interpreted under the contract that a model stores."""

import csv
import json
from datetime import UTC, date, datetime, time, timedelta
from math import nan
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import glasstree
from glasstree import C45Classifier, CARTClassifier, InputError, export_text, train_model
from glasstree.cli.training_options import parse_level_orders
from glasstree.cluster.parquet import open_parquet_directory
from glasstree.cluster.partitions import PartitionedFrame
from glasstree.cluster.schema_inference import summarize_dataset
from glasstree.model.conditions import format_threshold
from glasstree.model.serialization import deserialize_model, serialize_model
from glasstree.table.adapters import adapt_frame
from glasstree.table.column_format import ColumnFormat
from glasstree.table.encoding import RecordEncoder, encode_value
from glasstree.table.files import read_file
from glasstree.table.float32 import compute_float32_bounds, widen_float32
from glasstree.table.frame_encoding import add_new_levels, encode_table
from glasstree.table.inference import infer_table
from glasstree.table.schema import Column, Schema

VERSION_1_PATH = Path(__file__).parents[1] / "released/v0_1_0/models/cart_missing_codes_and_dates.json"

pytestmark = pytest.mark.filterwarnings("ignore:Column '")


def compute_seconds(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


def write_columns(path, columns):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def infer_input(values, **options):
    X = values if hasattr(values, "columns") else {"v": values}
    return infer_table(X, **options).schema.inputs[0]


@pytest.mark.parametrize(
    ("training_cells", "options", "cells", "expected"),
    [
        (["1", "-999", "3"], {"missing": ["-999"]}, ["-999", "-999.0", "2"], [nan, nan, 2]),
        (["1", "0", "3"], {"column_missing": {"v": [0]}}, ["0", "NA", "$1,200.50"], [nan, nan, 1200.5]),
        (["1,5", "2.000,25", "3"], {}, ["4.500", "4,5"], [4500, 4.5]),
        (["1,5", "2.000,25", "3"], {}, ["4.25", "1,000.5"], [4.25, 1000.5]),
        (["23/01/15"] * 3, {"date_order": "ymd"}, ["23/02/28"], [compute_seconds(2023, 2, 28)]),
        (["01.13.2024"] * 3, {}, ["03.04.2024"], [compute_seconds(2024, 3, 4)]),
        (["1950-01-13"] * 3, {}, ["13 Jan 40"], [compute_seconds(1940, 1, 13)]),
        (["08:00", "13:45", "09:30"], {}, ["1:30 pm"], [48_600]),
        (["Books", "Gift cards", "Na"], {}, [" gift  CARDS", "BOOKS.", "NA", "Toys"], [1, 0, nan, nan]),
        (["Books", "Toys", "Toys"], {"match_case": True}, ["books", " Toys"], [nan, 1]),
        (["007", "010", "010"], {}, ["7", "10.0"], [0, 1]),
    ],
)
@pytest.mark.parametrize("trains_from_file", [True, False])
def test_saved_model_encodes_files_frames_and_records_alike(
    tmp_path, trains_from_file, training_cells, options, cells, expected
):
    data = {"v": training_cells * 60, "y": ["a", "b", "c"] * 60}
    source = write_columns(tmp_path / "train.tsv", data) if trains_from_file else pd.DataFrame(data)
    model = train_model(source, "y", algorithm="cart", no_score=True, **options).model
    schema = deserialize_model(serialize_model(model)).schema
    path = write_columns(tmp_path / "new.tsv", {"v": cells, "id": range(len(cells))})

    assert schema == model.schema
    for X in (read_file(path, schema=schema).frame, pd.DataFrame({"v": cells}), pl.DataFrame({"v": cells})):
        assert_array_equal(encode_table(X, schema).columns[0], expected)
    assert_array_equal([RecordEncoder(schema)({"v": cell})[0] for cell in cells], expected)


def test_missing_code_applies_to_its_own_column_in_arrays_and_records():
    data = pl.DataFrame({"mass": [0, 20, 40, 0] * 5, "children": [0, 1, 2, 0] * 5, "y": list("abba") * 5})

    model = train_model(data, "y", algorithm="cart", column_missing={"mass": [0]}).model

    assert_array_equal(model.encode_table(np.zeros((1, 2))).to_row_major(), [[nan, 0]])
    assert_array_equal(model.encode_record({"mass": 0.0, "children": 0}), [nan, 0])


def test_deserialize_model_moves_version_1_read_options_to_the_inputs():
    document = json.loads(VERSION_1_PATH.read_bytes())
    document["notes"] = {"reading": {"missing": ["-777"], "decimal": ","}}

    model = deserialize_model(json.dumps(document).encode())

    number = next(column for column in model.schema.inputs if column.kind == "number")
    timestamp = next(column for column in model.schema.inputs if column.kind == "time")
    assert_array_equal([encode_value(number, value, "") for value in (-777, "4.500")], [nan, 4500])
    times = ["1970-01-01T09:00+08:00", "1970-01-01T01:00", "1 Jan 70 01:00"]
    assert [encode_value(timestamp, value, "") for value in times] == [3600] * 3
    assert model.metadata.extra == {}


def test_drop_unused_levels_keeps_level_that_would_match_another_by_case():
    levels = ["AA"] * 20 + ["aa", *(f"other{index}" for index in range(40))]
    tree = CARTClassifier().fit({"v": levels}, [level == "AA" for level in levels])

    assert tree.model_.schema.inputs[0].levels == ("AA", "aa")
    assert tree.predict({"v": ["AA", "aa"]}).tolist() == [True, False]


def test_add_new_levels_omits_variants_and_missing_codes():
    column = Column("v", "category", ("Books",), format=ColumnFormat(missing_codes=("none",)))

    raw_column = adapt_frame({"v": ["BOOKS", "none", "Toys"]}).get_column(0)

    assert add_new_levels(column, raw_column).levels == ("Books", "Toys")


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (Column("v", "time"), "2024-01-01T03:05+08:00", "without a time zone"),
        (Column("v", "time"), datetime(2024, 1, 1, tzinfo=UTC), "without a time zone"),
        (Column("v", "time", time_zone="UTC"), "31/01/2024 03:05", "with a time zone"),
        (Column("v", "time"), 1_717_200_000_000, "seconds since 1970"),
        (Column("v", "time"), 20_240_601, "seconds since 1970"),
        (Column("v", "time"), True, "a time"),
        (Column("v", "time"), "03/04/2024", "could be"),
        (Column("v"), "low", "a number"),
        (Column("v", "category", ("basic", "premium")), 0, "a category such as 'basic'"),
    ],
)
def test_encode_table_and_record_encoder_raise_for_value_outside_contract(column, value, message):
    schema = Schema.of((column,))

    with pytest.raises(InputError, match=f"'v' needs.*{message}"):
        encode_table(pl.DataFrame({"v": [value]}), schema)
    with pytest.raises(InputError, match=f"'v' needs.*{message}"):
        RecordEncoder(schema)({"v": value})


@pytest.mark.parametrize(
    ("values", "kind", "unit"),
    [
        (["10.25", " ", "17.5"], "number", None),
        (np.array([["a", 1.5], ["b", 2.5]])[:, 1], "number", None),
        (["2024-01-31", "2024-02-01"], "time", "date"),
        (["13:45", "08:00"], "number", "time_of_day"),
        ([time(13, 45), None], "number", "time_of_day"),
        (pl.Series([timedelta(days=1)]), "number", "duration"),
        (pd.Series(pd.period_range("2022-01", periods=2, freq="M")), "time", "date"),
        (["007", "010"], "category", None),
        (["10-19", "20-29"], "category", None),
        (pd.Series(["1", "2"], dtype="category"), "category", None),
        (pl.Series(["1", "2"], dtype=pl.Categorical), "category", None),
    ],
)
def test_infer_table_gives_expected_kind_and_unit(values, kind, unit):
    column = infer_input(values, categorical_features="from_dtype")

    assert (column.kind, column.unit) == (kind, unit)


def test_infer_table_raises_for_invalid_cell_among_numbers_as_text():
    with pytest.raises(InputError, match=r"'v'.*row 20 \(counted from 0\) holds 'low'"):
        infer_input([*map(str, range(20)), "low"])


def test_read_table_result_keeps_declared_categories_in_fit(tmp_path):
    path = write_columns(tmp_path / "zip.tsv", {"zip": [10001, 94105], "y": ["a", "b"]})

    assert infer_input(glasstree.read_table(path, categories=["zip"])).levels == ("10001", "94105")


def test_read_file_gives_start_of_each_pandas_period(tmp_path):
    times = pd.Series(pd.to_datetime(["1960-05-17 03:04:05", "2024-02-29 23:59:59", None]))
    periods = {
        frequency: times.dt.to_period(frequency) for frequency in ("Y", "Q", "M", "W", "D", "h", "min", "s")
    }
    pd.DataFrame(periods).to_parquet(tmp_path / "periods.parquet")

    frame = read_file(tmp_path / "periods.parquet").frame

    for frequency, values in periods.items():
        assert frame[frequency].to_list() == [*values.dt.start_time[:2], None]


def test_fit_on_parquet_file_and_frame_gives_same_schema(tmp_path):
    X = pd.DataFrame(
        {
            "month": pd.period_range("2022-01", periods=4, freq="M"),
            "clock": [time(hour) for hour in range(4)],
            "wait": pd.to_timedelta(range(4), "h"),
            "when": pd.date_range("2024-01-30", periods=4, tz="Asia/Shanghai"),
            "rate": np.float32([0.1, 0.2, 0.3, 0.4]),
            "y": list("aabb"),
        }
    )
    X.to_parquet(tmp_path / "data.parquet")

    file_model = train_model(tmp_path / "data.parquet", "y", algorithm="cart", use=list(X)[:-1]).model
    frame_table = infer_table(X.drop(columns="y"))

    file_frame = read_file(tmp_path / "data.parquet", schema=frame_table.schema).frame
    assert_array_equal(encode_table(file_frame, frame_table.schema).columns, frame_table.columns)
    assert [(c.kind, c.unit, c.time_zone, c.is_float32) for c in file_model.schema.inputs] == [
        ("time", "date", None, False),
        ("number", "time_of_day", None, False),
        ("number", "duration", None, False),
        ("time", None, "Asia/Shanghai", False),
        ("number", None, None, True),
    ]


@pytest.mark.parametrize(
    ("values", "value", "expected"),
    [
        (pd.Series(pd.date_range("2024", periods=2, tz="Asia/Shanghai")), 0.0, "1970-01-01 08:00:00+08:00"),
        ([datetime.fromisoformat("2024-01-01T00:00-05:30")], 0.0, "1969-12-31 18:30:00-05:30"),
        ([date(2024, 1, 1)], 86_400.0, "1970-01-02"),
        ([timedelta(1)], 30.5 * 86_400, "30.5 days"),
        ([timedelta(1)], 3660.0, "61 minutes"),
        ([timedelta(1)], 2_635_000.0, "30 days 11:56:40"),
        ([timedelta(1)], 0.125, "0.125 seconds"),
        ([time(1)], 49_500.0, "13:45"),
    ],
)
def test_format_threshold_shows_zone_and_unit(values, value, expected):
    assert format_threshold(value, infer_input(values)) == expected


def test_widen_float32_gives_shortest_decimal():
    rng = np.random.default_rng(0)
    values = rng.integers(0, 0x7F80_0000, 20_000).astype(np.uint32).view(np.float32)
    values = np.concatenate([values, -values, np.float32([0.3, 0, 1000, nan, np.inf])])

    assert_array_equal(widen_float32(values), [float(str(value)) for value in values])


def test_compute_float32_bounds_gives_last_float64_that_rounds_to_at_most_threshold():
    thresholds = np.concatenate([np.random.default_rng(0).normal(0, 100, 2000), np.arange(-50, 50) / 10])

    bounds = compute_float32_bounds(thresholds)

    assert (bounds.astype(np.float32).astype(str).astype(float) <= thresholds).all()
    assert (np.nextafter(bounds, np.inf).astype(np.float32).astype(str).astype(float) > thresholds).all()


@pytest.mark.parametrize("training_dtype", ["float32", "float64"])
@pytest.mark.parametrize("estimator", [C45Classifier(), CARTClassifier(binning={"rate": [0.3]})])
def test_float32_value_behaves_as_its_decimal(estimator, training_dtype):
    X = pd.DataFrame({"rate": [0.2, 0.3, 0.4, 0.5] * 5})
    y = ["low", "low", "high", "high"] * 5

    model = estimator.fit(X.astype(training_dtype), y).model_

    assert model.tree.conditions.thresholds[0] == 0.3
    for rows in (X, X.astype("float32"), X.to_numpy("float32"), X.astype("Float32"), X.astype("float16")):
        assert model.predict(rows).tolist() == y
    assert model.predict_one({"rate": np.float32(0.3)}) == "low"
    assert glasstree.explain_rows(model, X.astype("float32"))["prediction"].to_list() == y
    # After tolist(), only a column that was float32 in training can tell that this is 0.3.
    assert model.predict_one({"rate": 0.30000001192092896}) == (
        "low" if training_dtype == "float32" else "high"
    )


RISK_LEVELS = ("low", "medium", "high", "extreme")
RISKS = pd.DataFrame({"v": ["low", "medium", "high"] * 10}, dtype=pd.CategoricalDtype(RISK_LEVELS, True))


@pytest.mark.parametrize(
    ("X", "ordered_features"),
    [(RISKS, None), (pa.table(RISKS), None), ({"v": RISKS["v"].tolist()}, {"v": RISK_LEVELS})],
)
def test_fit_splits_ordered_levels_between_neighbours(X, ordered_features):
    tree = CARTClassifier(ordered_features=ordered_features).fit(X, ["accept", "accept", "reject"] * 10)

    assert "v <= medium" in export_text(tree)
    assert tree.predict({"v": ["extreme"]}).tolist() == ["reject"]


def test_infer_table_leaves_enum_and_disabled_order_unordered():
    assert not infer_input(pl.Series(["low"], dtype=pl.Enum(RISK_LEVELS))).is_ordered
    assert not infer_input(RISKS, ordered_features={"v": False}).is_ordered


@pytest.mark.parametrize(
    ("ordered_features", "message"),
    [
        ({"v": ["low", "high"]}, "'v' holds 'medium', which its declared order lacks"),
        ({"v": ["low", "low"]}, "distinct levels"),
        ({"v": "low,high"}, "distinct levels"),
        ({"w": RISK_LEVELS}, "no column 'w'"),
        (["v"], "must map"),
    ],
)
def test_infer_table_raises_for_invalid_order(ordered_features, message):
    with pytest.raises(InputError, match=message):
        infer_table(RISKS, ordered_features=ordered_features)


def test_train_model_applies_orders_from_flags_and_parquet(tmp_path):
    path = tmp_path / "data.parquet"
    RISKS.assign(off=RISKS["v"], stars=[3, 1, 2] * 10, y=list("abc") * 10).to_parquet(path)
    orders = parse_level_orders(["stars=3, 2, 1"], ["off"])

    inputs = train_model(path, "y", algorithm="cart", ordered_features=orders).model.schema.inputs

    assert [column.is_ordered for column in inputs] == [True, False, True]


def test_summarize_dataset_infers_same_contract_as_in_memory():
    X = pd.DataFrame(
        {
            "day": ["01/02/2024", "03/04/2024", "13/02/2024", "05/02/2024"],
            "charge": ["1.5", " ", "2.25", "3"],
            "rate": np.float32([0.1, 0.2, 0.3, 0.4]),
            "wait": pd.to_timedelta(range(4), "h"),
            "date": pd.date_range("2024", periods=4),
            "risk": RISKS["v"][:4],
            "size": ["S", "S", "L", "M"],
        }
    )
    orders = {"size": ["S", "M", "L"]}
    frame = dd.from_pandas(X.assign(y=[0, 1, 0, 1]), npartitions=2)

    with dask.config.set(scheduler="synchronous"):
        summary = summarize_dataset(PartitionedFrame(frame[list(X)], frame["y"]), None, True, orders)

    assert summary.schema == infer_table(X, ordered_features=orders).schema
    assert summary.schema.inputs[0].format.date_order == "dmy"


def test_train_model_on_cluster_applies_codes_and_keeps_large_integers(tmp_path):
    codes = [2**53, 2**53 + 1, 2**53 + 2, None]
    data = pl.DataFrame({"code": codes * 60, "mass": [0, 5, 6, 7] * 60, "y": [1, 2, 3, 9] * 60})
    data.write_parquet(tmp_path / "part.parquet")

    with dask.config.set(scheduler="synchronous"), open_parquet_directory(tmp_path) as frame:
        options = {"categories": ["code"], "column_missing": {"mass": [0], "y": [9]}, "no_score": True}
        model = train_model(frame, "y", algorithm="cart", **options).model

    assert model.classes == (1, 2, 3)
    assert model.schema.inputs[0].levels == tuple(codes[:3])
    assert model.schema.inputs[1].missing_numbers == {0}


def test_predict_matches_integer_and_default_like_names_by_name():
    X = pd.DataFrame({0: [1, 2, 3, 4], 1: [4, 3, 2, 1]})
    y = list("aabb")
    named = X.add_prefix("x")

    assert CARTClassifier().fit(X, y).score(X[[1, 0]], y) == 1
    assert CARTClassifier().fit(X[[1, 0]], y).score(X, y) == 1
    assert CARTClassifier().fit(named, y).feature_names_in_.tolist() == ["x0", "x1"]
    with pytest.raises(InputError, match="needs 'x0'"):
        CARTClassifier().fit(named, y).predict(named[["x1", "x0"]].rename(columns={"x0": "z"}))


@pytest.mark.parametrize(
    "labels", [np.array([b"no", b"yes"]), pd.Series([0, "0"]), pd.cut(pd.Series([1, 3]), [0, 2, 4])]
)
def test_fit_raises_for_labels_that_cannot_round_trip(labels):
    with pytest.raises(InputError, match=r"[Tt]he target"):
        CARTClassifier().fit([[0], [1]], labels)


def test_score_accepts_integer_labels_of_object_dtype():
    labels = pd.Series([0, 1], dtype=object)

    assert CARTClassifier().fit([[0], [1]], labels).score([[0], [1]], labels) == 1


def test_fit_warns_if_indexes_are_permuted():
    X = pd.DataFrame({"x": range(10)})

    with pytest.warns(UserWarning, match="paired by position"):
        CARTClassifier().fit(X[::-1], X["x"] >= 5)
