"""Distil Table 1's students from each teacher variant, and record their test rates under each selection rule."""

import argparse
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from nkd._utils.arrays import Logits
from nkd.losses import Loss
from nkd.model import logits_to_classes, logits_to_scores
from nkd.table import to_columns
from nkd.teachers import NetworkTeacher, Teacher, TrainedNetwork
from reproduce.gap.teachers import BestEpochTracker, find_validation_threshold, shift_threshold, train_teachers
from reproduce.harness.data import KddSource
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.runner import Runner
from reproduce.harness.stats import HEADLINE_METRICS
from reproduce.harness.study import Results
from reproduce.harness.task import Task
from reproduce.harness.workers import report_progress

SEED_COUNT = 10
# Seven hidden layers as in the paper, but 32,002 parameters: the study trains seven network teachers per seed.
DEFAULT_SETTINGS = PaperSettings(teacher=NetworkTeacher(hidden=(128, 64, 64, 32, 32, 16, 16)))
COMMON_FALSE_ALARM_RATE = 0.01  # the validation rate at which students are compared independently of their bias
EXPECTED_TEACHER_COUNT = 10  # used only to estimate progress


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return the results of the study for the flags `args`."""
    settings = PaperSettings.from_arguments(args)
    seeds = runner.run_seeds("gap", partial(_run_seed, runner.source, settings, args.out))
    return {"settings": asdict(settings), "seeds": seeds}


def _run_seed(source: KddSource, settings: PaperSettings, output_directory: Path, seed: int) -> dict[str, Any]:
    """Return the results of `seed` by teacher variant, then by method. All variants share the undistilled student."""
    experiment = PairedExperiment(Task(source), settings, seed, output_directory)
    losses, test_columns = experiment.build_losses(), to_columns(experiment.evaluator.features)
    results: dict[str, Any] = {}
    baseline = None
    for name, teacher in train_teachers(experiment):
        experiment.set_teacher(teacher)
        transfer_set = experiment.transfer_set
        is_misclassified = logits_to_classes(transfer_set.teacher_logits) != transfer_set.labels
        baseline = baseline or _run_student(experiment, losses["student"])
        results[name] = {
            "teacher": {
                "final": _evaluate_logits(experiment, teacher(test_columns)),
                "training_error": 100 * float(is_misclassified.mean()),
            },
            **{
                method: baseline if method == "student" else _run_student(experiment, loss)
                for method, loss in losses.items()
            },
        }
        report_progress(len(results) / EXPECTED_TEACHER_COUNT)
    return results


def _run_student(experiment: PairedExperiment, loss: Loss) -> dict[str, Any]:
    """Train a student; return its test rates at the final epoch, at the best test epoch, and with a tuned threshold."""
    tracker = BestEpochTracker(experiment)
    network = experiment.train_student(loss, on_epoch=lambda epoch: tracker(epoch.network))
    model: Teacher = TrainedNetwork(experiment.dataset.min_max_encoder, network, [])
    thresholded = shift_threshold(model, find_validation_threshold(experiment, model, COMMON_FALSE_ALARM_RATE))
    return {
        "final": _evaluate_logits(experiment, network.logits(experiment.test_inputs)),
        "best_epoch": _evaluate_logits(experiment, tracker.best_network.logits(experiment.test_inputs)),
        "thresholded": _evaluate_logits(experiment, thresholded(experiment.evaluator.features)),
    }


def _evaluate_logits(experiment: PairedExperiment, logits: Logits) -> dict[str, Any]:
    """Return the headline test metrics, and (false-alarm count, row count) for udp/private and other normal rows."""
    evaluator = experiment.evaluator
    rates, is_alarm = evaluator.compute_rates(logits), logits_to_scores(logits) > 0
    is_udp_private = (
        evaluator.features["protocol_type"].eq("udp") & evaluator.features["service"].eq("private")
    ).to_numpy()
    masks = {"udp_private": is_udp_private & ~evaluator.is_attack, "other": ~is_udp_private & ~evaluator.is_attack}
    return {key: rates[key] for key in HEADLINE_METRICS} | {
        name: (int(is_alarm[mask].sum()), int(mask.sum())) for name, mask in masks.items()
    }
