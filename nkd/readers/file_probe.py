"""Classify a file of a directory from its first rows, and sample the times of its flows."""

import io
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nkd._utils.pcap_file import MICROSECONDS_PER_SECOND, read_frames
from nkd.readers.batch import ZEEK_CONN, NoFlowsError, RawBatch, ReadOptions
from nkd.readers.format_detection import is_capture, read_batches
from nkd.readers.meter_process import MeterProcess
from nkd.readers.source import ByteSource, UnsupportedFormatError
from nkd.readers.zeek import OPEN_CONNECTION_LOGS, ZEEK_RECORD_TYPE_PREFIX
from nkd.schema import FlowSchema, fields, infer_schema, is_known_measurement, normalise_name

PROBE_CHUNK_BYTES = 2**13
SAMPLE_ROW_COUNT = 16
MAX_CAPTURE_CHUNKS = 128  # read to find a capture's first frame
MIN_MEASUREMENT_COUNT = 2  # of known traffic features in a table of flows that has no counter field
_ROTATED_LOG_NAME = re.compile(r"([a-z]\w*)\.\d[\d:_-]{14,}\.log(\.\w+)?")  # as dns.00:00:00-01:00:00.log.gz
_OUTPUT_KEYS = {"verdict", "score"}  # columns of every table that nkd writes


class FileKind(Enum):
    """What a file holds."""

    FLOW_TABLE = auto()  # has columns that flow tools write
    OTHER_TABLE = auto()  # has a numeric column, but no names that nkd knows
    CAPTURE = auto()
    OUTPUT = auto()  # verdicts, alarms, incidents or rows to label
    EMPTY = auto()
    UNSUPPORTED = auto()


class FileProbe(NamedTuple):
    """The kind of one file, and what its first rows show."""

    path: Path
    kind: FileKind
    record_type: str | None = None
    column_keys: frozenset[str] = frozenset()  # normalised column names
    timestamps: tuple[str, ...] = ()
    error_message: str | None = None  # why the file's format is unsupported

    @property
    def is_conn_log(self) -> bool:
        """Whether the file is Zeek's conn log. In JSON, only its name tells it from a log of open connections."""
        return self.record_type == ZEEK_CONN and not self.path.name.startswith(OPEN_CONNECTION_LOGS)

    @property
    def is_other_zeek_log(self) -> bool:
        """Whether the file is any other log of Zeek's."""
        return (self.record_type or "").startswith(ZEEK_RECORD_TYPE_PREFIX) and not self.is_conn_log


class FileProber:
    """Probes files with the encoding and the field overrides of `options`."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = ReadOptions(read_all_columns=True, encoding=options.encoding, decimal=options.decimal)
        self.field_overrides = options.field_overrides
        # Both are cached by column names, which the files of a directory mostly share.
        self._schemas: dict[tuple[str, ...], FlowSchema] = {}
        self._column_keys: dict[frozenset[str], frozenset[str]] = {}
        self._has_conn_log = False
        self._other_zeek_logs: dict[str, FileProbe] = {}  # by the name of a rotated log

    def probe_file(self, path: Path) -> FileProbe:
        """Return the probe of `path`. A damaged file raises `InputError`, and an unreadable one `OSError`.

        Most of a Zeek archive is other logs than conn, so only one rotated file of each of those is opened.
        """
        match = _ROTATED_LOG_NAME.fullmatch(path.name)
        if match and match[1] in self._other_zeek_logs:
            return self._other_zeek_logs[match[1]]._replace(path=path)
        probe = self._read_probe(path)
        self._has_conn_log = self._has_conn_log or probe.is_conn_log
        if match and self._has_conn_log and probe.is_other_zeek_log:
            self._other_zeek_logs[match[1]] = probe
        return probe

    def _read_probe(self, path: Path) -> FileProbe:
        try:
            with closing(ByteSource(path, max_chunk_bytes=PROBE_CHUNK_BYTES)) as source:
                if is_capture(source):
                    return FileProbe(path, FileKind.CAPTURE, timestamps=_read_first_frame_time(source))
                return self._probe_table(path, read_batches(source, self.options, MeterProcess(None)))
        except NoFlowsError:
            return FileProbe(path, FileKind.EMPTY)
        except UnsupportedFormatError as error:
            return FileProbe(path, FileKind.UNSUPPORTED, error_message=str(error))

    def _probe_table(self, path: Path, batches: Iterator[RawBatch]) -> FileProbe:
        sample, line_count = [], 0
        for batch in batches:
            if batch.line_numbers or batch.parse_errors:
                sample.append(batch)
                line_count += len(batch.line_numbers) + len(batch.parse_errors)
            if line_count >= SAMPLE_ROW_COUNT:
                break
        if not sample:
            return FileProbe(path, FileKind.EMPTY)

        largest_batch = max(sample, key=lambda batch: len(batch.line_numbers))
        names = tuple(largest_batch.columns)
        schema = self._schemas.get(names) or infer_schema(largest_batch.columns, self.field_overrides)
        if largest_batch.line_numbers:
            self._schemas[names] = schema
        keys = frozenset(map(normalise_name, names))
        timestamps: list[str] = []
        for batch in sample:
            if batch.line_numbers and fields.TIMESTAMP in schema.columns:
                column = schema.get_values(batch.columns, fields.TIMESTAMP, slice(SAMPLE_ROW_COUNT))
                timestamps += [column.values[code] for code in column.codes.tolist() if code >= 0]
        kind = _classify_table(largest_batch, keys, schema)
        keys = self._column_keys.setdefault(keys, keys)
        return FileProbe(path, kind, largest_batch.record_type, keys, tuple(timestamps))


def _classify_table(batch: RawBatch, keys: frozenset[str], schema: FlowSchema) -> FileKind:
    """Return the kind of the file that starts with `batch`, whose normalised column names are `keys`."""
    if keys >= _OUTPUT_KEYS:
        return FileKind.OUTPUT
    has_counters = not schema.columns.keys().isdisjoint(fields.COUNTER_FIELDS)
    if has_counters or sum(map(is_known_measurement, batch.columns)) >= MIN_MEASUREMENT_COUNT:
        return FileKind.FLOW_TABLE
    has_numbers = len(keys) > 1 and any(
        2 * np.count_nonzero(~np.isnan(batch.parse_numbers(name)[0])) > len(batch.line_numbers)
        for name in batch.columns
    )
    return FileKind.OTHER_TABLE if has_numbers or batch.record_type else FileKind.UNSUPPORTED


def _read_first_frame_time(source: ByteSource) -> tuple[str, ...]:
    """Return the epoch seconds of a capture's first frame, or nothing if it has none among its first bytes."""
    content = b""
    for chunk in islice(source.chunks, MAX_CAPTURE_CHUNKS):
        content += chunk
        with suppress(ValueError, StopIteration):
            return (str(next(read_frames(io.BytesIO(content))).microseconds / MICROSECONDS_PER_SECOND),)
    return ()
