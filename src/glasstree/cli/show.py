"""The ``glasstree show`` command."""

from collections.abc import Sequence
from itertools import compress
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypedDict, Unpack

import typer

from glasstree.cli.common_options import (
    EventRateOption,
    FullConditionsOption,
    ModelPathArgument,
    ReaderOptions,
    TargetOption,
    WeightsOption,
    drop_environment_default,
    load_evaluation_data,
    load_model_for_reading,
    reject_unused_options,
)
from glasstree.cli.option_groups import index_by_flag
from glasstree.cli.output import (
    IMAGE_SUFFIXES,
    PLOT_SUFFIXES,
    check_output_paths,
    print_result,
    validate_suffix,
    write_output,
    write_tree_plot,
)
from glasstree.cli.plot_options import PlotOptions, reject_unused_plot_options
from glasstree.cli.segments import SegmentOptions, show_segments
from glasstree.translation import translate

if TYPE_CHECKING:
    from glasstree.model.model import Model
    from glasstree.table.files.labeled_file import LabeledFile
    from glasstree.table.schema import Level

_ALL_NODES = "all"


class _DisplayNames(TypedDict):
    feature_names: list[str] | None
    class_names: dict[Level, str] | None


class _WordingOptions(_DisplayNames):
    event_rate: bool | None
    full_conditions: bool


