"""The commands that run the service or operate on its store.

Each command imports ``glasstree.service`` inside its function, because that package is slow to import and
requires the ``service`` extra. A command's docstring is its help text.
"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from glasstree.cli.common_options import DataPathArgument, ReaderOptions
from glasstree.cli.output import print_message, print_result
from glasstree.errors import InputError, format_value_list
from glasstree.formatting import format_count, format_plural
from glasstree.progress import report_progress

DEFAULT_STORE = "glasstree.db"
_MAX_MODEL_VERSION = 2**31 - 1  # The largest value of a SQL INTEGER.

StoreOption = Annotated[
    str,
    typer.Option(
        "--store",
        metavar="PATH_OR_URL",
        envvar="GLASSTREE_STORE",
        help="The service's database: a SQLite file, or a postgresql:// URL.",
    ),
]


def run_serve_command(
    model_path: Annotated[
        Path | None,
        typer.Argument(metavar="MODEL", help="A model file. If omitted, the store's champion is served."),
    ] = None,
    *,
    database_url: StoreOption = DEFAULT_STORE,
    host: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", min=0, max=65_535, help="The port to listen on; 0 selects a free port.")
    ] = 8000,
    worker_count: Annotated[int, typer.Option("--workers", help="The number of worker processes.")] = 1,
    positive: Annotated[
        str | None,
        typer.Option(
            "--positive", metavar="LABEL", help="The class to alert on, if the model has no threshold."
        ),
    ] = None,
) -> None:
    """Serve a model over HTTP, with a review queue and monitoring.

    The environment variables GLASSTREE_TOKEN and GLASSTREE_SCORING_TOKEN set the access tokens. A token
    that is not set is generated and printed.
    """
    from glasstree.service.server import run_server

    run_server(
        model_path,
        database_url,
        positive=positive,
        host=host,
        port=port,
        worker_count=worker_count,
        print_line=print_result,
    )


def run_score_command(
    data_path: DataPathArgument,
    *,
    database_url: StoreOption = DEFAULT_STORE,
    id_column: Annotated[
        str, typer.Option("--id", metavar="COLUMN", help="The column of unique transaction ids.")
    ] = "id",
    reader_options: ReaderOptions,
) -> None:
    """Score a table's rows into the service's store, adding the alerts to the review queue.

    To write scores to a file without storing them, use predict.
    """
    from glasstree.service.file_import import read_transactions, score_rows
    from glasstree.service.store.database import Store
    from glasstree.table.files import ReadOptions

    with Store(database_url) as store:
        read_options = ReadOptions(**reader_options)
        transaction_ids, features, warnings = read_transactions(store, data_path, id_column, read_options)
        print_message(*warnings)
        with report_progress("Scoring") as on_progress:
            alert_count = score_rows(store, transaction_ids, features, on_progress)
    row_count = len(transaction_ids)
    print_result(f"Scored {format_plural(row_count, 'row')}, with {format_plural(alert_count, 'alert')}.")


def run_outcomes_command(
    data_path: DataPathArgument,
    *,
    database_url: StoreOption = DEFAULT_STORE,
    id_column: Annotated[
        str, typer.Option("--id", metavar="COLUMN", help="The column of scored transaction ids.")
    ] = "id",
    label_column: Annotated[
        str | None,
        typer.Option(
            "--label", metavar="COLUMN", help="The column of true labels; by default the model's target."
        ),
    ] = None,
    all_positive: Annotated[
        bool, typer.Option("--all-positive", help="Label every id as positive, as for a list of chargebacks.")
    ] = False,
    reader_options: ReaderOptions,
) -> None:
    """Record the true labels of stored decisions from a table."""
    from glasstree.service.file_import import read_outcomes
    from glasstree.service.store.database import Store
    from glasstree.service.store.decisions import record_outcomes
    from glasstree.table.files import ReadOptions

    if all_positive and label_column:
        raise InputError("--all-positive and --label are mutually exclusive. Pass only one of them.")
    with Store(database_url) as store:
        is_positive_by_id, warnings = read_outcomes(
            store,
            data_path,
            id_column,
            label_column,
            all_positive=all_positive,
            read_options=ReadOptions(**reader_options),
        )
        print_message(*warnings)
        result = record_outcomes(store, is_positive_by_id)
    if result.recorded_count == 0:
        raise InputError(
            f"No decision has any of the ids {format_value_list(result.unknown_ids)}. Check --id and --store."
        )
    if result.unknown_ids:
        print_message(f"No decision has the id {format_value_list(result.unknown_ids)}.")
    outcome_count = len(is_positive_by_id)
    print_result(f"Recorded {format_count(result.recorded_count)} of {format_count(outcome_count)} outcomes.")


def run_retrain_command(
    *,
    database_url: StoreOption = DEFAULT_STORE,
    data_path: Annotated[
        Path | None,
        typer.Option("--data", metavar="FILE", help="The original training table, to add to the decisions."),
    ] = None,
    max_age_days: Annotated[
        int | None, typer.Option("--days", min=1, help="Use only the decisions of this many recent days.")
    ] = None,
    promote: Annotated[
        bool,
        typer.Option(
            "--promote/--no-promote", help="Whether a significantly better challenger becomes the champion."
        ),
    ] = True,
    frequency: Annotated[
        Literal["weekly", "monthly", "never"] | None,
        typer.Option(
            "--schedule",
            help="Instead of retraining now, schedule the running service to retrain with these options.",
        ),
    ] = None,
    reader_options: ReaderOptions,
) -> None:
    """Train a challenger on the labeled decisions, and promote it if it is better on later rows."""
    from glasstree.service.retraining.run import retrain_model
    from glasstree.service.retraining.schedule import set_schedule
    from glasstree.service.retraining.summary import format_retraining
    from glasstree.service.store.database import Store
    from glasstree.service.store.settings import RetrainingSchedule, get_current_user
    from glasstree.table.files import ReadOptions

    read_options = ReadOptions(**reader_options)
    actor = get_current_user()
    with Store(database_url) as store:
        if frequency == "never":
            set_schedule(store, actor, None)
            print_result("No retraining is scheduled.")
        elif frequency is not None:
            schedule = RetrainingSchedule(
                frequency=frequency,
                data_path=str(data_path) if data_path else None,
                read_options=dict(reader_options),
                max_age_days=max_age_days,
                promote=promote,
            )
            next_run_time = set_schedule(store, actor, schedule).next_retraining_at
            print_result(f"The service will retrain {frequency}, next at {next_run_time:%Y-%m-%d %H:%M} UTC.")
        else:
            with report_progress("Retraining") as on_progress:
                result = retrain_model(
                    store,
                    actor,
                    data_path,
                    read_options=read_options,
                    days=max_age_days,
                    promote=promote,
                    on_progress=on_progress,
                )
            print_message(*result.warnings)
            print_result(format_retraining(result))


def run_rollback_command(
    *,
    database_url: StoreOption = DEFAULT_STORE,
    version: Annotated[
        int | None,
        typer.Option(
            "--to", metavar="VERSION", min=1, max=_MAX_MODEL_VERSION, help="Restore this version instead."
        ),
    ] = None,
    expected_version: Annotated[
        int | None,
        typer.Option(
            "--expected-version", metavar="VERSION", min=1, help="Fail unless this version is serving."
        ),
    ] = None,
) -> None:
    """Restore the model that the champion replaced, with its last threshold."""
    from glasstree.service.store.database import Store
    from glasstree.service.store.model_registry import promote_model, roll_back_model
    from glasstree.service.store.settings import Precondition, get_current_user

    actor = get_current_user()
    precondition = Precondition(model_version=expected_version)
    with Store(database_url) as store:
        if version is None:
            settings = roll_back_model(store, actor, precondition)
        else:
            settings = promote_model(store, version, actor, precondition)
    threshold_text = "" if settings.threshold is None else f", at a threshold of {settings.threshold}"
    print_result(f"Version {settings.model_version} is serving{threshold_text}.")


def run_backup_command(
    *,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The backup file, which can be used as a store.")
    ],
    database_url: StoreOption = DEFAULT_STORE,
) -> None:
    """Back up the service's SQLite store, and verify the backup. The service can keep running."""
    from glasstree.service.store.database import Store
    from glasstree.service.store.maintenance import back_up_store

    with Store(database_url) as store:
        decision_count = back_up_store(store, output_path)
    print_message(f"Verified the backup, which has {format_plural(decision_count, 'decision')}.")
    print_result(f"Copied {store.display_name} to {output_path}.")


def run_expire_command(
    *,
    keep_days: Annotated[
        int,
        typer.Option(
            "--keep-days",
            min=1,
            max=100_000,
            help="Delete the decisions older than this many days, with their labels.",
        ),
    ],
    database_url: StoreOption = DEFAULT_STORE,
) -> None:
    """Delete old decisions from the service's store. The service can keep running."""
    from glasstree.service.store.database import Store
    from glasstree.service.store.maintenance import expire_decisions

    with Store(database_url) as store:
        deleted_count = expire_decisions(store, keep_days)
    print_result(f"Deleted {format_plural(deleted_count, 'decision')}.")
