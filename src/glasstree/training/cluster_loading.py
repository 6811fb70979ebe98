"""Apply column roles to a Dask frame, or to a directory of Parquet files on a cluster."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import dask.dataframe as dd
import pandas as pd

from glasstree.cluster.client import connect_to_cluster
from glasstree.cluster.dataset import load_distributed_dataset
from glasstree.cluster.parquet import check_supported_types, open_parquet_directory, summarize_target
from glasstree.cluster.partitions import PartitionedFrame
from glasstree.errors import InputError
from glasstree.formatting import format_plural
from glasstree.table.adapters import check_dask_frame, is_dask_collection
from glasstree.table.column_format import ColumnFormat
from glasstree.table.encoding import convert_to_level
from glasstree.table.files import ReadOptions
from glasstree.table.schema import Column
from glasstree.table.target import Task
from glasstree.training.cluster_backend import ClusterBackend, check_cluster_support
from glasstree.training.config import TrainingConfig
from glasstree.training.loading import ColumnRoles, DataSource, build_column_formats
from glasstree.training.summaries import describe_inferred_task, format_target_summary
from glasstree.translation import translate

_NUMERIC_DTYPE_KINDS = "fiu"  # NumPy's codes for float, signed integer and unsigned integer.


@contextmanager
def open_cluster_backend(
    data: DataSource,
    roles: ColumnRoles,
    config: TrainingConfig,
    address: str | None,
    task: Task | None,
    read_options: ReadOptions,
    on_messages: Callable[..., None],
) -> Iterator[tuple[ClusterBackend, ColumnRoles]]:
    """Yield the labeled rows and the resolved ``roles``. ``address`` defaults to Dask's own scheduler."""
    check_cluster_support(config)
    with ExitStack() as stack:
        frame: dd.DataFrame = data
        if isinstance(data, str | os.PathLike):
            frame = stack.enter_context(open_parquet_directory(Path(data)))
        elif not is_dask_collection(data):
            raise InputError(
                translate("--cluster needs a directory of Parquet files or a Dask frame, not rows in memory.")
            )
        check_dask_frame(frame)
        if address is not None:
            stack.enter_context(connect_to_cluster(address, config.n_jobs))
        roles = roles.resolve_names(list(frame.columns))
        formats = build_column_formats(list(frame.columns), read_options)
        yield _load_frame(frame, roles, formats, task, config.seed, on_messages), roles


def _load_frame(
    frame: dd.DataFrame,
    roles: ColumnRoles,
    formats: dict[str, ColumnFormat],
    task: Task | None,
    seed: int,
    on_messages: Callable[..., None],
) -> ClusterBackend:
    input_names = roles.select_inputs(list(frame.columns))
    check_supported_types(frame[[*input_names, roles.target]])
    for name in roles.role_columns:  # The schema applies the codes of the inputs.
        if (column := Column(name, format=formats[name])).missing_texts:
            is_code = frame[name].map_partitions(_find_missing_codes, column, meta=(name, bool))
            frame = frame.assign(**{name: frame[name].mask(is_code)})
    target_summary = summarize_target(frame, roles.target)
    on_messages(
        translate(
            "Found {rows} in {partitions}.",
            rows=format_plural(target_summary.row_count, "row"),
            partitions=format_plural(frame.npartitions, "partition"),
        )
    )
    if target_summary.missing_count:
        on_messages(
            translate(
                "Left out {rows} without a target.", rows=format_plural(target_summary.missing_count, "row")
            )
        )
        frame = frame[frame[roles.target].notnull()]

    def get_series(name: str | None) -> dd.Series | None:
        return None if name is None else frame[name]

    partitioned_frame = PartitionedFrame(
        frame[input_names],
        frame[roles.target],
        sample_weight=get_series(roles.weights),
        groups=get_series(roles.group),
        times=get_series(roles.time),
    )
    categorical_names = [name for name in roles.categories if name in input_names]
    is_classification = (task or target_summary.task) == "classification"
    dataset = load_distributed_dataset(
        partitioned_frame,
        categorical_names,
        is_classification,
        seed,
        roles.select_orders(input_names),
        formats,
    )
    on_messages(format_target_summary(dataset.summary.target, dataset.summary.class_row_counts))
    if not task and frame[roles.target].dtype.kind in _NUMERIC_DTYPE_KINDS:
        on_messages(*describe_inferred_task(dataset.summary.target))
    return ClusterBackend(dataset)


def _find_missing_codes(values: pd.Series, column: Column) -> pd.Series:
    distinct_values = values.dropna().unique()
    return values.isin(
        [value for value in distinct_values if column.is_missing_code(convert_to_level(value))]
    )
