"""Train students with the proposed loss, its variants and an optional custom loss, and record their gradients."""

import argparse
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.losses import AdaptiveLoss, DistanceWeight, GradientRatioLoss, StepDistanceWeight
from nkd.nn import Network
from reproduce.gradients.plane import compute_gradient_plane, compute_log_odds
from reproduce.gradients.recorder import (
    compute_hard_percent,
    create_alpha_gradient_metric,
    create_comparison_metric,
    train_with_recorder,
)
from reproduce.harness.custom_loss import LossStateProbe, load_loss
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results
from reproduce.harness.task import Task
from reproduce.harness.workers import report_progress

TEMPERATURES, GAMMAS = (1, 2, 4, 8), (0, 1, 2, 5)
ALPHA_RULES = ("dynamic", "fixed")  # separate students are trained for each rule
SHRINK_FACTORS = (1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003, 0.0001)
SHRINK_ROW_COUNT = 4096
SCATTER_ROW_COUNT = 300  # rows per seed in the scatter plot on the log-odds plane
SMALL_HIDDEN, SMALL_EPOCHS = (64, 32), 5  # settings of a smaller, less confident teacher
FIXED_BETA, FIXED_ALPHA = "β fixed from the first epoch", "fixed α"
STEP_ALPHA, STEP_THROUGH_WEIGHT, CORRECTED = "step α", "step α, through_weight", "corrected"
SMALL_TEACHER, CUSTOM_LOSS = "small teacher", "your loss"


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return the gradient statistics of each seed for the flags `args`."""
    settings, task = PaperSettings.from_arguments(args), Task.from_arguments(args)
    results = task.get_metadata() | {"settings": asdict(settings)}
    if args.loss:  # validate the custom loss before any training
        dataset = task.prepare_data(settings.to_recipe(), seed=0).dataset
        probe = LossStateProbe(load_loss(args.loss), args.loss, dataset)
        results["own_plane"] = compute_gradient_plane(probe.loss, len(dataset.classes)).tolist()
        probe.check_unchanged()
    seeds = runner.run_seeds("gradients", partial(_run_seed, task, settings, args.out))
    if args.loss:  # not cached, because a cache key cannot identify user code
        case = partial(_record_custom_loss, task, settings, args.loss, args.out)
        for seed, run in zip(seeds, runner.run_seeds(CUSTOM_LOSS, case, use_cache=False), strict=True):
            seed["runs"][CUSTOM_LOSS] = run
    return results | {"seeds": seeds}


def _record_custom_loss(
    task: Task, settings: PaperSettings, loss_name: str, output_directory: Path, seed: int
) -> dict[str, Any]:
    """Train a student with the loss `loss_name`, and compare its gradients with the proposed loss's."""
    experiment = PairedExperiment(task, settings, seed, output_directory)
    loss = load_loss(loss_name)
    probe = LossStateProbe(loss, loss_name, experiment.dataset)
    _, run = train_with_recorder(experiment, loss, create_comparison_metric(experiment.build_losses()["proposed"]))
    probe.check_unchanged()
    return run


