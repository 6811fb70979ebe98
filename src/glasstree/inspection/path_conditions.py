"""The conditions on the path from the root to a node, merged into one clause per feature."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from math import inf

from msgspec import Struct

from glasstree.model.conditions import IntervalCondition, SetCondition, Split
from glasstree.table.schema import Column


class MissingRouting(IntEnum):
    """Whether a row with a missing value takes a branch or a path.

    The members are ordered from least to most permissive. A path has the minimum over its branches.
    """

    NEVER = 0
    BY_SURROGATES = 1  # It depends on the row's other values.
    FRACTIONAL = 2  # A fraction of the row does.
    ALWAYS = 3


# A large tree has many clauses. These structs are fast to create, and the garbage collector skips them.
# They compare and hash by identity.
class NumericClause(Struct, frozen=True, eq=False, gc=False):
    """The interval ``low < value <= high`` of a numeric or time feature. An infinite bound is no bound.

    ``low_soft_width`` and ``high_soft_width`` are the soft widths of the two thresholds, or 0.
    """

    column: Column
    missing_routing: MissingRouting = MissingRouting.ALWAYS
    low: float = -inf
    high: float = inf
    low_soft_width: float = 0.0
    high_soft_width: float = 0.0

    @property
    def is_empty(self) -> bool:
        """Whether no value lies in the interval."""
        return self.low >= self.high

    @property
    def is_soft(self) -> bool:
        return bool(self.low_soft_width or self.high_soft_width)


class CategoricalClause(Struct, frozen=True, eq=False, gc=False):
    """The levels of a categorical feature that take a path, as bit masks indexed by level code.

    A level in ``included_mask`` always takes the path. A level in ``conditional_mask`` is absent from
    a split on the path, which therefore routes it like a missing value: fractionally or by surrogates.
    """

    column: Column
    missing_routing: MissingRouting
    included_mask: int
    conditional_mask: int = 0

    @property
    def is_empty(self) -> bool:
        """Whether no level is certain to take the path."""
        return not self.included_mask


type Clause = NumericClause | CategoricalClause


def iterate_set_bits(mask: int) -> Iterator[int]:
    """Yield the index of each set bit of ``mask``, in increasing order."""
    while mask:
        lowest_bit = mask & -mask
        yield lowest_bit.bit_length() - 1
        mask ^= lowest_bit


def build_path_clauses(splits: Sequence[Split | None]) -> list[dict[int, Clause]]:
    """Return, for each node, the clauses of its path by feature index, in the order of first use.

    A node shares with its parent the clause objects of the features that the parent does not split on.
    """
    clauses_by_node: list[dict[int, Clause]] = [{}] * len(splits)
    for node, split in enumerate(splits):
        if split is None:
            continue
        parent_clauses = clauses_by_node[node]
        primary = split.primary
        narrow_clause = _narrow_levels if primary.column.is_categorical else _narrow_interval
        child_clauses = narrow_clause(split, parent_clauses.get(primary.feature))
        for child, clause in zip(split.children, child_clauses, strict=True):
            clauses_by_node[child] = {**parent_clauses, primary.feature: clause}
    return clauses_by_node


def _make_full_mask(column: Column) -> int:
    return (1 << len(column.levels)) - 1


def _get_missing_routing(split: Split, branch: int) -> MissingRouting:
    """Return whether a row that the primary condition cannot route takes ``branch``."""
    if split.missing_branch is None:
        fallback = MissingRouting.FRACTIONAL if split.weight_fractions[branch] else MissingRouting.NEVER
    else:
        fallback = MissingRouting.ALWAYS if branch == split.missing_branch else MissingRouting.NEVER
    surrogates = split.surrogates
    if surrogates and (
        fallback is not MissingRouting.NEVER
        or any(surrogate.branch_conditions[branch] for surrogate in surrogates)
    ):
        return MissingRouting.BY_SURROGATES
    return fallback


def _narrow_interval(split: Split, parent_clause: Clause | None) -> Iterator[Clause]:
    """Yield, for each branch of a numeric split, its intersection with ``parent_clause``."""
    primary = split.primary
    parent = parent_clause if isinstance(parent_clause, NumericClause) else NumericClause(primary.column)
    for branch, condition in enumerate(primary.branch_conditions):
        missing_routing = min(parent.missing_routing, _get_missing_routing(split, branch))
        if not isinstance(condition, IntervalCondition):  # Only missing values take this branch.
            yield NumericClause(primary.column, missing_routing, low=inf, high=-inf)
            continue
        raises_low = condition.low > parent.low
        lowers_high = condition.high < parent.high
        yield NumericClause(
            column=primary.column,
            missing_routing=missing_routing,
            low=condition.low if raises_low else parent.low,
            high=condition.high if lowers_high else parent.high,
            low_soft_width=primary.soft_width if raises_low else parent.low_soft_width,
            high_soft_width=primary.soft_width if lowers_high else parent.high_soft_width,
        )


def _narrow_levels(split: Split, parent_clause: Clause | None) -> Iterator[Clause]:
    """Yield, for each branch of a categorical split, its intersection with ``parent_clause``."""
    primary = split.primary
    full_mask = _make_full_mask(primary.column)
    if isinstance(parent_clause, CategoricalClause):
        parent = parent_clause
    else:
        parent = CategoricalClause(primary.column, MissingRouting.ALWAYS, full_mask)
    branch_masks = [
        sum(1 << code for code in condition.codes) if isinstance(condition, SetCondition) else 0
        for condition in primary.branch_conditions
    ]
    unlisted_mask = full_mask ^ sum(branch_masks)  # The split routes these levels like missing values.
    for branch, branch_mask in enumerate(branch_masks):
        routing = _get_missing_routing(split, branch)
        certain_mask = branch_mask | unlisted_mask if routing is MissingRouting.ALWAYS else branch_mask
        possible_mask = branch_mask if routing is MissingRouting.NEVER else branch_mask | unlisted_mask
        certain_mask &= parent.included_mask
        possible_mask &= parent.included_mask | parent.conditional_mask
        yield CategoricalClause(
            column=primary.column,
            missing_routing=min(parent.missing_routing, routing),
            included_mask=certain_mask,
            conditional_mask=possible_mask ^ certain_mask,
        )
