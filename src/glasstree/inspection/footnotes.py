"""The footnotes of a view: what applies to the entire tree. ``ConditionFormatter`` collects them."""

from collections.abc import Sequence

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.formatting import escape_control_characters
from glasstree.inspection.edits import build_override_footnotes
from glasstree.model.conditions import Split
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model
from glasstree.model.tree import Tree
from glasstree.translation import translate


def build_routing_footnotes(
    model: Model, splits: Sequence[Split], unmentioned_splits: Sequence[Split], *, is_full: bool
) -> list[str]:
    """Return one footnote on missing values and unseen categories, and one on soft splits, where needed.

    ``unmentioned_splits`` are those of ``splits`` whose conditions do not mention missing values.
    ``is_full`` is true if the conditions say where unseen categories go.
    """
    sentences = []
    if splits and all(split.missing_branch is None and not split.surrogates for split in splits):
        sentences.append(
            translate(
                "A missing value or unseen category follows every branch, in proportion to its training rows."
            )
        )
    else:
        if not is_full and any(split.primary.column.is_categorical for split in splits):
            sentences.append(translate("A category that a split does not list counts as missing."))
        if any(split.surrogates for split in unmentioned_splits):
            sentences.append(translate("Where a split has surrogates, they route its missing values."))
        if any(split.missing_branch is None for split in splits):
            sentences.append(
                translate("Where no branch takes it, a missing value follows all, by their rows.")
            )
        if direct_splits := [split for split in unmentioned_splits if split.missing_branch is not None]:
            sentences.append(_describe_default_branch(model, direct_splits))
    footnotes = [" ".join(sentences)] if sentences else []
    if (model.tree.conditions.soft_width > 0).any():
        footnotes.append(
            translate(
                "A value within the soft width of a threshold follows both branches; the nearer side "
                "has more weight."
            )
        )
    return footnotes


def build_model_footnotes(model: Model) -> list[str]:
    """Return the footnotes on row weights, the decision rule and validation, where needed."""
    footnotes = []
    if model.tree.is_weighted:
        footnotes.append(
            translate("The training rows were weighted. Predictions use the weights; row counts do not.")
        )
    if isinstance(model.decision, ThresholdRule):
        positive = escape_control_characters(model.decision.positive)
        footnotes.append(
            translate(
                "{positive} is predicted from probability {threshold!r}.",
                positive=positive,
                threshold=model.decision.threshold,
            )
        )
    elif model.decision is not None:
        footnotes.append(translate("The class of least expected cost is predicted."))
    if not model.metadata.is_validated:
        footnotes.append(translate("This tree is not validated: there were too few rows to test its splits."))
    return [*footnotes, *build_override_footnotes(model)]


def _describe_default_branch(model: Model, splits: Sequence[Split]) -> str:
    """Return a sentence that is true of the ``missing_branch`` of each of ``splits``."""
    tree = model.tree
    by_rows = (
        translate("Unless stated, a missing value takes the branch with the most training rows."),
        translate(
            "Unless stated, a missing value takes the branch with the most training rows, or the "
            "last if tied."
        ),
        translate(
            "Unless stated, a missing value takes the branch with the most training rows, or the "
            "first if tied."
        ),
    )
    by_weight = (
        translate("Unless stated, a missing value takes the branch with the most weight."),
        translate(
            "Unless stated, a missing value takes the branch with the most weight, or the last if tied."
        ),
        translate(
            "Unless stated, a missing value takes the branch with the most weight, or the first if tied."
        ),
    )
    missing_children = np.array([split.children[split.missing_branch or 0] for split in splits])
    for sizes, (if_untied, if_last, if_first) in (
        (tree.observed_row_counts, by_rows),
        (tree.weight, by_weight),
    ):
        is_first, is_last = (
            np.array_equal(largest_children[tree.parent[missing_children]], missing_children)
            for largest_children in _find_largest_children(tree, sizes)
        )
        if is_last:
            return if_untied if is_first else if_last
        if is_first:
            return if_first
    return translate("Unless stated, a missing value takes a default branch, which the full conditions show.")


def _find_largest_children(tree: Tree, node_sizes: FloatArray) -> tuple[IntArray, IntArray]:
    """Return, for each internal node, the first and the last of its children of maximum size."""
    parents = tree.parent[1:]
    max_sizes = np.zeros(tree.node_count)
    np.maximum.at(max_sizes, parents, node_sizes[1:])
    children = np.flatnonzero(node_sizes[1:] == max_sizes[parents]) + 1
    first_children, last_children = np.full(tree.node_count, tree.node_count), np.zeros(tree.node_count, int)
    np.minimum.at(first_children, tree.parent[children], children)
    np.maximum.at(last_children, tree.parent[children], children)
    return first_children, last_children
