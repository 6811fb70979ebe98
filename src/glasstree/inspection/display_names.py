"""Replace a model's input and class names with the names that a caller wants displayed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from glasstree.array_types import Array
from glasstree.errors import InputError, format_value_list, make_unknown_name_error
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model
from glasstree.table.encoding import convert_to_level
from glasstree.table.schema import Column, Level

# One name per class, in the order of ``Model.classes``, or a mapping from label to name.
type ClassNames = Sequence[Level] | Array | Mapping[Any, Level]


def apply_display_names(
    model: Model, feature_names: Sequence[str] | None, class_names: ClassNames | None
) -> Model:
    """Return a model that shares the tree of ``model`` but has other names.

    The result is for display only: it would look up a frame's columns under the new names.

    Parameters
    ----------
    feature_names : sequence of str or None
        One name per input column, in order. A derived hour-of-day feature keeps its name.
    class_names : sequence, mapping or None
        One name per class, in the order of ``model.classes``, or a mapping from label to name.
        A label that the mapping lacks keeps its name. Names that are the model's own labels match by
        value, in any order. Ignored in regression.
    """
    if feature_names is not None:
        model = _rename_inputs(model, feature_names)
    if class_names is not None and not model.is_regression:
        model = _rename_classes(model, class_names)
    return model


def find_class_index(model: Model, display_model: Model, label: object, parameter_name: str) -> int:
    """Return the index of the class that has ``label`` as its own label or, failing that, display name."""
    if model.is_regression:
        raise InputError(f"{parameter_name} names a class, but this is a regression model. Omit it.")
    for classes in (model.classes, display_model.classes):
        class_index = Column(model.target, "category", classes).get_level_code(convert_to_level(label))
        if class_index is not None:
            return class_index
    raise InputError(f"{parameter_name}: {make_unknown_name_error('class', label, display_model.classes)}")


def _rename_inputs(model: Model, feature_names: Sequence[str]) -> Model:
    schema = model.schema
    names = _validate_names("feature_names", feature_names, len(schema.inputs))
    inputs = tuple(replace(column, name=name) for column, name in zip(schema.inputs, names, strict=True))
    features = tuple(
        feature if feature.is_hour_of_day else replace(feature, name=names[feature.input_index])
        for feature in schema.features
    )
    new_names = {old.name: new.name for old, new in zip(schema.features, features, strict=True)}
    metadata = model.metadata
    names_with_missing = metadata.features_with_missing
    return replace(model, schema=replace(schema, inputs=inputs, features=features)).replace_metadata(
        features_with_missing=names_with_missing
        and tuple(new_names.get(name, name) for name in names_with_missing),
        dropped_level_counts={
            new_names.get(name, name): count for name, count in metadata.dropped_level_counts.items()
        },
    )


def _rename_classes(model: Model, class_names: ClassNames) -> Model:
    if isinstance(class_names, Mapping):
        mapped_names = [class_names.get(label, label) for label in model.classes]
        names = _validate_names("class_names", mapped_names, len(model.classes))
    else:
        names = _order_class_names(model, _validate_names("class_names", class_names, len(model.classes)))
    decision = model.decision
    if isinstance(decision, ThresholdRule):
        decision = replace(decision, positive=names[model.classes.index(decision.positive)])
    return replace(model, classes=tuple(names), decision=decision)


def _order_class_names(model: Model, names: list[str]) -> list[str]:
    """Return ``names`` in the order of ``model.classes``, so that no class is named as another one."""
    class_column = Column(model.target, "category", model.classes)
    class_indices = [class_column.get_level_code(name) for name in names]
    if set(class_indices) == set(range(len(names))):
        return [names[class_indices.index(class_index)] for class_index in range(len(names))]
    for label, name, class_index in zip(model.classes, names, class_indices, strict=True):
        # Numeric labels are often renumbered, as in class_names=["1", "2"] for the classes 0 and 1.
        if class_index is not None and isinstance(label, str) and model.classes[class_index] != label:
            raise InputError(
                f"class_names would name the class {label!r} as {name!r}, which is another class. "
                f"List the names in the order {format_value_list(model.classes)}, or pass a mapping."
            )
    return names


def _validate_names(parameter_name: str, names: Collection[object], expected_count: int) -> list[str]:
    """Return ``names`` as strings, after checking that they are ``expected_count`` distinct names."""
    if isinstance(names, str):
        raise InputError(f"{parameter_name} must list {expected_count} distinct names; got one string.")
    texts = [str(name) for name in names]
    distinct_count = len(set(texts))
    if len(texts) != expected_count or distinct_count != expected_count:
        raise InputError(
            f"{parameter_name} must list {expected_count} distinct names; "
            f"got {len(texts)}, of which {distinct_count} distinct."
        )
    return texts
