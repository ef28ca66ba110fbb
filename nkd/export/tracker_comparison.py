"""Run an exported flow tracker on a capture, and compare its flows with nfstream's."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from ipaddress import ip_address
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.export.c_tracker import MAX_TABLE_SIZE
from nkd.export.compiled import CompiledProgram, compile_export
from nkd.export.footprint import count_record_bytes
from nkd.export.formats import Export
from nkd.export.run import pack_records
from nkd.model import Student
from nkd.table import Columns, to_categorical

ADDRESS_BYTES = 16
_KEY_FIELDS = ("src_port", "dst_port", "protocol")
_STATISTIC_FIELDS = ("first_seen_ms", "duration_ms", "packets")
_NUMERIC_FIELDS = (*_KEY_FIELDS, *_STATISTIC_FIELDS, "evicted", "score", "class")
_NFSTREAM_COLUMNS = (*_KEY_FIELDS, *(f"bidirectional_{name}" for name in _STATISTIC_FIELDS))


class ComparedFlow(NamedTuple):
    """The fields by which two flows are compared."""

    src_ip: bytes
    dst_ip: bytes
    src_port: int
    dst_port: int
    protocol: int
    first_seen_ms: int
    duration_ms: int
    packets: int
    record: bytes

    @property
    def connection_key(self) -> tuple[object, ...]:
        """The 5-tuple with its endpoints sorted, which is equal for both directions."""
        return self.protocol, *sorted([(self.src_ip, self.src_port), (self.dst_ip, self.dst_port)])


class TrackerComparison(NamedTuple):
    """The tracker's result for each nfstream flow. A split flow has the verdict of its highest-scoring fragment."""

    is_identical: Array  # whether the tracker has a flow with equal endpoints, times and record
    scores: Array  # -inf if no tracked flow contains the flow's packets
    classes: Array
    flow_count: int  # the total number of tracked flows
    evicted_count: int  # the number of tracked flows that were evicted


def compile_tracker(
    exported: Export, table_size: int, compiler: Sequence[str] | None = None
) -> AbstractContextManager[CompiledProgram]:
    """Compile a program that tracks a capture from `write_pcap`, with a table of `table_size` flows."""
    size_flag = f"-D{exported.name.upper()}_FLOWS={min(table_size, MAX_TABLE_SIZE)}"
    return compile_export(exported, "track_capture.c", compiler, [size_flag])


def track_capture(program: CompiledProgram, student: Student, capture: Path) -> Array:
    """Return a structured array of the flows in the order they end: src_ip, dst_ip, `_NUMERIC_FIELDS` and record."""
    fields = [
        *((name, f"V{ADDRESS_BYTES}") for name in ("src_ip", "dst_ip")),
        *((name, "f8") for name in _NUMERIC_FIELDS),
        ("record", f"V{count_record_bytes(student.encoder)}"),
    ]
    return np.fromfile(program.run(capture), fields)


def compare_with_nfstream(tracked: Array, student: Student, columns: Columns) -> TrackerComparison:
    """Match each of nfstream's flows in `columns` with the `tracked` flows that hold its packets."""
    expected = list(_iterate_nfstream_flows(student, columns))
    actual = list(_iterate_tracker_flows(tracked, record_length=len(expected[0].record)))
    actual_indices = {flow: index for index, flow in enumerate(actual)}
    expected_unmatched, actual_unmatched = _group_unmatched(expected, actual), _group_unmatched(actual, expected)
    matches = np.array([actual_indices.get(flow, -1) for flow in expected])
    is_identical, actual_scores = np.ones(len(expected), bool), tracked["score"].tolist()

    # The flows of a connection partition its packets in order. Timestamps cannot align them, as a clock may step.
    for connection, rows in expected_unmatched.items():
        indices = actual_unmatched[connection]
        bounds = list(accumulate((actual[index].packets for index in indices), initial=0))
        row_bounds = accumulate((expected[row].packets for row in rows), initial=0)
        for row, (start, stop) in zip(rows, pairwise(row_bounds), strict=True):
            overlapping = indices[bisect_right(bounds, start) - 1 : bisect_left(bounds, stop)]
            is_identical[row], matches[row] = False, max(overlapping, key=actual_scores.__getitem__, default=-1)
    scores = np.append(tracked["score"], -np.inf)[matches]  # index -1 is for a flow with no match
    classes = np.append(tracked["class"], 0).astype(np.intp)[matches]
    return TrackerComparison(is_identical, scores, classes, len(actual), int(tracked["evicted"].sum()))


def _group_unmatched(flows: list[ComparedFlow], other_flows: list[ComparedFlow]) -> dict[tuple[object, ...], list[int]]:
    """Return the indices of the multiset difference `flows` - `other_flows`, grouped by connection key."""
    available = Counter(other_flows)
    indices_by_connection = defaultdict(list)
    for index, flow in enumerate(flows):
        available[flow] -= 1
        if available[flow] < 0:
            indices_by_connection[flow.connection_key].append(index)
    return indices_by_connection


def _iterate_tracker_flows(tracked: Array, record_length: int) -> Iterator[ComparedFlow]:
    for source, destination, *numeric_values, record in tracked[list(ComparedFlow._fields)].tolist():
        unpadded_record = record[:record_length]
        yield ComparedFlow._make([source, destination, *map(int, numeric_values), unpadded_record])


def _iterate_nfstream_flows(student: Student, columns: Columns) -> Iterator[ComparedFlow]:
    addresses = [_pack_addresses(columns[name]) for name in ("src_ip", "dst_ip")]
    numeric_values = [_parse_integers(columns[name]) for name in _NFSTREAM_COLUMNS]
    records = map(bytes, pack_records(student, columns))
    return map(ComparedFlow._make, zip(*addresses, *numeric_values, records, strict=True))


def _pack_addresses(column: object) -> list[bytes]:
    categorical = to_categorical(column)
    packed = [ip_address(value).packed.ljust(ADDRESS_BYTES, b"\0") for value in categorical.values]
    return [packed[code] for code in categorical.codes.tolist()]


def _parse_integers(column: object) -> list[int]:
    """Return `column` as integers. It may be categorical, if the model treats a port or the protocol as such."""
    categorical = to_categorical(column)
    numbers = [int(float(value)) for value in categorical.values]
    return [numbers[code] for code in categorical.codes.tolist()]
