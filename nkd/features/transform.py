"""Compute host features for flows in the order in which they arrive, in bounded memory."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.features.declarations import DAY, HOST_FEATURE_NAMES, HOST_FEATURES, HOUR, FlowKey, FlowValue, WindowSum
from nkd.features.key_groups import BASE_STATE, KeyGroups
from nkd.features.state_table import StateTable
from nkd.features.statistics import CUSUM_RESET, INTERVAL_STATE, SlidingWindows, compute_cusums, compute_intervals
from nkd.schema.flows import Flows, hash_flows

DEFAULT_CAPACITY = 2**17  # keys of each type
BLOCK_FLOWS = 2**16  # keys are evicted only after each multiple of this many flows, so batch sizes do not matter
NEW_TARGET_MS = 1000 * HOUR
MIN_LONG_INTERVAL_MS, MIN_JITTER_MS = 2**15, 2000
REPEATED_KEY_BONUS_MS = 1000 * HOUR  # in eviction, a key with several flows counts as this much more recent
_TIME_OFFSET_MS = 2 * 1000 * DAY  # a multiple of every window, which puts a new key's clock of 0 in the distant past


class HostFeatureTransform:
    """The state of every recent source. It is all in `flow_count` and the integer arrays of `tables`.

    Parameters
    ----------
    capacity : int
        The maximum keys of each `FlowKey`. Beyond it, the least recent are evicted, down to three quarters of it.
    """

    def __init__(self, capacity: int = DEFAULT_CAPACITY) -> None:
        self.capacity = capacity
        self.flow_count = 0
        self.tables = {key: StateTable(_get_state_types(key)) for key in FlowKey}

    def add_flows(self, flows: Flows) -> Array:
        """Add `flows` in order, and return their uint32 features, of shape (len(HOST_FEATURES), flow_count).

        A reply or an invalid flow changes no state, and its features are 0.
        """
        is_counted = flows.is_valid & ~flows.is_reply
        result = np.zeros((len(HOST_FEATURES), len(is_counted)), np.uint32)
        if not is_counted.all():
            result[:, is_counted] = self.add_flows(flows.take_rows(is_counted))
            return result
        start = 0
        while start < len(is_counted):
            block = slice(start, min(start + BLOCK_FLOWS - self.flow_count % BLOCK_FLOWS, len(is_counted)))
            self._add_block(flows.take_rows(block), result[:, block])
            self.flow_count += block.stop - start
            if self.flow_count % BLOCK_FLOWS == 0:
                self._evict_keys()
            start = block.stop
        return result

    def _add_block(self, flows: Flows, result: Array) -> None:
        """Write the features of `flows` into `result`."""
        times = (flows.time_us + 500) // 1000 + _TIME_OFFSET_MS
        end_times = times + flows.duration_ms
        groups = {
            key: KeyGroups(table, hash_flows(flows, key.value), times, end_times) for key, table in self.tables.items()
        }
        targets = groups[FlowKey.TARGET]
        values = _compute_flow_values(flows, targets)
        windows: dict[tuple[FlowKey, int], SlidingWindows] = {}
        for row, (name, key, value, statistic, *_) in zip(result, HOST_FEATURES, strict=True):
            sorted_values = values[value]
            if key is not FlowKey.TARGET and value is not FlowValue.FLOW:
                sorted_values = targets.restore_order(sorted_values).take(groups[key].order)
            if isinstance(statistic, WindowSum):
                if (key, statistic.seconds) not in windows:
                    windows[key, statistic.seconds] = SlidingWindows(groups[key], statistic.seconds)
                feature = windows[key, statistic.seconds].compute_sums(name, sorted_values, statistic.maximum)
            else:
                feature = compute_cusums(groups[key], name, sorted_values)
            row[groups[key].order] = feature.astype(np.uint32)

    def _evict_keys(self) -> None:
        """Shrink each full table. The bonus keeps a flood of one-flow keys from evicting those that have history."""
        for table in self.tables.values():
            if len(table.keys) > self.capacity:
                priorities = table.columns["clock"] + np.int64(REPEATED_KEY_BONUS_MS) * table.columns["is_repeated"]
                table.retain_keys(priorities, self.capacity * 3 // 4)


def to_feature_columns(features: Array) -> dict[str, Array]:
    """Return `features`, of shape (len(HOST_FEATURES), row_count), as float64 columns by name."""
    return dict(zip(HOST_FEATURE_NAMES, features.astype(np.float64, order="C"), strict=True))


def _get_state_types(key: FlowKey) -> dict[str, type]:
    """Return the type of each integer in the state of one `key`."""
    types: dict[str, type] = {**BASE_STATE, **(INTERVAL_STATE if key is FlowKey.TARGET else {})}
    for name, feature_key, _, statistic, *_ in HOST_FEATURES:
        if feature_key is key and isinstance(statistic, WindowSum):
            types[f"{name}.current"] = types[f"{name}.previous"] = np.min_scalar_type(statistic.maximum).type
        elif feature_key is key:
            types[name] = np.uint32
    return types


def _compute_flow_values(flows: Flows, targets: KeyGroups) -> dict[FlowValue, Array]:
    """Return each `FlowValue` of `flows` in the order of `targets`, and update their intervals."""
    is_new = targets.times - targets.previous_clocks > NEW_TARGET_MS
    is_unanswered = flows.is_unanswered.take(targets.order)
    indices, intervals, previous = compute_intervals(targets)
    differences, longer = np.abs(intervals - previous), np.maximum(intervals, previous)
    is_regular, is_long = np.zeros((2, len(is_new)), bool)
    jitter_steps = np.zeros(len(is_new), np.int64)
    is_long[indices] = intervals >= MIN_LONG_INTERVAL_MS
    is_regular[indices] = (previous > 0) & (8 * differences <= previous)
    has_jitter = (32 * differences > longer) & (differences > MIN_JITTER_MS)
    jitter_steps[indices] = np.where(2 * differences > longer, CUSUM_RESET, 2 * has_jitter - 1)
    return {
        FlowValue.FLOW: np.ones(len(is_new), bool),
        FlowValue.BYTES: flows.src_bytes.take(targets.order),
        FlowValue.UNANSWERED: is_unanswered,
        FlowValue.NEW_TARGET: is_new,
        FlowValue.NEW_UNANSWERED_TARGET: is_new & is_unanswered,
        FlowValue.REGULAR_INTERVAL: is_regular,
        FlowValue.LONG_REGULAR_INTERVAL: is_regular & is_long,
        FlowValue.JITTERED_INTERVAL: jitter_steps,
    }
