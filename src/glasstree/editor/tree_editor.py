"""``TreeEditor``: change a tree one edit at a time, recounting it from the rows after each."""

import os
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import polars as pl
from msgspec import structs

from glasstree.array_types import FloatArray
from glasstree.editor.candidates import SplitCandidate, SplitSearch
from glasstree.editor.constraints import Constraints, Violation
from glasstree.editor.datasets import EditorData, encode_dataset, encode_editor_data, load_editor_data
from glasstree.editor.distribution import NodeDistribution, compute_node_distribution
from glasstree.editor.evaluation import evaluate_dataset
from glasstree.editor.growth import grow_model
from glasstree.editor.manual_splits import (
    Categories,
    Thresholds,
    build_group_condition,
    build_threshold_condition,
    select_missing_branch,
)
from glasstree.editor.refit import Refitter
from glasstree.editor.script import FileSource, format_script
from glasstree.editor.structure import NodeSplit, Structure, build_tree, extract_structure, remove_subtree
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.segments import build_segment_table
from glasstree.learn.node_statistics import route_training_rows
from glasstree.model.builder import ConditionSpec
from glasstree.model.metadata import Edit
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.node_paths import ROOT_PATH, list_node_paths
from glasstree.model.serialization import load
from glasstree.parameter_checks import check_choice, check_integer
from glasstree.stored_messages import translate_message
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.dataset import Dataset
from glasstree.table.frame_encoding import encode_table
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.target import MAX_MAGNITUDE, Task
from glasstree.training.options import ReaderOptions
from glasstree.training.provenance import convert_to_json
from glasstree.translation import translate, use_language

type RowSet = Literal["training", "validation", "test"]

_CONSTRAINT_NAMES = ("monotonic_cst", "threshold_steps", "min_samples_leaf", "max_leaf_nodes")
_DATA_OPTION_NAMES = ReaderOptions.__optional_keys__ | {
    *("task", "positive", "weights", "ignore", "use", "categories", "ordered_features", "group", "time")
}


@dataclass(frozen=True, eq=False)
class _Version:
    """One step of the undo history."""

    structure: Structure
    full_model: Model  # With every level of the rows.
    model: Model  # With only the levels that it needs.
    violations: Sequence[Violation]

    @property
    def overrides(self) -> Mapping[str, Level]:
        return self.model.metadata.overridden_leaves

    @cached_property
    def node_by_path(self) -> dict[str, int]:
        return {path: node for node, path in enumerate(list_node_paths(self.model.tree))}


