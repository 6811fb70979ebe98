"""The results of cross-validation and resampling that a model's metadata can hold.

The attribute names are keys of the model file, which docs/model-format.md specifies. Do not rename them.
"""

from msgspec import Struct


class Spread(Struct, frozen=True, forbid_unknown_fields=True):
    """A central value and an interval. An undefined bound is None."""

    value: float
    low: float | None
    high: float | None


class CrossValidationSummary(Struct, frozen=True, forbid_unknown_fields=True):
    fold_count: int
    is_weighted: bool
    metrics: dict[str, Spread]  # With 95% intervals, under the keys of ``evaluate --json``.


class FeatureStability(Struct, frozen=True, forbid_unknown_fields=True):
    """The fractions of the resampled trees that split on a feature at any node, and at the root.

    A tree's threshold is that of its split on the feature with the greatest training weight. ``threshold``
    has their median and their 5th and 95th percentiles. Both thresholds are None for a categorical feature.
    """

    name: str
    use_fraction: float
    root_fraction: float
    threshold: Spread | None
    model_threshold: float | None


class StabilitySummary(Struct, frozen=True, forbid_unknown_fields=True):
    resample_count: int
    same_root_fraction: float  # The trees whose root divides the rows as the model's does.
    leaf_count: Spread  # The median, and the 5th and 95th percentiles.
    features: tuple[FeatureStability, ...]  # In descending order of use. Those that no tree uses are omitted.


class ResamplingSummary(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    model_digest: str  # The results do not apply to a model whose tree or decision rule has since changed.
    cross_validation: CrossValidationSummary | None = None
    stability: StabilitySummary | None = None
