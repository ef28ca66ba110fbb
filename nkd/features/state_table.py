"""A bounded map from integer keys to fixed-size integer state, held in plain arrays."""

from collections.abc import Mapping

import numpy as np

from nkd._utils.arrays import Array


class StateTable:
    """Each key has a slot: an index into every array of `columns`. A new key's state is all zeros.

    Attributes
    ----------
    keys : sorted uint64 array of shape (key_count,)
    slots : array of shape (key_count,)
        The slot of each key; a permutation of `range(key_count)`.
    columns : dict of str to integer array
    """

    def __init__(self, column_types: Mapping[str, type]) -> None:
        self.keys = np.zeros(0, np.uint64)
        self.slots = np.zeros(0, np.intp)
        self.columns: dict[str, Array] = {name: np.zeros(0, dtype) for name, dtype in column_types.items()}

    def find_slots(self, keys: Array) -> Array:
        """Return the slots of the sorted, distinct `keys`, and add those that are new."""
        key_count = len(self.keys)
        positions = self.keys.searchsorted(keys)
        is_new = self.keys.take(positions, mode="clip") != keys if key_count else np.ones(len(keys), bool)
        slots: Array = self.slots.take(positions, mode="clip") if key_count else positions.copy()
        if new_count := int(np.count_nonzero(is_new)):
            slots[is_new] = np.arange(key_count, key_count + new_count)
            self.keys = np.insert(self.keys, positions[is_new], keys[is_new])
            self.slots = np.insert(self.slots, positions[is_new], slots[is_new])
            for name, values in self.columns.items():
                if len(values) < len(self.keys):
                    self.columns[name] = np.pad(values, (0, len(self.keys) * 9 // 8 - len(values)))
        return slots

    def retain_keys(self, priorities: Array, key_count: int) -> None:
        """Evict all but the `key_count` keys with the highest `priorities`, which are indexed by slot."""
        key_priorities = priorities.take(self.slots)
        cutoff = np.partition(key_priorities, -key_count)[-key_count]
        is_retained = key_priorities > cutoff
        is_retained[np.flatnonzero(key_priorities == cutoff)[: key_count - np.count_nonzero(is_retained)]] = True
        retained_slots = self.slots[is_retained]
        self.keys, self.slots = self.keys[is_retained], np.arange(key_count)
        for values in self.columns.values():
            values[:key_count] = values.take(retained_slots)
            values[key_count:] = 0
