"""The options that change what a plot shows, shared by every format."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal, TypedDict

from glasstree.errors import InputError
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.parameter_checks import check_choice, check_integer, check_number, make_parameter_error

type FigureLabels = Literal["all", "root", "none"]
type Color = str | Sequence[float]


class StyleOptions(TypedDict, total=False):
    """The keyword arguments of ``PlotStyle``. ``export_svg`` describes them."""

    title: str | None
    event_rate: bool | None
    full_conditions: bool
    leaf_numbers: bool
    grayscale: bool
    impurity: bool
    node_ids: bool
    proportion: bool
    label: FigureLabels
    filled: bool | None
    fill_colors: Sequence[Color] | None
    rounded: bool
    precision: int | None


@dataclass(frozen=True, kw_only=True)
class PlotStyle:
    """Validated ``StyleOptions``, with their defaults."""

    title: str | None = None
    event_rate: bool | None = None
    full_conditions: bool = False
    leaf_numbers: bool = False
    grayscale: bool = False
    # The remaining options are scikit-learn's.
    impurity: bool = False
    node_ids: bool = False
    proportion: bool = False
    label: FigureLabels = "all"
    filled: bool | None = None
    fill_colors: Sequence[Color] | None = None
    rounded: bool = True
    precision: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.title, str | None):
            raise make_parameter_error("title", self.title, "a string or None")
        for name in (
            "full_conditions",
            "leaf_numbers",
            "grayscale",
            "impurity",
            "node_ids",
            "proportion",
            "rounded",
        ):
            check_choice(name, getattr(self, name), (False, True))
        for name in ("event_rate", "filled"):
            check_choice(name, getattr(self, name), (False, True, None))
        check_choice("label", self.label, ("all", "root", "none"))
        check_integer("precision", self.precision, 0, allow_none=True)


def check_positive_number(name: str, value: float | None) -> None:
    """Raise ``InputError`` unless ``value`` is None, or a finite number of at least 1."""
    if value == inf:
        raise make_parameter_error(name, value, "finite")
    if value is not None:
        check_number(name, value, 1)


def resolve_model(model: ModelLike | None, decision_tree: ModelLike | None) -> Model:
    """Return the model that was passed under either name; ``decision_tree`` is scikit-learn's."""
    given_models = [given for given in (model, decision_tree) if given is not None]
    if len(given_models) != 1:
        raise InputError("Pass the tree once: as the first argument, or as decision_tree.")
    return get_model(given_models[0])
