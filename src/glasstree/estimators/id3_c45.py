"""Estimators for Quinlan's ID3 and C4.5."""

from typing import Literal

from glasstree.estimators.base import TreeClassifier
from glasstree.learn.id3_c45 import C45Learner, ID3Learner
from glasstree.learn.learner import Binning, ClassWeight
from glasstree.table.inference import ColumnSelection
from glasstree.table.ordering import OrderedFeatures


class C45Classifier(TreeClassifier):
    """Quinlan's C4.5, with the defaults of Weka's J48.

    ``CARTClassifier`` documents the parameters that are not listed here.

    Parameters
    ----------
    pruning : "error_based", "pessimistic", "reduced_error" or None
        With any value except "reduced_error", a subtree that does not reduce the training error is always
        collapsed to a leaf.
    confidence : float
        The confidence factor of error-based pruning. Smaller values prune more.
    subtree_raising : bool
        Whether error-based pruning may replace a node with its largest branch.
    pruning_folds : int
        Reduced-error pruning holds out one of this many folds.
    min_samples_leaf : float
        The minimum weight that at least two branches of a split must have.
    min_samples_split : int
        The minimum number of rows to split a node.
    laplace : bool
        Apply Laplace smoothing to leaf probabilities: add 1 to the count of each class.
    mdl : bool
        Reduce a numeric split's gain by the minimum description length of its threshold, which grows with
        the number of candidate thresholds.
    average_gain_filter : bool
        Consider only splits with at least the average information gain.
    cuts : "data" or "midpoint"
        Put each threshold at a value of the training data, or midway between two adjacent values.
    textbook : bool
        Grow the plain C4.5 of textbooks: always the highest gain ratio, thresholds at midpoints, no minimum
        leaf size and no pruning. It overrides the defaults of the five parameters that control those.
    """

    _learner_type = C45Learner

    def __init__(
        self,
        *,
        pruning: Literal["error_based", "pessimistic", "reduced_error"] | None = "error_based",
        confidence: float = 0.25,
        subtree_raising: bool = True,
        pruning_folds: int = 3,
        min_samples_leaf: float = 2,
        min_samples_split: int = 2,
        max_depth: int | None = None,
        laplace: bool = False,
        mdl: bool = True,
        average_gain_filter: bool = True,
        cuts: Literal["data", "midpoint"] = "data",
        textbook: bool = False,
        class_weight: ClassWeight = None,
        binning: Binning = None,
        max_bins: int | None = None,
        soft_margin: float = 0.0,
        shrinkage: float = 0.0,
        categorical_features: ColumnSelection | None = None,
        ordered_features: OrderedFeatures | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.pruning = pruning
        self.confidence = confidence
        self.subtree_raising = subtree_raising
        self.pruning_folds = pruning_folds
        self.min_samples_leaf = min_samples_leaf
        self.min_samples_split = min_samples_split
        self.max_depth = max_depth
        self.laplace = laplace
        self.mdl = mdl
        self.average_gain_filter = average_gain_filter
        self.cuts = cuts
        self.textbook = textbook
        self.class_weight = class_weight
        self.binning = binning
        self.max_bins = max_bins
        self.soft_margin = soft_margin
        self.shrinkage = shrinkage
        self.categorical_features = categorical_features
        self.ordered_features = ordered_features
        self.n_jobs = n_jobs


class ID3Classifier(TreeClassifier):
    """Quinlan's ID3: information gain, one branch per level, and no pruning.

    Each numeric feature is first discretised into at most ``max_bins`` intervals (4 if None), and the tree's
    conditions show those intervals. ``C45Classifier`` and ``CARTClassifier`` document the parameters.
    """

    _learner_type = ID3Learner

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        min_samples_leaf: float = 1,
        min_samples_split: int = 2,
        class_weight: ClassWeight = None,
        binning: Binning = "quantile",
        max_bins: int | None = None,
        shrinkage: float = 0.0,
        categorical_features: ColumnSelection | None = None,
        ordered_features: OrderedFeatures | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.min_samples_split = min_samples_split
        self.class_weight = class_weight
        self.binning = binning
        self.max_bins = max_bins
        self.shrinkage = shrinkage
        self.categorical_features = categorical_features
        self.ordered_features = ordered_features
        self.n_jobs = n_jobs
