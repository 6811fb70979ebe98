"""The Typer application: the table of commands, the process entry point and the exit statuses."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from glasstree.cli.help import CommandGroup, Subcommand
from glasstree.cli.language import add_language_option, find_language
from glasstree.cli.option_groups import expand_option_groups
from glasstree.cli.output import print_error
from glasstree.errors import GlasstreeError
from glasstree.translation import ENGLISH, use_language

# Command name -> (module, function), in the order of --help. A run imports only its own command's module.
COMMANDS = {
    "fit": ("glasstree.cli.fit", "run_fit_command"),
    "predict": ("glasstree.cli.predict", "run_predict_command"),
    "show": ("glasstree.cli.show", "run_show_command"),
    "evaluate": ("glasstree.cli.evaluate", "run_evaluate_command"),
    "explain": ("glasstree.cli.explain", "run_explain_command"),
    "export": ("glasstree.cli.export", "run_export_command"),
    "edit": ("glasstree.cli.edit", "run_edit_command"),
    "refit": ("glasstree.cli.refit", "run_refit_command"),
    "fraud": ("glasstree.cli.fraud", "run_fraud_command"),
    "serve": ("glasstree.cli.service_commands", "run_serve_command"),
    "score": ("glasstree.cli.service_commands", "run_score_command"),
    "outcomes": ("glasstree.cli.service_commands", "run_outcomes_command"),
    "retrain": ("glasstree.cli.service_commands", "run_retrain_command"),
    "rollback": ("glasstree.cli.service_commands", "run_rollback_command"),
    "backup": ("glasstree.cli.service_commands", "run_backup_command"),
    "expire": ("glasstree.cli.service_commands", "run_expire_command"),
}
# These write programs, or text that the service stores.
_ENGLISH_COMMANDS = {"export"} | {
    name for name, (module, _) in COMMANDS.items() if module.endswith("service_commands")
}

EXIT_FAILURE = 1
# A shell reports a fatal signal as 128 plus the signal's number.
EXIT_INTERRUPTED = 130  # SIGINT
EXIT_TERMINATED = 143  # SIGTERM

# Allocations between garbage collections. At Python's default, start-up repeatedly scans the objects of the
# libraries that are being imported.
_GC_THRESHOLD = 200_000


def main() -> None:
    """Run the command in ``sys.argv`` and exit. This changes process-wide state; see ``run_command``."""
    gc.set_threshold(_GC_THRESHOLD)
    # No command multiplies large matrices, and OpenBLAS's idle threads spin while other libraries load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale's encoding may lack characters of a column name.
        sys.stdout.reconfigure(errors="backslashreplace")
    # SystemExit unwinds the stack, which removes partly written output files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED))
    exit_status = run_command(sys.argv[1:])
    if exit_status and sys.stdout:
        # At exit Python flushes standard output, which would repeat a failed write and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # Skips the final garbage collection.
    sys.exit(exit_status)


def run_command(arguments: Sequence[str]) -> int:
    """Run one command in this process and return its exit status. ``arguments`` omits the program name."""
    names_a_command = bool(arguments) and arguments[0] in COMMANDS
    try:
        app = build_app([arguments[0]] if names_a_command else COMMANDS)
        with use_language(find_language(arguments)):
            app(list(arguments), "glasstree")  # Typer raises SystemExit even on success.
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (GlasstreeError, MemoryError) as error:
        print_error(error)
    return EXIT_FAILURE


def build_app(command_names: Iterable[str] = COMMANDS) -> typer.Typer:
    """Return an application with only the commands in ``command_names``."""
    app = typer.Typer(
        cls=CommandGroup,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_declare_global_options)
    for command_name in command_names:
        module_name, function_name = COMMANDS[command_name]
        function = getattr(import_module(module_name), function_name)
        if command_name in _ENGLISH_COMMANDS:
            function = use_language(ENGLISH)(function)
        else:
            function = add_language_option(function)
        app.command(command_name, cls=Subcommand)(expand_option_groups(function))
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"glasstree {version('glasstree')}")
        raise typer.Exit


def _declare_global_options(
    show_version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Decision trees that people can read, check and defend."""
