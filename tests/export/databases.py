"""A real database of each dialect, with one table, ``data``, for exported queries to score."""

import os
import sqlite3
import subprocess
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import duckdb
import pyarrow as pa

from glasstree import export_sql
from tests.export.runners import ExportOutput
from tests.requirements import IS_ROOT, require_module, require_program

SERVER_TIMEOUT_SECONDS = 60
SPARK_OPTIMIZER_PACKAGE = "org.apache.spark.sql.catalyst.optimizer"
SQL_TYPES = {float: "DOUBLE PRECISION", int: "BIGINT", bool: "BOOLEAN", str: "TEXT", datetime: "TIMESTAMP"}
ARROW_TYPES = {
    float: pa.float64(),
    int: pa.int64(),
    bool: pa.bool_(),
    str: pa.string(),
    datetime: pa.timestamp("us"),
}


def get_python_type(column):
    if column.is_categorical:
        return type(column.levels[0]) if column.levels else str
    return datetime if column.kind == "time" else float


class Database:
    """Tests name column types as PostgreSQL does. ``native_types`` has those that differ."""

    dialect = None
    native_types = {}  # noqa: RUF012
    placeholder = "?"
    quote_character = '"'

    def __init__(self, connection):
        self.connection = connection

    def quote_identifier(self, name):
        return (
            self.quote_character
            + name.replace(self.quote_character, self.quote_character * 2)
            + self.quote_character
        )

    def execute(self, statement):
        cursor = self.connection.cursor()
        cursor.execute(statement)
        return cursor

    def run_query(self, query):
        """Return the result's column names and rows."""
        cursor = self.execute(query)
        return [column[0] for column in cursor.description], list(cursor.fetchall())

    def load_table(self, type_by_name, rows):
        """Replace the table. A value may be text, which the database converts to its column's type."""
        self._create_table(type_by_name)
        placeholders = ", ".join([self.placeholder] * len(type_by_name))
        self.connection.cursor().executemany(f"INSERT INTO data VALUES ({placeholders})", rows)

    def load_column(self, sql_type, values):
        """Replace the table with one that has the single column ``v``."""
        self.load_table({"v": sql_type}, [[value] for value in values])

    def load_records(self, model, records):
        """Replace the table with ``records``, giving each of the model's inputs its natural SQL type."""
        type_by_name = {column.name: SQL_TYPES[get_python_type(column)] for column in model.schema.inputs}
        rows = [[record[name] for name in type_by_name] for record in records]
        self.load_table(
            type_by_name,
            [[str(value) if isinstance(value, datetime) else value for value in row] for row in rows],
        )

    def score_table(self, model, rule=False):
        names, rows = self.run_query(export_sql(model, self.dialect, "data", rule=rule))
        assert names == ["prediction", *(f"p_{label}" for label in model.classes), *["rule"] * rule]
        return ExportOutput(
            predictions=[row[0] for row in rows],
            probabilities=[row[1 : 1 + len(model.classes)] for row in rows],
            rule_numbers=[row[-1] for row in rows] if rule else None,
        )

    def score_records(self, model, records, rule=False):
        self.load_records(model, records)
        return self.score_table(model, rule)

    def _create_table(self, type_by_name):
        definitions = [
            f"{self.quote_identifier(name)} {self.native_types.get(sql_type, sql_type)}"
            for name, sql_type in type_by_name.items()
        ]
        self.execute("DROP TABLE IF EXISTS data")
        self.execute(f"CREATE TABLE data ({', '.join(definitions)})")


def build_arrow_table(model, records):
    return pa.table(
        {
            column.name: pa.array(
                [record[column.name] for record in records], ARROW_TYPES[get_python_type(column)]
            )
            for column in model.schema.inputs
        }
    )


class SQLiteDatabase(Database):
    dialect = "sqlite"


class DuckDBDatabase(Database):
    dialect = "duckdb"

    def execute(self, statement):
        return self.connection.execute(statement)  # A cursor would be another session.

    def load_records(self, model, records):
        self.execute("DROP TABLE IF EXISTS data")
        self.connection.from_arrow(build_arrow_table(model, records)).create("data")


