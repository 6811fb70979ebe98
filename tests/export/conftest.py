import json

import pytest

from glasstree import export_pmml
from tests.export import databases
from tests.export.runners import ExportOutput, convert_times_to_seconds
from tests.requirements import require_module, require_program


@pytest.fixture(scope="session")
def mariadb_socket_path():
    with databases.start_mariadb() as socket_path:
        yield socket_path


@pytest.fixture(params=["sqlite", "duckdb", "postgresql", "mysql"])
def database(request):
    """Each database but Spark, whose queries are too slow for every test. See test_spark.py."""
    match request.param:
        case "sqlite":
            database = databases.connect_sqlite()
        case "duckdb":
            database = databases.connect_duckdb()
        case "postgresql":
            database = databases.connect_postgresql(request.getfixturevalue("postgres_url"))
        case "mysql":
            database = databases.connect_mysql(request.getfixturevalue("mariadb_socket_path"))
    yield database
    database.connection.close()


@pytest.fixture(scope="session")
def run_pmml():
    """A function like ``run_onnx`` that scores with pypmml. All tests share its Java process."""
    require_program("java")
    pypmml = require_module("pypmml")

    def score_records(model, records):
        scorer = pypmml.Model.fromString(export_pmml(model))
        output_names = list(scorer.outputNames)
        expected_names = ["prediction", *(f"p_{label}" for label in model.classes)]
        assert [name.rstrip("_") for name in output_names] == expected_names
        prediction_name, *probability_names = output_names
        rows = json.loads(scorer.predict(json.dumps(list(map(convert_times_to_seconds, records)))))
        return ExportOutput(
            predictions=[row[prediction_name] for row in rows],
            probabilities=[[row[name] for name in probability_names] for row in rows],
        )

    yield score_records
    pypmml.Model.close()
