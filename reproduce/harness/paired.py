"""Paired training for one seed: one teacher, and students that share initial weights and batch order."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nkd._utils.arrays import Array, Labels
from nkd._utils.files import open_atomically
from nkd._utils.seeds import Stage, make_rng
from nkd.losses import AdaptiveLoss, Loss, balanced_weights, cross_entropy, table1_losses
from nkd.model import logits_to_classes
from nkd.nn import Network
from nkd.teachers import Teacher, TrainedNetwork
from nkd.training import (
    Balanced,
    Epoch,
    Schedule,
    Settings,
    Step,
    TransferSet,
    build_transfer_set,
    fit_student_network,
    resolve_recipe,
    train_teacher,
)
from reproduce.harness import cache
from reproduce.harness.paper_settings import PaperSettings
from reproduce.harness.task import Task

EXPECTED_TEACHER_EPOCHS = 22  # used only to estimate progress
STUDENT_SEED_STRIDE = 1000  # offset between the seeds of one teacher's students, so that all student seeds are distinct


def get_student_seed(seed: int, student_index: int) -> int:
    """Return the seed for the initial weights and batch order of student `student_index` of the teacher of `seed`."""
    return seed + STUDENT_SEED_STRIDE * student_index


def get_teacher_path(task: Task, settings: PaperSettings, seed: int, output_directory: Path) -> Path:
    """Return the cache path of the teacher of `seed`."""
    return cache.get_entry_path(output_directory, "teacher", None, task, settings.teacher, seed).with_suffix(".npz")


class PairedExperiment:
    """The stages of `nkd.training.train`, with the teacher and its transfer set shared by all students.

    `external_teacher` is any teacher that `Detector` accepts, and replaces the network in `settings`. `on_progress`
    receives the completed fraction of the teacher's training. `student_options` are passed to `fit_student_network`.
    """

    def __init__(
        self,
        task: Task,
        settings: PaperSettings,
        seed: int,
        output_directory: Path,
        on_progress: Callable[[float], None] = lambda fraction: None,
        external_teacher: Any = None,
        student_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.task = task
        self.settings = settings
        self.seed = seed
        self.output_directory = output_directory
        self.on_progress = on_progress
        self.external_teacher = external_teacher
        self.student_options = student_options or {}
        self.recipe = resolve_recipe(Settings(settings.to_recipe(), teacher=external_teacher))
        self.dataset, self.groups, self.evaluator = task.prepare_data(self.recipe, seed)

    @cached_property
    def teacher(self) -> TrainedNetwork:
        """The network teacher, loaded from the cache if one exists for this task, teacher configuration and seed."""
        try:
            with self._get_teacher_path().open("rb") as stream, np.load(stream) as arrays:
                network = Network(self.settings.teacher.get_layer_sizes(self.dataset), arrays["parameters"])
                return TrainedNetwork(self.dataset.min_max_encoder, network, arrays["curve"].tolist())
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, ValueError):
            return self.train_teacher()

    @cached_property
    def transfer_set(self) -> TransferSet:
        """The training rows' inputs and labels, and the teacher's logits for them."""
        teacher = self.teacher if self.external_teacher is None else train_teacher(self.dataset, self.recipe, self.seed)
        return self._build_transfer_set(teacher)

    @cached_property
    def validation_data(self) -> tuple[Array, Labels]:
        """The encoded inputs and the labels of the validation rows, which are used for the teacher's early stopping."""
        rows = self.dataset.take_subset(self.dataset.split.validation)
        return self.dataset.min_max_encoder.encode(rows.columns), rows.labels

    @cached_property
    def test_inputs(self) -> Array:
        return self.dataset.min_max_encoder.encode(self.evaluator.features)

    def train_teacher(self, on_epoch: Callable[[Network], None] | None = None) -> TrainedNetwork:
        """Train the teacher with early stopping, and cache it. `on_epoch` receives the network after each epoch."""

        def report_epoch(stage: str, epoch_count: int, max_epochs: int) -> None:
            self.on_progress(epoch_count / min(max_epochs, max(EXPECTED_TEACHER_EPOCHS, epoch_count + 2)))

        teacher = self.settings.teacher(self.dataset, make_rng(self.seed, Stage.TEACHER), report_epoch, on_epoch)
        with open_atomically(self._get_teacher_path()) as stream:
            np.savez(stream, parameters=teacher.network.parameters, curve=np.array(teacher.loss_history))
        return teacher

    def set_teacher(self, teacher: Teacher) -> None:
        """Distil all later students from the trained `teacher`."""
        self.transfer_set = self._build_transfer_set(teacher)

    def build_losses(self) -> dict[str, AdaptiveLoss]:
        """Return Table 1's five losses."""
        weights = balanced_weights(self.dataset.training.labels, len(self.dataset.classes))
        proposed = AdaptiveLoss(self.settings.temperature, self.settings.gamma, weights)
        return table1_losses(proposed, self.settings.alpha)

    def train_student(
        self,
        loss: Loss | Balanced,
        schedule: Schedule | None = None,
        on_step: Callable[[Step], None] | None = None,
        on_epoch: Callable[[Epoch], None] | None = None,
        student_index: int = 0,
    ) -> Network:
        """Train a student with `loss`. Students with equal `student_index` share initial weights and batch order."""
        recipe = replace(self.recipe, loss=loss, schedule=schedule or self.settings.schedule)
        seed = get_student_seed(self.seed, student_index)
        return fit_student_network(
            self.dataset, self.transfer_set, recipe, seed, on_step=on_step, on_epoch=on_epoch, **self.student_options
        )

    def evaluate_on_validation(self, network: Network) -> tuple[float, float]:
        """Return the cross-entropy and the error percentage of `network` on the validation rows."""
        inputs, labels = self.validation_data
        logits = network.logits(inputs)
        return cross_entropy(logits, labels).mean().value, 100 * float((logits_to_classes(logits) != labels).mean())

    def evaluate_on_test(self, network: Network) -> dict[str, Any]:
        """Return the rates of `network` on the test rows."""
        return self.evaluator.compute_rates(network.logits(self.test_inputs))

    def evaluate_students(self, loss: Loss | Balanced, student_count: int) -> list[dict[str, Any]]:
        """Train `student_count` students with `loss`, and return each one's test rates."""
        return [self.evaluate_on_test(self.train_student(loss, student_index=index)) for index in range(student_count)]

    def _build_transfer_set(self, teacher: Teacher) -> TransferSet:
        rng = make_rng(self.seed, Stage.TRANSFER_SET)
        return build_transfer_set(self.dataset, teacher, self.dataset.min_max_encoder, None, rng)

    def _get_teacher_path(self) -> Path:
        return get_teacher_path(self.task, self.settings, self.seed, self.output_directory)
