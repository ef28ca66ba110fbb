"""Detect drift from the fraction of out-of-distribution (OOD) rows: over a whole file, or by CUSUM in a stream."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import sanitise_text
from nkd._utils.seeds import Stage, make_rng
from nkd.model import Model
from nkd.model.out_of_distribution import MAX_CHECKED_ROWS, OOD_DESCRIPTION, OodDetector
from nkd.table import Columns, concatenate_rows, count_rows, take_rows

UNSAMPLED_ROWS = 2000  # this many initial rows are all checked; later rows are sampled at random
FILE_SAMPLING_INTERVAL = 50  # mean rows per sampled row
STREAM_SAMPLING_INTERVAL = 25
CHECK_INTERVAL = 200  # rows; sampled rows are checked in batches, because a stream may deliver one row at a time
CUSUM_THRESHOLD = 200  # OOD rows in excess of the tolerated fraction that trigger a warning
MIN_WARNING_INTERVAL = 10_000  # rows between a stream's warnings; the interval grows tenfold after each warning
MAX_WARNING_INTERVAL = 1_000_000
MAX_NAMED_COLUMNS = 3
MIN_COLUMN_CONTRIBUTION = 0.02  # fraction of the OOD rows' distance that a column needs to be named in a warning


class DriftMonitor:
    """Estimates the fraction of OOD rows in a sequence of batches.

    After the first UNSAMPLED_ROWS rows, each is checked with probability 1 / `sampling_interval`, and weighted by the
    inverse of that probability.
    """

    def __init__(self, model: Model, sampling_interval: int = FILE_SAMPLING_INTERVAL) -> None:
        self.model = model
        self.sampling_interval = sampling_interval
        self.ood_detector = OodDetector(model)
        self.row_count = 0
        self._rng = make_rng(0, Stage.DRIFT_MONITOR)
        self._pending: list[tuple[Columns, Array, Array]] = []  # sampled rows, their row numbers and their weights
        self._last_checked_row = 0
        self._total_weight = 0  # of all checked rows
        self._ood_count = 0  # unweighted
        self._ood_weights = np.zeros(len(model.student.encoder.columns))  # the OOD rows' weight, split by column

    @classmethod
    def from_table(cls, model: Model, table: Any) -> "DriftMonitor":
        """Return a monitor to which all rows of `table` have been added."""
        columns = model.student.encoder.read_columns(table)
        monitor = cls(model, sampling_interval=1 + count_rows(columns) // MAX_CHECKED_ROWS)
        monitor.add_rows(columns)
        return monitor

    def add_rows(self, columns: Columns) -> None:
        """Sample the next rows. `columns` are the student's input columns."""
        row_numbers = self.row_count + 1 + np.arange(count_rows(columns))
        weights = np.where(row_numbers <= UNSAMPLED_ROWS, 1, self.sampling_interval)
        indices = np.flatnonzero(self._rng.random(len(row_numbers)) * weights < 1)
        self.row_count += len(row_numbers)
        if indices.size:
            self._pending.append((take_rows(columns, indices), row_numbers[indices], weights[indices]))
        if self.row_count - self._last_checked_row >= CHECK_INTERVAL:
            self._check_pending_rows()

    def estimate_ood_fraction(self) -> float:
        """Return the estimated fraction of all added rows that are OOD."""
        self._check_pending_rows()
        return min(float(self._ood_weights.sum()) / max(self._total_weight, 1), 1.0)

    def get_warning(self) -> str | None:
        """Return a warning if the added rows as a whole have drifted, and otherwise None."""
        ood_fraction = self.estimate_ood_fraction()
        if not self.ood_detector.is_drift(ood_fraction, self._ood_count):
            return None
        return self._format_warning(ood_fraction, "these rows", self._ood_weights)

    def _check_pending_rows(self) -> None:
        pending, self._pending, self._last_checked_row = self._pending, [], self.row_count
        if pending:
            tables, row_numbers, batch_weights = zip(*pending, strict=True)
            weights = np.concatenate(batch_weights)
            is_ood, contributions = self.ood_detector(concatenate_rows(tables))
            self._total_weight += int(weights.sum())
            self._record_ood_rows(np.concatenate(row_numbers)[is_ood], weights[is_ood, None] * contributions)

    def _record_ood_rows(self, row_numbers: Array, column_weights: Array) -> None:
        """Accumulate OOD rows. `column_weights`, shape (row_count, column_count), splits each one's weight."""
        self._ood_count += len(row_numbers)
        self._ood_weights += column_weights.sum(axis=0)

    def _format_warning(self, ood_fraction: float, row_range: str, column_weights: Array) -> str:
        contributions = column_weights / column_weights.sum()
        names = ", ".join(
            sanitise_text(self.model.student.encoder.columns[index])
            for index in np.argsort(-contributions, kind="stable")[:MAX_NAMED_COLUMNS]
            if contributions[index] >= MIN_COLUMN_CONTRIBUTION
        )
        return (
            f"Unfamiliar traffic: {ood_fraction:.0%} of {row_range} {OOD_DESCRIPTION}, so its verdicts may be "
            f"unreliable. Columns that moved most: {names or 'many, each slightly'}. It may be a new attack, another "
            "network or other units. Label a few rows with nkd pick."
        )


class CusumDriftMonitor(DriftMonitor):
    """Also calls `on_warning` as the rows arrive, by Page's CUSUM test.

    A run of rows continues while its OOD fraction stays above the OOD detector's `drift_fraction`.
    """

    def __init__(self, model: Model, on_warning: Callable[[str], None]) -> None:
        super().__init__(model, STREAM_SAMPLING_INTERVAL)
        self._on_warning = on_warning
        self._run_start = 0  # row number
        self._run_weights = np.zeros_like(self._ood_weights)
        self._suppressed_until = 0  # row number
        self._warning_interval = MIN_WARNING_INTERVAL

    def _record_ood_rows(self, row_numbers: Array, column_weights: Array) -> None:
        super()._record_ood_rows(row_numbers, column_weights)
        drift_fraction = self.ood_detector.drift_fraction
        for index, row_number in enumerate(row_numbers.tolist()):
            if row_number < self._suppressed_until:
                continue
            if self._run_weights.sum() <= drift_fraction * (row_number - self._run_start):
                self._run_start, self._run_weights = row_number, np.zeros_like(self._run_weights)
            self._run_weights += column_weights[index]
            ood_weight, run_length = self._run_weights.sum(), row_number - self._run_start + 1
            if ood_weight - drift_fraction * run_length >= CUSUM_THRESHOLD:
                row_range = f"rows {self._run_start:,} to {row_number:,}"
                self._on_warning(self._format_warning(min(ood_weight / run_length, 1), row_range, self._run_weights))
                self._run_weights = np.zeros_like(self._run_weights)
                self._suppressed_until = row_number + self._warning_interval
                self._warning_interval = min(10 * self._warning_interval, MAX_WARNING_INTERVAL)
