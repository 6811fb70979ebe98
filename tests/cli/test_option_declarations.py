"""An option is declared in a dataclass, an estimator's constructor and a command. The copies must agree."""

import re
from dataclasses import MISSING, fields
from importlib import import_module
from inspect import signature
from types import NoneType, UnionType
from typing import Literal, TypeAliasType, get_args, get_origin, get_type_hints

import pytest
from typer.models import ArgumentInfo

from glasstree import (
    AutoTreeClassifier,
    AutoTreeRegressor,
    C45Classifier,
    CARTClassifier,
    CARTRegressor,
    ID3Classifier,
)
from glasstree.cli import fit
from glasstree.cli.app import COMMANDS
from glasstree.cli.common_options import ReaderOptions
from glasstree.cli.fraud import StudyOptions
from glasstree.cli.option_groups import expand_option_groups, get_group_flags
from glasstree.cli.training_options import (
    Algorithm,
    ColumnOptions,
    LearnerOptions,
    ThresholdOptions,
    TuningOptions,
    parse_option_value,
)
from glasstree.fraud.settings import REBALANCING_METHODS, StudySettings
from glasstree.learn.binning import DEFAULT_BIN_COUNT
from glasstree.learn.cart import CartLearner
from glasstree.learn.id3_c45 import C45Learner, ID3Learner
from glasstree.table.files import ReadOptions
from glasstree.table.target import Task
from glasstree.training.config import ALGORITHMS, DEFAULT_FOLD_COUNT
from glasstree.training.options import TrainingOptions
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.pruning_curve import SELECTION_RULES

ESTIMATOR_ONLY_PARAMETERS = {"categorical_features", "ordered_features", "n_jobs"}
AUTO_ESTIMATOR_ONLY_PARAMETERS = {"cv", "random_state", "keep_identifiers", "positive"}
# Estimator -> its learner, and the learner's fields that do not apply to that estimator.
LEARNER_BY_ESTIMATOR = {
    CARTClassifier: (CartLearner, {"rounds_thresholds"}),
    CARTRegressor: (CartLearner, {"class_weight", "priors", "costs", "rounds_thresholds"}),
    C45Classifier: (C45Learner, set()),
    ID3Classifier: (ID3Learner, {"soft_margin"}),
    AutoTreeClassifier: (AutoTuner, {"level_penalty", "size_scoring"}),
    AutoTreeRegressor: (AutoTuner, {"level_penalty", "size_scoring", "class_weight"}),
}
# A learner's default for these may be None, which selects a default by task. An estimator knows its task.
TASK_DEPENDENT_PARAMETERS = {"criterion", "scoring", "rule", "min_samples_leaf"}


def get_field_defaults(dataclass_type):
    return {field.name: field.default for field in fields(dataclass_type)}


def list_choices(annotation):
    """Return the values of a ``Literal``, through aliases and unions. Other types have none."""
    if isinstance(annotation, TypeAliasType):
        return list_choices(annotation.__value__)
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    if isinstance(annotation, UnionType):
        return [choice for member in get_args(annotation) for choice in list_choices(member)]
    return [None] if annotation is NoneType else []


def parse_help_defaults(group_type):
    """Return, by key, the value after "Default:" in the help of each option of a group that has one."""
    defaults = {}
    for key, annotation in get_type_hints(group_type, include_extras=True).items():
        if match := re.search(r"Default: ([\w.-]+)[.,](?: |$)", annotation.__metadata__[0].help):
            defaults[key] = True if match[1] == "on" else parse_option_value(match[1])
    return defaults


@pytest.mark.parametrize("estimator_type", LEARNER_BY_ESTIMATOR)
def test_estimator_parameters_match_learner_fields_and_defaults(estimator_type):
    learner_type, inapplicable_names = LEARNER_BY_ESTIMATOR[estimator_type]
    learner_defaults = get_field_defaults(learner_type)
    estimator_defaults = estimator_type().get_params()
    estimator_only_names = ESTIMATOR_ONLY_PARAMETERS
    if learner_type is AutoTuner:
        estimator_only_names = estimator_only_names | AUTO_ESTIMATOR_ONLY_PARAMETERS

    shared_names = learner_defaults.keys() - inapplicable_names
    assert estimator_defaults.keys() - estimator_only_names == shared_names
    for name in shared_names:
        if not (name in TASK_DEPENDENT_PARAMETERS and learner_defaults[name] is None):
            assert estimator_defaults[name] == learner_defaults[name], name


@pytest.mark.parametrize("estimator_type", LEARNER_BY_ESTIMATOR)
def test_estimator_constructor_stores_each_parameter_under_its_name(estimator_type):
    values = {name: object() for name in signature(estimator_type).parameters}

    assert vars(estimator_type(**values)) == values


