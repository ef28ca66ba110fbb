"""The mini-batch training loop with early stopping, for every network, loss and optimiser."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd._utils.errors import InputError, format_list, validate_integer, validate_number
from nkd._utils.memory import raise_malloc_mmap_threshold
from nkd._utils.underflow import ignore_underflow
from nkd.losses import Loss, LossResult
from nkd.losses.arguments import get_optional_arguments, select_arguments
from nkd.losses.batch import to_column_major
from nkd.losses.result import get_hidden_grads, validate_loss_result
from nkd.nn import SGD, SOAP, Adam, Dense, ForwardPass, Network, Optimizer
from nkd.nn.lazy_activations import LazyActivations
from nkd.nn.network import MAX_DROPOUT
from nkd.nn.validation import create_optimizer, validate_network

MIN_STEPS_PER_EPOCH = 50  # a small table gets smaller batches, or its network would be undertrained
MIN_BATCH_SIZE = 8
MIN_PARAMETERS_FOR_ROW_PRUNING = 50_000  # from this size, pruning rows saves more time than it costs
OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {"adam": Adam, "sgd": SGD, "soap": SOAP}


@dataclass(frozen=True)
class Schedule:
    """The hyperparameters of `fit`.

    Parameters
    ----------
    epochs, batch_size : int
    learning_rate : float
    decay : bool
        Whether to anneal the learning rate to 0 along a cosine.
    patience : int, optional
        Stop after this many epochs with no lower validation loss, and restore the best parameters.
    dropout : float
        The probability of dropping a hidden unit.
    weight_decay : float
        The coefficient λ of an L2 penalty, which adds λ · θ to the gradient that the optimiser receives.
    optimizer : str
        "adam", "sgd" or "soap". It is a name so that a model file can store it.
    warmup : float
        The fraction of the steps over which the learning rate rises linearly from 0.

    Raises
    ------
    InputError
        If a value is out of range.
    """

    epochs: int = 20
    batch_size: int = 256
    learning_rate: float = 1e-3
    decay: bool = False
    patience: int | None = None
    dropout: float = 0.0
    weight_decay: float = 0.0
    optimizer: str = "adam"
    warmup: float = 0.0

    def __post_init__(self) -> None:
        validate_integer("epochs", self.epochs)
        validate_integer("batch_size", self.batch_size)
        validate_number("learning_rate", self.learning_rate, positive=True)
        validate_number("dropout", self.dropout, maximum=MAX_DROPOUT)
        validate_number("weight_decay", self.weight_decay)
        validate_number("warmup", self.warmup, maximum=1)
        if not (isinstance(self.optimizer, str) and self.optimizer in OPTIMIZERS):
            raise InputError(
                f"a schedule's `optimizer` is one of {format_list(OPTIMIZERS)}, not {self.optimizer!r}; "
                "pass a class to `fit` instead"
            )

    def limit_batch_size(self, row_count: int) -> "Schedule":
        """Return a copy whose batch size gives MIN_STEPS_PER_EPOCH steps on `row_count` rows, where possible."""
        max_batch_size = max(row_count // MIN_STEPS_PER_EPOCH, MIN_BATCH_SIZE)
        return replace(self, batch_size=min(self.batch_size, max_batch_size))

    def compute_learning_rate(self, step: int, step_count: int) -> float:
        """Return the learning rate at the zero-based `step` of a run of `step_count` steps."""
        learning_rate = self.learning_rate
        if step + 1 < self.warmup * step_count:
            learning_rate *= (step + 1) / (self.warmup * step_count)
        if not self.decay:
            return learning_rate
        return learning_rate * (1 + math.cos(math.pi * step / step_count)) / 2


class Step(NamedTuple):
    """The argument of `on_step`, before the update. The next step overwrites the gradients, so copy any to keep.

    Attributes
    ----------
    epoch : int
        Zero-based.
    rows : integer array of shape (n,)
        The batch's indices into the training inputs.
    result : LossResult
    layer_grads : list of Dense
        The loss's gradient for each layer's parameters.
    network : Network
    forward : ForwardPass
    """

    epoch: int
    rows: Array
    result: LossResult
    layer_grads: list[Dense]
    network: Network
    forward: ForwardPass

    def backpropagate(self, grad: Logits, hidden_grads: Mapping[int, Array] | None = None) -> list[Dense]:
        """Return each layer's gradient for terms of `result.grad` and `result.hidden_grads`, leaving training as is."""
        scratch_network = self.network.with_parameters(self.network.parameters)
        scratch_network.backward(self.forward, grad, *([hidden_grads] if hidden_grads else []))
        return scratch_network.layer_grads


