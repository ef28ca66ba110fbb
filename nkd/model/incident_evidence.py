"""`IncidentEvidence`: what training found to be enough to open an incident."""

import math
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd.model.metadata import FiniteFloat, PositiveInt

SECONDS_PER_HOUR, HOURS_PER_DAY = 3600, 24
DEFAULT_INCIDENT_TIMEOUT = 300.0  # seconds without an alarm that end an incident
SOURCE_HASH_BITS = 20  # about 4,000 IPv4 addresses share each hash

PositiveFloat: TypeAlias = Annotated[FiniteFloat, lambda value: value > 0]


class IncidentEvidence(NamedTuple):
    """An incident opens at an alarm from a host feature, at an extreme score, or at `min_alarms` in a clock hour.

    Attributes
    ----------
    min_alarms : int
    extreme_score : float
        An alarm above it is extreme, unless its main reason is one of `open_ended_columns`.
    open_ended_columns : tuple of str
        The columns in which normal traffic goes out of range.
    is_calibrated : bool
        False if the held-out traffic was too short to measure the requested rate, so that floors apply.
    held_out_hours : float
    held_out_incidents : int
        The incidents that this rule opens in the held-out normal traffic.
    source_hashes : tuple of int
        `truncate_source_hashes` of the most active training sources, whose incidents are never rolled up.
    """

    min_alarms: PositiveInt
    extreme_score: FiniteFloat
    open_ended_columns: tuple[str, ...]
    is_calibrated: bool
    held_out_hours: PositiveFloat
    held_out_incidents: int
    source_hashes: tuple[Annotated[int, lambda value: 0 <= value < 2**SOURCE_HASH_BITS], ...]

    @property
    def expected_incidents_per_day(self) -> float:
        """The false incidents a day. The count is increased by 1, as the rule was fitted to the same traffic."""
        return (self.held_out_incidents + 1) * HOURS_PER_DAY / self.held_out_hours

    def shift_threshold(self, score: float, rate_ratio: float) -> "IncidentEvidence":
        """Return the rule for scores that are lower by `score`, and for `rate_ratio` times as many false alarms."""
        return self._replace(
            min_alarms=math.ceil(self.min_alarms * max(rate_ratio, 1)),
            extreme_score=self.extreme_score - score,
        )


def truncate_source_hashes(address_hashes: Array) -> Array:
    """Return the high SOURCE_HASH_BITS of the uint64 `address_hashes`."""
    return np.asarray(address_hashes >> np.uint64(64 - SOURCE_HASH_BITS), np.int64)
