"""The same untidy rows get the same probabilities through every interface. test_spark.py adds Spark."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from litestar.testing import TestClient
from numpy.testing import assert_allclose

import glasstree
from glasstree.cli.app import run_command
from glasstree.model.levels import drop_unused_levels
from glasstree.service.store.database import Store
from glasstree.service.store.model_registry import register_model
from glasstree.service.web.app import create_app
from tests.export.runners import run_onnx, run_python
from tests.export.untidy_tables import CASES, build_pandas_frame, make_untidy_table, score_in_database
from tests.service.helpers import FULL_ACCESS_HEADERS, TOKENS, assert_ok
from tests.views.explorer_driver import enter_record, open_explorer


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Each table by its case. Its model has been saved and loaded, so the file must keep the contract."""
    directory = tmp_path_factory.mktemp("untidy")
    table_by_case = {}
    for case in CASES:
        table = make_untidy_table(case, directory)
        glasstree.save(table.model, table.path.with_suffix(".json"))
        table_by_case[case] = table._replace(model=glasstree.load(table.path.with_suffix(".json")))
    return table_by_case


def parametrize_cases(predicate=lambda case: True):
    return pytest.mark.parametrize(
        "case", list(filter(predicate, CASES)), ids=lambda case: f"seed{case.seed}"
    )


def list_forms(case):
    """A model that was trained on typed values knows no convention for ambiguous text."""
    return ["value", "text"] if case.source == "file" else ["value"]


def assert_probabilities(probabilities, table):
    assert_allclose(probabilities, table.expected, rtol=0, atol=1e-9)


def convert_to_json(value):
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, date) else value


@parametrize_cases(lambda case: case.source == "file")
def test_predict_command_reads_untidy_file_as_training_did(tables, case, tmp_path):
    table, output_path = tables[case], tmp_path / "predictions.csv"
    arguments = [table.path.with_suffix(".json"), table.path, "--out", output_path]

    assert run_command(["predict", *map(str, arguments)]) == 0

    assert_probabilities(pd.read_csv(output_path)[["p_bad", "p_good"]], table)


@parametrize_cases()
def test_predict_proba_agrees_for_pandas_and_polars(tables, case):
    table = tables[case]
    frames = [build_pandas_frame(table.list_records("value"), case.has_zone)]
    if "text" in list_forms(case):
        frames.append(pd.DataFrame(table.list_records("text")))

    for frame in frames:
        assert_probabilities(table.model.predict_proba(frame), table)
        assert_probabilities(table.model.predict_proba(pl.from_pandas(frame)), table)


@parametrize_cases()
def test_predict_one_and_python_export_agree(tables, case):
    table = tables[case]
    labels = table.model.labels[table.model.select_classes(table.expected)].tolist()
    jobs = [(table.model, table.list_records(form)) for form in list_forms(case)]

    for output, (model, records) in zip(run_python(jobs), jobs, strict=True):
        assert list(map(model.predict_one, records)) == labels
        assert output.predictions == labels
        assert_probabilities(output.probabilities, table)


@parametrize_cases()
def test_service_agrees(tables, case, tmp_path):
    table = tables[case]
    with Store(str(tmp_path / "store.db"), create=True) as store:
        register_model(
            store, glasstree.set_threshold(table.model, 0.5, positive="bad"), "untidy.json", "test"
        )
        with TestClient(create_app(store, TOKENS, background=False)) as client:
            for form in list_forms(case):
                transactions = [
                    {
                        "id": f"{form}{index}",
                        "features": {name: convert_to_json(record[name]) for name in record},
                    }
                    for index, record in enumerate(table.list_records(form))
                ]
                response = client.post(
                    "/v1/score/batch", json={"transactions": transactions}, headers=FULL_ACCESS_HEADERS
                )

                scores = np.array([decision["score"] for decision in assert_ok(response)["decisions"]])
                assert_probabilities(np.column_stack([scores, 1 - scores]), table)


@parametrize_cases()
def test_explorer_agrees(tables, case, page):
    table = tables[case]
    model = drop_unused_levels(table.model)
    open_explorer(page, glasstree.export_html(model))
    for row, expected in list(zip(table.rows, table.expected, strict=True))[:40]:
        # The form has a list for a category, and takes a date in ISO 8601.
        record = {name: getattr(cell, list_forms(case)[-1]) for name, cell in row.items()}
        record["opened"] = row["opened"].value
        for column in model.schema.inputs:
            if column.is_categorical and row[column.name].meaning is not None:
                record[column.name] = column.levels[column.get_level_code(row[column.name].meaning)]

        assert enter_record(page, model, record)["values"] == pytest.approx(expected, abs=1e-9)


@parametrize_cases()
def test_export_sql_agrees_on_real_column_types(tables, case, database):
    assert_probabilities(score_in_database(database, tables[case]), tables[case])


@parametrize_cases(lambda case: case.algorithm == "cart")
def test_export_onnx_and_export_pmml_agree(tables, case, run_pmml):
    table = tables[case]
    records = [
        {
            name: cell.meaning if name in ("opened", "seen", "wait") else cell.value
            for name, cell in row.items()
        }
        for row in table.rows
    ]
    if case.source == "frame":  # These formats take doubles, so a caller widens the float32 values.
        records = [
            record | {"rate": record["rate"] and float(np.float32(record["rate"]))} for record in records
        ]

    assert_probabilities(run_onnx(table.model, records).probabilities, table)
    assert_probabilities(run_pmml(table.model, records).probabilities, table)
