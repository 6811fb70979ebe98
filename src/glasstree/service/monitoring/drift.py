"""Drift between the training data and recent decisions, measured by the population stability index (PSI)."""

from collections.abc import Iterable, Iterator
from math import isnan

import msgspec
import numpy as np
from msgspec import Struct, field
from sqlalchemy import Connection, func, select

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.evaluate.drift import UNSEEN_LEVEL_CODE, BinComparison, compare_feature, compare_leaves
from glasstree.model.model import Model
from glasstree.service.store.database import SECONDS_PER_DAY
from glasstree.service.store.tables import decisions
from glasstree.table.table import Table

MIN_DRIFT_ROWS = 200

_TARGET_SAMPLE_SIZE = 4_000


class Drift(Struct):
    """The PSI of one feature, or of the leaves, and the bin whose fraction of the rows changed most."""

    __schema_name__ = "Drift"

    name: str = field(name="name")
    psi: float = field(name="psi")
    largest_shift_bin: str = field(name="part")
    expected_fraction: float = field(name="expected")
    observed_fraction: float = field(name="observed")


class DriftReport(Struct):
    """Drift in a sample of ``row_count`` decisions. ``columns`` is sorted by descending PSI.

    ``leaves`` and ``columns`` are None below ``MIN_DRIFT_ROWS`` rows. ``columns`` is also None if the model's
    metadata has no training distributions.
    """

    __schema_name__ = "DriftReport"

    row_count: int = field(name="rows")
    leaves: Drift | None = field(name="leaves")
    columns: list[Drift] | None = field(name="columns")


def measure_drift(
    connection: Connection, model: Model, start_time: float, end_time: float, decision_count: int
) -> DriftReport:
    """Compare ``model``'s training data with a random sample of the decisions in a time range.

    The sample includes decisions made by other model versions. ``decision_count`` is the number of decisions
    in the range, which determines the sampling rate.
    """
    sample_query = select(decisions.c.features_json).where(
        decisions.c.created_at > start_time,
        decisions.c.created_at <= end_time,
        decisions.c.sample_key < _TARGET_SAMPLE_SIZE / max(decision_count, 1),
    )
    rows = np.array(list(_encode_records(model, connection.scalars(sample_query))))
    if len(rows) < MIN_DRIFT_ROWS:
        return DriftReport(row_count=len(rows), leaves=None, columns=None)
    leaf_drift = _measure_leaf_drift(model, rows)
    distributions = model.metadata.distributions
    if not distributions:
        return DriftReport(row_count=len(rows), leaves=leaf_drift, columns=None)

    first_time_query = select(func.min(decisions.c.created_at)).where(decisions.c.created_at > start_time)
    first_decision_time = connection.scalar(first_time_query) or end_time
    excluded_names = set()
    if end_time - first_decision_time < SECONDS_PER_DAY:
        # Less than a day of traffic does not cover every hour, which would be mistaken for drift.
        excluded_names = {feature.name for feature in model.schema.features if feature.is_hour_of_day}
    column_drifts = [
        _summarize_drift(compare_feature(column, values, distributions[column.name]))
        for column, values in zip(model.schema.feature_columns, rows.T, strict=True)
        if column.name in distributions and column.name not in excluded_names
    ]
    column_drifts.sort(key=lambda drift: drift.psi, reverse=True)
    return DriftReport(row_count=len(rows), leaves=leaf_drift, columns=column_drifts)


def _encode_records(model: Model, json_records: Iterable[str]) -> Iterator[FloatArray]:
    """Yield each record's feature values.

    The model encodes an unseen level as NaN, like a missing value. Here it becomes ``UNSEEN_LEVEL_CODE``, so
    that the two are counted in separate bins.
    """
    categorical_features = [
        (index, column.name)
        for index, column in enumerate(model.schema.feature_columns)
        if column.is_categorical
    ]
    for json_record in json_records:
        record = msgspec.json.decode(json_record)
        try:
            row = model.encode_record(record).copy()
        except InputError:
            continue  # It was scored by an earlier model that has other input columns.
        for feature_index, name in categorical_features:
            if isnan(row[feature_index]) and record[name] not in (None, ""):
                row[feature_index] = UNSEEN_LEVEL_CODE
        yield row


def _measure_leaf_drift(model: Model, rows: FloatArray) -> Drift:
    tree = model.tree
    is_categorical = np.array([column.is_categorical for column in model.schema.feature_columns], bool)
    is_unseen_level = is_categorical & (rows == UNSEEN_LEVEL_CODE)
    table = Table(model.schema, len(rows), np.where(is_unseen_level, np.nan, rows).T)
    membership = model.predictor.compute_leaf_membership(table, 1)
    node_counts = np.bincount(membership.leaf, weights=membership.fraction, minlength=tree.node_count)
    # Training weights undo the sampling of the training rows, so they describe the traffic.
    return _summarize_drift(compare_leaves(model, node_counts[tree.is_leaf], len(rows), is_weighted=True))


def _summarize_drift(comparison: BinComparison) -> Drift:
    bin_index = comparison.largest_shift_index
    return Drift(
        name=comparison.name,
        psi=comparison.adjusted_psi,
        largest_shift_bin=comparison.bin_labels[bin_index],
        expected_fraction=float(comparison.expected_fractions[bin_index]),
        observed_fraction=float(comparison.observed_fractions[bin_index]),
    )
