"""The option groups of ``glasstree fit``, whose keys are the keyword arguments of ``train_model``."""

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Annotated, Literal, TypedDict

import typer

from glasstree.errors import InputError, make_unknown_name_error
from glasstree.translation import translate

Algorithm = Literal["auto", "id3", "c45", "cart"]

_VALUE_BY_KEYWORD = {"none": None, "true": True, "false": False}
_MAX_QUOTED_LENGTH = 60  # Characters of an invalid value that an error message repeats.

_size_option = partial(typer.Option, rich_help_panel="Tree size")
_shared_option = partial(typer.Option, rich_help_panel="ID3, C4.5 and CART")
_cart_option = partial(typer.Option, rich_help_panel="CART")
_c45_option = partial(typer.Option, rich_help_panel="C4.5")
_column_option = partial(typer.Option, metavar="COLUMN", rich_help_panel="Columns")
_threshold_option = partial(
    typer.Option, rich_help_panel="Decision threshold, selected on out-of-fold predictions"
)
_tuning_option = partial(typer.Option, rich_help_panel="Tuning by cross-validation")


class LearnerOptions(TypedDict, total=False):
    """An option group of the learners' hyperparameters.

    A parameter that accepts several types is declared as ``str`` and converted by ``parse_option_value``.
    That keeps the count ``1`` distinct from the fraction ``1.0``.
    """

    max_leaf_nodes: Annotated[
        int, _size_option("--max-leaf-nodes", help="The maximum number of leaves. For auto and cart.")
    ]
    max_depth: Annotated[int, _size_option("--max-depth", help="The maximum depth of the tree.")]
    min_samples_leaf: Annotated[
        str,
        _size_option(
            "--min-samples-leaf",
            metavar="N",
            help="The minimum number of rows in a leaf. For auto and cart, may be a fraction of the rows.",
        ),
    ]
    min_samples_split: Annotated[
        str,
        _size_option("--min-samples-split", metavar="N", help="The minimum number of rows to split a node."),
    ]
    growth: Annotated[
        Literal["best", "greedy"],
        _size_option(
            "--growth", help="For auto: let validation select among several methods, or grow greedily."
        ),
    ]
    threshold_step: Annotated[
        list[str],
        _size_option(
            "--threshold-step",
            metavar="COLUMN=STEP",
            help="For auto: split this column only at multiples of STEP. Repeatable.",
        ),
    ]

    class_weight: Annotated[
        list[str],
        _shared_option(
            "--class-weight",
            metavar="VALUE",
            help="'balanced', or a weight per class such as ok=1,fraud=20. Also for auto.",
        ),
    ]
    binning: Annotated[
        list[str],
        _shared_option(
            "--binning",
            metavar="VALUE",
            help='Split numeric features only at bin edges: quantile, kmeans or {"age": [30, 50]}.',
        ),
    ]
    max_bins: Annotated[
        int,
        _shared_option(
            "--max-bins", help="The maximum number of bins per feature. Default: 255, or 4 for id3."
        ),
    ]
    soft_margin: Annotated[
        float,
        _shared_option(
            "--soft-margin",
            help="Blend both branches for values within this fraction of the feature's range of a threshold.",
        ),
    ]
    shrinkage: Annotated[
        float,
        _shared_option(
            "--shrinkage", help="Shrink each node's prediction toward its parent's; the strength is in rows."
        ),
    ]

    criterion: Annotated[
        str,
        _cart_option(
            "--criterion",
            help="gini, entropy or hellinger for classification; squared_error, absolute_error or poisson "
            "for regression. Also for auto.",
        ),
    ]
    min_weight_fraction_leaf: Annotated[
        float,
        _cart_option(
            "--min-weight-fraction-leaf", help="The minimum fraction of the total weight in a leaf."
        ),
    ]
    min_impurity_decrease: Annotated[
        float, _cart_option("--min-impurity-decrease", help="The minimum impurity decrease of a split.")
    ]
    max_features: Annotated[
        str,
        _cart_option(
            "--max-features",
            metavar="VALUE",
            help="The number of features sampled per split: a count, a fraction, sqrt or log2.",
        ),
    ]
    random_state: Annotated[int, _cart_option("--random-state", help="The random seed for --max-features.")]
    monotonic_cst: Annotated[
        list[str],
        _cart_option(
            "--monotonic-cst",
            metavar="VALUE",
            help="Monotonic constraints, such as income=1,debt=-1. Also for auto. Repeatable.",
        ),
    ]
    category_splits: Annotated[
        Literal["subset", "single"],
        _cart_option(
            "--category-splits", help="Split off any subset of a categorical feature's levels, or one level."
        ),
    ]
    level_penalty: Annotated[
        float,
        _cart_option(
            "--level-penalty", help="A subset split's penalty, in bits per level beyond the second."
        ),
    ]
    # The flag is not --missing, because that is the reader's list of missing-value tokens.
    gaps: Annotated[
        Literal["learned", "surrogate"],
        _cart_option("--gaps", help="The strategy for routing rows with a missing value."),
    ]
    max_surrogates: Annotated[
        int,
        _cart_option("--max-surrogates", help="The maximum number of surrogate splits per node. Default: 5."),
    ]
    ccp_alpha: Annotated[
        float, _cart_option("--ccp-alpha", help="The penalty per leaf in cost-complexity pruning.")
    ]
    ccp_risk: Annotated[
        Literal["impurity", "error"],
        _cart_option("--ccp-risk", help="The risk that cost-complexity pruning minimises."),
    ]
    priors: Annotated[
        list[str], _cart_option("--priors", metavar="VALUE", help="Class priors, such as ok=0.99,fraud=0.01.")
    ]
    costs: Annotated[
        list[str],
        _cart_option(
            "--costs",
            metavar="VALUE",
            help='Misclassification costs by true class, then predicted class: {"fraud": {"ok": 20}}.',
        ),
    ]

    textbook: Annotated[
        bool,
        _c45_option(
            "--textbook",
            help="Plain C4.5: the highest gain ratio, midpoint thresholds, no minimum leaf size, no pruning.",
        ),
    ]
    pruning: Annotated[
        Literal["error_based", "pessimistic", "reduced_error", "none"],
        _c45_option("--pruning", help="The pruning method."),
    ]
    confidence: Annotated[
        float,
        _c45_option(
            "--confidence",
            help="The confidence factor of error-based pruning; smaller values prune more. Default: 0.25.",
        ),
    ]
    subtree_raising: Annotated[
        bool,
        _c45_option(
            "--subtree-raising/--no-subtree-raising",
            help="Let pruning replace a node with its largest branch. Default: on.",
        ),
    ]
    pruning_folds: Annotated[
        int,
        _c45_option(
            "--pruning-folds", help="Reduced-error pruning holds out one of this many folds. Default: 3."
        ),
    ]
    laplace: Annotated[bool, _c45_option("--laplace", help="Apply Laplace smoothing to leaf probabilities.")]
    mdl: Annotated[
        bool,
        _c45_option(
            "--mdl/--no-mdl", help="Penalise a numeric split for its candidate thresholds. Default: on."
        ),
    ]
    average_gain_filter: Annotated[
        bool,
        _c45_option(
            "--average-gain-filter/--no-average-gain-filter",
            help="Exclude splits with below-average information gain. Default: on.",
        ),
    ]
    cuts: Annotated[
        Literal["data", "midpoint"],
        _c45_option("--cuts", help="Put each threshold at a training value, or midway between two."),
    ]


