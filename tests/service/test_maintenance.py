"""Backup, restore and expiry."""

import random
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import event

from glasstree.errors import InputError
from glasstree.service.errors import UnavailableError
from glasstree.service.store import maintenance, tables
from glasstree.service.store.database import Store
from glasstree.service.store.maintenance import back_up_store, expire_decisions
from tests.requirements import require_program
from tests.service.helpers import (
    HUGE_PAYMENT,
    SECONDS_PER_DAY,
    SMALL_PAYMENT,
    assert_error,
    assert_ok,
    post_outcomes,
    post_score,
    post_verdict,
    repeat_record,
    score_records,
)

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def read_all_rows(store):
    with store.open_connection() as connection:
        return {
            name: set(connection.execute(table.select())) for name, table in tables.metadata.tables.items()
        }


def populate_store(client):
    score_records(client, {"t1": HUGE_PAYMENT | {"name": "Łukasz"}, "t2": SMALL_PAYMENT})
    assert_ok(post_verdict(client, "t1", True))
    post_outcomes(client, ["t2"])
    assert_ok(client.put("/v1/threshold", json={"threshold": 0.3}))


@sqlite_only
def test_back_up_store_writes_an_owner_only_copy_that_restores_every_row(
    client, store, open_store, create_client, tmp_path
):
    populate_store(client)

    assert back_up_store(store, tmp_path / "copy.db") == 2

    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm", "copy.db"], 0o600)
    with Store(tmp_path / "copy.db") as backup:
        back_up_store(backup, tmp_path / "restored.db")
    restored_store = open_store(tmp_path / "restored.db")
    assert read_all_rows(restored_store) == read_all_rows(store)
    assert assert_ok(post_score(create_client(restored_store), "t3", HUGE_PAYMENT))["threshold"] == 0.3


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_pg_restore_restores_every_row(client, store, postgres_url, tmp_path):
    populate_store(client)
    schema_name = store.database_url.rpartition("%3D")[2]
    dump_path = tmp_path / "copy.dump"

    dump_options = ["--format=custom", f"--file={dump_path}", f"--schema={schema_name}"]
    subprocess.run([require_program("pg_dump"), *dump_options, store.database_url], check=True)
    subprocess.run([require_program("pg_restore"), f"--dbname={postgres_url}", dump_path], check=True)

    with Store(f"{postgres_url}&options=-csearch_path%3D{schema_name}") as restored_store:
        assert read_all_rows(restored_store) == read_all_rows(store)


@sqlite_only
def test_back_up_store_rejects_the_store_itself_and_a_path_with_a_write_ahead_log(client, store, tmp_path):
    populate_store(client)
    for suffix in ("", "-wal"):  # The files that a killed service leaves.
        shutil.copy(tmp_path / f"store.db{suffix}", tmp_path / f"killed.db{suffix}")
    expected_rows = read_all_rows(store)
    score_records(client, repeat_record("later", 100, SMALL_PAYMENT))

    with pytest.raises(InputError, match="itself"):
        back_up_store(store, store.sqlite_path)
    with pytest.raises(InputError, match=r"killed\.db-wal exists"):
        back_up_store(store, tmp_path / "killed.db")

    with Store(tmp_path / "killed.db") as killed_store:
        assert read_all_rows(killed_store) == expected_rows


@sqlite_only
def test_back_up_store_keeps_the_previous_backup_when_the_new_one_is_corrupt(client, store, tmp_path):
    populate_store(client)
    backup_path = tmp_path / "copy.db"
    back_up_store(store, backup_path)
    previous_content = backup_path.read_bytes()

    @event.listens_for(store.engine, "after_cursor_execute")
    def zero_last_page(_connection, _cursor, statement, parameters, *_):
        if statement.startswith("VACUUM INTO"):
            path = Path(parameters[0])
            path.write_bytes(path.read_bytes()[:-4096] + bytes(4096))

    with pytest.raises(UnavailableError, match="integrity check"):
        back_up_store(store, backup_path)

    assert backup_path.read_bytes() == previous_content


def test_expire_decisions_deletes_only_old_decisions_and_lowers_no_counter(client, store, clock):
    def list_counter_lines():
        return re.findall(r"^glasstree_score_\w+_(?:total|bucket|count).*", client.get("/metrics").text, re.M)

    score_records(client, repeat_record("old", 1200, SMALL_PAYMENT))
    list_counter_lines()  # Saves the latency counts in this hour.
    clock.now += 2 * SECONDS_PER_DAY
    assert_ok(post_score(client, "new", SMALL_PAYMENT))
    counter_lines = list_counter_lines()
    clock.now += 29 * SECONDS_PER_DAY

    assert expire_decisions(store, keep_days=30) == 1200
    assert expire_decisions(store, keep_days=30) == 0

    assert_error(client.get("/v1/decisions/old0"), 404)
    assert_ok(client.get("/v1/decisions/new"))
    assert 'glasstree_score_requests_total{status="200"} 3.0' in counter_lines
    assert list_counter_lines() == counter_lines


@sqlite_only
@pytest.mark.parametrize("max_vacuum_bytes", [0, 10**9])
def test_expire_decisions_leaves_no_expired_value_in_any_file(
    client, store, clock, tmp_path, monkeypatch, max_vacuum_bytes
):
    monkeypatch.setattr(maintenance, "_MAX_VACUUM_BYTES", max_vacuum_bytes)
    rng = random.Random(0)

    def score_and_label(marker):
        records = {
            f"{rng.getrandbits(64):x}": HUGE_PAYMENT | {"card": marker * rng.randint(1, 40)}
            for _ in range(2000)
        }
        score_records(client, records)
        post_outcomes(client, records)  # Rows grow, which moves them between pages.

    score_and_label("EXPIRED")
    clock.now += 2 * SECONDS_PER_DAY
    score_and_label("CURRENT")

    expire_decisions(store, keep_days=1)

    content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert content.count(b"EXPIRED") == 0
    assert content.count(b"CURRENT") > 2000


@sqlite_only
def test_expire_decisions_raises_while_a_reader_keeps_the_values_in_the_log(
    client, store, clock, monkeypatch
):
    monkeypatch.setattr(maintenance, "_MAX_CHECKPOINT_ATTEMPTS", 1)
    assert_ok(post_score(client, "old", SMALL_PAYMENT))
    clock.now += 2 * SECONDS_PER_DAY

    with closing(sqlite3.connect(store.sqlite_path, autocommit=False)) as reader:
        reader.execute("SELECT * FROM decisions").fetchall()
        with pytest.raises(UnavailableError, match="Run expire again"):
            expire_decisions(store, keep_days=1)

    assert expire_decisions(store, keep_days=1) == 0
