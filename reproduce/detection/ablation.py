"""Ablation of the robust recipe, one component at a time. Neither NSL-KDD test file is used.

Unseen attacks come from the training file: attack types are assigned to folds round-robin by frequency, and each fold's
types are held out entirely. Another data set is split at random, and captures are evaluated on each other.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd.losses import ScoreMatching
from nkd.model import Encoder
from nkd.preprocessing import Dataset, DataSubset, drop_unlabelled_rows, encode_labels
from nkd.table import Columns, take_rows, to_columns
from nkd.teachers import BoostedTeacher, Scorer, Teacher
from nkd.training import (
    ROBUST,
    Recipe,
    Settings,
    Transfer,
    prepare_dataset,
    prepare_transfer_set,
    train_student,
    train_teacher,
)
from nkd.training.held_out import compute_validation_scores, create_teacher_scorer
from nkd.training.input_selection import compute_input_budget
from nkd.training.metrics import compute_metrics
from nkd.training.threshold import find_threshold
from reproduce.harness.baselines import find_installed, fit_tree_baseline
from reproduce.harness.data import KddSource
from reproduce.harness.files import read_labelled_file
from reproduce.harness.recipes import QUICK_ROBUST
from reproduce.harness.runner import Runner
from reproduce.harness.stats import HEADLINE_METRICS
from reproduce.harness.study import Results
from reproduce.harness.workers import report_progress

FOLD_COUNT = 3
MIN_ROWS_PER_TYPE = 10  # held-out attack types with fewer rows are not scored
FALSE_ALARM_RATE = 0.01
MAX_TRAINING_ROWS, MAX_TRAINING_FRACTION = 60_000, 0.75  # of a data set that is split at random
MAX_RAMPS, MAX_CATEGORIES = 8, 20  # per column, in the variant without input selection
ADAM_LEARNING_RATE = 0.02
# Small, but with every component that a variant removes.
SAMPLE_RECIPE = QUICK_ROBUST.changed(
    transfer=replace(ROBUST.transfer or Transfer(), least_rows=3000), schedule=ROBUST.schedule, epochs=3
)


class AblationTask(NamedTuple):
    """Either a `fold` of the training file, or a `training_path` with an optional separate `test_path`."""

    fold: int | None = None
    training_path: Path | None = None
    test_path: Path | None = None


def build_recipe_variants(robust: Recipe) -> dict[str, Recipe]:
    """Return `robust` and its single-change variants, starting with the recipes that share a transfer set."""
    teacher, schedule, transfer = robust.teacher, robust.schedule, robust.transfer
    assert isinstance(teacher, BoostedTeacher)
    assert transfer
    return {
        "robust": robust,
        "score matching, not the adaptive loss": robust.changed(loss=ScoreMatching()),
        "Adam, not SOAP": robust.changed(
            schedule=replace(schedule, optimizer="adam", learning_rate=ADAM_LEARNING_RATE)
        ),
        "no standardised units": robust.changed(standardise_units=False),
        "no repeats near the threshold": robust.changed(transfer=replace(transfer, boundary_repeats=0)),
        "no swapped rows": robust.changed(transfer=replace(transfer, swapped=0)),
        "ramps between quantiles": robust.changed(inputs=build_quantile_encoder),
        "teacher: no novelty": robust.changed(teacher=replace(teacher, novelty_weight=0)),
    }


def build_quantile_encoder(dataset: Dataset, teacher: Teacher, rng: np.random.Generator) -> Encoder:
    """Return an encoder with the most frequent categories and as many quantile ramps as the input budget allows."""
    for ramp_count in range(MAX_RAMPS, 0, -1):
        encoder = Encoder.from_quantiles(dataset.training.columns, ramp_count, MAX_CATEGORIES)
        if encoder.input_count <= compute_input_budget(len(dataset.classes)):
            break
    return encoder


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    groups = {
        "folds": [AblationTask(fold) for fold in range(FOLD_COUNT)],
        "other": [AblationTask(None, args.other)] if args.other else [],
        "captures": [
            AblationTask(None, *pair) for one, other in args.captures for pair in ((one, other), (other, one))
        ],
    }
    seeds = runner.seeds if args.ablation_seeds is None else range(args.ablation_seeds)
    baselines = find_installed({"LightGBM": "lightgbm"})
    tasks = [task for group in groups.values() for task in group]
    cases = {task: partial(_run_task, runner.source, baselines, task) for task in tasks}
    runs = runner.run_cases("ablation", cases, seeds=seeds)
    return {
        "ablation": [{name: [runs[task][seed] for task in group] for name, group in groups.items()} for seed in seeds],
        "other": args.other.name if args.other else None,
        "ablation_files": {
            task.training_path.name: runner.get_checksum(task.training_path) for task in tasks if task.training_path
        },
    }


def _run_task(source: KddSource, baselines: list[str], task: AblationTask, seed: int) -> dict[str, Any]:
    recipes = build_recipe_variants(SAMPLE_RECIPE if source.is_generated else ROBUST)
    dataset, test, unseen = _prepare_task(source, task, Settings(recipes["robust"], seed))
    is_attack = test.labels > 0
    results: dict[str, Any] = {}
    for name, scorer in _train_models(dataset, recipes, baselines, seed):
        scores = scorer(test.columns)
        if task.training_path and not task.test_path:
            threshold = find_threshold(scores[~is_attack], FALSE_ALARM_RATE)
        else:
            threshold = compute_validation_scores(scorer, dataset).find_threshold(FALSE_ALARM_RATE)
        rates = compute_metrics(is_attack, scores - threshold)
        recalls = [100 * float((scorer(rows) > threshold).mean()) for rows in unseen]
        results[name] = {key: rates[key] for key in HEADLINE_METRICS} | {
            "unseen": float(np.mean(recalls)) if recalls else None
        }
        report_progress(len(results) / (len(recipes) + 1 + len(baselines)))
    return results


def _prepare_task(
    source: KddSource, task: AblationTask, settings: Settings
) -> tuple[Dataset, DataSubset, list[dict[str, Any]]]:
    """Return the data set to train on, the test rows, and the rows of each unseen attack type."""
    if task.fold is not None:
        features, labels, unseen = _split_fold(source, task.fold)
        dataset = prepare_dataset(features, labels, settings)
        return dataset, dataset.take_subset(dataset.split.test), unseen
    columns, labels = drop_unlabelled_rows(*read_labelled_file(task.training_path))
    if task.test_path:
        test_columns, test_labels = drop_unlabelled_rows(*read_labelled_file(task.test_path))
        return prepare_dataset(columns, labels, settings), DataSubset(test_columns, test_labels.codes), []
    order = np.random.default_rng(settings.seed).permutation(len(labels.codes))
    training, test = np.split(order, [min(MAX_TRAINING_ROWS, int(MAX_TRAINING_FRACTION * len(order)))])
    dataset = prepare_dataset(take_rows(columns, training), labels.take_rows(training), settings)
    return dataset, DataSubset(take_rows(columns, test), labels.codes[test]), []


def _train_models(
    dataset: Dataset, recipes: dict[str, Recipe], baselines: list[str], seed: int
) -> Iterator[tuple[str, Scorer]]:
    """Yield the name and scorer of each recipe's student, of the first recipe's teacher and of each baseline.

    Each teacher is trained once, and consecutive equal transfer sets are reused.
    """
    by_teacher = {recipe.teacher: recipe for recipe in recipes.values()}
    teachers = {trainer: train_teacher(dataset, recipe, seed) for trainer, recipe in by_teacher.items()}
    transfer_key = None
    for name, recipe in recipes.items():
        if transfer_key != (recipe.teacher, recipe.inputs, recipe.transfer):
            transfer_key = recipe.teacher, recipe.inputs, recipe.transfer
            transfer_set = prepare_transfer_set(dataset, teachers[recipe.teacher], recipe, seed)
        yield name, train_student(dataset, transfer_set, recipe, seed).score_rows
    yield "robust's teacher", create_teacher_scorer(teachers[recipes["robust"].teacher])
    for name in baselines:
        yield name, fit_tree_baseline(name, dataset.training, seed).score


def _split_fold(source: KddSource, fold: int) -> tuple[Columns, Any, list[dict[str, Any]]]:
    """Return the features and labels without the attack types of `fold`, and the rows of each held-out type."""
    training = source.load_split("train")
    columns, label_codes = to_columns(training.features), encode_labels(training.labels).codes
    counts = np.bincount(label_codes)
    by_frequency = 1 + np.argsort(-counts[1:], kind="stable")
    held_out = by_frequency[fold::FOLD_COUNT]
    unseen = [
        take_rows(columns, np.flatnonzero(label_codes == code))
        for code in held_out
        if counts[code] >= MIN_ROWS_PER_TYPE
    ]
    kept_indices = np.flatnonzero(~np.isin(label_codes, held_out))
    return take_rows(columns, kept_indices), training.labels[kept_indices], unseen
