import copy

import numpy as np
import pandas as pd
import pytest

import nkd

FLOW_TYPES = {  # label, port, service, size
    "web": ("normal", 443, "ssl", 3000),
    "dns": ("normal", 53, "dns", 80),
    "scan": ("scan", 23, "-", 2),
    "flood": ("flood", 80, "http", 200_000),
    "backup": ("normal", 873, "rsync", 300_000),  # absent from training, and similar to a flood
    "tunnel": ("tunnel", 53, "dns", 400),  # absent from training, and similar to DNS
}


@pytest.fixture(scope="session")
def make_flows():
    """Return a function that generates the given row count of each flow type, and returns features and labels."""

    def create_flows(seed=0, **counts):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(
            [FLOW_TYPES[flow_type] for flow_type in counts for _ in range(counts[flow_type])],
            columns=["label", "dst_port", "service", "size"],
        )
        table["size"] *= rng.lognormal(0, 0.15, len(table))
        table["duration"] = rng.exponential(size=len(table))
        return table.drop(columns="label"), table["label"]

    return create_flows


@pytest.fixture(scope="session")
def trained_detectors(quick, make_flows):
    features, labels = make_flows(web=600, dns=600, scan=300, flood=300)
    return {
        "two classes": nkd.Detector(quick).fit(features, labels),
        "multiclass": nkd.Detector(quick, multiclass=True).fit(features, labels),
        "unlabelled": nkd.Detector(quick).fit(features[labels == "normal"]),
    }


@pytest.fixture
def detectors(trained_detectors, quick_updates):
    return {name: copy.copy(detector) for name, detector in trained_detectors.items()}


@pytest.fixture
def measure_alarm_rate(make_flows):
    """Return a function that gives the fraction of new rows of a flow type on which a detector raises an alarm."""
    return lambda detector, flow_type: np.mean(detector.score_rows(make_flows(seed=9, **{flow_type: 200})[0]) > 0)
