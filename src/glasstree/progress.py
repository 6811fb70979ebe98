"""Progress callbacks, and a reporter that writes to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

type ProgressCallback = Callable[[float], None]  # Receives the completed fraction, from 0 to 1.
type StatusCallback = Callable[[float | str], None]  # Receives that fraction, or a status such as "depth 3".

_TERMINAL_DELAY_SECONDS = 1.0  # Shorter jobs show no progress.
_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 5.0


@contextmanager
def report_progress(description: str, *, in_logs: bool = True) -> Iterator[StatusCallback]:
    """Yield a callback that prints rate-limited progress messages, each starting with ``description``.

    A terminal gets one line that is redrawn. Any other stream gets a line every few seconds, or nothing
    if ``in_logs`` is false.
    """
    is_terminal = bool(sys.stderr) and sys.stderr.isatty()
    interval_seconds = _TERMINAL_INTERVAL_SECONDS if is_terminal else _LOG_INTERVAL_SECONDS
    next_update_time = time.monotonic() + (_TERMINAL_DELAY_SECONDS if is_terminal else interval_seconds)
    message = ""

    def update_progress(status: float | str) -> None:
        nonlocal next_update_time, message
        now = time.monotonic()
        if now < next_update_time:
            return
        next_update_time = now + interval_seconds
        message = f"{description}: {status}" if isinstance(status, str) else f"{description}: {status:4.0%}"
        if is_terminal:
            print(message, end="\r", file=sys.stderr, flush=True)
        elif in_logs and sys.stderr:
            with suppress(OSError):  # A closed log must not abort the job.
                print(message, file=sys.stderr, flush=True)

    try:
        yield update_progress
    finally:
        if message and is_terminal:
            print(" " * len(message), end="\r", file=sys.stderr, flush=True)
