"""Timing utilities. Implementations are interleaved so that changes in machine load affect them equally."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.errors import InputError, sanitise_text
from reproduce.harness.machine import count_cores

ComparisonRow = dict[str, Any]
MAX_ERROR_LENGTH = 300  # characters, from the end of a failed command's output
LOADS = ("idle", "busy")

# Occupies one core until its parent process exits.
_BUSY_LOOP_SCRIPT = """
import os
parent = os.getppid()
while os.getppid() == parent:
    sum(range(10**6))
"""

# A child process inherits its parent's peak memory, so commands start from this small launcher.
_LAUNCHER_SCRIPT = """
import os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
if hasattr(os, "wait4"):
    _, status, usage = os.wait4(child.pid, 0)
    peak_bytes = usage.ru_maxrss if sys.platform == "darwin" else usage.ru_maxrss * 1024
else:
    status = child.wait()
    peak_bytes = "nan"
print(time.perf_counter() - start, peak_bytes)
sys.exit(1 if status else 0)
"""


class ResourceUsage(NamedTuple):
    """Elapsed time and peak memory of one run of a command."""

    seconds: float
    peak_megabytes: float


@contextmanager
def apply_cpu_load(load: str) -> Iterator[None]:
    """Occupy all cores but one while the context is active, if `load` is "busy"."""
    processes = [
        subprocess.Popen([sys.executable, "-c", _BUSY_LOOP_SCRIPT])
        for _ in range(count_cores() - 1 if load == "busy" else 0)
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def time_interleaved(
    implementations: Mapping[str, Callable[[], object]], repeats: int, min_seconds: float = 0.0, pause: float = 0.0
) -> dict[str, list[float]]:
    """Return the seconds per call of each implementation, repeating a fast call for at least `min_seconds`."""
    seconds: dict[str, list[float]] = {name: [] for name in implementations}
    for _ in range(repeats):
        for name, workload in implementations.items():
            time.sleep(pause)
            call_count = 0
            start = time.perf_counter()
            while call_count == 0 or time.perf_counter() - start < min_seconds:
                workload()
                call_count += 1
            seconds[name].append((time.perf_counter() - start) / call_count)
    return seconds


def build_comparison_rows(
    workload: str, seconds: Mapping[str, Sequence[float]], divisor: int = 1
) -> list[ComparisonRow]:
    """Return one row per baseline in `seconds`, with the times divided by `divisor`."""
    divided = {name: [duration / divisor for duration in times] for name, times in seconds.items()}
    nkd_values = divided.pop("nkd")
    return [
        {"work": workload, "peer": baseline, "nkd": nkd_values, "theirs": baseline_values}
        for baseline, baseline_values in divided.items()
    ]


def check_agreement(description: str, nkd_values: Any, baseline_values: Any, tolerance: float) -> None:
    """Raise InputError if the values differ by more than `tolerance` (absolute up to 1, relative above)."""
    difference = float(np.max(np.abs(np.subtract(nkd_values, baseline_values)) / np.maximum(np.abs(nkd_values), 1)))
    if not difference <= tolerance:
        raise InputError(
            f"{description} differs from nkd by {difference:.2g}, which exceeds the tolerance of {tolerance:g}"
        )


def run_python(*arguments: object, directory: Path | None = None) -> ResourceUsage:
    """Run Python with `arguments` in `directory` and return its resource usage."""
    argv = [str(argument) for argument in arguments]
    launcher_argv = [sys.executable, "-c", _LAUNCHER_SCRIPT, sys.executable, *argv]
    process = subprocess.run(launcher_argv, cwd=directory, capture_output=True, text=True, check=False)
    if process.returncode:
        raise InputError(
            f"python {' '.join(argv)} failed: {sanitise_text(process.stderr[-MAX_ERROR_LENGTH:], MAX_ERROR_LENGTH)}"
        )
    seconds, peak_bytes = map(float, process.stdout.split())
    return ResourceUsage(seconds, peak_bytes / 1e6)
