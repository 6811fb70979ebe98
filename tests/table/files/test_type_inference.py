"""Tests of how ``read_file`` converts cells to numbers, dates and categories."""

import datetime as dt

import pytest

from glasstree.errors import InputError


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,5", "1.234"], [1.5, 1234]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["€ 5", "-€1,50", "(7 €)", "−2", "1'000"], [5, -1.5, -7, -2, 1000]),
        (["12.3%", "7 %", "0"], [0.123, 0.07, 0]),
        (["1e-9", "inf", "NaN", "#DIV/0!", "-"], [1e-9, float("inf"), None, None, None]),
        (["9007199254740993", "NA"], [9007199254740993, None]),
        (["123456789012345678901", "1"], ["123456789012345678901", "1"]),
        (["007", "12"], ["007", "12"]),
        (["none", "None", "none", "unknown", "NA"], ["none", "none", "none", "unknown", None]),
        ([">50K", ">50K.", ">50K"], [">50K"] * 3),
        (["+", "-"], ["+", "-"]),
        *(
            (cells, cells)
            for cells in (
                ["AA", "Aa", "aa"],
                ["AaBb", "aabb"],
                ["AAA", "Aaa"],
                ["A", "a"],
                ["mW", "MW"],
                ["mPa", "MPa"],
                ["NA", "EU", "APAC"],
            )
        ),
        (["Online", "ONLINE", "Online"], ["Online"] * 3),
        (["NY", "ny", "NY", "No", "no", "no"], ["NY"] * 3 + ["no"] * 3),
        (["Y", "y", "Y", "N"], ["Y", "Y", "Y", "N"]),
        (["TRUE", "FALSE", "NA"], ["TRUE", "FALSE", None]),
        (["O'Hare", "O’Hare", "O'Hare", "1–2", "1-2"], ["O'Hare"] * 3 + ["1-2"] * 2),
        (["Caf\xe9", "Cafe\u0301", "a\xa0b", "a b"], ["Caf\xe9", "Caf\xe9", "a b", "a b"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        (["13:45", "1:02:03", "12:10 AM"], [49500, 3723, 600]),
    ],
    ids=str,
)
def test_read_file_infers_type_and_parses_cells(read_column, cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "5"], {"decimal": ","}, [1234, 5]),
        (["1.234", "5"], {"decimal": "."}, [1.234, 5]),
        (["007", "12"], {"numbers": ["X"]}, [7, 12]),
        (["1.50", "2.25"], {"categories": "x"}, ["1.50", "2.25"]),
        (["-999.0", "2.5"], {"missing": ["-999"]}, [None, 2.5]),
        (["NA", "EU"], {"missing": []}, ["NA", "EU"]),
        (["Aa", "aa"], {"match_case": True}, ["Aa", "aa"]),
        (["0", "0.0", "2.5", "NA"], {"column_missing": {"X": [0]}}, [None, None, 2.5, None]),
        (["-9,90", "2,5", "refused"], {"column_missing": ["x=-9.9,refused"]}, [None, 2.5, None]),
        (["NA", "EU"], {"column_missing": {"x": "NA"}}, [None, "EU"]),
        (["9999-12-31", "2024-01-31"], {"column_missing": "x=9999-12-31"}, [None, dt.date(2024, 1, 31)]),
        (
            ["21/11/40", "21/11/88", "21/11/29"],
            {"century_start": 1930},
            [dt.date(year, 11, 21) for year in (1940, 1988, 2029)],
        ),
        (["01/02/03"], {"date_order": "dmy"}, [dt.date(2003, 2, 1)]),
        (["01/02/03"], {"date_order": "mdy"}, [dt.date(2003, 1, 2)]),
        (["01/02/03"], {"date_order": "ymd"}, [dt.date(2001, 2, 3)]),
    ],
    ids=str,
)
def test_read_file_options_override_inference(read_column, cells, options, expected):
    assert read_column(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        (["1.234", "5"], ";", "'1.234' at line 2 .* --decimal"),
        (["1,234", "5"], "\t", "'1,234' at line 2 .* --decimal"),
        (["950", "1.169", "5.951", "2.096", "7.882"], ",", "'1.169' at line 3 .* --decimal"),
        (["1.5", "2.5", "3,5"], ";", "'3,5' at line 4"),
        (["$5", "€5"], ";", "'€5' at line 3 .* unit"),
        (["5%", "5"], ";", "'5' at line 3 .* unit"),
        ([*range(1, 13), *["<0.5"] * 12], ",", "'<0.5' at line 14 .* --categories 'x'"),
        ([*[0.5] * 300, "1..5"], ",", "'1..5' at line 302"),
        (["01/02/2024", "03/04/2024"], ",", "'01/02/2024' at line 2 .* --date-order"),
        (["24/01/30", "23/02/11"], ",", "2030-01-24 or 2024-01-30.* --date-order 'ymd'"),
        (["24.01.30", "23.02.11"], ",", "--date-order 'ymd'"),
        (["21/11/59", "17/09/88"], ",", "'21/11/59' at line 2 .* --century-start"),
        (["2024-01-31", "2024-02-30"], ",", "'2024-02-30' at line 3 .* not a date"),
        (["2024-01-31 10:00Z", "2024-01-31 10:00"], ",", "line 3 .* time zone"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_read_file_raises_with_line_of_ambiguous_or_invalid_cell(read_column, cells, delimiter, message):
    with pytest.raises(InputError, match=message):
        read_column(cells, delimiter)


def test_read_file_infers_decimal_separator_from_other_column(read_content):
    assert read_content("a;b\n1.234;0,5\n").frame.row(0) == (1234, 0.5)
    assert read_content("a;b\n1.234;0.5\n").frame.row(0) == (1.234, 0.5)


def test_read_file_infers_type_from_all_rows(read_column):
    assert read_column([*[1] * 300, 1.5])[-2:] == [1.0, 1.5]
    assert read_column([*[1] * 300, "01"])[-2:] == ["1", "01"]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/24",
        "31.01.2024",
        "31-Jan-24",
        "January 31, 2024",
        "2024年1月31日",
    ],
)
def test_read_file_parses_date_formats(read_column, cell):
    assert read_column([cell, "n/a"]) == [dt.date(2024, 1, 31), None]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2024-01-31T13:05:09.25", dt.datetime(2024, 1, 31, 13, 5, 9, 250_000)),
        ("31.01.2024 13:05:09,25", dt.datetime(2024, 1, 31, 13, 5, 9, 250_000)),
        ("1/31/2024 1:05 PM", dt.datetime(2024, 1, 31, 13, 5)),
        ("2024-01-31T13:05:00-03:30", dt.datetime(2024, 1, 31, 16, 35, tzinfo=dt.UTC)),
    ],
)
def test_read_file_parses_datetime_formats(read_column, cell, expected):
    assert read_column([cell]) == [expected]


def test_read_file_applies_column_missing_only_to_its_column(read_content):
    file = read_content("mass,children\n0,0\n31,2\n", column_missing={"mass": [0]})

    assert file.frame.rows() == [(None, 0), (31, 2)]