class PostgreSQLDatabase(Database):
    dialect = "postgresql"

    def load_table(self, type_by_name, rows):
        self._create_table(type_by_name)
        with self.connection.transaction(), self.connection.cursor() as cursor:
            cursor.execute("TRUNCATE data")  # Rows copied into a new file are stored in order.
            with cursor.copy("COPY data FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


class MySQLDatabase(Database):
    dialect = "mysql"
    native_types = {  # noqa: RUF012
        "REAL": "FLOAT",
        "TIMESTAMP": "DATETIME(6)",
        "TIMESTAMPTZ": "TIMESTAMP(6) NULL",
        "INTERVAL": "TIME(6)",
    }
    placeholder = "%s"
    quote_character = "`"


class SparkDatabase(Database):
    dialect = "spark"
    native_types = {  # noqa: RUF012
        "DOUBLE PRECISION": "DOUBLE",
        "TEXT": "STRING",
        "TIMESTAMP": "TIMESTAMP_NTZ",
        "TIMESTAMPTZ": "TIMESTAMP",
        "INTERVAL": "INTERVAL HOUR TO SECOND",
    }
    quote_character = "`"

    def execute(self, statement):
        return self.connection.sql(statement)

    def run_query(self, query):
        frame = self.execute(query)
        return frame.columns, list(map(tuple, frame.collect()))

    def load_table(self, type_by_name, rows):
        texts = [
            [None if value is None else str(value) for value in values] for values in zip(*rows, strict=True)
        ]
        table = pa.table({f"c{index}": pa.array(values, pa.string()) for index, values in enumerate(texts)})
        self.connection.createDataFrame(table).createOrReplaceTempView("texts")
        self._create_table(type_by_name)
        types = [self.native_types.get(sql_type, sql_type) for sql_type in type_by_name.values()]
        casts = ", ".join(f"CAST(c{index} AS {sql_type})" for index, sql_type in enumerate(types))
        self.execute(f"INSERT INTO data SELECT {casts} FROM texts")

    def load_records(self, model, records):
        table = build_arrow_table(model, records)
        self.connection.createDataFrame(table).createOrReplaceTempView("data")

    def _create_table(self, type_by_name):
        self.connection.catalog.dropTempView("data")
        super()._create_table(type_by_name)


def connect_sqlite():
    return SQLiteDatabase(sqlite3.connect(":memory:"))


def connect_duckdb():
    return DuckDBDatabase(duckdb.connect(config={"autoinstall_known_extensions": False}))


def connect_postgresql(url):
    return PostgreSQLDatabase(require_module("psycopg").connect(url, autocommit=True, prepare_threshold=None))


def connect_mysql(socket_path):
    """Connect to a new, empty database on the server at ``socket_path``."""
    connection = require_module("pymysql").connect(unix_socket=socket_path, user="root", autocommit=True)
    database = MySQLDatabase(connection)
    for statement in ("DROP DATABASE IF EXISTS main", "CREATE DATABASE main CHARSET utf8mb4", "USE main"):
        database.execute(statement)
    return database


@contextmanager
def start_mariadb():
    """Start a private MariaDB server that listens only on the Unix socket whose path is yielded."""
    server_path = require_program("mariadbd", "/usr/sbin/mariadbd")
    with tempfile.TemporaryDirectory(prefix="glasstree-") as directory:
        socket_path, log_path = Path(directory, "socket"), Path(directory, "log")
        command = [
            server_path,
            "--no-defaults",
            f"--datadir={directory}",
            f"--tmpdir={directory}",  # A starting server deletes the temporary tables that it finds there.
            f"--socket={socket_path}",
            f"--log-error={log_path}",
            "--skip-networking",
            "--skip-grant-tables",  # It then needs no system tables, which take seconds to create.
            "--innodb-log-file-size=8M",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
            *["--user=root"] * IS_ROOT,
        ]
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + SERVER_TIMEOUT_SECONDS
            while not socket_path.exists():
                assert server.poll() is None and time.monotonic() < deadline, log_path.read_text()
                time.sleep(0.05)
            yield str(socket_path)
        finally:
            server.kill()
            server.wait()


@contextmanager
def start_spark(java_options="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"):
    """Start a local Spark session on one core and on loopback. The default options shorten its start-up."""
    require_program("java")
    builder = require_module("pyspark.sql").SparkSession.builder.master("local[1]")
    with (
        tempfile.TemporaryDirectory(prefix="glasstree-") as directory,
        patch.dict(os.environ, SPARK_LOCAL_IP="127.0.0.1"),
    ):
        options = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraJavaOptions": java_options,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.warehouse.dir": directory,
            "spark.sql.session.timeZone": "UTC",
            # This rule would evaluate a small table in the planner, unlike a real one.
            "spark.sql.optimizer.excludedRules": f"{SPARK_OPTIMIZER_PACKAGE}.ConvertToLocalRelation",
        }
        session = builder.config(map=options).getOrCreate()
        try:
            yield SparkDatabase(session)
        finally:
            session.stop()
