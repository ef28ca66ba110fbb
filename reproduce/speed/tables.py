"""Result tables of the speed study."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nkd.report import Table
from reproduce.harness.study import Results
from reproduce.speed.timing import LOADS, ComparisonRow, ResourceUsage

UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}  # in seconds, largest first


def build_tables(results: Results) -> dict[str, Table]:
    groups = results["groups"]
    return {
        "Side by side: median (range)": _build_comparison_table(groups),
        "Scoring a table: a row's time, and the others' time as a multiple of it": _build_scoring_table(groups),
        "nkd train on generated traffic, and the others' time as a multiple of it": _build_train_table(groups),
        "Formats, on generated traffic: time as a multiple of only reading the file": _build_formats_table(groups),
        "Detector's methods on generated traffic": _build_methods_table(groups),
        "Commands on generated traffic": _build_commands_table(groups),
        "Host features, on generated Zeek logs: the CPU time of predict --group": _build_host_features_table(groups),
        "Machine": _build_machine_table(results),
    }


def _build_comparison_table(groups: dict[str, Any]) -> Table:
    rows = [_format_comparison(row) for group in groups.values() for row in group["rows"]]
    return Table(["workload", "nkd", "baseline", "its result", "nkd is"], rows)


def _format_comparison(row: ComparisonRow) -> list[str]:
    speed_up = float(np.median(row["theirs"]) / np.median(row["nkd"]))
    measured = f"{speed_up:.3g}x faster" if speed_up >= 1 else f"{1 / speed_up:.2f}x its time"
    return [row["work"], _format_duration(row["nkd"]), row["peer"], _format_duration(row["theirs"]), measured]


def _get_entries(groups: dict[str, Any], key: str) -> list[dict[str, Any]]:
    return [entry for group in groups.values() for entry in group.get(key, [])]


def _get_baseline_names(entries: list[dict[str, Any]]) -> list[str]:
    return [name for name in entries[0]["seconds"] if name != "nkd"] if entries else []


def _format_ratio(seconds: Sequence[float], reference_seconds: Sequence[float], digits: int = 1) -> str:
    """Format the median ratio of paired runs, with the range if there are several."""
    ratios = np.divide(seconds, reference_seconds)
    digits = 0 if np.median(ratios) >= 10 else digits
    text = f"{np.median(ratios):.{digits}f}x"
    return f"{text} ({ratios.min():.{digits}f}-{ratios.max():.{digits}f})" if len(ratios) > 1 else text


def _format_with_ratios(entry: dict[str, Any], baseline_names: list[str], divisor: int = 1) -> list[str]:
    nkd_values = entry["seconds"]["nkd"]
    return [
        _format_duration([duration / divisor for duration in nkd_values]),
        *(_format_ratio(entry["seconds"][name], nkd_values) for name in baseline_names),
    ]


def _build_scoring_table(groups: dict[str, Any]) -> Table:
    entries = _get_entries(groups, "tables")
    baseline_names = _get_baseline_names(entries)
    rows = [
        [entry["table"], entry["rows"], entry["load"], *_format_with_ratios(entry, baseline_names, entry["rows"])]
        for entry in entries
    ]
    return Table(["text as", "rows", "cores", "nkd", *baseline_names], rows)


def _build_train_table(groups: dict[str, Any]) -> Table:
    entries = _get_entries(groups, "train")
    baseline_names = _get_baseline_names(entries)
    rows = [[entry["rows"], entry["load"], *_format_with_ratios(entry, baseline_names)] for entry in entries]
    return Table(["rows", "cores", "nkd", *baseline_names], rows)


def _build_formats_table(groups: dict[str, Any]) -> Table:
    rows = []
    for entry in _get_entries(groups, "formats"):
        read_script = entry["seconds"]["reading"]
        ratios = [_format_ratio(entry["seconds"][name], read_script) for name in ("predict", "pick")]
        peaks = " and ".join(f"{peak:,.0f}" for peak in entry["peak_megabytes"])
        rows.append(
            [entry["format"], entry["rows"], _format_duration(read_script), f"{entry['alarms']:.1f}", *ratios, peaks]
        )
    headings = ["format", "flows", "reading", "alarms, %", "predict --alarms --reasons", "pick"]
    return Table([*headings, "peak MB, at half the flows and all"], rows)


def _build_methods_table(groups: dict[str, Any]) -> Table:
    entries = _get_entries(groups, "methods")
    rows = [[entry["method"], entry["rows"], *(_format_duration(entry[load]) for load in LOADS)] for entry in entries]
    return Table(["method", "rows", *LOADS], sorted(rows, key=lambda row: row[0]))


def _build_commands_table(groups: dict[str, Any]) -> Table:
    measured = _get_entries(groups, "scale")
    training_first = sorted(measured, key=lambda entry: entry["command"], reverse=True)
    rows = []
    for entry in training_first:
        runs = [ResourceUsage(*run) for run in entry["runs"]]
        time = _format_duration([run.seconds for run in runs])
        peak = max(run.peak_megabytes for run in runs)
        rows.append([entry["command"], entry["rows"], entry["columns"], time, f"{peak:,.0f}"])
    return Table(["nkd", "rows", "columns", "time", "peak memory, MB"], rows)


def _build_host_features_table(groups: dict[str, Any]) -> Table:
    rows = []
    for entry in _get_entries(groups, "host_features"):
        with_seconds, without_seconds = entry["seconds"]["with"], entry["seconds"]["without"]
        times = [_format_duration(without_seconds), _format_ratio(with_seconds, without_seconds, digits=2)]
        peaks = " and ".join(f"{entry['peak_megabytes'][name]:,.0f}" for name in ("without", "with"))
        rows.append([entry["rows"], entry["sources"], *times, peaks])
    return Table(["flows", "sources", "without", "with", "peak MB, without and with"], rows)


def _build_machine_table(results: Results) -> Table:
    rows = list(results["machine"].items())
    for group in results["groups"].values():
        rows += group.get("facts", {}).items()
    return Table(["", "measured"], rows)


def _format_duration(seconds: Sequence[float]) -> str:
    """Format the median of `seconds`, with the range if there are several runs."""
    median = float(np.median(seconds))
    unit = _select_unit(median)
    text = f"{_format_in_unit(median, unit)} {unit}"
    if len(seconds) > 1:
        text += f" ({_format_in_unit(min(seconds), unit)}-{_format_in_unit(max(seconds), unit)})"
    return text


def _select_unit(seconds: float) -> str:
    for unit, size in UNITS.items():
        if seconds >= size:
            return unit
    return "ns"


def _format_in_unit(seconds: float, unit: str) -> str:
    """Format `seconds` in `unit` to three significant digits, as 1230 rather than 1.23e+03."""
    rounded = float(f"{seconds / UNITS[unit]:.3g}")
    return f"{rounded:g}"
