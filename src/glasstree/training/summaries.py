"""Text summaries that ``glasstree fit`` prints: how the data was interpreted, and how the tree was tuned."""

import numpy as np

from glasstree.array_types import IntArray
from glasstree.formatting import (
    format_count,
    format_list,
    format_number,
    format_percent,
    format_plural,
    format_table,
)
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner
from glasstree.model.alerts import get_positive_class_index
from glasstree.model.conditions import format_level
from glasstree.model.decision import ThresholdRule
from glasstree.model.model import Model
from glasstree.stored_messages import translate_message
from glasstree.table.schema import ColumnKind
from glasstree.table.table import Table
from glasstree.table.target import Target
from glasstree.training.pipeline import FitResult
from glasstree.translation import mark_message, translate
from glasstree.tuning.grid_search import GridSearchResult
from glasstree.tuning.pruning_curve import PruningCurve
from glasstree.tuning.validation_loss import PruningPoint

_MAX_LISTED_CLASSES = 10
_MAX_LISTED_FEATURES = 30
_MAX_LISTED_CANDIDATES = 10
_LEAF_COUNT_RATIO = 1.3  # Consecutive rows of the pruning curve differ by at least this factor.
_TITLE_BY_KIND: dict[ColumnKind, str] = {
    "number": mark_message("Numeric features"),
    "category": mark_message("Categorical features, with level counts"),
    "time": mark_message("Datetime features"),
}


def format_target_summary(target: Target, class_row_counts: IntArray | None = None) -> str:
    """Return one line with the task, and the target's range or the row count of each class.

    Pass ``class_row_counts`` if ``target`` holds only a sample of the rows.
    """
    if target.is_regression:
        minimum = format_number(target.values.min())
        maximum = format_number(target.values.max())
        return translate(
            "Target {name!r}: regression, from {minimum} to {maximum}.",
            name=target.name,
            minimum=minimum,
            maximum=maximum,
        )
    if class_row_counts is None:
        class_row_counts = np.bincount(target.class_indices, minlength=len(target.classes))
    class_texts = [
        f"{label!r} ({format_count(row_count)})"
        for label, row_count in zip(target.classes, class_row_counts.tolist(), strict=True)
    ]
    return translate(
        "Target {name!r}: classification into {class_texts}.",
        name=target.name,
        class_texts=format_list(class_texts, _MAX_LISTED_CLASSES),
    )


def format_feature_summary(table: Table) -> list[str]:
    """Return one line per kind of feature in ``table``, and one that counts any missing values.

    The lines let a user notice a misread column before relying on the tree.
    """
    columns = table.schema.feature_columns
    lines = []
    for kind, title in _TITLE_BY_KIND.items():
        feature_texts = [
            f"{column.name} ({format_count(len(column.levels))})" if column.is_categorical else column.name
            for column in columns
            if column.kind == kind
        ]
        if feature_texts:
            lines.append(
                translate(
                    "{title}: {features}.",
                    title=translate(title),
                    features=format_list(feature_texts, _MAX_LISTED_FEATURES),
                )
            )
    missing_counts = [int(np.count_nonzero(np.isnan(values))) for values in table.columns]
    missing_texts = [
        f"{column.name} ({format_count(missing_count)})"
        for column, missing_count in zip(columns, missing_counts, strict=True)
        if missing_count
    ]
    if missing_texts:
        lines.append(
            translate(
                "Missing values: {missing_texts}.",
                missing_texts=format_list(missing_texts, _MAX_LISTED_FEATURES),
            )
        )
    return lines


def describe_inferred_task(target: Target) -> list[str]:
    """Return how to override the task inferred from a numeric target, unless that target is binary."""
    if len(target.classes) == 2:
        return []
    return [
        translate(
            "If that is the wrong task, use --task {task}.",
            task="classification" if target.is_regression else "regression",
        )
    ]


def describe_duplicates(
    duplicate_count: int, examined_count: int, row_count: int, split_column: str | None
) -> list[str]:
    """Return what becomes of the duplicates among ``examined_count`` of the ``row_count`` rows."""
    if not duplicate_count:
        return []
    scope = (
        ""
        if examined_count == row_count
        else translate(" in a sample of {rows}", rows=format_plural(examined_count, "row"))
    )
    splitting = (
        translate("{split_column!r} decides each split", split_column=split_column)
        if split_column
        else translate("they stay on one side of each split")
    )
    return [
        translate(
            "Found {rows}{scope}. A row and its duplicates count once as evidence, and {splitting}.",
            rows=format_plural(duplicate_count, "duplicate row"),
            scope=scope,
            splitting=splitting,
        )
    ]


