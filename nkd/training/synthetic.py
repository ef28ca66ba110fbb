"""Synthetic anomalies: rows with random values, which cover regions that attacks reach and training rows do not."""

from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import Model, Student
from nkd.model.encoder import MAX_MAGNITUDE, UNKNOWN_CATEGORY, get_finite_values
from nkd.table import Columns, Text, take_rows, to_float32

RANGE_MARGIN = 3.0  # in asinh(x); extends the range to about 20 times the maximum
MAX_RAISED_PROBABILITY = 0.25
SYNTHETIC_VALUES_PER_ANOMALY = 2  # on average
ANOMALY_COUNT = 4000  # sampled for a recall estimate, in addition to one per prototype


def inject_synthetic_values(columns: Columns, probabilities: Array, rng: np.random.Generator) -> dict[str, Any]:
    """Return a copy of `columns` in which each value is randomised with its row's entry of `probabilities`.

    A positive probability is raised to give one value a row on average, so that a narrow table gets anomalies too.
    """
    min_probability = min(1 / len(columns), MAX_RAISED_PROBABILITY)
    probabilities = np.where(probabilities > 0, np.maximum(probabilities, min_probability), 0)
    result = {}
    for name, column in columns.items():
        indices = np.flatnonzero(rng.random(len(probabilities), np.float32) < probabilities)
        randomise = _randomise_categories if isinstance(column, Text) else _randomise_numbers
        result[name] = randomise(column, indices, rng)
    return result


def synthesise_anomalies(columns: Columns, base_indices: Array, rng: np.random.Generator) -> Columns:
    """Return the rows of `columns` at `base_indices`, each with a few values randomised."""
    return inject_synthetic_values(
        take_rows(columns, base_indices), np.full(len(base_indices), SYNTHETIC_VALUES_PER_ANOMALY / len(columns)), rng
    )


def create_anomalies(model: Model) -> Columns:
    """Return deterministic synthetic anomalies around the prototypes of `model`, for estimating recall."""
    prototypes = model.prototypes
    rng, prototype_count = np.random.default_rng(0), len(prototypes.cluster_sizes)
    sampled = rng.choice(prototype_count, ANOMALY_COUNT, p=prototypes.cluster_sizes / prototypes.cluster_sizes.sum())
    return synthesise_anomalies(prototypes.columns, np.append(np.arange(prototype_count), sampled), rng)


def estimate_anomaly_recall(student: Student, anomalies: Columns, threshold: float = 0.0) -> float:
    """Return the percentage of `anomalies` that score above `threshold`."""
    return float(100 * np.mean(student.score_rows(anomalies) > threshold))


def _randomise_numbers(column: Array, indices: Array, rng: np.random.Generator) -> Array:
    """Resample `column` at `indices`, uniformly in asinh(x) over its extended range. Non-negative columns stay so."""
    values = get_finite_values(column)
    minimum, maximum = float(values.min()), float(values.max())
    low, high = np.arcsinh(minimum) - RANGE_MARGIN, np.arcsinh(maximum) + RANGE_MARGIN
    if minimum >= 0:
        low = max(low, 0.0)
    result = to_float32(column).copy()
    result[indices] = np.sinh(rng.uniform(low, high, len(indices))).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    return result


def _randomise_categories(column: Text, indices: Array, rng: np.random.Generator) -> Text:
    """Resample `column` at `indices`, uniformly from its categories and UNKNOWN_CATEGORY."""
    unknown_code = len(column.values)
    codes = column.codes.astype(np.int32)
    codes[indices] = rng.choice(np.append(np.unique(codes), unknown_code), len(indices))
    return Text(codes, [*column.values, UNKNOWN_CATEGORY])
