"""The training pipeline's backend for Dask. Import it only when needed: Dask is an optional dependency."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.cluster.dataset import DistributedDataset
from glasstree.cluster.evaluation import aggregate_by_leaf
from glasstree.cluster.grower import grow_tree
from glasstree.cluster.schema_inference import HIGH_CARDINALITY_REASON
from glasstree.cluster.tuning import fit_holdout
from glasstree.cluster.validation import check_learner, check_tuner, make_unsupported_option_error
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.evaluate.thresholds import ThresholdObjective
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner, UnprunedTree
from glasstree.model.model import Model
from glasstree.progress import StatusCallback
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.training.backend import Backend
from glasstree.training.config import DEFAULT_FOLD_COUNT, TrainingConfig
from glasstree.training.duplicates import Duplicates, hash_rows
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.folds import ValidatedTrees


def check_cluster_support(config: TrainingConfig) -> None:
    """Raise ``InputError`` for an option that a cluster does not support. No cluster needs to be running."""
    if config.grid:
        raise make_unsupported_option_error("A grid search", "Use the self-tuning tree")
    if not isinstance(config.folds, int | None):
        raise make_unsupported_option_error(
            "A splitter in cv", "Set cv to an integer, and pass groups or times to fit"
        )
    if isinstance(config.threshold, ThresholdObjective):
        raise make_unsupported_option_error(
            f"Selecting a threshold for {config.threshold}", "Give the threshold"
        )
    if isinstance(config.learner, AutoTuner):
        check_tuner(config.learner)
    else:
        check_learner(config.learner)


@dataclass(frozen=True)
class ClusterBackend(Backend):
    dataset: DistributedDataset
    _rows_per_observation: int = 1

    @property
    def sample(self) -> Dataset:
        return self.dataset.sample.dataset

    @property
    def row_count(self) -> int:
        return self.dataset.summary.row_count

    @property
    def class_totals(self) -> FloatArray:
        rows = self.sample
        if rows.weights is None or rows.target.is_regression:
            return self.dataset.summary.class_row_counts.astype(np.float64)
        weights = rows.weights * self.dataset.sample.sampling_weights
        return np.bincount(rows.target.class_indices, weights, len(rows.target.classes)).astype(np.float64)

    @property
    def rows_per_observation(self) -> int:
        return self._rows_per_observation

    @property
    def unusable_columns(self) -> dict[str, str]:
        return dict.fromkeys(self.dataset.summary.high_cardinality_columns, HIGH_CARDINALITY_REASON)

    def replace_table(self, table: Table) -> Self:
        return replace(self, dataset=self.dataset.select_features(table.schema))

    def replace_positive_index(self, positive_index: int | None) -> Self:
        return replace(self, dataset=self.dataset.replace_positive_index(positive_index))

    def keep_copies_together(self, duplicates: Duplicates) -> Self:
        """A worker sees only its own rows, so all equal rows are kept together, or else none are."""
        if duplicates.original_rows is None or duplicates.copy_count < duplicates.chance_count:
            return self
        sampled_copy_counts = np.bincount(duplicates.original_rows)[duplicates.original_rows]
        if self.sample.row_count == self.row_count:
            rows_per_observation = 1 / np.mean(1 / sampled_copy_counts)
        else:  # Each of a row's other copies is in the sample with the sampling rate of its class.
            sampling_weights = self.dataset.sample.sampling_weights
            rows_per_observation = 1 + np.average(
                (sampled_copy_counts - 1) * sampling_weights, weights=sampling_weights
            )
        return type(self)(self.dataset.split_by_row_hash(hash_rows), round(float(rows_per_observation)))

    def split_holdout(self, test_fraction: float, seed: int) -> tuple[Self, Self]:
        train, test = self.dataset.split_holdout(test_fraction)  # Its split keys already depend on the seed.
        return replace(self, dataset=train), replace(self, dataset=test)

    def grow_tree(
        self, learner: Learner, config: TrainingConfig, on_progress: StatusCallback | None
    ) -> UnprunedTree:
        return grow_tree(check_learner(learner), self.dataset, config.n_jobs, on_progress)

    def grow_validated_trees(
        self, learner: CartLearner, config: TrainingConfig, on_progress: StatusCallback | None
    ) -> ValidatedTrees:
        assert isinstance(config.folds, int | None)
        return fit_holdout(
            learner,
            self.dataset,
            validation_fraction=1 / (config.folds or DEFAULT_FOLD_COUNT),
            min_leaf_limit=getattr(config.learner, "max_leaf_nodes", None) or 0,
            rows_per_observation=self.rows_per_observation,
            n_jobs=config.n_jobs,
            on_progress=on_progress,
        )

    def count_class_rows(self, model: Model) -> FloatArray:
        return aggregate_by_leaf(model, self.dataset).count_class_rows()

    def evaluate_model(self, model: Model) -> MetricsReport:
        return aggregate_by_leaf(model, self.dataset).compute_metrics()
