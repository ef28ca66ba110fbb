"""Describe the hardware and library versions on which results are measured."""

import os
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

LIBRARIES = ("emlearn", "lightgbm", "numpy", "onnxruntime", "pandas", "pyarrow", "scikit-learn", "torch")


def count_cores() -> int:
    """Return the number of cores available to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_machine() -> dict[str, Any]:
    """Return the processor name, the core count, and the versions of Python and the installed `LIBRARIES`."""
    description: dict[str, Any] = {
        "processor": _get_processor_name(),
        "cores": count_cores(),
        "python": platform.python_version(),
    }
    for library in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            description[library] = metadata.version(library)
    return description


def _get_processor_name() -> str:
    cpuinfo_path = Path("/proc/cpuinfo")
    lines = cpuinfo_path.read_text().splitlines() if cpuinfo_path.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
