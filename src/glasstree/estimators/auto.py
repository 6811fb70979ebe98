"""CART estimators that tune their own size and shrinkage by cross-validation."""

import warnings
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Literal, Self, cast

from sklearn.model_selection import check_cv

from glasstree.errors import InputError
from glasstree.estimators.base import (
    CrossValidationLike,
    TreeClassifier,
    TreeEstimator,
    TreeRegressor,
    resolve_seed,
)
from glasstree.estimators.cart import ClassificationCriterion, RegressionCriterion
from glasstree.learn.cart import MonotonicConstraints, RandomStateLike
from glasstree.learn.learner import ClassWeight
from glasstree.parameter_checks import check_integer, is_integer
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.inference import ColumnSelection
from glasstree.table.ordering import OrderedFeatures
from glasstree.table.schema import Level
from glasstree.table.target import Target
from glasstree.training.config import TrainingConfig
from glasstree.training.pipeline import fit_model, screen_data
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.cross_validation import Folds
from glasstree.tuning.pruning_curve import PruningCurve
from glasstree.tuning.validation_loss import PruningPoint

type SelectionRule = Literal["penalized", "near_best", "one_se", "best"]
type Growth = Literal["best", "greedy"]


class _AutoTreeEstimator(TreeEstimator):
    max_leaf_nodes: int | None
    cv: CrossValidationLike
    keep_identifiers: bool
    random_state: RandomStateLike

    curve_: list[PruningPoint]
    size_: PruningPoint
    left_out_: dict[str, str]
    leaks_: dict[str, str]

    _pruning_curve: PruningCurve

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: WeightsLike | None = None,
        check_input: bool = True,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> Self:
        """Tune and fit the tree. Warn for each dropped identifier and each suspected target leak.

        Parameters
        ----------
        X, y, sample_weight, check_input
            As for ``CARTClassifier.fit``.
        groups : array, series or sequence, optional
            A group label per row. Each group's rows stay in one fold.
        times : array, series or sequence, optional
            A time per row. Each fold validates on rows later than its training rows. It requires an integer
            ``cv``, and cannot be combined with ``groups``.
        """
        if times is not None and (groups is not None or not is_integer(self.cv)):
            raise InputError(
                "times cannot be combined with groups or with a splitter in cv. Pass only one of them."
            )
        has_splitter = not is_integer(self.cv)
        config = self._build_config()
        backend = self._build_backend(config, X, y, sample_weight, groups, times)
        if has_splitter:
            config = replace(config, folds=self._run_splitter(X, backend.sample.target, groups))
        kept_columns: Literal["all"] | tuple[()] = "all" if self.keep_identifiers else ()
        data = screen_data(backend, positive=getattr(self, "positive", None), kept_columns=kept_columns)
        result = fit_model(config, data)

        assert result.pruning_curve and result.selected_point
        self._set_fitted_attributes(result.model, y)
        self._pruning_curve = result.pruning_curve
        self.size_ = result.selected_point
        self.curve_ = result.pruning_curve.points
        self.bin_edges_ = dict(result.bin_edges)
        self.left_out_ = data.metadata.dropped_features
        self.leaks_ = data.metadata.suspected_leaks
        for name, reason in self.left_out_.items():
            warnings.warn(
                f"Left out {name!r}: {reason}. To keep it, set keep_identifiers=True.", stacklevel=2
            )
        for name, reason in self.leaks_.items():
            warnings.warn(f"{name!r} may leak the target: {reason}.", stacklevel=2)
        return self

    def at_most(self, n_leaves: int) -> Self:
        """Return a copy with the tree that ``max_leaf_nodes=n_leaves`` would have given, without refitting.

        The copy's ``size_`` holds that tree's cross-validated loss.
        """
        self._get_fitted_model()  # Raises NotFittedError.
        pruned_estimator = copy(self)
        pruned_estimator.max_leaf_nodes = n_leaves
        pruned_estimator.size_ = self._pruning_curve.select_point(n_leaves)
        model = self._pruning_curve.build_model(pruned_estimator.size_)
        constraints = model.metadata.constraints | {"max_leaf_nodes": n_leaves}
        pruned_estimator.model_ = model.replace_metadata(constraints=constraints)
        return pruned_estimator

    def _build_config(self) -> TrainingConfig:
        has_splitter = not is_integer(self.cv)
        if not has_splitter:
            check_integer("cv", self.cv, 2)
        return TrainingConfig(
            learner=AutoTuner(**self._get_hyperparameters(AutoTuner.__dataclass_fields__)),
            folds=() if has_splitter else cast(int, self.cv),
            seed=resolve_seed(self.random_state),
            n_jobs=self.n_jobs,
        )

    def _run_splitter(self, X: TableLike, target: Target, groups: ColumnLike | None) -> Folds:
        labels = None if target.is_regression else target.class_indices
        splitter = check_cv(self.cv, labels, classifier=not target.is_regression)
        return list(splitter.split(X, target.values, groups))


