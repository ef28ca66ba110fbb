"""Result tables of the attribution and drift detection study."""

from typing import Any

from nkd.report import Table
from reproduce.alarms.attributions import SHAP
from reproduce.harness.stats import format_mean_std
from reproduce.harness.study import Results


def build_tables(results: Results) -> dict[str, Table]:
    return {
        "Alarms that the top three columns clear": _build_attribution_table(results["files"]),
        "When a model calls traffic unfamiliar": _build_drift_table(results["files"]),
        "What the check adds to reading and scoring generated traffic": _build_overhead_table(results["costs"]),
    }


def _build_attribution_table(files: dict[str, list[Any]]) -> Table:
    rows = []
    for name, seeds in files.items():
        runs = [seed["reasons"] for seed in seeds if "reasons" in seed]
        cleared = [
            format_mean_std((run[method]["cleared"] for run in runs if method in run), 1)
            for method in ("nkd", SHAP, "at random")
        ]
        times = [
            format_mean_std((run[method]["microseconds"] for run in runs if method in run), 0)
            for method in ("nkd", SHAP)
        ]
        rows.append([name, *cleared, *times])
    return Table(["cleared, %", "nkd", "SHAP", "three at random", "µs an alarm: nkd", "SHAP"], rows)


def _build_drift_table(files: dict[str, list[Any]]) -> Table:
    rows = []
    for name, seeds in files.items():
        for title in seeds[0]["unfamiliar"]:
            runs = [seed["unfamiliar"][title] for seed in seeds if title in seed["unfamiliar"]]
            delays = [run["pipe"] for run in runs if run["pipe"] is not None]
            warning_counts = [f"{count} of {len(runs)}" for count in (sum(run["file"] for run in runs), len(delays))]
            rows.append(
                [
                    name,
                    title,
                    format_mean_std((run["share"] for run in runs), 1),
                    *warning_counts,
                    max(delays, default=""),
                ]
            )
    return Table(
        ["model of", "on", "unfamiliar, %", "warned: a file", "a pipe", "after at most so many such rows"], rows
    )


def _build_overhead_table(runs: list[dict[str, float]]) -> Table:
    rows = [
        [name, format_mean_std((100 * run[name] / run["reading and scoring"] for run in runs), 1)]
        for name in ("file", "pipe")
    ]
    return Table(["checked as a", "added time, %"], rows)
