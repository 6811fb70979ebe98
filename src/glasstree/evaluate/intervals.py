"""95% confidence intervals for the sampling error of held-out metrics."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from glasstree.array_types import Array, FloatArray, IntArray
from glasstree.evaluate import metrics

BOOTSTRAP_RESAMPLE_COUNT = 1000

_INTERVAL_QUANTILES = (0.025, 0.975)
Z_SCORE = NormalDist().inv_cdf(_INTERVAL_QUANTILES[1])
# In the order in which _summarize_bootstrap unpacks them.
_RANKING_METRIC_FUNCTIONS = (
    metrics.compute_grouped_tie_neutral_average_precision,
    metrics.compute_grouped_average_precision,
    metrics.compute_grouped_roc_auc,
)


@dataclass(frozen=True)
class Estimate:
    """A point estimate and its confidence interval. Undefined values are NaN."""

    value: float
    low: float
    high: float

    def to_dict(self) -> dict[str, float]:
        """Return the fields under their keys in ``metrics.json``."""
        return {"value": self.value, "low": self.low, "high": self.high}


@dataclass(frozen=True)
class RankingMetrics:
    """Metrics that depend only on the order of the scores."""

    tie_neutral_average_precision: Estimate
    average_precision: Estimate
    roc_auc: Estimate

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Return the fields under their keys in ``metrics.json``."""
        return {
            "tie_neutral_average_precision": self.tie_neutral_average_precision.to_dict(),
            "average_precision": self.average_precision.to_dict(),
            "roc_auc": self.roc_auc.to_dict(),
        }


def compute_wilson_interval(success_count: float, trial_count: float) -> Estimate:
    """Return a proportion with its Wilson score interval, or NaN if there are no trials.

    Unlike the normal approximation, this interval is valid for few trials and for proportions of 0 and 1.
    """
    if trial_count <= 0:
        return Estimate(math.nan, math.nan, math.nan)
    rate = success_count / trial_count
    low, high = compute_wilson_bounds(np.array(rate), np.array(trial_count))
    return Estimate(rate, float(low), float(high))


