"""Sessionise alarms by source address and idle timeout in bounded memory, and report the sessions with evidence."""

import math
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nkd.model.incident_evidence import SECONDS_PER_HOUR
from nkd.monitoring.incident import ENDED, OPEN, Alarm, Incident, IncidentReport
from nkd.monitoring.roll_up import RollUpBuffer, can_roll_up

MAX_OPEN_INCIDENTS = 10_000  # of 2 kB each; past either limit, the least recently updated incident ends early
MAX_TOTAL_MEMBERS = 500_000  # hosts and ports in all open incidents
ROUNDING_MARGIN = 1e-3  # seconds
GROWTH_FACTOR = 2  # an open incident is reported again when it has grown by this factor


class IncidentRule(NamedTuple):
    """When alarms that are not extreme open an incident, and when an incident ends."""

    timeout: float  # seconds without an alarm that end an incident
    slow_timeout: float  # the same, after an alarm from a host feature that spans more than a minute
    min_alarms: int = 1
    window_seconds: float = math.inf  # `min_alarms` must lie within one multiple of this and the next


class TrackerState(NamedTuple):
    """The state of an `IncidentTracker`. Each open incident has its index among those of its source."""

    last_number: int
    open_incidents: list[tuple[int, Incident]]  # the least recently updated first, for each timeout
    roll_ups: RollUpBuffer


