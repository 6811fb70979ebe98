"""pyproject.toml declares every third-party package that the library imports."""

import ast
import sys
import tomllib
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

REPOSITORY_ROOT = Path(__file__).parents[1]
RUNTIME_EXTRAS = ("dask", "service")


def list_declared_distributions():
    """Return the names that a user can install: the dependencies, and those of ``RUNTIME_EXTRAS``."""
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    specifiers = list(project["dependencies"])
    for extra in RUNTIME_EXTRAS:
        specifiers += project["optional-dependencies"][extra]
    names = set()
    for requirement in map(Requirement, specifiers):
        # An extra that is named after a distribution installs it, as in dask[distributed].
        names |= {requirement.name, *requirement.extras}
    return set(map(canonicalize_name, names))


def list_imported_modules(source):
    """Return every third-party module that ``source`` imports, inside functions too.

    Imports under ``if TYPE_CHECKING`` never run, so they are left out.
    """
    modules = set()
    pending_nodes = [ast.parse(source)]
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            pending_nodes += node.orelse
        elif isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules |= {f"{node.module}.{alias.name}" for alias in node.names}
        else:
            pending_nodes += ast.iter_child_nodes(node)
    own_packages = {"glasstree", *sys.stdlib_module_names}
    return {module for module in modules if module.partition(".")[0] not in own_packages}


@cache
def map_modules_to_distributions():
    """Map each installed module to its distribution. A namespace package has no entry, but its parts do."""
    distribution_by_module = {}
    for distribution in distributions():
        name = canonicalize_name(distribution.name)
        for path in distribution.files or ():
            if path.suffix in (".py", ".so", ".pyd") and len(path.parts) <= 3:
                parts = [*path.parts[:-1], path.name.partition(".")[0]]
                distribution_by_module[".".join(parts).removesuffix(".__init__")] = name
    return distribution_by_module


def find_distribution(module):
    """Return the distribution that provides ``module`` or its nearest parent, or None if none does."""
    distribution_by_module = map_modules_to_distributions()
    while module and module not in distribution_by_module:
        module = module.rpartition(".")[0]
    return distribution_by_module.get(module)


def test_every_imported_distribution_is_declared():
    declared_distributions = list_declared_distributions()

    undeclared_imports = [
        f"{path.relative_to(REPOSITORY_ROOT)} imports {module} from {distribution}"
        for path in sorted(REPOSITORY_ROOT.glob("src/**/*.py"))
        for module in sorted(list_imported_modules(path.read_text(encoding="utf-8")))
        if (distribution := find_distribution(module)) not in declared_distributions
    ]

    assert undeclared_imports == []


def test_list_imported_modules_includes_function_imports_but_not_typing_imports():
    source = """
import os, numpy.linalg
from glasstree import load
if TYPE_CHECKING:
    import pandas
def fit():
    from sklearn import tree
"""

    assert list_imported_modules(source) == {"numpy.linalg", "sklearn.tree"}


def test_find_distribution_maps_module_to_distribution_name():
    assert find_distribution("sklearn.tree.DecisionTreeClassifier") == "scikit-learn"
    assert find_distribution("no_such_package.module") is None
