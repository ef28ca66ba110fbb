"""One-at-a-time sensitivity analysis, on the paired seeds of Table 1."""

import argparse
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.losses import DistanceWeight, Loss
from nkd.nn import Network
from nkd.training import Epoch, Settings, distil, prepare_dataset
from reproduce.harness.data import KddSource
from reproduce.harness.evaluation import INVALID_PREFIX
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results
from reproduce.harness.task import Task
from reproduce.harness.workers import report_progress

DEFAULT = "default"
BEST_TEST_EPOCH = f"{INVALID_PREFIX}best epoch on the test set"
RatesByChange = dict[str, dict[str, Any]]  # test rates by change, then by method


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Run each analysis for each seed, and merge each seed's results."""
    settings = PaperSettings.from_arguments(args)
    # The first analysis caches the teachers that the last one loads.
    analyses = (_select_best_teacher_epoch, _vary_teacher_dropout, _vary_teacher_weight_decay, _vary_students)
    cases = {analysis: partial(_run_analysis, analysis, runner.source, settings, args.out) for analysis in analyses}
    runs = runner.run_cases("sensitivity", cases)
    seeds: list[RatesByChange] = [{} for _ in runner.seeds]
    for analysis in reversed(analyses):
        for merged, changes in zip(seeds, runs[analysis], strict=True):
            for change, methods in changes.items():
                merged.setdefault(change, {}).update(methods)
    return {"settings": asdict(settings), "seeds": seeds}


def _run_analysis(
    analysis: Callable[[PairedExperiment], RatesByChange],
    source: KddSource,
    settings: PaperSettings,
    output_directory: Path,
    seed: int,
) -> RatesByChange:
    return analysis(PairedExperiment(Task(source), settings, seed, output_directory, report_progress))


def _vary_students(experiment: PairedExperiment) -> RatesByChange:
    """Return the test rates for the default settings and for each change to the students' training."""
    losses, schedule = experiment.build_losses(), experiment.settings.schedule
    proposed = losses["proposed"]

    def evaluate_student(loss: Any, **schedule_changes: Any) -> dict[str, Any]:
        return experiment.evaluate_on_test(experiment.train_student(loss, replace(schedule, **schedule_changes)))

    changes: RatesByChange = {DEFAULT: {"teacher": _evaluate_teacher(experiment)}, BEST_TEST_EPOCH: {}}
    for method in ("student", "kd", "proposed"):
        rates_by_epoch: list[dict[str, Any]] = []
        experiment.train_student(losses[method], on_epoch=partial(_record_epoch, experiment, rates_by_epoch))
        changes[DEFAULT][method] = rates_by_epoch[-1]
        changes[BEST_TEST_EPOCH][method] = max(rates_by_epoch, key=lambda run: run["f1"])
    for temperature in (1, 2, 8):
        changes[f"temperature {temperature}"] = {
            "proposed": evaluate_student(replace(proposed, temperature=temperature))
        }
    for epoch_count in (max(schedule.epochs // 4, 1), 3 * schedule.epochs):
        changes[f"{epoch_count} epochs"] = {
            method: evaluate_student(losses[method], epochs=epoch_count) for method in ("student", "proposed")
        }
    for batch_size in (64, 1024):
        changes[f"batch size {batch_size}"] = {"proposed": evaluate_student(proposed, batch_size=batch_size)}
    for alpha in (0.1, 0.9):
        changes[f"fixed α {alpha}"] = {"kd": evaluate_student(replace(losses["kd"], weight=alpha))}
    changes["one α a batch"] = {"proposed": evaluate_student(replace(proposed, weight=_compute_batch_alpha))}
    changes["unsoftened distance"] = {"proposed": evaluate_student(replace(proposed, soften_distance=False))}

    if not experiment.task.source.is_generated:
        changes[f"{INVALID_PREFIX}difficulty as an input"] = {
            "student": _evaluate_with_difficulty(experiment, losses["student"])
        }
    return changes


def _evaluate_with_difficulty(experiment: PairedExperiment, loss: Loss) -> dict[str, Any]:
    """Train a student on the same split with `difficulty` as an extra feature, and return its test rates."""
    splits = [experiment.task.source.load_split(name) for name in ("train", "test")]
    train, test = (split.features.assign(difficulty=split.difficulty) for split in splits)
    recipe = experiment.settings.to_recipe().changed(loss=loss)
    dataset = prepare_dataset(train, splits[0].labels, Settings(recipe, experiment.seed, use=["difficulty"]))
    return experiment.evaluator.compute_rates(
        distil(dataset, experiment.teacher, recipe, experiment.seed).compute_logits(test)
    )


def _compute_batch_alpha(distances: Array) -> Array:
    """Return one α for all rows: the weight at the mean of `distances`, with β still 1 / their median."""
    median = float(np.median(distances))
    if median == 0:
        return np.ones_like(distances)
    return DistanceWeight(1 / median)(np.full_like(distances, distances.mean()))


def _evaluate_regularised_teacher(experiment: PairedExperiment, **schedule_changes: Any) -> dict[str, Any]:
    """Apply `schedule_changes` to the teacher of `experiment`, and return its and its student's test rates."""
    teacher = experiment.settings.teacher
    experiment.settings = replace(
        experiment.settings, teacher=replace(teacher, schedule=replace(teacher.schedule, **schedule_changes))
    )
    return {
        "teacher": _evaluate_teacher(experiment),
        "proposed": experiment.evaluate_on_test(experiment.train_student(experiment.build_losses()["proposed"])),
    }


def _vary_teacher_dropout(experiment: PairedExperiment) -> RatesByChange:
    return {"teacher dropout 0.3": _evaluate_regularised_teacher(experiment, dropout=0.3)}


def _vary_teacher_weight_decay(experiment: PairedExperiment) -> RatesByChange:
    return {"teacher weight decay 1e-4": _evaluate_regularised_teacher(experiment, weight_decay=1e-4)}


def _select_best_teacher_epoch(experiment: PairedExperiment) -> RatesByChange:
    """Return the teacher's rates at the epoch with the best test F1, to quantify this form of test-set leakage."""
    rates_by_epoch: list[dict[str, Any]] = []
    experiment.train_teacher(on_epoch=partial(_record_rates, experiment, rates_by_epoch))
    return {BEST_TEST_EPOCH: {"teacher": max(rates_by_epoch, key=lambda run: run["f1"])}}


def _record_rates(experiment: PairedExperiment, rates_by_epoch: list[dict[str, Any]], network: Network) -> None:
    rates_by_epoch.append(experiment.evaluate_on_test(network))


def _record_epoch(experiment: PairedExperiment, rates_by_epoch: list[dict[str, Any]], epoch: Epoch) -> None:
    _record_rates(experiment, rates_by_epoch, epoch.network)


def _evaluate_teacher(experiment: PairedExperiment) -> dict[str, Any]:
    return experiment.evaluate_on_test(experiment.teacher.network)
