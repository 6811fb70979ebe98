"""Protection against using Polars after ``fork``.

A child process inherits Polars' thread pools without their threads, so its first query waits forever.
"""

import os

from glasstree.errors import GlasstreeError

_polars_process_id: int | None = None  # Of the process that has started the thread pools.


def check_polars_usable() -> None:
    """Call this before using Polars. Raises GlasstreeError in a fork of a process that has used it."""
    global _polars_process_id
    if _polars_process_id is None:
        _polars_process_id = os.getpid()
        _disable_main_module_preload()
    elif _polars_process_id != os.getpid():
        raise GlasstreeError(
            "This process was forked after its parent had used Polars, whose threads do not survive a fork. "
            "Start workers with multiprocessing.get_context('forkserver') or 'spawn'."
        )


def _disable_main_module_preload() -> None:
    """Make each ``forkserver`` worker import the main module itself, as a spawned worker does.

    By default the server imports it before forking, so a table that a script reads at its top level would
    start the thread pools in the server.
    """
    from multiprocessing import forkserver

    module_names = forkserver._forkserver._preload_modules  # type: ignore[attr-defined]  # It has no getter.
    forkserver.set_forkserver_preload([name for name in module_names if name != "__main__"])
