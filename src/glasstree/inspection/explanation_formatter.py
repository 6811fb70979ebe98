"""The text of an explanation's rules, steps and fallbacks, for single records and for batches alike."""

from enum import IntEnum

from glasstree.formatting import escape_control_characters
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.contributions import PRIMARY_CONDITION
from glasstree.inspection.path_conditions import CategoricalClause
from glasstree.kernels.prediction import NO_CONDITION
from glasstree.model.conditions import Split, format_level
from glasstree.model.model import Model
from glasstree.table.schema import Level
from glasstree.translation import translate


class FallbackCause(IntEnum):
    """Why a split's primary condition could not route a row."""

    MISSING = 0
    UNKNOWN_LEVEL = 1  # The model lacks the category: it is unseen, or a dropped level.
    UNLISTED_LEVEL = 2  # The model has the category, but this split does not list it.


class ExplanationFormatter:
    """Formats the rules, steps and fallbacks of one tree. ``condition_index`` is as in ``contributions``."""

    def __init__(self, model: Model, *, full_conditions: bool = False) -> None:
        self._conditions = ConditionFormatter(model, full_conditions=full_conditions, has_footnotes=False)
        self._dropped_level_counts = model.metadata.dropped_level_counts
        self._parents: list[int] = model.tree.parent.tolist()
        self.clauses_by_node = self._conditions.clauses_by_node
        self.rule_numbers: list[int] = model.tree.is_leaf.cumsum().tolist()  # By node; valid at leaves.

    def format_rule(self, leaf: int) -> str:
        return self._conditions.format_path(leaf)

    def format_step(self, child: int, condition_index: int, level: Level | None = None) -> str:
        """Describe the condition that routed a row into ``child``.

        ``level`` is the row's own category for that condition's feature; None if it is missing or numeric.
        """
        split = self._get_split(self._parents[child])
        column = split.conditions[max(condition_index, PRIMARY_CONDITION)].column
        name = escape_control_characters(column.name)
        if level is not None and (column.is_nominal or condition_index == NO_CONDITION):
            text = f"{name} = {format_level(level)}"
        elif condition_index == NO_CONDITION:
            return translate("{name} is missing", name=name)
        else:
            text = self._format_applied_condition(split, child, condition_index)
        if condition_index > PRIMARY_CONDITION:
            return translate(
                "{text} (surrogate for {name})",
                text=text,
                name=escape_control_characters(split.primary.column.name),
            )
        return text

    def format_fallback(self, node: int, condition_index: int, cause: FallbackCause) -> str:
        """Describe how a row was routed at ``node``, whose primary condition could not route it."""
        split = self._get_split(node)
        column = split.primary.column
        name = escape_control_characters(column.name)
        if cause is FallbackCause.MISSING:
            reason = translate("{name} is missing", name=name)
        elif cause is FallbackCause.UNKNOWN_LEVEL and column.name not in self._dropped_level_counts:
            reason = translate("{name} is an unseen category", name=name)
        else:
            reason = translate("{name} is a category that the split does not list", name=name)
        if condition_index != NO_CONDITION:
            surrogate_name = escape_control_characters(split.conditions[condition_index].column.name)
            return translate(
                "{reason}, so the surrogate {surrogate_name} was used",
                reason=reason,
                surrogate_name=surrogate_name,
            )
        if split.missing_branch is None:
            return translate("{reason}, so every branch counted, by its training rows", reason=reason)
        return translate("{reason}, so the branch for missing values was taken", reason=reason)

    def _format_applied_condition(self, split: Split, child: int, condition_index: int) -> str:
        clause = self.clauses_by_node[child][split.primary.feature]
        # A row may not satisfy an empty or conditional clause, but it does satisfy this split's condition.
        is_exact = not (
            clause.is_empty or (isinstance(clause, CategoricalClause) and clause.conditional_mask)
        )
        if condition_index == PRIMARY_CONDITION and is_exact:
            return self._conditions.format_present_values(clause)
        condition = split.conditions[condition_index].branch_conditions[split.children.index(child)]
        assert condition is not None
        return self._conditions.format_condition(condition)

    def _get_split(self, node: int) -> Split:
        split = self._conditions.splits[node]
        assert split is not None
        return split
