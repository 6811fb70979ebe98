"""A tree's split conditions as objects and as text. Every view and export reads the tree through these."""

import json
import re
from datetime import timedelta
from math import inf, isfinite

from msgspec import Struct

from glasstree.formatting import escape_control_characters, format_exact_number, mark_noun, pluralize_noun
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH
from glasstree.table.encoding import EPOCH
from glasstree.table.schema import Column, Level
from glasstree.table.time_zones import (
    ANY_TIME_ZONE,
    MAX_DATETIME_SECONDS,
    MIN_DATETIME_SECONDS,
    get_time_zone,
)
from glasstree.translation import translate

_UNQUOTED_LEVEL_PATTERN = re.compile(r'[^\s,{}"]+( [^\s,{}"]+)*')
_RESERVED_WORD_PATTERN = re.compile(r"missing|other|.* (or|and) .*")
_SECONDS_BY_UNIT = {mark_noun("day"): 86_400, mark_noun("hour"): 3600, mark_noun("minute"): 60}


def format_level(level: Level) -> str:
    """Return ``level`` as text, quoted if it could be mistaken for the syntax of a condition."""
    text = str(level)
    is_unambiguous = _UNQUOTED_LEVEL_PATTERN.fullmatch(text) and not _RESERVED_WORD_PATTERN.fullmatch(text)
    return escape_control_characters(text if is_unambiguous else json.dumps(text, ensure_ascii=False))


def format_threshold(value: float, column: Column) -> str:
    """Return the shortest text that denotes exactly ``value``, as a time or a duration where that applies."""
    if column.kind == "time" and MIN_DATETIME_SECONDS < value < MAX_DATETIME_SECONDS:
        timestamp = EPOCH + timedelta(seconds=value)
        if (timestamp - EPOCH).total_seconds() == value:
            if column.time_zone and column.time_zone != ANY_TIME_ZONE:
                return timestamp.astimezone(get_time_zone(column.time_zone)).isoformat(" ")
            return timestamp.replace(tzinfo=None).isoformat(" ").removesuffix(" 00:00:00")
    if column.unit == "time_of_day" and 0 <= value < _SECONDS_BY_UNIT["day"] and round(value, 6) == value:
        return (EPOCH + timedelta(seconds=value)).time().isoformat("auto" if value % 60 else "minutes")
    if column.unit in ("duration", "time_of_day") and isfinite(value):
        return _format_duration(value)
    return format_exact_number(value)


def _format_duration(seconds: float) -> str:
    """Use the largest unit in which the duration is at least 1, and exact to two decimal places."""
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        count = round(seconds / unit_seconds, 2)
        if abs(count) >= 1 and round(count * unit_seconds, 2) == seconds:
            return f"{format_exact_number(count)} {pluralize_noun(1 if abs(count) == 1 else 2, unit)}"
    if seconds > _SECONDS_BY_UNIT["hour"] and seconds < MAX_DATETIME_SECONDS and round(seconds, 6) == seconds:
        return str(timedelta(seconds=seconds)).replace(",", "")  # Such as "30 days 11:56:40".
    return translate("{seconds} seconds", seconds=format_exact_number(seconds))


# A large tree has many conditions. These structs are fast to create, and the garbage collector skips them.
class IntervalCondition(Struct, frozen=True, gc=False):
    """``low < value <= high``. An infinite bound is no bound: with two, any non-missing value matches."""

    column: Column
    low: float = -inf
    high: float = inf

    def __str__(self) -> str:
        name = escape_control_characters(self.column.name)
        if self.high == inf:
            low = format_threshold(self.low, self.column)
            return translate("{name} is not missing", name=name) if self.low == -inf else f"{name} > {low}"
        comparison = f"{name} <= {format_threshold(self.high, self.column)}"
        return comparison if self.low == -inf else f"{format_threshold(self.low, self.column)} < {comparison}"


