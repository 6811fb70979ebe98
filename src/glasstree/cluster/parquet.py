"""Open a directory of Parquet files as one Dask frame, and summarize its target column."""

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from glasstree.cluster.partitions import Partition, PartitionedFrame, reduce_results
from glasstree.errors import InputError, format_value_list
from glasstree.table.target import MAX_NUMERIC_CLASSES, Task, infer_task

PARTITION_BYTES = "64MiB"  # Files are split at row groups into partitions of about this uncompressed size.

# A file with one of these extensions must be valid Parquet. Any other file is read only if it is.
_PARQUET_EXTENSIONS = (".parquet", ".parq", ".pq")
# The names under which pandas and Dask store an unnamed index.
_INDEX_COLUMN_PATTERN = r"__index_level_\d+__|__null_dask_index__"
_MAX_DISTINCT_VALUES = MAX_NUMERIC_CLASSES + 1  # Enough to tell classification from regression.


class TargetSummary(NamedTuple):
    row_count: int
    missing_count: int
    distinct_values: list[Hashable]  # At most _MAX_DISTINCT_VALUES.

    @property
    def task(self) -> Task:
        return infer_task(list(self.distinct_values), self.row_count - self.missing_count)


@contextmanager
def open_parquet_directory(path: Path) -> Iterator[dd.DataFrame]:
    """Yield a lazy frame of all Parquet files under ``path``, which may also be a single file.

    Rows are read only when the frame is computed, so read errors inside the ``with`` block are also
    converted to ``InputError``.
    """
    if not path.exists():
        raise InputError(f"There is no directory or file {path}. Check the path.")
    try:
        columns_by_file = _read_column_names(path)
        # Dask would skip a file that has another extension, or that a stale _metadata file does not list.
        other_file_suffixes = [
            f"/{Path(file).name}" for file in columns_by_file if not file.endswith(_PARQUET_EXTENSIONS)
        ]
        frame = dd.read_parquet(
            str(path.resolve()),
            index=False,
            split_row_groups="adaptive",
            blocksize=PARTITION_BYTES,
            parquet_file_extension=(*_PARQUET_EXTENSIONS, *other_file_suffixes),
            ignore_metadata_file=True,
            arrow_to_pandas={"types_mapper": _map_arrow_type},
        )
    except (OSError, ValueError, pa.ArrowException) as error:
        raise _make_read_error(path, error) from error
    if not len(frame.columns):
        raise InputError(f"{path} contains no Parquet file. Check the path.")
    _check_same_columns(columns_by_file)
    try:
        yield frame[_drop_index_columns(frame.columns)]
    except (OSError, pa.ArrowException) as error:
        raise _make_read_error(path, error) from error


def check_supported_types(frame: dd.DataFrame) -> None:
    """Raise ``InputError`` if a frame from ``open_parquet_directory`` has a nested or binary column."""
    for name, dtype in frame.dtypes.items():
        if isinstance(dtype, pd.ArrowDtype) and _is_unsupported_type(dtype.pyarrow_dtype):
            raise InputError(
                f"Column {name!r} has the type {dtype.pyarrow_dtype}, which a tree cannot split on. "
                "Exclude it with --ignore."
            )


def summarize_target(frame: dd.DataFrame, target: str) -> TargetSummary:
    """Scan the column named ``target``. Raise ``InputError`` if all of its values are missing."""
    partition_summaries = PartitionedFrame(frame[[target]], frame[target]).map_partitions(
        _summarize_partition
    )
    summary = reduce_results(partition_summaries, _merge_summaries)
    if summary is None or summary.missing_count == summary.row_count:
        raise InputError(f"No row has a value in the target {target!r}. Check that it is the right column.")
    return summary


def _read_column_names(path: Path) -> dict[str, set[str]]:
    """Return the column names of each valid Parquet file under ``path``, keyed by the file's path."""
    fragments = pyarrow.dataset.dataset(path, format="parquet", exclude_invalid_files=True).get_fragments()
    return {fragment.path: set(_drop_index_columns(fragment.physical_schema.names)) for fragment in fragments}


def _is_unsupported_type(arrow_type: pa.DataType) -> bool:
    type_checks = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
    return any(is_type(arrow_type) for is_type in type_checks)


def _map_arrow_type(arrow_type: pa.DataType) -> pd.api.extensions.ExtensionDtype | None:
    """Keep the Arrow type of an unsupported column, so that ``check_supported_types`` can detect it.

    64-bit integers become nullable. With a null, pandas would otherwise round them to float64.
    """
    if arrow_type in (pa.int64(), pa.uint64()):
        return pd.Int64Dtype() if arrow_type == pa.int64() else pd.UInt64Dtype()
    return pd.ArrowDtype(arrow_type) if _is_unsupported_type(arrow_type) else None


def _drop_index_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if not re.fullmatch(_INDEX_COLUMN_PATTERN, name)]


def _check_same_columns(columns_by_file: dict[str, set[str]]) -> None:
    """Dask takes the schema from the first file, so it would silently drop a column that only others have."""
    all_columns = set().union(*columns_by_file.values())
    for file, columns in columns_by_file.items():
        if missing_columns := sorted(all_columns - columns):
            raise InputError(
                f"{file} is missing {format_value_list(missing_columns)}, which other files have. "
                "Give every file the same columns."
            )


def _make_read_error(path: Path, error: Exception) -> InputError:
    cause = str(error).partition("\n")[0].rstrip(".")
    return InputError(
        f"Cannot read {path} as Parquet: {cause}. A cluster needs Parquet files that have the same columns, "
        "at a path that every worker can read."
    )


def _summarize_partition(partition: Partition) -> TargetSummary:
    known_values = partition.y.dropna()
    return TargetSummary(
        row_count=len(partition.y),
        missing_count=len(partition.y) - len(known_values),
        distinct_values=known_values.drop_duplicates().head(_MAX_DISTINCT_VALUES).tolist(),
    )


def _merge_summaries(*summaries: TargetSummary) -> TargetSummary:
    distinct_values = dict.fromkeys(value for summary in summaries for value in summary.distinct_values)
    return TargetSummary(
        row_count=sum(summary.row_count for summary in summaries),
        missing_count=sum(summary.missing_count for summary in summaries),
        distinct_values=list(distinct_values)[:_MAX_DISTINCT_VALUES],
    )
