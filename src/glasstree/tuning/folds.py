"""Grow the self-tuning tree's candidates in memory: on all rows, and on each fold's training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glasstree.array_types import IntArray
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import UnprunedTree
from glasstree.learn.node_statistics import compute_subtree_sums, refit_node_statistics
from glasstree.model.predictor import TreePredictor
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool
from glasstree.progress import ProgressCallback
from glasstree.table.dataset import Dataset
from glasstree.tuning.cross_validation import Folds, FoldTrainer, LeafAssignments, run_fold_jobs
from glasstree.tuning.distillation import grow_distilled_tree
from glasstree.tuning.resampling import Resampler
from glasstree.tuning.validation_loss import GrownTree, Observations


class ValidatedTrees(NamedTuple):
    """In each list, the first tree grew on all rows, and each other on one fold."""

    unpruned: UnprunedTree  # The first greedy tree.
    greedy: list[GrownTree]
    distilled: list[GrownTree]  # Empty unless requested.
    # The rows of each fold's ``observations``, concatenated. None on a cluster, where they are merged.
    validation_indices: IntArray | None = None


class _JobResult(NamedTuple):
    unpruned: UnprunedTree | None  # Only the tree of all rows keeps it.
    trees: list[GrownTree]


def fit_folds(
    learner: CartLearner,
    dataset: Dataset,
    folds: Folds,
    distills: bool = False,
    resampler: Resampler | None = None,
    n_jobs: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> ValidatedTrees:
    """Grow a greedy tree and, if ``distills``, a distilled one. All statistics describe the real rows."""
    trainer = FoldTrainer(dataset, resampler)
    criterion = learner.get_criterion_name(dataset.target)
    # Class weights express what matters, so they weight the validation rows too.
    weighted_dataset = replace(dataset, weights=learner.select_subset(dataset).weights)
    if (weights := weighted_dataset.weights) is not None:
        folds = [fold for fold in folds if all(weights[rows].any() for rows in fold)]

    def grow_trees(
        train_indices: IntArray | None,
        validation_indices: IntArray | None,
        thread_pool: ThreadPool,
        on_progress: ProgressCallback,
    ) -> _JobResult:
        unpruned = trainer.grow_tree(learner, train_indices, thread_pool, on_progress)
        if rows := unpruned.original_dataset:
            unpruned = replace(
                unpruned,
                tree=refit_node_statistics(unpruned.tree, rows, criterion),
                subset=learner.select_subset(rows),
            )
        tree = unpruned.tree
        trees = [GrownTree(learner.build_model(tree, unpruned.subset), tree.weight * tree.impurity)]
        if distills:
            rows = weighted_dataset if train_indices is None else weighted_dataset.take(train_indices)
            soft_tree = _prune_small_branches(grow_distilled_tree(learner, rows), rows, learner)
            model = learner.build_model(refit_node_statistics(soft_tree, rows, criterion), unpruned.subset)
            trees.append(GrownTree(model, soft_tree.weight * (1 - (soft_tree.value**2).sum(axis=1))))
        if validation_indices is not None:
            return _JobResult(None, _add_validation_rows(trees, weighted_dataset, validation_indices))
        return _JobResult(unpruned, trees)

    jobs: list[Callable[[ThreadPool, ProgressCallback], _JobResult]]
    jobs = [partial(grow_trees, *fold) for fold in [(None, None), *folds]]
    results = run_fold_jobs(
        jobs, dataset.table, n_jobs, on_progress, partial(trainer.prepare_features, learner)
    )
    assert results[0].unpruned
    return ValidatedTrees(
        unpruned=results[0].unpruned,
        greedy=[result.trees[0] for result in results],
        distilled=[result.trees[1] for result in results if distills],
        validation_indices=np.concatenate([np.arange(0), *(rows for _, rows in folds)]),
    )


def _prune_small_branches(tree: Tree, dataset: Dataset, learner: CartLearner) -> Tree:
    """Remove each split that leaves fewer real rows in a branch than ``learner`` requires."""
    leaves = TreePredictor(tree, dataset.table.schema).find_leaves(dataset.table, 1)
    row_counts = np.bincount(
        leaves, None if dataset.weights is None else np.sign(dataset.weights), tree.node_count
    )
    is_small = compute_subtree_sums(tree, row_counts) < learner.resolve_min_leaf_rows(dataset.row_count)
    return tree.prune_nodes(tree.sum_children(is_small.astype(np.float64)) > 0)


def _add_validation_rows(trees: list[GrownTree], dataset: Dataset, row_indices: IntArray) -> list[GrownTree]:
    rows, copy_ids = dataset.take(row_indices), dataset.copy_ids
    weights = np.ones(rows.row_count) if rows.weights is None else rows.weights
    # The copies of a row share its one weight, and so each has an equal part of that weight's square.
    observation_weights = (
        weights if copy_ids is None else weights / np.bincount(copy_ids)[copy_ids[row_indices]]
    )
    validated_trees = []
    for tree in trees:
        assignments = LeafAssignments.from_dataset(tree.model, rows)
        observations = Observations(
            assignments.leaf, assignments.y_true, observation_weights, observation_weights * weights
        )
        validated_trees.append(
            tree._replace(
                validation_rows=assignments.merge_rows(assignments.leaf), observations=observations
            ).compress_values()
        )
    return validated_trees
