"""The one path from labeled rows to a finished model.

The command line, ``train_model``, the estimators, the fraud study and retraining all call these functions, in
memory or on a cluster, so a safeguard that is added here applies to all of them.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Literal, NamedTuple, cast

import numpy as np
from msgspec import structs

from glasstree.array_types import FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.evaluate.metrics_report import MetricsReport
from glasstree.evaluate.thresholds import RecallTarget, ThresholdObjective
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner, UnprunedTree
from glasstree.model.alerts import check_two_classes, set_threshold
from glasstree.model.decision import ThresholdRule
from glasstree.model.levels import drop_unused_levels
from glasstree.model.metadata import ModelMetadata
from glasstree.model.model import Model
from glasstree.progress import StatusCallback
from glasstree.table.schema import Column, Level, Schema
from glasstree.table.table import Table
from glasstree.table.target import are_unit_weights, resolve_positive_index
from glasstree.training.backend import Backend, MemoryBackend
from glasstree.training.config import TrainingConfig
from glasstree.training.duplicates import find_duplicates
from glasstree.training.fingerprint import prepare_fingerprint
from glasstree.training.identifiers import find_identifiers
from glasstree.training.leaks import find_suspected_leaks
from glasstree.training.provenance import (
    find_common_levels,
    find_features_with_missing,
    prepare_distributions,
    serialize_learner,
)
from glasstree.training.thresholds import AlertThreshold, select_alert_threshold, select_point_for_recall
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.grid_search import GridSearchResult, run_grid_search
from glasstree.tuning.pruning_curve import PruningCurve
from glasstree.tuning.validation_loss import PruningPoint


@dataclass(frozen=True)
class TrainingData:
    """Rows that are ready for ``fit_model``, with the metadata that every model of them gets."""

    backend: Backend
    metadata: ModelMetadata = field(default_factory=ModelMetadata)


class FitResult(NamedTuple):
    model: Model
    learner: Learner  # The one that grew the tree.
    bin_edges: Mapping[str, FloatArray]
    pruning_curve: PruningCurve | None = None  # For the self-tuning tree, with the point that was selected.
    selected_point: PruningPoint | None = None
    search: GridSearchResult | None = None
    threshold: AlertThreshold | None = None


def resolve_positive_class(backend: Backend, positive: Level | None = None) -> Backend:
    classes = backend.sample.target.classes
    if positive is None and len(classes) != 2:
        return backend
    return backend.replace_positive_index(resolve_positive_index(classes, backend.class_totals, positive))


def screen_data(
    backend: Backend, *, positive: Level | None = None, kept_columns: Collection[str] | Literal["all"] = ()
) -> TrainingData:
    """Resolve the positive class, drop identifiers except ``kept_columns``, and find copies and leaks."""
    backend = resolve_positive_class(backend, positive)
    dataset = backend.sample
    table = dataset.table
    sample_fraction = dataset.row_count / backend.row_count
    duplicates = find_duplicates(table, dataset.target)
    dropped_features = {}
    if kept_columns != "all":
        identifiers = find_identifiers(replace(dataset, copy_ids=duplicates.original_rows), sample_fraction)
        dropped_features = {name: reason for name, reason in identifiers.items() if name not in kept_columns}
        kept_indices = [
            i for i, feature in enumerate(table.schema.features) if feature.name not in dropped_features
        ]
        if dropped_features:
            table = table.select_features(kept_indices)
            duplicates = find_duplicates(table, dataset.target)
        dropped_features |= backend.unusable_columns
        backend = backend.replace_table(table)
    metadata = ModelMetadata(
        dropped_features=dropped_features,
        suspected_leaks=find_suspected_leaks(
            replace(dataset, table=table, copy_ids=duplicates.original_rows)
        ),
        duplicate_count=duplicates.copy_count,
    )
    return TrainingData(backend.keep_copies_together(duplicates), metadata)


def fit_model(
    config: TrainingConfig, data: TrainingData, on_progress: StatusCallback | None = None
) -> FitResult:
    """Tune as ``config`` says, fit to all rows, and set the decision threshold and the metadata."""
    if config.threshold is not None:
        check_two_classes(data.backend.sample.target.classes)
    if isinstance(config.learner, AutoTuner):
        return _fit_self_tuning_tree(config.learner, config, data, on_progress)
    backend = data.backend
    learner = config.learner
    search = None
    if config.grid:
        assert isinstance(backend, MemoryBackend)
        search = run_grid_search(
            learner,
            config.grid,
            backend.dataset,
            folds=backend.make_folds(config),
            scoring=config.scoring,
            resampler=config.resampler,
            prefers_small_trees=config.prefers_small_trees,
            n_jobs=config.n_jobs,
            on_progress=on_progress,
        )
        learner = search.best_learner
    unpruned = backend.grow_tree(learner, config, None if search else on_progress)
    model = _add_row_counts(learner.finalize_model(unpruned), learner, backend)
    threshold = None
    if isinstance(config.threshold, ThresholdObjective) or (search and config.threshold is not None):
        predict_out_of_fold = partial(_predict_out_of_fold, learner, config, backend)
        model, threshold = _apply_threshold(model, config.threshold, backend, predict_out_of_fold)
    elif config.threshold is not None:  # Nothing is tuned, so no folds are needed.
        model = set_threshold(model, config.threshold)
    table = _get_described_table(backend, unpruned)
    model = drop_unused_levels(model, partial(find_common_levels, table, backend.row_count))
    metadata = structs.replace(data.metadata, scoring=search.scoring) if search else data.metadata
    model = _add_provenance(model, metadata, learner, unpruned, backend)
    return FitResult(model, learner, unpruned.bin_edges_by_name, search=search, threshold=threshold)


def evaluate_on_holdout(
    config: TrainingConfig,
    data: TrainingData,
    test_fraction: float,
    on_progress: StatusCallback | None = None,
) -> MetricsReport:
    """Hold out ``test_fraction`` of the rows, repeat ``fit_model`` on the others, and score the result."""
    train, test = data.backend.split_holdout(test_fraction, config.seed)
    return test.evaluate_model(fit_model(config, replace(data, backend=train), on_progress).model)


def _fit_self_tuning_tree(
    tuner: AutoTuner, config: TrainingConfig, data: TrainingData, on_progress: StatusCallback | None
) -> FitResult:
    backend = data.backend
    schema, target = backend.sample.table.schema, backend.sample.target
    learner = tuner.build_learner(backend.sample, backend.rows_per_observation)
    metadata = structs.replace(
        data.metadata,
        scoring=tuner.resolve_scoring(target),
        selection_rule=tuner.resolve_rule(target),
        constraints=tuner.describe_constraints(backend.sample),
    )
    growth_backend = backend if schema.features else _add_constant_feature(backend)
    trees = growth_backend.grow_validated_trees(learner, config, on_progress)
    tuning = tuner.compute_curve(trees, learner, backend.rows_per_observation)

    unpruned = trees.unpruned
    table = _get_described_table(backend, unpruned)
    common_levels = [find_common_levels(table, backend.row_count, i) for i in range(len(schema.features))]
    # The edges of ``threshold_steps`` follow the training values, so they are not saved.
    described_learner = replace(learner, binning=None)

    @cache  # Several methods prune the same tree.
    def complete_model(model: Model) -> Model:
        model = replace(_add_row_counts(model, learner, growth_backend), schema=schema)
        model = drop_unused_levels(model, common_levels.__getitem__)
        return _add_provenance(model, metadata, described_learner, unpruned, backend)

    candidates = {
        method: candidate._replace(model=complete_model(candidate.model))
        for method, candidate in tuning.curve.candidates.items()
    }
    curve = replace(tuning.curve, candidates=candidates, common_levels=common_levels)
    point = curve.select_point(tuner.max_leaf_nodes)

    def predict_out_of_fold(point: PruningPoint) -> tuple[IntArray, FloatArray]:
        assert trees.validation_indices is not None
        return trees.validation_indices, tuning.predict_out_of_fold(point)

    def build_model(point: PruningPoint) -> tuple[Model, AlertThreshold | None]:
        model = curve.build_model(point)
        if config.threshold is None:
            return model, None
        return _apply_threshold(model, config.threshold, backend, partial(predict_out_of_fold, point))

    if isinstance(config.threshold, RecallTarget) and tuner.size_scoring is None:
        point = select_point_for_recall(
            curve, point, tuner.max_leaf_nodes, lambda point: cast(AlertThreshold, build_model(point)[1])
        )
    model, threshold = build_model(point)
    # Pruning may have removed the root's split, or some of its levels.
    if isinstance(backend, MemoryBackend):
        model = model.replace_metadata(data_fingerprint=prepare_fingerprint(model, table, target.values)())
    return FitResult(model, learner, unpruned.bin_edges_by_name, curve, point, threshold=threshold)


def _add_constant_feature(backend: Backend) -> Backend:
    """Return rows that grow a single leaf. The grower needs a feature, even if screening dropped them all."""
    if not isinstance(backend, MemoryBackend):
        raise InputError("Every column looks like an identifier. Add other columns, or set keep_identifiers.")
    return backend.replace_table(
        Table(Schema.of((Column(""),)), backend.row_count, [np.zeros(backend.row_count)])
    )


def _get_described_table(backend: Backend, unpruned: UnprunedTree) -> Table:
    """Return the rows that the metadata describes: all of them or, on a cluster, a uniform sample."""
    return backend.dataset.table if isinstance(backend, MemoryBackend) else unpruned.subset.table


def _add_row_counts(model: Model, learner: Learner, backend: Backend) -> Model:
    """If weights make the tree's statistics differ from row counts, mark that, and record the counts too."""
    weights = backend.sample.weights
    if are_unit_weights(weights) and not learner.reweights_classes:
        return model
    class_weights = model.tree.class_weights
    if model.is_regression:
        class_counts = None
    elif weights is None and isinstance(learner, CartLearner) and class_weights[0].all():
        # Rows are whole, and each class has one factor, so no row needs routing.
        class_counts = np.rint(class_weights * (backend.class_totals / class_weights[0]))
    else:
        class_counts = backend.count_class_rows(model)
    return replace(model, tree=replace(model.tree, is_weighted=True, class_counts=class_counts))


