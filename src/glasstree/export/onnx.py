"""Export a model as an ONNX graph.

The graph encodes the inputs, finds each row's leaf with a ``TreeEnsemble`` operator, and gathers that
leaf's prediction and probabilities from constant tensors.
"""

import json
from importlib.metadata import version
from math import nan
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from glasstree.array_types import Array
from glasstree.errors import InputError
from glasstree.export.flattening import check_single_condition_routing
from glasstree.export.naming import Namespace
from glasstree.model.conditions import IntervalCondition, SetCondition, Split, build_splits
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.portable import apply_float32_bounds, list_missing_numbers, list_spellings
from glasstree.table.schema import Column, Level, Schema

ML_DOMAIN = "ai.onnx.ml"
OPSET_VERSIONS = {"": 21, ML_DOMAIN: 5}  # The first with a TreeEnsemble that compares doubles.
IR_VERSION = 10
# Node modes of TreeEnsemble.
BRANCH_LEQ = 0
BRANCH_MEMBER = 6
UNSEEN_CODE = -1.0  # Not NaN, which some runtimes misroute in a membership test.
NONEXISTENT_CODE = -2  # No input is encoded as this. It fills a membership set, which must not be empty.
MAX_MODEL_BYTES = 2**31 - 2**20  # The limit of a protocol buffer, less 1 MiB for the rest of the graph.
_BYTES_PER_NODE = 100  # An upper estimate.
_MAX_EXACT_INTEGER = 2**53  # In a double.


def export_onnx(model: ModelLike) -> bytes:
    """Return a serialized ONNX model with the outputs ``prediction`` and, for classes, ``probabilities``.

    Each input is a vector named after its column. A model fitted on a numeric array has the single matrix
    input ``X`` instead. A tree with fractional routing, soft splits or surrogates raises an ``InputError``.
    """
    model = get_model(model)
    text_input_names = {column.name for column in model.schema.inputs if _is_text_input(column)}
    model = apply_float32_bounds(drop_unused_levels(model))
    check_single_condition_routing(model, "ONNX")
    tree = model.tree
    leaf_values = tree.value[tree.is_leaf]
    if leaf_values.nbytes + _BYTES_PER_NODE * tree.node_count > MAX_MODEL_BYTES:
        raise InputError("The model exceeds ONNX's limit of 2 GB. Prune it, or export it as SQL or Python.")

    graph = _GraphBuilder(model.schema, text_input_names)
    if model.schema.is_positional and model.schema.is_all_numeric:
        features = graph.add_matrix_input()
    else:
        features = graph.add_column_inputs()
    # The ensemble outputs a leaf index rather than the leaf's values, because runtimes treat leaves with
    # equal values as one leaf.
    attributes = _build_ensemble_attributes(model)
    leaf_matrix = graph.add_node("TreeEnsemble", features, domain=ML_DOMAIN, **attributes)
    leaf_vector = graph.add_node("Reshape", leaf_matrix, np.array([-1]))
    leaf_indices = graph.add_node("Cast", leaf_vector, to=TensorProto.INT64)
    if model.is_regression:
        graph.add_output("prediction", leaf_values[:, 0], leaf_indices)
    else:
        leaf_labels = _convert_labels(model.classes)[model.node_class_indices[tree.is_leaf]]
        graph.add_output("prediction", leaf_labels, leaf_indices)
        graph.add_output("probabilities", leaf_values, leaf_indices)

    model_proto = helper.make_model(
        helper.make_graph(graph.nodes, "tree", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(domain, number) for domain, number in OPSET_VERSIONS.items()],
        ir_version=IR_VERSION,
        producer_name="glasstree",
        producer_version=version("glasstree"),
    )
    helper.set_model_props(model_proto, {"target": model.target, "classes": json.dumps(model.classes)})
    return bytes(model_proto.SerializeToString())


def _is_text_input(column: Column) -> bool:
    """Return whether the column's tensor holds strings. A categorical column without levels does."""
    is_text_level = [isinstance(level, str) or abs(level) > _MAX_EXACT_INTEGER for level in column.levels]
    return column.is_categorical and (any(is_text_level) or not is_text_level)


def _convert_labels(labels: tuple[Level, ...]) -> Array:
    """Return ``labels`` as a bool, int64 or float64 array if possible, and otherwise as strings."""
    array = np.array(labels)
    return array if array.dtype.kind in "bif" else np.array(list(map(str, labels)), object)


