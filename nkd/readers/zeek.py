"""Readers for Zeek's tab-separated and JSON logs."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from nkd._utils.errors import InputError, sanitise_text
from nkd.readers.batch import ZEEK_CONN, ReadOptions, make_no_flows_error
from nkd.readers.header import clean_header_names
from nkd.readers.json_lines import EMPTY_MARKER, JsonLinesReader
from nkd.readers.line_reader import BLANK_CHARACTERS, LineReader
from nkd.readers.source import TextSource
from nkd.schema import normalise_name
from nkd.table.values import UNSET_MARKER

_CONN_ONLY_FIELDS = "conn_state history orig_bytes resp_bytes orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes".split()
_DEFAULT_FIELDS = "service duration local_orig local_resp missed_bytes tunnel_parents".split()
_SHARED_FIELDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto ip_proto vlan inner_vlan community_id".split()
_CONN_ONLY_KEYS = {normalise_name(name) for name in _CONN_ONLY_FIELDS}
_CONN_KEYS = {normalise_name(name) for name in (*_CONN_ONLY_FIELDS, *_DEFAULT_FIELDS, *_SHARED_FIELDS)}
_NUMERIC_TYPES = ("count", "int", "double", "interval", "time", "port")
_LABEL_SEPARATOR = "   "  # IoT-23 separates its label columns with three spaces
OPEN_CONNECTION_LOGS = ("conn_long", "open_conn")  # snapshots of connections that conn.log has again when they end
ZEEK_RECORD_TYPE_PREFIX = ZEEK_CONN.removesuffix("conn")
_SKIPPED_RECORDS = re.compile(r"records of (Zeek's .* log|other Zeek logs)")


def validate_not_only_other_logs(skipped_counts: Mapping[str, int], source_name: str) -> None:
    """Raise `InputError` if input that gave no flows had records of other Zeek logs, as in `skipped_counts`."""
    if any(map(_SKIPPED_RECORDS.fullmatch, skipped_counts)):
        raise make_no_flows_error(source_name, skipped_counts)


def _normalise_log_name(path: str) -> str:
    """Return "conn" for any `path` of finished connections, such as conn_eth0, and otherwise `path`."""
    return "conn" if path.startswith("conn") and path not in OPEN_CONNECTION_LOGS else path


def _select_log(text_source: TextSource, options: ReadOptions) -> str | None:
    """Return "conn" to read only that log from a mixed file, or None to read whichever log comes first."""
    if options.record_type == ZEEK_CONN:
        return "conn"
    if options.allow_missing_columns or (options.read_all_columns and not options.numeric_columns):
        # Training accepts any log, but prefers conn.
        return "conn" if any("conn_state" in line.lower() for line in text_source.head) else None
    keys = {normalise_name(name) for name in options.column_names}
    return "conn" if keys & _CONN_ONLY_KEYS or keys <= _CONN_KEYS else None


class ZeekReader(LineReader):
    """Reads the tab-separated format, which has no quoting and a new `#fields` line after each log rotation."""

    separator = "\t"

    def __init__(self, text_source: TextSource, options: ReadOptions) -> None:
        super().__init__(text_source, options)
        self.selected_log = _select_log(text_source, options)
        # If the file has no conn log, another log with its columns is read in its place.
        self.has_conn_log = options.record_type == ZEEK_CONN or any(
            line.startswith("#path") and _normalise_log_name(line[6:].strip()) == "conn" for line in text_source.head
        )
        self.log_name: str | None = None  # from the current `#path` line
        self.skipped_log: str | None = None  # the current log's name, if it is not `selected_log`
        self.trailing_column_count = 0  # columns after a _LABEL_SEPARATOR
        self.marker_replacements: dict[str, str] = {}  # maps custom unset and empty markers to the defaults

    def has_only_data_rows(self, text: str) -> bool:
        return not (self.marker_replacements or self.skipped_log)

    def normalise_separators(self, text: str) -> str:
        return text.replace(_LABEL_SEPARATOR, self.separator) if self.trailing_column_count else text

    def parse_line(self, line: str) -> list[str] | None:
        if line.startswith("#"):
            self._parse_directive(line)
        if line.startswith("#") or not line.strip(BLANK_CHARACTERS):
            return None
        if self.skipped_log:
            self.batch.skipped_counts[f"records of Zeek's {sanitise_text(self.skipped_log)} log"] += 1
            return None
        if not self.names:
            message = "data before any #fields line; give the whole log"
            raise InputError(self.batch.format_error(self.line_number, message))
        fields = line.split(self.separator)
        if self.trailing_column_count and len(fields) < len(self.names):
            fields[-1:] = fields[-1].rsplit(_LABEL_SEPARATOR, self.trailing_column_count)
        return [self.marker_replacements.get(field, field) for field in fields] if self.marker_replacements else fields

    def _parse_directive(self, line: str) -> None:
        """Apply a header `line` such as `#separator`, `#path`, `#fields` or `#types`."""
        if line.startswith("#separator "):
            escaped = line.removeprefix("#separator ").strip(" ")
            self.separator = re.sub(r"\\x([0-9a-fA-F]{2})", lambda match: chr(int(match[1], 16)), escaped) or "\t"
            self.log_name = self.skipped_log = None
            return
        directive, *values = line.rstrip(" ").split(self.separator)
        if not values:
            return
        if directive == "#path":
            self.log_name = _normalise_log_name(values[0])
        elif directive == "#fields":
            self._start_log(values)
        elif directive == "#types" and not self.skipped_log:
            categorical_indices = [index for index, type_name in enumerate(values) if type_name not in _NUMERIC_TYPES]
            self.set_header(self.names, categorical_indices)
        elif directive == "#unset_field" and values[0] != UNSET_MARKER:
            self.marker_replacements[values[0]] = UNSET_MARKER
        elif directive == "#empty_field" and values[0] != EMPTY_MARKER:
            self.marker_replacements[values[0]] = EMPTY_MARKER

    def _start_log(self, fields: list[str]) -> None:
        """Set the header from the values of a `#fields` line, or skip its log if that is not `selected_log`."""
        has_conn_fields = not _CONN_ONLY_KEYS.isdisjoint(map(normalise_name, fields))
        if self.log_name:
            replaces_conn_log = self.selected_log == "conn" and has_conn_fields and not self.has_conn_log
            if self.selected_log is None or replaces_conn_log:
                self.selected_log = self.log_name
            self.has_conn_log = self.has_conn_log or self.log_name == "conn"
        self.skipped_log = None if self.log_name == self.selected_log else self.log_name
        if self.skipped_log:
            self.has_skipped_header = True
            return
        self.record_type = ZEEK_RECORD_TYPE_PREFIX + (self.log_name or ("conn" if has_conn_fields else "other"))
        self.trailing_column_count = fields[-1].count(_LABEL_SEPARATOR)
        self.set_header(clean_header_names(fields[:-1] + fields[-1].split(_LABEL_SEPARATOR)))


class ZeekJsonReader(JsonLinesReader):
    """Reads the format that Zeek writes with `use_json`, which omits unset fields."""

    has_optional_fields = True

    def __init__(self, text_source: TextSource, options: ReadOptions) -> None:
        super().__init__(text_source, options)
        self.selected_log = _select_log(text_source, options)

    def get_skip_reason(self, record: dict[str, Any]) -> str | None:
        has_conn_fields = not _CONN_ONLY_KEYS.isdisjoint(record) or record.keys() <= _CONN_KEYS
        log_name = str(record.get("path", "conn" if has_conn_fields else "other"))  # some writers add `_path`
        log_name = "conn" if log_name.startswith("conn") or "connstate" in record else "other"
        if self.record_type is None:
            self.selected_log = self.selected_log or log_name
            self.record_type = ZEEK_RECORD_TYPE_PREFIX + self.selected_log
        return None if log_name == self.selected_log else "records of other Zeek logs"

    def is_known_field(self, key: str) -> bool:
        return key in _CONN_KEYS

    def get_default_columns(self) -> Collection[str]:
        return [*_DEFAULT_FIELDS, *_CONN_ONLY_FIELDS] if self.selected_log == "conn" else []