def _add_provenance(
    model: Model, metadata: ModelMetadata, learner: Learner, unpruned: UnprunedTree, backend: Backend
) -> Model:
    """Record the learner, the distributions and, for rows in memory, their fingerprint."""
    table = _get_described_table(backend, unpruned)
    may_have_missing_values = unpruned.may_have_missing_values or unpruned.original_dataset
    features_with_missing = (
        find_features_with_missing(backend.sample.table) if may_have_missing_values else ()
    )
    weights = compute_fingerprint = None
    if isinstance(backend, MemoryBackend):
        weights = backend.dataset.weights
        compute_fingerprint = prepare_fingerprint(model, table, backend.dataset.target.values)
    compute_distributions = prepare_distributions(table, weights, model.schema)

    def compute_metadata() -> ModelMetadata:
        return structs.replace(
            metadata,
            learner=serialize_learner(learner),
            distributions=compute_distributions(),
            features_with_missing=features_with_missing,
            dropped_level_counts=model.metadata.dropped_level_counts,
            data_fingerprint=compute_fingerprint() if compute_fingerprint else None,
        )

    return replace(model, metadata=compute_metadata)


def _predict_out_of_fold(
    learner: Learner, config: TrainingConfig, backend: Backend
) -> tuple[IntArray, FloatArray]:
    """Return all folds' validation rows, and their probabilities from trees that did not train on them."""
    assert isinstance(backend, MemoryBackend)
    dataset = backend.dataset
    folds = backend.make_folds(config)
    probabilities = []
    for train_indices, validation_indices in folds:
        model = learner.finalize_model(
            MemoryBackend(dataset.take(train_indices)).grow_tree(learner, config, None)
        )
        probabilities.append(model.predict_values(dataset.table.take(validation_indices), config.n_jobs))
    return np.concatenate([indices for _, indices in folds]), np.concatenate(probabilities)


def _apply_threshold(
    model: Model,
    objective: ThresholdObjective | float,
    backend: Backend,
    predict_out_of_fold: Callable[[], tuple[IntArray, FloatArray]],
) -> tuple[Model, AlertThreshold | None]:
    if not isinstance(backend, MemoryBackend):
        assert not isinstance(objective, ThresholdObjective)
        return set_threshold(model, objective), None
    row_indices, probabilities = predict_out_of_fold()
    threshold = select_alert_threshold(objective, model, backend.dataset, row_indices, probabilities)
    assert model.positive is not None
    return replace(model, decision=ThresholdRule(model.positive, threshold.value)), threshold
