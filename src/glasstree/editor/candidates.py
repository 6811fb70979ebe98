"""Find each feature's best split of a node."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.editor.refit import Refitter
from glasstree.editor.structure import NodeSplit, extract_structure
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.learn.binning import compute_step_edges
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import TrainingSubset, create_thread_pool
from glasstree.learn.presort import PreparedFeatures
from glasstree.learn.splitter import find_best_split
from glasstree.model.conditions import IntervalCondition, SetCondition
from glasstree.model.model import Model
from glasstree.model.node_paths import ROOT_PATH
from glasstree.parallel import ThreadPool
from glasstree.table.schema import Level


class SplitCandidate(NamedTuple):
    """One feature's best binary split of a node.

    Attributes
    ----------
    condition : str
        The condition of the first branch.
    gain : float
        The decrease in impurity per unit of the node's weight, in the model's criterion.
    threshold : float or None
        None for a categorical feature, and for a split that separates only the missing values.
    categories : tuple or None
        The levels of the first branch, for a categorical feature.
    row_counts : tuple of int
        The training rows of each branch.
    """

    feature: str
    condition: str
    gain: float
    threshold: float | None
    categories: tuple[Level, ...] | None
    row_counts: tuple[int, ...]


class FeatureSplit(NamedTuple):
    candidate: SplitCandidate
    split: NodeSplit


class SplitSearch:
    """Searches under the constraints. Each feature is presorted on first use, and then serves every node."""

    def __init__(self, refitter: Refitter) -> None:
        self._refitter = refitter
        self._dataset = refitter.weighted_dataset
        self._prepared: dict[int, tuple[CartLearner, TrainingSubset, PreparedFeatures]] = {}

    def search_all_features(self, row_fractions: FloatArray) -> list[SplitCandidate]:
        """Return the candidate of each feature that has one, by descending gain."""
        results: list[FeatureSplit | None] = [None] * len(self._dataset.table.columns)

        def store_result(_: int, feature: int) -> None:
            results[feature] = self.search_feature(feature, row_fractions)

        with create_thread_pool(self._dataset.table, None) as thread_pool:
            thread_pool.run_jobs(store_result, range(len(results)))
        return sorted((result.candidate for result in results if result), key=lambda c: -round(c.gain, 12))

    def search_feature(self, feature: int, row_fractions: FloatArray) -> FeatureSplit | None:
        """``row_fractions`` gives each training row's fraction in the node."""
        if feature not in self._prepared:
            self._prepared[feature] = self._prepare_feature(feature)
        learner, subset, features = self._prepared[feature]
        scored_split = find_best_split(features, learner.build_grower_config(features, subset), row_fractions)
        if scored_split is None:
            return None
        stump = Model(subset.table.schema, scored_split.stump, classes=subset.target.classes)
        stump = stump.replace_metadata(features_with_missing=self._refitter.features_with_missing)
        formatter = ConditionFormatter(stump, has_footnotes=False)
        description = formatter.splits[0]
        assert description
        first = description.primary.branch_conditions[0]
        candidate = SplitCandidate(
            feature=description.primary.column.name,
            condition=formatter.format_branch(description, 0),
            gain=float(stump.tree.gain[0] / stump.tree.weight[0]),
            threshold=first.high if isinstance(first, IntervalCondition) and first.high < np.inf else None,
            categories=first.levels if isinstance(first, SetCondition) else None,
            row_counts=tuple(stump.tree.row_count[1:].tolist()),
        )
        split = extract_structure(stump, stump.schema)[ROOT_PATH]
        return FeatureSplit(candidate, split._replace(conditions=(split.primary._replace(feature=feature),)))

    def _prepare_feature(self, feature: int) -> tuple[CartLearner, TrainingSubset, PreparedFeatures]:
        dataset = replace(self._dataset, table=self._dataset.table.select_features([feature]))
        name = dataset.table.schema.features[0].name
        constraints = self._refitter.constraints
        direction = constraints.monotonic_cst.get(name)
        if direction and dataset.target.positive_index == 0:  # CART's directions are for the second class.
            direction = -direction
        step = constraints.threshold_steps.get(name)
        learner = CartLearner(
            criterion=self._refitter.criterion,
            max_depth=1,
            min_samples_leaf=self._refitter.min_leaf_rows,
            monotonic_cst=[direction] if direction else None,
            binning=compute_step_edges(dataset.table, {name: step}) if step else None,
        )
        subset = learner.select_subset(dataset)
        return learner, subset, learner.prepare_features(subset, ThreadPool(1))
