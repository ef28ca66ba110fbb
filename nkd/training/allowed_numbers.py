"""The values of one numeric column that do not raise the out-of-range alarm: a union of intervals."""

import math
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.encoder import MAX_MAGNITUDE, get_finite_values
from nkd.teachers.neighbour_distance import MAX_ATTACK_FRACTION

MAX_FINITE = MAX_MAGNITUDE / 1000  # a value of greater magnitude counts as infinite, as no ramp fits beyond it
MIN_RELATIVE_RADIUS = 0.01  # of the distance from 0, so that float32 resolves values on an edge
# An added interval covers the values whose distance from the median is within these factors of the added value's.
INNER_FACTOR, OUTER_FACTOR = 2.0, 3.0


class Edge(NamedTuple):
    """A ramp from `low` to `high` that enters an interval (`sign` -1) or leaves one (`sign` 1)."""

    low: float
    high: float
    sign: int


class TrapezoidInterval(NamedTuple):
    """A trapezoid: the violation is 0 between the inner bounds, 1 beyond the outer bounds, and linear in between."""

    outer_low: float
    inner_low: float
    inner_high: float
    outer_high: float

    @classmethod
    def from_centre(cls, centre: float, radius: float) -> "TrapezoidInterval":
        """Return the interval whose outer bounds are `centre` ± `radius`."""
        return cls(centre - radius, centre - radius / 2, centre + radius / 2, centre + radius)

    @classmethod
    def from_outlier(cls, value: float, median: float) -> "TrapezoidInterval":
        """Return the interval around `value`, with a width proportional to its distance from the column's `median`."""
        if abs(value) > MAX_FINITE:
            bounds = [math.copysign(bound, value) for bound in (MAX_FINITE / 4, MAX_FINITE / 2, math.inf, math.inf)]
        else:
            factors = 1 / OUTER_FACTOR, 1 / INNER_FACTOR, INNER_FACTOR, OUTER_FACTOR
            bounds = [median + factor * (value - median) for factor in factors]
        return cls(*sorted(bounds))


class AllowedNumbers(NamedTuple):
    """Disjoint `intervals` in ascending order, and whether a missing value is allowed."""

    intervals: tuple[TrapezoidInterval, ...]
    allows_missing: bool

    @classmethod
    def from_column(cls, column: Array, radius_in_ranges: float) -> "AllowedNumbers":
        """Return an interval whose radius is `radius_in_ranges` times the range of `column`, and one per infinity.

        A few values far beyond all others may be attacks. They get their own interval, and do not widen the first.
        """
        is_infinite = np.abs(column) > MAX_FINITE
        values = np.sort(get_finite_values(column[~is_infinite])).astype(np.float64)
        stop = _find_first_isolated(values, radius_in_ranges)
        start = stop - _find_first_isolated(-values[:stop][::-1], radius_in_ranges)
        minimum, maximum = float(values[start]), float(values[stop - 1])
        centre = (minimum + maximum) / 2
        radius = (maximum - minimum) * radius_in_ranges or max(abs(centre), 1.0)  # a constant column has no range
        radius = max(radius, MIN_RELATIVE_RADIUS * abs(centre), 2 / MAX_MAGNITUDE)
        allowed = cls((TrapezoidInterval.from_centre(centre, radius),), bool(np.isnan(column).any()))
        for isolated in (values[:start], values[stop:]):
            if isolated.size:
                low, high = (TrapezoidInterval.from_outlier(float(value), centre) for value in isolated[[0, -1]])
                allowed = allowed._add_interval(TrapezoidInterval(*low[:2], *high[2:]))
        for sign in np.unique(np.sign(column[is_infinite])).tolist():
            allowed = allowed.add_value(sign * math.inf, centre)
        return allowed

    @classmethod
    def from_edges(cls, edges: list[Edge], allows_missing: bool) -> "AllowedNumbers":
        """Invert `get_edges`."""
        bounds = [bound for edge in edges for bound in (edge.low, edge.high)]
        if edges[0].sign > 0:
            bounds = [-math.inf, -math.inf, *bounds]
        if edges[-1].sign < 0:
            bounds = [*bounds, math.inf, math.inf]
        return cls(tuple(TrapezoidInterval(*row) for row in np.reshape(bounds, (-1, 4)).tolist()), allows_missing)

    def get_edges(self) -> list[Edge]:
        """Return the finite edges in ascending order. Their signs alternate."""
        edges = [edge for bounds in self.intervals for edge in (Edge(*bounds[:2], -1), Edge(*bounds[2:], 1))]
        return [edge for edge in edges if math.isfinite(edge.low)]

    def add_value(self, value: float, median: float) -> "AllowedNumbers":
        """Also allow `value`, which is NaN if missing. Intervals are merged only where they overlap."""
        if math.isnan(value):
            return self._replace(allows_missing=True)
        if any(interval.inner_low <= value <= interval.inner_high for interval in self.intervals):
            return self
        return self._add_interval(TrapezoidInterval.from_outlier(value, median))

    def _add_interval(self, new_interval: TrapezoidInterval) -> "AllowedNumbers":
        first, *remaining = sorted([*self.intervals, new_interval])
        merged = [first]
        for interval in remaining:
            last = merged[-1]
            if interval.outer_low < last.outer_high:
                merged[-1] = TrapezoidInterval(*map(min, last[:2], interval[:2]), *map(max, last[2:], interval[2:]))
            else:
                merged.append(interval)
        return self._replace(intervals=tuple(merged))


def _find_first_isolated(ascending: Array, radius_in_ranges: float) -> int:
    """Return the index from which the `ascending` values are isolated, or their count if none is.

    They are at most MAX_ATTACK_FRACTION of the values, and their interval does not overlap that of the lower ones.
    """
    indices = np.arange(len(ascending) - int(MAX_ATTACK_FRACTION * len(ascending)), len(ascending))
    ranges = ascending[indices - 1] - ascending[0]
    offsets = ascending[indices] - (ascending[0] + ranges / 2)
    is_isolated = (ranges > 0) & (offsets > OUTER_FACTOR * radius_in_ranges * ranges)
    return int(indices[is_isolated.argmax()]) if is_isolated.any() else len(ascending)
