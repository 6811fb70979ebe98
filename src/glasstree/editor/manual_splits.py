"""Build a split from the thresholds or categories that the user gave."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import isfinite, nan

import numpy as np

from glasstree.editor.structure import NodeSplit, build_category_condition, build_tree
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.learn.node_statistics import refit_node_statistics
from glasstree.model.builder import ConditionSpec
from glasstree.model.node_paths import ROOT_PATH
from glasstree.model.predictor import TreePredictor
from glasstree.model.tree import Tree
from glasstree.table.dataset import Dataset
from glasstree.table.encoding import encode_value
from glasstree.table.schema import Column, Level
from glasstree.translation import translate

type Thresholds = Level | Sequence[Level]
type Categories = Level | Iterable[Level] | Iterable[Iterable[Level]]


def build_threshold_condition(feature: int, column: Column, threshold: object) -> ConditionSpec:
    """``threshold`` is one or a list: numbers, times of a time column, or levels of an ordered column."""
    if column.is_nominal:
        raise InputError(
            translate(
                "{name!r} is categorical, so it has no threshold. Give categories instead.", name=column.name
            )
        )
    values = [_encode_threshold(column, value) for value in _convert_to_list(threshold)]
    if not values or values != sorted(set(values)):
        raise InputError(
            translate(
                "threshold must be one value or an ascending list, got {threshold!r}.", threshold=threshold
            )
        )
    if not column.is_categorical:
        return ConditionSpec(feature, values, range(len(values) + 1))
    if values[-1] == len(column.levels) - 1:
        raise InputError(
            translate(
                "No level of {name!r} is above {level!r}. Choose a lower threshold.",
                name=column.name,
                level=column.levels[-1],
            )
        )
    branches = np.searchsorted(values, np.arange(len(column.levels))).tolist()
    return build_category_condition(feature, dict(enumerate(branches)))


def build_group_condition(feature: int, column: Column, categories: object) -> ConditionSpec:
    """``categories`` is the first branch's levels, or a list of lists. The rest form a last branch."""
    if not column.is_categorical:
        raise InputError(
            translate(
                "{name!r} is not categorical, so it has no categories. Give a threshold instead.",
                name=column.name,
            )
        )
    items = _convert_to_list(categories)
    groups = list(map(_convert_to_list, items)) if any(isinstance(item, list) for item in items) else [items]
    if not all(groups):
        raise InputError(translate("categories has a group without a level, whose branch would be empty."))
    branch_by_code: dict[int, int] = {}
    for branch, group in enumerate(groups):
        for level in group:
            if branch_by_code.setdefault(_encode_level(column, level), branch) != branch:
                raise InputError(
                    translate("The category {level!r} is in two groups. Put it in one.", level=level)
                )
    branches = [branch_by_code.get(code, len(groups)) for code in range(len(column.levels))]
    if not any(branches):
        raise InputError(
            translate(
                "categories lists every level of {name!r}, so the other branch would be empty.",
                name=column.name,
            )
        )
    if column.is_ordered and np.count_nonzero(np.diff(branches)) != max(branches):
        raise InputError(
            translate("{name!r} is ordered, so each branch must hold neighbouring levels.", name=column.name)
        )
    return build_category_condition(feature, dict(enumerate(branches)))


def select_missing_branch(condition: ConditionSpec, node_rows: Dataset, criterion: str) -> int:
    """Return the branch whose missing values give the highest gain or, if there are none, the heaviest."""
    branch_count = max(condition.branches) + 1
    rows = replace(node_rows, table=node_rows.table.select_features([condition.feature]))
    class_count = len(rows.target.classes)

    def build_stump(missing_branch: int) -> Tree:
        return build_tree(
            {ROOT_PATH: NodeSplit((condition._replace(feature=0),), missing_branch)}, class_count
        )

    # An extra branch collects the missing values.
    leaves = TreePredictor(build_stump(branch_count), rows.table.schema).find_leaves(rows.table)
    weights = np.bincount(leaves, rows.weights, branch_count + 2)[1:]
    if not weights[-1]:
        return int(weights.argmax())
    gains = [
        refit_node_statistics(build_stump(branch), rows, criterion).gain[0] if weights[branch] else -np.inf
        for branch in range(branch_count)
    ]
    return int(np.argmax(gains))


def _convert_to_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _encode_level(column: Column, level: object) -> int:
    code = encode_value(column, level, "categories")
    if not isfinite(code):
        raise InputError(f"{column.name!r}: {make_unknown_name_error('category', level, column.levels)}")
    return int(code)


def _encode_threshold(column: Column, value: object) -> float:
    if column.is_categorical:
        return _encode_level(column, value)
    if isinstance(value, str):
        number = encode_value(column, value, "threshold")
    else:  # A number is a threshold even if it is one of the column's missing-value codes.
        number = float(value) if isinstance(value, int | float) and not isinstance(value, bool) else nan
    if not isfinite(number):
        raise InputError(
            translate(
                "The threshold of {name!r} must be a finite number, got {value!r}.",
                name=column.name,
                value=value,
            )
        )
    return number
