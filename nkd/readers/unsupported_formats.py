"""Recognise formats that nkd does not read, so that the error names the format and how to convert it."""

import re
from collections.abc import Sequence
from itertools import islice

from nkd._utils.errors import sanitise_text
from nkd.readers.header import DelimitedHeader, split_fields
from nkd.readers.source import UnsupportedFormatError

MAX_SAMPLE_LINES = 20  # non-empty lines that must mostly match a line pattern
MAX_SEARCHED_CHARACTERS = 2000  # of each line

_EXTRACT_ADVICE = "extract it, and give the directory"
_BINARY_FORMATS = {  # by a pattern of the first bytes
    rb"\x83\x10": "Argus's binary records; write them as CSV with: ra -c , -r FILE",
    rb"\x0c\xa5": "an nfcapd file; write it as CSV with: nfdump -o csv -r FILE",
    rb"\xde\xad\xbe\xef": "SiLK's binary records; write them as CSV with: rwcut --delimited=, FILE",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; decompress it with: zstd -d FILE",
    rb"\x04\x22\x4d\x18": "compressed with lz4; decompress it with: lz4 -d FILE",
    rb"7z\xbc\xaf": f"a 7-Zip archive; {_EXTRACT_ADVICE}",
    rb"(?s:.{257})ustar(\0|  \0)": f"a tar archive; {_EXTRACT_ADVICE}",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook or another Office file; save it as CSV",
    rb"SQLite format 3\0": "an SQLite database; write a table as CSV with: sqlite3 -csv -header FILE QUERY",
    rb"ARROW1\0|Obj\x01": "an Arrow or Avro file; write it as Parquet or CSV",
    rb"snoop\0|GMBU|\x34\xcd\xb2\xa1": "a capture in another format; convert it with: editcap -F pcap FILE out.pcap",
    rb"%PDF-": "a PDF document; give the flow records themselves",
}

# Fields 7 to 9 are the direction, the decision and the state in an NSG log. In a virtual network's log they are the
# direction, the state and the encryption.
_AZURE_HEADER = "time,src_ip,dst_ip,src_port,dst_port,protocol,direction,{},src_packets,src_bytes,dst_packets,dst_bytes"
_AZURE_ADVICE = (
    "an Azure flow log, with many flow tuples in each record; write them as CSV with: jq -r '\"{}\", {}' FILE"
)
_AZURE_FORMATS = {  # by a string in the first bytes of a JSON file that has flow tuples
    marker: _AZURE_ADVICE.format(_AZURE_HEADER.format(names), "(..|.flowTuples?[]?)")
    for marker, names in ((b'"flowGroups"', "state,encryption"), (b'"flows"', "decision,state"))
}

_FIRST_LINE_FORMATS = {
    r"\[\s*(\{|$)": "a JSON array; give one record per line, as jq -c '.[]' writes",
    r"\{$": "indented JSON; give one record per line, as jq -c . writes",
    r"<(\?xml|!DOCTYPE|html)": "XML or HTML; give the flow records as CSV or JSON lines",
    r"(?=.* Proto )(.* )?SrcAddr  +Sport ": "ra's aligned text, which truncates fields; run ra with -c ,",
    r"(Date (first|flow) \w+|Event time)  +": "nfdump's aligned text; run nfdump with -o csv",
    r"\d\d/\d\d/\d{4}-[\d:.]+ +(\[\w+\] )?\[\*\*\]": "a fast.log of alerts, not flows; give Suricata's eve.json",
}

