"""Summarise the training data with ranges, histograms and a bottom-k MinHash sketch, to compare other data with it."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.encoder import CategoryMap, Encoder, get_finite_values
from nkd.schema import select_columns
from nkd.table import Columns, Text, count_rows, to_categorical, to_float32, to_numeric
from nkd.table.columns import find_unique_values

MAX_SEEN_CATEGORIES = 1000  # stored per column
SKETCH_SIZE = 1024  # row hashes stored
MIN_COMPARED_HASHES = 5  # an overlap estimated from fewer is meaningless
EDGE_COUNT = 9  # deciles
BIN_COUNT = EDGE_COUNT + 2  # ten decile bins, and one for missing values
_GOLDEN_RATIO, _MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)  # SplitMix64's constants
_MIXING_SHIFT = np.uint64(29)


class TrainingProfile(NamedTuple):
    """Statistics of the encoder's columns. Histograms hold fractions of all training rows.

    Other data is compared only on `encoder.flow_columns`, as its host features depend on how much of a log it is.

    Attributes
    ----------
    ranges : array of shape (numeric_count, 2)
        Each numeric column's minimum and maximum finite value.
    edges : array of shape (numeric_count, EDGE_COUNT)
    numeric_histograms : array of shape (numeric_count, BIN_COUNT)
    seen_categories : list of CategoryMap
        Each categorical column's values, including those that have no input.
    category_histograms : list of arrays
        Indexed by the codes of `seen_categories`.
    sketch : array
        The smallest SKETCH_SIZE distinct row hashes, sorted.
    """

    ranges: Array
    edges: Array
    numeric_histograms: Array
    seen_categories: list[CategoryMap]
    category_histograms: list[Array]
    sketch: Array

    @classmethod
    def from_columns(cls, encoder: Encoder, columns: Columns) -> "TrainingProfile":
        """Compute the profile of the training `columns` that `encoder` reads."""
        columns = encoder.select_columns(columns)
        ranges, edges, histograms = [], [], []
        for name in encoder.numeric_columns:
            values = np.sort(get_finite_values(columns[name]))  # faster than partitioning at every edge
            ranges.append((values[0], values[-1]))
            edges.append(values[np.arange(1, EDGE_COUNT + 1) * (len(values) - 1) // (EDGE_COUNT + 1)])
            histograms.append(_compute_numeric_histogram(columns[name], edges[-1]))
        seen_categories = []
        for category_map in encoder.category_maps:
            most_frequent = CategoryMap.from_most_frequent(
                category_map.name, columns[category_map.name], MAX_SEEN_CATEGORIES
            )
            seen_categories.append(CategoryMap(category_map.name, most_frequent.values, category_map.match_case))
        return cls(
            ranges=np.array(ranges, np.float32).reshape(-1, 2),
            edges=np.array(edges, np.float32).reshape(-1, EDGE_COUNT),
            numeric_histograms=np.array(histograms, np.float32).reshape(-1, BIN_COUNT),
            seen_categories=seen_categories,
            category_histograms=[
                _compute_category_histogram(columns[category_map.name], category_map)
                for category_map in seen_categories
            ],
            sketch=_compute_distinct_hashes(encoder, seen_categories, columns)[:SKETCH_SIZE],
        )

    def get_medians(self, encoder: Encoder) -> dict[str, float]:
        """Return the training median of each numeric column of `encoder`, and 0 (no history) for a host feature."""
        medians = dict(zip(encoder.numeric_columns, self.edges[:, EDGE_COUNT // 2].tolist(), strict=True))
        return medians | dict.fromkeys(encoder.host_columns, 0.0)

    def extend_ranges(self, encoder: Encoder, columns: Columns) -> "TrainingProfile":
        """Return a profile whose ranges and categories also cover `columns`. The histograms are unchanged."""
        ranges = self.ranges.copy()
        for bounds, name in zip(ranges, encoder.numeric_columns, strict=True):
            values = np.append(bounds, columns[name])
            bounds[:] = get_finite_values(values).min(), get_finite_values(values).max()
        seen_categories, histograms = [], []
        for category_map, histogram in zip(self.seen_categories, self.category_histograms, strict=True):
            categories = category_map.with_values(
                CategoryMap.from_most_frequent(category_map.name, columns[category_map.name]).values
            ).values
            seen_categories.append(
                CategoryMap(category_map.name, categories[:MAX_SEEN_CATEGORIES], category_map.match_case)
            )
            histograms.append(np.pad(histogram, (0, len(seen_categories[-1].values) - len(category_map.values))))
        return self._replace(ranges=ranges, seen_categories=seen_categories, category_histograms=histograms)

    def count_unexpected_values(self, encoder: Encoder, table: Any) -> Counter[tuple[str, str]]:
        """Count the missing, out-of-range and unseen values in `table`, by (problem, column name)."""
        columns = select_columns(table, encoder.flow_columns)
        counts: Counter[tuple[str, str]] = Counter()
        for name, (low, high) in zip(encoder.numeric_columns, self.ranges, strict=True):
            if name in encoder.host_columns:
                continue
            values = to_float32(to_numeric(columns[name], name))
            if low <= values.min(initial=low) and values.max(initial=high) <= high:  # false if any value is NaN
                continue
            counts["missing", name] = int(np.count_nonzero(np.isnan(values)))
            counts["beyond the training range", name] = int(np.count_nonzero((values < low) | (values > high)))
        for category_map in self.seen_categories:
            categorical = to_categorical(columns[category_map.name])
            is_blank = [not category_map.normalise_value(value) for value in categorical.values]
            missing_count = int(categorical.map_values(is_blank, True, bool).sum())
            counts["missing", category_map.name] = missing_count
            counts["unseen category", category_map.name] = (
                int((category_map.encode_column(categorical) == 0).sum()) - missing_count
            )
        return Counter({key: count for key, count in counts.items() if count})

    def compute_drift(self, encoder: Encoder, table: Any) -> dict[str, float]:
        """Return the total variation distance between each column's histograms in `table` and in training."""
        columns = select_columns(table, encoder.flow_columns)
        drift = {}
        for name, edges, training_histogram in zip(
            encoder.numeric_columns, self.edges, self.numeric_histograms, strict=True
        ):
            if name in encoder.host_columns:
                continue
            drift[name] = _compute_total_variation(
                _compute_numeric_histogram(to_numeric(columns[name], name), edges), training_histogram
            )
        for category_map, training_histogram in zip(self.seen_categories, self.category_histograms, strict=True):
            drift[category_map.name] = _compute_total_variation(
                _compute_category_histogram(columns[category_map.name], category_map), training_histogram
            )
        return drift

    def estimate_training_overlap(self, encoder: Encoder, table: Any) -> float:
        """Estimate the fraction of the distinct rows of `table` that were in training; 0 if too few can be compared."""
        hashes = _compute_distinct_hashes(encoder, self.seen_categories, select_columns(table, encoder.flow_columns))
        if len(self.sketch) == SKETCH_SIZE:  # a full sketch does not cover larger hashes
            hashes = hashes[hashes <= self.sketch[-1]]
        if not hashes.size or len(hashes) < min(MIN_COMPARED_HASHES, len(self.sketch)):
            return 0.0
        return float(np.isin(hashes, self.sketch).mean())


