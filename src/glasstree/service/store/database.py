"""Database connections, transactions and migration, for SQLite and PostgreSQL."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec
from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, inspect, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.pool import ConnectionPoolEntry

from glasstree.errors import InputError
from glasstree.service.errors import UnavailableError
from glasstree.stored_messages import format_message

SECONDS_PER_HOUR = 3_600
SECONDS_PER_DAY = 86_400
OWNER_ONLY_MODE = 0o600

_ACQUIRE_TIMEOUT_SECONDS = 5  # For a connection or a lock.
_TCP_TIMEOUT_MILLISECONDS = 10_000
_MIGRATION_LOCK_ID = 0x676C617373  # "glass" in ASCII.


class Store:
    """A connection pool for the service's database, which is migrated to the current schema on opening.

    Parameters
    ----------
    database_url : str or path
        The path of a SQLite file, or a ``postgresql://`` URL.
    create : bool
        Whether to create the file and the tables if they do not exist. A database that holds another
        application's tables is always rejected, and left unchanged.
    clock : callable
        Returns the current Unix time in seconds. Replays and tests pass a simulated clock.

    Attributes
    ----------
    sqlite_path : Path or None
        None on PostgreSQL.
    display_name : str
        The path, or the URL without its password, for use in messages.
    """

    def __init__(
        self,
        database_url: str | os.PathLike[str],
        *,
        create: bool = False,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.database_url = os.fspath(database_url)
        self.clock = clock
        url = _parse_database_url(self.database_url)
        self.sqlite_path = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        # str(URL) masks the password, but the query string may hold one too.
        self.display_name = str(self.sqlite_path or url.set(query={}))
        if self.sqlite_path:
            self.engine = _create_sqlite_engine(self.sqlite_path, create)
        else:
            self.engine = _create_postgresql_engine(url)
        self._is_closed = False
        event.listen(self.engine, "checkin", self._close_returned_connection)
        try:
            self._run_migrations(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def open_connection(self) -> Iterator[Connection]:
        """Yield a connection for reading. A database error in the block becomes ``UnavailableError``."""
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if getattr(getattr(error, "orig", None), "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise InputError(f"{self.display_name} is not a database. Check --store.") from None
            raise make_unavailable_error(error) from None

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """Yield a connection in a write transaction, which is committed durably when the block ends."""
        with self.open_connection() as connection, connection.begin():
            if self.sqlite_path:
                # Upgrading a read lock fails at once if another writer is active; BEGIN IMMEDIATE waits.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def build_upsert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """Return this dialect's INSERT statement, which supports ``on_conflict_do_update``."""
        return sqlite.insert(table) if self.sqlite_path else postgresql.insert(table)

    def close(self) -> None:
        """Close every connection. One that another thread is using is closed when it is returned."""
        self._is_closed = True
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _close_returned_connection(self, _connection: object, pool_entry: ConnectionPoolEntry) -> None:
        if self._is_closed:  # Engine.dispose closes only the idle connections.
            pool_entry.close()

    def _check_server_encoding(self, connection: Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding != "UTF8":
            raise InputError(
                f"{self.display_name} has the encoding {encoding}, which cannot store every character. "
                "Create a database with `createdb --encoding=UTF8 --template=template0`, and copy any "
                "existing store into it with pg_dump and pg_restore."
            )

    def _run_migrations(self, create: bool) -> None:
        from alembic import command, config, util

        with self.begin_transaction() as connection:
            if not self.sqlite_path:
                self._check_server_encoding(connection)
                # Workers start concurrently; only one may migrate at a time.
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})")
            table_names = inspect(connection).get_table_names()
            if "glasstree_version" not in table_names and (table_names or not create):
                raise InputError(
                    f"{self.display_name} is not a glasstree store. Check --store. "
                    "To create a store, run `glasstree serve MODEL` with an empty database."
                )
            alembic_config = config.Config(attributes={"connection": connection})
            alembic_config.set_main_option("script_location", f"{__package__}:migrations")
            try:
                command.upgrade(alembic_config, "head")
            except util.CommandError:
                raise InputError(
                    f"{self.display_name} was created by a newer version of glasstree. Upgrade glasstree."
                ) from None
        if self.sqlite_path:
            # The journal mode persists in the file, so set it only once the file is known to be a store.
            with self.open_connection() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")


def make_unavailable_error(error: exc.SQLAlchemyError) -> UnavailableError:
    """Wrap a driver error. Only its first line is kept, because later lines can contain row values."""
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return UnavailableError(
        format_message("The store is unavailable ({cause}). It is safe to retry the request.", cause=cause)
    )


def to_datetime(timestamp: float) -> datetime:
    """Convert a Unix time in seconds to a datetime in UTC."""
    return datetime.fromtimestamp(timestamp, UTC)


def encode_json(value: object) -> str:
    """Return ``value`` as JSON for a text column."""
    return msgspec.json.encode(value).decode()


def _parse_database_url(database_url: str) -> URL:
    if "://" not in database_url:
        # SQLite would open an empty path as an in-memory database; "." fails with an error instead.
        return URL.create("sqlite", database=database_url or ".")
    try:
        url = make_url(database_url)
    except exc.ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database:
        return url
    raise InputError("--store must be a file path, or a URL such as postgresql://user@host/database.")


def _create_sqlite_engine(path: Path, create: bool) -> Engine:
    if not (create or path.exists()):
        raise InputError(f"There is no store at {path}. Check --store, or run `glasstree serve MODEL` first.")
    try:
        if not path.exists():
            path.touch(mode=OWNER_ONLY_MODE)  # SQLite gives the -wal and -shm files the same mode.
        elif path.is_file() and path.stat().st_size == 0:
            path.chmod(OWNER_ONLY_MODE)
    except OSError as error:
        raise InputError(f"Cannot create the store {path}: {error.strerror}. Choose another path.") from None
    engine = create_engine(
        URL.create("sqlite", database=str(path.resolve())),
        connect_args={"timeout": _ACQUIRE_TIMEOUT_SECONDS},
        pool_timeout=_ACQUIRE_TIMEOUT_SECONDS,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _set_sqlite_pragmas)
    return engine


def _set_sqlite_pragmas(connection: sqlite3.Connection, _connection_record: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")  # NORMAL can lose commits on power failure.
    connection.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync leaves data in the drive's cache.
    connection.execute("PRAGMA secure_delete = ON")  # Expired rows must not remain in free pages.
    connection.execute("PRAGMA wal_autocheckpoint = 200")  # A checkpoint blocks requests, so keep it short.


def _create_postgresql_engine(url: URL) -> Engine:
    timeout_options = {
        "connect_timeout": str(_ACQUIRE_TIMEOUT_SECONDS),
        "tcp_user_timeout": str(_TCP_TIMEOUT_MILLISECONDS),
    }
    engine = create_engine(
        url.set(query=timeout_options | dict(url.query)),
        # No prepared statements: a query plan for one time range or threshold can be very slow for another.
        connect_args={"prepare_threshold": None, "client_encoding": "UTF8"},
        pool_pre_ping=True,
        pool_timeout=_ACQUIRE_TIMEOUT_SECONDS,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _set_postgresql_lock_timeout)
    return engine


def _set_postgresql_lock_timeout(connection: DBAPIConnection, _connection_record: object) -> None:
    connection.cursor().execute(f"SET lock_timeout = '{_ACQUIRE_TIMEOUT_SECONDS}s'")
    connection.commit()  # A rollback would undo the setting.
