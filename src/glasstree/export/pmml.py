"""Export a model as a PMML 4.4 ``TreeModel``."""

import re
from importlib.metadata import version
from math import inf
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from glasstree.errors import InputError
from glasstree.export.flattening import (
    IfElseChain,
    build_branch_predicate,
    check_single_condition_routing,
    flatten_tree,
)
from glasstree.export.naming import Namespace, list_output_names, list_used_features
from glasstree.model.conditions import IntervalCondition, SetCondition, Split, build_splits
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.model.portable import apply_float32_bounds, list_missing_numbers, list_spellings
from glasstree.table.schema import Column, Level

MAX_NESTED_DEPTH = 60  # A deeper tree is flattened, because XML parsers stop at about 100 levels.
_INVALID_XML_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# PMML consumers disagree on how to parse quotes, backslashes and other whitespace in an <Array>.
_SAFE_ARRAY_ITEM = re.compile(r'[^\s"\\]+( [^\s"\\]+)*')
_ERROR_CONTEXT_LENGTH = 20
_MAX_EXACT_INTEGER = 2**53  # In a double.


def export_pmml(model: ModelLike) -> str:
    """Return a PMML document, to be saved as UTF-8. Its outputs are ``prediction`` and each ``p_<class>``.

    A time input is a number of seconds since 1970. A tree with fractional routing, soft splits or
    surrogates raises an ``InputError``.
    """
    model = apply_float32_bounds(drop_unused_levels(get_model(model)))
    check_single_condition_routing(model, "PMML")
    document = _DocumentBuilder(model).build_document()
    indent(document)
    text = tostring(document, "unicode")
    if match := _INVALID_XML_CHARACTER.search(text):
        context = text[max(0, match.start() - _ERROR_CONTEXT_LENGTH) : match.end() + _ERROR_CONTEXT_LENGTH]
        raise InputError(
            f"XML cannot hold the character {match[0]!r} in {context!r}. Remove it, and fit again."
        )
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


