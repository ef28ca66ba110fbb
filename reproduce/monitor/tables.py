"""The tables of the study of `nkd monitor`. A range is over the seeds."""

from collections.abc import Iterable

import numpy as np

from nkd.report import Table
from reproduce.harness.study import Results
from reproduce.monitor.load import LIVE_FLOWS_PER_SECOND


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables of `results`, by title."""
    replays, live = results["replays"], results["live"]
    count_keys = ("flows", "incidents", "lines", "missing", "unexpected", "repeated")
    replay_title = f"Replay of {results['network']}, {results['days']:.0f} days, with {results['kill_count']} kills"
    latencies = [latency for entry in live for latency in entry["latencies"]]
    predict_flows, predict_megabytes = results["predict"]
    return {
        replay_title: Table(
            ["seed", "flows", "incidents", "lines", "missing lines", "other lines", "repeated lines"],
            [[str(seed), *(replay[key] for key in count_keys)] for seed, replay in enumerate(replays)],
        ),
        "Order of flows": Table(
            ["command", f"episodes found, of {results['episode_count']}", "other incidents"],
            [
                [name, *(", ".join(str(replay[name][index]) for replay in replays) for index in (0, 1))]
                for name in ("monitor", "predict")
            ],
        ),
        "Catching up, on generated flows": Table(
            ["workload", "flows", "flows per CPU second", "peak MB after a tenth", "peak MB", "checkpoint MB"],
            [
                _build_load_row("monitor", results["short"]),
                _build_load_row("monitor, one run", results["long"]),
                _build_load_row("monitor, a new source for each flow", results["spoofed"]),
                ["predict --group, one run", int(predict_flows), "", "", f"{predict_megabytes:.0f}", ""],
            ],
        ),
        "Following, on generated flows": Table(
            ["measure", "value"],
            [
                ["% of a core, idle", _format_range((entry["idle"] for entry in live), ".1f")],
                [
                    f"% of a core at {LIVE_FLOWS_PER_SECOND} flows a second",
                    _format_range((entry["steady"] for entry in live), ".1f"),
                ],
                [f"seconds from a line to its incident, {len(latencies)} scans", _format_range(latencies, ".2f")],
            ],
        ),
    }


def _build_load_row(name: str, runs: list[Results]) -> list[object]:
    flow_counts, cpu_seconds, megabytes = np.array([run["samples"] for run in runs]).T
    return [
        name,
        int(flow_counts[-1, 0]),
        _format_range((flow_counts[-1] / cpu_seconds[-1]).round(-3), ",.0f"),
        _format_range(megabytes[len(megabytes) // 10 - 1], ".0f") if len(megabytes) >= 10 else "",
        _format_range(megabytes[-1], ".0f"),
        _format_range((run["state_megabytes"] for run in runs), ".0f"),
    ]


def _format_range(values: Iterable[float], number_format: str) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, number_format) for value in (ordered[0], ordered[-1])))
