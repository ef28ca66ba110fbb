"""The definition of a flow in a packet capture: its timeouts, and the columns that the exported tracker computes."""

import numpy as np

from nkd.model import Timeouts
from nkd.schema.nfstream import TIMEOUT_COLUMNS
from nkd.table import Columns

DEFAULT_TIMEOUTS = Timeouts(idle=15, active=60)

# A timestamp up to this far behind belongs to a reordered packet. It exceeds tcpdump's buffer timeout of one second.
REORDER_TOLERANCE_MS = 1500
STEP_TIMEOUT_MS = 15_000  # a backward step can be undone for this long
MAX_GAP_MS = 365 * 86_400_000  # a timestamp further ahead is a forward step; a shorter gap is an idle network
CLOCK_STEPS_KEY = "clock steps"  # the key of their count in `Batch.skipped`

DIRECTIONS = ("bidirectional", "src2dst", "dst2src")
SIZE_STATISTICS = ("packets", "bytes", "min_ps", "mean_ps", "max_ps")
_TIME_STATISTICS = ("duration_ms", "min_piat_ms", "mean_piat_ms", "max_piat_ms")
_FLAG_COUNTS = ("fin_packets", "syn_packets", "rst_packets", "psh_packets", "ack_packets", "urg_packets")
# These need 112 bytes a flow. Standard deviations, and times and flags by direction, would double that.
TRACKED_COLUMNS = (
    *("src_port", "dst_port", "protocol", "ip_version"),
    *(f"{direction}_{statistic}" for direction in DIRECTIONS for statistic in SIZE_STATISTICS),
    *(f"bidirectional_{statistic}" for statistic in (*_TIME_STATISTICS, *_FLAG_COUNTS)),
)
# Exclusion reasons. Model files store them, and reports compare NOT_TRACKED with the stored text.
TIMEOUT_SETTING, NOT_TRACKED = "flow timeout setting", "not computed by the exported flow tracker"


def find_tracker_exclusions(table: Columns) -> dict[str, str]:
    """Return an exclusion reason for each column of a capture's flows that the exported tracker does not compute.

    The result is empty if `table` does not come from a capture.
    """
    if find_timeouts(table) is None:
        return {}
    return {
        name: TIMEOUT_SETTING if name in TIMEOUT_COLUMNS else NOT_TRACKED
        for name in table
        if name not in TRACKED_COLUMNS
    }


def find_timeouts(table: Columns) -> Timeouts | None:
    """Return the timeouts of `table` if it holds flows from captures that all used the same ones, or else None."""
    if not any(name in table for name in TRACKED_COLUMNS):
        return None
    seconds = []
    for name in TIMEOUT_COLUMNS:
        column = table.get(name)
        if not isinstance(column, np.ndarray) or not len(column) or (column != column[0]).any():
            return None
        seconds.append(float(column[0]))
    is_valid = all(timeout.is_integer() and timeout > 0 for timeout in seconds)
    return Timeouts(*map(int, seconds)) if is_valid else None