def compute_wilson_bounds(rates: FloatArray, trial_counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper Wilson bounds of each rate. A rate of NaN gives NaN."""
    denominators = trial_counts + Z_SCORE**2
    centers = (rates * trial_counts + Z_SCORE**2 / 2) / denominators
    half_widths = Z_SCORE * np.sqrt(trial_counts * rates * (1 - rates) + Z_SCORE**2 / 4) / denominators
    return np.where(rates <= 0, 0.0, centers - half_widths), np.where(rates >= 1, 1.0, centers + half_widths)


def compute_effective_counts(
    successes: Array, failures: Array, squared_successes: Array, squared_failures: Array
) -> FloatArray:
    """Return the number of unweighted rows that would estimate each weighted rate as precisely.

    The arguments are sums of row weights, and of their squares. With equal weights the result is the row
    count. A rate of 0 or 1 has no variance to match, and gets Kish's effective sample size.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = successes + failures
        rates = successes / totals
        squared_deviations = (1 - rates) ** 2 * squared_successes + rates**2 * squared_failures
        counts: FloatArray = np.where(
            (rates > 0) & (rates < 1),
            successes * failures / squared_deviations,
            totals**2 / (squared_successes + squared_failures),
        )
    return counts


def compute_t_quantile(degrees_of_freedom: FloatArray | float) -> FloatArray:
    """Return the half-width of Student's t interval, in standard errors."""
    from scipy.special import stdtrit  # Imported here because it slows down start-up.

    return np.asarray(stdtrit(degrees_of_freedom, _INTERVAL_QUANTILES[1]), np.float64)


def bootstrap_ranking_metrics(is_positive: Array, scores: FloatArray, *, seed: int = 0) -> RankingMetrics:
    """Return each ranking metric with its percentile bootstrap interval, assuming independent rows."""
    metric_values = _run_bootstrap(is_positive, [scores], seed)
    return _summarize_bootstrap(metric_values[:, 0])


def bootstrap_paired_difference(
    is_positive: Array, scores: FloatArray, reference_scores: FloatArray, *, seed: int = 0
) -> RankingMetrics:
    """Return the metrics of ``scores`` minus those of ``reference_scores``, both on the same resamples."""
    metric_values = _run_bootstrap(is_positive, [scores, reference_scores], seed)
    return _summarize_bootstrap(metric_values[:, 0] - metric_values[:, 1])


def _run_bootstrap(is_positive: Array, scores_by_model: Sequence[FloatArray], seed: int) -> FloatArray:
    """Return metric values indexed by ``[sample, model, metric]``. Sample 0 is the original rows.

    Rows with the same label and the same rank under every model are interchangeable, and form one cell of a
    contingency table. Drawing the cell counts from a multinomial distribution is equivalent to resampling
    rows, and its cost does not depend on the row count.
    """
    ranks_by_model = [_compute_merged_ranks(is_positive, scores) for scores in scores_by_model]
    rank_counts = [int(ranks.max()) + 1 for ranks in ranks_by_model]
    table_shape = [2, *rank_counts]
    row_cells = np.ravel_multi_index([is_positive, *ranks_by_model], table_shape)
    cells, cell_counts = np.unique(row_cells, return_counts=True)
    cell_labels, *cell_ranks_by_model = np.unravel_index(cells, table_shape)
    # Each model's histogram has two bins per rank: negatives, then positives.
    cell_bins_by_model = [2 * cell_ranks + cell_labels for cell_ranks in cell_ranks_by_model]
    cell_probabilities = cell_counts / cell_counts.sum()

    rng = np.random.default_rng(seed)
    sample_count = 1 + BOOTSTRAP_RESAMPLE_COUNT
    metric_values = np.empty((sample_count, len(scores_by_model), len(_RANKING_METRIC_FUNCTIONS)))
    for sample_index in range(sample_count):
        for model_index, cell_bins in enumerate(cell_bins_by_model):
            histogram = np.bincount(cell_bins, cell_counts, 2 * rank_counts[model_index])
            metric_values[sample_index, model_index] = _compute_histogram_metrics(histogram)
        cell_counts = rng.multinomial(len(is_positive), cell_probabilities)
    return metric_values


def _compute_merged_ranks(is_positive: Array, scores: FloatArray) -> IntArray:
    """Return each row's rank by descending score.

    All negatives between two consecutive positive scores get one rank, which changes no ranking metric.
    """
    positive_keys = np.unique(-scores[is_positive])
    return np.searchsorted(positive_keys, -scores, "left") + np.searchsorted(positive_keys, -scores, "right")


def _compute_histogram_metrics(histogram: Array) -> list[float]:
    """Return the ranking metrics of a histogram with a negative and a positive bin for each rank."""
    histogram = np.asarray(histogram, np.float64)
    negative_counts = histogram[::2]
    positive_counts = histogram[1::2]
    nonempty_ranks = np.flatnonzero(negative_counts + positive_counts)
    groups = metrics.ScoreGroups(
        scores=-nonempty_ranks.astype(np.float64),
        positive_weights=positive_counts[nonempty_ranks],
        negative_weights=negative_counts[nonempty_ranks],
    )
    return [compute_metric(groups) for compute_metric in _RANKING_METRIC_FUNCTIONS]


def _summarize_bootstrap(metric_values: FloatArray) -> RankingMetrics:
    """Reduce values indexed by ``[sample, metric]`` to estimates."""
    tie_neutral_values, average_precision_values, roc_auc_values = metric_values.T
    return RankingMetrics(
        tie_neutral_average_precision=_compute_percentile_interval(tie_neutral_values),
        average_precision=_compute_percentile_interval(average_precision_values),
        roc_auc=_compute_percentile_interval(roc_auc_values),
    )


def _compute_percentile_interval(sample_values: FloatArray) -> Estimate:
    """Return ``sample_values[0]`` with the percentile interval of the other values."""
    point_estimate = float(sample_values[0])
    resampled_values = sample_values[1:]
    defined_values = resampled_values[~np.isnan(resampled_values)]  # A resample may have no positive row.
    if not len(defined_values):
        return Estimate(point_estimate, math.nan, math.nan)
    low, high = np.quantile(defined_values, _INTERVAL_QUANTILES)
    return Estimate(point_estimate, float(low), float(high))
