"""Group commit for decisions: requests that arrive during one database write share the next one."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, exc

from glasstree.errors import InputError, format_value_list
from glasstree.formatting import format_count
from glasstree.service.errors import ConflictError, UnavailableError, logger
from glasstree.service.scoring.schemas import MAX_BATCH_SIZE, ScoreResponse, Transaction
from glasstree.service.scoring.scorer import Scorer, build_score_response
from glasstree.service.store.database import Store, make_unavailable_error
from glasstree.service.store.decisions import (
    MAX_ROWS_PER_INSERT,
    DecisionRow,
    find_decision_rows,
    insert_decisions,
)

MAX_QUEUED_ROWS = 100_000
WRITE_TIMEOUT_SECONDS = 10
MAX_WRITE_ATTEMPTS = 5

# These are failures of the store. Any other error may be caused by one request of a batch.
_OUTAGE_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
_ABSENT = object()  # Distinguishes an absent feature from one that is null.

type _WriteResult = list[ScoreResponse] | Exception


class _PendingDecisions(NamedTuple):
    """One request's responses, and the rows that must be stored before they are sent."""

    settings_revision: int  # The revision that they were scored with.
    responses: list[ScoreResponse]
    new_rows_by_id: dict[str, DecisionRow]


class _WriteRequest(NamedTuple):
    transactions: Sequence[Transaction]
    pending: _PendingDecisions | None  # None if scoring with the cached settings raised an error.
    response_future: asyncio.Future[_WriteResult]


