"""Grow one tree per fold, and predict with any pruned form of it. Self-tuning and grid search share this."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from threading import Lock

import numpy as np

from glasstree.array_types import Array, BoolArray, FloatArray, IntArray
from glasstree.evaluate.scorers import Predictions
from glasstree.learn.grower import MIN_VALUES_PER_THREAD
from glasstree.learn.learner import Learner, UnprunedTree
from glasstree.learn.presort import PreparedFeatures
from glasstree.model.model import Model
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool, resolve_thread_count
from glasstree.progress import ProgressCallback
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.tuning.resampling import Resampler

MAX_DENSE_CLASS_COUNT = 50  # With more, an array of every node and class is much larger than the rows.

type Folds = Sequence[tuple[IntArray, IntArray]]  # The training and validation row indices of each fold.


class FoldTrainer:
    """Grows trees on subsets of one dataset. They share one presort, but never bin edges or thresholds."""

    def __init__(self, dataset: Dataset, resampler: Resampler | None = None) -> None:
        """``resampler`` is applied to each subset, so it never sees a validation row."""
        self.dataset = dataset
        self.resampler = resampler
        self._features_by_key: dict[Hashable, PreparedFeatures] = {}
        self._lock = Lock()

    def __reduce__(self) -> tuple[type, tuple[Dataset, Resampler | None]]:
        return FoldTrainer, (self.dataset, self.resampler)

    def prepare_features(self, learner: Learner, thread_pool: ThreadPool) -> PreparedFeatures | None:
        """Return the features that the folds of ``learner`` share, or None if each fold needs its own."""
        if (key := learner.get_presort_cache_key(self.dataset.target)) is None or self.resampler:
            return None
        with self._lock:
            if key not in self._features_by_key:
                self._features_by_key[key] = learner.prepare_features(
                    learner.select_subset(self.dataset), thread_pool
                )
        return self._features_by_key[key]

    def grow_tree(
        self,
        learner: Learner,
        row_indices: IntArray | None,
        thread_pool: ThreadPool,
        on_progress: ProgressCallback | None = None,
    ) -> UnprunedTree:
        """Grow the tree that ``row_indices`` would give as a dataset of their own. None means all rows."""
        is_distinct = (
            row_indices is None or (np.diff(row_indices) > 0).all() or np.bincount(row_indices).max() == 1
        )
        if is_distinct and (features := self.prepare_features(learner, thread_pool)):
            subset = learner.select_subset(self.dataset, row_indices)
            return learner.grow_tree(
                features, subset, thread_pool, overwrite_features=False, on_progress=on_progress
            )
        dataset = self.dataset if row_indices is None else self.dataset.take(row_indices)
        subset = learner.select_subset(self.resampler(dataset) if self.resampler else dataset)
        features = learner.prepare_features(subset, thread_pool)
        unpruned = learner.grow_tree(
            features, subset, thread_pool, overwrite_features=True, on_progress=on_progress
        )
        return replace(unpruned, original_dataset=dataset) if self.resampler else unpruned


@dataclass(frozen=True)
class LeafAssignments:
    """Validation rows, each assigned to its single leaf of an unpruned tree."""

    leaf: IntArray
    y_true: Array
    weights: FloatArray | None
    class_count: int  # 0 in regression.

    @classmethod
    def from_dataset(cls, model: Model, dataset: Dataset) -> LeafAssignments:
        target = dataset.target
        leaves = model.predictor.find_leaves(dataset.table, n_jobs=1)
        y_true = target.values if target.is_regression else target.class_indices
        return cls(leaves, y_true, dataset.weights, len(target.classes))

    def merge_rows(self, nodes: IntArray) -> LeafAssignments:
        """Reassign the rows to ``nodes``. In classification, merge those of one node and class into one."""
        if not self.class_count:
            return LeafAssignments(nodes, self.y_true, self.weights, 0)
        keys = nodes * self.class_count + self.y_true
        if self.class_count > MAX_DENSE_CLASS_COUNT:
            distinct_keys, keys = np.unique(keys, return_inverse=True)
        weights = np.bincount(keys, self.weights)
        keys = weights.nonzero()[0]
        weights = weights[keys].astype(np.float64)
        if self.class_count > MAX_DENSE_CLASS_COUNT:
            keys = distinct_keys[keys]
        return LeafAssignments(*np.divmod(keys, self.class_count), weights, self.class_count)

    def build_predictions(
        self,
        effective_leaves: IntArray,
        node_values: FloatArray,
        model: Model,
    ) -> Predictions:
        """Return the predictions of the pruned tree that ``find_effective_leaves`` describes."""
        rows = self.merge_rows(effective_leaves.take(self.leaf))
        values = node_values.take(rows.leaf, axis=0)
        return build_predictions(model, values, rows.y_true, rows.weights)


def build_predictions(
    model: Model, values: FloatArray, y_true: Array, weights: FloatArray | None
) -> Predictions:
    """Return the input of a scorer, under the decision rule and the positive class of ``model``."""
    y_pred = values[:, 0] if model.is_regression else model.select_classes(values)
    return Predictions(values, y_pred, y_true, weights, model.positive_index or 0)


def find_effective_leaves(tree: Tree, leaf_mask: BoolArray) -> IntArray:
    """Map each node to itself or, if pruning to ``leaf_mask`` removes it, to the leaf that replaces it."""
    return np.maximum.accumulate(tree.compute_kept_mask(leaf_mask) * np.arange(tree.node_count))


class _CancelledError(Exception):
    """Another thread has failed, or the user has pressed Ctrl-C."""


def run_fold_jobs[Result](
    jobs: Sequence[Callable[[ThreadPool, ProgressCallback], Result]],
    table: Table,
    n_jobs: int | None,
    on_progress: ProgressCallback | None,
    prepare: Callable[[ThreadPool], object],
) -> list[Result]:
    """Call ``prepare`` with all threads, then run ``jobs`` in parallel and return their results in order.

    Each job gets its own thread pool and progress callback. The callback raises if the run is cancelled.
    """
    useful_thread_count = 1 + len(jobs) * table.row_count * len(table.columns) // MIN_VALUES_PER_THREAD
    thread_count = min(resolve_thread_count(n_jobs), useful_thread_count)
    results: dict[int, Result] = {}
    completed_fractions = [0.0] * len(jobs)

    def run_job(_: int, job_index: int) -> None:
        def update_progress(fraction: float) -> None:
            if thread_pool.is_cancelled:
                raise _CancelledError
            completed_fractions[job_index] = fraction
            if on_progress:
                on_progress(sum(completed_fractions) / len(jobs))

        try:
            with ThreadPool(max(1, thread_count // len(jobs))) as job_pool:
                results[job_index] = jobs[job_index](job_pool, update_progress)
            update_progress(1.0)
        except _CancelledError:
            return

    with ThreadPool(thread_count) as thread_pool:
        prepare(thread_pool)
        thread_pool.run_jobs(run_job, range(len(jobs)))
    return [results[job_index] for job_index in range(len(jobs))]
