"""Detect a file's format from its first bytes and lines, and select its reader. No other module detects formats."""

import re
from collections.abc import Iterator
from itertools import chain

from nkd._utils.errors import InputError
from nkd.readers import parquet, pcap, unsupported_formats, vpc
from nkd.readers.alarm_list import AlarmJsonReader
from nkd.readers.arff import ArffReader
from nkd.readers.argus import ArgusReader
from nkd.readers.batch import NoFlowsError, RawBatch, ReadOptions
from nkd.readers.delimited import DelimitedReader
from nkd.readers.header import SEPARATORS, DelimitedHeader, find_header
from nkd.readers.json_lines import JsonLinesReader
from nkd.readers.line_reader import BLANK_CHARACTERS, NO_MATCHING_FLOWS, LineReader
from nkd.readers.meter_process import MeterProcess
from nkd.readers.nfdump import NfdumpReader
from nkd.readers.source import (
    HEAD_LINE_COUNT,
    LONG_LINE_SENTINEL,
    MAX_LINE_LENGTH,
    ByteSource,
    TextSource,
    UnsupportedFormatError,
)
from nkd.readers.suricata import SuricataReader, SuricataSyslogReader, is_suricata_event
from nkd.readers.zeek import ZeekJsonReader, ZeekReader
from nkd.schema import normalise_name, tools

