"""K-means clustering by Lloyd's algorithm, and its k-means++ initialisation."""

from collections.abc import Callable

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import compute_squared_distances

INITIALISATION_SAMPLE_SIZE = 4000


def choose_initial_centres(points: Array, max_centres: int, rng: np.random.Generator) -> Array:
    """Return up to `max_centres` of `points` by k-means++, so that small, distant clusters get a centre too.

    Each is drawn with a probability proportional to its squared distance from the nearest earlier one.
    """
    sample = points[rng.permutation(len(points))[:INITIALISATION_SAMPLE_SIZE]]
    indices, distances = [0], np.full(len(sample), np.inf)
    while len(indices) < max_centres:
        offsets = sample - sample[indices[-1]]
        distances = np.minimum(distances, np.einsum("ij,ij->i", offsets, offsets))
        if not distances.any():
            break
        indices.append(int(rng.choice(len(sample), p=distances / distances.sum())))
    return sample[indices]


def run_kmeans(
    points: Array,
    distances: Array,
    iteration_count: int,
    compute_distances: Callable[[Array, Array], Array] = compute_squared_distances,
) -> Array:
    """Return the (cluster_count, point_count) distances after `iteration_count` updates of the centres.

    A point belongs to the cluster of minimum distance, so `distances` gives the initial assignment. Empty clusters are
    dropped, and iteration stops if only one is left. `compute_distances(points, centres)` must rank the centres as
    the Euclidean distance does.
    """
    for _ in range(iteration_count):
        assignments = distances.argmin(axis=0)
        clusters = np.unique(assignments)
        if len(clusters) == 1:
            break
        centres = np.array([points[assignments == cluster].mean(axis=0) for cluster in clusters])
        distances = compute_distances(points, centres)
    return distances
