"""The segment table as text, Markdown and CSV."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import polars as pl

from glasstree.formatting import (
    UNDEFINED,
    NumberFormatter,
    escape_control_characters,
    escape_markdown,
    format_amount,
    format_metric,
    format_percent,
    format_table,
    format_weight,
)
from glasstree.inspection.descriptions import format_prediction
from glasstree.inspection.segments import CLASS_ROWS_PREFIX
from glasstree.parameter_checks import check_choice
from glasstree.translation import apply_language_argument, translate
from glasstree.views.spreadsheet import encode_csv

type Segment = dict[str, Any]

_MAX_CLASS_COLUMNS = 12


class DisplayColumn(NamedTuple):
    heading: str
    names: tuple[str, ...]  # The columns of the frame that are passed to ``format_values``.
    format_values: Callable[..., str]

    def format_cell(self, segment: Segment) -> str:
        return self.format_values(*(segment[name] for name in self.names))


@apply_language_argument
def format_segment_table(
    table: pl.DataFrame,
    format: Literal["text", "markdown", "csv"] = "text",
    *,
    language: str | None = None,
) -> str:
    """Format a result of ``build_segment_table``, which may have been sorted, filtered or narrowed.

    CSV has every column in full precision. Text and Markdown have the main columns, rounded.
    """
    check_choice("format", format, ("text", "markdown", "csv"))
    if format == "csv":
        return encode_csv(table).decode("utf-8-sig")
    columns = select_display_columns(table)
    segments = table.to_dicts()
    rows = [[column.heading for column in columns]]
    rows += [[column.format_cell(segment) for column in columns] for segment in segments]
    conditions = [translate("Condition"), *table["condition"]] if "condition" in table.columns else []
    footnotes = list_segment_footnotes(table)
    if format == "text":
        lines = format_table(rows).splitlines()
        for index, condition in enumerate(conditions):  # Last and unpadded, because it may be very long.
            lines[index] += f"  {escape_control_characters(condition)}"
        return "\n".join([*lines, *footnotes]) + "\n"

    alignments = ["--:"] * len(columns)
    for row, condition in zip(rows, conditions, strict=False):
        row.insert(1, condition)
    if conditions:
        alignments.insert(1, ":--")
    header, *body = [list(map(escape_markdown, row)) for row in rows]
    markdown = "".join(f"| {' | '.join(row)} |\n" for row in [header, alignments, *body])
    return markdown + "".join(f"\n{escape_markdown(footnote)}\n" for footnote in footnotes)


def select_display_columns(table: pl.DataFrame) -> list[DisplayColumn]:
    """Return the columns that a reader sees, other than the condition."""
    class_names = [name for name in table.columns if name.startswith(CLASS_ROWS_PREFIX)]
    class_columns = [
        DisplayColumn(name.removeprefix(CLASS_ROWS_PREFIX), (name,), format_weight) for name in class_names
    ]
    columns = [
        DisplayColumn(translate("Rule"), ("rule",), str),
        DisplayColumn(translate("Prediction"), ("prediction",), format_prediction),
        DisplayColumn(translate("Rows"), ("rows",), format_weight),
        DisplayColumn(translate("Weight"), ("weight",), format_weight),
        *(class_columns if len(class_columns) <= _MAX_CLASS_COLUMNS else []),
        DisplayColumn(translate("Positives"), ("positives",), format_weight),
        DisplayColumn(translate("Rate"), ("positive_rate",), format_percent),
        _make_interval_column("rate", format_percent),
        DisplayColumn(translate("Accuracy"), ("accuracy",), format_percent),
        _make_interval_column("accuracy", format_percent),
        DisplayColumn(translate("Mean"), ("mean",), format_amount),
        _make_interval_column("mean", format_amount),
        DisplayColumn("RMSE", ("rmse",), format_amount),
        DisplayColumn(translate("Lift"), ("lift",), lambda lift: format_metric(lift, 2)),
        DisplayColumn("WoE", ("woe",), lambda woe: format_metric(woe, 2)),
        DisplayColumn(translate("Cum. recall"), ("cumulative_recall",), format_percent),
        DisplayColumn(translate("Cum. precision"), ("cumulative_precision",), format_percent),
        DisplayColumn(translate("Training rows"), ("training_rows",), format_weight),
        DisplayColumn(translate("Training rate"), ("training_positive_rate",), format_percent),
        DisplayColumn(translate("Training accuracy"), ("training_accuracy",), format_percent),
        DisplayColumn(translate("Rank"), ("rank", "training_rank", "rank_changed"), _format_rank),
        DisplayColumn("PSI", ("psi",), format_metric),
    ]
    return [column for column in columns if set(column.names) <= set(table.columns)]


def list_segment_footnotes(table: pl.DataFrame) -> list[str]:
    footnotes = []
    if "weight" in table.columns:
        footnotes.append(
            translate("Rows are counted without weights. Every other statistic of these rows is weighted.")
        )
    if "cumulative_recall" in table.columns:
        footnotes.append(translate("Cumulative figures cover every segment with at least this one's score."))
    if "rank_changed" in table.columns and table["rank_changed"].any():
        footnotes.append(translate("* marks a segment whose order with another has reversed since training."))
    return footnotes


def _make_interval_column(prefix: str, format_bound: NumberFormatter) -> DisplayColumn:
    def format_bounds(lower: float | None, upper: float | None) -> str:
        return (
            UNDEFINED
            if lower is None
            else translate("{low} to {high}", low=format_bound(lower), high=format_bound(upper))
        )

    return DisplayColumn(translate("95% interval"), (f"{prefix}_lower", f"{prefix}_upper"), format_bounds)


def _format_rank(rank: int | None, training_rank: int | None, is_changed: bool) -> str:
    if rank is None:
        return UNDEFINED
    return (
        translate("{rank}* (was {training_rank})", rank=rank, training_rank=training_rank)
        if is_changed
        else str(rank)
    )