class DecisionWriter:
    """Scores requests on the event loop, while a writer thread stores the decisions of earlier requests.

    Scoring is optimistic: it assumes that each id is new and that the cached settings are current, which is
    nearly always true. Otherwise ``insert_decisions`` fails, and the writer thread reads the store and scores
    the batch again. So once a change of model or threshold is committed, every later request on every
    worker uses it.

    Must be created on a running event loop. With ``is_import``, the decisions do not count as live traffic.

    Attributes
    ----------
    failed_write_bytes : int
        The size of the largest request of the latest write if the store failed it, and otherwise 0.
    """

    def __init__(self, store: Store, *, is_import: bool = False) -> None:
        self._store = store
        self._is_import = is_import
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[_WriteRequest | None] = SimpleQueue()  # None stops the writer thread.
        self._queued_row_count = 0  # Used only on the event loop.
        self._connection: Connection | None = None  # Used only by the writer thread.
        self._is_outage_logged = False
        self.failed_write_bytes = 0
        with store.open_connection() as connection:
            self._scorer = Scorer.load_current(connection)
        self._thread = threading.Thread(target=self._run_write_loop, name="glasstree-writer", daemon=True)
        self._thread.start()

    async def score_and_store(self, transactions: Sequence[Transaction]) -> list[ScoreResponse]:
        """Return one response per transaction, after the decisions have been committed.

        An id that is already stored returns its stored decision. If any transaction is rejected, none is
        stored. Raises ``UnavailableError`` if the queue is full, or if the write fails or times out; a write
        that timed out may still be committed later.
        """
        if self._queued_row_count > MAX_QUEUED_ROWS:
            raise UnavailableError(
                f"More than {format_count(MAX_QUEUED_ROWS)} decisions are queued for writing to the store. "
                "Retry the request later."
            )
        try:
            pending = _score_transactions(
                self._scorer, transactions, {}, self._store.clock(), self._is_import
            )
        except InputError:
            # The request may be valid for a newer model, or repeat a decision made by an older one.
            pending = None
        self._queued_row_count += len(transactions)
        response_future: asyncio.Future[_WriteResult] = self._loop.create_future()
        self._queue.put(_WriteRequest(transactions, pending, response_future))
        timeout_handle = self._loop.call_later(WRITE_TIMEOUT_SECONDS, _fail_with_timeout, response_future)
        try:
            result = await response_future
        finally:
            timeout_handle.cancel()
        if isinstance(result, Exception):
            raise result
        return result

    def load_scorer(self) -> Scorer:
        """Return a scorer for the current settings, for predictions that are not stored.

        This blocks on a database query, so do not call it on the event loop.
        """
        with self._store.open_connection() as connection:
            return self._refresh_scorer(connection)

    def close(self) -> None:
        """Write the queued requests and stop the writer thread, waiting up to ``WRITE_TIMEOUT_SECONDS``."""
        self._queue.put(None)
        self._thread.join(WRITE_TIMEOUT_SECONDS)

    def _refresh_scorer(self, connection: Connection) -> Scorer:
        scorer = Scorer.load_current(connection, cached=self._scorer)
        self._scorer = scorer
        return scorer  # Not self._scorer, which another thread may have replaced by now.

    def _run_write_loop(self) -> None:
        while batch := self._collect_batch():
            results = self._write_batch(batch)
            self._loop.call_soon_threadsafe(self._resolve_futures, batch, results)
        self._close_connection()

    def _collect_batch(self) -> list[_WriteRequest]:
        """Block for one request, then add the queued requests that are certain to fit in one INSERT.

        Returns an empty list once the writer is closed and no request remains.
        """
        batch: list[_WriteRequest] = []
        remaining_capacity = MAX_ROWS_PER_INSERT
        while not batch or (remaining_capacity >= MAX_BATCH_SIZE and not self._queue.empty()):
            request = self._queue.get()
            if request is None:
                self._queue.put(None)  # The next call must see it too.
                break
            batch.append(request)
            remaining_capacity -= len(request.transactions)
        return batch

    def _write_batch(self, batch: list[_WriteRequest]) -> list[_WriteResult]:
        """Store the batch's decisions, and return one result per request. A bad request fails alone."""
        try:
            results = self._write_batch_with_retry(batch)
        except _OUTAGE_ERRORS as error:
            return self._fail_batch(batch, error)
        except Exception as error:
            if len(batch) > 1:
                return [result for request in batch for result in self._write_batch([request])]
            if isinstance(error, exc.DataError):
                # The driver's message may quote a value.
                return [InputError(f"The store cannot hold this transaction ({type(error.orig).__name__}).")]
            return self._fail_batch(batch, error) if isinstance(error, exc.DBAPIError) else [error]
        self._is_outage_logged = False
        self.failed_write_bytes = 0
        return results

    def _write_batch_with_retry(self, batch: list[_WriteRequest]) -> list[_WriteResult]:
        """Retry after a conflict or on a stale connection. Any other error is raised, as is the last one."""
        attempt_count = 0
        while True:
            attempt_count += 1
            is_reused_connection = self._connection is not None
            try:
                connection = self._get_connection()
                results = _write_pending_decisions(connection, batch) if attempt_count == 1 else None
                return self._rescore_and_write(connection, batch) if results is None else results
            except exc.IntegrityError:  # An id is already stored, or the settings have changed.
                if attempt_count >= MAX_WRITE_ATTEMPTS:
                    raise
            except exc.DBAPIError as error:
                self._close_connection()
                # Retry only if the connection was stale, as it is after a database restart.
                if not (is_reused_connection and error.connection_invalidated):
                    raise

    def _fail_batch(self, batch: list[_WriteRequest], error: exc.SQLAlchemyError) -> list[_WriteResult]:
        """Return an ``UnavailableError`` for each request. Only the first failure of an outage is logged."""
        if not self._is_outage_logged:
            logger.error("%s", make_unavailable_error(error))
            self._is_outage_logged = True
        self.failed_write_bytes = max(len(msgspec.json.encode(request.transactions)) for request in batch)
        return [make_unavailable_error(error) for _ in batch]

    def _rescore_and_write(self, connection: Connection, batch: list[_WriteRequest]) -> list[_WriteResult]:
        """Read the current settings and the batch's stored ids, score every request again, and insert."""
        scorer = self._refresh_scorer(connection)
        transaction_ids = [transaction.id for request in batch for transaction in request.transactions]
        existing_rows_by_id = find_decision_rows(connection, transaction_ids)
        new_rows: list[DecisionRow] = []
        results: list[_WriteResult] = []
        for request in batch:
            try:
                pending = _score_transactions(
                    scorer, request.transactions, existing_rows_by_id, self._store.clock(), self._is_import
                )
            except InputError as error:
                results.append(error)
            else:
                results.append(pending.responses)
                new_rows += pending.new_rows_by_id.values()
                existing_rows_by_id |= pending.new_rows_by_id
        insert_decisions(connection, new_rows, scorer.revision)
        return results

    def _resolve_futures(self, batch: list[_WriteRequest], results: list[_WriteResult]) -> None:
        """Runs on the event loop. A future is already done if its request timed out or was cancelled."""
        for request, result in zip(batch, results, strict=True):
            self._queued_row_count -= len(request.transactions)
            if not request.response_future.done():
                request.response_future.set_result(result)

    def _get_connection(self) -> Connection:
        if self._connection is None:
            self._connection = self._store.engine.connect()
            # A write is a single INSERT, which is atomic without BEGIN and COMMIT.
            self._connection.execution_options(isolation_level="AUTOCOMMIT")
        return self._connection

    def _close_connection(self) -> None:
        if self._connection is not None:
            with suppress(exc.SQLAlchemyError):
                self._connection.close()
        self._connection = None