def hash_rows(columns: Columns) -> Array:
    """Return a 64-bit hash of each row of `columns`. Rows that a model cannot distinguish have equal hashes."""
    hashes = np.zeros(count_rows(columns), np.uint64)
    for name, column in columns.items():
        if isinstance(column, Text):
            column = CategoryMap.from_most_frequent(name, column, MAX_SEEN_CATEGORIES).encode_column(column)
        values = to_float32(column) + np.float32(0)  # -0.0 becomes 0.0
        values[np.isnan(values)] = np.nan  # gives every NaN the same bit pattern
        hashes += values.view(np.uint32) + _GOLDEN_RATIO
        hashes *= _MIXER
        hashes ^= hashes >> _MIXING_SHIFT
    return hashes


def _compute_distinct_hashes(encoder: Encoder, seen_categories: list[CategoryMap], columns: Columns) -> Array:
    names = [name for name in encoder.numeric_columns if name not in encoder.host_columns]
    numeric = {name: to_numeric(columns[name], name) for name in names}
    codes = {
        category_map.name: category_map.encode_column(columns[category_map.name]) for category_map in seen_categories
    }
    return find_unique_values(hash_rows(numeric | codes))


def _compute_numeric_histogram(column: Array, edges: Array) -> Array:
    values = to_float32(column)
    cumulative_counts = [np.count_nonzero(values <= edge) for edge in (*edges, np.inf)]  # NaN is in the last bin only
    return np.asarray(np.diff([0, *cumulative_counts, len(values)]) / max(len(values), 1))


def _compute_category_histogram(column: Any, category_map: CategoryMap) -> Array:
    counts = np.bincount(category_map.encode_column(column), minlength=len(category_map.values) + 1)
    return (counts / max(len(column), 1)).astype(np.float32)


def _compute_total_variation(histogram: Array, training_histogram: Array) -> float:
    return float(np.abs(histogram - training_histogram).sum() / 2)
