"""Measure the speed, memory, idle load and latency of `nkd monitor` on generated flows, which stay on disk briefly."""

import math
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from reproduce.hosts.generated import OFFICE_HOURS, OFFICE_START, generate_office
from reproduce.monitor.logs import CONN_HEADER, append_bytes, format_conn_lines
from reproduce.monitor.process import MonitorProcess
from reproduce.speed.timing import run_python

BLOCK_SECONDS = 10_000  # a power of ten, so that replacing a time's leading digits moves a block
SOURCE_COUNT, SCANNED_PORT_COUNT = 250, 200
BLOCKS_PER_FILE = 5
LIVE_FLOWS_PER_SECOND = 100


def generate_block(flow_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return BLOCK_SECONDS of normal flows from SOURCE_COUNT hosts, whose TLS flows go to 65,536 addresses."""
    flows = generate_office(flow_count, rng)
    servers = [f"198.18.{index >> 8}.{index & 255}" for index in rng.integers(2**16, size=flow_count)]
    return flows.assign(
        timestamp=OFFICE_START + (flows["timestamp"] - OFFICE_START) * BLOCK_SECONDS / (3600 * OFFICE_HOURS),
        src_ip=[f"192.0.2.{index}" for index in rng.integers(SOURCE_COUNT, size=flow_count)],
        dst_ip=flows["dst_ip"].where(flows["dst_port"] == 53, servers),
    )


def generate_scan(flows: pd.DataFrame, source: str, start: float) -> pd.DataFrame:
    """Return a port scan by `source` that lasts a second from `start`, made of the first of `flows`."""
    ports = 1 + np.arange(SCANNED_PORT_COUNT)
    return flows[:SCANNED_PORT_COUNT].assign(
        timestamp=start + ports / SCANNED_PORT_COUNT, src_ip=source, dst_ip="203.0.113.7", dst_port=ports
    )


def iter_blocks(flow_count: int, block_count: int, is_spoofed: bool, rng: np.random.Generator) -> Iterator[bytes]:
    """Yield successive blocks of `flow_count` lines with one scan each. With `is_spoofed`, no source repeats."""
    flows = generate_block(flow_count - SCANNED_PORT_COUNT, rng)
    if is_spoofed:
        flows["src_ip"] = [f"2001:db8:0::{index >> 16:x}:{index & 0xFFFF:x}" for index in range(len(flows))]
    scan = generate_scan(flows, "203.0.113.66", OFFICE_START + BLOCK_SECONDS / 2)
    block, prefix = b"".join([b"\n", *format_conn_lines(pd.concat([flows, scan]))]), int(OFFICE_START // BLOCK_SECONDS)
    for index in range(block_count):
        moved = block.replace(b"\n%d" % prefix, b"\n%d" % (prefix + index))
        yield moved.replace(b"2001:db8:0:", b"2001:db8:%x:" % index)[1:]


def measure_catch_up(
    blocks: Iterator[bytes], model_path: Path, directory: Path, max_seconds: float = math.inf
) -> dict[str, Any]:
    """Return the flow count, the CPU time and the peak memory after each file of `blocks`, and the state's size.

    No file is begun after `max_seconds`.
    """
    deadline = time.monotonic() + max_seconds
    directory.mkdir()
    samples, flow_count, next_path = [], 0, directory / "next"
    with MonitorProcess(directory, model_path) as monitor:
        for first_block in blocks:
            next_path.write_bytes(CONN_HEADER)
            for block in [first_block, *islice(blocks, BLOCKS_PER_FILE - 1)]:
                append_bytes(next_path, block)
                flow_count += block.count(b"\n")
            next_path.replace(monitor.log)
            monitor.wait_for_end_of_log()
            samples.append([flow_count, monitor.read_cpu_seconds(), monitor.read_peak_megabytes()])
            if time.monotonic() > deadline:
                break
        monitor.stop_process()
        if f": {flow_count:,} flows" not in monitor.read_messages():
            raise RuntimeError(f"nkd monitor did not count {flow_count:,} flows: {monitor.read_messages()}")
    return {"samples": samples, "state_megabytes": Path(f"{monitor.output}.state").stat().st_size / 1e6}


def measure_predict_memory(blocks: Iterator[bytes], model_path: Path, directory: Path) -> list[float]:
    """Return the flow count of `blocks`, and the peak megabytes of `predict --group` on them as one file."""
    log, flow_count = directory / "long.log", 0
    log.write_bytes(CONN_HEADER)
    for block in blocks:
        append_bytes(log, block)
        flow_count += block.count(b"\n")
    usage = run_python("-m", "nkd", "predict", log, "-m", model_path, "--group")
    log.unlink()
    return [flow_count, usage.peak_megabytes]


def measure_live(
    model_path: Path, directory: Path, seconds: int, scan_count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Return the percentage of a core over `seconds` of silence and of steady traffic, and each scan's latency."""
    directory.mkdir()
    flows = generate_block(LIVE_FLOWS_PER_SECOND * (seconds + 3), rng)
    lines, step = format_conn_lines(flows), LIVE_FLOWS_PER_SECOND // 10
    results: dict[str, Any] = {"latencies": []}
    with MonitorProcess(directory, model_path) as monitor:
        append_bytes(monitor.log, CONN_HEADER + b"".join(lines[: 3 * LIVE_FLOWS_PER_SECOND]))
        monitor.wait_for_end_of_log()
        time.sleep(1)
        for name in ("idle", "steady"):
            start_time, start_cpu_seconds = time.monotonic(), monitor.read_cpu_seconds()
            for start in range(3 * LIVE_FLOWS_PER_SECOND, len(lines), step):
                if name == "steady":
                    append_bytes(monitor.log, b"".join(lines[start : start + step]))
                time.sleep(step / LIVE_FLOWS_PER_SECOND)
            results[name] = 100 * (monitor.read_cpu_seconds() - start_cpu_seconds) / (time.monotonic() - start_time)
        for index in range(scan_count):
            source = f"203.0.113.{100 + index}"
            scan = b"".join(format_conn_lines(generate_scan(flows, source, OFFICE_START + BLOCK_SECONDS + index)))
            time.sleep(rng.random())
            start_time = time.monotonic()
            append_bytes(monitor.log, scan)
            monitor.wait_for_output(source)
            results["latencies"].append(time.monotonic() - start_time)
    return results
