"""One-dimensional k-means clustering, for bin edges."""

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.kernels.binning import cluster_with_penalty
from glasstree.learn.sampling import compute_sample_indices

MAX_PENALTY_ESTIMATES = 6
MIN_KMEANS_GROUPS = 1024  # k-means is exact for a feature with at most this many distinct values.
KMEANS_GROUPS_PER_BIN = 4
KMEANS_TAIL_FRACTION = 0.005
MAX_SAMPLE_SPACING_FRACTION = 0.05  # Of the range between the tails.
SAMPLE_ROWS_PER_GROUP = 8


def sample_for_kmeans(
    column: Array, weights: FloatArray | None, bin_count: int
) -> tuple[Array, FloatArray | None]:
    """Return a weighted sample of a long column of many values, with all of its extreme values."""
    group_count = _get_max_group_count(bin_count)
    if weights is not None or len(column) < 4 * SAMPLE_ROWS_PER_GROUP * group_count:
        return column, weights
    sample = np.sort(column[compute_sample_indices(len(column), SAMPLE_ROWS_PER_GROUP * group_count)])
    sample = sample[sample == sample]
    if np.count_nonzero(sample[1:] != sample[:-1]) < group_count:
        return column, weights
    tail_count = int(KMEANS_TAIL_FRACTION * len(sample))
    low, high = sample[tail_count], sample[-1 - tail_count]
    tails, middle = column[(column < low) | (column > high)], sample[(sample >= low) & (sample <= high)]
    if np.isinf([low, high]).any() or np.diff(middle).max() > MAX_SAMPLE_SPACING_FRACTION * (high - low):
        return column, weights  # Separate clusters have extreme values of their own, which a sample misses.
    middle_weight = len(column) / (SAMPLE_ROWS_PER_GROUP * group_count)
    return np.append(tails, middle), np.repeat([1.0, middle_weight], [len(tails), len(middle)])


def find_kmeans_starts(values: FloatArray, cumulative_weights: FloatArray, bin_count: int) -> IntArray:
    """Return the index at which each cluster after the first starts, minimizing the squared error.

    The minimum error is convex in the number of clusters, so some penalty per cluster makes ``bin_count``
    optimal (Aggarwal, Schieber and Tokuyama, 1994). Trying a penalty takes one pass, whatever that number.
    """
    finite_values = values[np.isfinite(values)]
    if len(finite_values) < 2:
        return np.arange(1, bin_count)
    scaled = np.clip(values, finite_values[0], finite_values[-1]) / max(-finite_values[0], finite_values[-1])
    scaled -= scaled[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2) - 1]
    value_weights = np.diff(cumulative_weights)
    group_starts = _find_group_starts(scaled, value_weights, _get_max_group_count(bin_count))
    cumulative_sums = np.append(0.0, (scaled * value_weights).cumsum())[group_starts]
    cumulative_weights = cumulative_weights[group_starts]
    value_count = len(group_starts) - 1
    min_costs = np.empty(value_count + 1)
    queue = np.empty((2, value_count + 1), np.int64)
    cluster_starts = np.empty(value_count + 1, np.int64)

    def compute_explained_variation(boundaries: IntArray) -> float:
        cluster_weights = np.maximum(np.diff(cumulative_weights[boundaries]), 1e-300)
        return float((np.diff(cumulative_sums[boundaries]) ** 2 / cluster_weights).sum())

    # Two optimal clusterings bracket the answer: one with too few clusters, and one with too many.
    coarse, fine = np.array([0, value_count]), np.arange(value_count + 1)
    estimated_penalty = (
        4 * (compute_explained_variation(fine) - compute_explained_variation(coarse)) / bin_count**3
    )
    remaining_estimates = MAX_PENALTY_ESTIMATES
    while len(coarse) - 1 < min(bin_count, value_count):
        penalty = estimated_penalty
        if remaining_estimates <= 0:  # Use the penalty at which the two bracketing clusterings tie.
            improvement = compute_explained_variation(fine) - compute_explained_variation(coarse)
            penalty = improvement / (len(fine) - len(coarse))
        count = cluster_with_penalty(
            cumulative_weights, cumulative_sums, penalty, min_costs, queue, cluster_starts
        )
        boundaries = queue[0, :count]
        if len(coarse) < len(boundaries) <= bin_count + 1:
            coarse = np.array(boundaries[::-1])
        elif bin_count + 1 < len(boundaries) < len(fine):
            fine = np.array(boundaries[::-1])
        elif remaining_estimates <= 0:
            # Both are optimal at this penalty, and so is a splice where a fine cluster nests in a coarse one.
            extra_count = bin_count + 1 - len(coarse)
            splice = int(np.argmax(fine[extra_count + 1 : extra_count + len(coarse)] <= coarse[1:]))
            coarse = np.concatenate([fine[: splice + extra_count + 1], coarse[splice + 1 :]])
        estimated_penalty *= ((len(boundaries) - 1) / bin_count) ** 3
        remaining_estimates -= 1
    return group_starts.take(coarse[1:-1])


def _get_max_group_count(bin_count: int) -> int:
    return max(MIN_KMEANS_GROUPS, KMEANS_GROUPS_PER_BIN * bin_count)


def _find_group_starts(values: FloatArray, weights: FloatArray, max_count: int) -> IntArray:
    """Return the indices at which a cluster may start, followed by the number of values.

    Above ``max_count`` values, these are spaced as optimal clusters are: by the cube root of the density.
    """
    if len(values) <= max_count:
        return np.arange(len(values) + 1)
    sizes = np.cbrt(np.diff(values) ** 2 * np.minimum(weights[1:], weights[:-1]))
    # A wide interval needs only one boundary, so its size is capped at that of a group.
    ascending_sizes = np.sort(sizes)
    group_sizes = ascending_sizes.cumsum()[::-1][: max_count - 1] / np.arange(max_count, 1, -1)
    group_size = group_sizes.min()
    if not group_size > 0:
        return np.arange(len(values) + 1)
    groups = np.minimum(sizes / group_size, 1.0).cumsum().astype(np.intp)
    return np.concatenate([[0], np.flatnonzero(np.diff(groups, prepend=0)) + 1, [len(values)]])
