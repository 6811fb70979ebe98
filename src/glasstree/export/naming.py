"""The names of variables, fields and output columns in exported models."""

import re
from collections.abc import Iterable

from glasstree.model.model import Model

_MAX_FEATURE_NAME_LENGTH = 40  # Keeps a variable name within PostgreSQL's 63 bytes.


class Namespace:
    """A set of names that must be distinct."""

    def __init__(self, reserved_names: Iterable[str]) -> None:
        self._names = set(reserved_names)

    def add_unique_name(self, name: str) -> str:
        """Add and return ``name``, with as many trailing underscores as it needs to be unique."""
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def list_used_features(model: Model) -> list[int]:
    """Return the indices of the features that some primary or surrogate condition uses, in order."""
    return sorted(set(model.tree.conditions.feature.tolist()))


def make_variable_names(model: Model) -> dict[int, str]:
    """Return, by index of each used feature, an identifier that is valid in SQL and Python: ``x3_age``."""
    variable_names = {}
    for feature in list_used_features(model):
        feature_name = model.schema.features[feature].name.lower()[:_MAX_FEATURE_NAME_LENGTH]
        variable_names[feature] = "_".join([f"x{feature}", *re.findall("[a-z0-9]+", feature_name)])
    return variable_names


def list_output_names(model: Model) -> list[str]:
    """Return the output column names, which are public and match those of ``glasstree predict``."""
    return ["prediction", *(f"p_{label}" for label in model.classes)]
