"""Fine-tune a student by self-distillation with rehearsal: the teacher is the old student, corrected by new labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.losses import Loss, ScoreMatching
from nkd.model import ActivationStatistics, LabelledSamples, Model, Student, logits_to_classes, logits_to_scores
from nkd.model.out_of_distribution import OodDetector
from nkd.nn import Network, parameter_count
from nkd.nn.training_loop import Schedule, fit
from nkd.table import Columns, concatenate_rows, count_rows, take_rows
from nkd.teachers.corrected import TARGET_MARGIN, CorrectedTeacher, ScoreAugmentedScaler
from nkd.training.host_limits import find_host_alarms, raise_host_limits
from nkd.training.host_units import attach_host_limits, detach_host_limits, read_host_limits, replace_host_limits
from nkd.training.input_selection import PAPER_INPUT_COUNT, compute_max_inputs
from nkd.training.out_of_range import OutOfRangeDetector
from nkd.training.out_of_range_units import (
    MAX_FIRST_UNITS,
    attach_range_detector,
    detach_range_detector,
    get_sizes_with_range_units,
    read_range_detector,
)
from nkd.training.synthetic import synthesise_anomalies
from nkd.updating.input_replacement import InputBudget, replace_inputs
from nkd.updating.rehearsal import create_rehearsal_anomalies, create_variants

# The composition of the transfer set.
LABELLED_FRACTION = 0.08  # labelled rows, repeated as needed
NEW_ROW_FRACTION, NEW_VARIANT_FRACTION = 0.2, 0.12  # rows of the new traffic, and swap-noise variants of them
PROTOTYPE_VARIANT_FRACTION = 0.52  # variants of the prototypes, which replace the training data
ANOMALY_FRACTION = 0.08  # prototypes with synthetic values, so that outliers continue to raise alarms

SAMPLE_STRIDE = 4  # subsamples the transfer set for input selection and for the activation statistics
MIN_TRAINED_INPUTS = 24  # inputs reserved for the trained units when the out-of-range detector is extended
MAX_ANOMALY_ANCHORS = 1000  # synthetic anomalies at which the teacher's correction is 0
MAX_EXTRA_ROUNDS = 2  # shorter training rounds, run while the student misclassifies a labelled row
OVERSAMPLING_FRACTION = 0.03  # copies of the misclassified rows added per round, as a fraction of the transfer set


@dataclass(frozen=True)
class FineTuneConfig:
    """The hyperparameters of an update.

    Attributes
    ----------
    loss : Loss
    schedule : Schedule
    transfer_row_count : int
        The size of the transfer set.
    max_new_inputs : int
        The maximum number of inputs selected in the first training round. Each extra round may add a quarter as many.
    anomaly_count : int
        The number of synthetic anomalies drawn for rehearsal, if the model was trained with no labels.
    """

    loss: Loss = field(default_factory=ScoreMatching)
    schedule: Schedule = field(
        default_factory=lambda: Schedule(12, 512, learning_rate=0.02, decay=True, optimizer="soap", warmup=0.1)
    )
    transfer_row_count: int = 30_000
    max_new_inputs: int = 16
    anomaly_count: int = 6000


class UpdateData(NamedTuple):
    """The training data of an update, in the columns that the student reads."""

    labelled: LabelledSamples  # the new samples and the model's replay buffer
    traffic: Columns  # unlabelled rows; may be empty
    classes: tuple[str, ...]  # the student's classes, followed by any new ones


def fine_tune_student(model: Model, data: UpdateData, config: FineTuneConfig, rng: np.random.Generator) -> Student:
    """Return the student of `model`, fine-tuned on `data`.

    Host features are detached for training, and attached again with limits that allow the rows labelled normal.
    """
    if not model.student.encoder.host_columns:
        return _fine_tune_flow_student(model, data, config, rng)
    labelled = data.labelled
    normal_rows = take_rows(labelled.columns, ~labelled.is_attack)
    limits = raise_host_limits(read_host_limits(model.student.encoder), normal_rows, allows_blatant=True)
    student = replace_host_limits(model.student, limits)

    # An attack that is made of ordinary flows and that a limit already flags would teach alarms on all such flows.
    is_explained = find_host_alarms(limits, labelled.columns) & labelled.is_attack
    is_explained &= labelled.is_classified_correctly(student) & ~OodDetector(model)(labelled.columns).is_ood
    is_explained &= detach_host_limits(student).score_rows(labelled.columns) <= 0
    if is_explained.all():
        return student
    labelled, names = labelled.take_rows(np.flatnonzero(~is_explained)), student.encoder.flow_columns
    flow_data = data._replace(
        labelled=labelled._replace(columns={name: labelled.columns[name] for name in names}),
        traffic={name: data.traffic[name] for name in names},
    )
    student = _fine_tune_flow_student(model, flow_data, config, rng)
    return attach_host_limits(student, limits, model.recipe.guarded, model.prototypes.columns)


def _fine_tune_flow_student(
    model: Model, data: UpdateData, config: FineTuneConfig, rng: np.random.Generator
) -> Student:
    """Return the student of `model` without host features, fine-tuned on `data`.

    An out-of-range detector is detached for training, extended to allow the rows labelled normal, and attached again.
    """
    labelled, old_student = data.labelled, detach_host_limits(model.student)
    range_detector = None
    if model.recipe.guarded:
        old_student = detach_range_detector(old_student)
        range_detector, max_inputs = _extend_out_of_range_detector(model, old_student.network.sizes[1:-1], data)
    else:
        hidden_sizes = model.student.network.sizes[1:-1]
        max_inputs = _compute_max_inputs(model.student.network, hidden_sizes[0], hidden_sizes, len(data.classes))
    max_inputs -= len(model.student.encoder.host_columns)
    old_student = _add_output_classes(old_student, data.classes)

    prototypes = old_student.encoder.read_columns(model.prototypes.columns)
    new_rows = concatenate_rows([labelled.columns, data.traffic])
    scaler = ScoreAugmentedScaler(old_student, new_rows, labelled.columns, prototypes)
    anomalies: Columns = take_rows(prototypes, slice(0))
    if model.is_label_free and config.anomaly_count:
        anomalies = create_rehearsal_anomalies(
            scaler, prototypes, labelled.columns, data.traffic, config.anomaly_count, rng
        )
    anchors = concatenate_rows([prototypes, take_rows(anomalies, slice(MAX_ANOMALY_ANCHORS))])
    teacher = CorrectedTeacher(scaler, labelled, anchors)
    transfer_set = _create_transfer_set(
        model, scaler, labelled.columns, new_rows, prototypes, config.transfer_row_count, rng
    )
    transfer_set = concatenate_rows([transfer_set, anomalies])
    budget = InputBudget(max_inputs, config.max_new_inputs, {}, ())
    if range_detector:
        categories = {name: allowed.values for name, allowed in range_detector.allowed_categories.items()}
        budget = budget._replace(required_categories=categories, range_checked_columns=range_detector.allowed_numbers)

    teacher_logits = teacher(transfer_set)
    student = _run_training_round(old_student, transfer_set, teacher_logits, budget, config.loss, config.schedule, rng)
    for _ in range(MAX_EXTRA_ROUNDS):
        misclassified = np.flatnonzero(~labelled.is_classified_correctly(student))
        if not misclassified.size:
            break
        copy_count = round(OVERSAMPLING_FRACTION * config.transfer_row_count)
        transfer_set = concatenate_rows(
            [transfer_set, take_rows(labelled.columns, np.resize(misclassified, copy_count))]
        )
        teacher_logits = np.vstack([teacher_logits, teacher(take_rows(transfer_set, slice(-copy_count, None)))])
        short_schedule = replace(config.schedule, epochs=1 + config.schedule.epochs // 3)
        round_budget = budget._replace(max_new_inputs=config.max_new_inputs // 4)
        student = _run_training_round(
            student, transfer_set, teacher_logits, round_budget, config.loss, short_schedule, rng
        )

    sample = take_rows(transfer_set, slice(None, None, SAMPLE_STRIDE))
    if range_detector:
        return attach_range_detector(range_detector, student.encoder, student.network, student.classes, sample)
    statistics = ActivationStatistics.from_network(student.network, student.encoder.encode(sample))
    return Student(student.encoder, student.network, student.classes, statistics)


def _run_training_round(
    student: Student,
    transfer_set: Columns,
    teacher_logits: Logits,
    budget: InputBudget,
    loss: Loss,
    schedule: Schedule,
    rng: np.random.Generator,
) -> Student:
    """Replace inputs to fit the residuals of `student`, then train. The result's activation statistics are stale."""
    sample, squash = take_rows(transfer_set, slice(None, None, SAMPLE_STRIDE)), ScoreMatching().squash
    residuals = squash(logits_to_scores(teacher_logits[::SAMPLE_STRIDE])) - squash(student.score_rows(sample))
    encoder, network = replace_inputs(student.encoder, student.network, sample, residuals, budget)
    fit(network, loss, encoder.encode(transfer_set), teacher_logits, logits_to_classes(teacher_logits), schedule, rng)
    return Student(encoder, network, student.classes, student.activation_statistics)


