"""Select the highest-scoring and the largest clusters of outliers in a table, and explain each one's top row."""

from typing import NamedTuple

import numpy as np

from nkd.model import Student
from nkd.monitoring.attributions import compute_attributions
from nkd.monitoring.outlier_clusters import cluster_outliers
from nkd.monitoring.reasons import Reasons, list_reasons
from nkd.table import Columns, take_rows

MAX_LISTED_CLUSTERS = 5  # this many of the highest-scoring clusters, and as many of the largest
MAX_BASELINE_ROWS = 2000  # candidates for the baseline of an outlier's attributions


class ClusterSummary(NamedTuple):
    """A cluster's size, and the index, score and reasons of its highest-scoring row."""

    row_count: int
    alarm_count: int
    top_index: int
    top_score: float
    reasons: Reasons


def summarise_outlier_clusters(student: Student, columns: Columns) -> list[ClusterSummary]:
    """Return the selected clusters of `columns`. The baselines for their reasons come from its lower-scoring half."""
    scores = student.score_rows(columns)
    clusters = cluster_outliers(student, columns, scores)
    alarm_counts = [int(np.count_nonzero(scores[indices] > 0)) for indices in clusters]
    largest_first = np.argsort([-len(indices) for indices in clusters], kind="stable")
    largest = [index for index in largest_first[:MAX_LISTED_CLUSTERS].tolist() if len(clusters[index]) > 1]
    lower_half = np.argsort(scores, kind="stable")[: len(scores) // 2]
    baseline_indices = lower_half[:: 1 + len(lower_half) // MAX_BASELINE_ROWS]
    listed = sorted({*range(len(clusters))[:MAX_LISTED_CLUSTERS], *largest})
    top_indices = np.array([clusters[index][0] for index in listed])
    read_columns = student.encoder.read_columns
    reasons = list_reasons(
        compute_attributions(
            student, read_columns(take_rows(columns, top_indices)), read_columns(take_rows(columns, baseline_indices))
        )
    )
    return [
        ClusterSummary(len(clusters[index]), alarm_counts[index], row_index, float(scores[row_index]), row_reasons)
        for index, row_index, row_reasons in zip(listed, top_indices.tolist(), reasons, strict=True)
    ]
