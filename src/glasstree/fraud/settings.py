"""The settings that determine a study's result. The study's model stores them in its metadata."""

import math
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from glasstree.errors import InputError, make_unknown_name_error
from glasstree.evaluate.thresholds import (
    AlertBudget,
    BestF1,
    MinimumCost,
    PrecisionTarget,
    RecallTarget,
    ThresholdObjective,
)
from glasstree.formatting import format_count
from glasstree.learn.cart import CartLearner
from glasstree.model.model import Model
from glasstree.parameter_checks import is_integer
from glasstree.table.encoding import convert_to_level
from glasstree.table.files.options import format_option_hint
from glasstree.table.schema import Level
from glasstree.training.loading import ColumnRoles
from glasstree.tuning.resampling import (
    ClassWeightResampler,
    RandomUndersampler,
    Resampler,
    SmoteResampler,
)

RebalancingMethod = Literal["none", "weights", "undersample", "smote"]
type ParameterGrid = Mapping[str, Sequence[Any]]

REBALANCING_METHODS: tuple[RebalancingMethod, ...] = get_args(RebalancingMethod)
MAX_GRID_SIZE = 10_000

_ROLE_SETTINGS = ("target", "time", "amount", "group", "ignore", "use", "categories")
# Each of these selects the threshold, so at most one may be set.
_THRESHOLD_SETTINGS = (
    "recall",
    "precision",
    "alerts",
    "alert_rate",
    "alerts_per_day",
    "review_cost",
    "threshold",
)


class ExternalNames(NamedTuple):
    stored_key: str  # In the model file's "study_settings" and in the "settings" of metrics.json.
    flag: str  # Of ``glasstree fraud``.


