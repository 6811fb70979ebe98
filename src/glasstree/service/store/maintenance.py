"""Backup and expiry. Both are safe to run while the service is running."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import Connection, delete, select

from glasstree.atomic_write import write_atomically
from glasstree.errors import InputError
from glasstree.service.errors import UnavailableError
from glasstree.service.store.database import OWNER_ONLY_MODE, SECONDS_PER_DAY, Store
from glasstree.service.store.latency import merge_expired_latency_counts
from glasstree.service.store.tables import decisions

ROWS_PER_TRANSACTION = 500  # For bulk updates and deletes.
# A blocked SQLite writer retries within 25 ms at first, and later within 100 ms.
_THROTTLE_SECONDS = 0.03
# A checkpoint blocks writers while it waits for readers, so it makes many short attempts.
_CHECKPOINT_TIMEOUT_SECONDS = 0.1
_MAX_CHECKPOINT_ATTEMPTS = 150
# secure_delete misses the few stale copies that B-tree rebalancing leaves in the unused part of a page.
# VACUUM removes them, but blocks scoring for a time that is proportional to the size of the file.
_MAX_VACUUM_BYTES = 100_000_000
_JOURNAL_SUFFIXES = ("-wal", "-journal")


@contextmanager
def begin_throttled_transaction(store: Store, *, is_first: bool) -> Iterator[Connection]:
    """Begin one of a series of transactions.

    On SQLite, sleep before each but the first, so that the series does not starve scoring of the write lock.
    """
    if store.sqlite_path and not is_first:
        time.sleep(_THROTTLE_SECONDS)
    with store.begin_transaction() as connection:
        yield connection


def expire_decisions(store: Store, keep_days: int) -> int:
    """Delete the decisions older than ``keep_days``, purge their values, and return how many there were.

    Models, the audit log, the alarm history and the totals of the request counters are kept.
    """
    if keep_days < 1:
        raise InputError(f"keep_days must be at least 1, not {keep_days}.")
    cutoff_time = store.clock() - keep_days * SECONDS_PER_DAY
    expired_ids = select(decisions.c.id).where(decisions.c.created_at < cutoff_time)
    delete_batch = delete(decisions).where(decisions.c.id.in_(expired_ids.limit(ROWS_PER_TRANSACTION)))
    deleted_count = 0
    while True:
        with begin_throttled_transaction(store, is_first=deleted_count == 0) as connection:
            batch_count = connection.execute(delete_batch).rowcount
        if batch_count == 0:
            break
        deleted_count += batch_count
    merge_expired_latency_counts(store, cutoff_time)
    # Even if nothing was deleted, so that repeating an interrupted call completes it.
    _purge_deleted_rows(store)
    return deleted_count


def _purge_deleted_rows(store: Store) -> None:
    with store.open_connection() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        if not store.sqlite_path:
            connection.exec_driver_sql("VACUUM decisions")
            return
        if store.sqlite_path.stat().st_size <= _MAX_VACUUM_BYTES:
            connection.exec_driver_sql("VACUUM")
    _truncate_write_ahead_log(store.sqlite_path)


def _truncate_write_ahead_log(path: Path) -> None:
    """Overwrite the database's pages with their latest versions, and discard all versions in the log."""
    with closing(sqlite3.connect(path, timeout=_CHECKPOINT_TIMEOUT_SECONDS)) as connection:
        for _ in range(_MAX_CHECKPOINT_ATTEMPTS):
            is_blocked, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if not is_blocked:
                return
            time.sleep(_CHECKPOINT_TIMEOUT_SECONDS)
    raise UnavailableError(
        f"The decisions are deleted, but their values remain in {path}-wal, because another program has a "
        "transaction open on the store. Run expire again when it has finished."
    )


def back_up_store(store: Store, path: str | os.PathLike[str]) -> int:
    """Write a verified snapshot of a SQLite store to ``path``, and return the number of decisions in it.

    The snapshot can be opened as a store. On any error, an existing file at ``path`` is left unchanged.
    """
    if not store.sqlite_path:
        raise InputError("To back up a PostgreSQL store, run: pg_dump --format=custom --file=FILE URL")
    _check_backup_path(Path(path), store.sqlite_path)
    with write_atomically(path) as temporary_path, store.open_connection() as connection:
        temporary_path.chmod(OWNER_ONLY_MODE)
        connection.exec_driver_sql("VACUUM INTO ?", (str(temporary_path),))
        return _verify_backup(temporary_path)


def _check_backup_path(path: Path, store_path: Path) -> None:
    if path.exists() and path.samefile(store_path):
        raise InputError(f"{path} is the store itself. Choose another path.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file. Choose another path.")
    for suffix in _JOURNAL_SUFFIXES:
        # SQLite would apply the old journal to the new file, and corrupt it.
        if (journal_path := Path(f"{path.resolve()}{suffix}")).exists():
            raise InputError(
                f"{journal_path} exists, so {path} is being served or was not shut down cleanly. Choose "
                f"another path, or stop that service and move away both {path} and {journal_path.name}."
            )


def _verify_backup(path: Path) -> int:
    """Check every page and index of the SQLite file at ``path``, and return its number of decisions."""
    try:
        with closing(sqlite3.connect(path)) as connection:
            [result] = connection.execute("PRAGMA integrity_check(1)").fetchone()
            [decision_count] = connection.execute("SELECT count(*) FROM decisions").fetchone()
    except sqlite3.DatabaseError as error:
        result = str(error)
    if result != "ok":
        raise UnavailableError(
            f"The backup failed its integrity check ({result}), and was discarded. "
            "Check the store and the destination's disk."
        )
    return int(decision_count)
