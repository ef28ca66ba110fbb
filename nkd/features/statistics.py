"""The statistics of host features, each computed for a block of flows in the order of its `KeyGroups`.

Every result equals that of updating the key's integer state one flow at a time.
"""

import numpy as np

from nkd._utils.arrays import Array
from nkd.features.key_groups import KeyGroups, get_stops, mark_changes, number_segments, shift_values

SLICE_BITS = 4  # a window slides in 16 steps
# A flow that began more than this, and more than a window, before its key's clock is not counted.
MIN_LATENESS_MS = 600_000
MIN_BURST_GAP_MS = 2000  # a flow that follows the previous one sooner belongs to its burst
MAX_INTERVAL_MS = 2**28  # three days
CUSUM_RESET = -(2**32)  # a value that takes any CUSUM to 0
INTERVAL_STATE = {"burst_time": np.int64, "interval": np.uint32}


class SlidingWindows:
    """Sliding-window counters of one length: the sum in the current fixed window, plus a part of the previous one's.

    A run is the flows of one group that fall in one fixed window.
    """

    def __init__(self, groups: KeyGroups, seconds: int) -> None:
        self._groups = groups
        window_ms, slice_mask = 1000 * seconds, 2**SLICE_BITS - 1
        slices = groups.clocks // (window_ms >> SLICE_BITS)
        self._previous_weights = ~slices & slice_mask
        steps = (slices >> SLICE_BITS) - groups.previous_clocks // window_ms
        is_start = steps != 0
        is_start[groups.starts] = True
        self._starts = np.flatnonzero(is_start)
        self._run_indices = number_segments(is_start)
        self._first_runs, self._last_runs = self._run_indices.take(groups.starts), self._run_indices.take(groups.ends)
        self._is_continued = steps.take(groups.starts) == 0  # of each group: whether its stored window goes on
        self._is_adjacent = steps.take(self._starts) == 1  # of each run: whether its window follows the last one
        self._is_counted = None
        if groups.clocks is not groups.times:
            self._is_counted = groups.clocks - groups.times <= max(window_ms, MIN_LATENESS_MS)

    def compute_sums(self, name: str, values: Array, maximum: int) -> Array:
        """Return the counter `name` before each flow, and add the flows' `values` to its state."""
        groups = self._groups
        stored_current, stored_previous = groups.load_state(f"{name}.current"), groups.load_state(f"{name}.previous")
        cumulative = np.zeros(len(values) + 1, np.int64)
        cumulative[1:] = values if self._is_counted is None else values * self._is_counted
        cumulative.cumsum(out=cumulative)

        offsets = cumulative.take(self._starts)  # a run's current sum is `cumulative` minus its offset
        totals = get_stops(offsets, cumulative[-1])
        offsets[self._first_runs] -= stored_current * self._is_continued
        totals = np.minimum(totals - offsets, maximum)
        previous = shift_values(totals, self._first_runs, stored_current) * self._is_adjacent
        previous[self._first_runs] += stored_previous * self._is_continued
        groups.store_state(f"{name}.current", totals.take(self._last_runs))
        groups.store_state(f"{name}.previous", previous.take(self._last_runs))

        sums: Array = previous.take(self._run_indices)
        sums *= self._previous_weights
        sums >>= SLICE_BITS
        sums += cumulative[:-1]
        sums -= offsets.take(self._run_indices)
        return np.minimum(sums, maximum, out=sums)


def compute_cusums(groups: KeyGroups, name: str, values: Array) -> Array:
    """Return max(previous result + value, 0) for each of `values`, which continues the state `name`.

    That is the cumulative sum minus its running minimum. A step of CUSUM_RESET separates the groups.
    """
    steps = values.astype(np.int64)
    initial_sums = np.maximum(groups.load_state(name) + steps.take(groups.starts), 0)
    steps[groups.starts] = CUSUM_RESET
    cumulative = steps.cumsum()
    floors = cumulative.copy()
    floors[groups.starts] -= initial_sums
    sums: Array = cumulative - np.minimum.accumulate(floors)
    groups.store_state(name, sums.take(groups.ends))
    return sums


def compute_intervals(groups: KeyGroups) -> tuple[Array, Array, Array]:
    """Return the indices of the flows that begin a burst, their intervals from the previous burst, and its interval.

    An interval is 0 if there was no previous burst. A flow that arrives after a later burst shows that the intervals
    were wrong, so it is included with an interval of 0 and clears the state.
    """
    gaps = groups.times - groups.previous_clocks
    indices = np.flatnonzero(np.abs(gaps) >= MIN_BURST_GAP_MS)
    group_indices = groups.group_indices.take(indices)
    starts = np.flatnonzero(mark_changes(group_indices))
    ends, updated_groups = get_stops(starts, len(indices)) - 1, group_indices.take(starts)

    def shift_with_state(name: str, values: Array) -> Array:
        state = groups.load_state(name)
        previous = shift_values(values, starts, state.take(updated_groups))
        state[updated_groups] = values.take(ends)
        groups.store_state(name, state)
        return previous

    times = groups.times.take(indices) * (gaps.take(indices) > 0)
    previous_times = shift_with_state("burst_time", times)
    intervals = (times - previous_times).clip(0, MAX_INTERVAL_MS) * (previous_times > 0)
    return indices, intervals, shift_with_state("interval", intervals)
