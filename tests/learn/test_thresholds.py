"""Rounding of the threshold between two adjacent feature values."""

import numpy as np
import pytest

from glasstree import CARTClassifier
from glasstree.learn.thresholds import compute_rounded_midpoints


@pytest.mark.parametrize(
    ("below", "above", "expected"),
    [(1.8, 2.0, 1.9), (0.001, 0.003, 0.002), (-3, 3.01, 0), (1e-30, 3e-30, 2e-30)],
)
def test_cart_fit_rounds_threshold_to_shortest_number_near_midpoint(below, above, expected):
    tree = CARTClassifier().fit(np.array([[below], [above]], float), [0, 1]).model_.tree

    assert tree.conditions.thresholds.tolist() == [expected, np.inf]


def test_compute_rounded_midpoints_minimizes_digit_count_within_one_percent_of_interval():
    rng = np.random.default_rng(0)
    values_below = rng.normal(size=3000) * 10.0 ** rng.integers(-40, 40, 3000)
    values_above = values_below + np.abs(values_below) * 10 ** rng.uniform(-9, 1, 3000)

    thresholds = compute_rounded_midpoints(values_below, values_above)

    for below, above, threshold in zip(values_below, values_above, thresholds, strict=True):
        midpoint = below / 2 + above / 2
        max_shift = (above - below) / 100
        roundings = (0.0, *(float(f"{midpoint:.{digit_count}e}") for digit_count in range(17)))
        shortest = next(rounding for rounding in roundings if abs(rounding - midpoint) < max_shift)
        assert abs(threshold - midpoint) < max_shift
        assert len(np.format_float_scientific(threshold)) == len(np.format_float_scientific(shortest))
