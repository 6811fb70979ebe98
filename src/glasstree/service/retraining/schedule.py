"""Scheduled retraining. The schedule is a stored setting, and any running worker may claim a due run."""

from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from glasstree.errors import InputError
from glasstree.service.store.database import Store, to_datetime
from glasstree.service.store.model_registry import read_champion
from glasstree.service.store.retrainings import RetrainingResult, add_retraining
from glasstree.service.store.settings import (
    RetrainingFrequency,
    RetrainingSchedule,
    Settings,
    begin_settings_transaction,
    load_settings,
    update_settings,
)
from glasstree.stored_messages import format_message

SCHEDULER_ACTOR = format_message("the schedule")  # The actor in the audit log and in the retraining history.
RUN_HOUR_UTC = 3
# If a worker dies while retraining, another worker claims the run when this lease expires.
LEASE_DURATION = timedelta(hours=6)

_MONDAY = 0  # As returned by datetime.weekday.


def compute_next_run_time(frequency: RetrainingFrequency, after: datetime) -> datetime:
    """Return the first Monday, or first of a month, at ``RUN_HOUR_UTC`` that is later than ``after``."""

    def is_run_day(time: datetime) -> bool:
        return time.weekday() == _MONDAY if frequency == "weekly" else time.day == 1

    run_time = after.replace(hour=RUN_HOUR_UTC, minute=0, second=0, microsecond=0)
    while run_time <= after or not is_run_day(run_time):
        run_time += timedelta(days=1)
    return run_time


def set_schedule(store: Store, actor: str, schedule: RetrainingSchedule | None) -> Settings:
    """Store ``schedule``, or cancel retraining if it is None, and return the new settings.

    The champion and the data file are validated now, so that an error does not first appear a month later.
    """
    if schedule is None:
        return update_settings(store, actor, retraining_schedule=None, next_retraining_at=None)
    # Imported here, as in run_scheduled_retraining: every serving process imports this module, and should
    # not load Polars and the training code.
    from glasstree.service.retraining.dataset import read_original_table
    from glasstree.table.files import ReadOptions

    with store.open_connection() as connection:
        settings, champion = read_champion(connection)
    if settings.threshold is None:
        raise InputError(
            format_message("Retraining requires a model with two classes, and the store's model is not one.")
        )
    if schedule.data_path is not None:
        read_original_table(champion, schedule.data_path, ReadOptions.from_stored(schedule.read_options))
        schedule = msgspec.structs.replace(schedule, data_path=str(Path(schedule.data_path).resolve()))
    run_time = compute_next_run_time(schedule.frequency, to_datetime(store.clock()))
    return update_settings(store, actor, retraining_schedule=schedule, next_retraining_at=run_time)


def claim_due_retraining(store: Store) -> RetrainingSchedule | None:
    """Return the schedule if a run is due and this caller won its lease, and otherwise None."""
    now = to_datetime(store.clock())
    due_time = load_settings(store).next_retraining_at
    if due_time is None or due_time > now:
        return None
    with begin_settings_transaction(
        store, SCHEDULER_ACTOR, format_message("Retraining began")
    ) as transaction:
        if transaction.settings.next_retraining_at != due_time:  # Another worker claimed it first.
            return None
        transaction.set_values(next_retraining_at=now + LEASE_DURATION)
    return transaction.settings.retraining_schedule


def run_scheduled_retraining(store: Store, schedule: RetrainingSchedule) -> RetrainingResult:
    """Retrain on one core, and schedule the next run.

    An ``InputError`` is stored as a result instead of being raised, because no user is there to read it.
    """
    from glasstree.service.retraining.run import retrain_model
    from glasstree.table.files import ReadOptions

    try:
        result = retrain_model(
            store,
            SCHEDULER_ACTOR,
            schedule.data_path,
            read_options=ReadOptions.from_stored(schedule.read_options),
            days=schedule.max_age_days,
            promote=schedule.promote,
            n_jobs=1,
        )
    except InputError as error:
        result = RetrainingResult(
            created_at=to_datetime(store.clock()),
            actor=SCHEDULER_ACTOR,
            is_promoted=False,
            summary=format_message("No challenger was trained.") + " " + str(error),
        )
        with store.begin_transaction() as connection:
            add_retraining(connection, result)
    with begin_settings_transaction(
        store, SCHEDULER_ACTOR, format_message("Retraining ended")
    ) as transaction:
        # The schedule may have been changed or cancelled during the run.
        if current_schedule := transaction.settings.retraining_schedule:
            run_time = compute_next_run_time(current_schedule.frequency, to_datetime(store.clock()))
            transaction.set_values(next_retraining_at=run_time)
    return result