@pytest.mark.parametrize("estimator_type", LEARNER_BY_ESTIMATOR)
def test_estimator_literal_choices_are_valid_and_match_flag_choices(estimator_type):
    learner_type, _ = LEARNER_BY_ESTIMATOR[estimator_type]
    flag_annotations = get_type_hints(LearnerOptions)

    for name, parameter in signature(estimator_type).parameters.items():
        if name not in get_field_defaults(learner_type):
            continue
        choices = list_choices(parameter.annotation)
        for choice in filter(None, choices):
            learner_type(**{name: choice})  # Raises InputError for an invalid choice.
        if flag_choices := list_choices(flag_annotations.get("gaps" if name == "missing" else name)):
            assert [parse_option_value(choice) for choice in flag_choices] == choices, name


def test_option_group_keys_match_dataclass_fields():
    learner_names = {
        name
        for learner_type in (CartLearner, C45Learner, ID3Learner)
        for name in get_field_defaults(learner_type)
    }

    # "splitter" has only one value, and --missing is the reader's flag.
    assert get_group_flags(LearnerOptions).keys() == learner_names - {
        "splitter",
        "missing",
        "rounds_thresholds",
    } | {"gaps", "growth", "threshold_step"}
    assert get_group_flags(ReaderOptions).keys() == get_field_defaults(ReadOptions).keys()
    # The fraud command takes --categories from ReaderOptions.
    assert get_group_flags(StudyOptions).keys() == get_field_defaults(StudySettings).keys() - {"categories"}


@pytest.mark.parametrize(
    "group_type",
    [LearnerOptions, TuningOptions, ThresholdOptions, ColumnOptions, ReaderOptions, StudyOptions],
)
def test_option_group_flags_are_hyphenated_python_names(group_type):
    """The documentation states this rule, and messages that name a flag rely on it."""
    flags = get_group_flags(group_type)
    expected_flags = {key: "--" + key.replace("_", "-") for key in flags}

    assert flags == expected_flags


@pytest.mark.parametrize(
    ("group_type", "defaults"),
    [
        (
            LearnerOptions,
            get_field_defaults(CartLearner)
            | get_field_defaults(C45Learner)
            | {"max_bins": DEFAULT_BIN_COUNT},
        ),
        (TuningOptions, {"rule": AutoTreeClassifier().rule, "folds": DEFAULT_FOLD_COUNT}),
        (ReaderOptions, get_field_defaults(ReadOptions)),
        (StudyOptions, get_field_defaults(StudySettings)),
    ],
)
def test_option_group_help_states_actual_defaults(group_type, defaults):
    help_defaults = parse_help_defaults(group_type)

    assert help_defaults
    assert help_defaults == {key: defaults.get(key, MISSING) for key in help_defaults}


def test_train_model_options_are_the_flags_of_fit():
    parameters = signature(expand_option_groups(fit.run_fit_command)).parameters.values()
    flags = {
        parameter.annotation.__metadata__[0].default
        for parameter in parameters
        if parameter.name != "data_path"
    }

    option_names = {flag.partition("/")[0].removeprefix("--").replace("-", "_") for flag in flags}
    # Both --ordered and --unordered set ordered_features.
    assert option_names - {"ordered", "unordered"} == TrainingOptions.__optional_keys__ - {
        "ordered_features"
    } | {"target"}


def test_flag_choices_match_library_choices():
    reader_annotations = get_type_hints(ReaderOptions)
    read_options_annotations = get_type_hints(ReadOptions)

    assert set(list_choices(Algorithm)) == ALGORITHMS.keys()
    assert list_choices(fit.Task) == list_choices(Task)
    assert list_choices(get_type_hints(TuningOptions)["rule"]) == list(SELECTION_RULES)
    assert list_choices(signature(AutoTreeClassifier).parameters["rule"].annotation) == list(SELECTION_RULES)
    assert list_choices(get_type_hints(StudyOptions)["rebalance"]) == list(REBALANCING_METHODS)
    for name in ("decimal", "date_order"):
        assert [*list_choices(reader_annotations[name]), None] == list_choices(read_options_annotations[name])


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_declares_each_flag_and_argument_name_explicitly(command_name):
    """Otherwise Typer derives the name from the Python parameter, and a rename changes the command line."""
    module_name, function_name = COMMANDS[command_name]
    command = expand_option_groups(getattr(import_module(module_name), function_name))

    for name, parameter in signature(command).parameters.items():
        [declaration] = parameter.annotation.__metadata__
        if isinstance(declaration, ArgumentInfo):
            assert declaration.metavar, name
        else:
            assert str(declaration.default).startswith("--"), name
