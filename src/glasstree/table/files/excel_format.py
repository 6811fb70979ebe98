"""Parsing of Excel workbooks. Cells are converted to text, so a sheet and its CSV export read identically."""

import datetime as dt
import io
import re
import zipfile
import zlib
from functools import reduce
from xml.etree import ElementTree

import polars as pl
import python_calamine as calamine

from glasstree.errors import InputError, format_value_list
from glasstree.formatting import format_exact_number, format_plural, mark_noun
from glasstree.table.files import limits
from glasstree.table.files.header import Row, find_header, get_configured_start_row
from glasstree.table.files.normalization import resolve_names
from glasstree.table.files.options import format_option_hint
from glasstree.table.files.raw_table import RawTable, ReadContext
from glasstree.table.files.row_filters import drop_non_data_rows
from glasstree.translation import translate

# These capture the column letters and the row number of a sheet's last cell, and of each cell.
_DIMENSION_PATTERN = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')
_CELL_PATTERN = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,7})"([^>/]*)>(.*?)</(?:\w+:)?c>', re.DOTALL)
# A formula, and then no value or an empty one. Only a string formula, t="str", can evaluate to nothing.
_UNCALCULATED_CELL_PATTERN = re.compile(
    rb'(c r="\w+")(?![^>]*t="str")[^>/]*><(\w+:|)f\b[^>]*>(?:[^<]*</\2f>)?(?:<\2v ?/>|<\2v></\2v>)?</\2c>'
)
_UNCALCULATED = "#UNCALCULATED!"
_MAX_CELLS_PER_BYTE = 10  # A sheet whose extent has more cells than this per byte of XML is nearly empty.


def read_workbook(data: bytes, context: ReadContext) -> RawTable:
    """Parse one worksheet into String columns, and add the sheet's name to ``context.source_name``."""
    options = context.options
    try:
        file = _prepare_archive(data, context.source_name) if data.startswith(b"PK") else io.BytesIO(data)
        sheet = _load_sheet(calamine.CalamineWorkbook.from_filelike(file), context)
        value_rows = sheet.to_python(skip_empty_area=False, nrows=options.last_row, preserve_errors=True)
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, SyntaxError) as error:
        hint = translate("Save it as xlsx with no password, or as CSV.")
        raise InputError(
            translate(
                "Cannot read {source_name} as a workbook: {error}. {hint}",
                source_name=context.source_name,
                error=error,
                hint=hint,
            )
        ) from error
    context.source_name = translate(
        "sheet {name!r} in {source_name}", name=sheet.name, source_name=context.source_name
    )
    context.row_noun = "row"
    text_rows = [[_format_cell(value) for value in row] for row in value_rows]
    _fill_merged_cells(text_rows, sheet, context)

    start_row = get_configured_start_row(options) or 1
    rows = (Row(number, cells) for number, cells in enumerate(text_rows[start_row - 1 :], start_row))
    header = find_header(rows, context)
    first_index = header.first_data_row - 1
    table = RawTable(context, pl.DataFrame(), pl.int_range(first_index + 1, len(text_rows) + 1, eager=True))
    columns = []
    for index, name in enumerate(header.names):
        columns.append(pl.Series(name, [row[index] or None for row in text_rows[first_index:]], pl.String))
        # _format_cell writes floats with a decimal point, whatever the ``decimal`` option says.
        if any(isinstance(value := row[index], float) and value % 1 for row in value_rows[first_index:]):
            table.decimal_point_columns |= {name}
    table.frame = pl.DataFrame(columns)
    drop_non_data_rows(table, header)
    for column in table.frame:
        if (is_uncalculated := column == _UNCALCULATED).any():
            hint = translate("Open and save the workbook in a spreadsheet program, which calculates it.")
            raise table.make_cell_error(
                column, is_uncalculated, translate("a formula with no stored result"), hint
            )
    return table


def _prepare_archive(data: bytes, source_name: str) -> io.BytesIO:
    """Check the size limits, and rewrite the worksheets that calamine would handle badly.

    It reads a formula without a result as an empty cell, so such cells get a marker. It also allocates all
    cells up to the last one, so one stray space can cost gigabytes. A sparse sheet loses its blank cells.
    """
    archive = zipfile.ZipFile(io.BytesIO(data))
    limits.check_size(source_name, sum(member.file_size for member in archive.infolist()), len(data))
    rewritten_sheets = {}
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        xml = original_xml = archive.read(name)
        if b"f>" in xml:
            xml = _UNCALCULATED_CELL_PATTERN.sub(
                rb'\1 t="str"><\2v>%b</\2v></\2c>' % _UNCALCULATED.encode(), xml
            )
        cells = [match.groups()] if (match := _DIMENSION_PATTERN.search(xml)) else []
        if _count_cells(cells) > _MAX_CELLS_PER_BYTE * len(xml):
            xml = _remove_blank_cells(xml, archive)
            cells = _CELL_PATTERN.findall(xml)
        if _count_cells(cells) > limits.MAX_SHEET_CELLS:
            raise InputError(
                translate(
                    "A sheet in {source_name} extends to cell {cell}; the limit is {cells}. Delete the "
                    "cells beyond the table.",
                    source_name=source_name,
                    cell=b"".join(cells[-1][:2]).decode(),
                    cells=format_plural(limits.MAX_SHEET_CELLS, "cell"),
                )
            )
        if xml != original_xml:
            rewritten_sheets[name] = xml
    if not rewritten_sheets:
        return io.BytesIO(data)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, rewritten_sheets.get(name) or archive.read(name))
    return io.BytesIO(buffer.getvalue())


