"""The reader's entry points, and detection of the file format."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from glasstree.errors import InputError
from glasstree.parallel import prefetch_items
from glasstree.table.column_format import ColumnFormat
from glasstree.table.files.arff_format import read_arff
from glasstree.table.files.csv_blocks import CsvBlock
from glasstree.table.files.csv_dtypes import NumericColumnFilter
from glasstree.table.files.csv_format import read_csv, read_csv_batches
from glasstree.table.files.normalization import compute_name_key, resolve_names
from glasstree.table.files.options import ReadOptions, format_option_hint
from glasstree.table.files.parquet_format import read_parquet
from glasstree.table.files.raw_table import RawTable, ReadContext
from glasstree.table.files.source import (
    can_parse_directly,
    is_seekable,
    map_file,
    read_all_chunks,
    read_chunks,
    report_decoding_errors,
    transcode_to_utf8,
)
from glasstree.table.files.statistical_format import STATISTICAL_SIGNATURE_PATTERN, read_statistical_file
from glasstree.table.files.type_inference import convert_columns
from glasstree.table.fork_safety import check_polars_usable
from glasstree.table.schema import Column, Schema
from glasstree.translation import translate

BATCH_BYTES = 16 << 20

# A CSV header may also start with PAR1, but has no NUL byte.
_PARQUET_START_PATTERN = re.compile(rb"PAR1.{0,1000}\0", re.DOTALL)
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # ZIP (xlsx) and OLE2 (xls, encrypted xlsx).
_ARFF_START_PATTERN = re.compile(rb"(?:\s++|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)


class ReadingWarning(UserWarning):
    """A file was read, but something in it was skipped, merged or interpreted."""


@dataclass(frozen=True)
class TableFile:
    """A typed frame read from a file, with the reader's warnings and the location of each row.

    Attributes
    ----------
    notes : tuple of str
        The warnings: what was skipped, merged or interpreted.
    row_numbers : polars.Series
        For each row of ``frame``, its line in a text file or its row in a sheet or Parquet file, from 1.
    formats : dict of ColumnFormat
        How each converted column was interpreted, by its name in ``frame``.
    weight_column : str or None
        The column of ``frame`` that holds the row weights which the file declares.
    """

    frame: pl.DataFrame
    notes: tuple[str, ...]
    row_numbers: pl.Series
    formats: dict[str, ColumnFormat]
    weight_column: str | None
    _context: ReadContext = field(repr=False)

    @property
    def redacted_notes(self) -> tuple[str, ...]:
        """``notes`` without the cells that they quote, for a page that may be shared."""
        return tuple(self._context.redacted_notes.get(note, note) for note in self.notes)

    def place(self, row: int) -> str:
        """Return the location in the file of the frame's row at index ``row``: ``line 7 of loans.csv``."""
        return self._context.format_location(self.row_numbers[int(row)])

    def format_rows(self, row_indices: Sequence[int]) -> str:
        """Return the locations in the file of several rows of the frame: ``lines 7, 9``."""
        return self._context.format_row_numbers(self.row_numbers.gather(list(row_indices)))

    def resolve_column_name(self, name: str) -> str:
        """Return the column name that matches ``name`` regardless of spaces and case, or raise InputError."""
        return resolve_names([name], self.frame.columns, "column")[0]

    def check_column_values(self, column: pl.Series, is_valid: pl.Series, hint: str) -> None:
        """Raise an InputError that ends in ``hint`` for the first row where ``is_valid`` is false or null."""
        if (is_invalid := ~is_valid.fill_null(False)).any():
            raise RawTable(self._context, self.frame, self.row_numbers).make_cell_error(
                column, is_invalid, "", hint
            )


def read_table(
    path: str | os.PathLike[str],
    *,
    schema: Schema | None = None,
    known: Sequence[Column] = (),
    **options: Any,
) -> pl.DataFrame:
    """Read a CSV, Parquet, xlsx, ARFF, SAS, SPSS or Stata file, optionally gzipped, into a Polars frame.

    ``options`` are the fields of ``ReadOptions``, and the other parameters are as in ``read_file``.
    Everything that was skipped, merged or interpreted is reported in a single ``ReadingWarning``.
    """
    read_options = ReadOptions(**options)
    file = read_file(path, read_options, schema=schema, known=known)
    if file.notes:
        warnings.warn(
            "\n".join([translate("In reading {path}:", path=path), *file.notes]), ReadingWarning, stacklevel=2
        )
    # A String column of digits would be inferred as numbers again when the frame is used for training.
    declared = [file.frame[file.resolve_column_name(name)] for name in read_options.categories]
    return file.frame.with_columns(
        column.cast(pl.Categorical)
        for column in declared
        if column.dtype == pl.String and column.str.contains("[0-9]").any()
    )


