"""Lazy parsing of columns that are needed in few rows, such as the addresses and timestamps of alarms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.table import Columns, Text


class LazyRows:
    """Unparsed `data` with one row per line. `parse` converts some of its lines, given with their count, to columns."""

    def __init__(self, data: bytes, parse: Callable[[bytes, int], Columns]) -> None:
        self.data = data
        self.parse = parse
        self.line_starts = np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1)
        self.row_count = len(self.line_starts) - 1
        self._cache: tuple[Array, Columns] | None = None  # the last result, since each column requests the same rows

    def parse_rows(self, indices: Array) -> Columns:
        """Parse the rows at `indices`, which must not be empty."""
        if self._cache is None or not np.array_equal(indices, self._cache[0]):
            spans = zip(self.line_starts[indices].tolist(), self.line_starts[indices + 1].tolist(), strict=True)
            self._cache = indices, self.parse(b"".join([self.data[start:end] for start, end in spans]), len(indices))
        return self._cache[1]


class LazyColumn(Text):
    """The column `name` of `rows`. Indexing it parses only the selected rows."""

    def __init__(self, rows: LazyRows, name: str) -> None:
        self.rows = rows
        self.name = name

    def __len__(self) -> int:
        return self.rows.row_count

    def __getitem__(self, rows: Array | slice) -> Text:
        if isinstance(rows, slice) and rows == slice(None):
            return self
        indices = np.arange(len(self))[rows]
        return self._parse_rows(indices) if indices.size else Text(indices, [])

    def __getattr__(self, attribute: str) -> Any:
        """Parse every row on the first access to `codes` or `values`."""
        if attribute not in ("codes", "values"):
            raise AttributeError(attribute)
        return getattr(self._full_column, attribute)

    @cached_property
    def _full_column(self) -> Text:
        return self._parse_rows(np.arange(len(self)))

    def _parse_rows(self, indices: Array) -> Text:
        column: Text = self.rows.parse_rows(indices)[self.name]
        return column
