"""A grid search in which candidates that differ only in stopping, pruning or smoothing share one tree."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from itertools import product
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.evaluate.scorers import Predictions, Scorer, get_scorers, resolve_scorer_name
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner, UnprunedTree
from glasstree.learn.smoothing import compute_shrunk_values
from glasstree.model.model import Model
from glasstree.parallel import ThreadPool
from glasstree.progress import ProgressCallback
from glasstree.table.dataset import Dataset
from glasstree.tuning.cross_validation import (
    Folds,
    FoldTrainer,
    LeafAssignments,
    build_predictions,
    find_effective_leaves,
    run_fold_jobs,
)
from glasstree.tuning.resampling import Resampler

type ParameterGrid = Mapping[str, Sequence[Any]]


class SharedTree:
    """One fold's tree, grown by ``learner`` far enough to contain the tree of every candidate in a group."""

    def __init__(self, learner: Learner, unpruned: UnprunedTree, test_datasets: Sequence[Dataset]) -> None:
        self.learner = learner
        self.unpruned = unpruned
        self.test_datasets = test_datasets
        self._cached_scores: dict[Hashable, list[float]] = {}
        self._cached_model: tuple[Learner, Model] | None = None

    def build_model(self, candidate: Learner) -> Model:
        """Return the model that ``candidate`` would have fitted by itself."""
        if not self._cached_model or self._cached_model[0] is not candidate:
            tree = self.unpruned.tree.prune_nodes(candidate.compute_stopping_mask(self.unpruned))
            self._cached_model = candidate, candidate.finalize_model(replace(self.unpruned, tree=tree))
        return self._cached_model[1]

    def compute_scores(
        self, candidate: Learner, scorers: Sequence[Scorer], test_index: int = 0
    ) -> list[float]:
        """Return the scores of ``candidate`` on ``test_datasets[test_index]``."""
        # Rows can be routed once for all candidates only if each reaches one leaf, whose statistics are
        # final.
        if not isinstance(candidate, CartLearner) or candidate.soft_margin or self.unpruned.original_dataset:
            predictions = _predict_dataset(self.build_model(candidate), self.test_datasets[test_index])
            return [scorer(predictions) for scorer in scorers]
        model = self._unpruned_model
        effective_leaves = find_effective_leaves(model.tree, candidate.compute_pruning_mask(self.unpruned))
        key = hash(effective_leaves.tobytes()), candidate.shrinkage, test_index, *scorers
        if key not in self._cached_scores:
            values = compute_shrunk_values(model.tree, candidate.shrinkage)
            predictions = self._test_rows[test_index].build_predictions(effective_leaves, values, model)
            self._cached_scores[key] = [scorer(predictions) for scorer in scorers]
        return self._cached_scores[key]

    @cached_property
    def _unpruned_model(self) -> Model:
        assert isinstance(self.learner, CartLearner)
        subset = self.unpruned.subset
        return self.learner.build_model(self.learner.remove_cost_weights(self.unpruned.tree, subset), subset)

    @cached_property
    def _test_rows(self) -> list[LeafAssignments]:
        assignments = [
            LeafAssignments.from_dataset(self._unpruned_model, dataset) for dataset in self.test_datasets
        ]
        # Weights are summed once, after pruning, so that the scores round as scikit-learn's do.
        return [rows.merge_rows(rows.leaf) if rows.weights is None else rows for rows in assignments]


def _predict_dataset(model: Model, dataset: Dataset) -> Predictions:
    values = model.predict_values(dataset.table, n_jobs=1)
    y_true = dataset.target.values if model.is_regression else dataset.target.class_indices
    return build_predictions(model, values, y_true, dataset.weights)


class FoldData(NamedTuple):
    trainer: FoldTrainer
    train_indices: IntArray | None  # Rows of the trainer's dataset; None means all.
    test_datasets: Sequence[Dataset]


class CandidateResult[Result](NamedTuple):
    result: Result | InputError
    fit_seconds: float  # The time to grow the shared tree, divided by the number of candidates.
    score_seconds: float


