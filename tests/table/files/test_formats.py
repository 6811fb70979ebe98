"""Tests of reading Excel, Parquet and ARFF files."""

import datetime as dt
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from glasstree.errors import InputError
from glasstree.table.files import ReadOptions, read_batches, read_file, read_table, reader
from glasstree.table.inference import infer_table
from glasstree.table.schema import Column, Schema
from tests.table.files.loans import LOANS_FRAME, LOANS_SHEET_ROWS
from tests.tables import BUNDLED_DIRECTORY, MANIFEST


def test_read_workbook_matches_equivalent_csv(read_sheets):
    rows = [["Loans"], [], *([None, *row] for row in LOANS_SHEET_ROWS), [None, "Total", 17181.5]]

    file = read_sheets({"About": [["From the bank"]], "Data": rows})

    assert_frame_equal(file.frame, LOANS_FRAME)
    assert file.place(0) == "row 4 of sheet 'Data' in t.xlsx"


def test_read_workbook_requires_sheet_option_when_sheet_is_ambiguous(read_sheets):
    sheets = {"Jan": LOANS_SHEET_ROWS, "Feb": LOANS_SHEET_ROWS[:3]}

    with pytest.raises(InputError, match=r"'Jan', 'Feb'.*--sheet"):
        read_sheets(sheets)
    assert [read_sheets(sheets, sheet=sheet).frame.height for sheet in ("feb", 1, "2")] == [2, 4, 2]


def test_read_workbook_converts_typed_and_merged_cells(read_sheets):
    day = dt.datetime(2024, 1, 31)
    rows = [list("abcde"), ["x", 1.234, day, True, "007"], [None, "#DIV/0!", day.replace(hour=9), False, 12]]

    assert read_sheets({"S": rows}, merged_range="A2:A3", decimal=",").frame.rows() == [
        ("x", 1.234, day, "TRUE", "007"),
        ("x", None, day.replace(hour=9), "FALSE", "12"),
    ]


def test_read_workbook_raises_when_declared_dimensions_exceed_limit(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "x"
    workbook.active["XFD1048576"] = "x"
    workbook.save(tmp_path / "t.xlsx")

    with pytest.raises(InputError, match="XFD1048576"):
        read_table(tmp_path / "t.xlsx")


def test_read_workbook_keeps_fractions_of_seconds(read_sheets):
    laps = [9.55, 10.45, 69.55, 90_000.001]

    file = read_sheets({"S": [["lap"], *([dt.timedelta(seconds=seconds)] for seconds in laps)]})

    assert file.frame["lap"].to_list() == laps


@pytest.mark.parametrize("rows", [[["a", "b"], [1, 2], [3, "=A3*2"]], [["a", "b"], [1, 2], ["=1", "=2"]]])
def test_read_workbook_raises_for_formula_without_stored_result(read_sheets, rows):
    with pytest.raises(InputError, match=r"row 3 of sheet 'S' .* formula"):
        read_sheets({"Other": [["x"]], "S": rows})


def test_read_workbook_ignores_formulas_outside_the_data(read_sheets):
    sheets = {"Data": [*LOANS_SHEET_ROWS, ["Total", "=SUM(B2:B5)"]], "Other": [["x"], ["=1"]]}

    assert_frame_equal(read_sheets(sheets).frame, LOANS_FRAME)


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576"])
def test_read_workbook_ignores_distant_blank_cell(tmp_path, cell):
    workbook = openpyxl.Workbook()
    for row in LOANS_SHEET_ROWS:
        workbook.active.append(row)
    workbook.active[cell] = " "
    workbook.save(tmp_path / "t.xlsx")

    assert_frame_equal(read_table(tmp_path / "t.xlsx"), LOANS_FRAME)


def test_read_parquet_reads_decimals_beyond_int64_exactly(tmp_path):
    pq.write_table(
        pa.table({"id": pa.array([Decimal(10**30 + 1), Decimal(10**30)], pa.decimal128(38, 0))}),
        tmp_path / "t",
    )

    assert infer_table(read_file(tmp_path / "t").frame).schema.inputs[0].levels == (
        str(10**30),
        str(10**30 + 1),
    )
    assert read_table(tmp_path / "t", numbers="id")["id"].to_list() == [1e30, 1e30]


def test_read_parquet_reads_int96_times_beyond_nanosecond_range(tmp_path):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1), dt.datetime(2024, 1, 31, microsecond=5)]
    pq.write_table(
        pa.table({"t": times}), tmp_path / "t", use_deprecated_int96_timestamps=True, store_schema=False
    )

    assert read_table(tmp_path / "t")["t"].to_list() == times


def test_read_parquet_records_ordered_flag_only_where_declared(tmp_path):
    columns = {
        name: pa.DictionaryArray.from_arrays([1, 0], ["z", "a"], ordered=name == "ordered")
        for name in ("ordered", "nominal")
    }
    pq.write_table(pa.table(columns | {"view": pa.array(["a", "b"], pa.string_view())}), tmp_path / "arrow")
    pd.DataFrame({"stage": pd.Categorical([2, 1], ordered=True)}).to_parquet(tmp_path / "pandas")
    pl.DataFrame({"x": pl.Series(["a"], dtype=pl.Enum(["z", "a"]))}).write_parquet(tmp_path / "polars")

    file = read_file(tmp_path / "arrow")

    assert file.frame.dtypes == [pl.Enum(["z", "a"]), pl.Enum(["z", "a"]), pl.String]
    assert [column_format.is_ordered for column_format in file.formats.values()] == [True, False, False]
    assert read_file(tmp_path / "pandas").formats["stage"].is_ordered
    assert not read_file(tmp_path / "polars").formats["x"].is_ordered


