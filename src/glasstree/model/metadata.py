"""What a model records about its training. None of it affects a prediction.

The attribute names are keys of the model file, which docs/model-format.md specifies. Do not rename them.
"""

from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from glasstree.model.resampling_summaries import ResamplingSummary
from glasstree.table.schema import Level


class FeatureDistribution(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A feature's training values, as fractions of all rows.

    A categorical feature has a fraction for each of ``levels``, then one for all other levels. A numeric
    feature has one for the interval up to each of ``edges``, then one for all higher values.
    """

    fractions: tuple[float, ...]
    missing_fraction: float
    levels: tuple[Level, ...] | None = None
    edges: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if (self.levels is None) == (self.edges is None):
            raise ValueError("A distribution needs either levels or edges")
        if len(self.fractions) != len(self.levels or self.edges or ()) + 1:
            raise ValueError("A distribution needs one more fraction than it has levels or edges")


class Edit(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One call of a ``TreeEditor`` method: ``getattr(editor, method)(path, **arguments)`` repeats it."""

    method: Literal["split_node", "prune_node", "grow_subtree", "set_label"]
    path: str
    arguments: dict[str, Any] = {}
    conditions: tuple[str, ...] = ()  # Of the node's branches afterward, if the edit split it.


class ModelMetadata(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    learner: dict[str, Any] = {}  # "algorithm", and the parameters that differ from its defaults.
    scoring: str | None = None  # The metric that tuning optimized.
    selection_rule: str | None = None
    method: str | None = None  # How the self-tuning tree was grown and pruned.
    constraints: dict[str, Any] = {}  # Of the self-tuning tree or the editor, by parameter name.
    distributions: dict[str, FeatureDistribution] = {}
    dropped_features: dict[str, str] = {}  # The reason, by column name.
    suspected_leaks: dict[str, str] = {}  # The evidence, by feature name.
    features_with_missing: tuple[str, ...] | None = None  # Those with a missing value in training, if known.
    is_validated: bool = True  # False for a self-tuning tree that had too few rows to test its splits.
    duplicate_count: int = 0  # Training rows that are copies of another row.
    data_fingerprint: str | None = None
    study_settings: dict[str, Any] | None = None
    # By feature name: how many training levels the schema omits, because no prediction needs them.
    dropped_level_counts: dict[str, int] = {}
    resampling: ResamplingSummary | None = None
    amount_column: str | None = None
    time_column: str | None = None
    training_end_time: float | None = None
    edits: tuple[Edit, ...] = ()
    overridden_leaves: dict[str, Level] = {}  # By node path: the prediction that an edit imposed.
    extra: dict[str, Any] = {}  # Any JSON values that the user wants to keep with the model.


type DeferredMetadata = Callable[[], ModelMetadata]


class MetadataField:
    """A dataclass field that also accepts a function, and calls it on first access.

    Computing the metadata takes as long as a small fit, and most fits never read it.
    """

    def __get__(self, instance: object, owner: type) -> ModelMetadata:
        if instance is None:
            return ModelMetadata()  # The field's default.
        metadata: ModelMetadata | DeferredMetadata = vars(instance)["metadata"]
        if callable(metadata):
            metadata = vars(instance)["metadata"] = metadata()
        return metadata

    def __set__(self, instance: object, metadata: ModelMetadata | DeferredMetadata) -> None:
        vars(instance)["metadata"] = metadata
