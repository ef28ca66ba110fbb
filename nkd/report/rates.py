"""Tabulate detection rates for `nkd train`, `nkd evaluate` and the studies."""

from collections.abc import Mapping, Sequence
from typing import Any

from nkd.model import OperatingPoint
from nkd.report.text import Table, format_percent

RATE_HEADINGS = {
    "accuracy": "accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "false_alarm_rate": "false alarms",
    "auc": "AUC",
}


def tabulate_rates(rates_by_name: Mapping[str, Mapping[str, Any]]) -> Table:
    """Return a table with one row of rates, in percent, for each entry of `rates_by_name`."""
    rows = [
        [name, *(_format_rate(rates[key]) if key in rates else "" for key in RATE_HEADINGS)]
        for name, rates in rates_by_name.items()
    ]
    return Table(["%", *RATE_HEADINGS.values()], rows)


def tabulate_thresholds(points: Sequence[OperatingPoint]) -> Table:
    """Return a table of the recall and false-alarm rate at each of the operating `points`."""
    rows = []
    for point in points:
        rate = f"{point.set_for:g}%" if point.supported else f"{point.set_for:g}% (too few normal rows)"
        rows.append([rate, format_percent(point.recall), format_percent(point.false_alarm_rate)])
    return Table(["threshold set for", "recall %", "false alarms %"], rows)


def _format_rate(rate: float | tuple[float, float] | None) -> str:
    """Return a percentage, or the bounds of an interval as `low-high`."""
    return "-".join(map(format_percent, rate)) if isinstance(rate, tuple) else format_percent(rate)
