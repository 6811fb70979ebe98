import asyncio
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event
from sqlalchemy.exc import IntegrityError

from glasstree.errors import GlasstreeError, InputError
from glasstree.model.decision import ThresholdRule
from glasstree.model.serialization import deserialize_model, serialize_model
from glasstree.service.errors import UnavailableError
from glasstree.service.scoring.decision_writer import DecisionWriter
from glasstree.service.scoring.schemas import Transaction
from glasstree.service.scoring.scorer import Scorer
from glasstree.service.store import tables
from glasstree.service.store.database import Store
from glasstree.service.store.decisions import find_decision_rows, insert_decisions
from glasstree.service.store.model_registry import register_model
from glasstree.service.store.settings import list_audit_log, update_settings
from tests.service.helpers import (
    HUGE_PAYMENT,
    assert_error,
    assert_ok,
    make_payment_model,
    post_score,
)
from tests.service.processes import ENVIRONMENT

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_service_import_names_psycopg_when_it_is_not_installed():
    program = "import sys; sys.modules['psycopg'] = None; import glasstree.service"
    result = subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 1
    assert "not installed: psycopg." in result.stderr
    assert 'pip install ".[service]"' in result.stderr


def test_migrations_create_the_declared_tables(store):
    with store.open_connection() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "glasstree_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_store_rejects_a_newer_schema_version(store):
    with store.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE glasstree_version SET version_num = '999'")
    with pytest.raises(InputError, match="newer"):
        Store(store.database_url)


@pytest.mark.parametrize(
    ("file_name", "expected_message"),
    [("other.db", "not a glasstree store"), ("model.json", "not a database")],
)
def test_store_rejects_another_kind_of_file_without_modifying_it(tmp_path, file_name, expected_message):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection:
        connection.execute("CREATE TABLE people (name)")
    (tmp_path / "model.json").write_text("{}" * 100)
    path = tmp_path / file_name
    original_content = path.read_bytes()

    with pytest.raises(InputError, match=expected_message):
        Store(path, create=True)

    assert path.read_bytes() == original_content


def test_store_rejects_a_nonexistent_file_and_an_unsupported_url(tmp_path):
    with pytest.raises(InputError, match="no store at"):
        Store(tmp_path / "absent.db")
    with pytest.raises(InputError, match="postgresql://"):
        Store("mysql:///shop")


def test_store_omits_the_password_from_error_messages(postgres_url, tmp_path):
    url_without_server = f"postgresql://test@/shop?host={tmp_path}"
    for url, error_type in ((postgres_url, InputError), (url_without_server, UnavailableError)):
        with pytest.raises(error_type) as error_info:
            Store(url.replace("test@", "test:hunter2@"))
        assert "hunter2" not in str(error_info.value)


