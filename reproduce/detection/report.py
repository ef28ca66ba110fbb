"""Result tables and ROC plot of the detection study."""

from typing import Any

import numpy as np

from nkd.report import Table
from nkd.report.plots import create_figure
from reproduce.detection.comparison import FALSE_ALARM_RATES, PAPER_FALSE_ALARM_PERCENT
from reproduce.harness.evaluation import FALSE_ALARM_GRID
from reproduce.harness.stats import (
    HEADLINE_HEADINGS,
    HEADLINE_METRICS,
    compute_paired_difference,
    format_mean_std,
    format_metrics,
)
from reproduce.harness.study import Results
from reproduce.harness.styles import get_extra_colour, get_method_colour
from reproduce.table1.paper import PUBLISHED_RATES

MAIN_RATE = 0.01  # target false-alarm rate of the main table; the other rates have a separate table
_KEYS = (*HEADLINE_METRICS, "unseen")
_HEADINGS = [*HEADLINE_HEADINGS, "recall on unseen types"]


def _get_runs(results: Results, model: str, split_name: str = "test") -> list[dict[str, Any]]:
    return [seed[model][split_name] for seed in results["seeds"]]


def _get_model_sizes(results: Results) -> dict[str, str]:
    """Return a description of each model's size."""
    first_seed = results["seeds"][0]
    return {model: metrics["size"] for model, metrics in first_seed.items()}


def _get_test_name(results: Results) -> str:
    return "Generated test traffic" if results["generated"] else "KDDTest+"


def _format_model_metrics(results: Results, model: str, threshold: float | str, split_name: str = "test") -> list[str]:
    """Format the metrics of `model` at `threshold`, which is a target false-alarm rate or "as trained"."""
    not_measured = dict.fromkeys(_KEYS)
    metrics = [run["at"].get(str(threshold), not_measured) for run in _get_runs(results, model, split_name)]
    return format_metrics(metrics, _KEYS)


def build_tables(results: Results) -> dict[str, Table]:
    test = _get_test_name(results)
    tables = {
        f"{test}, threshold at 1%": _build_main_rate_table(results),
        f"{test}, thresholds at 0.1% and 3%": _build_other_rates_table(results),
    }
    if not results["generated"]:
        rows = [
            [model, *_format_model_metrics(results, model, MAIN_RATE, "test-21")] for model in _get_model_sizes(results)
        ]
        tables["KDDTest-21, threshold at 1%"] = Table(["model", *_HEADINGS], rows)
    titles = {
        "folds": "Ablation on folds of the training file",
        "other": f"Ablation on {results['other']}",
        "captures": "Ablation on other captures",
    }
    for group, title in titles.items():
        if results["ablation"] and results["ablation"][0][group]:
            tables[title] = _build_ablation_table(
                [seed[group] for seed in results["ablation"]], has_unseen=group == "folds"
            )
    return tables


def _build_main_rate_table(results: Results) -> Table:
    sizes = _get_model_sizes(results)

    def build_row(label: str, model: str, threshold: float | str) -> list[str]:
        recall_at_papers_rate = format_mean_std(run["crossing"] for run in _get_runs(results, model))
        return [label, sizes[model], *_format_model_metrics(results, model, threshold), recall_at_papers_rate]

    rows = [] if results["generated"] else [_build_published_row()]
    rows.append(build_row("paper recipe, as trained", "paper recipe", "as trained"))
    rows += [build_row(model, model, MAIN_RATE) for model in sizes]
    return Table(["model", "size", *_HEADINGS, f"recall at {PAPER_FALSE_ALARM_PERCENT}% false alarms"], rows)


def _build_published_row() -> list[str]:
    published = PUBLISHED_RATES["proposed"]
    values = [f"{published[key]:.2f}" if key in published else "" for key in _KEYS]
    return ["the paper, as printed", "4,466 parameters", *values, f"{published['recall']:.2f}"]


def _build_other_rates_table(results: Results) -> Table:
    rates = [rate for rate in FALSE_ALARM_RATES if rate != MAIN_RATE]
    rows = [
        [f"{100 * rate:g}%", model, *_format_model_metrics(results, model, rate)]
        for rate in rates
        for model in _get_model_sizes(results)
    ]
    return Table(["threshold", "model", *_HEADINGS], rows)


def _build_ablation_table(seeds: list[Any], has_unseen: bool) -> Table:
    """Tabulate `seeds`, where each seed is a list of tasks and each task maps a recipe to its metrics."""
    keys, headings = (_KEYS, _HEADINGS) if has_unseen else (HEADLINE_METRICS, HEADLINE_HEADINGS)
    compared_key, heading = ("unseen", "that recall") if has_unseen else ("f1", "F1")

    def average_over_tasks(recipe: str) -> list[dict[str, Any]]:
        return [{key: np.mean([task[recipe][key] for task in tasks]) for key in keys} for tasks in seeds]

    rows = []
    for recipe in seeds[0][0]:
        runs = average_over_tasks(recipe)
        difference = (
            "" if recipe == "robust" else compute_paired_difference(runs, average_over_tasks("robust"), compared_key)
        )
        rows.append([recipe, *format_metrics(runs, keys), difference])
    return Table(["recipe", *headings, f"{heading} against robust [95%]"], rows)


def create_plots(results: Results) -> dict[str, Any]:
    figure, (panel,) = create_figure(panel_size=(7.5, 4.4))
    sizes = {model: size for model, size in _get_model_sizes(results).items() if "taught by" not in model}
    other_models = [model for model in sizes if model != "paper recipe"]
    for model, size in sizes.items():
        colour = get_extra_colour(other_models.index(model)) if model in other_models else get_method_colour("proposed")
        curves = np.array([run["roc"] for run in _get_runs(results, model)])
        width = 2.5 if model == "robust" else 1.3
        panel.plot(FALSE_ALARM_GRID, curves.mean(axis=0), color=colour, label=f"{model} ({size})", linewidth=width)
        lowest, highest = curves.min(axis=0), curves.max(axis=0)
        panel.fill_between(FALSE_ALARM_GRID, lowest, highest, color=colour, alpha=0.1, linewidth=0)
    if not results["generated"]:
        published = PUBLISHED_RATES["proposed"]
        panel.plot(published["false_alarm_rate"], published["recall"], "kD", label="the paper, as printed")
    panel.set(xscale="log", xlim=(FALSE_ALARM_GRID[0], FALSE_ALARM_GRID[-1]), ylim=(0, 101))
    panel.set(xlabel="false alarms, % of normal rows", ylabel="recall, % of attacks")
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_title(f"{_get_test_name(results)}: mean and range of seeds")
    panel.legend(loc="lower right", fontsize=9)
    return {"recall": figure}
