"""The vectorised transform equals the one-flow-at-a-time reference, in any order and with any batch sizes."""

import numpy as np
import pytest
from reference_features import compute_reference_features

from nkd.features import HOST_FEATURE_NAMES, HostFeatureTransform, compute_log_features, transform
from nkd.schema.flows import Flows


def generate_flows(seed, flow_count=600):
    """Return sorted flows of few keys, with gaps from none to days and some timers."""
    rng = np.random.default_rng(seed)
    scale = rng.choice([1e3, 1e6, 3e7, 1e9])
    gaps = rng.choice([0, scale, 100 * scale], flow_count, p=[0.1, 0.89, 0.01])
    gaps *= rng.uniform(rng.choice([0, 0.6, 0.99]), 1, flow_count)
    key_count = rng.choice([1, 2, 6])
    return Flows(
        time_us=(rng.choice([0, 1.7e15]) + gaps.cumsum()).astype(np.int64),
        duration_ms=(10 ** rng.uniform(0, 7.5, flow_count)).astype(np.int64),
        source=rng.integers(1, 1 + key_count, flow_count, np.uint64),
        destination=rng.integers(0, key_count, flow_count, np.uint64),
        src_port=rng.integers(0, 2**16, flow_count),
        service=rng.integers(0, key_count, flow_count),
        src_bytes=(2 ** rng.uniform(0, 32, flow_count)).astype(np.int64),
        is_unanswered=rng.random(flow_count) < 0.5,
        is_reply=rng.random(flow_count) < 0.03,
        is_valid=rng.random(flow_count) > 0.03,
    )


def add_in_batches(flows, rng, capacity=transform.DEFAULT_CAPACITY):
    state, indices = HostFeatureTransform(capacity), np.arange(len(flows.source))
    batches = np.split(indices, np.sort(rng.integers(0, len(indices), rng.choice([0, 3, 40]))))
    return np.hstack([state.add_flows(flows.take_rows(batch)) for batch in batches])


@pytest.mark.parametrize("order", ["start", "end", "random"])
def test_transform_equals_reference(order):
    maxima = 0
    for seed in range(30):
        flows, rng = generate_flows(seed), np.random.default_rng(seed)
        keys = {"start": flows.time_us, "end": flows.time_us + 1000 * flows.duration_ms, "random": rng.random(600)}
        flows = flows.take_rows(np.argsort(keys[order], kind="stable"))
        expected = compute_reference_features(flows)
        np.testing.assert_array_equal(add_in_batches(flows, rng), expected, f"seed {seed}")
        maxima = np.maximum(maxima, expected.max(axis=1))
    assert maxima.all()


@pytest.mark.parametrize("seed", range(5))
def test_eviction_does_not_depend_on_batch_size(seed, monkeypatch):
    monkeypatch.setattr(transform, "BLOCK_FLOWS", 32)
    flows, rng = generate_flows(seed), np.random.default_rng(seed)
    flows = flows._replace(time_us=np.arange(600) * 1000, source=rng.integers(1, 60, 600, np.uint64))
    expected = HostFeatureTransform(16).add_flows(flows)
    assert (expected != compute_reference_features(flows)).any()
    np.testing.assert_array_equal(add_in_batches(flows, rng, 16), expected)


@pytest.mark.parametrize("seed", range(10))
def test_log_features_do_not_depend_on_row_order(seed):
    flows, order = generate_flows(seed), np.random.default_rng(seed).permutation(600)
    expected, actual = compute_log_features(flows), compute_log_features(flows.take_rows(order))
    for name in HOST_FEATURE_NAMES:
        np.testing.assert_array_equal(actual[name], expected[name][order])
