"""Train/validation/test splits by systematic sampling, either stratified by label or over time blocks.

Duplicate rows are not grouped, because new traffic also repeats training rows. The held-out sets are therefore
unbiased samples of that traffic, including its most frequent rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd._utils.errors import InputError, validate_number
from nkd.schema import FlowSchema, infer_schema
from nkd.schema.roles import iter_time_columns
from nkd.schema.timestamps import TimestampParser
from nkd.schema.value_patterns import is_epoch_time
from nkd.table import Columns, Text
from nkd.table.columns import find_unique_values

TARGET_FALSE_ALARM_COUNT = 10  # a threshold with this many validation rows above it varies little between seeds
MAX_VALIDATION_FRACTION = 0.3
MAX_HELD_OUT_FRACTION = 0.9
TIME_BLOCK_COUNT = 20  # equal-sized blocks: long enough to contain whole bursts, and enough to divide among the sets


class Split(NamedTuple):
    """Three disjoint, sorted arrays of row indices.

    Attributes
    ----------
    fit : integer array
        The training set of the teacher and the student.
    validation : integer array
        Used for the teacher's early stopping and for the threshold.
    test : integer array
        Used only for reporting.
    """

    fit: Array
    validation: Array
    test: Array


@dataclass(frozen=True)
class Holdout:
    """The fractions of rows that are held out from training.

    Parameters
    ----------
    validation, test : float
        Non-negative fractions of all rows.

    Raises
    ------
    InputError
        If a fraction is negative, or their sum exceeds 0.9.

    Examples
    --------
    >>> split = Holdout(0.25, 0.0).split_stratified(np.repeat([0, 1], 20), np.random.default_rng(0))
    >>> len(split.fit), len(split.validation)
    (30, 10)
    """

    validation: float = 0.15
    test: float = 0.10

    def __post_init__(self) -> None:
        validate_number("validation", self.validation)
        validate_number("test", self.test)
        if self.validation + self.test > MAX_HELD_OUT_FRACTION:
            raise InputError(
                f"`validation` and `test` leave too few rows to train on; their sum is {self.validation + self.test:g} "
                f"and must be at most {MAX_HELD_OUT_FRACTION}"
            )

    def enlarge_for_threshold(self, false_alarm_rate: float | None, normal_count: int) -> "Holdout":
        """Enlarge the validation fraction towards TARGET_FALSE_ALARM_COUNT false alarms among `normal_count` rows.

        It is unchanged if even MAX_VALIDATION_FRACTION would give too few rows to resolve `false_alarm_rate`.
        """
        if false_alarm_rate is None or MAX_VALIDATION_FRACTION * normal_count * false_alarm_rate < 1:
            return self
        target_fraction = min(TARGET_FALSE_ALARM_COUNT / false_alarm_rate / normal_count, MAX_VALIDATION_FRACTION)
        return Holdout(max(self.validation, target_fraction), self.test)

    def split_stratified(self, labels: Labels, rng: np.random.Generator) -> Split:
        """Return a random split in which each set has its fraction of every class in `labels`, shape (row_count,)."""
        return self._split_systematically(shuffle_within_classes(labels, rng), rng)

    def split_by_time(self, time_order: Array, rng: np.random.Generator) -> Split:
        """Return a split of evenly spaced time blocks, given the row indices `time_order`, earliest first.

        Rows of one burst are correlated, so a random split would set the threshold on near-duplicates of training rows.
        """
        blocks = np.array_split(time_order, TIME_BLOCK_COUNT)

        def concatenate_blocks(block_indices: Array) -> Array:
            return np.sort(np.concatenate([time_order[:0], *(blocks[index] for index in block_indices)]))

        return Split(*map(concatenate_blocks, self._split_systematically(np.arange(TIME_BLOCK_COUNT), rng)))

    def _split_systematically(self, indices: Array, rng: np.random.Generator) -> Split:
        is_test = _sample_systematically(len(indices), self.test, rng)
        remaining = indices[~is_test]
        is_validation = _sample_systematically(len(remaining), self.validation / (1 - self.test), rng)
        return Split(np.sort(remaining[~is_validation]), np.sort(remaining[is_validation]), np.sort(indices[is_test]))


def find_time_order(table: Columns, schema: FlowSchema | None = None, time_format: str | None = None) -> Array | None:
    """Return the row indices from earliest to latest, or None if no column has enough distinct times.

    `schema` is inferred by default. If its timestamp does not serve, any other absolute or elapsed time does.
    """
    for name in iter_time_columns(table, schema or infer_schema(table)):
        column, parser = table[name], TimestampParser(time_format)
        is_absolute = isinstance(column, Text) or is_epoch_time(column)
        seconds, *alternatives = parser.parse_column(column, table) if is_absolute else [column]
        if len(find_unique_values(seconds)) < TIME_BLOCK_COUNT:  # for example, dates with no time of day
            continue
        order = np.argsort(seconds, kind="stable")
        if any((np.argsort(alternative, kind="stable") != order).any() for alternative in alternatives):
            raise parser.make_ambiguity_error()
        return order
    return None


def shuffle_within_classes(labels: Labels, rng: np.random.Generator) -> Array:
    """Return the row indices sorted by `labels`, in random order within each class."""
    shuffled = rng.permutation(len(labels))
    result: Array = shuffled[np.argsort(labels[shuffled], kind="stable")]
    return result


def _sample_systematically(count: int, fraction: float, rng: np.random.Generator) -> Array:
    """Return a boolean mask of evenly spaced indices. The random offset gives each one the probability `fraction`."""
    cumulative_counts = np.floor(fraction * np.arange(count + 1) + rng.random())
    return np.diff(cumulative_counts) > 0
