"""Feature importance, by impurity decrease in training or by permutation of held-out rows."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glasstree.array_types import FloatArray
from glasstree.errors import InputError
from glasstree.evaluate.scorers import SCORER_LABELS, Predictions, get_scorers, resolve_scorer_name
from glasstree.formatting import escape_control_characters, format_number, format_plural, format_table
from glasstree.inspection.display_names import apply_display_names
from glasstree.inspection.encoding import encode_target
from glasstree.model.model import Model, ModelLike, get_model
from glasstree.parameter_checks import check_integer
from glasstree.stored_messages import format_message, translate_message
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.table import Table
from glasstree.table.target import validate_sample_weight
from glasstree.translation import apply_language_argument, translate, translate_in_context

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from glasstree.views.plot.shapes import Scene

DEFAULT_TOP_COUNT = 15
MAX_REPEATS = 10_000


@dataclass(frozen=True, repr=False)
class Importances:
    """Importances in decreasing order.

    Attributes
    ----------
    measure : str
        What the values measure. It is the title of the table and the chart.
    names, values : tuple
        The name and the importance of each feature or input column.
    spreads : tuple of float
        The standard deviation of each value over the permutations. Empty for impurity importance.
    """

    measure: str
    names: tuple[str, ...]
    values: tuple[float, ...]
    spreads: tuple[float, ...] = ()

    def to_dict(self) -> dict[str, float]:
        """Return the importances by name."""
        return dict(zip(self.names, self.values, strict=True))

    def to_frame(self) -> pl.DataFrame:
        """Return a Polars frame with the columns ``column``, ``importance`` and, if any, ``spread``."""
        import polars as pl

        columns: dict[str, Sequence[object]] = {"column": self.names, "importance": self.values}
        if self.spreads:
            columns["spread"] = self.spreads
        return pl.DataFrame(columns)

    @apply_language_argument
    def to_svg(self, top: int = DEFAULT_TOP_COUNT, *, language: str | None = None) -> str:
        """Return a bar chart of the ``top`` largest importances as SVG text. Zeros are omitted."""
        from glasstree.views.plot.svg import render_scene_svg

        return render_scene_svg(self._build_chart(top))

    @apply_language_argument
    def plot(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        top: int = DEFAULT_TOP_COUNT,
        ax: Axes | None = None,
        language: str | None = None,
    ) -> Figure:
        """Return the same chart as a Matplotlib figure. ``path`` and ``ax`` are as in ``plot_tree``."""
        from glasstree.views.plot.matplotlib_backend import plot_scene

        return plot_scene(self._build_chart(top), path, ax)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        rows = [[name, format_number(value, 4)] for name, value in self.to_dict().items()]
        for row, std in zip(rows, self.spreads, strict=False):
            row.append(f"± {format_number(std, 2)}")
        return f"{translate_message(self.measure)}\n{format_table(rows)}"

    def _build_chart(self, top: int) -> Scene:
        from glasstree.views.plot.bar_chart import Bar, build_bar_chart

        check_integer("top", top, 1)
        stds = self.spreads or (0.0,) * len(self.names)
        bars = [
            Bar(escape_control_characters(name), value, std)
            for name, value, std in zip(self.names, self.values, stds, strict=True)
            if value or std
        ]
        omissions = []
        if len(bars) > top:
            omissions.append(
                translate("{columns} with smaller values", columns=format_plural(len(bars) - top, "column"))
            )
        if len(bars) < len(self.names):
            omissions.append(
                translate("{columns} at 0", columns=format_plural(len(self.names) - len(bars), "column"))
            )
        footnotes = []
        if self.spreads:
            footnotes.append(translate("Lines span one standard deviation over the permutations."))
        if omissions:
            footnotes.append(
                translate(
                    "Not shown: {omissions}.", omissions=translate_in_context("list", " and ").join(omissions)
                )
            )
        return build_bar_chart(
            escape_control_characters(translate_message(self.measure)), bars[:top], footnotes
        )


def impurity_importance(model: ModelLike, *, feature_names: Sequence[str] | None = None) -> Importances:
    """Return each feature's fraction of the total impurity decrease in training.

    A surrogate's feature is credited with the split's decrease, scaled by the surrogate's agreement.
    ``feature_names`` gives display names of the input columns, in order.
    """
    model = apply_display_names(get_model(model), feature_names, None)
    names = [feature.name for feature in model.schema.features]
    values = model.tree.compute_importances(len(names))
    return _sort_importances(format_message("Fraction of the impurity decrease"), names, values)


def permutation_importance(
    model: ModelLike,
    X: TableLike,
    y: ColumnLike,
    *,
    scoring: str | None = None,
    n_repeats: int = 5,
    random_state: int | None = 0,
    sample_weight: WeightsLike | None = None,
    feature_names: Sequence[str] | None = None,
) -> Importances:
    """Return how much a metric worsens when each input column in turn is shuffled among the rows.

    Parameters
    ----------
    model : Model or fitted estimator
    X, y : table and column
        At least two held-out rows, and their target values.
    scoring : str, optional
        Any metric that tuning accepts, such as "accuracy", "roc_auc" or "r2". The default is "brier", or
        "rmse" in regression.
    n_repeats : int
        The number of permutations, from 1 to 10,000.
    random_state : int or None
        The seed of the permutations.
    sample_weight : column, optional
        The weight of each row in the metric.
    feature_names : sequence of str, optional
        Display names of the input columns, in order.
    """
    check_integer("n_repeats", n_repeats, 1, MAX_REPEATS)
    model = get_model(model)
    table = model.encode_table(X)
    schema = apply_display_names(model, feature_names, None).schema
    if table.row_count < 2:
        raise InputError(
            translate(
                "Permutation importance needs at least 2 rows, but X has {row_count}.",
                row_count=table.row_count,
            )
        )
    y_true = encode_target(model, y, table.row_count)
    weights = validate_sample_weight(sample_weight, table.row_count)
    loss = _select_loss(model, scoring, y_true, weights)
    baseline_loss = loss.compute(model.predict_values(table))
    if np.isnan(baseline_loss):
        raise InputError(
            translate(
                "The metric (scoring={scoring!r}) is undefined on these rows: they lack a class, or "
                "have no weight.",
                scoring=scoring,
            )
        )
    # A time and its hour of day derive from one input, so they are permuted together.
    features_by_input: dict[int, list[int]] = {}
    for feature in model.predictor.used_features.tolist():
        features_by_input.setdefault(schema.features[feature].input_index, []).append(feature)
    loss_increases = np.zeros((len(schema.inputs), n_repeats))
    generator = np.random.default_rng(random_state)
    for repeat in range(n_repeats):
        permutation = generator.permutation(table.row_count)
        for input_index, features in features_by_input.items():
            columns = list(table.columns)
            for feature in features:
                columns[feature] = columns[feature][permutation]
            values = model.predict_values(Table(table.schema, table.row_count, columns))
            loss_increases[input_index, repeat] = loss.compute(values) - baseline_loss
    input_indices = sorted({feature.input_index for feature in schema.features})
    return _sort_importances(
        measure=format_message("{change} when a column is shuffled", change=loss.description),
        names=[schema.inputs[input_index].name for input_index in input_indices],
        values=loss_increases[input_indices].mean(axis=1),
        stds=loss_increases[input_indices].std(axis=1),
    )


class _Loss(NamedTuple):
    description: str  # What an increase of this loss means.
    compute: Callable[[FloatArray], float]  # Takes the result of ``predict_values``. Lower is better.


def _select_loss(model: Model, scoring: str | None, y_true: FloatArray, weights: FloatArray | None) -> _Loss:
    class_count = len(model.classes)
    name = resolve_scorer_name(scoring or ("rmse" if model.is_regression else "brier"), class_count)
    scorer = get_scorers(class_count)[name]
    labels = y_true if model.is_regression else y_true.astype(np.intp)
    # A label that the model lacks gets an extra column, with probability 0.
    padding = ((0, 0), (0, int(not model.is_regression and labels.max() == class_count)))

    def compute_loss(values: FloatArray) -> float:
        y_pred = values[:, 0] if model.is_regression else model.select_classes(values)
        return -scorer(
            Predictions(np.pad(values, padding), y_pred, labels, weights, model.positive_index or 0)
        )

    label = SCORER_LABELS[name]
    return _Loss(
        format_message("Increase in {metric}", metric=label)
        if name.startswith("neg_")
        else format_message("Decrease in {metric}", metric=label),
        compute_loss,
    )


def _sort_importances(
    measure: str, names: list[str], values: FloatArray, stds: FloatArray | None = None
) -> Importances:
    order = np.argsort(-values, kind="stable")
    return Importances(
        measure=measure,
        names=tuple(names[index] for index in order),
        values=tuple(values[order].tolist()),
        spreads=() if stds is None else tuple(stds[order].tolist()),
    )
