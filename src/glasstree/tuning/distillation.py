"""Grow one tree that imitates a random forest, whose probabilities are less noisy than the labels.

The forest chooses only where the tree splits. The caller recounts every node from the real rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray, IntArray
from glasstree.learn.cart import CartLearner
from glasstree.model.predictor import TreePredictor
from glasstree.model.tree import Tree
from glasstree.parallel import ThreadPool
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.tuning.cross_validation import find_effective_leaves

FOREST_SIZE = 24
ROW_FRACTION = 0.65  # Of each class, per tree: about the distinct rows of a bootstrap sample.
MAX_ROWS_PER_CLASS = 12_000  # Per tree. So few negatives are enough beside a rare class.
FEATURE_FRACTION = 0.3
MAX_STUDENT_LEAVES = 200

# A small table is extended with synthetic rows, each a cross of two similar real rows.
MAX_SMALL_TABLE_ROWS = 2_500
SYNTHETIC_ROW_COUNT = 3_000
MIN_SIMILAR_ROWS = 16  # Rows are similar if they share a node of fewer rows than this.
REAL_WEIGHT_FRACTION = 0.05
MIN_CLASS_PROBABILITY = 0.04  # A synthetic row is repeated for each class of at least this probability.

# A large table keeps this fraction of its rows, and more of those that the forest finds suspect.
MIN_KEPT_FRACTION = 0.05
KEPT_FRACTION_AT_MEAN_SCORE = 0.1
ROWS_PER_BLOCK = 20_000


class _ForestTree(NamedTuple):
    tree: Tree
    predictor: TreePredictor
    row_indices: IntArray

    def predict_values(self, table: Table) -> FloatArray:
        return self.tree.value.take(self.predictor.find_leaves(table, 1), axis=0)


def grow_distilled_tree(learner: CartLearner, dataset: Dataset) -> Tree:
    """Return a tree under the limits of ``learner``, whose statistics are those of the forest's labels.

    The weights of ``dataset`` include any class weights. If it is not small, it must have two classes.
    """
    rng = np.random.default_rng(0)
    learner = replace(learner, class_weight=None)
    min_leaf_fraction = learner.resolve_min_leaf_rows(dataset.row_count) / dataset.row_count
    learner = replace(learner, level_penalty=learner.level_penalty / dataset.rows_per_observation)
    dataset = _merge_copies(dataset)
    if dataset.row_count <= MAX_SMALL_TABLE_ROWS:
        rows = _label_synthetic_rows(learner, dataset, rng)
        learner = replace(learner, level_penalty=learner.level_penalty / 4)  # The forest's labels vary less.
    else:
        rows = _label_real_rows(learner, dataset, rng)
    student = replace(
        learner,
        min_samples_leaf=1,
        min_weight_fraction_leaf=min(min_leaf_fraction, 0.5),
        max_leaf_nodes=MAX_STUDENT_LEAVES,
    )
    return student.grow_unpruned(rows, n_jobs=1).tree


def _merge_copies(dataset: Dataset) -> Dataset:
    """Return one row for each row and its copies, whose weight is 1 for a typical unweighted row."""
    if dataset.copy_ids is None:
        return dataset
    merged = dataset.take(dataset.find_original_rows())
    weights = np.bincount(dataset.copy_ids, dataset.weights) / dataset.rows_per_observation
    return replace(merged, weights=weights[merged.copy_ids], copy_ids=None)


def _grow_forest(
    learner: CartLearner, dataset: Dataset, row_rates: FloatArray, rng: np.random.Generator
) -> Iterator[_ForestTree]:
    feature_count = max(2, int(FEATURE_FRACTION * len(dataset.table.columns)))
    learner = replace(learner, max_features=feature_count, max_depth=None, monotonic_cst=None, binning=None)
    has_weight = True if dataset.weights is None else dataset.weights > 0
    thread_pool = ThreadPool(1)
    shared_features = None
    if row_rates.min() == ROW_FRACTION:  # Otherwise sorting each tree's few rows is faster.
        shared_features = learner.prepare_features(learner.select_subset(dataset), thread_pool)
    for seed in range(FOREST_SIZE):
        row_indices = np.flatnonzero((rng.random(dataset.row_count) < row_rates) & has_weight)
        if not len(row_indices):
            row_indices = np.arange(dataset.row_count)
        learner = replace(learner, random_state=seed)
        if shared_features:
            tree = learner.grow_tree(
                shared_features, learner.select_subset(dataset, row_indices), thread_pool, False
            ).tree
        else:
            tree = learner.grow_unpruned(dataset.take(row_indices), n_jobs=1).tree
        yield _ForestTree(tree, TreePredictor(tree, dataset.table.schema), row_indices)


def _label_synthetic_rows(learner: CartLearner, dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """Return the real rows with their labels, and synthetic rows with the forest's probabilities."""
    table, row_count = dataset.table, dataset.row_count
    teacher = replace(learner, min_samples_leaf=1, level_penalty=learner.level_penalty / 2)
    forest = list(_grow_forest(teacher, dataset, np.full(row_count, ROW_FRACTION), rng))
    weights = np.ones(row_count) if dataset.weights is None else dataset.weights
    first_parents = rng.choice(row_count, SYNTHETIC_ROW_COUNT, p=weights / weights.sum())
    batches = np.array_split(first_parents, FOREST_SIZE // 3)
    second_parents = np.concatenate(
        [_draw_similar_rows(*pair, table, rng) for pair in zip(forest, batches, strict=False)]
    )
    columns = [
        values[np.where(rng.random(SYNTHETIC_ROW_COUNT) < 0.5, first_parents, second_parents)]
        for values in table.columns
    ]
    synthetic = Table(table.schema, SYNTHETIC_ROW_COUNT, np.array(columns, np.float64))
    probabilities = np.mean([tree.predict_values(synthetic) for tree in forest], axis=0)
    rows, classes = np.nonzero(probabilities >= MIN_CLASS_PROBABILITY)
    synthetic_weights = (
        probabilities[rows, classes] * (1 - REAL_WEIGHT_FRACTION) * weights.sum() / SYNTHETIC_ROW_COUNT
    )
    columns = [np.append(real, values[rows]) for real, values in zip(table.columns, columns, strict=True)]
    return Dataset(
        table=Table(table.schema, row_count + len(rows), columns),
        target=replace(dataset.target, values=np.append(dataset.target.values, classes)),
        weights=np.append(weights * REAL_WEIGHT_FRACTION, synthetic_weights),
    )


def _draw_similar_rows(
    forest_tree: _ForestTree, rows: IntArray, table: Table, rng: np.random.Generator
) -> IntArray:
    tree = forest_tree.tree
    nodes = find_effective_leaves(tree, tree.row_count < MIN_SIMILAR_ROWS)[
        forest_tree.predictor.find_leaves(table, 1)
    ]
    order = np.argsort(nodes, kind="stable")
    starts, ends = (
        np.searchsorted(nodes[order], nodes[rows]),
        np.searchsorted(nodes[order], nodes[rows], "right"),
    )
    return order[rng.integers(starts, ends)]


def _label_real_rows(learner: CartLearner, dataset: Dataset, rng: np.random.Generator) -> Dataset:
    """Return a sample of the rows, each once per class, weighted by the trees that did not train on it."""
    target = dataset.target
    class_counts = np.bincount(target.class_indices, minlength=2)
    class_rates = np.minimum(ROW_FRACTION, MAX_ROWS_PER_CLASS / np.maximum(class_counts, 1))
    votes = np.zeros((dataset.row_count, 2))
    teacher = replace(learner, min_samples_leaf=3)
    forest = list(_grow_forest(teacher, dataset, class_rates[target.class_indices], rng))
    for start in range(0, dataset.row_count, ROWS_PER_BLOCK):  # Every tree reads a block while it is cached.
        block = np.array(
            [values[start : start + ROWS_PER_BLOCK] for values in dataset.table.columns], np.float64
        )
        for tree in forest:
            values = tree.predict_values(Table(dataset.table.schema, block.shape[1], block))
            first, last = np.searchsorted(tree.row_indices, [start, start + ROWS_PER_BLOCK])
            values[tree.row_indices[first:last] - start] = 0.0
            votes[start : start + ROWS_PER_BLOCK] += values
    votes = (votes + class_counts / dataset.row_count * 1e-3) / class_rates  # Undoes the sampling of classes.
    probabilities = votes / votes.sum(axis=1, keepdims=True)

    scores = probabilities[:, class_counts.argmin()]
    rates = np.minimum(1.0, MIN_KEPT_FRACTION + KEPT_FRACTION_AT_MEAN_SCORE * scores / (scores.mean() or 1.0))
    rows = np.flatnonzero(rng.random(dataset.row_count) < rates)
    weights = (1.0 if dataset.weights is None else dataset.weights[rows]) / rates[rows]
    return Dataset(
        table=dataset.table.take(np.tile(rows, 2)),
        target=replace(target, values=np.repeat([0.0, 1.0], len(rows))),
        weights=(probabilities[rows].T * weights).ravel(),
    )