# The released names of each field of StudySettings. They must not change if a field is renamed.
EXTERNAL_NAMES = {
    "target": ExternalNames("target", "--target"),
    "positive": ExternalNames("positive", "--positive"),
    "time": ExternalNames("time", "--time"),
    "amount": ExternalNames("amount", "--amount"),
    "group": ExternalNames("group", "--group"),
    "ignore": ExternalNames("ignore", "--ignore"),
    "use": ExternalNames("use", "--use"),
    "categories": ExternalNames("categories", "--categories"),
    "test_share": ExternalNames("test_share", "--test-share"),
    "rebalance": ExternalNames("rebalance", "--rebalance"),
    "rebalance_ratio": ExternalNames("rebalance_ratio", "--rebalance-ratio"),
    "max_leaf_nodes": ExternalNames("max_leaf_nodes", "--max-leaf-nodes"),
    "criterion": ExternalNames("criterion", "--criterion"),
    "grid": ExternalNames("grid", "--grid"),
    "recall": ExternalNames("recall", "--recall"),
    "precision": ExternalNames("precision", "--precision"),
    "alerts": ExternalNames("alerts", "--alerts"),
    "alert_rate": ExternalNames("alert_rate", "--alert-rate"),
    "alerts_per_day": ExternalNames("alerts_per_day", "--alerts-per-day"),
    "review_cost": ExternalNames("review_cost", "--review-cost"),
    "miss_cost": ExternalNames("miss_cost", "--miss-cost"),
    "threshold": ExternalNames("threshold", "--threshold"),
    "seed": ExternalNames("seed", "--seed"),
}


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    """The options of a study. The field names are the keyword arguments of ``fraud_study``.

    At most one of the options that select the threshold may be set. Without any, the threshold maximizes F1.

    Parameters
    ----------
    target : str
        The target column, which must have two classes.
    positive : label
        The class to alert on. The default is the class that is rarer in the training rows.
    time : str
        A column of seconds or timestamps. The latest rows are held out, and only the hour of day becomes a
        feature. The default is the table's timestamp column, if there is exactly one and it has no missing
        values.
    amount : str
        The column that gives the loss when a positive row is missed.
    group : str
        Rows with the same value in this column, such as a patient id, stay on one side of each split.
        Cannot be combined with ``time``.
    ignore : sequence of str
        Columns to exclude.
    use : sequence of str
        Columns to keep although they look like identifiers or times.
    categories : sequence of str
        Columns to treat as categorical.
    test_share : float
        The fraction of rows held out as the test set.
    rebalance : "none", "weights", "undersample" or "smote"
    rebalance_ratio : float
        The size of the rarer class after rebalancing, as a fraction of the other class's size.
    max_leaf_nodes : int
    criterion : "entropy", "hellinger" or "gini"
    grid : mapping of parameter name to values
        CART hyperparameters to search instead of the automatic tuning.
    recall, precision : float
        Select the threshold that reaches this value.
    alerts, alert_rate, alerts_per_day : number
        Select the threshold by an alert budget: a count for as many rows as the test set has, a fraction of
        the rows, or a count per day.
    review_cost, miss_cost : float
        Select the threshold of minimum cost. Without ``miss_cost``, a false negative costs its amount.
    threshold : float
        Use this threshold.
    seed : int
        Seeds the splits, the resampling and the bootstrap.
    """

    target: str
    positive: Level | None = None
    time: str | None = None
    amount: str | None = None
    group: str | None = None
    ignore: Sequence[str] = ()
    use: Sequence[str] = ()
    categories: Sequence[str] = ()
    test_share: float = 0.3
    rebalance: RebalancingMethod = "none"
    rebalance_ratio: float = 1.0
    max_leaf_nodes: int = 64
    criterion: str = "entropy"
    grid: ParameterGrid | None = None
    recall: float | None = None
    precision: float | None = None
    alerts: int | None = None
    alert_rate: float | None = None
    alerts_per_day: float | None = None
    review_cost: float | None = None
    miss_cost: float | None = None
    threshold: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("ignore", "use", "categories"):
            columns = getattr(self, name)
            object.__setattr__(self, name, (columns,) if isinstance(columns, str) else tuple(columns))
        if self.positive is not None:
            object.__setattr__(self, "positive", convert_to_level(self.positive))
        self._check_values()
        self._check_combinations()
        if self.grid is not None:
            _check_grid(self.grid)
        # These constructors validate their arguments, so invalid values fail before any data is read.
        CartLearner(criterion=self.criterion)
        ClassWeightResampler(self.rebalance_ratio)
        self.build_objective(test_row_count=1, rows_per_day=1)

    @classmethod
    def from_model(cls, model: Model) -> StudySettings:
        """Return the settings stored in ``model``, in which ``positive`` and ``time`` are resolved."""
        if (stored_values := model.metadata.study_settings) is None:
            raise InputError("This model was not made by a study. Make one with glasstree fraud.")
        try:
            field_values = {
                field_name: stored_values[names.stored_key]
                for field_name, names in EXTERNAL_NAMES.items()
                if names.stored_key in stored_values
            }
            return msgspec.convert(field_values, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                f"The model's study settings are invalid: {error}. Run the study again."
            ) from None

    @property
    def column_roles(self) -> ColumnRoles:
        return ColumnRoles(**{name: getattr(self, name) for name in _ROLE_SETTINGS})

    def replace_column_roles(self, roles: ColumnRoles) -> StudySettings:
        return replace(self, **{name: getattr(roles, name) for name in _ROLE_SETTINGS})

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON values under their stored keys."""
        values = {names.stored_key: getattr(self, field_name) for field_name, names in EXTERNAL_NAMES.items()}
        return dict(msgspec.json.decode(msgspec.json.encode(values, enc_hook=_convert_to_builtin)))

    def build_resampler(self) -> Resampler | None:
        """Return the resampler that ``rebalance`` names, or None for no rebalancing."""
        match self.rebalance:
            case "none":
                return None
            case "weights":
                return ClassWeightResampler(self.rebalance_ratio)
            case "undersample":
                return RandomUndersampler(self.rebalance_ratio, self.seed)
            case "smote":
                return SmoteResampler(self.rebalance_ratio, self.seed)

    def build_objective(self, test_row_count: int, rows_per_day: float) -> ThresholdObjective:
        """Return the threshold objective. ``threshold`` is not considered.

        ``test_row_count`` converts ``alerts`` to an alert rate, and ``rows_per_day`` converts
        ``alerts_per_day``.
        """
        if self.recall is not None:
            return RecallTarget(self.recall)
        if self.precision is not None:
            return PrecisionTarget(self.precision)
        if self.alert_rate is not None:
            return AlertBudget(self.alert_rate)
        if self.alerts is not None:
            return AlertBudget(min(1.0, self.alerts / test_row_count))
        if self.alerts_per_day is not None:
            return AlertBudget(min(1.0, self.alerts_per_day / rows_per_day))
        if self.review_cost is not None:
            return MinimumCost(self.review_cost, self.miss_cost)
        return BestF1()

    def _check_values(self) -> None:
        if self.rebalance not in REBALANCING_METHODS:
            raise make_unknown_name_error("rebalancing method", self.rebalance, REBALANCING_METHODS)
        _check_integer_setting("max_leaf_nodes", self.max_leaf_nodes, minimum=2)
        if self.alerts is not None:
            _check_integer_setting("alerts", self.alerts, minimum=1)
        _check_integer_setting("seed", self.seed, minimum=0)
        if not 0 < self.test_share < 1:
            raise _make_setting_error("test_share", self.test_share, "above 0 and below 1")
        if self.alerts_per_day is not None and not 0 < self.alerts_per_day < math.inf:
            raise _make_setting_error("alerts_per_day", self.alerts_per_day, "a finite number above 0")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise _make_setting_error("threshold", self.threshold, "from 0 to 1")

    def _check_combinations(self) -> None:
        threshold_settings = [name for name in _THRESHOLD_SETTINGS if getattr(self, name) is not None]
        if len(threshold_settings) > 1:
            raise _make_conflict_error(threshold_settings, "selects the threshold")
        if self.miss_cost is not None and self.review_cost is None:
            raise InputError(
                f"{format_option_hint('miss_cost')} requires {format_option_hint('review_cost')}. Set both."
            )
        if self.review_cost is not None and self.miss_cost is None and self.amount is None:
            raise InputError(
                f"{format_option_hint('review_cost')} requires the cost of a false negative. "
                f"Set {format_option_hint('amount')} or {format_option_hint('miss_cost')}."
            )
        if self.time is not None and self.group is not None:
            raise _make_conflict_error(["time", "group"], "determines the split")
        conflicting_columns = set(self.ignore) & set(self.use)
        if conflicting_columns:
            raise InputError(
                f"Column {min(conflicting_columns)!r} is in both {format_option_hint('ignore')} and "
                f"{format_option_hint('use')}. Remove it from one."
            )


def _make_setting_error(name: str, value: object, expected: str) -> InputError:
    """Return an error that names both the flag and the keyword argument of a setting."""
    return InputError(f"{format_option_hint(name)} must be {expected}, not {value!r}.")


def _make_conflict_error(names: Sequence[str], effect: str) -> InputError:
    options = " and ".join(map(format_option_hint, names))
    return InputError(f"{options} are mutually exclusive, because each {effect}. Set only one of them.")


def _check_integer_setting(name: str, value: object, minimum: int) -> None:
    if not (is_integer(value) and value >= minimum):
        raise _make_setting_error(name, value, f"an integer of at least {minimum}")


def _check_grid(grid: object) -> None:
    if not isinstance(grid, Mapping) or not all(map(_is_value_list, grid.values())):
        raise InputError(
            "grid must map each parameter to a list of values, as in {'max_depth': [3, 5, None]}."
        )
    grid_size = math.prod(map(len, grid.values()))
    if grid_size > MAX_GRID_SIZE:
        raise InputError(
            f"The grid has {format_count(grid_size)} combinations, which exceeds the limit of "
            f"{format_count(MAX_GRID_SIZE)}. List fewer values."
        )


def _is_value_list(values: object) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str)


def _convert_to_builtin(value: np.generic | Iterable[object]) -> object:
    """Convert what msgspec cannot encode but a grid may contain: NumPy scalars, arrays, series and ranges."""
    return value.tolist() if hasattr(value, "tolist") else list(value)
