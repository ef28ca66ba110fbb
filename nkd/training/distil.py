"""Knowledge distillation: train a student network on a teacher's logits."""

from collections.abc import Callable

from nkd._utils.errors import InputError, format_list
from nkd._utils.seeds import Stage, make_rng
from nkd.losses.result import copy_loss
from nkd.model import ActivationStatistics, Encoder, Student
from nkd.model.student import validate_student_network
from nkd.nn import Activation, Network, Optimizer
from nkd.nn.network import DEFAULT_ACTIVATION
from nkd.nn.training_loop import Epoch, Step, fit
from nkd.preprocessing import Dataset
from nkd.teachers import ProgressCallback, Teacher, ignore_progress
from nkd.training.host_units import detach_host_limits, get_sizes_without_host_unit
from nkd.training.input_selection import LearntInputs
from nkd.training.out_of_range import OutOfRangeDetector
from nkd.training.out_of_range_units import attach_range_detector, get_trainable_sizes
from nkd.training.recipes import Recipe
from nkd.training.transfer import TransferSet, build_transfer_set

INITIALISATION_SAMPLE_SIZE = 4096  # rows of the transfer set on which the hidden units are standardised


def distil(
    dataset: Dataset,
    teacher: Teacher,
    recipe: Recipe,
    seed: int = 0,
    *,
    start: Student | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Student:
    """Select the inputs, build the transfer set and train a student on it.

    Parameters
    ----------
    dataset : Dataset
    teacher : Teacher
    recipe : Recipe
    seed : int
    start : Student, optional
        Warm start: training continues from a copy of this student, with its encoder and layer sizes.
    progress : ProgressCallback

    Returns
    -------
    Student
        It has no threshold and no host features yet; `build_model` adds them.

    Raises
    ------
    InputError
        If the classes of `start` differ from those of `dataset`, or `teacher` returns invalid logits.
    """
    if start and list(start.classes) != dataset.classes:
        raise InputError(
            f"`start` has the classes {format_list(start.classes)}, but the data has {format_list(dataset.classes)}"
        )
    start = start and detach_host_limits(start)
    progress("inputs", 0, 1)
    transfer_set = prepare_transfer_set(dataset, teacher, recipe, seed, start.encoder if start else None)
    return train_student(dataset, transfer_set, recipe, seed, start=start.network if start else None, progress=progress)


def prepare_transfer_set(
    dataset: Dataset, teacher: Teacher, recipe: Recipe, seed: int, encoder: Encoder | None = None
) -> TransferSet:
    """Run the first half of `distil`: select the inputs, and score the transfer set with `teacher`.

    Parameters
    ----------
    dataset, teacher, recipe, seed
        As in `distil`.
    encoder : Encoder, optional
        Used instead of selecting inputs.

    Returns
    -------
    TransferSet
    """
    rng = make_rng(seed, Stage.TRANSFER_SET)
    range_detector = None
    if encoder is None and recipe.guarded and isinstance(recipe.inputs, LearntInputs):
        range_detector = OutOfRangeDetector.from_columns(dataset.training_normal)
        encoder = recipe.inputs(dataset, teacher, rng, range_detector)
    encoder = encoder or recipe.inputs(dataset, teacher, rng)
    return build_transfer_set(dataset, teacher, encoder, recipe.transfer, rng, range_detector)


def train_student(
    dataset: Dataset,
    transfer_set: TransferSet,
    recipe: Recipe,
    seed: int,
    *,
    start: Network | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Student:
    """Run the second half of `distil`: train the network, and attach any out-of-range detector.

    Parameters
    ----------
    dataset, recipe, seed, progress
        As in `distil`.
    transfer_set : TransferSet
    start : Network, optional
        Initial weights, which are copied.

    Returns
    -------
    Student
    """

    def on_epoch(epoch: Epoch) -> None:
        progress("student", epoch.number + 1, recipe.schedule.epochs)

    if start:
        validate_student_network(start)
    progress("student", 0, recipe.schedule.epochs)
    trainable_recipe = recipe
    if transfer_set.range_detector:
        trainable_recipe = recipe.changed(hidden=get_trainable_sizes(recipe.hidden))
    elif dataset.host_features:
        trainable_recipe = recipe.changed(hidden=get_sizes_without_host_unit(recipe.hidden))
    network = fit_student_network(dataset, transfer_set, trainable_recipe, seed, start=start, on_epoch=on_epoch)
    if transfer_set.range_detector and transfer_set.raw_sample:
        return attach_range_detector(
            transfer_set.range_detector, transfer_set.encoder, network, dataset.classes, transfer_set.raw_sample
        )
    return Student(
        transfer_set.encoder, network, dataset.classes, ActivationStatistics.from_network(network, transfer_set.inputs)
    )


def fit_student_network(
    dataset: Dataset,
    transfer_set: TransferSet,
    recipe: Recipe,
    seed: int,
    *,
    start: Network | None = None,
    activation: Activation = DEFAULT_ACTIVATION,
    optimizer: Callable[..., Optimizer] | None = None,
    on_step: Callable[[Step], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> Network:
    """Train only the student's network, with a copy of the recipe's loss.

    Parameters
    ----------
    dataset, transfer_set, recipe, seed, start
        As in `train_student`.
    activation : Activation
        Applies only without `start`, which keeps its own.
    optimizer, on_step, on_epoch
        As in `fit`.

    Returns
    -------
    Network
    """
    sizes = (transfer_set.encoder.input_count, *recipe.hidden, len(dataset.classes))
    network = (
        start.copy() if start else Network.random(sizes, make_rng(seed, Stage.INITIAL_WEIGHTS), activation=activation)
    )
    if recipe.standardise_units and not start:
        network.standardise_units(transfer_set.inputs[:: 1 + len(transfer_set.inputs) // INITIALISATION_SAMPLE_SIZE])
    fit(
        network,
        copy_loss(recipe.resolve_loss(dataset)),
        transfer_set.inputs,
        transfer_set.teacher_logits,
        transfer_set.labels,
        recipe.schedule.limit_batch_size(len(transfer_set.inputs)),
        make_rng(seed, Stage.BATCH_ORDER),
        optimizer=optimizer,
        teacher_hidden=transfer_set.teacher_hidden,
        on_step=on_step,
        on_epoch=on_epoch,
    )
    return network
