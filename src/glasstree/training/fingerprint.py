"""A hash of the training rows, by which a model recognizes them when it is evaluated."""

import hashlib
from collections.abc import Callable

import numpy as np

from glasstree.array_types import Array
from glasstree.evaluate.predictions import LabeledPredictions
from glasstree.evaluate.verdicts import RowOrigin
from glasstree.model.model import Model
from glasstree.model.tree import NO_FEATURE
from glasstree.table.table import Table, recode_levels


def prepare_fingerprint(model: Model, table: Table, y: Array | None = None) -> Callable[[], str | None]:
    """Return a function that hashes ``y`` and the root's split feature, independently of the row order.

    Omit ``y`` if some of the rows were held out. The function returns None if that leaves nothing to hash.
    """
    conditions = model.tree.conditions
    root_feature = int(conditions.feature[0]) if len(conditions.feature) else NO_FEATURE
    root_values = None if root_feature == NO_FEATURE else table.columns[root_feature].copy()  # It may change.
    schemas = table.schema, model.schema

    def compute_fingerprint() -> str | None:
        arrays = [] if y is None else [y]
        if root_values is not None:
            arrays.append(
                recode_levels(root_values, *(schema.feature_columns[root_feature] for schema in schemas))
            )
        digest = hashlib.sha256()
        for values in arrays:
            digest.update(np.sort(values[values == values].astype(np.float64) + 0.0).tobytes())
        return digest.hexdigest()[:16] if arrays else None

    return compute_fingerprint


def identify_row_origin(predictions: LabeledPredictions) -> RowOrigin:
    """Return "training" for exactly the rows in the model's fingerprint. A subset is not detected."""
    model = predictions.model
    fingerprints = (prepare_fingerprint(model, predictions.table, y)() for y in (predictions.y_true, None))
    is_match = model.metadata.data_fingerprint is not None and model.metadata.data_fingerprint in fingerprints
    return "training" if is_match else "unknown"
