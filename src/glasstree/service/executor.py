"""Running slow jobs in a subprocess, where they do not compete with scoring for the GIL."""

import asyncio
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from multiprocessing.connection import Connection, wait
from typing import Concatenate

from glasstree.service.errors import UnavailableError
from glasstree.service.store.database import Store
from glasstree.stored_messages import format_message

# Ctrl-C and systemd signal the whole process group. Only the parent reacts, and then stops the subprocess.
_SHUTDOWN_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class BackgroundExecutor:
    """Runs ``job(store, ...)`` off the event loop.

    With ``use_subprocess``, jobs run one at a time in a subprocess that starts on first use and opens its own
    ``Store``, with the system clock. Jobs, arguments and results must then be picklable. Otherwise each job
    runs in a thread, on ``store`` itself and so with its clock.
    """

    def __init__(self, store: Store, use_subprocess: bool) -> None:
        self._store = store
        self._use_subprocess = use_subprocess
        self._pool: ProcessPoolExecutor | None = None

    async def run[**Parameters, Result](
        self,
        job: Callable[Concatenate[Store, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        """Return the job's result.

        Raises ``UnavailableError`` if the subprocess exits. The next call then starts a new one.
        """
        if not self._use_subprocess:
            return await asyncio.to_thread(job, self._store, *args, **kwargs)
        if self._pool is None:
            child_pipe, self._parent_pipe = multiprocessing.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(
                max_workers=1,
                mp_context=multiprocessing.get_context("spawn"),
                initializer=_initialize_subprocess,
                initargs=(child_pipe,),
            )
        pool = self._pool
        try:
            with _block_shutdown_signals():  # The first call starts the subprocess.
                future = pool.submit(_run_job, self._store.database_url, job, args, kwargs)
            return await asyncio.wrap_future(future)
        except BrokenExecutor:
            if self._pool is pool:  # A concurrent call may already have replaced the pool.
                self._pool = None
            raise UnavailableError(
                format_message(
                    "The service's background process exited and will be restarted. Retry the request."
                )
            ) from None

    def close(self) -> None:
        """Terminate the subprocess.

        A running job is aborted. Each job writes in a single transaction, so none is partially applied.
        """
        if self._pool is not None:
            self._parent_pipe.close()
            self._pool.shutdown(cancel_futures=True)
            self._pool = None


def exit_with_parent(parent_handle: Connection | int) -> None:
    """Exit this process when ``parent_handle``, a pipe or a process sentinel, is closed by the parent.

    The operating system closes it even if the parent is killed with SIGKILL.
    """

    def wait_and_exit() -> None:
        wait([parent_handle])
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()


@contextmanager
def _block_shutdown_signals() -> Iterator[None]:
    """A subprocess started in the block inherits the mask, which protects it until its initializer runs."""
    if sys.platform == "win32":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SHUTDOWN_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_subprocess(child_pipe: Connection) -> None:
    for signal_number in _SHUTDOWN_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    exit_with_parent(child_pipe)


@cache
def _get_store(database_url: str) -> Store:
    return Store(database_url)


def _run_job[Result](
    database_url: str, job: Callable[..., Result], args: Sequence[object], kwargs: Mapping[str, object]
) -> Result:
    return job(_get_store(database_url), *args, **kwargs)
