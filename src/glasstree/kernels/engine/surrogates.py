"""Surrogate splits: splits on other features that send the rows the same way as the primary split."""

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.engine.buffers import (
    NUMERIC_THRESHOLD,
    UNASSIGNED,
    BranchInfo,
    FeatureInfo,
    SplitInfo,
    count_known_values,
    get_index,
    get_rank,
    is_constant,
)
from glasstree.kernels.jit import jit_helper, jit_inline
from glasstree.kernels.records import RecordArray

MIN_SIDE_ROWS = 2  # As in rpart.
AGREEMENT_TOLERANCE = 1e-10


@jit_helper
def find_surrogate_split(
    feature: FeatureInfo,
    entries: Array,
    weights: FloatArray,
    row_branches: Array,
    branches: RecordArray[BranchInfo],
    split: SplitInfo,
    present_levels: Array,
    level_branches: Array,
) -> None:
    """Overwrite ``split`` with the feature's best surrogate for the primary split's ``row_branches``.

    Its agreement is the fraction of the majority rule's errors that it avoids, or 0 if it avoids none.
    """
    split.agreement = 0.0
    split.is_flipped = False
    split.missing_branch = UNASSIGNED
    entries = entries[: count_known_values(entries)]
    if is_constant(entries):
        return
    majority_weight = max(branches[0].weight, branches[1].weight)
    minority_weight = min(branches[0].weight, branches[1].weight)
    tolerance = AGREEMENT_TOLERANCE * minority_weight
    assigned_count = 0
    left_weight = right_weight = 0.0
    for entry in entries:
        branch, weight = row_branches[get_index(entry)], weights[get_index(entry)]
        assigned_count += branch != UNASSIGNED
        left_weight += weight * (branch == 0)
        right_weight += weight * (branch == 1)

    # The running sums cover the rows so far or, for a categorical feature, the rows of the current level.
    agreeing_weight = 0.0
    running_count = 0
    running_weight = 0.0
    weight_difference = 0.0  # The weight that goes left, less the weight that goes right.
    split.present_level_count = 0
    for i in range(len(entries)):
        branch, weight = row_branches[get_index(entries[i])], weights[get_index(entries[i])]
        running_count += branch != UNASSIGNED
        running_weight += weight * (branch != UNASSIGNED)
        weight_difference += weight * (branch == 0) - weight * (branch == 1)
        rank = get_rank(entries[i])
        next_rank = get_rank(entries[i + 1]) if i + 1 < len(entries) else UNASSIGNED
        if rank == next_rank:
            continue
        if feature.split_kind == NUMERIC_THRESHOLD:
            flipped_weight = left_weight - weight_difference
            candidate_weight = max(right_weight + weight_difference, flipped_weight)
            has_enough_rows = min(running_count, assigned_count - running_count) >= MIN_SIDE_ROWS
            if candidate_weight > agreeing_weight + tolerance and has_enough_rows:
                agreeing_weight = candidate_weight
                split.rank_below, split.rank_above = rank, next_rank
                split.is_flipped = flipped_weight == candidate_weight
        elif not running_weight:
            level_branches[rank] = UNASSIGNED
        else:
            present_levels[split.present_level_count] = rank
            split.present_level_count += 1
            is_tied = abs(weight_difference) <= tolerance
            level_branches[rank] = left_weight <= right_weight if is_tied else weight_difference < 0
            agreeing_weight += (running_weight + abs(weight_difference)) / 2
            weight_difference = running_weight = 0.0
    if agreeing_weight > majority_weight + tolerance:
        split.agreement = min((agreeing_weight - majority_weight) / minority_weight, 1.0)


@jit_inline
def select_best_surrogate(splits: RecordArray[SplitInfo]) -> int:
    """Return the first feature whose agreement is within tolerance of the best, or UNASSIGNED."""
    best_feature = UNASSIGNED
    best_agreement = 0.0
    for i in range(len(splits) - 1, -1, -1):
        agreement = splits[i].agreement
        if agreement > 0 and agreement >= best_agreement - AGREEMENT_TOLERANCE:
            best_feature = i
            best_agreement = max(best_agreement, agreement)
    return best_feature
