"""Train the challenger on the champion's features, with the settings of the champion's study."""

import numpy as np

from glasstree.array_types import IntArray
from glasstree.evaluate.thresholds import AlertBudget, RecallTarget, ThresholdObjective
from glasstree.fraud.settings import StudySettings
from glasstree.fraud.tuning import make_validation_folds, train_alert_model
from glasstree.model.alerts import get_positive_class_index, get_threshold_rule
from glasstree.model.model import Model
from glasstree.progress import ProgressCallback
from glasstree.service.retraining.comparison import predict_scores
from glasstree.service.retraining.dataset import RetrainingDataset
from glasstree.service.store.settings import Settings
from glasstree.stored_messages import format_message
from glasstree.table.dataset import Dataset
from glasstree.table.target import Target
from glasstree.training.backend import MemoryBackend
from glasstree.training.pipeline import screen_data

_MIN_ALERT_RATE = 1e-12  # AlertBudget requires a positive rate.


def train_challenger(
    champion: Model,
    settings: Settings,
    rows_per_day: float,
    train: RetrainingDataset,
    n_jobs: int | None,
    on_progress: ProgressCallback | None,
) -> tuple[Model, list[str]]:
    """Return the challenger, which has a threshold rule, and messages about how it was trained."""
    messages = []
    if champion.metadata.study_settings is not None:
        study_settings = StudySettings.from_model(champion)
    else:
        study_settings = StudySettings(target=champion.target)
        messages.append(
            format_message(
                "The champion did not come from a study, so the challenger uses a study's defaults."
            )
        )
    data = screen_data(
        MemoryBackend(_build_dataset(champion, train)), positive=champion.positive, kept_columns="all"
    )
    folds = make_validation_folds(data.backend.sample)
    objective = _select_threshold_objective(champion, study_settings, settings, rows_per_day, train)
    result = train_alert_model(data, folds, study_settings, objective, n_jobs, on_progress)
    if (threshold := result.threshold) and threshold.objective:
        message = format_message(
            "The challenger's threshold is for {objective}.", objective=threshold.objective
        )
        messages.append(f"{message} {threshold.warning}".strip())

    return result.model, messages


def _build_dataset(champion: Model, train: RetrainingDataset) -> Dataset:
    """Return ``train`` with the champion's classes."""
    positive_index = get_positive_class_index(champion)
    class_indices = np.where(train.is_positive, positive_index, 1 - positive_index)
    target = Target(
        values=class_indices.astype(np.float64),
        name=champion.target,
        classes=champion.classes,
        declared_classes=champion.classes,
    )
    weights = None if (train.weights == 1).all() else train.weights
    return Dataset(train.table, target, weights, times=_rank_by_time(train), amounts=train.amounts)


def _rank_by_time(dataset: RetrainingDataset) -> IntArray:
    """Return each row's dense rank in time.

    Stored decisions are ranked by ``scored_at``. The rows of the original table precede them, ranked by
    their event time, or in random order if they have none.
    """
    random_keys = np.random.default_rng(0).random(dataset.row_count)
    original_keys = np.where(np.isnan(dataset.event_times), random_keys, dataset.event_times)
    secondary_keys = np.where(dataset.is_stored, 0, original_keys)
    order = np.lexsort((secondary_keys, dataset.scored_at))
    sorted_times = dataset.scored_at[order]
    sorted_keys = secondary_keys[order]
    starts_new_rank = (sorted_times[1:] != sorted_times[:-1]) | (sorted_keys[1:] != sorted_keys[:-1])
    ranks = np.empty(dataset.row_count, np.int64)
    ranks[order] = np.append(0, np.cumsum(starts_new_rank))
    return ranks


def _select_threshold_objective(
    champion: Model,
    study_settings: StudySettings,
    settings: Settings,
    rows_per_day: float,
    train: RetrainingDataset,
) -> ThresholdObjective | float:
    """Return an objective, or a fixed threshold. The service's ``settings`` override ``study_settings``.

    ``rows_per_day`` is 0 without live traffic. A daily budget then keeps the champion's alert rate.
    """
    if settings.recall_target:
        return RecallTarget(settings.recall_target)
    if settings.alerts_per_day and rows_per_day:
        return AlertBudget(min(1.0, settings.alerts_per_day / rows_per_day))
    champion_rule = get_threshold_rule(champion)
    assert champion_rule is not None and settings.threshold is not None
    is_manual_threshold = settings.threshold != champion_rule.threshold
    is_budget_unusable = not rows_per_day and bool(settings.alerts_per_day or study_settings.alerts_per_day)
    if is_manual_threshold or is_budget_unusable or study_settings.alerts is not None:
        # A manual threshold is specific to the champion's scores, and an alert count to the study's test
        # rows. Neither transfers to another model, but the resulting alert rate does.
        is_alert = predict_scores(champion, train) >= settings.threshold
        alert_rate = float(np.average(is_alert, weights=train.weights))
        return AlertBudget(max(alert_rate, _MIN_ALERT_RATE))
    if study_settings.threshold is not None:
        return study_settings.threshold
    return study_settings.build_objective(train.row_count, rows_per_day)
