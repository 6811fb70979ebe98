"""Comparison of a study's tree with other models on the same split. No comparison changes the tree."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from glasstree.array_types import FloatArray
from glasstree.evaluate.binary_report import BinaryReport
from glasstree.evaluate.intervals import (
    RankingMetrics,
    bootstrap_paired_difference,
    bootstrap_ranking_metrics,
)
from glasstree.evaluate.splitters import Fold
from glasstree.fraud.settings import REBALANCING_METHODS, StudySettings
from glasstree.fraud.tuning import ValidationCurve, train_alert_model
from glasstree.learn.cart import CartLearner
from glasstree.model.alerts import get_positive_class_index
from glasstree.model.model import Model
from glasstree.stored_messages import format_message, translate_message
from glasstree.table.table import Table
from glasstree.training.pipeline import FitResult, TrainingData
from glasstree.translation import translate

type StepCallback = Callable[[str], object]  # Receives a description of each step as it starts.

REBALANCING_DISPLAY_NAMES = {
    "none": format_message("No rebalancing"),
    "weights": format_message("Class weights"),
    "undersample": format_message("Undersampling"),
    "smote": "SMOTE",
}


@dataclass(frozen=True, kw_only=True)
class BaselineResult:
    """One model's results on the test rows.

    Attributes
    ----------
    name : str
        Shown in the report, and stored in ``metrics.json``.
    leaf_count : int or None
        None for an ensemble.
    difference : RankingMetrics or None
        This model's metrics minus those of the study's tree. None for the study's tree itself.
    validation_average_precision : float or None
        Tie-neutral. Set only in the comparison of rebalancing methods.
    """

    name: str
    leaf_count: int | None
    ranking_metrics: RankingMetrics
    difference: RankingMetrics | None
    mean_score: float
    validation_average_precision: float | None = None

    def to_dict(self) -> dict[str, object]:
        """Return the fields under their keys in ``metrics.json``."""
        return {
            "name": self.name,
            "n_leaves": self.leaf_count,
            "quality": self.ranking_metrics.to_dict(),
            "difference": None if self.difference is None else self.difference.to_dict(),
            "mean_score": self.mean_score,
            "on_validation": self.validation_average_precision,
        }


@dataclass(frozen=True, kw_only=True)
class BaselineComparison:
    """``tuned`` is the study's tree, and ``test_report`` its evaluation on ``test_table``."""

    data: TrainingData
    folds: list[Fold]
    settings: StudySettings
    tuned: FitResult
    test_table: Table
    test_report: BinaryReport
    n_jobs: int | None
    on_progress: StepCallback

    def compare_models(self) -> tuple[BaselineResult, ...]:
        """Return the results of the study's tree, an untuned tree and gradient boosting, in that order."""
        self.on_progress(translate("Growing an untuned tree to compare"))
        dataset = self.data.backend.sample
        untuned_model = CartLearner().fit(dataset, n_jobs=self.n_jobs)
        untuned_result = self._evaluate_tree(format_message("An untuned tree"), untuned_model)

        self.on_progress(translate("Fitting boosting to compare"))
        from glasstree.fraud.boosting import compute_boosting_scores  # Imports scikit-learn, which is slow.

        is_positive = dataset.target.class_indices == dataset.target.positive_index
        boosting_scores = compute_boosting_scores(
            dataset.table, is_positive, self.test_table, self.settings.seed, self.n_jobs
        )
        boosting_result = self._evaluate_scores(
            format_message("scikit-learn's histogram boosting"), None, boosting_scores
        )
        return self._build_study_tree_result(format_message("This tree")), untuned_result, boosting_result

    def compare_rebalancing_methods(self) -> tuple[BaselineResult, ...]:
        """Return the result of the study's tuning under each of ``REBALANCING_METHODS``, in that order."""
        results = []
        for method in REBALANCING_METHODS:
            name = REBALANCING_DISPLAY_NAMES[method]
            if method == self.settings.rebalance:
                tuned = self.tuned
                result = self._build_study_tree_result(name)
            else:
                self.on_progress(translate("Tuning again to compare: {name}", name=translate_message(name)))
                tuned = train_alert_model(
                    self.data, self.folds, replace(self.settings, rebalance=method), None, self.n_jobs
                )
                result = self._evaluate_tree(name, tuned.model)
            average_precision = ValidationCurve.from_result(tuned).selected_average_precision
            results.append(replace(result, validation_average_precision=average_precision))
        return tuple(results)

    def _build_study_tree_result(self, name: str) -> BaselineResult:
        return BaselineResult(
            name=name,
            leaf_count=self.tuned.model.tree.leaf_count,
            ranking_metrics=self.test_report.ranking_metrics,
            difference=None,
            mean_score=self.test_report.calibration.mean_score,
        )

    def _evaluate_tree(self, name: str, model: Model) -> BaselineResult:
        scores = model.predict_values(self.test_table, self.n_jobs)[:, get_positive_class_index(model)]
        return self._evaluate_scores(name, model.tree.leaf_count, scores)

    def _evaluate_scores(self, name: str, leaf_count: int | None, scores: FloatArray) -> BaselineResult:
        is_positive = self.test_report.is_positive
        seed = self.settings.seed
        return BaselineResult(
            name=name,
            leaf_count=leaf_count,
            ranking_metrics=bootstrap_ranking_metrics(is_positive, scores, seed=seed),
            difference=bootstrap_paired_difference(is_positive, scores, self.test_report.scores, seed=seed),
            mean_score=float(scores.mean()),
        )
