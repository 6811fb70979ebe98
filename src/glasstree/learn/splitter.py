"""Find the best split of one node, from its rows or from its histograms, without growing a whole tree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.kernels.engine import external_histograms, grower
from glasstree.kernels.engine.buffers import BIN_ROW_COUNT, BIN_SUMS, BIN_WEIGHT, POISSON, NodeTask
from glasstree.kernels.engine.node_statistics import RegressionStatistics
from glasstree.kernels.records import copy_record
from glasstree.learn.assembly import assemble_tree
from glasstree.learn.grower_config import GrowerConfig
from glasstree.learn.presort import PreparedFeatures, create_feature_info
from glasstree.learn.subtree_grower import SubtreeGrower
from glasstree.model.tree import Tree, compute_offsets
from glasstree.table.schema import Schema
from glasstree.table.table import Table
from glasstree.table.target import Target, are_unit_weights

_NO_REGRESSION_STATISTICS = RegressionStatistics(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


class ScoredSplit(NamedTuple):
    """A split, with scores in the units of ``stump.gain``: they are not divided by the node's weight."""

    stump: Tree  # The node and its children.
    penalty: float  # C4.5's MDL penalty, or the level penalty.
    split_information: float


def find_best_split(
    features: PreparedFeatures, config: GrowerConfig, row_fractions: FloatArray
) -> ScoredSplit | None:
    """Return the split with the highest gain after any level penalty, or None if there is no valid split.

    ``row_fractions`` gives each table row's fraction in the node. The limits and constraints of ``config``
    apply, but not C4.5's gain ratio. ``features`` is left unchanged.
    """
    if features.original_indices is not None:
        row_fractions = row_fractions[features.original_indices]
    stump_config = replace(
        config,
        weights=row_fractions if config.weights is None else row_fractions * config.weights,
        has_per_class_weights=config.has_per_class_weights and are_unit_weights(row_fractions),
        max_depth=1,
        max_surrogate_count=0,
        min_gain_per_weight=0.0,
        uses_gain_ratio=False,
        uses_mdl_penalty=False,
        scores_every_feature=True,
    )
    stump_grower = SubtreeGrower.for_root(features, stump_config, overwrite_features=False)
    while stump_grower.grow_nodes() != grower.TREE_COMPLETE:
        pass
    stump = assemble_tree(features, stump_config, [stump_grower.tree])
    if stump.node_count == 1:
        return None
    feature = int(stump.feature[0])
    split = stump_grower.current.splits[feature]
    has_mdl_penalty = (
        config.uses_mdl_penalty and not features.table.schema.feature_columns[feature].is_nominal
    )
    penalty = math.log2(split.threshold_count) if has_mdl_penalty else split.penalty
    return ScoredSplit(stump, penalty, split.split_information)


@dataclass(eq=False)
class HistogramNode:
    """A node that has been created by ``HistogramSplitter``, and is waiting for its histogram."""

    task: NodeTask
    row_count: int
    class_weights: FloatArray  # Empty in regression.
    approximate_mean: float  # In regression. Measuring the target from it keeps the sums precise.
    may_split: bool

    @property
    def index(self) -> int:
        """The order in which the node was created. The root is 0, and siblings are consecutive."""
        return int(self.task.node_index)


class HistogramSplit(NamedTuple):
    feature: int
    is_right_bin: BoolArray  # For each of the feature's bins, then for missing values.
    children: list[HistogramNode]
    priority: tuple[int, int]  # Best-first growth takes the split with the lowest.