def test_read_batches_applies_parquet_metadata_like_read_file(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 50)
    columns = {
        "x": range(9),
        "ward": pd.Categorical(range(9)),
        "size": pd.Categorical(list("bbbbaaaaa"), ["b", "a"]),
    }
    pd.DataFrame(columns, index=pd.Index([5] * 9, name="__null_dask_index__")).to_parquet(tmp_path / "t")

    batches = list(read_batches(tmp_path / "t", Schema.of((Column("x"),))))

    assert len(batches) > 2
    assert batches[0].frame.columns == ["x", "ward", "size"]
    assert_frame_equal(pl.concat(batch.frame for batch in batches), read_file(tmp_path / "t").frame)


def test_read_parquet_applies_column_missing_to_declared_types(tmp_path):
    columns = {
        "rate": pl.Series([-9.9, 0.5], dtype=pl.Float32),
        "day": [dt.date(9999, 12, 31), dt.date(2024, 1, 31)],
    }
    pl.DataFrame(columns).write_parquet(tmp_path / "t")

    file = read_file(tmp_path / "t", ReadOptions(column_missing={"rate": -9.9, "day": "9999-12-31"}))

    assert file.frame.rows() == [(None, None), (0.5, dt.date(2024, 1, 31))]


def test_read_parquet_keeps_declared_types_and_exact_strings(tmp_path):
    columns = {
        "code": [2**53 + 1, 2],
        "price": [Decimal("1.25"), None],
        "region": pd.Categorical(["NA", " a"]),
        "duration": [dt.timedelta(minutes=1), None],
        "flag": [True, False],
    }
    pd.DataFrame(columns).to_parquet(tmp_path / "t[1].parquet")

    frame = read_table(tmp_path / "t[1].parquet")

    assert frame.dtypes == [pl.Int64, pl.Float64, pl.Enum([" a", "NA"]), pl.Float64, pl.Boolean]
    assert frame.rows() == [(2**53 + 1, 1.25, "NA", 60.0, True), (2, None, " a", None, False)]


def test_read_parquet_restores_pandas_categoricals_and_drops_index(tmp_path):
    columns = {
        "size": pd.Categorical(["mid", "high", None, "low"], ["low", "mid", "unused", "high"]),
        "ward": pd.Categorical([10, 2, 2, 1]),
    }
    pd.DataFrame(columns, index=[7, 3, 9, 4]).to_parquet(tmp_path / "t.parquet")

    frame = read_file(tmp_path / "t.parquet").frame

    assert frame.schema == {
        "size": pl.Enum(["low", "mid", "unused", "high"]),
        "ward": pl.Enum(["1", "2", "10"]),
    }
    assert frame["size"].to_list() == ["mid", "high", None, "low"]


def test_read_parquet_ignores_dictionary_order_of_polars_categorical(tmp_path):
    pl.DataFrame({"x": pl.Series(["b", "a"], dtype=pl.Categorical)}).write_parquet(tmp_path / "t.parquet")

    table = infer_table(read_file(tmp_path / "t.parquet").frame)

    assert table.schema.feature_columns[0].levels == ("a", "b")


@pytest.mark.parametrize("name", ["labor", "soybean", "weather_numeric"])
def test_read_arff_matches_equivalent_csv_and_keeps_level_order(name):
    frame = read_table(BUNDLED_DIRECTORY / f"data/{name}.arff")

    assert frame.rows() == read_table(BUNDLED_DIRECTORY / f"data/{name}.csv").rows()
    for column_name, levels in MANIFEST[name]["categorical"].items():
        assert frame[column_name].dtype == pl.Enum(levels)


def test_read_arff_parses_dates_fractional_integers_and_sparse_rows(read_content):
    content = (
        "% A table\n@RELATION\tmy table\n@attribute\t'a b' integer % count\n@attribute c{NA,'x y'}\n"
        "@attribute d date 'MM/dd/yyyy'\n@data\n1.5,'x y',01/02/2024\n{2 ?}\n"
    )

    assert read_content(content).frame.rows() == [(1.5, "x y", dt.date(2024, 1, 2)), (0, "NA", None)]


def test_read_arff_accepts_spaces_ranges_comments_and_instance_weights(read_content):
    content = (
        "@relation r\n@attribute legs integer [0,9]\n@attribute c {a b '?'} % note\n@data % rows\n"
        "2 a % first\n4,\t'?',{5}\n{1 b}, {0.5}\n?,?\n"
    )

    file = read_content(content)

    assert file.frame.rows() == [(2, "a", 1), (4, "?", 5), (0, "b", 0.5), (None, None, 1)]
    assert file.weight_column == file.frame.columns[-1]


@pytest.mark.parametrize(
    ("date_format", "cell", "expected"),
    [
        ("yyyyMMdd", "20240102", dt.date(2024, 1, 2)),
        ("yyyy-dd-MM", "2024-02-01", dt.date(2024, 1, 2)),
        ("yy/MM/dd", "24/01/02", dt.date(2024, 1, 2)),
        ("yyyy-MM", "2024-03", dt.date(2024, 3, 1)),
        ("yyyy-MM-dd'T'HH:mm:ss", "2024-01-02T13:05:09", dt.datetime(2024, 1, 2, 13, 5, 9)),
        ("d MMM yyyy h:mm a Z", "2 Jan 2024 1:05 PM +0100", dt.datetime(2024, 1, 2, 12, 5, tzinfo=dt.UTC)),
    ],
)
def test_read_arff_follows_java_date_format(read_content, date_format, cell, expected):
    content = f'@relation r\n@attribute d date "{date_format}"\n@data\n"{cell}"\n?\n'

    assert read_content(content).frame["d"].to_list() == [expected, None]
