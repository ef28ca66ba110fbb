"""An outlier score that a small group of rows cannot lower: the distance to the nearest 5% of the rows."""

import math
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import compute_squared_distances, split_into_blocks

REFERENCE_COUNT, NEIGHBOUR_RANK = 256, 12  # the rank is about 5% of the references
MEDIAN_SAMPLE_SIZE = 3000
MIN_FEATURE_STD = 0.1  # limits the amplification of a nearly constant feature
MAX_DEVIATION = 3.0  # in standard deviations
MIN_DISTANCE_STD = 1.0  # avoids amplifying small differences when most rows are identical

OUTLIER_FRACTION = 0.05  # more than the attacks, as the distance also ranks rare normal rows high
CANDIDATE_FRACTION = 0.1  # of the points with the largest distances, in which outliers are sought
GROUP_RADIUS_RATIO = 0.1  # a group's squared radius, as a fraction of its median squared distance to all points
MAX_ATTACK_FRACTION = 0.023  # a larger group is normal traffic; 2% and a margin for sampling error
MIN_BURST_FRACTION, MIN_BURST_SIZE = 0.001, 3  # a smaller group barely affects the threshold


class NeighbourDistance:
    """The squared distance to the NEIGHBOUR_RANK-th nearest of REFERENCE_COUNT sampled points, standardised.

    `points` has shape (point_count, feature_count), in random order.
    """

    def __init__(self, points: Array, rng: np.random.Generator) -> None:
        self.centre = np.median(points[:MEDIAN_SAMPLE_SIZE], axis=0)
        self.scale = 1 / np.maximum(points.std(axis=0), MIN_FEATURE_STD)
        self.references = self._clip_features(points[rng.choice(len(points), REFERENCE_COUNT)])
        distances = self._compute_distances(points[:MEDIAN_SAMPLE_SIZE])
        self.median, self.std = float(np.median(distances)), max(float(distances.std()), MIN_DISTANCE_STD)

    def __call__(self, points: Array) -> Array:
        """Return the distance of each of `points`, in standard deviations above the median."""
        return (self._compute_distances(points) - self.median) / self.std

    def _compute_distances(self, points: Array) -> Array:
        distances = []
        for block in split_into_blocks(points):
            to_references = compute_squared_distances(self.references, self._clip_features(block))
            to_references.partition(NEIGHBOUR_RANK, axis=1)
            distances.append(to_references[:, NEIGHBOUR_RANK].copy())
        return np.concatenate(distances)

    def _clip_features(self, points: Array) -> Array:
        """Return the standardised features, clipped so that many unusual features outweigh one extreme feature."""
        return np.asarray(((points - self.centre) * self.scale).clip(-MAX_DEVIATION, MAX_DEVIATION))


class Outliers(NamedTuple):
    """Boolean masks of shape (point_count,)."""

    is_outlier: Array
    is_burst: Array  # the outliers that have many near neighbours, as the repeats of one attack do


def find_outliers(points: Array, distances: Array) -> Outliers:
    """Return the OUTLIER_FRACTION of `points` with the largest `distances`, among those in no large group.

    `points` must be in random order. A point's group is the points within its radius; see GROUP_RADIUS_RATIO.
    """
    candidates = np.argsort(-distances, kind="stable")[: math.ceil(CANDIDATE_FRACTION * len(points))]
    squared_radii = GROUP_RADIUS_RATIO * np.median(
        compute_squared_distances(points[:REFERENCE_COUNT], points[candidates]), axis=1
    )
    is_neighbour = compute_squared_distances(points[candidates], points[candidates]) <= squared_radii[:, None]
    group_sizes = np.count_nonzero(is_neighbour, axis=1)
    is_rare = (group_sizes <= math.ceil(MAX_ATTACK_FRACTION * len(points))) & (distances[candidates] > 0)
    selected = np.flatnonzero(is_rare)[: int(OUTLIER_FRACTION * len(points))]
    outliers = Outliers(*np.zeros((2, len(points)), bool))
    outliers.is_outlier[candidates[selected]] = True
    outliers.is_burst[candidates[selected]] = group_sizes[selected] >= max(
        MIN_BURST_FRACTION * len(points), MIN_BURST_SIZE
    )
    return outliers