def _run_seed(task: Task, settings: PaperSettings, output_directory: Path, seed: int) -> dict[str, Any]:
    """Return the gradient statistics of the proposed loss and its variants for `seed`."""
    experiment = PairedExperiment(
        task, settings, seed, output_directory, lambda fraction: report_progress(fraction / 2)
    )
    losses = experiment.build_losses()
    proposed = losses["proposed"]
    network, proposed_run = train_with_recorder(experiment, proposed, create_alpha_gradient_metric(proposed))
    beta = 1 / proposed_run["median"][0]
    step_loss = replace(proposed, weight=StepDistanceWeight())
    runs = {
        "proposed": proposed_run,
        FIXED_BETA: train_with_recorder(experiment, replace(proposed, weight=DistanceWeight(beta)))[1],
        "through_weight": train_with_recorder(
            experiment, replace(proposed, through_weight=True), create_alpha_gradient_metric(proposed)
        )[1],
        "no class weights": train_with_recorder(experiment, replace(proposed, class_weights=None))[1],
        FIXED_ALPHA: train_with_recorder(experiment, losses["kd+focal"])[1],
        SMALL_TEACHER: train_with_recorder(_create_small_teacher_experiment(experiment), proposed)[1],
        STEP_ALPHA: train_with_recorder(experiment, step_loss)[1],
        STEP_THROUGH_WEIGHT: train_with_recorder(experiment, replace(step_loss, through_weight=True))[1],
        CORRECTED: train_with_recorder(experiment, GradientRatioLoss(proposed.temperature, proposed.class_weights))[1],
        "kd": train_with_recorder(experiment, losses["kd"])[1],
    }
    row_indices = np.random.default_rng(experiment.seed).permutation(len(experiment.transfer_set.labels))[
        :SHRINK_ROW_COUNT
    ]
    logits = (
        experiment.transfer_set.teacher_logits[row_indices],
        network.logits(experiment.transfer_set.inputs[row_indices]),
    )
    return {
        "runs": runs,
        "class_weights": np.asarray(proposed.class_weights).tolist(),
        "balance": _measure_term_balance(experiment, proposed),
        "shrink": _measure_shrinking_distance(experiment, network, proposed, row_indices),
        "log_odds": [
            compute_log_odds(model_logits, experiment.transfer_set.labels[row_indices])[:SCATTER_ROW_COUNT]
            .round(2)
            .tolist()
            for model_logits in logits
        ],
    }


def _create_small_teacher_experiment(experiment: PairedExperiment) -> PairedExperiment:
    teacher = replace(experiment.settings.teacher, hidden=SMALL_HIDDEN).with_max_epochs(SMALL_EPOCHS)
    return PairedExperiment(
        experiment.task, replace(experiment.settings, teacher=teacher), experiment.seed, experiment.output_directory
    )


def _measure_term_balance(experiment: PairedExperiment, proposed: AdaptiveLoss) -> Any:
    """Return the hard term's percentage of the gradient after training, indexed by temperature, gamma and α rule."""
    transfer_set = experiment.transfer_set
    settings = list(product(TEMPERATURES, GAMMAS, (proposed.weight, experiment.settings.alpha)))
    hard_percents = []
    for temperature, gamma, weight in settings:
        loss = replace(proposed, temperature=temperature, gamma=gamma, weight=weight)
        logits = experiment.train_student(loss).logits(transfer_set.inputs)
        hard_percents.append(compute_hard_percent(loss(logits, transfer_set.teacher_logits, transfer_set.labels)))
        report_progress((1 + len(hard_percents) / len(settings)) / 2)
    return np.reshape(hard_percents, (len(TEMPERATURES), len(GAMMAS), len(ALPHA_RULES))).tolist()


def _measure_shrinking_distance(
    experiment: PairedExperiment, network: Network, loss: AdaptiveLoss, row_indices: Array
) -> list[list[float]]:
    """Interpolate the student's logits towards the teacher's by each of `SHRINK_FACTORS`.

    For each factor, return the median distance, the gradient norm with α constant, and the norm of the term through
    α.
    """
    transfer_set = experiment.transfer_set
    student_logits = network.logits(transfer_set.inputs[row_indices]).astype(np.float64)
    teacher_logits, labels = (
        transfer_set.teacher_logits[row_indices].astype(np.float64),
        transfer_set.labels[row_indices],
    )
    measurements = []
    for factor in SHRINK_FACTORS:
        result = replace(loss, through_weight=True)(
            teacher_logits + factor * (student_logits - teacher_logits), teacher_logits, labels
        )
        norms = (np.linalg.norm(grad) for grad in (result.soft_grad + result.hard_grad, result.alpha_grad))
        measurements.append([float(np.median(result.distance)), *map(float, norms)])
    return measurements
