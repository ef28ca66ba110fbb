"""Result tables of the generalisation study."""

from collections import defaultdict
from typing import Any

import numpy as np

from nkd.report import Table
from reproduce.harness.stats import format_mean_std, format_metrics
from reproduce.harness.study import Results
from reproduce.honesty.measure import TEMPORAL_SPLIT
from reproduce.honesty.splits import RANDOM_SPLITS

_ESTIMATED_RATES = ("recall", "false_alarm_rate")
_RATES = (*_ESTIMATED_RATES, "auc")
_PAIRED_HEADINGS = ["recall: estimate", "test", "false alarms: estimate", "test"]


def build_tables(results: Results) -> dict[str, Table]:
    files = results["files"]
    split_rows = [
        [
            name if split == next(iter(RANDOM_SPLITS)) else "",
            split,
            *_format_estimated_and_test_rates([seed["cuts"][split] for seed in seeds]),
        ]
        for name, seeds in files.items()
        for split in RANDOM_SPLITS
    ]
    later = [
        [name, *_format_estimated_and_test_rates([seed["cuts"][TEMPORAL_SPLIT] for seed in seeds])]
        for name, seeds in files.items()
        if TEMPORAL_SPLIT in seeds[0]["cuts"]
    ]
    return {
        "How often the 95% interval holds the rate on test rows": _build_coverage_table(files),
        "Estimated and test rates, from the same source": Table(["file", "trained on", *_PAIRED_HEADINGS], split_rows),
        "Trained on the earlier half, scored on the later": Table(["capture", *_PAIRED_HEADINGS], later),
        "On other captures": _build_transfer_table(files),
        "Calibrating on a file with 2% attacks and no labels": _build_contamination_table(files),
    }


def _format_estimated_and_test_rates(runs: list[dict[str, Any]]) -> list[str]:
    return [
        format_mean_std((run[key][rate] for run in runs), 1)
        for rate in _ESTIMATED_RATES
        for key in ("promised", "fresh")
    ]


def _build_coverage_table(files: dict[str, Any]) -> Table:
    runs_by_split = {
        split: [seed["cuts"][split] for seeds in files.values() for seed in seeds] for split in RANDOM_SPLITS
    }
    runs_by_split["all"] = [run for runs in runs_by_split.values() for run in runs]
    rows = []
    for split, runs in runs_by_split.items():
        false_alarms = [run["fresh"]["false_alarm_rate"] for run in runs]
        covered = [_format_coverage(runs, rate) for rate in _ESTIMATED_RATES]
        rows.append([split, *covered, f"{np.mean(false_alarms):.2f}", f"{max(false_alarms):.2f}"])
    return Table(["trained on", "recall", "false alarms", "test false alarms: mean", "highest"], rows)


def _format_coverage(runs: list[dict[str, Any]], rate: str) -> str:
    """Format how many confidence intervals for `rate` contain the test value. Runs without an interval are skipped."""
    pairs = [(run["promised"]["intervals"][rate], run["fresh"][rate]) for run in runs]
    is_covered = [interval[0] <= test <= interval[1] for interval, test in pairs if interval]
    return f"{sum(is_covered)} of {len(is_covered)}"


def _build_transfer_table(files: dict[str, Any]) -> Table:
    rows = []
    for name, seeds in files.items():
        by_other = defaultdict(list)
        for seed in seeds:
            for other, run in seed["elsewhere"].items():
                by_other[other].append(run)
        for other, runs in by_other.items():
            calibrated = [run["calibrated"] for run in runs if run["calibrated"]]
            rejected = f"{len(runs) - len(calibrated)} of {len(runs)}"
            as_trained = format_metrics([run["as trained"] for run in runs], _RATES, 1)
            rows.append([name, other, *as_trained, rejected, *format_metrics(calibrated, _ESTIMATED_RATES, 1)])
    after = ["calibrate refused", "else: recall", "false alarms"]
    return Table(["model of", "on", "recall", "false alarms", "AUC", *after], rows)


def _build_contamination_table(files: dict[str, Any]) -> Table:
    rows = []
    for name, seeds in files.items():
        runs = [seed["hidden attacks"] for seed in seeds]
        rejected = f"{sum(run['refused'] for run in runs)} of {len(runs)}"
        rows.append([name, *format_metrics(runs, ("recall", "remembered"), 1), rejected])
    return Table(["file", "recall if accepted", "estimate from prototypes", "refused"], rows)
