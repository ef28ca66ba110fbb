"""Generated traffic: five attacks made of a network's own TLS flows, and an office network for `--sample`."""

import numpy as np
import pandas as pd

from nkd._utils.arrays import Array
from nkd.schema.field_numbers import TCP, UDP

TLS_PORT = 443
UPLOAD_BYTES, UPLOAD_FLOW_COUNT = 170e6, 3000
UPLOAD_TEMPLATE_COUNT = 50  # the flows that are nearest to the upload's mean size
OFFICE_START, OFFICE_HOURS, OFFICE_HOST_COUNT = 1.8e9, 24, 5


def generate_attacks(network: pd.DataFrame, rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Return attacks whose flows are answered TLS flows of `network`, with new times and destination addresses."""
    tls = network[(network["dst_port"] == TLS_PORT) & (network["protocol"] == TCP) & (network["dst_packets"] > 1)]
    upload_templates = tls.iloc[np.argsort(np.abs(tls["src_bytes"] - UPLOAD_BYTES / UPLOAD_FLOW_COUNT))]

    def retime_flows(templates: pd.DataFrame, seconds: Array) -> pd.DataFrame:
        flows = templates.sample(len(seconds), replace=True, random_state=rng)
        return flows.assign(timestamp=np.sort(seconds), dst_ip="203.0.113.7")

    upload = retime_flows(upload_templates[:UPLOAD_TEMPLATE_COUNT], rng.uniform(0, 3600, UPLOAD_FLOW_COUNT))
    scaled_bytes = (upload["src_bytes"] * UPLOAD_BYTES / upload["src_bytes"].sum()).round()
    scanned_hosts = [f"198.18.{index // 256}.{index % 256}" for index in range(1000)]
    return {
        "a beacon each minute for 10 hours": retime_flows(tls, 60.0 * np.arange(600)),
        "5 attempts a second for 10 minutes": retime_flows(tls, rng.uniform(0, 600, 3000)),
        "500 flows a second for 10 seconds": retime_flows(tls, rng.uniform(0, 10, 5000)),
        "1,000 hosts in a minute": retime_flows(tls, rng.uniform(0, 60, 1000)).assign(dst_ip=scanned_hosts),
        "170 MB in 3,000 flows, in an hour": upload.assign(src_bytes=scaled_bytes),
    }


def generate_office(flow_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return a day of TLS and DNS flows from a few hosts."""
    is_dns = rng.random(flow_count) < 0.3
    packets = np.where(is_dns, 1, 5 + rng.poisson(12, flow_count))
    return pd.DataFrame(
        {
            "timestamp": OFFICE_START + np.sort(rng.uniform(0, 3600 * OFFICE_HOURS, flow_count)),
            "duration": np.where(is_dns, 0.02, 2) * rng.lognormal(0, 0.7, flow_count),
            "src_ip": [f"192.0.2.{index}" for index in rng.integers(10, 10 + OFFICE_HOST_COUNT, flow_count)],
            "src_port": rng.integers(49_152, 65_536, flow_count),
            "dst_ip": [f"198.51.100.{index}" for index in np.where(is_dns, 1, rng.integers(2, 80, flow_count))],
            "dst_port": np.where(is_dns, 53, TLS_PORT),
            "protocol": np.where(is_dns, UDP, TCP),
            "src_packets": packets,
            "dst_packets": packets,
            "src_bytes": (packets * np.where(is_dns, 70, rng.lognormal(6.5, 0.9, flow_count))).round(),
            "dst_bytes": (packets * np.where(is_dns, 150, rng.uniform(200, 1400, flow_count))).round(),
        }
    )
