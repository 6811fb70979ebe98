"""Seeded random models, records at their boundaries, and a reference implementation of prediction."""

import math
import random
from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache
from typing import NamedTuple

import numpy as np

from glasstree.model.builder import ConditionSpec, build_condition_arrays
from glasstree.model.decision import CostMatrixRule, ThresholdRule
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH, Tree
from glasstree.model.validation import validate_model
from glasstree.table.schema import Column, Feature, Schema

EPOCH = datetime(1970, 1, 1)
HOSTILE_NAMES = ("湿度", 'R&D <"net">', "$x$", "it's; --", "a\\b %s {0}", "</script>", "select", "=1+1 ?")
HOSTILE_LEVELS = (
    *("it's", "a\\b", "=1+1", "晴", '<b>"&amp;"</b>', "two\nlines", " padded ", "A", "a"),
    *("$x$", "%s {0}", "'); --", '"""', "ends\\", "missing", "a, b", "🙂"),
)
PLAIN_NAMES = ("age", "amount", "ratio", "region", "product", "grade", "member", "when")
PLAIN_LEVELS = tuple(f"level{i}" for i in range(len(HOSTILE_LEVELS)))


class NodeSpec(NamedTuple):
    """A leaf has ``class_weights`` (in regression, one weight) and, in regression, a ``value``."""

    parent: int
    conditions: tuple = ()
    missing_branch: int = NO_BRANCH
    class_weights: tuple = ()
    value: float = 0.0


def build_model(schema, nodes, classes=(), **options):
    """Return the validated model whose ``nodes`` are in preorder. An empty leaf predicts as its parent."""
    parent = np.array([node.parent for node in nodes])
    class_weights = np.array([node.class_weights or [0] * max(len(classes), 1) for node in nodes], float)
    means = np.array([node.value for node in nodes], float)
    # The last two columns are the target's first two moments. Every leaf has a variance of 1.
    sums = np.column_stack([class_weights, class_weights[:, 0] * means, class_weights[:, 0] * (means**2 + 1)])
    for node in range(len(nodes) - 1, 0, -1):
        sums[parent[node]] += sums[node]
    class_weights = sums[:, :-2]
    weight = class_weights.sum(axis=1)
    source_nodes = np.where(weight > 0, np.arange(len(nodes)), parent)
    averages = sums[source_nodes] / weight[source_nodes, None]
    value = averages[:, :-2] if classes else averages[:, -2:-1]
    impurity = np.maximum(1 - (value**2).sum(axis=1) if classes else averages[:, -1] - value[:, 0] ** 2, 0)
    child_impurity = np.bincount(parent[1:], (weight * impurity)[1:], len(nodes))
    conditions = build_condition_arrays(
        [index for index, node in enumerate(nodes) for _ in node.conditions],
        [
            condition._replace(agreement=1 / rank)
            for node in nodes
            for rank, condition in enumerate(node.conditions, 1)
        ],
    )
    tree = Tree(
        conditions=conditions,
        parent=parent,
        missing_branch=np.array([node.missing_branch for node in nodes]),
        row_count=np.ceil(weight).astype(np.int64),
        weight=weight,
        impurity=impurity,
        gain=np.maximum(weight * impurity - child_impurity, 0) * [bool(node.conditions) for node in nodes],
        class_weights=class_weights if classes else class_weights[:, :0],
        target_std=np.sqrt(impurity) * (not classes),
        value=value,
    )
    model = Model(schema, tree, classes=tuple(classes), **options)
    validate_model(model)
    return model


