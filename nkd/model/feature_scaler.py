"""Scale rows to feature vectors for distance computations: asinh, standardisation and one-hot encoding."""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.encoder import CategoryMap, get_finite_values
from nkd.table import Columns, Text, count_rows, to_float32, to_numeric

BLOCK_ROWS = 2048  # points per block, sized to stay in cache
MIN_STANDARD_DEVIATION = 0.3  # of asinh(x); limits the amplification of a nearly constant column
CLIP_MARGIN = 5.0  # in asinh(x), a factor of about 150 beyond the training range; infinities are clipped too
INDICATOR_SCALE = 2.0  # the value of a one-hot or missing-value feature, in standard deviations
MAX_SCALER_CATEGORIES = 32  # per column; the less frequent categories share one feature
MAX_ONE_HOT_FEATURES = 512  # over all columns, as the cost of a distance grows with the feature count


class _AsinhScaler(NamedTuple):
    """Standardise asinh(x), which is linear near 0 and logarithmic far from it: it compresses counts but not rates."""

    clip_min: float
    clip_max: float
    mean: float
    standard_deviation: float
    median: float  # imputed for a missing value

    @classmethod
    def fit(cls, column: Array, clip_margin: float, min_standard_deviation: float) -> "_AsinhScaler":
        values = np.arcsinh(get_finite_values(column))
        clip_min, clip_max = float(values.min()) - clip_margin, float(values.max()) + clip_margin
        standard_deviation = max(float(values.std()), min_standard_deviation)
        return cls(clip_min, clip_max, float(values.mean()), standard_deviation, float(np.median(values)))

    def __call__(self, column: Array) -> Array:
        values = np.arcsinh(column).clip(self.clip_min, self.clip_max)
        values[np.isnan(values)] = self.median
        return np.asarray((values - self.mean) / self.standard_deviation)


class FeatureScaler:
    """Map rows to feature vectors in which every column has about the same weight.

    There is a feature for each numeric column, a missing-value indicator for each that has missing values in the
    fitted `columns`, and a one-hot feature for each category. `feature_columns` names each feature's column.
    """

    def __init__(
        self,
        columns: Columns,
        max_categories: int = MAX_SCALER_CATEGORIES,
        clip_margin: float = CLIP_MARGIN,
        indicator_scale: float = INDICATOR_SCALE,
        min_standard_deviation: float = MIN_STANDARD_DEVIATION,
    ) -> None:
        self.indicator_scale = np.float32(indicator_scale)
        categorical = [name for name, column in columns.items() if isinstance(column, Text)]
        category_limit = min(max_categories, MAX_ONE_HOT_FEATURES // max(len(categorical), 1))
        self.category_maps = [
            CategoryMap.from_most_frequent(name, columns[name], category_limit, include_missing=True)
            for name in categorical
        ]
        self.numeric_scalers = {
            name: _AsinhScaler.fit(column, clip_margin, min_standard_deviation)
            for name, column in columns.items()
            if name not in categorical
        }
        self.columns_with_missing = [name for name in self.numeric_scalers if np.isnan(columns[name]).any()]
        self.feature_columns = [*self.numeric_scalers, *self.columns_with_missing]
        self.feature_columns += [
            category_map.name for category_map in self.category_maps for _ in range(1 + len(category_map.values))
        ]

    def __call__(self, columns: Columns) -> Array:
        """Return the feature vectors of `columns`, of shape (row_count, feature_count)."""
        numeric = {name: to_float32(to_numeric(columns[name], name)) for name in self.numeric_scalers}
        features = [scaler(numeric[name]) for name, scaler in self.numeric_scalers.items()]
        features += [self.indicator_scale * np.isnan(numeric[name]) for name in self.columns_with_missing]
        for category_map in self.category_maps:
            codes = category_map.encode_column(columns[category_map.name])
            features += [self.indicator_scale * (codes == code) for code in range(1 + len(category_map.values))]
        return np.array(features, np.float32).reshape(len(features), count_rows(columns)).T


def compute_squared_distances(points: Array, query_points: Array) -> Array:
    """Return the squared Euclidean distances, of shape (len(query_points), len(points)).

    The expansion ‖p - q‖² = ‖p‖² - 2 p·q + ‖q‖² needs only one matrix product.
    """
    result: Array = (-2 * query_points) @ points.T
    result += np.square(points).sum(axis=1)
    result += np.square(query_points).sum(axis=1)[:, None]
    return np.maximum(result, 0, out=result)


def split_into_blocks(points: Array) -> list[Array]:
    """Split `points` into views of at most BLOCK_ROWS rows."""
    return [points[start : start + BLOCK_ROWS] for start in range(0, len(points), BLOCK_ROWS)]
