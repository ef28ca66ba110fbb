"""The definition of the host features, one flow at a time, as docs/reference/host-features.md gives it."""

from collections import defaultdict

import numpy as np

from nkd.features import HOST_FEATURES
from nkd.features.declarations import FlowKey, FlowValue

HOUR_MS = 3_600_000
RESET = None


def compute_reference_features(flows):
    """Return the features of `flows` in their order, of shape (feature_count, flow_count)."""
    states, rows = defaultdict(dict), []
    for values in zip(*(array.tolist() for array in flows), strict=True):
        flow = type(flows)(*values)
        rows.append(add_flow(states, flow) if flow.is_valid and not flow.is_reply else [0] * len(HOST_FEATURES))
    return np.array(rows, np.int64).reshape(-1, len(HOST_FEATURES)).T


def add_flow(states, flow):
    time = (flow.time_us + 500) // 1000
    keyed = {key: states[key, tuple(getattr(flow, name) for name in key.value)] for key in FlowKey}
    for state in keyed.values():
        if state and time + flow.duration_ms + 2 * HOUR_MS < state["last_time"]:
            state.clear()
    values = compute_values(keyed[FlowKey.TARGET], flow, time)
    result = []
    for feature in HOST_FEATURES:
        state, value = keyed[feature.key], values[feature.value]
        if feature.window_seconds:
            result.append(update_window(state, feature, value, time))
        else:
            state[feature.name] = 0 if value is RESET else max(state.get(feature.name, 0) + value, 0)
            result.append(state[feature.name])
    for state in keyed.values():
        state.update(last_time=time, clock=max(time, state.get("clock", time)))
    return result


def compute_values(target, flow, time):
    gap = time - target["clock"] if target else float("inf")
    is_regular, jitter = False, 0
    if gap <= -2000:
        jitter = RESET if target.pop("interval", 0) else -1
        target.pop("burst_time", None)
    if gap >= 2000:
        interval, previous = min(time - target.get("burst_time", time), 2**28), target.get("interval", 0)
        target.update(burst_time=time, interval=interval)
        difference, longer = abs(interval - previous), max(interval, previous)
        is_regular = previous > 0 and 8 * difference <= previous
        jitter = RESET if 2 * difference > longer else 1 if 32 * difference > longer and difference > 2000 else -1
    return {
        FlowValue.FLOW: 1,
        FlowValue.BYTES: flow.src_bytes,
        FlowValue.UNANSWERED: flow.is_unanswered,
        FlowValue.NEW_TARGET: gap > HOUR_MS,
        FlowValue.NEW_UNANSWERED_TARGET: gap > HOUR_MS and flow.is_unanswered,
        FlowValue.REGULAR_INTERVAL: is_regular,
        FlowValue.LONG_REGULAR_INTERVAL: is_regular and interval >= 2**15,
        FlowValue.JITTERED_INTERVAL: jitter,
    }


def update_window(state, feature, value, time):
    window_ms, maximum = 1000 * feature.window_seconds, feature.statistic.maximum
    clock = max(time, state.get("clock", time))
    current, previous = state.get(feature.name, (0, 0))
    if step := clock // window_ms - state.get("clock", time) // window_ms:
        current, previous = 0, current if step == 1 else 0
    result = min(current + previous * (15 - 16 * (clock % window_ms) // window_ms) // 16, maximum)
    if clock - time <= max(window_ms, 600_000):
        current = min(current + value, maximum)
    state[feature.name] = current, previous
    return result
