"""Run one retraining: load the labels, train a challenger, compare it, and store the result."""

import os

from glasstree.errors import InputError
from glasstree.evaluate.intervals import Estimate
from glasstree.formatting import format_interval, format_metric_difference
from glasstree.model.alerts import get_threshold_rule
from glasstree.progress import ProgressCallback
from glasstree.service.monitoring.counts import DailyCounts
from glasstree.service.monitoring.traffic import estimate_daily_volume
from glasstree.service.retraining.challenger import train_challenger
from glasstree.service.retraining.comparison import (
    bootstrap_improvement,
    count_weighted_rows,
    diff_alert_rules,
    evaluate_model,
    predict_scores,
    split_by_time,
)
from glasstree.service.retraining.dataset import load_retraining_dataset
from glasstree.service.store.database import SECONDS_PER_DAY, Store, to_datetime
from glasstree.service.store.model_registry import (
    add_model,
    read_champion,
    read_trained_through,
    set_champion,
)
from glasstree.service.store.retrainings import ModelComparison, RetrainingResult, add_retraining
from glasstree.service.store.settings import begin_settings_transaction
from glasstree.stored_messages import format_message
from glasstree.table.files import ReadOptions


def retrain_model(
    store: Store,
    actor: str,
    original_data_path: str | os.PathLike[str] | None = None,
    *,
    read_options: ReadOptions | None = None,
    days: int | None = None,
    promote: bool = True,
    n_jobs: int | None = None,
    on_progress: ProgressCallback | None = None,
) -> RetrainingResult:
    """Train and store a challenger, and promote it if its average precision is significantly higher.

    Raises ``InputError``, and stores nothing, if there are too few labels.

    Parameters
    ----------
    actor : str
        The name recorded in the audit log and in the result.
    original_data_path : path or None
        A labeled table to add to the training rows, read with ``read_options``.
    days : int or None
        Use only the decisions of this many latest days.
    promote : bool
        If False, the champion stays whatever the result. An edited champion always stays.
    """
    now = store.clock()
    with store.open_connection() as connection:
        settings, champion = read_champion(connection)
        champion_version = settings.model_version
        champion_threshold = settings.threshold
        if champion_version is None or champion_threshold is None:
            raise InputError(
                format_message(
                    "Retraining requires a model with two classes, and the store's model is not one."
                )
            )
        champion_trained_through = read_trained_through(connection, champion_version)
        daily_counts = DailyCounts(connection, settings, now)
        dataset, dataset_messages = load_retraining_dataset(
            daily_counts, champion, days, original_data_path, read_options
        )
        volume = estimate_daily_volume(connection, now)

    try:
        train, test = split_by_time(
            dataset,
            trained_through=champion_trained_through,
            max_test_seconds=settings.window_days * SECONDS_PER_DAY,
            study_end_time=champion.metadata.training_end_time,
        )
    except InputError as error:
        raise InputError("\n".join([str(error), *dataset_messages])) from None
    rows_per_day = 0 if volume is None else volume.typical_count
    challenger, training_messages = train_challenger(
        champion, settings, rows_per_day, train, n_jobs, on_progress
    )
    challenger_rule = get_threshold_rule(challenger)
    assert challenger_rule is not None
    challenger_threshold = challenger_rule.threshold
    challenger_scores = predict_scores(challenger, test)
    champion_scores = predict_scores(champion, test)
    improvement = bootstrap_improvement(challenger_scores, champion_scores, test)
    rule_changes = diff_alert_rules(champion, champion_threshold, challenger, challenger_threshold, test)
    trained_through = float(train.scored_at[-1]) if train.is_stored[-1] else None

    with begin_settings_transaction(store, actor) as transaction:
        source = format_message(
            "Retrained from version {champion_version}", champion_version=champion_version
        )
        challenger_version, _ = add_model(transaction, challenger, source, now, trained_through)
        is_promoted, explanation = _decide_promotion(
            improvement,
            promote=promote,
            is_edited=bool(champion.metadata.edits),
            champion_version=champion_version,
            challenger_version=challenger_version,
            serving_version=transaction.settings.model_version,
        )
        if is_promoted:
            set_champion(transaction, challenger_version)
        summary = (
            explanation
            + " "
            + (
                format_message(
                    "Average precision changed by {value} ({interval}).",
                    value=format_metric_difference(improvement.value),
                    interval=format_interval(improvement, format_metric_difference),
                )
            )
        )
        transaction.reason = summary
        result = RetrainingResult(
            created_at=to_datetime(now),
            actor=actor,
            is_promoted=is_promoted,
            summary=summary,
            warnings=dataset_messages + training_messages,
            comparison=ModelComparison(
                training_row_count=train.row_count,
                test_row_count=test.row_count,
                test_positive_count=int(test.is_positive.sum()),
                test_start_time=to_datetime(test.scored_at[0]),
                champion=evaluate_model(champion_version, champion_threshold, champion_scores, test),
                challenger=evaluate_model(challenger_version, challenger_threshold, challenger_scores, test),
                improvement=(improvement.value, improvement.low, improvement.high),
                weighted_test_counts=count_weighted_rows(test),
            ),
            rule_changes=rule_changes,
        )
        add_retraining(transaction.connection, result)
    return result


def _decide_promotion(
    improvement: Estimate,
    *,
    promote: bool,
    is_edited: bool,
    champion_version: int,
    challenger_version: int,
    serving_version: int | None,
) -> tuple[bool, str]:
    """Return whether to promote the challenger, and a sentence that explains why.

    ``serving_version`` differs from ``champion_version`` if the model was replaced during training.
    """
    if improvement.low <= 0:
        return False, (
            format_message(
                "Version {champion_version} stays: the challenger, version {challenger_version}, is not "
                "significantly better.",
                champion_version=champion_version,
                challenger_version=challenger_version,
            )
        )
    if is_edited:
        return False, (
            format_message(
                "The challenger, version {challenger_version}, is significantly better. Version "
                "{champion_version} stays, because it has manual edits that the challenger lacks. To "
                "replace it, promote the challenger on the Models page.",
                challenger_version=challenger_version,
                champion_version=champion_version,
            )
        )
    if not promote:
        return False, (
            format_message(
                "The challenger, version {challenger_version}, is significantly better. Version "
                "{champion_version} stays, because promotion is disabled.",
                challenger_version=challenger_version,
                champion_version=champion_version,
            )
        )
    if serving_version != champion_version:
        return False, (
            format_message(
                "Version {challenger_version} is significantly better than version {champion_version}, "
                "which was replaced during training. Retrain again.",
                challenger_version=challenger_version,
                champion_version=champion_version,
            )
        )
    return True, format_message(
        "Version {challenger_version} replaced version {champion_version}.",
        challenger_version=challenger_version,
        champion_version=champion_version,
    )
