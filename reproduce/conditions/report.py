"""Report the results for each condition as tables and a heatmap."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import SymLogNorm

from nkd.report import Table
from nkd.report.plots import create_figure
from reproduce.conditions.equal_rate import EQUAL_RATE_F1
from reproduce.conditions.gains import Condition, compute_gain, count_significant_gains, get_runs
from reproduce.conditions.measure import BASELINE
from reproduce.harness.stats import HEADLINE_HEADINGS, HEADLINE_METRICS, flatten_runs, format_metrics
from reproduce.harness.study import Results
from reproduce.harness.styles import escape_mathtext

CONDITION_HEADINGS = ["data", "classes", "attacks", "labels"]
METRIC_HEADINGS = {"f1": "F1", EQUAL_RATE_F1: "F1 at equal false alarms"} | dict(
    zip(HEADLINE_METRICS, HEADLINE_HEADINGS, strict=True)
)
# (method, baseline) pairs with the same class weights, which isolate the focal factor or the rule for α.
SAME_WEIGHT_PAIRS = (
    ("kd+γ+w", "kd+w"),
    ("proposed", "kd+γ+w"),
    ("proposed, step α", "kd+γ+w"),
    ("corrected", "kd+√w"),
    ("corrected", "student+√w"),
)
MAX_NAME_LENGTH = 9  # characters of a file name
# Absolute differences, in percentage points.
COLOUR_SCALE_LIMIT, WHITE_TEXT_THRESHOLD = (30, 6)


def _get_compared_methods(conditions: list[Condition]) -> list[str]:
    return [method for method in conditions[0]["seeds"][0]["runs"] if method not in ("teacher", BASELINE)]


def _format_condition(condition: Condition) -> list[str]:
    """Return the values of `condition` for the `CONDITION_HEADINGS` columns."""
    classes = "many" if condition["multiclass"] else "two"
    return [condition["data"][:MAX_NAME_LENGTH], classes, condition["attacks"], f"{condition['seeds'][0]['rows']:,}"]


def _format_significance(condition: Condition, method: str, key: str, comparison_count: int) -> str:
    """Return "**" if the Bonferroni-adjusted interval excludes 0, "*" if only the unadjusted one does, else ""."""
    if compute_gain(condition, method, key, comparison_count=comparison_count).excludes_zero:
        return "**"
    return "*" if compute_gain(condition, method, key).excludes_zero else ""


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables for `results`, by title."""
    conditions = results["conditions"]
    baseline_pairs = [(method, BASELINE) for method in _get_compared_methods(conditions)]
    return {
        "Every method, in percent: mean ± s.d. With many classes, F1 is their mean": _build_method_table(conditions),
        "The corrected loss": _build_corrected_table(conditions),
        f"Against {BASELINE}: the mean difference (conditions higher, lower)": _build_summary_table(
            conditions, baseline_pairs
        ),
        "With the same class weights: the mean difference (conditions higher, lower)": _build_summary_table(
            conditions, SAME_WEIGHT_PAIRS
        ),
    }


def _build_method_table(conditions: list[Condition]) -> Table:
    rows = []
    for condition in conditions:
        for method in condition["seeds"][0]["runs"]:
            rates = format_metrics(flatten_runs(get_runs(condition, method)), list(METRIC_HEADINGS))
            gain = "" if method in ("teacher", BASELINE) else compute_gain(condition, method)
            rows.append([*_format_condition(condition), method, *rates, gain])
    return Table([*CONDITION_HEADINGS, "method", *METRIC_HEADINGS.values(), f"F1 against {BASELINE} [95%]"], rows)


def _build_corrected_table(conditions: list[Condition]) -> Table:
    rows = [
        [
            *_format_condition(condition),
            *format_metrics(flatten_runs(get_runs(condition, "corrected")), digits=1),
            *(compute_gain(condition, "corrected", key) for key in ("f1", EQUAL_RATE_F1)),
        ]
        for condition in conditions
    ]
    return Table(
        [*CONDITION_HEADINGS, *HEADLINE_HEADINGS, f"F1 against {BASELINE} [95%]", "at equal false alarms"], rows
    )


def _build_summary_table(conditions: list[Condition], pairs: Sequence[tuple[str, str]]) -> Table:
    """Return each pair's mean difference over `conditions`, and the counts of 95% intervals above and below 0."""
    rows = []
    for method, baseline in pairs:
        row = [method, baseline]
        for key in METRIC_HEADINGS:
            gains = [compute_gain(condition, method, key, baseline) for condition in conditions]
            row.append(f"{np.mean([gain.mean for gain in gains]):+.2f} {count_significant_gains(gains)}")
        rows.append(row)
    return Table(["method", "against", *METRIC_HEADINGS.values()], rows)


def draw_plots(results: Results) -> dict[str, Any]:
    """Return the heatmap of each method's difference from `BASELINE`, keyed by name."""
    conditions = results["conditions"]
    methods = _get_compared_methods(conditions)
    figure, axes = create_figure(2, 2, (7.6, 0.25 * len(conditions) + 1.5), sharey=True)
    for panel, (key, title) in zip(axes, METRIC_HEADINGS.items(), strict=True):
        gains = np.array(
            [[compute_gain(condition, method, key).mean for method in methods] for condition in conditions]
        )
        improvements = -gains if key == "false_alarm_rate" else gains
        panel.imshow(
            improvements,
            cmap="PRGn",
            norm=SymLogNorm(2, vmin=-COLOUR_SCALE_LIMIT, vmax=COLOUR_SCALE_LIMIT),
            aspect="auto",
        )
        for (row, column), gain in np.ndenumerate(gains):
            marks = _format_significance(conditions[row], methods[column], key, comparison_count=len(conditions))
            text = f"{gain:+.1f}{marks}"
            colour = "white" if abs(gain) > WHITE_TEXT_THRESHOLD else "black"
            panel.text(column, row, text, ha="center", va="center", fontsize=8, color=colour)
        panel.set_xticks(range(len(methods)), methods, rotation=30, ha="right")
        panel.set(title=title)
        panel.grid(False)
    labels = ["{}, {} classes, attacks {}, {} labels".format(*_format_condition(condition)) for condition in conditions]
    axes[0].set_yticks(range(len(conditions)), map(escape_mathtext, labels), fontsize=9)
    figure.suptitle(
        f"Paired difference from {BASELINE}, in points; green is better. With many classes, F1 is their mean.\n"
        "* The 95% interval leaves out 0.   "
        f"** So does one that allows for {len(conditions)} conditions.",
        fontsize=11,
    )
    return {"map": figure}
