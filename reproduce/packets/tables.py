"""Result tables of the flow tracker study."""

import numpy as np

from nkd.report import RATE_HEADINGS, Table
from reproduce.harness.stats import format_mean_std, format_metrics
from reproduce.harness.study import Results

_RATES = ("recall", "false_alarm_rate", "auc")
_DEVICE_LABELS = {
    "flash": "flash, bytes",
    "ram": "RAM with the stack, bytes",
    "packets": "IP packets",
    "flows": "flows",
    "instructions": "instructions a packet outside scoring, mean",
    "most_instructions": "instructions a packet outside scoring, most",
}


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables by title."""
    captures = results["captures"]
    rates = [RATE_HEADINGS[key] for key in _RATES]
    tables = {
        "Detection by the float model": Table(
            ["capture", "columns", *rates], _build_rows(captures, "detection", _RATES)
        ),
        "Tables of several sizes, with c-int8": Table(
            ["capture", "table capacity", "nfstream's flows unchanged, %", "verdicts changed, %", *rates],
            _build_rows(captures, "tables", ("same_flows", "other_verdicts", *_RATES)),
        ),
        "Slow flows in a flood: % of packets in the longest piece": _build_flood_table(results["floods"]),
        "Thousands of packets a second on the host": Table(
            ["capture", "nkd", "nfstream", "times as many"],
            [[name, *_format_throughput(capture["host"])] for name, capture in captures.items()],
        ),
    }
    if all(capture["device"] for capture in captures.values()):
        rows = [
            [label, *(other_capture["device"][key] for other_capture in captures.values())]
            for key, label in _DEVICE_LABELS.items()
        ]
        tables["The firmware on a Cortex-M0, with 64 flows"] = Table(["", *captures], rows)
    return tables


def _build_rows(captures: Results, section: str, keys: tuple[str, ...]) -> list[list[str]]:
    return [
        [name, case, *format_metrics([seed[section][case] for seed in capture["seeds"]], keys, digits=1)]
        for name, capture in captures.items()
        for case in capture["seeds"][0][section]
    ]


def _build_flood_table(seeds: list[Results]) -> Table:
    rates = list(next(iter(seeds[0].values())))
    rows = [
        [flood_type, *format_metrics([seed[flood_type] for seed in seeds], rates, digits=0)] for flood_type in seeds[0]
    ]
    return Table(["each flow of the flood", *(f"{rate} a second" for rate in rates)], rows)


def _format_throughput(host: Results) -> list[str]:
    nkd_values, baseline_values = np.array(host["nkd"]), np.array(host["nfstream"])
    return [
        format_mean_std(values, digits=0)
        for values in (nkd_values / 1000, baseline_values / 1000, nkd_values / baseline_values)
    ]
