"""Measure the detection rate, detection delay and overhead of the drift monitors."""

import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from nkd.data import generate
from nkd.model import Model, load_model
from nkd.model.out_of_distribution import OodDetector
from nkd.monitoring.drift import CHECK_INTERVAL, CusumDriftMonitor, DriftMonitor
from nkd.readers import ReadOptions, stream_batches
from nkd.table import Columns, Text, count_rows, take_rows
from reproduce.harness.scratch import create_temporary_directory

CIC_TIME_PATTERN = re.compile(r"Flow Duration|IAT|Active|Idle")  # CICFlowMeter columns in microseconds
TIMED_ROW_COUNT = 500_000


def evaluate_drift_detection(model: Model, table: Columns) -> dict[str, Any]:
    """Run both drift monitors on `table`.

    The result has the percentage of out-of-distribution rows ("share"), whether the batch monitor warns ("file"), and
    the number of such rows before the CUSUM monitor warns, or None ("pipe").
    """
    columns = model.student.encoder.read_columns(table)
    is_ood = OodDetector(model)(columns).is_ood
    warnings: list[str] = []
    file_monitor, stream_monitor, detection_delay = DriftMonitor(model), CusumDriftMonitor(model, warnings.append), None
    file_monitor.add_rows(columns)
    for start in range(0, count_rows(columns), CHECK_INTERVAL):
        stream_monitor.add_rows(take_rows(columns, slice(start, start + CHECK_INTERVAL)))
        if warnings:
            detection_delay = int(is_ood[: start + CHECK_INTERVAL].sum())
            break
    return {
        "share": 100 * float(is_ood.mean()),
        "file": file_monitor.get_warning() is not None,
        "pipe": detection_delay,
    }


def scale_min_max(columns: Columns) -> Columns:
    """Return `columns` with each numeric column scaled to [0, 1], as in many published copies of NSL-KDD."""
    return {
        name: column if isinstance(column, Text) else (column - column.min()) / (np.ptp(column) or 1)
        for name, column in columns.items()
    }


def convert_times_to_seconds(columns: Columns) -> Columns | None:
    """Return `columns` with CICFlowMeter's time columns in seconds, or None if there are none."""
    times = {name: columns[name] / 1e6 for name in columns if CIC_TIME_PATTERN.search(name)}
    return {**columns, **times} if times else None


def measure_overhead(row_count: int, run_count: int) -> list[dict[str, float]]:
    """Return, for each run, the seconds to read and score `row_count` generated rows and the seconds per monitor."""
    model = load_model()
    read_options = ReadOptions(model.student.encoder.numeric_columns, model.student.encoder.categorical_columns)

    def time_file(path: Path) -> dict[str, float]:
        monitors = {"file": DriftMonitor(model), "pipe": CusumDriftMonitor(model, lambda warning: None)}
        elapsed, start_time = dict.fromkeys(monitors, 0.0), time.perf_counter()
        batches = [parsed.columns for parsed in stream_batches(path, read_options) if parsed.batch.line_numbers]
        for columns in batches:
            model.student.compute_logits(columns)
        elapsed["reading and scoring"] = time.perf_counter() - start_time
        for name, monitor in monitors.items():
            start_time = time.perf_counter()
            for columns in batches:
                monitor.add_rows(columns)
            elapsed[name] = time.perf_counter() - start_time
        return elapsed

    with create_temporary_directory() as directory:
        path = directory / "flows.csv"
        generate(row_count).to_csv(path, index=False)
        return [time_file(path) for _ in range(run_count)]