class _GraphBuilder:
    """Collects the parts of a graph. Methods identify a tensor by its name."""

    def __init__(self, schema: Schema, text_input_names: set[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[ValueInfoProto] = []
        self.outputs: list[ValueInfoProto] = []
        self._schema = schema
        self._text_input_names = text_input_names
        self._tensor_names = Namespace(column.name for column in schema.inputs)

    def add_node(self, operator: str, *inputs: str | Array, output_name: str = "", **attributes: Any) -> str:
        """Append an operator, whose ``inputs`` are tensor names or constants, and return its output."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output_name = self._tensor_names.add_unique_name(output_name or f"{operator}{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_output(self, name: str, values_by_leaf: Array, leaf_indices: str) -> None:
        """Declare a graph output that gathers ``values_by_leaf`` at each row's leaf index."""
        name = self.add_node("Gather", values_by_leaf, leaf_indices, output_name=name)
        element_type = helper.np_dtype_to_tensor_dtype(values_by_leaf.dtype)
        shape = ["rows", *values_by_leaf.shape[1:]]
        self.outputs.append(helper.make_tensor_value_info(name, element_type, shape))

    def add_matrix_input(self) -> str:
        """Declare the input ``X``, which is already the feature matrix, and return it."""
        shape: list[str | int] = ["rows", len(self._schema.inputs)]
        self.inputs.append(helper.make_tensor_value_info("X", TensorProto.DOUBLE, shape))
        return "X"

    def add_column_inputs(self) -> str:
        """Declare one input per required column, and return the feature matrix that is built from them."""
        schema = self._schema
        if not schema.features:
            raise InputError("This model reads no column, so ONNX cannot tell how many rows to score.")
        encoded_by_name = {column.name: self._add_column_input(column) for column in schema.required_inputs}
        matrix_columns = []
        for feature in schema.features:
            vector = encoded_by_name[schema.inputs[feature.input_index].name]
            if feature.is_hour_of_day:
                vector = self._add_hour_of_day(vector)
            matrix_columns.append(self.add_node("Unsqueeze", vector, np.array([1])))
        return self.add_node("Concat", *matrix_columns, axis=1)

    def _add_constant(self, array: Array) -> str:
        name = self._tensor_names.add_unique_name(f"constant{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def _add_column_input(self, column: Column) -> str:
        """Declare an input, and return its values as doubles: level codes, if it is categorical."""
        if not column.name:
            raise InputError("An ONNX input cannot have an empty name. Name the column, and fit again.")
        is_text = column.name in self._text_input_names
        element_type = TensorProto.STRING if is_text else TensorProto.DOUBLE
        self.inputs.append(helper.make_tensor_value_info(column.name, element_type, ["rows"]))
        if not column.is_categorical:
            return self._replace_missing_codes(column)
        code_by_key: dict[str | float, float] = {
            str(level) if is_text else float(level): code for code, level in enumerate(column.levels)
        }
        if len(code_by_key) < len(column.levels):
            raise InputError(
                f"Column {column.name!r} has a text level and a numeric level that are the same string in "
                "ONNX. Convert the column to one type, and fit again."
            )
        if is_text:
            code_by_key.update(list_spellings(column).items())
        code_by_key = code_by_key or {"" if is_text else 0.0: UNSEEN_CODE}  # The operator requires a key.
        keys = np.array(list(code_by_key), object if is_text else np.float64)
        codes = np.array(list(code_by_key.values()), np.float64)
        return self.add_node(
            "LabelEncoder",
            column.name,
            domain=ML_DOMAIN,
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(codes),
            default_tensor=numpy_helper.from_array(np.array([UNSEEN_CODE])),
        )

    def _replace_missing_codes(self, column: Column) -> str:
        values = column.name
        for code in list_missing_numbers(column):
            is_missing = self.add_node("Equal", values, np.array(code))
            values = self.add_node("Where", is_missing, np.array(nan), values)
        return values

    def _add_hour_of_day(self, seconds: str) -> str:
        hours = self.add_node("Floor", self.add_node("Div", seconds, np.array(3600.0)))
        days = self.add_node("Floor", self.add_node("Div", hours, np.array(24.0)))
        return self.add_node("Sub", hours, self.add_node("Mul", days, np.array(24.0)))


class _BinaryCondition(NamedTuple):
    """``value <= threshold`` or ``code in level_codes``, depending on ``mode``."""

    mode: int
    feature: int
    true_child: int  # The tree node that a row enters if the condition holds.
    threshold: float = 0.0
    level_codes: tuple[int, ...] = ()
    is_true_if_missing: bool = False


class _BinarySplits(NamedTuple):
    """A multiway split as conditions that are tried in order."""

    conditions: list[_BinaryCondition]
    else_child: int  # The tree node that a row enters if no condition holds.


class _BranchTarget(NamedTuple):
    """``TreeEnsemble`` numbers its interior nodes and its leaves separately."""

    target_id: int
    is_leaf: bool


class _EnsembleNode(NamedTuple):
    condition: _BinaryCondition
    true_target: _BranchTarget
    false_target: _BranchTarget


def _convert_to_binary_splits(split: Split) -> _BinarySplits:
    assert split.missing_branch is not None  # Fractional routing has been rejected.
    feature = split.primary.feature
    missing_child = split.children[split.missing_branch]
    branches = list(zip(split.primary.branch_conditions, split.children, strict=True))
    if split.primary.column.is_categorical:
        conditions = [
            _BinaryCondition(
                BRANCH_MEMBER, feature, child, level_codes=condition.codes or (NONEXISTENT_CODE,)
            )
            for condition, child in branches
            if isinstance(condition, SetCondition) and child != missing_child
        ]
        return _BinarySplits(conditions, else_child=missing_child)
    upper_bounds = sorted(
        (condition.high, child) for condition, child in branches if isinstance(condition, IntervalCondition)
    )
    # If missing values share a branch with an interval, the highest interval needs no condition.
    # Otherwise they have a branch of their own, which they reach by failing every condition.
    else_child = missing_child
    if any(child == missing_child for _, child in upper_bounds):
        _, else_child = upper_bounds.pop()
    conditions = [
        _BinaryCondition(BRANCH_LEQ, feature, child, threshold, is_true_if_missing=child == missing_child)
        for threshold, child in upper_bounds
    ]
    return _BinarySplits(conditions, else_child)


def _list_ensemble_nodes(model: Model) -> list[_EnsembleNode]:
    """Return the interior nodes of the equivalent binary tree, root first."""
    leaf_indices = (model.tree.is_leaf.cumsum() - 1).tolist()
    targets = []  # By tree node.
    converted_splits = []
    ensemble_node_count = 0
    for node, split in enumerate(build_splits(model)):
        if split is None:
            targets.append(_BranchTarget(leaf_indices[node], is_leaf=True))
        else:
            targets.append(_BranchTarget(ensemble_node_count, is_leaf=False))
            converted_splits.append(_convert_to_binary_splits(split))
            ensemble_node_count += len(converted_splits[-1].conditions)

    ensemble_nodes: list[_EnsembleNode] = []
    for conditions, else_child in converted_splits:
        for condition in conditions:
            if condition is conditions[-1]:
                false_target = targets[else_child]
            else:
                false_target = _BranchTarget(len(ensemble_nodes) + 1, is_leaf=False)
            ensemble_nodes.append(_EnsembleNode(condition, targets[condition.true_child], false_target))
    if not ensemble_nodes:  # The operator requires an interior node even if the tree is a single leaf.
        only_leaf = _BranchTarget(0, is_leaf=True)
        return [_EnsembleNode(_BinaryCondition(BRANCH_LEQ, feature=0, true_child=0), only_leaf, only_leaf)]
    return ensemble_nodes


def _build_ensemble_attributes(model: Model) -> dict[str, Any]:
    """Return the attributes of a ``TreeEnsemble`` whose output is the left-to-right index of the leaf."""
    nodes = _list_ensemble_nodes(model)
    conditions = [node.condition for node in nodes]
    modes = np.array([condition.mode for condition in conditions], np.uint8)
    thresholds = np.array([condition.threshold for condition in conditions], np.float64)
    member_codes: list[float] = []
    for condition in conditions:
        if condition.mode == BRANCH_MEMBER:
            member_codes += [*condition.level_codes, nan]  # NaN terminates each set.
    leaf_count = model.tree.leaf_count
    return {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_featureids": [condition.feature for condition in conditions],
        "nodes_modes": numpy_helper.from_array(modes),
        "nodes_splits": numpy_helper.from_array(thresholds),
        "nodes_missing_value_tracks_true": [int(condition.is_true_if_missing) for condition in conditions],
        "nodes_truenodeids": [node.true_target.target_id for node in nodes],
        "nodes_trueleafs": [int(node.true_target.is_leaf) for node in nodes],
        "nodes_falsenodeids": [node.false_target.target_id for node in nodes],
        "nodes_falseleafs": [int(node.false_target.is_leaf) for node in nodes],
        "membership_values": numpy_helper.from_array(np.array(member_codes)) if member_codes else None,
        "leaf_targetids": [0] * leaf_count,
        "leaf_weights": numpy_helper.from_array(np.arange(leaf_count, dtype=np.float64)),
    }
