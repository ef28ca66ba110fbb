"""Result tables of the unsupervised training study."""

from statistics import fmean
from typing import Any

from nkd.report import Table
from reproduce.harness.stats import format_mean_std, format_metrics
from reproduce.harness.study import Results

RATES = ("recall", "false_alarm_rate")
Files = dict[str, list[Any]]  # per-seed results by file name


def build_tables(results: Results) -> dict[str, Table]:
    files = results["files"]
    tables = {
        "AUC after training on normal rows": _build_auc_table(files, "clean"),
        "At the default threshold": _build_threshold_table(files),
        "AUC with 2% attacks hidden in training": _build_auc_table(files, "hidden"),
        "The student's alarms with attacks hidden in training": _build_contamination_table(files),
        "Recall at true false-alarm rates": _build_ranking_table(results["ranking"]),
    }
    if stability := results["stability"]:
        rows = [
            [name, str(len(aucs)), format_mean_std(aucs, 1), f"{min(aucs):.1f}"] for name, aucs in stability.items()
        ]
        tables["The student's AUC over more seeds"] = Table(["scored on", "seeds", "AUC", "lowest"], rows)
    if calibrated := {name: seeds for name, seeds in files.items() if "calibrated" in seeds[0]}:
        tables["Calibrating with no labels"] = _build_calibration_table(calibrated)
    if updated := [seeds for seeds in files.values() if "updated" in seeds[0]]:
        tables["Updating with 50 normal labels"] = _build_update_table(updated)
    return tables


def _build_auc_table(files: Files, condition: str) -> Table:
    first_seed = next(iter(files.values()))[0]
    models = list(first_seed[condition])
    rows = [
        [name, *(format_mean_std((seed[condition][model]["auc"] for seed in seeds), 1) for model in models)]
        for name, seeds in files.items()
    ]
    return Table(["scored on", *models], rows)


def _format_rates(runs: list[Any]) -> str:
    """Format recall and false-alarm rate as one table entry."""
    return " / ".join(format_metrics(runs, RATES, 1)) if all(runs) else ""


def _build_threshold_table(files: Files) -> Table:
    first_seed = next(iter(files.values()))[0]
    baselines = [name for name in ("IsolationForest", "nearest neighbours") if name in first_seed["clean"]]
    rows = [
        [
            name,
            _format_rates([seed["clean"]["student"] for seed in seeds]),
            _format_rates([seed.get("split at random") for seed in seeds]),
            *(_format_rates([seed["clean"][baseline] for seed in seeds]) for baseline in baselines),
        ]
        for name, seeds in files.items()
    ]
    return Table(["recall / false alarms", "student", "student, given no times", *baselines], rows)


def _build_contamination_table(files: Files) -> Table:
    fractions = list(next(iter(files.values()))[0]["fractions"])
    rows = []
    for name, seeds in files.items():
        copies = [seed["copies"] for seed in seeds if seed["copies"]]
        detected = f"{sum(run['still caught'] for run in copies)} of {len(copies)}" if copies else ""
        mixed = [_format_rates([seed["fractions"][fraction] for seed in seeds]) for fraction in fractions]
        rows.append([name, *mixed, _format_rates(copies) if copies else "", detected])
    headings = [f"{fraction} attacks" for fraction in fractions]
    return Table(["recall / false alarms", *headings, "2.0% copies of one", "that one is still caught"], rows)


def _build_ranking_table(files: Files) -> Table:
    rows = []
    for name, seeds in files.items():
        for fraction, by_model in seeds[0].items():
            for model in by_model:
                high, low = ([seed[fraction][model][rate] for seed in seeds] for rate in by_model[model])
                values = [*format_metrics(high, ("auc", "recall"), 1), f"{min(run['recall'] for run in high):.1f}"]
                rows.append([name, fraction, model, *values, *format_metrics(low, ("recall",), 1)])
    return Table(["data set", "attacks in training", "model", "AUC", "at 1%", "lowest seed", "at 0.1%"], rows)


def _build_update_table(files: list[list[Any]]) -> Table:
    """Return the rates averaged over the files, with their spread over the seeds, and the lowest recall of any run."""
    rows = []
    for network in files[0][0]["updated"]:
        runs_by_seed = [
            [run for result in seed for run in result["updated"][network]] for seed in zip(*files, strict=True)
        ]
        for method in runs_by_seed[0][0] if runs_by_seed[0] else ():
            values = [
                format_mean_std((fmean(run[method][rate] for run in runs) for runs in runs_by_seed), 1)
                for rate in (*RATES, "auc")
            ]
            lowest_recall = min(run[method]["recall"] for runs in runs_by_seed for run in runs)
            rows.append([network, method, *values, f"{lowest_recall:.1f}"])
    return Table(["labels from", "model", "recall", "false alarms", "AUC", "lowest recall"], rows)


def _build_calibration_table(files: Files) -> Table:
    rows = []
    for name, seeds in files.items():
        values = [format_mean_std((seed["clean"]["student"]["recall"] for seed in seeds), 1)]
        for condition in ("clean", "hidden"):
            recalls = [seed["calibrated"][condition] for seed in seeds]
            values.append(f"{recalls.count(None)} of {len(seeds)}")
            values.append(format_mean_std((recall for recall in recalls if recall is not None), 1))
        rows.append([name, *values])
    headings = ["recall before", "clean: refused", "else: recall", "2% attacks: refused", "else: recall"]
    return Table(["file", *headings], rows)
