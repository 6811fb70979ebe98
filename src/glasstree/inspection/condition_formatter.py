"""The wording of branches, rules and footnotes, shared by every view of a tree."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property

from msgspec import Struct

from glasstree.formatting import escape_control_characters, format_count, format_exact_number, format_list
from glasstree.inspection.footnotes import build_model_footnotes, build_routing_footnotes
from glasstree.inspection.path_conditions import (
    CategoricalClause,
    Clause,
    MissingRouting,
    NumericClause,
    build_path_clauses,
    iterate_set_bits,
)
from glasstree.model.conditions import (
    Condition,
    IntervalCondition,
    SetCondition,
    Split,
    build_splits,
    format_level,
)
from glasstree.model.levels import MAX_FULLY_LISTED_LEVELS
from glasstree.model.model import Model
from glasstree.table.schema import Column
from glasstree.translation import mark_message, translate

# A longer list of levels is summarized by its first few.
MAX_LISTED_LEVELS = 10
SUMMARY_LEVEL_COUNT = 3
MAX_PREVIEW_LEVELS = 30  # In a footnote.
# A clause with more levels than this is printed as its complement, if the complement is shorter.
MAX_DIRECTLY_LISTED_LEVELS = 3

_ROUTING_TEMPLATES = {
    MissingRouting.BY_SURROGATES: mark_message("{text}, by surrogates"),
    MissingRouting.FRACTIONAL: mark_message("{text}, in part"),
}


class _ClauseText(Struct, gc=False):  # Much faster to create than a NamedTuple.
    text: str
    needs_parentheses: bool = False  # In a conjunction.


class ConditionFormatter:
    """Formats the conditions of one model.

    By default a condition mentions missing values only if its feature had some in training, and summarizes
    a long list of levels. ``build_footnotes`` states what was omitted, so call it after the other methods.

    Parameters
    ----------
    model : Model
    full_conditions : bool
        Print every route and every level in the condition itself.
    has_footnotes : bool
        Whether the view prints the footnotes. If so, a summarized list gets a number that refers to one.
    is_preview : bool
        Whether the view is a command's preview of a tree. Its footnotes then truncate very long lists.
    """

    def __init__(
        self,
        model: Model,
        *,
        full_conditions: bool = False,
        has_footnotes: bool = True,
        is_preview: bool = False,
    ) -> None:
        self.model = model
        self._is_full = full_conditions
        self._has_footnotes = has_footnotes
        self._is_preview = is_preview
        feature_names = model.metadata.features_with_missing
        self._features_with_missing = None if feature_names is None else frozenset(feature_names)
        self._dropped_level_counts = model.metadata.dropped_level_counts
        self._list_numbers: dict[tuple[str, tuple[str, ...]], int] = {}  # By feature name and level texts.
        self._level_formatters: dict[str, Callable[[int], str]] = {}  # By feature name. Lists share levels.
        self._get_clause_text = cache(self._format_clause)  # Paths share clauses.

    @cached_property
    def splits(self) -> list[Split | None]:
        return build_splits(self.model)

    @cached_property
    def _is_always_fractional(self) -> bool:
        """Whether every split routes missing values as C4.5 does, so that one footnote covers every rule."""
        return all(split.missing_branch is None and not split.surrogates for split in self.splits if split)

    @cached_property
    def clauses_by_node(self) -> list[dict[int, Clause]]:
        return build_path_clauses(self.splits)

    @cached_property
    def _known_features_by_node(self) -> list[frozenset[str]]:
        """The features whose missing values cannot reach each node, because an ancestor diverts them."""
        names_by_node: list[frozenset[str]] = [frozenset()] * len(self.splits)
        for node, split in enumerate(self.splits):
            if split is None:
                continue
            names = names_by_node[node]
            is_direct = split.missing_branch is not None and not split.surrogates
            other_names = names | {split.primary.column.name} if is_direct else names
            for branch, child in enumerate(split.children):
                names_by_node[child] = names if branch == split.missing_branch else other_names
        return names_by_node

    def mentions_missing(self, column: Column) -> bool:
        """Return whether conditions on ``column`` say where its missing values go."""
        names = self._features_with_missing
        return self._is_full or names is None or column.name in names

    def includes_missing(self, split: Split, branch: int) -> bool:
        """Return whether the branch's label ends in "or missing"."""
        # With surrogates, a missing value reaches the missing branch only as a last resort.
        is_direct = branch == split.missing_branch and not split.surrogates
        column = split.primary.column
        if not (is_direct and self.mentions_missing(column)):
            return False
        if self._is_full or column.is_categorical:  # An unlisted category takes the same branch.
            return True
        return column.name not in self._known_features_by_node[self.model.tree.parent[split.children[0]]]

    def find_excluded_codes(self, split: Split, branch: int) -> tuple[int, ...] | None:
        """Return the level codes of the other branches if the branch reads "not in" them, or else None."""
        column = split.primary.column
        if branch != split.missing_branch or not column.is_categorical or split.surrogates:
            return None
        conditions = split.primary.branch_conditions
        codes_by_branch = [each.codes if isinstance(each, SetCondition) else () for each in conditions]
        own_codes = codes_by_branch.pop(branch)
        other_codes = tuple(sorted(code for codes in codes_by_branch for code in codes))
        is_shorter = len(own_codes) > max(MAX_LISTED_LEVELS, len(other_codes))
        is_preferred = self._has_incomplete_lists(column) or (is_shorter and not _is_range(column, own_codes))
        return other_codes if other_codes and is_preferred else None

    def format_branch(self, split: Split, branch: int) -> str:
        """Return the condition of one branch, such as ``age > 30 or missing``."""
        condition = split.primary.branch_conditions[branch]
        if condition and branch != split.missing_branch:
            return self.format_condition(condition)
        column = split.primary.column
        includes_missing = self.includes_missing(split, branch)
        if excluded_codes := self.find_excluded_codes(split, branch):
            text = self._format_complement(column, excluded_codes)
        elif condition is None:
            return _format_missing_condition(column)
        else:
            text = self.format_condition(condition)
            if includes_missing and self._is_full and column.is_categorical:
                return translate("{text}, other or missing", text=text)
        return translate("{text} or missing", text=text) if includes_missing else text

    def format_condition(self, condition: Condition) -> str:
        """Return ``condition`` as text, with a long list of levels summarized."""
        column = condition.column
        if (
            isinstance(condition, IntervalCondition)
            or len(condition.codes) == 1
            or _is_range(column, condition.codes)
        ):
            return str(condition)
        return translate(
            "{name} in {{{levels}}}",
            name=_format_name(column),
            levels=self.format_levels(column, condition.codes),
        )

    def format_levels(self, column: Column, codes: Sequence[int]) -> str:
        """Return the levels as ``a, b, c`` or, if they are many, as ``a, b, c and 20 more: list 1``."""
        if self._is_full or len(codes) <= MAX_LISTED_LEVELS:
            return ", ".join(self._get_level_texts(column, codes))
        first_levels = ", ".join(self._get_level_texts(column, codes[:SUMMARY_LEVEL_COUNT]))
        omitted_count = format_count(len(codes) - SUMMARY_LEVEL_COUNT)
        if not self._has_footnotes:
            return translate(
                "{items} and {count} more",
                items=first_levels,
                count=omitted_count,
            )
        key = (_format_name(column), self._get_level_texts(column, codes))
        number = self._list_numbers.setdefault(key, len(self._list_numbers) + 1)
        return translate(
            "{items} and {count} more: list {number}",
            items=first_levels,
            count=omitted_count,
            number=number,
        )

    def format_routing_note(self, split: Split) -> str:
        """Return what ``format_branch`` omits: the soft width and the surrogate splits. Usually empty."""
        sentences = []
        if split.primary.soft_width:
            width = format_exact_number(split.primary.soft_width)
            if split.primary.column.kind == "time":
                sentences.append(translate("blends within {width} seconds of the threshold", width=width))
            else:
                sentences.append(translate("blends within {width} of the threshold", width=width))
        if split.surrogates:
            alternatives = [
                ", ".join(
                    translate(
                        "branch {number} if {condition}",
                        number=number,
                        condition=self.format_condition(condition),
                    )
                    for number, condition in enumerate(surrogate.branch_conditions, 1)
                    if condition
                )
                for surrogate in split.surrogates
            ]
            alternatives.append(
                translate("all branches")
                if split.missing_branch is None
                else translate("branch {number}", number=split.missing_branch + 1)
            )
            missing_condition = _format_missing_condition(split.primary.column)
            routes = translate("; else ").join(filter(None, alternatives))
            sentences.append(
                translate(
                    "if {missing_condition}: {routes}", missing_condition=missing_condition, routes=routes
                )
            )
        return ". ".join(sentences)

    def format_path(self, node: int) -> str:
        """Return the conditions from the root to ``node``, merged into one clause per feature."""
        return self.format_rule(self.clauses_by_node[node].values())

    def format_rule(self, clauses: Iterable[Clause]) -> str:
        """Return the conjunction of ``clauses``, or ``always`` if there are none."""
        parts = list(map(self._get_clause_text, clauses))
        if len(parts) == 1:
            return parts[0].text
        texts = [f"({part.text})" if part.needs_parentheses else part.text for part in parts]
        return translate(" and ").join(texts) or translate("always")

    def format_present_values(self, clause: Clause) -> str:
        """Return the condition that ``clause`` puts on a value that is not missing."""
        if isinstance(clause, NumericClause):
            text = str(IntervalCondition(clause.column, clause.low, clause.high))
            if not clause.is_soft:
                return text
            widths = dict.fromkeys(filter(None, (clause.low_soft_width, clause.high_soft_width)))
            widths_text = ", ".join(f"±{format_exact_number(width)}" for width in widths)
            return translate("{text} [soft {widths}]", text=text, widths=widths_text)
        column = clause.column
        excluded_codes = self._find_clause_complement(clause)
        if excluded_codes is None:
            return self.format_condition(SetCondition(column, tuple(iterate_set_bits(clause.included_mask))))
        name = _format_name(column)
        if not excluded_codes:
            return translate("{name} is any known category", name=name)
        if clause.missing_routing is MissingRouting.ALWAYS:
            return self._format_complement(column, excluded_codes)
        return translate(
            "{name} is any known category but {{{levels}}}",
            name=name,
            levels=self.format_levels(column, excluded_codes),
        )

    def build_footnotes(self) -> list[str]:
        """Return what a reader needs, besides the formatted conditions, to trace a row to its prediction."""
        splits = [split for split in self.splits if split]
        unmentioned_splits = [split for split in splits if not self.mentions_missing(split.primary.column)]
        return [
            *build_routing_footnotes(self.model, splits, unmentioned_splits, is_full=self._is_full),
            *build_model_footnotes(self.model),
            *self._build_list_footnotes(),
        ]

    def _build_list_footnotes(self) -> Iterator[str]:
        is_truncated = False
        for (name, level_texts), number in self._list_numbers.items():
            max_count = MAX_PREVIEW_LEVELS if self._is_preview else len(level_texts)
            is_truncated |= len(level_texts) > max_count
            levels = format_list(level_texts, max_count)
            yield translate("List {number}, of {name}: {levels}", number=number, name=name, levels=levels)
        if is_truncated:
            yield translate("glasstree show prints the lists of a saved tree in full.")

    def _get_level_texts(self, column: Column, codes: Iterable[int]) -> tuple[str, ...]:
        if column.name not in self._level_formatters:
            self._level_formatters[column.name] = cache(lambda code: format_level(column.levels[code]))
        return tuple(map(self._level_formatters[column.name], codes))

    def _format_clause(self, clause: Clause) -> _ClauseText:
        if isinstance(clause, NumericClause):
            has_values = not clause.is_empty or clause.is_soft
        else:
            is_always = clause.missing_routing is MissingRouting.ALWAYS
            has_values = not clause.is_empty or (is_always and bool(self._find_clause_complement(clause)))
        if not has_values:
            alternative = self._format_alternative(clause, mentions_unseen=True)
            name = _format_name(clause.column)
            if not alternative:
                return _ClauseText(translate("{name} has no possible value", name=name))
            return _ClauseText(
                translate("{name} is {alternative}", name=name, alternative=alternative),
                isinstance(clause, CategoricalClause),
            )
        text = self.format_present_values(clause)
        if not self.mentions_missing(clause.column) or (self._is_always_fractional and not self._is_full):
            return _ClauseText(text)
        is_complement = (
            isinstance(clause, CategoricalClause)
            and clause.missing_routing is MissingRouting.ALWAYS
            and bool(self._find_clause_complement(clause))
        )
        alternative = self._format_alternative(clause, mentions_unseen=self._is_full and not is_complement)
        return (
            _ClauseText(translate("{text} or {alternative}", text=text, alternative=alternative), True)
            if alternative
            else _ClauseText(text)
        )

    def _format_alternative(self, clause: Clause, *, mentions_unseen: bool) -> str:
        """Describe the values that satisfy ``clause`` by being routed as missing. Empty if there are none."""
        column = clause.column
        levels = ""
        text = translate("missing")
        if isinstance(clause, CategoricalClause):
            if clause.conditional_mask:
                levels = self.format_levels(column, tuple(iterate_set_bits(clause.conditional_mask)))
            if mentions_unseen:
                # A level that the model dropped was seen in training.
                has_dropped_levels = column.name in self._dropped_level_counts
                text = (
                    translate("unknown or missing") if has_dropped_levels else translate("unseen or missing")
                )
        if clause.missing_routing is MissingRouting.NEVER:
            return translate("in {{{levels}}}, as if missing", levels=levels) if levels else ""
        text = translate(_ROUTING_TEMPLATES.get(clause.missing_routing, "{text}"), text=text)
        return translate("in {{{levels}}}, {text}", levels=levels, text=text) if levels else text

    def _find_clause_complement(self, clause: CategoricalClause) -> tuple[int, ...] | None:
        """Return the codes of the levels that ``clause`` does not include, or None to list those it does."""
        column = clause.column
        included_count = clause.included_mask.bit_count()
        is_shorter = included_count > max(MAX_DIRECTLY_LISTED_LEVELS, len(column.levels) - included_count)
        if clause.missing_routing is MissingRouting.ALWAYS:
            is_preferred = is_shorter or self._has_incomplete_lists(column)
        else:  # A dropped level is not "any known category".
            is_preferred = is_shorter and column.name not in self._dropped_level_counts
        if not is_preferred or _is_range(column, tuple(iterate_set_bits(clause.included_mask))):
            return None
        return tuple(iterate_set_bits(((1 << len(column.levels)) - 1) ^ clause.included_mask))

    def _has_incomplete_lists(self, column: Column) -> bool:
        """Return whether the model dropped levels of ``column`` that take a branch for missing values."""
        dropped_count = self._dropped_level_counts.get(column.name, 0)
        return dropped_count > 0 and dropped_count + len(column.levels) > MAX_FULLY_LISTED_LEVELS

    def _format_complement(self, column: Column, excluded_codes: Sequence[int]) -> str:
        return translate(
            "{name} not in {{{levels}}}",
            name=_format_name(column),
            levels=self.format_levels(column, excluded_codes),
        )


def _is_range(column: Column, codes: Sequence[int]) -> bool:
    """Return whether ascending ``codes`` are neighboring levels of an ordered feature."""
    return column.is_ordered and len(codes) > 1 and len(codes) == codes[-1] - codes[0] + 1


def _format_name(column: Column) -> str:
    return escape_control_characters(column.name)


def _format_missing_condition(column: Column) -> str:
    name = _format_name(column)
    return (
        translate("{name} is other or missing", name=name)
        if column.is_categorical
        else translate("{name} is missing", name=name)
    )
