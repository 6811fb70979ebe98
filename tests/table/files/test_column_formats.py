"""The formats that reading records, and their effect when a later file is read for a model."""

import datetime as dt

import polars as pl
import pytest

from glasstree.errors import InputError
from glasstree.table.column_format import ColumnFormat
from glasstree.table.files import convert_text_column
from glasstree.table.inference import infer_table
from glasstree.table.schema import Column


def make_tsv(cells):
    return "\n".join(["x\ty", *(f"{cell}\ta" for cell in cells)])


def test_read_file_records_given_and_inferred_formats(read_content):
    content = (
        "amount;day;channel;lap\n1,5;01/31/1950;Online;1:05\n0;01/02/1990;ONLINE;1:06\n2;;Online;\n3;;n/a;\n"
    )

    formats = read_content(content, column_missing={"amount": [0]}).formats

    assert formats == {
        "amount": ColumnFormat(missing_codes=("0",), decimal_separator=","),
        "day": ColumnFormat(date_order="mdy", century_start=1921),
        "channel": ColumnFormat(level_by_spelling={"ONLINE": "Online", "n/a": None}),
        "lap": ColumnFormat(unit="time_of_day"),
    }


@pytest.mark.parametrize(
    ("training_cells", "options", "cells", "expected"),
    [
        (["24/01/30"], {"date_order": "ymd"}, ["23/02/28"], [dt.date(2023, 2, 28)]),
        (["24/01/30"], {"date_order": "ymd"}, ["28/02/2023"], [dt.date(2023, 2, 28)]),
        (["01.30.2024"], {}, ["02.11.2024"], [dt.date(2024, 2, 11)]),
        (["01.30.2024"], {}, ["02.11.2024", "30.01.2024"], [dt.date(2024, 11, 2), dt.date(2024, 1, 30)]),
        (["31/01/1940", "31/01/1999"], {}, ["01/02/45"], [dt.date(1945, 2, 1)]),
        (["5.955,50", "1.449"], {}, ["4.500", "300"], [4500, 300]),
        (["5.955,50"], {"decimal": ","}, ["4.500", "0.25"], [4.5, 0.25]),
        (["1", "-999"], {"missing": ["-999"]}, ["-999.0", "2"], [None, 2]),
        (["1", "0"], {"column_missing": {"x": [0]}}, ["0", "NA", "2"], [None, None, 2]),
        (["AA", "Aa", "aa"], {}, ["aa", "Aa", "aA"], ["aa", "Aa", "aA"]),
    ],
    ids=str,
)
def test_read_file_uses_training_format_only_for_ambiguous_values(
    read_content, training_cells, options, cells, expected
):
    training_file = read_content(make_tsv(training_cells), **options)
    schema = infer_table(training_file.frame, formats=training_file.formats).schema

    file = read_content(make_tsv(cells), schema=schema)

    assert file.frame["x"].to_list() == expected


def test_read_file_raises_for_dates_that_training_order_cannot_decide(read_content):
    with pytest.raises(InputError, match="2024-04-03 or 2024-03-04"):
        read_content(
            make_tsv(["03/04/2024"]), known=[Column("x", "time", format=ColumnFormat(date_order="ymd"))]
        )


@pytest.mark.parametrize(("rate_separator", "expected"), [(",", 4.5), (".", 4500)])
def test_read_file_follows_other_column_only_if_its_separator_changed(read_content, rate_separator, expected):
    columns = [
        Column("amount", format=ColumnFormat(decimal_separator=",")),
        Column("rate", format=ColumnFormat(decimal_separator=rate_separator)),
    ]

    assert read_content("amount\trate\n4.500\t0.25\n", known=columns).frame["amount"][0] == expected


@pytest.mark.parametrize(
    "cells", [["1,5", "n/a"], ["31/01/2024", "01/02/2024"], ["007", "7"], ["a b", "a  b"]], ids=str
)
def test_convert_text_column_matches_read_file(read_content, cells):
    expected = read_content(make_tsv(cells))

    file = convert_text_column(pl.Series("x", cells))

    assert file.frame["x"].equals(expected.frame["x"], check_dtypes=True)
    assert file.formats["x"] == expected.formats["x"]


def test_convert_text_column_applies_expected_kind_and_format():
    column_format = ColumnFormat(decimal_separator=",", missing_codes=("0",))

    file = convert_text_column(pl.Series(["4.500", "0", None]), Column("amount", format=column_format))

    assert file.frame["amount"].to_list() == [4500, None, None]
    with pytest.raises(InputError, match="'amount' holds 'low' at row 1 of the data"):
        convert_text_column(pl.Series(["1", "low"]), Column("amount"))
