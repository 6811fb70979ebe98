import csv
import subprocess

import openpyxl
import polars as pl
import pytest

from glasstree.views.spreadsheet import encode_csv, write_csv
from tests.requirements import require_program


def open_in_spreadsheet(csv_path):
    """Return the data rows of cells, as Gnumeric interprets the file."""
    command = [require_program("ssconvert"), csv_path.name, "sheet.xlsx"]
    subprocess.run(command, cwd=csv_path.parent, check=True)
    return list(openpyxl.load_workbook(csv_path.parent / "sheet.xlsx").active.iter_rows(min_row=2))


def test_write_csv_escapes_formulas_but_not_signed_numbers(tmp_path):
    expected_by_text = {
        "=1+1": "'=1+1",
        "-2+3": "'-2+3",
        "@A1": "'@A1",
        " =A1": "' =A1",
        "\r\n+A1": "'\r\n+A1",
        "a;=1": "a;'=1",
        "-1.5e3": "-1.5e3",
        'a-b, "c"': 'a-b, "c"',
    }
    texts = list(expected_by_text)
    frame = pl.DataFrame({"=name": texts, "n": -1.5, "kind": pl.Series(texts, dtype=pl.Categorical)})

    write_csv([frame[:3], frame[3:]], tmp_path / "out.csv")

    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "n", "kind"]
    assert rows == [[expected, "-1.5", expected] for expected in expected_by_text.values()]


def test_encode_csv_writes_byte_order_mark_only_for_non_ascii_text():
    assert encode_csv(pl.DataFrame({"a": [1.0, float("nan")], "b": ["x", None]})) == b"a,b\n1.0,x\n,\n"
    assert encode_csv(pl.DataFrame({"a": ["晴"]})) == "a\n晴\n".encode("utf-8-sig")


@pytest.mark.filterwarnings("ignore:Workbook contains no default style")
def test_write_csv_output_has_no_formula_in_real_spreadsheet(tmp_path):
    frame = pl.DataFrame({"text": ["=1+1", "=SUM(1,2)", "晴"], "amount": [-1.5, 2.0, -3.0]})
    frame.write_csv(tmp_path / "raw.csv")

    write_csv(frame, tmp_path / "escaped.csv")

    # openpyxl's data types: "f" is a formula, "s" a string and "n" a number.
    assert open_in_spreadsheet(tmp_path / "raw.csv")[0][0].data_type == "f"
    rows = open_in_spreadsheet(tmp_path / "escaped.csv")
    assert [(text.data_type, amount.data_type) for text, amount in rows] == [("s", "n")] * 3
    assert [(text.value.removeprefix("'"), amount.value) for text, amount in rows] == frame.rows()


def test_encode_csv_raises_memory_error_when_polars_cannot_grow_its_buffer(monkeypatch):
    def fail_to_write(*args, **kwargs):
        raise OSError("")

    monkeypatch.setattr(pl.DataFrame, "write_csv", fail_to_write)

    with pytest.raises(MemoryError):
        encode_csv(pl.DataFrame({"a": [1]}))
