"""Tests of ``read_file`` and ``read_table`` on complete files: their results, warnings and errors."""

import datetime as dt
import gzip
import subprocess
import sys
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import glasstree
from glasstree.errors import InputError
from glasstree.table.files import ReadingWarning, limits, read_file, read_table
from tests.table.files.loans import LOANS_CSV, LOANS_DECIMAL_COMMA_CSV, LOANS_FRAME
from tests.tables import BUNDLED_DIRECTORY, MANIFEST, get_table_path, load_table


@pytest.mark.parametrize("name", [name for name, entry in MANIFEST.items() if entry["rows"] < 110_000])
def test_read_file_matches_manifest_for_real_tables(name):
    X, y = load_table(name)

    frame = read_file(get_table_path(name)).frame

    assert frame.columns == [*X.columns, y.name]
    for column_name, expected in [*X.items(), (y.name, y)]:
        if frame[column_name].dtype.is_numeric():
            expected = expected.astype(float)
        else:
            assert expected.dtype == "category"
        assert frame[column_name].to_list() == expected.astype(object).where(expected.notna(), None).tolist()


# (content, text that a warning must contain, or None if there must be no warning)
EQUIVALENT_FILES = {
    "tabs": (LOANS_CSV.replace(",", "\t"), None),
    "pipes": (LOANS_CSV.replace(",", "|"), None),
    "Orange's header rows": (
        LOANS_CSV.replace("31,", "c,c,d,bad good\n,,,class\n31,"),
        "lines 2, 3 as Orange",
    ),
    "Orange's types alone": (LOANS_CSV.replace("31,", "c,c,d,d\n,,,\n31,"), "lines 2, 3 as Orange"),
    "byte-order mark": (LOANS_CSV.encode("utf-8-sig"), None),
    "utf-16": (LOANS_CSV.encode("utf-16"), None),
    "gzip": (gzip.compress(LOANS_CSV.encode()), None),
    "CRLF": (LOANS_CSV.replace("\n", "\r\n"), None),
    "CR": (LOANS_CSV.replace("\n", "\r"), None),
    "no final newline": (LOANS_CSV.strip(), None),
    "trailing blank lines": (LOANS_CSV + "\n\n,,,\n", None),
    "trailing delimiters": (LOANS_CSV.replace("\n", ",\n"), None),
    "trailing delimiters on data rows": (LOANS_CSV.replace("d\n", "d,\n"), None),
    "spaces after delimiters": (LOANS_CSV.replace(",", ", ").replace("Rome", '"Rome"'), None),
    "sep line": ("sep=|\n" + LOANS_CSV.replace(",", "|"), None),
    "decimal commas": (LOANS_DECIMAL_COMMA_CSV, "read '1200,5' as 1200.5"),
    "thousands separators": (
        LOANS_DECIMAL_COMMA_CSV.replace("15000", "15.000").replace("1200", "1\xa0200"),
        "as 1200.5",
    ),
    "currency": (LOANS_CSV.replace("1200.5", '"$1,200.50"'), "read '$1,200.50' as 1200.5"),
    "title": ("Loans, 2024\n\n" + LOANS_CSV, "Took line 3 as the header"),
    "padded title": ("Loans,,,\nBy,me,today,\n,,,\n" + LOANS_CSV, "Took line 4 as the header"),
    "group headings": ("person,person,other,other\n" + LOANS_CSV, "Took line 2 as the header"),
    "empty rows": (LOANS_CSV.replace("28,", "\n  \n28,"), "Skipped empty lines 4, 5"),
    "repeated header": (LOANS_CSV.replace("28,", "\ufeffAge,income,city,label\n28,"), "header at line 4"),
    "total": (LOANS_CSV + "Total,17181.5\n", "Skipped line 6"),
    "footnote": (LOANS_CSV + "\nSource: the bank\n", "Skipped line 7"),
    "missing tokens": (LOANS_CSV.replace("45,,", "45,n/a,").replace("25,,", "25,?,"), "'n/a' as missing"),
    "padding and full-width digits": (
        LOANS_CSV.replace("Oslo,bad", "Oslo,bad ").replace("31,", "３１,"),
        "'bad ' as 'bad'",
    ),
}


