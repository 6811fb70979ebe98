"""Check every invariant that the kernels and views assume of a model, before any of them sees it."""

import numpy as np

from glasstree.array_types import Array, BoolArray
from glasstree.model.decision import CostMatrixRule, ThresholdRule
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH, NO_PARENT, Tree
from glasstree.table.schema import Column, Schema


class InvalidModelError(Exception):
    """A broken invariant. The message is a clause, for the caller to put in a sentence."""


def check_invariant(is_satisfied: object, problem: str) -> None:
    if not is_satisfied:
        raise InvalidModelError(problem)


def _check_all_nodes(is_valid: BoolArray, problem: str, nodes: Array | None = None) -> None:
    """Raise ``problem`` for the first invalid item. ``nodes`` maps items to nodes, if they are not nodes."""
    if not is_valid.all():
        index = is_valid.argmin()
        raise InvalidModelError(f"node {index if nodes is None else nodes[index]} {problem}")


def validate_model(model: Model) -> None:
    """Raise ``InvalidModelError`` for the first invariant that ``model`` breaks."""
    _check_schema(model.schema)
    _check_structure(model.tree)
    with np.errstate(over="ignore"):
        _check_statistics(model.tree, len(model.classes))
    _check_conditions(model.tree, model.schema)
    _check_classes(model)


def _check_schema(schema: Schema) -> None:
    for items in (schema.inputs, schema.features):
        check_invariant(len({item.name for item in items}) == len(items), "two columns have the same name")
    for column in schema.inputs:
        check_invariant(
            len(set(column.levels)) == len(column.levels), f"column {column.name!r} repeats a level"
        )
        check_invariant(
            column.is_categorical or not column.levels, f"numeric column {column.name!r} has levels"
        )
        _check_contract(column)
    for feature in schema.features:
        is_in_range = 0 <= feature.input_index < len(schema.inputs)
        check_invariant(is_in_range, f"feature {feature.name!r} has an input index that is out of range")
        column = schema.inputs[feature.input_index]
        is_compatible = not column.is_categorical if feature.is_hour_of_day else column.name == feature.name
        check_invariant(is_compatible, f"feature {feature.name!r} does not match its input")


def _check_contract(column: Column) -> None:
    is_allowed_by_key = {
        "ordered": not column.is_ordered or column.is_categorical,
        "float32": not column.is_float32 or column.kind == "number",
        "time_zone": column.time_zone is None or column.kind == "time",
        "unit": column.unit is None or column.kind == ("time" if column.unit == "date" else "number"),
    }
    for key, is_allowed in is_allowed_by_key.items():
        check_invariant(is_allowed, f"{key} does not apply to the {column.kind} column {column.name!r}")
    levels = filter(None, column.format.level_by_spelling.values())
    check_invariant(
        all(column.get_level_code(level) is not None for level in levels),
        f"column {column.name!r} has a spelling of a level that it lacks",
    )


def _check_structure(tree: Tree) -> None:
    lengths = {len(array) for array in tree.node_arrays.values()}
    check_invariant(len(lengths) == 1, "the node arrays differ in length")
    check_invariant(tree.node_count and tree.parent[0] == NO_PARENT, "node 0 is not a root")
    ancestors = [0]
    for node, parent in enumerate(tree.parent.tolist()[1:], 1):
        if not 0 <= parent < node:
            raise InvalidModelError(f"node {node} has parent {parent}, which makes a cycle or a second root")
        while ancestors[-1] > parent:
            ancestors.pop()
        if ancestors[-1] != parent:
            raise InvalidModelError(f"node {node} is out of preorder")
        ancestors.append(node)


def _check_statistics(tree: Tree, class_count: int) -> None:
    check_invariant(
        tree.class_weights.shape[1] == class_count, "the class weights do not have a column per class"
    )
    check_invariant(tree.value.shape[1] == max(class_count, 1), "value has the wrong number of columns")
    statistics = np.column_stack([tree.weight, tree.impurity, tree.gain, tree.target_std, tree.class_weights])
    is_finite = np.abs(np.hstack([statistics, tree.value])).max(axis=1) < np.inf
    _check_all_nodes(is_finite, "has a number that is not finite")
    _check_all_nodes(
        statistics.min(axis=1) >= 0, "has a negative weight, impurity, gain or standard deviation"
    )
    # A refitted tree may have an empty internal node, but that has no weights by which to divide a row.
    can_route = (tree.weight > 0) | (tree.missing_branch != NO_BRANCH)
    matches_children = can_route & np.isclose(tree.sum_children(tree.weight), tree.weight, rtol=1e-6, atol=0)
    _check_all_nodes(tree.is_leaf | matches_children, "has a weight that is not the sum of its children's")
    check_invariant(tree.weight[0] > 0, "the root has no weight")
    if tree.class_counts is not None:
        has_columns = tree.is_weighted and class_count and tree.class_counts.shape[1] == class_count
        check_invariant(has_columns, "class_counts needs a weighted classifier, and a column per class")
        is_count = (np.isfinite(tree.class_counts) & (tree.class_counts >= 0)).all(axis=1)
        _check_all_nodes(is_count, "has a class count that is negative or not finite")
    if class_count:
        is_distribution = (tree.value >= 0).all(axis=1) & (np.abs(tree.value.sum(axis=1) - 1) < 1e-9)
        _check_all_nodes(is_distribution, "has probabilities that do not sum to 1")


