"""Compute a data set's prototypes: cluster each traffic type by bisecting k-means, and take medians and modes."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.losses import ScoreMatching
from nkd.model import Prototypes, Student
from nkd.model.encoder import MAX_CATEGORY_LENGTH
from nkd.model.out_of_distribution import compute_ood_radius
from nkd.model.prototypes import MAX_PROTOTYPES, MIN_CLUSTER_SIZE, SCORE_QUANTILE_COUNT
from nkd.preprocessing import Dataset
from nkd.table import Columns, Text
from nkd.table.values import format_category, format_float_categories
from nkd.teachers.kmeans import run_kmeans

MAX_VALUE_COUNT = 20_480  # over all prototypes; at 4 bytes each, values and names stay under 100 KB
SAMPLE_SIZE = 20_000  # rows to cluster, stratified by type
MIN_SAMPLE_PER_TYPE = 100  # or all rows of a smaller type
SCORE_WEIGHT = 0.5  # a difference of 2 in the squashed score equals the full range of one input
KMEANS_ITERATIONS = 4
RARE_TYPE_NAME = "rare attacks"


class _Cluster(NamedTuple):
    """Sampled rows of one type."""

    type_name: str
    members: Array  # indices into the sample
    sample_weight: float  # data set rows per sampled row


def compute_prototypes(dataset: Dataset, student: Student, rng: np.random.Generator) -> Prototypes:
    """Return the prototypes of `dataset`. There is at least one, as a data set has at least 30 rows.

    Rows are clustered on the encoded inputs and the score of `student`, so a prototype scores close to its members.
    """
    types = _group_rows_by_type(dataset)
    names = dataset.roles.included
    if len(names) * len(types) > MAX_VALUE_COUNT / 2:  # keep enough of the value budget to split the types
        names = [name for name in names if name in student.encoder.columns]

    clusters, sample_indices = [], np.zeros(0, np.intp)
    for name, indices in types:
        size = min(len(indices), max(MIN_SAMPLE_PER_TYPE, SAMPLE_SIZE * len(indices) // len(dataset.labels)))
        clusters.append(_Cluster(name, len(sample_indices) + np.arange(size), len(indices) / size))
        sample_indices = np.append(sample_indices, rng.choice(indices, size, replace=False))
    sample = dataset.take_subset(sample_indices)
    scores = student.score_rows(sample.columns)
    points = np.column_stack([student.encoder.encode(sample.columns), SCORE_WEIGHT * ScoreMatching().squash(scores)])
    clusters = _run_bisecting_kmeans(clusters, points, min(MAX_PROTOTYPES, MAX_VALUE_COUNT // len(names)))

    columns = _compute_representatives({name: sample.columns[name] for name in names}, clusters)
    levels = (np.arange(SCORE_QUANTILE_COUNT) + 0.5) / SCORE_QUANTILE_COUNT
    quantiles = np.array([np.quantile(scores[cluster.members], levels) for cluster in clusters], np.float32)
    uniform_sample = dataset.take_subset(rng.permutation(len(dataset.labels))[:SAMPLE_SIZE])
    return Prototypes(
        columns=columns,
        classes=np.array([np.bincount(sample.labels[cluster.members]).argmax() for cluster in clusters]),
        types=tuple(cluster.type_name for cluster in clusters),
        cluster_sizes=np.array([round(len(cluster.members) * cluster.sample_weight) for cluster in clusters]),
        score_offsets=quantiles - student.score_rows(columns)[:, None],
        ood_radius=compute_ood_radius(
            student.encoder.read_columns(columns), student.encoder.read_columns(uniform_sample.columns)
        ),
    )


def _group_rows_by_type(dataset: Dataset) -> list[tuple[str, Array]]:
    """Return (name, row indices) for normal rows and each attack type. Rare or surplus types share one entry."""
    encoded_labels = dataset.find_attack_types()
    codes, names = (encoded_labels.codes, encoded_labels.names) if encoded_labels else (dataset.labels, ["normal"])
    counts = np.bincount(codes)
    codes_by_frequency = 1 + np.argsort(-counts[1:], kind="stable")
    frequent_codes = [
        code for code in codes_by_frequency[: MAX_PROTOTYPES - 2].tolist() if counts[code] >= MIN_CLUSTER_SIZE
    ]
    types = [(names[code], np.flatnonzero(codes == code)) for code in (0, *frequent_codes)]
    types.append((RARE_TYPE_NAME, np.flatnonzero(~np.isin(codes, [0, *frequent_codes]))))
    return [(name, indices) for name, indices in types if len(indices) >= MIN_CLUSTER_SIZE]


def _run_bisecting_kmeans(clusters: list[_Cluster], points: Array, max_clusters: int) -> list[_Cluster]:
    """Bisect the cluster of highest weighted inertia until there are `max_clusters`, or none can be bisected."""
    final_clusters: list[_Cluster] = []
    queue: list[tuple[float, int, _Cluster]] = []

    def add_cluster(cluster: _Cluster) -> None:
        inertia = float(points[cluster.members].var(axis=0).sum()) * len(cluster.members)
        if len(cluster.members) < 2 * MIN_CLUSTER_SIZE or np.ptp(points[cluster.members], axis=0).max() == 0:
            final_clusters.append(cluster)
        else:  # the square root weights a type between its size in the data set and its size in the sample
            heapq.heappush(queue, (-inertia * cluster.sample_weight**0.5, int(cluster.members[0]), cluster))

    for cluster in clusters:
        add_cluster(cluster)
    while queue and len(final_clusters) + len(queue) < max_clusters:
        _, _, cluster = heapq.heappop(queue)
        for half in _bisect_cluster(points[cluster.members]):
            add_cluster(cluster._replace(members=cluster.members[half]))
    return sorted(
        [*final_clusters, *(cluster for _, _, cluster in queue)], key=lambda cluster: int(cluster.members.min())
    )


def _bisect_cluster(points: Array) -> tuple[Array, Array]:
    """Split `points` by 2-means, initialised on the coordinate of highest variance.

    Return the indices of the two clusters, each of at least MIN_CLUSTER_SIZE points.
    """
    coordinate = points[:, points.var(axis=0).argmax()]
    initial_distances = np.array([np.zeros_like(coordinate), coordinate.mean() - coordinate])
    margins = -run_kmeans(points, initial_distances, KMEANS_ITERATIONS, _compute_relative_distances)[1]
    order = np.argsort(margins, kind="stable")
    first_size = np.clip(np.count_nonzero(margins <= 0), MIN_CLUSTER_SIZE, len(points) - MIN_CLUSTER_SIZE)
    return order[:first_size], order[first_size:]


def _compute_relative_distances(points: Array, centres: Array) -> Array:
    """Return (2, point_count): half the squared distance to each of two `centres`, minus that to the first.

    The difference is linear in `points`, so it needs one matrix-vector product and no norms.
    """
    first, second = centres
    differences = (first + second) / 2 @ (second - first) - points @ (second - first)
    return np.array([np.zeros_like(differences), differences])


def _compute_representatives(sample: Columns, clusters: list[_Cluster]) -> dict[str, Any]:
    """Return each cluster's medians and modes. The lower median is used, so that every value occurs in `sample`."""
    numeric_columns = [name for name, column in sample.items() if not isinstance(column, Text)]
    matrix = np.array([sample[name] for name in numeric_columns], np.float32).reshape(
        len(numeric_columns), -1 if numeric_columns else 0
    )
    medians = np.empty((len(numeric_columns), len(clusters)), np.float32)
    for index, cluster in enumerate(clusters if numeric_columns else ()):
        sorted_values = np.sort(matrix[:, cluster.members], axis=1)  # NaN sorts last
        present_counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
        median_indices = np.where(2 * present_counts > len(cluster.members), (present_counts - 1) // 2, -1)
        medians[:, index] = sorted_values[np.arange(len(numeric_columns)), median_indices]
    median_columns = dict(zip(numeric_columns, medians, strict=True))
    return {
        name: median_columns[name] if name in median_columns else _compute_modes(column, clusters)
        for name, column in sample.items()
    }


def _compute_modes(column: Text, clusters: list[_Cluster]) -> Text:
    """Return each cluster's most frequent category, or a missing value if it is empty or too long for a category."""
    categories = [format_category(value) for value in format_float_categories(column.values)]
    mode_codes: dict[str, int] = {}
    codes = []
    for cluster in clusters:
        code = int(np.bincount(column.codes[cluster.members] + 1).argmax()) - 1
        is_category = code >= 0 and 0 < len(categories[code]) <= MAX_CATEGORY_LENGTH
        codes.append(mode_codes.setdefault(categories[code], len(mode_codes)) if is_category else -1)
    return Text(np.array(codes), list(mode_codes))
