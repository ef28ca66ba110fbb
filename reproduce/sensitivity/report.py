"""Report the sensitivity analysis as a table and a plot."""

from typing import Any

import numpy as np

from nkd.report import Table
from nkd.report.plots import create_figure
from reproduce.harness.evaluation import INVALID_PREFIX
from reproduce.harness.stats import HEADLINE_HEADINGS, HEADLINE_METRICS, compute_paired_difference, format_metrics
from reproduce.harness.study import Results
from reproduce.harness.styles import get_method_colour, get_method_marker
from reproduce.sensitivity.measure import DEFAULT


def _group_runs(results: Results) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """Return the per-seed rates by (change, method), with the methodologically invalid changes last."""
    seeds = results["seeds"]
    valid_changes = [change for change in seeds[0] if not change.startswith(INVALID_PREFIX)]
    invalid_changes = [change for change in seeds[0] if change.startswith(INVALID_PREFIX)]
    runs = {}
    for change in valid_changes + invalid_changes:
        for method in seeds[0][change]:
            runs[change, method] = [seed[change][method] for seed in seeds]
    return runs


def build_tables(results: Results) -> dict[str, Table]:
    """Return the table of each change's rates and its F1 difference from the default, keyed by title."""
    runs = _group_runs(results)
    rows = []
    for (change, method), seeds in runs.items():
        difference = "" if change == DEFAULT else compute_paired_difference(seeds, runs[DEFAULT, method])
        rows.append([change, method, *format_metrics(seeds), difference])
    return {
        "One change at a time": Table(["change", "method", *HEADLINE_HEADINGS, "F1 against the default [95%]"], rows)
    }


def draw_plots(results: Results) -> dict[str, Any]:
    """Return the plot of each change's paired differences from the default, keyed by name."""
    runs = _group_runs(results)
    keys = [(change, method) for change, method in runs if change != DEFAULT]
    figure, axes = create_figure(1, 3, (4, 0.27 * len(keys) + 1), sharey=True)
    for panel, metric, heading in zip(axes, HEADLINE_METRICS, HEADLINE_HEADINGS, strict=True):
        for index, (change, method) in enumerate(keys):
            interval = compute_paired_difference(runs[change, method], runs[DEFAULT, method], metric)
            half_width = interval.mean - interval.low if np.isfinite(interval.low) else None
            fill = "none" if change.startswith(INVALID_PREFIX) else "full"
            style = {"fmt": get_method_marker(method), "color": get_method_colour(method), "fillstyle": fill}
            panel.errorbar(interval.mean, index, xerr=half_width, **style)
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set(xlabel=f"change in {heading}, points")
    labels = [f"{change} ({method})" for change, method in keys]
    axes[0].set(yticks=range(len(keys)), yticklabels=labels, ylim=(len(keys) - 0.5, -0.5))
    figure.suptitle("Paired differences from the default, with 95% intervals")
    return {"changes": figure}
