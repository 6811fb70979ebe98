"""Plain-text ``--help`` and usage errors, in the current language.

Typer shows sections of options only through Rich, which is slow to import and truncates long flags. It has no
translations, so its usage errors are translated by matching their text.
"""

from collections.abc import Sequence
from copy import copy
from inspect import cleandoc
from typing import TYPE_CHECKING, Any, override

import typer
from typer._click.exceptions import UsageError
from typer.core import TyperCommand, TyperGroup

from glasstree.cli.output import print_message
from glasstree.stored_messages import mark_stored_message, translate_message
from glasstree.translation import ENGLISH, get_language, translate, translate_in_context

if TYPE_CHECKING:
    from typer._click import Command, Context, HelpFormatter

HELP_CONTEXT = "help"  # The gettext context of the help texts, which are extracted from the commands.
_MAX_FLAG_COLUMN_WIDTH = 28

TYPER_MESSAGES = (
    mark_stored_message("Missing option {name}."),
    mark_stored_message("Missing argument {name}."),
    mark_stored_message("No such command {name}."),
    mark_stored_message("Did you mean {names}?"),
    mark_stored_message("No such option: {name}"),
    mark_stored_message("No such option: {name} (Possible options: {names})"),
    mark_stored_message("Option {name} requires an argument."),
    mark_stored_message("Got unexpected extra argument(s) ({arguments})"),
    mark_stored_message("Invalid value: {problem}"),
    mark_stored_message("Invalid value for {name}: {problem}"),
    mark_stored_message("Invalid value for {name}: Value error, {value} is not one of {choices}."),
)


class Subcommand(TyperCommand):
    """A command whose help has a section for each ``rich_help_panel``."""

    @override
    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:
        """Reject a repeated option that names one column. Typer would silently keep only the last."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for parameter in occurrences:
            if parameter.metavar == "COLUMN" and not parameter.multiple and occurrences.count(parameter) > 1:
                ctx.fail(translate("{flag} takes one column. Give it once.", flag=parameter.opts[0]))
        return super().parse_args(ctx, args)

    @override
    def format_help(self, ctx: Context, formatter: HelpFormatter) -> None:
        _write_help(self, ctx, formatter)


class CommandGroup(TyperGroup):
    """The ``glasstree`` program itself."""

    @override
    def format_help(self, ctx: Context, formatter: HelpFormatter) -> None:
        _write_help(self, ctx, formatter)
        summaries = [
            (name, _translate_help(list_paragraphs(command)[0])) for name, command in self.commands.items()
        ]
        _write_section(translate("Commands"), summaries, formatter)

    @override
    def invoke(self, ctx: Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            if get_language() == ENGLISH:
                raise
            print_message(
                translate("Error: {error}", error=translate_message(error.format_message())),
                translate("For help, run {command} --help.", command=(error.ctx or ctx).command_path),
            )
            raise typer.Exit(error.exit_code) from None


def list_paragraphs(command: Command) -> list[str]:
    """Return the paragraphs of the command's description, each on one line."""
    return [" ".join(paragraph.split()) for paragraph in cleandoc(command.help or "").split("\n\n")]


def _translate_help(text: str) -> str:
    return translate_in_context(HELP_CONTEXT, text)


def _write_help(command: Command, ctx: Context, formatter: HelpFormatter) -> None:
    formatter.write_usage(ctx.command_path, " ".join(command.collect_usage_pieces(ctx)), translate("Usage: "))
    with formatter.indentation():
        for paragraph in list_paragraphs(command):
            formatter.write_paragraph()
            formatter.write_text(
                _wrap_text(_translate_help(paragraph), formatter.width - formatter.current_indent)
            )

    records_by_title: dict[str, list[tuple[str, str]]] = {}
    for parameter in command.get_params(ctx):
        translated: Any = copy(parameter)
        translated.help = _translate_help(translated.help or "")
        if help_record := translated.get_help_record(ctx):
            if panel := getattr(parameter, "rich_help_panel", None):
                title = _translate_help(panel)
            else:
                title = translate("Arguments" if parameter.param_type_name == "argument" else "Options")
            records_by_title.setdefault(title, []).append(help_record)
    for title, help_records in records_by_title.items():
        _write_section(title, help_records, formatter)


def _write_section(title: str, records: Sequence[tuple[str, str]], formatter: HelpFormatter) -> None:
    name_width = min(max(len(name) for name, _ in records), _MAX_FLAG_COLUMN_WIDTH)
    text_width = formatter.width - name_width - 2 * formatter.indent_increment
    with formatter.section(title):
        formatter.write_dl(
            [(name, _wrap_text(text, text_width)) for name, text in records], _MAX_FLAG_COLUMN_WIDTH
        )


def _wrap_text(text: str, width: int) -> str:
    """Wrap text with double-width characters, which Typer counts as one column each."""
    if text.isascii():
        return text
    from wcwidth import wrap

    return "\n".join(["\b", *wrap(text, width)])  # Typer does not rewrap a paragraph that starts with \b.
