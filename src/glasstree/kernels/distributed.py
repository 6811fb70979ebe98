"""Route one partition's binned rows to their nodes, and build each node's histograms.

Rows are given as ``codes[rows, features]``. A feature's missing values have the code after its last bin.
A node's *slot* is its index among the nodes whose histograms were requested.
"""

import math

import numpy as np

from glasstree.array_types import Array1D, Array2D, Array3D, Const
from glasstree.kernels.engine.buffers import BIN_ROW_COUNT, BIN_SUMS, BIN_WEIGHT
from glasstree.kernels.jit import jit_entry_point, to_unsigned
from glasstree.kernels.records import RecordArray, UInt32, UInt64

# The fields of a node's moments. The first four are sums; offsets are measured from an approximate mean.
WEIGHT_SUM, OFFSET_SUM, SQUARED_OFFSET_SUM, POISSON_SUM, MIN_TARGET, MAX_TARGET = range(6)
SUMMED_MOMENT_COUNT = 4
MOMENT_COUNT = 6
ROW_BATCH_SIZE = 256  # Rows that descend together, so that their memory reads overlap.

type Codes = Array2D[np.uint8 | np.uint16]


class BinnedSplit:
    """A row moves to ``first_child`` plus the bit of its code, in the bitset at byte ``bitset_start``.

    A leaf is its own ``first_child``, and its bitset is all zeros.
    """

    feature: UInt32
    first_child: UInt32
    bitset_start: UInt64


@jit_entry_point
def transpose_codes(columns: Const[Codes], codes: Codes) -> None:
    """Overwrite ``codes`` with the transpose of ``columns``, in batches that fit in the CPU cache."""
    for start in range(0, len(codes), ROW_BATCH_SIZE):
        batch = codes[start : start + ROW_BATCH_SIZE]
        for feature in range(len(columns)):
            column = columns[feature, start : start + ROW_BATCH_SIZE]
            for row in range(len(batch)):
                batch[row, feature] = column[row]


@jit_entry_point
def assign_rows_to_slots(
    codes: Const[Codes],
    splits: Const[RecordArray[BinnedSplit]],
    bitsets: Const[Array1D[np.uint8]],
    depth: int,
    node_slots: Const[Array1D[np.uint32]],
    out: Array1D[np.uint32],
) -> None:
    """Overwrite ``out`` with the slot of the node that each row reaches in ``depth`` steps."""
    for start in range(0, len(codes), ROW_BATCH_SIZE):
        batch = codes[start : start + ROW_BATCH_SIZE]
        nodes = out[start : start + ROW_BATCH_SIZE]
        for row in range(len(nodes)):
            nodes[row] = 0
        for _ in range(depth):
            for row in range(len(nodes)):
                split = splits[to_unsigned(nodes[row])]
                code = to_unsigned(batch[row, split.feature])
                byte = bitsets[split.bitset_start + (code >> to_unsigned(3))]
                nodes[row] = split.first_child + (byte >> (code & to_unsigned(7)) & to_unsigned(1))
        for row in range(len(nodes)):
            nodes[row] = node_slots[nodes[row]]


@jit_entry_point
def group_rows_by_slot(
    row_slots: Const[Array1D[np.uint32]], slot_starts: Array1D[np.int64], row_order: Array1D[np.uint32]
) -> None:
    """Counting sort: overwrite ``row_order`` so that slot s owns ``slot_starts[s]:slot_starts[s + 1]``.

    ``slot_starts`` must be zeros, with two more elements than there are slots.
    """
    for slot in row_slots:
        slot_starts[slot + 2] += 1
    for i in range(2, len(slot_starts)):
        slot_starts[i] += slot_starts[i - 1]
    for row in range(len(row_slots)):
        cursor = to_unsigned(row_slots[row]) + to_unsigned(1)
        row_order[to_unsigned(slot_starts[cursor])] = row
        slot_starts[cursor] += 1


@jit_entry_point
def build_count_histograms(
    codes: Const[Codes],
    labels: Const[Array1D[np.uint16]],
    row_order: Const[Array1D[np.uint32]],
    slot_starts: Const[Array1D[np.int64]],
    first_bins: Const[Array1D[np.uint64]],
    out: Array3D[np.uint32],
) -> None:
    """Add unweighted rows to ``out``: uint32[slots, bins, classes]."""
    class_count = to_unsigned(out.shape[2])
    for slot in range(len(out)):
        counts = out[slot].flat
        for row in row_order[slot_starts[slot] : slot_starts[slot + 1]]:
            row_codes = codes[row]
            label = to_unsigned(labels[row])
            for feature in range(len(row_codes)):
                counts[(first_bins[feature] + row_codes[feature]) * class_count + label] += 1


@jit_entry_point
def build_weighted_histograms(
    codes: Const[Codes],
    labels: Const[Array1D[np.uint16]],
    targets: Const[Array1D[np.float64]],
    weights: Const[Array1D[np.float64]],
    target_offsets: Const[Array1D[np.float64]],
    row_order: Const[Array1D[np.uint32]],
    slot_starts: Const[Array1D[np.int64]],
    first_bins: Const[Array1D[np.uint64]],
    out: Array3D[np.float64],
) -> None:
    """Add the rows to ``out``: float64[slots, bins, bin width].

    ``labels`` is empty in regression, ``targets`` in classification, and ``weights`` if all are 1.
    """
    for slot in range(len(out)):
        histogram = out[slot]
        for row in row_order[slot_starts[slot] : slot_starts[slot + 1]]:
            row_codes = codes[row]
            weight = weights[row] if len(weights) else 1.0
            sum_field = to_unsigned(BIN_SUMS + (labels[row] if len(labels) else 0))
            increment = weight if len(labels) else weight * (targets[row] - target_offsets[slot])
            for feature in range(len(row_codes)):
                bin_index = first_bins[feature] + row_codes[feature]
                histogram[bin_index, BIN_ROW_COUNT] += 1
                histogram[bin_index, BIN_WEIGHT] += weight
                histogram[bin_index, sum_field] += increment


@jit_entry_point
def accumulate_moments(
    targets: Const[Array1D[np.float64]],
    weights: Const[Array1D[np.float64]],
    approximate_means: Const[Array1D[np.float64]],
    is_poisson: bool,
    row_order: Const[Array1D[np.uint32]],
    slot_starts: Const[Array1D[np.int64]],
    out: Array2D[np.float64],
) -> None:
    """Add the rows to ``out``: float64[slots, MOMENT_COUNT]."""
    for slot in range(len(out)):
        moments = out[slot]
        mean = approximate_means[slot]
        weight_sum = offset_sum = squared_offset_sum = poisson_sum = 0.0
        min_target, max_target = moments[MIN_TARGET], moments[MAX_TARGET]
        for row in row_order[slot_starts[slot] : slot_starts[slot + 1]]:
            target = targets[row]
            weight = weights[row] if len(weights) else 1.0
            weight_sum += weight
            offset_sum += weight * (target - mean)
            squared_offset_sum += weight * (target - mean) ** 2
            min_target, max_target = min(min_target, target), max(max_target, target)
            if is_poisson and target > 0:
                poisson_sum += weight * target * math.log(target / mean)
        moments[WEIGHT_SUM] += weight_sum
        moments[OFFSET_SUM] += offset_sum
        moments[SQUARED_OFFSET_SUM] += squared_offset_sum
        moments[POISSON_SUM] += poisson_sum
        moments[MIN_TARGET], moments[MAX_TARGET] = min_target, max_target
