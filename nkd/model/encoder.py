"""Encode raw columns as network inputs: piecewise-linear encoding for numbers, and one-hot encoding for categories.

A ramp is one basis function of the piecewise-linear encoding: 0 below an interval, 1 above it and linear within it.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, pairwise
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.features import HOST_FEATURE_NAMES
from nkd.model.quantiles import compute_distinct_quantiles
from nkd.schema import find_missing_columns, normalise_name, select_columns
from nkd.table import Columns, Text, count_rows, to_categorical, to_float32, to_numeric
from nkd.table.adapters import to_table_view
from nkd.table.values import format_category, format_float_categories, parse_number, to_ascii_lowercase

BLOCK_ROWS = 63 * 64  # sized to stay in cache; at 64 · 64, all columns would map to the same few cache sets
MAX_CATEGORIES = 100  # per column; less frequent values are encoded as unknown
MAX_CATEGORY_LENGTH = 200  # in characters; a longer value is treated as free text
UNKNOWN_CATEGORY = "\0"  # no category contains this character
MAX_MAGNITUDE = 1e30  # bounds a ramp's endpoints and the inverse of its width, so that float32 can scale it
MISSING_VALUE_FILL = -1.0  # differs from the input of every present value, which is in [0, 1]
_ZERO, _ONE = np.zeros((), np.float32), np.ones((), np.float32)  # Python floats would be converted on every call

RampInterval: TypeAlias = tuple[float, float]  # a ramp's lower and upper endpoints


class Ramps(NamedTuple):
    """A piecewise-linear encoding. Input i is clip((x[column[i]] - low[i]) · scale[i], 0, 1), computed in float32.

    Attributes
    ----------
    column : array of shape (ramp_count,)
        The index of the numeric column that each ramp reads.
    low, scale : arrays of shape (ramp_count,)
        Each ramp's lower endpoint, and the inverse of its width.
    fill : array of shape (ramp_count,)
        Each ramp's output for a missing value.
    """

    column: Array
    low: Array
    scale: Array
    fill: Array

    @classmethod
    def from_intervals(
        cls, intervals: Sequence[tuple[int, float, float]], training_columns: Sequence[Array]
    ) -> "Ramps":
        """Create a ramp for each (column index, low, high) in `intervals`.

        A missing value is imputed with its column's median in `training_columns`. If that column has missing values
        too, its first ramp outputs MISSING_VALUE_FILL instead, so that the student can learn from missingness.
        """
        column, low, high = np.array(sorted(intervals), np.float64).reshape(-1, 3).T
        scale = 1 / np.maximum(high - low, 1 / MAX_MAGNITUDE)
        fill = np.zeros(len(column))
        for index, values in enumerate(training_columns):
            ramp_indices = np.flatnonzero(column == index)
            fill[ramp_indices] = np.clip(
                (np.median(get_finite_values(values)) - low[ramp_indices]) * scale[ramp_indices], 0, 1
            )
            if np.isnan(values).any():
                fill[ramp_indices[:1]] = MISSING_VALUE_FILL
        return cls(column.astype(np.intp), *(values.astype(np.float32) for values in (low, scale, fill)))

    def concatenate_ramps(self, other: "Ramps") -> "Ramps":
        """Return these ramps followed by those of `other`."""
        return Ramps(*(np.append(first, second).astype(first.dtype) for first, second in zip(self, other, strict=True)))

    def __call__(self, values: Array, has_missing: bool) -> Array:
        """Encode float32 `values` of shape (column_count,) or (column_count, row_count).

        The result has shape (ramp_count,) or (row_count, ramp_count). `has_missing` must be true if any value is NaN.
        """
        column, low, scale, fill = self
        inputs: Array = values.take(column, 0).T
        inputs -= low
        inputs *= scale
        inputs.clip(_ZERO, _ONE, inputs)
        if has_missing:
            np.copyto(inputs, fill, where=np.isnan(inputs))
        return inputs


class CategoryMap:
    """The integer codes of one categorical column. Code 0 is an unknown category, which has no input.

    Parameters
    ----------
    name : str
        The column's name.
    values : sequence of str
        The known categories. `values[i]` has code i + 1.
    match_case : bool
        Whether values that differ only in ASCII case are different categories.
    """

    def __init__(self, name: str, values: Sequence[str], match_case: bool = False) -> None:
        self.name = name
        self.values = tuple(values)
        self.match_case = match_case
        self.codes_by_key = {self.normalise_value(value): code for code, value in enumerate(values, 1)}
        self.codes_by_string = {value: code for code, value in enumerate(values, 1)}

    @classmethod
    def from_most_frequent(
        cls, name: str, column: Text, max_categories: int = MAX_CATEGORIES, include_missing: bool = False
    ) -> "CategoryMap":
        """Map the `max_categories` most frequent categories of `column`, each under its most frequent string.

        With `include_missing`, a missing value is the category "", and so differs from an unknown category.
        """
        values = [*format_float_categories(column.values), ""]
        counts = [*column.count_values().tolist(), int(np.count_nonzero(column.codes < 0))]
        string_counts: Counter[str] = Counter()
        for value, count in zip(values, counts, strict=True):
            string = format_category(value)
            is_valid = len(string) <= MAX_CATEGORY_LENGTH and UNKNOWN_CATEGORY not in string
            if count and (string or include_missing) and is_valid:
                string_counts[string] += count
        match_case = _is_case_sensitive(name, list(string_counts))
        key_counts: Counter[str] = Counter()
        canonical_strings: dict[str, str] = {}
        for string, count in string_counts.most_common():
            key = string if match_case else to_ascii_lowercase(string)
            key_counts[key] += count
            canonical_strings.setdefault(key, string)
        keys = sorted(key_counts, key=lambda key: (-key_counts[key], key))[:max_categories]
        return cls(name, [canonical_strings[key] for key in keys], match_case)

    def with_values(self, new_values: Iterable[str]) -> "CategoryMap":
        """Return a map that also has `new_values`. Existing categories keep their codes."""
        canonical_strings: dict[str, str] = {}
        for value in (*self.values, *new_values):
            canonical_strings.setdefault(self.normalise_value(value), value)
        return CategoryMap(self.name, list(canonical_strings.values()), self.match_case)

    def normalise_value(self, value: object) -> str:
        """Return the lookup key of `value`, which all representations of one category share."""
        return format_category(value) if self.match_case else to_ascii_lowercase(format_category(value))

    def encode_value(self, value: Any) -> int:
        """Return the code of `value`. A value that was parsed as a number matches a category that parses to it."""
        if type(value) is str:
            return self.codes_by_string.get(value) or self.codes_by_key.get(self.normalise_value(value), 0)
        code = self.codes_by_key.get(self.normalise_value(value), 0)
        return self.codes_by_number.get(value, 0) if not code and isinstance(value, Real | np.bool_) else code

    @cached_property
    def codes_by_number(self) -> dict[Any, int]:
        """The code of the most frequent category that parses to each number, such as `06` for 6 and `true` for 1."""
        codes: dict[Any, int] = {}
        for code, value in enumerate(self.values, 1):
            with suppress(ValueError):
                codes.setdefault(parse_number(value), code)
        return {number: code for number, code in codes.items() if math.isfinite(number)}

    def encode_column(self, column: Any) -> Array:
        """Return the int16 code of each value in `column`."""
        categorical = to_categorical(column)
        return categorical.map_values(map(self.encode_value, categorical.values), self.encode_value(""), np.int16)

    def canonicalise_column(self, column: Any) -> Text:
        """Return `column` with each known category as this map's string for it, and other values as plain strings."""
        categorical = to_categorical(column)
        codes = map(self.encode_value, categorical.values)
        strings = map(format_category, format_float_categories(categorical.values))
        values = [self.values[code - 1] if code else string for code, string in zip(codes, strings, strict=True)]
        return Text(
            categorical.codes, [value if len(value) <= MAX_CATEGORY_LENGTH else UNKNOWN_CATEGORY for value in values]
        )


