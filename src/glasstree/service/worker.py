"""The state of one worker process, and its periodic background tasks."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import partial

from glasstree.errors import GlasstreeError
from glasstree.service.errors import UnavailableError, log_unexpected_error, logger
from glasstree.service.executor import BackgroundExecutor
from glasstree.service.monitoring.status import refresh_status
from glasstree.service.retraining.schedule import claim_due_retraining, run_scheduled_retraining
from glasstree.service.scoring.decision_writer import DecisionWriter
from glasstree.service.scoring.health import HealthCheck
from glasstree.service.scoring.scorer import warm_up_kernels
from glasstree.service.store.alarms import Alarm
from glasstree.service.store.database import Store
from glasstree.service.store.latency import LatencyHistogram, add_latency_counts
from glasstree.service.store.retrainings import RetrainingResult
from glasstree.service.store.settings import RetrainingSchedule, read_settings_revision
from glasstree.service.threshold_control import adjust_threshold

_LATENCY_SAVE_INTERVAL_SECONDS = 10
_CHECK_INTERVAL_SECONDS = 60  # For the threshold, the alarms and the retraining schedule.
_RETRAINING_NICENESS = 10

type _AsyncTask = Callable[[], Awaitable[None]]


class ServiceState:
    """The objects that one worker's request handlers share.

    If ``background`` is false, no periodic task and no subprocess is started. Replays and tests use that
    mode, and call the tasks themselves.
    """

    # Created by run_lifespan, because they need the running event loop.
    decision_writer: DecisionWriter
    health_check: HealthCheck

    def __init__(self, store: Store, background: bool = True) -> None:
        self.store = store
        self.executor = BackgroundExecutor(store, use_subprocess=background)
        self.latency_histogram = LatencyHistogram()
        self._alarms: list[Alarm] = []
        self._alarms_revision: int | None = None  # The alarms reflect at least this revision of the settings.
        self._runs_background_tasks = background

    @asynccontextmanager
    async def run_lifespan(self, warm_up_pages: Callable[[Store], None]) -> AsyncIterator[None]:
        """Start the decision writer and the background tasks. On exit, stop them and close the store.

        ``warm_up_pages`` runs once in the executor's subprocess.
        """
        warm_up_kernels()
        self.decision_writer = DecisionWriter(self.store)
        self.health_check = HealthCheck(self.store, self.decision_writer)
        tasks = self._start_background_tasks(warm_up_pages) if self._runs_background_tasks else []
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.decision_writer.close()
            self.executor.close()
            await self.save_latency_counts()
            # SQLite checkpoints its write-ahead log on close, so that a copy of the file is complete.
            self.store.close()

    async def save_latency_counts(self) -> None:
        """Move this worker's latency counts to the store. If that fails, they are kept for the next call."""
        if counts := self.latency_histogram.drain_counts(self.store.clock()):
            try:
                await asyncio.to_thread(add_latency_counts, self.store, counts)
            except UnavailableError:
                self.latency_histogram.add_counts(counts)

    async def load_alarms(self) -> list[Alarm]:
        """Return the cached alarms, after recomputing them if any worker or command changed the settings."""
        if await asyncio.to_thread(_load_settings_revision, self.store) != self._alarms_revision:
            await self._refresh_alarms()
        return self._alarms

    def update_alarms(self, alarms: list[Alarm]) -> None:
        """Replace the cached alarms, and log each alarm that is new or has changed level."""
        previous_alarms = {(alarm.subject, alarm.level) for alarm in self._alarms}
        for alarm in alarms:
            if (alarm.subject, alarm.level) not in previous_alarms:
                logger.warning("%s: %s", alarm.level.capitalize(), alarm.message)
        self._alarms = alarms

    def _start_background_tasks(self, warm_up_pages: Callable[[Store], None]) -> list[asyncio.Task[None]]:
        coroutines = [
            _run_periodically(self.save_latency_counts, _LATENCY_SAVE_INTERVAL_SECONDS),
            _run_periodically(self._run_monitoring_checks, _CHECK_INTERVAL_SECONDS),
            _run_periodically(self._retrain_if_due, _CHECK_INTERVAL_SECONDS),
            _run_and_log_errors(partial(self.executor.run, warm_up_pages)),
        ]
        return [asyncio.create_task(coroutine) for coroutine in coroutines]

    async def _run_monitoring_checks(self) -> None:
        await _run_and_log_errors(partial(self.executor.run, adjust_threshold))
        await self._refresh_alarms()

    async def _refresh_alarms(self) -> None:
        self._alarms_revision, alarms = await self.executor.run(_compute_alarms)
        self.update_alarms(alarms)

    async def _retrain_if_due(self) -> None:
        if schedule := await asyncio.to_thread(claim_due_retraining, self.store):
            # A separate subprocess, so that page requests do not queue behind the retraining.
            with closing(BackgroundExecutor(self.store, use_subprocess=True)) as retraining_executor:
                result = await retraining_executor.run(_retrain_at_low_priority, schedule)
                logger.warning("%s", result.summary)


def _retrain_at_low_priority(store: Store, schedule: RetrainingSchedule) -> RetrainingResult:
    if hasattr(os, "nice"):
        os.nice(_RETRAINING_NICENESS)
    return run_scheduled_retraining(store, schedule)


def _load_settings_revision(store: Store) -> int | None:
    with store.open_connection() as connection:
        return read_settings_revision(connection)


def _compute_alarms(store: Store) -> tuple[int | None, list[Alarm]]:
    """Return the revision of the settings, and the alarms for that revision or a later one."""
    warm_up_kernels()
    return _load_settings_revision(store), refresh_status(store).alarms


async def _run_periodically(task: _AsyncTask, interval_seconds: float) -> None:
    while True:
        await _run_and_log_errors(task)
        await asyncio.sleep(interval_seconds)


async def _run_and_log_errors(task: _AsyncTask) -> None:
    try:
        await task()
    except GlasstreeError as error:
        logger.error("%s", error)
    except Exception as error:
        log_unexpected_error(error)
