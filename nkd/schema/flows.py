"""Convert any tool's records to `Flows`: the same integers, in the same units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.schema import fields
from nkd.schema.column_matching import normalise_name
from nkd.schema.field_numbers import (
    TCP,
    get_numbers,
    get_ports,
    get_protocols,
    has_ports,
    hash_addresses,
    mix_bits,
    to_integers,
)
from nkd.schema.flow_schema import FlowSchema
from nkd.schema.name_patterns import match_fields
from nkd.schema.replies import TCP_STATE_KEYS, classify_replies
from nkd.schema.timestamps import SECONDS_PER_DAY, TimestampInterpretation, TimestampParser
from nkd.schema.tools import TOOLS
from nkd.table import Columns, Text, count_rows

REQUIRED_FIELDS = (fields.TIMESTAMP, fields.SRC_IP, fields.DST_IP)
MAX_TIME_US = 2**55  # the year 3111
MAX_UINT32 = 2**32 - 1
MAX_UNANSWERED_PACKETS = 2  # a one-way TCP record of a completed connection has more
MAX_SERIAL_DAY_SPAN = 60  # ambiguous numbers that span more than this count seconds, and otherwise days
MILLISECONDS_PER_UNIT = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}
_TOOL_FIELD_KEYS = {normalise_name(name) for tool in TOOLS for names in tool.field_columns.values() for name in names}


class Flows(NamedTuple):
    """Flows in canonical form. Every attribute is an array of shape (row_count,).

    Attributes
    ----------
    time_us : int64
        The start, in microseconds since 1970.
    duration_ms : int64
    source, destination : uint64
        Hashes of the addresses.
    src_port : int64
    service : int64
        `protocol << 16 | dst_port`, with port 0 for a protocol that has none.
    src_bytes : int64
    is_unanswered : bool
        Whether the destination sent nothing, or over TCP at most one packet.
    is_reply : bool
        Whether the record's source is the responder.
    is_valid : bool
        Whether the record has a time and a source.
    """

    time_us: Array
    duration_ms: Array
    source: Array
    destination: Array
    src_port: Array
    service: Array
    src_bytes: Array
    is_unanswered: Array
    is_reply: Array
    is_valid: Array

    def take_rows(self, rows: Array | slice) -> "Flows":
        """Return the flows at `rows`: an index array, a boolean mask or a slice."""
        return Flows(*(values[rows] for values in self))


def concatenate_flows(chunks: Sequence[Flows]) -> Flows:
    """Return the flows of all `chunks`, of which there must be at least one, in order."""
    return Flows(*map(np.concatenate, zip(*chunks, strict=True)))


def hash_flows(flows: Flows, attributes: Sequence[str] = Flows._fields) -> Array:
    """Return a uint64 hash of the `attributes` of each of `flows`."""
    hashes = np.zeros(len(flows.source), np.uint64)
    for attribute in attributes:
        hashes = mix_bits(hashes + getattr(flows, attribute).astype(np.uint64, copy=False))
    return hashes


def has_required_fields(names: Sequence[Any], schema: FlowSchema) -> bool:
    """Return whether the column `names` include one of `schema` for each of REQUIRED_FIELDS."""
    return all(any(name in names for name in schema.columns.get(field, ())) for field in REQUIRED_FIELDS)


def may_describe_flow(name: str) -> bool:
    """Return whether the column `name` may give a canonical field, or show which side opened a connection."""
    key = normalise_name(name)
    return key in _TOOL_FIELD_KEYS or key in TCP_STATE_KEYS or bool(match_fields(name))


class FlowConverter:
    """Converts the batches of one log, in order, and reads all their timestamps in one way.

    Where dates may have the day or the month first, it takes the order in which the log spans less time.

    Examples
    --------
    >>> from nkd.schema import infer_schema
    >>> from nkd.table import to_columns
    >>> table = to_columns({"timestamp": ["1970-01-01 00:00:02"], "src_ip": ["192.0.2.1"], "dst_port": [22]})
    >>> flows = FlowConverter().convert_table(table, infer_schema(table))
    >>> flows.time_us.tolist(), (flows.service & 0xFFFF).tolist()
    ([2000000], [22])
    """

    def __init__(self, time_format: str | None = None) -> None:
        self._parser = TimestampParser(time_format)
        self._time_ranges: dict[TimestampInterpretation, Array] = {}  # in seconds, while there is a choice

    @property
    def is_ambiguous(self) -> bool:
        """Whether later rows could change the meaning of the timestamps that were converted."""
        return len(self._parser.interpretations) > 1

    def convert_table(self, table: Columns, schema: FlowSchema) -> Flows:
        """Return the flows of `table`. A missing field counts as 0; without a time or a source a flow is not valid."""
        row_count = count_rows(table)
        seconds = self._parse_start_times(table, schema)
        sources = hash_addresses(table, schema, fields.SRC_IP)
        protocols = get_protocols(table, schema)
        source_ports, destination_ports = (
            get_ports(table, schema, port) for port in (fields.SRC_PORT, fields.DST_PORT)
        )
        source_bytes = get_numbers(table, schema, fields.SRC_BYTES)
        with np.errstate(over="ignore", invalid="ignore"):
            return Flows(
                time_us=to_integers(np.rint(seconds * 1e6), MAX_TIME_US),
                duration_ms=to_integers(np.rint(self._compute_durations_ms(table, schema, seconds)), MAX_UINT32),
                source=sources,
                destination=hash_addresses(table, schema, fields.DST_IP),
                src_port=source_ports,
                service=protocols << 16 | destination_ports * has_ports(protocols),
                src_bytes=to_integers(np.zeros(row_count) if source_bytes is None else source_bytes, MAX_UINT32),
                is_unanswered=_find_unanswered(table, schema, protocols == TCP),
                is_reply=classify_replies(table, schema, protocols, source_ports, destination_ports),
                is_valid=(seconds >= 0) & (seconds < MAX_TIME_US / 1e6) & (sources != 0),
            )

    def _parse_start_times(self, table: Columns, schema: FlowSchema) -> Array:
        candidates = self._parser.parse_column(_get_time_column(table, schema, fields.TIMESTAMP), table)
        interpretations = self._parser.interpretations
        for interpretation, seconds in zip(interpretations, candidates, strict=True) if self.is_ambiguous else ():
            values = np.append(self._time_ranges.get(interpretation, np.nan), seconds)
            self._time_ranges[interpretation] = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
        return candidates[interpretations.index(self._choose_interpretation())]

    def _choose_interpretation(self) -> TimestampInterpretation:
        def rank_interpretation(interpretation: TimestampInterpretation) -> float:
            span = float(np.ptp(self._time_ranges.get(interpretation, np.zeros(1))))
            return -1 if interpretation.in_days and span <= MAX_SERIAL_DAY_SPAN * SECONDS_PER_DAY else span

        return min(self._parser.interpretations, key=rank_interpretation)

    def _compute_durations_ms(self, table: Columns, schema: FlowSchema, start_seconds: Array) -> Array:
        if (durations := get_numbers(table, schema, fields.DURATION)) is not None:
            return durations * MILLISECONDS_PER_UNIT[schema.duration_unit]
        if self._parser.is_time_of_day:  # the parser counts days from the order of the start times
            return np.zeros(len(start_seconds))
        end_times = _get_time_column(table, schema, fields.END_TIME)
        return np.asarray(1e3 * (self._parser.parse_seconds(end_times, self._choose_interpretation()) - start_seconds))


def _get_time_column(table: Columns, schema: FlowSchema, field: str) -> Any:
    """Return `field` as floats if it is one numeric column, and otherwise as `Text`."""
    columns = [table[name] for name in schema.columns.get(field, ()) if name in table]
    if not columns:
        return np.full(count_rows(table), np.nan)
    if len(columns) > 1:
        return schema.get_values(table, field)
    if not isinstance(columns[0], Text):
        return np.asarray(columns[0], np.float64)
    return columns[0].remove_unused_values() if len(columns[0].values) > len(columns[0]) else columns[0]


def _find_unanswered(table: Columns, schema: FlowSchema, is_tcp: Array) -> Array:
    """Return a mask of the flows that failed. One-way records show that only for TCP, by their few packets."""
    if schema.is_one_way:
        packets = get_numbers(table, schema, fields.SRC_PACKETS)
        return np.zeros(len(is_tcp), bool) if packets is None else is_tcp & (packets <= MAX_UNANSWERED_PACKETS)
    if (reply_packets := get_numbers(table, schema, fields.DST_PACKETS)) is not None:
        return reply_packets <= is_tcp
    reply_bytes = get_numbers(table, schema, fields.DST_BYTES)
    return np.zeros(len(is_tcp), bool) if reply_bytes is None else reply_bytes <= 0
