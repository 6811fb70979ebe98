"""The constraints on an edited tree: how they are stated, enforced and checked."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.formatting import format_count, format_exact_number, format_weight
from glasstree.learn.cart import CartLearner
from glasstree.model.builder import read_condition_specs
from glasstree.model.model import Model
from glasstree.model.node_paths import list_node_paths
from glasstree.model.tree import NO_BRANCH, Tree
from glasstree.parameter_checks import (
    check_count_or_fraction,
    check_integer,
    check_number,
    is_integer,
    make_parameter_error,
)
from glasstree.training.provenance import convert_to_json
from glasstree.translation import translate

TOLERANCE = 1e-9  # Relative. It absorbs the rounding errors of sums and of multiples of a step.


class Violation(NamedTuple):
    """``constraint`` names the parameter that the tree no longer satisfies, if there is one."""

    key: tuple[object, ...]  # Equal for the same violation before and after an edit.
    constraint: str | None
    message: str


@dataclass(frozen=True, kw_only=True)
class Constraints:
    """The parameters that ``TreeEditor`` describes. Their names are the keys of ``metadata.constraints``."""

    monotonic_cst: Mapping[str, int] = field(default_factory=dict)
    threshold_steps: Mapping[str, float] = field(default_factory=dict)
    min_samples_leaf: float | None = None
    max_leaf_nodes: int | None = None

    @classmethod
    def from_model(cls, model: Model, **replacements: Any) -> Constraints:
        """Return the model's recorded constraints, and validate the ``replacements`` that are not None."""
        given = {name: convert_to_json(value) for name, value in replacements.items() if value is not None}
        constraints = cls(**model.metadata.constraints | given)
        constraints._check_values(model)
        return constraints

    def _check_values(self, model: Model) -> None:
        columns = {column.name: column for column in model.schema.feature_columns}
        for parameter in ("monotonic_cst", "threshold_steps"):
            if not isinstance(values := getattr(self, parameter), Mapping):
                raise make_parameter_error(parameter, values, "a dict by feature name")
            for name in values.keys() - columns.keys():
                raise InputError(f"{parameter}: {make_unknown_name_error('feature', name, list(columns))}")
        if self.monotonic_cst:
            learner = CartLearner(monotonic_cst=self.monotonic_cst)
            learner.resolve_monotonic_directions(model.schema, len(model.classes))
        for name, step in self.threshold_steps.items():
            check_number("threshold_steps", step)
            if not step or columns[name].is_categorical:
                raise InputError(
                    translate(
                        "threshold_steps: {name!r} must be numeric, and have a step above 0.", name=name
                    )
                )
        if self.min_samples_leaf is not None:
            check_count_or_fraction("min_samples_leaf", self.min_samples_leaf, 1)
        check_integer("max_leaf_nodes", self.max_leaf_nodes, 1, allow_none=True)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    def resolve_min_leaf_rows(self, row_count: int) -> int:
        minimum = self.min_samples_leaf or 1
        return int(minimum) if is_integer(minimum) else math.ceil(minimum * row_count)


def clip_to_monotonic(model: Model, constraints: Constraints) -> Tree:
    """Return the tree with predictions that follow the monotonic constraints across all its leaves.

    As in training, a value between two branches' predictions bounds every prediction below them.
    """
    tree = model.tree
    if not constraints.monotonic_cst:
        return tree
    scores = _get_scores(model, tree.value).copy()
    ascending_children = {
        node: children for node, _, children in _list_constrained_splits(model, constraints)
    }
    lower, upper = np.full(tree.node_count, -np.inf), np.full(tree.node_count, np.inf)
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        children = tree.children[tree.child_start[node] : tree.child_start[node + 1]]
        lower[children], upper[children] = lower[node], upper[node]
        scores[children] = scores[children].clip(lower[node], upper[node])
        if ordered := ascending_children.get(node):
            bounds = np.maximum.accumulate(scores[ordered[:-1]] / 2 + scores[ordered[1:]] / 2)
            upper[ordered[:-1]] = lower[ordered[1:]] = bounds
            scores[ordered] = scores[ordered].clip(lower[ordered], upper[ordered])
    if model.is_regression:
        return replace(tree, value=scores[:, None])
    return replace(
        tree, value=np.column_stack([1 - scores, scores] if model.positive_index else [scores, 1 - scores])
    )


def find_violations(model: Model, constraints: Constraints, unclipped_values: FloatArray) -> list[Violation]:
    """Return each empty branch and each broken constraint.

    ``unclipped_values`` are the nodes' predictions before ``clip_to_monotonic``, which would hide a split
    whose rows contradict its constraint.
    """
    paths = list_node_paths(model.tree)
    return [
        *_check_sizes(model, constraints, paths),
        *_check_steps(model, constraints, paths),
        *_check_directions(model, constraints, paths, unclipped_values),
    ]