def _check_conditions(tree: Tree, schema: Schema) -> None:
    conditions = tree.conditions
    nodes = conditions.node
    is_sorted = (nodes >= 0).all() and (nodes < tree.node_count).all() and (np.diff(nodes) >= 0).all()
    check_invariant(is_sorted, "the conditions are not ordered by node")
    branch_counts = np.diff(tree.child_start)
    has_condition = np.diff(tree.condition_start) > 0
    _check_all_nodes(has_condition == ~tree.is_leaf, "has a condition without children, or the reverse")
    _check_all_nodes(branch_counts != 1, "has only one child")
    _check_all_nodes(tree.missing_branch < branch_counts, "has a missing-value branch that is out of range")
    is_feature = (conditions.feature >= 0) & (conditions.feature < len(schema.features))
    _check_all_nodes(is_feature, "has a feature index that is out of range", nodes)
    is_fraction = (conditions.agreement >= 0) & (conditions.agreement <= 1)
    _check_all_nodes(is_fraction, "has an agreement outside 0 to 1", nodes)

    columns = schema.feature_columns
    is_numeric = np.array([not column.is_categorical for column in columns], bool)[conditions.feature]
    may_be_soft = tree.is_primary_condition & is_numeric & (np.diff(conditions.start) == 2)
    _check_all_nodes(
        (conditions.soft_width == 0) | (may_be_soft & (conditions.soft_width > 0)),
        "has a soft width that is negative or is not on a binary numeric primary split",
        nodes,
    )
    level_counts = np.array([len(column.levels) for column in columns], np.int64)[conditions.feature]
    _check_thresholds(tree, is_numeric, level_counts)


def _check_thresholds(tree: Tree, is_numeric_condition: BoolArray, level_counts: Array) -> None:
    """Check each condition's thresholds and branches. The two arrays have an element per condition."""
    conditions = tree.conditions
    thresholds, branches = conditions.thresholds, conditions.branches
    condition_indices = np.repeat(np.arange(len(conditions.node)), np.diff(conditions.start))
    nodes = conditions.node[condition_indices]
    is_numeric = is_numeric_condition[condition_indices]
    is_last = thresholds == np.inf
    _check_all_nodes(is_last[:-1] | (thresholds[:-1] < thresholds[1:]), "has thresholds out of order", nodes)
    is_code = (
        (thresholds >= 0)
        & (thresholds < level_counts[condition_indices])
        & (thresholds == np.floor(thresholds))
    )
    _check_all_nodes(is_numeric | is_last | is_code, "has a level index that is out of range", nodes)
    has_branch = branches != NO_BRANCH
    is_valid_branch = (branches < np.diff(tree.child_start)[nodes]) & (has_branch | (is_last & ~is_numeric))
    _check_all_nodes(is_valid_branch, "has a branch index that is out of range", nodes)

    # A branch is one interval, or a list of levels, or every unlisted level.
    branch_keys = condition_indices * (tree.node_count + 1) + branches + 1
    _, key_indices, key_counts = np.unique(branch_keys, return_inverse=True, return_counts=True)
    _check_all_nodes((key_counts[key_indices] == 1) | ~(is_numeric | is_last), "uses a branch twice", nodes)

    is_reachable = np.zeros(tree.node_count - 1, bool)
    is_reachable[
        (tree.child_start[nodes] + branches)[has_branch & tree.is_primary_condition[condition_indices]]
    ] = True
    is_reachable[(tree.child_start[:-1] + tree.missing_branch)[tree.missing_branch != NO_BRANCH]] = True
    _check_all_nodes(is_reachable, "is on a branch that no row can take", tree.children)


def _check_classes(model: Model) -> None:
    class_count = len(model.classes)
    check_invariant(len(set(model.classes)) == class_count, "a class is repeated")
    is_permutation = sorted(model.class_priority) in ([], list(range(class_count)))
    check_invariant(is_permutation, "the class priority does not list each class once")
    if isinstance(model.decision, ThresholdRule):
        is_binary_class = class_count == 2 and model.decision.positive in model.classes
        check_invariant(is_binary_class, "the threshold's positive class is not one of exactly two classes")
        check_invariant(np.isfinite(model.decision.threshold), "the threshold is not a finite number")
    if isinstance(model.decision, CostMatrixRule):
        matrix = model.decision.matrix
        is_square = class_count and {len(matrix), *map(len, matrix)} == {class_count}
        is_valid = is_square and np.min(matrix) >= 0 and np.isfinite(matrix).all()
        check_invariant(is_valid, "the costs are not a square matrix of finite, non-negative numbers")
