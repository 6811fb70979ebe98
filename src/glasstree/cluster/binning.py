"""Compute bin edges that keep rare classes separable.

A rare class often occupies the last 0.1% of a feature's values, which quantile binning puts in a single bin.
So an exact (unbinned) tree is first grown on the sample, and its thresholds become edges. The other edges are
weighted quantiles, for which half of the total weight is divided equally among the classes.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.cluster.dataset import StratifiedSample
from glasstree.errors import InputError
from glasstree.formatting import format_count
from glasstree.learn.binning import DEFAULT_BIN_COUNT, MAX_BINS, find_bin_edges
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import create_thread_pool
from glasstree.model.tree import Tree
from glasstree.parameter_checks import is_integer
from glasstree.table.target import Target

MAX_SAMPLE_TREE_LEAVES = 256
MAX_THRESHOLDS_PER_FEATURE = 127  # Of the sample tree. At least half of the edges are left for quantiles.

_MAX_VALUE_BINS = MAX_BINS - 1  # The last 16-bit code means a missing value.
_MAX_EDGES = _MAX_VALUE_BINS - 1
_MAX_LEAF_FRACTION = 0.5  # With a higher minimum leaf size, no split would be valid.


def compute_bin_edges(
    learner: CartLearner, sample: StratifiedSample, n_jobs: int | None
) -> dict[int, FloatArray]:
    """Return ascending edges for every non-categorical feature, keyed by feature index.

    The features that ``learner.binning`` covers get the edges that it specifies.
    """
    table = sample.dataset.table
    weights = _compute_row_weights(learner, sample)
    bin_count = min(learner.max_bins or DEFAULT_BIN_COUNT, _MAX_VALUE_BINS)
    with create_thread_pool(table, n_jobs) as thread_pool:
        requested_edges = find_bin_edges(table, weights, learner.binning, bin_count, thread_pool)
        max_edge_count = max(map(len, requested_edges.values()), default=0)
        if isinstance(learner.binning, Mapping) and max_edge_count > _MAX_EDGES:
            raise InputError(
                f"binning has {format_count(max_edge_count)} edges for one column. "
                f"The limit on a cluster is {format_count(_MAX_EDGES)}."
            )
        numeric_feature_count = sum(not column.is_categorical for column in table.schema.feature_columns)
        if len(requested_edges) == numeric_feature_count:
            return requested_edges
        quantile_weights = _compute_quantile_weights(sample.dataset.target, weights)
        quantile_edges = find_bin_edges(table, quantile_weights, "quantile", DEFAULT_BIN_COUNT, thread_pool)

    sample_learner = _build_sample_learner(learner, sample)
    sample_tree = sample_learner.grow_unpruned(replace(sample.dataset, weights=weights), n_jobs).tree
    default_edges = {
        feature_index: _merge_edges(_find_top_thresholds(sample_tree, feature_index), quantiles)
        for feature_index, quantiles in quantile_edges.items()
    }
    return default_edges | requested_edges


def _compute_row_weights(learner: CartLearner, sample: StratifiedSample) -> FloatArray:
    """Return the product of each sampled row's sampling weight, ``sample_weight`` and class weight."""
    target = sample.dataset.target
    weights = np.ones(sample.dataset.row_count) if sample.dataset.weights is None else sample.dataset.weights
    if learner.class_weight is not None and not target.is_regression:
        estimated_counts = np.bincount(target.class_indices, sample.sampling_weights, len(target.classes))
        class_row_counts = np.rint(estimated_counts).astype(np.int64)
        class_weights = learner.compute_class_factors(target.classes, class_row_counts)
        weights = class_weights[target.class_indices] * weights
    weights = sample.sampling_weights * weights
    # All are 0 if the table has few rows of positive weight, and none of those was sampled.
    return weights if weights.any() else sample.sampling_weights


def _compute_quantile_weights(target: Target, weights: FloatArray) -> FloatArray:
    """Return the normalized ``weights`` plus, in classification, their class-balanced counterpart."""
    quantile_weights: FloatArray = weights / weights.sum()
    if not target.is_regression:
        class_totals = np.bincount(target.class_indices, weights)
        class_divisors = np.count_nonzero(class_totals) * np.where(class_totals > 0, class_totals, 1.0)
        quantile_weights += weights / class_divisors[target.class_indices]
    return quantile_weights


def _build_sample_learner(learner: CartLearner, sample: StratifiedSample) -> CartLearner:
    """Return an unbinned copy of ``learner`` whose size limits are scaled from the table to ``sample``.

    ``class_weight`` is removed, because ``_compute_row_weights`` has applied it.
    """
    min_samples_leaf = learner.min_samples_leaf
    min_leaf_fraction = min_samples_leaf
    if is_integer(min_samples_leaf):
        min_leaf_fraction = min_samples_leaf / sample.sampling_weights.sum()
    is_subsample = sample.sampling_weights.max() > 1
    weight_sources = (sample.dataset.weights, learner.class_weight, learner.priors, learner.costs)
    is_unweighted = all(source is None for source in weight_sources)
    if is_subsample and is_unweighted:
        # A sampled row's weight is then the number of table rows that it represents.
        min_leaf_fraction = min(max(min_leaf_fraction, learner.min_weight_fraction_leaf), _MAX_LEAF_FRACTION)
        learner = replace(learner, min_samples_leaf=1, min_weight_fraction_leaf=min_leaf_fraction)
    elif is_subsample and min_samples_leaf != 1:
        learner = replace(learner, min_samples_leaf=min(min_leaf_fraction, _MAX_LEAF_FRACTION))
    return replace(
        learner,
        binning=None,
        max_bins=None,
        class_weight=None,
        min_samples_split=2,
        max_leaf_nodes=min(learner.max_leaf_nodes or MAX_SAMPLE_TREE_LEAVES, MAX_SAMPLE_TREE_LEAVES),
    )


def _find_top_thresholds(tree: Tree, feature_index: int) -> FloatArray:
    """Return the finite thresholds of the feature's splits with the highest gain, in ascending order."""
    conditions = tree.conditions
    condition_indices = np.flatnonzero(conditions.feature == feature_index)
    order_by_gain = np.argsort(-tree.gain[conditions.node[condition_indices]], kind="stable")
    top_indices = condition_indices[order_by_gain[:MAX_THRESHOLDS_PER_FEATURE]]
    thresholds = conditions.thresholds[conditions.start[top_indices]]
    return np.unique(thresholds[np.isfinite(thresholds)])


def _merge_edges(thresholds: FloatArray, quantiles: FloatArray) -> FloatArray:
    """Return all ``thresholds``, and as many evenly spaced ``quantiles`` as fit in the default bin count."""
    other_quantiles = np.setdiff1d(quantiles, thresholds)
    kept_count = min(len(other_quantiles), DEFAULT_BIN_COUNT - 1 - len(thresholds))
    kept_indices = np.linspace(0, len(other_quantiles) - 1, kept_count).round().astype(np.intp)
    return np.union1d(thresholds, other_quantiles[kept_indices])
