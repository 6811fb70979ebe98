"""The ``glasstree explain`` command, and the selection of its rows from a file of any size."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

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
from glasstree.cli.output import (
    check_output_paths,
    print_message,
    print_result,
    write_output,
    write_tree_plot,
)
from glasstree.errors import InputError
from glasstree.formatting import escape_control_characters, format_plural
from glasstree.translation import translate

if TYPE_CHECKING:
    import polars as pl

    from glasstree.inspection.explanation import Explanation
    from glasstree.table.adapters import Record
    from glasstree.table.files import TableFile

DEFAULT_ROW_LIMIT = 20


class _RowFilter(NamedTuple):
    """The two sides of ``--where COLUMN=VALUE``."""

    column_name: str
    value: str


class _SelectedRow(NamedTuple):
    row_number: int  # 1-based, as an editor or a spreadsheet numbers it.
    location: str  # Such as "line 7 of loans.csv".
    record: Record


def run_explain_command(
    model_path: ModelPathArgument,
    data_path: DataPathArgument,
    *,
    row_numbers: Annotated[
        list[int] | None,
        typer.Option(
            "--row", metavar="N", help="A row number, as an editor or a spreadsheet shows it. Repeatable."
        ),
    ] = None,
    filter_texts: Annotated[
        list[str] | None,
        typer.Option(
            "--where", metavar="COLUMN=VALUE", help="Select the rows that match, such as id=1042. Repeatable."
        ),
    ] = None,
    row_limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            min=1,
            metavar="N",
            help=f"The maximum number of rows to explain. Default: {DEFAULT_ROW_LIMIT}.",
        ),
    ] = None,
    immutable_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--fixed", metavar="COLUMN", help="A column that the counterfactual must not change. Repeatable."
        ),
    ] = None,
    outcome_text: Annotated[
        str | None,
        typer.Option(
            "--to",
            metavar="OUTCOME",
            help="The counterfactual's desired prediction: a class, or for regression a range LOW:HIGH.",
        ),
    ] = None,
    reason_class: ReasonsForOption = None,
    full_conditions: FullConditionsOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one line of JSON per row.")] = False,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="Plot one row's decision path: .svg, .png, .pdf, .html or .dot."
        ),
    ] = None,
    max_depth: Annotated[
        int | None, typer.Option("--max-depth", min=0, help="Collapse the plot below this depth.")
    ] = None,
    reader_options: ReaderOptions,
) -> None:
    """Explain the predictions for individual rows.

    Prints the rule that fired, each feature's contribution, any fallback for a missing value, and a
    counterfactual: the smallest change to the row that alters the prediction.
    """
    from glasstree.inspection.explainer import Explainer
    from glasstree.table.files import ReadOptions, read_batches
    from glasstree.table.files.normalization import resolve_names

    check_output_paths(output_path, input_paths=[model_path, data_path])
    if not output_path:
        reject_unused_options(translate("requires --out"), {"--max-depth": max_depth})
    row_filters = [_parse_row_filter(text) for text in filter_texts or ()]
    row_numbers = row_numbers or []
    row_limit = row_limit or max(DEFAULT_ROW_LIMIT, len(row_numbers))

    model = load_model_for_reading(model_path, reader_options)
    explainer = Explainer(model, reasons_for=reason_class, full_conditions=full_conditions)
    input_names = [column.name for column in model.schema.inputs]
    immutable_names = resolve_names(immutable_columns or (), input_names, "column")
    desired_outcome: str | tuple[float, float] | None = outcome_text
    if model.is_regression and outcome_text is not None:
        desired_outcome = _parse_range(outcome_text)

    read_options = ReadOptions(**reader_options)
    batches = read_batches(data_path, model.schema, read_options)
    # One row beyond the limit shows whether the output is truncated.
    rows = list(islice(_select_rows(batches, row_numbers, row_filters), row_limit + 1))
    if output_path:
        if len(rows) > 1:
            raise typer.BadParameter(
                translate("--out plots one row's path. Select a single row with --row or --where.")
            )
        write_tree_plot(model, output_path, max_depth, record=rows[0].record)

    for index, row in enumerate(rows[:row_limit]):
        explanation = explainer.explain(row.record)
        counterfactual = explainer.smallest_change(row.record, fixed=immutable_names, to=desired_outcome)
        explanation = replace(explanation, change=counterfactual)
        if as_json:
            document = {"file_row": row.row_number, **explanation.to_dict()}
            write_output(json.dumps(document, ensure_ascii=False) + "\n", None)
        else:
            separator = "\n" if index > 0 else ""
            print_result(separator + _format_explanation(explanation, row.location))
    if len(rows) > row_limit:
        print_message(
            translate(
                "Stopped after {rows}. Use --row, --where, --limit, or predict --reasons.",
                rows=format_plural(row_limit, "row"),
            )
        )


def _format_explanation(explanation: Explanation, location: str) -> str:
    lines = [
        translate("For {location}:", location=escape_control_characters(location)),
        str(explanation).rstrip(),
    ]
    if explanation.change is None:
        lines.append(translate("No allowed change gives the desired prediction."))
    return "\n".join(lines)


def _parse_row_filter(text: str) -> _RowFilter:
    column_name, separator, value = text.partition("=")
    if not separator:
        raise typer.BadParameter(
            translate("--where must have the form COLUMN=VALUE; got {text!r}.", text=text)
        )
    return _RowFilter(column_name, value)


def _parse_range(text: str) -> tuple[float, float]:
    """Parse ``LOW:HIGH``. An omitted bound is infinite."""
    try:
        low, high = text.split(":")
        return float(low or "-inf"), float(high or "inf")
    except ValueError:
        raise typer.BadParameter(
            translate(
                "For a regression model, --to must be a range such as 10:20 or :20; got {text!r}.", text=text
            )
        ) from None


def _select_rows(
    batches: Iterable[TableFile], row_numbers: Collection[int], row_filters: Sequence[_RowFilter]
) -> Iterator[_SelectedRow]:
    """Yield, in file order, the rows that are in ``row_numbers`` and match all ``row_filters``.

    Empty ``row_numbers`` selects every row. Reading stops once all of ``row_numbers`` are found. After the
    last row, raise ``InputError`` if a number is not a data row, or if ``row_filters`` matched nothing.
    """
    from glasstree.table.files.reader import convert_to_records

    pending_row_numbers = set(row_numbers)
    first_row_number = 0
    last_row_number = 0
    has_match = False
    for batch in batches:
        print_message(*batch.notes)
        first_row_number = first_row_number or batch.row_numbers[0]
        last_row_number = batch.row_numbers[-1]
        if row_numbers:
            is_selected = batch.row_numbers.is_in(list(row_numbers))
            pending_row_numbers.difference_update(batch.row_numbers.filter(is_selected))
        else:
            is_selected = batch.row_numbers.is_not_null()  # True for every row.
        for row_filter in row_filters:
            column = batch.frame[batch.resolve_column_name(row_filter.column_name)]
            is_selected &= _match_value(column, row_filter.value.strip())
        for row_index in is_selected.arg_true():
            has_match = True
            yield _SelectedRow(
                row_number=batch.row_numbers[row_index],
                location=batch.place(row_index),
                record=convert_to_records(batch.frame.slice(row_index, 1))[0],
            )
        if row_numbers and not pending_row_numbers:
            break
    if pending_row_numbers:
        raise InputError(
            translate(
                "--row {pending_row_numbers} is not a data row. Numbered as in an editor or a "
                "spreadsheet, the data rows run from {first_row_number} to {last_row_number}.",
                pending_row_numbers=min(pending_row_numbers),
                first_row_number=first_row_number,
                last_row_number=last_row_number,
            )
        )
    if len(row_filters) > 1 and not has_match:
        raise InputError(translate("No row matches every --where. Check the values."))
    if row_filters and not has_match:
        [row_filter] = row_filters
        raise InputError(
            translate(
                "No row has {value!r} in column {column_name!r}. Check --where.",
                value=row_filter.value,
                column_name=row_filter.column_name,
            )
        )


def _match_value(column: pl.Series, value: str) -> pl.Series:
    """Return a mask of where ``column`` equals ``value``: as a number if it is numeric, else as text."""
    import polars as pl

    from glasstree.table.files.normalization import PADDING_CHARACTERS

    if column.dtype.is_numeric():
        return (column == pl.Series([value]).cast(column.dtype, strict=False)).fill_null(False)
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        raise InputError(
            translate(
                "Column {name!r} holds neither text nor numbers. Use another column in --where.",
                name=column.name,
            )
        )
    return (column.cast(pl.String).str.strip_chars(PADDING_CHARACTERS) == value).fill_null(False)
