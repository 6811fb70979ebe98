"""Repeat the training pipeline, tuning included, on folds and on resamples."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glasstree.array_types import IntArray
from glasstree.errors import InputError
from glasstree.evaluate.intervals import compute_t_quantile
from glasstree.evaluate.metrics_report import ClassificationReport, MetricsReport
from glasstree.evaluate.splitters import make_folds, split_holdout
from glasstree.formatting import format_count
from glasstree.model.model import Model
from glasstree.model.resampling_summaries import (
    CrossValidationSummary,
    FeatureStability,
    ResamplingSummary,
    Spread,
    StabilitySummary,
)
from glasstree.progress import StatusCallback
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.training.backend import MemoryBackend
from glasstree.training.config import TrainingConfig
from glasstree.training.pipeline import TrainingData, fit_model

DEFAULT_RESAMPLE_COUNT = 50
# The fraction of distinct rows in a bootstrap sample. Drawing with replacement would only add copies, which
# the pipeline does not count as evidence.
RESAMPLE_FRACTION = 0.632
MIN_ROOT_OVERLAP = 0.9  # The fraction of each branch's rows that two equal root splits have in common.

_MAX_COMPARED_ROWS = 20_000
_SPREAD_QUANTILES = (0.5, 0.05, 0.95)
_DIGEST_LENGTH = 16
_RANGE_BY_METRIC = {
    "gini": (-1.0, 1.0),
    "r_squared": (-math.inf, 1.0),
    "brier_score": (0.0, 2.0),
    "log_loss": (0.0, math.inf),
    "rmse": (0.0, math.inf),
    "mae": (0.0, math.inf),
}


def add_resampling_summary(
    model: Model,
    config: TrainingConfig,
    data: TrainingData,
    fold_count: int | None,
    resample_count: int | None,
    on_progress: StatusCallback | None = None,
) -> Model:
    """Return ``model``, which ``config`` fitted to ``data``, with the results in its metadata.

    A count of None skips that assessment.
    """
    assert isinstance(data.backend, MemoryBackend)
    dataset = data.backend.dataset
    folds = make_folds(dataset, fold_count, config.seed) if fold_count else []
    if fold_count and len(folds) < fold_count:
        raise InputError(f"{format_count(fold_count)} folds need as many distinct rows. Use fewer folds.")
    fit_count = len(folds) + (resample_count or 0)
    finished_count = 0

    def fit_rows(row_indices: IntArray) -> Model:
        nonlocal finished_count
        if on_progress:
            on_progress(finished_count / fit_count)
        finished_count += 1
        try:
            return fit_model(config, replace(data, backend=MemoryBackend(dataset.take(row_indices)))).model
        except InputError as error:
            raise InputError(f"Training on a fold or resample of the rows failed. {error}") from error

    cross_validation = stability = None
    if folds:
        reports = [MemoryBackend(dataset.take(test)).evaluate_model(fit_rows(train)) for train, test in folds]
        size_ratio = sum(len(test) for _, test in folds) / sum(len(train) for train, _ in folds)
        cross_validation = summarize_folds(reports, size_ratio)
    if resample_count:
        seeds = np.random.default_rng(config.seed).integers(2**32, size=resample_count).tolist()
        unordered_rows = replace(dataset, times=None)  # A split by time would be the same for every seed.
        models = [fit_rows(split_holdout(unordered_rows, 1 - RESAMPLE_FRACTION, seed)[0]) for seed in seeds]
        stability = summarize_resamples(model, models, _sample_table(dataset))
    return model.replace_metadata(
        resampling=ResamplingSummary(_compute_digest(model), cross_validation, stability)
    )


def get_resampling_summary(model: Model) -> ResamplingSummary | None:
    """Return the stored results, unless the model has been changed since they were computed."""
    summary = model.metadata.resampling
    return summary if summary and summary.model_digest == _compute_digest(model) else None


def summarize_folds(reports: Sequence[MetricsReport], size_ratio: float) -> CrossValidationSummary:
    """Average each metric over the folds. ``size_ratio`` is that of the test rows to the training rows.

    Folds share training rows, so the t interval has the corrected variance of Nadeau and Bengio. A proportion
    is pooled over the folds instead, and its interval also covers the Wilson interval: a few folds can all
    have a sensitivity of 100%.
    """
    metrics = {}
    for name in reports[0].summary_metrics:
        values = [value for report in reports if (value := report.summary_metrics[name].model) is not None]
        if not values:
            continue
        center, low, high = float(np.mean(values)), math.inf, -math.inf
        proportions = [
            report.proportions[name]
            for report in reports
            if isinstance(report, ClassificationReport) and name in report.proportions
        ]
        if proportions:
            estimate = sum(proportions[1:], proportions[0]).compute_estimate()
            center, low, high = estimate.value, estimate.low, estimate.high
        if len(values) > 1:
            variance = (1 / len(values) + size_ratio) * np.var(values, ddof=1)
            half_width = float(compute_t_quantile(len(values) - 1)) * math.sqrt(variance)
            low, high = min(low, center - half_width), max(high, center + half_width)
        minimum, maximum = _RANGE_BY_METRIC.get(name, (0.0, 1.0))
        has_interval = low <= high
        metrics[name] = Spread(
            center, max(low, minimum) if has_interval else None, min(high, maximum) if has_interval else None
        )
    return CrossValidationSummary(len(reports), reports[0].is_weighted, metrics)


def summarize_resamples(model: Model, resampled_models: Sequence[Model], table: Table) -> StabilitySummary:
    """Compare ``resampled_models`` with ``model``. Root splits are compared on the rows of ``table``."""
    thresholds_by_feature: dict[int, list[float | None]] = defaultdict(list)
    for resampled_model in resampled_models:
        for feature, threshold in _find_main_thresholds(resampled_model).items():
            thresholds_by_feature[feature].append(threshold)
    model_thresholds = _find_main_thresholds(model)
    root_features = [int(resampled_model.tree.feature[0]) for resampled_model in resampled_models]
    features = []
    for feature in sorted(thresholds_by_feature.keys() | model_thresholds.keys()):
        thresholds = [threshold for threshold in thresholds_by_feature[feature] if threshold is not None]
        features.append(
            FeatureStability(
                name=model.schema.features[feature].name,
                use_fraction=len(thresholds_by_feature[feature]) / len(resampled_models),
                root_fraction=root_features.count(feature) / len(resampled_models),
                threshold=_compute_spread(thresholds) if thresholds else None,
                model_threshold=model_thresholds.get(feature),
            )
        )
    root_branches = _find_root_branches(model, table)
    same_root_count = sum(
        root_feature == model.tree.feature[0]
        and _are_equal_partitions(root_branches, _find_root_branches(resampled_model, table))
        for root_feature, resampled_model in zip(root_features, resampled_models, strict=True)
    )
    return StabilitySummary(
        resample_count=len(resampled_models),
        same_root_fraction=float(same_root_count / len(resampled_models)),
        leaf_count=_compute_spread([resampled_model.tree.leaf_count for resampled_model in resampled_models]),
        features=tuple(sorted(features, key=lambda item: (-item.use_fraction, -item.root_fraction))),
    )


def _find_main_thresholds(model: Model) -> dict[int, float | None]:
    """Return, for each feature that has a split, the first threshold of its heaviest one if it is numeric."""
    tree = model.tree
    columns = model.schema.feature_columns
    nodes = np.flatnonzero(~tree.is_leaf)
    nodes = nodes[np.argsort(-tree.weight[nodes], kind="stable")]
    features, first_indices = np.unique(tree.feature[nodes], return_index=True)
    thresholds = tree.conditions.thresholds[tree.conditions.start[tree.condition_start[nodes[first_indices]]]]
    return {
        feature: threshold if math.isfinite(threshold) and not columns[feature].is_categorical else None
        for feature, threshold in zip(features.tolist(), thresholds.tolist(), strict=True)
    }


def _compute_spread(values: Sequence[float]) -> Spread:
    return Spread(
        *np.quantile(np.array(values, np.float64), _SPREAD_QUANTILES, method="inverted_cdf").tolist()
    )


def _sample_table(dataset: Dataset) -> Table:
    row_indices = np.random.default_rng(0).permutation(dataset.row_count)[:_MAX_COMPARED_ROWS]
    return dataset.table.take(row_indices)


def _find_root_branches(model: Model, table: Table) -> IntArray:
    return np.searchsorted(np.flatnonzero(model.tree.parent == 0), model.apply(table), "right")


def _are_equal_partitions(first_branches: IntArray, second_branches: IntArray) -> bool:
    overlaps = np.zeros((first_branches.max() + 1, second_branches.max() + 1))
    np.add.at(overlaps, (first_branches, second_branches), 1)
    return all(
        (overlaps.max(axis=axis) >= MIN_ROOT_OVERLAP * overlaps.sum(axis=axis)).all() for axis in (0, 1)
    )


def _compute_digest(model: Model) -> str:
    tree = model.tree
    digest = hashlib.sha256()
    decisions = [] if model.is_regression else [model.positive_index or 0, *model.node_class_indices]
    for values in (tree.parent, tree.feature, tree.conditions.thresholds, tree.row_count, decisions):
        digest.update((np.asarray(values, np.float64) + 0.0).astype("<f8").tobytes())
    return digest.hexdigest()[:_DIGEST_LENGTH]
