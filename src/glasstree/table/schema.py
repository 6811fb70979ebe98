"""The schema of a model: the input columns that it reads and the features that its tree splits on."""

import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

import numpy as np

from glasstree.array_types import BoolArray
from glasstree.table.category_matching import LevelMatcher, format_level_text, parse_decimal
from glasstree.table.column_format import ColumnFormat, Unit

Level = str | bool | int | float
"""One value of a categorical column."""

ColumnKind = Literal["number", "category", "time"]
"""Model files store these strings, so they must not change."""

_DECIMAL_PATTERN = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?")
_BOOLEAN_BY_TEXT = {"true": True, "false": False}


@dataclass(frozen=True)
class Column:
    """One input column, with the contract by which every interface interprets its values.

    Parameters
    ----------
    name : str
        The column's name in a data frame, a record or a file.
    kind : {"number", "category", "time"}
        A category is encoded as its index in ``levels``, called its code. A time is encoded as seconds
        since 1970: in UTC if it has a time zone, and otherwise as written.
    levels : tuple of str, bool, int or float
        The values of a categorical column. Empty for the other kinds.
    is_ordered : bool
        Whether ``levels`` ascend, so that CART and C4.5 split only between neighbours.
    format : ColumnFormat
        The missing-value codes, category spellings and text conventions of the training data.
    time_zone : str or None
        The zone in which a time column is displayed, or None if its times have no zone. A time that
        differs from the column in having a zone is an error, unless this is ``ANY_TIME_ZONE``.
    is_float32 : bool
        The column was float32 in training, so values are compared at that precision.
    is_named : bool
        The name has the form that an array's columns get, such as ``x0``, but came from a data frame.
    """

    name: str
    kind: ColumnKind = "number"
    levels: tuple[Level, ...] = ()
    is_ordered: bool = False
    format: ColumnFormat = ColumnFormat()  # noqa: RUF009 (immutable)
    time_zone: str | None = None
    is_float32: bool = False
    is_named: bool = False

    @property
    def unit(self) -> Unit | None:
        return self.format.unit

    @property
    def is_categorical(self) -> bool:
        return self.kind == "category"

    @property
    def is_nominal(self) -> bool:
        """Whether the column is categorical and its levels have no order."""
        return self.is_categorical and not self.is_ordered

    def get_level_code(self, value: Hashable) -> int | None:
        """Return the index of ``value`` in ``levels``, or None if it is an unseen category.

        Strings match strings exactly. A number or boolean also matches its string form, in both
        directions, because a file or a JSON body cannot always say which of the two it holds.
        """
        code = self._code_by_level.get(value)
        if code is not None:
            return code
        if isinstance(value, str):
            return self._code_by_level.get(parse_scalar(value))
        return self._code_by_parsed_level.get(value)

    def replace_levels(self, levels: tuple[Level, ...]) -> Column:
        """Return this column with other ``levels``, and only the spellings that lead to one of them."""
        column = replace(self, levels=levels)
        if not self.format.level_by_spelling:
            return column
        level_by_spelling = {
            text: level
            for text, level in self.format.level_by_spelling.items()
            if level is not None and column.get_level_code(level) is not None
        }
        return replace(column, format=replace(self.format, level_by_spelling=level_by_spelling))

    def match_level(self, value: Level) -> int | None:
        """Like ``get_level_code``, but also match a spelling seen in training, or a variant of a level."""
        code = self.get_level_code(value)
        if code is not None:
            return code
        text = format_level_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        level = self.format.level_by_spelling.get(text)
        return self._level_matcher.match_text(text) if level is None else self.get_level_code(level)

    @cached_property
    def code_by_spelling(self) -> dict[Hashable, int | None]:
        """The code of each level, and of each other spelling seen in training."""
        spellings = self.format.level_by_spelling.items()
        codes: dict[Hashable, int | None] = {
            text: self.get_level_code(level) for text, level in spellings if level is not None
        }
        return codes | self._code_by_level

    @cached_property
    def has_only_text_levels(self) -> bool:
        """Whether the column has levels, and no number or boolean could match any of them."""
        return bool(self.levels) and all(
            isinstance(text, str) and parse_decimal(text) is None and isinstance(parse_scalar(text), str)
            for text in self.code_by_spelling
        )

    @cached_property
    def missing_texts(self) -> frozenset[str]:
        """The missing-value codes that an option or the training file declared."""
        return frozenset((*(self.format.missing_tokens or ()), *self.format.missing_codes))

    @cached_property
    def missing_numbers(self) -> frozenset[float]:
        """The values of the ``missing_texts`` that are numbers."""
        separator = self.format.decimal_separator or "."
        numbers = (parse_decimal(text.replace(separator, ".")) for text in self.missing_texts)
        return frozenset(float(number) for number in numbers if number is not None)

    def is_missing_code(self, value: Level) -> bool:
        return value in self.missing_texts or (not isinstance(value, bool) and value in self.missing_numbers)

    def is_missing_token(self, value: Level) -> bool:
        """Return whether ``value``, if it is no level, is text that a file would hold for a missing value."""
        return isinstance(value, str) and self._level_matcher.is_missing_token(value)

    def is_missing_number(self, number: float) -> bool:
        """Return whether ``number``, at the column's precision, is one of ``missing_numbers``."""
        if self.is_float32 and self.missing_numbers:
            with np.errstate(over="ignore"):
                return np.float32(number) in map(np.float32, self.missing_numbers)
        return number in self.missing_numbers

    @cached_property
    def missing_seconds(self) -> frozenset[float]:
        """The seconds since 1970 of the ``missing_texts`` that are ISO 8601 times, such as 9999-12-31."""
        seconds = set()
        for text in self.missing_texts:
            with suppress(ValueError):
                timestamp = datetime.fromisoformat(text)
                seconds.add(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp())
        return frozenset(seconds)

    @cached_property
    def _level_matcher(self) -> LevelMatcher:
        return LevelMatcher(self.levels, self.format)

    @cached_property
    def _code_by_level(self) -> dict[Hashable, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _code_by_parsed_level(self) -> dict[Hashable, int]:
        return {
            parse_scalar(level): code for level, code in self._code_by_level.items() if isinstance(level, str)
        }


def parse_scalar(text: str) -> Level:
    """Parse ``text`` as a decimal number or a boolean, or return it unchanged if it is neither.

    Numbers with leading zeros, exponents or surrounding whitespace stay strings. Booleans match in any case.
    """
    if _DECIMAL_PATTERN.fullmatch(text):
        return float(text) if "." in text else int(text)
    return _BOOLEAN_BY_TEXT.get(text.lower(), text)


@dataclass(frozen=True)
class Feature:
    """A value that a tree can split on, derived from one input column.

    Its kind and levels are in ``Schema.feature_columns``.

    Parameters
    ----------
    name : str
        The name that rules and plots show.
    input_index : int
        The index of the input column in ``Schema.inputs``.
    is_hour_of_day : bool
        If true, the feature is ``floor(seconds / 3600) mod 24``. Otherwise it is the input unchanged.
    """

    name: str
    input_index: int
    is_hour_of_day: bool = False


@dataclass(frozen=True)
class Schema:
    """A model's input columns and the features derived from them.

    An input that no feature reads still occupies its column index in an array; a data frame may omit it.
    """

    inputs: tuple[Column, ...]
    features: tuple[Feature, ...]

    @classmethod
    def of(cls, inputs: tuple[Column, ...]) -> Schema:
        """Return the schema in which each of ``inputs`` is a feature, unchanged."""
        return cls(inputs, tuple(Feature(column.name, index) for index, column in enumerate(inputs)))

    @cached_property
    def feature_columns(self) -> tuple[Column, ...]:
        """The name, kind and levels of each feature. An hour of day is a numeric column."""
        return tuple(
            Column(feature.name) if feature.is_hour_of_day else self.inputs[feature.input_index]
            for feature in self.features
        )

    @cached_property
    def required_inputs(self) -> tuple[Column, ...]:
        """The inputs that at least one feature reads, in input order."""
        input_indices = sorted({feature.input_index for feature in self.features})
        return tuple(self.inputs[index] for index in input_indices)

    @cached_property
    def is_all_numeric(self) -> bool:
        """Whether the features are the inputs, all numbers without codes, so a matrix needs no encoding."""
        return self.feature_columns == self.inputs and all(
            column.kind == "number" and not column.missing_texts for column in self.inputs
        )

    @cached_property
    def is_float32_feature(self) -> BoolArray:
        return np.array([column.is_float32 for column in self.feature_columns], bool)

    @cached_property
    def float64_features(self) -> tuple[int, ...]:
        """The indices of the features that are neither categorical nor float32 in training."""
        columns = enumerate(self.feature_columns)
        return tuple(index for index, column in columns if not (column.is_categorical or column.is_float32))

    @cached_property
    def is_categorical_feature(self) -> BoolArray:
        return np.array([column.is_categorical for column in self.feature_columns], bool)

    @cached_property
    def is_positional(self) -> bool:
        """Whether the inputs have the default names ``x0``, ``x1``, ... that an array's columns get."""
        return all(
            column.name == f"x{index}" and not column.is_named for index, column in enumerate(self.inputs)
        )