class TuningOptions(TypedDict, total=False):
    """An option group for the cross-validation of ``--algorithm auto`` and ``--grid``."""

    rule: Annotated[
        Literal["penalized", "near_best", "one_se", "best"],
        _tuning_option(
            "--rule",
            help="For auto: how the size is selected. Default: penalized, or near_best in regression.",
        ),
    ]
    curve: Annotated[
        bool, _tuning_option("--curve", help="For auto: print the cross-validated loss by leaf count.")
    ]
    grid: Annotated[
        list[str],
        _tuning_option(
            "--grid",
            metavar="OPTION=VALUES",
            help="Search these values of an option, such as max-depth=3,5,none. Repeatable.",
        ),
    ]
    metric: Annotated[
        str,
        _tuning_option(
            "--metric",
            help="The metric to optimise, such as brier, log_loss, accuracy, roc_auc, average_precision "
            "or mse.",
        ),
    ]
    folds: Annotated[int, _tuning_option("--folds", min=2, help="The number of folds. Default: 5.")]


class ThresholdOptions(TypedDict, total=False):
    """An option group for the decision threshold of a two-class model. At most one may be set."""

    threshold: Annotated[
        float,
        _threshold_option("--threshold", help="Predict the positive class from this probability upward."),
    ]
    recall: Annotated[
        float,
        _threshold_option("--recall", help="Select the threshold that finds this fraction of the positives."),
    ]
    sensitivity: Annotated[float, _threshold_option("--sensitivity", help="The same as --recall.")]
    specificity: Annotated[
        float,
        _threshold_option(
            "--specificity", help="Select the threshold that passes this fraction of the negatives."
        ),
    ]
    precision: Annotated[
        float,
        _threshold_option(
            "--precision", help="Select the threshold at which this fraction of alerts is correct."
        ),
    ]
    alert_rate: Annotated[
        float,
        _threshold_option(
            "--alert-rate", help="Select the threshold that alerts on at most this fraction of rows."
        ),
    ]


