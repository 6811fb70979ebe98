"""The commands that operate on a store: serve, score, outcomes, retrain, rollback, backup and expire."""

import re
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from glasstree import fraud_study, save, synthetic_transactions
from glasstree.cli.app import run_command
from glasstree.service.store.decisions import load_decision
from glasstree.service.store.model_registry import read_model, register_model
from glasstree.service.store.retrainings import list_retrainings
from glasstree.service.store.settings import load_settings, update_settings
from glasstree.table.files import ReadOptions
from tests.service.helpers import (
    SECONDS_PER_DAY,
    SMALL_PAYMENT,
    assert_ok,
    make_payment_model,
    post_score,
    score_records,
)
from tests.service.processes import ENVIRONMENT, ServerProcess, wait_until
from tests.service.traffic import APP_PAYMENT, simulate_labeled_traffic

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def clock(clock):
    """Start nine days ago, because the commands use the real clock."""
    clock.now = time.time() - 9 * SECONDS_PER_DAY
    return clock


@pytest.fixture
def run_glasstree(database_url, capsys):
    """Run a command on the test's store. Return its stdout, or its stderr if it is expected to fail."""

    def run_with_store(*arguments, expected_status=0):
        assert run_command([*map(str, arguments), "--store", database_url]) == expected_status
        captured = capsys.readouterr()
        return captured.err if expected_status else captured.out

    return run_with_store


def test_retrain_prints_rule_changes_and_rollback_restores_champion(run_glasstree, client, clock):
    simulate_labeled_traffic(client, clock)

    output = run_glasstree("retrain")

    assert "Version 2 replaced version 1" in output
    assert re.search(r"^\+ .*app.*\n(.*\n)*- 0.900", output, re.MULTILINE)
    assert "version 2 is serving" in run_glasstree("rollback", "--expected-version", 1, expected_status=1)
    assert run_glasstree("rollback") == "Version 1 is serving, at a threshold of 0.5.\n"
    assert "none to roll back to" in run_glasstree("rollback", expected_status=1)
    assert "Version 2" in run_glasstree("rollback", "--to", 2)


def test_score_stores_file_rows_as_equivalent_records(run_glasstree, client, tmp_path):
    path = tmp_path / "payments.csv"
    path.write_text('Ref,Amount,Channel,note,Label\n007,"$2,000.50",Online,hi,fraud\n8,N/A,shop,,ok\n')

    for _ in range(2):  # Scoring is idempotent.
        assert run_glasstree("score", path, "--id", "ref") == "Scored 2 rows, with 1 alert.\n"

    [alert] = assert_ok(client.get("/v1/reviews"))["cases"]
    assert (alert["id"], alert["score"]) == ("007", 0.9)
    assert alert["features"] == {"amount": 2000.5, "channel": "online", "note": "hi"}
    assert assert_ok(client.get("/v1/decisions/8"))["features"]["amount"] is None
    assert run_glasstree("outcomes", path, "--id", "ref") == "Recorded 2 of 2 outcomes.\n"


@sqlite_only
@pytest.mark.parametrize(
    ("csv_text", "expected_pattern"),
    [
        ("ref,amount,channel\nb,1,shop", "name it with --id"),
        ("id,amuont,channel\nb,1,shop", "'amount'"),
        ("id,amount,channel\nb,1,shop\nb,2,shop", "line 3.*earlier row"),
        ("id,amount,channel\nb,1,shop\n,2,shop", "empty at line 3"),
        ("id,amount,channel\nb,1,shop\nc/d,2,shop", "line 3.*No slash"),
        ("id,amount,channel\nb,1,shop\nc,inf,shop", "inf.* line 3"),
        ("id,amount,channel\nb,1,shop\na,2,shop", "after 0 rows.*'a'.*already scored"),
    ],
)
def test_score_rejects_invalid_file_before_storing_any_row(
    run_glasstree, client, tmp_path, csv_text, expected_pattern
):
    assert_ok(post_score(client, "a", SMALL_PAYMENT))
    path = tmp_path / "invalid.csv"
    path.write_text(csv_text)

    assert re.search(expected_pattern, run_glasstree("score", path, expected_status=1))
    assert assert_ok(client.get("/v1/monitor"))["decisions"] == 1


def test_score_sorts_by_time_and_retrain_never_tests_on_study_training_rows(
    run_glasstree, empty_store, tmp_path
):
    payments = synthetic_transactions(12_000)
    study = fraud_study(payments, "fraud", test_share=0.2, compare=False)
    register_model(empty_store, study.model, "study", "test")

    def score_and_label_in_reverse(rows):
        path = tmp_path / "reversed.csv"
        rows.reverse().write_csv(path)
        score_output = run_glasstree("score", path, "--id", "synthetic_id")
        run_glasstree("outcomes", path, "--id", "synthetic_id")
        return score_output

    score_and_label_in_reverse(payments[:9_600])  # The study's training rows.
    assert "training rows, by its time column" in run_glasstree("retrain", "--no-promote", expected_status=1)

    score_output = score_and_label_in_reverse(payments[9_600:])
    assert score_output == f"Scored 2,400 rows, with {study.test.chosen.alerts:.0f} alerts.\n"
    assert load_decision(empty_store, "9601").created_at < load_decision(empty_store, "12000").created_at
    assert "Tested on 2,400 " in run_glasstree("retrain", "--no-promote")

    payments.write_csv(tmp_path / "all.csv")  # Every row is now also a stored decision.
    assert "Trained on 9,600 rows" in run_glasstree("retrain", "--data", tmp_path / "all.csv")


