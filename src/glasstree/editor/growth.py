"""Grow a subtree with the training pipeline."""

from collections.abc import Mapping
from typing import Any

from glasstree.editor.constraints import Constraints
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.model.model import Model
from glasstree.parameter_checks import check_integer, make_parameter_error
from glasstree.table.dataset import Dataset
from glasstree.training.backend import MemoryBackend
from glasstree.training.options import LearnerOptions, build_training_config, orient_monotonic_constraints
from glasstree.training.pipeline import TrainingData, fit_model
from glasstree.translation import translate

GROWTH_OPTION_NAMES = LearnerOptions.__optional_keys__ | {
    "algorithm",
    "folds",
    "grid",
    "metric",
    "n_jobs",
    "rule",
    "seed",
}


def grow_model(
    node_rows: Dataset,
    options: Mapping[str, Any],
    constraints: Constraints,
    min_leaf_rows: int,
    other_leaf_count: int,
) -> Model:
    """Train on one node's rows. ``options`` may tighten the constraints, but not relax them.

    ``min_leaf_rows`` is the constraint as a row count, and ``other_leaf_count`` the leaves outside the node.
    """
    for name in options.keys() - GROWTH_OPTION_NAMES:
        raise make_unknown_name_error("option", name, sorted(GROWTH_OPTION_NAMES))
    options = dict(options)
    if options.get("max_features") is not None and options.get("random_state") is None:
        options["random_state"] = options.get("seed", 0)  # Replaying the edit must give the same tree.
    if constraints.max_leaf_nodes:
        available_count = constraints.max_leaf_nodes - other_leaf_count
        if available_count < 2:
            raise InputError(
                translate(
                    "max_leaf_nodes is {max_leaf_nodes}, so no leaf can be added. Prune first.",
                    max_leaf_nodes=constraints.max_leaf_nodes,
                )
            )
        check_integer("max_leaf_nodes", options.get("max_leaf_nodes"), 1, allow_none=True)
        options["max_leaf_nodes"] = min(available_count, options.get("max_leaf_nodes") or available_count)
    if constraints.min_samples_leaf:
        requested = Constraints(min_samples_leaf=options.get("min_samples_leaf"))
        options["min_samples_leaf"] = max(min_leaf_rows, requested.resolve_min_leaf_rows(node_rows.row_count))
    if constraints.monotonic_cst:
        options["monotonic_cst"] = _merge_by_feature(options, "monotonic_cst", constraints.monotonic_cst)
    if constraints.threshold_steps:
        if options.get("algorithm", "auto") != "auto":
            raise InputError(translate("Only the self-tuning tree follows threshold_steps. Omit algorithm."))
        options["threshold_step"] = _merge_by_feature(options, "threshold_step", constraints.threshold_steps)
    config = orient_monotonic_constraints(build_training_config(options), node_rows.target)
    return fit_model(config, TrainingData(MemoryBackend(node_rows))).model


def _merge_by_feature(
    options: Mapping[str, Any], name: str, required: Mapping[str, float]
) -> dict[str, float]:
    requested = options.get(name) or {}
    if not isinstance(requested, Mapping):
        raise make_parameter_error(name, requested, "a dict by feature name")
    return {**requested, **required}
