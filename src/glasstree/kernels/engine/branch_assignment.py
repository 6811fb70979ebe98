"""Record a selected split as a condition of the tree, and assign each row of the node to a branch."""

from glasstree.array_types import Array, FloatArray
from glasstree.kernels.engine.buffers import (
    MAX_EMPTY_BRANCHES,
    MISSING_RANK,
    MULTIWAY_BINS,
    MULTIWAY_CATEGORY,
    NUMERIC_THRESHOLD,
    UNASSIGNED,
    UNLISTED_CODE,
    BranchInfo,
    FeatureInfo,
    GrowerInputs,
    NodeBuffers,
    PartitionPlan,
    RouteRecord,
    RowBuffers,
    TreeBuffers,
    get_index,
    get_rank,
    has_sorted_entries,
    is_multiway,
)
from glasstree.kernels.engine.refinement import RANK_ABOVE, RANK_BELOW, rank_coarse_rows
from glasstree.kernels.jit import jit_helper, jit_inline, to_unsigned
from glasstree.kernels.records import RecordArray


@jit_helper
def record_and_apply_split(
    feature_index: int,
    agreement: float,
    inputs: GrowerInputs,
    rows: RowBuffers,
    current: NodeBuffers,
    plan: PartitionPlan,
    tree: TreeBuffers,
) -> int:
    """Append the feature's split to ``tree.conditions``, and apply it to the rows that are still UNASSIGNED.

    Returns the number of branches.
    """
    feature = inputs.features[feature_index]
    split = current.splits[feature_index]
    counters = tree.counters[0]
    start, row_count = current.state[0].row_start, current.state[0].row_count
    ranks, row_branches = plan.row_ranks, plan.row_branches
    rank_below, rank_above = split.rank_below, split.rank_above
    if has_sorted_entries(feature, rows, start):
        for entry in rows.sorted_entries[feature.sorted_index, start : start + row_count]:
            ranks[get_index(entry)] = get_rank(entry)
    elif feature.is_coarse:
        rank_coarse_rows(
            feature, split, rows.packed_codes[feature.word_index, start : start + row_count],
            rows.row_indices[start:], inputs.coarse_values[feature_index],
            inputs.level_values[feature.level_start :], current.level_branches[feature.level_start :], ranks,
        )  # fmt: skip
        rank_below, rank_above = RANK_BELOW, (MISSING_RANK if rank_above == MISSING_RANK else RANK_ABOVE)
    else:
        words = rows.packed_codes[feature.word_index, start:]
        shift, mask = feature.code_shift, feature.code_mask
        missing_code = feature.level_count
        for i in range(row_count):
            code = words[i] >> shift & mask
            ranks[i] = MISSING_RANK if code == missing_code else code

    condition = tree.conditions[counters.condition_count]
    condition.node = plan.task[0].node_index
    condition.feature = feature_index
    condition.agreement = agreement
    condition.row_below = condition.row_above = UNASSIGNED
    condition.route_start = counters.route_count
    routes = tree.routes[counters.route_count :]
    missing_branch = split.missing_branch
    branch_count = 2
    if feature.split_kind == NUMERIC_THRESHOLD:
        low_branch = int(split.is_flipped)
        for i in range(row_count):
            rank, previous_branch = ranks[i], int(row_branches[i])
            branch = missing_branch if rank == MISSING_RANK else low_branch ^ (rank > rank_below)
            row_branches[i] = branch if previous_branch == UNASSIGNED else previous_branch
        route_count = _add_route(routes, 0, UNLISTED_CODE, low_branch)
        if rank_above != MISSING_RANK:  # Otherwise the split only separates missing from present values.
            condition.row_below = rows.row_indices[start + _find_rank(ranks, rank_below)]
            condition.row_above = rows.row_indices[start + _find_rank(ranks, rank_above)]
            route_count = _add_route(routes, 1, UNLISTED_CODE, 1 - low_branch)
    else:
        present_levels = current.present_levels[
            feature.level_start : feature.level_start + split.present_level_count
        ]
        level_branches = current.level_branches[feature.level_start :]
        route_count, branch_count = _add_level_routes(feature, present_levels, level_branches, routes)
        for i in range(row_count):
            rank = ranks[i]
            branch = missing_branch if rank == MISSING_RANK else level_branches[to_unsigned(rank)]
            row_branches[i] = branch if row_branches[i] == UNASSIGNED else row_branches[i]
    counters.route_count = condition.route_end = condition.route_start + route_count
    counters.condition_count += 1
    return branch_count


