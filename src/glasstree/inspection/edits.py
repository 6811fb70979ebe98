"""A model's manual edits, as sentences."""

from glasstree.formatting import escape_control_characters, format_list
from glasstree.model.metadata import Edit
from glasstree.model.model import Model
from glasstree.model.node_paths import list_node_paths
from glasstree.table.schema import Level
from glasstree.translation import translate

_MAX_LISTED_ITEMS = 12


def describe_edit(edit: Edit) -> str:
    conditions = " | ".join(edit.conditions[:_MAX_LISTED_ITEMS])
    if len(edit.conditions) > _MAX_LISTED_ITEMS:
        conditions += " | ..."
    label = edit.arguments.get("label")
    if edit.method == "split_node":
        sentence = translate("Split node {path}: {conditions}.", path=edit.path, conditions=conditions)
    elif edit.method == "grow_subtree":
        sentence = translate(
            "Grew a subtree at node {path}, starting with: {conditions}.",
            path=edit.path,
            conditions=conditions,
        )
    elif edit.method == "prune_node":
        sentence = translate("Pruned node {path} to a leaf.", path=edit.path)
    elif label is None:
        sentence = translate("Removed the override of leaf {path}.", path=edit.path)
    else:
        sentence = translate("Overrode leaf {path} to predict {label}.", path=edit.path, label=label)
    return escape_control_characters(sentence)


def find_overridden_rules(model: Model) -> dict[int, Level]:
    """Return the prediction that an edit imposed on each overridden leaf, by rule number."""
    overrides = model.metadata.overridden_leaves
    if not overrides:
        return {}
    nodes = zip(list_node_paths(model.tree), model.tree.is_leaf, strict=True)
    leaf_paths = [path for path, is_leaf in nodes if is_leaf]
    return {number: overrides[path] for number, path in enumerate(leaf_paths, 1) if path in overrides}


def build_override_footnotes(model: Model) -> list[str]:
    numbers = format_list(list(map(str, find_overridden_rules(model))), _MAX_LISTED_ITEMS)
    if not numbers:
        return []
    return [
        translate(
            "Overridden rules: {numbers}. Their predictions were set by an edit; their counts are real.",
            numbers=numbers,
        )
    ]
