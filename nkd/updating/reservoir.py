"""Stratified reservoir sampling of traffic, in one pass and constant memory."""

from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd._utils.seeds import Stage, make_rng
from nkd.model import Student
from nkd.table import Columns, Text, concatenate_rows

MAX_ROWS_PER_STRATUM = 5000  # alarms are a separate stratum, as they may be too rare for a uniform sample


class SampledTraffic(NamedTuple):
    """The sampled rows, in their original order."""

    columns: Columns  # the columns that the student reads
    indices: Array  # zero-based row indices in the traffic
    weights: Array  # the number of traffic rows that each sampled row represents
    is_alarm: Array


class _ReservoirChunk(NamedTuple):
    """The rows of one batch that are still in the reservoir."""

    random_keys: Array
    is_alarm: Array
    indices: Array
    columns: Columns
    extra_columns: Columns

    def take_rows(self, indices: Array) -> "_ReservoirChunk":
        columns, extra_columns = _copy_rows(self.columns, indices), _copy_rows(self.extra_columns, indices)
        return _ReservoirChunk(
            self.random_keys[indices], self.is_alarm[indices], self.indices[indices], columns, extra_columns
        )


class TrafficReservoir:
    """A random sample of up to MAX_ROWS_PER_STRATUM alarms, and as many rows with no alarm.

    Each row gets a uniform random key, and each stratum keeps its smallest keys. So the sample does not depend on how
    the rows are split into batches.

    Parameters
    ----------
    student : Student
        Determines which columns are kept, and which rows are alarms.
    seed : int

    Attributes
    ----------
    row_count, alarm_count : int
        Totals over all batches.
    """

    def __init__(self, student: Student, seed: int = 0) -> None:
        self.student = student
        self.rng = make_rng(seed, Stage.TRAFFIC_SAMPLE)
        self.row_count = self.alarm_count = 0
        self._chunks: list[_ReservoirChunk] = []
        self._stored_count = 0
        self._max_keys = np.ones(2)  # the largest key that can be kept, per stratum: no alarm, then alarm

    def add_batch(self, table: Any, extra_columns: Columns | None = None) -> None:
        """Sample from the rows of `table`. `extra_columns` are stored with them, for `get_extra_values`."""
        columns = self.student.encoder.read_columns(table)
        is_alarm = self.student.score_rows(columns) > 0
        indices = self.row_count + np.arange(len(is_alarm))
        self.row_count += len(is_alarm)
        self.alarm_count += int(np.count_nonzero(is_alarm))
        self._chunks.append(
            _ReservoirChunk(self.rng.random(len(is_alarm)), is_alarm, indices, columns, extra_columns or {})
        )
        self._filter_chunks(start=len(self._chunks) - 1)
        if self._stored_count > 4 * MAX_ROWS_PER_STRATUM:  # twice the capacity, to amortise the cost of compaction
            self._compact_chunks()

    def get_sample(self) -> SampledTraffic:
        """Return the sample of all batches so far, or raise an InputError if they had no rows."""
        if not self.row_count:
            raise InputError("the traffic has no rows; give some flow records")
        self._compact_chunks()
        is_alarm = np.concatenate([chunk.is_alarm for chunk in self._chunks])
        stratum_sizes = np.where(is_alarm, self.alarm_count, self.row_count - self.alarm_count)
        return SampledTraffic(
            columns=concatenate_rows([chunk.columns for chunk in self._chunks]),
            indices=np.concatenate([chunk.indices for chunk in self._chunks]),
            weights=np.maximum(stratum_sizes / MAX_ROWS_PER_STRATUM, 1),
            is_alarm=is_alarm,
        )

    def get_extra_values(self, index: int) -> dict[str, Any]:
        """Return the values in `extra_columns` of the sampled row whose index in the traffic is `index`."""
        chunk = next(chunk for chunk in self._chunks if chunk.indices[-1] >= index)
        offset = int(np.searchsorted(chunk.indices, index))
        return {
            name: column.get_value(offset) if isinstance(column, Text) else column[offset]
            for name, column in chunk.extra_columns.items()
        }

    def _compact_chunks(self) -> None:
        """Lower each stratum's maximum key to fit its capacity, and filter all chunks."""
        random_keys = np.concatenate([chunk.random_keys for chunk in self._chunks])
        is_alarm = np.concatenate([chunk.is_alarm for chunk in self._chunks])
        for stratum in (0, 1):
            sorted_keys = np.sort(random_keys[is_alarm == stratum])
            if len(sorted_keys) > MAX_ROWS_PER_STRATUM:
                self._max_keys[stratum] = sorted_keys[MAX_ROWS_PER_STRATUM - 1]
        self._stored_count = 0
        self._filter_chunks(start=0)

    def _filter_chunks(self, start: int) -> None:
        """Drop the rows whose keys exceed their stratum's maximum, in the chunks from index `start` on."""
        chunks, self._chunks[start:] = self._chunks[start:], []
        for chunk in chunks:
            kept_indices = np.flatnonzero(chunk.random_keys <= self._max_keys[chunk.is_alarm.astype(np.intp)])
            if kept_indices.size:
                self._chunks.append(chunk.take_rows(kept_indices))
                self._stored_count += kept_indices.size


def _copy_rows(columns: Columns, indices: Array) -> Columns:
    """Copy the rows at `indices`, with no reference to the other rows' categories, so that they can be freed."""
    return {
        name: column[indices].remove_unused_values() if isinstance(column, Text) else column[indices]
        for name, column in columns.items()
    }
