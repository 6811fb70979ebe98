"""The stored keys of a study's settings, and the flags of its reproduce command."""

from dataclasses import fields

import pytest
from typer.main import get_command

from glasstree import InputError
from glasstree.cli.app import build_app
from glasstree.fraud.settings import EXTERNAL_NAMES, StudySettings
from glasstree.fraud.source_file import SourceFile, build_reproduce_command
from glasstree.table.files import ReadOptions
from tests.fraud.studies import run_fraud_study

SETTINGS = StudySettings(
    target="fraud", positive=True, ignore=["a", "b c"], test_share=0.2, grid={"missing": ["learned"]}
)


@pytest.fixture(scope="module")
def model():
    return run_fraud_study().model


def test_external_names_cover_every_setting():
    assert list(EXTERNAL_NAMES) == [field.name for field in fields(StudySettings)]


def test_external_flags_are_options_of_fraud_command():
    command = get_command(build_app(["fraud"])).commands["fraud"]
    command_flags = {flag for parameter in command.params for flag in parameter.opts}

    assert {names.flag for names in EXTERNAL_NAMES.values()} <= command_flags


def test_from_model_restores_stored_settings(model):
    assert StudySettings.from_model(model.replace_metadata(study_settings=SETTINGS.to_dict())) == SETTINGS


@pytest.mark.parametrize(
    ("stored_settings", "message"),
    [
        (None, "not made by a study"),
        ({}, "settings are invalid.*target"),
        ({"target": "fraud", "seed": "0"}, "settings are invalid.*seed"),
    ],
)
def test_from_model_raises_when_metadata_is_invalid(model, stored_settings, message):
    with pytest.raises(InputError, match=message):
        StudySettings.from_model(model.replace_metadata(study_settings=stored_settings))


def test_build_reproduce_command_lists_non_default_flags():
    source = SourceFile("-cards.csv", ReadOptions(header_row=2, missing=["?", "x"], match_case=True), ())

    command = build_reproduce_command(SETTINGS, source, compare=False, compare_rebalancing=True)

    assert command == (
        "glasstree fraud ./-cards.csv --target fraud --positive True --ignore a --ignore 'b c' "
        """--test-share 0.2 --grid 'gaps=["learned"]' --no-compare --compare-rebalancing """
        "--header-row 2 --missing '?' --missing x --match-case --out study"
    )


def test_build_reproduce_command_returns_python_call_without_source_file():
    call = build_reproduce_command(SETTINGS, None, compare=False, compare_rebalancing=True)

    assert call == (
        "glasstree.fraud_study(data, target='fraud', positive=True, ignore=('a', 'b c'), test_share=0.2, "
        "grid={'missing': ['learned']}, compare=False, compare_rebalancing=True, out='study')"
    )
