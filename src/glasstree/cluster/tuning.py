"""Grow the self-tuning tree's candidates on a cluster, with one validation set instead of folds."""

from dataclasses import replace

from glasstree.cluster.dataset import DistributedDataset
from glasstree.cluster.evaluation import aggregate_by_leaf
from glasstree.cluster.grower import grow_tree
from glasstree.learn.cart import CartLearner
from glasstree.progress import StatusCallback
from glasstree.tuning.folds import ValidatedTrees
from glasstree.tuning.validation_loss import GrownTree, Observations

DEFAULT_MAX_TUNED_LEAVES = 2_048  # The largest tree that tuning considers, unless max_leaf_nodes is higher.


def fit_holdout(
    learner: CartLearner,
    dataset: DistributedDataset,
    *,
    validation_fraction: float,
    min_leaf_limit: int,
    rows_per_observation: int,
    n_jobs: int | None,
    on_progress: StatusCallback | None,
) -> ValidatedTrees:
    """Grow a tree on all rows, and another without ``validation_fraction`` of them, which validate it."""
    learner = replace(learner, max_leaf_nodes=max(DEFAULT_MAX_TUNED_LEAVES, min_leaf_limit))
    summary = dataset.summary
    # Bin edges depend on the target, so this tree computes its own from the training rows only.
    train, validation = dataset.split_holdout(validation_fraction)
    fold_tree = grow_tree(learner, train, n_jobs, on_progress)
    model = learner.build_model(fold_tree.tree, fold_tree.subset)
    class_factors = None
    if learner.class_weight is not None:
        class_factors = learner.compute_class_factors(summary.target.classes, summary.class_row_counts)
    statistics = aggregate_by_leaf(model, validation, class_factors)
    rows = statistics.leaf_assignments
    assert rows.weights is not None
    observations = Observations(
        leaf=rows.leaf,
        y_true=rows.y_true,
        weights=rows.weights / rows_per_observation,
        squared_weights=statistics.squared_weights / rows_per_observation,
    )
    unpruned = grow_tree(learner, dataset, n_jobs, on_progress)
    tree = unpruned.tree
    trees = [
        GrownTree(learner.build_model(tree, unpruned.subset), tree.weight * tree.impurity),
        GrownTree(model, model.tree.weight * model.tree.impurity, rows, observations),
    ]
    return ValidatedTrees(unpruned, greedy=trees, distilled=[])
