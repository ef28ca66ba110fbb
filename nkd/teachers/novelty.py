"""Novelty detection by two Gaussian mixtures, robust to attacks among the unlabelled training rows."""

from dataclasses import dataclass, replace

import numpy as np

from nkd._utils.arrays import Array, Logits
from nkd._utils.errors import validate_integer
from nkd.losses import ScoreMatching
from nkd.model.feature_scaler import FeatureScaler, split_into_blocks
from nkd.model.profile import hash_rows
from nkd.preprocessing import Dataset
from nkd.table import Columns
from nkd.teachers.gaussian_mixture import GaussianMixture
from nkd.teachers.neighbour_distance import MAX_ATTACK_FRACTION, OUTLIER_FRACTION, NeighbourDistance, find_outliers
from nkd.teachers.teacher import BOUNDARY_QUANTILE, ProgressCallback, ignore_progress

INDICATOR_SCALE, MIN_STANDARD_DEVIATION = 4.0, 0.6  # of the `FeatureScaler`
MIN_ROWS_PER_COMPONENT = 100  # on average; fewer cannot estimate a covariance
OUTLIER_COMPONENT_FRACTION = 0.25
MIN_DUPLICATE_FRACTION = 0.003  # of the rows; fewer copies of one row do not distort a component
DEVIANCE_OFFSET = 10.0  # added before the logarithm, so that near-duplicates get similar scores

NOVELTY_DISTANCE_WEIGHT, SUSPICION_DISTANCE_WEIGHT = 0.1, 0.8
SUSPICION_MARGIN = 1.5  # suspicion must exceed the boundary by this much for a positive score
MAX_BOUNDARY_EXCESS = 2.3  # over the median novelty, for suspicion; one unusual time block can raise the boundary far
SUSPICION_SLOPE = 0.08  # above the boundary; a steeper slope ranks rare normal traffic above novel attacks
SUSPECT_SCORE = 4.0  # below the usual scores, 5 to 9, of attacks that were hidden in training
SCORE_SCALE = 24.0  # the slope of the score at 0


@dataclass(frozen=True)
class NoveltyTeacher:
    """Trainer of a teacher that needs no attacks, and tolerates up to about 2% of them among its normal rows.

    A density model of all rows would learn those attacks as normal. One that omits the outliers would rank rare normal
    traffic above every attack. So the inliers and the outliers get a Gaussian mixture each; see `TrainedNovelty`.

    Attributes
    ----------
    groups : int
        Maximum number of components of both mixtures together.
    rows : int
        Maximum number of normal rows to use, validation rows included.

    Raises
    ------
    InputError
        If `groups` or `rows` is not a positive integer.
    """

    groups: int = 64
    rows: int = 26_000

    def __post_init__(self) -> None:
        validate_integer("groups", self.groups)
        validate_integer("rows", self.rows)

    def __call__(
        self, dataset: Dataset, rng: np.random.Generator, progress: ProgressCallback = ignore_progress
    ) -> "TrainedNovelty":
        """Return the teacher fitted on the normal rows of `dataset`, outside its test split.

        Outliers are sought in the validation split too, because a burst of attacks can lie wholly in one of its time
        blocks. Such a burst also trains the outliers' mixture; the other validation rows train neither mixture.
        """
        splits = [indices[dataset.labels[indices] == 0] for indices in (dataset.split.fit, dataset.split.validation)]
        order = np.append(0, 1 + rng.permutation(sum(map(len, splits)) - 1))[: self.rows]  # starts with a training row
        is_fit, is_validation = order < len(splits[0]), order >= len(splits[0])
        sample = dataset.take_subset(np.concatenate(splits)[order]).columns
        scaler = FeatureScaler(sample, indicator_scale=INDICATOR_SCALE, min_standard_deviation=MIN_STANDARD_DEVIATION)
        points = np.ascontiguousarray(scaler(sample))
        distance = NeighbourDistance(points, rng)
        is_outlier, is_burst = find_outliers(points, distance(points))

        outlier_groups = max(round(OUTLIER_COMPONENT_FRACTION * self.groups), 1)
        inliers = points[is_fit][~(is_outlier[is_fit] | _find_redundant_duplicates(hash_rows(sample)[is_fit]))]
        outliers = points[is_fit & is_outlier | is_validation & is_burst]
        inlier_mixture = _fit_mixture(inliers if len(inliers) else outliers, self.groups - outlier_groups, rng)
        outlier_mixture = _fit_mixture(outliers, outlier_groups, rng) if len(outliers) else inlier_mixture
        teacher = TrainedNovelty(scaler, distance, inlier_mixture, outlier_mixture)
        novelty, suspicion = teacher.compute_terms(points)
        boundary = float(np.quantile(novelty[is_validation] if is_validation.any() else novelty, BOUNDARY_QUANTILE))
        suspicion_boundary = min(boundary, float(np.median(novelty)) + MAX_BOUNDARY_EXCESS) + SUSPICION_MARGIN
        is_suspect = _squash_score(SUSPICION_SLOPE * (suspicion - suspicion_boundary)) > np.maximum(
            _squash_score(novelty - boundary), SUSPECT_SCORE
        )
        return replace(
            teacher, boundary=boundary, suspicion_boundary=suspicion_boundary, has_suspects=bool(is_suspect.any())
        )


