"""The out-of-range detector of a model trained with no labels: which values of each column raise no alarm.

Any other value raises one, whatever else the row holds: a number outside the allowed intervals, a missing value where
there was none, or an unseen category. `out_of_range_units` converts the detector to weights.

A numeric column takes one input for each edge of its intervals. In a table too wide for that, it takes one input, a
*shared ramp*, and two units detect when the sum of all shared ramps is too high or too low.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nkd.model import CategoryMap
from nkd.model.encoder import MAX_CATEGORIES, MAX_CATEGORY_LENGTH, UNKNOWN_CATEGORY
from nkd.table import Columns, Text, count_rows
from nkd.training.allowed_numbers import AllowedNumbers

MAX_TRAINING_INPUTS = 90  # of a student's 121; a wider table has some columns unchecked
FREED_INPUTS = 9  # that fit in the parameters of the two units which only shared ramps need
RARE_FRACTION = 1e-4  # the rarest categories, up to this fraction of the rows in all columns together, count as unseen
MAX_NEW_CATEGORY_RATE = 0.005  # a categorical column with a higher rate of new categories is not checked

# A number's deviation is its distance from the centre of its interval, divided by the radius.
MAX_TRAINING_DEVIATION = 0.4  # summed over the columns, of any row within the training ranges
MAX_ALLOWED_DEVIATION = 0.41  # summed over the shared ramps, of a row that an update allows
MIN_COLUMN_COUNT = 4  # fewer columns get the radius of this many, so that a number just out of range raises no alarm


class OutOfRangeDetector(NamedTuple):
    """The allowed values of each checked column."""

    allowed_numbers: dict[str, AllowedNumbers]
    allowed_categories: dict[str, CategoryMap]
    shared_columns: tuple[str, ...]  # the numeric columns that have a shared ramp; each has one finite interval

    @classmethod
    def from_columns(cls, normal: Columns) -> "OutOfRangeDetector":
        """Fit to as many `normal` columns as MAX_TRAINING_INPUTS allows: numeric first, then by category count."""
        categorical_columns = {name: column for name, column in normal.items() if isinstance(column, Text)}
        names = [name for name in normal if name not in categorical_columns][:MAX_TRAINING_INPUTS]
        radius_in_ranges = max(len(names), MIN_COLUMN_COUNT) / (2 * MAX_TRAINING_DEVIATION)
        detector = cls({}, {}, ())
        for name in names:
            allowed = AllowedNumbers.from_column(normal[name], radius_in_ranges)
            is_shared = len(allowed.intervals) == 1 and len(allowed.get_edges()) == 2
            candidate = OutOfRangeDetector(
                detector.allowed_numbers | {name: allowed}, {}, detector.shared_columns + (name,) * is_shared
            )
            if allowed.get_edges() and candidate.count_inputs() <= MAX_TRAINING_INPUTS:
                detector = candidate
        category_maps = [
            _find_frequent_categories(name, column, RARE_FRACTION / len(categorical_columns))
            for name, column in categorical_columns.items()
        ]
        for category_map in sorted(filter(None, category_maps), key=lambda category_map: len(category_map.values)):
            if detector.count_inputs() + len(category_map.values) <= MAX_TRAINING_INPUTS:
                detector.allowed_categories[category_map.name] = category_map
        return detector.unshare_ramps()

    def count_ramps(self) -> int:
        """Return the number of inputs that the numeric columns take."""
        return sum(
            1 if name in self.shared_columns else len(self.allowed_numbers[name].get_edges())
            for name in self.allowed_numbers
        )

    def count_inputs(self) -> int:
        """Return the number of ramps and categories that the detector reads."""
        return self.count_ramps() + sum(len(category_map.values) for category_map in self.allowed_categories.values())

    def count_reserved_inputs(self) -> int:
        """Return how many of a new student's 121 inputs the detector's ramps make unavailable to training."""
        return max(len(self.allowed_numbers), self.count_ramps() - (0 if self.shared_columns else FREED_INPUTS))

    def unshare_ramps(self) -> "OutOfRangeDetector":
        """Return a copy with no shared ramp, in which no two deviations can cancel, if it fits MAX_TRAINING_INPUTS."""
        unshared = self._replace(shared_columns=())
        return unshared if unshared.count_inputs() <= MAX_TRAINING_INPUTS else self

    def allow_rows(self, normal: Columns, medians: Mapping[str, float], max_inputs: int) -> "OutOfRangeDetector":
        """Return a detector that also allows the values of the `normal` rows, in the same columns.

        Rows are added in order. A row that would need more than `max_inputs` inputs is skipped, so it still raises an
        alarm. `medians` are those of the numeric columns in training.
        """
        detector, max_inputs = self, max(max_inputs, self.count_inputs())
        values = {name: normal[name].tolist() for name in self.allowed_numbers}
        for name in self.allowed_categories:
            values[name] = normal[name].map_values(normal[name].values, "", object).tolist()
        for index in range(count_rows(normal)):
            candidate = detector._allow_row({name: column[index] for name, column in values.items()}, medians)
            if candidate != detector and candidate._is_encodable() and candidate.count_inputs() <= max_inputs:
                detector = candidate
        return detector

    def _allow_row(self, row: Mapping[str, Any], medians: Mapping[str, float]) -> "OutOfRangeDetector":
        """Add one row's values. A shared ramp cannot hold a second interval, so the outliers' columns get edges."""
        deviations = {name: _compute_deviation(self.allowed_numbers[name], row[name]) for name in self.shared_columns}
        while sum(deviations.values()) > MAX_ALLOWED_DEVIATION:
            del deviations[max(deviations, key=deviations.__getitem__)]
        numbers = {name: allowed.add_value(row[name], medians[name]) for name, allowed in self.allowed_numbers.items()}
        categories = {
            name: category_map if category_map.encode_value(row[name]) else category_map.with_values([row[name]])
            for name, category_map in self.allowed_categories.items()
        }
        return OutOfRangeDetector(numbers, categories, tuple(deviations))

    def _is_encodable(self) -> bool:
        """Return whether every numeric column has an edge, and an encoder can hold every column's categories."""
        return all(allowed.get_edges() for allowed in self.allowed_numbers.values()) and all(
            len(values) <= MAX_CATEGORIES
            and len(values[-1]) <= MAX_CATEGORY_LENGTH
            and UNKNOWN_CATEGORY not in values[-1]
            for values in (category_map.values for category_map in self.allowed_categories.values())
        )


def _compute_deviation(allowed: AllowedNumbers, value: float) -> float:
    """Return the deviation of `value` from the only interval of `allowed`, or 0 if it is missing."""
    low, _, _, high = allowed.intervals[0]
    return 0.0 if math.isnan(value) else abs(2 * value - low - high) / (high - low)


def _find_frequent_categories(name: str, column: Text, rare_fraction: float) -> CategoryMap | None:
    """Return all but the rarest categories, or None if new categories are frequent in `column`.

    The fraction of rows whose category occurs once is the Good-Turing estimate of the rate of new categories.
    """
    category_map = CategoryMap.from_most_frequent(name, column, include_missing=True)
    unmapped_count, *counts = np.bincount(
        category_map.encode_column(column), minlength=1 + len(category_map.values)
    ).tolist()
    if counts.count(1) + unmapped_count > max(1, MAX_NEW_CATEGORY_RATE * len(column)):
        return None
    tail_counts = np.cumsum(counts[::-1])[::-1]
    frequent_count = np.count_nonzero(tail_counts > rare_fraction * len(column))
    return CategoryMap(name, category_map.values[:frequent_count], category_map.match_case) if frequent_count else None
