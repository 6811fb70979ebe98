"""The operations of the training pipeline that depend on where the rows are: in memory, or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.evaluate.predictions import LabeledPredictions
from glasstree.evaluate.splitters import make_folds, split_holdout
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner, UnprunedTree, create_thread_pool
from glasstree.learn.node_statistics import compute_class_weights
from glasstree.model.model import Model
from glasstree.progress import StatusCallback
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.training.config import DEFAULT_FOLD_COUNT, TrainingConfig
from glasstree.training.duplicates import Duplicates
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.cross_validation import Folds, FoldTrainer
from glasstree.tuning.folds import ValidatedTrees, fit_folds


class Backend(ABC):
    """Training rows. Methods that change them return a new backend."""

    @property
    @abstractmethod
    def sample(self) -> Dataset:
        """The rows that screening examines: all of them, or a sample that keeps the rare classes."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @property
    @abstractmethod
    def class_totals(self) -> FloatArray:
        """The total sample weight of each class."""

    @property
    @abstractmethod
    def rows_per_observation(self) -> int:
        """How many times a typical independent row occurs."""

    @property
    def unusable_columns(self) -> dict[str, str]:
        """The reason for each input that this backend cannot use as a feature."""
        return {}

    @abstractmethod
    def replace_table(self, table: Table) -> Self:
        """Keep only the features of ``table``, which is the sample's table with some features removed."""

    @abstractmethod
    def replace_positive_index(self, positive_index: int | None) -> Self: ...

    @abstractmethod
    def keep_copies_together(self, duplicates: Duplicates) -> Self:
        """Make every later split respect the copies that were found in the sample."""

    @abstractmethod
    def split_holdout(self, test_fraction: float, seed: int) -> tuple[Self, Self]: ...

    @abstractmethod
    def grow_tree(
        self, learner: Learner, config: TrainingConfig, on_progress: StatusCallback | None
    ) -> UnprunedTree: ...

    @abstractmethod
    def grow_validated_trees(
        self, learner: CartLearner, config: TrainingConfig, on_progress: StatusCallback | None
    ) -> ValidatedTrees: ...

    @abstractmethod
    def count_class_rows(self, model: Model) -> FloatArray:
        """Return [nodes, classes]: the rows of positive weight that reach each node, unweighted."""

    @abstractmethod
    def evaluate_model(self, model: Model) -> MetricsReport:
        """Score ``model``, which must not have been trained on any of these rows."""


@dataclass(frozen=True)
class MemoryBackend(Backend):
    dataset: Dataset

    @property
    def sample(self) -> Dataset:
        return self.dataset

    @property
    def row_count(self) -> int:
        return self.dataset.row_count

    @property
    def class_totals(self) -> FloatArray:
        target = self.dataset.target
        if target.is_regression:
            return np.zeros(0)
        return np.bincount(target.class_indices, self.dataset.weights, len(target.classes)).astype(np.float64)

    @property
    def rows_per_observation(self) -> int:
        return self.dataset.rows_per_observation

    def replace_table(self, table: Table) -> Self:
        return replace(self, dataset=replace(self.dataset, table=table))

    def replace_positive_index(self, positive_index: int | None) -> Self:
        target = replace(self.dataset.target, positive_index=positive_index)
        return replace(self, dataset=replace(self.dataset, target=target))

    def keep_copies_together(self, duplicates: Duplicates) -> Self:
        return replace(self, dataset=replace(self.dataset, copy_ids=duplicates.original_rows))

    def split_holdout(self, test_fraction: float, seed: int) -> tuple[Self, Self]:
        train_indices, test_indices = split_holdout(self.dataset, test_fraction, seed)
        return type(self)(self.dataset.take(train_indices)), type(self)(self.dataset.take(test_indices))

    def make_folds(self, config: TrainingConfig) -> Folds:
        if isinstance(config.folds, Sequence):
            return config.folds
        fold_count = config.folds or DEFAULT_FOLD_COUNT
        return make_folds(self.dataset, fold_count, config.seed, allow_fewer=config.folds is None)

    def grow_tree(
        self, learner: Learner, config: TrainingConfig, on_progress: StatusCallback | None
    ) -> UnprunedTree:
        if not config.resampler:
            return learner.grow_unpruned(self.dataset, config.n_jobs, on_progress)
        with create_thread_pool(self.dataset.table, config.n_jobs) as thread_pool:
            return FoldTrainer(self.dataset, config.resampler).grow_tree(
                learner, None, thread_pool, on_progress
            )

    def grow_validated_trees(
        self, learner: CartLearner, config: TrainingConfig, on_progress: StatusCallback | None
    ) -> ValidatedTrees:
        assert isinstance(config.learner, AutoTuner)
        distills = config.learner.should_distill(self.dataset) and not config.resampler
        folds = self.make_folds(config)
        return fit_folds(learner, self.dataset, folds, distills, config.resampler, config.n_jobs, on_progress)

    def count_class_rows(self, model: Model) -> FloatArray:
        weights = self.dataset.weights
        # Training partitioned the rows at each threshold itself, before it was made soft.
        conditions = replace(model.tree.conditions, soft_width=np.zeros(len(model.tree.conditions.node)))
        rows = replace(self.dataset, weights=None if weights is None else np.sign(weights))
        return compute_class_weights(replace(model.tree, conditions=conditions), rows)

    def evaluate_model(self, model: Model) -> MetricsReport:
        table, target = self.dataset.table, self.dataset.target
        values = model.predict_values(table)
        predictions = LabeledPredictions(
            model=model,
            table=table,
            y_true=target.values if model.is_regression else target.class_indices,
            y_pred=values[:, 0] if model.is_regression else model.select_classes(values),
            values=values,
            classes=model.classes,
            positive_index=model.positive_index,
        )
        return predictions.build_report(self.dataset.weights, "held_out")
