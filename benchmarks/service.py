"""Load-test the service against a FastAPI and scikit-learn one, then with a million stored decisions.

    python -m benchmarks service [--store URL] [--rounds 5] [--seconds 2] [--decisions 1000000]

It requires the load generator wrk on the PATH. A store given by URL must be empty, and is not emptied again.
"""

import argparse
import json
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import batched
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier
from sqlalchemy import insert, select, update

import glasstree
from benchmarks.harness import print_header, print_row
from benchmarks.service_baseline import FEATURE_NAMES, MODEL_PATH_VARIABLE
from glasstree.service.scoring.schemas import Transaction
from glasstree.service.scoring.scorer import Scorer
from glasstree.service.store.database import SECONDS_PER_DAY, Store
from glasstree.service.store.decisions import insert_decisions
from glasstree.service.store.tables import decisions
from tests.commands import TOKEN_VARIABLES, start_server

HOST = "127.0.0.1"
CONNECTION_COUNT = 16
LEAF_COUNT = 64
HISTORY_DAYS = 30
LABEL_DELAY_DAYS = 7
INSERT_BATCH_SIZE = 2_000
JUDGED_FRACTION = 0.9  # Of the cases.
LOAD_TEST_HEADINGS = ("Requests per second", "99th-percentile latency", "Maximum latency")
PAGE_ROUTES = [
    "/review",
    "/review/{decision_id}",
    "/search?id_prefix=old0",
    "/judged",
    "/judged?outcome=positive&queue=alert",
    "/judged?outcome=contradicts&reviewer=nobody",
    "/judged?offset=15000",
    "/threshold",
    "/monitor",
    "/models",
    "/metrics",
]

# The ids are random, as UUIDs are. They cost more to index than sequential ids would.
WRK_SCRIPT = """
local records = {}
function init(arguments)
  for line in io.lines(arguments[1]) do records[#records + 1] = line end
  math.randomseed(tonumber(arguments[2]))
end
function request()
  local id = string.format("%08x%08x", math.random(0, 2^31 - 1), math.random(0, 2^31 - 1))
  local record = records[math.random(#records)]
  return wrk.format("POST", nil, nil, '{"id":"' .. id .. '","features":' .. record .. '}')
end
function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%f, %f, %f, %d]", summary.requests / summary.duration * 1e6,
    latency:percentile(99) / 1e3, latency.max / 1e3,
    errors.status + errors.timeout + errors.read + errors.write))
end
"""


class LoadTestResult(NamedTuple):
    requests_per_second: float
    p99_milliseconds: float
    max_milliseconds: float


def write_input_files(directory):
    """Write both models, fitted to data with 3% positives, and wrk's inputs. Return the records to send."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50_000, len(FEATURE_NAMES))).round(6)
    risk = X[:, :8] @ np.linspace(1.5, 0.3, 8) + rng.logistic(size=len(X))
    y = (risk > np.quantile(risk, 0.97)).astype(int)
    baseline = DecisionTreeClassifier(max_leaf_nodes=LEAF_COUNT, random_state=0).fit(X, y)
    (directory / "baseline.pickle").write_bytes(pickle.dumps(baseline))
    columns = dict(zip(FEATURE_NAMES, X.T, strict=True))
    glasstree.save(
        glasstree.CARTClassifier(max_leaf_nodes=LEAF_COUNT).fit(columns, y), directory / "model.json"
    )
    records = [dict(zip(FEATURE_NAMES, row, strict=True)) for row in X[:5_000].tolist()]
    (directory / "records.jsonl").write_text("\n".join(map(json.dumps, records)))
    (directory / "load.lua").write_text(WRK_SCRIPT)
    return records


@contextmanager
def start_baseline_server(directory):
    """Run service_baseline.py on a free port, and yield the port once it accepts connections."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "--factory", "benchmarks.service_baseline:create_app"]
    command += ["--host", HOST, "--port", str(port), "--log-level", "warning"]
    environment = os.environ | {MODEL_PATH_VARIABLE: str(directory / "baseline.pickle")}
    with subprocess.Popen(command, env=environment) as process:
        try:
            while process.poll() is None and not is_listening(port):
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def run_load_test(directory, duration_seconds, port):
    """Send scoring requests to ``port`` with wrk, and assert that none fails."""
    random_seed = time.time_ns() % 2**31
    command = ["wrk", "-t1", f"-c{CONNECTION_COUNT}", f"-d{duration_seconds}s", "-s", directory / "load.lua"]
    command += ["-H", f"Authorization: Bearer {TOKEN_VARIABLES['GLASSTREE_SCORING_TOKEN']}"]
    command += ["-H", "Content-Type: application/json"]
    command += [f"http://{HOST}:{port}/v1/score", "--", directory / "records.jsonl", str(random_seed)]
    *measurements, failure_count = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    assert not failure_count, f"{failure_count} requests to port {port} failed"
    return LoadTestResult(*measurements)