# RFC 5424, RFC 3164 with an optional weekday and year, and an ISO timestamp followed by a host and a tag.
SYSLOG_PREFIX = re.compile(
    r"<\d{1,3}>"
    r"|([A-Z][a-z]{2} )?[A-Z][a-z]{2} +\d\d? (\d{4} )?\d\d:\d\d:\d\d(\.\d+)?:? "
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+(Z|[+-][\d:]+)?( +[^\s,;|]+){1,3}: "
)
_REPEATED_LINE_FORMATS = {  # by a pattern that is searched for in each line; the first match has priority
    r"filterlog\b.{0,40}? \d+,\d*,": (
        "pfSense's or OPNsense's filterlog, which has one line for each logged packet; export flows instead, as with "
        "softflowd and nfdump, or write its IPv4 TCP and UDP packets as CSV with: awk -F, -v OFS=, "
        '\'NR==1 {print "protocol,bytes,src_ip,dst_ip,src_port,dst_port"} '
        "$9==4 && $17~/^(tcp|udp)$/ {print $17,$18,$19,$20,$21,$22}' FILE"
    ),
    r'(^|[\s|])([A-Za-z][\w.-]*=("[^"]*"|[^\s"]*)\s+){2}[A-Za-z][\w.-]*=': (
        "a log of key=value pairs; write it as JSON lines with: "
        r"""jq -Rc '[scan("([\\w.-]+)=(?:\"([^\"]*)\"|(\\S*))") | {(.[0]): (.[1] // .[2])}] | add // empty' FILE"""
    ),
    f"^(?:{SYSLOG_PREFIX.pattern})": (
        "syslog, and has no Suricata events in its first lines; keep only the messages that are flow records, "
        "without the syslog prefix, as CSV with a header or as JSON lines"
    ),
}
_ADDRESS_OR_TIME = re.compile(r"\b(\d{1,3}(\.\d{1,3}){3}|\d\d:\d\d:\d\d)\b")
MIN_FREE_TEXT_SPACES = 2  # in a line that has too few separators for a row


def validate_first_bytes(prefix: bytes, source_name: str) -> None:
    """Raise `UnsupportedFormatError` if a file's first bytes, `prefix`, identify an unsupported format."""
    for pattern, description in _BINARY_FORMATS.items():
        if re.match(pattern, prefix):
            raise UnsupportedFormatError(f"{source_name} is {description}")
    if prefix.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")) and re.search(rb'"flowTuples"\s*:\s*\[', prefix):
        for marker, description in _AZURE_FORMATS.items():
            if marker in prefix:
                raise UnsupportedFormatError(f"{source_name} is {description}")


def validate_first_line(first_line: str, source_name: str) -> None:
    """Raise `UnsupportedFormatError` if a file's first non-empty line identifies an unsupported format."""
    for pattern, description in _FIRST_LINE_FORMATS.items():
        if re.match(pattern, first_line):
            raise UnsupportedFormatError(f"{source_name} is {description}")


def validate_log_lines(lines: Sequence[str], source_name: str) -> None:
    """Raise `UnsupportedFormatError` if a file's first `lines` are those of a log that is not a table.

    The first line must look like a log line, as the header of a table with a column of log messages does not.
    """
    sample = [line[:MAX_SEARCHED_CHARACTERS] for line in _sample_lines(lines)]
    if not any(re.search(pattern, line) for pattern in _REPEATED_LINE_FORMATS for line in sample[:1]):
        return
    for pattern, description in _REPEATED_LINE_FORMATS.items():
        if 2 * sum(1 for line in sample if re.search(pattern, line)) > len(sample):
            raise UnsupportedFormatError(f"{source_name} is {description}")


def validate_delimited_text(lines: Sequence[str], header: DelimitedHeader, source_name: str) -> None:
    """Raise `UnsupportedFormatError` unless `header`, the best candidate among a file's first `lines`, is a header."""
    first_line, sample = lines[header.line_index], _sample_lines(lines[header.line_index :])
    min_separator_count = max(len(header.names) - 1, 1)
    text_line_count = sum(
        line.count(header.separator) < min_separator_count and line.strip().count(" ") >= MIN_FREE_TEXT_SPACES
        for line in sample
    )
    if 2 * text_line_count > len(sample):
        raise UnsupportedFormatError(
            f'{source_name} is space-separated or free text, such as "{sanitise_text(first_line, 30)}"; give a table '
            "with a header and commas, tabs, ; or | between its fields"
        )
    next_line = "".join(_sample_lines(lines[header.body_index :])[:1])
    next_fields = split_fields(next_line, header.separator, lenient=True) or []
    is_data_row = any(
        _ADDRESS_OR_TIME.search(name) and _ADDRESS_OR_TIME.search(field)
        for name, field in zip(header.names, next_fields, strict=False)
    )
    if is_data_row or not header.names:
        raise UnsupportedFormatError(
            f'{source_name} has no header above "{sanitise_text(first_line, 30)}" and is not '
            "in KDD's layout of 41 to 43 columns; add a line of column names"
        )


def _sample_lines(lines: Sequence[str]) -> list[str]:
    """Return the first MAX_SAMPLE_LINES `lines` that are neither blank nor comments."""
    return list(islice((line for line in lines if line.strip() and not line.startswith("#")), MAX_SAMPLE_LINES))
