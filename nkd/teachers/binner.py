"""Quantile binning: convert columns to the one-byte bin indices on which trees split."""

import numpy as np

from nkd._utils.arrays import Array
from nkd.model import CategoryMap
from nkd.model.quantiles import compute_distinct_quantiles
from nkd.table import Columns, Text, count_rows, to_float32, to_numeric

BIN_COUNT = 256


class Binner:
    """Map each value to a bin: a number to its quantile (0 if missing), a category to its rank by attack rate.

    The ranking lets one split separate the categories with low attack rates from those with high ones.
    """

    def __init__(self, columns: Columns, is_attack: Array) -> None:
        self.column_names = list(columns)
        self.bin_edges: dict[str, Array] = {}
        self.category_ranks: dict[str, tuple[CategoryMap, Array]] = {}
        for name, column in columns.items():
            if isinstance(column, Text):
                categories = CategoryMap.from_most_frequent(name, column)
                rates = compute_attack_rates(categories.encode_column(column), is_attack, 1 + len(categories.values))
                self.category_ranks[name] = categories, rates.argsort(kind="stable").argsort()
            else:
                self.bin_edges[name] = compute_distinct_quantiles(to_float32(column), BIN_COUNT - 2)[:-1]

    def __call__(self, columns: Columns) -> Array:
        """Return the uint8 bin indices of `columns`, with shape (column_count, row_count)."""
        bins = np.empty((len(self.column_names), count_rows(columns)), np.uint8)
        for index, name in enumerate(self.column_names):
            if name in self.category_ranks:
                categories, ranks = self.category_ranks[name]
                bins[index] = ranks[categories.encode_column(columns[name])]
            else:
                values = to_float32(to_numeric(columns[name], name))
                bins[index] = np.where(np.isnan(values), 0, 1 + np.searchsorted(self.bin_edges[name], values))
        return bins


def compute_attack_rates(codes: Array, is_attack: Array, code_count: int) -> Array:
    """Return the fraction of attacks among the rows of each code, with add-one (Laplace) smoothing."""
    return (np.bincount(codes, is_attack, code_count) + 1) / (np.bincount(codes, minlength=code_count) + 2)
