"""CART estimators, which are drop-in replacements for scikit-learn's decision trees."""

from functools import cached_property
from typing import Literal, cast

from sklearn.utils import Bunch

from glasstree.array_types import FloatArray, IntArray
from glasstree.estimators.base import TreeClassifier, TreeEstimator, TreeRegressor
from glasstree.estimators.sklearn_tree import SklearnTreeView
from glasstree.learn.cart import CartLearner, MonotonicConstraints, RandomStateLike
from glasstree.learn.class_parameters import ClassValues, CostMatrix
from glasstree.learn.learner import Binning, ClassWeight
from glasstree.table.adapters import ColumnLike, TableLike, WeightsLike
from glasstree.table.inference import ColumnSelection
from glasstree.table.ordering import OrderedFeatures
from glasstree.training.config import TrainingConfig

type ClassificationCriterion = Literal["gini", "entropy", "log_loss", "hellinger"]
type RegressionCriterion = Literal["squared_error", "friedman_mse", "absolute_error", "poisson"]


class CostComplexityPath(Bunch):  # type: ignore[misc]
    """The subtrees of cost-complexity pruning, from the unpruned tree to the root alone.

    Attributes
    ----------
    ccp_alphas : array
        The smallest ``ccp_alpha`` that gives each subtree, in increasing order.
    impurities : array
        Each subtree's total leaf risk, as ``ccp_risk`` defines it.
    n_leaves : array
        Each subtree's leaf count.
    """

    ccp_alphas: FloatArray
    impurities: FloatArray
    n_leaves: IntArray


class _CartEstimator(TreeEstimator):
    _learner_type = CartLearner

    @cached_property
    def tree_(self) -> SklearnTreeView:
        """The fitted tree, as the arrays of scikit-learn's ``tree_``."""
        return SklearnTreeView(self._get_fitted_model())

    @property
    def max_features_(self) -> int:
        """The number of features sampled per split, which ``max_features`` resolves to."""
        return self._build_learner().resolve_max_features(len(self._get_fitted_model().schema.inputs))

    def cost_complexity_pruning_path(
        self, X: TableLike, y: ColumnLike, sample_weight: WeightsLike | None = None
    ) -> CostComplexityPath:
        """Grow an unpruned tree and return its pruning path. The estimator itself is not fitted."""
        learner = self._build_learner()
        config = TrainingConfig(learner, n_jobs=self.n_jobs)
        unpruned = self._build_backend(config, X, y, sample_weight).grow_tree(learner, config, None)
        pruning_path = learner.compute_pruning_path(unpruned.tree, unpruned.subset)
        alphas, risks, leaf_counts = pruning_path.compute_steps()
        return CostComplexityPath(ccp_alphas=alphas, impurities=risks, n_leaves=leaf_counts)

    def _build_learner(self) -> CartLearner:
        return cast(CartLearner, super()._build_learner())