def fill_store(database_url, records, decision_count):
    """Insert ``HISTORY_DAYS`` of decisions: one day is scored, and the others are copies of it.

    Every decision older than ``LABEL_DELAY_DAYS`` gets an outcome, which is the monitor's worst case.
    The oldest ``JUDGED_FRACTION`` of the cases get a verdict.
    """
    now = time.time()
    with Store(database_url) as store:
        with store.open_connection() as connection:
            scorer = Scorer.load_current(connection)
        daily_count = decision_count // HISTORY_DAYS
        for indices in batched(range(daily_count), INSERT_BATCH_SIZE, strict=False):
            rows = []
            for index in indices:
                transaction = Transaction(id=f"old{index:08}", features=records[index % len(records)])
                age_seconds = (HISTORY_DAYS - index / daily_count) * SECONDS_PER_DAY
                row, _ = scorer.score_transaction(transaction, now - age_seconds)
                rows.append(row)
            with store.begin_transaction() as connection:
                insert_decisions(connection, rows, scorer.revision)
        for day in range(1, HISTORY_DAYS):
            copy_first_day(store, now - (HISTORY_DAYS - 1) * SECONDS_PER_DAY, day)
        with store.begin_transaction() as connection:
            connection.execute(
                update(decisions)
                .where(decisions.c.created_at < now - LABEL_DELAY_DAYS * SECONDS_PER_DAY)
                .values(outcome=decisions.c.sample_key < decisions.c.score, outcome_recorded_at=now)
            )
            judged_until = now - (1 - JUDGED_FRACTION) * HISTORY_DAYS * SECONDS_PER_DAY
            connection.execute(
                update(decisions)
                .where(decisions.c.queue.is_not(None), decisions.c.created_at < judged_until)
                .values(
                    verdict=decisions.c.queue == "alert",
                    reviewer="benchmark",
                    reviewed_at=decisions.c.created_at,
                    note="",
                )
            )
        if not store.sqlite_path:  # PostgreSQL's autovacuum would have done this by now.
            with store.open_connection() as connection:
                connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql("VACUUM ANALYZE")


def copy_first_day(store, end_time, day_offset):
    """Insert a copy of each decision before ``end_time``, dated ``day_offset`` days later."""
    values = dict(decisions.c.items()) | {
        "id": f"old{day_offset:02}-" + decisions.c.id,
        "created_at": decisions.c.created_at + day_offset * SECONDS_PER_DAY,
    }
    first_day = select(*values.values()).where(decisions.c.created_at < end_time - 1e-3)
    with store.begin_transaction() as connection:
        connection.execute(insert(decisions).from_select(list(values), first_day))


def time_pages(client):
    """Return the seconds that one request to each of ``PAGE_ROUTES`` takes."""
    decision_id = client.get("/v1/reviews?limit=1").json()["cases"][0]["id"]
    seconds_by_route = {}
    for route in PAGE_ROUTES:
        start_time = time.perf_counter()
        client.get(route.format(decision_id=decision_id)).raise_for_status()
        seconds_by_route[route] = time.perf_counter() - start_time
    return seconds_by_route


def print_medians(label, results):
    medians = LoadTestResult(*map(median, zip(*results, strict=True)))
    print_row(
        label,
        f"{medians.requests_per_second:,.0f}",
        f"{medians.p99_milliseconds:.1f} ms",
        f"{medians.max_milliseconds:.0f} ms",
    )


def benchmark_against_baseline(load_test, glasstree_port, baseline_port, round_count):
    glasstree_results = []
    baseline_results = []
    for _ in range(round_count):
        glasstree_results.append(load_test(glasstree_port))
        baseline_results.append(load_test(baseline_port))
    print_header("Service", *LOAD_TEST_HEADINGS)
    print_medians("glasstree, storing every decision", glasstree_results)
    print_medians("FastAPI and scikit-learn", baseline_results)
    print()
    for label, field in (("requests/s", "requests_per_second"), ("p99", "p99_milliseconds")):
        ratios = [
            getattr(result, field) / getattr(baseline_result, field)
            for result, baseline_result in zip(glasstree_results, baseline_results, strict=True)
        ]
        print(f"Ratio of {label}: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


def benchmark_pages_under_load(load_test, client, round_count):
    port = client.base_url.port
    idle_page_times = [time_pages(client) for _ in range(3)]
    loaded_page_times = []
    results_without_pages = []
    results_with_pages = []
    with ThreadPoolExecutor(1) as executor:
        for _ in range(round_count):
            results_without_pages.append(load_test(port))
            future = executor.submit(load_test, port)
            while not future.done():
                loaded_page_times.append(time_pages(client))
            results_with_pages.append(future.result())
    print_header("Load", *LOAD_TEST_HEADINGS)
    print_medians("Scoring only", results_without_pages)
    print_medians("Scoring with continuous page requests", results_with_pages)
    print()
    print_header("Page", "Idle", "Under full load")
    for route in PAGE_ROUTES:
        idle_seconds = median(times[route] for times in idle_page_times)
        loaded_seconds = median(times[route] for times in loaded_page_times)
        print_row(f"`{route}`", f"{idle_seconds:.2f} s", f"{loaded_seconds:.2f} s")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--store", help="The URL of an empty PostgreSQL database. By default, SQLite.")
    parser.add_argument("--rounds", type=int, default=5, help="The number of load tests for each median.")
    parser.add_argument("--seconds", type=int, default=2, help="The duration of one load test.")
    parser.add_argument("--decisions", type=int, default=1_000_000, help="0 skips the second part.")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    if not shutil.which("wrk"):
        sys.exit("This benchmark requires wrk. On Debian: apt-get install wrk")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        records = write_input_files(directory)
        database_url = arguments.store or directory / "store.db"
        load_test = partial(run_load_test, directory, arguments.seconds)
        with start_server(directory / "model.json", "--store", database_url) as client:
            client.get("/monitor")  # Waits for the background process to finish starting.
            with start_baseline_server(directory) as baseline_port:
                benchmark_against_baseline(load_test, client.base_url.port, baseline_port, arguments.rounds)
            if arguments.decisions:
                fill_store(database_url, records, arguments.decisions)
                os.sync()  # Otherwise the load test's commits would wait for these writes.
                print(f"\nWith {arguments.decisions:,} more decisions stored:\n")
                benchmark_pages_under_load(load_test, client, arguments.rounds)


if __name__ == "__main__":
    main()
