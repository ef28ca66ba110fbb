"""Replay a log to `nkd monitor`: in one run, or with rotations and kills at random moments."""

import signal
import time
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from reproduce.monitor.logs import CONN_HEADER, ROTATION_METHODS, append_bytes, rotate_log
from reproduce.monitor.process import MonitorProcess

WRITES_PER_FILE = 5
MAX_PAUSE_SECONDS = 0.3  # between two writes, or a write and a kill


def replay_uninterrupted(lines: Sequence[bytes], model_path: Path, directory: Path) -> list[str]:
    """Return the output of one run over a single file of `lines`, in the new `directory`."""
    directory.mkdir()
    (directory / "conn.log").write_bytes(CONN_HEADER + b"".join(lines))
    return _run_to_end(directory, model_path)


def replay_with_kills(
    lines: Sequence[bytes], model_path: Path, directory: Path, signals: Sequence[int], rng: np.random.Generator
) -> list[str]:
    """Return the output of runs that end by each of `signals`, and a last one, over `lines` in twice as many files.

    About half of the writes and rotations happen while no monitor runs. A write may end within a line.
    """
    directory.mkdir()
    writes = _write_log(lines, directory / "conn.log", 2 * len(signals), rng)
    for index, signal_number in enumerate(signals):
        with MonitorProcess(directory, model_path) as monitor:
            if index == 0 or rng.random() < 0.9:  # otherwise the signal may arrive during start-up
                monitor.wait_for_message("following")
            for _ in islice(writes, int(rng.integers(2 * WRITES_PER_FILE))):
                time.sleep(rng.uniform(0, MAX_PAUSE_SECONDS))
            time.sleep(rng.uniform(0, MAX_PAUSE_SECONDS))
            if monitor.stop_process(signal_number) not in (0, -signal_number, 128 + signal.SIGTERM):
                raise RuntimeError(f"nkd monitor failed: {monitor.read_messages()}")
        list(islice(writes, int(rng.integers(2 * WRITES_PER_FILE))))
    list(writes)
    return _run_to_end(directory, model_path)


def _write_log(lines: Sequence[bytes], path: Path, file_count: int, rng: np.random.Generator) -> Iterator[None]:
    """Write `lines` to `path` in `file_count` files, and yield after each write."""
    boundaries = np.sort(rng.choice(np.arange(1, len(lines)), file_count - 1, replace=False))
    for index, (start, stop) in enumerate(pairwise([0, *boundaries, len(lines)])):
        method = ROTATION_METHODS[rng.integers(len(ROTATION_METHODS))] if index else None
        if method:
            rotate_log(path, method)
        data = (b"" if method == "truncate" else CONN_HEADER) + b"".join(lines[start:stop])
        for first, last in pairwise([0, *np.sort(rng.integers(len(data), size=WRITES_PER_FILE - 1)), len(data)]):
            append_bytes(path, data[first:last])
            yield


def _run_to_end(directory: Path, model_path: Path) -> list[str]:
    with MonitorProcess(directory, model_path) as monitor:
        monitor.wait_for_end_of_log()
        monitor.stop_process()
        return monitor.output.read_text().splitlines()
