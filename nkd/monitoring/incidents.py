"""Turn scored batches into incident reports."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import pluralise
from nkd.model import Model, logits_to_scores
from nkd.model.incident_evidence import DEFAULT_INCIDENT_TIMEOUT, SECONDS_PER_HOUR
from nkd.monitoring.alarm_batch import AlarmBatch
from nkd.monitoring.incident import ENDED, IncidentReport
from nkd.monitoring.incident_tracker import IncidentRule, IncidentTracker, TrackerState
from nkd.monitoring.reasons import Explainer
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.schema.fields import TIMESTAMP
from nkd.schema.timestamps import EPOCH_1995, TimestampInterpretation, TimestampParser
from nkd.table import Text

SLOW_INCIDENT_TIMEOUT = 3600.0  # seconds; keeps the alarms of a beacon or a slow scan in one incident
CLOCK_WINDOW = 200  # rows; a log is only roughly sorted, so its clock is the maximum time over this window
DAY_SAMPLE_ROWS = 1000  # rows of each batch of a file that are parsed to count the days, if it has no dates
PROBE_ROWS = 10  # initial rows of each batch that are tested for ambiguous timestamps


@dataclass
class _Hypothesis:
    """The grouping under one interpretation of the timestamps."""

    tracker: IncidentTracker
    recent_seconds: Array = field(default_factory=lambda: np.zeros(1))  # of the last CLOCK_WINDOW rows
    untimed_count: int = 0  # alarms with no readable timestamp
    pending: list[IncidentReport] = field(default_factory=list)


class IncidentGrouper:
    """Groups alarms into incidents, reported at the end of a file, or as they open, grow and end in a stream.

    While the timestamps are ambiguous, each interpretation is tracked, and only reports common to all are returned.

    `timeout` replaces both default timeouts. `min_alarms` replaces the model's evidence, and disables roll-ups.
    """

    def __init__(
        self,
        model: Model,
        timeout: float | None = None,
        is_stream: bool = False,
        time_format: str | None = None,
        last_number: int = 0,
        min_alarms: int | None = None,
    ) -> None:
        self.model, self.is_stream = model, is_stream
        self.ended_count = 0
        self._explainer = Explainer(model)
        self._parser = TimestampParser(time_format)
        self._evidence = model.evidence if min_alarms is None else None
        fixed_timeout = DEFAULT_INCIDENT_TIMEOUT if timeout is None else timeout
        rule = IncidentRule(fixed_timeout, fixed_timeout, min_alarms or 1)
        if self._evidence:
            slow_timeout = SLOW_INCIDENT_TIMEOUT if timeout is None else timeout
            rule = IncidentRule(fixed_timeout, slow_timeout, self._evidence.min_alarms, SECONDS_PER_HOUR)
        self._hypotheses = {TimestampInterpretation(): _Hypothesis(IncidentTracker(rule, is_stream, last_number))}

    @property
    def isolated_count(self) -> int:
        """The number of alarms in no incident, among those whose timeout has passed."""
        return self._get_first_hypothesis().tracker.isolated_count

    @property
    def last_number(self) -> int:
        """The number of the latest incident to be reported."""
        return self._get_first_hypothesis().tracker.last_number

    @property
    def clock(self) -> float:
        """A stream's clock in epoch seconds, or 0 before its first row."""
        return float(self._get_first_hypothesis().recent_seconds.max())

    def get_state(self) -> tuple[tuple[float, ...], TrackerState]:
        """Return the arguments of `restore_state`. The timestamps must be unambiguous."""
        (hypothesis,) = self._hypotheses.values()
        return tuple(hypothesis.recent_seconds.tolist()), hypothesis.tracker.get_state()

    def restore_state(self, recent_seconds: tuple[float, ...], tracker_state: TrackerState) -> None:
        """Continue from the result of another grouper's `get_state`. Call this before the first batch."""
        (hypothesis,) = self._hypotheses.values()
        hypothesis.recent_seconds = np.array(recent_seconds)
        hypothesis.tracker.restore_state(tracker_state)

    def add_batch(self, batch: ScoredBatch, numeric_times: Array | None = None) -> list[IncidentReport]:
        """Add a batch's alarms, and return the resulting reports. `numeric_times` saves parsing every row's time."""
        alarm_indices = np.flatnonzero(logits_to_scores(batch.logits) > 0)
        if not self.is_stream:
            self._parser.observe_timestamps(batch.get_field(TIMESTAMP, slice(PROBE_ROWS)))
        rows = slice(None) if self.is_stream else alarm_indices
        timestamps = self._read_timestamps(batch, rows) if numeric_times is None else numeric_times[rows]
        self._update_hypotheses(batch, timestamps)
        alarms = None
        if alarm_indices.size:
            alarms = AlarmBatch.from_rows(batch, alarm_indices, self.model, self._explainer, self._evidence)
        for interpretation, hypothesis in self._hypotheses.items():
            parsed = self._parse_times(batch, alarm_indices, timestamps, interpretation)
            seconds, clocks = self._compute_times(parsed, alarm_indices, hypothesis)
            row_index = self._add_alarms(alarms, seconds, clocks, hypothesis) if alarms else 0
            hypothesis.pending += hypothesis.tracker.advance_clock(clocks[row_index:])
        return self._take_reports(can_wait=not self.is_stream)

    def expire_incidents(self, idle_seconds: float) -> list[IncidentReport]:
        """End the incidents that time out when the log's clock advances by `idle_seconds` since the last row."""
        for hypothesis in self._hypotheses.values():
            hypothesis.pending += hypothesis.tracker.expire_incidents(hypothesis.recent_seconds.max() + idle_seconds)
        return self._take_reports()

    def end_all_incidents(self) -> list[IncidentReport]:
        """End every open incident, the earliest first."""
        for hypothesis in self._hypotheses.values():
            hypothesis.pending += hypothesis.tracker.end_all_incidents()
        return self._take_reports()

    def format_notes(self) -> list[str]:
        """Return a line about alarms with no readable timestamp, if there were any."""
        count = max(hypothesis.untimed_count for hypothesis in self._hypotheses.values())
        if not count:
            return []
        return [f"no time could be read for {pluralise(count, 'alarm')}; each was given the time of an earlier row"]

    def _get_first_hypothesis(self) -> _Hypothesis:
        return next(iter(self._hypotheses.values()))

    def _read_timestamps(self, batch: ScoredBatch, rows: Array | slice) -> Text | Array:
        """Return the timestamps of `rows`; as floats, which parse much faster, if all are plainly epoch times."""
        column = batch.get_field(TIMESTAMP, rows)
        with suppress(ValueError):
            numbers = column.map_values(np.array(column.values, np.float64), np.nan, np.float64)
            if self._parser.time_format in (None, "seconds") and ((numbers > EPOCH_1995) & (numbers < np.inf)).all():
                return numbers
        return column

    def _update_hypotheses(self, batch: ScoredBatch, timestamps: Text | Array) -> None:
        """Parsing a column is slow, so all rows of a file are observed only while its timestamps are ambiguous."""
        self._parser.observe_timestamps(timestamps)
        if len(self._parser.interpretations) > 1:
            self._parser.observe_timestamps(batch.get_field(TIMESTAMP), self.model.columns.given)
        existing = self._get_first_hypothesis()
        self._hypotheses = {
            interpretation: self._hypotheses.get(interpretation) or deepcopy(existing)
            for interpretation in self._parser.interpretations
        }

    def _add_alarms(self, alarms: AlarmBatch, seconds: Array, clocks: list[float], hypothesis: _Hypothesis) -> int:
        """Add `alarms`, whose times are `seconds`, and return the index in `clocks` of the last one.

        In a file their order is free, so long runs are added at once.
        """
        tracker, is_single = hypothesis.tracker, np.ones(len(seconds), bool)
        top_alarms = {}
        for indices, top_index, summary in () if self.is_stream else alarms.summarise_runs(seconds, tracker.rule):
            is_single[indices], top_alarms[top_index] = False, summary.top_alarm
            hypothesis.pending += tracker.add_run(summary)
        indices, previous_index = np.flatnonzero(is_single), 0
        clock_indices = alarms.row_indices[indices].tolist() if self.is_stream else [0] * len(indices)
        for index, alarm, clock_index in zip(
            indices.tolist(), alarms.list_alarms(indices, seconds), clock_indices, strict=True
        ):
            if clock_index > previous_index:
                hypothesis.pending += tracker.advance_clock(clocks[previous_index:clock_index])
            previous_index = clock_index
            hypothesis.pending += tracker.add_alarm(alarm, clocks[clock_index])
            if alarm.is_top:
                top_alarms[index] = alarm
        all_reasons = self._explainer(alarms.batch.columns, alarms.row_indices[list(top_alarms)])
        for alarm, reasons in zip(top_alarms.values(), all_reasons, strict=True):
            alarm.reasons = reasons
        return previous_index

    def _compute_times(self, parsed: Array, indices: Array, hypothesis: _Hypothesis) -> tuple[Array, list[float]]:
        """Return the alarms' times, and the log's clock at each row. A file has a single clock of 0.

        `parsed` is the result of `_parse_times`. A row with no time gets that of the previous row.
        """
        import pandas as pd

        hypothesis.untimed_count += int(np.isnan(parsed[indices] if self.is_stream else parsed).sum())
        seconds = pd.Series(np.append(hypothesis.recent_seconds, parsed)).ffill()
        offset, hypothesis.recent_seconds = len(hypothesis.recent_seconds), seconds.to_numpy()[-CLOCK_WINDOW:].copy()
        if not self.is_stream:
            return seconds.to_numpy()[offset:], [0.0]
        clock = seconds.rolling(CLOCK_WINDOW, min_periods=1).max().to_numpy()
        return seconds.to_numpy()[offset + indices], clock[offset:].tolist()

    def _parse_times(
        self, batch: ScoredBatch, indices: Array, timestamps: Text | Array, interpretation: TimestampInterpretation
    ) -> Array:
        """Return the seconds of `timestamps`: those of every row of a stream, or of the rows at `indices` of a file."""
        if self.is_stream or not self._parser.is_time_of_day:
            return self._parser.parse_seconds(timestamps, interpretation)
        rows = np.union1d(indices, np.linspace(0, len(batch.logits) - 1, DAY_SAMPLE_ROWS).astype(np.intp))
        return self._parser.parse_seconds(batch.get_field(TIMESTAMP, rows), interpretation)[
            np.searchsorted(rows, indices)
        ]

    def _take_reports(self, can_wait: bool = False) -> list[IncidentReport]:
        """Return the pending reports if all hypotheses agree. With `can_wait`, a later row may resolve a difference."""
        reports, *alternatives = (hypothesis.pending for hypothesis in self._hypotheses.values())
        if any(alternative != reports for alternative in alternatives):
            if can_wait:
                return []
            raise self._parser.make_ambiguity_error()
        for hypothesis in self._hypotheses.values():
            hypothesis.pending = []
        self.ended_count += sum(report.status == ENDED for report in reports)
        return reports
