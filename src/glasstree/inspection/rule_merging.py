"""Merge the rules of leaves that predict the same class into fewer, equivalent rules."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np
from msgspec import structs

from glasstree.inspection.path_conditions import CategoricalClause, Clause, MissingRouting, NumericClause
from glasstree.model.model import Model


class LeafGroup(NamedTuple):
    """Leaves with one predicted class, and the clauses, by feature index, that exactly their rows satisfy."""

    leaves: list[int]  # Ascending node indices.
    clauses: dict[int, Clause]


def merge_leaves(model: Model, clauses_by_node: list[dict[int, Clause]]) -> list[LeafGroup]:
    """Return groups that partition the leaves of a classifier, ordered by their first leaf.

    A subtree whose leaves predict one class becomes one group. Then two groups of one class are joined
    wherever they differ in only one feature and the union of those two clauses is a clause, until none are.
    """
    groups = list(_collapse_uniform_subtrees(model, clauses_by_node))
    class_indices: list[int] = model.node_class_indices.tolist()
    features = sorted({feature for group in groups for feature in group.clauses})
    ids_by_value: dict[Hashable, int] = {}

    @cache
    def get_clause_id(clause: Clause) -> int:
        """Return a number that equal clauses share. Clauses themselves compare by identity."""
        return ids_by_value.setdefault((clause.column.name, *structs.astuple(clause)[1:]), len(ids_by_value))

    previous_count = 0
    while len(groups) != previous_count:
        previous_count = len(groups)
        for feature in features:
            groups = list(_merge_on_feature(groups, feature, class_indices, get_clause_id))
    return sorted(groups, key=lambda group: group.leaves[0])


def _collapse_uniform_subtrees(model: Model, clauses_by_node: list[dict[int, Clause]]) -> Iterator[LeafGroup]:
    tree = model.tree
    leaves: list[int] = np.flatnonzero(tree.is_leaf).tolist()
    preceding_leaf_counts = [0, *tree.is_leaf.cumsum().tolist()]
    # Consecutive leaves that predict one class have the same run number.
    run_numbers = np.diff(model.node_class_indices[leaves], prepend=0).astype(bool).cumsum().tolist()
    node = 0
    while node < tree.node_count:
        end = tree.subtree_end.item(node)
        start_index, end_index = preceding_leaf_counts[node], preceding_leaf_counts[end]
        if run_numbers[start_index] == run_numbers[end_index - 1]:
            yield LeafGroup(leaves[start_index:end_index], clauses_by_node[node])
            node = end
        else:
            node += 1


def _merge_on_feature(
    groups: list[LeafGroup], feature: int, class_indices: list[int], get_clause_id: Callable[[Clause], int]
) -> Iterator[LeafGroup]:
    candidates_by_key: dict[Hashable, list[LeafGroup]] = defaultdict(list)
    for group in groups:
        if feature not in group.clauses:
            yield group
            continue
        clause_ids = frozenset(map(get_clause_id, group.clauses.values()))
        other_ids = clause_ids - {get_clause_id(group.clauses[feature])}
        candidates_by_key[class_indices[group.leaves[0]], other_ids].append(group)
    for candidates in candidates_by_key.values():
        if len(candidates) == 1 and not _accepts_every_value(candidates[0].clauses[feature]):
            yield candidates[0]
            continue
        # Adjacent intervals become neighbors. A clause for missing values only comes last.
        candidates.sort(key=lambda group: getattr(group.clauses[feature], "low", 0))
        leaves, clauses = candidates[0]
        for candidate in candidates[1:]:
            union = _unite_clauses(clauses[feature], candidate.clauses[feature])
            if union is None:
                yield LeafGroup(leaves, clauses)
                leaves, clauses = candidate
            else:
                leaves, clauses = sorted(leaves + candidate.leaves), {**clauses, feature: union}
        if _accepts_every_value(clauses[feature]):
            clauses = {other: clause for other, clause in clauses.items() if other != feature}
        yield LeafGroup(leaves, clauses)


def _unite_clauses(first: Clause, second: Clause) -> Clause | None:
    """Return the union of two disjoint clauses on one feature, or None if it is not a single clause."""
    routing = max(first.missing_routing, second.missing_routing)
    if isinstance(first, CategoricalClause) and isinstance(second, CategoricalClause):
        included_mask = first.included_mask | second.included_mask
        conditional_mask = (first.conditional_mask | second.conditional_mask) & ~included_mask
        return CategoricalClause(first.column, routing, included_mask, conditional_mask)
    assert isinstance(first, NumericClause)
    assert isinstance(second, NumericClause)
    if first.is_empty or second.is_empty:
        return structs.replace(second if first.is_empty else first, missing_routing=routing)
    if first.high != second.low:
        return None
    return structs.replace(
        first, missing_routing=routing, high=second.high, high_soft_width=second.high_soft_width
    )


def _accepts_every_value(clause: Clause) -> bool:
    if clause.missing_routing is not MissingRouting.ALWAYS:
        return False
    if isinstance(clause, CategoricalClause):
        return clause.included_mask.bit_count() == len(clause.column.levels)
    return clause.low == -inf and clause.high == inf
