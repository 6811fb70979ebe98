"""The one-sentence summary of a binary classifier's alerts, for report headlines and the terminal."""

import re

from glasstree.evaluate.thresholds import ConfusionCounts
from glasstree.formatting import format_amount, format_count, format_plural, format_score_threshold
from glasstree.translation import translate


def format_alert_summary(
    counts: ConfusionCounts, positive_description: str, amount_name: str | None
) -> list[str]:
    """Say how many alerts ``counts.threshold`` raises, and how many positive rows they catch.

    Parameters
    ----------
    counts : ConfusionCounts
    positive_description : str
        The condition that defines a positive row, such as ``"status = fraud"``.
    amount_name : str or None
        The name of the amount column. Used only if the positive rows have a nonzero total amount.

    Returns
    -------
    list of str
        Fragments that concatenate to the sentence. Those at odd indices should be emphasized.
    """
    threshold = format_score_threshold(counts.threshold)
    values = {
        "opening": translate("At a threshold of {threshold}", threshold=threshold)
        if counts.threshold <= 1
        else translate("At a threshold {threshold}", threshold=threshold),
        "description": positive_description,
        "amount_name": amount_name,
    }
    positives = format_plural(counts.positives, "case")
    emphasized_values = {
        "alerts": format_plural(counts.alerts, "alert") if counts.alerts else translate("no row is alerted"),
        "positives": positives,
        "caught": translate("{count} of {cases}", count=format_count(counts.true_positives), cases=positives),
        "amounts": translate(
            "{caught} of their {total}",
            caught=format_amount(counts.amount_caught),
            total=format_amount(counts.total_amount),
        ),
    }
    parts = re.split(rf"\{{({'|'.join(emphasized_values)})\}}", _select_message(counts))
    return [
        emphasized_values[part] if index % 2 else part.format_map(values) for index, part in enumerate(parts)
    ]


def _select_message(counts: ConfusionCounts) -> str:
    if not counts.alerts:
        return translate("{opening}, {alerts}, which misses {positives} of {description}.")
    if not counts.total_amount:
        if counts.alerts == 1:
            return translate("{opening}, {alerts} catches {caught} of {description}.")
        return translate("{opening}, {alerts} catch {caught} of {description}.")
    if counts.alerts == 1:
        return translate(
            "{opening}, {alerts} catches {caught} of {description}, and {amounts} in {amount_name}."
        )
    return translate("{opening}, {alerts} catch {caught} of {description}, and {amounts} in {amount_name}.")
