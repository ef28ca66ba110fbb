"""Leader clustering of the highest-scoring unlabelled rows."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Student
from nkd.model.feature_scaler import compute_squared_distances, split_into_blocks
from nkd.table import Columns, take_rows

OUTLIER_FRACTION = 0.05  # the highest-scoring fraction of the rows is clustered
CLUSTER_RADIUS = 1.0  # Euclidean distance between encoded rows; each input ranges over [0, 1]
TOP_CANDIDATE_COUNT, STRIDED_CANDIDATE_COUNT = 100, 1000  # candidate leaders: the top rows, and a sample of the rest
SCORE_DECIMALS = 2
SCORE_WEIGHT = 0.5  # of asinh(score) as one more coordinate, so that rows with very different scores are not clustered


def cluster_outliers(student: Student, columns: Columns, scores: Array) -> list[Array]:
    """Return each cluster's row indices, in descending order of score; the first is its leader.

    A row joins the first leader within CLUSTER_RADIUS, if any.
    """
    # Rounding keeps equal rows in table order: a float32 score's last digit depends on the row's index in its block.
    outlier_indices = np.argsort(-scores.round(SCORE_DECIMALS), kind="stable")[
        : 1 + int(OUTLIER_FRACTION * len(scores))
    ]
    inputs = student.encoder.encode(take_rows(columns, outlier_indices))
    points = np.column_stack([inputs, SCORE_WEIGHT * np.arcsinh(scores[outlier_indices])])
    ranks = np.arange(len(outlier_indices))
    candidates = np.union1d(ranks[:TOP_CANDIDATE_COUNT], ranks[:: 1 + len(outlier_indices) // STRIDED_CANDIDATE_COUNT])
    is_neighbour = compute_squared_distances(points[candidates], points[candidates]) <= CLUSTER_RADIUS**2
    is_leader = np.zeros(len(candidates), bool)
    for candidate in range(len(candidates)):
        is_leader[candidate] = not (is_neighbour[candidate] & is_leader).any()
    leaders = candidates[is_leader]

    def assign_clusters(block: Array) -> Array:
        is_near = compute_squared_distances(block, points[leaders]) <= CLUSTER_RADIUS**2
        return np.where(is_near.any(axis=0), is_near.argmax(axis=0), -1)

    assignments = np.concatenate([assign_clusters(block) for block in split_into_blocks(points)])
    assignments[leaders] = np.arange(len(leaders))
    return [outlier_indices[assignments == cluster] for cluster in range(len(leaders))]
