"""Convert a tree to a state machine, whose transition table a query can traverse.

Each state examines one feature. A split has one state per condition: a row that the primary condition
cannot route moves to the state of the first surrogate, and so on. With fractional routing, one further
state distributes the row among the children.
"""

from collections.abc import Iterator
from itertools import groupby
from math import inf
from typing import NamedTuple

import numpy as np

from glasstree.model.conditions import IntervalCondition, SetCondition, Split, SplitCondition, build_splits
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH

NO_FEATURE = -1  # The query reads its value as missing.
# PostgreSQL raises an error if a quotient underflows, so a relative offset below this is treated as 0.
MIN_RELATIVE_OFFSET = "1e-20"

# In these SQL fragments, t is a TransitionRow and v.x is the value that the current state examines.
_THRESHOLD_DISTANCE = "abs(v.x - coalesce(t.low, t.high))"
_IS_WITHIN_SOFT_WIDTH = f"{_THRESHOLD_DISTANCE} < t.soft_width"
TAKES_TRANSITION = f"""CASE WHEN v.x IS NULL THEN t.missing_fraction > 0 ELSE t.missing_fraction IS NULL
    AND ((t.low IS NULL OR v.x > t.low) AND (t.high IS NULL OR v.x <= t.high)
      OR {_IS_WITHIN_SOFT_WIDTH}) END"""
TRANSITION_FRACTION = f"""CASE
    WHEN v.x IS NULL THEN t.missing_fraction
    WHEN t.soft_width = 0 OR NOT {_IS_WITHIN_SOFT_WIDTH} THEN 1.0
    WHEN {_THRESHOLD_DISTANCE} < t.soft_width * {MIN_RELATIVE_OFFSET} THEN 0.5
    WHEN t.high IS NULL THEN 0.5 + 0.5 * (v.x - t.low) / t.soft_width
    ELSE 1 - (0.5 + 0.5 * (v.x - t.high) / t.soft_width)
  END"""


class State(NamedTuple):
    """The id of a node's first state is the node index. Further states have ids from the node count up."""

    state_id: int
    feature: int


class Transition(NamedTuple):
    """A move from one state to another.

    If ``missing_fraction`` is None, a row with ``low < value <= high`` moves, and a row within
    ``soft_width`` of a bound moves in part. Otherwise that fraction of a row with a missing value moves.
    """

    source_id: int
    target: State
    missing_fraction: float | None = None
    low: float = -inf
    high: float = inf
    soft_width: float = 0.0


class TransitionRow(NamedTuple):
    """A ``Transition`` as a query stores it. An infinite bound is None."""

    state: int
    next_state: int
    next_feature: int
    missing_fraction: float | None
    low: float | None
    high: float | None
    soft_width: float


class _BranchInterval(NamedTuple):
    branch: int | None  # None for level codes that the condition cannot route.
    low: float
    high: float


def iterate_transition_rows(model: Model) -> Iterator[TransitionRow]:
    for source_id, target, missing_fraction, low, high, soft_width in _iterate_transitions(model):
        bounds = (None if low == -inf else low, None if high == inf else high)
        yield TransitionRow(source_id, *target, missing_fraction, *bounds, soft_width)


def count_max_steps(model: Model) -> int:
    """Return the largest number of transitions from the root to a leaf."""
    tree = model.tree
    split_steps = (np.diff(tree.condition_start) + (tree.missing_branch == NO_BRANCH)).tolist()
    steps = [0]
    for parent in tree.parent[1:].tolist():
        steps.append(steps[parent] + split_steps[parent])
    return max(steps)


def _iterate_transitions(model: Model) -> Iterator[Transition]:
    """Yield every transition. The initial state is 0, and the states of leaves have no transitions."""
    entry_states = [State(node, feature) for node, feature in enumerate(model.tree.feature.tolist())]
    next_state_id = model.tree.node_count
    for node, split in enumerate(build_splits(model)):
        if split is not None:
            child_states = [entry_states[child] for child in split.children]
            yield from _iterate_split_transitions(split, node, child_states, next_state_id)
            next_state_id += len(split.conditions)


def _iterate_split_transitions(
    split: Split, node: int, child_states: list[State], first_state_id: int
) -> Iterator[Transition]:
    """Yield the transitions of one split, which may use ``len(split.conditions)`` new state ids."""
    # fallback_states[k] receives the rows that condition k cannot route.
    fallback_states = [
        State(state_id, surrogate.feature)
        for state_id, surrogate in enumerate(split.surrogates, first_state_id)
    ]
    if split.missing_branch is None:
        fractional_state = State(first_state_id + len(fallback_states), NO_FEATURE)
        fallback_states.append(fractional_state)
        for child_state, fraction in zip(child_states, split.weight_fractions, strict=True):
            yield Transition(fractional_state.state_id, child_state, missing_fraction=fraction)
    else:
        fallback_states.append(child_states[split.missing_branch])

    source_id = node
    for condition, fallback_state in zip(split.conditions, fallback_states, strict=True):
        yield Transition(source_id, fallback_state, missing_fraction=1.0)
        for branch, low, high in _list_branch_intervals(condition):
            target = fallback_state if branch is None else child_states[branch]
            yield Transition(source_id, target, low=low, high=high, soft_width=condition.soft_width)
        source_id = fallback_state.state_id


def _list_branch_intervals(split_condition: SplitCondition) -> list[_BranchInterval]:
    """Return intervals that cover every value. For a categorical feature they are runs of level codes."""
    if not split_condition.column.is_categorical:
        return [
            _BranchInterval(branch, condition.low, condition.high)
            for branch, condition in enumerate(split_condition.branch_conditions)
            if isinstance(condition, IntervalCondition)
        ]
    branch_by_code = {
        code: branch
        for branch, condition in enumerate(split_condition.branch_conditions)
        if isinstance(condition, SetCondition)
        for code in condition.codes
    }
    # A run can start only at code 0, at a listed code, or just after a listed code.
    possible_starts = {0, *branch_by_code, *(code + 1 for code in branch_by_code)}
    possible_starts.discard(len(split_condition.column.levels))
    # Each run is its branch and its lower bound, which lies halfway between two codes.
    runs = [
        (branch, next(codes) - 0.5) for branch, codes in groupby(sorted(possible_starts), branch_by_code.get)
    ]
    upper_bounds = [*(low for _, low in runs[1:]), inf]
    return [
        _BranchInterval(branch, low, high) for (branch, low), high in zip(runs, upper_bounds, strict=False)
    ]
