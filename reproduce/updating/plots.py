"""Plots of the update study. Lines show the mean over seeds and bands show the range."""

from typing import Any

import numpy as np

from nkd.report import RATE_HEADINGS
from nkd.report.plots import create_figure
from reproduce.harness.stats import HEADLINE_METRICS
from reproduce.harness.study import Results
from reproduce.harness.styles import get_extra_colour
from reproduce.updating.learners import FINE_TUNING, FROZEN, LIGHTGBM, MLP, UPDATE
from reproduce.updating.scenarios import PICKED, RANDOM
from reproduce.updating.tables import compute_forgetting

COLOURS = {name: get_extra_colour(index) for index, name in enumerate((UPDATE, FINE_TUNING, LIGHTGBM, MLP, FROZEN))}
PANEL_SIZE = (3.7, 3.6)  # inches


def create_plots(results: Results) -> dict[str, Any]:
    return {
        "labels": _plot_label_counts(results["shifted"]),
        "forgetting": _plot_sequential_updates(results["in a row"]),
    }


def _plot_label_counts(seeds: list[Any]) -> Any:
    figure, axes = create_figure(1, 3, PANEL_SIZE)
    counts = list(seeds[0][PICKED])
    lines = [*((name, PICKED) for name in seeds[0][PICKED][counts[0]]), (UPDATE, RANDOM)]
    for panel, key in zip(axes, HEADLINE_METRICS, strict=True):
        for name, strategy in lines:
            values = [[seed[strategy][count][name]["new"][key] for count in counts] for seed in seeds]
            _plot_mean_and_range(panel, list(map(int, counts)), values, name, strategy)
        panel.set_xscale("log")
        panel.set_xticks(list(map(int, counts)), counts)
        panel.minorticks_off()
        panel.set(xlabel="labels from the other half", ylabel=f"{RATE_HEADINGS[key]}, %")
    return _add_legend(figure, axes[0])


def _plot_sequential_updates(seeds: list[Any]) -> Any:
    figure, axes = create_figure(1, 4, (3.0, PANEL_SIZE[1]))
    for name in seeds[0][RANDOM]:
        runs = [seed[PICKED][name] for seed in seeds]
        updates = list(range(1, len(runs[0])))
        _plot_mean_and_range(axes[0], updates, [compute_forgetting(steps) for steps in runs], name, PICKED)
        for panel, key in zip(axes[1:], HEADLINE_METRICS, strict=True):
            _plot_mean_and_range(panel, updates, [[step[key] for step in steps[1:]] for steps in runs], name, PICKED)
    for panel, title in zip(
        axes, ["recall forgotten, points", *(f"{RATE_HEADINGS[key]}, %" for key in HEADLINE_METRICS)], strict=True
    ):
        panel.set(xlabel="updates", ylabel=title, xticks=updates)
    return _add_legend(figure, axes[0])


def _plot_mean_and_range(panel: Any, x_values: list[int], by_seed: list[list[float]], name: str, strategy: str) -> None:
    label, style = (name, "o-") if strategy == PICKED else (f"{name}, random labels", "s--")
    colour, z_order = COLOURS[name], 3 if name == UPDATE else 2
    panel.plot(x_values, np.mean(by_seed, axis=0), style, color=colour, markersize=3.5, label=label, zorder=z_order)
    panel.fill_between(x_values, np.min(by_seed, axis=0), np.max(by_seed, axis=0), color=colour, alpha=0.1, linewidth=0)


def _add_legend(figure: Any, panel: Any) -> Any:
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False, fontsize=9)
    return figure
