"""The requests that change the tree. Each converts the page's form fields to one ``TreeEditor`` call."""

from contextlib import suppress

from msgspec import Struct

from glasstree.editor.tree_editor import TreeEditor
from glasstree.errors import InputError
from glasstree.table.schema import Level

THRESHOLD_SEPARATOR = ";"


class _Action(Struct, tag_field="action", rename="camel", forbid_unknown_fields=True):
    revision: int


class SplitAction(_Action, tag="split"):
    path: str
    feature: str
    threshold: str | None = None  # As typed.
    level_branches: list[int] | None = None  # A branch number for each of the feature's levels.
    missing_branch: int | None = None

    def apply_to(self, editor: TreeEditor) -> None:
        thresholds = None
        if self.threshold is not None:
            values = list(map(_parse_number, self.threshold.split(THRESHOLD_SEPARATOR)))
            thresholds = values[0] if len(values) == 1 else values
        categories = self._group_levels(editor)
        editor.split_node(self.path, self.feature, thresholds, categories, missing_branch=self.missing_branch)

    def _group_levels(self, editor: TreeEditor) -> list[Level] | list[list[Level]] | None:
        if self.level_branches is None:
            return None
        levels = next((c.levels for c in editor.schema.feature_columns if c.name == self.feature), ())
        if not levels or len(levels) != len(self.level_branches):
            raise InputError(f"levelBranches must have a number for each level of {self.feature!r}.")
        groups: dict[int, list[Level]] = {branch: [] for branch in sorted(set(self.level_branches))}
        for level, branch in zip(levels, self.level_branches, strict=True):
            groups[branch].append(level)
        first_group, *other_groups = groups.values()
        # The last group is implied.
        return [first_group, *other_groups[:-1]] if len(other_groups) > 1 else first_group


class PruneAction(_Action, tag="prune"):
    path: str

    def apply_to(self, editor: TreeEditor) -> None:
        editor.prune_node(self.path)


class GrowAction(_Action, tag="grow"):
    path: str
    max_leaf_count: int | None = None

    def apply_to(self, editor: TreeEditor) -> None:
        options = {} if self.max_leaf_count is None else {"max_leaf_nodes": self.max_leaf_count}
        editor.grow_subtree(self.path, **options)


class LabelAction(_Action, tag="label"):
    path: str
    label: str  # Empty to remove the override.

    def apply_to(self, editor: TreeEditor) -> None:
        parse_label = _parse_number if editor.model.is_regression else str
        editor.set_label(self.path, parse_label(self.label) if self.label else None)


class UndoAction(_Action, tag="undo"):
    def apply_to(self, editor: TreeEditor) -> None:
        editor.undo()


class RedoAction(_Action, tag="redo"):
    def apply_to(self, editor: TreeEditor) -> None:
        editor.redo()


class SaveAction(_Action, tag="save"):
    pass


type Action = SplitAction | PruneAction | GrowAction | LabelAction | UndoAction | RedoAction | SaveAction


def _parse_number(text: str) -> Level:
    """Return other text, such as a date, for the editor to interpret or reject."""
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return text.strip()
