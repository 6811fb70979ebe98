"""The ``glasstree edit`` command."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypedDict

import typer

from glasstree.cli.common_options import DataPathArgument, ReaderOptions
from glasstree.cli.fit import Task
from glasstree.cli.output import check_output_paths, print_message, print_result
from glasstree.cli.training_options import ColumnOptions, parse_level_orders, parse_option_values
from glasstree.translation import translate

_constraint_option = partial(typer.Option, rich_help_panel="Constraints, by default those of --model")
_split_option = partial(typer.Option, rich_help_panel="Training, validation and test rows")


class ConstraintOptions(TypedDict, total=False):
    monotonic_cst: Annotated[
        list[str],
        _constraint_option(
            "--monotonic-cst",
            metavar="VALUE",
            help="Whether the positive class's probability rises or falls with a feature: debt=1,income=-1.",
        ),
    ]
    threshold_steps: Annotated[
        list[str],
        _constraint_option(
            "--threshold-step",
            metavar="COLUMN=STEP",
            help="Allow only multiples, as in income=500. Repeatable.",
        ),
    ]
    min_samples_leaf: Annotated[
        str,
        _constraint_option(
            "--min-samples-leaf", metavar="N", help="The fewest rows in a leaf: a count or a fraction."
        ),
    ]
    max_leaf_nodes: Annotated[
        int, _constraint_option("--max-leaf-nodes", help="The maximum number of leaves.")
    ]


def run_edit_command(
    data_path: DataPathArgument,
    *,
    target_column: Annotated[str, typer.Option("--target", metavar="COLUMN", help="The column to predict.")],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="MODEL", help="Where the page saves the model.")
    ],
    model_path: Annotated[
        Path | None,
        typer.Option("--model", metavar="MODEL", help="The tree to start from. Default: an empty root."),
    ] = None,
    task: Annotated[
        Task | None, typer.Option("--task", help="Default: inferred from the target's values.")
    ] = None,
    positive_label: Annotated[
        str | None,
        typer.Option("--positive", metavar="LABEL", help="The class of interest. Default: the rarer of two."),
    ] = None,
    host: Annotated[str, typer.Option("--host", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option("--port", min=0, max=65_535, help="The port to listen on; 0 selects a free port.")
    ] = 0,
    constraint_options: ConstraintOptions,
    validation_fraction: Annotated[
        float, _split_option("--validation-share", help="The fraction of rows to watch while editing.")
    ] = 0.2,
    test_fraction: Annotated[
        float,
        _split_option("--test-share", help="The fraction of rows that stay unseen until the model is saved."),
    ] = 0.2,
    seed: Annotated[int, _split_option("--seed", min=0, help="The random seed for splitting the rows.")] = 0,
    column_options: ColumnOptions,
    reader_options: ReaderOptions,
) -> None:
    """Build or edit a tree by hand, in a local web page.

    Each edit is written to a file beside --out, so the same command resumes where you stopped. The
    environment variable GLASSTREE_TOKEN sets the access token; by default one is generated, and is part of
    the printed URL.
    """
    from glasstree.editor.session import EditingSession, get_journal_path
    from glasstree.editor.tree_editor import TreeEditor
    from glasstree.editor.web.server import run_editor_server

    check_output_paths(output_path, get_journal_path(output_path), input_paths=[data_path, model_path])
    level_orders = parse_level_orders(column_options.pop("ordered", ()), column_options.pop("unordered", ()))
    options: dict[str, Any] = {
        "model": model_path,
        "task": task,
        "positive": positive_label,
        "ordered_features": level_orders or None,
        "validation_share": validation_fraction,
        "test_share": test_fraction,
        "seed": seed,
        **parse_option_values(constraint_options),
        **column_options,
        **reader_options,
    }

    def open_session() -> EditingSession:
        editor = TreeEditor.from_file(data_path, target_column, **options)
        print_message(*editor.messages)
        session = EditingSession(editor, output_path)
        if session.state.journal.revision:
            print_message(
                translate("Resumed the edits in {journal_path}.", journal_path=session.journal_path)
            )
        return session

    run_editor_server(open_session, host, port, print_result)
