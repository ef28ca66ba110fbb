"""Quantiles with capped weights, for columns in which one value fills most rows, as is common in flow records."""

import numpy as np

from nkd._utils.arrays import Array

MAX_QUANTILES_PER_VALUE = 2  # caps the weight of a frequent value
CAPPING_ITERATIONS = 6  # capping lowers the total weight and hence the cap; this many iterations converge


def compute_distinct_quantiles(values: Array, max_count: int) -> Array:
    """Return up to `max_count` distinct finite `values`, sorted, at equal steps of their capped cumulative counts."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) <= max_count:
        return distinct
    weights = counts.astype(np.float64)
    for _ in range(CAPPING_ITERATIONS):
        weights = np.minimum(weights, MAX_QUANTILES_PER_VALUE * weights.sum() / max_count)
    indices = np.searchsorted(weights.cumsum(), np.linspace(0, weights.sum(), max_count))
    result: Array = distinct[np.unique(indices.clip(0, len(distinct) - 1))]
    return result
