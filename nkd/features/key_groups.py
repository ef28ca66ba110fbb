"""Group a block of flows by key, so that a statistic can continue each key's state without a loop over flows."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.features.state_table import StateTable

INDEX_BITS = 16  # a key's other 48 bits identify it
TIME_BITS = 46  # of a time in milliseconds
RESET_MS = 2 * 3_600_000  # a flow that ended this long before its key's previous flow began resets the key
BASE_STATE = {"clock": np.int64, "last_time": np.int64, "is_repeated": np.bool_}
_INDEX_MASK = np.uint64(2**INDEX_BITS - 1)


class KeyGroups:
    """The flows of a block, sorted by key and then by arrival. A group is a key's flows since its state was reset.

    Parameters
    ----------
    table : StateTable
        Its BASE_STATE is updated.
    hashes, times, end_times : arrays of shape (flow_count,)
        Each flow's uint64 key hash, and its positive start and end in milliseconds, in the order of arrival.

    Attributes
    ----------
    order : array of shape (flow_count,)
        The arrival index of each flow. The other arrays of this shape are in this order.
    starts, ends : arrays of shape (group_count,)
        The index of each group's first and last flow.
    group_indices, times : arrays of shape (flow_count,)
    clocks, previous_clocks : arrays of shape (flow_count,)
        The key's latest start time, with and without each flow. It is 0 before a key's first flow.
    """

    def __init__(self, table: StateTable, hashes: Array, times: Array, end_times: Array) -> None:
        self._table = table
        packed = hashes & ~_INDEX_MASK | np.arange(len(hashes), dtype=np.uint64)
        packed.sort()  # several times as fast as a stable argsort
        self.order = (packed & _INDEX_MASK).view(np.int64)
        keys = packed >> np.uint64(INDEX_BITS)
        is_start = mark_changes(keys)
        self.starts = np.flatnonzero(is_start)
        self._slots = table.find_slots(keys.take(self.starts))
        self._is_reset: Array | None = None  # of each group
        self._final_groups: Array | slice = slice(None)  # each key's last

        self.times = times.take(self.order)
        previous_times = shift_values(self.times, self.starts, self.load_state("last_time"))
        is_disordered = (self.times < previous_times).any()
        if is_disordered and (is_reset := end_times.take(self.order) + RESET_MS < previous_times).any():
            key_indices = number_segments(is_start)
            is_start |= is_reset
            self.starts = np.flatnonzero(is_start)
            self._slots = self._slots[key_indices[self.starts]]
            self._is_reset = is_reset[self.starts]
            self._final_groups = np.append(mark_changes(self._slots)[1:], True)
        self.ends = get_stops(self.starts, len(keys)) - 1
        self.group_indices = number_segments(is_start)

        stored_clocks = self.load_state("clock")
        self.clocks = self.times
        if is_disordered or (self.times.take(self.starts) < stored_clocks).any():
            offsets = self.group_indices << TIME_BITS  # confines the running maximum to each group
            clocks = np.maximum(self.times, stored_clocks.take(self.group_indices))
            self.clocks = np.maximum.accumulate(clocks + offsets) - offsets
        self.previous_clocks = shift_values(self.clocks, self.starts, stored_clocks)
        self.store_state("is_repeated", self.previous_clocks.take(self.ends) > 0)
        self.store_state("clock", self.clocks.take(self.ends))
        self.store_state("last_time", self.times.take(self.ends))

    def load_state(self, name: str) -> Array:
        """Return the state `name` of each group before this block."""
        values: Array = self._table.columns[name].take(self._slots).astype(np.int64, copy=False)
        if self._is_reset is not None:
            values[self._is_reset] = 0
        return values

    def store_state(self, name: str, values: Array) -> None:
        """Store `values`, the state `name` of each group after this block."""
        self._table.columns[name][self._slots[self._final_groups]] = values[self._final_groups]

    def restore_order(self, values: Array) -> Array:
        """Return `values`, which are sorted by key, in the order of arrival."""
        result = np.empty_like(values)
        result[self.order] = values
        return result


def mark_changes(values: Array) -> Array:
    """Return a mask of the first of `values` and of each that differs from the previous one."""
    is_change = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=is_change[1:])
    return is_change


def get_stops(starts: Array, total: int) -> Array:
    """Return where each segment stops, which is at the next of `starts`, or at `total` for the last."""
    stops = np.empty_like(starts)
    stops[:-1], stops[-1:] = starts[1:], total
    return stops


def number_segments(is_start: Array) -> Array:
    """Return the index of each element's segment, given a mask of the elements that start one."""
    indices = is_start.astype(np.intp)
    indices[0] = 0
    return indices.cumsum(out=indices)


def shift_values(values: Array, starts: Array, initial_values: Array) -> Array:
    """Return the value before each of `values`, with `initial_values` at the indices `starts`, which include 0."""
    previous = np.empty_like(values)
    previous[1:] = values[:-1]
    previous[starts] = initial_values
    return previous