def _extend_out_of_range_detector(
    model: Model, trainable_sizes: Sequence[int], data: UpdateData
) -> tuple[OutOfRangeDetector, int]:
    """Return the detector extended to allow the normal rows of `data`, and the input limit of the trained units."""
    encoder, labelled = model.student.encoder, data.labelled
    range_detector = read_range_detector(model.student).unshare_ramps()
    hidden_sizes = get_sizes_with_range_units(range_detector, trainable_sizes)
    first_size = trainable_sizes[0] + MAX_FIRST_UNITS  # the detector's unused units count towards the size
    max_inputs = _compute_max_inputs(model.student.network, first_size, hidden_sizes, len(data.classes))
    checked_count = len(range_detector.allowed_numbers) + len(range_detector.allowed_categories)
    unchecked_count = len(encoder.columns) - checked_count  # each of these columns keeps one input
    normal_rows = take_rows(labelled.columns, np.flatnonzero(~labelled.is_attack))
    medians = model.profile.get_medians(encoder)
    range_detector = range_detector.allow_rows(normal_rows, medians, max_inputs - MIN_TRAINED_INPUTS - unchecked_count)
    return range_detector, max_inputs - range_detector.count_ramps()


def _compute_max_inputs(network: Network, first_size: int, hidden_sizes: Sequence[int], class_count: int) -> int:
    """Return the input limit for `hidden_sizes`.

    `network` may grow to the size that it would have with PAPER_INPUT_COUNT inputs and `first_size` first-layer units.
    """
    _, _, *later_sizes, _ = network.sizes
    max_parameters = max(network.parameters.size, parameter_count((PAPER_INPUT_COUNT, first_size, *later_sizes, 2)))
    return compute_max_inputs(max_parameters, hidden_sizes, class_count)


