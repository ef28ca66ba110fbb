"""Detect a column whose values change with time, so that a label-free model would raise an alarm on all later rows."""

from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.table import Text

NONSTATIONARY = "most of the latest rows have new values, which would raise alarms"
EARLY_FRACTION, LATEST_FRACTION = 1 / 3, 0.1  # of the rows, in time order
MIN_LATEST_ROWS = 10
# A label-free model always raises an alarm for a number this many times its range's width beyond the range, or more.
ALARM_MARGIN = 4.5


def is_nonstationary(column: Any, time_order: Array | None) -> bool:
    """Return whether a model of the earlier rows of `column` would find most of the latest ones anomalous.

    The latest rows are compared with the earliest third, so that a value which changed once, midway, is detected too.
    With no `time_order`, the rows are taken to be in it.

    Examples
    --------
    >>> is_nonstationary(np.repeat([7.0, 8.0], 50), None), is_nonstationary(np.tile([7.0, 8.0], 50), None)
    (True, False)
    """
    values = column.codes if isinstance(column, Text) else column
    values = values if time_order is None else values[time_order]
    latest_count = max(int(LATEST_FRACTION * len(values)), MIN_LATEST_ROWS)
    early, earlier, latest = values[: int(EARLY_FRACTION * len(values))], values[:-latest_count], values[-latest_count:]
    if len(early) < MIN_LATEST_ROWS:
        return False
    if isinstance(column, Text):
        is_new = ~np.isin(latest, early)
    else:  # a counter leaves its range slowly
        is_new = _is_out_of_range(latest, early, ALARM_MARGIN) | _is_out_of_range(latest, earlier, 0.0)
    return bool(2 * np.count_nonzero(is_new) > latest_count)


def _is_out_of_range(values: Array, reference: Array, margin: float) -> Array:
    """Mark the `values` over `margin` widths beyond the range of `reference`, or missing although none of it is."""
    finite = reference[np.isfinite(reference)]
    if not finite.size:
        return np.isfinite(values)
    low, high = float(finite.min()), float(finite.max())
    is_outside = (values < low - margin * (high - low)) | (values > high + margin * (high - low))
    return np.asarray(np.where(np.isnan(values), not np.isnan(reference).any(), is_outside & np.isfinite(values)))
