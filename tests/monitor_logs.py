"""A generated day with scans and background probes, as the lines of each log that `nkd monitor` reads."""

import json
from functools import cache

import numpy as np
import pandas as pd

import nkd
from reproduce.harness.recipes import QUICK_ROBUST
from reproduce.hosts.generated import OFFICE_START, generate_attacks, generate_office
from reproduce.monitor.load import generate_scan
from reproduce.monitor.logs import CONN_HEADER, format_conn_lines

SCANNERS, BEACON_SOURCE = ("203.0.113.66", "2001:db8::66"), "192.0.2.66"
FORMATS = ("zeek", "zeek json", "suricata")
CONN_NAMES = CONN_HEADER.decode().splitlines()[2].split("\t")[1:]


@cache
def generate_flows(seed):
    """Return normal flows for seed 0, and otherwise also two scans, a beacon and an hour of 40 small incidents."""
    rng = np.random.default_rng(seed)
    flows = generate_office(2000, rng)
    if not seed:
        return flows
    scans = [generate_scan(flows, source, OFFICE_START + 30_000 * index) for index, source in enumerate(SCANNERS, 1)]
    beacon = next(iter(generate_attacks(flows, rng).values())).assign(src_ip=BEACON_SOURCE)
    probes = flows[:40].assign(src_ip=[f"100.64.0.{index}" for index in range(40)], src_bytes=1e9)
    probes["timestamp"] = OFFICE_START + 7200 + 80 * np.arange(40)
    return pd.concat([flows, *scans, beacon.assign(timestamp=beacon["timestamp"] + OFFICE_START), probes])


def generate_lines(log_format="zeek", seed=1):
    """Return the header and the other lines of a log."""
    lines = format_conn_lines(generate_flows(seed))
    if log_format == "zeek":
        return CONN_HEADER, lines
    records = [
        {
            name: json.loads(value) if value.replace(".", "", 1).isdigit() else value
            for name, value in zip(CONN_NAMES, line.decode().split(), strict=True)
            if value != "-"
        }
        for line in lines
    ]
    if log_format == "suricata":
        records = [event for record in records for event in _make_suricata_events(record)]
    return b"", [json.dumps(record).encode() + b"\n" for record in records]


def save_model(log_format, directory, seed=0):
    """Train on normal flows in `log_format`, and return the model's path."""
    header, lines = generate_lines(log_format, seed=0)
    (directory / "training.log").write_bytes(header + b"".join(lines))
    path = directory / f"{log_format} {seed}.npz"
    nkd.Detector(QUICK_ROBUST, seed).fit(nkd.read(directory / "training.log")).save(path)
    return path


def _make_suricata_events(record):
    start = pd.Timestamp(record["ts"], unit="s", tz="Asia/Tokyo").strftime("%Y-%m-%dT%H:%M:%S.%f%z")
    event = {"timestamp": start, "flow_id": 1, "src_ip": record["id.orig_h"], "src_port": record["id.orig_p"]}
    event |= {"dest_ip": record["id.resp_h"], "dest_port": record["id.resp_p"], "proto": record["proto"].upper()}
    counters = {"pkts_toserver": record["orig_pkts"], "pkts_toclient": record["resp_pkts"]}
    counters |= {"bytes_toserver": record["orig_bytes"], "bytes_toclient": record["resp_bytes"]}
    if record["id.resp_p"] == 53:
        yield event | {"event_type": "netflow", "netflow": {"pkts": 1}}
    yield event | {"event_type": "flow", "flow": counters | {"start": start, "age": int(record["duration"])}}
