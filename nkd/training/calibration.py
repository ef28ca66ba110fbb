"""Tune a model's threshold on new normal traffic, within limits on the loss of recall."""

from bisect import bisect_left
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError
from nkd.model import Model, Threshold
from nkd.model.metadata import CALIBRATED
from nkd.preprocessing import EncodedLabels
from nkd.table import take_rows
from nkd.training.host_limits import raise_host_limits
from nkd.training.host_units import detach_host_limits, read_host_limits, replace_host_limits
from nkd.training.threshold import compute_min_normal_rows, find_threshold
from nkd.training.threshold_limits import ThresholdLimits

# Every rate with two significant digits, ascending.
CANDIDATE_RATES = [float(f"{digits}e{exponent}") for exponent in range(-10, -1) for digits in range(10, 100)]


class Calibration(NamedTuple):
    """The result of `calibrate`.

    Attributes
    ----------
    model, previous_model : Model
        The model with the new threshold, and with the old one.
    is_normal : bool array of shape (row_count,)
        The rows that set the threshold: those labelled as normal, and the unlabelled ones.
    label_column : str or None
    unlabelled_count : int
    previous_false_alarm_percent, false_alarm_percent : float
        Percentage of the `is_normal` rows above the old threshold, and above the new one.
    """

    model: Model
    previous_model: Model
    is_normal: Array
    label_column: str | None
    unlabelled_count: int
    previous_false_alarm_percent: float
    false_alarm_percent: float


def calibrate(
    model: Model, table: Any, false_alarm_rate: float, encoded_labels: EncodedLabels | None = None
) -> Calibration:
    """Set the threshold so that at most `false_alarm_rate` of the normal rows of `table` raise an alarm.

    Alarms from host features are in addition. Rows that are labelled normal raise those features' limits.

    Parameters
    ----------
    model : Model
        It is not modified.
    table : table-like
    false_alarm_rate : float
        A fraction in (0, 1).
    encoded_labels : EncodedLabels, optional
        One label per row. Unlabelled rows are treated as normal.

    Returns
    -------
    Calibration

    Raises
    ------
    InputError
        If there are too few normal rows, or the threshold is outside the `ThresholdLimits`. In the second case the
        message names the lowest rate within them.
    """
    columns = model.student.encoder.read_columns(table)
    scores = detach_host_limits(model.student).score_rows(columns)
    if encoded_labels and len(encoded_labels.codes) != len(scores):
        raise InputError(f"there are {len(encoded_labels.codes):,} `labels` for {len(scores):,} rows; give one per row")
    is_labelled_normal = encoded_labels.codes == 0 if encoded_labels else np.zeros(len(scores), bool)
    is_unlabelled = encoded_labels.is_blank if encoded_labels else np.ones(len(scores), bool)
    is_normal = is_labelled_normal | is_unlabelled
    min_row_count = compute_min_normal_rows(false_alarm_rate)
    if is_normal.sum() < min_row_count:
        raise InputError(
            f"a `false_alarm_rate` of {false_alarm_rate:g} needs at least {min_row_count:,} normal "
            f"rows to set the threshold, and there are {is_normal.sum():,}; give more normal traffic or a higher rate"
        )
    previous = model.threshold or Threshold(false_alarm_rate, 0, CALIBRATED)
    limits = ThresholdLimits(model, columns, is_unlabelled, training_threshold=-previous.total_increase)

    def compute_thresholds(rate: float) -> tuple[float, float]:
        """Return the threshold for `rate`, and the one that labelled rows support, now or in an earlier calibration."""
        new_threshold, earlier_threshold = find_threshold(scores[is_normal], rate), -previous.unchecked_rise
        if not is_unlabelled.any():
            return new_threshold, new_threshold
        labelled_scores = np.where(is_labelled_normal, scores, min(scores.min(), earlier_threshold - 1))
        return new_threshold, max(find_threshold(labelled_scores[is_normal], rate), earlier_threshold)

    new_threshold, supported_threshold = compute_thresholds(false_alarm_rate)
    if violation := limits.find_violation(new_threshold, supported_threshold):
        rates = [rate for rate in CANDIDATE_RATES if rate > false_alarm_rate]
        index = bisect_left(rates, True, key=lambda rate: not limits.find_violation(*compute_thresholds(rate)))
        advice = f"the lowest rate that works is {rates[index]:g}" if index < len(rates) else "no rate works"
        raise InputError(f"a `false_alarm_rate` of {false_alarm_rate:g} {violation}; on these rows {advice}")

    offset = previous.probability_offset
    host_limits = raise_host_limits(
        read_host_limits(model.student.encoder), take_rows(columns, is_labelled_normal), allows_blatant=False
    )
    calibrated = replace(
        model,
        student=replace_host_limits(model.student, host_limits).shift_threshold(new_threshold),
        evidence=model.evidence
        and model.evidence.shift_threshold(new_threshold, false_alarm_rate / previous.false_alarm_rate),
        settings=model.settings._replace(false_alarm_rate=float(false_alarm_rate)),
        threshold=Threshold(
            false_alarm_rate=float(false_alarm_rate),
            rows=int(is_normal.sum()),
            method=CALIBRATED,
            unchecked_rise=float(new_threshold - supported_threshold),
            probability_offset=None if offset is None else offset + new_threshold,
            total_increase=previous.total_increase + new_threshold,
        ),
    )
    previous_percent, new_percent = (
        float(100 * np.mean(student.score_rows(columns)[is_normal] > 0))
        for student in (model.student, calibrated.student)
    )
    label_column = encoded_labels.column if encoded_labels else None
    return Calibration(
        calibrated, model, is_normal, label_column, int(is_unlabelled.sum()), previous_percent, new_percent
    )
