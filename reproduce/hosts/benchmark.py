"""The benchmark's protocol: split a network, merge episodes into its later part, and score a list of incidents."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import nkd
from nkd._utils.errors import InputError
from nkd.model.incident_evidence import HOURS_PER_DAY, SECONDS_PER_HOUR

MAX_TRAINING_SECONDS = 2 * HOURS_PER_DAY * SECONDS_PER_HOUR
EPISODE_DELAY_SECONDS = 600  # after the start of the test traffic
MIN_TEST_HOURS = 6


class IncidentSpan(NamedTuple):
    """An incident's source, the times of its first and last alarm, and the time at which it opened."""

    source: str
    first: float
    last: float
    opened: float = np.nan


class Scenario(NamedTuple):
    """A network's training flows, and its later flows with new source addresses and with the episodes merged in."""

    training: pd.DataFrame
    test: pd.DataFrame
    test_days: float
    episode_sources: dict[str, str]  # by episode name
    episode_start: float

    @classmethod
    def from_network(cls, network: pd.DataFrame, episodes: Mapping[str, pd.DataFrame]) -> "Scenario":
        training, later = split_network(network)
        host_indices = later["src_ip"].factorize()[0]
        later = later.assign(src_ip=[f"100.64.{index // 256}.{index % 256}" for index in host_indices])
        start = later["timestamp"].min() + EPISODE_DELAY_SECONDS
        sources = {name: f"100.127.0.{index}" for index, name in enumerate(episodes, 1)}
        moved = [
            flows.assign(src_ip=sources[name], timestamp=flows["timestamp"] - flows["timestamp"].min() + start)
            for name, flows in episodes.items()
        ]
        test = pd.concat([later, *moved]).sort_values("timestamp", kind="stable", ignore_index=True)
        hours = max(np.ptp(later["timestamp"]) / SECONDS_PER_HOUR, MIN_TEST_HOURS)
        return cls(training, test, hours / HOURS_PER_DAY, sources, start)

    def score_incidents(self, incidents: Iterable[IncidentSpan]) -> dict[str, Any]:
        """Return the episodes that `incidents` name, and the rate of the other incidents and of their host-hours."""
        incidents, episode_sources = list(incidents), set(self.episode_sources.values())
        false_incidents = [incident for incident in incidents if incident.source not in episode_sources]
        host_hours = {
            (source, hour)
            for source, first, last, _ in false_incidents
            for hour in range(int(first // SECONDS_PER_HOUR), int(last // SECONDS_PER_HOUR) + 1)
        }
        named_sources = {incident.source for incident in incidents}
        return {
            "found": [name for name, source in self.episode_sources.items() if source in named_sources],
            "false_host_hours": len(host_hours) / self.test_days,
            "false_incidents": len(false_incidents) / self.test_days,
        }

    def measure_delays(self, incidents: Iterable[IncidentSpan]) -> dict[str, float]:
        """Return the seconds from the start of each episode that `incidents` name to the opening of the first."""
        opening_times = pd.DataFrame(incidents, columns=IncidentSpan._fields).groupby("source")["opened"].min()
        return {
            name: float(opening_times[source] - self.episode_start)
            for name, source in self.episode_sources.items()
            if source in opening_times
        }


def split_network(network: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first half of the flows by time, at most MAX_TRAINING_SECONDS long, and the rest."""
    network = network.sort_values("timestamp", kind="stable", ignore_index=True)
    count = min(len(network) // 2, (network["timestamp"] < network["timestamp"][0] + MAX_TRAINING_SECONDS).sum())
    return network[:count], network[count:]


def read_benchmark(directory: Path) -> tuple[dict[str, pd.DataFrame], dict[str, pd.DataFrame]]:
    """Return the flows of each file in the subdirectories `networks` and `attacks`, by name."""
    networks, attacks = (
        {path.name.split(".")[0]: nkd.read(path) for path in sorted((directory / name).glob("*"))}
        for name in ("networks", "attacks")
    )
    if not (networks and attacks):
        raise InputError(f"{directory} needs flow files in the subdirectories networks/ and attacks/")
    return networks, attacks
