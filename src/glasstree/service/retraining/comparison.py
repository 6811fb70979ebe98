"""Compare the champion and the challenger on later rows that neither was trained on."""

from typing import NamedTuple

import numpy as np

from glasstree.array_types import BoolArray, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.evaluate.intervals import BOOTSTRAP_RESAMPLE_COUNT, Estimate
from glasstree.evaluate.metrics import compute_tie_neutral_average_precision
from glasstree.evaluate.thresholds import ThresholdCurve
from glasstree.formatting import format_plural
from glasstree.inspection.condition_formatter import ConditionFormatter
from glasstree.inspection.rules import extract_rules
from glasstree.model.alerts import get_positive_class_index
from glasstree.model.model import Model
from glasstree.service.retraining.dataset import RetrainingDataset
from glasstree.service.store.retrainings import ModelMetrics, RuleChanges
from glasstree.stored_messages import format_message

TEST_FRACTION = 0.25
MIN_POSITIVES = 20  # In the training rows, and again in the test rows.

_INTERVAL_QUANTILES = (0.025, 0.975)

type _RuleKey = frozenset[str]  # The text of a rule's clauses, whose order does not affect its meaning.


class _AlertRule(NamedTuple):
    """A rule that raises alerts. The counts are weighted, and of test rows that the other model passes."""

    condition: str
    score: float
    changed_row_count: int
    changed_positive_count: int


def split_by_time(
    dataset: RetrainingDataset,
    trained_through: float | None,
    max_test_seconds: float,
    study_end_time: float | None = None,
) -> tuple[RetrainingDataset, RetrainingDataset]:
    """Return the training rows and the test rows. Raise ``InputError`` if either has too few of a class.

    The test rows are the last ``TEST_FRACTION`` of the stored decisions or their last ``max_test_seconds``,
    whichever is shorter, so that the challenger is trained on recent changes. They extend further back if
    that is needed to reach ``MIN_POSITIVES``, but never include a row that the champion was trained on.

    Parameters
    ----------
    trained_through : float or None
        If the champion came from a retraining, the latest ``scored_at`` among its training rows.
    study_end_time : float or None
        If it came from a study, the latest event time among its training rows. Those rows may have been
        scored and stored since.
    """
    scored_at = dataset.scored_at
    is_in_study = dataset.event_times <= (-np.inf if study_end_time is None else study_end_time)
    is_unseen = ~is_in_study & (scored_at > (-np.inf if trained_through is None else trained_through))
    _check_test_candidates(dataset, is_unseen, is_in_study)

    stored_times = scored_at[dataset.is_stored]
    preferred_start_time = max(
        stored_times[int(len(stored_times) * (1 - TEST_FRACTION))],
        stored_times[-1] - max_test_seconds,
        scored_at[is_unseen][0],
    )
    latest_start_time = scored_at[is_unseen & dataset.is_positive][-MIN_POSITIVES]
    is_test = is_unseen & (scored_at >= min(preferred_start_time, latest_start_time))
    # The original table may have been exported after the test rows occurred, and so contain them.
    first_test_event_time = np.fmin.reduce(dataset.event_times[is_test])
    overlaps_test_period = ~dataset.is_stored & (dataset.event_times >= first_test_event_time)
    train = dataset.filter_rows(~is_test & ~overlaps_test_period)
    _check_training_rows(train)
    return train, dataset.filter_rows(is_test)


def _check_test_candidates(dataset: RetrainingDataset, is_unseen: BoolArray, is_in_study: BoolArray) -> None:
    positive_count = int((is_unseen & dataset.is_positive).sum())
    negative_count = int(is_unseen.sum()) - positive_count
    if positive_count >= MIN_POSITIVES and negative_count:
        return
    message = format_message(
        "Comparing models requires {min_positives} positives and at least one negative among "
        "the usable decisions that the champion was not trained on. Found {positives} and "
        "{negatives}. Review the audit queue, or send outcomes: for every row, or for the "
        "positives with outcome_days set.",
        min_positives=MIN_POSITIVES,
        positives=format_plural(positive_count, "positive"),
        negatives=format_plural(negative_count, "negative"),
    )
    if excluded_count := int((is_in_study & dataset.is_stored).sum()):
        message += " " + (
            format_message(
                "Left out {decisions} no later than the study's training rows, by its time column.",
                decisions=format_plural(excluded_count, "decision"),
            )
        )
    raise InputError(message)


def _check_training_rows(train: RetrainingDataset) -> None:
    positive_count = int(train.is_positive.sum())
    negative_count = train.row_count - positive_count
    if positive_count < MIN_POSITIVES or not negative_count:
        raise InputError(
            format_message(
                "Training requires {min_positives} positives and at least one negative before the test "
                "rows. Found {positives} and {negatives}. Wait for more labels, or add the original "
                "table with --data.",
                min_positives=MIN_POSITIVES,
                positives=format_plural(positive_count, "positive"),
                negatives=format_plural(negative_count, "negative"),
            )
        )