def describe_monotonic_constraints(model: Model, learner: Learner) -> list[str]:
    """Return a sentence for each constraint that ``learner`` applied."""
    if not isinstance(learner, CartLearner):
        return []
    if (directions := learner.resolve_monotonic_directions(model.schema, len(model.classes))) is None:
        return []
    subject = translate("The predicted {target}", target=model.target)
    if not model.is_regression:
        subject = translate(
            "The probability of {label}", label=format_level(model.classes[get_positive_class_index(model)])
        )
        directions = directions if model.positive_index else -directions  # They are for the second class.
    return [
        translate("{subject} never falls as {name} rises.", subject=subject, name=feature.name)
        if direction > 0
        else translate("{subject} never rises as {name} rises.", subject=subject, name=feature.name)
        for feature, direction in zip(model.schema.features, directions.tolist(), strict=True)
        if direction
    ]


def describe_fit(result: FitResult) -> list[str]:
    """Return what a user should know about how the tree's size and threshold were selected."""
    messages = []
    if result.pruning_curve and not result.pruning_curve.is_validated:
        messages.append(
            translate("The tree is not validated: with so few rows, any of its splits may be due to chance.")
        )
    elif result.pruning_curve and not result.pruning_curve.beats_baseline:
        messages.append(
            translate(
                "The tree found nothing: no split significantly improved the validation loss. To grow a "
                "tree regardless, use --algorithm cart, c45 or id3."
            )
        )
    if (threshold := result.threshold) and threshold.objective:
        counts = threshold.validation_counts
        messages.append(
            translate(
                "The threshold for {objective} is {value}. Out of fold, its recall was {recall} and its "
                "precision {precision}, with a specificity of {specificity}.",
                objective=translate_message(str(threshold.objective)),
                value=format_number(threshold.value),
                recall=format_percent(counts.recall),
                precision=format_percent(counts.precision),
                specificity=format_percent(counts.specificity),
            )
        )
        if threshold.warning:
            messages.append(translate_message(threshold.warning))
    return messages


def describe_constant_decision(model: Model) -> list[str]:
    """Return a warning if the model's threshold makes every leaf predict the positive class."""
    if not isinstance(model.decision, ThresholdRule):
        return []
    tree = model.tree
    if tree.value[tree.is_leaf, get_positive_class_index(model)].min() < model.decision.threshold:
        return []
    return [
        translate(
            "At this threshold the tree predicts {label} for every row, so it rules nothing out. Allow more "
            "leaves, or set a higher threshold or a lower sensitivity.",
            label=format_level(model.decision.positive),
        )
    ]


def format_pruning_curve(pruning_curve: PruningCurve, selected_point: PruningPoint) -> str:
    """Return a table of cross-validated loss by leaf count.

    The points are thinned to fit a screen, but ``selected_point`` and the best point are always listed.
    """
    best_point = min(pruning_curve.points, key=lambda point: point.loss)
    rows = [
        [
            "",
            translate("Leaves"),
            translate("Loss"),
            translate("Standard error"),
            translate("Shrinkage"),
            translate("Method"),
        ]
    ]
    next_leaf_count = 0.0
    for point in pruning_curve.points:
        labels = []
        if point is selected_point:
            labels.append(translate("selected"))
        if point is best_point:
            labels.append(translate("best"))
        if not labels and point.n_leaves < next_leaf_count:
            continue
        next_leaf_count = point.n_leaves * _LEAF_COUNT_RATIO
        has_standard_error = not np.isnan(point.standard_error)
        rows.append(
            [
                ", ".join(labels),
                format_count(point.n_leaves),
                format_number(point.loss, 4, keep_zeros=True),
                format_number(point.standard_error, 2, keep_zeros=True) if has_standard_error else "",
                format_number(point.shrinkage),
                point.method,
            ]
        )
    scoring = pruning_curve.scoring
    loss_name = scoring.removeprefix("neg_") if scoring.startswith("neg_") else f"1 - {scoring}"
    return translate(
        "Leaf count against cross-validated loss ({loss_name}):\n{rows}",
        loss_name=loss_name,
        rows=format_table(rows),
    )


def format_search_results(search_result: GridSearchResult) -> str:
    """Return a table of the best candidates, best first, with their mean and standard deviation over folds.

    These scores selected the model, so they are optimistically biased.
    """
    means = search_result.scores.mean(axis=1)
    stds = search_result.scores.std(axis=1)
    candidate_indices = np.argsort(-means, kind="stable")[:_MAX_LISTED_CANDIDATES].tolist()
    rows = [[translate("Rank"), *search_result.candidates[0], search_result.scoring, translate("Std")]]
    for rank, index in enumerate(candidate_indices, start=1):
        rows.append(
            [
                str(rank),
                *map(str, search_result.candidates[index].values()),
                format_number(means[index], 4, keep_zeros=True),
                format_number(stds[index], 2, keep_zeros=True),
            ]
        )
    candidate_count, fold_count = search_result.scores.shape
    title = translate(
        "The best of {candidates} over {folds}",
        candidates=format_plural(candidate_count, "candidate"),
        folds=format_plural(fold_count, "fold"),
    )
    return f"{title}:\n{format_table(rows)}"