class _DocumentBuilder:
    def __init__(self, model: Model) -> None:
        schema = model.schema
        self._model = model
        self._splits = build_splits(model)
        self._used_features = list_used_features(model)
        input_indices = sorted({schema.features[feature].input_index for feature in self._used_features})
        self._used_inputs = [schema.inputs[input_index] for input_index in input_indices]
        # Inputs, outputs, the target and derived fields share one namespace. Inputs keep their names.
        field_names = Namespace(column.name for column in self._used_inputs)
        self._output_names = [field_names.add_unique_name(name) for name in list_output_names(model)]
        self._target_name = field_names.add_unique_name(model.target)
        self._field_name_by_feature = [
            field_names.add_unique_name(feature.name) if feature.is_hour_of_day else feature.name
            for feature in schema.features
        ]
        self._spellings_by_feature = {
            feature: _list_other_spellings(schema.feature_columns[feature]) for feature in self._used_features
        }
        self._labels = [_format_value(label) for label in model.classes]
        self._node_values = model.tree.value.tolist()
        self._node_weights = model.tree.weight.tolist()

    def build_document(self) -> Element:
        root = Element("PMML", xmlns="http://www.dmg.org/PMML-4_4", version="4.4")
        header = SubElement(root, "Header")
        SubElement(header, "Application", name="glasstree", version=version("glasstree"))
        root.append(self._build_data_dictionary())
        root.append(self._build_tree_model())
        return root

    def _build_data_dictionary(self) -> Element:
        dictionary = Element("DataDictionary")
        for column in self._used_inputs:
            dictionary.append(_build_input_field(column))
        classes = self._model.classes
        dictionary.append(_build_data_field(self._target_name, classes, _get_target_type(classes)))
        return dictionary

    def _build_tree_model(self) -> Element:
        model = self._model
        function_name = "regression" if model.is_regression else "classification"
        # Every predicate handles missing values itself, so no consumer's strategy for them applies.
        tree_model = Element("TreeModel", functionName=function_name, missingValueStrategy="none")
        tree_model.append(self._build_mining_schema())
        tree_model.append(self._build_output())
        derived_fields = [
            self._build_hour_of_day_field(feature)
            for feature in self._used_features
            if model.schema.features[feature].is_hour_of_day
        ]
        if derived_fields:
            SubElement(tree_model, "LocalTransformations").extend(derived_fields)
        if model.tree.depth.max() <= MAX_NESTED_DEPTH:
            tree_model.append(self._build_subtree(Element("True"), 0))
        else:
            tree_model.append(
                self._build_flattened_subtree(Element("True"), flatten_tree(model, self._splits))
            )
        return tree_model

    def _build_mining_schema(self) -> Element:
        mining_schema = Element("MiningSchema")
        for column in self._used_inputs:
            treatment = "asMissing" if column.is_categorical else "returnInvalid"
            SubElement(mining_schema, "MiningField", name=column.name, invalidValueTreatment=treatment)
        SubElement(mining_schema, "MiningField", name=self._target_name, usageType="target")
        return mining_schema

    def _build_output(self) -> Element:
        output = Element("Output")
        prediction_name, *probability_names = self._output_names
        SubElement(
            output,
            "OutputField",
            name=prediction_name,
            optype="continuous" if self._model.is_regression else "categorical",
            dataType=_get_target_type(self._model.classes),
            feature="predictedValue",
        )
        for name, label in zip(probability_names, self._labels, strict=True):
            SubElement(
                output,
                "OutputField",
                name=name,
                optype="continuous",
                dataType="double",
                feature="probability",
                value=label,
            )
        return output

    def _build_hour_of_day_field(self, feature: int) -> Element:
        schema = self._model.schema
        seconds = Element("FieldRef", field=schema.inputs[schema.features[feature].input_index].name)
        hours = _build_apply("floor", _build_apply("/", seconds, 3600))
        days = _build_apply("floor", _build_apply("/", hours, 24))
        hour_of_day = _build_apply("-", hours, _build_apply("*", 24, days))
        field_name = self._field_name_by_feature[feature]
        field = Element("DerivedField", name=field_name, optype="continuous", dataType="double")
        # JPMML's floor raises an error for a missing value.
        field.append(_build_apply("if", _build_apply("isNotMissing", seconds), hour_of_day))
        return field

    def _build_subtree(self, predicate: Element, node: int) -> Element:
        element = self._build_node(predicate, node)
        if split := self._splits[node]:
            for branch, child in enumerate(split.children):
                element.append(self._build_subtree(self._build_predicate(split, branch), child))
        return element

    def _build_flattened_subtree(self, predicate: Element, chain: IfElseChain) -> Element:
        """A consumer tries the children of a <Node> in order, so a whole chain can be one <Node>."""
        element = self._build_node(predicate, chain.root)
        for split, branch, body in chain.arms:
            element.append(self._build_flattened_subtree(self._build_predicate(split, branch), body))
        if chain.arms:
            element.append(self._build_node(Element("True"), chain.else_leaf))
        return element

    def _build_node(self, predicate: Element, node: int) -> Element:
        values = self._node_values[node]
        weight = self._node_weights[node]
        if self._model.is_regression:
            score = repr(values[0])
        else:
            score = self._labels[self._model.node_class_indices[node]]
        element = Element("Node", id=str(node), score=score, recordCount=repr(weight))
        element.append(predicate)
        for label, probability in zip(self._labels, values, strict=False):  # No labels in regression.
            SubElement(
                element,
                "ScoreDistribution",
                value=label,
                recordCount=repr(probability * weight),
                probability=repr(probability),
            )
        return element

    def _build_predicate(self, split: Split, branch: int) -> Element:
        predicate = build_branch_predicate(split, branch)
        field_name = self._field_name_by_feature[predicate.feature]
        alternatives = []
        if isinstance(predicate.condition, IntervalCondition):
            alternatives.append(_build_interval_predicate(field_name, predicate.condition))
        elif isinstance(predicate.condition, SetCondition):
            spellings = self._spellings_by_feature[predicate.feature]
            alternatives.append(
                _build_set_predicate(field_name, predicate.condition, spellings, predicate.is_negated)
            )
        if predicate.includes_missing:
            alternatives.append(_build_simple_predicate(field_name, "isMissing"))
        return _combine_predicates("or", alternatives)