@sqlite_only
def test_score_and_retrain_apply_missing_value_code_of_study(run_glasstree, empty_store, tmp_path):
    payments = synthetic_transactions(12_000)
    path = tmp_path / "payments.csv"
    payments.write_csv(path, null_value="-999")
    study = fraud_study(path, "fraud", reading=ReadOptions(missing=["-999"]), compare=False)
    register_model(empty_store, study.model, "study", "test")

    run_glasstree("score", path, "--id", "synthetic_id")
    run_glasstree("outcomes", path, "--id", "synthetic_id")
    run_glasstree("retrain", "--data", path)

    id_without_distance = payments.filter(payments["distance_km"].is_null())["synthetic_id"][0]
    assert load_decision(empty_store, str(id_without_distance)).features["distance_km"] is None
    assert "12,000 of them are stored decisions too" in " ".join(list_retrainings(empty_store)[0].warnings)
    with empty_store.open_connection() as connection:
        challenger_inputs = read_model(connection, 2).schema.inputs
    assert {column.missing_numbers for column in challenger_inputs} == {frozenset({-999})}


def test_outcomes_records_known_ids_and_rejects_wrong_id_column(run_glasstree, client, tmp_path):
    score_records(client, {"a": SMALL_PAYMENT, "b": SMALL_PAYMENT})
    path = tmp_path / "chargebacks.csv"
    path.write_text("payment,sum\na,5\nz,6\n")
    command = ("outcomes", path, "--all-positive")

    assert "'id'" in run_glasstree(*command, expected_status=1)
    assert "Check --id" in run_glasstree(*command, "--id", "sum", expected_status=1)
    assert run_glasstree(*command, "--id", "payment") == "Recorded 1 of 2 outcomes.\n"
    assert assert_ok(client.get("/v1/decisions/a"))["outcome"]["positive"]


def test_backup_copies_sqlite_and_suggests_pg_dump_for_postgresql(run_glasstree, client, store, tmp_path):
    score_records(client, {"a": SMALL_PAYMENT})
    command = ("backup", "--out", tmp_path / "copy.db")

    if store.sqlite_path:
        assert "Copied" in run_glasstree(*command)
    else:
        assert "pg_dump" in run_glasstree(*command, expected_status=1)


def test_expire_deletes_only_decisions_older_than_keep_days(run_glasstree, client):
    score_records(client, {"a": SMALL_PAYMENT, "b": SMALL_PAYMENT})  # Nine days ago.

    assert run_glasstree("expire", "--keep-days", 10) == "Deleted 0 decisions.\n"
    assert run_glasstree("expire", "--keep-days", 8) == "Deleted 2 decisions.\n"


def test_serve_runs_scheduled_retraining_when_due(run_glasstree, client, store, clock):
    simulate_labeled_traffic(client, clock)
    command = ("retrain", "--schedule", "weekly")
    assert "absent.csv" in run_glasstree(*command, "--data", "absent.csv", expected_status=1)
    assert "weekly, next at" in run_glasstree(*command)
    next_run_time = load_settings(store).next_retraining_at
    update_settings(store, "test", next_retraining_at=next_run_time.replace(year=2000, day=1))

    with ServerProcess("--store", store.database_url) as server:
        wait_until(
            lambda: load_settings(store).next_retraining_at == next_run_time,
            "the retraining to finish and schedule the next one",
            timeout_seconds=240,
        )
        assert assert_ok(post_score(server.client, "after", APP_PAYMENT))["action"] == "review"

    [result] = list_retrainings(store)
    assert (result.actor, result.is_promoted) == ("the schedule", True)


@sqlite_only
def test_serve_rejects_invalid_arguments_before_creating_store(run_glasstree, tmp_path, monkeypatch):
    model_path = tmp_path / "model.json"
    save(replace(make_payment_model(), decision=None), model_path)

    def get_serve_error(*arguments):
        return run_glasstree("serve", *arguments, expected_status=1)

    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        assert "in use" in get_serve_error(model_path, "--port", bound_socket.getsockname()[1])
    assert "no store at" in get_serve_error("--port", 0)
    assert "'fraud'" in get_serve_error(model_path, "--port", 0, "--positive", "frod")

    monkeypatch.setenv("GLASSTREE_TOKEN", "short")
    # The socket only reports a non-loopback address. The test still binds to loopback.
    monkeypatch.setattr(socket.socket, "getsockname", lambda _: ("192.0.2.1", 8000))
    assert "16 characters" in get_serve_error(model_path, "--port", 0)

    assert list(tmp_path.iterdir()) == [model_path]


def test_serve_prints_install_command_when_extra_is_missing():
    program = "import sys; sys.modules['litestar'] = None; from glasstree.cli import main; main()"

    process = subprocess.run(
        [sys.executable, "-c", program, "serve"], env=ENVIRONMENT, capture_output=True, text=True
    )

    assert process.returncode == 1
    assert 'pip install ".[service]"' in process.stderr
    assert "Traceback" not in process.stderr
