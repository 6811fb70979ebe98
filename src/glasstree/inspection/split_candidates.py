"""The arithmetic behind one node: each feature's best split, as the grower scores it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.formatting import (
    escape_control_characters,
    format_number,
    format_plural,
    format_table,
    format_weight,
)
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.learn.id3_c45 import C45Learner
from glasstree.learn.learner import Learner, TrainingSubset, create_thread_pool
from glasstree.learn.node_statistics import compute_class_impurity
from glasstree.learn.registry import LEARNERS
from glasstree.learn.splitter import find_best_split
from glasstree.learn.thresholds import compute_rounded_midpoints
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.parallel import ThreadPool
from glasstree.parameter_checks import check_integer
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.dataset import Dataset
from glasstree.table.frame_encoding import encode_training_table
from glasstree.table.target import (
    Target,
    encode_class_target,
    encode_regression_target,
    validate_sample_weight,
)
from glasstree.translation import (
    apply_language_argument,
    get_language,
    mark_message,
    translate,
    translate_in_context,
    use_language,
)

MAX_THRESHOLD_COUNT = 200
MAX_SPLIT_TEXT_LENGTH = 70
# These parameters can exclude a feature from a node, so they are dropped when candidates are listed.
_EXCLUDING_PARAMETERS = {
    "max_features",
    "random_state",
    "monotonic_cst",
    "min_impurity_decrease",
    "max_leaf_nodes",
}
_CRITERION_NAMES = {
    "entropy": mark_message("entropy"),
    "gini": mark_message("gini"),
    "variance": mark_message("variance"),
    "squared_error": mark_message("squared_error"),
}
_THRESHOLD_PENALTY_LEGEND = mark_message(
    "The penalty is C4.5's cost of choosing a threshold: log2(candidate thresholds) / rows "
    "in the node.\nThe gain ratio is (gain - penalty) / split information. mdl=False turns "
    "the penalty off."
)
_LEVEL_PENALTY_LEGEND = mark_message(
    "The penalty offsets the gain that many categories give by chance: level_penalty bits "
    "for each one beyond two.\nFeatures are compared by gain - penalty."
)
_MISSING_VALUES_LEGEND = mark_message(
    "A feature with missing values has the gain of the rows that have a value, times their fraction of the "
    "node.\nThe impurities count all rows, so their difference is not that gain."
)


class Candidate(NamedTuple):
    """One split. Scores are per unit of the node's weight, in the model's criterion; entropy is in bits."""

    column: str
    split: str
    gain: float
    charge: float  # The penalty subtracted from the gain: C4.5's MDL penalty, or the level penalty.
    split_information: float
    gain_ratio: float  # (gain - charge) / split_information
    after: dict[str, float]  # Each impurity measure, averaged over the branches.
    is_chosen: bool


@dataclass(frozen=True)
class Candidates:
    node: int
    weight: float
    criterion: str
    before: dict[str, float]  # Each impurity measure of the node itself.
    rows: list[Candidate]  # Best first.
    is_weighted: bool = False  # Otherwise ``weight`` is a count of rows.
    uses_gain_ratio: bool = False  # C4.5, whose penalty is on thresholds. CART's is on levels.
    matches_training: bool = True  # Whether the rows have the weight and impurity that the tree records.
    language: str = field(default_factory=get_language)

    def __str__(self) -> str:
        with use_language(self.language):
            return self._format_text()

    def _format_text(self) -> str:
        headings = {"gain": translate("gain")}
        if any(row.charge for row in self.rows):
            headings["charge"] = translate("penalty")
        if self.criterion == "entropy":
            headings["gain"] = translate_in_context("entropy", "gain")
            headings |= {
                "split_information": translate("split information"),
                "gain_ratio": translate("gain ratio"),
            }
        table = [
            [
                translate("split"),
                *(translate("{name} after", name=_format_criterion(name)) for name in self.before),
                *headings.values(),
            ]
        ]
        for row in self.rows:
            text = row.split
            if len(text) > MAX_SPLIT_TEXT_LENGTH:
                text = f"{text[: MAX_SPLIT_TEXT_LENGTH - 3]}..."
            numbers = [*row.after.values(), *(getattr(row, name) for name in headings)]
            table.append([f"{'*' if row.is_chosen else ' '} {text}", *(format_number(n, 4) for n in numbers)])
        impurities = ", ".join(
            f"{_format_criterion(name)} {format_number(value, 4)}" for name, value in self.before.items()
        )
        size = (
            translate("weight {weight}", weight=format_weight(self.weight))
            if self.is_weighted
            else format_plural(self.weight, "row")
        )
        title = translate(
            "Node {node}: {size}, {impurities}. Gain is in {criterion}.",
            node=self.node,
            size=size,
            impurities=impurities,
            criterion=_format_criterion(self.criterion),
        )
        legend = [
            translate("* The tree's split. A leaf has none, and pruning may have raised another from below.")
        ]
        if "charge" in headings:
            legend.append(
                translate(_THRESHOLD_PENALTY_LEGEND if self.uses_gain_ratio else _LEVEL_PENALTY_LEGEND)
            )
        if self.criterion in self.before and not all(
            np.isclose(self.before[self.criterion] - row.after[self.criterion], row.gain) for row in self.rows
        ):
            legend.append(translate(_MISSING_VALUES_LEGEND))
        if not self.matches_training:
            legend.append(
                translate(
                    "These rows differ from those that grew this node, so its split may not be the best."
                )
            )
        return "\n".join([title, format_table(table), *legend])


@apply_language_argument
def split_candidates(
    model: ModelLike,
    X: TableLike,
    y: ColumnLike,
    node: int | str = 0,
    *,
    sample_weight: WeightsLike | None = None,
    column: str | None = None,
    language: str | None = None,
) -> Candidates:
    """Return each feature's best split of ``node``, or every threshold of the one feature named ``column``.

    ``node`` is an index, or a path such as ``"root"`` or ``"2.1"``. Every figure is computed from ``X``,
    ``y`` and ``sample_weight``, which should be the rows that trained the model.
    """
    model = get_model(model)
    if isinstance(node, str):
        node, _ = resolve_node_path(model, node)
    check_integer("node", node, 0, model.tree.node_count - 1)
    table = encode_training_table(X, model.schema)
    target = (encode_regression_target if model.is_regression else encode_class_target)(y, table.row_count)
    learner = _restore_learner(model)
    subset = learner.select_subset(
        Dataset(table, target, validate_sample_weight(sample_weight, table.row_count))
    )
    rows, leaves, fractions = model.predictor.compute_leaf_membership(model.encode_table(table))
    is_in_subtree = (node <= leaves) & (leaves < model.tree.subtree_end[node])
    row_fractions = np.bincount(rows, fractions * is_in_subtree, table.row_count).astype(np.float64)
    row_weights = row_fractions if subset.weights is None else row_fractions * subset.weights
    if not row_weights.any():
        raise InputError(
            translate(
                "None of these rows reaches node {node}. Pass the rows that trained the model.", node=node
            )
        )

    names = [feature.name for feature in table.schema.features]
    searches = [(feature, learner) for feature in range(len(names))]
    if column is not None:
        if column not in names:
            raise make_unknown_name_error("column", column, names)
        feature = names.index(column)
        searches = [(feature, learner)]
        if not table.schema.feature_columns[feature].is_categorical and learner.binning is None:
            thresholds = _list_thresholds(column, table.columns[feature][row_fractions > 0])
            searches = [
                (feature, replace(learner, binning={column: [threshold]})) for threshold in thresholds
            ]
    results: list[Candidate | None] = [None] * len(searches)

    def store_result(_: int, index: int) -> None:
        results[index] = _evaluate_feature(model, node, subset, row_fractions, *searches[index])

    with create_thread_pool(table, None) as thread_pool:
        thread_pool.run_jobs(store_result, range(len(searches)))
    candidates = [candidate for candidate in results if candidate]
    uses_gain_ratio = isinstance(learner, C45Learner)
    candidates.sort(key=lambda c: -round(c.gain_ratio if uses_gain_ratio else c.gain - c.charge, 12))
    weight = float(row_weights.sum())
    before = _compute_row_impurities(subset.target, row_weights)
    recorded_figures = [values[node] for values in (model.tree.weight, *_compute_impurities(model).values())]
    return Candidates(
        node=node,
        weight=weight,
        criterion=learner.get_criterion_name(target).replace("log_loss", "entropy"),
        before=before,
        rows=candidates,
        is_weighted=model.tree.is_weighted,
        uses_gain_ratio=uses_gain_ratio,
        matches_training=np.allclose([weight, *before.values()], recorded_figures),
    )


def resolve_node_path(model: Model, path: str) -> tuple[int, list[str]]:
    """Return the node at ``path``, and the conditions that lead to it.

    A path is ``root``, or the branches taken from the root, counted from 1 as in the printed tree: ``2.1``.
    """
    formatter = ConditionFormatter(model, has_footnotes=False)
    node = 0
    conditions: list[str] = []
    for step in [] if path == "root" else path.split("."):
        split = formatter.splits[node]
        branch_numbers = [str(branch + 1) for branch in range(len(split.children))] if split else []
        if not split or step not in branch_numbers:
            location = (
                translate("after {condition}", condition=conditions[-1])
                if conditions
                else translate("at the root")
            )
            raise InputError(
                translate(
                    "There is no branch {step!r} {location}, where the tree has {count}. Name a node as "
                    "root, or count branches from 1, as in 2.1.",
                    step=step,
                    location=location,
                    count=len(branch_numbers),
                )
            )
        conditions.append(formatter.format_branch(split, int(step) - 1))
        node = split.children[int(step) - 1]
    return node, conditions


def _format_criterion(name: str) -> str:
    return translate(_CRITERION_NAMES.get(name, name))


def _restore_learner(model: Model) -> Learner:
    """Return the learner that grew ``model``, without the parameters that can exclude a feature."""
    parameters = model.metadata.learner
    learner_type = LEARNERS.get(str(parameters.get("algorithm")))
    if learner_type is None:
        raise InputError(
            translate("This model does not record its algorithm and parameters. Fit it again with glasstree.")
        )
    names = {parameter.name for parameter in fields(learner_type)} - _EXCLUDING_PARAMETERS
    return learner_type(**{name: value for name, value in parameters.items() if name in names})


def _list_thresholds(column_name: str, values: FloatArray) -> list[float]:
    distinct_values = np.unique(values[values == values]).astype(np.float64)
    if len(distinct_values) > MAX_THRESHOLD_COUNT + 1:
        raise InputError(
            translate(
                "{column_name!r} has over {max_threshold_count} thresholds in this node. Omit the "
                "column to list each feature's best split.",
                column_name=column_name,
                max_threshold_count=MAX_THRESHOLD_COUNT,
            )
        )
    return list(compute_rounded_midpoints(distinct_values[:-1], distinct_values[1:]).tolist())


def _evaluate_feature(
    model: Model, node: int, subset: TrainingSubset, row_fractions: FloatArray, feature: int, learner: Learner
) -> Candidate | None:
    """Return one feature's best split of the node's rows, under the whole table's leaf minimums."""
    subset = replace(subset, table=subset.table.select_features([feature]))
    name = subset.table.schema.features[0].name
    if isinstance(learner.binning, Mapping):
        learner = replace(
            learner, binning={key: edges for key, edges in learner.binning.items() if key == name}
        )
    features = learner.prepare_features(subset, ThreadPool(1))
    scored_split = find_best_split(features, learner.build_grower_config(features, subset), row_fractions)
    if scored_split is None:
        return None
    tree = scored_split.stump
    stump = Model(subset.table.schema, tree, classes=subset.target.classes).replace_metadata(
        features_with_missing=model.metadata.features_with_missing
    )
    formatter = ConditionFormatter(stump, has_footnotes=False)
    split = formatter.splits[0]
    assert split
    branch_count = len(split.children)
    gain = tree.gain[0] / tree.weight[0]
    penalty = scored_split.penalty / tree.weight[0]
    split_information = scored_split.split_information / tree.weight[0]
    is_model_feature = model.tree.feature[node] == feature
    return Candidate(
        column=name,
        split=formatter.format_branch(split, 0)
        if branch_count == 2
        else translate(
            "{name} ({branch_count} branches)",
            name=escape_control_characters(name),
            branch_count=branch_count,
        ),
        gain=gain,
        charge=penalty,
        split_information=split_information,
        gain_ratio=(gain - penalty) / split_information,
        after={
            kind: float(values[1:] @ tree.weight_fraction[1:])
            for kind, values in _compute_impurities(stump).items()
        },
        is_chosen=bool(
            is_model_feature and np.isclose(model.tree.gain[node] / model.tree.weight[node], gain)
        ),
    )


def _compute_row_impurities(target: Target, row_weights: FloatArray) -> dict[str, float]:
    if target.is_regression:
        deviations = target.values - np.average(target.values, weights=row_weights)
        return {"variance": float(np.average(deviations**2, weights=row_weights))}
    class_fractions = np.bincount(target.class_indices, row_weights)[None] / row_weights.sum()
    return {name: float(compute_class_impurity(class_fractions, name)[0]) for name in ("entropy", "gini")}


def _compute_impurities(model: Model) -> dict[str, FloatArray]:
    tree = model.tree
    if model.is_regression:
        return {"variance": tree.target_std**2}
    class_fractions = tree.class_weights / np.where(tree.weight > 0, tree.weight, 1.0)[:, None]
    return {
        criterion: compute_class_impurity(class_fractions, criterion) for criterion in ("entropy", "gini")
    }
