"""The data of a ``TreeSearchCV``, and the scoring of its candidates on one split."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from scipy.sparse import issparse, sparray

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.errors import InputError
from glasstree.estimators.base import TreeEstimator
from glasstree.estimators.sklearn_internals import Score, SklearnScorer, take_parameter_rows, take_rows
from glasstree.evaluate.scorers import BINARY_SCORERS, Scorer, get_scorers
from glasstree.learn.learner import Learner
from glasstree.parallel import ThreadPool
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.dataset import Dataset
from glasstree.table.frame_encoding import encode_table
from glasstree.table.target import validate_sample_weight
from glasstree.tuning.cross_validation import FoldTrainer
from glasstree.tuning.grid_search import FoldData, SharedTree

type Scoring = str | SklearnScorer | Sequence[str] | set[str] | Mapping[str, str | SklearnScorer] | None
"""The ``scoring`` parameter of ``GridSearchCV``."""

type ErrorScore = float | Literal["raise"]
"""The ``error_score`` parameter of ``GridSearchCV``."""

type SplitScores = list[Score]
"""A candidate's score on a split's test rows, followed by its score on the training rows if requested."""

# scikit-learn's scorers of these names take the label 1 as positive; glasstree's take the last class.
_POSITIVE_LABEL_METRICS = frozenset({*BINARY_SCORERS, "neg_brier_score"}) - {"roc_auc"}

_ESTIMATED_BYTES_PER_VALUE = 16  # A float64 in the user's X, and another in the encoded table.


class ScoringOptions(NamedTuple):
    scoring: Scoring
    scorer: SklearnScorer  # What scikit-learn builds from ``scoring``.
    error_score: ErrorScore


class RawRows(NamedTuple):
    """Rows of the user's data, not yet encoded."""

    X: TableLike
    y: ColumnLike
    weights: FloatArray | None


class SearchData:
    """The data of a search, encoded once, with its cross-validation splits.

    Parameters
    ----------
    estimator : TreeEstimator
        Encodes the data. Every candidate that uses this object has the same ``categorical_features``.
    splits : sequence of (train, test)
        Row indices or boolean masks.
    score_parameters : mapping
        The scorer's keyword arguments, for all rows. Its ``sample_weight`` may differ from that of training.
    return_train_score : bool
        Whether each split's training rows are scored too.
    """

    def __init__(
        self,
        estimator: TreeEstimator,
        X: TableLike,
        y: ColumnLike,
        sample_weight: WeightsLike | None,
        *,
        splits: Sequence[tuple[Array, Array]],
        score_parameters: Mapping[str, Any],
        return_train_score: bool,
    ) -> None:
        self.estimator = estimator
        self.X = X
        self.y = y
        dataset = estimator._validate_training_data(X, y, sample_weight)
        if len(dataset.target.classes) == 2:  # scikit-learn's scorers take the second class as positive.
            dataset = replace(dataset, target=replace(dataset.target, positive_index=1))
        self.trainer = FoldTrainer(dataset)
        row_indices = np.arange(self.dataset.row_count)
        self.splits = [(row_indices[train], row_indices[test]) for train, test in splits]
        self.score_parameters = dict(score_parameters)
        self.score_weights = validate_sample_weight(score_parameters.get("sample_weight"), dataset.row_count)
        if self.score_weights is not None:  # scikit-learn's metrics reject a scalar.
            self.score_parameters["sample_weight"] = self.score_weights
        self.return_train_score = return_train_score

    def __sizeof__(self) -> int:
        """Estimate the size. joblib sends a large argument to a Dask cluster once, not with each task."""
        table = self.dataset.table
        return _ESTIMATED_BYTES_PER_VALUE * table.row_count * len(table.columns)

    @property
    def dataset(self) -> Dataset:
        return self.trainer.dataset

    def prepare_features(self, learner: Learner, thread_pool: ThreadPool) -> None:
        """Presort the features on all threads, before the folds start."""
        with suppress(InputError):  # Each fold raises the same error again, and reports it.
            self.trainer.prepare_features(learner, thread_pool)

    def get_scored_indices(self, split_index: int) -> list[IntArray]:
        """Return the row indices of each score in ``SplitScores``."""
        train_indices, test_indices = self.splits[split_index]
        return [test_indices, train_indices] if self.return_train_score else [test_indices]

    def contains_every_class(self, row_indices: IntArray) -> bool:
        """Return whether every class occurs among ``row_indices``. In regression, return True."""
        target = self.dataset.target
        if target.is_regression:
            return True
        return bool(np.bincount(target.class_indices[row_indices], minlength=len(target.classes)).all())

    def make_fold(self, split_index: int, learner: Learner) -> FoldData:
        """Return one split's data, such that ``learner`` grows the tree that a separate ``fit`` would."""
        train_indices, _ = self.splits[split_index]
        scored_indices = self.get_scored_indices(split_index)
        scored_dataset = replace(self.dataset, weights=self.score_weights)
        scored_datasets = [scored_dataset.take(row_indices) for row_indices in scored_indices]
        has_categorical = any(column.is_categorical for column in self.dataset.table.schema.feature_columns)
        can_share_levels = (
            learner.get_presort_cache_key(self.dataset.target) is not None or not has_categorical
        )
        if can_share_levels and self.contains_every_class(train_indices):
            return FoldData(self.trainer, train_indices, scored_datasets)

        # Classes or levels that are absent from the training rows can change the tree, so infer the schema
        # again from those rows alone.
        train_dataset = self.estimator._validate_training_data(*self.take_raw_rows(train_indices))
        if train_dataset.target.classes == self.dataset.target.classes:
            train_dataset = replace(train_dataset, target=self.dataset.target.take(train_indices))
        schema = train_dataset.table.schema
        scored_datasets = [
            replace(dataset, table=encode_table(self.take_raw_rows(row_indices).X, schema))
            for dataset, row_indices in zip(scored_datasets, scored_indices, strict=True)
        ]
        return FoldData(FoldTrainer(train_dataset), None, scored_datasets)

    def take_raw_rows(self, row_indices: IntArray) -> RawRows:
        # Not every sparse format can be indexed.
        X = cast(sparray, self.X).tocsr() if issparse(self.X) else self.X
        weights = self.dataset.weights
        return RawRows(
            X=take_rows(X, row_indices),
            y=take_rows(self.y, row_indices),
            weights=None if weights is None else weights[row_indices],
        )