class CARTClassifier(_CartEstimator, TreeClassifier):
    """A CART classification tree, with binary splits.

    It takes all the parameters of scikit-learn's ``DecisionTreeClassifier``. Listed here are those that are
    new or extended.

    Parameters
    ----------
    criterion : "gini", "entropy", "log_loss" or "hellinger"
        Hellinger distance needs two classes, and suits a target in which one of them is rare.
    monotonic_cst : sequence or dict
        -1, 0 or 1 for each input column, or by column name.
    category_splits : "subset" or "single"
        Whether a split may separate any subset of a categorical feature's levels, or only one level.
    level_penalty : float
        The gain, in bits, that a subset split is penalised for each level beyond the second. At 1, a feature
        with thousands of levels is not selected by chance.
    missing : "learned" or "surrogate"
        Route a row with a missing value to the branch that gave the higher gain in training, or by surrogate
        splits. If neither applies, the row takes the branch with more training weight.
    max_surrogates : int
        The maximum number of surrogate splits per node. Requires ``missing="surrogate"``.
    ccp_risk : "impurity" or "error"
        The risk that ``ccp_alpha`` trades against leaf count. rpart uses the error; its ``cp`` is
        ``ccp_alpha`` divided by the root's error.
    priors : sequence or dict
        The class proportions in the population, if they differ from those of the training data.
    costs : matrix, or dict of dicts
        Misclassification costs, indexed ``costs[true][predicted]``. They affect splitting, pruning and
        ``predict``, but not the probabilities.
    binning : None, "quantile", "kmeans", or dict of column name to edges
        Split numeric features only at bin edges.
    max_bins : int or None
        The maximum number of bins per feature; 255 if None.
    soft_margin : float
        Blend both branches for a value within this fraction of the feature's range of a threshold.
    shrinkage : float
        The strength of hierarchical shrinkage, in rows. The change in prediction from a parent to its child
        is divided by ``1 + shrinkage / parent weight``.
    categorical_features : column names, indices or a boolean mask
        Further columns to treat as categorical. Boolean and categorical columns always are, and so is text
        that does not hold numbers or dates. ``"from_dtype"`` is the same as None.
    ordered_features : dict or None
        Each ordered column's levels, from lowest to highest: ``{"grade": ["A", "B"]}``. An ordered pandas
        or Arrow categorical needs no entry; False makes it unordered.
    n_jobs : int or None
        The number of threads; None uses every core. The fitted tree does not depend on it.

    Attributes
    ----------
    model_ : Model
        The fitted tree, with its schema and decision rule.
    tree_ : SklearnTreeView
        The same tree, as the arrays of scikit-learn's ``tree_``.
    bin_edges_ : dict of str to array
        The bin edges of each binned feature. On a Dask frame, all but the categorical features are binned.
    """

    def __init__(
        self,
        *,
        criterion: ClassificationCriterion = "gini",
        splitter: Literal["best"] = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | Literal["sqrt", "log2"] | None = None,
        random_state: RandomStateLike = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicConstraints | None = None,
        category_splits: Literal["subset", "single"] = "subset",
        level_penalty: float = 0.0,
        missing: Literal["learned", "surrogate"] = "learned",
        max_surrogates: int = 5,
        ccp_risk: Literal["impurity", "error"] = "impurity",
        class_weight: ClassWeight = None,
        priors: ClassValues | None = None,
        costs: CostMatrix | None = None,
        binning: Binning = None,
        max_bins: int | None = None,
        soft_margin: float = 0.0,
        shrinkage: float = 0.0,
        categorical_features: ColumnSelection | None = None,
        ordered_features: OrderedFeatures | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.category_splits = category_splits
        self.level_penalty = level_penalty
        self.missing = missing
        self.max_surrogates = max_surrogates
        self.ccp_risk = ccp_risk
        self.class_weight = class_weight
        self.priors = priors
        self.costs = costs
        self.binning = binning
        self.max_bins = max_bins
        self.soft_margin = soft_margin
        self.shrinkage = shrinkage
        self.categorical_features = categorical_features
        self.ordered_features = ordered_features
        self.n_jobs = n_jobs


class CARTRegressor(_CartEstimator, TreeRegressor):
    """A CART regression tree, with binary splits.

    It takes all the parameters of scikit-learn's ``DecisionTreeRegressor``. ``CARTClassifier`` documents the
    additional parameters and the attributes.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse", "absolute_error" or "poisson"
    """

    def __init__(
        self,
        *,
        criterion: RegressionCriterion = "squared_error",
        splitter: Literal["best"] = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: float | Literal["sqrt", "log2"] | None = None,
        random_state: RandomStateLike = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: MonotonicConstraints | None = None,
        category_splits: Literal["subset", "single"] = "subset",
        level_penalty: float = 0.0,
        missing: Literal["learned", "surrogate"] = "learned",
        max_surrogates: int = 5,
        ccp_risk: Literal["impurity", "error"] = "impurity",
        binning: Binning = None,
        max_bins: int | None = None,
        soft_margin: float = 0.0,
        shrinkage: float = 0.0,
        categorical_features: ColumnSelection | None = None,
        ordered_features: OrderedFeatures | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.category_splits = category_splits
        self.level_penalty = level_penalty
        self.missing = missing
        self.max_surrogates = max_surrogates
        self.ccp_risk = ccp_risk
        self.binning = binning
        self.max_bins = max_bins
        self.soft_margin = soft_margin
        self.shrinkage = shrinkage
        self.categorical_features = categorical_features
        self.ordered_features = ordered_features
        self.n_jobs = n_jobs
