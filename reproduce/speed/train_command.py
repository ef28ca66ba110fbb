"""Benchmark `nkd train` against another nkd release and against fitting LightGBM to the same file."""

import compileall
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from reproduce.harness.baselines import find_installed
from reproduce.harness.data import KddSource
from reproduce.harness.scratch import create_temporary_directory
from reproduce.speed.commands import NSL_KDD_ROWS, SAMPLE_BASE_ROWS, FileSize, write_traffic
from reproduce.speed.timing import LOADS, apply_cpu_load, run_python, time_interleaved

SMALL_ROWS = 5000

_LIGHTGBM_SCRIPT = """
import sys, lightgbm, pandas
table = pandas.read_csv(sys.argv[1]).drop(columns="origin")
attack = table.pop("label") != "normal"
table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
lightgbm.LGBMClassifier(verbose=-1).fit(table, attack)
"""


def benchmark_train_command(source: KddSource, repeats: int, release: Path | None) -> dict[str, Any]:
    """Time subprocesses with the default recipe and thread counts. The largest file is timed once."""
    sizes = (SAMPLE_BASE_ROWS,) if source.is_generated else (SMALL_ROWS, NSL_KDD_ROWS, 10 * NSL_KDD_ROWS)
    measurements = []
    with create_temporary_directory() as directory:
        flows = directory / "flows.csv"
        source_directories: dict[str, Path | None] = {"nkd": None}
        if release:
            compileall.compile_dir(release / "nkd", quiet=2)
            version = runpy.run_path(str(release / "nkd" / "__init__.py"))["__version__"]
            source_directories[f"release {version}"] = release  # python -m searches the working directory first
        baselines = {
            name: partial(run_python, "-c", _LIGHTGBM_SCRIPT, flows)
            for name in find_installed({"LightGBM": "lightgbm"})
        }
        for size in sizes:
            write_traffic(flows, FileSize(size), chunk_rows=NSL_KDD_ROWS)
            for load, flags in [*((load, ()) for load in LOADS), (LOADS[0], ("--unlabelled",))]:
                arguments = ("-m", "nkd", "train", flows, *flags, "-o", directory / "model.npz")
                implementations: dict[str, Callable[[], object]] = {
                    name: partial(run_python, *arguments, directory=path) for name, path in source_directories.items()
                }
                with apply_cpu_load(load):
                    seconds = time_interleaved(implementations | baselines, repeats if size <= NSL_KDD_ROWS else 1)
                measurements.append(
                    {"rows": f"{size:,}, no labels" if flags else size, "load": load, "seconds": seconds}
                )
    return {"rows": [], "train": measurements}
