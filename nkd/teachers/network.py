"""The paper's teacher: a large multilayer perceptron, trained on the labels with cross-entropy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd._utils.errors import validate_integer
from nkd.losses import LossResult, cross_entropy
from nkd.model import Encoder
from nkd.nn import Network
from nkd.nn.lazy_activations import LazyActivations
from nkd.nn.training_loop import Epoch, Schedule, fit
from nkd.preprocessing import Dataset
from nkd.table import Columns
from nkd.teachers.teacher import ProgressCallback, ignore_progress, require_labels


@dataclass(frozen=True, eq=False)
class TrainedNetwork:
    """A trained network as a teacher: calling it on raw columns returns logits.

    Attributes
    ----------
    encoder : Encoder
    network : Network
    loss_history : list of (float, float or None)
        Training and validation loss of each epoch.
    """

    encoder: Encoder
    network: Network
    loss_history: list[tuple[float, float | None]]

    def __call__(self, columns: Columns) -> Logits:
        return self.network.logits(self.encoder.encode(columns))

    def get_hidden(self, columns: Columns) -> Sequence[Array]:
        """Return the output of each hidden layer for `columns`. A layer is computed when it is first read."""
        return LazyActivations(len(self.network.sizes) - 2, partial(self._compute_hidden, columns))

    def _compute_hidden(self, columns: Columns, index: int) -> Array:
        return self.network.compute_hidden(self.encoder.encode(columns), index)


@dataclass(frozen=True)
class NetworkTeacher:
    """Trainer of a multilayer perceptron on min-max inputs, with early stopping on the validation loss.

    Attributes
    ----------
    hidden : tuple of int
        Sizes of the hidden layers. The default is the paper's seven layers.
    schedule : Schedule

    Raises
    ------
    InputError
        If a size in `hidden` is not a positive integer.

    Examples
    --------
    >>> NetworkTeacher(hidden=(64, 32)).with_max_epochs(5).schedule.epochs
    5
    """

    hidden: tuple[int, ...] = (1024, 512, 256, 128, 64, 32, 16)
    schedule: Schedule = field(default_factory=lambda: Schedule(epochs=40, batch_size=512, patience=4))

    def __post_init__(self) -> None:
        for size in self.hidden:
            validate_integer("hidden", size)

    def with_max_epochs(self, epochs: int | None) -> "NetworkTeacher":
        """Return a copy that trains for at most `epochs` epochs, or this trainer if `epochs` is None."""
        return self if epochs is None else replace(self, schedule=replace(self.schedule, epochs=epochs))

    def get_layer_sizes(self, dataset: Dataset) -> tuple[int, ...]:
        """Return the layer sizes of the network for `dataset`, from inputs to classes."""
        return (dataset.min_max_encoder.input_count, *self.hidden, len(dataset.classes))

    def __call__(
        self,
        dataset: Dataset,
        rng: np.random.Generator,
        progress: ProgressCallback = ignore_progress,
        on_network: Callable[[Network], None] | None = None,
    ) -> TrainedNetwork:
        """Return the teacher trained on `dataset`, calling `on_network` with the network after each epoch."""
        require_labels(dataset)
        encoder, training = dataset.min_max_encoder, dataset.training
        validation = dataset.take_subset(dataset.split.validation) if dataset.split.validation.size else training
        validation_inputs = encoder.encode(validation.columns)
        schedule = self.schedule.limit_batch_size(len(training.labels))
        network = Network.random(self.get_layer_sizes(dataset), rng)

        def validate(network: Network) -> float:
            return cross_entropy(network.logits(validation_inputs), validation.labels).mean().value

        def on_epoch(epoch: Epoch) -> None:
            progress("teacher", epoch.number + 1, schedule.epochs)
            if on_network:
                on_network(network)

        inputs = encoder.encode(training.columns)
        epochs = fit(
            network,
            compute_hard_loss,
            inputs,
            None,
            training.labels,
            schedule,
            rng,
            validate=validate,
            on_epoch=on_epoch,
        )
        return TrainedNetwork(encoder, network, [(epoch.loss, epoch.validation) for epoch in epochs])


def compute_hard_loss(logits: Logits, teacher_logits: Logits, labels: Labels) -> LossResult:
    """Return the mean cross-entropy of `logits` against `labels`. `teacher_logits` is ignored."""
    return cross_entropy(logits, labels).mean()
