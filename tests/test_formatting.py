import math
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from glasstree.formatting import (
    UNDEFINED,
    escape_control_characters,
    format_amount,
    format_count,
    format_exact_number,
    format_interval,
    format_list,
    format_metric,
    format_metric_difference,
    format_number,
    format_percent,
    format_percent_setting,
    format_plural,
    format_score_threshold,
    format_table,
    format_weight,
    pluralize_noun,
)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(0, "0"), (1234, "1,234"), (1234.0, "1,234"), (12.54, "12.5"), (np.int64(10**6), "1,000,000")],
)
def test_format_count_groups_thousands_and_keeps_one_decimal(count, expected):
    assert format_count(count) == expected


@pytest.mark.parametrize(
    ("weight", "expected"), [(0, "0"), (0.0341, "0.034"), (0.999, "1"), (1234.56, "1,234.6")]
)
def test_format_weight_keeps_two_significant_digits_below_one(weight, expected):
    assert format_weight(weight) == expected


@pytest.mark.parametrize(
    ("value", "significant_digits", "expected"),
    [
        (0.123456789, 6, "0.123457"),
        (1234.5678, 6, "1,234.57"),
        (206_652.3, 4, "206,652"),
        (-206_652.3, 2, "-206,652"),
        (999_999.7, 6, "1,000,000"),
        (np.float32(2.5), 6, "2.5"),
        (-0.0, 6, "0"),
        (0.0001, 3, "0.0001"),
        (1.234e-5, 3, "1.23e-05"),
        (1.234e15, 3, "1.23e+15"),
        (math.inf, 6, "inf"),
    ],
)
def test_format_number_uses_an_exponent_only_for_extreme_magnitudes(value, significant_digits, expected):
    assert format_number(value, significant_digits) == expected


@pytest.mark.parametrize(("value", "expected"), [(0.5, "0.5000"), (1234, "1,234"), (123_456, "123,456")])
def test_format_number_keeps_trailing_zeros_on_request(value, expected):
    assert format_number(value, 4, keep_zeros=True) == expected


def test_format_amount_keeps_four_digits_and_the_whole_integer_part():
    assert format_amount(12.3456) == "12.35"
    assert format_amount(206_652.3) == "206,652"


@pytest.mark.parametrize("value", [0.1 + 0.2, math.nextafter(1.9, 2), 1234567.0, 1e-300])
def test_format_exact_number_round_trips(value):
    assert float(format_exact_number(value)) == value


def test_format_score_threshold_is_exact_up_to_one():
    thresholds = [0.0, 0.1 + 0.2, 1.0, math.inf]
    expected = ["0", "0.30000000000000004", "1", "above 1"]
    assert [format_score_threshold(threshold) for threshold in thresholds] == expected


def test_format_metric_has_fixed_decimals_and_no_negative_zero():
    assert format_metric(0.85) == "0.850"
    assert format_metric(0.85, 4) == "0.8500"
    assert format_metric(-1e-9) == "0.000"


def test_format_metric_difference_is_always_signed():
    assert format_metric_difference(0.012) == "+0.012"
    assert format_metric_difference(-0.012) == "\N{MINUS SIGN}0.012"
    assert format_metric_difference(-1e-9) == "+0.000"


@pytest.mark.parametrize(
    ("fraction", "expected"),
    [
        (0, "0%"),
        (0.0004, "0.040%"),
        (0.00126, "0.13%"),
        (0.034, "3.4%"),
        (0.052, "5.2%"),
        (0.0999, "10%"),
        (0.5, "50%"),
        (0.731, "73%"),
        (0.99, "99%"),
        (0.992, "99.2%"),
        (0.9996, "99.96%"),
        (1, "100%"),
        (1 - 1e-15, "100%"),
        (-0.034, "-3.4%"),
        (12.5, "1,250%"),
    ],
)
def test_format_percent_adds_decimals_near_zero_and_one(fraction, expected):
    assert format_percent(fraction) == expected


def test_format_percent_never_rounds_to_zero_or_one_hundred():
    for distance in np.geomspace(2e-12, 0.5, 5000).tolist():
        for fraction in (distance, 1 - distance):
            assert 0 < float(format_percent(fraction).removesuffix("%")) < 100


@pytest.mark.parametrize(("fraction", "expected"), [(0.07, "7%"), (0.855, "85.5%"), (0.99999, "99.999%")])
def test_format_percent_setting_keeps_the_given_digits(fraction, expected):
    assert format_percent_setting(fraction) == expected


@pytest.mark.parametrize("value", [None, math.nan])
@pytest.mark.parametrize(
    "formatter",
    [
        format_count,
        format_weight,
        format_number,
        format_amount,
        format_metric,
        format_metric_difference,
        format_percent,
    ],
)
def test_numeric_formatters_return_a_dash_for_undefined_values(formatter, value):
    assert formatter(value) == UNDEFINED


def test_format_interval_applies_the_formatter_to_both_bounds():
    interval = SimpleNamespace(low=0.034, high=0.5)
    assert format_interval(interval) == "0.034 to 0.500"
    assert format_interval(interval, format_percent) == "3.4% to 50%"
    assert format_interval(SimpleNamespace(low=math.nan, high=math.nan)) == UNDEFINED


@pytest.mark.parametrize(
    ("count", "noun", "expected"),
    [
        (0, "row", "0 rows"),
        (1, "row", "1 row"),
        (1.0001, "row", "1 row"),
        (2.5, "weighted row", "2.5 weighted rows"),
        (1200, "leaf", "1,200 leaves"),
        (3, "class", "3 classes"),
        (2, "category", "2 categories"),
        (2, "day", "2 days"),
    ],
)
def test_format_plural_agrees_with_the_printed_count(count, noun, expected):
    assert format_plural(count, noun) == expected
    assert pluralize_noun(count, noun) == expected.partition(" ")[2]


def test_format_list_counts_the_omitted_items():
    assert format_list(["a", "b"], 2) == "a, b"
    assert format_list(["a"] * 1202, 2) == "a, a and 1,200 more"


def test_escape_control_characters_escapes_only_unprintable_characters():
    assert escape_control_characters("a\x1b[2J\n\u202eb") == r"a\x1b[2J\n\u202eb"
    assert escape_control_characters("欺诈 <b>") == "欺诈 <b>"
    assert escape_control_characters(3) == "3"


def test_format_table_aligns_by_terminal_width_after_escaping():
    assert format_table([["欺诈", "1"], ["ok", "20"]]) == "欺诈   1\nok    20"
    assert format_table([["a\n", "1"], ["b", "2"]]) == "a\\n  1\nb    2"


def test_formatting_module_imports_no_third_party_library():
    script = "import sys, glasstree.formatting; print(*{'numpy', 'polars', 'wcwidth'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
