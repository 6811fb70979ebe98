"""Choose bin edges. A value belongs to the first bin whose edge is at or above it."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray, as_readonly_array
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.kernels.array_ops import MAX_FLOAT
from glasstree.kernels.binning import BUCKET_BLOCK_SIZE, assign_bins
from glasstree.learn.kmeans import find_kmeans_starts, sample_for_kmeans
from glasstree.learn.sampling import compute_sample_indices
from glasstree.learn.thresholds import compute_rounded_midpoints
from glasstree.parallel import ThreadPool
from glasstree.parameter_checks import make_parameter_error
from glasstree.table.float32 import compute_float32_bounds, widen_float32
from glasstree.table.table import Table

# None, "quantile", "kmeans", or the edges by column name.
type Binning = str | Mapping[str, Sequence[float] | FloatArray] | None

DEFAULT_BIN_COUNT = 255
MAX_BINS = 2**16
SAMPLE_ROWS_PER_BIN = 8
MAX_BUCKETS = 2**13


def find_bin_edges(
    table: Table, weights: FloatArray | None, binning: Binning, bin_count: int, thread_pool: ThreadPool
) -> dict[int, FloatArray]:
    """Return the edges of each binned feature, by feature index."""
    if binning is None:
        return {}
    numeric_indices = {
        column.name: index
        for index, column in enumerate(table.schema.feature_columns)
        if not column.is_categorical
    }
    if isinstance(binning, Mapping):
        for name in binning.keys() - numeric_indices.keys():
            raise InputError(f"binning: {make_unknown_name_error('numeric column', name, numeric_indices)}")
        return {numeric_indices[name]: _validate_edges(name, edges) for name, edges in binning.items()}
    edges_by_feature: dict[int, FloatArray] = {}
    cumulative_counts = np.arange(table.row_count + 1.0)

    def find_feature_edges(_: int, feature: int) -> None:
        column, row_weights = table.columns[feature], weights
        if binning == "kmeans":
            column, row_weights = sample_for_kmeans(column, weights, bin_count)
        values, cumulative_weights = _sort_known_values(column, row_weights, cumulative_counts)
        is_new_value = values[1:] != values[:-1]
        if np.count_nonzero(is_new_value) < bin_count:
            bin_starts: IntArray = np.flatnonzero(is_new_value) + 1
        elif binning == "quantile":
            bin_starts = _find_quantile_starts(values, cumulative_weights, bin_count)
        else:
            run_starts = np.concatenate([[0], np.flatnonzero(is_new_value) + 1, [len(values)]])
            distinct_values = values[run_starts[:-1]].astype(np.float64)
            bin_starts = run_starts[
                find_kmeans_starts(distinct_values, cumulative_weights[run_starts], bin_count)
            ]
        edges_by_feature[feature] = compute_rounded_midpoints(
            *widen_float32(values[[bin_starts - 1, bin_starts]])
        )

    thread_pool.run_jobs(find_feature_edges, numeric_indices.values())
    return dict(sorted(edges_by_feature.items()))


def compute_step_edges(table: Table, steps: Mapping[str, float]) -> dict[str, FloatArray]:
    """Return, by feature name, the multiples of its step that are next to one of its values."""
    columns = zip(table.schema.feature_columns, table.columns, strict=True)
    values_by_name = {column.name: values for column, values in columns if not column.is_categorical}
    if not isinstance(steps, Mapping):
        raise make_parameter_error(
            "threshold_steps", steps, "a step by feature name, such as {'income': 500}"
        )
    edges_by_name: dict[str, FloatArray] = {}
    for name, step in steps.items():
        if name not in values_by_name:
            raise InputError(
                f"threshold_steps: {make_unknown_name_error('numeric column', name, values_by_name)}"
            )
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < step < np.inf:
            raise make_parameter_error("threshold_steps", step, f"a number above 0 for {name!r}")
        values = values_by_name[name]
        multiples = np.unique(np.floor(values[np.isfinite(values)].astype(np.float64) / step))
        if len(multiples) > MAX_BINS // 3:
            raise InputError(
                f"threshold_steps: {step} divides {name!r} into too many intervals. Use a larger step."
            )
        # As a ratio of integers, 3 steps of 0.1 are the float nearest to 0.3.
        numerator, denominator = Decimal(str(step)).as_integer_ratio()
        edges_by_name[name] = (
            np.union1d(multiples, multiples + 1) * float(numerator) / float(denominator) + 0.0
        )
    return edges_by_name


def find_coarse_edges(values: FloatArray, max_bin_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the edges of a coarse feature, and each bin's only value, or NaN if it may have several.

    The edges affect only the speed, so they come from a sample. The outer bins are narrower, because the gain
    varies more there. A value that would fill a bin gets one of its own, which never needs sorting.
    """
    sample_size = min(SAMPLE_ROWS_PER_BIN * max_bin_count, len(values))
    sample = values[compute_sample_indices(len(values), sample_size)]
    sample = sample[np.abs(sample) < MAX_FLOAT]
    distinct_values, counts = np.unique(sample, return_counts=True)
    is_frequent = counts >= SAMPLE_ROWS_PER_BIN
    others = np.repeat(distinct_values[~is_frequent], counts[~is_frequent])
    edge_count = min(int(max_bin_count * (len(others) / sample_size) ** 0.25) - 1, len(others))
    positions = np.sin(np.linspace(0, np.pi / 2, max(edge_count, 0))) ** 2 * (len(others) - 1)
    frequent_values = distinct_values[is_frequent]
    edges = np.unique(
        np.concatenate(
            [others[positions.astype(np.intp)], frequent_values, np.nextafter(frequent_values, -np.inf)]
        )
    )
    level_values = np.full(len(edges) + 1, np.nan)
    level_values[1:-1] = np.where(np.nextafter(edges[:-1], np.inf) == edges[1:], edges[1:], np.nan)
    return edges, level_values