def read_file(
    path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    schema: Schema | None = None,
    known: Sequence[Column] = (),
    unparsed_columns: Sequence[str] = (),
) -> TableFile:
    """Read a file like ``read_table``, and return the warnings and row locations with the frame.

    Parameters
    ----------
    path : str or path-like
        A file or a pipe. Its content determines the format.
    schema : Schema, optional
        A model's schema. Its required inputs are read under their columns' contracts: the missing-value
        codes and spellings of training apply, and its other conventions decide the values that this file
        leaves ambiguous. No type is inferred, so other columns stay as written.
    known : sequence of Column
        Further columns to require and read in that way, such as the target with the model's class labels.
    unparsed_columns : sequence of str
        Columns to leave as written, so that invalid values in them are not errors.

    Raises
    ------
    InputError
        If the file is unreadable, ambiguous or over a size limit, has no rows, or lacks a required column.
    """
    required_columns = [*(schema.required_inputs if schema else ()), *known]
    request = _ColumnRequest(required_columns, schema is None, unparsed_columns)
    [file] = _read_table_files(Path(path), options or ReadOptions(), request, in_batches=False)
    return file


def read_batches(
    path: str | os.PathLike[str], schema: Schema, options: ReadOptions | None = None
) -> Iterator[TableFile]:
    """Read a file for a model's ``schema`` in batches, so that a CSV or Parquet file may exceed memory.

    Each batch has only the warnings that earlier batches have not reported.
    """
    request = _ColumnRequest(schema.required_inputs, infer_types=False)
    return _read_table_files(Path(path), options or ReadOptions(), request, in_batches=True)


def convert_text_column(
    column: pl.Series,
    expected_column: Column | None = None,
    options: ReadOptions | None = None,
) -> TableFile:
    """Convert a String ``column`` as if it were the only column of a file, and return it as such a file.

    Its kind is inferred unless ``expected_column`` is given.
    """
    column = column.alias(expected_column.name) if expected_column else column
    context = ReadContext(translate("the data (counted from 0)"), options or ReadOptions(), row_noun="row")
    table = RawTable(context, column.to_frame(), pl.int_range(len(column), eager=True))
    return _convert_columns(table, _ColumnRequest([expected_column] if expected_column else []))


def convert_to_records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as dicts. A Float32 value becomes its shortest decimal: 0.3, not 0.30000001."""
    return frame.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64)).to_dicts()


class _ColumnRequest(NamedTuple):
    """The columns that a caller requires. With ``infer_types``, the others are converted too."""

    required_columns: Sequence[Column]
    infer_types: bool = True
    unparsed_columns: Sequence[str] = ()


def _read_table_files(
    path: Path, options: ReadOptions, request: _ColumnRequest, *, in_batches: bool
) -> Iterator[TableFile]:
    check_polars_usable()
    kind_by_key = {
        compute_name_key(name): "category" for name in (*options.categories, *request.unparsed_columns)
    }
    kind_by_key |= {compute_name_key(column.name): column.kind for column in request.required_columns}

    def can_parse_as_number(name: str) -> bool:
        return kind_by_key.get(compute_name_key(name), "number" if request.infer_types else None) == "number"

    formats = [options.build_column_format(), *(column.format for column in request.required_columns)]
    has_missing_codes = bool(options.column_missing) or any(
        column_format.missing_codes or column_format.missing_tokens is not None for column_format in formats
    )
    context = ReadContext(path.name, options, has_missing_codes=has_missing_codes)
    has_rows = False
    for table in _parse_file(path, context, can_parse_as_number, in_batches):
        if not table.frame.is_empty():
            has_rows = True
            yield _convert_columns(table, request)
            context.notes.clear()
    if not has_rows:
        raise InputError(
            translate(
                "{source_name} has no rows of data. Export it again, or check the read options.",
                source_name=context.source_name,
            )
        )


def _parse_file(
    path: Path, context: ReadContext, can_parse_as_number: NumericColumnFilter, in_batches: bool
) -> Iterator[RawTable]:
    """Parse the file according to its content, because exported files often have the wrong extension."""
    first_chunk, chunks = _peek_first_chunk(read_chunks(path, BATCH_BYTES if in_batches else None))
    if _PARQUET_START_PATTERN.match(first_chunk):
        is_streamed = in_batches and is_seekable(path)
        yield from read_parquet(path if is_streamed else read_all_chunks(chunks, path), context, BATCH_BYTES)
    elif signature := STATISTICAL_SIGNATURE_PATTERN.match(first_chunk):
        yield read_statistical_file(read_all_chunks(chunks, path), str(signature.lastgroup), path, context)
    elif first_chunk.startswith(_WORKBOOK_SIGNATURES):
        from glasstree.table.files.excel_format import read_workbook

        yield read_workbook(read_all_chunks(chunks, path), context)
    else:
        with report_decoding_errors(path.name, context.options.encoding):
            yield from _parse_text_file(path, chunks, context, can_parse_as_number, in_batches)


def _parse_text_file(
    path: Path,
    chunks: Iterator[bytes],
    context: ReadContext,
    can_parse_as_number: NumericColumnFilter,
    in_batches: bool,
) -> Iterator[RawTable]:
    encoding = context.options.encoding
    raw_chunk, chunks = _peek_first_chunk(chunks)
    first_chunk, chunks = _peek_first_chunk(transcode_to_utf8(chunks, encoding))
    is_direct = can_parse_directly(path, encoding, raw_chunk, first_chunk)
    if _ARFF_START_PATTERN.match(first_chunk):
        yield read_arff(read_all_chunks(chunks, path), context)
    elif in_batches:
        if is_direct and first_chunk.endswith(b"\n"):  # Otherwise it may have been cut within a character.
            chunks = read_chunks(path, BATCH_BYTES)
        with prefetch_items(chunks) if path.is_file() else nullcontext(chunks) as chunks:
            yield from read_csv_batches(chunks, context, can_parse_as_number)
    elif is_direct and (mapped_data := map_file(path)):
        yield read_csv(CsvBlock(mapped_data, path=path.resolve()), context, can_parse_as_number)
    else:
        yield read_csv(CsvBlock(read_all_chunks(chunks, path)), context, can_parse_as_number)


def _peek_first_chunk(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return the first chunk, and an iterator over all chunks including it."""
    first_chunk = next(chunks, b"")
    return first_chunk, chain([first_chunk], chunks)


