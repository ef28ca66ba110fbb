"""Group runs by the two modes of the false-alarm rate on KDDTest+."""

from collections.abc import Mapping, Sequence
from typing import Any

MODE_BOUNDARY = 5.0  # percent; the midpoint of the modes, which are near 3% and 7%


def split_by_mode(runs: Sequence[Mapping[str, Any]]) -> dict[str, list[Mapping[str, Any]]]:
    """Return the `runs` whose false-alarm rate is below MODE_BOUNDARY and the remaining ones, by mode name."""
    return {
        "low": [run for run in runs if run["false_alarm_rate"] < MODE_BOUNDARY],
        "high": [run for run in runs if run["false_alarm_rate"] >= MODE_BOUNDARY],
    }