@dataclass
class CandidateScorer:
    """Scores the candidates that share one tree, on one split.

    If glasstree implements every requested metric, the scores come from per-leaf counts. Otherwise each
    candidate becomes a fitted estimator and is passed to scikit-learn's scorer, which is slower.
    ``estimators`` (unfitted) and ``learners`` have one entry per candidate.
    """

    data: SearchData
    split_index: int
    estimators: list[TreeEstimator]
    learners: list[Learner]
    options: ScoringOptions

    def __call__(self, shared_tree: SharedTree, candidate_index: int) -> SplitScores:
        learner = self.learners[candidate_index]
        if self._native_scorers:
            return [
                self._compute_native_score(shared_tree, learner, dataset_index)
                for dataset_index in range(len(shared_tree.test_datasets))
            ]
        estimator = copy(self.estimators[candidate_index])
        estimator._set_fitted_attributes(shared_tree.build_model(learner), self.data.y)
        return [self._call_sklearn_scorer(estimator, *arguments) for arguments in self._scorer_arguments]

    @cached_property
    def _native_scorers(self) -> dict[str, Scorer]:
        """glasstree's scorers by result name; empty unless all are certain to equal scikit-learn's here."""
        target = self.data.dataset.target
        scoring = self.options.scoring or ("r2" if target.is_regression else "accuracy")
        if callable(scoring) or self.data.score_parameters.keys() - {"sample_weight"}:
            return {}
        if isinstance(scoring, str):
            scoring = [scoring]
        metrics_by_name = scoring if isinstance(scoring, Mapping) else {name: name for name in scoring}

        available_scorers = get_scorers(len(target.classes))
        is_last_class_one = not target.is_regression and target.classes[-1] == 1
        native_scorers = {}
        for name, metric in metrics_by_name.items():
            if not isinstance(metric, str) or metric not in available_scorers:
                return {}
            if metric in _POSITIVE_LABEL_METRICS and not is_last_class_one:
                return {}
            native_scorers[name] = available_scorers[metric]
        if any(self._is_degenerate(row_indices) for row_indices in self.data.splits[self.split_index]):
            return {}
        return native_scorers

    @cached_property
    def _scorer_arguments(self) -> list[tuple[RawRows, dict[str, Any]]]:
        """The rows and the keyword arguments for each score in ``SplitScores``."""
        data = self.data
        return [
            (data.take_raw_rows(row_indices), take_parameter_rows(data.y, data.score_parameters, row_indices))
            for row_indices in data.get_scored_indices(self.split_index)
        ]

    def _is_degenerate(self, row_indices: IntArray) -> bool:
        """Return whether the rows of positive weight are empty, lack a class, or have a constant target.

        scikit-learn's metrics have their own conventions and warnings for those cases.
        """
        dataset = self.data.dataset
        for weights in (dataset.weights, self.data.score_weights):
            if weights is not None:
                row_indices = row_indices[weights[row_indices] > 0]
        return (
            len(row_indices) == 0
            or not self.data.contains_every_class(row_indices)
            or bool(np.ptp(dataset.target.values[row_indices]) == 0)
        )

    def _compute_native_score(self, shared_tree: SharedTree, learner: Learner, dataset_index: int) -> Score:
        values = shared_tree.compute_scores(learner, list(self._native_scorers.values()), dataset_index)
        if isinstance(self.options.scoring, str | None):
            return values[0]
        return dict(zip(self._native_scorers, values, strict=True))

    def _call_sklearn_scorer(
        self, estimator: TreeEstimator, rows: RawRows, parameters: Mapping[str, object]
    ) -> Score:
        try:
            result = self.options.scorer(estimator, rows.X, rows.y, **parameters)
        except Exception as error:  # As in GridSearchCV, any failure of a scorer gives error_score.
            if self.options.error_score == "raise":
                raise
            return self._replace_failure(str(error))
        if isinstance(result, Mapping):
            return {name: self._replace_failure(value) for name, value in result.items()}
        return self._replace_failure(result)

    def _replace_failure(self, value: float | str) -> float:
        """Return a numeric ``value`` unchanged. For an error message, warn and return ``error_score``."""
        if isinstance(value, str):
            error_score = self.options.error_score
            warnings.warn(f"Scoring failed, so the score is set to {error_score}: {value}", stacklevel=2)
            return cast(float, error_score)
        return value