def _convert_columns(table: RawTable, request: _ColumnRequest) -> TableFile:
    context = table.context
    expected_columns = _match_expected_columns(request.required_columns, table)
    unparsed_names = table.resolve_names(request.unparsed_columns)
    for name, codes in table.options.get_missing_codes().items():
        context.add_missing_codes(table.resolve_names([name])[0], codes)
    # All formats are set before any column is converted, because a column's conversion consults the others.
    for name, expected_column in expected_columns.items():
        context.set_training_format(name, expected_column.format)
    inferred_names = set(table.frame.columns).difference(unparsed_names) if request.infer_types else ()
    requested_columns = dict.fromkeys(inferred_names) | expected_columns
    converted_columns = convert_columns(table, requested_columns)
    columns = []
    formats = {}
    for name in table.frame.columns:
        column = converted_columns[name] if name in converted_columns else table.frame[name]
        new_name = expected_columns[name].name if name in expected_columns else name
        columns.append(column if new_name == name else column.alias(new_name))
        if name in requested_columns:
            formats[new_name] = context.get_format(name)
    notes = tuple(context.notes)
    return TableFile(pl.DataFrame(columns), notes, table.row_numbers, formats, table.weight_column, context)


def _match_expected_columns(required_columns: Sequence[Column], table: RawTable) -> dict[str, Column]:
    """Return ``required_columns`` and the columns that the options declare, by their names in the file."""
    columns = {name: Column(name, "number") for name in table.resolve_names(table.options.numbers)}
    for name in table.resolve_names(table.options.categories):
        if not columns.setdefault(name, Column(name, "category")).is_categorical:
            hints = translate(
                "{first_option} and {second_option}",
                first_option=format_option_hint("numbers"),
                second_option=format_option_hint("categories"),
            )
            raise InputError(
                translate(
                    "Column {name!r} is in both {hints}. Remove it from one of them.", name=name, hints=hints
                )
            )
    matches: dict[str, Column] = {}
    header_names = table.resolve_names([column.name for column in required_columns])
    for name, column in zip(header_names, required_columns, strict=True):
        if matches.setdefault(name, column).name != column.name:
            raise InputError(
                translate(
                    "{source_name} has one column, {name!r}, for both {first_name!r} and "
                    "{second_name!r}. Supply both columns, with their exact names.",
                    source_name=table.context.source_name,
                    name=name,
                    first_name=matches[name].name,
                    second_name=column.name,
                )
            )
    return columns | matches