@pytest.mark.parametrize(("content", "expected_warning"), EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_read_file_gives_same_frame_for_equivalent_files(read_content, content, expected_warning):
    file = read_content(content)

    assert_frame_equal(file.frame, LOANS_FRAME)
    if expected_warning:
        assert expected_warning in " ".join(file.notes)
    else:
        assert not file.notes


# (content, error message, options that resolve the error)
AMBIGUOUS_FILES = {
    "encoding": (LOANS_CSV.encode("utf-16-le"), "--encoding", {"encoding": "utf-16le"}),
    "units": (LOANS_CSV.replace("31,", "years,EUR,,\n31,"), "line 2 .* --first-row 3", {"first_row": 3}),
    "dashes as units": (LOANS_CSV.replace("31,", "-,-,,\n31,"), "line 2 .* --first-row 3", {"first_row": 3}),
    "short last line": (LOANS_CSV + "4 rows\n", "line 6 of t.csv has 1.* --last-row 5", {"last_row": 5}),
    "text among numbers": (
        LOANS_CSV.replace("45,,", "45,ask,"),
        "'income' holds 'ask' at line 3",
        {"missing": ["ask"]},
    ),
}


@pytest.mark.parametrize(("content", "message", "options"), AMBIGUOUS_FILES.values(), ids=AMBIGUOUS_FILES)
def test_read_file_raises_for_ambiguous_file_unless_option_is_set(read_content, content, message, options):
    with pytest.raises(InputError, match=message):
        read_content(content)
    assert_frame_equal(read_content(content, **options).frame, LOANS_FRAME)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ('a,b\n1,2.5\n3,"', "line 3 .* quotation mark"),
        ("^a$,b\n1,2\n", "Rename it"),
        (LOANS_CSV.replace("45,,", "45,"), "line 3 of t.csv has 3"),
        (LOANS_CSV.replace("980.25", "980,25"), "line 4 of t.csv has 5"),
        (LOANS_CSV.replace("age,", ""), "line 2 of t.csv has 4"),
        (LOANS_CSV.replace("Oslo", '"Oslo'), "line 3 .* quotation mark"),
        (LOANS_CSV.partition("\n")[2], "--header-row 0"),
        ("y,n,good\nn,n,bad\ny,y,good\n", "--header-row 0"),
        ("名,值\n甲,1\n".encode("gb18030"), "--encoding"),
        (gzip.compress(LOANS_CSV.encode())[:-9], "corrupt gzip"),
        (b"PAR1\0\0\0\0", "as Parquet"),
        (b"PK\x03\x04\0\0", "as a workbook"),
        ("@relation r\n@attribute a {" + "x," * 60 + "y\n@data\nx\n", "line 2 .* closing brace"),
        ("@relation r\n@attribute a {x}\n@data\n% note\n'5%'\n", "line 5"),
        ("@relation r\n@attribute a relational\n@data\n", "line 2 .* numeric, string"),
        ("@relation r\n@attribute a real\n@data\n1,2\n", "line 4 .* expected 1 values, not 2"),
        ("@relation r\n@attribute a real\n@data\n{1 2}\n", "line 4 .* attribute index"),
        ("@relation r\n@attribute a string\n@data\n'x\n", "line 4 .* never closed"),
        ("@relation r\n@attribute a date yyyy-dd-MM\n@data\n2024-05-13\n", "line 4 .* date format"),
        ("@relation r\n@attribute a real\n@data\n", "no rows"),
        (b"$FL2@(#) SPSS", "as a sav file"),
        ("@relation r\n@attribute a real\n@data\n1\n\nabc\n", "'abc' at line 6"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_read_file_raises_for_malformed_file(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


@pytest.mark.parametrize(
    ("limit_name", "content"),
    [
        ("MAX_COLUMNS", LOANS_CSV),
        ("MAX_CELLS", LOANS_CSV),
        ("MAX_BYTES", LOANS_CSV),
        ("COMPRESSION_RATIO_EXEMPT_BYTES", gzip.compress(b"a\n" * 100_000)),
    ],
    ids=["columns", "cells", "bytes", "compression ratio"],
)
def test_read_file_raises_when_file_exceeds_limit(read_content, monkeypatch, limit_name, content):
    monkeypatch.setattr(limits, limit_name, 3)

    with pytest.raises(InputError, match="limit"):
        read_content(content)


def test_read_file_renames_blank_and_duplicate_columns(read_content):
    assert read_content(",a,a\n0,1,2\n").frame.columns == ["column 1", "a", "a (2)"]


def test_read_file_accepts_consecutive_integers_and_symbols_as_names(read_content):
    assert read_content("0,1,2\n5,6,9\n").frame.columns == ["0", "1", "2"]
    assert read_content("$a$,*\n1.5,x\n2.5,NA\n").frame.to_dict(as_series=False) == {
        "$a$": [1.5, 2.5],
        "*": ["x", None],
    }


def test_read_file_reads_first_row_as_data_when_header_row_is_zero(read_content):
    assert read_content("5,x\n6,y\n", header_row=0).frame.rows() == [(5, "x"), (6, "y")]


@pytest.mark.parametrize("encoding", ["gb18030", "cp936", "utf-8-sig", "utf_16_be", "latin-1"])
def test_read_file_decodes_header_and_cells_with_python_codec_name(read_content, encoding):
    word = "Größe" if encoding == "latin-1" else "结果"

    file = read_content(f"number,{word}\n1,{word}!\n".encode(encoding), encoding=encoding)

    assert file.frame[word][0] == f"{word}!"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("months plan\n6 basic\n48 premium\n", [(6, "basic"), (48, "premium")]),
        ('  months  plan\n   6   "basic plus" \n  48   premium\n', [(6, "basic plus"), (48, "premium")]),
        ("home city\nNew York\nRome\n", [("New York",), ("Rome",)]),
        ("start time\n2024-01-31 10:00\n", [(dt.datetime(2024, 1, 31, 10),)]),
    ],
)
def test_read_file_splits_on_spaces_only_if_every_line_has_as_many_words(read_content, content, expected):
    assert read_content(content).frame.rows() == expected


def test_read_file_keeps_rows_of_letters_that_resemble_orange_types(read_content):
    assert read_content("p,q\nd,c\nc,\nd,s\nc,c\n").frame.height == 4


@pytest.mark.parametrize("size", ["5 in", '5" wide'])
def test_place_returns_line_number_despite_multiline_cells_and_skipped_rows(read_content, size):
    file = read_content(f'Title\n\na,b,c\n1,"two\nlines",x\n\n2,{size},x\n')

    assert file.frame["b"].to_list() == ["two lines", size]
    assert [file.place(row_index) for row_index in (0, 1)] == ["line 4 of t.csv", "line 7 of t.csv"]


def test_read_table_warns_about_skipped_rows(write_file):
    path = write_file(LOANS_CSV + "Total,17181.5,,\n")

    with pytest.warns(ReadingWarning, match="Skipped line 6"):
        read_table(path)


def test_read_table_imports_no_slow_module_for_simple_csv():
    script = (
        "import sys; from glasstree.table.files import read_table; read_table(sys.argv[1]);"
        "print(*{'pandas', 'sklearn', 'numba', 'clevercsv', 'pyreadstat', 'python_calamine'} & "
        "{*sys.modules})"
    )
    command = [sys.executable, "-c", script, BUNDLED_DIRECTORY / "data/labor.csv"]

    result = subprocess.run(command, cwd=Path(glasstree.__file__).parents[1], capture_output=True, check=True)

    assert result.stdout.strip() == b""
