"""Pseudo-rehearsal: generate rows that replace the training data, which an update does not have."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import compute_squared_distances, split_into_blocks
from nkd.table import Columns, concatenate_rows, count_rows, take_rows
from nkd.teachers.corrected import MIN_CORRECTION_RADIUS, ScoreAugmentedScaler
from nkd.training.synthetic import synthesise_anomalies
from nkd.training.transfer import apply_swap_noise

MAX_SWAP_FRACTION = 0.6  # of a variant's values
DONOR_CANDIDATE_COUNT = 8  # the donor is the nearest of this many random rows
RANDOM_DONOR_FRACTION = 0.3  # the fraction of variants whose donor is a random row instead
MIN_ANOMALY_DISTANCE = 1.5  # in standard deviations


def create_rehearsal_anomalies(
    scaler: ScoreAugmentedScaler,
    prototypes: Columns,
    labelled: Columns,
    traffic: Columns,
    count: int,
    rng: np.random.Generator,
) -> Columns:
    """Perturb `count` random `prototypes`, and return those that raise an alarm and are far from the new rows.

    `traffic` shows how far each `labelled` row's cluster extends. With no traffic, a wider margin allows for it.
    """
    anomalies = synthesise_anomalies(prototypes, rng.integers(count_rows(prototypes), size=count), rng)
    new_points = scaler(concatenate_rows([labelled, traffic]))
    nearest = [
        compute_squared_distances(block, new_points).min(axis=0) for block in split_into_blocks(scaler(anomalies))
    ]
    min_distance = MIN_ANOMALY_DISTANCE if count_rows(traffic) else MIN_CORRECTION_RADIUS
    is_far = np.concatenate(nearest) > min_distance**2
    return take_rows(anomalies, np.flatnonzero(is_far & (scaler.student.score_rows(anomalies) > 0)))


def create_variants(columns: Columns, points: Array, base_indices: Array, rng: np.random.Generator) -> Columns:
    """Return the rows of `columns` at `base_indices` with swap noise, usually from a donor that is near in `points`."""
    candidates = rng.integers(count_rows(columns), size=(DONOR_CANDIDATE_COUNT, len(base_indices)))
    base_points = points[base_indices]
    distances = [np.square(points[indices] - base_points).sum(axis=1) for indices in candidates]
    choice = np.where(rng.random(len(base_indices)) < RANDOM_DONOR_FRACTION, 0, np.argmin(distances, axis=0))
    donors = candidates[choice, np.arange(len(base_indices))]
    return apply_swap_noise(columns, base_indices, donors, rng.uniform(0, MAX_SWAP_FRACTION, len(base_indices)), rng)
