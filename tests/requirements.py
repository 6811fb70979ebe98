"""External programs and optional packages that some tests require.

A test whose requirement is not installed is skipped, except in CI, where it fails. conftest.py makes the
fixtures defined here available to every test.
"""

import importlib
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PG_CTL_TIMEOUT_SECONDS = 120


def require(value, description):
    """Return ``value`` if it is truthy. Otherwise skip the test, or fail it in CI."""
    if not value:
        if os.environ.get("CI") == "true":
            pytest.fail(f"CI must provide {description}", pytrace=False)
        pytest.skip(f"requires {description}", allow_module_level=True)
    return value


def require_program(*names):
    """Return the path of the first installed program among ``names``."""
    paths = filter(None, map(shutil.which, names))
    return require(next(paths, None), f"the program {names[0]}")


def require_module(name):
    """Import and return the module ``name``."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return require(None, f"the Python package {name}")


@pytest.fixture(scope="session")
def postgres_socket_directory():
    with start_postgres() as directory:
        yield directory


@contextmanager
def start_postgres():
    """Start a private PostgreSQL server that listens only on a Unix socket in the yielded directory."""
    debian_paths = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/pg_ctl")), reverse=True)
    pg_ctl = require_program("pg_ctl", *debian_paths)
    user = "nobody" if IS_ROOT else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="glasstree-") as directory:
        if user:
            shutil.chown(directory, user)

        def run_pg_ctl(*arguments):
            command = [pg_ctl, "--silent", "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, timeout=PG_CTL_TIMEOUT_SECONDS)

        run_pg_ctl("initdb", "-o", "--username=test --auth=trust --encoding=UTF8 --locale=C --no-sync")
        server_options = f"-k {directory} -c listen_addresses='' -c fsync=off"
        run_pg_ctl("start", "-l", f"{directory}/log", "-o", server_options)
        try:
            yield directory
        finally:
            run_pg_ctl("stop", "--mode=immediate")


def create_postgres_database(postgres_socket_directory):
    """Create an empty database on the private PostgreSQL server and return its URL."""
    psycopg = require_module("psycopg")
    database_name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(
        host=postgres_socket_directory, user="test", dbname="postgres", autocommit=True
    ) as connection:
        connection.execute(f"CREATE DATABASE {database_name}")
    return f"postgresql://test@/{database_name}?host={quote(postgres_socket_directory)}"


@pytest.fixture
def postgres_url(postgres_socket_directory):
    """The URL of a new, empty PostgreSQL database."""
    return create_postgres_database(postgres_socket_directory)


@pytest.fixture(scope="module")
def browser():
    """Launch headless Chromium. Module-scoped, because Playwright holds the event loop while it runs."""
    executable_path = require_program("chromium", "chromium-browser", "google-chrome")
    with require_module("playwright.sync_api").sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_ARGUMENTS)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Open a browser tab. An uncaught JavaScript error in it fails the test."""
    script_errors = []
    tab = browser.new_page()
    tab.on("pageerror", lambda error: script_errors.append(error))
    yield tab
    tab.close()
    assert not script_errors