def _get_target_type(classes: tuple[Level, ...]) -> str:
    """Return the PMML data type of the labels, which is double in regression."""
    label_types = set(map(type, classes))
    if label_types == {bool}:
        return "boolean"
    if label_types == {int}:
        return "integer"
    return "double" if label_types <= {int, float} else "string"


def _get_input_type(levels: tuple[Level, ...]) -> str:
    """Return double or string. In a boolean or integer field, pypmml reads a missing value as false or 0."""
    is_numeric = all(
        not isinstance(level, str | bool) and abs(level) <= _MAX_EXACT_INTEGER for level in levels
    )
    return "double" if is_numeric else "string"


def _format_value(level: Level) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)


def _list_other_spellings(column: Column) -> dict[str, int]:
    """Return the code of each text, other than a level's own, that a string field matches to a level."""
    if _get_input_type(column.levels) == "double":
        return {}
    level_texts = set(map(_format_value, column.levels))
    return {text: code for text, code in list_spellings(column).items() if text not in level_texts}


def _build_input_field(column: Column) -> Element:
    values = (*column.levels, *_list_other_spellings(column))
    field = _build_data_field(column.name, values, _get_input_type(column.levels))
    if not column.is_categorical:
        for code in list_missing_numbers(column):
            SubElement(field, "Value", value=repr(code), property="missing")
    return field


def _build_data_field(name: str, levels: tuple[Level, ...], data_type: str) -> Element:
    values = [_format_value(level) for level in levels]
    if len(set(values)) < len(values):
        raise InputError(
            f"Column {name!r} has a text level and a numeric level that are the same string in PMML. "
            "Convert the column to one type, and fit again."
        )
    field = Element(
        "DataField", name=name, optype="categorical" if levels else "continuous", dataType=data_type
    )
    if data_type != "double":  # pypmml would treat 7 as invalid where 7.0 is listed.
        field.extend(Element("Value", value=value) for value in values)
    return field


def _build_apply(function: str, *arguments: Element | int) -> Element:
    element = Element("Apply", function=function)
    for argument in arguments:
        if isinstance(argument, int):
            SubElement(element, "Constant", dataType="double").text = str(argument)
        else:
            element.append(argument)
    return element


def _build_simple_predicate(field_name: str, operator: str, value: str | None = None) -> Element:
    element = Element("SimplePredicate", field=field_name, operator=operator)
    if value is not None:
        element.set("value", value)
    return element


def _build_interval_predicate(field_name: str, interval: IntervalCondition) -> Element:
    comparisons = [
        _build_simple_predicate(field_name, operator, repr(bound))
        for operator, bound in (("greaterThan", interval.low), ("lessOrEqual", interval.high))
        if abs(bound) < inf
    ]
    return _combine_predicates("and", comparisons or [_build_simple_predicate(field_name, "isNotMissing")])


def _build_set_predicate(
    field_name: str, condition: SetCondition, spellings: dict[str, int], is_negated: bool
) -> Element:
    values = [_format_value(level) for level in condition.levels]
    codes = set(condition.codes)
    values += [text for text, code in spellings.items() if code in codes]
    is_numeric = _get_input_type(condition.column.levels) == "double"
    # Even a single number needs an array, because pypmml's "equal" distinguishes 7 from 7.0.
    min_array_length = 1 if is_numeric else 2
    if len(values) >= min_array_length and all(map(_SAFE_ARRAY_ITEM.fullmatch, values)):
        operator = "isNotIn" if is_negated else "isIn"
        element = Element("SimpleSetPredicate", field=field_name, booleanOperator=operator)
        array = SubElement(element, "Array", type="real" if is_numeric else "string")
        array.text = " ".join(value if is_numeric else f'"{value}"' for value in values)
        return element
    operator = "notEqual" if is_negated else "equal"
    comparisons = [_build_simple_predicate(field_name, operator, value) for value in values]
    return _combine_predicates("and" if is_negated else "or", comparisons)


def _combine_predicates(operator: str, predicates: list[Element]) -> Element:
    """Join ``predicates`` with "and" or "or". A <CompoundPredicate> requires at least two."""
    if not predicates:
        return Element("True" if operator == "and" else "False")
    if len(predicates) == 1:
        return predicates[0]
    element = Element("CompoundPredicate", booleanOperator=operator)
    element.extend(predicates)
    return element