def _add_output_classes(student: Student, classes: tuple[str, ...]) -> Student:
    """Return `student` with an output for each of `classes`.

    A new logit is initialised to the mean of the old attack logits minus TARGET_MARGIN, so it is never the argmax.
    """
    if classes == student.classes:
        return student
    sizes = (*student.network.sizes[:-1], len(classes))
    network = Network(sizes, np.zeros(parameter_count(sizes), np.float32))
    for layer, old_layer in zip(network.layers, student.network.layers, strict=True):
        old_size = len(old_layer.bias)
        layer.weights[:, :old_size], layer.bias[:old_size] = old_layer.weights, old_layer.bias
        layer.weights[:, old_size:] = old_layer.weights[:, 1:].mean(axis=1, keepdims=True)
        layer.bias[old_size:] = old_layer.bias[1:].mean() - TARGET_MARGIN
    return Student(student.encoder, network, classes, student.activation_statistics)


def _create_transfer_set(
    model: Model,
    scaler: ScoreAugmentedScaler,
    labelled: Columns,
    new_rows: Columns,
    prototypes: Columns,
    row_count: int,
    rng: np.random.Generator,
) -> Columns:
    """Return about `row_count` rows, mixed from `labelled`, `new_rows` and `prototypes` in the fractions above."""

    def sample_indices(table: Columns, fraction: float, probabilities: Array | None = None) -> Array:
        return rng.choice(count_rows(table), round(fraction * row_count), p=probabilities)

    # The square root oversamples rare types relative to training.
    probabilities = np.sqrt(model.prototypes.cluster_sizes) / np.sqrt(model.prototypes.cluster_sizes).sum()
    labelled_indices = np.resize(np.arange(count_rows(labelled)), round(LABELLED_FRACTION * row_count))
    new_tables = [
        take_rows(labelled, labelled_indices),
        take_rows(new_rows, sample_indices(new_rows, NEW_ROW_FRACTION)),
        create_variants(new_rows, scaler(new_rows), sample_indices(new_rows, NEW_VARIANT_FRACTION), rng),
    ]
    base_indices = sample_indices(prototypes, PROTOTYPE_VARIANT_FRACTION, probabilities)
    variants = create_variants(prototypes, scaler(prototypes), base_indices, rng)
    anomalies = synthesise_anomalies(prototypes, sample_indices(prototypes, ANOMALY_FRACTION, probabilities), rng)
    return concatenate_rows([*new_tables, variants, anomalies])
