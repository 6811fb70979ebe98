"""End-to-end tests of ``glasstree serve`` as a subprocess, including crashes under load."""

import itertools
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import msgspec
import pytest

from glasstree import save
from glasstree.service.server import create_listener
from glasstree.service.store import tables
from glasstree.service.store.database import Store
from glasstree.service.store.decisions import build_decision
from glasstree.service.store.model_registry import register_model, roll_back_model
from tests.requirements import IS_ROOT
from tests.service.helpers import (
    HUGE_PAYMENT,
    LARGE_PAYMENT,
    TOKENS,
    assert_error,
    assert_ok,
    make_payment_model,
    post_score,
)
from tests.service.processes import ENVIRONMENT, ServerProcess, wait_until

LOAD_CLIENT_COUNT = 8


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "model.json"
    save(make_payment_model(), path)
    return path


@contextmanager
def generate_load(server):
    """Score continuously from several threads, and yield two growing lists: decisions and failures.

    A failure is a status code or a transport error. A thread stops at its first transport error.
    """
    decisions = []
    failures = []
    id_counter = itertools.count()
    stop_event = threading.Event()

    def send_requests():
        with server.create_client() as client:
            while not stop_event.is_set():
                try:
                    response = post_score(client, f"load{next(id_counter)}", HUGE_PAYMENT)
                except httpx.TransportError as error:
                    failures.append(error)
                    return
                if response.status_code == 200:
                    decisions.append(response.json())
                else:
                    failures.append(response.status_code)

    with ThreadPoolExecutor(LOAD_CLIENT_COUNT) as pool:
        futures = [pool.submit(send_requests) for _ in range(LOAD_CLIENT_COUNT)]
        try:
            yield decisions, failures
        finally:
            stop_event.set()
        for future in futures:
            future.result()


def wait_for_more_decisions(decisions, count=100):
    expected_count = len(decisions) + count
    wait_until(lambda: len(decisions) >= expected_count, f"{count} more decisions")


def assert_decisions_stored(database_url, decisions):
    with Store(database_url) as store, store.open_connection() as connection:
        rows = connection.execute(tables.decisions.select())
        stored_by_id = {row.id: msgspec.to_builtins(build_decision(row, now=0)) for row in rows}
    for decision in decisions:
        assert {key: stored_by_id[decision["id"]][key] for key in decision} == decision


def list_child_pids(pid):
    children_paths = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child_pid) for path in children_paths for child_pid in path.read_text().split()]


def is_process_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_serve_loses_no_acknowledged_decision_when_killed_under_load(database_url, model_path):
    with (
        ServerProcess(model_path, "--store", database_url) as server,
        generate_load(server) as (decisions, failures),
    ):
        wait_for_more_decisions(decisions, 500)
        child_pids = list_child_pids(server.process.pid)
        server.process.kill()
        wait_until(lambda: len(failures) == LOAD_CLIENT_COUNT, "every client to disconnect")

    assert_decisions_stored(database_url, decisions)
    wait_until(lambda: not any(map(is_process_running, child_pids)), "the child processes to exit")
    with ServerProcess("--store", database_url) as restarted_server:
        last_decision = decisions[-1]
        response = post_score(restarted_server.client, last_decision["id"], HUGE_PAYMENT)
        assert assert_ok(response) == last_decision


