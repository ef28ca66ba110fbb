"""Find the slowest simulated episode of each kind that opens an incident.

An episode consists of the network's own held-out flows that raise no alarm, with new times and endpoints and a source
of their own. So only its host features can reveal it, which is the hardest case.
"""

from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd.features import IncidentKind, compute_log_features
from nkd.model import Student
from nkd.model.incident_evidence import SECONDS_PER_HOUR
from nkd.preprocessing import Dataset
from nkd.schema.field_numbers import TCP
from nkd.schema.flows import MAX_UINT32, Flows, concatenate_flows
from nkd.table import take_rows

MAX_SAMPLED_ROWS = 1000  # held-out rows, which an episode repeats
MAX_EPISODE_FLOWS = 20_000
JITTER = 0.25  # of a beacon's interval, in either direction
START_US = 10**15


class EpisodeSpec(NamedTuple):
    """A family of episodes that differ in their rate."""

    kind: IncidentKind
    unit: str  # what the rate counts
    hourly_rates: tuple[int, ...]  # ascending
    hours: float = 2.0
    jitter: float | None = None  # of the intervals; None for a Poisson process


_SCAN_RATES = (30, 60, 120, 300, 600, 1800, 7200)
_BEACON_RATES = (1, 2, 4, 12, 30, 60, 120, 360, 720)
EPISODE_SPECS = (
    EpisodeSpec(IncidentKind.PORT_SCAN, "ports", _SCAN_RATES),
    EpisodeSpec(IncidentKind.HOST_SCAN, "answering hosts", _SCAN_RATES),
    EpisodeSpec(IncidentKind.REPEATED_ATTEMPTS, "connections", (120, 300, 600, 1800, 3600, 18_000)),
    EpisodeSpec(IncidentKind.FLOOD, "flows", (3600, 18_000, 72_000, 360_000, 1_800_000), hours=1 / 60),
    EpisodeSpec(IncidentKind.BEACON, "exact intervals", _BEACON_RATES, jitter=0.0),
    EpisodeSpec(IncidentKind.BEACON, f"intervals with {JITTER:.0%} jitter", _BEACON_RATES[:6], hours=24, jitter=JITTER),
    EpisodeSpec(IncidentKind.UPLOAD, "MB", (60, 120, 300, 600, 1200, 3000)),
)
UPLOAD_FLOWS_PER_HOUR = 12


class SlowestEpisode(NamedTuple):
    """The lowest of `spec.hourly_rates` that raises an alarm, and the time until it does; None if no rate does."""

    spec: EpisodeSpec
    hourly_rate: int | None
    seconds: float | None


def find_slowest_episodes(dataset: Dataset, student: Student, rng: np.random.Generator) -> list[SlowestEpisode]:
    """Return the result for each of EPISODE_SPECS, or nothing without host features or quiet held-out rows."""
    if not student.encoder.host_columns:
        return []
    held_out = rng.permutation(np.append(dataset.split.validation, dataset.split.test))
    held_out = held_out[dataset.labels[held_out] == 0][:MAX_SAMPLED_ROWS]
    quiet_indices = held_out[student.score_rows(take_rows(dataset.columns, held_out)) <= 0]
    if not quiet_indices.size:
        return []
    columns = {name: dataset.columns[name] for name in student.encoder.flow_columns}
    results = {spec: SlowestEpisode(spec, None, None) for spec in EPISODE_SPECS}
    for step in range(max(len(spec.hourly_rates) for spec in EPISODE_SPECS)):
        specs = [spec for spec in results if results[spec].hourly_rate is None and step < len(spec.hourly_rates)]
        if not specs:
            break
        episodes = [simulate_episode(spec, spec.hourly_rates[step], index + 1, rng) for index, spec in enumerate(specs)]
        flows = concatenate_flows(episodes)
        rows = take_rows(columns, np.resize(quiet_indices, len(flows.source)))
        is_alarm = student.score_rows({**rows, **compute_log_features(flows)}) > 0
        for index, spec in enumerate(specs):
            if (alarm_times := flows.time_us[is_alarm & (flows.source == index + 1)]).size:
                results[spec] = SlowestEpisode(spec, spec.hourly_rates[step], (alarm_times.min() - START_US) / 1e6)
    return list(results.values())


def simulate_episode(spec: EpisodeSpec, hourly_rate: int, source: int, rng: np.random.Generator) -> Flows:
    """Return the flows of one episode from `source`, which starts at START_US."""
    is_upload = spec.kind is IncidentKind.UPLOAD
    flow_rate = UPLOAD_FLOWS_PER_HOUR if is_upload else hourly_rate
    count = min(round(flow_rate * spec.hours), MAX_EPISODE_FLOWS)
    if spec.jitter is None:
        intervals = rng.exponential(size=count)
        intervals /= intervals.mean()
    else:
        intervals = 1 + rng.uniform(-spec.jitter, spec.jitter, count)
    seconds = (intervals.cumsum() - intervals[0]) * SECONDS_PER_HOUR / flow_rate
    indices = np.arange(count)

    def fill_column(value: float) -> Array:
        return np.full(count, value, np.int64)

    return Flows(
        time_us=START_US + np.rint(1e6 * seconds).astype(np.int64),
        duration_ms=fill_column(0),
        source=fill_column(source).astype(np.uint64),
        destination=(1 + indices * (spec.kind is IncidentKind.HOST_SCAN)).astype(np.uint64),
        src_port=32_768 + indices,
        service=TCP << 16 | (1 + indices if spec.kind is IncidentKind.PORT_SCAN else fill_column(443)),
        src_bytes=fill_column(min(1e6 * hourly_rate / flow_rate, MAX_UINT32) if is_upload else 0),
        is_unanswered=np.zeros(count, bool),
        is_reply=np.zeros(count, bool),
        is_valid=np.ones(count, bool),
    )
