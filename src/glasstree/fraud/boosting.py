"""The gradient boosting baseline. Import this module only when needed: scikit-learn is slow to import."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from glasstree.array_types import BoolArray, FloatArray
from glasstree.parallel import resolve_thread_count
from glasstree.table.table import Table

_MAX_LEVEL_COUNT = 255  # scikit-learn's limit for a categorical feature.
_MAX_MAGNITUDE = 1e300
# scikit-learn's threads busy-wait, so on a loaded machine extra threads slow down a small fit.
_VALUES_PER_THREAD = 20_000_000
# Without regularization, a rare class makes the first iterations overshoot, and the baseline unfairly weak.
_L2_REGULARIZATION = 1.0


def compute_boosting_scores(
    train_table: Table, is_positive: BoolArray, test_table: Table, seed: int, n_jobs: int | None
) -> FloatArray:
    """Fit histogram gradient boosting, and return the positive class's probability for each test row."""
    columns = train_table.schema.feature_columns
    is_categorical = np.array([column.is_categorical for column in columns])
    X_train = train_table.to_row_major().copy()
    X_test = test_table.to_row_major().copy()
    for feature_index in np.flatnonzero(is_categorical):
        level_count = len(columns[feature_index].levels)
        _merge_rare_levels(X_train[:, feature_index], X_test[:, feature_index], level_count)
    X_train.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=X_train)
    X_test.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=X_test)
    is_always_missing = np.isnan(X_train).all(axis=0)
    X_train[:, is_always_missing] = 0

    model = HistGradientBoostingClassifier(
        l2_regularization=_L2_REGULARIZATION, categorical_features=is_categorical, random_state=seed
    )
    thread_count = min(resolve_thread_count(n_jobs), 1 + X_train.size // _VALUES_PER_THREAD)
    with threadpool_limits(thread_count):
        model.fit(X_train, is_positive)
        return np.asarray(model.predict_proba(X_test)[:, 1])


def _merge_rare_levels(train_codes: FloatArray, test_codes: FloatArray, level_count: int) -> None:
    """Overwrite both arrays with each level's rank by training frequency. The rarest share the last rank."""
    train_counts = np.bincount(train_codes[~np.isnan(train_codes)].astype(np.intp), minlength=level_count)
    frequency_ranks = np.argsort(np.argsort(-train_counts, kind="stable"))
    code_mapping = np.minimum(frequency_ranks, _MAX_LEVEL_COUNT - 1)
    for codes in (train_codes, test_codes):
        is_present = ~np.isnan(codes)
        codes[is_present] = code_mapping[codes[is_present].astype(np.intp)]
