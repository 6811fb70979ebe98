"""Fixtures that write a file and read it with ``read_file``."""

import openpyxl
import pytest

from glasstree.table.files import ReadOptions, read_file


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to t.csv and returns the path."""

    def write_content(content):
        path = tmp_path / "t.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_content(write_file):
    """Return a function that reads text or bytes as the file t.csv. Other keywords are read options."""

    def write_and_read(content, *, schema=None, known=(), **options):
        return read_file(write_file(content), ReadOptions(**options), schema=schema, known=known)

    return write_and_read


@pytest.fixture
def read_column(read_content):
    """Return a function that reads ``cells`` as a CSV column from line 2 on, and returns its values."""

    def write_and_read(cells, delimiter=";", **options):
        lines = [f"x{delimiter}y", *(f'"{cell}"{delimiter}a' for cell in cells)]
        return read_content("\n".join(lines), **options).frame["x"].to_list()

    return write_and_read


@pytest.fixture
def read_sheets(tmp_path):
    """Return a function that reads ``rows_by_sheet`` as the workbook t.xlsx."""

    def write_and_read(rows_by_sheet, merged_range=None, **options):
        workbook = openpyxl.Workbook()
        workbook.remove(workbook.active)
        for name, rows in rows_by_sheet.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
            if merged_range:
                sheet.merge_cells(merged_range)
        workbook.save(tmp_path / "t.xlsx")
        return read_file(tmp_path / "t.xlsx", ReadOptions(**options))

    return write_and_read