def score_candidate_group[Result](
    candidates: Sequence[Learner],
    make_fold: Callable[[], FoldData],
    score_candidate: Callable[[SharedTree, int], Result],
    thread_pool: ThreadPool | None = None,
    on_progress: ProgressCallback | None = None,
) -> list[CandidateResult[Result]]:
    """Grow the shared tree on one fold, and call ``score_candidate(shared_tree, index)`` for each candidate.

    If growing fails with an ``InputError``, that error is every candidate's result.
    """
    start_time = perf_counter()
    try:
        trainer, train_indices, test_datasets = make_fold()
        row_count = trainer.dataset.row_count if train_indices is None else len(train_indices)
        learner = candidates[0].get_least_restrictive(candidates, row_count)
        unpruned = trainer.grow_tree(learner, train_indices, thread_pool or ThreadPool(1), on_progress)
    except InputError as error:
        return [CandidateResult(error, 0.0, 0.0)] * len(candidates)
    shared_tree = SharedTree(learner, unpruned, test_datasets)
    fit_seconds = (perf_counter() - start_time) / len(candidates)
    results = []
    for index in range(len(candidates)):
        if on_progress:
            on_progress(1.0)  # Raises if the search has been cancelled.
        start_time = perf_counter()
        results.append(
            CandidateResult(score_candidate(shared_tree, index), fit_seconds, perf_counter() - start_time)
        )
    return results


def group_candidates(learners: Mapping[int, Learner]) -> list[list[int]]:
    """Return the keys of ``learners``, grouped so that each group can share one tree."""
    groups: dict[Hashable, list[int]] = {}
    for index, learner in learners.items():
        groups.setdefault(learner.tree_sharing_key, []).append(index)
    return list(groups.values())


@dataclass(frozen=True)
class GridSearchResult:
    candidates: list[dict[str, Any]]
    scoring: str
    scores: FloatArray  # [candidates, folds]; higher is better.
    leaf_counts: FloatArray | None  # The mean of each candidate, if ties were broken by size.
    best_index: int
    best_learner: Learner


def expand_grid(learner: Learner, grid: ParameterGrid) -> list[dict[str, Any]]:
    """Return every combination of the parameter values, in scikit-learn's order."""
    parameter_names = [field.name for field in fields(learner)]
    for name, values in grid.items():
        if name not in parameter_names:
            raise InputError(f"grid: {make_unknown_name_error('option', name, parameter_names)}")
        if not len(values):
            raise InputError(f"grid: {name!r} has no values. List at least one.")
    names = sorted(grid)
    return [dict(zip(names, values, strict=True)) for values in product(*(grid[name] for name in names))]


def run_grid_search(
    learner: Learner,
    grid: ParameterGrid,
    dataset: Dataset,
    *,
    folds: Folds,
    scoring: str | None = None,
    resampler: Resampler | None = None,
    prefers_small_trees: bool = False,
    n_jobs: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> GridSearchResult:
    """Cross-validate every combination in ``grid``. The default metric is accuracy, or R² in regression.

    A tie goes to the first candidate, as in scikit-learn, unless ``prefers_small_trees``. A fold in which the
    metric is undefined, because it lacks a class, is left out.
    """
    candidates = expand_grid(learner, grid)
    learners = {index: replace(learner, **parameters) for index, parameters in enumerate(candidates)}
    class_count = len(dataset.target.classes)
    scoring = resolve_scorer_name(scoring or ("accuracy" if class_count else "r2"), class_count)
    scorers = [get_scorers(class_count)[scoring]]
    trainer = FoldTrainer(dataset, resampler)
    scores, leaf_counts = np.zeros((2, len(learners), len(folds)))

    def score_group(
        indices: list[int], fold_index: int, thread_pool: ThreadPool, on_progress: ProgressCallback
    ) -> None:
        train_indices, test_indices = folds[fold_index]

        def score_candidate(shared_tree: SharedTree, index_in_group: int) -> None:
            index = indices[index_in_group]
            [scores[index, fold_index]] = shared_tree.compute_scores(learners[index], scorers)
            if prefers_small_trees:
                leaf_counts[index, fold_index] = shared_tree.build_model(learners[index]).tree.leaf_count

        results = score_candidate_group(
            [learners[index] for index in indices],
            lambda: FoldData(trainer, train_indices, [dataset.take(test_indices)]),
            score_candidate,
            thread_pool,
            on_progress,
        )
        if isinstance(results[0].result, InputError):
            raise results[0].result

    jobs = [partial(score_group, *job) for job in product(group_candidates(learners), range(len(folds)))]
    run_fold_jobs(jobs, dataset.table, n_jobs, on_progress, partial(trainer.prepare_features, learners[0]))
    scores = scores[:, ~np.isnan(scores).all(axis=0)]
    if not scores.size:
        raise InputError(f"{scoring} is undefined in every fold, which may lack a class. Use fewer folds.")
    mean_leaf_counts = leaf_counts.mean(axis=1)
    best_index = int(np.lexsort((mean_leaf_counts, -scores.mean(axis=1)))[0])
    return GridSearchResult(
        candidates=candidates,
        scoring=scoring,
        scores=scores,
        leaf_counts=mean_leaf_counts if prefers_small_trees else None,
        best_index=best_index,
        best_learner=learners[best_index],
    )
