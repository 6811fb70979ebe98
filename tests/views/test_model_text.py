"""The text form of a model."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from glasstree import InputError, export_text, load
from tests.random_models import make_deep_model, make_varied_models

VERSION_1_MODEL = load(Path(__file__).parents[1] / "model" / "version1.json")


def test_export_text_describes_every_routing_and_decision_rule():
    assert export_text(VERSION_1_MODEL).splitlines() == [
        "outcome: ok (78%, 100 rows)",
        "|   (blends within 10 of the threshold. if amount is missing: "
        "branch 1 if region = north, branch 2 if region = east; else branch 1)",
        "|-- amount <= 100",
        "|   |-- region in {north, south}: ok (100%, 40 rows)",
        "|   `-- region = east: fraud (50%, 10 rows)",
        "`-- amount > 100",
        "    |-- hour of when <= 5.5: fraud (90%, 10 rows)",
        "    `-- hour of when > 5.5 or missing: ok (80%, 40 rows)",
        "A category that a split does not list counts as missing. "
        "Where no branch takes it, a missing value follows all, by their rows.",
        "A value within the soft width of a threshold follows both branches; "
        "the nearer side has more weight.",
        "fraud is predicted from probability 0.3.",
    ]


def test_export_text_applies_feature_names_class_names_and_max_depth():
    text = export_text(
        VERSION_1_MODEL, feature_names=["sum", "area", "time"], class_names={"ok": "fine"}, max_depth=1
    )

    assert "|-- sum <= 100: fine (90%, 50 rows) [2 leaves collapsed]" in text


def test_export_text_raises_when_feature_names_repeat():
    with pytest.raises(InputError, match="3 distinct names"):
        export_text(VERSION_1_MODEL, feature_names=["a", "a", "b"])


@pytest.mark.parametrize("model", [*make_varied_models(14), make_deep_model()])
def test_export_text_prints_one_printable_line_per_node(model):
    lines = export_text(replace(model, decision=None)).splitlines()

    assert sum(bool(re.match(r"[| ]*[|`]-- ", line)) for line in lines) == model.tree.node_count - 1
    assert all(line.isprintable() for line in lines)
