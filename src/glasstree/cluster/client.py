"""Start a Dask cluster on this machine, or connect to a running one."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from distributed import Client, KilledWorker, LocalCluster, Security, comm
from distributed.utils import silence_logging_cmgr

from glasstree.errors import InputError, format_value_list
from glasstree.parallel import resolve_thread_count

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 60


@contextmanager
def connect_to_cluster(address: str, worker_count: int | None = None) -> Iterator[None]:
    """Make the scheduler at ``address`` Dask's default for the duration of the ``with`` block.

    The address ``"local"`` starts ``worker_count`` worker processes, by default one per core. An unreachable
    or lost scheduler, and a task that repeatedly kills its worker, raise ``InputError``.
    """
    with ExitStack() as stack:
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))  # Dask logs tracebacks as it retries.
        if address == "local":
            address = stack.enter_context(_start_local_cluster(worker_count)).scheduler_address
        client = stack.enter_context(_connect_client(address))
        _check_workers(client, address)
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                "Workers repeatedly died on one task, most likely because they ran out of memory. "
                "Give each worker more memory, or write the table with smaller row groups."
            ) from error
        except Exception as error:  # The type that Dask raises for a lost scheduler depends on the operation.
            if client.status == "running" and not isinstance(error, comm.CommClosedError):
                raise
            raise InputError(
                f"The connection to the scheduler at {address} was lost. "
                "Check that it is running, then fit again."
            ) from error


def _start_local_cluster(worker_count: int | None) -> LocalCluster:
    return LocalCluster(
        n_workers=resolve_thread_count(worker_count),
        threads_per_worker=1,
        host="127.0.0.1",  # A scheduler executes any code that it receives, so listen on loopback only.
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Otherwise it still binds port 8787.
        silence_logs=logging.CRITICAL,
    )


def _connect_client(address: str) -> Client:
    try:
        asyncio.run(asyncio.wait_for(_probe_scheduler(address), CONNECT_TIMEOUT_SECONDS))
        return Client(address)
    except OSError as error:
        raise InputError(
            f"No Dask scheduler responded at {address} within {CONNECT_TIMEOUT_SECONDS} seconds. "
            "Check the address and that the scheduler is running, or use 'local'."
        ) from error
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Invalid scheduler address {address!r}: {error}. Use tcp://HOST:PORT, or 'local'."
        ) from error


async def _probe_scheduler(address: str) -> None:
    """Open a connection, complete Dask's handshake, and close it.

    The timeout of ``Client`` does not cover the handshake, so it would block forever on a port that accepts
    connections but never responds.
    """
    connection = await comm.connect(address, **Security().get_connection_args("client"))
    await connection.close()


def _check_workers(client: Client, address: str) -> None:
    """Wait for at least one worker, and check that every worker can import glasstree."""
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError as error:
        raise InputError(
            f"No worker connected to the scheduler at {address} within {WORKER_TIMEOUT_SECONDS} seconds. "
            f"Start one with: dask worker {address}"
        ) from error
    # A lambda is pickled by value, so a worker can run it without importing this module.
    is_installed_by_worker = client.run(lambda: find_spec("glasstree") is not None)
    failing_workers = [worker for worker, is_installed in is_installed_by_worker.items() if not is_installed]
    if failing_workers:
        raise InputError(
            f"glasstree is not installed on the workers at {format_value_list(failing_workers)}. "
            "Install this version there."
        )
