"""Reader for Suricata's eve.json, as a file or through syslog. Events other than flows are skipped."""

import re
from collections.abc import Iterator
from typing import Any

from nkd._utils.errors import InputError
from nkd.readers.batch import SURICATA_FLOW, SURICATA_NETFLOW, RawBatch, ReadOptions
from nkd.readers.json_lines import JsonLinesReader
from nkd.readers.source import TextSource
from nkd.schema import is_known_measurement

_RECORD_TYPES = {"flow": SURICATA_FLOW, "netflow": SURICATA_NETFLOW}  # by `event_type`
_EVENT_TYPE = re.compile(r'"event_type"\s*:\s*"([\w-]+)"', re.IGNORECASE)
_FLOW_EVENT = re.compile(r'"event_type"\s*:\s*"flow"')


def is_suricata_event(line: str) -> bool:
    """Return whether the JSON on `line` has an `event_type`, and an object of that name or a field of Suricata's.

    Other tools, such as pmacct, have an `event_type` too.
    """
    match = _EVENT_TYPE.search(line)
    pattern = rf'"{match[1]}"\s*:\s*\{{|"(flow_id|flow|pkt_src|pcap_cnt)"' if match else None
    return bool(pattern and re.search(pattern, line, re.IGNORECASE))


class SuricataReader(JsonLinesReader):
    """Reads `flow` events, or the one-way `netflow` events if those are requested or the file has no others.

    `tcp.*` and the ports depend on the protocol, and `app_proto` on whether detection ran.
    """

    has_optional_fields = True

    def __init__(self, text_source: TextSource, options: ReadOptions) -> None:
        super().__init__(text_source, options)
        self.other_flow_count = 0  # events of the type in _RECORD_TYPES that is not `record_type`
        if options.record_type in _RECORD_TYPES.values():
            self.record_type = options.record_type
        elif any(key.startswith("netflow") for key in self.requested_names):
            self.record_type = SURICATA_NETFLOW
        elif text_source.is_stream or any(key.startswith("flow") and key != "flowid" for key in self.requested_names):
            self.record_type = SURICATA_FLOW

    def read_batches(self) -> Iterator[RawBatch]:
        yield from super().read_batches()
        if self.other_flow_count and not self.seen_keys:
            expected, actual = ("flow", "netflow") if self.record_type == SURICATA_FLOW else ("netflow", "flow")
            raise InputError(
                f"{self.text_source.name} has Suricata's {actual} events, but the model or another file needs "
                f"{expected} events; add {expected} to the eve-log types in suricata.yaml, or train on {actual} events"
            )

    def get_skip_reason(self, record: dict[str, Any]) -> str | None:
        record_type = _RECORD_TYPES.get(str(record.get("eventtype")))
        if record_type is None:
            return "Suricata events that are not flows"
        if self.record_type is None:
            has_flow_events = record_type == SURICATA_FLOW or any(
                map(_FLOW_EVENT.search, self.text_source.reread_chunks())
            )
            self.record_type = SURICATA_FLOW if has_flow_events else SURICATA_NETFLOW
        if record_type == self.record_type:
            return None
        self.other_flow_count += 1
        return f"{record_type} events"

    def is_known_field(self, key: str) -> bool:
        return key.startswith(("tcp", "flow", "icmp", "appproto", "destport")) and is_known_measurement(key)

    def is_categorical_field(self, key: str) -> bool:
        return key.startswith("tcptcpflags")  # hexadecimal, so "16" must not be parsed as decimal


class SuricataSyslogReader(SuricataReader):
    """Reads the events in a syslog file, which may have other programs' messages too."""

    def parse_record(self, line: str, line_number: int, batch: RawBatch) -> dict[str, Any] | None:
        _, brace, message = line.partition("{")
        if '"event_type"' in message:
            return super().parse_record(brace + message, line_number, batch)
        if line:
            batch.skipped_counts["syslog lines that are not Suricata events"] += 1
        return None