def test_store_rejects_a_postgresql_database_that_is_not_utf8(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(InputError, match=r"LATIN1.*createdb"):
        Store(re.sub(r"test_[0-9a-f]{12}", "latin", postgres_url), create=True)


@sqlite_only
def test_store_enables_full_fsync_on_sqlite(store):
    with store.open_connection() as connection:
        assert connection.exec_driver_sql("PRAGMA fullfsync").scalar() == 1


@sqlite_only
def test_store_close_checkpoints_the_log_once_a_connection_in_use_is_returned(store, tmp_path):
    with store.open_connection():
        store.close()
        assert (tmp_path / "store.db-wal").exists()

    assert [path.name for path in tmp_path.iterdir()] == ["store.db"]


def test_score_and_health_return_503_when_a_lock_times_out(store, open_store, create_client, monkeypatch):
    monkeypatch.setattr("glasstree.service.store.database._ACQUIRE_TIMEOUT_SECONDS", 1)
    client = create_client(open_store(store.database_url))
    with store.begin_transaction() as connection:
        if not store.sqlite_path:
            connection.exec_driver_sql("LOCK TABLE decisions IN EXCLUSIVE MODE")  # Reads still succeed.
        assert "lock" in assert_error(post_score(client, "t1", HUGE_PAYMENT), 503)
        assert_error(client.get("/health"), 503)
    assert_ok(client.get("/health"))


def test_decision_writer_fails_only_the_request_that_the_database_rejects(store):
    with store.begin_transaction() as connection:
        if store.sqlite_path:
            connection.exec_driver_sql(
                "CREATE TRIGGER reject BEFORE INSERT ON decisions WHEN NEW.id = 'rejected' "
                "BEGIN SELECT RAISE(ABORT, 'rejected'); END"
            )
        else:
            connection.exec_driver_sql("ALTER TABLE decisions ALTER id TYPE varchar(3)")
    transaction_ids = ["a", "b", "rejected", "c"]

    async def score_in_one_batch():
        with closing(DecisionWriter(store)) as writer:
            with store.begin_transaction() as connection:  # The requests queue up behind this lock.
                if not store.sqlite_path:
                    connection.exec_driver_sql("LOCK TABLE decisions")
                requests = [writer.score_and_store([Transaction(id, HUGE_PAYMENT)]) for id in transaction_ids]
                results = asyncio.gather(*requests, return_exceptions=True)
                await asyncio.sleep(0)
            return await results

    results = asyncio.run(score_in_one_batch())

    assert [isinstance(result, GlasstreeError) for result in results] == [False, False, True, False]
    with store.open_connection() as connection:
        assert set(find_decision_rows(connection, transaction_ids)) == {"a", "b", "c"}


def test_insert_decisions_inserts_nothing_when_the_settings_revision_is_stale(store, clock):
    with store.open_connection() as connection:
        scorer = Scorer.load_current(connection)
    decision_ids = ["b", "a", "c"]
    transactions = [Transaction(decision_id, HUGE_PAYMENT) for decision_id in decision_ids]
    rows = [scorer.score_transaction(transaction, clock.now)[0] for transaction in transactions]
    update_settings(store, "test", threshold=0.95)

    with store.engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        with pytest.raises(IntegrityError):
            insert_decisions(connection, rows, scorer.revision)
        assert find_decision_rows(connection, decision_ids) == {}

        insert_decisions(connection, rows, scorer.revision + 1)
        assert find_decision_rows(connection, decision_ids) == {row.id: row for row in rows}


@sqlite_only
def test_update_settings_takes_python_names_and_reports_json_keys(store):
    assert update_settings(store, "test", label_delay_days=30).label_delay_days == 30
    assert list_audit_log(store)[0].changes == {"outcome_days": [None, 30]}
    with pytest.raises(InputError, match=r"out of range.*recall_floor"):
        update_settings(store, "test", min_recall=1.5)
    with pytest.raises(TypeError, match="outcome_days"):
        update_settings(store, "test", outcome_days=30)


def test_score_and_health_return_503_while_the_database_is_full_and_then_recover(client, store, caplog):
    """Provokes each backend's real error: SQLite's page limit, and PostgreSQL's disk_full from a trigger."""
    max_page_count = 1

    def set_page_limit(dbapi_connection, *_):
        dbapi_connection.execute(f"PRAGMA max_page_count = {max_page_count}")

    if store.sqlite_path:
        event.listen(store.engine, "checkout", set_page_limit)
    else:
        with store.begin_transaction() as connection:
            connection.exec_driver_sql(
                "CREATE FUNCTION fail_insert() RETURNS trigger LANGUAGE plpgsql AS "
                "$$ BEGIN RAISE disk_full USING DETAIL = NEW.features; END $$;"
                "CREATE TRIGGER fail_insert BEFORE INSERT ON decisions "
                "FOR EACH ROW EXECUTE FUNCTION fail_insert()"
            )
    record = HUGE_PAYMENT | {"text": "private" * 5000}

    assert "full" in assert_error(post_score(client, "t1", record), 503)
    assert_error(client.get("/health"), 503)
    assert_ok(client.get("/v1/monitor"))
    assert_error(client.get("/v1/decisions/t1"), 404)
    assert "full" in caplog.text
    assert "private" not in caplog.text

    if store.sqlite_path:
        max_page_count = 10**6
    else:
        with store.begin_transaction() as connection:
            connection.exec_driver_sql("DROP TRIGGER fail_insert ON decisions")
    assert_ok(client.get("/health"))
    assert_ok(post_score(client, "t1", record))
    assert assert_ok(client.get("/v1/monitor"))["decisions"] == 1  # The health checks stored nothing.


def test_score_returns_503_when_the_write_times_out_and_a_retry_succeeds(client, store, monkeypatch):
    with store.begin_transaction() as connection, monkeypatch.context() as patch:
        patch.setattr("glasstree.service.scoring.decision_writer.WRITE_TIMEOUT_SECONDS", 0.2)
        if not store.sqlite_path:  # On SQLite the open transaction already blocks other writers.
            connection.exec_driver_sql("LOCK TABLE decisions")
        assert "write timed out" in assert_error(post_score(client, "t1", HUGE_PAYMENT), 503)
    assert assert_ok(post_score(client, "t1", HUGE_PAYMENT))["score"] == 0.9


def test_rollback_and_promote_restore_the_last_threshold_of_each_version(client, store):
    def get_version_and_threshold(transaction_id):
        decision = assert_ok(post_score(client, transaction_id, HUGE_PAYMENT))
        return decision["model_version"], decision["threshold"]

    assert "none to roll back" in assert_error(client.post("/v1/rollback"), 409)
    assert_ok(client.put("/v1/threshold", json={"threshold": 0.3}))
    register_model(store, make_payment_model(amount_threshold=50.0, threshold=0.7), "second", "test")
    register_model(store, make_payment_model(amount_threshold=60.0, threshold=0.8), "third", "test")
    register_model(store, make_payment_model(), "the first again, as on a restart", "test")
    assert get_version_and_threshold("a") == (3, 0.8)

    assert_ok(client.post("/v1/rollback"))
    assert get_version_and_threshold("b") == (2, 0.7)
    assert_ok(client.post("/v1/rollback?by=ana"))
    assert get_version_and_threshold("c") == (1, 0.3)
    latest_entry = assert_ok(client.get("/v1/changes"))[0]
    assert latest_entry["who"] == "ana"
    assert latest_entry["moves"] == {"model_version": [2, 1], "threshold": [0.7, 0.3]}

    assert_ok(client.post("/v1/models/3/promote"))
    assert get_version_and_threshold("d") == (3, 0.8)
    assert_error(client.post("/v1/models/9/promote"), 404)
    assert [version["replaced"] for version in assert_ok(client.get("/v1/models"))] == [1, 1, None]
    downloaded_model = deserialize_model(client.get("/v1/models/1").content)
    assert serialize_model(downloaded_model) == serialize_model(make_payment_model())


def test_register_model_rejects_a_model_with_another_positive_class(store):
    model = replace(make_payment_model(), decision=ThresholdRule("ok", 0.5))
    with pytest.raises(InputError, match="separate store"):
        register_model(store, model, "other", "test")