class SetCondition(Struct, frozen=True, gc=False):
    """The value is one of the levels whose indices in ``column.levels`` are ``codes``."""

    column: Column
    codes: tuple[int, ...]

    @property
    def levels(self) -> tuple[Level, ...]:
        return tuple(self.column.levels[code] for code in self.codes)

    def __str__(self) -> str:
        name = escape_control_characters(self.column.name)
        first, last = self.codes[0], self.codes[-1]
        if self.column.is_ordered and 1 < len(self.codes) == last - first + 1:
            below, highest = (format_level(self.column.levels[code]) for code in (first - 1, last))
            if last == len(self.column.levels) - 1:
                return f"{name} > {below}" if first else translate("{name} is not missing", name=name)
            return f"{below} < {name} <= {highest}" if first else f"{name} <= {highest}"
        levels = ", ".join(map(format_level, self.levels))
        return (
            f"{name} = {levels}"
            if len(self.codes) == 1
            else translate("{name} in {{{levels}}}", name=name, levels=levels)
        )


type Condition = IntervalCondition | SetCondition


class SplitCondition(Struct, frozen=True, gc=False):
    """A primary or surrogate split on one feature: a condition per branch, or None if no value leads there.

    It does not apply to a missing value, or to a category that is in none of its conditions. A value within
    ``soft_width`` of the threshold takes both branches; its fraction in the higher one is
    ``0.5 + 0.5 * (value - threshold) / soft_width``.
    """

    feature: int
    column: Column
    branch_conditions: tuple[Condition | None, ...]
    soft_width: float
    agreement: float


class Split(Struct, frozen=True, gc=False):
    """An internal node. The first of ``conditions`` that applies to a row selects its branch.

    If none applies, the row takes ``missing_branch`` or, if that is None, all by ``weight_fractions``.
    """

    children: tuple[int, ...]
    conditions: tuple[SplitCondition, ...]
    missing_branch: int | None
    weight_fractions: tuple[float, ...]

    @property
    def primary(self) -> SplitCondition:
        return self.conditions[0]

    @property
    def surrogates(self) -> tuple[SplitCondition, ...]:
        return self.conditions[1:]


def build_splits(model: Model) -> list[Split | None]:
    """Return each node's split, or None for a leaf."""
    tree = model.tree
    columns = model.schema.feature_columns
    # Lists are much faster than arrays to index one element at a time.
    all_children = tree.children.tolist()
    child_starts = tree.child_start.tolist()
    condition_starts = tree.condition_start.tolist()
    weight_fractions = tree.weight_fraction.tolist()
    features = tree.conditions.feature.tolist()
    threshold_starts = tree.conditions.start.tolist()
    thresholds = tree.conditions.thresholds.tolist()
    branches = tree.conditions.branches.tolist()
    soft_widths = tree.conditions.soft_width.tolist()
    agreements = tree.conditions.agreement.tolist()

    def read_condition(index: int, branch_count: int) -> SplitCondition:
        column = columns[features[index]]
        start, end = threshold_starts[index], threshold_starts[index + 1]
        read_branches = _read_sets if column.is_categorical else _read_intervals
        conditions_by_branch = read_branches(column, thresholds[start:end], branches[start:end])
        branch_conditions = tuple(map(conditions_by_branch.get, range(branch_count)))
        return SplitCondition(
            features[index], column, branch_conditions, soft_widths[index], agreements[index]
        )

    splits: list[Split | None] = [None] * tree.node_count
    for node, missing_branch in enumerate(tree.missing_branch.tolist()):
        if children := tuple(all_children[child_starts[node] : child_starts[node + 1]]):
            condition_indices = range(condition_starts[node], condition_starts[node + 1])
            splits[node] = Split(
                children=children,
                conditions=tuple([read_condition(index, len(children)) for index in condition_indices]),
                missing_branch=None if missing_branch == NO_BRANCH else missing_branch,
                weight_fractions=tuple([weight_fractions[child] for child in children]),
            )
    return splits


def _read_intervals(column: Column, thresholds: list[float], branches: list[int]) -> dict[int, Condition]:
    bounds = zip(branches, [-inf, *thresholds], thresholds, strict=False)
    return {branch: IntervalCondition(column, low, high) for branch, low, high in bounds}


def _read_sets(column: Column, codes: list[float], branches: list[int]) -> dict[int, Condition]:
    codes_by_branch: dict[int, list[int]] = {}
    for code, branch in zip(codes[:-1], branches, strict=False):
        codes_by_branch.setdefault(branch, []).append(int(code))
    if branches[-1] != NO_BRANCH:
        codes_by_branch[branches[-1]] = sorted(set(range(len(column.levels))).difference(codes))
    return {
        branch: SetCondition(column, tuple(branch_codes)) for branch, branch_codes in codes_by_branch.items()
    }
