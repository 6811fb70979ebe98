"""The options of ``train_model``, which are the flags of ``glasstree fit`` spelled with underscores."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Real
from typing import Any, Literal, TypedDict

from glasstree.errors import InputError, make_unknown_name_error
from glasstree.evaluate.thresholds import (
    AlertBudget,
    PrecisionTarget,
    RecallTarget,
    SpecificityTarget,
    ThresholdObjective,
)
from glasstree.learn.cart import CartLearner, ClassValues, CostMatrix, MonotonicConstraints
from glasstree.learn.id3_c45 import TEXTBOOK_PARAMETERS
from glasstree.learn.learner import Binning, ClassWeight
from glasstree.parameter_checks import check_choice, check_integer, check_number
from glasstree.table.column_format import DateOrder, DecimalSeparator
from glasstree.table.files import ReadOptions
from glasstree.table.ordering import OrderedFeatures, check_ordered_features
from glasstree.table.schema import Level
from glasstree.table.target import Target, Task
from glasstree.training.config import ALGORITHMS, TrainingConfig
from glasstree.training.loading import ColumnRoles
from glasstree.translation import translate
from glasstree.tuning.grid_search import ParameterGrid

DEFAULT_TEST_FRACTION = 0.25


class LearnerOptions(TypedDict, total=False):
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: float
    min_samples_split: float
    class_weight: ClassWeight
    growth: Literal["best", "greedy"]
    threshold_step: Mapping[str, float] | None
    binning: Binning
    max_bins: int | None
    soft_margin: float
    shrinkage: float
    criterion: str
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    max_features: float | str | None
    random_state: int | None
    monotonic_cst: MonotonicConstraints | None
    category_splits: Literal["subset", "single"]
    level_penalty: float
    gaps: Literal["learned", "surrogate"]
    max_surrogates: int
    ccp_alpha: float
    ccp_risk: Literal["impurity", "error"]
    priors: ClassValues | None
    costs: CostMatrix | None
    pruning: Literal["error_based", "pessimistic", "reduced_error", "none"] | None
    confidence: float
    subtree_raising: bool
    pruning_folds: int
    laplace: bool
    mdl: bool
    average_gain_filter: bool
    cuts: Literal["data", "midpoint"]
    textbook: bool


class ReaderOptions(TypedDict, total=False):
    encoding: str
    separator: str | None
    decimal: DecimalSeparator | None
    sheet: str | int | None
    header_row: int | None
    first_row: int | None
    last_row: int | None
    keep_empty_rows: bool
    missing: Sequence[str] | None
    column_missing: Mapping[str, Any] | Sequence[str]
    date_order: DateOrder | None
    century_start: int | None
    numbers: Sequence[str]
    match_case: bool


class TrainingOptions(LearnerOptions, ReaderOptions, total=False):
    out: str | os.PathLike[str] | None
    algorithm: Literal["auto", "id3", "c45", "cart"]
    task: Task | None
    positive: Level | None
    n_jobs: int | None
    cluster: str | None
    weights: str | None
    ignore: Sequence[str]
    use: Sequence[str]
    categories: Sequence[str]
    ordered_features: OrderedFeatures | None
    group: str | None
    time: str | None
    no_score: bool
    test_share: float
    cv: int | None
    stability: bool
    seed: int
    rule: Literal["penalized", "near_best", "one_se", "best"] | None
    curve: bool
    grid: ParameterGrid | None
    metric: str | None
    folds: int | None
    threshold: float | None
    recall: float | None
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    alert_rate: float | None


# ``missing`` is the reader's list of missing-value tokens, so CART's parameter has another option name.
_PARAMETER_BY_OPTION = {name: name for name in LearnerOptions.__optional_keys__} | {
    "gaps": "missing",
    "threshold_step": "threshold_steps",
}
_OBJECTIVE_BY_OPTION: dict[str, Callable[[float], ThresholdObjective]] = {
    "recall": RecallTarget,
    "sensitivity": RecallTarget,
    "specificity": SpecificityTarget,
    "precision": PrecisionTarget,
    "alert_rate": AlertBudget,
}


def convert_grid_options(grid: ParameterGrid) -> ParameterGrid:
    """Return ``grid`` with each option name replaced by the name of the learner's parameter."""
    return {_PARAMETER_BY_OPTION[name]: values for name, values in grid.items()}


def format_flag(option_name: str) -> str:
    return "--" + option_name.replace("_", "-")


def check_option_names(options: Mapping[str, object]) -> None:
    for name in options.keys() - TrainingOptions.__optional_keys__:
        raise make_unknown_name_error("option", name, sorted(TrainingOptions.__optional_keys__))


def reject_options(options: Mapping[str, object], names: Iterable[str], reason: str) -> None:
    """Raise ``InputError`` if one of ``names`` is set, because it would have no effect."""
    for name in sorted(names):
        if options.get(name) is not None and options[name] is not False:
            flag = format_flag(name)
            raise InputError(
                translate(
                    "{flag} {reason}. Change the other options, or omit {flag}.", flag=flag, reason=reason
                )
            )


def build_column_roles(target: str, options: Mapping[str, Any]) -> ColumnRoles:
    def get_names(option_name: str) -> Sequence[str]:
        names = options.get(option_name) or ()
        return [names] if isinstance(names, str) else names

    return ColumnRoles(
        target=target,
        weights=options.get("weights"),
        group=options.get("group"),
        time=options.get("time"),
        ignore=get_names("ignore"),
        use=get_names("use"),
        categories=get_names("categories"),
        ordered=check_ordered_features(options.get("ordered_features")),
    )


