"""The transfer set: real rows and swap-noise augmented rows, with the teacher's logits for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Labels, Logits
from nkd._utils.errors import InputError
from nkd.model import Encoder, logits_to_classes, logits_to_scores
from nkd.preprocessing import Dataset
from nkd.table import Columns, count_rows, take_rows
from nkd.teachers import Teacher, TrainedNetwork, compute_logits_in_blocks, get_training_columns
from nkd.teachers.teacher import BOUNDARY_QUANTILE
from nkd.training.out_of_range import OutOfRangeDetector
from nkd.training.synthetic import inject_synthetic_values

MAX_REPEATS = 20  # maximum oversampling factor of a small table
RAW_SAMPLE_SIZE = 20_000  # maximum number of rows kept unencoded
BOUNDARY_WIDTH = 2.0  # the distance in score at which a row's boundary weight is a quarter of the maximum
BALANCED_FRACTION = 0.2  # with several attack classes, of the repeated rows, which all classes share equally


@dataclass(frozen=True)
class Transfer:
    """Swap-noise augmentation, which exposes the student to the teacher's scores outside the training distribution.

    Attributes
    ----------
    real : int
        Maximum number of real rows.
    swapped : float
        Number of augmented rows per real row.
    most_swapped : float
        Each augmented row takes a random fraction of its values, up to this, from one donor row.
    least_rows : int
        A small table is oversampled to this many real rows, and gets more augmented rows in proportion.
    made_up : float
        Fraction of the augmented rows' values that are replaced by synthetic ones.
    boundary_repeats : float
        Number of extra copies of real rows, per real row, that are drawn by `compute_boundary_weights`. The student
        then learns most about the scores near its threshold. Augmented rows are made from these copies too.

    Examples
    --------
    >>> transfer, teacher = Transfer(swapped=2, least_rows=0), lambda rows: np.outer(rows["size"], [0, 1])
    >>> sizes, rng = np.arange(10), np.random.default_rng(0)
    >>> columns, logits, labels = transfer({"size": sizes}, sizes % 2, teacher, rng)
    >>> len(columns["size"]), len(logits), len(labels)
    (30, 30, 10)
    """

    real: int = 150_000
    swapped: float = 2.0
    most_swapped: float = 0.5
    least_rows: int = 20_000
    made_up: float = 0.0
    boundary_repeats: float = 0.0

    def __call__(
        self, columns: Columns, labels: Labels, teacher: Teacher, rng: np.random.Generator
    ) -> tuple[dict[str, Any], Logits, Labels]:
        """Return the real rows followed by the augmented rows, the logits of all, and the labels of the real rows."""
        row_count = len(labels)
        real_count = min(max(row_count, min(self.least_rows, MAX_REPEATS * row_count)), self.real)
        swapped_count = round(self.swapped * real_count)

        probabilities = np.bincount(labels)[labels] ** -0.5  # oversample rare classes
        probabilities /= probabilities.sum()
        real_indices = rng.choice(row_count, real_count, p=probabilities)
        if row_count <= self.real:
            real_indices[:row_count] = np.arange(row_count)  # include every row at least once
        distinct_indices, positions = np.unique(real_indices, return_inverse=True)
        distinct_logits = compute_logits_in_blocks(teacher, take_rows(columns, distinct_indices))

        base_probabilities = probabilities.copy()
        if self.boundary_repeats:
            weights = compute_boundary_weights(logits_to_scores(distinct_logits), labels[distinct_indices] == 0)
            if labels.max() > 1:  # rare attack types lie far from the threshold, and would be outnumbered
                balanced = 1 / np.bincount(labels[distinct_indices])[labels[distinct_indices]]
                weights += BALANCED_FRACTION * (balanced / balanced.sum() - weights)
            repeats = rng.choice(len(weights), round(self.boundary_repeats * real_count), p=weights)
            positions = np.append(positions, repeats)
            base_probabilities[distinct_indices] += self.boundary_repeats * weights
            base_probabilities /= base_probabilities.sum()
        real_indices = distinct_indices[positions]

        base_indices = rng.choice(row_count, swapped_count, p=base_probabilities)
        # With no labelled attacks, the rows near the threshold are outliers, and real attacks have few of their values.
        donor_indices = rng.choice(row_count, swapped_count, p=base_probabilities if labels.any() else probabilities)
        swap_fractions = rng.uniform(0, self.most_swapped, swapped_count)
        result = apply_swap_noise(columns, base_indices, donor_indices, swap_fractions, rng, real_indices)
        if self.made_up:
            probabilities = np.repeat([0, self.made_up], [len(real_indices), swapped_count])
            result = inject_synthetic_values(result, probabilities, rng)
        logits = [distinct_logits[positions]]
        if swapped_count:
            logits.append(compute_logits_in_blocks(teacher, take_rows(result, slice(len(real_indices), None))))
        return result, np.concatenate(logits), labels[real_indices]


def compute_boundary_weights(scores: Array, is_normal: Array) -> Array:
    """Return probabilities that fall with the distance of `scores` from the BOUNDARY_QUANTILE of the normal ones."""
    boundary = np.quantile(scores[is_normal] if is_normal.any() else scores, BOUNDARY_QUANTILE)
    weights = (1 + ((scores.astype(np.float64) - boundary) / BOUNDARY_WIDTH) ** 2) ** -2
    return np.asarray(weights / weights.sum())


def apply_swap_noise(
    columns: Columns,
    base_indices: Array,
    donor_indices: Array,
    swap_fractions: Array,
    rng: np.random.Generator,
    unchanged_indices: Array | None = None,
) -> dict[str, Any]:
    """Return the rows at `base_indices`, with `swap_fractions` of their values from the rows at `donor_indices`.

    The rows at `unchanged_indices`, if given, are prepended.
    """
    result = {}
    for name, column in columns.items():
        source_indices = np.where(rng.random(len(base_indices)) < swap_fractions, donor_indices, base_indices)
        result[name] = column[
            source_indices if unchanged_indices is None else np.concatenate([unchanged_indices, source_indices])
        ]
    return result


class TransferSet(NamedTuple):
    """The training data of a student.

    Attributes
    ----------
    encoder : Encoder
    inputs : array of shape (row_count, input_count)
        The encoded rows.
    teacher_logits : array of shape (row_count, class_count)
    labels : array of shape (row_count,)
        The true label, or the teacher's predicted class for an augmented or unlabelled row.
    range_detector : OutOfRangeDetector or None
        To attach to the student after training.
    raw_sample : Columns or None
        A sample of the rows before encoding, which attaching `range_detector` requires.
    teacher_hidden : sequence of arrays of shape (row_count, unit_count), or None
        The outputs of a network teacher's hidden layers, each computed when a loss first reads it.
    """

    encoder: Encoder
    inputs: Array
    teacher_logits: Logits
    labels: Labels
    range_detector: OutOfRangeDetector | None = None
    raw_sample: Columns | None = None
    teacher_hidden: Sequence[Array] | None = None


def build_transfer_set(
    dataset: Dataset,
    teacher: Teacher,
    encoder: Encoder,
    transfer: Transfer | None,
    rng: np.random.Generator,
    range_detector: OutOfRangeDetector | None = None,
) -> TransferSet:
    """Augment the training rows, score them with `teacher` and encode them.

    Parameters
    ----------
    dataset : Dataset
    teacher : Teacher
    encoder : Encoder
    transfer : Transfer or None
        With None, the training rows are not augmented.
    rng : np.random.Generator
    range_detector : OutOfRangeDetector, optional

    Returns
    -------
    TransferSet

    Raises
    ------
    InputError
        If `teacher` does not return one finite logit per row and class.
    """

    def compute_valid_logits(columns: Columns) -> Logits:
        logits = np.asarray(teacher(columns))
        if logits.shape != (count_rows(columns), len(dataset.classes)) or not np.isfinite(logits).all():
            raise InputError(f"`teacher` must give {len(dataset.classes)} finite logits per row, one per class")
        return logits

    columns, real_labels = get_training_columns(teacher, dataset), dataset.training.labels
    if transfer:
        columns, logits, real_labels = transfer(columns, real_labels, compute_valid_logits, rng)
    else:
        logits = compute_logits_in_blocks(compute_valid_logits, columns)
    labels = logits_to_classes(logits)
    if dataset.encoded_labels:
        labels[: len(real_labels)] = real_labels
    raw_sample = (
        take_rows(columns, np.arange(0, len(labels), 1 + len(labels) // RAW_SAMPLE_SIZE)) if range_detector else None
    )
    teacher_hidden = teacher.get_hidden(columns) if isinstance(teacher, TrainedNetwork) else None
    return TransferSet(encoder, encoder.encode(columns), logits, labels, range_detector, raw_sample, teacher_hidden)
