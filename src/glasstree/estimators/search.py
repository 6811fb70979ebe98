"""``TreeSearchCV``: the interface and results of ``GridSearchCV``, from far fewer trees."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from itertools import product
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import clone, is_classifier
from sklearn.callback import CallbackContext, with_callbacks
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils import Bunch, indexable

from glasstree.array_types import Array, FloatArray
from glasstree.errors import InputError, make_unknown_name_error
from glasstree.estimators import sklearn_internals
from glasstree.estimators.base import CrossValidationLike, TreeEstimator, resolve_seed
from glasstree.estimators.search_callbacks import EvaluationTasks, SearchCallbacks
from glasstree.estimators.search_scoring import (
    CandidateScorer,
    ErrorScore,
    Scoring,
    ScoringOptions,
    SearchData,
    SplitScores,
)
from glasstree.estimators.sklearn_internals import FitRecord, Score, SklearnScorer
from glasstree.formatting import format_count, format_plural
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner
from glasstree.model.model import Model
from glasstree.parallel import ThreadPool
from glasstree.progress import ProgressCallback, report_progress
from glasstree.table.adapters import ColumnLike, TableLike, is_dask_collection
from glasstree.tuning.cross_validation import run_fold_jobs
from glasstree.tuning.grid_search import CandidateResult, group_candidates, score_candidate_group

type ParameterValues = Mapping[str, Iterable[object]]
type Refit = bool | str | Callable[[dict[str, Any]], int]
type _ResultTable = dict[tuple[int, int], CandidateResult[SplitScores]]  # By (candidate index, split index).

# Candidates can share a tree only if the estimator inherits these methods unchanged.
_BYPASSED_METHODS = ("fit", "predict", "predict_proba", "score")


# eq=False keeps it hashable: joblib's Dask backend hashes each job, and hangs if that raises an error.
@dataclass(frozen=True, eq=False, kw_only=True)
class _SearchJob:
    """Grows one tree on one split, and scores the candidates that share it.

    The data is an argument and not a field, so that joblib can send it to a cluster once for all jobs.
    """

    split_index: int
    candidate_indices: list[int]
    estimators: list[TreeEstimator]
    learners: list[Learner]
    scoring_options: ScoringOptions
    tasks: EvaluationTasks

    def __call__(
        self,
        data: SearchData,
        thread_pool: ThreadPool | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> list[CandidateResult[SplitScores]]:
        make_fold = partial(data.make_fold, self.split_index, self.learners[0])
        score_candidate = CandidateScorer(
            data=data,
            split_index=self.split_index,
            estimators=self.estimators,
            learners=self.learners,
            options=self.scoring_options,
        )
        with self.tasks.report_candidates(self.candidate_indices, self.split_index):
            return score_candidate_group(self.learners, make_fold, score_candidate, thread_pool, on_progress)


class TreeSearchCV[EstimatorT: TreeEstimator](GridSearchCV):  # type: ignore[misc]
    """A grid search for ``CARTClassifier``, ``CARTRegressor``, ``C45Classifier`` or ``ID3Classifier``.

    It has the parameters, attributes and results of ``GridSearchCV``. Candidates that differ only in their
    stopping rules, pruning or smoothing are derived from one tree per split, and ``cv_results_`` divides that
    tree's fit time equally among them. Under joblib's Dask backend, the trees are grown on the cluster.
    A subclass that overrides ``fit``, ``predict``, ``predict_proba`` or ``score`` is fitted for every
    candidate.

    Parameters
    ----------
    n_jobs : int or None
        The number of threads. None uses the estimator's ``n_jobs``, which by default is every core.
    verbose : int
        A long search always shows its progress in a terminal or notebook. If positive, it does in logs too.
    pre_dispatch : int or str
        Ignored. It is accepted for compatibility with ``GridSearchCV``.

    Attributes
    ----------
    model_ : Model
        The model of ``best_estimator_``.
    """

    estimator: EstimatorT
    param_grid: ParameterValues | Sequence[ParameterValues]
    scoring: Scoring
    n_jobs: int | None
    refit: Refit
    cv: CrossValidationLike | None
    verbose: int
    pre_dispatch: int | str
    error_score: ErrorScore
    return_train_score: bool

    cv_results_: dict[str, Any]
    best_estimator_: EstimatorT
    best_index_: int
    best_params_: dict[str, Any]
    best_score_: float
    scorer_: SklearnScorer | dict[str, SklearnScorer]
    multimetric_: bool
    n_splits_: int
    refit_time_: float
    feature_names_in_: Array

    if TYPE_CHECKING:  # Inherited from scikit-learn, which has no type annotations.

        @property
        def classes_(self) -> Array: ...

        @property
        def n_features_in_(self) -> int: ...

        def predict(self, X: TableLike) -> Array: ...

        def predict_proba(self, X: TableLike) -> FloatArray: ...

        def predict_log_proba(self, X: TableLike) -> FloatArray: ...

        def score(self, X: TableLike, y: ColumnLike | None = None, **params: object) -> float: ...

        def get_params(self, deep: bool = True) -> dict[str, Any]: ...

        def set_params(self, **params: object) -> Self: ...

    def __init__(
        self,
        estimator: EstimatorT,
        param_grid: ParameterValues | Sequence[ParameterValues],
        *,
        scoring: Scoring = None,
        n_jobs: int | None = None,
        refit: Refit = True,
        cv: CrossValidationLike | None = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: ErrorScore = np.nan,
        return_train_score: bool = False,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )

    @property
    def model_(self) -> Model:
        return self.best_estimator_.model_

    def fit(self, X: TableLike, y: ColumnLike | None = None, **params: object) -> Self:
        """Score every candidate on every split. If ``refit`` is set, then fit the best one to all rows.

        ``y`` is required. Of ``params``, ``groups`` goes to the splitter, and ``sample_weight`` to the
        estimator and to each scorer that accepts it. With metadata routing, each goes where it is requested.
        """
        if not hasattr(self.estimator, "_learner_type"):
            raise InputError(
                f"TreeSearchCV searches glasstree's CART, C4.5 and ID3 estimators, not {self.estimator!r}. "
                "Use GridSearchCV for other estimators and for pipelines."
            )
        if is_dask_collection(X):
            raise InputError(
                "TreeSearchCV needs its rows in memory, even on a cluster, but X is a Dask collection. "
                "Search on a sample of it, or use AutoTreeClassifier or AutoTreeRegressor."
            )
        if _overrides_bypassed_method(type(self.estimator)):
            return cast(Self, super().fit(X, y, **params))
        # The default of y only matches the signature of GridSearchCV.fit.
        with_callbacks(TreeSearchCV._fit_shared_trees)(self, X, cast(ColumnLike, y), params)
        return self

    def _fit_shared_trees(self, X: TableLike, y: ColumnLike, parameters: Mapping[str, object]) -> None:
        sklearn_internals.validate_search_parameters(self)
        routed = sklearn_internals.route_fit_parameters(self, parameters)
        for name in routed.estimator.fit.keys() - signature(self.estimator.fit).parameters.keys():
            raise TypeError(
                f"{type(self.estimator).__name__}.fit got an unexpected keyword argument {name!r}."
            )
        if sklearn_internals.has_callbacks(self):
            X, y = indexable(X, y)
        callbacks = SearchCallbacks(self, X, y, routed.callback)
        root_context = sklearn_internals.create_callback_context(self, 1 + (self.refit is not False))
        with callbacks.report_task(root_context):
            self._search_grid(X, y, routed, callbacks, root_context)
            if self.refit:
                with callbacks.report_task(root_context.subcontext(task_name="refit-with-best-params")):
                    self._refit_best_candidate(X, y, routed.estimator.fit)

    def _search_grid(
        self,
        X: TableLike,
        y: ColumnLike,
        routed: Bunch,
        callbacks: SearchCallbacks,
        root_context: CallbackContext,
    ) -> None:
        """Set ``cv_results_`` and the attributes that identify the best candidate."""
        candidates = list(ParameterGrid(self.param_grid))
        scorer, refit_metric = sklearn_internals.build_scorer(self)
        splits = self._make_splits(X, y, routed.splitter.split)
        self.n_splits_ = len(splits)

        make_data = partial(
            SearchData,
            X=X,
            y=y,
            sample_weight=routed.estimator.fit.get("sample_weight"),
            splits=splits,
            score_parameters=routed.scorer.score,
            return_train_score=self.return_train_score,
        )
        scoring_options = ScoringOptions(scoring=self.scoring, scorer=scorer, error_score=self.error_score)
        search_context = root_context.subcontext(
            task_name="search", max_subtasks=len(candidates) * len(splits), sequential_subtasks=False
        )
        search_context.call_on_fit_task_begin(estimator=self)
        tasks = EvaluationTasks(callbacks, search_context, len(candidates), splits)
        results = self._score_candidates(candidates, make_data, scoring_options, tasks)
        search_context.call_on_fit_task_end(estimator=self)
        fit_records = self._build_fit_records(results)
        self.cv_results_ = sklearn_internals.format_cv_results(self, candidates, self.n_splits_, fit_records)
        self.multimetric_ = "mean_test_score" not in self.cv_results_ or isinstance(self.scoring, dict | list)
        self.scorer_ = sklearn_internals.unwrap_scorer(scorer)

        if callable(self.scoring) and self.multimetric_:  # Only its results show that it returns a dict.
            refit_metric = self.refit
        if self.refit or not self.multimetric_:
            self.best_index_ = sklearn_internals.select_best_index(self, refit_metric, self.cv_results_)
            self.best_params_ = candidates[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{refit_metric}"][self.best_index_]

    def _make_splits(
        self, X: TableLike, y: ColumnLike, split_parameters: Mapping[str, object]
    ) -> list[tuple[Array, Array]]:
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        if isinstance(self.cv, int | None):
            # The default splitters need only the row count, and would reject some types of X.
            X = np.empty((len(cast(Sized, y)), 0))
        return list(splitter.split(X, y, **split_parameters))

    def _build_estimators(self, candidates: Sequence[Mapping[str, object]]) -> list[TreeEstimator]:
        """Return an unfitted estimator for each candidate. Shallow copies are much faster than ``clone``."""
        base_estimator = clone(self.estimator)
        known_names = signature(type(self.estimator)).parameters
        estimators = []
        for parameters in candidates:
            for name in parameters:
                if name not in known_names:
                    raise InputError(f"param_grid: {make_unknown_name_error('parameter', name, known_names)}")
            estimator = copy(base_estimator)
            vars(estimator).update(parameters)
            estimators.append(estimator)
        return estimators

    def _score_candidates(
        self,
        candidates: Sequence[Mapping[str, object]],
        make_data: Callable[[TreeEstimator], SearchData],
        scoring_options: ScoringOptions,
        tasks: EvaluationTasks,
    ) -> _ResultTable:
        """Return a result for each candidate and split. For an invalid candidate it holds the error."""
        estimators = self._build_estimators(candidates)
        split_indices = range(self.n_splits_)
        results: _ResultTable = {}
        # categorical_features and ordered_features change the encoding, so each setting has its own
        # SearchData.
        learners_by_encoding: dict[str, dict[int, Learner]] = {}
        for candidate_index, estimator in enumerate(estimators):
            try:
                learner = _fix_seed(estimator._build_learner())
            except InputError as error:
                for split_index in split_indices:
                    with tasks.report_candidates([candidate_index], split_index):
                        results[candidate_index, split_index] = CandidateResult(error, 0.0, 0.0)
            else:
                encoding_key = repr((estimator.categorical_features, estimator.ordered_features))
                learners_by_encoding.setdefault(encoding_key, {})[candidate_index] = learner

        for learner_by_index in learners_by_encoding.values():
            data = make_data(estimators[min(learner_by_index)])
            jobs = [
                _SearchJob(
                    split_index=split_index,
                    candidate_indices=candidate_indices,
                    estimators=[estimators[index] for index in candidate_indices],
                    learners=[learner_by_index[index] for index in candidate_indices],
                    scoring_options=scoring_options,
                    tasks=tasks,
                )
                for candidate_indices, split_index in product(
                    group_candidates(learner_by_index), split_indices
                )
            ]
            first_learner = learner_by_index[min(learner_by_index)]
            for job, job_results in zip(jobs, self._run_jobs(jobs, data, first_learner), strict=True):
                for candidate_index, result in zip(job.candidate_indices, job_results, strict=True):
                    results[candidate_index, job.split_index] = result
        return results

    def _run_jobs(
        self, jobs: Sequence[_SearchJob], data: SearchData, first_learner: Learner
    ) -> list[list[CandidateResult[SplitScores]]]:
        """Run ``jobs`` on Dask or on threads. Features are presorted for ``first_learner`` beforehand."""
        if sklearn_internals.is_dask_backend_active():
            return list(Parallel(n_jobs=-1)(delayed(job)(data) for job in jobs))
        n_jobs = self.estimator.n_jobs if self.n_jobs is None else self.n_jobs
        is_notebook = "ipykernel" in sys.modules
        with report_progress("Searching", in_logs=self.verbose > 0 or is_notebook) as on_progress:
            bound_jobs = [partial(job, data) for job in jobs]
            prepare_features = partial(data.prepare_features, first_learner)
            return run_fold_jobs(bound_jobs, data.dataset.table, n_jobs, on_progress, prepare_features)

    def _build_fit_records(self, results: _ResultTable) -> list[FitRecord]:
        """Convert ``results`` to scikit-learn's records, with ``error_score`` for each failed fit.

        Raise the first error if every fit failed, or if ``error_score`` is "raise"; otherwise warn.
        """
        ordered_results = [results[key] for key in sorted(results)]
        outcomes = [candidate_result.result for candidate_result in ordered_results]
        errors = [outcome for outcome in outcomes if isinstance(outcome, InputError)]
        if errors and (self.error_score == "raise" or len(errors) == len(outcomes)):
            raise errors[0]
        if errors:
            distinct_messages = "\n".join(dict.fromkeys(map(str, errors)))
            warnings.warn(
                f"{format_count(len(errors))} of {format_plural(len(outcomes), 'fit')} failed, "
                f"and their scores are set to {self.error_score}:\n{distinct_messages}",
                FitFailedWarning,
                stacklevel=6,
            )

        # A failed fit's score needs the same metric names as a successful fit's.
        valid_score = next(outcome[0] for outcome in outcomes if not isinstance(outcome, InputError))
        error_score = cast(float, self.error_score)
        failed_score: Score = (
            dict.fromkeys(valid_score, error_score) if isinstance(valid_score, dict) else error_score
        )
        fit_records = []
        for candidate_result in ordered_results:
            outcome = candidate_result.result
            scores = [failed_score] if isinstance(outcome, InputError) else outcome
            fit_records.append(
                FitRecord(
                    fit_time=candidate_result.fit_seconds,
                    score_time=candidate_result.score_seconds,
                    test_scores=scores[0],
                    train_scores=scores[-1],  # Ignored unless return_train_score is set.
                )
            )
        return fit_records

    def _refit_best_candidate(self, X: TableLike, y: ColumnLike, fit_parameters: Mapping[str, Any]) -> None:
        start_time = perf_counter()
        estimator = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        self.best_estimator_ = estimator.fit(X, y, **fit_parameters)
        self.refit_time_ = perf_counter() - start_time
        if hasattr(estimator, "feature_names_in_"):
            self.feature_names_in_ = estimator.feature_names_in_


def _overrides_bypassed_method(estimator_type: type[TreeEstimator]) -> bool:
    methods = [getattr(estimator_type, name) for name in _BYPASSED_METHODS if hasattr(estimator_type, name)]
    return not all(method.__module__.startswith(("glasstree.", "sklearn.")) for method in methods)


def _fix_seed(learner: Learner) -> Learner:
    """Replace a ``RandomState`` with its first draw, because ``GridSearchCV`` gives each fit a new copy."""
    if isinstance(learner, CartLearner) and isinstance(learner.random_state, np.random.RandomState):
        return replace(learner, random_state=resolve_seed(deepcopy(learner.random_state)))
    return learner
