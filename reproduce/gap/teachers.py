"""Train one seed's teachers, which span a range of test F1. The invalid ones use the test labels."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from nkd._utils.seeds import Stage, make_rng
from nkd.nn import Network
from nkd.teachers import NetworkTeacher, Teacher, TrainedNetwork
from nkd.training import Settings, prepare_dataset, train_teacher
from nkd.training.held_out import compute_validation_scores, create_teacher_scorer
from reproduce.harness.evaluation import INVALID_PREFIX
from reproduce.harness.paired import PairedExperiment, get_student_seed
from reproduce.harness.recipes import get_robust_recipe

WEIGHT_DECAY = 1e-4
CANDIDATE_COUNT = 4  # networks trained to select BEST_CANDIDATE
ROBUST_FALSE_ALARM_RATES = (0.003, 0.01)  # targets on the validation rows
LEAKED_FRACTIONS = (0.01, 0.05)  # of the test rows, added to the teacher's training data

NETWORK = "network"
REGULARISED = "network, weight decay"
BEST_EPOCH = f"{INVALID_PREFIX}network, best epoch"
REGULARISED_BEST_EPOCH = f"{INVALID_PREFIX}network, weight decay, best epoch"
BEST_CANDIDATE = f"{REGULARISED_BEST_EPOCH}, best of {CANDIDATE_COUNT}"


class BestEpochTracker:
    """An epoch callback that keeps a copy of the network with the highest test F1. Ties keep the earliest."""

    def __init__(self, experiment: PairedExperiment) -> None:
        self.experiment = experiment
        self.best_f1 = -np.inf
        self.best_network: Network

    def __call__(self, network: Network) -> None:
        f1 = self.experiment.evaluate_on_test(network)["f1"]
        if f1 > self.best_f1:
            self.best_f1, self.best_network = f1, network.copy()


def train_teachers(experiment: PairedExperiment) -> Iterator[tuple[str, Teacher]]:
    """Yield the name and the trained teacher of each teacher variant, for the seed of `experiment`."""
    yield from _train_network_teachers(experiment)
    yield from _train_robust_teachers(experiment)
    for fraction in LEAKED_FRACTIONS:
        name = f"{INVALID_PREFIX}network, trained on {fraction:.0%} of the test rows too"
        yield name, _train_with_leakage(experiment, fraction)


def find_validation_threshold(experiment: PairedExperiment, model: Teacher, false_alarm_rate: float) -> float:
    """Return the score threshold of `model` for `false_alarm_rate` on the validation rows of `experiment`."""
    return compute_validation_scores(create_teacher_scorer(model), experiment.dataset).find_threshold(false_alarm_rate)


def shift_threshold(model: Teacher, threshold: float) -> Teacher:
    """Return the binary classifier `model` with `threshold` added to its normal logit."""
    return lambda columns: model(columns) + np.array([threshold, 0], np.float32)


def _train_network_teachers(experiment: PairedExperiment) -> Iterator[tuple[str, Teacher]]:
    """Yield the network teachers, with and without weight decay, selected by validation loss and by test F1."""

    def train_network(trainer: NetworkTeacher, tracker: BestEpochTracker, candidate_index: int = 0) -> TrainedNetwork:
        rng = make_rng(get_student_seed(experiment.seed, candidate_index), Stage.TEACHER)
        return trainer(experiment.dataset, rng, on_network=tracker)

    trainer, tracker = experiment.settings.teacher, BestEpochTracker(experiment)
    teacher = train_network(trainer, tracker)
    yield NETWORK, teacher
    yield BEST_EPOCH, replace(teacher, network=tracker.best_network)

    trainer = replace(trainer, schedule=replace(trainer.schedule, weight_decay=WEIGHT_DECAY))
    tracker = BestEpochTracker(experiment)
    yield REGULARISED, train_network(trainer, tracker)
    yield REGULARISED_BEST_EPOCH, replace(teacher, network=tracker.best_network)
    for candidate_index in range(1, CANDIDATE_COUNT):
        train_network(trainer, tracker, candidate_index)
    yield BEST_CANDIDATE, replace(teacher, network=tracker.best_network)


def _train_robust_teachers(experiment: PairedExperiment) -> Iterator[tuple[str, Teacher]]:
    """Yield the robust recipe's teacher as trained, and with a threshold for each of ROBUST_FALSE_ALARM_RATES."""
    recipe = get_robust_recipe(experiment.task.source.is_generated)
    teacher = train_teacher(experiment.dataset, recipe, experiment.seed)
    yield "robust", teacher
    for rate in ROBUST_FALSE_ALARM_RATES:
        threshold = find_validation_threshold(experiment, teacher, rate)
        yield f"robust, threshold for {100 * rate:g}%", shift_threshold(teacher, threshold)


def _train_with_leakage(experiment: PairedExperiment, fraction: float) -> Teacher:
    """Return a network teacher whose training data includes a random `fraction` of the labelled test rows."""
    train, test = (experiment.task.source.load_split(name) for name in ("train", "test"))
    row_order = make_rng(experiment.seed, Stage.TRAFFIC_SAMPLE).permutation(len(test.labels))
    leaked_indices = row_order[: round(fraction * len(row_order))]
    dataset = prepare_dataset(
        pd.concat([train.features, test.features.iloc[leaked_indices]]),
        np.append(train.labels, test.labels[leaked_indices]),
        Settings(experiment.recipe, experiment.seed),
    )
    return train_teacher(dataset, experiment.recipe, experiment.seed)