def _write_pending_decisions(connection: Connection, batch: list[_WriteRequest]) -> list[_WriteResult] | None:
    """Insert the decisions scored on the event loop. Return None, writing nothing, if a request has none."""
    batch_decisions = [request.pending for request in batch if request.pending is not None]
    if len(batch_decisions) < len(batch):
        return None
    rows = [row for pending in batch_decisions for row in pending.new_rows_by_id.values()]
    oldest_revision = min(pending.settings_revision for pending in batch_decisions)
    insert_decisions(connection, rows, oldest_revision)
    return [pending.responses for pending in batch_decisions]


def _fail_with_timeout(response_future: asyncio.Future[_WriteResult]) -> None:
    """Resolve ``response_future`` with an error, unless the write has already completed."""
    if not response_future.done():
        message = (
            f"The database write timed out after {WRITE_TIMEOUT_SECONDS} seconds. "
            "Retry with the same transaction id; scoring is idempotent."
        )
        response_future.set_result(UnavailableError(message))


def _score_transactions(
    scorer: Scorer,
    transactions: Sequence[Transaction],
    existing_rows_by_id: Mapping[str, DecisionRow],
    now: float,
    is_import: bool,
) -> _PendingDecisions:
    """Score one request. An id that exists, or occurs earlier in the request, gets its first decision."""
    responses: list[ScoreResponse] = []
    new_rows_by_id: dict[str, DecisionRow] = {}
    for index, transaction in enumerate(transactions):
        try:
            if earlier_row := existing_rows_by_id.get(transaction.id) or new_rows_by_id.get(transaction.id):
                response = _replay_stored_decision(earlier_row, transaction)
            else:
                row, response = scorer.score_transaction(transaction, now, is_import)
                new_rows_by_id[transaction.id] = row
        except InputError as error:
            if len(transactions) == 1:
                raise
            # The exception type determines the HTTP status, so keep it.
            raise type(error)(f"transactions[{index}], id {transaction.id!r}: {error}") from None
        responses.append(response)
    return _PendingDecisions(scorer.revision, responses, new_rows_by_id)


def _replay_stored_decision(row: DecisionRow, transaction: Transaction) -> ScoreResponse:
    """Return the response for ``row``, or raise ``ConflictError`` if ``transaction`` has other features."""
    stored_features = msgspec.json.decode(row.features_json)
    if stored_features != transaction.features:
        differing_names = [
            name
            for name in stored_features | transaction.features
            if stored_features.get(name, _ABSENT) != transaction.features.get(name, _ABSENT)
        ]
        raise ConflictError(
            f"This id was already scored, with different values of {format_value_list(differing_names)}. "
            "Send the same features, or use a new id for a new transaction."
        )
    return build_score_response(row, msgspec.json.decode(row.reasons_json))
