"""A Gaussian mixture with low-rank covariances (probabilistic PCA), fitted by k-means++ and then hard EM."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import compute_squared_distances
from nkd.teachers.kmeans import choose_initial_centres, run_kmeans

KMEANS_ITERATIONS = 3  # for the initial assignment
EM_ITERATIONS = 1  # each assigns every point to its most likely component
PRINCIPAL_AXIS_COUNT = 16  # per component; more did not improve the ranking
MIN_VARIANCE = 0.007  # added along every axis, as duplicate points have none; a feature's variance is 1


class GaussianMixture(NamedTuple):
    """Gaussian components, each with its own principal axes and one residual variance for all other directions.

    The deviance of a point under a component is -2 · log likelihood, up to a constant:

        deviance = Σ (offset along an axis)² / (variance along it)  +  Σ log variance  -  2 · log (mixture weight)

    The low-rank covariance keeps the cost of evaluation linear in the number of features.
    """

    means: Array  # (component_count, feature_count)
    residual_variances: Array  # (component_count,), shared by all but the principal axes
    principal_axes: Array  # (component_count, axis_count, feature_count), of norm √(1/residual - 1/axis variance)
    deviances_at_mean: Array  # (component_count,)

    @classmethod
    def fit(cls, points: Array, max_components: int, rng: np.random.Generator) -> "GaussianMixture":
        """Fit at most `max_components` components to `points`, which has shape (point_count, feature_count)."""

        def fit_components(assignments: Array) -> GaussianMixture:
            members = [points[assignments == component] for component in np.unique(assignments)]
            components = [_fit_component(member_points, len(member_points) / len(points)) for member_points in members]
            return cls(*(np.array(values, np.float32) for values in zip(*components, strict=True)))

        distances = compute_squared_distances(points, choose_initial_centres(points, max_components, rng))
        mixture = fit_components(run_kmeans(points, distances, KMEANS_ITERATIONS).argmin(axis=0))
        for _ in range(EM_ITERATIONS):
            mixture = fit_components(mixture.compute_deviances(points).argmin(axis=0))
        return mixture

    def compute_deviances(self, points: Array) -> Array:
        """Return the deviances of `points`, with shape (component_count, point_count).

        The Mahalanobis term is computed with the residual variance on all axes, then corrected for the principal ones.
        """
        component_count, axis_count, feature_count = self.principal_axes.shape
        isotropic = compute_squared_distances(points, self.means) / self.residual_variances[:, None]
        projections = (self.principal_axes.reshape(-1, feature_count) @ points.T).reshape(
            component_count, axis_count, len(points)
        )
        projections -= self.principal_axes @ self.means[:, :, None]
        correction = np.einsum("gdn,gdn->gn", projections, projections)
        return np.asarray(np.maximum(isotropic - correction, 0) + self.deviances_at_mean[:, None])


def _fit_component(points: Array, weight: float) -> tuple[Array, float, Array, float]:
    """Return the `GaussianMixture` fields of one component, given its `points` and its mixture `weight`."""
    mean = points.mean(axis=0, dtype=np.float64)
    offsets = points - mean
    variances, vectors = np.linalg.eigh(offsets.T @ offsets / len(points))  # in ascending order
    variances = variances.clip(0) + MIN_VARIANCE
    residual_count = max(len(variances) - PRINCIPAL_AXIS_COUNT, 1)
    residual_variance = variances[:residual_count].mean()
    variances[:residual_count] = residual_variance

    norms = np.sqrt((1 / residual_variance - 1 / variances[residual_count:]).clip(0))
    principal_axes = norms[:, None] * vectors[:, residual_count:].T
    deviance_at_mean = np.log(variances / MIN_VARIANCE).sum() - 2 * np.log(weight)
    return mean, residual_variance, principal_axes, deviance_at_mean
