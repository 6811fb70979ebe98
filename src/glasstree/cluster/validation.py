"""Reject the options that need individual rows. A cluster gives the splitter only histograms."""

from glasstree.cluster.grower import MAX_LEAVES
from glasstree.errors import InputError
from glasstree.formatting import format_count
from glasstree.learn.cart import CartLearner
from glasstree.learn.learner import Learner
from glasstree.tuning.auto import AutoTuner


def check_learner(learner: Learner) -> CartLearner:
    """Return ``learner`` if it can train on a cluster, and otherwise raise ``InputError``."""
    if not isinstance(learner, CartLearner):
        raise make_unsupported_option_error(learner.display_name, "Use CART or the self-tuning tree")
    if learner.missing == "surrogate":
        raise make_unsupported_option_error("missing='surrogate'", "Use 'learned'")
    if learner.criterion == "absolute_error":
        raise make_unsupported_option_error("criterion='absolute_error'", "Use 'squared_error'")
    if learner.soft_margin > 0:
        raise make_unsupported_option_error("soft_margin", "Use shrinkage to smooth the predictions")
    if (learner.max_leaf_nodes or 0) > MAX_LEAVES:
        raise make_unsupported_option_error(
            f"max_leaf_nodes above {format_count(MAX_LEAVES)}", "Use a lower value"
        )
    return learner


def check_tuner(tuner: AutoTuner) -> None:
    """Raise ``InputError`` if ``tuner`` has an option that a cluster does not support."""
    # A tuner accepts max_leaf_nodes=1, but CART requires at least 2.
    max_leaf_nodes = max(tuner.max_leaf_nodes or 0, 2)
    check_learner(CartLearner(criterion=tuner.criterion, max_leaf_nodes=max_leaf_nodes))
    if tuner.rule == "one_se":
        raise make_unsupported_option_error("rule='one_se', which needs several folds,", "Use 'near_best'")
    if tuner.scoring in ("mae", "neg_mean_absolute_error"):
        raise make_unsupported_option_error(f"scoring={tuner.scoring!r}", "Use 'mse'")


def make_unsupported_option_error(option: str, hint: str) -> InputError:
    """Return the error for ``option``. ``hint`` is an imperative clause without final punctuation."""
    return InputError(f"{option} is not supported on a cluster. {hint}, or fit a sample in memory.")
