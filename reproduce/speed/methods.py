"""Benchmark the slower methods of `Detector` in process, with default thread counts."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import nkd
from nkd.data import generate
from reproduce.harness.data import KddSource
from reproduce.speed.commands import LABEL_COUNT, SAMPLE_BASE_ROWS
from reproduce.speed.timing import LOADS, apply_cpu_load, time_interleaved

SIZES = (20_000, 200_000)


def benchmark_methods(source: KddSource, repeats: int) -> dict[str, Any]:
    """Time each method for every table size in SIZES and every CPU load in LOADS."""
    sizes = (SAMPLE_BASE_ROWS,) if source.is_generated else SIZES
    detector = nkd.Detector().fit(*_generate_traffic(sizes[0], seed=0))
    measurements = []
    for size in sizes:
        calls = _build_method_calls(detector, *_generate_traffic(size, seed=1))
        by_load = {}
        for load in LOADS:
            with apply_cpu_load(load):
                by_load[load] = time_interleaved(calls, repeats if size == sizes[0] else 1)
        measurements += [
            {"method": name, "rows": size} | {load: by_load[load][name] for load in LOADS} for name in calls
        ]
    return {"rows": [], "methods": measurements}


def _generate_traffic(rows: int, seed: int, novel: bool = False) -> tuple[Any, Any]:
    table = generate(rows, seed, novel=novel)
    return table, table.pop("label")


def _build_method_calls(detector: nkd.Detector, table: Any, labels: Any) -> dict[str, Callable[[], object]]:
    labelled_samples = _generate_traffic(LABEL_COUNT, seed=2, novel=True)
    return {
        "fit": lambda: nkd.Detector().fit(table, labels),
        "fit, no labels": lambda: nkd.Detector().fit(table),
        "explain": partial(detector.explain, table),
        "unfamiliar": partial(detector.unfamiliar, table),
        "pick": partial(detector.pick, table),
        "update": lambda: deepcopy(detector).update(*labelled_samples, traffic=table),
    }
