"""The ``glasstree predict`` command."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glasstree.cli.common_options import (
    DataPathArgument,
    FullConditionsOption,
    ModelPathArgument,
    ReaderOptions,
    ReasonsForOption,
    load_model_for_reading,
    reject_unused_options,
)
from glasstree.cli.output import check_output_paths, print_message, write_output
from glasstree.formatting import format_count
from glasstree.progress import report_progress
from glasstree.translation import translate

if TYPE_CHECKING:
    import polars as pl

_NON_CSV_SUFFIXES = (".parquet", ".xlsx", ".gz", ".json", ".arff")
_DEFAULT_REASON_COUNT = 3
_ROW_NUMBER_COLUMN = "file_row"


def run_predict_command(
    model_path: ModelPathArgument,
    data_path: DataPathArgument,
    *,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="Write the CSV to this file.")
    ] = None,
    kept_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--keep", metavar="COLUMN", help="Copy this column, such as an id, to the output. Repeatable."
        ),
    ] = None,
    include_row_numbers: Annotated[
        bool, typer.Option("--row-numbers", help="Add each row's line or row number in the input file.")
    ] = False,
    include_rule: Annotated[
        bool, typer.Option("--rule", help="Add the rule that fired, and any missing-value fallback.")
    ] = False,
    reason_count: Annotated[
        int | None,
        typer.Option(
            "--reasons",
            metavar="N",
            min=0,
            help="Add the rule, and the N largest feature contributions. "
            f"Default with --reasons-for: {_DEFAULT_REASON_COUNT}.",
        ),
    ] = None,
    reason_class: ReasonsForOption = None,
    full_conditions: FullConditionsOption = False,
    reader_options: ReaderOptions,
) -> None:
    """Predict each row of a table, and write CSV.

    The output columns are prediction, then p_<class> for each class. A CSV or Parquet input may be larger
    than memory.
    """
    from glasstree.parallel import prefetch_items
    from glasstree.table.files import ReadOptions, read_batches
    from glasstree.views.batch import concatenate_columns, explain_rows, predict_rows
    from glasstree.views.spreadsheet import iterate_csv_chunks

    check_output_paths(output_path, input_paths=[model_path, data_path])
    if output_path and output_path.suffix.lower() in _NON_CSV_SUFFIXES:
        raise typer.BadParameter(
            translate(
                "Predictions are written as CSV, but --out is {name}. Use the extension .csv.",
                name=output_path.name,
            )
        )
    if reason_count is None:
        reason_count = 0 if reason_class is None else _DEFAULT_REASON_COUNT
    if not reason_count:
        reject_unused_options(translate("requires at least one reason"), {"--reasons-for": reason_class})
    if not (include_rule or reason_count):
        reject_unused_options(
            translate("requires --rule or --reasons"), {"--full-conditions": full_conditions or None}
        )
    model = load_model_for_reading(model_path, reader_options)
    predict_batch: Callable[..., pl.DataFrame] = partial(predict_rows, model)
    if include_rule or reason_count:
        from glasstree.inspection.explainer import Explainer

        explainer = Explainer(model, reasons_for=reason_class, full_conditions=full_conditions)
        predict_batch = partial(explain_rows, explainer, top=reason_count)

    def iterate_predictions() -> Iterator[pl.DataFrame]:
        batches = read_batches(data_path, model.schema, ReadOptions(**reader_options))
        with (
            prefetch_items(batches) if data_path.is_file() else nullcontext(batches) as batches,
            report_progress(translate("Predicting")) as on_progress,
        ):
            _ = model.predictor  # Loads the kernels while the first batch is being read.
            for batch in batches:
                print_message(*batch.notes)
                kept_names = [batch.resolve_column_name(name) for name in kept_columns or ()]
                predictions = predict_batch(batch.frame, keep=kept_names)
                if include_row_numbers:
                    row_numbers = batch.row_numbers.alias(_ROW_NUMBER_COLUMN)
                    predictions = concatenate_columns([row_numbers, *predictions.iter_columns()])
                yield predictions
                on_progress(translate("row {row_number}", row_number=format_count(batch.row_numbers[-1])))

    write_output(iterate_csv_chunks(iterate_predictions()), output_path)
