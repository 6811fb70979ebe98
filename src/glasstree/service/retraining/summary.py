"""Format the result of a retraining as text, for the command line and the Models page."""

from collections.abc import Iterable

from glasstree.formatting import (
    format_count,
    format_metric,
    format_percent,
    format_plural,
    format_score_threshold,
    format_table,
)
from glasstree.service.store.retrainings import ModelComparison, RetrainingResult, RuleChanges
from glasstree.translation import translate

_RULE_INDENT = " " * len("+ 0.000  ")


def format_retraining(result: RetrainingResult) -> str:
    """Return the summary, followed by the model comparison and the rule changes if there are any."""
    sections = [result.summary]
    if result.comparison:
        sections.append(_format_comparison(result.comparison))
    if result.rule_changes:
        sections.append(_format_rule_diff(result.rule_changes))
    return "\n\n".join(sections)


def format_rule_changes(changes: RuleChanges) -> str:
    """Return two sentences that count the changed rules, and the alerts that they add and drop."""
    population = translate("weighted test rows") if changes.is_weighted else translate("test rows")
    return translate(
        "Alert rules: {added} added, {removed} removed, {kept} kept. On the {population}, that adds "
        "{added_alerts} and drops {dropped_alerts}.",
        added=format_count(len(changes.added)),
        removed=format_count(len(changes.removed)),
        kept=format_count(len(changes.kept)),
        population=population,
        added_alerts=_format_alert_total(changes, changes.added),
        dropped_alerts=_format_alert_total(changes, changes.removed),
    )


def format_changed_alerts(changes: RuleChanges, rule: str) -> str:
    """Return the alerts that ``rule`` adds or drops. It must be a key of ``changes.changed_alerts``."""
    alert_count, positive_count = changes.changed_alerts[rule]
    alerts = format_plural(alert_count, "alert")
    positives = format_count(positive_count)
    suffix = translate(" (weighted)") if changes.is_weighted else ""
    if rule in changes.removed:
        return translate(
            "Drops {alerts}, {positives} positive{suffix}.", alerts=alerts, positives=positives, suffix=suffix
        )
    return translate(
        "Adds {alerts}, {positives} positive{suffix}.", alerts=alerts, positives=positives, suffix=suffix
    )


def format_test_weighting(comparison: ModelComparison) -> str:
    """Return a sentence on what the weighted test rows represent, or "" if they are not weighted."""
    if comparison.weighted_test_counts is None:
        return ""
    decision_count, positive_count = comparison.weighted_test_counts
    return translate(
        "The figures below are weighted, to represent {decisions} with an estimated {positives}.",
        decisions=format_plural(decision_count, "decision"),
        positives=format_plural(positive_count, "positive"),
    )


def _format_alert_total(changes: RuleChanges, rules: Iterable[str]) -> str:
    counts = [changes.changed_alerts[rule] for rule in rules if rule in changes.changed_alerts]
    alert_total = sum(alert_count for alert_count, _ in counts)
    positive_total = sum(positive_count for _, positive_count in counts)
    text = format_plural(alert_total, "alert")
    return (
        translate(
            "{text} ({positive_total} positive)", text=text, positive_total=format_count(positive_total)
        )
        if alert_total
        else text
    )


def _format_comparison(comparison: ModelComparison) -> str:
    heading = (
        f"Trained on {format_plural(comparison.training_row_count, 'row')}. "
        f"Tested on {format_count(comparison.test_row_count)} from "
        f"{comparison.test_start_time:%Y-%m-%d %H:%M} UTC, "
        f"{format_count(comparison.test_positive_count)} of them positive."
    )
    rows = [["", "Average precision", "Threshold", "Alert rate", "Precision", "Recall"]]
    for role, metrics in (("Champion", comparison.champion), ("Challenger", comparison.challenger)):
        rows.append(
            [
                f"{role} {metrics.version}",
                format_metric(metrics.average_precision),
                format_score_threshold(metrics.threshold),
                format_percent(metrics.alert_rate),
                format_percent(metrics.precision),
                format_percent(metrics.recall),
            ]
        )
    return "\n".join(filter(None, [heading, format_test_weighting(comparison), format_table(rows)]))


def _format_rule_diff(changes: RuleChanges) -> str:
    """List each rule with its score, marked + if it was added, - if removed and = if kept."""
    lines = [format_rule_changes(changes)]
    for marker, score_by_rule in (("+", changes.added), ("-", changes.removed)):
        for rule, score in score_by_rule.items():
            lines.append(f"{marker} {format_metric(score)}  {rule}")
            if rule in changes.changed_alerts:
                lines.append(_RULE_INDENT + format_changed_alerts(changes, rule))
    for rule, (old_score, new_score) in changes.kept.items():
        lines.append(f"= {format_metric(new_score)}  {rule} (was {format_metric(old_score)})")
    return "\n".join(lines)