def encode_bins(values: Array, edges: FloatArray, out: Array) -> None:
    """Overwrite ``out`` with each value's bin. A missing value gets the index after the last bin's."""
    floats = as_readonly_array(values, np.float32 if values.dtype == np.float32 else np.float64)
    if floats.dtype == np.float32:
        edges = compute_float32_bounds(edges)
    bucket_starts = np.empty(min(len(values), MAX_BUCKETS) + 4, np.uint32)
    assign_bins(
        floats,
        np.append(edges, np.inf),
        bucket_starts,
        np.empty(BUCKET_BLOCK_SIZE, np.uint32),
        out,
    )


def _validate_edges(column_name: str, edges: object) -> FloatArray:
    try:
        array = np.array(edges, np.float64)
        if array.ndim == 1 and np.isfinite(array).all() and (np.diff(array) > 0).all():
            return array
    except TypeError, ValueError:
        pass
    raise InputError(
        f"binning: the edges of {column_name!r} must be a list of finite numbers in ascending order."
    )


def _sort_known_values(
    column: Array, weights: FloatArray | None, cumulative_counts: FloatArray
) -> tuple[Array, FloatArray]:
    """Return the non-missing values in ascending order, and their cumulative weights, starting from 0."""
    if weights is None:
        values, cumulative_weights = np.sort(column), cumulative_counts
    else:
        order = np.argsort(column)
        order = order[weights[order] > 0]
        values, cumulative_weights = column[order], np.append(0.0, weights[order].cumsum())
    has_missing = len(values) and values[-1] != values[-1]
    known_count = np.searchsorted(values, np.nan) if has_missing else len(values)
    return values[:known_count], cumulative_weights[: known_count + 1]


def _find_quantile_starts(values: Array, cumulative_weights: FloatArray, bin_count: int) -> IntArray:
    """Return the index at which each bin after the first starts, making weights as equal as ties allow."""
    total_weight = cumulative_weights[-1]
    ideal_weights = total_weight * np.arange(1, bin_count) / bin_count
    quantiles = values[np.searchsorted(cumulative_weights, ideal_weights) - 1]
    run_starts, run_ends = np.searchsorted(values, quantiles), np.searchsorted(values, quantiles, "right")
    shortfall = ideal_weights - cumulative_weights[run_starts]
    is_start_closer = shortfall <= cumulative_weights[run_ends] - ideal_weights + 1e-9 * total_weight
    min_start, max_start = np.searchsorted(values, values[0], "right"), np.searchsorted(values, values[-1])
    return np.unique(np.clip(np.where(is_start_closer, run_starts, run_ends), min_start, max_start))
