"""Host features of hand-made logs."""

import numpy as np
import pandas as pd
import pytest

from nkd.features import HOST_FEATURE_NAMES, HostFeatureTransform, compute_host_features
from nkd.schema import infer_schema
from nkd.schema.flows import FlowConverter
from nkd.table import to_columns

START = 1_767_225_600  # a whole hour
DEFAULTS = {"src_ip": "192.0.2.1", "src_port": 50_000, "dst_ip": "198.51.100.1", "dst_port": 443, "protocol": 6}
DEFAULTS |= {"duration": 0.0, "src_bytes": 1000, "dst_packets": 5}


def make_log(seconds, **columns):
    return pd.DataFrame({"timestamp": START + np.asarray(seconds, float), **DEFAULTS, **columns})


def to_flows(log):
    columns = to_columns(log)
    return FlowConverter().convert_table(columns, infer_schema(columns))


def compute_in_arrival_order(log):
    return dict(zip(HOST_FEATURE_NAMES, HostFeatureTransform().add_flows(to_flows(log)).tolist(), strict=True))


def test_window_adds_decreasing_part_of_previous_minute():
    counts = compute_host_features(make_log([0] * 32 + [60, 90, 119, 240]))["host_flows_1m"]
    assert counts[32:].tolist() == [30, 1 + 14, 2, 0]


@pytest.mark.parametrize(
    ("log", "name", "expected"),
    [
        (make_log(np.arange(100) / 2, dst_port=np.arange(100)), "host_new_ports_1m", 99),
        (make_log(np.arange(100) * 20, dst_port=np.arange(100) % 50), "host_new_ports_1h", 50),
        (make_log(np.arange(100) / 2, dst_ip=[f"10.0.0.{n}" for n in range(100)]), "host_new_hosts_1m", 99),
        (make_log(range(9), dst_port=range(9), dst_packets=[0, 1, 2] * 3), "host_unanswered_targets_1h", 6),
        (make_log(range(9), dst_packets=0), "host_target_unanswered_1h", 8),
        (make_log(np.arange(300) / 5), "host_target_flows_1m", 299),
        (make_log(range(3000)), "host_target_bytes_1h", 2_999_000),
        (make_log(range(9), src_bytes=4e9), "host_target_bytes_1h", 2**32 - 1),
        (make_log(np.arange(120) // 2 * 60 + np.arange(120) % 2), "host_regular_intervals_1h", 58),
        (make_log(np.arange(40) * 33), "host_long_intervals_1h", 37),
        (make_log(np.arange(40) * 32), "host_long_intervals_1h", 0),
        (make_log(np.cumsum([240, 360] * 20)), "host_jittered_intervals", 38),
        (make_log(np.arange(40) * 300), "host_jittered_intervals", 0),
    ],
)
def test_feature_counts_its_pattern(log, name, expected):
    assert compute_host_features(log)[name][-1] == expected


def test_first_flow_reply_and_flow_without_time_have_no_history():
    log = make_log([0, 1, np.nan, 3], src_port=[50_000, 443, 50_000, 50_000], dst_port=[443, 50_000, 443, 443])
    features = pd.DataFrame(compute_host_features(log))
    assert not features[:3].any(axis=None)
    assert features["host_flows_1m"][3] == 1


def test_long_flow_that_is_logged_late_keeps_history_and_is_not_counted():
    log = make_log([0, 1, -20_000, 2], duration=[0, 0, 20_001, 0])
    assert compute_in_arrival_order(log)["host_flows_1m"] == [0, 1, 2, 2]


def test_poll_whose_flows_are_logged_in_swapped_pairs_is_not_a_slower_beacon():
    log = make_log(30 * (np.arange(100) ^ 1), duration=[0, 31] * 50)
    assert not any(compute_in_arrival_order(log)["host_long_intervals_1h"])


def test_timestamp_far_in_future_does_not_freeze_the_window():
    assert compute_in_arrival_order(make_log([0, 1e8, 1, 2, 200]))["host_flows_1m"] == [0, 0, 0, 1, 0]


def test_spoofed_sources_neither_grow_the_state_nor_evict_a_scanner():
    probes = np.arange(200_000) % 5000 < 2
    log = make_log(np.arange(200_000) / 1000, dst_port=np.where(probes, 1 + probes.cumsum(), 80))
    flows = to_flows(log)._replace(source=np.where(probes, 1, 2 + np.arange(200_000)).astype(np.uint64))
    transform = HostFeatureTransform(capacity=1000)
    features = transform.add_flows(flows)
    assert features[HOST_FEATURE_NAMES.index("host_new_ports_1h"), probes].tolist() == list(range(80))
    assert max(len(table.columns["clock"]) for table in transform.tables.values()) < 80_000
