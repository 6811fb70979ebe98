"""The ``glasstree refit`` command."""

from pathlib import Path
from typing import Annotated

import typer

from glasstree.cli.common_options import (
    DataPathArgument,
    ModelPathArgument,
    ReaderOptions,
    TargetOption,
    WeightsOption,
    load_evaluation_data,
)
from glasstree.cli.fit import MAX_PRINTED_LEAVES
from glasstree.cli.output import check_output_paths, compute_collapse_depth, print_message, print_result
from glasstree.formatting import format_count, format_list
from glasstree.translation import translate

_MAX_LISTED_RULES = 12


def run_refit_command(
    model_path: ModelPathArgument,
    data_path: DataPathArgument,
    *,
    output_path: Annotated[
        Path | None, typer.Option("--out", metavar="MODEL", help="Save the refitted model to this file.")
    ] = None,
    target_column: TargetOption = None,
    weight_column: WeightsOption = None,
    reader_options: ReaderOptions,
) -> None:
    """Keep a model's conditions, and recompute its counts and predictions from other rows."""
    check_output_paths(output_path, input_paths=[model_path, data_path])
    from glasstree.editor.refit import refit_model
    from glasstree.model.serialization import load, save
    from glasstree.views.text import format_tree_preview

    model = load(model_path)
    data = load_evaluation_data(
        data_path, reader_options, model, target_column=target_column, weight_column=weight_column
    )
    refitted = refit_model(model, data.file.frame, data.y, sample_weight=data.weights)
    if output_path:
        save(refitted, output_path)
    tree = refitted.tree
    if empty_rules := [
        str(number) for number, weight in enumerate(tree.weight[tree.is_leaf], 1) if not weight
    ]:
        rules = format_list(empty_rules, _MAX_LISTED_RULES)
        print_message(
            translate(
                "No row reaches these rules, so each predicts like the node above it: {rules}.", rules=rules
            )
        )
    for name in sorted(model.metadata.constraints.keys() - refitted.metadata.constraints.keys()):
        print_message(
            translate(
                "On these rows the tree breaks its constraint {name}, which it no longer records.", name=name
            )
        )
    print_message(translate("Rows counted: {row_count}.", row_count=format_count(tree.row_count[0])))
    print_message(
        translate("Saved to {output_path}.", output_path=output_path)
        if output_path
        else translate("To save the model, use --out."),
        "",
    )
    print_result(
        format_tree_preview(refitted, max_depth=compute_collapse_depth(refitted, MAX_PRINTED_LEAVES))
    )