def _remove_blank_cells(sheet_xml: bytes, archive: zipfile.ZipFile) -> bytes:
    name = "xl/sharedStrings.xml"
    items = ElementTree.fromstring(archive.read(name) if name in archive.namelist() else "<sst/>")
    is_blank_by_index = {b"%d" % i: not "".join(item.itertext()).strip() for i, item in enumerate(items)}

    def replace_blank_cell(cell: re.Match[bytes]) -> bytes:
        text = re.sub(rb"<[^>]*>", b"", cell[4]).strip()
        return b"" if not text or (b't="s"' in cell[3] and is_blank_by_index.get(text)) else cell[0]

    return _CELL_PATTERN.sub(replace_blank_cell, sheet_xml)


def _count_cells(cells: list[tuple[bytes, ...]]) -> int:
    """Return the size of the block from A1 that includes all ``cells``, such as ``(b"AB", b"12")``."""
    widths = (reduce(lambda total, code: 26 * total + code - ord("A") + 1, cell[0], 0) for cell in cells)
    return max(widths, default=0) * max((int(cell[1]) for cell in cells), default=0)


def _load_sheet(workbook: calamine.CalamineWorkbook, context: ReadContext) -> calamine.CalamineSheet:
    """Load the sheet that the option gives, or else the one longer and wider than all other tables."""
    names = workbook.sheet_names
    if (name := context.options.sheet) is not None:
        if name not in names:  # An exact name takes precedence over a number.
            name = {str(number): title for number, title in enumerate(names, start=1)}.get(str(name), name)
        return workbook.get_sheet_by_name(
            resolve_names([str(name)], names, mark_noun("sheet"))[0], load_merged_cells=True
        )
    sheets = [
        sheet
        for info in workbook.sheets_metadata
        if info.typ == calamine.SheetTypeEnum.WorkSheet and info.visible == calamine.SheetVisibleEnum.Visible
        if (sheet := workbook.get_sheet_by_name(info.name, load_merged_cells=True)).height
    ]
    if not sheets:
        raise InputError(
            translate(
                "{source_name} has no visible sheet that is not empty. Export it again.",
                source_name=context.source_name,
            )
        )
    largest, *other_sheets = sorted(sheets, key=lambda sheet: (sheet.width == 1, -sheet.height * sheet.width))
    other_tables = [sheet for sheet in other_sheets if sheet.height > 1 and sheet.width > 1]
    hint = translate("Choose one with {option}.", option=format_option_hint("sheet"))
    if any(sheet.height >= largest.height or sheet.width >= largest.width for sheet in other_tables):
        sheet_names = format_value_list(sheet.name for sheet in sheets)
        raise InputError(
            translate(
                "{source_name} has several sheets: {sheet_names}. {hint}",
                source_name=context.source_name,
                sheet_names=sheet_names,
                hint=hint,
            )
        )
    if other_names := format_value_list(sheet.name for sheet in other_sheets):
        context.notes.append(
            translate(
                "Read sheet {name!r}, not {other_names}. {hint}",
                name=largest.name,
                other_names=other_names,
                hint=hint,
            )
        )
    return largest


def _format_cell(value: object) -> str:
    """Format a cell's value as a CSV export would, but without rounding a float."""
    match value:
        case str():
            return value
        case bool():
            return "TRUE" if value else "FALSE"
        case float():
            return format_exact_number(value)
        case calamine.CellError():
            return value.value
        case dt.timedelta():
            sign = "-" if value.days < 0 else ""
            hours, remainder = divmod(abs(value), dt.timedelta(hours=1))
            return f"{sign}{hours}{str(remainder).removeprefix('0')}"
    return str(value)


def _fill_merged_cells(rows: list[list[str]], sheet: calamine.CalamineSheet, context: ReadContext) -> None:
    """Copy the value of each vertically merged cell, stored only in its first row, to its other rows."""
    filled_row_numbers = set()
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row_index in range(top + 1, min(bottom + 1, len(rows))):
            if left < len(rows[top]) and rows[top][left]:
                rows[row_index][left] = rows[top][left]
                filled_row_numbers.add(row_index + 1)
    if filled_row_numbers:
        locations = context.format_row_numbers(sorted(filled_row_numbers))
        context.notes.append(
            translate("Repeated the values of merged cells in {locations}.", locations=locations)
        )
