"""Plant marker strings where no prediction needs them, and search every saved artefact for the markers."""

import base64
import gzip
import pickle
import re
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glasstree
from glasstree.cli.app import run_command
from glasstree.export.sql.dialects import DIALECTS
from glasstree.model.tree import NO_BRANCH
from glasstree.table.schema import Column, Schema
from tests.random_models import ConditionSpec, NodeSpec, build_model

ROW_COUNT = 600
MARKER_PATTERN = re.compile(rb"secret\w*", re.IGNORECASE)
BASE64_GZIP_PATTERN = re.compile(rb"H4sI[\w+/]+=*")
ESTIMATORS = [
    glasstree.AutoTreeClassifier(),
    glasstree.CARTClassifier(max_depth=2),
    glasstree.C45Classifier(),
    glasstree.TreeSearchCV(glasstree.CARTClassifier(), {"max_depth": [1, 2]}, cv=2),
]


@pytest.fixture(scope="module")
def patients():
    """A table whose target depends only on ``dose`` and ``ward``."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose": rng.integers(0, 100, ROW_COUNT) + 0.5,
            "ward": rng.choice(["north", "south"], ROW_COUNT),
            "email": [f"secretemail{index}@example.org" for index in range(ROW_COUNT)],
            "diagnosis": rng.choice(["secretflu", "secretgout"], ROW_COUNT),
            "doctor": [f"secretdoctor{index}" for index in rng.integers(0, 60, ROW_COUNT)],
            "weight": [f"secretcell{index}" for index in rng.integers(50, 90, ROW_COUNT)],
        }
    )
    # The reader warns about a second spelling, and about a column that mixes numbers and text.
    frame.loc[[3, 4, 5], "doctor"] = ["secretdoctor1", "SecretDoctor1", " secretdoctor1 "]
    frame.loc[::4, "weight"] = frame.weight.str.removeprefix("secretcell")
    frame["outcome"] = np.where((frame.dose > 70) & (frame.ward == "south"), "ill", "well")
    return frame


@pytest.fixture(autouse=True)
def _ignore_warnings():
    """A warning may quote a cell, because only the user who trains the model sees it."""
    with warnings.catch_warnings(action="ignore"):
        yield


def find_markers(artefacts):
    """Return a few of the markers in each artefact that has any, including in a page's compressed data."""
    markers_by_name = {}
    for name, content in artefacts.items():
        data = content.encode() if isinstance(content, str) else content
        data += b"".join(
            gzip.decompress(base64.b64decode(text)) for text in BASE64_GZIP_PATTERN.findall(data)
        )
        if markers := MARKER_PATTERN.findall(data):
            markers_by_name[name] = markers[:3]
    return markers_by_name


def export_model(model, has_single_leaf_routing=True):
    """Return every export of ``model``, by name."""
    exporters = [glasstree.export_python, glasstree.export_html, glasstree.export_graphviz]
    if has_single_leaf_routing:
        exporters += [glasstree.export_onnx, glasstree.export_pmml]
    return {
        **{export.__name__: export(model) for export in exporters},
        **{dialect: glasstree.export_sql(model, dialect) for dialect in DIALECTS},
    }


def save_artefacts(model, frame, directory, has_single_leaf_routing=True):
    """Return the model file, a pickle, the exports and the pages of ``model``, by name."""
    glasstree.save(model, directory / "saved.json")
    return {
        **export_model(model, has_single_leaf_routing),
        "model file": (directory / "saved.json").read_bytes(),
        "pickle": pickle.dumps(model),
        "SVG": glasstree.export_svg(model),
        "explorer with a record": glasstree.export_html(model, record=frame.iloc[0]),
        "evaluation page": glasstree.evaluation_page(model, frame.drop(columns="outcome"), frame.outcome),
    }


def select_columns(patients, estimator):
    """Only the self-tuning tree drops identifiers. Any other would split on the addresses, and need them."""
    drops_identifiers = isinstance(estimator, glasstree.AutoTreeClassifier)
    return patients.drop(columns=["diagnosis"] if drops_identifiers else ["diagnosis", "email"])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_find_markers_sees_needed_level_in_every_artefact(patients, tmp_path):
    frame = patients[["dose", "ward", "outcome"]].replace({"north": "secretnorth", "south": "secretsouth"})
    classifier = glasstree.CARTClassifier().fit(frame[["dose", "ward"]], frame.outcome)

    artefacts = save_artefacts(classifier, frame, tmp_path)

    assert find_markers(artefacts).keys() == artefacts.keys()


@pytest.mark.parametrize("options", ["", "--algorithm cart --max-depth 2 --ignore email"])
def test_fit_command_saves_no_unused_value(patients, tmp_path, options):
    data_path, output_directory = tmp_path / "patients.csv", tmp_path / "output"
    patients.to_csv(data_path, index=False)
    output_directory.mkdir()
    model_path, page_path = output_directory / "model.json", output_directory / "evaluation.html"
    fit_options = ["--target", "outcome", "--ignore", "diagnosis", *options.split()]

    assert run_command(["fit", str(data_path), *fit_options, "--out", str(model_path)]) == 0
    assert run_command(["evaluate", str(model_path), str(data_path), "--out", str(page_path)]) == 0

    artefacts = save_artefacts(glasstree.load(model_path), patients, tmp_path)
    assert find_markers(read_files(output_directory) | artefacts) == {}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_estimator_saves_no_unused_value(patients, tmp_path, estimator):
    frame = select_columns(patients, estimator)
    estimator.fit(frame.drop(columns="outcome"), frame.outcome)

    artefacts = save_artefacts(estimator, frame, tmp_path, not isinstance(estimator, glasstree.C45Classifier))

    assert find_markers(artefacts) == {}


@pytest.mark.parametrize("estimator", [glasstree.AutoTreeClassifier(), glasstree.CARTClassifier(max_depth=2)])
def test_estimator_fitted_on_dask_saves_no_unused_value(patients, tmp_path, estimator):
    frame = select_columns(patients, estimator)
    with dask.config.set(scheduler="synchronous"):
        partitions = dd.from_pandas(frame, npartitions=2)
        estimator.fit(partitions.drop(columns="outcome"), partitions.outcome)

    assert find_markers(save_artefacts(estimator, frame, tmp_path)) == {}


def test_fraud_study_saves_no_unused_value(patients, tmp_path):
    data_path, output_directory = tmp_path / "patients.csv", tmp_path / "study"
    patients.to_csv(data_path, index=False)

    study = glasstree.fraud_study(data_path, "outcome", ignore=["diagnosis"], out=output_directory)

    files = read_files(output_directory)
    assert files.keys() == {"model.json", "report.html", "metrics.json", "scores.csv"}
    assert find_markers(files | export_model(study)) == {}


def test_exports_omit_unused_levels_that_model_still_holds():
    """A version 1 model file lists every level, and a current one keeps common levels for monitoring."""
    cities = ("Oslo", *(f"secretcity{index}" for index in range(40)))
    columns = (Column("city", "category", cities), Column("email", "category", ("secretemail",)))
    condition = ConditionSpec(0, list(range(41)), [0, *[1] * 40, NO_BRANCH])
    leaves = [NodeSpec(0, class_weights=(1, 0)), NodeSpec(0, class_weights=(0, 9))]
    model = build_model(Schema.of(columns), [NodeSpec(-1, (condition,), 1), *leaves], ("ill", "well"))

    assert find_markers(export_model(model)) == {}
