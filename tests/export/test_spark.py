"""Every test that needs Spark. They are in one file so that only one worker starts a session."""

import math

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glasstree import InputError, export_sql
from glasstree.table.schema import Column
from tests.export.databases import start_spark
from tests.export.runners import assert_matches_model
from tests.export.small_models import build_level_model, build_threshold_model, predict_column
from tests.export.untidy_tables import CASES, make_untidy_table, score_in_database
from tests.random_models import make_deep_model, make_large_model, make_random_model, make_random_records


@pytest.fixture(scope="module")
def _session():
    with start_spark() as session:
        yield session


@pytest.fixture
def spark(_session):
    _session.execute("SET TIME ZONE 'UTC'")
    return _session


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (1, {"simple": True, "task": "classification"}),
        (2, {"simple": True, "task": "regression"}),
        (3, {"task": "classification", "decision": "costs"}),
        (4, {"task": "classification", "decision": "threshold"}),
        (5, {"task": "regression"}),
    ],
)
def test_export_sql_matches_model_for_random_trees_in_spark(spark, seed, options):
    model = make_random_model(seed, 40, hostile=seed % 2 == 1, **options)
    records = make_random_records(model, 200)

    output = spark.score_records(model, records, rule=True)

    assert_matches_model(output, model, records)
    if not model.is_regression:
        assert_array_equal(output.probabilities, model.predict_proba(records))


@pytest.mark.parametrize("make_model", [make_deep_model, make_large_model])
def test_export_sql_matches_model_for_deep_and_large_trees_in_spark(spark, make_model):
    model = make_model()
    records = make_random_records(model, 20)

    assert_matches_model(spark.score_records(model, records), model, records)


@pytest.mark.parametrize("case", CASES[:2], ids=lambda case: case.algorithm)
def test_export_sql_agrees_on_real_column_types_in_spark(spark, case, tmp_path):
    table = make_untidy_table(case, tmp_path)

    assert_allclose(score_in_database(spark, table), table.expected, rtol=0, atol=1e-9)


def test_export_sql_keeps_levels_as_binary_text_in_spark(spark):
    levels = ("a", "A", "${env:HOME}", "it's")
    spark.load_column("STRING COLLATE UTF8_LCASE", [*levels, "b"])

    assert spark.score_table(build_level_model(levels)).predictions == [0, 1, 2, 3, -1]


def test_export_sql_matches_model_for_nan_and_infinity_in_spark(spark):
    values = [math.nan, math.inf, -math.inf, 0.0, 5e-324, -0.001, 21_600.0]
    spark.load_column("DOUBLE PRECISION", values)
    for model in (
        build_threshold_model(Column("v"), 0.0),
        build_threshold_model(Column("v"), 5.5, missing_branch=1, is_hour_of_day=True),
    ):
        assert spark.score_table(model).predictions == predict_column(model, values)


def test_export_sql_query_names_column_of_ambiguous_date_in_spark(spark):
    spark.load_column("TEXT", ["2024"])

    with pytest.raises(Exception, match=r"needs a time.*`v` holds 2024"):
        spark.score_table(build_threshold_model(Column("v", "time"), 0.0))


def test_export_sql_rejects_name_that_spark_would_substitute():
    with pytest.raises(InputError, match="substitute a variable"):
        export_sql(build_threshold_model(Column("${env:HOME}"), 0.0), "spark")