def predict_scores(model: Model, dataset: RetrainingDataset) -> FloatArray:
    """Return each row's probability of the positive class."""
    return model.predict_values(dataset.table)[:, get_positive_class_index(model)]


def evaluate_model(
    version: int, threshold: float, scores: FloatArray, test: RetrainingDataset
) -> ModelMetrics:
    """Return the weighted metrics of the model ``version``, which gave ``scores`` on ``test``."""
    counts = ThresholdCurve.from_scores(test.is_positive, scores, test.weights).get_counts(threshold)
    return ModelMetrics(
        version=version,
        average_precision=compute_tie_neutral_average_precision(test.is_positive, scores, test.weights),
        threshold=threshold,
        alert_rate=counts.alert_rate,
        precision=counts.precision if counts.alerts else None,
        recall=counts.recall,
    )


def count_weighted_rows(test: RetrainingDataset) -> tuple[int, int] | None:
    """Return the numbers of decisions and of positives that ``test`` represents, or None if unweighted."""
    if (test.weights == 1).all():
        return None
    return round(float(test.weights.sum())), round(float(test.weights[test.is_positive].sum()))


def bootstrap_improvement(
    challenger_scores: FloatArray, champion_scores: FloatArray, test: RetrainingDataset
) -> Estimate:
    """Return the challenger's average precision minus the champion's, with a 95% paired bootstrap interval.

    Rows are resampled uniformly and then weighted, because an audited row is a single observation however
    many rows it represents.
    """
    rows = np.column_stack([test.is_positive, test.weights, challenger_scores, champion_scores])
    # Trees give few distinct scores, so a resample is drawn as a count for each group of identical rows.
    groups, group_sizes = np.unique(rows, axis=0, return_counts=True)
    labels, row_weights, challenger_group_scores, champion_group_scores = groups.T
    is_positive = labels > 0

    def compute_improvement(row_counts: IntArray) -> float:
        weights = row_counts * row_weights
        challenger_metric = compute_tie_neutral_average_precision(
            is_positive, challenger_group_scores, weights
        )
        champion_metric = compute_tie_neutral_average_precision(is_positive, champion_group_scores, weights)
        return challenger_metric - champion_metric

    rng = np.random.default_rng(0)
    resampled_improvements = [
        compute_improvement(rng.multinomial(test.row_count, group_sizes / test.row_count))
        for _ in range(BOOTSTRAP_RESAMPLE_COUNT)
    ]
    low, high = np.nanquantile(resampled_improvements, _INTERVAL_QUANTILES).tolist()
    return Estimate(compute_improvement(group_sizes), low, high)


def diff_alert_rules(
    old_model: Model, old_threshold: float, new_model: Model, new_threshold: float, test: RetrainingDataset
) -> RuleChanges:
    """Return the alert rules that were added, removed and kept, and the alerts on ``test`` that changed."""
    is_old_alert = predict_scores(old_model, test) >= old_threshold
    is_new_alert = predict_scores(new_model, test) >= new_threshold
    old_rules = _extract_alert_rules(old_model, old_threshold, test.filter_rows(is_old_alert & ~is_new_alert))
    new_rules = _extract_alert_rules(new_model, new_threshold, test.filter_rows(is_new_alert & ~is_old_alert))
    return RuleChanges(
        added={rule.condition: rule.score for key, rule in new_rules.items() if key not in old_rules},
        removed={rule.condition: rule.score for key, rule in old_rules.items() if key not in new_rules},
        kept={
            rule.condition: (old_rules[key].score, rule.score)
            for key, rule in new_rules.items()
            if key in old_rules
        },
        changed_alerts={
            rule.condition: (rule.changed_row_count, rule.changed_positive_count)
            for rule in (*new_rules.values(), *old_rules.values())
            if rule.changed_row_count
        },
        is_weighted=count_weighted_rows(test) is not None,
    )


def _extract_alert_rules(
    model: Model, threshold: float, changed_rows: RetrainingDataset
) -> dict[_RuleKey, _AlertRule]:
    """Return the rules that reach ``threshold``, by descending count of ``changed_rows`` and then score."""
    node_scores = model.tree.value[:, get_positive_class_index(model)].tolist()
    leaves = model.apply(changed_rows.table)
    weights = changed_rows.weights
    row_counts = np.bincount(leaves, weights, len(node_scores)).tolist()
    positive_counts = np.bincount(leaves, weights * changed_rows.is_positive, len(node_scores)).tolist()
    rules = sorted(extract_rules(model), key=lambda rule: (-row_counts[rule.leaf], -node_scores[rule.leaf]))
    exact_formatter = ConditionFormatter(model, full_conditions=True)
    formatter = ConditionFormatter(model, has_footnotes=False)
    return {
        frozenset(exact_formatter.format_rule([clause]) for clause in rule.clauses): _AlertRule(
            condition=formatter.format_rule(rule.clauses),
            score=node_scores[rule.leaf],
            changed_row_count=round(row_counts[rule.leaf]),
            changed_positive_count=round(positive_counts[rule.leaf]),
        )
        for rule in rules
        if node_scores[rule.leaf] >= threshold
    }
