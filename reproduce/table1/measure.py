"""Train and evaluate the teacher and the students of each seed."""

import argparse
import timeit
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from nkd._utils.arrays import Array
from nkd._utils.errors import validate_integer
from nkd.losses import AdaptiveLoss, Loss, table1_losses
from nkd.nn import Network
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.runner import Runner
from reproduce.harness.study import Results
from reproduce.harness.task import Task
from reproduce.harness.workers import report_progress

# A run takes about ten minutes on two cores, half on teachers.
TEACHER_COUNT, STUDENT_COUNT, SAMPLE_STUDENT_COUNT = 8, 5, 2
TEACHER_RELATIVE_COST = 25  # a teacher's training time in units of a student's; used only to estimate progress
TIMING_REPEATS, TIMED_BATCH_SIZE = 30, 128


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return the results of Table 1 for the flags `args`."""
    student_count = args.students
    if student_count is None:
        student_count = SAMPLE_STUDENT_COUNT if args.sample else STUDENT_COUNT
    validate_integer("students", student_count)
    settings, task = PaperSettings.from_arguments(args), Task.from_arguments(args)
    metadata = task.get_metadata()
    seeds = runner.run_seeds("Table 1", partial(_run_seed, task, settings, student_count, args.out))
    return metadata | {"settings": asdict(settings), "seeds": seeds}


def _run_seed(
    task: Task, settings: PaperSettings, student_count: int, output_directory: Path, seed: int
) -> dict[str, list[dict[str, Any]]]:
    """Return the results of the teacher of `seed`, and of `student_count` students per method."""
    total_cost = TEACHER_RELATIVE_COST + student_count * len(table1_losses(AdaptiveLoss()))
    experiment = PairedExperiment(
        task,
        settings,
        seed,
        output_directory,
        lambda fraction: report_progress(fraction * TEACHER_RELATIVE_COST / total_cost),
    )
    results = {"teacher": [_evaluate_network(experiment, experiment.teacher.network, experiment.teacher.loss_history)]}
    for completed_count, (student_index, (name, loss)) in enumerate(
        product(range(student_count), experiment.build_losses().items()), 1
    ):
        results.setdefault(name, []).append(_run_student(experiment, loss, student_index))
        report_progress((TEACHER_RELATIVE_COST + completed_count) / total_cost)
    return results


def _run_student(experiment: PairedExperiment, loss: Loss, student_index: int) -> dict[str, Any]:
    """Train one student with `loss`, and return its metrics and validation curve."""
    learning_curve = []
    network = experiment.train_student(
        loss,
        on_epoch=lambda epoch: learning_curve.append(experiment.evaluate_on_validation(epoch.network)),
        student_index=student_index,
    )
    return _evaluate_network(experiment, network, learning_curve)


def _evaluate_network(experiment: PairedExperiment, network: Network, learning_curve: list[Any]) -> dict[str, Any]:
    """Return the test metrics, the cost and the `learning_curve` of `network`."""
    return (
        experiment.evaluator.compute_detailed_metrics(network.logits(experiment.test_inputs))
        | _measure_cost(network, experiment.test_inputs)
        | {"curve": learning_curve}
    )


def _measure_cost(network: Network, inputs: Array) -> dict[str, Any]:
    """Return the size of `network` and its minimum inference time per row of `inputs`, in microseconds."""

    def measure_microseconds_per_row(batch_size: int) -> float:
        batch = inputs[:batch_size]
        return 1e6 * min(timeit.repeat(lambda: network.forward(batch), number=1, repeat=TIMING_REPEATS)) / len(batch)

    return {
        "parameters": network.parameters.size,
        "bytes": network.parameters.nbytes,
        "multiply_adds": sum(layer.weights.size for layer in network.layers),
        "one_row": measure_microseconds_per_row(1),
        "in_batch": measure_microseconds_per_row(TIMED_BATCH_SIZE),
    }
