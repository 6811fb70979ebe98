"""Saving and loading model files, including invalid ones."""

import copy
import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glasstree import InputError, export_text, load, save
from glasstree.model import serialization
from glasstree.model.decision import ThresholdRule
from glasstree.model.metadata import ModelMetadata
from glasstree.model.serialization import deserialize_model, serialize_model
from tests.random_models import (
    make_deep_model,
    make_large_model,
    make_random_model,
    make_random_records,
    make_varied_models,
)

VERSION_1_PATH = Path(__file__).with_name("version1.json")
FUZZ_VALUES = [
    -2, -1, 0, 1, 2, 3, 0.5, 2**31 - 1, 2**70, 1e308, -1e308, "", "time", None, True, [], [0], [[]], {},
]  # fmt: skip


def encode_with_replacement(document, key_path, value):
    """Return ``document`` as JSON bytes, with ``value`` at ``key_path``."""
    document = container = copy.deepcopy(document)
    for key in key_path[:-1]:
        container = container[key]
    container[key_path[-1]] = value
    return json.dumps(document).encode()


def iterate_key_paths(container, prefix=()):
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield (*prefix, key)
        if isinstance(value, dict | list):
            yield from iterate_key_paths(value, (*prefix, key))


@pytest.mark.parametrize("model", [*make_varied_models(20), make_deep_model(), make_large_model()])
def test_load_returns_exactly_the_saved_model(model, tmp_path):
    model = replace(model, metadata=ModelMetadata(learner={"depth": None}, extra={"名": [1.5]}))
    records = make_random_records(model, 30)

    save(model, tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")

    assert serialize_model(loaded) == serialize_model(model)
    assert (loaded.schema, loaded.decision, loaded.metadata) == (model.schema, model.decision, model.metadata)
    assert repr(loaded.classes) == repr(model.classes)
    assert_array_equal(
        loaded.predict_values(loaded.encode_table(records)), model.predict_values(model.encode_table(records))
    )


@pytest.mark.parametrize(
    ("amount", "region", "timestamp", "fraud_probability"),
    [
        (50, "north", None, 0.0),
        (50, "east", None, 0.5),
        (50, "unseen", None, 0.1),  # Routed fractionally, in the ratio 40 to 10.
        (500, None, "2024-05-01T05:59", 0.9),
        (500, None, "2024-05-01T06:00", 0.2),
        (500, None, None, 0.2),
        (105, "north", "2024-05-01T03:00", 0.675),  # The soft threshold sends 3/4 to the second branch.
        (None, "east", "2024-05-01T03:00", 0.9),  # Routed by the surrogate split.
        (None, None, None, 0.1),
    ],
)
def test_load_reads_version_1_file(amount, region, timestamp, fraud_probability):
    record = {"amount": amount, "region": region, "when": timestamp}

    model = load(VERSION_1_PATH)

    assert_allclose(model.predict_proba([record]), [[fraud_probability, 1 - fraud_probability]], atol=1e-15)
    assert model.predict_one(record) == ("fraud" if fraud_probability >= 0.3 else "ok")


@pytest.mark.parametrize(
    ("key_path", "value", "expected_message"),
    [
        (["version"], 3, "newer than this glasstree"),
        (["version"], 0, "no format version 0"),
        (["format"], "other", "not a glasstree model"),
        (["extra"], 1, "unknown field `extra`"),
        (["nodes", "parent", 1], 2, "cycle"),
        (["nodes", "parent", 1], 1, "cycle"),
        (["nodes", "parent", 0], 0, "not a root"),
        (["nodes", "parent", 6], 1, "preorder"),
        (["nodes", "weight"], [1], "differ in length"),
        (["nodes", "weight", 2], 41, "node 1 has a weight that is not the sum"),
        (["nodes", "value", 3], [0.5, 0.6], "node 3 has probabilities"),
        (["nodes", "gap_branch", 4], 2, "node 4 has a missing-value branch that is out of range"),
        (["tests", 0, "feature"], 3, "feature index that is out of range"),
        (["tests", 0, "branches"], [0, 2], "branch index that is out of range"),
        (["tests", 2, "points"], [0, 1, 7], "level index that is out of range"),
        (["tests", 2, "points"], [1, 0, 2], "out of order"),
        (["tests"], [], "condition without children"),
        (["features", 0, "source"], 9, "input index that is out of range"),
        (["classes"], ["ok", "ok"], "repeated"),
        (["decision", "positive"], "maybe", "positive class is not one of the classes"),
    ],
)
def test_deserialize_model_raises_with_cause_for_invalid_field(key_path, value, expected_message):
    data = encode_with_replacement(json.loads(VERSION_1_PATH.read_bytes()), key_path, value)

    with pytest.raises(InputError, match=expected_message):
        deserialize_model(data)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"[]", id="array"),
        pytest.param(b"\x80\x04K\x01.", id="pickle"),
        pytest.param(VERSION_1_PATH.read_bytes()[:-40], id="truncated"),
        pytest.param(b'{"a":' + b"[" * 200_000, id="deeply nested"),
    ],
)
def test_deserialize_model_raises_when_data_is_not_a_model(data):
    with pytest.raises(InputError, match="damaged or is not"):
        deserialize_model(data)


