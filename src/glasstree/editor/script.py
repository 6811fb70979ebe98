"""The Python script that replays an editor's edits."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from glasstree.model.metadata import Edit


class FileSource(NamedTuple):
    """The arguments of ``TreeEditor.from_file``, as JSON values."""

    path: str
    target: str
    options: Mapping[str, Any]


def format_script(edits: Sequence[Edit], source: FileSource | None, model_path: str | None) -> str:
    """Return a module that defines ``apply_edits``. With a ``source``, running it rebuilds the model."""
    calls = [_format_call(f"editor.{edit.method}", [edit.path], edit.arguments) for edit in edits]
    lines = ["def apply_edits(editor):", *(f"    {call}" for call in calls), "    return editor"]
    if source:
        opening = _format_call("glasstree.TreeEditor.from_file", [source.path, source.target], source.options)
        lines = ["import glasstree", "", "", *lines, "", "", f"editor = {opening}"]
        lines.append("model = apply_edits(editor).model")
        if model_path:
            lines.append(f"glasstree.save(model, {model_path!r})")
    return "\n".join(lines) + "\n"


def _format_call(function: str, positional: Sequence[object], keywords: Mapping[str, object]) -> str:
    """Every value is a finite JSON value, so its ``repr`` is a literal. The keywords have been validated."""
    arguments = [*map(repr, positional), *(f"{name}={value!r}" for name, value in keywords.items())]
    return f"{function}({', '.join(arguments)})"
