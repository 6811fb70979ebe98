"""The ``glasstree fraud`` command."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict

import typer

from glasstree.cli.common_options import ReaderOptions
from glasstree.cli.output import check_output_paths, print_message, print_result
from glasstree.cli.training_options import parse_grid
from glasstree.errors import InputError
from glasstree.progress import report_progress
from glasstree.translation import translate

_SYNTHETIC_FILE_NAME = "synthetic_transactions.csv"
_SYNTHETIC_COLUMN_ROLES = {"target": "fraud", "amount": "amount"}

_column_option = partial(typer.Option, metavar="COLUMN", rich_help_panel="Columns")
_training_option = partial(typer.Option, rich_help_panel="Training")
_threshold_option = partial(typer.Option, rich_help_panel="Alert threshold (choose one; default: best F1)")


class StudyOptions(TypedDict, total=False):
    """An option group whose keys are the fields of ``StudySettings``. ``grid`` needs ``parse_grid``."""

    target: Annotated[str, _column_option("--target", help="The target column, which must be binary.")]
    positive: Annotated[
        str,
        _column_option(
            "--positive", metavar="CLASS", help="The class to alert on. Default: the rarer class."
        ),
    ]
    time: Annotated[
        str, _column_option("--time", help="Seconds or timestamps. The latest rows become the test set.")
    ]
    amount: Annotated[str, _column_option("--amount", help="The amount lost if a positive row is missed.")]
    group: Annotated[
        str, _column_option("--group", help="Keep each group's rows, such as a patient's, in the same split.")
    ]
    ignore: Annotated[list[str], _column_option("--ignore", help="Exclude this column. Repeatable.")]
    use: Annotated[
        list[str], _column_option("--use", help="Keep this column even if it would be dropped. Repeatable.")
    ]

    test_share: Annotated[
        float, _training_option("--test-share", help="The fraction of rows to hold out. Default: 0.3.")
    ]
    max_leaf_nodes: Annotated[
        int, _training_option("--max-leaf-nodes", help="The maximum number of leaves. Default: 64.")
    ]
    criterion: Annotated[
        Literal["entropy", "hellinger", "gini"],
        _training_option("--criterion", help="The split criterion. Default: entropy."),
    ]
    rebalance: Annotated[
        Literal["none", "weights", "undersample", "smote"],
        _training_option("--rebalance", help="The class rebalancing method, applied to training folds only."),
    ]
    rebalance_ratio: Annotated[
        float,
        _training_option(
            "--rebalance-ratio", help="The minority-to-majority ratio after rebalancing. Default: 1."
        ),
    ]
    grid: Annotated[
        list[str],
        _training_option(
            "--grid",
            metavar="OPTION=VALUES",
            help="Replace automatic tuning with a grid search, such as max-depth=3,5,none. Repeatable.",
        ),
    ]
    seed: Annotated[
        int,
        _training_option(
            "--seed", help="The random seed for splitting, resampling and confidence intervals. Default: 0."
        ),
    ]

    recall: Annotated[float, _threshold_option("--recall", help="Reach at least this recall.")]
    precision: Annotated[float, _threshold_option("--precision", help="Reach at least this precision.")]
    alerts: Annotated[
        int,
        _threshold_option(
            "--alerts", help="The maximum number of alerts in as many rows as the test set has."
        ),
    ]
    alert_rate: Annotated[
        float, _threshold_option("--alert-rate", help="The maximum fraction of rows to alert on.")
    ]
    alerts_per_day: Annotated[
        float, _threshold_option("--alerts-per-day", help="The maximum number of alerts on an average day.")
    ]
    review_cost: Annotated[
        float, _threshold_option("--review-cost", help="Minimise the total cost, with this cost per alert.")
    ]
    miss_cost: Annotated[
        float,
        _threshold_option(
            "--miss-cost", help="With --review-cost: the cost of a false negative, in place of its --amount."
        ),
    ]
    threshold: Annotated[float, _threshold_option("--threshold", help="Alert on scores of at least this.")]


def run_fraud_command(
    data_path: Annotated[
        Path | None,
        typer.Argument(metavar="DATA", help="A table: CSV, Parquet, xlsx, ARFF, SAS, SPSS or Stata."),
    ] = None,
    *,
    output_directory: Annotated[
        Path,
        typer.Option(
            "--out",
            metavar="DIRECTORY",
            help="Write model.json, report.html, metrics.json and scores.csv to this directory.",
        ),
    ],
    use_synthetic_data: Annotated[
        bool,
        typer.Option("--synthetic", help="Instead of reading DATA, generate transactions and save them too."),
    ] = False,
    compare_baselines: Annotated[
        bool,
        typer.Option("--compare/--no-compare", help="Also evaluate an untuned tree and gradient boosting."),
    ] = True,
    compare_rebalancing: Annotated[
        bool, typer.Option("--compare-rebalancing", help="Also tune a tree with each rebalancing method.")
    ] = False,
    n_jobs: Annotated[
        int | None, typer.Option("--n-jobs", help="The number of threads. Default: all cores.")
    ] = None,
    study_options: StudyOptions,
    reader_options: ReaderOptions,
) -> None:
    """Train and evaluate a detector of a rare event, such as fraud.

    Holds out a test set, tunes a tree and its alert threshold on the other rows, evaluates them once on the
    test set, and writes a report.
    """
    from glasstree.fraud.results import OUTPUT_FILE_NAMES
    from glasstree.fraud.study import fraud_study
    from glasstree.table.files import ReadOptions

    settings: dict[str, Any] = dict(study_options)
    if "grid" in study_options:
        from glasstree.training.options import convert_grid_options

        settings["grid"] = convert_grid_options(parse_grid(study_options["grid"]))
    if (data_path is not None) == use_synthetic_data:
        raise InputError(
            translate("Give either a DATA file or --synthetic, which generates transactions to study.")
        )
    if data_path is None:
        data_path = _write_synthetic_transactions(output_directory)
        settings = _SYNTHETIC_COLUMN_ROLES | settings
    if "target" not in settings:
        raise InputError(translate("Name the target column with --target."))
    if output_directory.is_dir():
        output_paths = [output_directory / file_name for file_name in OUTPUT_FILE_NAMES]
        check_output_paths(*output_paths, input_paths=[data_path])

    with report_progress(translate("Studying")) as on_progress:
        study = fraud_study(
            data_path,
            out=output_directory,
            compare=compare_baselines,
            compare_rebalancing=compare_rebalancing,
            reading=ReadOptions(**reader_options),
            n_jobs=n_jobs,
            progress=on_progress,
            **settings,
        )
    if study.source:
        print_message(*study.source.warnings)
    print_result(study)
    report_path = output_directory / "report.html"
    model_path = output_directory / "model.json"
    print_message(
        "",
        translate(
            "Wrote the report to {report_path} and the model to {model_path}.",
            report_path=report_path,
            model_path=model_path,
        ),
    )


def _write_synthetic_transactions(output_directory: Path) -> Path:
    """Write generated transactions to a CSV file in ``output_directory``, and return the file's path."""
    from glasstree.fraud.results import create_output_directory
    from glasstree.fraud.synthetic import synthetic_transactions
    from glasstree.views.spreadsheet import write_csv

    data_path = create_output_directory(output_directory) / _SYNTHETIC_FILE_NAME
    write_csv(synthetic_transactions(), data_path)
    print_message(
        translate(
            "Wrote {data_path}. Its rows are synthetic, so the metrics say nothing about real fraud.",
            data_path=data_path,
        )
    )
    return data_path
