"""Roll up the small incidents of unknown sources, such as the Internet's background scanning, into one per hour."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nkd.model.incident_evidence import SECONDS_PER_HOUR
from nkd.monitoring.incident import Incident

MAX_SEPARATE_INCIDENTS = 20  # small incidents of unknown sources in a clock hour that are not rolled up
MAX_SMALL_ALARM_COUNT = 20
MAX_LISTED_SOURCES = 10_000  # a roll-up with this many ends, and another begins
MAX_BUFFERED_HOURS = 1000  # of a file; past this, the hour that was first buffered is reported early


def can_roll_up(incident: Incident) -> bool:
    """Return whether `incident` is small, and has a source that training did not have."""
    return incident.alarm_count <= MAX_SMALL_ALARM_COUNT and incident.top_alarm.is_new_source


@dataclass
class RollUpBuffer:
    """The ended incidents that `can_roll_up`, by clock hour."""

    incidents_by_hour: dict[int, list[Incident]] = field(default_factory=dict)  # separate incidents, or one roll-up
    opening_hour: int = 0  # on a stream, the current hour and how many such incidents opened in it
    opened_count: int = 0

    def count_opening(self, clock: float) -> bool:
        """Count an incident that `can_roll_up` and opens at `clock`, and return whether that hour has too many."""
        hour = int(clock // SECONDS_PER_HOUR)
        self.opening_hour, self.opened_count = hour, 1 + (self.opened_count if hour == self.opening_hour else 0)
        return self.opened_count > MAX_SEPARATE_INCIDENTS

    def add_incident(self, incident: Incident, seconds: float) -> list[Incident]:
        """Buffer an ended `incident` under the hour of `seconds`. Remove and return what exceeds the size limits."""
        hour = int(seconds // SECONDS_PER_HOUR)
        incidents = self.incidents_by_hour.setdefault(hour, [])
        incidents.append(incident)
        first = incidents[0]
        if first.sources is None and (incident.is_deferred or len(incidents) > MAX_SEPARATE_INCIDENTS):
            first.source, first.sources = None, {str(first.source)}
        if first.sources is not None:
            for other in incidents[1:]:
                first.merge_incident(other)
                first.sources.add(str(other.source))
            del incidents[1:]
            if len(first.sources) >= MAX_LISTED_SOURCES:
                return self.incidents_by_hour.pop(hour)
        if len(self.incidents_by_hour) > MAX_BUFFERED_HOURS:
            return self.incidents_by_hour.pop(next(iter(self.incidents_by_hour)))
        return []

    def get_incidents(self, seconds: float) -> list[Incident]:
        """Return the buffered incidents of the hour of `seconds`."""
        return self.incidents_by_hour.get(int(seconds // SECONDS_PER_HOUR), [])

    def pop_incidents(self, clock: float | None = None, timeout: float = 0.0) -> Iterator[Incident]:
        """Remove and yield the incidents of every hour, or of those outside the `timeout` seconds up to `clock`."""
        for hour in list(self.incidents_by_hour):
            if clock is None or not (clock - timeout) // SECONDS_PER_HOUR <= hour <= clock // SECONDS_PER_HOUR:
                yield from self.incidents_by_hour.pop(hour)
