"""Compute the host features of a log of any size and order in constant memory, by an external sort on start time."""

from collections.abc import Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from typing import IO, Any, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd.features.declarations import HOST_FEATURES
from nkd.features.log_order import add_unordered_flows
from nkd.features.transform import HostFeatureTransform
from nkd.schema.flows import MAX_TIME_US, Flows

PARTITION_FLOWS = 2**15  # sorted in memory at a time, unless more have one timestamp
SAMPLE_STRIDE = 256  # flows of a run for each time that is kept in memory
# A flow's features overwrite its record, which is much faster than extending the file, so both have one size.
_FEATURE_RECORD = np.dtype((np.uint32, (len(HOST_FEATURES),)))
_FLOW_RECORD = np.dtype(
    {"names": Flows._fields, "formats": "i8 u4 u8 u8 i4 i4 u4 ? ? ?".split(), "itemsize": _FEATURE_RECORD.itemsize}
)


@dataclass
class SortedRun:
    """One batch in the file: its flows sorted by time, or later their features, and then each row's rank."""

    offset: int
    flow_count: int
    sampled_times: Array
    read_count: int = 0
    computed_count: int = 0

    def get_offset(self, record_index: int) -> int:
        """Return the position in the file of the record at `record_index`, or of the ranks after the last one."""
        return self.offset + record_index * _FLOW_RECORD.itemsize


_Job: TypeAlias = tuple[list[SortedRun], Future[list[Array]]]


class FlowSorter:
    """Call `add_flows` for each batch, then `start_features` once, and then `read_features` for each batch.

    `file` is an empty, seekable, binary file.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._runs: list[SortedRun] = []
        self._jobs: Iterator[_Job] = iter(())
        self._job: _Job | None = None  # the partition that is being computed

    def add_flows(self, flows: Flows) -> SortedRun:
        """Store a batch of at least one flow, and return the argument for `read_features`."""
        order = np.argsort(flows.time_us, kind="stable")
        records, ranks = np.zeros(len(order), _FLOW_RECORD), np.empty(len(order), np.uint32)
        for name, values in flows._asdict().items():
            records[name] = values.take(order)
        ranks[order] = np.arange(len(order))
        run = SortedRun(self._file.seek(0, 2), len(order), records["time_us"][::SAMPLE_STRIDE].copy())
        self._write_array(run.offset, records)
        self._write_array(run.get_offset(run.flow_count), ranks)
        self._runs.append(run)
        return run

    def start_features(self, transform: HostFeatureTransform, executor: Executor) -> None:
        """Start to add all flows to `transform` on `executor`, one partition ahead of `read_features`."""
        jobs = (
            (runs, executor.submit(_compute_partition, transform, chunks)) for runs, chunks in self._iter_partitions()
        )
        self._jobs, self._job = jobs, next(jobs, None)

    def read_features(self, run: SortedRun) -> Array:
        """Return the features of the batch that gave `run`, of shape (len(HOST_FEATURES), flow_count)."""
        while self._job and run.computed_count < run.flow_count:
            runs, chunks = self._job[0], self._job[1].result()
            self._job = next(self._jobs, None)
            for computed_run, chunk in zip(runs, chunks, strict=True):
                self._write_array(computed_run.get_offset(computed_run.computed_count), chunk)
                computed_run.computed_count += len(chunk)
        features = self._read_array(run.offset, _FEATURE_RECORD, run.flow_count)
        ranks = self._read_array(run.get_offset(run.flow_count), np.dtype(np.uint32), run.flow_count)
        return features.take(ranks, axis=0).T

    def _iter_partitions(self) -> Iterator[tuple[list[SortedRun], list[Array]]]:
        """For each successive range of times, yield the runs that have flows in it and those flows' records."""
        if not self._runs:
            return
        step = PARTITION_FLOWS // SAMPLE_STRIDE
        boundaries = np.sort(np.concatenate([run.sampled_times for run in self._runs]))[step::step]
        next_times = np.array([run.sampled_times[0] for run in self._runs])  # of each run's first unread flow
        for end_time in [*boundaries.tolist(), MAX_TIME_US + 1]:
            indices = np.flatnonzero(next_times < end_time).tolist()
            chunks = []
            for index in indices:
                chunk, next_times[index] = self._read_flows_before(self._runs[index], end_time)
                chunks.append(chunk)
            if chunks:
                yield [self._runs[index] for index in indices], chunks

    def _read_flows_before(self, run: SortedRun, end_time: int) -> tuple[Array, int]:
        """Return the unread records of `run` that start before `end_time`, and the time of the next one."""
        stop = min(int(run.sampled_times.searchsorted(end_time)) * SAMPLE_STRIDE + 1, run.flow_count)
        records = self._read_array(run.get_offset(run.read_count), _FLOW_RECORD, stop - run.read_count)
        count = int(records["time_us"].searchsorted(end_time))
        run.read_count += count
        return records[:count], int(records["time_us"][count]) if count < len(records) else MAX_TIME_US + 1

    def _write_array(self, offset: int, values: Array) -> None:
        self._file.seek(offset)
        self._file.write(values.data)

    def _read_array(self, offset: int, dtype: Any, count: int) -> Array:
        self._file.seek(offset)
        return np.frombuffer(self._file.read(count * dtype.itemsize), dtype)


def _compute_partition(transform: HostFeatureTransform, chunks: list[Array]) -> list[Array]:
    """Add the flow records in `chunks` to `transform`, and return the feature records of each chunk."""
    records = np.frombuffer(b"".join(chunk.data for chunk in chunks), _FLOW_RECORD)
    features = add_unordered_flows(transform, Flows(*(records[name] for name in Flows._fields)))
    return np.split(features.T, np.cumsum(list(map(len, chunks)))[:-1])
