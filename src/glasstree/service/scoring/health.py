"""The health check: whether a decision could be stored now."""

import asyncio
import secrets

from sqlalchemy import delete, insert

from glasstree.service.errors import UnavailableError
from glasstree.service.scoring.decision_writer import WRITE_TIMEOUT_SECONDS, DecisionWriter
from glasstree.service.store.database import Store
from glasstree.service.store.tables import decisions

_MIN_PROBE_BYTES = 8_192  # More than a page, so that the probe cannot fit in a partly filled one.
# The route needs no token, so a client must not be able to keep the store's write lock busy through it.
_MIN_PROBE_INTERVAL_SECONDS = 0.1


class HealthCheck:
    """Probes the store with a real write. Concurrent calls share one probe."""

    def __init__(self, store: Store, writer: DecisionWriter) -> None:
        self._store = store
        self._writer = writer
        self._probe_task: asyncio.Task[bool] | None = None
        self._next_probe_time = 0.0  # On the event loop's clock.

    async def is_store_writable(self) -> bool:
        """Return whether a write is committed within the time that a scoring request would wait for it."""
        if self._probe_task is None or self._probe_task.done():
            self._probe_task = asyncio.create_task(self._run_probe())
        try:
            return await asyncio.wait_for(asyncio.shield(self._probe_task), WRITE_TIMEOUT_SECONDS)
        except TimeoutError:
            return False

    async def _run_probe(self) -> bool:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._next_probe_time - loop.time())
        # A nearly full disk may still accept a write that is smaller than the one that failed.
        byte_count = max(_MIN_PROBE_BYTES, self._writer.failed_write_bytes)
        try:
            await asyncio.to_thread(_write_probe_row, self._store, byte_count)
        except UnavailableError:
            return False
        finally:
            self._next_probe_time = loop.time() + _MIN_PROBE_INTERVAL_SECONDS
        return True


def _write_probe_row(store: Store, byte_count: int) -> None:
    """Insert a decision and delete it in one transaction, which reaches the disk but is never visible."""
    probe_id = f"health/{secrets.token_hex()}"  # No transaction id contains a slash.
    insert_probe = insert(decisions).values(
        id=probe_id,
        created_at=store.clock(),
        model_version=0,
        threshold=0,
        score=0,
        expected_loss=0,
        sample_key=0,
        reasons_json="[]",
        features_json=secrets.token_hex(byte_count // 2),  # Random, because PostgreSQL compresses values.
    )
    with store.begin_transaction() as connection:
        connection.execute(insert_probe)
        connection.execute(delete(decisions).where(decisions.c.id == probe_id))
