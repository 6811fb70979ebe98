"""The options of ``glasstree show`` that style a plot of the tree."""

from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import typer

from glasstree.cli.common_options import reject_unused_options
from glasstree.cli.option_groups import index_by_flag
from glasstree.cli.output import PLOT_SUFFIXES

_plot_option = partial(typer.Option, rich_help_panel="Plots of the tree")


class PlotOptions(TypedDict, total=False):
    """The keys are parameters of ``plot_tree``."""

    title: Annotated[str, _plot_option("--title", metavar="TEXT", help="Default: the name of the target.")]
    leaf_numbers: Annotated[bool, _plot_option("--leaf-numbers", help="Print each leaf's rule number.")]
    impurity: Annotated[bool, _plot_option("--impurity", help="Print each node's impurity.")]
    proportion: Annotated[bool, _plot_option("--proportion", help="Print percentages instead of row counts.")]
    grayscale: Annotated[bool, _plot_option("--grayscale", "--greyscale", help="Use only shades of gray.")]
    fontsize: Annotated[
        float,
        _plot_option(
            "--font-size",
            metavar="POINTS",
            min=1,
            help="The size of the conditions. The plot is scaled with them. Default: 9.",
        ),
    ]
    dpi: Annotated[
        float, _plot_option("--dpi", min=1, help="The resolution of a raster image. Default: 192.")
    ]


def reject_unused_plot_options(options: PlotOptions, plot_path: Path | None) -> None:
    """Raise ``InputError`` for an option without effect on ``plot_path``, which is None for other views."""
    suffix = plot_path.suffix.lower() if plot_path else ""
    if suffix not in PLOT_SUFFIXES:
        reason = "requires a plot of the tree, as with --out tree.png"
        reject_unused_options(reason, index_by_flag(PlotOptions, options))
    if suffix == ".html":
        reject_unused_options(
            "does not apply to the explorer, which zooms", {"--font-size": options.get("fontsize")}
        )
    # A vector file ignores the resolution, but the same flags should serve for both figure.png and
    # figure.pdf.
    if suffix in (".html", ".dot"):
        reject_unused_options("requires an image, as with --out tree.png", {"--dpi": options.get("dpi")})