def run_show_command(
    model_path: ModelPathArgument,
    *,
    output_path: Annotated[
        Path | None,
        typer.Option(
            "--out",
            metavar="FILE",
            help="Write to this file, in the format of its extension. Tree: .svg, .png, .pdf, .html, .dot "
            "or .txt. Rules, segments: .csv, .md or .txt. Importance: .svg, .png, .pdf, .csv or .txt. "
            "Images can also have Matplotlib's other formats, such as .eps, .tiff and .jpg.",
        ),
    ] = None,
    max_depth: Annotated[
        int | None, typer.Option("--max-depth", min=0, help="Collapse the tree below this depth.")
    ] = None,
    show_rules: Annotated[bool, typer.Option("--rules", help="Show one if-then rule per leaf.")] = False,
    merge_rules: Annotated[
        bool, typer.Option("--merge", help="With --rules: merge the rules that predict the same class.")
    ] = False,
    event_rate: EventRateOption = None,
    full_conditions: FullConditionsOption = False,
    show_importance: Annotated[bool, typer.Option("--importance", help="Show feature importances.")] = False,
    shows_segments: Annotated[
        bool, typer.Option("--segments", help="Show each leaf's rate, lift and stability on --data.")
    ] = False,
    node_path: Annotated[
        str | None,
        typer.Option(
            "--splits",
            metavar="NODE",
            help="Show a node's candidate splits; --data must be the training data. NODE is all, root, or "
            "a path of 1-based branch numbers: 2.1 is the first child of the root's second child.",
        ),
    ] = None,
    column_name: Annotated[
        str | None,
        typer.Option("--column", metavar="COLUMN", help="With --splits: list every split of this column."),
    ] = None,
    data_path: Annotated[
        Path | None,
        typer.Option(
            "--data",
            metavar="FILE",
            help="Labeled rows, for histograms in an image, counts per rule, permutation "
            "importance, or --splits.",
        ),
    ] = None,
    target_column: TargetOption = None,
    weight_column: WeightsOption = None,
    scoring: Annotated[
        str | None,
        typer.Option(
            "--metric", help="The metric of permutation importance, such as brier, accuracy or rmse."
        ),
    ] = None,
    feature_name_texts: Annotated[
        list[str] | None,
        typer.Option(
            "--feature-name", metavar="COLUMN=NAME", help="Display a column under another name. Repeatable."
        ),
    ] = None,
    class_name_texts: Annotated[
        list[str] | None,
        typer.Option(
            "--class-name", metavar="CLASS=NAME", help="Display a class under another name. Repeatable."
        ),
    ] = None,
    plot_options: PlotOptions,
    segment_options: SegmentOptions,
    reader_options: ReaderOptions,
) -> None:
    """Show a model's tree, rules, importances or candidate splits."""

    check_output_paths(output_path, input_paths=[model_path, data_path])
    view_flag_count = sum([show_rules, shows_segments, show_importance, node_path is not None])
    if view_flag_count > 1:
        raise typer.BadParameter(translate("Choose one of --rules, --segments, --importance and --splits."))
    show_tree = view_flag_count == 0
    reject_unused_plot_options(plot_options, output_path if show_tree else None)
    if not show_tree and node_path != _ALL_NODES:
        reject_unused_options(
            translate("applies only to the tree and to --splits all"), {"--max-depth": max_depth}
        )
    if show_tree and (not output_path or output_path.suffix.lower() not in IMAGE_SUFFIXES):
        reject_unused_options(
            translate(
                "requires --rules, --segments, --importance, --splits, or --out with .svg, .png or .pdf"
            ),
            {"--data": data_path},
        )
    if not show_rules:
        reject_unused_options(translate("requires --rules"), {"--merge": merge_rules or None})
    if not (show_tree or show_rules):
        wording_options = {
            "--event-rate": event_rate,
            "--feature-name": feature_name_texts,
            "--class-name": class_name_texts,
            "--full-conditions": (full_conditions and not shows_segments) or None,
        }
        reject_unused_options(translate("applies only to the tree and to --rules"), wording_options)
    if not data_path:
        data_options = {"--splits": node_path, "--target": target_column, "--weights": weight_column}
        reject_unused_options(translate("requires --data"), {"--segments": shows_segments or None})
        reject_unused_options(
            translate("requires --data"),
            data_options | index_by_flag(ReaderOptions, drop_environment_default(reader_options)),
        )
    if not shows_segments:
        reject_unused_options(
            translate("requires --segments"), index_by_flag(SegmentOptions, segment_options)
        )
    if node_path is None:
        reject_unused_options(translate("requires --splits"), {"--column": column_name})
    if show_tree or show_rules:
        reject_unused_options(
            translate("requires --segments, --importance or --splits"), {"--weights": weight_column}
        )
    if not (data_path and show_importance):
        reject_unused_options(translate("requires --importance and --data"), {"--metric": scoring})

    model = load_model_for_reading(model_path, reader_options)
    data = None
    if data_path:
        data = load_evaluation_data(
            data_path, reader_options, model, target_column=target_column, weight_column=weight_column
        )
    names = _parse_display_names(model, feature_name_texts or (), class_name_texts or ())
    wording = _WordingOptions(event_rate=event_rate, full_conditions=full_conditions, **names)
    if show_rules:
        _show_rules(model, data, output_path, merge=merge_rules, **wording)
    elif shows_segments:
        assert data is not None  # --segments without --data was rejected above.
        show_segments(model, data, segment_options, output_path, full_conditions)
    elif show_importance:
        _show_importance(model, data, scoring, output_path)
    elif node_path is not None:
        assert data is not None  # --splits without --data was rejected above.
        _show_split_candidates(model, data, node_path, column_name, max_depth, output_path)
    else:
        _show_tree(model, data, max_depth, output_path, plot_options, **wording)


def _parse_display_names(
    model: Model, feature_texts: Sequence[str], class_texts: Sequence[str]
) -> _DisplayNames:
    from glasstree.inspection.display_names import find_class_index
    from glasstree.table.files.normalization import resolve_names

    columns = [column.name for column in model.schema.inputs]
    name_by_column = {}
    for text in feature_texts:
        column, name = _split_assignment("--feature-name", text)
        name_by_column[resolve_names([column], columns, "column")[0]] = name
    name_by_class = {}
    for text in class_texts:
        label, name = _split_assignment("--class-name", text)
        name_by_class[model.classes[find_class_index(model, model, label, "--class-name")]] = name
    return _DisplayNames(
        feature_names=[name_by_column.get(column, column) for column in columns] if name_by_column else None,
        class_names=name_by_class or None,
    )


