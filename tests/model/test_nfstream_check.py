import numpy as np
import pandas as pd
import pytest

import nkd
from nkd import InputError

TIMEOUTS = {"idle_timeout_s": 15, "active_timeout_s": 60}


def generate_flows(protocol=6, size_offset=0, seed=0):
    """Return flows as nfstream writes them. A `size_offset` of 0 gives IP sizes, and 14 Ethernet's."""
    rng = np.random.default_rng(seed)
    sizes = size_offset + (rng.choice([40, 52], 200) if protocol == 6 else rng.integers(100 + seed, 120, 200))
    return pd.DataFrame(
        {
            "expiration_id": 0,
            "protocol": protocol,
            "bidirectional_duration_ms": rng.integers(9000, size=200),
            "bidirectional_min_ps": sizes,
            "bidirectional_bytes": 3 * sizes,
            "bidirectional_syn_packets": int(protocol == 6),
        }
    )


@pytest.fixture(scope="module")
def detectors(quick):
    tables = {
        "capture": generate_flows().assign(**TIMEOUTS),
        "udp capture": generate_flows(17).assign(**TIMEOUTS),
        "default settings": generate_flows(size_offset=14),
    }
    return {name: nkd.Detector(quick).fit(table) for name, table in tables.items()}


@pytest.mark.parametrize(
    ("training", "flows", "message"),
    [
        ("capture", generate_flows(size_offset=14), "count link-layer bytes.*accounting_mode=1"),
        ("capture", generate_flows(size_offset=-20), "count transport-layer bytes.*accounting_mode=1"),
        ("capture", generate_flows(size_offset=-40), "count payload bytes.*accounting_mode=1"),
        ("capture", generate_flows().assign(bidirectional_duration_ms=61_000), "active_timeout=60"),
        ("udp capture", generate_flows(17, 14), "accounting_mode=1.*adding the columns idle_timeout_s=15"),
        ("default settings", generate_flows(), "accounting_mode=0"),
        ("default settings", generate_flows().assign(**TIMEOUTS), "train on a capture"),
        ("capture", generate_flows().drop(columns="bidirectional_min_ps").assign(**TIMEOUTS), "statistical_analysis"),
    ],
)
def test_flows_measured_with_other_settings_are_error(cli, detectors, training, flows, message):
    with pytest.raises(InputError, match=message):
        detectors[training].predict(flows)
    detectors[training].save("model.npz")
    flows.to_csv("flows.csv", index=False)
    for command in ("predict", "evaluate", "pick"):
        status, output, error = cli(command, "flows.csv", "-m", "model.npz")
        assert (status, output, error.count("\n")) == (1, "", 1)
        assert message.split(".*")[-1] in error


@pytest.mark.parametrize(
    ("training", "flows"),
    [
        ("capture", generate_flows(seed=1)),
        ("udp capture", generate_flows(17)),
        ("udp capture", generate_flows(17, seed=5).assign(**TIMEOUTS)),
        ("default settings", generate_flows(size_offset=14, seed=1)),
        ("default settings", generate_flows(17, 14)),
    ],
)
def test_flows_measured_with_training_settings_are_scored(detectors, training, flows):
    expected = detectors[training].student_.score_rows(flows)
    np.testing.assert_array_equal(detectors[training].score_rows(flows), expected)


def test_protocol_names_in_nfstream_flows_are_no_error(quick):
    flows = generate_flows().assign(protocol="TCP")
    assert nkd.Detector(quick).fit(flows).score_rows(flows).shape == (200,)