class Epoch(NamedTuple):
    """The record of one pass over the training rows.

    Attributes
    ----------
    number : int
        Zero-based.
    loss : float
        The mean training loss.
    validation : float or None
        The result of `validate`.
    network : Network
        The network that is being trained, not a copy.
    """

    number: int
    loss: float
    validation: float | None
    network: Network


@ignore_underflow
def fit(
    network: Network,
    loss: Loss,
    inputs: Array,
    teacher: Logits | None,
    labels: Labels,
    schedule: Schedule,
    rng: np.random.Generator,
    *,
    optimizer: Callable[..., Optimizer] | None = None,
    teacher_hidden: Sequence[Array] | None = None,
    validate: Callable[[Network], float] | None = None,
    on_step: Callable[[Step], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> list[Epoch]:
    """Train `network` in place on shuffled mini-batches.

    Parameters
    ----------
    network : Network
    loss : Loss
    inputs : array of shape (row_count, input_count)
    teacher : array of shape (row_count, C), or None
        The teacher's logits. None gives zeros, for a loss that ignores them.
    labels : integer array of shape (row_count,)
    schedule : Schedule
    rng : np.random.Generator
        Samples the batch order and the dropout masks.
    optimizer : class or factory of an Optimizer, optional
        Replaces `schedule.optimizer`, which is Adam by default. For example `SGD` or
        `functools.partial(SGD, momentum=0.5)`. `schedule` sets its learning rate.
    teacher_hidden : sequence of arrays of shape (row_count, unit_count), optional
        The outputs of the teacher's hidden layers, for a loss that takes `teacher_hidden`.
    validate : callable, optional
        Returns the network's validation loss after each epoch. `schedule.patience` requires it.
    on_step, on_epoch : callable, optional
        Callbacks that receive each `Step` and each `Epoch`.

    Returns
    -------
    list of Epoch

    Raises
    ------
    InputError
        If the shapes do not match, `validate` is missing, `loss` returns an invalid result, or training diverges.
        Also if a subclass of `Network` fails a gradient check, or `optimizer` does not follow its interface.

    Examples
    --------
    >>> from nkd.losses import AdaptiveLoss
    >>> rng = np.random.default_rng(0)
    >>> network, schedule = Network.random((2, 2), rng), Schedule(epochs=30, learning_rate=0.1)
    >>> history = fit(network, AdaptiveLoss(weight=0), np.eye(2), None, np.array([0, 1]), schedule, rng)
    >>> len(history), network.logits(np.eye(2)).argmax(axis=1).tolist()
    (30, [0, 1])
    """
    if teacher is None:
        teacher = np.zeros((len(inputs), network.sizes[-1]))
    teacher = np.ascontiguousarray(teacher, network.parameters.dtype)
    labels = np.asarray(labels)
    _check_shapes(network, inputs, teacher, labels)
    if not isinstance(teacher_hidden, LazyActivations | None) and {*map(len, teacher_hidden)} - {len(inputs)}:
        raise InputError(f"each array in `teacher_hidden` needs {len(inputs)} rows, as `inputs` has")
    if schedule.patience is not None and validate is None:
        raise InputError("a schedule with `patience` needs `validate`")

    raise_malloc_mmap_threshold()
    argument_names = get_optional_arguments(loss)
    validate_network(network, schedule.dropout, has_hidden_grads="student_hidden" in argument_names)
    is_prunable = network.is_relu and network.parameters.size >= MIN_PARAMETERS_FOR_ROW_PRUNING
    optimizer = OPTIMIZERS[schedule.optimizer] if optimizer is None else optimizer
    updater = create_optimizer(optimizer, network, schedule.learning_rate)
    step = 0
    step_count = schedule.epochs * math.ceil(len(inputs) / schedule.batch_size)
    history: list[Epoch] = []
    best_loss, best_epoch, best_parameters = math.inf, 0, network.parameters.copy()

    for epoch in range(schedule.epochs):
        order = rng.permutation(len(inputs))
        shuffled_teacher, shuffled_labels = teacher.take(order, axis=0), labels.take(order)
        total_loss = 0.0
        for start in range(0, len(order), schedule.batch_size):
            batch = slice(start, start + schedule.batch_size)
            row_indices = order[batch]
            forward = network.forward(inputs.take(row_indices, axis=0), schedule.dropout, rng)
            logits = to_column_major(forward.logits)
            arguments = _build_arguments(argument_names, step / step_count, row_indices, forward, teacher_hidden)
            result = loss(logits, shuffled_teacher[batch], shuffled_labels[batch], **arguments)
            if step == 0:
                validate_loss_result(result, logits)
            if hidden_grads := get_hidden_grads(result):
                gradient = network.backward(forward, result.grad, hidden_grads)
            elif is_prunable:
                gradient = network.backward(*prune_negligible_rows(forward, result.grad))
            else:
                gradient = network.backward(forward, result.grad)
            if on_step:
                on_step(Step(epoch, row_indices, result, network.layer_grads, network, forward))
            if schedule.weight_decay:
                gradient = gradient + schedule.weight_decay * network.parameters
            elif (
                optimizer not in OPTIMIZERS.values()
            ):  # it may keep a reference to the buffer, which the next step overwrites
                gradient = gradient.copy()
            updater.learning_rate = schedule.compute_learning_rate(step, step_count)
            updater.step(gradient)
            step += 1
            total_loss += result.value * len(row_indices)

        if not (math.isfinite(total_loss) and np.isfinite(network.parameters).all()):
            raise InputError(f"training diverged in epoch {epoch + 1}; check the loss and the learning rate")
        validation = validate(network) if validate else None
        history.append(Epoch(epoch, total_loss / len(inputs), validation, network))
        if on_epoch:
            on_epoch(history[-1])
        if schedule.patience is not None and validation is not None:
            if validation < best_loss:
                best_loss, best_epoch, best_parameters = validation, epoch, network.parameters.copy()
            elif epoch - best_epoch >= schedule.patience:
                break
    if schedule.patience is not None:
        network.parameters[:] = best_parameters
    return history


def prune_negligible_rows(forward: ForwardPass, grad: Logits) -> tuple[ForwardPass, Logits]:
    """Drop the rows whose `grad` is below machine epsilon relative to the batch's largest.

    A trained network is confident on most rows, so they add nothing to the parameter gradient.
    The network must use ReLU, whose derivative is the same at a kept unit's output as at its input.
    """
    magnitudes = np.abs(grad).max(axis=1)
    is_negligible = magnitudes < np.finfo(forward.logits.dtype).eps * magnitudes.max()
    row_indices = np.flatnonzero(~is_negligible)
    inputs = [values.take(row_indices, axis=0) for values in forward.inputs]
    masks = [mask.take(row_indices, axis=0) for mask in forward.dropout_masks]
    return ForwardPass(inputs, forward.logits[row_indices], forward.dropout, inputs[1:], masks), grad[row_indices]


def _build_arguments(
    names: list[str], progress: float, row_indices: Array, forward: ForwardPass, teacher_hidden: Sequence[Array] | None
) -> dict[str, Any]:
    """Return the loss's optional arguments `names`. Activations are read-only, as the backward pass needs them."""
    if not names:
        return {}
    student_hidden = LazyActivations(len(forward.hidden), forward.hidden.__getitem__)
    available = {"progress": progress, "row_indices": row_indices, "student_hidden": student_hidden}
    if teacher_hidden is None:
        return select_arguments(names, available | {"teacher_hidden": None})
    batch_hidden = LazyActivations(len(teacher_hidden), lambda index: teacher_hidden[index][row_indices])
    return select_arguments(names, available | {"teacher_hidden": batch_hidden})


def _check_shapes(network: Network, inputs: Array, teacher: Logits, labels: Labels) -> None:
    row_count = len(inputs)
    if (
        inputs.shape != (row_count, network.sizes[0])
        or teacher.shape != (row_count, network.sizes[-1])
        or len(labels) != row_count
    ):
        raise InputError(
            f"`inputs` {inputs.shape}, `teacher` {teacher.shape} and {len(labels)} `labels` "
            f"do not fit a network of sizes {network.sizes}"
        )
