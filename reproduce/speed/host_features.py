"""Benchmark `predict --group` with host features against the same command without them."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from reproduce.harness.data import KddSource
from reproduce.harness.scratch import create_temporary_directory
from reproduce.speed.flow_files import START_SECONDS, ZEEK, ZEEK_HEADER, generate_flows
from reproduce.speed.timing import run_python

FLOWS_PER_SECOND = 5
TRAINING_FLOWS, SAMPLE_FLOWS = 50_000, 2000
BLOCK_FLOWS = 500_000  # generated once, and repeated at later times
DESTINATION_COUNT = 30
WORKLOADS = ((1_000_000, False), (10_000_000, False), (1_000_000, True))  # flows, and whether sources are spoofed
FLAGS = {"with": "--host-features", "without": "--no-host-features"}


def benchmark_host_features(source: KddSource, repeats: int) -> dict[str, Any]:
    """Measure the CPU time and the peak memory of both models on each of WORKLOADS, in alternating runs."""
    entries = []
    with create_temporary_directory() as directory:
        log, output = directory / "conn.log", directory / "incidents.csv"
        _write_log(log, SAMPLE_FLOWS if source.is_generated else TRAINING_FLOWS, is_spoofed=False, seed=0)
        for name, flag in FLAGS.items():
            run_python("-m", "nkd", "train", log, "--unlabelled", flag, "-o", directory / name)
        for flow_count, is_spoofed in [(SAMPLE_FLOWS, False)] if source.is_generated else WORKLOADS:
            source_count = _write_log(log, flow_count, is_spoofed, seed=1)
            seconds: dict[str, list[float]] = {name: [] for name in FLAGS}
            peaks = {}
            for name in list(FLAGS) * repeats:
                start = _get_child_cpu_seconds()
                usage = run_python("-m", "nkd", "predict", log, "-m", directory / name, "--group", "-o", output)
                seconds[name].append(_get_child_cpu_seconds() - start)
                peaks[name] = usage.peak_megabytes
            entries.append({"rows": flow_count, "sources": source_count, "seconds": seconds, "peak_megabytes": peaks})
    return {"rows": [], "host_features": entries}


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _write_log(path: Path, flow_count: int, is_spoofed: bool, seed: int) -> int:
    """Write a Zeek log, in the order in which its flows end, and return its number of sources."""
    rng, block_size = np.random.default_rng(seed), min(flow_count, BLOCK_FLOWS)
    flows = generate_flows(block_size, seed, ZEEK)
    flows["id.resp_h"] = [f"198.51.100.{host}" for host in rng.integers(DESTINATION_COUNT, size=block_size)]
    flows["ts"] = np.arange(block_size) / FLOWS_PER_SECOND
    flows = flows.iloc[np.argsort(flows["ts"] + flows["duration"])]
    times, sources = flows.pop("ts").to_numpy(), flows.pop("id.orig_h").tolist()
    tails = flows.to_csv(sep="\t", index=False, header=False).splitlines()
    with path.open("w") as file:
        file.write(ZEEK_HEADER)
        for start in range(0, flow_count, block_size):
            if is_spoofed:
                sources = [f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(start, start + block_size)]
            rows = zip((START_SECONDS + start / FLOWS_PER_SECOND + times).tolist(), sources, tails, strict=True)
            file.writelines(f"{time:.6f}\t{source}\t{tail}\n" for time, source, tail in rows)
    return flow_count if is_spoofed else len(set(sources))
