import dask
import pytest
from distributed import Client, LocalCluster

from tests.cli.conftest import run_cli
from tests.cluster.helpers import LOOPBACK_OPTIONS

__all__ = ["run_cli"]


@pytest.fixture(scope="session")
def _session_client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **LOOPBACK_OPTIONS) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def _synchronous_scheduler():
    """Run Dask's tasks in this process, which is faster, unless a test requests ``client``."""
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def client(_session_client, _synchronous_scheduler):
    """Run Dask's tasks on two worker processes."""
    _session_client.wait_for_workers(2, timeout=60)
    with dask.config.set(scheduler=_session_client), _session_client.as_current():
        yield _session_client
