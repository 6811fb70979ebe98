"""Run each kind of export in the runtime that it targets."""

import json
import pickle
import subprocess
import sys
from datetime import datetime
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.testing import assert_allclose

from glasstree import export_onnx, export_python
from tests.random_models import EPOCH

PYTHON_RUNNER_SOURCE = """
import pickle, sys
outputs = []
for source, records in pickle.load(sys.stdin.buffer):
    exec(source, namespace := {})
    probabilities = [namespace["predict_proba"](record) for record in records if namespace["CLASSES"]]
    outputs.append(([namespace["predict"](record) for record in records], probabilities))
pickle.dump(outputs, sys.stdout.buffer)
"""


class ExportOutput(NamedTuple):
    predictions: list
    probabilities: object = None  # [rows, classes]. Ignored in regression.
    rule_numbers: list | None = None


def assert_matches_model(output, model, records):
    if output.rule_numbers is not None:
        assert output.rule_numbers == model.tree.is_leaf.cumsum()[model.apply(records)].tolist()
    if model.is_regression:
        assert_allclose(output.predictions, model.predict(records), rtol=1e-12, atol=1e-9)
    else:
        assert list(output.predictions) == model.predict(records).tolist()
        assert_allclose(output.probabilities, model.predict_proba(records), rtol=0, atol=1e-9)


def convert_times_to_seconds(record):
    return {
        name: (value - EPOCH).total_seconds() if isinstance(value, datetime) else value
        for name, value in record.items()
    }


def run_python(cases):
    """Return the output for each (model, records), from one new interpreter without installed packages."""
    jobs = pickle.dumps([(export_python(model), records) for model, records in cases])
    command = [sys.executable, "-I", "-S", "-c", PYTHON_RUNNER_SOURCE]
    process = subprocess.run(command, input=jobs, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    return [ExportOutput(*output) for output in pickle.loads(process.stdout)]


def create_onnx_session(model):
    serialized_model = export_onnx(model)
    onnx.checker.check_model(serialized_model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(serialized_model, options)


def run_onnx(model, records):
    session = create_onnx_session(model)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(model.classes)
    records = list(map(convert_times_to_seconds, records))
    inputs = {}
    for graph_input in session.get_inputs():
        values = [record[graph_input.name] for record in records]
        if graph_input.type == "tensor(string)":
            inputs[graph_input.name] = np.array(
                ["" if value is None else str(value) for value in values], object
            )
        else:
            inputs[graph_input.name] = np.array(values, float)
    predictions, *probabilities = session.run(None, inputs)
    return ExportOutput(predictions.tolist(), *probabilities)
