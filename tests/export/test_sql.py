import math
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glasstree import InputError, export_sql, save
from glasstree.cli.app import run_command
from glasstree.export.sql.dialects import DIALECTS
from glasstree.model.decision import CostMatrixRule, ThresholdRule
from glasstree.model.tree import NO_BRANCH
from glasstree.table.column_format import ColumnFormat
from glasstree.table.schema import Column, Schema
from glasstree.table.time_zones import ANY_TIME_ZONE
from tests.export.runners import ExportOutput, assert_matches_model
from tests.export.small_models import build_level_model, build_threshold_model, predict_column
from tests.random_models import (
    ConditionSpec,
    NodeSpec,
    build_model,
    make_deep_model,
    make_large_model,
    make_random_model,
    make_random_records,
    make_varied_models,
)

postgresql_only = pytest.mark.parametrize("database", ["postgresql"], indirect=True)
mysql_only = pytest.mark.parametrize("database", ["mysql"], indirect=True)
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.mark.parametrize("simple", [False, True])
def test_export_sql_matches_model_for_random_trees(database, simple):
    for model in make_varied_models(28, simple=simple):
        if database.dialect == "mysql" and "🙂" in model.classes:
            with pytest.raises(InputError, match="cannot name a column 'p_🙂'"):
                export_sql(model, "mysql")
            continue
        records = make_random_records(model, 120)

        assert_matches_model(database.score_records(model, records, rule=True), model, records)


@pytest.mark.parametrize("fractional", [False, True])
def test_export_sql_matches_model_for_tree_of_depth_1499(database, fractional):
    model = make_deep_model(fractional=fractional)
    records = [*make_random_records(model, 8), {"x": None}, {"x": 1499.0}]
    if database.dialect == "mysql" and fractional:
        with pytest.raises(InputError, match="2,998 levels of recursion, and MySQL stops at 1,000"):
            export_sql(model, "mysql")
        return

    assert_matches_model(database.score_records(model, records), model, records)


@pytest.mark.parametrize("fractional", [False, True])
def test_export_sql_matches_model_for_tree_with_10000_leaves(database, fractional):
    model = make_large_model(simple=not fractional)
    records = make_random_records(model, 50)

    assert_matches_model(database.score_records(model, records), model, records)


def test_export_sql_routes_missing_value_in_proportion_to_training_weight(database):
    nodes = [
        NodeSpec(-1, (ConditionSpec(0, [0, 1], [0, 1, NO_BRANCH]),)),
        NodeSpec(0, class_weights=(0, 6)),
        NodeSpec(0, class_weights=(4, 0)),
    ]
    model = build_model(Schema.of((Column("v", "category", ("a", "b")),)), nodes, ("fraud", "good"))

    assert database.score_records(model, [{"v": None}]) == ExportOutput(["good"], [(0.4, 0.6)])


def test_export_sql_matches_model_when_probability_equals_decision_threshold(database):
    for seed in range(6):
        model = make_random_model(seed, 40, task="classification", decision="threshold")
        records = make_random_records(model, 30, missing_fraction=0.7)
        database.load_records(model, records)
        probability = model.predict_proba(records)[0, 1]
        for threshold in (probability, math.nextafter(probability, 2)):
            model = replace(model, decision=ThresholdRule(model.classes[1], threshold))

            output = database.score_table(model)

            assert_matches_model(output, model, records)
            assert_array_equal(output.probabilities, model.predict_proba(records))


@pytest.mark.parametrize("fractional", [False, True])
def test_export_sql_matches_levels_as_model_does_for_every_column_type(database, fractional):
    values_by_sql_type = {
        "TEXT": ["7", "7.0", "07", "1.50", "1", "TRUE", "true", "False", "a", "A", "a ", "", None, "70"],
        "BIGINT": [7, 1, 0, 70, 2**53 + 1, 2**53, None],
        "DOUBLE PRECISION": [7.0, 1.5, 0.0, 70.0, 1e-5, 0.1 + 0.2, 0.3, 1e15, None],
        "BOOLEAN": [True, False, None],
    }
    level_sets = [
        (7, 0, 2**53 + 1, 10**15),
        (1.5, 1e-5, 0.1 + 0.2),
        (False, True),
        ("TRUE", "FALSE"),
        ("7", "07", "1.5", "a"),
        (1, "1", "A"),
    ]
    for sql_type, values in values_by_sql_type.items():
        database.load_column(sql_type, values)
        for levels in level_sets:
            model = build_level_model(levels, fractional)

            assert database.score_table(model).predictions == predict_column(model, values), (
                sql_type,
                levels,
            )