def _check_sizes(model: Model, constraints: Constraints, paths: list[str]) -> Iterator[Violation]:
    tree = model.tree
    for node in np.flatnonzero(tree.weight == 0).tolist():
        yield Violation(
            ("empty", paths[node]), None, translate("No training row reaches node {path}.", path=paths[node])
        )
    if constraints.max_leaf_nodes and tree.leaf_count > constraints.max_leaf_nodes:
        yield Violation(
            ("leaves",),
            "max_leaf_nodes",
            translate(
                "The tree has {leaf_count} leaves, but max_leaf_nodes is {max_leaf_nodes}.",
                leaf_count=format_count(tree.leaf_count),
                max_leaf_nodes=format_count(constraints.max_leaf_nodes),
            ),
        )
    if constraints.min_samples_leaf:
        min_rows = constraints.resolve_min_leaf_rows(int(tree.row_count[0]))
        row_counts = tree.observed_row_counts
        for node in (np.flatnonzero(row_counts[1:] < min_rows * (1 - TOLERANCE)) + 1).tolist():
            yield Violation(
                ("rows", paths[node]),
                "min_samples_leaf",
                translate(
                    "The row count of node {path} is {row_count}, but min_samples_leaf requires {min_rows}.",
                    path=paths[node],
                    row_count=format_weight(row_counts[node]),
                    min_rows=format_count(min_rows),
                ),
            )


def _check_steps(model: Model, constraints: Constraints, paths: list[str]) -> Iterator[Violation]:
    for node in np.flatnonzero(~model.tree.is_leaf).tolist() if constraints.threshold_steps else ():
        name = model.schema.features[model.tree.feature[node]].name
        if step := constraints.threshold_steps.get(name):
            for threshold in read_condition_specs(model.tree, node)[0].thresholds:
                if abs(math.remainder(threshold, step)) > max(TOLERANCE * step, 4 * math.ulp(threshold)):
                    yield Violation(
                        ("step", paths[node], name, threshold),
                        "threshold_steps",
                        translate(
                            "Node {path} splits {name!r} at {threshold}, but threshold_steps requires a "
                            "multiple of {step}.",
                            path=paths[node],
                            name=name,
                            threshold=format_exact_number(threshold),
                            step=format_exact_number(step),
                        ),
                    )


def _check_directions(
    model: Model, constraints: Constraints, paths: list[str], unclipped_values: FloatArray
) -> Iterator[Violation]:
    if not constraints.monotonic_cst:
        return
    tree = model.tree
    scores = _get_scores(model, tree.value)
    observed = _get_scores(model, unclipped_values)
    tolerance = TOLERANCE * np.abs(scores).max()

    def get_leaf_scores(node: int) -> FloatArray:
        subtree = slice(node, tree.subtree_end[node])
        return scores[subtree][tree.is_leaf[subtree]]

    for node, name, children in _list_constrained_splits(model, constraints):
        path = paths[node]
        trend = translate("fall") if constraints.monotonic_cst[name] > 0 else translate("rise")
        for low, high in pairwise(children):
            if get_leaf_scores(low).max() > get_leaf_scores(high).min() + tolerance:
                message = translate(
                    "Below node {path}, predictions {trend} as {name!r} rises, which monotonic_cst forbids.",
                    path=path,
                    trend=trend,
                    name=name,
                )
                yield Violation(("predictions", path, name), "monotonic_cst", message)
            elif observed[low] > observed[high] + tolerance:
                message = translate(
                    "At node {path}, outcomes {trend} as {name!r} rises, which monotonic_cst forbids.",
                    path=path,
                    trend=trend,
                    name=name,
                )
                yield Violation(("rates", path, name), None, message)


def _get_scores(model: Model, values: FloatArray) -> FloatArray:
    """Return the column of ``values`` that the directions refer to."""
    return values[:, model.positive_index or 0]


def _list_constrained_splits(model: Model, constraints: Constraints) -> Iterator[tuple[int, str, list[int]]]:
    """Yield each split on a constrained feature: its node, feature, and children by ascending prediction."""
    tree = model.tree
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        name = model.schema.features[tree.feature[node]].name
        if direction := constraints.monotonic_cst.get(name):
            branches = dict.fromkeys(read_condition_specs(tree, node)[0].branches)
            children = [int(tree.children[tree.child_start[node] + b]) for b in branches if b != NO_BRANCH]
            yield node, name, children[:: int(direction)]