# pcap in either byte order, with microsecond or nanosecond timestamps, and pcapng
_CAPTURE_MAGICS = (b"\xa1\xb2\xc3\xd4", b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\x3c\x4d", b"\x4d\x3c\xb2\xa1", b"\n\r\r\n")
_VPC_RECORD = re.compile(r"\d+ \S+ eni-\S+( \S+){10} (OK|NODATA|SKIPDATA)")
_VPC_NAMES = {
    normalise_name(name) for name in (*vpc.DEFAULT_FIELDS, "pkt-srcaddr", "pkt-dstaddr", "tcp-flags", "vpc-id")
}
MAX_VPC_HEADER_LINES = 10  # lines searched for a space-separated header
MIN_VPC_HEADER_NAMES = 3
_DELIMITED_READERS: dict[tools.FlowTool | None, type[DelimitedReader]] = {
    tools.VPC: vpc.VpcReader,
    tools.NFDUMP_LEGACY_CSV: NfdumpReader,
    tools.ARGUS: ArgusReader,
}


def read_batches(source: ByteSource, options: ReadOptions, meter: MeterProcess) -> Iterator[RawBatch]:
    """Yield the batches of `source`, which may be in any supported format. Only a capture starts `meter`."""
    validate_batch = options.validate_first_batch
    for batch in _create_batch_iterator(source, options, meter):
        if validate_batch and batch.line_numbers:
            try:
                validate_batch(batch)
            except InputError as error:
                raise InputError(f"{source.name}: {error}") from None
            validate_batch = None
        yield batch


def _create_batch_iterator(source: ByteSource, options: ReadOptions, meter: MeterProcess) -> Iterator[RawBatch]:
    if source.prefix.startswith(b"PAR1"):
        return parquet.read_batches(source, options)
    if is_capture(source):
        return pcap.read_batches(source, options, meter)
    unsupported_formats.validate_first_bytes(source.prefix, source.name)
    reader = _create_text_reader(TextSource(source, options.encoding), options)
    return reader.read_batches() if reader else iter([RawBatch(source.name)])


def is_capture(source: ByteSource) -> bool:
    """Return whether `source` is a pcap or pcapng file."""
    return source.prefix.startswith(_CAPTURE_MAGICS)


def _create_text_reader(text_source: TextSource, options: ReadOptions) -> LineReader | JsonLinesReader | None:
    """Return the reader for the format of the first lines of `text_source`, or None if it only says it has no flows."""
    name = text_source.name
    stripped_lines = (line.strip(BLANK_CHARACTERS) for line in text_source.peek_lines())
    lines = (line for line in stripped_lines if line and line != NO_MATCHING_FLOWS)
    first_line = next((line for line in lines if not line.startswith("%")), "")
    if not first_line and NO_MATCHING_FLOWS in text_source.head:
        return None
    if first_line == LONG_LINE_SENTINEL or len(first_line) > MAX_LINE_LENGTH:
        raise UnsupportedFormatError(
            f"{name} starts with a line over {MAX_LINE_LENGTH:,} characters long; check its line endings"
        )
    if "\0" in first_line:
        raise UnsupportedFormatError(
            f"{name} is an unknown binary format, or text in another encoding; for UTF-16, set `encoding` to utf-16"
        )
    unsupported_formats.validate_first_line(first_line, name)

    if first_line.startswith(("#separator", "#fields")):
        return ZeekReader(text_source, options)
    if first_line.lower().startswith(("@relation", "@attribute")):
        return ArffReader(text_source, options)
    first_record = next((line for line in chain([first_line], lines) if line and line[0] not in "#/`"), "")
    if unsupported_formats.SYSLOG_PREFIX.match(first_record):
        if any(map(is_suricata_event, chain([first_record], lines))):
            return SuricataSyslogReader(text_source, options)
    elif first_record.endswith("}") and not first_record.startswith("{"):
        first_record = next(lines, "")  # a log that was cut, as by tail -c, starts within a record
    if first_record.startswith("{"):
        return _select_json_reader(first_record.lower())(text_source, options)
    unsupported_formats.validate_log_lines(text_source.head, name)
    header = _detect_header(text_source)
    tool = tools.VPC if header.separator == " " else tools.detect_tool(header.names)
    return _DELIMITED_READERS.get(tool, DelimitedReader)(text_source, options, header)


def select_event_reader(line: str) -> type[JsonLinesReader] | None:
    """Return the reader class for a log that has `line`, if that is a JSON event of Zeek or Suricata."""
    if not line.startswith("{"):
        return (
            SuricataSyslogReader if unsupported_formats.SYSLOG_PREFIX.match(line) and is_suricata_event(line) else None
        )
    reader_class = _select_json_reader(line.lower())
    return reader_class if reader_class in (SuricataReader, ZeekJsonReader) else None


def _select_json_reader(record: str) -> type[JsonLinesReader]:
    """Return the reader class for a file whose first `record`, in lower case, is given."""
    if all(field in record for field in ('"verdict"', '"score"', '"row"')):
        return AlarmJsonReader
    if is_suricata_event(record):
        return SuricataReader
    zeek_fields = ('"id.orig_h"', '"id_orig_h"', '"conn_state"', '"_path"', '"orig_h"')
    is_zeek = any(field in record for field in zeek_fields) or record.startswith('{"ts":')
    return ZeekJsonReader if is_zeek else JsonLinesReader


def _detect_header(text_source: TextSource) -> DelimitedHeader:
    """Return the header of `text_source`. On a stream, retry as lines arrive until the header is unambiguous."""
    header, name = None, text_source.name
    for line_count, line in enumerate(text_source.peek_lines(), 1):
        header = _detect_vpc_header(line, line_count - 1) if line_count <= MAX_VPC_HEADER_LINES else None
        if header is None and text_source.is_stream and line_count == len(text_source.head):
            header = find_header(text_source.head, is_complete=False)
        if header:
            break
    header = header or find_header(text_source.head, is_complete=True)
    if header is None and len(text_source.head) < HEAD_LINE_COUNT:
        raise NoFlowsError(f"{name} is empty; give a file of flow records")
    if header is None:
        raise UnsupportedFormatError(
            f"{name} has no header in its first {HEAD_LINE_COUNT:,} lines; put the column names first"
        )
    unsupported_formats.validate_delimited_text(text_source.head, header, name)
    return header


def _detect_vpc_header(line: str, line_index: int) -> DelimitedHeader | None:
    """Return a header if `line` is a header or a record of VPC flow logs, the only space-separated format."""
    text = line.strip(BLANK_CHARACTERS)
    if _VPC_RECORD.fullmatch(text):
        return DelimitedHeader(" ", vpc.DEFAULT_FIELDS, line_index, line_index)
    if any(separator in text for separator in SEPARATORS):
        return None
    names = text.split(" ")
    if len(set(map(normalise_name, names)) & _VPC_NAMES) >= max(MIN_VPC_HEADER_NAMES, len(names) / 4):
        return DelimitedHeader(" ", names, line_index, line_index + 1)
    return None
