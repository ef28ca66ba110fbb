"""Evaluate the fixed recipes and the baselines on the test files. No model selection happens here."""

from functools import partial
from typing import Any

import numpy as np

from nkd.model import Student
from nkd.table import to_columns
from nkd.teachers import BoostedTeacher, Scorer
from nkd.training import Settings, distil, prepare_dataset, train_teacher
from nkd.training.held_out import compute_validation_scores, create_teacher_scorer
from nkd.training.metrics import RocCurve, compute_metrics, to_percent
from reproduce.harness.baselines import BASELINE_MODULES, find_installed, fit_tree_baseline
from reproduce.harness.data import KddSource, KddSplit
from reproduce.harness.evaluation import FALSE_ALARM_GRID
from reproduce.harness.recipes import get_paper_recipe, get_robust_recipe
from reproduce.harness.runner import Runner
from reproduce.harness.workers import report_progress

FALSE_ALARM_RATES = (0.001, 0.01, 0.03)  # fixed before any test file was scored
PAPER_FALSE_ALARM_PERCENT = 3.2


def measure_study(runner: Runner) -> list[Any]:
    return runner.run_seeds("comparison", partial(_run_seed, runner.source, find_installed(BASELINE_MODULES)))


def _run_seed(source: KddSource, baselines: list[str], seed: int) -> dict[str, Any]:
    training = source.load_split("train")
    robust, paper = get_robust_recipe(source.is_generated), get_paper_recipe(source.is_generated)
    assert isinstance(robust.teacher, BoostedTeacher)
    dataset = prepare_dataset(training.features, training.labels, Settings(robust, seed))
    teacher = train_teacher(dataset, robust, seed)
    models: dict[str, tuple[str, Scorer]] = {
        "paper recipe": _describe_student(distil(dataset, train_teacher(dataset, paper, seed), paper, seed)),
        "robust": _describe_student(distil(dataset, teacher, robust, seed)),
        "its teacher": (f"{robust.teacher.attacks.trees} trees and novelty", create_teacher_scorer(teacher)),
    }
    for name in baselines:
        report_progress(len(models) / (3 + 2 * len(baselines)))
        baseline = fit_tree_baseline(name, dataset.training, seed)
        models[name] = (f"{round(baseline.node_count, -3):,} nodes", baseline.score)
        models[f"robust, taught by {name}"] = _describe_student(distil(dataset, baseline.teacher, robust, seed))

    split_names = ("test",) if source.is_generated else ("test", "test-21")
    results = {}
    for name, (size, score) in models.items():
        unseen = compute_validation_scores(score, dataset)
        thresholds = {str(rate): unseen.find_threshold(rate) for rate in FALSE_ALARM_RATES}
        if name == "paper recipe":
            thresholds["as trained"] = 0.0
        results[name] = {"size": size} | {
            split_name: _evaluate_scorer(score, thresholds, source.load_split(split_name), training)
            for split_name in split_names
        }
    return results


def _describe_student(student: Student) -> tuple[str, Scorer]:
    return f"{student.network.parameters.size:,} parameters", student.score_rows


def _evaluate_scorer(score: Scorer, thresholds: dict[str, float], test: KddSplit, training: KddSplit) -> dict[str, Any]:
    scores = score(to_columns(test.features))
    unseen = ~np.isin(test.labels, training.labels)
    curve = RocCurve.from_scores(test.is_attack, scores)
    metrics_by_rate = {
        rate: compute_metrics(test.is_attack, scores - threshold)
        | {"unseen": to_percent((scores[unseen] > threshold).sum(), unseen.sum())}
        for rate, threshold in thresholds.items()
    }
    return {
        "at": metrics_by_rate,
        "crossing": float(curve.interpolate_recall(PAPER_FALSE_ALARM_PERCENT)),
        "roc": curve.interpolate_recall(FALSE_ALARM_GRID).round(2).tolist(),
    }
