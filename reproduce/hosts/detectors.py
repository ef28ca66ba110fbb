"""Run nkd and the baselines on a scenario. Each gives a list of incidents."""

import json
from typing import Any

import numpy as np
import pandas as pd

from nkd._utils.arrays import Array
from nkd.features import compute_host_features
from nkd.model import Model, save_model
from nkd.model.incident_evidence import DEFAULT_INCIDENT_TIMEOUT, SECONDS_PER_HOUR
from nkd.schema.field_numbers import TCP
from nkd.schema.fields import COUNTER_FIELDS
from reproduce.harness.scratch import create_temporary_directory
from reproduce.hosts.benchmark import IncidentSpan, Scenario
from reproduce.speed.timing import run_python

# The defaults of Zeek's policy/misc/scan.zeek, which counts failed connections.
ZEEK_INTERVAL_SECONDS, ZEEK_HOST_THRESHOLD, ZEEK_PORT_THRESHOLD = 300, 25, 15
FOREST_FALSE_ALARM_RATE = 0.01
FLOW_COLUMNS = ["duration", "dst_port", "protocol", *COUNTER_FIELDS]


def run_predict(model: Model, flows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the lines that `nkd predict --group` writes for a file of `flows`."""
    with create_temporary_directory() as directory:
        log_path, model_path, output_path = (directory / name for name in ("log.csv", "model.npz", "output.jsonl"))
        flows.to_csv(log_path, index=False)
        save_model(model, model_path)
        run_python("-m", "nkd", "predict", log_path, "-m", model_path, "--group", "-o", output_path)
        return [json.loads(line) for line in output_path.read_text().splitlines()]


def list_spans(lines: list[dict[str, Any]]) -> list[IncidentSpan]:
    """Return the incidents in the output `lines`. Each source that a roll-up lists counts as one."""
    return [
        IncidentSpan(source, line["first"], line["last"])
        for line in lines
        for source in line["sources"] or [line["src_ip"]]
    ]


def find_zeek_alarms(flows: pd.DataFrame) -> Array:
    """Return a mask of the failed flows at which a source has reached one of Zeek's scan thresholds."""
    failed = flows[flows["dst_packets"] <= (flows["protocol"] == TCP)]
    failed = failed.assign(interval=failed["timestamp"] // ZEEK_INTERVAL_SECONDS)
    failed = failed.assign(is_new=~failed.duplicated(["interval", "src_ip", "dst_ip", "dst_port"]))
    host_counts, port_counts = (
        failed.groupby(["interval", "src_ip", key], observed=True)["is_new"].cumsum() for key in ("dst_port", "dst_ip")
    )
    is_scan = (host_counts >= ZEEK_HOST_THRESHOLD) | (port_counts >= ZEEK_PORT_THRESHOLD)
    return np.asarray(is_scan.reindex(flows.index, fill_value=False))


def find_forest_alarms(scenario: Scenario, seed: int) -> Array:
    """Return a mask of the test flows that an isolation forest flags, given the columns and host features of nkd."""
    from sklearn.ensemble import IsolationForest

    def build_matrix(flows: pd.DataFrame) -> Array:
        return np.asarray(np.log1p(flows[FLOW_COLUMNS].assign(**compute_host_features(flows)).fillna(0)))

    forest = IsolationForest(contamination=FOREST_FALSE_ALARM_RATE, random_state=seed)
    return np.asarray(forest.fit(build_matrix(scenario.training)).predict(build_matrix(scenario.test)) < 0)


def group_alarms(
    flows: pd.DataFrame,
    is_alarm: Array,
    min_alarms: int = 1,
    is_extreme: Array | bool = False,
    timeouts: Array | float = DEFAULT_INCIDENT_TIMEOUT,
) -> list[IncidentSpan]:
    """Apply nkd's incident rule, without roll-ups, to the alarms among the time-sorted `flows` all at once."""
    alarms = pd.DataFrame({"source": flows["src_ip"], "time": flows["timestamp"], "is_extreme": is_extreme})
    alarms = alarms.assign(end=alarms["time"] + timeouts)[is_alarm]
    sources = alarms["source"].factorize()[0]
    previous_ends = alarms["end"].groupby(sources).cummax().groupby(sources).shift()
    sessions = (~(alarms["time"] <= previous_ends)).groupby(sources).cumsum() * len(alarms) + sources
    hourly_counts = 1 + alarms.groupby([sessions, alarms["time"] // SECONDS_PER_HOUR]).cumcount()
    alarms["opened"] = alarms["time"].where(alarms["is_extreme"] | (hourly_counts >= min_alarms))
    incidents = alarms.groupby(sessions).agg(
        source=("source", "first"), first=("time", "min"), last=("time", "max"), opened=("opened", "min")
    )
    return [IncidentSpan(*row) for row in incidents.dropna().itertuples(index=False)]
