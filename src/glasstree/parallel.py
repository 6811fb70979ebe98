"""A thread pool that lives for one call, which makes it safe under ``fork`` and in callers' threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from numbers import Integral
from typing import Self

from glasstree.errors import InputError


def resolve_thread_count(n_jobs: int | None) -> int:
    """Return the number of threads for ``n_jobs``: None and -1 mean every usable core, -2 all but one."""
    core_count = os.process_cpu_count() or 1
    if n_jobs is None:
        return core_count
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"n_jobs must be a nonzero integer, or None for every core; got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, core_count + 1 + int(n_jobs))


@contextmanager
def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """Provide an iterator over ``items``, none of which is None, that a thread keeps one item ahead.

    Leaving the block waits for that thread, so ``items`` must not block indefinitely, as a pipe can.
    """
    context = copy_context()

    def get_next_item() -> Item | None:
        return context.run(lambda: next(items, None))

    with ThreadPoolExecutor(1) as executor:

        def iterate_items(future: Future[Item | None]) -> Iterator[Item]:
            while (item := future.result()) is not None:
                future = executor.submit(get_next_item)
                yield item

        yield iterate_items(executor.submit(get_next_item))


class ThreadPool:
    """``thread_count`` threads, of which the calling thread has index 0."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self.error: BaseException | None = None  # The first that any job raised.
        self.executor = ThreadPoolExecutor(thread_count - 1) if thread_count > 1 else None

    @property
    def is_cancelled(self) -> bool:
        """Long jobs poll this, so that Ctrl-C does not wait for them."""
        return self.error is not None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _error_type: object, error: BaseException | None, _traceback: object) -> None:
        self.error = self.error or error
        if self.executor:
            self.executor.shutdown()

    def run_jobs[Job](self, function: Callable[[int, Job], object], jobs: Iterable[Job]) -> None:
        """Call ``function(thread_index, job)`` for every job, starting them in order, and wait for all."""
        queue = JobQueue(self, function)
        queue.add_jobs(jobs, reserved_count=1)
        queue.finish_jobs()


class JobQueue[Job]:
    """Calls ``function(thread_index, job)`` on the pool's idle threads, while its creator does other work.

    No two of its running jobs have the same thread index. An exception in any job of the pool cancels the
    others, and ``finish_jobs`` raises it.
    """

    def __init__(self, thread_pool: ThreadPool, function: Callable[[int, Job], object]) -> None:
        self._pool = thread_pool
        self._function = function
        self._jobs: deque[Job] = deque()
        self._futures: dict[int, Future[None]] = {}  # By thread index.

    def add_jobs(self, jobs: Iterable[Job], reserved_count: int = 0) -> None:
        """Queue ``jobs``, and start enough threads for all but ``reserved_count`` of the waiting ones."""
        self._jobs.extend(jobs)
        if not self._pool.executor:
            return
        idle_indices = [
            i for i in range(1, self._pool.thread_count) if i not in self._futures or self._futures[i].done()
        ]
        for index in idle_indices[: max(0, len(self._jobs) - reserved_count)]:
            # A job runs in the caller's context, which holds the language of its text.
            self._futures[index] = self._pool.executor.submit(copy_context().run, self._drain_queue, index)

    def finish_jobs(self) -> None:
        """Run the waiting jobs on this thread too, and wait for all."""
        self._drain_queue(0)
        try:
            for future in self._futures.values():
                if not future.cancel():  # One that has not started is waiting behind another queue's job.
                    future.result()
        except BaseException as error:
            self._pool.error = self._pool.error or error
        if self._pool.error:
            raise self._pool.error

    def _drain_queue(self, thread_index: int) -> None:
        try:
            while not self._pool.is_cancelled:
                try:
                    job = self._jobs.popleft()
                except IndexError:
                    return
                self._function(thread_index, job)
        except BaseException as error:
            self._pool.error = self._pool.error or error
