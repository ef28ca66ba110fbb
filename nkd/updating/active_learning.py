"""Active learning: select the rows to label by lazy greedy facility location, weighted by the model's uncertainty."""

import heapq
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, validate_integer
from nkd._utils.seeds import Stage, make_rng
from nkd.model import Model
from nkd.model.feature_scaler import compute_squared_distances
from nkd.model.profile import hash_rows
from nkd.model.updates import MAX_LABELLED_SAMPLES
from nkd.table import Columns, concatenate_rows, count_rows, take_rows
from nkd.teachers.corrected import ScoreAugmentedScaler
from nkd.updating.reservoir import TrafficReservoir

DISTANCE_TOLERANCE = 0.1  # exceeds the float32 rounding error of a distance
EXTRA_CANDIDATE_COUNT = 1000  # candidates sampled in addition to the requested row count
UNCERTAINTY_WEIGHT = 10.0  # the extra weight of a row at the threshold; a row far from it has weight 1
UNCERTAINTY_HALF_WIDTH = 3.0  # the score at which the extra weight is halved
COVERED_GAIN_FRACTION = 0.1  # the relative gain from a row that a prototype already covers equally well


class SelectedRows(NamedTuple):
    """The rows to label, most informative first.

    Attributes
    ----------
    indices : array of shape (selected_count,)
        Zero-based row indices in the traffic.
    cluster_sizes : array of shape (selected_count,)
        The estimated number of traffic rows that are nearer to each than to any other selected or labelled row.
    columns : Columns
        The rows' values in the columns that the student reads.
    """

    indices: Array
    cluster_sizes: Array
    columns: Columns


def validate_selection_count(count: int) -> None:
    """Raise an InputError unless `count` is an integer from 1 to MAX_LABELLED_SAMPLES."""
    validate_integer("count", count)
    if count > MAX_LABELLED_SAMPLES:
        raise InputError(
            f"`count` is {count:,} but must be at most {MAX_LABELLED_SAMPLES:,}, the number of labels that a model "
            "stores; pick in several rounds"
        )


def select_rows_to_label(model: Model, reservoir: TrafficReservoir, count: int, seed: int = 0) -> SelectedRows:
    """Greedily select the rows that most reduce the traffic's weighted distance to its nearest known row.

    The selected rows are therefore diverse, and large clusters come first. Rows near the threshold weigh more, and
    rows near a prototype have less to gain.

    Parameters
    ----------
    model : Model
    reservoir : TrafficReservoir
        The traffic to select from.
    count : int
        The maximum number of rows. Duplicates and rows that `model` has a label for are never selected.
    seed : int

    Returns
    -------
    SelectedRows

    Raises
    ------
    InputError
        If `count` is out of range, or `reservoir` is empty.
    """
    validate_selection_count(count)
    traffic, rng = reservoir.get_sample(), make_rng(seed, Stage.ACTIVE_LEARNING)
    labelled = model.labelled_samples.columns if model.labelled_samples else take_rows(traffic.columns, slice(0))
    hashes, labelled_hashes = np.split(hash_rows(concatenate_rows([traffic.columns, labelled])), [len(traffic.indices)])
    unique_hashes, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    is_new = ~np.isin(unique_hashes, labelled_hashes)
    first_indices, row_weights = first_indices[is_new], np.bincount(inverse, traffic.weights)[is_new]
    columns = take_rows(traffic.columns, first_indices)
    if not first_indices.size:
        return SelectedRows(first_indices, first_indices, columns)

    prototypes = model.student.encoder.read_columns(model.prototypes.columns)
    scaler = ScoreAugmentedScaler(model.student, traffic.columns, prototypes)
    points = scaler(columns)
    prototype_distances = _compute_distances(points, scaler(prototypes)).min(axis=0)
    uncertainty = 1 + UNCERTAINTY_WEIGHT / (1 + (model.student.score_rows(columns) / UNCERTAINTY_HALF_WIDTH) ** 2)
    strata = traffic.is_alarm[first_indices].astype(np.intp)
    # Partly balance the strata, so that a few alarms are not outweighed by many rows with no alarm.
    stratum_weights = np.bincount(strata, row_weights)[strata] ** -0.5
    weights = row_weights * uncertainty * stratum_weights

    distance_weights = weights * (prototype_distances + DISTANCE_TOLERANCE) ** 2
    # The second term gives a small outlying cluster a candidate too.
    probabilities = weights / weights.sum() + distance_weights / distance_weights.sum()
    candidate_count = min(len(weights), count + EXTRA_CANDIDATE_COUNT)
    candidates = rng.choice(len(weights), candidate_count, replace=False, p=probabilities / probabilities.sum())
    distances = _compute_distances(points, points[candidates])
    # Make each candidate its own nearest row, regardless of rounding.
    distances[np.arange(len(candidates)), candidates] = -DISTANCE_TOLERANCE
    labelled_distances = np.full(len(points), 1 + distances.max())
    if count_rows(labelled):
        labelled_distances = _compute_distances(points, scaler(labelled)).min(axis=0)
    selected = _select_facilities(distances, labelled_distances, prototype_distances, weights, count)

    nearest = np.vstack([distances[selected], labelled_distances]).argmin(axis=0)
    cluster_sizes = np.bincount(nearest, row_weights)[: len(selected)].round().astype(np.int64)
    return SelectedRows(
        traffic.indices[first_indices[candidates[selected]]], cluster_sizes, take_rows(columns, candidates[selected])
    )


def _compute_distances(points: Array, query_points: Array) -> Array:
    squared = compute_squared_distances(points, query_points)
    return np.sqrt(squared, out=squared)


def _select_facilities(
    distances: Array, labelled_distances: Array, prototype_distances: Array, weights: Array, count: int
) -> list[int]:
    """Return up to `count` candidates, selected greedily to minimise Σ weight · (distance to the nearest known row).

    The objective is that sum with the prototypes as known rows, plus COVERED_GAIN_FRACTION times the sum without them.
    `distances` has shape (candidate_count, row_count). Gains are submodular, so a stale gain is an upper bound,
    and only the best candidate's gain needs recomputing (lazy greedy).
    """
    nearest = np.array([np.minimum(labelled_distances, prototype_distances), labelled_distances])
    selected: list[int] = []
    queue = [(-np.inf, candidate) for candidate in range(len(distances))]
    while queue and len(selected) < count:
        _, candidate = heapq.heappop(queue)
        gain_with_prototypes, gain_without_prototypes = np.maximum(nearest - distances[candidate], 0) @ weights
        gain = float(gain_with_prototypes + COVERED_GAIN_FRACTION * gain_without_prototypes)
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, candidate))
        else:
            selected.append(candidate)
            nearest = np.minimum(nearest, distances[candidate])
    return selected
