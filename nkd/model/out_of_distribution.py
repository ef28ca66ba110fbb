"""Out-of-distribution (OOD) detection by distance to the nearest prototype. Verdicts on OOD rows are unreliable."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.feature_scaler import FeatureScaler, compute_squared_distances, split_into_blocks
from nkd.model.model import Model
from nkd.table import Columns, count_rows, take_rows

TRAINING_OOD_FRACTION = 0.01  # the radius is set so that this fraction of the training rows is OOD
DRIFT_OOD_FRACTION = 0.1  # traffic with at least this fraction of OOD rows has drifted
MIN_OOD_COUNT = 10  # fewer OOD rows than this can occur by chance
MAX_CHECKED_ROWS = 50_000  # of an in-memory table
MIN_OOD_RADIUS = 0.05  # ignores negligible differences when nearly all rows are duplicates of prototypes
OOD_CLIP_MARGIN = 30.0  # in asinh(x) beyond the prototypes, so that a change of units in one column is detected
RADIUS_TOLERANCE_FACTOR = 1.001  # keeps duplicates of the row that set the radius inside it, despite rounding
OOD_DESCRIPTION = f"are unlike any that the model knows (in training, {TRAINING_OOD_FRACTION:.0%})"


class OodResult(NamedTuple):
    """Which rows are OOD, and each column's fraction of their distance."""

    is_ood: Array  # boolean, of shape (row_count,)
    column_contributions: Array  # of shape (ood_count, encoder column count); each row sums to 1


def compute_ood_radius(prototypes: Columns, training_rows: Columns) -> float:
    """Return the distance to the nearest of `prototypes` that TRAINING_OOD_FRACTION of `training_rows` exceed."""
    scaler = FeatureScaler(prototypes, clip_margin=OOD_CLIP_MARGIN)
    centres = scaler(prototypes)
    distances = [
        _compute_nearest_offsets(block, centres).sum(axis=1) for block in split_into_blocks(scaler(training_rows))
    ]
    distance = np.quantile(np.concatenate(distances), 1 - TRAINING_OOD_FRACTION, method="higher")
    return max(RADIUS_TOLERANCE_FACTOR * float(distance), MIN_OOD_RADIUS)


def _compute_nearest_offsets(points: Array, centres: Array) -> Array:
    """Return the absolute difference, per feature, between each of `points` and the nearest of `centres`.

    Their sum is the L1 distance. With L2, a single outlier, which training has too, would outweigh a shift in many.
    """
    nearest = compute_squared_distances(centres, points).argmin(axis=1)
    return np.asarray(np.abs(points - centres[nearest]))


class OodDetector:
    """Flag rows that are beyond the OOD radius of every prototype and labelled sample of `model`.

    Host features are ignored: a high one is evidence of an attack, and not of a model that is out of date.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.encoder = model.student.encoder
        # A model trained on very few rows covers little of its distribution, so it needs a higher limit.
        self.drift_fraction = max(DRIFT_OOD_FRACTION, MIN_OOD_COUNT / (model.rows or np.inf))
        prototypes = self.encoder.read_columns(model.prototypes.columns)
        self.scaler = FeatureScaler(
            {name: prototypes[name] for name in self.encoder.flow_columns}, clip_margin=OOD_CLIP_MARGIN
        )
        self.centres = np.vstack([self.scaler(self.encoder.read_columns(rows.columns)) for rows in model.stored_rows])
        self.feature_to_column = np.equal.outer(self.scaler.feature_columns, self.encoder.columns).astype(np.float32)

    def __call__(self, table: Any) -> OodResult:
        """Test each row of `table`, which must have column names."""
        columns = self.encoder.read_columns(table)
        masks, contributions = [np.zeros(0, bool)], [np.zeros((0, len(columns)))]
        for indices in split_into_blocks(np.arange(count_rows(columns))):
            block = take_rows(columns, indices)
            column_distances = self._compute_column_distances(block)
            distances = column_distances.sum(axis=1)
            masks.append(distances > self.model.prototypes.ood_radius)
            contributions.append(column_distances[masks[-1]] / distances[masks[-1], None])
        return OodResult(np.concatenate(masks), np.vstack(contributions))

    def is_drift(self, ood_fraction: float, ood_count: int) -> bool:
        """Return whether traffic with `ood_count` OOD rows, which are `ood_fraction` of it, has drifted."""
        return ood_fraction >= self.drift_fraction and ood_count >= MIN_OOD_COUNT

    def _compute_column_distances(self, columns: Columns) -> Array:
        """Return each column's term of the distance to the nearest stored row, of shape (row_count, column_count)."""
        return np.asarray(_compute_nearest_offsets(self.scaler(columns), self.centres) @ self.feature_to_column)
