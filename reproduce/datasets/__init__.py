"""Study of nkd's defaults on third-party data sets, against LightGBM and the best single feature."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.monitoring.evaluation import compute_always_attack_rates
from nkd.preprocessing import DataSubset
from nkd.report import Table
from nkd.table import Columns
from nkd.teachers import Scorer
from nkd.teachers.binner import BIN_COUNT, Binner, compute_attack_rates
from nkd.training import Settings, distil, prepare_dataset, train_teacher
from nkd.training.held_out import compute_validation_scores, create_teacher_scorer, score_subset
from nkd.training.metrics import RocCurve, compute_metrics
from reproduce.harness.baselines import find_installed, fit_tree_baseline
from reproduce.harness.files import read_labelled_file
from reproduce.harness.recipes import get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.stats import HEADLINE_HEADINGS, format_metrics
from reproduce.harness.study import Results, Study

FALSE_ALARM_RATE = 0.01


def _measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    files: dict[str, Path | None] = {path.name: path for path in runner.paths} or {"generated": None}
    baselines = find_installed({"LightGBM": "lightgbm"})
    cases = {name: partial(_run_seed, path, baselines) for name, path in files.items()}
    return {"checksums": runner.checksums, "files": runner.run_cases("data sets", cases)}


def _run_seed(path: Path | None, baselines: list[str], seed: int) -> dict[str, Any]:
    recipe = get_robust_recipe(is_generated=path is None)
    dataset = prepare_dataset(*read_labelled_file(path), Settings(recipe, seed))
    teacher = train_teacher(dataset, recipe, seed)
    scorers: dict[str, Scorer] = {
        "student": distil(dataset, teacher, recipe, seed).score_rows,
        "teacher": create_teacher_scorer(teacher),
        **{name: fit_tree_baseline(name, dataset.training, seed).score for name in baselines},
        "best single column": _fit_best_column(dataset.training),
    }
    is_attack = dataset.labels[dataset.split.test] > 0
    results = {}
    for name, score in scorers.items():
        threshold = compute_validation_scores(score, dataset).find_threshold(FALSE_ALARM_RATE)
        results[name] = compute_metrics(is_attack, score_subset(score, dataset, dataset.split.test) - threshold)
    return results | {'always "attack"': compute_always_attack_rates(int((~is_attack).sum()), int(is_attack.sum()))}


def _fit_best_column(training: DataSubset) -> Scorer:
    """Return a scorer that gives the attack rate of a row's bin in the column with the highest training AUC."""
    is_attack = training.labels > 0
    binner = Binner(training.columns, is_attack)
    columns = binner(training.columns)
    rates = [compute_attack_rates(bins, is_attack, BIN_COUNT) for bins in columns]
    aucs = [
        RocCurve.from_scores(is_attack, rate[bins]).compute_auc() or 0
        for rate, bins in zip(rates, columns, strict=True)
    ]
    best_index = int(np.argmax(aucs))

    def score(table: Columns) -> Array:
        return np.asarray(rates[best_index][binner(table)[best_index]])

    return score


def _build_tables(results: Results) -> dict[str, Table]:
    rows = [
        [name if model == "student" else "", model, *format_metrics([seed[model] for seed in seeds])]
        for name, seeds in results["files"].items()
        for model in seeds[0]
    ]
    return {"Held-out rows, threshold at 1%": Table(["file", "model", *HEADLINE_HEADINGS], rows)}


STUDY = Study(
    "datasets",
    "Other data sets",
    _measure_study,
    _build_tables,
    files_help="labelled flow files, each a data set",
    kdd_splits=(),
)
