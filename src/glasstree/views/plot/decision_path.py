"""The decision path of one record, with the text that a plot shows along it."""

from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.formatting import escape_control_characters, format_percent
from glasstree.inspection.descriptions import format_prediction
from glasstree.inspection.encoding import as_record, decode_value
from glasstree.model.model import Model
from glasstree.table.adapters import Record, RecordLike
from glasstree.table.encoding import is_missing
from glasstree.table.schema import Schema
from glasstree.table.table import Table
from glasstree.translation import translate
from glasstree.views.plot.labels import TreeLabels


class DecisionPath(NamedTuple):
    """The nodes that a record reaches. With fractional routing these include several leaves.

    Attributes
    ----------
    dominant_leaf : int
        The leaf that receives the largest fraction of the record.
    annotations : dict of int to str
        For each node reached: the record's feature value, or at a leaf the record's fraction.
    footnote : str
        A sentence that gives the prediction.
    """

    dominant_leaf: int
    annotations: dict[int, str]
    footnote: str


def trace_decision_path(model: Model, labels: TreeLabels, record: RecordLike) -> DecisionPath:
    """Route ``record`` through ``model``.

    ``record`` uses the input names of ``model``; the returned text uses the display names of ``labels``.
    """
    input_values = as_record(record, model.schema)
    feature_values = model.encode_record(input_values)
    table = Table(model.schema, 1, feature_values[:, None])
    membership = model.predictor.compute_leaf_membership(table, 1)
    fraction_by_leaf = dict(zip(membership.leaf.tolist(), membership.fraction.tolist(), strict=True))

    # Nodes are in preorder, so a node is reached if a reached leaf lies in [node, subtree_end).
    subtree_starts = np.searchsorted(membership.leaf, np.arange(model.tree.node_count))
    subtree_ends = np.searchsorted(membership.leaf, model.tree.subtree_end)
    reached_nodes = np.flatnonzero(subtree_starts < subtree_ends)
    row_indices = np.zeros_like(reached_nodes)
    condition_indices = model.predictor.find_applied_conditions(table, row_indices, reached_nodes)

    def format_value(feature: int) -> str:
        return _format_feature_value(model.schema, feature, feature_values, input_values)

    annotations = {}
    for node, condition_index in zip(reached_nodes.tolist(), condition_indices.tolist(), strict=True):
        if split := labels.splits[node]:
            annotations[node] = translate("record: {value}", value=format_value(split.primary.feature))
            if condition_index > 0:
                surrogate = split.conditions[condition_index]
                surrogate_name = escape_control_characters(surrogate.column.name)
                annotations[node] += f"; {surrogate_name} = {format_value(surrogate.feature)}"
        elif len(fraction_by_leaf) == 1:
            annotations[node] = translate("this record")
        else:
            annotations[node] = translate(
                "{fraction} of the record", fraction=format_percent(fraction_by_leaf[node])
            )

    return DecisionPath(
        dominant_leaf=model.predictor.find_dominant_leaves(table, 1).item(),
        annotations=annotations,
        footnote=translate(
            "The highlighted record is predicted as {prediction}.",
            prediction=_format_row_prediction(model, labels, table),
        ),
    )


def _format_feature_value(
    schema: Schema, feature: int, feature_values: FloatArray, input_values: Record
) -> str:
    column = schema.feature_columns[feature]
    value = decode_value(feature_values.item(feature), column)
    if value is not None:
        return escape_control_characters(value)
    # An unseen category is encoded as missing; only the input value tells the two apart.
    input_value = input_values[schema.inputs[schema.features[feature].input_index].name]
    is_unseen = column.is_categorical and not is_missing(input_value)
    return (
        translate("{value} (unseen)", value=escape_control_characters(input_value))
        if is_unseen
        else translate("missing")
    )


def _format_row_prediction(model: Model, labels: TreeLabels, table: Table) -> str:
    values = model.predict_values(table, 1)
    if model.is_regression:
        return format_prediction(values.item())
    class_index = model.select_classes(values).item()
    return translate(
        "{class_label}, with probability {probability}",
        class_label=labels.class_labels[class_index],
        probability=format_percent(values.item(class_index)),
    )
