"""Arguments and options that several commands share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

import typer

from glasstree.cli.output import print_message
from glasstree.errors import InputError
from glasstree.translation import translate

if TYPE_CHECKING:
    from glasstree.model.model import Model
    from glasstree.table.files.labeled_file import LabeledFile

ModelPathArgument = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A model file, as written by fit --out.")
]
DataPathArgument = Annotated[
    Path, typer.Argument(metavar="DATA", help="A table: CSV, Parquet, xlsx, ARFF, SAS, SPSS or Stata.")
]
EventRateOption = Annotated[
    bool | None,
    typer.Option(
        "--event-rate/--no-event-rate",
        help="Show the positive class's rate and lift. Default: if one of two classes is rare.",
        show_default=False,
    ),
]
FullConditionsOption = Annotated[
    bool,
    typer.Option(
        "--full-conditions", help="Print every category, and every route of missing and unseen values."
    ),
]
ReasonsForOption = Annotated[
    str | None,
    typer.Option(
        "--reasons-for", metavar="CLASS", help="Give only reasons that raised this class's probability."
    ),
]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", metavar="COLUMN", help="The target column. Default: its name in training."),
]
WeightsOption = Annotated[
    str | None, typer.Option("--weights", metavar="COLUMN", help="The column of sample weights.")
]

_ENCODING_VARIABLE = "GLASSTREE_ENCODING"
_reader_option = partial(typer.Option, rich_help_panel="Reading the table")


class ReaderOptions(TypedDict, total=False):
    """An option group whose keys are the fields of ``ReadOptions``: use ``ReadOptions(**reader_options)``."""

    encoding: Annotated[
        str,
        _reader_option(
            "--encoding",
            envvar=_ENCODING_VARIABLE,
            help="A text file's Python codec, such as gb18030 or cp1252. Default: utf-8.",
        ),
    ]
    separator: Annotated[
        str, _reader_option("--separator", help="The field delimiter: one character, or 'tab'.")
    ]
    decimal: Annotated[
        Literal[".", ","],
        _reader_option("--decimal", help="The decimal separator. The other character separates thousands."),
    ]
    sheet: Annotated[str, _reader_option("--sheet", help="The worksheet's name, or its 1-based index.")]
    header_row: Annotated[
        int, _reader_option("--header-row", help="The 1-based row of column names, or 0 for no header.")
    ]
    first_row: Annotated[int, _reader_option("--first-row", help="The first row of data.")]
    last_row: Annotated[int, _reader_option("--last-row", help="The last row of data.")]
    keep_empty_rows: Annotated[
        bool, _reader_option("--keep-empty-rows", help="Read an empty row as a row of missing values.")
    ]
    missing: Annotated[
        list[str],
        _reader_option(
            "--missing", help="A token that means a missing value. Replaces the default tokens. Repeatable."
        ),
    ]
    column_missing: Annotated[
        list[str],
        _reader_option(
            "--column-missing",
            metavar="COLUMN=CODES",
            help="Further missing-value codes for one column, such as mass=0,-1. Repeatable.",
        ),
    ]
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"],
        _reader_option("--date-order", help="The order of day, month and year in dates such as 01/02/03."),
    ]
    century_start: Annotated[
        int,
        _reader_option(
            "--century-start",
            metavar="YEAR",
            help="The earliest year that two digits can mean, such as 1930.",
        ),
    ]
    categories: Annotated[
        list[str],
        _reader_option("--categories", metavar="COLUMN", help="Read this column as categorical. Repeatable."),
    ]
    numbers: Annotated[
        list[str],
        _reader_option("--numbers", metavar="COLUMN", help="Read this column as numeric. Repeatable."),
    ]
    match_case: Annotated[
        bool, _reader_option("--match-case", help="Treat categories that differ only in case as distinct.")
    ]


def drop_environment_default(reader_options: ReaderOptions) -> ReaderOptions:
    """Omit the environment's encoding, so that a command that reads no text file does not reject it."""
    options = reader_options.copy()
    if options.get("encoding") == os.environ.get(_ENCODING_VARIABLE):
        options.pop("encoding", None)
    return options


def reject_unused_options(reason: str, values_by_flag: Mapping[str, object]) -> None:
    """Raise ``InputError`` if any of these options was given, because it would have no effect.

    A value of None means that the option was not given. ``reason`` follows the flag in the message, as in
    "requires --data".
    """
    for flag, value in values_by_flag.items():
        if value is not None:
            raise InputError(
                translate(
                    "{flag} {reason}. Change the other options, or omit {flag}.", flag=flag, reason=reason
                )
            )


def load_evaluation_data(
    data_path: Path,
    reader_options: ReaderOptions,
    model: Model,
    *,
    target_column: str | None,
    weight_column: str | None,
    numeric_columns: Sequence[str] = (),
) -> LabeledFile:
    """Read labeled rows with the model's schema and stored read options, and print the reader's warnings.

    ``target_column`` defaults to the model's target. ``numeric_columns`` are additional columns to parse as
    numbers.
    """
    from glasstree.table.files import ReadOptions
    from glasstree.table.files.labeled_file import read_evaluation_file

    labeled_file = read_evaluation_file(
        data_path,
        ReadOptions(**reader_options),
        model.schema,
        target_column or model.target,
        model.classes,
        weights=weight_column,
        numeric_columns=numeric_columns,
    )
    print_message(*labeled_file.file.notes)
    return labeled_file


def load_model_for_reading(model_path: Path, reader_options: ReaderOptions) -> Model:
    """Load a model. If ``--missing`` is given, it replaces the tokens that the model's contract stores."""
    from glasstree.model.serialization import load

    model = load(model_path)
    if (tokens := reader_options.get("missing")) is None:
        return model
    inputs = tuple(
        replace(column, format=replace(column.format, missing_tokens=tuple(tokens)))
        for column in model.schema.inputs
    )
    return replace(model, schema=replace(model.schema, inputs=inputs))
