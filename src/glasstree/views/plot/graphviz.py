"""Export a tree in Graphviz's DOT language."""

import os
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, Unpack, overload

from glasstree.atomic_write import write_atomically
from glasstree.inspection.display_names import ClassNames
from glasstree.model.levels import drop_unused_levels
from glasstree.model.model import ModelLike
from glasstree.table.adapters import RecordLike
from glasstree.translation import apply_language_argument
from glasstree.views.plot.decision_path import trace_decision_path
from glasstree.views.plot.labels import FIGURE_SEPARATOR, TreeLabels
from glasstree.views.plot.scene import select_visible_nodes
from glasstree.views.plot.shapes import BORDER_COLOR, TEXT_COLOR, convert_to_gray
from glasstree.views.plot.style import PlotStyle, StyleOptions, check_positive_number, resolve_model
from glasstree.views.plot.text_metrics import wrap_text

# In characters. Graphviz rejects a quoted string of more than 16 kB, but concatenates strings joined by "+".
_MAX_STRING_LENGTH = 2000
_MAX_FOOTNOTE_WIDTH = 70  # In ems.
_PIXELS_PER_PEN_WIDTH = 4


type _OutputFile = str | os.PathLike[str] | IO[str]


class _GraphvizOptions(StyleOptions, total=False):
    max_depth: int | None
    record: RecordLike | None
    feature_names: Sequence[str] | None
    class_names: ClassNames | bool | None
    leaves_parallel: bool
    rotate: bool
    special_characters: bool
    fontname: str
    fontsize: float | None
    decision_tree: ModelLike | None
    language: str | None


@overload
def export_graphviz(
    model: ModelLike | None = None, out_file: None = None, **options: Unpack[_GraphvizOptions]
) -> str: ...
@overload
def export_graphviz(
    model: ModelLike | None = None, *, out_file: _OutputFile, **options: Unpack[_GraphvizOptions]
) -> None: ...
@overload
def export_graphviz(model: ModelLike, out_file: _OutputFile, **options: Unpack[_GraphvizOptions]) -> None: ...
@apply_language_argument
def export_graphviz(
    model: ModelLike | None = None,
    out_file: _OutputFile | None = None,
    *,
    max_depth: int | None = None,
    record: RecordLike | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: ClassNames | bool | None = None,
    leaves_parallel: bool = False,
    rotate: bool = False,
    special_characters: bool = False,
    fontname: str = "Helvetica",
    fontsize: float | None = None,
    decision_tree: ModelLike | None = None,
    language: str | None = None,
    **style_options: Unpack[StyleOptions],
) -> str | None:
    """Return the tree as DOT text, or write it to ``out_file`` and return None.

    It accepts every argument of ``sklearn.tree.export_graphviz``.

    Parameters
    ----------
    model, max_depth, record, feature_names, class_names, fontsize, **style_options
        See ``export_svg``.
    out_file : path or text file, optional
    leaves_parallel : bool
        Align the leaves at the bottom of the tree.
    rotate : bool
        Draw the tree from left to right.
    special_characters : bool
        Write ``≤`` instead of ``<=``.
    fontname : str
    decision_tree : optional
        scikit-learn's name for ``model``.
    language : {"en", "zh"}, optional
        The language of the text. English by default.
    """
    model = resolve_model(model, decision_tree)
    check_positive_number("fontsize", fontsize)
    labels = TreeLabels(drop_unused_levels(model), PlotStyle(**style_options), feature_names, class_names)
    path = None if record is None else trace_decision_path(model, labels, record)
    path_annotations = path.annotations if path else {}
    nodes, expanded = select_visible_nodes(model.tree, max_depth, path)

    statements = []
    for node in nodes:
        statements.append(_format_node(labels, node, node in expanded, path_annotations.get(node, "")))
        if node != 0:
            statements.append(_format_edge(labels, node, node in path_annotations, special_characters))
    if leaves_parallel:
        statements.append(f"{{rank=same; {'; '.join(str(node) for node in nodes if node not in expanded)}}}")

    footnote_lines = [
        line
        for footnote in labels.build_footnotes()
        for line in wrap_text(footnote, _MAX_FOOTNOTE_WIDTH, 1, max_line_count=None)
    ]
    heading = _quote_text("\n".join([labels.format_heading(), *footnote_lines]))
    font = f"fontname={_quote_text(fontname)}" + (f", fontsize={fontsize:g}" if fontsize else "")
    box_style = "rounded,filled" if labels.style.rounded else "filled"
    defaults = [
        f"graph [ordering=out, rankdir={'LR' if rotate else 'TB'}, {font}, labelloc=t, label={heading}]",
        f'node [shape=box, style="{box_style}", {font}]',
        f"edge [arrowhead=none, {font}]",
    ]
    dot_text = f"digraph tree {{\n  {';\n  '.join(defaults + statements)};\n}}\n"
    if out_file is None:
        return dot_text
    if isinstance(out_file, str | os.PathLike):
        with write_atomically(out_file) as temporary_path:
            temporary_path.write_text(dot_text, encoding="utf-8")
    else:
        out_file.write(dot_text)
    return None


def _format_node(labels: TreeLabels, node: int, is_expanded: bool, path_annotation: str) -> str:
    title, figures, annotations = labels.format_node(node, is_collapsed=not is_expanded)
    routing_note = labels.format_routing_note(node) if is_expanded else ""
    text = f"{title}\n{FIGURE_SEPARATOR.join(figures)}"
    if annotations or routing_note or path_annotation:
        text = "\n".join(filter(None, [text, *annotations, routing_note, path_annotation]))
    fill_color = labels.colors.compute_fill_color(node, is_expanded)
    box_style = _format_box_style(fill_color, bool(path_annotation), labels.style.grayscale)
    return f"{node} [label={_quote_text(text)}, {box_style}]"


@lru_cache(maxsize=2**10)
def _format_box_style(fill_color: str, is_on_path: bool, is_grayscale: bool) -> str:
    border_color = TEXT_COLOR if is_on_path else BORDER_COLOR
    if is_grayscale:
        border_color = convert_to_gray(border_color)
    return f'fillcolor="{fill_color}", color="{border_color}"' + (", penwidth=3" if is_on_path else "")


def _format_edge(labels: TreeLabels, child: int, is_on_path: bool, has_special_characters: bool) -> str:
    condition = labels.format_condition(child)
    text = _quote_text(condition.replace(" <= ", " ≤ ") if has_special_characters else condition)
    color = TEXT_COLOR if is_on_path else labels.colors.edge_colors[child]
    line_style = _format_line_style(color, labels.edge_widths[child], labels.style.grayscale)
    return f"{labels.parents[child]} -> {child} [label={text}, {line_style}]"


@lru_cache(maxsize=2**10)
def _format_line_style(color: str, width: float, is_grayscale: bool) -> str:
    pen_width = max(1, width / _PIXELS_PER_PEN_WIDTH)
    return f'color="{convert_to_gray(color) if is_grayscale else color}", penwidth={pen_width:.2g}'


def _quote_text(text: str) -> str:
    """Return ``text`` as a DOT string expression."""
    if len(text) > _MAX_STRING_LENGTH:
        starts = range(0, len(text), _MAX_STRING_LENGTH)
        return " + ".join(_quote_text(text[start : start + _MAX_STRING_LENGTH]) for start in starts)
    # Several times faster than str.translate.
    escaped_text = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("&", "&amp;")
    return f'"{escaped_text}"'
