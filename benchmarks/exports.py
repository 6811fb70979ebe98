"""Time each export of a 10,000-leaf tree, and the exported SQL of a 50-leaf tree on 100,000 rows.

Arguments select SQL dialects. The servers are those that the tests start.
"""

import sys
from contextlib import contextmanager
from functools import partial
from math import inf
from time import process_time
from timeit import repeat, timeit

import numpy as np
import pandas as pd
import psutil

import glasstree
from benchmarks.harness import print_header, print_row
from glasstree.export.sql.dialects import DIALECTS
from glasstree.model.conditions import SetCondition, build_splits
from tests.export import databases
from tests.requirements import create_postgres_database, start_postgres

ROW_COUNT = 100_000
EXPORTED_LEAF_COUNT = 10_000
QUERIED_LEAF_COUNT = 50
QUERY_RUN_COUNT = 3
ENGINE_NAMES = {
    "sqlite": "SQLite",
    "duckdb": "DuckDB",
    "postgresql": "PostgreSQL",
    "mysql": "MariaDB",
    "spark": "Spark, on one core",
}


def generate_dataset():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({f"v{index}": rng.normal(size=ROW_COUNT) for index in range(10)})
    X["region"] = rng.choice(list("abcdefgh"), ROW_COUNT)
    y = X["v0"] + X["v1"] + (X["region"] < "c") + 2 * rng.normal(size=ROW_COUNT) > 0
    return X, y


def fit_trees(X, y, leaf_count):
    """Return a tree that sends each row to one leaf, and one with soft thresholds (fractional routing)."""
    return [
        glasstree.CARTClassifier(max_leaf_nodes=leaf_count, soft_margin=soft_margin).fit(X, y)
        for soft_margin in (0, 0.1)
    ]


def format_processor_time(function):
    """Return the minimum processor time of three calls."""
    return f"{min(repeat(function, 'gc.enable()', process_time, repeat=3, number=1)):.2f} s"


def format_hand_written_query(model, dialect):
    """Return what an analyst would write: a nested CASE per output, with no handling of missing values."""
    splits = build_splits(model)

    def format_node(node, leaf_literals):
        if (split := splits[node]) is None:
            return leaf_literals[node]
        condition = split.primary.branch_conditions[0]
        if isinstance(condition, SetCondition):
            predicate = f"{condition.column.name} IN ({', '.join(map(repr, condition.levels))})"
        else:
            predicate = f"{condition.column.name} <= {dialect.format_float(condition.high)}"
        left, right = (format_node(child, leaf_literals) for child in split.children)
        return f"CASE WHEN {predicate} THEN {left} ELSE {right} END"

    labels = dialect.format_labels(model.classes)
    columns = [f"{format_node(0, [labels[index] for index in model.node_class_indices])} AS prediction"]
    for index, values in enumerate(model.tree.value.T.tolist()):
        literals = list(map(dialect.format_float, values))
        columns.append(f"{dialect.cast_to_double(format_node(0, literals))} AS p{index}")
    return f"SELECT {', '.join(columns)} FROM data"


def score_into_table(database, query):
    database.execute("DROP TABLE IF EXISTS scores")
    database.execute(f"CREATE TABLE scores AS {query}")


def read_processor_time(database):
    """Return the processor time of this process and of the database server."""
    servers = psutil.Process().children(recursive=True)
    if database.dialect == "postgresql":
        servers.append(psutil.Process(database.connection.info.backend_pid))
    return process_time() + sum(sum(server.cpu_times()[:2]) for server in servers)


@contextmanager
def open_database(dialect):
    match dialect:
        case "sqlite":
            yield databases.connect_sqlite()
        case "duckdb":
            yield databases.connect_duckdb()
        case "postgresql":
            with start_postgres() as socket_directory:
                database = databases.connect_postgresql(create_postgres_database(socket_directory))
                database.execute("SET max_parallel_workers_per_gather = 0")
                yield database
        case "mysql":
            with databases.start_mariadb() as socket_path:
                yield databases.connect_mysql(socket_path)
        case "spark":
            with databases.start_spark(java_options="") as database:
                yield database


def benchmark_exporting(X, y):
    hard_tree, soft_tree = fit_trees(X, y, EXPORTED_LEAF_COUNT)
    task = f"Export {hard_tree.get_n_leaves():,} leaves"
    for name, export, supports_fractional_routing in (
        ("SQL", glasstree.export_sql, True),
        ("Python", glasstree.export_python, True),
        ("ONNX", glasstree.export_onnx, False),
        ("PMML", glasstree.export_pmml, False),
    ):
        hard_time = format_processor_time(partial(export, hard_tree))
        soft_time = format_processor_time(partial(export, soft_tree)) if supports_fractional_routing else ""
        print_row(f"{task} as {name}", hard_time, soft_time)


def benchmark_queries(X, y, dialects):
    hard_tree, soft_tree = fit_trees(X, y, QUERIED_LEAF_COUNT)
    records = X.to_dict("records")
    for dialect in dialects:
        queries = {
            "hand-written": format_hand_written_query(hard_tree.model_, DIALECTS[dialect]),
            "exported": glasstree.export_sql(hard_tree, dialect),
            "fractional": glasstree.export_sql(soft_tree, dialect),
        }
        with open_database(dialect) as database:
            database.load_records(hard_tree.model_, records)
            if dialect == "spark":  # Its rows are part of the plan until they are stored in a table.
                database.execute("CREATE TABLE stored AS SELECT * FROM data")
                database.execute("CREATE OR REPLACE TEMPORARY VIEW data AS SELECT * FROM stored")
            functions = {name: partial(score_into_table, database, query) for name, query in queries.items()}
            timer = partial(read_processor_time, database)
            seconds = dict.fromkeys(functions, inf)
            for name in [*["hand-written", "exported"] * QUERY_RUN_COUNT, "fractional"]:
                seconds[name] = min(seconds[name], timeit(functions[name], timer=timer, number=1))
        ratio = f"{seconds['exported'] / seconds['hand-written']:.2f}"
        hand_written_time, exported_time, fractional_time = (f"{value:.2f} s" for value in seconds.values())
        print_row(ENGINE_NAMES[dialect], hand_written_time, exported_time, ratio, fractional_time)


def main():
    X, y = generate_dataset()
    if not sys.argv[1:]:
        print_header("Task", "One leaf per row", "Fractional routing")
        benchmark_exporting(X, y)
        print()
    print_header("Engine", "Hand-written `CASE`", "Export", "Ratio", "Export with soft splits")
    benchmark_queries(X, y, sys.argv[1:] or ENGINE_NAMES)


if __name__ == "__main__":
    main()