@jit_inline
def _find_rank(ranks: Array, rank: int) -> int:
    """Return the first index of ``rank``, which must occur."""
    index = 0
    while ranks[to_unsigned(index)] != rank:
        index += 1
    return index


@jit_inline
def _add_level_routes(
    feature: FeatureInfo, present_levels: Array, level_branches: Array, routes: RecordArray[RouteRecord]
) -> tuple[int, int]:
    """Write a route per level, and one for every other value. Return the numbers of routes and branches.

    For a multiway split, this also overwrites ``level_branches``.
    """
    absent_count = feature.level_count - len(present_levels)
    if feature.split_kind == MULTIWAY_CATEGORY and absent_count <= MAX_EMPTY_BRANCHES:
        for code in range(feature.level_count):
            level_branches[code] = code
            _add_route(routes, code, code, code)
        return _add_route(routes, feature.level_count, UNLISTED_CODE, UNASSIGNED), feature.level_count
    branch_count = 2
    other_branch = UNASSIGNED
    if is_multiway(feature.split_kind):
        for i in range(len(present_levels)):
            level_branches[present_levels[i]] = i
        # The last bin takes every higher value. Absent categories share one extra branch.
        other_branch = len(present_levels) - 1 if feature.split_kind == MULTIWAY_BINS else len(present_levels)
        present_levels = present_levels[:other_branch]
        branch_count = other_branch + 1
    for i in range(len(present_levels)):
        _add_route(routes, i, present_levels[i], level_branches[present_levels[i]])
    return _add_route(routes, len(present_levels), UNLISTED_CODE, other_branch), branch_count


@jit_inline
def _add_route(routes: RecordArray[RouteRecord], route_count: int, code: int, branch: int) -> int:
    """Write a route after the first ``route_count``, and return the new count."""
    routes[route_count].code = code
    routes[route_count].branch = branch
    return route_count + 1


@jit_helper
def sum_branch_weights(
    row_branches: Array, weights: FloatArray, has_unit_weights: bool, branches: RecordArray[BranchInfo]
) -> None:
    """Overwrite each branch's row count and weight. The last element counts the UNASSIGNED rows."""
    if len(branches) == 3:  # The sums of a binary split fit in registers.
        left_count = right_count = 0
        for i in range(len(weights)):
            left_count += row_branches[i] == 0
            right_count += row_branches[i] == 1
        left_weight, right_weight = float(left_count), float(right_count)
        if not has_unit_weights:
            left_weight = right_weight = 0.0
            for i in range(len(weights)):
                # Arithmetic, since comparisons would compile to branches.
                branch_index = int(row_branches[i])
                left_weight += weights[i] * (1 - branch_index * branch_index)
                right_weight += weights[i] * ((branch_index + 1) >> 1)
        branches[0].row_count, branches[1].row_count = left_count, right_count
        branches[0].weight, branches[1].weight = left_weight, right_weight
        branches[2].row_count = len(weights) - left_count - right_count
        return
    for branch in branches:
        branch.row_count = 0
        branch.weight = 0.0
    for i in range(len(weights)):
        branch = branches[int(row_branches[i])]  # UNASSIGNED is -1, which indexes the last element.
        branch.row_count += 1
        branch.weight += weights[i]