def _split_assignment(flag: str, text: str) -> tuple[str, str]:
    old_name, _, new_name = text.partition("=")
    if not (old_name and new_name):
        raise typer.BadParameter(
            translate("{flag} must have the form OLD=NEW; got {text!r}.", flag=flag, text=text)
        )
    return old_name, new_name


def _show_tree(
    model: Model,
    data: LabeledFile | None,
    max_depth: int | None,
    output_path: Path | None,
    plot_options: PlotOptions,
    **wording: Unpack[_WordingOptions],
) -> None:
    if output_path is None or validate_suffix(output_path, (*PLOT_SUFFIXES, ".txt")) == ".txt":
        from glasstree.views.text import export_text

        _show_text(export_text(model, max_depth=max_depth, **wording), output_path)
    else:
        X, y = (None, None) if data is None else (data.file.frame, data.y)
        write_tree_plot(model, output_path, max_depth, X=X, y=y, **plot_options, **wording)


def _show_rules(
    model: Model,
    data: LabeledFile | None,
    output_path: Path | None,
    *,
    merge: bool,
    **wording: Unpack[_WordingOptions],
) -> None:
    from glasstree.inspection.rules import extract_rules

    X, y = (None, None) if data is None else (data.file.frame, data.y)
    rules = extract_rules(model, X, y, merge=merge, **wording)
    if output_path is None:
        print_result(rules)
        return
    match validate_suffix(output_path, (".csv", ".md", ".txt")):
        case ".csv":
            rules.to_csv(output_path)
        case ".md":
            write_output(rules.to_markdown(), output_path)
        case ".txt":
            _show_text(rules, output_path)


def _show_importance(
    model: Model, data: LabeledFile | None, scoring: str | None, output_path: Path | None
) -> None:
    from glasstree.inspection.importance import impurity_importance, permutation_importance
    from glasstree.views.spreadsheet import encode_csv

    if data is None:
        importances = impurity_importance(model)
    else:
        importances = permutation_importance(
            model, data.file.frame, data.y, scoring=scoring, sample_weight=data.weights
        )
    if output_path is None:
        print_result(importances)
        return
    match validate_suffix(output_path, (*IMAGE_SUFFIXES, ".csv", ".txt")):
        case ".svg":
            write_output(importances.to_svg(), output_path)
        case ".csv":
            write_output(encode_csv(importances.to_frame()), output_path)
        case ".txt":
            _show_text(importances, output_path)
        case _:
            importances.plot(output_path)


def _show_split_candidates(
    model: Model,
    data: LabeledFile,
    node_path: str,
    column_name: str | None,
    max_depth: int | None,
    output_path: Path | None,
) -> None:
    from glasstree.model.node_paths import list_node_paths

    if output_path:
        validate_suffix(output_path, (".txt",))
    if column_name:
        column_name = data.file.resolve_column_name(column_name)
    paths = [node_path]
    if node_path == _ALL_NODES:
        tree = model.tree
        is_shown = ~tree.is_leaf & (tree.depth < (inf if max_depth is None else max_depth))
        is_shown[0] = True
        paths = list(compress(list_node_paths(tree), is_shown))
    _show_text("\n\n".join(_format_candidates(model, data, path, column_name) for path in paths), output_path)


def _format_candidates(model: Model, data: LabeledFile, node_path: str, column_name: str | None) -> str:
    from glasstree.inspection.split_candidates import resolve_node_path, split_candidates

    node, conditions = resolve_node_path(model, node_path)
    candidates = split_candidates(
        model, data.file.frame, data.y, node, sample_weight=data.weights, column=column_name
    )
    if not conditions:
        return str(candidates)
    heading = translate("Where {path_conditions}:\n", path_conditions=translate("; then ").join(conditions))
    return f"{heading}{candidates}"


def _show_text(view: object, output_path: Path | None) -> None:
    """Write ``str(view)`` to ``output_path``, or print it if that is None."""
    if output_path:
        write_output(str(view).rstrip("\n") + "\n", output_path)
    else:
        print_result(view)