def build_read_options(options: Mapping[str, Any]) -> ReadOptions:
    return ReadOptions(**{name: options[name] for name in ReaderOptions.__optional_keys__ if name in options})


def get_test_fraction(options: Mapping[str, Any]) -> float | None:
    """Return the fraction of rows to hold out, or None to skip the held-out evaluation."""
    test_fraction: float = options.get("test_share", DEFAULT_TEST_FRACTION)
    if not 0 < test_fraction < 1:
        raise InputError(f"--test-share must be between 0 and 1, such as 0.25; got {test_fraction}.")
    return None if options.get("no_score") else test_fraction


def build_training_config(options: Mapping[str, Any]) -> TrainingConfig:
    """Build the learner and its tuning settings. Raise ``InputError`` for an option that has no effect."""
    algorithm = options.get("algorithm", "auto")
    check_choice("algorithm", algorithm, ALGORITHMS)
    check_choice("task", options.get("task"), (None, "classification", "regression"))
    check_integer("seed", options.get("seed", 0), 0)
    check_integer("cv", options.get("cv"), 2, allow_none=True)
    check_integer("folds", options.get("folds"), 2, allow_none=True)
    values = {name: options[name] for name in _PARAMETER_BY_OPTION if name in options}
    if values.get("pruning") == "none":
        values["pruning"] = None
    grid = options.get("grid") or {}
    threshold = _resolve_threshold(options)
    _check_tuning_options(algorithm, options, threshold)
    for name in grid.keys() - _PARAMETER_BY_OPTION.keys():
        raise InputError(f"--grid: {make_unknown_name_error('option', name, sorted(_PARAMETER_BY_OPTION))}")
    _check_options_apply(sorted([*values, *grid]), algorithm)
    if values.get("textbook"):
        for name in sorted(TEXTBOOK_PARAMETERS.keys() & {*values, *grid}):
            raise InputError(
                translate("--textbook determines {flag}. Omit one of them.", flag=format_flag(name))
            )
    if repeated_names := values.keys() & grid.keys():
        flag = format_flag(min(repeated_names))
        raise InputError(f"{flag} is also in --grid. Give either a single value or a list to search.")

    parameters = {_PARAMETER_BY_OPTION[name]: value for name, value in values.items()}
    if algorithm == "auto":
        parameters |= {"scoring": options.get("metric"), "rule": options.get("rule")}
    return TrainingConfig(
        learner=ALGORITHMS[algorithm](**parameters),
        grid=convert_grid_options(grid),
        scoring=options.get("metric"),
        folds=options.get("folds"),
        seed=options.get("seed", 0),
        threshold=threshold,
        n_jobs=options.get("n_jobs"),
    )


def orient_monotonic_constraints(config: TrainingConfig, target: Target) -> TrainingConfig:
    """Restate constraints that the user gave for the positive class: CART's are for the second class."""
    if target.positive_index != 0 or not isinstance(config.learner, CartLearner):
        return config

    def negate_directions(constraints: Any) -> Any:
        if isinstance(constraints, Mapping):
            return {name: negate_directions(direction) for name, direction in constraints.items()}
        if isinstance(constraints, Iterable) and not isinstance(constraints, str):
            return [negate_directions(direction) for direction in constraints]
        return -constraints if constraints in (-1, 1) else constraints  # The learner rejects invalid values.

    learner = replace(config.learner, monotonic_cst=negate_directions(config.learner.monotonic_cst))
    grid = {
        name: negate_directions(axis) if name == "monotonic_cst" else axis
        for name, axis in config.grid.items()
    }
    return replace(config, learner=learner, grid=grid)


def _resolve_threshold(options: Mapping[str, Any]) -> ThresholdObjective | float | None:
    names = [name for name in ("threshold", *_OBJECTIVE_BY_OPTION) if options.get(name) is not None]
    if len(names) > 1:
        flags = " and ".join(map(format_flag, names))
        raise InputError(f"{flags} are mutually exclusive, because each selects the threshold. Set only one.")
    if not names:
        return None
    [name] = names
    if isinstance(options[name], Real) and options[name] > 1:
        raise InputError(
            translate(
                "{flag} must be a fraction: write 0.95 for 95%; got {value}.",
                flag=format_flag(name),
                value=options[name],
            )
        )
    check_number(name, options[name], 0, 1)
    return float(options[name]) if name == "threshold" else _OBJECTIVE_BY_OPTION[name](options[name])


def _check_tuning_options(
    algorithm: str, options: Mapping[str, object], threshold: ThresholdObjective | float | None
) -> None:
    if algorithm == "auto":
        reject_options(options, ["grid"], translate("requires --algorithm cart, c45 or id3"))
        return
    reject_options(options, ["rule", "curve"], translate("requires --algorithm auto"))
    if not options.get("grid"):
        unused_names = ["metric"] if isinstance(threshold, ThresholdObjective) else ["metric", "folds"]
        reject_options(options, unused_names, translate("requires --grid or --algorithm auto"))


def _check_options_apply(option_names: Iterable[str], algorithm: str) -> None:
    """Raise ``InputError`` for a hyperparameter that ``algorithm`` lacks, naming those that have it."""
    for option_name in option_names:
        supporting_algorithms = [
            name
            for name, learner_type in ALGORITHMS.items()
            if any(field.name == _PARAMETER_BY_OPTION[option_name] for field in fields(learner_type))
        ]
        if algorithm not in supporting_algorithms:
            raise InputError(
                translate(
                    "{flag} does not apply to --algorithm {algorithm}. Omit it, or use "
                    "--algorithm {choices}.",
                    flag=format_flag(option_name),
                    algorithm=algorithm,
                    choices=translate(" or ").join(supporting_algorithms),
                )
            )