def test_serve_applies_model_and_threshold_changes_to_two_workers_without_errors(database_url, model_path):
    def sample_workers(id_prefix):
        """Score on 20 new connections, and return the distinct (version, threshold, score) triples."""
        responses = [post_score(server.client, f"{id_prefix}{index}", LARGE_PAYMENT) for index in range(20)]
        return {
            (decision["model_version"], decision["threshold"], decision["score"])
            for decision in map(assert_ok, responses)
        }

    with (
        ServerProcess(model_path, "--store", database_url, "--workers", 2) as server,
        Store(database_url) as store,
    ):
        server.client.headers["Connection"] = "close"
        with generate_load(server) as (decisions, failures):
            wait_for_more_decisions(decisions)
            assert_ok(server.client.put("/v1/threshold", json={"threshold": 0.15}))
            assert sample_workers("a") == {(1, 0.15, 0.2)}
            register_model(store, make_payment_model(amount_threshold=500.0, threshold=0.7), "second", "test")
            assert sample_workers("b") == {(2, 0.7, 0.01)}
            wait_for_more_decisions(decisions)
            roll_back_model(store, "test")
            assert sample_workers("c") == {(1, 0.15, 0.2)}

    assert not failures
    assert {decision["model_version"] for decision in decisions} == {1, 2}
    assert_decisions_stored(database_url, decisions)
    assert server.process.returncode == 0
    assert "Traceback" not in server.log


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_serve_recovers_after_postgresql_restarts(database_url, postgres_socket_directory, model_path):
    postgres_directory = Path(postgres_socket_directory)
    data_directory = postgres_directory / "data"
    postgres_path, _, postgres_options = (
        (data_directory / "postmaster.opts").read_text().strip().partition(" ")
    )

    def run_pg_ctl(*arguments):
        command = [Path(postgres_path).with_name("pg_ctl"), "--silent", "-D", data_directory, *arguments]
        subprocess.run(command, user="nobody" if IS_ROOT else None, cwd=postgres_directory, check=True)

    with (
        ServerProcess(model_path, "--store", database_url) as server,
        generate_load(server) as (decisions, failures),
    ):
        wait_for_more_decisions(decisions)
        run_pg_ctl("stop", "--mode=immediate")
        try:
            assert_error(post_score(server.client, "during", HUGE_PAYMENT), 503)
            assert assert_error(server.client.get("/health"), 503) == "The store is unavailable."
            assert_error(server.client.get("/metrics"), 503)
        finally:
            run_pg_ctl("start", "-l", postgres_directory / "log", "-o", postgres_options)
        wait_for_more_decisions(decisions)
        assert_error(server.client.get("/v1/decisions/during"), 404)
        assert_ok(server.client.get("/v1/monitor"))

    assert set(failures) <= {503}
    assert_decisions_stored(database_url, decisions)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_serve_logs_nothing_when_its_process_group_is_terminated(model_path, tmp_path, worker_count):
    with ServerProcess(model_path, "--store", tmp_path / "store.db", "--workers", worker_count) as server:
        startup_log = server.log
        os.killpg(server.process.pid, signal.SIGTERM)  # The background process is still starting.
        server.process.wait(timeout=60)

    assert server.log == startup_log


def test_create_listener_disables_nagle_algorithm_on_accepted_sockets():
    with create_listener("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted_socket, _ = listener.accept()
        with accepted_socket:
            assert accepted_socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_serve_defaults_to_loopback_and_generated_tokens_and_logs_no_feature_values(model_path, tmp_path):
    environment = {name: value for name, value in ENVIRONMENT.items() if "TOKEN" not in name}
    with ServerProcess(model_path, "--store", tmp_path / "store.db", environment=environment) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert_error(post_score(server.client, "t1", HUGE_PAYMENT), 401)
        token = re.search(r"GLASSTREE_TOKEN=(\S{32})\n", server.log)[1]
        server.client.headers["Authorization"] = f"Bearer {token}"
        assert_ok(post_score(server.client, "t1", HUGE_PAYMENT | {"card": "private"}))
        assert_error(post_score(server.client, "t2", HUGE_PAYMENT | {"amount": "private"}), 422)
        for transaction_id in ("50%25 #1?&x", "交易-1", "a\\b"):  # These must be percent-encoded in a URL.
            assert_ok(post_score(server.client, transaction_id, HUGE_PAYMENT))
            decision = assert_ok(server.client.get(f"/v1/decisions/{quote(transaction_id)}"))
            assert decision["id"] == transaction_id

    assert [path.name for path in tmp_path.glob("store.*")] == ["store.db"]  # No write-ahead log remains.
    assert server.log.count(token) == 1
    assert "private" not in server.log
    assert "Traceback" not in server.log


def test_serve_conforms_to_its_openapi_document_under_schemathesis(database_url, model_path, tmp_path):
    checks = [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
    ]
    with ServerProcess(model_path, "--store", database_url) as server:
        assert_ok(post_score(server.client, "0", HUGE_PAYMENT))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {TOKENS.full}"]
        command += ["--checks", ",".join(checks), "--phases", "coverage,fuzzing"]
        command += ["--seed", "1", "--max-examples", "10", "--generation-database", "none"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout[-6000:] + result.stderr
    selected_count, operation_count = map(int, re.search(r"Selected: (\d+)/(\d+)", result.stdout).groups())
    assert selected_count == operation_count > 22  # The first release had 22 operations.
    assert ", at:" not in server.log  # Written by log_unexpected_error.
