"""Definitions whose source is copied into exported modules.

They must run on Python 3.11 and may use only the names that an exported module defines. They mirror
``glasstree.table.encoding`` and ``glasstree.kernels.prediction``; tests compare the results.
"""

import re
from bisect import bisect_left
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from math import floor, isfinite, isnan, nan
from types import SimpleNamespace
from typing import Any

from glasstree.table.category_matching import LevelMatcher, format_level_text
from glasstree.table.column_format import NUMERIC_MISSING_TOKENS
from glasstree.table.encoding import MAX_COMPACT_DATE, MAX_SECONDS, MIN_COMPACT_DATE


def is_missing(value: object) -> bool:
    """Return whether ``value`` is None, NaN, NaT, pandas' NA or the empty string."""
    if isinstance(value, str):
        return not value
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


class NumberReader:
    """Reads a numeric input as a float, which is NaN if it is missing. A duration becomes seconds.

    ``missing`` has the texts and the numbers that mean a missing value.
    """

    expected = "a number"
    accepts_any_float = True

    def __init__(
        self,
        name: str,
        missing: Container[object] = (),
        has_default_tokens: bool = True,
        decimal_separator: str = ".",
        is_duration: bool = False,
    ) -> None:
        self.name = name
        self.missing = missing
        self.missing_tokens = NUMERIC_MISSING_TOKENS if has_default_tokens else frozenset()
        self.decimal_separator = decimal_separator
        self.is_duration = is_duration

    def read_value(self, record: Mapping[str, Any]) -> float:
        value = record[self.name]
        if type(value) is float and self.accepts_any_float:
            return nan if value in self.missing else value
        if isinstance(value, str):
            value = value.strip()
            if value in self.missing or value.lower() in self.missing_tokens:
                return nan
        if is_missing(value):
            return nan
        try:
            number = self.convert_value(value)
        except (TypeError, ValueError, OverflowError):
            message = f"{self.name!r} needs {self.expected}, or None for a missing value, not {value!r}."
            raise ValueError(message) from None
        return nan if number in self.missing else number

    def convert_value(self, value: Any) -> float:
        if isinstance(value, str):
            return self.parse_number(value)
        if type(value).__name__ in ("float32", "float16"):  # It stands for its shortest decimal.
            return float(str(value))
        if type(value).__name__ == "timedelta64":
            value = value.astype("timedelta64[us]").item()
        if isinstance(value, time):
            value = datetime.combine(date.min, value, None) - datetime.min
        return value.total_seconds() if isinstance(value, timedelta) else float(value)

    def parse_number(self, text: str) -> float:
        if self.is_duration and (match := re.fullmatch(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", text)):
            return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3] or 0)
        if self.decimal_separator == ",":
            has_thousands = re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?", text)
            text = (text.replace(".", "") if has_thousands else text).replace(",", ".")
        if "_" in text:  # float() would parse "1_2" as 12.
            raise ValueError(text)
        return float(text)


class TimeReader(NumberReader):
    """Reads a date, a datetime, its text or a number of seconds, as seconds since 1970.

    ``zone_policy`` is "required", "forbidden" or "optional". A time without a zone is treated as UTC.
    """

    accepts_any_float = False

    def __init__(
        self,
        name: str,
        zone_policy: str,
        date_order: str | None = None,
        century_start: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        self.zone_policy = zone_policy
        self.date_order = date_order
        self.century_start = century_start
        self.expected = "a time such as 2024-01-31T09:30" + ("+08:00" if zone_policy == "required" else "")

    def convert_value(self, value: Any) -> float:
        if type(value).__name__ == "datetime64":
            value = value.astype("datetime64[us]").item()
        elif type(value).__name__ == "Period":
            value = value.start_time
        elif isinstance(value, str):
            value = self.parse_time(value)
        if not isinstance(value, date):
            seconds = float(value)
            is_plausible = abs(seconds) < MAX_SECONDS and not MIN_COMPACT_DATE <= seconds <= MAX_COMPACT_DATE
            if type(value).__name__ in ("bool", "bool_") or not (is_plausible or seconds in self.missing):
                raise ValueError(value)
            return seconds
        timestamp = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
        if self.zone_policy == ("forbidden" if timestamp.tzinfo else "required"):
            raise ValueError(value)
        epoch = datetime(1970, 1, 1, tzinfo=UTC)
        return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - epoch).total_seconds()

    def parse_time(self, text: str) -> datetime:
        """Parse ISO 8601, in which the date may instead be three numbers in the training data's order."""
        match = re.fullmatch(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})([T ].+)?", text)
        if match and (order := "ymd" if len(match[1]) == 4 else self.date_order):
            parts = dict(zip(order, match.group(1, 3, 4), strict=True))
            year = int(parts["y"])
            if len(parts["y"]) == 2 and self.century_start is not None:
                year = self.century_start + (year - self.century_start) % 100
            elif len(parts["y"]) != 4:
                raise ValueError(text)
            text = date(year, int(parts["m"]), int(parts["d"])).isoformat() + (match[5] or "")
        return datetime.fromisoformat(text)


