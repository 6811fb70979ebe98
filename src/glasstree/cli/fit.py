"""The ``glasstree fit`` command."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from glasstree.cli.common_options import DataPathArgument, ReaderOptions, drop_environment_default
from glasstree.cli.output import check_output_paths, compute_collapse_depth, print_message, print_result
from glasstree.cli.training_options import (
    Algorithm,
    ColumnOptions,
    LearnerOptions,
    ThresholdOptions,
    TuningOptions,
    parse_grid,
    parse_level_orders,
    parse_option_values,
)
from glasstree.formatting import format_plural
from glasstree.progress import StatusCallback, report_progress
from glasstree.translation import translate

if TYPE_CHECKING:
    from glasstree.training.pipeline import FitResult

# Repeats table.target.Task, because Typer needs it at start-up and that module imports NumPy.
Task = Literal["classification", "regression"]

MAX_PRINTED_LEAVES = 100

_holdout_option = partial(typer.Option, rich_help_panel="Held-out evaluation")


def run_fit_command(
    data_path: DataPathArgument,
    *,
    target_column: Annotated[str, typer.Option("--target", metavar="COLUMN", help="The column to predict.")],
    model_path: Annotated[
        Path | None, typer.Option("--out", metavar="MODEL", help="Save the model to this file.")
    ] = None,
    algorithm: Annotated[
        Algorithm,
        typer.Option(
            "--algorithm", case_sensitive=False, help="auto is CART with its size tuned by cross-validation."
        ),
    ] = "auto",
    task: Annotated[
        Task | None, typer.Option("--task", help="Default: inferred from the target's values.")
    ] = None,
    positive_label: Annotated[
        str | None,
        typer.Option("--positive", metavar="LABEL", help="The class of interest. Default: the rarer of two."),
    ] = None,
    n_jobs: Annotated[
        int | None,
        typer.Option("--n-jobs", help="The number of threads, or of local Dask workers. Default: all cores."),
    ] = None,
    cluster_address: Annotated[
        str | None,
        typer.Option(
            "--cluster",
            metavar="ADDRESS",
            help="Train on Dask, from a directory of Parquet files. ADDRESS is 'local', or a scheduler's "
            "tcp://HOST:PORT.",
        ),
    ] = None,
    column_options: ColumnOptions,
    skip_evaluation: Annotated[
        bool, _holdout_option("--no-score", help="Skip the held-out evaluation and its separate fit.")
    ] = False,
    test_fraction: Annotated[
        float, _holdout_option("--test-share", help="The fraction of rows to hold out.")
    ] = 0.25,
    fold_count: Annotated[
        int | None,
        _holdout_option(
            "--cv", metavar="N", min=2, help="Also cross-validate the whole fit, tuning included, in N folds."
        ),
    ] = None,
    assesses_stability: Annotated[
        bool,
        _holdout_option("--stability", help="Also report how the splits recur over resamples of the rows."),
    ] = False,
    seed: Annotated[
        int, _holdout_option("--seed", min=0, help="The random seed for splitting the rows.")
    ] = 0,
    threshold_options: ThresholdOptions,
    tuning_options: TuningOptions,
    learner_options: LearnerOptions,
    reader_options: ReaderOptions,
) -> None:
    """Train a decision tree on a table.

    Prints the tree, which is trained on every row, and the metrics of a separate fit on held-out rows.
    """
    check_output_paths(model_path, input_paths=[data_path])
    from glasstree.training.stability_text import format_resampling_summary
    from glasstree.training.train import run_training

    level_orders = parse_level_orders(column_options.pop("ordered", ()), column_options.pop("unordered", ()))
    options = {
        "out": model_path,
        "algorithm": algorithm,
        "task": task,
        "positive": positive_label,
        "n_jobs": n_jobs,
        "cluster": cluster_address,
        "no_score": skip_evaluation,
        "test_share": test_fraction,
        "cv": fold_count,
        "stability": assesses_stability,
        "seed": seed,
        "ordered_features": level_orders,
        **column_options,
        **threshold_options,
        **tuning_options,
        **(drop_environment_default(reader_options) if cluster_address else reader_options),
        **parse_option_values(learner_options),
    }
    if "grid" in tuning_options:
        options["grid"] = parse_grid(tuning_options["grid"])
    listener = _PrintingListener(model_path, print_curve=tuning_options.get("curve", False))
    result = run_training(data_path, target_column, options, listener)
    if report := result.report:
        print_result(
            translate(
                "\nMetrics of a separate tree, trained with the same options but without the held-out "
                "rows:\n{report}",
                report=report,
            )
        )
    if resampling_text := format_resampling_summary(result.model):
        print_result(f"\n{resampling_text}")


@dataclass(frozen=True)
class _PrintingListener:
    model_path: Path | None
    print_curve: bool

    def on_message(self, message: str, is_warning: bool) -> None:
        print_message(message)

    def track_progress(self, description: str) -> AbstractContextManager[StatusCallback]:
        return report_progress(description)

    def on_model(self, result: FitResult) -> None:
        from glasstree.training.summaries import format_pruning_curve, format_search_results
        from glasstree.views.text import format_tree_preview

        model = result.model
        collapse_depth = compute_collapse_depth(model, MAX_PRINTED_LEAVES)
        leaf_count_text = format_plural(model.tree.leaf_count, "leaf")
        save_status = (
            translate("Saved to {model_path}.", model_path=self.model_path)
            if self.model_path
            else translate("To save it, use --out.")
        )
        print_message(
            translate(
                "The tree has {leaf_count_text} and depth {depth}. {save_status}",
                leaf_count_text=leaf_count_text,
                depth=model.tree.depth.max(),
                save_status=save_status,
            )
        )
        if collapse_depth is not None:
            print_message(
                translate(
                    "It is collapsed below depth {collapse_depth} here; glasstree show prints a saved tree "
                    "in full.",
                    collapse_depth=collapse_depth,
                )
            )
        print_message("")
        print_result(format_tree_preview(model, max_depth=collapse_depth))
        if self.print_curve and result.pruning_curve and result.selected_point:
            print_result(f"\n{format_pruning_curve(result.pruning_curve, result.selected_point)}")
        if result.search:
            print_result(f"\n{format_search_results(result.search)}")
