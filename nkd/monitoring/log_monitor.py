"""Turn the chunks of a followed log into incident reports that depend only on the sequence of its lines.

So flows are counted in the log's order, and only the log's clock ends an incident.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, quote_value
from nkd.model import Model
from nkd.model.host_columns import HostColumnAppender
from nkd.monitoring.allowlist import Allowlist
from nkd.monitoring.checkpoint import MonitorState
from nkd.monitoring.incident import IncidentReport
from nkd.monitoring.incidents import IncidentGrouper
from nkd.monitoring.stream_scorer import StreamScorer
from nkd.readers import ParsedBatch, RawBatch, ReadOptions
from nkd.readers.follower import LogChunk, LogPosition
from nkd.readers.log_parser import LogParser
from nkd.schema.fields import SRC_IP, TIMESTAMP
from nkd.schema.timestamps import MAX_EPOCH_SECONDS
from nkd.table import Text, take_rows
from nkd.table.adapters import TableView, to_table_view

TIME_FORMAT = "seconds"  # with ISO 8601, the only form that Zeek and Suricata write; it leaves nothing ambiguous
_TIME_PATTERN = re.compile(r"\d{1,19}(\.\d*)?([eE]\+?\d\d?)?|\d{4}-\d\d-\d\d[T ][\d:.]+(Z|[+-][\d:]+)?", re.ASCII)


class LogMonitor:
    """The parser, host features, scorer and incidents of one log. `on_error` receives each malformed line's message."""

    def __init__(
        self, model: Model, options: ReadOptions, allowlist: Allowlist | None, on_error: Callable[[str], None]
    ) -> None:
        self._on_error = on_error
        self._parser = LogParser(options)
        self._appender = HostColumnAppender(model, TIME_FORMAT)
        self.scorer = StreamScorer(model, allowlist=allowlist, is_batch_invariant=True)
        self.grouper = IncidentGrouper(model, is_stream=True, time_format=TIME_FORMAT)

    def process_chunk(self, chunk: LogChunk) -> list[IncidentReport]:
        """Score the lines of `chunk`, and return the reports that they cause."""
        reports = []
        for parsed in self._parser.parse_chunk(chunk):
            batch, columns = self._remove_malformed_rows(parsed)
            for line_number, message in sorted(batch.parse_errors.items()):
                self._on_error(batch.format_error(line_number, message))
            if batch.line_numbers:
                view = to_table_view({**batch.columns, **batch.typed_columns, **columns})
                view = self._appender.append_to_batch(view)
                columns = {**columns, **self._read_host_columns(view, len(batch.line_numbers))}
            if scored := self.scorer.score_batch(ParsedBatch(batch, columns)).scored:
                reports += self.grouper.add_batch(scored, self._get_numeric_times(batch))
        return reports

    def replace_model(self, model: Model, options: ReadOptions, allowlist: Allowlist | None) -> None:
        """Continue with the same host features and incidents. Raise `InputError` if `model` cannot read the log."""
        parser = self._parser.with_options(options)
        appender = HostColumnAppender(model, TIME_FORMAT)
        grouper = IncidentGrouper(model, is_stream=True, time_format=TIME_FORMAT)
        grouper.restore_state(*self.grouper.get_state())
        appender.transform = self._appender.transform
        self._parser, self._appender, self.grouper = parser, appender, grouper
        self.scorer = StreamScorer(model, allowlist=allowlist, is_batch_invariant=True)

    def get_state(self, position: LogPosition) -> MonitorState:
        """Return the state, which is not a copy, given the `position` after the last chunk."""
        return MonitorState(position, self._parser.header, self._appender.transform, *self.grouper.get_state())

    def restore_state(self, state: MonitorState) -> None:
        """Continue from `state`. Call this before the first chunk."""
        self._parser.header, self._appender.transform = state.header, state.transform
        self.grouper.restore_state(state.recent_seconds, state.tracker)

    def _read_host_columns(self, view: TableView, row_count: int) -> dict[str, Array]:
        """Return the host features in `view` that the student reads, with 0 for one that could not be computed."""
        return {
            name: view.get_column(view.names.index(name)) if name in view.names else np.zeros(row_count)
            for name in self.scorer.model.student.encoder.host_columns
        }

    def _get_numeric_times(self, batch: RawBatch) -> Array | None:
        """Return the times of `batch` if the reader parsed all as valid numbers, without pandas' rounding errors."""
        numbers = batch.typed_columns.get(self.scorer.get_schema(batch).get_column_name(TIMESTAMP) or "")
        if not isinstance(numbers, np.ndarray) or not ((numbers >= 1) & (numbers < MAX_EPOCH_SECONDS)).all():
            return None
        return numbers.astype(np.float64).round(6)

    def _remove_malformed_rows(self, parsed: ParsedBatch) -> ParsedBatch:
        """Return `parsed` without the rows that have an invalid number or time, which must not affect any state."""
        batch = parsed.batch
        if not batch.line_numbers:
            return parsed
        schema = self.scorer.get_schema(batch)
        if not batch.is_sparse and not {SRC_IP, TIMESTAMP} <= schema.columns.keys():
            raise InputError(
                f"{batch.source_name} has no column that is known to hold the time or the source's address; "
                "name it with --field timestamp=COLUMN or --field src_ip=COLUMN"
            )
        if self._get_numeric_times(batch) is None:
            times: Text = schema.get_values(batch.columns, TIMESTAMP)
            is_invalid = times.map_values((not _TIME_PATTERN.fullmatch(value) for value in times.values), True, bool)
            for index in np.flatnonzero(is_invalid).tolist():
                message = f"the time is {quote_value(times.get_value(index) or '')}, expected epoch seconds or ISO 8601"
                batch.parse_errors.setdefault(batch.line_numbers[index], message)
        is_valid = ~np.isin(batch.line_numbers, list(batch.parse_errors)) if batch.parse_errors else np.True_
        if is_valid.all():
            return parsed
        rows = np.flatnonzero(is_valid)
        raw_columns, typed_columns, columns = (
            {
                name: column.remove_unused_values() if isinstance(column, Text) else column
                for name, column in take_rows(table, rows).items()
            }
            for table in (batch.columns, batch.typed_columns, parsed.columns)
        )
        line_numbers = [batch.line_numbers[index] for index in rows.tolist()]
        return ParsedBatch(
            replace(batch, columns=raw_columns, typed_columns=typed_columns, line_numbers=line_numbers), columns
        )