def compute_hour_of_day(seconds: float) -> float:
    """Return the hour from 0 to 23, or NaN if ``seconds`` is not finite."""
    return floor(seconds / 3600) % 24 if isfinite(seconds) else nan


class LevelReader:
    """Reads a categorical input as one of ``levels``, or None if it is missing or unseen.

    ``code_by_spelling`` has the other texts that were seen in training. ``rejects_numbers`` makes a number or
    boolean an error, unless it is one of the ``missing_codes`` or ``missing_tokens``.
    """

    def __init__(
        self,
        name: str,
        levels: Sequence[Any],
        code_by_spelling: Mapping[str, int] | None = None,
        rejects_numbers: bool = False,
        match_case: bool = False,
        missing_tokens: Sequence[str] | None = None,
        missing_codes: Sequence[str] = (),
    ) -> None:
        self.name = name
        self.levels = levels
        self.rejects_numbers = rejects_numbers
        self.missing_texts = {*(missing_tokens or ()), *missing_codes}
        self.code_by_value: dict[object, int] = {level: code for code, level in enumerate(levels)}
        self.code_by_value.update((code_by_spelling or {}).items())
        self.code_by_parsed_level = {
            self.parse_scalar(level): code for code, level in enumerate(levels) if isinstance(level, str)
        }
        column_format: Any = SimpleNamespace(
            match_case=match_case, missing_tokens=missing_tokens, missing_codes=missing_codes
        )
        self.matcher = LevelMatcher(levels, column_format)

    def read_value(self, record: Mapping[str, Any]) -> object:
        value = record[self.name]
        if is_missing(value):
            return None
        code = self.code_by_value.get(value)
        if code is None:
            code = self.match_variant(value)
        return None if code is None else self.levels[code]

    def match_variant(self, value: Any) -> int | None:
        if type(value).__module__ == "numpy":
            value = float(str(value)) if type(value).__name__ in ("float32", "float16") else value.item()
        if isinstance(value, bytes):
            value = value.decode(errors="backslashreplace")
        elif not isinstance(value, int | float):
            value = str(value)
        text = format_level_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        if text in self.missing_texts:
            return None
        if isinstance(value, str):
            code = self.code_by_value.get(self.parse_scalar(value))
        elif self.rejects_numbers:
            raise ValueError(f"{self.name!r} needs a category such as {self.levels[0]!r}, not {value!r}.")
        else:
            code = self.code_by_value.get(value, self.code_by_parsed_level.get(value))
        if code is None:
            code = self.code_by_value.get(text)
        return self.matcher.match_text(text) if code is None else code

    @staticmethod
    def parse_scalar(text: str) -> object:
        """Parse ``text`` as a decimal number or a boolean, or return it unchanged if it is neither."""
        if re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?", text):
            return float(text) if "." in text else int(text)
        return {"true": True, "false": False}.get(text.lower(), text)


def route_value(
    value: Any, thresholds: tuple[float, ...] | None, children: Any, soft_width: float
) -> list[tuple[int, float]] | None:
    """Return the (child, fraction) pairs that one condition gives, or None if it cannot route ``value``.

    For a numeric condition, ``children`` is a tuple with one child per interval. For a categorical one,
    ``thresholds`` is None and ``children`` maps levels to children.
    """
    if thresholds is None:
        return [(children[value], 1.0)] if value in children else None
    if isnan(value):
        return None
    if soft_width and abs(value - thresholds[0]) < soft_width:
        upper_fraction = 0.5 + 0.5 * (value - thresholds[0]) / soft_width
        return [(children[0], 1 - upper_fraction), (children[1], upper_fraction)]
    return [(children[bisect_left(thresholds, value)], 1.0)]


def average_leaf_values(
    features: Mapping[int, object], splits: Mapping[int, Any], leaves: Mapping[int, tuple[float, ...]]
) -> list[float]:
    """Return the mean of the values of the leaves that a row reaches, weighted by its fraction in each."""
    reached_leaves = []
    pending = [(0, 1.0)]
    while pending:
        node, node_fraction = pending.pop()
        if node in leaves:
            reached_leaves.append((node, node_fraction))
            continue
        conditions, routes = splits[node]  # These routes apply if no condition can route the row.
        for feature, thresholds, children, soft_width in conditions:
            if condition_routes := route_value(features[feature], thresholds, children, soft_width):
                routes = condition_routes
                break
        pending += [(child, node_fraction * fraction) for child, fraction in routes if fraction]
    first_leaf, _ = reached_leaves[0]
    totals = [0.0] * len(leaves[first_leaf])
    for leaf, fraction in sorted(reached_leaves):  # The model's order of summation, for identical rounding.
        totals = [total + fraction * value for total, value in zip(totals, leaves[leaf], strict=True)]
    return totals
