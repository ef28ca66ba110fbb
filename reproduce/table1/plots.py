"""Plot the results of Table 1."""

from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.report.plots import create_figure
from reproduce.harness.evaluation import FALSE_ALARM_GRID, RECALL_GRID
from reproduce.harness.stats import HEADLINE_METRICS, ConfidenceInterval, get_headline_headings, stack_metric
from reproduce.harness.study import Results
from reproduce.harness.styles import (
    BLACK,
    GREY,
    format_tick_label,
    get_line_style,
    get_method_colour,
    get_method_marker,
)
from reproduce.table1.claims import RunsBySeed, build_claims, compute_recalls, group_by_method
from reproduce.table1.diagram import draw_method_diagram
from reproduce.table1.paper import PUBLISHED_RATES

BAR_WIDTH = 0.14  # relative to a distance of 1 between groups of bars
BASELINE = "kd"  # differences from this method are plotted, because the distilled students' curves nearly coincide
RunsByMethod = dict[str, RunsBySeed]


def draw_plots(results: Results) -> dict[str, Any]:
    """Return the figures for `results`, by name."""
    runs = group_by_method(results)
    published = PUBLISHED_RATES if results["is_the_papers"] else {}
    figures = {
        "rates": _plot_rates(runs, published, get_headline_headings(results["multiclass"])),
        "claims": _plot_claims(results),
        "learning": _plot_learning_curves(runs),
        "curves": _plot_roc_curves(runs, published),
        "recall": _plot_recall(runs),
    }
    sizes = (runs[method][0][0]["parameters"] for method in ("teacher", "proposed"))
    return figures | {"method": draw_method_diagram(*sizes)}


def _concatenate_metric(runs_by_seed: RunsBySeed, key: str) -> Array:
    """Return metric `key` of all students of all seeds, concatenated along the first axis."""
    return np.concatenate(stack_metric(runs_by_seed, key))


def _compute_std(values: Array) -> Array | None:
    """Return the sample standard deviation of `values` along the first axis, or None for a single value."""
    return values.std(axis=0, ddof=1) if len(values) > 1 else None


def _add_legend_above(figure: Any, panel: Any) -> None:
    handles, labels = panel.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False, handlelength=3)


def _plot_rates(runs: RunsByMethod, published: dict[str, dict[str, float]], headings: list[str]) -> Any:
    """Plot each method's headline metrics, with the `published` values if there are any."""
    figure, axes = create_figure(1, 3, (3.7, 3.4), sharey=True)
    for panel, key, title in zip(axes, HEADLINE_METRICS, headings, strict=True):
        for index, (method, runs_by_seed) in enumerate(runs.items()):
            values, colour = _concatenate_metric(runs_by_seed, key), get_method_colour(method)
            panel.plot(values, np.full(len(values), index + 0.25), "|", color=colour, alpha=0.5)
            panel.errorbar(values.mean(), index, xerr=_compute_std(values), fmt=get_method_marker(method), color=colour)
        if published:
            published_values = [published[method].get(key, np.nan) for method in runs]
            panel.plot(published_values, range(len(runs)), "D", color=BLACK, fillstyle="none", label="the paper")
        panel.set(xlabel=f"{title}, %", yticks=range(len(runs)), yticklabels=list(runs), ylim=(len(runs) - 0.4, -0.6))
    axes[0].plot([], "|", color=GREY, label="each network")
    axes[0].plot([], "o-", color=GREY, label="mean ± s.d.")
    _add_legend_above(figure, axes[0])
    return figure


def _plot_claims(results: Results) -> Any:
    """Plot each F1 claim's gain, with its unadjusted and Bonferroni-adjusted intervals."""
    figure, (panel,) = create_figure(panel_size=(8.5, 3.8))
    all_claims = build_claims(results)
    claims = [claim for claim in all_claims if claim.methods]
    for index, claim in enumerate(claims):
        unadjusted = ConfidenceInterval.from_differences(claim.differences)
        adjusted = ConfidenceInterval.from_differences(claim.differences, comparison_count=len(all_claims))
        for interval, width, label in ((adjusted, 1.2, "allowing for all claims"), (unadjusted, 4, "95% interval")):
            style = {"color": GREY, "linewidth": width, "solid_capstyle": "butt", "label": None if index else label}
            panel.plot([interval.low, interval.high], [index, index], **style)
        panel.plot(unadjusted.mean, index, "o", color=GREY, markerfacecolor="white", label=None if index else "nkd")
        if claim.claimed_gain is not None:
            panel.plot(
                claim.claimed_gain, index, "D", color=BLACK, fillstyle="none", label=None if index else "the paper"
            )
    panel.axvline(0, color=BLACK, linewidth=0.8)
    panel.set_yticks(range(len(claims)), [claim.text for claim in claims])
    panel.set(xlabel=f"gain in {claims[0].metric}, points", ylim=(len(claims) - 0.5, -0.5))
    _add_legend_above(figure, panel)
    return figure


