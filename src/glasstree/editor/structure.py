"""A tree's conditions, keyed by node path. An edit makes a new structure, from which the tree is rebuilt."""

from collections.abc import Mapping
from typing import NamedTuple

from glasstree.model.builder import ConditionSpec, TreeBuilder, read_condition_specs
from glasstree.model.model import Model
from glasstree.model.node_paths import ROOT_PATH, is_in_subtree, join_paths, list_node_paths
from glasstree.model.tree import NO_BRANCH, Tree
from glasstree.table.schema import Column, Schema


class NodeSplit(NamedTuple):
    conditions: tuple[ConditionSpec, ...]  # The primary split, then any surrogate splits.
    missing_branch: int

    @property
    def primary(self) -> ConditionSpec:
        return self.conditions[0]

    @property
    def branch_count(self) -> int:
        return max(*self.primary.branches, self.missing_branch) + 1


type Structure = Mapping[str, NodeSplit]


def extract_structure(model: Model, schema: Schema, root_path: str = ROOT_PATH) -> Structure:
    """Return the splits of ``model`` as a subtree at ``root_path``.

    They refer to ``schema``, which has the same features and at least the same levels.
    """
    tree = model.tree
    columns = list(zip(model.schema.feature_columns, schema.feature_columns, strict=True))
    return {
        join_paths(root_path, path): NodeSplit(
            tuple(
                _recode_condition(spec, *columns[spec.feature]) for spec in read_condition_specs(tree, node)
            ),
            int(tree.missing_branch[node]),
        )
        for node, path in enumerate(list_node_paths(tree))
        if not tree.is_leaf[node]
    }


def build_category_condition(feature: int, branch_by_code: Mapping[int, int]) -> ConditionSpec:
    """Return a condition that applies only to the levels in ``branch_by_code``."""
    codes = sorted(branch_by_code)
    return ConditionSpec(feature, codes, [*(branch_by_code[code] for code in codes), NO_BRANCH])


def read_category_branches(condition: ConditionSpec) -> dict[int, int]:
    """Return the branch of each level that ``condition`` lists, by code."""
    return dict(zip(map(int, condition.thresholds), condition.branches, strict=False))


def _recode_condition(condition: ConditionSpec, source: Column, destination: Column) -> ConditionSpec:
    if not source.is_categorical:
        return condition
    branches = read_category_branches(condition)
    if condition.branches[-1] != NO_BRANCH:  # "Every other level" must not come to include the added ones.
        branches = dict.fromkeys(range(len(source.levels)), condition.branches[-1]) | branches
    branch_by_code = {}
    for code, branch in branches.items():
        new_code = destination.get_level_code(source.levels[code])
        assert new_code is not None
        branch_by_code[new_code] = branch
    return build_category_condition(condition.feature, branch_by_code)._replace(agreement=condition.agreement)


def remove_subtree[Value](values_by_path: Mapping[str, Value], subtree_path: str) -> dict[str, Value]:
    """Return ``values_by_path`` without the node at ``subtree_path`` and its descendants."""
    return {path: value for path, value in values_by_path.items() if not is_in_subtree(path, subtree_path)}


def build_tree(structure: Structure, class_count: int) -> Tree:
    """Return a tree whose statistics are all zero."""
    builder = TreeBuilder()
    pending = [(ROOT_PATH, 0)]
    while pending:
        path, node_id = pending.pop()
        if split := structure.get(path):
            child_ids = builder.split_node(node_id, split.conditions, split.missing_branch)
            pending += [(join_paths(path, str(number)), child) for number, child in enumerate(child_ids, 1)]
    return builder.build_tree(class_count)
