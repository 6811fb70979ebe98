import secrets
from contextlib import ExitStack
from urllib.parse import quote

import psycopg
import pytest
from litestar.testing import TestClient

from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import register_model
from glasstree.service.web.app import create_app
from tests.service.helpers import FULL_ACCESS_HEADERS, TOKENS, FakeClock, make_payment_model


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """The location of an empty database. A test that uses it runs once on each backend."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    # One schema per test, because a database per test would create and delete hundreds of files.
    socket_directory = request.getfixturevalue("postgres_socket_directory")
    schema_name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(host=socket_directory, user="test", dbname="postgres") as connection:
        connection.execute(f"CREATE SCHEMA {schema_name}")
    return f"postgresql://test@/postgres?host={quote(socket_directory)}&options=-csearch_path%3D{schema_name}"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def open_store():
    """A function that takes the arguments of ``Store``. Each store is closed after the test's clients."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(Store(*args, **kwargs))


@pytest.fixture
def empty_store(database_url, open_store, clock):
    """A store that has its tables but no model."""
    return open_store(database_url, create=True, clock=clock)


@pytest.fixture
def store(empty_store):
    """A store whose champion, version 1, is ``make_payment_model()``."""
    register_model(empty_store, make_payment_model(), "shop.json", "test")
    return empty_store


@pytest.fixture
def create_client(open_store):  # Depends on it so that workers stop before their stores close.
    """A function that starts an in-process worker on a store and returns a client with full access."""
    with ExitStack() as stack:

        def start_worker(store):
            client = stack.enter_context(TestClient(create_app(store, TOKENS, background=False)))
            client.headers.update(FULL_ACCESS_HEADERS)
            return client

        yield start_worker


@pytest.fixture
def client(store, create_client):
    return create_client(store)