def _plot_learning_curves(runs: RunsByMethod) -> Any:
    """Plot the teachers' losses, the students' validation errors, and their differences from `BASELINE`."""
    figure, axes = create_figure(2, 3, (4, 3.2))
    teacher_panel, error_panel, *difference_panels = axes
    for seed, (run,) in enumerate(runs["teacher"]):
        training, validation = np.transpose(run["curve"])
        epochs = 1 + np.arange(len(training))
        for values, name, dashes in ((training, "training", ":"), (validation, "validation", "-")):
            teacher_panel.plot(
                epochs, values, dashes, color=get_method_colour("teacher"), alpha=0.6, label=None if seed else name
            )
    baseline = stack_metric(runs[BASELINE], "curve")[..., 1]
    epochs = 1 + np.arange(baseline.shape[-1])
    for method, runs_by_seed in runs.items():
        if method != "teacher":
            error_panel.plot(
                epochs, _concatenate_metric(runs_by_seed, "curve")[..., 1].mean(axis=0), **get_line_style(method)
            )
    for panel, method in _assign_difference_panels(difference_panels, runs):
        _draw_difference(panel, epochs, stack_metric(runs[method], "curve")[..., 1] - baseline, method)
        panel.set(title=f"{method} less {BASELINE}", ylabel="validation error, points [95%]")
    teacher_panel.set(title="each teacher", ylabel="cross-entropy", ylim=(0, None))
    teacher_panel.legend()
    error_panel.set(title="students: the mean", ylabel="validation error, %", ylim=(0, None))
    for panel in axes:
        panel.set(xlabel="epoch")
        panel.xaxis.get_major_locator().set_params(integer=True)
    _add_legend_above(figure, error_panel)
    return figure


def _assign_difference_panels(panels: list[Any], runs: RunsByMethod) -> list[tuple[Any, str]]:
    """Pair `panels` with the non-baseline student methods, and draw a zero line. Distilled methods share a y axis."""
    methods = [method for method in runs if method not in ("teacher", BASELINE)]
    for panel in panels:
        panel.axhline(0, **get_line_style(BASELINE))
    for panel in panels[2:]:
        panel.sharey(panels[1])
    return list(zip(panels, methods, strict=True))


def _draw_difference(panel: Any, x: Array, differences: Array, method: str) -> None:
    """Draw the mean of `differences`, shape (seed_count, student_count, len(x)), with pointwise intervals."""
    means, lows, highs = np.transpose(
        [ConfidenceInterval.from_differences(differences[..., point]) for point in range(len(x))]
    )
    panel.plot(x, means, **get_line_style(method))
    if len(differences) > 1:
        panel.fill_between(x, lows, highs, color=get_method_colour(method), alpha=0.15, linewidth=0)


def _plot_roc_curves(runs: RunsByMethod, published: dict[str, dict[str, float]]) -> Any:
    """Plot the mean ROC and precision-recall curves, and the ROC differences from `BASELINE`."""
    figure, axes = create_figure(2, 3, (4, 3.2))
    roc_panel, precision_panel, *difference_panels = axes
    for method, runs_by_seed in runs.items():
        roc_panel.plot(
            FALSE_ALARM_GRID, _concatenate_metric(runs_by_seed, "roc").mean(axis=0), **get_line_style(method)
        )
        precision_panel.plot(
            RECALL_GRID, _concatenate_metric(runs_by_seed, "precision_recall").mean(axis=0), **get_line_style(method)
        )
    if point := published.get("proposed"):
        style = {"color": BLACK, "fillstyle": "none", "label": "the paper's proposed"}
        roc_panel.plot(point["false_alarm_rate"], point["recall"], "D", **style)
        precision_panel.plot(point["recall"], point["precision"], "D", **style)
    roc_panel.set(ylabel="recall, %", title="ROC: the mean", ylim=(0, 102))
    precision_panel.set(xlabel="recall, %", ylabel="precision, %", title="precision and recall: the mean")

    for panel, method in _assign_difference_panels(difference_panels, runs):
        differences = stack_metric(runs[method], "roc") - stack_metric(runs[BASELINE], "roc")
        _draw_difference(panel, FALSE_ALARM_GRID, differences, method)
        panel.set(title=f"ROC: {method} less {BASELINE}", ylabel="recall, points [95%]")
    for panel in (roc_panel, *difference_panels):
        panel.set(xscale="log", xlabel="false alarms, %")
        panel.xaxis.set_major_formatter("{x:g}")
    _add_legend_above(figure, roc_panel)
    return figure


def _plot_recall(runs: RunsByMethod) -> Any:
    """Plot recall by attack group, and for seen and unseen attack types."""
    first_run = runs["proposed"][0][0]
    group_counts = {name: row_count for name, (_, row_count) in first_run["hits_by_group"].items()}
    novelty_counts = {name: first_run["hits"][name][1] for name in ("seen", "unseen") if first_run["hits"][name][1]}
    figure, (group_panel, novelty_panel) = create_figure(
        1, 2, (5.6, 3.8), sharey=True, width_ratios=[len(group_counts), len(novelty_counts) + 0.4]
    )
    _draw_recall_bars(group_panel, runs, group_counts, "hits_by_group")
    _draw_recall_bars(novelty_panel, runs, novelty_counts, "hits")
    group_panel.set(ylabel="alarms, % of attacks (mean ± s.d.)", title="by kind of attack", ylim=(0, 102))
    novelty_panel.set(title="type in training?")
    _add_legend_above(figure, group_panel)
    return figure


def _draw_recall_bars(panel: Any, runs: RunsByMethod, row_counts: dict[str, int], key: str) -> None:
    """Draw each method's recall as a bar, for each attack subset in `row_counts`."""
    middle = (len(runs) - 1) / 2
    for index, (method, runs_by_seed) in enumerate(runs.items()):
        # Shape (student_count, subset_count).
        values = np.column_stack([compute_recalls(runs_by_seed, name, key).ravel() for name in row_counts])
        values = np.ma.masked_invalid(values)  # a subset may be absent from some seeds' test rows
        positions = np.arange(len(row_counts)) + BAR_WIDTH * (index - middle)
        style = {"color": get_method_colour(method), "label": method, "error_kw": {"linewidth": 0.8}}
        panel.bar(positions, values.mean(axis=0), BAR_WIDTH, yerr=_compute_std(values), **style)
    labels = [f"{format_tick_label(name)}\n{count:,} rows" for name, count in row_counts.items()]
    panel.set_xticks(range(len(row_counts)), labels, fontsize=9)