class AutoTreeClassifier(_AutoTreeEstimator, TreeClassifier):
    """A CART classification tree whose leaf count and shrinkage are selected by cross-validation.

    ``CARTClassifier`` documents the parameters that are not listed here.

    Parameters
    ----------
    max_leaf_nodes : int or None
        The maximum number of leaves. ``at_most`` applies a different maximum after fitting.
    scoring : str
        "brier", "log_loss", "accuracy", "balanced_accuracy", "f1_macro" or "roc_auc_ovr". With two classes,
        also "roc_auc", "average_precision", "precision", "recall" or "f1".
    positive : label or None
        The class of interest, which ``scoring``, reports and views use. None is the rarer of two classes.
    rule : "penalized", "near_best", "one_se" or "best"
        Select the tree with the best loss after a small penalty for its size, the smallest tree within 1% of
        the best loss, the smallest within one standard error of it, or the tree with the best loss.
    growth : "best" or "greedy"
        Let validation select among greedy growth, optimal pruning and distillation, or use only the first.
    monotonic_cst : mapping of feature name to 1 or -1
        The probability of ``positive`` never falls, or never rises, as that feature rises.
    threshold_steps : mapping of feature name to number
        Split that feature only at multiples of the number.
    cv : int, splitter, or iterable of (train indices, test indices)
        An integer gives that many stratified folds, unless ``fit`` receives ``groups`` or ``times``.
        Duplicate rows stay in one of those folds.
    keep_identifiers : bool
        Keep the columns that look like row identifiers. By default they are dropped, with a warning.
    random_state : int, RandomState or None
        The seed for shuffling the folds. None is the same as 0.

    Attributes
    ----------
    curve_ : list of PruningPoint
        The cross-validated loss by leaf count. The tree was selected on these losses, so they are
        optimistically biased: report metrics from other rows.
    size_ : PruningPoint
        The selected point of ``curve_``.
    left_out_ : dict of str to str
        The reason for each column that was dropped as an identifier.
    leaks_ : dict of str to str
        The evidence for each column that is suspected of leaking the target.
    """

    def __init__(
        self,
        *,
        max_leaf_nodes: int | None = None,
        scoring: str = "brier",
        positive: Level | None = None,
        rule: SelectionRule = "penalized",
        growth: Growth = "best",
        cv: CrossValidationLike = 5,
        criterion: ClassificationCriterion = "entropy",
        max_depth: int | None = None,
        min_samples_leaf: float = 1,
        class_weight: ClassWeight = None,
        monotonic_cst: MonotonicConstraints | None = None,
        threshold_steps: Mapping[str, float] | None = None,
        keep_identifiers: bool = False,
        random_state: RandomStateLike = 0,
        categorical_features: ColumnSelection | None = None,
        ordered_features: OrderedFeatures | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_leaf_nodes = max_leaf_nodes
        self.scoring = scoring
        self.positive = positive
        self.rule = rule
        self.growth = growth
        self.cv = cv
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.class_weight = class_weight
        self.monotonic_cst = monotonic_cst
        self.threshold_steps = threshold_steps
        self.keep_identifiers = keep_identifiers
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.ordered_features = ordered_features
        self.n_jobs = n_jobs


class AutoTreeRegressor(_AutoTreeEstimator, TreeRegressor):
    """A CART regression tree whose leaf count and shrinkage are selected by cross-validation.

    ``AutoTreeClassifier`` documents the other parameters and the attributes.

    Parameters
    ----------
    scoring : str
        "mse", "rmse", "mae" or "r2".
    """

    def __init__(
        self,
        *,
        max_leaf_nodes: int | None = None,
        scoring: str = "mse",
        rule: SelectionRule = "near_best",
        growth: Growth = "best",
        cv: CrossValidationLike = 5,
        criterion: RegressionCriterion = "squared_error",
        max_depth: int | None = None,
        min_samples_leaf: float = 5,
        monotonic_cst: MonotonicConstraints | None = None,
        threshold_steps: Mapping[str, float] | None = None,
        keep_identifiers: bool = False,
        random_state: RandomStateLike = 0,
        categorical_features: ColumnSelection | None = None,
        ordered_features: OrderedFeatures | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_leaf_nodes = max_leaf_nodes
        self.scoring = scoring
        self.rule = rule
        self.growth = growth
        self.cv = cv
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.monotonic_cst = monotonic_cst
        self.threshold_steps = threshold_steps
        self.keep_identifiers = keep_identifiers
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.ordered_features = ordered_features
        self.n_jobs = n_jobs
