"""The wording and tables of cross-validated metrics and stability, for the terminal and for the report."""

from functools import partial
from typing import NamedTuple

from glasstree.evaluate.metrics_text import format_metric_value, get_metric_label
from glasstree.formatting import (
    UNDEFINED,
    format_count,
    format_interval,
    format_percent,
    format_percent_setting,
    format_table,
)
from glasstree.model.conditions import format_threshold
from glasstree.model.model import Model
from glasstree.model.resampling_summaries import CrossValidationSummary, StabilitySummary
from glasstree.training.stability import RESAMPLE_FRACTION, get_resampling_summary
from glasstree.translation import translate


class CaptionedTable(NamedTuple):
    sentences: list[str]
    headings: list[str]
    rows: list[list[str]]


def build_resampling_tables(model: Model) -> list[CaptionedTable]:
    """Return a table for each assessment that the model's metadata holds."""
    tables = []
    if summary := get_resampling_summary(model):
        if summary.cross_validation:
            tables.append(_build_cross_validation_table(summary.cross_validation))
        if summary.stability:
            tables.append(_build_stability_table(model, summary.stability))
    return tables


def format_resampling_summary(model: Model) -> str:
    return "\n\n".join(
        "\n".join([*table.sentences, format_table([table.headings, *table.rows]) if table.rows else ""])
        for table in build_resampling_tables(model)
    )


def _build_cross_validation_table(summary: CrossValidationSummary) -> CaptionedTable:
    sentences = [
        translate(
            "Cross-validated metrics over {fold_count} folds of the training rows. Each fold "
            "repeats all tuning.",
            fold_count=format_count(summary.fold_count),
        )
    ]
    if summary.is_weighted:
        sentences.append(translate("The metrics are weighted."))
    rows = [
        [
            get_metric_label(name),
            format_metric_value(name, spread.value),
            format_interval(spread, partial(format_metric_value, name)),
        ]
        for name, spread in summary.metrics.items()
    ]
    return CaptionedTable(
        sentences, [translate("Metric"), translate("Estimate"), translate("95% interval")], rows
    )


def _build_stability_table(model: Model, summary: StabilitySummary) -> CaptionedTable:
    leaves = summary.leaf_count
    sentences = [
        translate(
            "Stability over {resample_count} trees, each trained on a random {resample_fraction} of "
            "the training rows.",
            resample_count=format_count(summary.resample_count),
            resample_fraction=format_percent_setting(RESAMPLE_FRACTION),
        ),
        translate(
            "{same_root_fraction} of them have this tree's root split. Their median leaf count is "
            "{value}, and 90% have {interval}.",
            same_root_fraction=format_percent(summary.same_root_fraction),
            value=format_count(leaves.value),
            interval=format_interval(leaves, format_count),
        ),
    ]
    column_by_name = {column.name: column for column in model.schema.feature_columns}

    def format_value(name: str, value: float | None) -> str:
        return UNDEFINED if value is None else format_threshold(value, column_by_name[name])

    rows = []
    for feature in summary.features:
        spread = feature.threshold
        format_feature_value = partial(format_value, feature.name)
        rows.append(
            [
                feature.name,
                format_percent(feature.use_fraction),
                format_percent(feature.root_fraction),
                format_feature_value(feature.model_threshold),
                format_feature_value(spread.value if spread else None),
                format_interval(spread, format_feature_value) if spread else UNDEFINED,
            ]
        )
    headings = [
        translate("Feature"),
        translate("Used"),
        translate("At the root"),
        translate("This tree's threshold"),
        translate("Median threshold"),
        translate("90% range"),
    ]
    return CaptionedTable(sentences, headings, rows)