def make_random_model(
    seed,
    leaf_count=12,
    *,
    task=None,
    simple=False,
    times=True,
    hostile=False,
    decision="any",
    numeric_only=False,
):
    """Return a valid model of ``leaf_count`` leaves. Unlike in a learned one, paths may be contradictory.

    ``task`` is "classification", "regression" or None for either. ``decision`` is None, "threshold", "costs"
    or "any". ``simple`` sends each row down one branch by one condition: no fractional routing, surrogate
    splits or soft thresholds. ``numeric_only`` omits categorical and time columns.
    """
    rng = random.Random(seed)
    schema = _make_schema(rng, times, hostile, numeric_only)
    if (task or rng.choice(["classification"] * 3 + ["regression"])) == "regression":
        classes, options = (), {}
    else:
        classes, options = _make_classes(rng, hostile, decision)
    nodes, pending = [], [(-1, leaf_count, False)]
    while pending:
        parent, size, may_be_empty = pending.pop()
        if size == 1:
            class_weights = [rng.choice([0, 0, 1, 2, 3, 7.5, 40]) for _ in classes or [0]]
            class_weights[rng.randrange(len(class_weights))] += 1
            is_empty = may_be_empty and rng.random() < 0.1
            nodes.append(
                NodeSpec(
                    parent, class_weights=() if is_empty else tuple(class_weights), value=rng.uniform(-50, 50)
                )
            )
            continue
        branch_count = min(size, rng.choice([2, 2, 2, 3, 5]))
        conditions, missing_branch, branch_count = _make_split(rng, schema, branch_count, simple)
        edges = [0, *sorted(rng.sample(range(1, size), branch_count - 1)), size]
        pending += [(len(nodes), edges[b + 1] - edges[b], b > 0) for b in reversed(range(branch_count))]
        nodes.append(NodeSpec(parent, conditions, missing_branch))
    return build_model(schema, nodes, classes, target="<y> 'é'" if hostile else "outcome", **options)


def make_varied_models(count, **options):
    """Return ``count`` models of 1 to 40 leaves; every other one has hostile names."""
    sizes = (7, 12, 1, 2, 40, 3, 25)
    return [
        make_random_model(seed, sizes[seed % 7], hostile=seed % 2 == 1, **options) for seed in range(count)
    ]


@cache
def make_deep_model(depth=1499, fractional=False):
    """Return a tree for x = 0 ... depth with alternating labels: each node splits off one value."""
    nodes = []
    for i in range(depth):
        split = NodeSpec(
            2 * i - 2 if i else -1, (ConditionSpec(0, [i + 0.5], [0, 1]),), NO_BRANCH if fractional else 1
        )
        nodes += [split, NodeSpec(2 * i, class_weights=(1 - i % 2, i % 2))]
    nodes.append(NodeSpec(2 * depth - 2, class_weights=(1 - depth % 2, depth % 2)))
    return build_model(Schema.of((Column("x"),)), nodes, ("even", "odd"))


@cache
def make_large_model(simple=False):
    """Return a model of 10,000 leaves."""
    return make_random_model(0, 10_000, task="classification", simple=simple)


def _make_schema(rng, times, hostile, numeric_only):
    names = HOSTILE_NAMES if hostile else PLAIN_NAMES
    if numeric_only:
        return Schema.of(tuple(map(Column, names)))
    levels = rng.sample(HOSTILE_LEVELS if hostile else PLAIN_LEVELS, 16)
    inputs = [
        *map(Column, names[:3]),
        Column(names[3], "category", tuple(levels[:4])),
        Column(names[4], "category", tuple(levels[4:])),
        Column(names[5], "category", (7, 3, -1, 100, 0)),
        Column(names[6], "category", (False, True)),
        *[Column(names[7], "time")] * times,
    ]
    features = [Feature(column.name, i) for i, column in enumerate(inputs)]
    return Schema(tuple(inputs), (*features, *[Feature(f"hour of {names[7]}", 7, True)] * times))


def _make_classes(rng, hostile, decision):
    kinds = [["fraud", "ok", "review", "void"], [3, 7, 11, 20], [False, True]]
    labels = rng.sample(HOSTILE_LEVELS, 4) if hostile else rng.choice(kinds)
    if decision == "any":
        decision = rng.choice([None, None, "threshold", "costs"])
    classes = sorted(labels[: 2 if decision == "threshold" else rng.randint(2, 4)])
    options = {"class_priority": tuple(rng.sample(range(len(classes)), len(classes)))}
    if decision == "threshold":
        options["decision"] = ThresholdRule(rng.choice(classes), rng.choice([0.5, 0.25, 1.0, rng.random()]))
    elif decision == "costs":
        rows = [tuple(float(rng.randint(1, 5) * (a != b)) for b in classes) for a in classes]
        options["decision"] = CostMatrixRule(tuple(rows))
    return classes, options