def test_export_sql_distinguishes_levels_under_case_insensitive_collation(database):
    collation = "utf8mb4_general_ci" if database.dialect == "mysql" else "NOCASE"
    if database.dialect == "postgresql":
        collation = "case_insensitive"
        database.connection.execute(
            f"CREATE COLLATION {collation} "
            "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    database.load_column(f"TEXT COLLATE {collation}", ["a", "A", "b", "B"])

    model = build_level_model(("a", "A", "b"), format=ColumnFormat(match_case=True))
    assert database.score_table(model).predictions == [0, 1, 2, -1]


@pytest.mark.parametrize("options", [{}, {"missing_branch": NO_BRANCH}, {"soft_width": 0.5}])
def test_export_sql_matches_model_for_nan_infinity_and_subnormal_values(database, options):
    values = [math.nan, math.inf, -math.inf, 0.0, -0.0, 5e-324, -1e-300, 1e308]
    if database.dialect == "mysql":
        values = list(filter(math.isfinite, values))  # It cannot store the others.
    database.load_column("DOUBLE PRECISION", values)
    model = build_threshold_model(Column("v"), 0.0, **options)

    assert database.score_table(model).predictions == predict_column(model, values)


def test_export_sql_matches_model_for_hour_of_day_from_seconds(database):
    values = [math.nan, math.inf, -math.inf, 0.0, -0.001, 21_599.999, 21_600.0, -86_400.0, 1e15, -1e15]
    if database.dialect == "mysql":
        values = list(filter(math.isfinite, values))
    database.load_column("DOUBLE PRECISION", values)
    model = build_threshold_model(Column("v"), 5.5, missing_branch=1, is_hour_of_day=True)

    assert database.score_table(model).predictions == predict_column(model, values)


def test_format_float_round_trips_through_database(database):
    rng = np.random.default_rng(0)
    random_values = rng.normal(size=900) * 10.0 ** rng.integers(-99, 99, 900)
    values = [*random_values.tolist(), 0.1, 1e22, 2.0**63, 123456.0]
    dialect = DIALECTS[database.dialect]
    literals = [dialect.cast_to_double(dialect.format_float(value)) for value in values]

    _, rows = database.run_query("SELECT " + ", ".join(literals))

    assert rows == [tuple(values)]


@pytest.mark.parametrize("database", ["sqlite", "duckdb", "postgresql"], indirect=True)
def test_export_sql_matches_model_for_dates_and_zoned_times_in_any_session_time_zone(database):
    values_by_sql_type = {
        "TIMESTAMPTZ": [
            "2024-03-01 07:59:59.999999+02:00",
            "2024-03-01T08:00+02:00",
            "2024-03-01T06:00:00.000001Z",
        ],
        "DATE": ["2024-03-01", "2024-03-02", None],
    }
    models = [
        # 2024-03-01T06:00Z
        build_threshold_model(Column("v", "time", time_zone=ANY_TIME_ZONE), 1709272800.0),
        build_threshold_model(Column("v", "time", time_zone=ANY_TIME_ZONE), 5.5, is_hour_of_day=True),
    ]
    if database.dialect != "sqlite":
        database.connection.execute("SET TimeZone = 'Asia/Tokyo'")
    for sql_type, values in values_by_sql_type.items():
        database.load_column(sql_type, values)
        for model in models:
            assert database.score_table(model).predictions == predict_column(model, values)


@sqlite_only
def test_export_sql_reads_numeric_and_empty_text_in_sqlite(database):
    database.load_column("TEXT", ["10", "9", "", "1e3"])

    assert database.score_table(build_threshold_model(Column("v"), 9.5)).predictions == [1, 0, 0, 1]


@sqlite_only
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (Column("v"), "needs a number.*many"),
        (Column("v", "time"), "needs a time.*many"),
        (Column("w"), "no such column"),
    ],
)
def test_export_sql_query_fails_for_invalid_text_or_absent_column_in_sqlite(database, column, message):
    database.load_column("TEXT", ["many"])

    with pytest.raises(sqlite3.OperationalError, match=message):
        database.score_table(build_threshold_model(column, 9.5))


