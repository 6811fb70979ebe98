"""Parsing of SAS, SPSS and Stata files with pyreadstat, including value labels and declared missing codes."""

import codecs
import io
import re
from collections import Counter
from pathlib import Path
from typing import Any

import polars as pl

from glasstree.errors import InputError
from glasstree.table.files.missing_values import set_null
from glasstree.table.files.options import format_column_missing_hint, format_option_hint
from glasstree.table.files.raw_table import RawTable, ReadContext

# Each group is named after the pyreadstat function that reads the format.
STATISTICAL_SIGNATURE_PATTERN = re.compile(
    rb"(?P<sas7bdat>\x00{12}\xc2\xea\x81\x60)|(?P<xport>HEADER RECORD\*{7}LIB)|(?P<sav>\$FL[23]@\(#\))"
    rb"|(?P<dta><stata_dta>|[\x68-\x73][\x01\x02]\x01\x00)|(?P<por>.{456,470}SPSSPORT)",
    re.DOTALL,
)
# The other formats and versions declare their encoding.
_UNDECLARED_ENCODING_PATTERN = re.compile(rb"HEADER|[\x68-\x73]|<stata_dta><header><release>117")


def read_statistical_file(data: bytes, format_name: str, path: Path, context: ReadContext) -> RawTable:
    """Parse ``data``. A SAS file takes its value labels from a catalog in the directory of ``path``."""
    import pyreadstat

    read_format = getattr(pyreadstat, f"read_{format_name}")
    arguments: dict[str, Any] = {"user_missing": True} if format_name == "sav" else {}
    catalog_paths = [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]
    try:
        if context.options.encoding != "utf-8" and _UNDECLARED_ENCODING_PATTERN.match(data):
            arguments["encoding"] = codecs.lookup(context.options.encoding).name
        frame, metadata = read_format(io.BytesIO(data), output_format="polars", **arguments)
        # pyreadstat converts a date column but not its missing codes, so it has to apply those itself.
        if date_names := [name for name in metadata.missing_ranges if frame[name].dtype.is_temporal()]:
            frame = frame.with_columns(
                read_format(io.BytesIO(data), output_format="polars", usecols=date_names)[0]
            )
        if format_name in ("sas7bdat", "xport") and (paths := list(filter(Path.is_file, catalog_paths))):
            catalog = pyreadstat.read_sas7bcat(paths[0], output_format="dict")[1].value_labels
            labels_by_format = {_get_format_name(key): labels for key, labels in catalog.items()}
            for name, sas_format in metadata.original_variable_types.items():
                metadata.variable_value_labels[name] = labels_by_format.get(_get_format_name(sas_format), {})
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, LookupError) as error:
        hint = f"Export it again or, for an old file, set {format_option_hint('encoding')}."
        raise InputError(f"Cannot read {path.name} as a {format_name} file: {error}. {hint}") from error
    table = RawTable.from_typed_frame(frame, context)
    table.frame = pl.DataFrame(_apply_metadata(column, metadata, table) for column in frame)
    return table


def has_categorical_labels(codes: pl.Series, table: RawTable) -> bool:
    """Return whether ``codes`` stand for categories. Warns about numbers of which only some have labels."""
    if not (label_by_code := table.value_labels.get(codes.name)):
        return False
    used_codes = set(codes.drop_nulls().unique())
    is_ordinal = table.context.get_format(codes.name).is_ordered
    if is_ordinal or codes.dtype == pl.String or used_codes <= label_by_code.keys():
        return True
    if (code := max(used_codes & label_by_code.keys(), default=None)) is not None:
        hint = f"If it means a missing value, use {format_column_missing_hint(codes.name, code)}."
        table.add_warning(codes.name, "kind", f"read {code} ({label_by_code[code]!r}) as a number. {hint}")
    return False


def apply_value_labels(codes: pl.Series, table: RawTable) -> pl.Series:
    """Convert ``codes`` to an Enum of their labels, in order of code. A code without a label stays itself."""
    used_codes = codes.drop_nulls().unique()
    labels = {code: str(code) for code in used_codes} | table.value_labels[codes.name]
    counts = Counter(labels.values())
    levels = {code: f"{text} ({code})" if counts[text] > 1 else text for code, text in sorted(labels.items())}
    table.context.update_format(codes.name, level_by_spelling={str(code): levels[code] for code in levels})
    strings = codes.replace_strict(used_codes, [levels[code] for code in used_codes], return_dtype=pl.String)
    return strings.cast(pl.Enum(levels.values()))


def _apply_metadata(column: pl.Series, metadata: Any, table: RawTable) -> pl.Series:
    """Record the column's labels and missing codes, and restore the type that pyreadstat read as Float64."""
    name = column.name
    if column.dtype == pl.String:
        column = set_null(column, column == "")
    elif column.dtype == pl.Float64:
        if (integers := column.cast(pl.Int64, strict=False)).eq_missing(column).all():
            column = integers
        elif metadata.readstat_variable_types[name] == "float":
            column = column.cast(pl.Float32)
    labels = {
        _normalize_code(code): label
        for code, label in metadata.variable_value_labels.get(name, {}).items()
        if isinstance(code, str) == (column.dtype == pl.String) and code == code  # Neither .a nor NaN.
    }
    for bounds in [] if column.dtype.is_temporal() else metadata.missing_ranges.get(name, []):
        # A range is recorded as its bounds, and the values and labeled codes within it.
        values = {*bounds.values(), *labels, *column.drop_nulls().unique()}
        codes = sorted(value for value in values if bounds["lo"] <= value <= bounds["hi"])
        table.context.add_missing_codes(name, (str(_normalize_code(code)) for code in codes))
        labels = {code: label for code, label in labels.items() if code not in codes}
    table.value_labels[name] = labels
    if labels and metadata.variable_measure[name] == "ordinal":
        table.context.update_format(name, is_ordered=True)
    return column


def _get_format_name(sas_format: str | None) -> str:
    """Return a SAS format without its width: SEX for ``sex8.``."""
    return (sas_format or "").upper().rstrip("0123456789.")


def _normalize_code(code: Any) -> Any:
    return int(code) if isinstance(code, float) and code.is_integer() else code
