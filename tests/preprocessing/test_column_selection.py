import numpy as np
import pytest

from nkd import InputError
from nkd.model.flow_definition import NOT_TRACKED, TIMEOUT_SETTING
from nkd.preprocessing import select_features
from nkd.table import to_columns

ROW_COUNT = 600
RNG = np.random.default_rng(0)
IS_ATTACK = RNG.random(ROW_COUNT) < 0.4
LEGITIMATE_FEATURES = {
    "orig_ip_bytes": RNG.integers(10**6, size=ROW_COUNT),  # nearly all distinct
    "ct_dst_sport_ltm": RNG.integers(9, size=ROW_COUNT),
    "dst_port": RNG.choice([22, 80], ROW_COUNT),
    "strong": (IS_ATTACK ^ (np.arange(ROW_COUNT) % 50 == 0)) * 254,
    "separating": IS_ATTACK * 10 + RNG.random(ROW_COUNT),
    "vlan_id": RNG.integers(4, size=ROW_COUNT),
    "service": RNG.choice(["-", "dns"], ROW_COUNT),
    **dict.fromkeys(["sttl", "dp", "id.resp_p", "Fwd Pkt Len Max", "flow.age", "src2dst_syn_packets"], IS_ATTACK * 23),
    "Dport": np.arange(ROW_COUNT),  # a scan
    "flow_label": RNG.integers(9, size=ROW_COUNT),
    "traffic_class": RNG.integers(9, size=ROW_COUNT),
    "priority": RNG.choice(["low", "normal", "high"], ROW_COUNT),
}
IS_DETECTED = IS_ATTACK & (RNG.random(ROW_COUNT) < 0.1)
ELAPSED = RNG.random(ROW_COUNT).cumsum()


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("a", np.arange(ROW_COUNT) % 300, "counts the rows"),
        ("a", RNG.permutation(ROW_COUNT), "id"),
        ("a", [f"C{n:x}z" for n in RNG.integers(10**9, size=ROW_COUNT)], "id"),
        ("a", [f"10.0.0.{n}" for n in RNG.integers(9, size=ROW_COUNT)], "address"),
        ("a", RNG.choice(["fe80::1", "aa:bb:cc:dd:ee:ff"], ROW_COUNT), "address"),
        ("a", 1.5e9 + 1e4 * RNG.random(ROW_COUNT), "timestamp"),
        ("a", RNG.choice(["3/7/2017 8:55", "2017-07-03T09:00:00Z"], ROW_COUNT), "timestamp"),
        ("a", np.where(IS_ATTACK, RNG.choice(["DDoS", "C&C"], ROW_COUNT), "-"), "restates"),
        ("a", IS_ATTACK * 1, "restates"),
        ("a", np.ones(ROW_COUNT), "never changes"),
        (" Source Port", RNG.integers(9, size=ROW_COUNT), "source port"),
        ("id.orig_p", RNG.integers(9, size=ROW_COUNT), "source port"),
        ("Difficulty_Level", RNG.integers(9, size=ROW_COUNT), "difficulty"),
        ("detailed-label", np.where(IS_DETECTED, "C&C", "-"), "restates"),
        ("isAttack", IS_DETECTED * 1, "restates"),
        ("a", np.where(IS_ATTACK ^ (RNG.random(ROW_COUNT) < 0.2), "bad", "benign"), "restates"),
        ("alert.signature_id", IS_DETECTED * 2001, "another detector"),
        ("RuleID", IS_DETECTED * 7, "another detector"),
        ("severity", IS_DETECTED * 2, "another detector"),
        ("metadata.flowbits", np.where(IS_DETECTED, "ET.scan", "-"), "another detector"),
        ("risk_score", IS_DETECTED * 9, "another detector"),
        ("type", np.where(IS_ATTACK & (RNG.random(ROW_COUNT) < 0.8), "mirai", "other"), "restates"),
        ("a", np.where(IS_ATTACK & (RNG.random(ROW_COUNT) < 0.5), "malicious", "ok"), "restates"),
        ("FIRST_SWITCHED", RNG.permutation(ELAPSED), "since the capture began"),
        ("SrcTCPBase", RNG.integers(9, size=ROW_COUNT), "id"),
        ("flow.alerted", IS_DETECTED, "another detector"),
        ("frame.time_relative", RNG.permutation(ELAPSED), "since the capture began"),
        ("a", ELAPSED + RNG.normal(size=ROW_COUNT), "a clock"),
        ("a", np.append(ELAPSED[:300], ELAPSED[:300]), "a clock"),
        ("a", RNG.choice(["10.0.0.1", "10.0.0.2", "0", ""], ROW_COUNT), "address"),
        ("a", RNG.choice(["10.0.0.1", "0"], ROW_COUNT, p=[0.05, 0.95]), "address"),
        ("a", [f"{n} kB" for n in RNG.integers(10**6, size=ROW_COUNT)], "numbers that cannot be read"),
        ("dst_port.1", LEGITIMATE_FEATURES["dst_port"], "repeats dst_port"),
    ],
)
def test_select_features_excludes_leaking_column_and_keeps_legitimate_ones(name, values, reason):
    roles = select_features(to_columns(LEGITIMATE_FEATURES | {name: values}), IS_ATTACK)
    assert roles.included == list(LEGITIMATE_FEATURES)
    assert reason in roles.left_out[name.strip()]


def test_small_table_keeps_perfect_predictor_unless_named_like_label():
    is_attack = IS_ATTACK[:80]
    assert select_features(to_columns({"ttl": is_attack * 1, "is_attack": is_attack * 1}), is_attack).included == [
        "ttl"
    ]


def test_use_drop_and_only_override_exclusion_rules():
    columns = to_columns(LEGITIMATE_FEATURES | {"id": np.arange(ROW_COUNT)})
    assert select_features(columns, IS_ATTACK, use=["ID"], drop=list(LEGITIMATE_FEATURES)[1:]).included == [
        "orig_ip_bytes",
        "id",
    ]
    assert select_features(columns, IS_ATTACK, only=["id", "strong"]).included == ["strong", "id"]
    with pytest.raises(InputError, match='no column "typo" for `drop`'):
        select_features(columns, IS_ATTACK, drop=["typo"])


def test_select_features_excludes_untracked_capture_columns():
    flows = {
        "src2dst_bytes": np.array([60.0, 1500.0]),
        "src2dst_stddev_ps": np.array([0.0, 7.5]),
        "id": np.array([0.0, 1.0]),
    }
    capture = flows | {"idle_timeout_s": np.full(2, 15.0), "active_timeout_s": np.full(2, 60.0)}
    assert select_features(capture, None).left_out == {
        "src2dst_stddev_ps": NOT_TRACKED,
        "id": "row or flow id",
        "idle_timeout_s": TIMEOUT_SETTING,
        "active_timeout_s": TIMEOUT_SETTING,
    }
    assert "src2dst_stddev_ps" in select_features(capture, None, use=["src2dst_stddev_ps"]).included
    assert "src2dst_stddev_ps" in select_features(flows, None).included
