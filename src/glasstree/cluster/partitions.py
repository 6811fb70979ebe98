"""Map a function over the partitions of a Dask frame and its aligned series, and reduce the results.

An ``InputError`` in a task is returned as the task's result and raised again on the client. If the task
raised it, the worker would log a traceback for what is only invalid input.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import dask
import dask.dataframe as dd
import pandas as pd
from dask.delayed import Delayed

from glasstree.array_types import IntArray
from glasstree.errors import InputError
from glasstree.formatting import format_plural
from glasstree.table.adapters import check_dask_frame

MERGE_FAN_IN = 8  # The maximum number of results that one task, or the client, merges.


class Partition(NamedTuple):
    """One partition of a ``PartitionedFrame``, in memory."""

    partition_index: int
    X: pd.DataFrame
    y: pd.Series
    sample_weight: pd.Series | None = None
    groups: pd.Series | None = None
    times: pd.Series | None = None

    def take(self, row_indices: IntArray) -> Partition:
        def take_rows(series: pd.Series | None) -> pd.Series | None:
            return None if series is None else series.iloc[row_indices]

        return Partition(
            partition_index=self.partition_index,
            X=self.X.iloc[row_indices],
            y=self.y.iloc[row_indices],
            sample_weight=take_rows(self.sample_weight),
            groups=take_rows(self.groups),
            times=take_rows(self.times),
        )


class PartitionedFrame:
    """A Dask frame of input columns, with the target and optional series that share its partitions."""

    def __init__(
        self,
        X: dd.DataFrame,
        y: dd.Series,
        sample_weight: dd.Series | None = None,
        groups: dd.Series | None = None,
        times: dd.Series | None = None,
    ) -> None:
        check_dask_frame(X)
        if groups is not None and times is not None:
            raise InputError("Rows are held out by groups or by times, not both. Pass only one of them.")
        optional_series = {"sample_weight": sample_weight, "groups": groups, "times": times}
        self.X = X
        self.series_by_name = {"y": y} | {
            name: series for name, series in optional_series.items() if series is not None
        }
        for name, series in self.series_by_name.items():
            if not isinstance(series, dd.Series) or series.npartitions != X.npartitions:
                raise InputError(
                    f"X is a Dask frame of {format_plural(X.npartitions, 'partition')}, so {name} must be a "
                    "Dask series with the same partitions. Take both from one frame."
                )

    def map_partitions(
        self, function: Callable[[Partition], object], columns: Sequence[Hashable] | None = None
    ) -> list[Delayed]:
        """Return the lazy result of ``function`` for each partition.

        If ``columns`` is not None, only those columns of ``X`` are read.
        """
        X = self.X if columns is None else self.X[list(columns)]
        # Dask would fuse partitions when few columns are read, but a row is identified by its partition.
        with dask.config.set({"optimization.tune.active": False}):
            results = dd.map_partitions(
                _PartitionTask(function, series_names=tuple(self.series_by_name)),
                X,
                *self.series_by_name.values(),
                meta=(None, object),
                enforce_metadata=False,
                transform_divisions=False,
                align_dataframes=False,
            )
            return list(results.to_delayed())


@dataclass(frozen=True)
class _PartitionTask:
    """Adapts ``function`` to the arguments that ``dd.map_partitions`` passes."""

    function: Callable[[Partition], object]
    series_names: tuple[str, ...]

    def __call__(
        self, X: pd.DataFrame, *aligned_series: pd.Series, partition_info: Mapping[str, int]
    ) -> object:
        partition_index = partition_info["number"]
        series_by_name = dict(zip(self.series_names, aligned_series, strict=True))
        try:
            for name, series in series_by_name.items():
                if not series.index.equals(X.index):
                    raise InputError(f"X and {name} have different indexes. Take both from one frame.")
            return self.function(Partition(partition_index, X, **series_by_name))
        except InputError as error:
            return InputError(f"In partition {partition_index}: {error}")


def compute_results(results: Sequence[Delayed]) -> list[Any]:
    """Compute ``results``, and raise the first of them that is an ``InputError``."""
    return [_raise_if_error(result) for result in dask.compute(*results, optimize_graph=False)]


def reduce_results[Result](results: Sequence[Delayed], merge: Callable[..., Result]) -> Result | None:
    """Reduce ``results`` in order with ``merge``, ``MERGE_FAN_IN`` at a time and on the workers.

    A result of None means an empty partition, and is not passed to ``merge``. Returns None if all are None.
    """
    merge_lazily = dask.delayed(_merge_results)
    while len(results) > MERGE_FAN_IN:
        results = [merge_lazily(merge, *batch) for batch in batched(results, MERGE_FAN_IN, strict=False)]
    return _raise_if_error(_merge_results(merge, *compute_results(results)))


def _merge_results[Result](
    merge: Callable[..., Result], *results: Result | InputError | None
) -> Result | InputError | None:
    try:
        values = [_raise_if_error(result) for result in results if result is not None]
        return merge(*values) if values else None
    except InputError as error:
        return error


def _raise_if_error[Result](result: Result | InputError) -> Result:
    if isinstance(result, InputError):
        raise result
    return result