class TreeEditor:
    """Edits a tree, and recomputes every count and prediction from the training rows after each edit.

    A node is named by its path: ``"root"``, or the branches taken from it, counted from 1, as in ``"2.1"``.
    An impossible edit raises ``InputError`` and changes nothing. ``copy.copy`` gives an independent editor.

    Parameters
    ----------
    X, y, sample_weight
        The training rows. All of them are used.
    model : Model or fitted estimator, optional
        The tree to start from, which is refitted to the rows. The default is an empty root.
    validation : (X, y) or (X, y, sample_weight), optional
        Other rows to watch while editing.
    task, positive, keep_identifiers
        For an empty root. By default the task is inferred from ``y``, the positive class is the rarer of two,
        and columns that look like identifiers are left out.
    monotonic_cst : dict, optional
        By feature: 1 if the positive class's probability, or the prediction, must never fall as the feature
        rises, and -1 if it must never rise. This and the next three default to the model's constraints.
    threshold_steps : dict, optional
        By feature: the number of which its thresholds must be multiples.
    min_samples_leaf : int or float, optional
        The fewest rows in a leaf, as a count or as a fraction of the training rows.
    max_leaf_nodes : int, optional
    """

    def __init__(
        self,
        X: TableLike,
        y: ColumnLike,
        model: ModelLike | None = None,
        *,
        sample_weight: WeightsLike | None = None,
        validation: tuple[TableLike, ColumnLike] | tuple[TableLike, ColumnLike, WeightsLike] | None = None,
        task: Task | None = None,
        positive: Level | None = None,
        keep_identifiers: bool = False,
        monotonic_cst: Mapping[str, int] | None = None,
        threshold_steps: Mapping[str, float] | None = None,
        min_samples_leaf: float | None = None,
        max_leaf_nodes: int | None = None,
    ) -> None:
        data = encode_editor_data(
            X,
            y,
            None if model is None else get_model(model),
            sample_weight=sample_weight,
            task=task,
            positive=positive,
            keep_identifiers=keep_identifiers,
        )
        if validation is not None:
            if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
                raise InputError(translate("validation must be (X, y) or (X, y, sample_weight)."))
            table = encode_table(validation[0], data.training.table.schema)
            data = replace(data, validation=encode_dataset(data.model, table, *validation[1:]))
        constraints = Constraints.from_model(
            data.model,
            monotonic_cst=monotonic_cst,
            threshold_steps=threshold_steps,
            min_samples_leaf=min_samples_leaf,
            max_leaf_nodes=max_leaf_nodes,
        )
        self._start_history(data, constraints, None)

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        target: str,
        *,
        model: str | os.PathLike[str] | None = None,
        validation_share: float = 0.2,
        test_share: float = 0.2,
        seed: int = 0,
        **options: Any,
    ) -> Self:
        """Read a table as ``glasstree edit`` does, and split it into training, validation and test rows.

        ``model`` is the path of a model to start from. ``options`` are the constraints, and the options of
        ``train_model`` that concern the file and its columns.
        """
        option_names = sorted({*_DATA_OPTION_NAMES, *_CONSTRAINT_NAMES})
        for name in options.keys() - set(option_names):
            raise make_unknown_name_error("option", name, option_names)
        starting_model = None if model is None else load(model)
        data_options = {name: value for name, value in options.items() if name not in _CONSTRAINT_NAMES}
        data = load_editor_data(
            path, target, starting_model, validation_share, test_share, seed, data_options
        )
        constraints = Constraints.from_model(
            data.model, **{name: options.get(name) for name in _CONSTRAINT_NAMES}
        )
        settings = {
            "model": model,
            "validation_share": validation_share,
            "test_share": test_share,
            "seed": seed,
        }
        editor = cls.__new__(cls)
        editor._start_history(
            data, constraints, FileSource(os.fspath(path), target, _record_arguments(settings | options))
        )
        return editor

    def _start_history(self, data: EditorData, constraints: Constraints, source: FileSource | None) -> None:
        self._data = data
        self._source = source
        self._refitter = Refitter(data.model, data.training, constraints)
        self._search = SplitSearch(self._refitter)
        structure = extract_structure(data.model, self.schema)
        # The history is never modified in place, so that a copy of the editor is independent.
        self._history: tuple[_Version, ...] = (
            self._build_version(structure, data.model.metadata.overridden_leaves),
        )
        self._history_index = 0

    @property
    def model(self) -> Model:
        """The current tree, as an ordinary model."""
        return self._version.model

    @property
    def model_(self) -> Model:
        """``model``, so that a function that takes a fitted estimator accepts the editor."""
        return self.model

    @property
    def schema(self) -> Schema:
        """The features, with every level of the data. ``model.schema`` may have fewer levels."""
        return self._data.training.table.schema

    @property
    def constraints(self) -> dict[str, Any]:
        return self._refitter.constraints.to_dict()

    @property
    def edits(self) -> tuple[Edit, ...]:
        """The edits of this editor that are in effect. ``model.metadata.edits`` also has earlier ones."""
        return self.model.metadata.edits[len(self._data.model.metadata.edits) :]

    @property
    def undone_edits(self) -> tuple[Edit, ...]:
        """The edits that ``redo`` would restore, in order."""
        return self._history[-1].model.metadata.edits[len(self.model.metadata.edits) :]

    @property
    def messages(self) -> tuple[str, ...]:
        """How ``from_file`` read the table, and what it found."""
        return self._data.messages

    @property
    def violations(self) -> list[str]:
        """The empty branches and broken constraints that remain from the starting model. No edit adds one."""
        return [violation.message for violation in self._version.violations]

    def list_candidates(self, path: str = ROOT_PATH) -> list[SplitCandidate]:
        """Return each feature's best split of the node within the constraints, by descending gain."""
        return self._search.search_all_features(self._compute_row_fractions(path))

    def compute_distribution(self, path: str, feature: str) -> NodeDistribution:
        """Return a histogram of the node's training rows, with each bin's event rate or mean.

        The event is the positive class or, without one, the class that the node predicts.
        """
        event_index = self.model.positive_index
        if event_index is None and not self.model.is_regression:
            event_index = int(self.model.node_class_indices[self._find_node(path)])
        row_fractions = self._compute_row_fractions(path)
        return compute_node_distribution(
            self._data.training, row_fractions, self._find_feature(feature), event_index
        )

    def get_split(self, path: str) -> NodeSplit | None:
        """Return the node's conditions, which refer to ``schema``, or None for a leaf."""
        self._find_node(path)
        return self._version.structure.get(path)

    def split_node(
        self,
        path: str,
        feature: str,
        threshold: Thresholds | None = None,
        categories: Categories | None = None,
        *,
        missing_branch: int | None = None,
    ) -> Model:
        """Split a node on ``feature``: where the arguments say, or else at its best candidate.

        If ``threshold`` or ``categories`` is given and the node is already split on ``feature`` into as many
        branches, the subtrees are kept. Otherwise the branches are leaves.

        Parameters
        ----------
        threshold : value or ascending list
            The first branch has the values up to and including it. It may be a time, or an ordered level.
        categories : list of levels, or list of such lists
            The levels of the first branch, or of each branch. The remaining levels form a last branch.
        missing_branch : int, optional
            The branch, counted from 1, for missing values and unseen categories. By default a kept subtree's
            is unchanged, and otherwise it is the one with the highest gain, or else the most weight.
        """
        given = {
            "feature": feature,
            "threshold": threshold,
            "categories": categories,
            "missing_branch": missing_branch,
        }
        arguments = _record_arguments(given)
        old_split = self.get_split(path)
        feature_index = self._find_feature(feature)
        condition = self._build_condition(feature_index, arguments)
        structure = remove_subtree(self._version.structure, path)
        overrides = remove_subtree(self._version.overrides, path)
        if condition is None:
            split = self._find_best_split(path, feature_index)
        elif old_split and _has_same_branches(old_split, condition):
            structure, overrides = dict(self._version.structure), dict(self._version.overrides)
            split = NodeSplit(
                (condition._replace(soft_width=old_split.primary.soft_width),), old_split.missing_branch
            )
        else:
            rows = self._select_rows(path)
            split = NodeSplit((condition,), select_missing_branch(condition, rows, self._refitter.criterion))
        if missing_branch is not None:
            check_integer("missing_branch", missing_branch, 1, split.branch_count)
            if not split.primary.thresholds and missing_branch - 1 != split.missing_branch:
                raise InputError(
                    translate("This split separates only the missing values. Omit missing_branch.")
                )
            split = split._replace(missing_branch=int(missing_branch) - 1)
        return self._commit_edit(Edit("split_node", path, arguments), structure | {path: split}, overrides)

    def prune_node(self, path: str) -> Model:
        """Make the node a leaf, which merges all its segments."""
        if self.get_split(path) is None:
            raise InputError(
                translate(
                    "Node {path} is already a leaf. To merge it with its siblings, prune their parent.",
                    path=path,
                )
            )
        structure = remove_subtree(self._version.structure, path)
        return self._commit_edit(
            Edit("prune_node", path), structure, remove_subtree(self._version.overrides, path)
        )

    def grow_subtree(self, path: str = ROOT_PATH, **options: Any) -> Model:
        """Replace the node's subtree with one that is trained on its rows, within the constraints.

        ``options`` are those of ``train_model`` that select and configure the algorithm; by default it is the
        self-tuning tree. Their limits, such as ``max_leaf_nodes`` and ``max_depth``, apply to the subtree.
        """
        arguments = convert_to_json(options)
        tree, node = self.model.tree, self._find_node(path)
        other_leaf_count = tree.leaf_count - int(tree.is_leaf[node : tree.subtree_end[node]].sum())
        refitter = self._refitter
        rows = self._select_rows(path)
        grown_model = grow_model(
            rows, arguments, refitter.constraints, refitter.min_leaf_rows, other_leaf_count
        )
        if grown_model.tree.node_count == 1:
            raise InputError(
                translate(
                    "Training found no split that improves node {path}. Split it on a feature instead.",
                    path=path,
                )
            )
        structure = remove_subtree(self._version.structure, path)
        structure |= extract_structure(grown_model, self.schema, path)
        overrides = remove_subtree(self._version.overrides, path)
        return self._commit_edit(Edit("grow_subtree", path, arguments), structure, overrides)

    def set_label(self, path: str, label: Level | None) -> Model:
        """Override a leaf's prediction with a class, or in regression a number. None removes the override.

        The class gets a probability of 1, so that it applies under any threshold. The counts stay real.
        """
        if self.get_split(path) is not None:
            raise InputError(
                translate("Node {path} is not a leaf. Prune it first, or override its leaves.", path=path)
            )
        overrides = remove_subtree(self._version.overrides, path)
        if label is not None:
            label = overrides[path] = self._resolve_label(convert_to_json(label))
        elif path not in self._version.overrides:
            raise InputError(translate("Leaf {path} has no override to remove.", path=path))
        return self._commit_edit(
            Edit("set_label", path, {"label": label}), self._version.structure, overrides
        )

    def undo(self) -> Model:
        if not self.edits:
            raise InputError(translate("There is no edit to undo."))
        self._history_index -= 1
        return self.model

    def redo(self) -> Model:
        if not self.undone_edits:
            raise InputError(translate("There is no edit to redo."))
        self._history_index += 1
        return self.model

    def evaluate_model(self, rows: RowSet = "validation") -> MetricsReport:
        """Return the current model's metrics on the training, validation or test rows.

        Validation metrics are optimistic once they have guided edits. Look at the test rows once, at the end.
        """
        report = evaluate_dataset(self._version.full_model, self._get_dataset(rows))
        return replace(report, row_origin="training") if rows == "training" else report

    def build_segment_table(self, rows: RowSet = "validation") -> pl.DataFrame:
        """Return ``glasstree.build_segment_table`` of the current model, for one set of rows."""
        dataset = self._get_dataset(rows)
        y = (
            dataset.target.values
            if self.model.is_regression
            else self.model.labels[dataset.target.class_indices]
        )
        return build_segment_table(self.model, dataset.table, y, sample_weight=dataset.weights)

    def export_script(self, model_path: str | os.PathLike[str] | None = None) -> str:
        """Return Python source whose function ``apply_edits(editor)`` repeats ``edits`` on a new editor.

        After ``from_file`` it is a complete program, which saves the model if ``model_path`` is given.
        """
        return format_script(self.edits, self._source, None if model_path is None else os.fspath(model_path))

    def __repr__(self) -> str:
        return f"<TreeEditor with {self.model!r}>"

    def _repr_svg_(self) -> str:
        return self.model._repr_svg_()

    @property
    def _version(self) -> _Version:
        return self._history[self._history_index]

    def _build_version(self, structure: Structure, overrides: Mapping[str, Level]) -> _Version:
        tree = build_tree(structure, len(self._data.model.classes))
        model, violations = self._refitter.refit_tree(tree, overrides)
        return _Version(structure, model, self._refitter.finalize_model(model), violations)

    def _commit_edit(self, edit: Edit, structure: Structure, overrides: Mapping[str, Level]) -> Model:
        version = self._build_version(structure, overrides)
        old_keys = {violation.key for violation in self._version.violations}
        adds_leaves = version.model.tree.leaf_count > self.model.tree.leaf_count
        for violation in version.violations:
            if violation.key not in old_keys or (adds_leaves and violation.constraint == "max_leaf_nodes"):
                raise InputError(
                    translate(
                        "This edit was not applied, because of what would result. {message}",
                        message=violation.message,
                    )
                )
        formatter = ConditionFormatter(version.model, has_footnotes=False)
        if split := formatter.splits[version.node_by_path[edit.path]]:
            with use_language("en"):  # The model must not depend on the language of the session.
                conditions = [formatter.format_branch(split, branch) for branch in range(len(split.children))]
            edit = structs.replace(edit, conditions=tuple(conditions))
        version = replace(
            version, model=version.model.replace_metadata(edits=(*self.model.metadata.edits, edit))
        )
        self._history_index += 1
        self._history = (*self._history[: self._history_index], version)
        return self.model

    def _build_condition(self, feature: int, arguments: Mapping[str, Any]) -> ConditionSpec | None:
        column = self.schema.feature_columns[feature]
        if "threshold" in arguments and "categories" in arguments:
            raise InputError(translate("threshold and categories are mutually exclusive. Give only one."))
        if "threshold" in arguments:
            return build_threshold_condition(feature, column, arguments["threshold"])
        if "categories" in arguments:
            return build_group_condition(feature, column, arguments["categories"])
        return None

    def _find_best_split(self, path: str, feature: int) -> NodeSplit:
        result = self._search.search_feature(feature, self._compute_row_fractions(path))
        if result is None:
            raise InputError(
                translate(
                    "{name!r} has no split of node {path}: the feature or the target is constant there, or "
                    "the constraints exclude every split.",
                    name=self.schema.features[feature].name,
                    path=path,
                )
            )
        return result.split

    def _find_node(self, path: str) -> int:
        node = self._version.node_by_path.get(path) if isinstance(path, str) else None
        if node is None:
            raise InputError(
                translate(
                    "The tree has no node {path!r}. Name a node as 'root', or count branches from 1, as in "
                    "'2.1'.",
                    path=path,
                )
            )
        return node

    def _find_feature(self, name: str) -> int:
        names = [feature.name for feature in self.schema.features]
        if name in names:
            return names.index(name)
        if reason := self.model.metadata.dropped_features.get(str(name)):
            raise InputError(
                translate(
                    "Column {name!r} was left out: {reason}.", name=name, reason=translate_message(reason)
                )
            )
        raise make_unknown_name_error("feature", name, names)

    def _resolve_label(self, label: Any) -> Level:
        classes = self.model.classes
        if not classes:
            if not isinstance(label, int | float) or not abs(label) <= MAX_MAGNITUDE:
                raise InputError(
                    translate("In regression, label must be a finite number, got {label!r}.", label=label)
                )
            return float(label)
        code = (
            Column("label", "category", classes).get_level_code(label) if isinstance(label, Level) else None
        )
        if code is None:
            raise make_unknown_name_error("class", label, classes)
        return classes[code]

    def _get_dataset(self, rows: RowSet) -> Dataset:
        check_choice("rows", rows, ("training", "validation", "test"))
        dataset: Dataset | None = getattr(self._data, rows)
        if dataset is None:
            raise InputError(
                translate(
                    "This editor has no {rows} rows. Pass validation=(X, y), or use from_file.", rows=rows
                )
            )
        return dataset

    def _compute_row_fractions(self, path: str) -> FloatArray:
        """Return each training row's fraction in the node. A row without weight has none."""
        node, tree = self._find_node(path), self._version.full_model.tree
        if not tree.weight[node]:
            raise InputError(
                translate(
                    "No training row reaches node {path}. Prune its parent, or edit another node.", path=path
                )
            )
        dataset = self._refitter.weighted_dataset
        rows, leaves, fractions = route_training_rows(tree, dataset)
        is_in_node = (node <= leaves) & (leaves < tree.subtree_end[node])
        # Rounding errors must not make a whole row look fractional.
        row_fractions = np.bincount(rows, fractions * is_in_node, dataset.row_count).round(12)
        return np.asarray(row_fractions if dataset.weights is None else row_fractions * (dataset.weights > 0))

    def _select_rows(self, path: str) -> Dataset:
        """Return the training rows that reach the node, weighted by their fraction in it."""
        dataset = self._refitter.weighted_dataset
        fractions = self._compute_row_fractions(path)
        if not np.isin(fractions, (0, 1)).all():
            dataset = replace(
                dataset, weights=fractions * (1.0 if dataset.weights is None else dataset.weights)
            )
        return dataset if fractions.all() else dataset.take(np.flatnonzero(fractions))


def _has_same_branches(split: NodeSplit, condition: ConditionSpec) -> bool:
    return split.primary.feature == condition.feature and split.branch_count == max(condition.branches) + 1


def _record_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that are not None, as JSON values. An edit uses these, so its replay is exact."""
    return {name: _convert_argument(value) for name, value in arguments.items() if value is not None}


def _convert_argument(value: Any) -> Any:
    if isinstance(value, Set):
        value = sorted(value, key=str)
    if isinstance(value, Iterable) and not isinstance(value, str | Mapping):
        return list(map(_convert_argument, value))
    return convert_to_json(value)
