"""A generated Zeek-like log, and a model whose scores depend on every host feature."""

import dataclasses

import numpy as np
import pandas as pd

import nkd
from nkd.features import HOST_FEATURE_NAMES, compute_host_features
from nkd.model import Encoder, Student, TrainingProfile
from nkd.model.activation_statistics import ActivationStatistics
from nkd.nn import Network
from nkd.table import to_columns

START = 1_767_225_600


def generate_log(row_count=1500, seed=0):
    """Return flows of five sources over two hours, sorted by their distinct start times."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "ts": START + np.sort(rng.choice(7_200_000, row_count, replace=False)) / 1000,
            "uid": [f"C{index}" for index in range(row_count)],
            "id.orig_h": [f"192.0.2.{host}" for host in rng.integers(1, 6, row_count)],
            "id.orig_p": rng.integers(40_000, 60_000, row_count),
            "id.resp_h": [f"198.51.100.{host}" for host in rng.integers(1, 6, row_count)],
            "id.resp_p": rng.choice([22, 53, 80, 443], row_count),
            "proto": rng.choice(["tcp", "udp"], row_count, p=[0.9, 0.1]),
            "duration": (10 ** rng.uniform(-2, 3, row_count)).round(3),
            "orig_pkts": rng.integers(1, 20, row_count),
            "orig_ip_bytes": rng.integers(40, 3000, row_count),
            "resp_pkts": rng.integers(0, 20, row_count),
        }
    )


def create_host_detector(recipe):
    """Return a detector with a random student that reads host features before and after its other numeric column."""
    log = generate_log()
    detector = nkd.Detector(recipe, host_features=False).fit(log)
    columns = to_columns(log) | compute_host_features(log)
    names = [*HOST_FEATURE_NAMES[:2], "orig_ip_bytes", *HOST_FEATURE_NAMES[2:]]
    inputs = {name: [(0.0, float(columns[name].max()) + 1)] for name in names} | {"proto": ["tcp", "udp"]}
    encoder = Encoder.from_inputs(columns, inputs)
    network = Network.random((encoder.input_count, 32, 16, 2), np.random.default_rng(0), np.float32)
    student = Student(
        encoder, network, ("normal", "attack"), ActivationStatistics.from_network(network, encoder.encode(columns))
    )
    student = student.shift_threshold(float(np.quantile(student.score_rows(columns), 0.9)))
    profile = TrainingProfile.from_columns(encoder, columns)
    recipe_record = detector.model_.recipe._replace(guarded=False)
    detector.model_ = dataclasses.replace(detector.model_, student=student, profile=profile, recipe=recipe_record)
    return detector