@pytest.mark.parametrize("simple", [False, True])
def test_export_sql_works_in_view_with_kept_columns_and_special_table_name(database, simple):
    model = make_random_model(1, 30, simple=simple, hostile=True, task="regression")
    records = make_random_records(model, 3000)
    kept_names = [column.name for column in model.schema.inputs[3:5]]
    database.load_records(model, records)
    database.execute(f"ALTER TABLE data RENAME TO {database.quote_identifier('a.b "c')}")
    schema_name = "public" if database.dialect == "postgresql" else "main"

    query = export_sql(model, database.dialect, [schema_name, 'a.b "c'], keep=kept_names)
    database.execute(f"CREATE VIEW scored AS {query}")
    names, rows = database.run_query("SELECT * FROM scored")

    assert names == [*kept_names, "prediction"]
    assert [row[:2] for row in rows] == [tuple(record[name] for name in kept_names) for record in records]
    assert_matches_model(ExportOutput([row[2] for row in rows]), model, records)


def test_export_sql_matches_model_for_cost_matrix_with_130_classes(database):
    class_count = 130
    rng = np.random.default_rng(0)
    root = NodeSpec(-1, (ConditionSpec(0, [0.0], [0, 1], soft_width=1.0),))
    leaves = [NodeSpec(0, class_weights=tuple(rng.random(class_count))) for _ in range(2)]
    decision = CostMatrixRule(tuple(map(tuple, rng.random((class_count, class_count)).tolist())))
    model = build_model(Schema.of((Column("v"),)), [root, *leaves], range(class_count), decision=decision)
    records = [{"v": value} for value in (-1.0, -0.5, 0.2, 1.0, None)]

    assert_matches_model(database.score_records(model, records), model, records)


@pytest.mark.parametrize("sql_type", ["REAL", "NUMERIC(12, 4)", "DOUBLE PRECISION", "TEXT"])
def test_export_sql_reads_number_as_its_decimal_in_any_column_type(database, sql_type):
    texts = ["0.1", "0.3", "0.7", "1234.567", "16777.215"]
    database.load_column(sql_type, texts)
    for index, value in enumerate(map(float, texts)):
        for threshold, lower_count in ((value, index + 1), (math.nextafter(value, 0), index)):
            predictions = database.score_table(build_threshold_model(Column("v"), threshold)).predictions

            assert predictions == [0] * lower_count + [1] * (len(texts) - lower_count)


def test_export_sql_matches_padded_levels_in_char_column(database):
    database.load_column("CHAR(3)", ["A  ", "BB ", "Bb ", "C  "])

    for levels in (("A  ", "BB ", "Bb "), ("A", "BB", "Bb")):
        assert database.score_table(build_level_model(levels)).predictions == [0, 1, 2, -1]


def test_export_sql_reads_missing_tokens_and_decimal_commas_in_text_column(database):
    database.load_column("TEXT", ["4,5", " 5,5", "-999", "-999,0", "N/A", ""])
    column = Column("v", format=ColumnFormat(decimal_separator=",", missing_codes=("-999",)))

    output = database.score_table(build_threshold_model(column, 5.0, missing_branch=NO_BRANCH))

    assert output.predictions == [0, 1, 0.25, 0.25, 0.25, 0.25]


@pytest.mark.parametrize(
    ("column", "sql_type", "text"),
    [
        (Column("rate"), "TEXT", "12 kg"),
        (Column("rate", format=ColumnFormat(decimal_separator=",")), "TEXT", "4.500"),
        (Column("rate", "time"), "BIGINT", "20240601"),
        (Column("rate", "time"), "TEXT", "23/02/28"),
        (Column("rate", "time"), "TEXT", "2024-06-01 03:05:00+08:00"),
        (Column("rate", "time", time_zone="UTC"), "TEXT", "2024-06-01 03:05:00"),
    ],
)
def test_export_sql_query_names_column_of_value_that_it_cannot_read(database, column, sql_type, text):
    database.load_table({"rate": sql_type}, [[text]])

    # PostgreSQL rejects the column's type while it plans, and gives only its position in the query.
    is_type_error = database.dialect == "postgresql" and column.kind == "time"
    with pytest.raises(Exception, match="extract.* does not exist" if is_type_error else "rate"):
        database.score_table(build_threshold_model(column, 9.5))


@pytest.mark.parametrize("database", ["duckdb", "postgresql"], indirect=True)
@pytest.mark.parametrize(("time_zone", "sql_type"), [(None, "TIMESTAMPTZ"), ("UTC", "TIMESTAMP")])
def test_export_sql_query_fails_if_column_differs_from_training_in_having_zone(database, time_zone, sql_type):
    database.load_column(sql_type, ["2024-06-01 03:05:00"])

    with pytest.raises(Exception, match=r"needs a time with(out)? a time zone"):
        database.score_table(build_threshold_model(Column("v", "time", time_zone=time_zone), 0.0))


def test_export_sql_query_fails_for_number_that_no_level_can_match(database):
    database.load_column("BIGINT", [7])

    with pytest.raises(Exception, match="needs a category"):
        database.score_table(build_level_model(("north", "south")))


@pytest.mark.parametrize("database", ["postgresql", "mysql"], indirect=True)
def test_export_sql_runs_inside_query_with_driver_parameters(database):
    levels = ("10%", "%s", "7.5")
    database.load_column("TEXT", [*levels, "7.50"])
    query = export_sql(build_level_model(levels), database.dialect)

    cursor = database.connection.cursor()
    cursor.execute(f"SELECT * FROM ({query}) AS scores WHERE prediction > %s", [-5])

    assert [row[0] for row in cursor.fetchall()] == [0, 1, 2, 2]


@postgresql_only
def test_export_sql_escapes_percent_sign_in_name_for_postgresql(database):
    database.load_table({"used %": "REAL"}, [[0.2], [0.9]])
    query = export_sql(build_threshold_model(Column("used %"), 0.5), "postgresql")

    assert database.connection.execute(f"{query} LIMIT %s", [5]).fetchall() == [(0,), (1,)]


@mysql_only
def test_export_sql_matches_levels_under_any_sql_mode_and_connection_charset(database):
    levels = ("a\\b", "晴", "it's")
    database.load_column("TEXT", levels)
    database.connection.set_character_set("gbk")
    database.execute("SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES,ONLY_FULL_GROUP_BY'")

    assert database.score_table(build_level_model(levels)).predictions == [0, 1, 2]


def test_export_sql_rejects_columns_that_differ_only_in_case():
    root = NodeSpec(-1, (ConditionSpec(0, [0.0], [0, 1]), ConditionSpec(1, [0.0], [0, 1])))
    leaf = NodeSpec(0, class_weights=(1,))
    model = build_model(Schema.of((Column("a"), Column("A"))), [root, leaf, leaf])

    with pytest.raises(InputError, match="cannot tell the columns 'a' and 'A' apart"):
        export_sql(model, "duckdb")


def test_export_sql_rejects_nul_character():
    with pytest.raises(InputError, match="NUL"):
        export_sql(build_level_model(("a\0", "b")))


def test_export_sql_rejects_output_name_that_postgresql_would_truncate():
    with pytest.raises(InputError, match="63 bytes"):
        export_sql(replace(make_deep_model(3), classes=("a", "b" * 62)), "postgres")


def test_export_sql_rejects_more_columns_than_database_allows():
    model = build_model(Schema.of((Column("a"),)), [NodeSpec(-1, class_weights=(1,) * 2000)], range(2000))

    with pytest.raises(InputError, match="limit of 2,000"):
        export_sql(model)


def test_export_sql_suggests_name_for_unknown_dialect():
    with pytest.raises(InputError, match="Did you mean 'sqlite'"):
        export_sql(make_deep_model(3), "sqlight")


def test_export_sql_rejects_kept_column_named_like_output():
    with pytest.raises(InputError, match="its own column 'prediction'"):
        export_sql(make_deep_model(3), keep="prediction")


@sqlite_only
def test_export_sql_recursive_query_uses_indexes_in_sqlite(database):
    model = make_large_model()
    database.load_records(model, make_random_records(model, 5))

    _, plan_rows = database.run_query(f"EXPLAIN QUERY PLAN {export_sql(model)}")

    indexed_aliases = {detail.split()[1] for *_, detail in plan_rows if detail.startswith("SEARCH")}
    assert indexed_aliases >= {"t", "l", "n"}  # The transitions, the leaves and the terms of the sums.


@sqlite_only
@pytest.mark.parametrize("max_depth", [12, 13])  # The largest CASE query, and the smallest recursive one.
def test_export_sql_of_full_tree_parses_as_subquery_in_sqlite(database, max_depth):
    conditions = (ConditionSpec(0, [0.5], [0, 1]), ConditionSpec(1, [0], [0, 1]))
    nodes = []
    pending = [(-1, 0)]
    while pending:
        parent, depth = pending.pop()
        if depth == max_depth:
            nodes.append(NodeSpec(parent, class_weights=(1,), value=len(nodes)))
        else:
            pending += [(len(nodes), depth + 1)] * 2
            nodes.append(NodeSpec(parent, conditions, missing_branch=1))
    model = build_model(Schema.of((Column("v"), Column("c", "category", ("a", "b")))), nodes)
    records = make_random_records(model, 10)
    database.load_records(model, records)

    _, rows = database.run_query(f"SELECT * FROM ({export_sql(model)})")

    assert [row[0] for row in rows] == model.predict(records).tolist()


@sqlite_only
def test_export_command_adds_rule_numbers_on_request(database, tmp_path):
    model = build_threshold_model(Column("v"), 9.5)
    model_path, query_path = tmp_path / "model.json", tmp_path / "query.sql"
    save(model, model_path)
    database.load_column("BIGINT", [10, 9])

    assert run_command(["export", str(model_path), "--rule", "--out", str(query_path)]) == 0

    assert database.run_query(query_path.read_text()) == (["prediction", "rule"], [(1, 2), (0, 1)])