class HistogramSplitter:
    """Grows a binary tree from histograms that were built elsewhere, one node at a time and in any order.

    A node's histogram has a row per bin: each feature's ``level_counts`` bins, then its missing values.
    Its columns are the row count, the weight, and each class's weight or the weighted target sum.

    The caller decides the order of growth, so ``config.max_leaf_count`` is ignored. Surrogate splits and
    absolute error need rows, and must not be configured.
    """

    def __init__(
        self,
        config: GrowerConfig,
        schema: Schema,
        target: Target,
        bin_edges: Mapping[int, FloatArray],
        level_counts: IntArray,
    ) -> None:
        self._config = replace(config, weights=None, has_per_class_weights=False, max_leaf_count=None)
        self._features = _represent_bins_as_rows(schema, target, bin_edges, level_counts)
        self._grower = SubtreeGrower.for_root(self._features, self._config, overwrite_features=False)
        self._parameters = self._grower.inputs.parameters[0]
        self._first_bins = compute_offsets(level_counts + 1)

    def create_root(self, row_count: int, class_weights: FloatArray, target_mean: float) -> HistogramNode:
        task = copy_record(self._grower.next_task)
        task.node_index = 0
        return self._create_node(task, row_count, class_weights, target_mean)

    def split_node(
        self,
        node: HistogramNode,
        histogram: FloatArray | None,
        statistics: RegressionStatistics | None = None,
    ) -> HistogramSplit | None:
        """Record ``node``, and return its split. It becomes a leaf if it has none, or has no ``histogram``.

        In regression, the histogram's target sums must be measured from ``statistics.target_offset``.
        """
        while True:
            step = external_histograms.initialize_node_from_statistics(
                node.task, node.row_count, node.class_weights, statistics or _NO_REGRESSION_STATISTICS,
                self._grower.inputs, self._grower.current, self._grower.plan, self._grower.scratch,
                self._grower.tree,
            )  # fmt: skip
            if step != grower.BUFFERS_FULL:
                break
            self._grower.resize_buffers()
        if histogram is None or step != grower.FIND_SPLITS:
            return None
        # Of more than two classes, the grower's bins hold only those that are present.
        is_present = np.append([True] * BIN_SUMS, node.class_weights > 0)
        present = histogram if len(node.class_weights) <= 2 or is_present.all() else histogram[:, is_present]
        self._grower.set_external_histograms(present)
        while step == grower.FIND_SPLITS:
            self._grower.run_step(step)
            step = external_histograms.select_split_from_histograms(
                self._grower.inputs,
                self._grower.rows,
                self._grower.current,
                self._grower.plan,
                self._grower.tree,
            )
        return self._read_split(histogram) if step == grower.PARTITION_ROWS else None

    def build_tree(self) -> Tree:
        """Return the tree. Every node must have been passed to ``split_node``."""
        return assemble_tree(self._features, self._config, [self._grower.tree])

    def _read_split(self, histogram: FloatArray) -> HistogramSplit:
        task = self._grower.plan.task[0]
        feature = int(task.split_feature)
        feature_bins = histogram[self._first_bins[feature] : self._first_bins[feature + 1]]
        is_right_bin = self._grower.plan.row_branches[: len(feature_bins)] == 1
        children = []
        for branch, is_in_branch in enumerate((~is_right_bin, is_right_bin)):
            totals = feature_bins[is_in_branch].sum(axis=0)
            mean = self._grower.current.state[0].target_offset + totals[BIN_SUMS] / totals[BIN_WEIGHT]
            child_task = copy_record(self._grower.tree.pending_tasks[branch])
            children.append(
                self._create_node(child_task, int(totals[BIN_ROW_COUNT]), totals[BIN_SUMS:], mean)
            )
        return HistogramSplit(feature, is_right_bin, children, (-task.priority, task.preceding_row_count))

    def _create_node(
        self, task: NodeTask, row_count: int, class_weights: FloatArray, mean: float
    ) -> HistogramNode:
        class_weights = class_weights[: self._parameters.class_count]
        is_pure = np.count_nonzero(class_weights) == 1
        may_split = grower.may_split(self._parameters, task.depth, row_count) and not is_pure
        if self._config.criterion == POISSON:  # Its logarithm is taken.
            mean = max(mean, 1e-300)
        return HistogramNode(task, row_count, class_weights, mean, bool(may_split))


def _represent_bins_as_rows(
    schema: Schema, target: Target, bin_edges: Mapping[int, FloatArray], level_counts: IntArray
) -> PreparedFeatures:
    """Return features in which row i is in bin i, so that assembly puts each threshold at a bin edge."""
    row_count = int(level_counts.max()) + 1
    columns = [
        np.append(bin_edges.get(feature, np.arange(len(column.levels))), np.inf)
        for feature, column in enumerate(schema.feature_columns)
    ]
    feature_info = create_feature_info(level_counts)
    feature_info["uses_histogram"] = True
    feature_info["code_mask"] = -1
    return PreparedFeatures(
        table=Table(schema, row_count, columns),
        target=replace(target, values=np.zeros(row_count)),
        bin_edges=bin_edges,
        feature_info=feature_info,
        packed_codes=np.arange(row_count)[None],
        sorted_entries=np.zeros((0, row_count), np.int64),
        has_missing_values=False,
    )