class ColumnOptions(TypedDict, total=False):
    """An option group of column names, as the user typed them."""

    weights: Annotated[str, _column_option("--weights", help="The column of sample weights.")]
    ignore: Annotated[list[str], _column_option("--ignore", help="Exclude this column. Repeatable.")]
    use: Annotated[
        list[str], _column_option("--use", help="Keep this column even if it would be dropped. Repeatable.")
    ]
    ordered: Annotated[
        list[str],
        _column_option(
            "--ordered",
            metavar="COLUMN=LEVELS",
            help="Order a column's categories, lowest first, such as grade=A,B,C. Repeatable.",
        ),
    ]
    unordered: Annotated[
        list[str], _column_option("--unordered", help="Ignore the order that the file declares. Repeatable.")
    ]
    group: Annotated[
        str, _column_option("--group", help="Keep each group's rows, such as a patient's, in the same fold.")
    ]
    time: Annotated[
        str, _column_option("--time", help="Hold out only rows that are later than the training rows.")
    ]


def parse_option_value(text: str) -> object:
    """Parse a hyperparameter's value.

    The accepted forms, in order of precedence, are ``none``, ``true`` and ``false`` in any case; JSON,
    including numbers; a percentage; and pairs such as ``ok=1,fraud=20``, which give a dict. Other text is
    returned as is.
    """
    if text.lower() in _VALUE_BY_KEYWORD:
        return _VALUE_BY_KEYWORD[text.lower()]
    try:
        return json.loads(f"0{text}" if text.startswith(".") else text)  # JSON rejects ".5".
    except ValueError, RecursionError:
        if text.startswith(("{", "[")):
            raise InputError(
                f"{text[:_MAX_QUOTED_LENGTH]!r} is not valid JSON. Put double quotes around each name."
            ) from None
    if re.fullmatch(r"[0-9]*\.?[0-9]+%", text):
        return float(Decimal(text[:-1]) / 100)
    pairs = [item.rpartition("=") for item in text.split(",")]
    if all(name for name, _, _ in pairs):
        return _merge_dicts([{name.strip(): parse_option_value(value.strip())} for name, _, value in pairs])
    return text


def parse_option_values(options: Mapping[str, object]) -> dict[str, object]:
    """Parse the text values of an option group. The occurrences of a repeated option give one dict."""
    values = dict(options)
    for name, value in options.items():
        if isinstance(value, str):
            values[name] = parse_option_value(value)
        elif isinstance(value, list):
            values[name] = _parse_occurrences(value)
    return values


def _parse_occurrences(texts: Sequence[str]) -> object:
    values = list(map(parse_option_value, texts))
    if len(values) == 1:
        return values[0]
    dicts = []
    for text, value in zip(texts, values, strict=True):
        if not isinstance(value, dict):
            raise InputError(
                translate("Each value of a repeated option must be NAME=VALUE; got {text!r}.", text=text)
            )
        dicts.append(value)
    return _merge_dicts(dicts)


def _merge_dicts(dicts: Sequence[Mapping[str, object]]) -> dict[str, object]:
    merged: dict[str, object] = {}
    for items in dicts:
        for name, value in items.items():
            if merged.setdefault(name, value) != value:
                raise InputError(translate("{name!r} is given two values. Give it one.", name=name))
    return merged


def parse_level_orders(assignments: Sequence[str], unordered_names: Sequence[str]) -> dict[str, object]:
    """Parse ``--ordered`` and ``--unordered`` into ``ordered_features``. Levels may be a JSON list."""
    orders: dict[str, object] = dict.fromkeys(unordered_names, False)
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if not (name and text):
            raise InputError(f"--ordered {assignment!r} must have the form grade=A,B,C.")
        if name in orders:
            raise InputError(f"Column {name!r} is named twice by --ordered or --unordered. Name it once.")
        orders[name] = (
            parse_option_value(text) if text.startswith("[") else list(map(str.strip, text.split(",")))
        )
    return orders


def parse_grid(grid_axes: Sequence[str]) -> dict[str, list[object]]:
    """Parse the ``--grid`` options into lists of values, keyed by option name.

    An axis is written ``max-depth=3,5,none`` or ``max_depth=[3,5,null]``: a flag of ``LearnerOptions``, then
    comma-separated values or a JSON list. Axes for the same flag are concatenated.
    """
    option_names = list(LearnerOptions.__annotations__)
    grid: dict[str, list[object]] = {}
    for axis in grid_axes:
        name_text, _, values_text = axis.partition("=")
        option_name = _normalize_option_name(name_text)
        if option_name not in option_names:
            raise InputError(f"--grid: {make_unknown_name_error('option', option_name, option_names)}")
        if not values_text.strip():
            raise InputError(f"--grid {axis!r} lists no values. Use the form max-depth=3,5,none.")
        grid.setdefault(option_name, []).extend(_parse_grid_values(values_text))
    return grid


def _normalize_option_name(text: str) -> str:
    return text.strip().lstrip("-").replace("-", "_")


def _parse_grid_values(text: str) -> list[object]:
    if not text.startswith("["):
        return [parse_option_value(item.strip()) for item in text.split(",")]
    values = parse_option_value(text)
    assert isinstance(values, list)  # Text that starts with "[" is a JSON list or an error.
    return values
