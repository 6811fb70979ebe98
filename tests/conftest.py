import gc
import signal

import pytest

from tests.requirements import browser, page, postgres_socket_directory, postgres_url

__all__ = ["browser", "page", "postgres_socket_directory", "postgres_url"]

# A shell starts background jobs with SIGINT ignored. Some tests send SIGINT, so restore Python's handler.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def collect_garbage():
    """Finalize a file's unclosed resources at its end, so that they cannot fail a test of another file."""
    yield
    gc.collect()
