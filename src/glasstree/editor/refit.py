"""Recompute a tree's counts and predictions from rows, keeping its conditions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from glasstree.array_types import FloatArray
from glasstree.editor.constraints import Constraints, Violation, clip_to_monotonic, find_violations
from glasstree.editor.datasets import encode_dataset, screen_for_model
from glasstree.editor.structure import build_tree, extract_structure
from glasstree.errors import InputError
from glasstree.learn.cart import CartLearner
from glasstree.learn.class_parameters import resolve_class_values
from glasstree.learn.node_statistics import refit_node_statistics
from glasstree.learn.smoothing import Smoother, apply_laplace_smoothing
from glasstree.model.levels import drop_unused_levels
from glasstree.model.metadata import ModelMetadata
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.node_paths import list_node_paths
from glasstree.model.tree import Tree
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.dataset import Dataset
from glasstree.table.frame_encoding import encode_training_table
from glasstree.table.schema import Level
from glasstree.training.backend import MemoryBackend
from glasstree.training.fingerprint import prepare_fingerprint
from glasstree.training.provenance import (
    find_common_levels,
    find_features_with_missing,
    prepare_distributions,
)
from glasstree.translation import translate


def refit_model(
    model: ModelLike, X: TableLike, y: ColumnLike, *, sample_weight: WeightsLike | None = None
) -> Model:
    """Return a model with the same conditions, and every count and prediction recomputed from these rows.

    A node that no row reaches predicts like its parent. The decision rule, class weights, smoothing,
    monotonic constraints, edits and overridden leaves are kept. ``model`` is left unchanged.
    """
    model = get_model(model)
    dataset = encode_dataset(model, encode_training_table(X, model.schema), y, sample_weight)
    model, dataset = screen_for_model(model, dataset)
    refitter = Refitter(
        model.replace_metadata(training_end_time=None), dataset, Constraints.from_model(model)
    )
    tree = build_tree(extract_structure(model, dataset.table.schema), len(model.classes))
    return refitter.finalize_model(refitter.refit_tree(tree, model.metadata.overridden_leaves).model)


class RefitResult(NamedTuple):
    model: Model
    violations: list[Violation]


class Refitter:
    """Turns any tree over the features of ``dataset`` into a model, with the settings of ``template``."""

    def __init__(self, template: Model, dataset: Dataset, constraints: Constraints) -> None:
        self.template = template
        self.dataset = dataset
        self.constraints = constraints
        self._parameters = template.metadata.learner
        self.weighted_dataset = replace(dataset, weights=self._compute_weights())

    @property
    def criterion(self) -> str:
        if self._parameters.get("algorithm") in ("id3", "c45"):
            return "entropy"
        learner = CartLearner(criterion=self._parameters.get("criterion"))
        return learner.get_criterion_name(self.dataset.target)

    @cached_property
    def min_leaf_rows(self) -> int:
        weights = self.weighted_dataset.weights
        row_count = self.dataset.row_count if weights is None else int(np.count_nonzero(weights))
        return self.constraints.resolve_min_leaf_rows(row_count)

    @cached_property
    def features_with_missing(self) -> tuple[str, ...]:
        return find_features_with_missing(self.dataset.table)

    def refit_tree(self, tree: Tree, overrides: Mapping[str, Level]) -> RefitResult:
        """Return the model of ``tree``, in which ``overrides`` gives some leaves' predictions, by path.

        The model has every level of the rows, until ``finalize_model`` is applied.
        """
        tree = refit_node_statistics(tree, self.weighted_dataset, self.criterion, keep_empty_nodes=True)
        if self._parameters.get("laplace"):
            tree = apply_laplace_smoothing(tree)
        metadata = self.template.metadata
        # As in training: a self-tuning tree keeps each node's majority class, unless it only ranks rows.
        smoother = Smoother(keeps_majority=metadata.method is not None and metadata.study_settings is None)
        tree = replace(tree, value=smoother.compute_values(tree, self._parameters.get("shrinkage", 0.0)))
        model = replace(self.template, schema=self.dataset.table.schema, tree=self._add_row_counts(tree))
        model = replace(model, tree=clip_to_monotonic(model, self.constraints))
        model = replace(model, tree=_apply_overrides(model, overrides))
        violations = find_violations(model, self.constraints, tree.value)
        broken_names = {violation.constraint for violation in violations}
        metadata = structs.replace(
            self._metadata,
            overridden_leaves=dict(overrides),
            constraints={k: v for k, v in self.constraints.to_dict().items() if k not in broken_names},
        )
        return RefitResult(replace(model, metadata=metadata), violations)

    def finalize_model(self, model: Model) -> Model:
        """Return a result of ``refit_tree`` with only the levels that it needs, and with its fingerprint."""
        model = drop_unused_levels(model, self._common_levels.__getitem__)
        fingerprint = prepare_fingerprint(model, self.dataset.table, self.dataset.target.values)()
        return model.replace_metadata(data_fingerprint=fingerprint)

    @cached_property
    def _metadata(self) -> ModelMetadata:
        table = self.dataset.table
        return structs.replace(
            self.template.metadata,
            distributions=prepare_distributions(table, self.dataset.weights, table.schema)(),
            features_with_missing=self.features_with_missing,
            dropped_level_counts={},
            resampling=None,  # It assessed another tree, or other rows.
        )

    @cached_property
    def _common_levels(self) -> list[list[Level]]:
        table = self.dataset.table
        return [find_common_levels(table, table.row_count, index) for index in range(len(table.columns))]

    def _compute_weights(self) -> FloatArray | None:
        """Return the sample weights, times the class weights and priors of the template."""
        target = self.dataset.target
        learner = CartLearner(class_weight=self._parameters.get("class_weight"))
        weights = learner.select_subset(self.dataset).weights
        if (priors := self._parameters.get("priors")) is None:
            return weights
        class_indices = target.class_indices
        totals = np.bincount(class_indices, weights, len(target.classes))
        factors = resolve_class_values("priors", priors, target.classes) * totals.sum()
        factors /= np.where(totals > 0, totals, 1.0)
        return np.asarray(factors[class_indices] * (1.0 if weights is None else weights))

    def _add_row_counts(self, tree: Tree) -> Tree:
        weights = self.weighted_dataset.weights
        is_weighted = weights is not None and not np.isin(weights, (0, 1)).all()
        class_counts = None
        if is_weighted and not self.template.is_regression:
            model = replace(self.template, schema=self.dataset.table.schema, tree=tree)
            class_counts = MemoryBackend(self.dataset).count_class_rows(model)
        return replace(tree, is_weighted=is_weighted, class_counts=class_counts)


def _apply_overrides(model: Model, overrides: Mapping[str, Level]) -> Tree:
    """Give each overridden leaf's class a probability of 1, which every rule and export obeys."""
    if not overrides:
        return model.tree
    values = model.tree.value.copy()
    for node, path in enumerate(list_node_paths(model.tree)):
        if path not in overrides:
            continue
        if model.is_regression:
            values[node] = overrides[path]
            continue
        class_index = model.classes.index(overrides[path])
        values[node] = np.arange(len(model.classes)) == class_index
        if model.select_classes(values[node : node + 1])[0] != class_index:
            raise InputError(
                translate(
                    "The model's decision rule never predicts {override!r}, so leaf {path} cannot. Change "
                    "its threshold or costs first.",
                    override=overrides[path],
                    path=path,
                )
            )
    return replace(model.tree, value=values)