def _make_split(rng, schema, branch_count, simple):
    """Return a node's conditions, its missing branch and its number of branches."""
    feature = rng.randrange(len(schema.features))
    branch_count = min(branch_count, len(schema.feature_columns[feature].levels) or branch_count)
    if rng.random() < 0.15:  # The last branch is only for missing values.
        return (_make_condition(rng, schema, feature, branch_count - 1),), branch_count - 1, branch_count
    conditions = [_make_condition(rng, schema, feature, branch_count)]
    if not simple and branch_count == 2:
        if schema.feature_columns[feature].kind != "category" and rng.random() < 0.3:
            soft_width = (
                5000.0 if schema.feature_columns[feature].kind == "time" else rng.choice([0.25, 1.5, 10.0])
            )
            conditions[0] = conditions[0]._replace(soft_width=soft_width)
        others = rng.sample(
            [f for f in range(len(schema.features)) if f != feature], rng.choice([0, 0, 1, 3])
        )
        for other in others:
            surrogate = _make_condition(rng, schema, other, 2)
            flipped = [b if b == NO_BRANCH else 1 - b for b in surrogate.branches]
            conditions.append(rng.choice([surrogate, surrogate._replace(branches=flipped)]))
    is_fractional = not simple and rng.random() < 0.4
    return tuple(conditions), NO_BRANCH if is_fractional else rng.randrange(branch_count), branch_count


def _make_condition(rng, schema, feature, branch_count):
    column = schema.feature_columns[feature]
    if column.kind != "category":
        thresholds = set()
        while len(thresholds) < branch_count - 1:
            thresholds.add(_make_threshold(rng, column, schema.features[feature].is_hour_of_day))
        return ConditionSpec(feature, sorted(thresholds), list(range(branch_count)))
    listed_branches = list(range(branch_count))
    other_branch = (
        listed_branches.pop(rng.randrange(branch_count))
        if branch_count > 1 and rng.random() < 0.4
        else NO_BRANCH
    )
    listed_count = rng.randint(len(listed_branches), len(column.levels) - (other_branch != NO_BRANCH))
    branches = listed_branches + rng.choices(listed_branches, k=listed_count - len(listed_branches))
    rng.shuffle(branches)
    return ConditionSpec(
        feature, sorted(rng.sample(range(len(column.levels)), listed_count)), [*branches, other_branch]
    )


def _make_threshold(rng, column, is_hour):
    if is_hour:
        return rng.randrange(23) + 0.5
    if column.kind == "time":
        return rng.choice([1_700_000_000, 1_700_000_000, 0]) + rng.randint(-400_000, 400_000) / 2
    typical = round(rng.uniform(-20, 20), 1)
    return rng.choice([typical, typical, typical, rng.uniform(-20, 20), typical * 1e-9, typical * 1e15, 1.9])


def make_random_records(model, count, seed=0, missing_fraction=0.15):
    """Return records on and beside thresholds, within soft widths, and with missing or unseen values."""
    rng, schema, conditions = random.Random(seed), model.schema, model.tree.conditions
    thresholds = defaultdict(list)
    for condition_index, feature in enumerate(conditions.feature.tolist()):
        for threshold in conditions.thresholds[
            conditions.start[condition_index] : conditions.start[condition_index + 1] - 1
        ].tolist():
            is_hour = schema.features[feature].is_hour_of_day
            thresholds[schema.features[feature].input_index].append(
                (threshold, float(conditions.soft_width[condition_index]), is_hour)
            )

    def make_value(input_index, column):
        if rng.random() < missing_fraction or (column.is_categorical and not column.levels):
            return None
        if column.kind == "category":
            unseen = {str: ["never seen"], int: [999], float: [999.5]}.get(type(column.levels[0]), [])
            return rng.choice([*column.levels, *unseen])
        threshold, soft_width, is_hour = rng.choice(thresholds[input_index] or [(0.0, 0.0, False)])
        if is_hour:
            threshold = (rng.choice([-3, 19_700]) * 24 + math.ceil(threshold)) * 3600.0
        nearby = threshold + rng.choice(
            [soft_width, -soft_width, soft_width * rng.uniform(-1, 1), rng.uniform(-30, 30)]
        )
        if column.kind == "time":
            return EPOCH + timedelta(
                seconds=rng.choice([threshold, threshold - 1e-6, threshold + 1e-6, nearby, threshold - 1])
            )
        return rng.choice(
            [
                threshold,
                math.nextafter(threshold, -math.inf),
                math.nextafter(threshold, math.inf),
                nearby,
                nearby,
            ]
        )

    return [
        {column.name: make_value(i, column) for i, column in enumerate(schema.inputs)} for _ in range(count)
    ]


