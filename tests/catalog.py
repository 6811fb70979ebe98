"""Extract the translatable messages from the package. ``python -m tests.catalog`` updates the catalogues.

Babel's own extractors do not see Jinja filters such as ``count|format_plural("row")``, and cannot give a
function's messages a fixed context, so this walks the syntax trees itself.
"""

import ast
import re
from pathlib import Path

from babel.messages.catalog import Catalog
from babel.messages.pofile import read_po, write_po
from jinja2 import Environment, nodes
from typer import Context
from typer.main import get_command

import glasstree
from glasstree.cli.app import build_app
from glasstree.cli.help import HELP_CONTEXT, list_paragraphs
from glasstree.formatting import COUNTED_NOUN_CONTEXT, NOUN_CONTEXT
from glasstree.stored_messages import STORED_CONTEXT
from glasstree.translation import ENGLISH, LANGUAGE_TAGS, SCRIPT_CONTEXT

PACKAGE_DIRECTORY = Path(glasstree.__file__).parent
CATALOG_PATHS = [PACKAGE_DIRECTORY / "locale" / f"{name}.po" for name in LANGUAGE_TAGS if name != ENGLISH]

# Function name -> (index of the argument that is the message, the contexts in which it is looked up).
_MARKERS = {
    "_": (0, [None]),
    "translate": (0, [None]),
    "mark_message": (0, [None]),
    "format_message": (0, [STORED_CONTEXT]),
    "mark_stored_message": (0, [STORED_CONTEXT]),
    "format_plural": (1, [COUNTED_NOUN_CONTEXT]),
    "mark_noun": (0, [COUNTED_NOUN_CONTEXT, NOUN_CONTEXT]),
    "pluralize_noun": (1, [NOUN_CONTEXT]),
    "make_unknown_name_error": (0, [NOUN_CONTEXT]),
}
_SCRIPT_CALL_PATTERN = re.compile(r'\btranslate\(\s*("(?:[^"\\]|\\.)*")')


def extract_messages():
    """Return the files that use each (context, message), in order of first use."""
    extractors = {".py": _extract_from_python, ".html": _extract_from_template, ".js": _extract_from_script}
    files_by_key = {}
    for path in sorted(PACKAGE_DIRECTORY.rglob("*")):
        if path.suffix in extractors:
            for key in extractors[path.suffix](path.read_text(encoding="utf-8")):
                files_by_key.setdefault(key, set()).add(path.relative_to(PACKAGE_DIRECTORY).as_posix())
    for text in _extract_help_texts():
        files_by_key[HELP_CONTEXT, text] = {"cli/help.py"}
    return files_by_key


def read_catalog(path):
    with path.open("rb") as file:
        return read_po(file, abort_invalid=True)


def update_catalog(path):
    """Add new messages to the catalogue at ``path`` with an empty translation, and remove unused ones."""
    old_catalog = read_catalog(path)
    catalog = Catalog(
        locale=old_catalog.locale,
        project="glasstree",
        header_comment=old_catalog.header_comment,
        creation_date=old_catalog.creation_date,
        fuzzy=False,
    )
    for (context, message), files in extract_messages().items():
        old_entry = old_catalog.get(message, context)
        locations = [(name, None) for name in sorted(files)]
        entry = catalog.add(message, old_entry.string if old_entry else "", locations, context=context)
        entry.flags.clear()  # Babel mistakes "95% interval" for a %-format string.
    with path.open("wb") as file:
        write_po(file, catalog, width=0, include_lineno=False)


def _extract_help_texts():
    program = get_command(build_app())
    for command in (program, *program.commands.values()):
        yield from list_paragraphs(command)
        for parameter in command.get_params(Context(command)):
            yield from filter(None, (parameter.rich_help_panel, parameter.help))


def _extract_from_python(source):
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    for call in sorted(calls, key=lambda call: call.lineno):
        yield from _get_keys(getattr(call.func, "id", None), list(map(_get_python_strings, call.args)))


def _extract_from_template(source):
    for node in Environment().parse(source).find_all((nodes.Call, nodes.Filter)):
        is_filter = isinstance(node, nodes.Filter)
        name = node.name if is_filter else getattr(node.node, "name", None)
        arguments = [node.node, *node.args] if is_filter else node.args
        yield from _get_keys(name, list(map(_get_template_strings, arguments)))


def _extract_from_script(source):
    return [(SCRIPT_CONTEXT, ast.literal_eval(literal)) for literal in _SCRIPT_CALL_PATTERN.findall(source)]


def _get_keys(function_name, strings_by_argument):
    if function_name == "translate_in_context":
        contexts, messages = strings_by_argument
    elif function_name in _MARKERS and _MARKERS[function_name][0] < len(strings_by_argument):
        argument_index, contexts = _MARKERS[function_name]
        messages = strings_by_argument[argument_index]
    else:
        return []
    return [(context, message) for context in contexts for message in messages]


def _get_python_strings(node):
    """Return the value of a string literal, or both values of a conditional expression."""
    if isinstance(node, ast.IfExp):
        return _get_python_strings(node.body) + _get_python_strings(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def _get_template_strings(node):
    if isinstance(node, nodes.CondExpr):
        return _get_template_strings(node.expr1) + _get_template_strings(node.expr2)
    return [node.value] if isinstance(node, nodes.Const) and isinstance(node.value, str) else []


if __name__ == "__main__":
    for catalog_path in CATALOG_PATHS:
        update_catalog(catalog_path)
