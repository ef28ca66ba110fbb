"""Compute the host features of a whole log in order of start time, so that the order of its rows does not matter."""

from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.features.declarations import HOST_FEATURES
from nkd.features.transform import HostFeatureTransform, to_feature_columns
from nkd.schema import FlowSchema, infer_schema
from nkd.schema.flows import FlowConverter, Flows, hash_flows
from nkd.table import to_columns

SORTED_CHUNK_FLOWS = 2**17  # gathered at a time


def sort_flows(flows: Flows) -> Array:
    """Return the indices that sort `flows` by start time, and simultaneous ones by a hash of their contents.

    The addresses decide last, so that renumbering a network seldom changes the order.
    """
    order = np.argsort(flows.time_us, kind="stable")
    is_equal = np.diff(flows.time_us[order]) == 0
    if is_equal.any():
        positions = np.flatnonzero(np.append(is_equal, False) | np.append(False, is_equal))
        tied = flows.take_rows(order[positions])
        hashes = hash_flows(tied, ("src_port", "service", "src_bytes", "duration_ms", "is_unanswered"))
        half = np.uint64(32)
        by_hash = np.argsort(hashes >> half << half | hash_flows(tied, ("source", "destination")) >> half)
        order[positions] = order[positions][by_hash[np.argsort(tied.time_us[by_hash], kind="stable")]]
    return order


def add_unordered_flows(transform: HostFeatureTransform, flows: Flows) -> Array:
    """Add `flows` to `transform` in the order of `sort_flows`, and return their features in the order of `flows`."""
    order = sort_flows(flows)
    features = np.empty((len(order), len(HOST_FEATURES)), np.uint32)
    for start in range(0, len(order), SORTED_CHUNK_FLOWS):
        indices = order[start : start + SORTED_CHUNK_FLOWS]
        features[indices] = transform.add_flows(flows.take_rows(indices)).T
    return features.T


def compute_log_features(flows: Flows) -> dict[str, Array]:
    """Return each host feature of the log `flows`, by name."""
    return to_feature_columns(add_unordered_flows(HostFeatureTransform(), flows))


def compute_host_features(
    table: Any, schema: FlowSchema | None = None, time_format: str | None = None
) -> dict[str, Array]:
    """Return the host features of a log whose rows are in any order.

    Parameters
    ----------
    table : table of shape (row_count, column_count)
    schema : FlowSchema, optional
        Inferred by default.
    time_format : str, optional
        As for `Detector`.

    Returns
    -------
    dict of str to array of shape (row_count,)
        A column for each host feature. A row with no time or no source address has zeros.

    Examples
    --------
    >>> table = {"timestamp": [3.0, 1.0, 2.0], "src_ip": ["192.0.2.1"] * 3, "dst_ip": ["192.0.2.9"] * 3}
    >>> compute_host_features(table | {"dst_port": [23, 21, 22]})["host_new_ports_1m"].tolist()
    [2.0, 0.0, 1.0]
    """
    columns = to_columns(table)
    return compute_log_features(FlowConverter(time_format).convert_table(columns, schema or infer_schema(columns)))
