"""How to train a model, independently of the rows."""

from dataclasses import dataclass, field

from glasstree.evaluate.thresholds import ThresholdObjective
from glasstree.learn.learner import Learner
from glasstree.learn.registry import LEARNERS
from glasstree.tuning.auto import AutoTuner
from glasstree.tuning.cross_validation import Folds
from glasstree.tuning.grid_search import ParameterGrid
from glasstree.tuning.resampling import Resampler

ALGORITHMS: dict[str, type[AutoTuner | Learner]] = {"auto": AutoTuner, **LEARNERS}
DEFAULT_FOLD_COUNT = 5


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of ``fit_model``.

    Attributes
    ----------
    grid, scoring, prefers_small_trees
        As in ``run_grid_search``. An empty grid fits ``learner`` as it is.
    folds : int, sequence of folds, or None
        None gives DEFAULT_FOLD_COUNT folds, or as many as the rows allow.
    seed : int
        Seeds the folds and the holdout.
    resampler : callable or None
        Rebalances the rows that grow each tree.
    threshold : objective, float or None
        The decision threshold, or what to select it for on out-of-fold predictions.
    """

    learner: Learner | AutoTuner
    grid: ParameterGrid = field(default_factory=dict)
    scoring: str | None = None
    prefers_small_trees: bool = False
    folds: int | Folds | None = None
    seed: int = 0
    resampler: Resampler | None = None
    threshold: ThresholdObjective | float | None = None
    n_jobs: int | None = None
