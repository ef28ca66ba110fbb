"""Evaluate the teacher and the student on the held-out validation and test splits."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import DetectionMetrics, HeldOutResults, logits_to_scores
from nkd.model.profile import hash_rows
from nkd.preprocessing import Dataset
from nkd.table import take_rows
from nkd.teachers import Scorer, Teacher, compute_logits_in_blocks
from nkd.training.metrics import ConfusionMatrix, RocCurve
from nkd.training.threshold import ValidationScores, compute_operating_points


def create_teacher_scorer(teacher: Teacher) -> Scorer:
    """Return a function from columns to the scores of `teacher`."""
    return lambda columns: logits_to_scores(compute_logits_in_blocks(teacher, columns))


def score_subset(scorer: Scorer, dataset: Dataset, indices: Array) -> Array:
    """Return the scores of the rows of `dataset` at `indices`."""
    return scorer(take_rows(dataset.table, indices)) if indices.size else np.zeros(0)


def compute_validation_scores(scorer: Scorer, dataset: Dataset, indices: Array | None = None) -> ValidationScores:
    """Return the scores, by class, of the rows at `indices`, which default to the validation split."""
    indices = dataset.split.validation if indices is None else indices
    scores, is_attack = score_subset(scorer, dataset, indices), dataset.labels[indices] > 0
    return ValidationScores(normal=scores[~is_attack], attacks=scores[is_attack])


def evaluate_held_out(
    dataset: Dataset,
    teacher_scorer: Scorer,
    student_scorer: Scorer,
    validation_scores: tuple[ValidationScores, ValidationScores],
    false_alarm_rate: float | None,
) -> HeldOutResults:
    """Return the metrics on the test split. `validation_scores` sets the teacher's and the student's threshold."""
    teacher_validation, student_validation = validation_scores
    teacher_threshold = teacher_validation.find_threshold(false_alarm_rate) if false_alarm_rate else 0.0
    student_threshold = student_validation.find_threshold(false_alarm_rate) if false_alarm_rate else 0.0
    teacher_scores = score_subset(teacher_scorer, dataset, dataset.split.test)
    scores = score_subset(student_scorer, dataset, dataset.split.test)
    is_attack = dataset.labels[dataset.split.test] > 0
    hashes = hash_rows(dataset.columns)
    is_new = _find_absent_values(hashes[dataset.split.test], hashes[dataset.split.fit])
    return HeldOutResults(
        teacher=compute_results(is_attack, teacher_scores - teacher_threshold),
        student=compute_results(is_attack, scores - student_threshold),
        student_on_new_rows=compute_results(is_attack[is_new], scores[is_new] - student_threshold),
        operating_points=compute_operating_points(
            student_validation.find_threshold, len(student_validation.normal), is_attack, scores
        ),
    )


def _find_absent_values(values: Array, known_values: Array) -> Array:
    """Return `~np.isin(values, known_values)`, by binary search, which is 20 times as fast for a million hashes."""
    known_values = np.sort(known_values)
    return np.asarray(known_values.take(known_values.searchsorted(values), mode="clip") != values)


def compute_results(is_attack: Array, scores: Array) -> DetectionMetrics:
    """Return the metrics of the prediction `scores > 0`, with their confidence intervals."""
    matrix = ConfusionMatrix.from_predictions(is_attack, scores > 0)
    return DetectionMetrics(
        **matrix.compute_rates(),
        auc=RocCurve.from_scores(is_attack, scores).compute_auc(),
        false_alarms=matrix.false_positives,
        normal=matrix.false_positives + matrix.true_negatives,
        attacks=matrix.true_positives + matrix.false_negatives,
        intervals=matrix.compute_intervals(),
    )
