"""Describe the public interface of the glasstree on ``sys.path``, for both the generator and the tests."""

import inspect
import json
import re
import warnings
from annotationlib import Format
from importlib import import_module
from pathlib import Path

import glasstree
from glasstree.table.files import read_file
from tests.commands import run_command
from tests.tables import BUNDLED_DIRECTORY


def list_commands():
    """Return the command names that ``glasstree --help`` lists."""
    command_section = run_command("--help").stdout.partition("\nCommands:\n")[2]
    return re.findall(r"^  ([a-z][\w-]*)", command_section, re.MULTILINE)


def describe_flags(*command):
    """Map each flag in the command's ``--help`` to whether it takes a value, and to its listed choices."""
    flags = {}
    # An option's line starts with its flags and its metavar; two spaces separate those from the description.
    for usage in re.findall(r"^  (-\S+(?: \S+)*)", run_command(*command, "--help").stdout, re.MULTILINE):
        tokens = usage.replace(", ", " ").split()
        metavar = " ".join(token for token in tokens if not token.startswith("-") and token != "/")
        choices = metavar.strip("[]<>{}").split("|") if "|" in metavar else []
        for flag in (token for token in tokens if token.startswith("--")):
            flags[flag] = {"takes_value": bool(metavar), "choices": choices}
    return flags


def import_name(qualified_name):
    """Return the object with a dotted name such as ``glasstree.table.schema.Column``."""
    module_name, _, name = qualified_name.rpartition(".")
    return getattr(import_module(module_name), name)


def describe_parameters(function):
    """Map each named parameter of ``function`` to its position (None if keyword-only) and its default.

    The ``default`` key is absent for a required parameter. It holds a ``repr``.
    """
    parameters = {}
    # Annotations may name types that are imported only for type checking, so they are not evaluated.
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    for index, parameter in enumerate(signature.parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        description = {"position": None if parameter.kind is parameter.KEYWORD_ONLY else index}
        if parameter.default is not parameter.empty:
            description["default"] = repr(parameter.default)
        parameters[parameter.name] = description
    return parameters


def describe_attribute(instance, name):
    """Return the parameters of the method ``name``, or an empty dict for any other kind of attribute."""
    attribute = getattr(instance, name)
    return describe_parameters(attribute) if inspect.isroutine(attribute) else {}


def build_documented_objects():
    """Return, by name, one instance of every type whose attributes the documentation shows."""
    path = BUNDLED_DIRECTORY / "data/credit_g.csv"
    table = glasstree.read_table(path)
    X = table.select("checking_status", "duration", "age")
    y = table["class"]
    amounts = table["credit_amount"]
    classifier = glasstree.CARTClassifier(max_depth=3).fit(X, y)
    regressor = glasstree.CARTRegressor(max_depth=2).fit(X, amounts)
    auto_classifier = glasstree.AutoTreeClassifier().fit(X, y)
    rules = glasstree.extract_rules(classifier, X, y)
    explanation = glasstree.explain(classifier, X.row(1, named=True))
    with warnings.catch_warnings(action="ignore"):
        study = glasstree.fraud_study(
            glasstree.synthetic_transactions(3000), "fraud", time="time", amount="amount", compare=False
        )
    return {
        "ID3Classifier": glasstree.ID3Classifier(max_depth=2).fit(X, y),
        "C45Classifier": glasstree.C45Classifier().fit(X, y),
        "CARTClassifier": classifier,
        "CARTClassifier.tree_": classifier.tree_,
        "CARTRegressor": regressor,
        "AutoTreeClassifier": auto_classifier,
        "AutoTreeClassifier.size_": auto_classifier.size_,
        "AutoTreeRegressor": glasstree.AutoTreeRegressor().fit(X, amounts),
        "TreeSearchCV": glasstree.TreeSearchCV(classifier, {"max_depth": [1, 2]}, cv=2).fit(X, y),
        "Model": classifier.model_,
        "Schema": classifier.model_.schema,
        "Explainer": glasstree.Explainer(classifier),
        "explain": explanation,
        "explain.change": explanation.change,
        "explain.contributions[0]": explanation.contributions[0],
        "extract_rules": rules,
        "extract_rules[0]": rules[0],
        "extract_rules[0].held_out": rules[0].held_out,
        "permutation_importance": glasstree.permutation_importance(classifier, X, y, n_repeats=2),
        "read_file": read_file(path),
        "fraud_study": study,
        "fraud_study.test": study.test,
        "fraud_study.test.chosen": study.test.chosen,
        "fraud_study.test.quality": study.test.quality,
    }


def collect_model_outputs(model_file, rows_file):
    """Return every machine-readable output of the commands for one model and table.

    CSV outputs are text, under keys that end in ``.csv``. Temporary files go in the working directory.
    """

    def show_as_csv(*options):
        run_command("show", model_file, *options, "--out", "view.csv")
        return Path("view.csv").read_text(encoding="utf-8-sig")

    inputs = (model_file, rows_file)
    explanations = run_command("explain", *inputs, "--row", 2, "--row", 3, "--row", 41, "--json").stdout
    return {
        "predict.csv": run_command("predict", *inputs).stdout,
        "reasons.csv": run_command("predict", *inputs, "--row-numbers", "--reasons", 2).stdout,
        "rules.csv": show_as_csv("--rules", "--data", rows_file),
        "impurity_importance.csv": show_as_csv("--importance"),
        "permutation_importance.csv": show_as_csv("--importance", "--data", rows_file),
        "evaluate.json": json.loads(run_command("evaluate", *inputs, "--json").stdout),
        "explain.json": [json.loads(line) for line in explanations.splitlines()],
    }
