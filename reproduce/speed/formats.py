"""Benchmark `predict` and `pick` on each input format, against only reading the file."""

from functools import partial
from pathlib import Path
from typing import Any

from reproduce.harness.baselines import find_installed
from reproduce.harness.data import KddSource
from reproduce.harness.scratch import create_temporary_directory
from reproduce.speed.flow_files import FORMATS, FlowFormat
from reproduce.speed.timing import run_python, time_interleaved

TRAINING_FLOWS = 5000  # unlabelled, so about 1% of traffic from the same distribution raises an alarm
SAMPLE_FLOWS = 2000


def benchmark_formats(source: KddSource, repeats: int) -> dict[str, Any]:
    """Time each command as a subprocess, for every format whose required module is installed."""
    measurements = []
    for name in find_installed({name: flow_format.required_module for name, flow_format in FORMATS.items()}):
        count = SAMPLE_FLOWS if source.is_generated else FORMATS[name].flows
        with create_temporary_directory() as directory:
            measurements.append(
                {"format": name, "rows": count} | _measure_format(FORMATS[name], count, repeats, directory)
            )
    return {"rows": [], "formats": measurements}


def _measure_format(flow_format: FlowFormat, count: int, repeats: int, directory: Path) -> dict[str, Any]:
    flows, model, alarms = directory / "flows", directory / "model.npz", directory / "alarms.csv"
    flow_format.write(flows, TRAINING_FLOWS, 0)
    run_python("-m", "nkd", "train", flows, "--unlabelled", "-o", model)
    implementations = {
        "reading": partial(run_python, "-c", f"path = {str(flows)!r}; {flow_format.read_script}"),
        "predict": partial(
            run_python, "-m", "nkd", "predict", flows, "-m", model, "--alarms", "--reasons", "-o", alarms
        ),
        "pick": partial(run_python, "-m", "nkd", "pick", flows, "-m", model, "-o", directory / "asked.csv"),
    }
    peaks = []
    for size in (count // 2, count):
        flow_format.write(flows, size, 1)
        peaks.append(max(implementations[name]().peak_megabytes for name in ("predict", "pick")))
    alarm_count = alarms.read_bytes().count(b"\n") - 1
    return {
        "seconds": time_interleaved(implementations, repeats),
        "alarms": 100 * alarm_count / count,
        "peak_megabytes": peaks,
    }