class IncidentTracker:
    """The open incidents. One is reported only once it has the evidence that `rule` requires.

    Parameters
    ----------
    rule : IncidentRule
    is_stream : bool
        Also report an incident when it opens, grows by GROWTH_FACTOR or gets a new verdict.
    last_number : int
        The incident number after which numbering continues.

    Attributes
    ----------
    isolated_count : int
        The alarms of the ended incidents that lacked evidence.
    """

    def __init__(self, rule: IncidentRule, is_stream: bool = False, last_number: int = 0) -> None:
        self.rule, self.is_stream, self.last_number = rule, is_stream, last_number
        self.isolated_count = 0
        # A queue for each timeout, with the least recently updated incident first.
        self._queues: dict[float, OrderedDict[Incident, None]] = {
            timeout: OrderedDict() for timeout in (rule.timeout, rule.slow_timeout)
        }
        self._by_source: dict[str | None, list[Incident]] = {}  # each sorted by time
        self._member_count = 0
        self._roll_ups = RollUpBuffer()

    @property
    def open_count(self) -> int:
        return sum(map(len, self._queues.values()))

    def get_state(self) -> TrackerState:
        """Return the state, which shares its incidents with this tracker."""
        indices = {incident: index for group in self._by_source.values() for index, incident in enumerate(group)}
        incidents = [(indices[incident], incident) for queue in self._queues.values() for incident in queue]
        return TrackerState(self.last_number, incidents, self._roll_ups)

    def restore_state(self, state: TrackerState) -> None:
        """Continue from `state`, which may be of another rule. This tracker must be empty."""
        self.last_number, self._roll_ups = state.last_number, state.roll_ups
        for _, incident in state.open_incidents:
            incident.timeout = incident.timeout if incident.timeout in self._queues else self.rule.timeout
            self._queues[incident.timeout][incident] = None
            self._member_count += incident.member_count
        for _, incident in sorted(state.open_incidents, key=lambda entry: entry[0]):
            self._by_source.setdefault(incident.source, []).append(incident)

    def add_alarm(self, alarm: Alarm, clock: float) -> Iterator[IncidentReport]:
        """Add an alarm that arrived when the log's clock was at `clock` seconds, and yield the resulting reports."""
        yield from self.expire_incidents(clock)
        timeout = self.rule.slow_timeout if alarm.main_reason.is_slow else self.rule.timeout
        incident = self._find_incident(alarm, alarm.timestamp.seconds, alarm.timestamp.seconds + timeout)
        self._member_count -= incident.member_count
        incident.add_alarm(alarm, timeout)
        self._member_count += incident.member_count
        self._mark_updated(incident, timeout, clock)
        if not incident.has_evidence:
            self._count_evidence(incident, alarm)
            if self.is_stream and incident.has_evidence and can_roll_up(incident):
                incident.is_deferred = self._roll_ups.count_opening(clock)
        if self.is_stream and incident.has_evidence:
            incident.is_deferred = incident.is_deferred and can_roll_up(incident)
            if not incident.is_deferred:
                yield from self._report_growth(incident, alarm if incident.number else incident.top_alarm)

    def add_run(self, summary: Incident) -> Iterator[IncidentReport]:
        """Add the `summary` of a run of a file's alarms, with the same result as adding each of them."""
        yield from self.expire_incidents(0.0)
        incident = self._find_incident(summary.top_alarm, summary.first.seconds, summary.end_seconds)
        self._merge_incident(incident, summary)
        self._mark_updated(incident, self.rule.timeout, 0.0)

    def advance_clock(self, clocks: Iterable[float]) -> Iterator[IncidentReport]:
        """Do `expire_incidents` at each of `clocks`, so that the result does not depend on where a batch ends."""
        low, high = self._find_stable_range()
        for clock in clocks:
            if not low < clock < high:
                yield from self.expire_incidents(clock)
                low, high = self._find_stable_range()

    def expire_incidents(self, clock: float) -> Iterator[IncidentReport]:
        """End the incidents last updated over their timeout from `clock`, in either direction, or beyond the limits."""
        for timeout, queue in self._queues.items():
            while queue and abs(clock - next(iter(queue)).updated_at) > timeout:
                yield from self._end_oldest(queue)
        while self._is_full():  # from the longer queue, or else a full one would leave the other no capacity
            yield from self._end_oldest(max(self._queues.values(), key=len))
        if self.is_stream and self._roll_ups.incidents_by_hour:
            yield from self._report_ended(self._roll_ups.pop_incidents(clock, self.rule.slow_timeout))

    def end_all_incidents(self) -> Iterator[IncidentReport]:
        """End every open incident, the earliest first."""
        incidents = [incident for queue in self._queues.values() for incident in queue]
        ended = [ended for incident in sorted(incidents, key=_get_sort_key) for ended in self._end_incident(incident)]
        return self._report_ended(sorted([*ended, *self._roll_ups.pop_incidents()], key=_get_sort_key))

    def _end_oldest(self, queue: OrderedDict[Incident, None]) -> Iterator[IncidentReport]:
        oldest = next(iter(queue))
        yield from self._report_ended(self._end_incident(oldest))
        if oldest.is_deferred:
            yield from self._report_roll_up(oldest.updated_at)

    def _is_full(self) -> bool:
        return self.open_count > MAX_OPEN_INCIDENTS or self._member_count > MAX_TOTAL_MEMBERS

    def _find_stable_range(self) -> tuple[float, float]:
        """Return an open interval of clocks at which `expire_incidents` does nothing, less a margin for rounding."""
        low, high = math.inf if self._is_full() else -math.inf, math.inf
        for timeout, queue in self._queues.items():
            if queue:
                updated_at = next(iter(queue)).updated_at
                low, high = max(low, updated_at - timeout), min(high, updated_at + timeout)
        for hour in self._roll_ups.incidents_by_hour:
            start = hour * SECONDS_PER_HOUR
            low, high = max(low, start), min(high, start + SECONDS_PER_HOUR + self.rule.slow_timeout)
        return low + ROUNDING_MARGIN, high - ROUNDING_MARGIN

    def _find_incident(self, alarm: Alarm, first_seconds: float, end_seconds: float) -> Incident:
        """Return the incident of the source of `alarm` that overlaps the time range, or an empty one at its time.

        In a file, all incidents that overlap the range are merged.
        """
        incidents = self._by_source.setdefault(alarm.source, [])
        index = bisect_right(incidents, end_seconds, key=lambda incident: incident.first.seconds) - 1
        if index < 0 or incidents[index].end_seconds < first_seconds:
            alarm.is_top = True
            incident = Incident(alarm.source, alarm.timestamp, alarm.timestamp, alarm, first_seconds)
            incident.timeout = self.rule.timeout
            incidents.insert(index + 1, incident)
            return incident
        while index > 0 and not self.is_stream and incidents[index - 1].end_seconds >= first_seconds:
            later = incidents[index]
            self._remove_incident(later)
            index -= 1
            self._merge_incident(incidents[index], later)
        return incidents[index]

    def _merge_incident(self, incident: Incident, other: Incident) -> None:
        self._member_count -= incident.member_count
        incident.merge_incident(other)
        self._member_count += incident.member_count
        if incident.has_evidence or max(incident.window_counts.values(), default=0) >= self.rule.min_alarms:
            incident.has_evidence, incident.window_counts = True, {}

    def _mark_updated(self, incident: Incident, timeout: float, clock: float) -> None:
        self._queues[incident.timeout].pop(incident, None)
        incident.timeout, incident.updated_at = max(incident.timeout, timeout), clock
        self._queues[incident.timeout][incident] = None

    def _count_evidence(self, incident: Incident, alarm: Alarm) -> None:
        window = int(alarm.timestamp.seconds / self.rule.window_seconds)
        incident.window_counts[window] = count = incident.window_counts.get(window, 0) + 1
        if alarm.is_extreme or count >= self.rule.min_alarms:
            incident.has_evidence, incident.window_counts = True, {}

    def _end_incident(self, incident: Incident) -> list[Incident]:
        """Remove `incident`, and return the incidents that can now be reported as ended."""
        self._remove_incident(incident)
        if not incident.has_evidence:
            self.isolated_count += incident.alarm_count
            return []
        if not (incident.is_deferred if self.is_stream else can_roll_up(incident)):
            return [incident]
        return self._roll_ups.add_incident(incident, incident.updated_at if self.is_stream else incident.first.seconds)

    def _remove_incident(self, incident: Incident) -> None:
        del self._queues[incident.timeout][incident]
        self._member_count -= incident.member_count
        self._by_source[incident.source].remove(incident)
        if not self._by_source[incident.source]:
            del self._by_source[incident.source]

    def _report_roll_up(self, seconds: float) -> Iterator[IncidentReport]:
        """Report the roll-up of the hour of `seconds` if it is new or has grown."""
        for roll_up in self._roll_ups.get_incidents(seconds):
            yield from self._report_growth(roll_up, roll_up.top_alarm)

    def _report_growth(self, incident: Incident, alarm: Alarm) -> Iterator[IncidentReport]:
        """Report `incident` if the verdict of `alarm` is new, or a component of its size has grown by GROWTH_FACTOR."""
        is_new_verdict = alarm.verdict not in incident.verdicts
        if is_new_verdict:
            incident.verdicts += (alarm.verdict,)
        if is_new_verdict or incident.unreported_top_alarm is None or alarm.score > incident.unreported_top_alarm.score:
            incident.unreported_top_alarm, alarm.is_top = alarm, True
        if is_new_verdict or any(
            current >= GROWTH_FACTOR * max(reported, 1)
            for current, reported in zip(incident.size, incident.reported_size, strict=True)
        ):
            yield self._make_report(incident, OPEN, incident.unreported_top_alarm)
            incident.reported_size, incident.unreported_top_alarm = incident.size, None

    def _report_ended(self, incidents: Iterable[Incident]) -> Iterator[IncidentReport]:
        return (self._make_report(incident, ENDED, incident.top_alarm) for incident in incidents)

    def _make_report(self, incident: Incident, status: str, top_alarm: Alarm) -> IncidentReport:
        if not incident.number:
            self.last_number += 1
            incident.number, incident.identifier = self.last_number, incident.compute_identifier()
        return incident.make_report(status, top_alarm)


def _get_sort_key(incident: Incident) -> tuple[float, str]:
    return incident.first.seconds, incident.source or ""
