"""Train the paper's teacher, and students with each method, under each condition."""

import argparse
from dataclasses import asdict, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from nkd._utils.arrays import Logits
from nkd.losses import GradientRatioLoss, Loss, StepDistanceWeight
from reproduce.conditions.equal_rate import evaluate_against_baseline
from reproduce.conditions.later_losses import DecoupledKD, StandardisedKD
from reproduce.harness.paired import PairedExperiment
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.runner import Runner
from reproduce.harness.scratch import create_temporary_directory
from reproduce.harness.study import Results
from reproduce.harness.task import Task

ATTACK_FRACTIONS = {"common": None, "1%": 0.01}  # None keeps the file's fraction
# Training row counts. UNSW-NB15's file has enough normal rows for the larger one at 1% attacks.
LARGE_ROW_COUNT, SMALL_ROW_COUNT = (20_000, 2_000)
STUDENT_COUNT, SAMPLE_STUDENT_COUNT = 2, 1  # students per method and teacher
BASELINE = "kd"


def measure_study(args: argparse.Namespace, runner: Runner) -> Results:
    """Return the results of each combination of data set, class count, attack fraction and training row count."""
    settings = PaperSettings.from_arguments(args)
    student_count = SAMPLE_STUDENT_COUNT if args.sample else STUDENT_COUNT
    tasks = {"generated" if args.sample else "NSL-KDD": Task(runner.source)}
    tasks |= {path.name: Task.from_options(data=path) for path in runner.paths}

    cases = {}
    for name, multiclass, attack_level, row_count in product(
        tasks, (False, True), ATTACK_FRACTIONS, (LARGE_ROW_COUNT, SMALL_ROW_COUNT)
    ):
        task = replace(
            tasks[name],
            multiclass=multiclass,
            attack_fraction=ATTACK_FRACTIONS[attack_level],
            max_training_rows=row_count,
        )
        cases[name, multiclass, attack_level, row_count] = partial(_run_seed, task, settings, student_count)
    conditions = [
        {"data": name, "multiclass": multiclass, "attacks": attack_level, "seeds": seeds}
        for (name, multiclass, attack_level, _), seeds in runner.run_cases("conditions", cases).items()
    ]
    return {"checksums": runner.checksums, "settings": asdict(settings), "conditions": conditions}


def build_losses(experiment: PairedExperiment) -> dict[str, Loss]:
    """Return the loss of each method. In a name, γ is the focal factor and w the balanced class weights."""
    table1 = experiment.build_losses()
    student, kd, focal, proposed = (table1[name] for name in ("student", "kd", "kd+focal", "proposed"))
    weights = np.asarray(proposed.class_weights)
    return {
        "student": student,
        "kd": kd,
        "kd+γ": replace(focal, class_weights=None),
        "kd+w": replace(focal, gamma=0),
        "kd+γ+w": focal,
        "proposed": proposed,
        "proposed, step α": replace(proposed, weight=StepDistanceWeight()),
        "decoupled": DecoupledKD(),
        "standardised": StandardisedKD(),
        "student+√w": replace(student, class_weights=np.sqrt(weights)),
        "kd+√w": replace(kd, class_weights=np.sqrt(weights)),
        "corrected": GradientRatioLoss(proposed.temperature, weights),
    }


def _run_seed(task: Task, settings: PaperSettings, student_count: int, seed: int) -> dict[str, Any]:
    """Return the test rates of the teacher of `seed`, and of `student_count` students per method."""
    with create_temporary_directory() as directory:  # the teacher is not cached, as no other study can reuse it
        experiment = PairedExperiment(task, settings, seed, directory)
        test_logits: dict[str, list[Logits]] = {"teacher": [experiment.teacher.network.logits(experiment.test_inputs)]}
        for name, loss in build_losses(experiment).items():
            students = (experiment.train_student(loss, student_index=index) for index in range(student_count))
            test_logits[name] = [student.logits(experiment.test_inputs) for student in students]
    evaluate = partial(evaluate_against_baseline, experiment.evaluator)
    runs = {name: list(map(evaluate, logits, test_logits[BASELINE])) for name, logits in test_logits.items()}
    return {"rows": len(experiment.dataset.labels), "classes": len(experiment.dataset.classes), "runs": runs}
