"""Alarms, and the incident that accumulates them. All are plain data, and none depends on the order of the alarms."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nkd.monitoring.main_reason import MainReason
from nkd.monitoring.reasons import Reasons

MAX_COUNTED_MEMBERS = 65_536  # hosts, or ports, of one incident
IDENTIFIER_DIGITS = 20
OPEN, ENDED = "open", "ended"


class Timestamp(NamedTuple):
    """A time in epoch seconds, and its raw string in the file."""

    seconds: float
    text: str


@dataclass(slots=True)
class Alarm:
    """A row that scored above the threshold. `reasons` is filled in afterwards, only where `is_top` is set."""

    score: float
    verdict: str
    file: str
    row: int
    source: str | None
    host: str | None
    port: str | None
    main_reason: MainReason
    is_extreme: bool  # whether it opens an incident by itself
    is_new_source: bool
    timestamp: Timestamp = field(compare=False)
    is_top: bool = field(default=False, compare=False)
    reasons: Reasons = field(default=(), compare=False)


@dataclass(slots=True)
class IncidentReport:
    """A snapshot of an incident. A roll-up has `sources` instead of a `source`.

    Equality ignores the fields that depend on the interpretation of the timestamps.
    """

    number: int
    status: str
    source: str | None
    alarm_count: int
    first: str | None
    last: str | None
    host_count: int
    port_count: int
    top_alarm: Alarm
    top_host: str | None
    top_port: str | None
    main_reason: MainReason
    sources: tuple[str, ...]
    identifier: str = field(compare=False)
    first_seconds: float = field(compare=False)
    last_seconds: float = field(compare=False)


@dataclass(slots=True, eq=False)
class Incident:
    """The alarms of one source that are close in time, or a roll-up of such incidents."""

    source: str | None
    first: Timestamp
    last: Timestamp
    top_alarm: Alarm
    end_seconds: float  # the latest time at which another alarm joins it
    alarm_count: int = 0
    host_counts: dict[str, int] = field(default_factory=dict)  # alarms by destination address
    port_counts: dict[str, int] = field(default_factory=dict)
    reason_counts: dict[str, tuple[int, MainReason]] = field(default_factory=dict)  # with the most extreme, by column
    window_counts: dict[int, int] = field(default_factory=dict)  # alarms by evidence window, until `has_evidence`
    has_evidence: bool = False
    sources: set[str] | None = None  # only in a roll-up

    # The state of the reports on a stream.
    timeout: float = 0.0
    updated_at: float = 0.0  # by the log's clock
    is_deferred: bool = False  # it joins a roll-up when it ends, unless it grows too large
    number: int = 0  # assigned at the first report, as is `identifier`
    identifier: str = ""
    verdicts: tuple[str, ...] = ()
    reported_size: tuple[float, ...] = ()
    unreported_top_alarm: Alarm | None = None  # the top alarm since the last report

    @property
    def member_count(self) -> int:
        return len(self.host_counts) + len(self.port_counts)

    @property
    def size(self) -> tuple[float, ...]:
        return self.alarm_count, len(self.host_counts), len(self.port_counts), self.top_alarm.score

    def add_alarm(self, alarm: Alarm, timeout: float) -> None:
        """Count `alarm`, after which the incident stays open for at least `timeout` seconds."""
        if alarm.score > self.top_alarm.score:
            self.top_alarm, alarm.is_top = alarm, True
        self.alarm_count += 1
        self.first, self.last = min(self.first, alarm.timestamp), max(self.last, alarm.timestamp)
        self.end_seconds = max(self.end_seconds, alarm.timestamp.seconds + timeout)
        _count_member(self.host_counts, alarm.host, 1)
        _count_member(self.port_counts, alarm.port, 1)
        self._count_reason(alarm.main_reason, 1)

    def merge_incident(self, other: "Incident") -> None:
        """Add the alarms of `other`."""
        self.top_alarm = max(self.top_alarm, other.top_alarm, key=lambda alarm: alarm.score)
        self.alarm_count += other.alarm_count
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.end_seconds = max(self.end_seconds, other.end_seconds)
        for counts, other_counts in ((self.host_counts, other.host_counts), (self.port_counts, other.port_counts)):
            for member, count in other_counts.items():
                _count_member(counts, member, count)
        for count, reason in other.reason_counts.values():
            self._count_reason(reason, count)
        self.window_counts = dict(Counter(self.window_counts) + Counter(other.window_counts))
        self.has_evidence |= other.has_evidence

    def make_report(self, status: str, top_alarm: Alarm) -> IncidentReport:
        """Return a snapshot. Its main reason is the commonest one; any host feature has priority over other columns."""
        _, main_reason = max(self.reason_counts.values(), key=lambda entry: (entry[1].is_host_feature, entry))
        return IncidentReport(
            self.number,
            status,
            self.source,
            self.alarm_count,
            self.first.text or None,
            self.last.text or None,
            len(self.host_counts),
            len(self.port_counts),
            top_alarm,
            _find_commonest(self.host_counts),
            _find_commonest(self.port_counts),
            main_reason,
            tuple(sorted(self.sources or ())),
            self.identifier,
            self.first.seconds,
            self.last.seconds,
        )

    def compute_identifier(self) -> str:
        """Return a hash of the source, the first alarm's time and the log's clock at the latest alarm."""
        key = f"{min(self.sources) if self.sources else self.source} {self.first.seconds:.6f} {self.updated_at:.6f}"
        return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:IDENTIFIER_DIGITS]

    def _count_reason(self, reason: MainReason, count: int) -> None:
        previous_count, previous_reason = self.reason_counts.get(reason.column) or (0, reason)
        self.reason_counts[reason.column] = previous_count + count, max(previous_reason, reason)


def _count_member(counts: dict[str, int], member: str | None, count: int) -> None:
    if member in counts:
        counts[member] += count
    elif member is not None and len(counts) < MAX_COUNTED_MEMBERS:
        counts[member] = count


def _find_commonest(counts: Mapping[str, int]) -> str | None:
    """Return the member with the highest count; among equals the shortest string, which is the lowest port."""
    return min(counts, key=lambda member: (-counts[member], len(member), member), default=None)