@pytest.mark.parametrize(
    "notes", [{"study": "Q3 pilot"}, {"distributions": [1]}, {"recipe": 7, "leaks": None}, {"owner": "risk"}]
)
def test_deserialize_model_moves_unrecognized_version_1_notes_to_extra(notes):
    data = encode_with_replacement(json.loads(VERSION_1_PATH.read_bytes()), ["notes"], notes)

    model = deserialize_model(serialize_model(deserialize_model(data)))

    assert model.metadata == ModelMetadata(extra=notes)


def test_deserialize_model_accepts_byte_order_mark():
    assert deserialize_model(b"\xef\xbb\xbf" + VERSION_1_PATH.read_bytes()).classes == ("fraud", "ok")


def test_load_raises_when_path_is_missing_or_a_directory(tmp_path):
    for path in (tmp_path / "absent.json", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            load(path)


def test_load_raises_when_file_exceeds_max_file_bytes(monkeypatch):
    monkeypatch.setattr(serialization, "MAX_FILE_BYTES", 100)

    with pytest.raises(InputError, match="exceeds the limit of 100 bytes"):
        load(VERSION_1_PATH)


def test_save_raises_when_directory_is_missing(tmp_path):
    with pytest.raises(InputError, match="Cannot write"):
        save(load(VERSION_1_PATH), tmp_path / "absent" / "model.json")


def test_serialize_model_converts_numpy_metadata_to_builtin_types():
    model = load(VERSION_1_PATH).replace_metadata(extra={"depth": np.int64(3), "edges": np.array([0.5, 1.5])})

    assert deserialize_model(serialize_model(model)).metadata.extra == {"depth": 3, "edges": [0.5, 1.5]}


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"decision": ThresholdRule("fraud", np.inf)},
        {"metadata": ModelMetadata(extra={"a": object()})},
        {"target": "\ud800"},
    ],
)
def test_save_raises_and_keeps_existing_file_when_model_is_not_serializable(invalid_fields, tmp_path):
    path = tmp_path / "model.json"
    path.write_bytes(VERSION_1_PATH.read_bytes())

    with pytest.raises(InputError, match="cannot be saved"):
        save(replace(load(VERSION_1_PATH), **invalid_fields), path)

    assert path.read_bytes() == VERSION_1_PATH.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("seed", range(8))
def test_deserialize_model_raises_or_returns_usable_model_for_fuzzed_file(seed):
    rng = random.Random(seed)
    document = json.loads(serialize_model(make_random_model(seed, 5)))
    key_paths = list(iterate_key_paths(document))
    rejected_count = 0
    for _ in range(600):
        data = encode_with_replacement(document, rng.choice(key_paths), rng.choice(FUZZ_VALUES))
        try:
            model = deserialize_model(data)
        except InputError:
            rejected_count += 1
            continue
        X = np.random.default_rng(seed).choice([-30, 0, 1, 3, 7, 30, np.nan], (20, len(model.schema.inputs)))
        X = X.astype(object)
        for index, column in enumerate(model.schema.inputs):
            if column.levels:
                X[::2, index], X[1::2, index] = column.levels[-1], "unseen"
        assert np.isfinite(model.predict_values(model.encode_table(X))).all()
        assert len(model.predict(X)) == 20
        assert export_text(model)
    assert 300 < rejected_count < 600
