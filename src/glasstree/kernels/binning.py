"""Assign values to bins, and cluster them for k-means binning."""

import numpy as np

from glasstree.array_types import Array1D, Array2D, Const, FloatArray
from glasstree.kernels.array_ops import MAX_FLOAT
from glasstree.kernels.jit import jit_entry_point, jit_inline, to_unsigned

BUCKET_BLOCK_SIZE = 512


@jit_inline
def _get_magnitude(value: float, center: float, scale: float) -> int:
    """Return an integer that grows linearly within ``scale`` of ``center``, and logarithmically beyond it."""
    return int(np.float64(abs(value - center) + scale).view(np.int64) - np.float64(scale).view(np.int64))


@jit_inline
def _get_bucket(value: float, center: float, scale: float, shift: int, middle_bucket: int) -> int:
    """Return the bucket of ``value``, which is monotonic in ``value`` despite rounding."""
    distance = min(_get_magnitude(value, center, scale) >> shift, middle_bucket)
    return middle_bucket + (distance if value > center else -distance)


@jit_entry_point
def assign_bins(
    values: Const[Array1D[np.float32 | np.float64]],
    edges: Const[Array1D[np.float64]],
    bucket_starts: Array1D[np.uint32],
    block_buckets: Array1D[np.uint32],
    out: Array1D[np.uint8 | np.uint16 | np.uint32],
) -> None:
    """Overwrite ``out`` with the number of ``edges`` below each value; ``len(edges)`` if it is missing.

    The last edge must be infinite. ``bucket_starts`` is scratch space: the number of edges before each of
    many buckets. Few buckets contain more than one edge, so few values need a binary search.
    ``block_buckets`` is scratch space for BUCKET_BLOCK_SIZE values.
    """
    last = max(len(edges) - 2, 0)
    center = min(max(edges[last // 2], -MAX_FLOAT), MAX_FLOAT)
    scale = edges[last * 5 // 8] - edges[last * 3 // 8]
    scale = scale if 0 < scale < np.inf else 1.0
    middle_bucket = len(bucket_starts) // 2 - 1
    max_magnitude = max(_get_magnitude(edges[0], center, scale), _get_magnitude(edges[last], center, scale))
    shift = 0
    while max_magnitude >> shift > middle_bucket:
        shift += 1
    bucket = 0
    for edge_index in range(len(edges)):
        end_bucket = _get_bucket(edges[edge_index], center, scale, shift, middle_bucket) + 1
        for later_bucket in range(bucket, end_bucket):
            bucket_starts[to_unsigned(later_bucket)] = edge_index
        bucket = end_bucket
    for later_bucket in range(bucket, len(bucket_starts)):
        bucket_starts[later_bucket] = len(edges) - 1

    for start in range(0, len(values), BUCKET_BLOCK_SIZE):
        block, block_out = values[start : start + BUCKET_BLOCK_SIZE], out[start:]
        for i in range(len(block)):  # This loop vectorizes.
            block_buckets[i] = _get_bucket(np.float64(block[i]), center, scale, shift, middle_bucket)
        for i in range(len(block)):
            value = np.float64(block[i])
            bin_index = to_unsigned(bucket_starts[block_buckets[i]])
            bin_index += to_unsigned(edges[bin_index] < value)
            if edges[bin_index] < value:
                candidate_count = to_unsigned(bucket_starts[block_buckets[i] + 1] + 1) - bin_index
                while candidate_count > 1:
                    half = candidate_count >> to_unsigned(1)
                    bin_index += half * to_unsigned(edges[bin_index + half - to_unsigned(1)] < value)
                    candidate_count -= half
            block_out[i] = bin_index if value == value else to_unsigned(len(edges))


@jit_inline
def _compute_clustering_cost(
    weights: FloatArray, sums: FloatArray, min_costs: FloatArray, start: int, end: int
) -> float:
    """Return the minimum cost of the first ``end`` values if the last cluster begins at ``start``.

    The cost omits the sum of squares, which is constant, so it is negative.
    """
    return float(min_costs[start] - (sums[end] - sums[start]) ** 2 / (weights[end] - weights[start]))


@jit_entry_point
def cluster_with_penalty(
    weights: Const[Array1D[np.float64]],
    sums: Const[Array1D[np.float64]],
    penalty: float,
    min_costs: Array1D[np.float64],
    queue: Array2D[np.int64],
    cluster_starts: Array1D[np.int64],
) -> int:
    """Cluster ascending values so as to minimize the squared error plus ``penalty`` per cluster.

    ``weights`` and ``sums`` are cumulative, starting from 0. Returns the number of cluster boundaries, which
    are left in ``queue[0]`` in descending order. ``cluster_starts[i]`` is the start of the last cluster of
    the first i values. Once a later start beats an earlier one it stays ahead, so ``queue`` only needs each
    candidate start and the first end for which it is optimal.
    """
    value_count = len(weights) - 1
    candidates, optimal_from = queue[0], queue[1]
    head = tail = 0
    min_costs[0] = 0.0
    candidates[0] = 0
    optimal_from[0] = 1
    for end in range(1, value_count + 1):
        while head < tail and optimal_from[head + 1] <= end:
            head += 1
        cluster_starts[end] = candidates[head]
        min_costs[end] = _compute_clustering_cost(weights, sums, min_costs, candidates[head], end) + penalty

        # Drop the candidates that a cluster starting at ``end`` beats wherever they were optimal.
        low = end + 1
        while low <= value_count and tail >= head:
            low = max(optimal_from[tail], end + 1)
            new_cost = _compute_clustering_cost(weights, sums, min_costs, end, low)
            if new_cost >= _compute_clustering_cost(weights, sums, min_costs, candidates[tail], low):
                break
            tail -= 1

        # Find the first end for which it beats the last remaining candidate.
        high = low if tail < head else value_count + 1
        while low < high:
            middle = (low + high) >> 1
            new_cost = _compute_clustering_cost(weights, sums, min_costs, end, middle)
            if new_cost < _compute_clustering_cost(weights, sums, min_costs, candidates[tail], middle):
                high = middle
            else:
                low = middle + 1
        if low <= value_count:
            tail += 1
            candidates[tail], optimal_from[tail] = end, low

    boundary_count = 1
    candidates[0] = value_count
    while candidates[boundary_count - 1]:
        candidates[boundary_count] = cluster_starts[candidates[boundary_count - 1]]
        boundary_count += 1
    return boundary_count
