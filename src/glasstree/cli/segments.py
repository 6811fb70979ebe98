"""``glasstree show --segments``."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict

import typer

from glasstree.cli.output import print_result, validate_suffix, write_output
from glasstree.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from glasstree.model.model import Model
    from glasstree.table.files.labeled_file import LabeledFile

_segment_option = partial(typer.Option, rich_help_panel="With --segments")


class SegmentOptions(TypedDict, total=False):
    positive: Annotated[
        str,
        _segment_option("--positive", metavar="CLASS", help="The class of interest. Default: the model's."),
    ]
    sort: Annotated[
        str,
        _segment_option(
            "--sort",
            metavar="COLUMN",
            help="Sort by this column of the CSV form, highest first, or by rule. Default: score.",
        ),
    ]
    min_rows: Annotated[
        int, _segment_option("--min-rows", min=0, help="List only segments with at least this many rows.")
    ]
    min_rate: Annotated[
        float,
        _segment_option(
            "--min-rate",
            min=0,
            max=1,
            help="List only segments with at least this positive rate or accuracy.",
        ),
    ]


def show_segments(
    model: Model, data: LabeledFile, options: SegmentOptions, output_path: Path | None, full_conditions: bool
) -> None:
    from glasstree.inspection.segments import build_segment_table
    from glasstree.views.segments import format_segment_table
    from glasstree.views.spreadsheet import write_csv

    suffix = output_path and validate_suffix(output_path, (".csv", ".md", ".txt"))
    table = build_segment_table(
        model,
        data.file.frame,
        data.y,
        sample_weight=data.weights,
        positive=options.get("positive"),
        full_conditions=full_conditions,
    )
    table = table.filter(table["rows"] >= options.get("min_rows", 0))
    if "min_rate" in options:
        if model.is_regression:
            raise InputError("--min-rate applies only to classification. Omit it.")
        rates = table["positive_rate" if "positive_rate" in table.columns else "accuracy"]
        table = table.filter(rates >= options["min_rate"])
    sort_name = options.get("sort", "score" if "score" in table.columns else "rule")
    if sort_name not in table.columns:
        raise InputError(f"--sort: {make_unknown_name_error('column', sort_name, table.columns)}")
    table = table.sort(sort_name, descending=sort_name != "rule", nulls_last=True, maintain_order=True)

    if output_path is None:
        print_result(format_segment_table(table))
    elif suffix == ".csv":
        write_csv(table, output_path)
    else:
        write_output(format_segment_table(table, "markdown" if suffix == ".md" else "text"), output_path)
