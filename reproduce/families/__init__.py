"""Study of five-class classification on NSL-KDD, with and without focal class weights."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

from nkd.data.schema import FAMILIES, FAMILY_BY_LABEL
from nkd.losses import AdaptiveLoss
from nkd.model import Student, logits_to_classes, logits_to_scores
from nkd.report import Table
from nkd.teachers import BoostedTeacher
from nkd.training import Settings, distil, prepare_dataset, train_model, train_teacher
from nkd.training.metrics import compute_metrics, count_successes_by_group, to_percent
from reproduce.harness.data import KddSource, KddSplit
from reproduce.harness.recipes import get_paper_recipe, get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.stats import HEADLINE_HEADINGS, compute_paired_difference, format_metrics
from reproduce.harness.study import Results, Study
from reproduce.harness.workers import report_progress

_UNWEIGHTED_SUFFIX = ", no class weights"


def _measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    return {"seeds": runner.run_seeds("families", partial(_run_seed, runner.source))}


def _run_seed(source: KddSource, seed: int) -> dict[str, Any]:
    training = source.load_split("train")
    robust, paper = get_robust_recipe(source.is_generated), get_paper_recipe(source.is_generated)
    assert isinstance(robust.teacher, BoostedTeacher)
    settings = Settings(robust, seed, multiclass=True)
    dataset = prepare_dataset(training.features, [FAMILY_BY_LABEL[name] for name in training.labels], settings)
    assert dataset.classes == list(FAMILIES)
    teacher = train_teacher(dataset, paper, seed)
    report_progress(0.6)
    unweighted_teacher = replace(robust.teacher, balance_names=False)
    students = {
        "paper": distil(dataset, teacher, paper, seed),
        f"paper{_UNWEIGHTED_SUFFIX}": distil(dataset, teacher, paper.changed(loss=AdaptiveLoss()), seed),
        "robust": train_model(dataset, settings).student,
        f"robust{_UNWEIGHTED_SUFFIX}": train_model(dataset, settings._replace(teacher=unweighted_teacher)).student,
    }
    return {name: _evaluate_student(student, source.load_split("test")) for name, student in students.items()}


def _evaluate_student(student: Student, test: KddSplit) -> dict[str, Any]:
    logits = student.compute_logits(test.features)
    successes = count_successes_by_group(
        test.family_indices, logits_to_classes(logits) == test.family_indices, len(FAMILIES)
    )
    return compute_metrics(test.is_attack, logits_to_scores(logits)) | {
        name: to_percent(*pair) for name, pair in zip(FAMILIES, successes, strict=True)
    }


def _build_tables(results: Results) -> dict[str, Table]:
    runs = {name: [seed[name] for seed in results["seeds"]] for name in results["seeds"][0]}
    gains = [
        [
            recipe,
            *(
                compute_paired_difference(runs[recipe], runs[recipe + _UNWEIGHTED_SUFFIX], family)
                for family in FAMILIES
            ),
        ]
        for recipe in ("paper", "robust")
    ]
    return {
        "Recall of each class, then attack against normal": Table(
            ["recipe", *FAMILIES, *HEADLINE_HEADINGS],
            [
                [name, *format_metrics(recipe_runs, list(FAMILIES), 1), *format_metrics(recipe_runs, digits=1)]
                for name, recipe_runs in runs.items()
            ],
        ),
        "What the class weights add to recall, with 95% intervals": Table(["recipe", *FAMILIES], gains),
    }


STUDY = Study("families", "Five classes", _measure_study, _build_tables)
