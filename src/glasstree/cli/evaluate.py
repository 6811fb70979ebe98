"""The ``glasstree evaluate`` command."""

import json
from pathlib import Path
from typing import Annotated

import typer

from glasstree.cli.common_options import (
    DataPathArgument,
    ModelPathArgument,
    ReaderOptions,
    TargetOption,
    WeightsOption,
    load_evaluation_data,
    load_model_for_reading,
    reject_unused_options,
)
from glasstree.cli.output import (
    check_output_paths,
    print_message,
    print_result,
    validate_suffix,
    write_output,
)
from glasstree.translation import mark_message, translate

TRAINING_DATA_WARNING = mark_message(
    "This table includes the rows that trained the model, so the metrics are optimistically biased. "
    "Evaluate it on other rows."
)


def run_evaluate_command(
    model_path: ModelPathArgument,
    data_path: DataPathArgument,
    *,
    target_column: TargetOption = None,
    weight_column: WeightsOption = None,
    positive_class: Annotated[
        str | None,
        typer.Option(
            "--positive",
            metavar="CLASS",
            help="The class of interest. Default: the model's positive class.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="Also write the validation report (.html) or the metrics (.json)."
        ),
    ] = None,
    amount_column: Annotated[
        str | None,
        typer.Option(
            "--amount", metavar="COLUMN", help="For the HTML report: the cost of each false negative."
        ),
    ] = None,
    reader_options: ReaderOptions,
) -> None:
    """Evaluate a model on labeled rows, which should not be its training rows."""
    from glasstree.evaluate.predictions import predict_labeled_rows
    from glasstree.training.fingerprint import identify_row_origin

    check_output_paths(output_path, input_paths=[model_path, data_path])
    writes_html = output_path is not None and validate_suffix(output_path, (".html", ".json")) == ".html"
    if writes_html:
        reject_unused_options(
            translate("does not apply to the HTML report, which is unweighted"), {"--weights": weight_column}
        )
    else:
        reject_unused_options(translate("requires --out with an .html file"), {"--amount": amount_column})

    model = load_model_for_reading(model_path, reader_options)
    data = load_evaluation_data(
        data_path,
        reader_options,
        model,
        target_column=target_column,
        weight_column=weight_column,
        numeric_columns=[amount_column] if amount_column else [],
    )
    frame = data.file.frame
    predictions = predict_labeled_rows(model, frame, data.y, positive=positive_class)
    report = predictions.build_report(data.weights, identify_row_origin(predictions))
    if report.row_origin == "training":
        print_message(translate(TRAINING_DATA_WARNING))
    report_json = json.dumps(report.to_dict(), indent=2, ensure_ascii=False) + "\n"

    if writes_html:
        from glasstree.report.evaluation import evaluation_page

        report_html = evaluation_page(
            model,
            frame,
            data.y,
            positive=positive_class,
            amounts=frame[data.file.resolve_column_name(amount_column)] if amount_column else None,
            source=data_path.name,
            notes=data.file.redacted_notes,
        )
        write_output(report_html, output_path)
    elif output_path:
        write_output(report_json, output_path)
    if as_json:
        write_output(report_json, None)
    else:
        print_result(report)
