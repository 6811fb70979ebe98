"""Tests of reading SAS, SPSS and Stata files."""

import datetime as dt
import gzip
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from glasstree.table.files import ReadOptions, read_file
from glasstree.table.inference import infer_table
from glasstree.table.schema import Column

# Written with the ReadStat C library, because pyreadstat cannot write these two formats.
DATA_DIRECTORY = Path(__file__).parent / "data"
WRITERS = {
    "sav": pyreadstat.write_sav,
    "zsav": partial(pyreadstat.write_sav, compress=True),
    "por": pyreadstat.write_por,
    "dta 114": partial(pyreadstat.write_dta, version=10),
    "dta 119": pyreadstat.write_dta,
    "xpt 5": partial(pyreadstat.write_xport, file_format_version=5),
    "xpt 8": pyreadstat.write_xport,
}


@pytest.fixture
def survey_path(tmp_path):
    """An SPSS file with value labels, declared missing codes and an ordinal variable."""
    columns = {
        "sex": [2, 1, 9, 1],
        "pain": [3, 1, 2, 3],
        "age": [31, 997, 90, 45],
        "town": ["a", "b", "x", "a"],
    }
    pyreadstat.write_sav(
        pd.DataFrame(columns),
        tmp_path / "survey",
        variable_value_labels={
            "sex": {1: "male", 2: "female", 9: "refused"},
            "pain": {1: "low", 2: "medium", 3: "high"},
            "age": {90: "90 or more"},
            "town": {"a": "Oslo", "b": "Oslo"},
        },
        missing_ranges={"sex": [9], "age": [{"lo": 990, "hi": 999}], "town": ["x"]},
        variable_measure={"pain": "ordinal"},
    )
    return tmp_path / "survey"


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_read_file_detects_format_and_keeps_types(tmp_path, write):
    columns = {"N": [6, None], "RATE": [0.25, 1.5], "PLAN": ["NA", None], "DAY": [dt.date(2024, 1, 31), None]}
    write(pd.DataFrame(columns), tmp_path / "t")

    frame = read_file(tmp_path / "t").frame

    assert frame.to_dict(as_series=False) == columns
    assert frame.dtypes == [pl.Int64, pl.Float64, pl.String, pl.Date]


def test_read_file_applies_spss_labels_and_missing_codes(survey_path):
    file = read_file(survey_path)

    assert file.frame.to_dict(as_series=False) == {
        "sex": ["female", "male", None, "male"],
        "pain": ["high", "low", "medium", "high"],
        "age": [31, None, 90, 45],
        "town": ["Oslo (a)", "Oslo (b)", None, "Oslo (a)"],
    }
    assert file.frame["pain"].dtype == pl.Enum(["low", "medium", "high"])
    assert [name for name, column_format in file.formats.items() if column_format.is_ordered] == ["pain"]
    assert "90 ('90 or more')" in file.notes[0]


def test_read_file_reads_codes_for_model_trained_on_labels(survey_path, read_content):
    training_file = read_file(survey_path)
    schema = infer_table(training_file.frame, formats=training_file.formats).schema

    file = read_content("sex,pain,age,town\n1,3,997,b\n9,low,20,x\n", schema=schema)

    assert file.frame.rows() == [("male", "high", None, "Oslo (b)"), (None, "low", 20, None)]


def test_read_file_keeps_codes_for_model_trained_on_codes(survey_path):
    file = read_file(survey_path, known=[Column("pain"), Column("sex", "category", (1, 2))])

    assert file.frame.select("sex", "pain").row(0) == (2, 3)


def test_read_file_reads_stata_labels_floats_and_extended_missing_values(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"y": [0, 1, "a"]}),
        tmp_path / "labels",
        variable_value_labels={"y": {0: "good", 1: "bad", "a": "refused"}},
        missing_user_values={"y": ["a"]},
    )
    pd.DataFrame({"rate": np.float32([0.3])}).to_stata(tmp_path / "floats", write_index=False)

    assert read_file(tmp_path / "labels").frame["y"].to_list() == ["good", "bad", None]
    assert read_file(tmp_path / "floats").frame["rate"].dtype == pl.Float32


def test_read_file_decodes_old_stata_file_with_encoding_option(tmp_path):
    pd.DataFrame({"city": ["abcd"]}).to_stata(tmp_path / "t", write_index=False)
    (tmp_path / "t").write_bytes((tmp_path / "t").read_bytes().replace(b"abcd", "北京".encode("gbk")))

    assert read_file(tmp_path / "t", ReadOptions(encoding="cp936")).frame["city"][0] == "北京"


@pytest.mark.parametrize(
    ("catalog_name", "expected"),
    [("loans", ("leave", "premium")), ("formats", ("leave", "premium")), ("other", (2, "P"))],
)
def test_read_file_takes_sas_labels_from_catalog_beside_file(tmp_path, catalog_name, expected):
    path = shutil.copy(DATA_DIRECTORY / "loans.sas7bdat.gz", tmp_path / "loans.sas7bdat")
    catalog = gzip.decompress((DATA_DIRECTORY / "loans.sas7bcat.gz").read_bytes())
    (tmp_path / f"{catalog_name}.sas7bcat").write_bytes(catalog)

    frame = read_file(path).frame

    assert frame["months"].to_list() == [6, 48, None]
    assert frame.select("outcome", "plan").row(1) == expected


def test_read_file_applies_spss_missing_code_of_date_column(tmp_path):
    dates = [dt.date(2024, 1, 31), dt.date(1999, 9, 9)]
    code = (dates[1] - dt.date(1582, 10, 14)).total_seconds()  # SPSS counts from the Gregorian reform.
    pyreadstat.write_sav(pd.DataFrame({"day": dates}), tmp_path / "t", missing_ranges={"day": [code]})

    assert read_file(tmp_path / "t").frame["day"].to_list() == [dates[0], None]
