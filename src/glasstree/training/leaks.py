"""Find features that seem to be recorded after the target is known."""

from collections.abc import Iterator

import numpy as np

from glasstree.array_types import Array, BoolArray, IntArray
from glasstree.formatting import format_count, format_percent, format_plural
from glasstree.learn.cart import CartLearner
from glasstree.model.conditions import format_level
from glasstree.stored_messages import format_message
from glasstree.table.dataset import Dataset
from glasstree.table.table import Table
from glasstree.table.target import Target
from glasstree.training.provenance import find_common_levels
from glasstree.translation import ENGLISH, use_language

MIN_ROW_COUNT = 30  # With fewer rows, ordinary features are perfect predictors by chance.
SAMPLE_ROWS = 10_000
MIN_LEAK_R2 = 0.95
MAX_LEAK_COUNT = 10

MIN_INDICATOR_POSITIVES = 20
MIN_INDICATOR_RECALL = 0.25
MIN_INDICATOR_PRECISION = 0.98
# With more positives than this, a legitimate feature can reach the same precision.
MAX_POSITIVE_RATE = 0.25
# Each level must qualify by itself: among thousands of small levels, some have only positives by chance.
MIN_LEVEL_POSITIVES = 10

_MAX_LISTED_LEVELS = 3
_PRECHECK_NEGATIVE_ROWS = 2_000


def find_suspected_leaks(dataset: Dataset) -> dict[str, str]:
    """Return the evidence against each suspected feature, by name. Copies of a row are no evidence."""
    rows = dataset.find_original_rows()
    return _find_indicators(dataset, rows) | _find_perfect_predictors(dataset, rows)


def _find_perfect_predictors(dataset: Dataset, rows: IntArray) -> dict[str, str]:
    """Return the features that alone predict the target almost perfectly.

    A leak dominates any small tree, so only that tree's most important feature is tested, on other rows.
    """
    table, target = dataset.table, dataset.target
    rows = rows[_sample_balanced_rows(target.take(rows))]
    if len(rows) < MIN_ROW_COUNT or np.ptp(target.values[rows]) == 0:
        return {}
    train, test = (Dataset(table, target).take(rows[parity::2]) for parity in (0, 1))
    class_count = len(target.classes)
    y_true = test.target.values[:, None]
    if class_count:
        y_true = (y_true == np.arange(class_count)).astype(np.float64)
    # Two leaves per class can separate the classes. A continuous target needs more.
    learner = CartLearner(max_leaf_nodes=2 * class_count or 32, level_penalty=1.0)
    leaks: dict[str, str] = {}
    features = list(range(len(table.columns)))
    while features and len(leaks) < MAX_LEAK_COUNT:
        tree = learner.grow_unpruned(
            Dataset(train.table.select_features(features), train.target), n_jobs=1
        ).tree
        feature = features.pop(int(tree.compute_importances(len(features)).argmax()))
        model = learner.fit(Dataset(train.table.select_features([feature]), train.target), n_jobs=1)
        residuals = model.predict_values(test.table.select_features([feature]), n_jobs=1) - y_true
        r_squared = 1 - (residuals**2).sum() / (((y_true - model.tree.value[0]) ** 2).sum() or np.nan)
        if not r_squared >= MIN_LEAK_R2:
            break
        leaks[table.schema.features[feature].name] = format_message(
            "it alone explains {r_squared} of the variation in {name!r}; check that it is known "
            "before the outcome is",
            r_squared=format_percent(r_squared),
            name=target.name,
        )
    return leaks


def _sample_balanced_rows(target: Target) -> IntArray:
    """Return a random sample, sorted by class, with the same limit on the rows of each class."""
    rows = np.random.default_rng(0).permutation(len(target.values))
    if target.is_regression:
        return rows[:SAMPLE_ROWS]
    class_indices = target.class_indices[rows].astype(np.int16)
    order = np.argsort(class_indices, kind="stable")
    class_counts = np.bincount(class_indices)
    indices_in_class = np.arange(len(rows)) - np.repeat(class_counts.cumsum() - class_counts, class_counts)
    return rows[order[indices_in_class < max(SAMPLE_ROWS // len(class_counts), 4)]]


@use_language(ENGLISH)  # The result is stored.
def _find_indicators(dataset: Dataset, rows: IntArray) -> dict[str, str]:
    """Return the features with a condition that many rare positives meet, and almost no negative does.

    Such a feature, like a chargeback reason, may cover only the positives reported so far. It then is no
    perfect predictor.
    """
    table, target = dataset.table, dataset.target
    if len(target.classes) != 2:
        return {}
    is_positive = target.values[rows] == target.positive_index
    positive_count = int(np.count_nonzero(is_positive))
    if not MIN_INDICATOR_POSITIVES <= positive_count <= MAX_POSITIVE_RATE * len(rows):
        return {}
    min_true_positives = max(MIN_INDICATOR_POSITIVES, MIN_INDICATOR_RECALL * positive_count)

    def find_evidence(feature_index: int, rows: IntArray, is_positive: BoolArray) -> str | None:
        for description, mask in _iterate_conditions(table, feature_index, rows, is_positive):
            match_count = int(np.count_nonzero(mask))
            true_positives = int(np.count_nonzero(mask & is_positive))
            if true_positives >= max(min_true_positives, MIN_INDICATOR_PRECISION * match_count):
                return format_message(
                    "of the {rows} where it is {description}, {true_positives} are positive; check that it "
                    "is known before the target is",
                    rows=format_plural(match_count, "training row"),
                    description=description,
                    true_positives=format_count(true_positives),
                )
        return None

    # More negatives can only lower a condition's precision, so a few of them rule out most features.
    is_prechecked = is_positive | ((~is_positive).cumsum() <= _PRECHECK_NEGATIVE_ROWS)
    precheck = rows[is_prechecked], is_positive[is_prechecked]
    return {
        feature.name: evidence
        for index, feature in enumerate(table.schema.features)
        if find_evidence(index, *precheck) and (evidence := find_evidence(index, rows, is_positive))
    }


def _iterate_conditions(
    table: Table, feature_index: int, rows: IntArray, is_positive: BoolArray
) -> Iterator[tuple[str, BoolArray]]:
    """Yield the description of each condition that could indicate a leak, and which of ``rows`` meet it."""
    column = table.schema.feature_columns[feature_index]
    values: Array = table.columns[feature_index][rows]
    is_known = values == values
    yield format_message("missing"), ~is_known
    yield format_message("not missing"), is_known
    if not column.is_categorical:
        yield format_message("other than 0"), is_known & (values != 0)
        return
    row_counts = np.bincount(values[is_known].astype(np.intp), minlength=len(column.levels))
    positive_counts = np.bincount(
        values[is_known & is_positive].astype(np.intp), minlength=len(column.levels)
    )
    is_suspect = positive_counts >= np.maximum(MIN_LEVEL_POSITIVES, MIN_INDICATOR_PRECISION * row_counts)
    if not (suspect_codes := np.flatnonzero(is_suspect).tolist()):
        return
    # The evidence is saved with the model, which must not name a rare level.
    common_levels = set(find_common_levels(table, table.row_count, feature_index))
    suspect_levels = [column.levels[code] for code in suspect_codes]
    names = [format_level(level) for level in suspect_levels if level in common_levels][:_MAX_LISTED_LEVELS]
    if other_count := len(suspect_levels) - len(names):
        names.append(
            f"{'one' if other_count == 1 else f'one of {format_count(other_count)}'} "
            f"{'other' if names else 'rare'} {'value' if other_count == 1 else 'values'}"
        )
    yield " or ".join(names), np.isin(values, suspect_codes)