def compute_reference_leaves(model, record):
    """Return {leaf: fraction} for one record, following docs/model-format.md literally."""
    tree, conditions = model.tree, model.tree.conditions
    leaf_fractions, pending = {}, [(0, 1.0)]
    while pending:
        node, fraction = pending.pop()
        children = np.flatnonzero(tree.parent == node).tolist()
        if not children:
            leaf_fractions[node] = fraction
            continue
        results = (
            compute_reference_branches(model, condition_index, record)
            for condition_index in np.flatnonzero(conditions.node == node)
        )
        branch_fractions = next(filter(None, results), None)
        if branch_fractions is None and tree.missing_branch[node] != NO_BRANCH:
            branch_fractions = {tree.missing_branch[node]: 1.0}
        elif branch_fractions is None:
            branch_fractions = {b: tree.weight[child] / tree.weight[node] for b, child in enumerate(children)}
        pending += [
            (children[b], fraction * branch_fraction)
            for b, branch_fraction in branch_fractions.items()
            if branch_fraction > 0
        ]
    return dict(sorted(leaf_fractions.items()))


def compute_reference_branches(model, condition_index, record):
    """Return {branch: fraction}, or None if the condition does not apply to the record."""
    conditions = model.tree.conditions
    feature = model.schema.features[conditions.feature[condition_index]]
    column = model.schema.inputs[feature.input_index]
    thresholds = conditions.thresholds[
        conditions.start[condition_index] : conditions.start[condition_index + 1]
    ].tolist()
    branches = conditions.branches[
        conditions.start[condition_index] : conditions.start[condition_index + 1]
    ].tolist()
    value = record[column.name]
    if value is None or value != value:
        return None
    if column.kind == "category":
        if value not in column.levels:
            return None
        branch = dict(zip(thresholds, branches, strict=True)).get(column.levels.index(value), branches[-1])
        return None if branch == NO_BRANCH else {branch: 1.0}
    if isinstance(value, datetime):
        value = (value - EPOCH).total_seconds()
    if feature.is_hour_of_day:
        value = math.floor(value / 3600) % 24
    if abs(value - thresholds[0]) < conditions.soft_width[condition_index]:
        high = 0.5 + 0.5 * (value - thresholds[0]) / conditions.soft_width[condition_index]
        return {branches[0]: 1 - high, branches[1]: high}
    return {next(branch for point, branch in zip(thresholds, branches, strict=True) if value <= point): 1.0}


def compute_reference_values(model, record):
    """Return each class's probability, or the one predicted value."""
    return sum(
        fraction * model.tree.value[leaf]
        for leaf, fraction in compute_reference_leaves(model, record).items()
    )


def predict_reference(model, record):
    values, classes = compute_reference_values(model, record), model.classes
    if not classes:
        return values[0]
    if isinstance(model.decision, ThresholdRule):
        positive = classes.index(model.decision.positive)
        return classes[positive if values[positive] >= model.decision.threshold else 1 - positive]
    if isinstance(model.decision, CostMatrixRule):
        matrix = model.decision.matrix
        values = [
            -sum(p * row[k] for p, row in zip(values, matrix, strict=True)) for k in range(len(classes))
        ]
    return next(
        classes[k] for k in model.class_priority or range(len(classes)) if values[k] >= max(values) - 1e-12
    )
