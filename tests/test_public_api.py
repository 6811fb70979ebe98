"""The names that ``glasstree`` exports: lazy at run time, and typed for type checkers and editors."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import glasstree
from tests.requirements import require_module

PACKAGE_INIT_PATH = Path(glasstree.__file__)
SOURCE_DIRECTORY = PACKAGE_INIT_PATH.parents[1]

# User code to type-check. mypy must report exactly the lines that end in "# error: <code>".
USER_PROGRAM = """
from typing import assert_type

import numpy as np
import polars as pl
from sklearn.model_selection import KFold  # type: ignore[import-untyped]

import glasstree
from glasstree import no_such_import  # error: attr-defined
from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.tuning.validation_loss import PruningPoint

glasstree.no_such_name  # error: attr-defined

table = glasstree.read_table("vote.csv")
assert_type(table, pl.DataFrame)
X = table.drop("Class")
y = table["Class"]

tree = glasstree.CARTClassifier(max_depth=3, class_weight={"a": 2}, priors=[0.1, 0.9]).fit(X, y)
assert_type(tree, glasstree.CARTClassifier)
assert_type(tree.set_params(max_depth=2), glasstree.CARTClassifier)
assert_type(tree.max_depth, int | None)
assert_type(tree.model_, glasstree.Model)
assert_type(tree.classes_, Array)
assert_type(tree.n_features_in_, int)
assert_type(tree.feature_importances_, FloatArray)
assert_type(tree.predict_proba(np.zeros((2, 3))), FloatArray)
assert_type(tree.apply([[1.0, "a", None]]), IntArray)
assert_type(tree.score(X, y), float)
assert_type(tree.tree_.threshold, FloatArray)
assert_type(tree.cost_complexity_pruning_path(X, y).ccp_alphas, FloatArray)
assert_type(glasstree.CARTRegressor().fit({"x": [1, 2]}, [0.5, 1.5]).predict(X), FloatArray)
glasstree.CARTClassifier(max_depth="3")  # error: arg-type
glasstree.CARTClassifier(max_dept=3)  # error: call-arg
glasstree.C45Classifier(pruning="pesimistic")  # error: arg-type
tree.fit(3, y)  # error: arg-type

auto = glasstree.AutoTreeClassifier(cv=KFold(3)).fit(X, y, groups=np.arange(10))
assert_type(auto.at_most(3), glasstree.AutoTreeClassifier)
assert_type(auto.curve_, list[PruningPoint])
assert_type(auto.left_out_, dict[str, str])

search = glasstree.TreeSearchCV(tree, {"max_depth": [3, None]}, scoring="roc_auc", cv=5).fit(X, y)
assert_type(search.best_estimator_, glasstree.CARTClassifier)
assert_type(search.best_score_, float)
assert_type(search.predict_proba(X), FloatArray)

assert_type(glasstree.load("model.json"), glasstree.Model)
for model in (tree, auto, search, tree.model_):
    assert_type(glasstree.export_text(model), str)
assert_type(glasstree.export_onnx(tree), bytes)
glasstree.explain(tree, table.row(0, named=True))
glasstree.export_text("model.json")  # error: arg-type
"""


@pytest.fixture(scope="module")
def mypy_output(tmp_path_factory):
    """mypy's messages for ``USER_PROGRAM``, followed by a ``reveal_type`` of each export."""
    require_module("mypy")
    directory = tmp_path_factory.mktemp("mypy")
    reveal_lines = [f"reveal_type(glasstree.{name})\n" for name in glasstree.__all__]
    (directory / "program.py").write_text(USER_PROGRAM + "".join(reveal_lines), encoding="utf-8")
    # As for an installed package, errors inside glasstree are not reported.
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        "--follow-imports=silent",
        "--config-file=",
        "program.py",
    ]
    result = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | {"MYPYPATH": str(SOURCE_DIRECTORY)},
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 1, result.stdout + result.stderr  # 2 means that mypy itself failed.
    return result.stdout


def parse_type_checking_imports():
    """Return the module of each name that ``glasstree/__init__.py`` imports under ``TYPE_CHECKING``."""
    statements = ast.parse(PACKAGE_INIT_PATH.read_text(encoding="utf-8")).body
    [type_checking_block] = [statement for statement in statements if isinstance(statement, ast.If)]
    return {alias.name: node.module for node in type_checking_block.body for alias in node.names}


def test_typed_imports_match_lazy_imports_and_all():
    assert parse_type_checking_imports() == glasstree._MODULE_BY_NAME
    assert sorted(glasstree.__all__) == sorted(glasstree._MODULE_BY_NAME) == dir(glasstree)


@pytest.mark.parametrize("name", glasstree.__all__)
def test_getattr_imports_each_public_name(name):
    assert getattr(glasstree, name).__name__ == name


def test_getattr_raises_for_unknown_name():
    with pytest.raises(AttributeError, match="module 'glasstree' has no attribute 'no_such_name'"):
        _ = glasstree.no_such_name


def test_import_loads_no_submodule_or_numpy():
    program = "import sys, glasstree; print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(SOURCE_DIRECTORY)}

    module_names = subprocess.check_output(
        [sys.executable, "-c", program], env=environment, text=True
    ).split()

    assert [name for name in module_names if name.startswith(("glasstree", "numpy"))] == ["glasstree"]


def test_mypy_reports_exactly_the_invalid_uses(mypy_output):
    expected_errors = [
        (line_number, match[1])
        for line_number, line in enumerate(USER_PROGRAM.splitlines(), start=1)
        if (match := re.search(r"# error: ([\w-]+)$", line))
    ]

    errors = re.findall(r"^program\.py:(\d+): error: .*\[([\w-]+)\]$", mypy_output, re.MULTILINE)

    assert [(int(line_number), code) for line_number, code in errors] == expected_errors, mypy_output


def test_mypy_reveals_a_signature_for_each_public_name(mypy_output):
    revealed_types = re.findall(r'Revealed type is "(.*)"', mypy_output)

    for name, revealed_type in zip(glasstree.__all__, revealed_types, strict=True):
        assert revealed_type.startswith(("def ", "Overload(")), name
        assert not revealed_type.endswith("-> Any"), name
        assert not re.search(r"\b(model|X|y|data|record): Any\b", revealed_type), name
