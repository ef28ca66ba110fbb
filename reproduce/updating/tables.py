"""Result tables of the update study."""

from typing import Any

import numpy as np

from nkd.report import Table
from reproduce.harness.stats import HEADLINE_HEADINGS, HEADLINE_METRICS, format_mean_std, format_metrics
from reproduce.harness.study import Results
from reproduce.updating.learners import FROZEN, UPDATE
from reproduce.updating.scenarios import MAIN_LABEL_COUNT, PICKED, RANDOM

METRICS_WITH_RECALL = ("f1", "false_alarm_rate", "auc", "recall")


def build_tables(results: Results) -> dict[str, Table]:
    tables = {
        f"{MAIN_LABEL_COUNT} labels from one half of the test file, scored on the other": _build_shift_table(
            results["shifted"]
        ),
        "Picked against random labels, on the same half": _build_label_count_table(results["shifted"]),
        "Seconds for one update": _build_timing_table(results["shifted"]),
        "After the updates in a row": _build_sequential_table(results["in a row"]),
    }
    if results["captures"]:
        tables["One capture's model on another, over all pairs"] = _build_capture_summary_table(results["captures"])
        tables["Each pair of captures"] = _build_capture_pair_table(results["captures"])
    return tables


def compute_forgetting(steps: list[Any]) -> list[float]:
    """Return, after each update, the mean drop in recall of the earlier steps from their maximum."""
    recalls = [step["recall by step"] for step in steps]
    return [
        float(
            np.mean(
                [
                    max(earlier_recalls[group] for earlier_recalls in recalls[group : current + 1])
                    - recalls[current][group]
                    for group in range(current)
                ]
            )
        )
        for current in range(1, len(recalls))
    ]


def _list_methods(picked: dict[str, Any], random_results: dict[str, Any]) -> list[tuple[str, str]]:
    """Return (method, selection strategy) pairs, followed by nkd's variants, which use picked labels only."""
    both = [(name, strategy) for name in random_results if name != FROZEN for strategy in (PICKED, RANDOM)]
    return [(FROZEN, PICKED), *both, *((name, PICKED) for name in picked if name not in random_results)]


def _format_method_labels(name: str, strategy: str, random_results: dict[str, Any]) -> list[str]:
    return [name if name in random_results else f"{UPDATE}, {name}", "none" if name == FROZEN else strategy]


def _build_shift_table(seeds: list[Any]) -> Table:
    count = str(MAIN_LABEL_COUNT)
    first = seeds[0][RANDOM][count]
    rows = []
    for name, strategy in _list_methods(first, first):
        runs = [seed[strategy][count][name] for seed in seeds]
        f1_drops = [seed["before"][name]["f1"] - run["old"]["f1"] for seed, run in zip(seeds, runs, strict=True)]
        old = " / ".join(f"{np.mean([run['old'][key] for run in runs]):.2f}" for key in HEADLINE_METRICS)
        rows.append(
            [
                *_format_method_labels(name, strategy, first),
                *format_metrics([run["new"] for run in runs]),
                old,
                format_mean_std(f1_drops),
            ]
        )
    return Table(["method", "labels", *HEADLINE_HEADINGS, "the same three on old traffic", "fall in that F1"], rows)


def _build_label_count_table(seeds: list[Any]) -> Table:
    rows = [
        [
            count,
            *(
                value
                for strategy in (PICKED, RANDOM)
                for value in format_metrics([seed[strategy][count][UPDATE]["new"] for seed in seeds], digits=1)
            ),
        ]
        for count in seeds[0][PICKED]
    ]
    f1, *others = HEADLINE_HEADINGS
    return Table(["labels", f"picked: {f1}", *others, f"random: {f1}", *others], rows)


def _build_timing_table(seeds: list[Any]) -> Table:
    runs = [seed[PICKED][str(MAIN_LABEL_COUNT)] for seed in seeds]
    rows = [[name, format_mean_std(run[name]["seconds"] for run in runs)] for name in runs[0] if name != FROZEN]
    rows.insert(
        1,
        [
            f"{UPDATE}, and its cross-validation",
            format_mean_std(seed["seconds with cross-validation"] for seed in seeds),
        ],
    )
    return Table(["method", "seconds"], rows)


def _build_sequential_table(seeds: list[Any]) -> Table:
    first, rows = seeds[0], []
    for name, strategy in _list_methods(first[PICKED], first[RANDOM]):
        runs = [seed[strategy][name] for seed in seeds]
        forgotten = format_mean_std(compute_forgetting(steps)[-1] for steps in runs)
        rows.append(
            [
                *_format_method_labels(name, strategy, first[RANDOM]),
                *format_metrics([steps[-1] for steps in runs]),
                forgotten,
            ]
        )
    return Table(["method", "labels", *HEADLINE_HEADINGS, "forgetting"], rows)


def _build_capture_summary_table(pairs: list[Any]) -> Table:
    """Tabulate the means over `pairs`, with their standard deviation over seeds."""
    first, rows = pairs[0]["seeds"][0], []
    for name, strategy in _list_methods(first[PICKED], first[RANDOM]):
        by_seed = list(zip(*([seed[strategy][name] for seed in pair["seeds"]] for pair in pairs), strict=True))
        means = [{key: np.mean([run[key] for run in runs]) for key in METRICS_WITH_RECALL} for runs in by_seed]
        max_recall_loss = max((run["most recall lost"] or 0 for runs in by_seed for run in runs), default=0)
        rows.append(
            [
                *_format_method_labels(name, strategy, first[RANDOM]),
                *format_metrics(means, METRICS_WITH_RECALL, 1),
                f"{max_recall_loss:.1f}",
            ]
        )
    return Table(["method", "labels", *HEADLINE_HEADINGS, "recall", "most old recall lost"], rows)


def _build_capture_pair_table(pairs: list[Any]) -> Table:
    rows = []
    for pair in pairs:
        frozen, updated = ([seed[PICKED][name] for seed in pair["seeds"]] for name in (FROZEN, UPDATE))
        rates = [
            value for runs in (frozen, updated) for value in format_metrics(runs, ("recall", "false_alarm_rate"), 1)
        ]
        rows.append([pair["model of"], pair["on"], *rates])
    return Table(["model of", "on", "frozen: recall", "false alarms", "updated: recall", "false alarms"], rows)
