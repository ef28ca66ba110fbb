"""The teacher of an update: the old student's score plus a Gaussian-process regression of the labels' corrections."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd.losses import ScoreMatching
from nkd.model import LabelledSamples, Student, logits_to_scores
from nkd.model.encoder import MAX_CATEGORIES
from nkd.model.feature_scaler import FeatureScaler, compute_squared_distances, split_into_blocks
from nkd.table import Columns, concatenate_rows, count_rows, take_rows
from nkd.teachers.teacher import build_logits

# The target score of a label. Old scores are clipped to it, so that a single label can always reverse a verdict.
TARGET_MARGIN = 4.0
LENGTH_SCALE = 6.0  # in standard deviations; an isolated correction decays to 1 / e over this distance
LABEL_NOISE_VARIANCE, ANCHOR_NOISE_VARIANCE = 0.001, 0.02  # on the same row, a label outweighs an anchor
MIN_CORRECTION_RADIUS = 3.5  # the distance within which labels of only one class can change a verdict
RADIUS_PER_OPPOSITE_LABEL = 1.75  # added to that radius for each label of the opposite class
SCORE_WEIGHT = 0.7  # the scale of the squashed-score feature, relative to the standardised columns
MAX_SCORE_MAGNITUDE = 60.0  # a larger score, such as an out-of-range alarm's, says no more about similarity
SCALER_ROWS_PER_TABLE = 2000  # rows taken from each table to fit the scaler


class ScoreAugmentedScaler:
    """A `FeatureScaler` with a student's score as an extra feature, so that near rows also have similar scores.

    Host features enter only through the score, which ignores their values within the limits.
    """

    def __init__(self, student: Student, *tables: Columns) -> None:
        """Fit the scaler to `tables`, each resampled to the same row count so that they have equal weight."""
        self.student = student
        resampled = [
            take_rows(table, np.linspace(0, count_rows(table) - 1, SCALER_ROWS_PER_TABLE).astype(np.intp))
            for table in tables
        ]
        rows = concatenate_rows(resampled)
        self.scaler = FeatureScaler({name: rows[name] for name in student.encoder.flow_columns}, MAX_CATEGORIES)

    def __call__(self, columns: Columns) -> Array:
        """Return the feature vectors of `columns`, of shape (row_count, feature_count)."""
        scores = self.student.score_rows(columns).clip(-MAX_SCORE_MAGNITUDE, MAX_SCORE_MAGNITUDE)
        return np.column_stack([self.scaler(columns), SCORE_WEIGHT * ScoreMatching().squash(scores)])


class GaussianProcessMean(NamedTuple):
    """The posterior mean of a zero-mean Gaussian process with an exponential kernel. It is 0 far from the data.

        f(x) = Σ weights[i] · exp(-‖x - points[i]‖ / LENGTH_SCALE)

    The weights solve the linear system f(points[i]) + noise_variances[i] · weights[i] = values[i].
    """

    points: Array
    weights: Array

    @classmethod
    def fit(cls, points: Array, values: Array, noise_variances: Array) -> "GaussianProcessMean":
        """Fit `values` of shape (point_count,), or (point_count, output_count) for several functions at once."""
        points = points.astype(np.float64)  # float32 cannot distinguish near-duplicate points
        return cls(
            points, np.linalg.solve(_compute_exponential_kernel(points, points) + np.diag(noise_variances), values)
        )

    def __call__(self, points: Array) -> Array:
        blocks = split_into_blocks(points.astype(np.float64))
        return np.concatenate([_compute_exponential_kernel(self.points, block) @ self.weights for block in blocks])


class CorrectedTeacher:
    """The old student's score plus a `GaussianProcessMean` that moves labelled rows to ±TARGET_MARGIN.

    The correction is fitted to 0 at the anchors, which are rows whose verdicts should not change. With several attack
    classes, a second Gaussian process corrects the attack-type logits in the same way.
    """

    def __init__(self, scaler: ScoreAugmentedScaler, labelled: LabelledSamples, anchors: Columns) -> None:
        """Fit the corrections. `scaler.student` is the old student, and must have an output for every class."""
        self.scaler = scaler
        rows = concatenate_rows([labelled.columns, anchors])
        points, logits = scaler(rows), scaler.student.compute_logits(rows)
        label_count = len(labelled.classes)
        noise_variances = np.repeat([LABEL_NOISE_VARIANCE, ANCHOR_NOISE_VARIANCE], [label_count, count_rows(anchors)])

        scores = logits_to_scores(logits)
        shifts = np.zeros(len(scores))
        shifts[:label_count] = np.where(labelled.is_attack, TARGET_MARGIN, -TARGET_MARGIN) - scores[:label_count].clip(
            -TARGET_MARGIN, TARGET_MARGIN
        )
        self.score_shift = GaussianProcessMean.fit(points, shifts, noise_variances)
        self.normal_points, self.attack_points = (
            points[:label_count][~labelled.is_attack],
            points[:label_count][labelled.is_attack],
        )

        self.attack_type_shift = None
        typed_indices = np.flatnonzero(labelled.classes > 0)
        if logits.shape[1] > 2 and typed_indices.size:
            targets = np.where(
                labelled.classes[typed_indices, None] == np.arange(1, logits.shape[1]), 0, -TARGET_MARGIN
            )
            shifts = np.zeros((len(scores), logits.shape[1] - 1))
            shifts[typed_indices] = targets - _compute_attack_type_logits(logits[typed_indices])
            attack_indices = np.append(typed_indices, label_count + np.flatnonzero(scores[label_count:] > 0))
            self.attack_type_shift = GaussianProcessMean.fit(
                points[attack_indices], shifts[attack_indices], noise_variances[attack_indices]
            )

    def __call__(self, columns: Columns) -> Logits:
        points, logits = self.scaler(columns), self.scaler.student.compute_logits(columns)
        scores = _apply_shifts(logits_to_scores(logits), self._attenuate_shifts(points, self.score_shift(points)))
        type_logits = _compute_attack_type_logits(logits)
        if self.attack_type_shift:
            type_logits = type_logits + self.attack_type_shift(points)
        return build_logits(scores, type_logits)

    def _attenuate_shifts(self, points: Array, shifts: Array) -> Array:
        """Decay `shifts` with the distance from `points` to the nearest label that supports them.

        Labels of the opposite class bound a correction, so they widen the radius. Without this decay, a list of false
        alarms would suppress every alarm in their direction.
        """
        normal_points, attack_points = self.normal_points, self.attack_points
        for same_class, opposite_class, mask in (
            (normal_points, attack_points, shifts < 0),
            (attack_points, normal_points, shifts > 0),
        ):
            radius = MIN_CORRECTION_RADIUS + RADIUS_PER_OPPOSITE_LABEL * len(opposite_class)
            nearest = [
                compute_squared_distances(block, same_class).min(axis=0, initial=np.inf)
                for block in split_into_blocks(points)
            ]
            shifts = np.where(mask, shifts * np.exp(-np.concatenate(nearest) / radius**2), shifts)
        return shifts


def _compute_exponential_kernel(train_points: Array, query_points: Array) -> Array:
    """Return exp(-distance / LENGTH_SCALE) for each pair, with shape (query_count, train_count)."""
    result = compute_squared_distances(train_points, query_points)
    np.sqrt(result, out=result)
    result *= -1 / LENGTH_SCALE
    np.exp(result, out=result)
    return result


def _compute_attack_type_logits(logits: Logits) -> Array:
    """Return each attack logit minus the row's maximum attack logit, clipped below at -TARGET_MARGIN."""
    attack_logits = logits[:, 1:]
    return np.asarray(np.maximum(attack_logits - attack_logits.max(axis=1, keepdims=True), -TARGET_MARGIN))


def _apply_shifts(scores: Array, shifts: Array) -> Array:
    """Add `shifts` to `scores` clipped to ±TARGET_MARGIN.

    The excess beyond the margin is added back to preserve the ranking, but decays to 0 where the shift opposes it.
    """
    clipped = scores.clip(-TARGET_MARGIN, TARGET_MARGIN)
    opposition = (-2 * np.sign(scores) * shifts / TARGET_MARGIN).clip(0, 1)
    return np.asarray(clipped + shifts + (1 - opposition) ** 2 * (scores - clipped))
