"""The datasets that the benchmarks fit. Without GLASSTREE_DATA, they are generated with the same shapes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import format_parameters
from tests.tables import MANIFEST, load_table


class DatasetShape(NamedTuple):
    row_count: int
    numeric_count: int
    level_counts: tuple[int, ...] = ()  # One entry for each categorical feature.
    class_count: int = 2  # 0 in regression.
    positive_fraction: float | None = None  # Of two classes. None makes all classes equally frequent.


DATASET_SHAPES = {
    "creditcard": DatasetShape(284_807, 30, positive_fraction=0.0017),
    "normal": DatasetShape(200_000, 30),
    "normal_regression": DatasetShape(200_000, 30, class_count=0),
    "ieee_fraud": DatasetShape(590_540, 30, (1786, 60, 60, 5, 4, 4, 3, 2, 2, 2, 2), positive_fraction=0.035),
    "flights": DatasetShape(327_346, 7, (4037, 104, 16, 3), class_count=0),
    "fars": DatasetShape(100_968, 5, (84, 50, 20, 15, *[8] * 20), class_count=8),
    "adult": DatasetShape(48_842, 6, (41, 16, 14, 8, 7, 6, 5, 2), positive_fraction=0.24),
    "letter": DatasetShape(20_000, 16, class_count=26),
    "california_housing": DatasetShape(20_640, 8, (5,), class_count=0),
}


def generate_dataset(shape, seed=0):
    """Return pandas ``(X, y)``: normal and uniform categorical features, and a noisy function of a few."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(shape.row_count, shape.numeric_count))
    X = pd.DataFrame(values).add_prefix("n")
    noise = rng.normal(size=shape.row_count)
    signal = values[:, 0] + values[:, 1] * values[:, 2] + np.sin(3 * values[:, 3]) + noise
    for index, level_count in enumerate(shape.level_counts):
        codes = rng.integers(0, level_count, shape.row_count)
        X[f"c{index}"] = pd.Categorical.from_codes(codes, [f"level {code}" for code in range(level_count)])
        signal += 0.3 * rng.normal(size=level_count)[codes]
    if not shape.class_count:
        return X, pd.Series(signal)
    if shape.positive_fraction:
        quantiles = [1 - shape.positive_fraction]
    else:
        quantiles = np.arange(1, shape.class_count) / shape.class_count
    return X, pd.Series(pd.Categorical(np.searchsorted(np.quantile(signal, quantiles), signal)))


def load_dataset(name):
    """Return the real dataset ``name`` if it is available, or else a generated one of the same shape."""
    if name not in MANIFEST:
        return generate_dataset(DATASET_SHAPES[name])
    X, y = load_table(name)
    return X, y.astype("category") if MANIFEST[name]["task"] == "classification" else y


@dataclass
class Workload:
    """A dataset, which loads on first use, and the hyperparameters of the tree to fit to it."""

    name: str
    parameters: dict = field(default_factory=dict)
    skipped_libraries: tuple = ()  # Those that need minutes or gigabytes on this workload.
    make_dataset: Callable | None = None  # Returns (X, y), if ``load_dataset`` does not know ``name``.

    def __str__(self):
        source = "" if self.name in MANIFEST else " (generated)"
        return f"{self.name}{source}, {format_parameters(self.parameters) or 'fully grown'}"

    @cached_property
    def _dataset(self):
        return self.make_dataset() if self.make_dataset else load_dataset(self.name)

    @property
    def frame(self):
        return self._dataset[0]

    @cached_property
    def y(self):
        """Class indices, or the regression target."""
        target = self._dataset[1]
        return target.cat.codes.to_numpy(np.int64) if self.class_count else target.to_numpy(float)

    @property
    def class_count(self):
        """0 in regression."""
        target = self._dataset[1]
        return len(target.cat.categories) if target.dtype == "category" else 0

    @cached_property
    def sample_weight(self):
        """The row weights that are equivalent to ``class_weight="balanced"``, or None without it."""
        if self.parameters.get("class_weight") != "balanced":
            return None
        return (len(self.y) / (self.class_count * np.bincount(self.y)))[self.y]

    @cached_property
    def categorical_indices(self):
        return [index for index, dtype in enumerate(self.frame.dtypes) if dtype == "category"]

    @cached_property
    def matrix(self):
        """A column-major float64 array, with codes for categories and NaN for missing values."""
        columns = [
            column.cat.codes.where(column.notna()) if column.dtype == "category" else column
            for _, column in self.frame.items()
        ]
        return np.array(columns, float).T


LARGE_WORKLOADS = [
    Workload("creditcard"),
    Workload("creditcard", {"max_depth": 8}),
    Workload("normal", {"max_depth": 8}),
    Workload("normal"),
    Workload("normal_regression", {"max_depth": 8}),
    Workload("ieee_fraud", {"criterion": "entropy", "class_weight": "balanced", "max_depth": 10}),
    Workload("flights", {"max_depth": 10}),
    Workload("fars", {"max_depth": 12}, skipped_libraries=("obliquetree",)),
    Workload("adult"),
]
WORKLOADS = [*LARGE_WORKLOADS, Workload("letter"), Workload("california_housing"), Workload("credit_g")]