@dataclass(frozen=True)
class TrainedNovelty:
    """A teacher that takes the larger of two terms. With deviances D, and the `NeighbourDistance` z ≥ 0:

        novelty   = log(10 + min(D_inliers, D_outliers)) + 0.1 · z - boundary
        suspicion = log(10 + D_inliers) + 0.8 · z - suspicion_boundary
        score     = f(24 · max(novelty, min(suspicion, 0.08 · suspicion))),    f(s) = 4 · asinh(s / 4)

    Novelty is high for a row unlike all training rows. Suspicion is high too for one that only resembles outliers. Its
    low slope puts such rows just above the default threshold: they raise an alarm, but a lower false-alarm rate still
    finds novel attacks. f is `ScoreMatching.squash`, which spends a student's precision near the threshold.
    """

    scaler: FeatureScaler
    distance: NeighbourDistance
    inlier_mixture: GaussianMixture
    outlier_mixture: GaussianMixture
    boundary: float = 0.0
    suspicion_boundary: float = 0.0
    has_suspects: bool = False  # whether suspicion alone scores any of its normal rows above SUSPECT_SCORE

    def __call__(self, columns: Columns) -> Logits:
        """Return logits of shape (row_count, 2), with 0 for the normal class and the score for the other."""
        novelty, suspicion = self.compute_terms(self.scaler(columns))
        scores = _squash_score(np.maximum(novelty, np.minimum(suspicion, SUSPICION_SLOPE * suspicion)))
        return np.column_stack([np.zeros_like(scores), scores])

    def compute_terms(self, points: Array) -> tuple[Array, Array]:
        """Return the novelty and the suspicion of the scaled `points`."""
        inlier_deviances, outlier_deviances = (
            np.concatenate([mixture.compute_deviances(block).min(axis=0) for block in split_into_blocks(points)])
            for mixture in (self.inlier_mixture, self.outlier_mixture)
        )
        deviances = np.minimum(inlier_deviances, outlier_deviances - 2 * float(np.log(OUTLIER_FRACTION)))
        distances = np.maximum(self.distance(points), 0)
        novelty = np.log(DEVIANCE_OFFSET + deviances) + NOVELTY_DISTANCE_WEIGHT * distances
        suspicion = np.log(DEVIANCE_OFFSET + inlier_deviances) + SUSPICION_DISTANCE_WEIGHT * distances
        return novelty - self.boundary, suspicion - self.suspicion_boundary


def _find_redundant_duplicates(hashes: Array) -> Array:
    """Return a mask of all but the first copy of each row that is frequent enough to distort a mixture component.

    A row that is too frequent to be an attack keeps its copies.
    """
    _, first_indices, inverse, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    fractions = counts[inverse] / len(hashes)
    is_redundant: Array = (fractions > MIN_DUPLICATE_FRACTION) & (fractions <= MAX_ATTACK_FRACTION)
    is_redundant[first_indices] = False
    return is_redundant


def _squash_score(values: Array) -> Array:
    return ScoreMatching().squash(SCORE_SCALE * values)


def _fit_mixture(points: Array, max_components: int, rng: np.random.Generator) -> GaussianMixture:
    """Fit as many components as `points` support: at least 1, and otherwise at most `max_components`."""
    return GaussianMixture.fit(points, max(min(len(points) // MIN_ROWS_PER_COMPONENT, max_components), 1), rng)
