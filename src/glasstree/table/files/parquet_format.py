"""Parsing of Parquet files, which declare their column types."""

import io
import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from glasstree.errors import InputError, format_value_list
from glasstree.table.files import limits
from glasstree.table.files.raw_table import RawTable, ReadContext

_ESTIMATED_BYTES_PER_CELL = 8
_INDEX_NAME_PATTERN = re.compile(r"__index_level_\d+__|__null_dask_index__")
_POLARS_METADATA_PREFIX = b"_PL_"
_CLIPPED_TIMESTAMP = 2**63 - 1
# By pandas dtype: the day since 1970 on which period 0 starts, and a period's length in a Polars unit.
_PERIOD_STEPS = {
    "period[Y-DEC]": (0, 1, "y"),
    "period[Q-DEC]": (0, 3, "mo"),
    "period[M]": (0, 1, "mo"),
    "period[W-SUN]": (-10, 7, "d"),
    "period[D]": (0, 1, "d"),
    "period[h]": (0, 1, "h"),
    "period[min]": (0, 1, "m"),
    "period[s]": (0, 1, "s"),
}


def read_parquet(source: bytes | Path, context: ReadContext, batch_bytes: int) -> Iterator[RawTable]:
    """Yield a file's content as one table, or the file at a path in batches of about ``batch_bytes``."""
    try:
        lazy_frame = _scan_parquet(source, context)
        row_count = 1 + batch_bytes // (_ESTIMATED_BYTES_PER_CELL * max(len(lazy_frame.collect_schema()), 1))
        is_streamed = isinstance(source, Path)
        first_row_number = 1
        for frame in (
            lazy_frame.collect_batches(chunk_size=row_count) if is_streamed else [lazy_frame.collect()]
        ):
            yield RawTable.from_typed_frame(frame, context, first_row_number)
            first_row_number += frame.height
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot read {context.source_name} as Parquet: {reason}. Export it again."
        ) from error


def _scan_parquet(source: bytes | Path, context: ReadContext) -> pl.LazyFrame:
    """Return the file without an unnamed index, and with the categorical types that its writer declared."""
    source = source.resolve() if isinstance(source, Path) else source
    lazy_frame = pl.scan_parquet(source, glob=False, hive_partitioning=False)
    schema = lazy_frame.collect_schema()
    limits.check_column_names(context.source_name, schema)
    row_count = lazy_frame.select(pl.len()).collect().item()
    limits.check_shape(context.source_name, row_count if isinstance(source, bytes) else 1, len(schema))
    # Polars reads an INT96 time as nanoseconds, and clips it outside the years 1677 to 2262.
    max_times = lazy_frame.select(pl.selectors.datetime("ns", time_zone=None).to_physical().max()).collect()
    if clipped := {column.name: pl.Datetime("us") for column in max_times if _CLIPPED_TIMESTAMP in column}:
        lazy_frame = pl.scan_parquet(
            source, glob=False, hive_partitioning=False, schema={**schema, **clipped}
        )

    enum_columns = []
    for name, (levels, is_ordered) in (_read_declared_levels(source, schema) if row_count else {}).items():
        column = pl.nth(schema.names().index(name))
        values = lazy_frame.select(column.drop_nulls().unique().sort().cast(pl.String)).collect().to_series()
        if not levels or set(levels).issuperset(values):  # A later row group may add other values.
            enum_columns.append(column.cast(pl.String).cast(pl.Enum(levels or values)))
            context.update_format(name, is_ordered=is_ordered)
    if index_names := list(filter(_INDEX_NAME_PATTERN.fullmatch, schema)):
        context.notes.append(
            f"Skipped {format_value_list(index_names)}, the index of a pandas or Dask frame."
        )
    return lazy_frame.with_columns(*enum_columns, *_convert_periods(source, schema)).drop(index_names)


def _convert_periods(source: bytes | Path, schema: pl.Schema) -> list[pl.Expr]:
    """Return the start time of each pandas period column, which the file stores as a count of periods."""
    expressions = []
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        for entry in json.loads(pl.read_parquet_metadata(source)["pandas"])["columns"]:
            if entry["numpy_type"] in _PERIOD_STEPS:
                start_day, step, unit = _PERIOD_STEPS[entry["numpy_type"]]
                name = entry["name"]
                offsets = pl.format("{}" + unit, pl.nth(schema.names().index(name)).to_physical() * step)
                origin = pl.lit(start_day, pl.Date).cast(pl.Datetime("us"))
                expressions.append(origin.dt.offset_by(offsets).alias(name))
    return expressions


def _read_declared_levels(source: bytes | Path, schema: pl.Schema) -> dict[str, tuple[list[str], bool]]:
    """Return each categorical column's levels, which are empty if unknown, and whether they are ordered."""
    metadata = pl.read_parquet_metadata(source)
    declarations: dict[str, tuple[list[str], bool]] = {}
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        for entry in json.loads(metadata["pandas"])["columns"]:  # pandas stores integer categoricals plainly.
            if entry["pandas_type"] == "categorical" and schema[entry["name"]].is_integer():
                declarations[entry["name"]] = ([], bool(entry["metadata"]["ordered"]))
    names = [name for name, dtype in schema.items() if dtype == pl.Categorical]
    # Polars writes its dictionaries in order of appearance, which carries no meaning.
    arrow_schema = b64decode(metadata.get("ARROW:schema", ""))
    if names and _POLARS_METADATA_PREFIX not in arrow_schema:
        from arro3.core import dictionary_dictionary
        from arro3.io import read_parquet as read_arrow_batches
        from nanoarrow import ArrayStream

        # Polars discards both a dictionary's ordered flag and its order.
        fields = ArrayStream.from_readable(arrow_schema).schema.fields
        ordered_names = {field.name for field in fields if field.dictionary_ordered}
        with suppress(Exception):  # arro3 raises no more specific type. The levels are then sorted.
            file = io.BytesIO(source) if isinstance(source, bytes) else source
            first_batch = read_arrow_batches(file, batch_size=1).read_next_batch()
            for name in names:
                levels = dictionary_dictionary(first_batch.column(name)).to_pylist()
                declarations[name] = (list(dict.fromkeys(levels)), name in ordered_names)
    return declarations
