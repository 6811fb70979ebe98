"""``assess_stability``: cross-validated metrics, and how much a tree changes with its training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import polars as pl
from sklearn.base import is_classifier

from glasstree.errors import InputError
from glasstree.estimators.base import TreeEstimator
from glasstree.estimators.search import TreeSearchCV
from glasstree.model.model import Model
from glasstree.model.resampling_summaries import CrossValidationSummary, Spread, StabilitySummary
from glasstree.parameter_checks import check_integer
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike, is_dask_collection
from glasstree.training.config import DEFAULT_FOLD_COUNT, TrainingConfig
from glasstree.training.pipeline import fit_model, screen_data
from glasstree.training.stability import DEFAULT_RESAMPLE_COUNT, add_resampling_summary
from glasstree.training.stability_text import format_resampling_summary
from glasstree.tuning.auto import AutoTuner


@dataclass(frozen=True, repr=False)
class StabilityReport:
    """The result of ``assess_stability``. Printing it gives the tables of ``fit --cv --stability``.

    ``model`` is fitted to all rows, and holds these results, so that ``evaluation_page`` shows them.
    """

    model: Model
    cross_validation: CrossValidationSummary
    stability: StabilitySummary

    @property
    def model_(self) -> Model:
        return self.model

    @property
    def metrics(self) -> dict[str, Spread]:
        """Each cross-validated metric's ``value``, and its 95% interval from ``low`` to ``high``."""
        return self.cross_validation.metrics

    @property
    def features(self) -> pl.DataFrame:
        """One row for each feature that some tree splits on, in descending order of use."""
        rows = [
            (
                feature.name,
                feature.use_fraction,
                feature.root_fraction,
                feature.model_threshold,
                *(msgspec.structs.astuple(feature.threshold) if feature.threshold else (None,) * 3),
            )
            for feature in self.stability.features
        ]
        numeric_names = ["use_fraction", "root_fraction", "model_threshold"]
        numeric_names += ["threshold_median", "threshold_low", "threshold_high"]
        schema = {"feature": pl.String} | dict.fromkeys(numeric_names, pl.Float64)
        return pl.DataFrame(rows, schema, orient="row")

    def to_dict(self) -> dict[str, Any]:
        """Return the results as built-in values that ``json.dumps`` accepts."""
        return dict(
            msgspec.to_builtins({"cross_validation": self.cross_validation, "stability": self.stability})
        )

    def __repr__(self) -> str:
        return format_resampling_summary(self.model)


def assess_stability(
    estimator: TreeEstimator | TreeSearchCV[Any],
    X: TableLike,
    y: ColumnLike,
    *,
    cv: int = DEFAULT_FOLD_COUNT,
    n_resamples: int = DEFAULT_RESAMPLE_COUNT,
    sample_weight: WeightsLike | None = None,
    groups: ColumnLike | None = None,
    times: ColumnLike | None = None,
) -> StabilityReport:
    """Refit ``estimator``, tuning included, on each of ``cv`` folds and on ``n_resamples`` resamples.

    Parameters
    ----------
    estimator : estimator
        Fitted or not. It is left unchanged. Its own ``cv``, if it has one, must be an integer.
    X, y, sample_weight, groups, times
        The training rows, in memory, as for ``AutoTreeClassifier.fit``. Duplicates stay in one fold.
    """
    check_integer("cv", cv, 2)
    check_integer("n_resamples", n_resamples, 2)
    if not isinstance(estimator, TreeEstimator | TreeSearchCV):
        raise InputError(
            f"assess_stability refits a glasstree estimator, but got {type(estimator).__name__}. "
            "For a table and options, use train_model with cv and stability."
        )
    if is_dask_collection(X):
        raise InputError("assess_stability needs its rows in memory. Pass a sample of the Dask collection.")
    if groups is not None and times is not None:
        raise InputError("times cannot be combined with groups. Pass only one of them.")
    if not isinstance(getattr(estimator, "cv", None), int | None):
        raise InputError(
            "A splitter in the estimator's cv cannot be applied within a fold. "
            "Set cv to an integer, and pass groups or times to assess_stability."
        )
    if isinstance(estimator, TreeSearchCV):
        config, estimator = _build_search_config(estimator), estimator.estimator
    else:
        config = estimator._build_config()
    backend = estimator._build_backend(config, X, y, sample_weight, groups, times)
    drops_identifiers = isinstance(config.learner, AutoTuner) and not getattr(
        estimator, "keep_identifiers", False
    )
    data = screen_data(
        backend,
        positive=getattr(estimator, "positive", None),
        kept_columns=() if drops_identifiers else "all",
    )
    model = add_resampling_summary(fit_model(config, data).model, config, data, cv, n_resamples)
    summary = model.metadata.resampling
    assert summary and summary.cross_validation and summary.stability
    return StabilityReport(model, summary.cross_validation, summary.stability)


def _build_search_config(search: TreeSearchCV[Any]) -> TrainingConfig:
    if not isinstance(search.param_grid, Mapping) or not isinstance(search.scoring, str | None):
        raise InputError(
            "assess_stability needs a search whose param_grid is one dict and scoring is a name."
        )
    assert isinstance(search.cv, int | None)
    estimator: TreeEstimator = search.estimator
    return replace(
        estimator._build_config(),
        grid={name: list(values) for name, values in search.param_grid.items()},
        scoring=search.scoring or ("accuracy" if is_classifier(search.estimator) else "r2"),
        folds=search.cv,
    )
