"""Flatten a tree into shallow if/else-if chains of predicates, and tell which trees allow that."""

from collections.abc import Sequence
from typing import NamedTuple

from glasstree.errors import InputError
from glasstree.model.conditions import Condition, SetCondition, Split
from glasstree.model.model import Model
from glasstree.model.tree import NO_BRANCH


class ChainArm(NamedTuple):
    """A row that takes ``branch`` of ``split`` continues in ``body``."""

    split: Split
    branch: int
    body: IfElseChain


class IfElseChain(NamedTuple):
    """A row enters the first of ``arms`` whose branch it takes, and otherwise ends in ``else_leaf``."""

    root: int  # The node whose subtree this chain represents.
    arms: list[ChainArm]
    else_leaf: int


class BranchPredicate(NamedTuple):
    """True if the feature satisfies ``condition`` or, with ``includes_missing``, is missing.

    ``condition`` is None if only missing values take the branch. With ``is_negated``, it is a set of
    levels, and the feature must have none of them.
    """

    feature: int
    condition: Condition | None
    includes_missing: bool = False
    is_negated: bool = False


def flatten_tree(model: Model, splits: Sequence[Split | None]) -> IfElseChain:
    """Return the tree as nested chains. It must route each row to a single leaf.

    The largest branch of each split continues the current chain, so a nested chain holds under half the
    nodes of the enclosing one. However deep the tree, the nesting depth is at most log2 of the node count.
    Parsers accept that, and callers may recurse over it.
    """
    subtree_ends = model.tree.subtree_end.tolist()

    def build_chain(root: int) -> IfElseChain:
        arms = []
        node = root
        while split := splits[node]:
            largest_child = max(reversed(split.children), key=lambda child: subtree_ends[child] - child)
            for branch, child in enumerate(split.children):
                if child != largest_child:
                    arms.append(ChainArm(split, branch, build_chain(child)))
            node = largest_child
        return IfElseChain(root, arms, else_leaf=node)

    return build_chain(0)


def build_branch_predicate(split: Split, branch: int) -> BranchPredicate:
    """Return the predicate that holds for exactly the rows that take ``branch``. Surrogates are ignored."""
    primary = split.primary
    is_missing_branch = branch == split.missing_branch
    if is_missing_branch and primary.column.is_categorical:
        # This branch also takes unlisted and unseen levels, so it is defined by the other branches' levels.
        other_codes = tuple(
            code
            for other_branch, condition in enumerate(primary.branch_conditions)
            if other_branch != branch and isinstance(condition, SetCondition)
            for code in condition.codes
        )
        other_levels = SetCondition(primary.column, other_codes)
        return BranchPredicate(primary.feature, other_levels, includes_missing=True, is_negated=True)
    return BranchPredicate(primary.feature, primary.branch_conditions[branch], is_missing_branch)


def list_routing_predicates(split: Split) -> list[tuple[BranchPredicate, int]]:
    """Return (predicate, branch) pairs for the primary condition and then each surrogate.

    A row takes the branch of the first predicate that holds or, if none does, ``split.missing_branch``.
    """
    return [
        (BranchPredicate(split_condition.feature, condition), branch)
        for split_condition in split.conditions
        for branch, condition in enumerate(split_condition.branch_conditions)
        if condition is not None
    ]


def has_fractional_routing(model: Model) -> bool:
    """Return whether the tree can route one row to several leaves."""
    return _describe_fractional_routing(model) is not None


def check_single_condition_routing(model: Model, format_name: str) -> None:
    """Raise an ``InputError`` if the tree has fractional routing or surrogates, which the format lacks."""
    tree = model.tree
    reason = _describe_fractional_routing(model)
    split_count = tree.node_count - tree.leaf_count
    if reason is None and len(tree.conditions.node) > split_count:
        reason = "has surrogate splits"
    if reason is not None:
        raise InputError(
            f"This tree {reason}, which the {format_name} export cannot reproduce. Export it as SQL or "
            'Python, or fit a CART tree with missing="learned" and no soft_margin.'
        )


def _describe_fractional_routing(model: Model) -> str | None:
    tree = model.tree
    if (tree.missing_branch[~tree.is_leaf] == NO_BRANCH).any():
        return "routes a row with a missing value down several branches"
    if tree.conditions.soft_width.any():
        return "has soft splits"
    return None