class Encoder:
    """Convert a table's columns to network inputs: first the ramps, then each categorical column's one-hot vector.

    Parameters
    ----------
    numeric_columns : sequence of str
        The names of the columns that `ramps.column` indexes.
    ramps : Ramps
    category_maps : sequence of CategoryMap
        One for each categorical column.

    Attributes
    ----------
    columns : tuple of str
        `numeric_columns` followed by `categorical_columns`.
    host_columns, flow_columns : tuple of str
        Those of `columns` that are host features, and the others. A missing host feature is 0, which means no history.
    category_slices : list of slice
        The inputs of each categorical column.
    input_count : int

    Examples
    --------
    >>> from nkd.table import to_columns
    >>> encoder = Encoder.min_max(to_columns({"size": [10, 50], "proto": ["tcp", "udp"]}))
    >>> encoder.encode({"size": [30, 90], "proto": ["udp", "icmp"]}).tolist()
    [[0.5, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """

    def __init__(self, numeric_columns: Sequence[str], ramps: Ramps, category_maps: Sequence[CategoryMap]) -> None:
        self.numeric_columns = tuple(numeric_columns)
        self.ramps = ramps
        self.host_columns = tuple(name for name in numeric_columns if name in HOST_FEATURE_NAMES)
        if self.host_columns:
            is_host_ramp = np.isin(self.numeric_columns, self.host_columns)[ramps.column]
            inputs_at_zero = ramps(np.zeros(len(numeric_columns), np.float32), has_missing=False)
            self.ramps = ramps._replace(fill=np.where(is_host_ramp, inputs_at_zero, ramps.fill))
        self.category_maps = tuple(category_maps)
        self.categorical_columns = tuple(category_map.name for category_map in category_maps)
        self.columns = self.numeric_columns + self.categorical_columns
        self.flow_columns = tuple(name for name in self.columns if name not in self.host_columns)
        offsets = np.cumsum([len(ramps.column), *(len(category_map.values) for category_map in category_maps)]).tolist()
        self.category_slices = [slice(start, stop) for start, stop in pairwise(offsets)]
        self.input_count: int = offsets[-1]

    @classmethod
    def from_inputs(cls, columns: Columns, inputs: Mapping[str, Sequence[Any]]) -> "Encoder":
        """Create an encoder with the given inputs.

        Parameters
        ----------
        columns : Columns
            The training rows.
        inputs : mapping
            By column name, the `RampInterval`s of a numeric column or the categories of a categorical one.

        Raises
        ------
        InputError
            If no column has an input.
        """
        numeric_columns: list[str] = []
        intervals: list[tuple[int, float, float]] = []
        category_maps = []
        for name, selected in inputs.items():
            if not selected:
                continue
            if isinstance(columns[name], Text):
                full_map = CategoryMap.from_most_frequent(name, columns[name], include_missing="" in selected)
                keys = {full_map.normalise_value(value) for value in selected}
                values = [value for value in full_map.values if full_map.normalise_value(value) in keys]
                if values:
                    category_maps.append(CategoryMap(name, values, full_map.match_case))
            else:
                intervals += [(len(numeric_columns), low, high) for low, high in selected]
                numeric_columns.append(name)
        if not (numeric_columns or category_maps):
            raise InputError("no column distinguishes the training rows; check the labels and the selected columns")
        return cls(
            numeric_columns, Ramps.from_intervals(intervals, [columns[name] for name in numeric_columns]), category_maps
        )

    @classmethod
    def min_max(cls, columns: Columns) -> "Encoder":
        """Fit the paper's encoder to the training `columns`: min-max scaling of numbers, and one-hot categories."""
        inputs: dict[str, Sequence[Any]] = {}
        for name, column in columns.items():
            if isinstance(column, Text):
                inputs[name] = CategoryMap.from_most_frequent(name, column).values
                continue
            values = get_finite_values(column)
            is_partly_missing = 0 < np.isnan(column).mean() < 1
            if values.min() < values.max() or is_partly_missing:
                inputs[name] = [(float(values.min()), float(values.max()))]
        return cls.from_inputs(columns, inputs)

    @classmethod
    def from_quantiles(
        cls, columns: Columns, ramps_per_column: int = 4, max_categories: int = MAX_CATEGORIES
    ) -> "Encoder":
        """Fit an encoder to `columns` with up to `ramps_per_column` ramps, between consecutive quantiles."""
        inputs: dict[str, Sequence[Any]] = {}
        for name, column in columns.items():
            if isinstance(column, Text):
                inputs[name] = CategoryMap.from_most_frequent(name, column, max_categories).values
            else:
                knots = compute_distinct_quantiles(get_finite_values(column), ramps_per_column + 1)
                inputs[name] = list(pairwise(knots.tolist()))
        return cls.from_inputs(columns, inputs)

    @cached_property
    def input_column_indices(self) -> Array:
        """For each input, the index in `columns` of the column that it encodes."""
        one_hot_indices = [
            np.full(len(category_map.values), index)
            for index, category_map in enumerate(self.category_maps, len(self.numeric_columns))
        ]
        return np.concatenate([self.ramps.column, *one_hot_indices])

    def select_inputs(self, mask: Array) -> "Encoder":
        """Return an encoder with only the inputs at which the boolean `mask`, of shape (input_count,), is true."""
        ramps = Ramps(*(field[mask[: len(field)]] for field in self.ramps))
        category_maps = [
            CategoryMap(category_map.name, list(compress(category_map.values, mask[inputs])), category_map.match_case)
            for category_map, inputs in zip(self.category_maps, self.category_slices, strict=True)
        ]
        return Encoder(self.numeric_columns, ramps, category_maps)

    def select_columns(self, table: Any) -> dict[str, Any]:
        """Return the encoder's columns of any `table` unconverted, with zeros for each host feature that it lacks."""
        if not self.host_columns:
            return select_columns(table, self.columns)
        view = to_table_view(table)
        absent_names = find_missing_columns(view.names, self.host_columns)
        columns = select_columns(view, [name for name in self.columns if name not in absent_names])
        zeros = np.zeros(count_rows(columns), np.float32)
        return {name: columns.get(name, zeros) for name in self.columns}

    def read_columns(self, table: Any) -> Columns:
        """Return the encoder's columns of `table`: numeric ones in float32, and categorical ones canonicalised."""
        columns = self.select_columns(table)
        numeric = {name: to_float32(to_numeric(columns[name], name)) for name in self.numeric_columns}
        return numeric | {
            category_map.name: category_map.canonicalise_column(columns[category_map.name])
            for category_map in self.category_maps
        }

    def iterate_blocks(self, table: Any) -> Iterator[tuple[Array, list[Array]]]:
        """Yield each block of `table` as float32 values of shape (numeric_count, block_rows), and category codes.

        The blocks share one buffer. Call under `np.errstate(over="ignore")`: 1e39 overflows and saturates its ramps.
        """
        columns = self.select_columns(table)
        numeric = [to_numeric(columns[name], name) for name in self.numeric_columns]
        codes = [category_map.encode_column(columns[category_map.name]) for category_map in self.category_maps]
        row_count = count_rows(columns)
        buffer = np.empty((len(numeric), min(row_count, BLOCK_ROWS)), np.float32)
        for start in range(0, max(row_count, 1), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            block_values = buffer[:, : row_count - start]
            for index, values in enumerate(numeric):
                block_values[index] = values[block]
            yield block_values, [values[block] for values in codes]

    def encode(self, table: Any) -> Array:
        """Return the dense float32 inputs for `table`, of shape (row_count, input_count), as training needs them.

        Raises
        ------
        InputError
            If a column is absent, or a numeric column has a value that is not a number.
        """
        columns = self.select_columns(table)
        inputs = np.zeros((count_rows(columns), self.input_count), np.float32)
        start = 0
        with np.errstate(over="ignore"):
            for numeric_values, codes in self.iterate_blocks(columns):
                block = inputs[start : start + numeric_values.shape[1]]
                block[:, : len(self.ramps.column)] = self.ramps(numeric_values, has_missing=True)
                for input_slice, column_codes in zip(self.category_slices, codes, strict=True):
                    known_rows = np.flatnonzero(column_codes)
                    block[:, input_slice][known_rows, column_codes[known_rows] - 1] = 1
                start += len(block)
        return inputs


def get_finite_values(column: Array) -> Array:
    """Return the finite values of `column` in float32, clipped to ±MAX_MAGNITUDE, or a single 0 if it has none."""
    values = to_float32(np.asarray(column))
    values = values[np.isfinite(values)].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return values if values.size else np.zeros(1, np.float32)


def _is_case_sensitive(name: str, strings: Sequence[str]) -> bool:
    """Return whether the column `name` is Zeek's history, or has mixed-case `strings` that differ only in case.

    `TCP` equals `tcp`, but in such a column `ShADad` differs from `ShAdDa`.
    """
    mixed_case = [to_ascii_lowercase(string) for string in strings if re.search("[a-z][A-Z]", string)]
    return normalise_name(name) == "history" or len(set(mixed_case)) < len(mixed_case)
