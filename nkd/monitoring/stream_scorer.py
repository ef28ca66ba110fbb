"""Score files and pipes batch by batch, in constant memory, and accumulate the run's statistics."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.command import StopRequested
from nkd._utils.errors import InputError
from nkd.model import Model, logits_to_scores
from nkd.monitoring.allowlist import Allowlist
from nkd.monitoring.drift import CusumDriftMonitor, DriftMonitor
from nkd.monitoring.host_buffer import HostFeatureBuffer
from nkd.monitoring.release_scheduler import ReleaseScheduler
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.readers import ParsedBatch, RawBatch, ReadOptions, stream_batches
from nkd.readers.source import PollCallback, is_stream_path
from nkd.schema import FlowSchema
from nkd.table import take_rows

MAX_CACHED_SCHEMAS = 64


class BatchResult(NamedTuple):
    """A batch as it was read, its canonical fields, and the scores of its valid rows, if it has any."""

    batch: RawBatch
    schema: FlowSchema
    scored: ScoredBatch | None


class StreamScorer:
    """Scores files one after another, and counts rows, alarms, malformed lines and unusual values over all of them.

    Parameters
    ----------
    model : Model
    on_drift_warning : callable or None
        If given, drift is also tested as the rows arrive, and it receives each warning.
    allowlist : Allowlist or None
        An alarm that it matches gets the score 0, and is counted in `suppressed_count` instead of `alarm_count`.
    is_batch_invariant : bool
        As for `Student.compute_logits`.
    """

    def __init__(
        self,
        model: Model,
        on_drift_warning: Callable[[str], None] | None = None,
        allowlist: Allowlist | None = None,
        is_batch_invariant: bool = False,
    ) -> None:
        self.model, self.allowlist = model, allowlist
        self._on_drift_warning, self._is_batch_invariant = on_drift_warning, is_batch_invariant
        self._source_name, self._file_row_count = "", 0
        self._schemas: dict[tuple[str, ...], FlowSchema] = {}  # by column names, which vary in a sparse log
        self.reset_statistics()

    def reset_statistics(self) -> None:
        """Start the counts and the drift estimate afresh."""
        model, on_warning = self.model, self._on_drift_warning
        self.drift_monitor = CusumDriftMonitor(model, on_warning) if on_warning else DriftMonitor(model)
        self.row_count = self.alarm_count = self.suppressed_count = 0
        self.malformed_count = self.rows_without_history = 0
        self.skipped_counts: Counter[str] = Counter()  # by type of record
        self.unusual_value_counts: Counter[tuple[str, str]] = Counter()  # by type of value and column name

    def get_schema(self, batch: RawBatch) -> FlowSchema:
        """Return the canonical fields of `batch`. They are inferred once for each set of columns that has rows."""
        names = tuple(batch.columns)
        schema = self._schemas.get(names) or self.model.infer_schema(batch.columns, batch.is_sparse)
        if batch.line_numbers and names not in self._schemas:
            if len(self._schemas) == MAX_CACHED_SCHEMAS:
                self._schemas.clear()
            self._schemas[names] = schema
        return schema

    def score_batch(self, parsed: ParsedBatch) -> BatchResult:
        """Score the next batch, which must have any host features that the model reads, and update the counts."""
        schema = self.get_schema(parsed.batch)
        return BatchResult(parsed.batch, schema, self._score_valid_rows(parsed, schema))

    def score_files(
        self,
        paths: Sequence[str],
        options: ReadOptions,
        on_result: Callable[[BatchResult], None],
        keep: Sequence[str] = (),
        on_poll: PollCallback = lambda is_idle: None,
    ) -> None:
        """Score `paths` as one log, with `options` and the extra columns `keep`, and pass each result to `on_result`.

        `on_poll(is_idle)` is called after each batch of a stream and each wait for it. A malformed line raises
        `InputError` in a regular file. In a stream it is counted, and stays in its batch.
        """

        def score_batch(parsed: ParsedBatch) -> None:
            on_result(self.score_batch(parsed))

        def read_files(add_batch: Callable[[ParsedBatch], None], poll_stream: PollCallback) -> None:
            for path in paths:
                is_stream = is_stream_path(path)
                with closing(stream_batches(path, options, keep, on_poll=poll_stream)) as parsed_batches:
                    for parsed in parsed_batches:
                        if not is_stream:
                            parsed.batch.raise_first_error()
                        add_batch(parsed)
                        if is_stream:
                            on_poll(False)

        if not self.model.student.encoder.host_columns:
            read_files(score_batch, on_poll)
            return
        with closing(HostFeatureBuffer(self.model, options.time_format)) as buffer:
            scheduler = ReleaseScheduler(buffer, score_batch, any(map(is_stream_path, paths)), on_poll)
            try:
                read_files(scheduler.add_batch, scheduler.poll_stream)
            except (InputError, StopRequested):
                if scheduler.is_stream:  # its rows cannot be read again
                    scheduler.release_batches()
                raise
            finally:
                self.rows_without_history = buffer.rows_without_history
            scheduler.release_batches()

    def _score_valid_rows(self, parsed: ParsedBatch, schema: FlowSchema) -> ScoredBatch | None:
        """Score the valid rows of `parsed` and update the counts. Return None if no row is valid."""
        batch, student = parsed.batch, self.model.student
        self.skipped_counts += batch.skipped_counts
        self.malformed_count += len(batch.parse_errors)
        valid_indices, row_numbers = self._number_valid_rows(batch)
        if not row_numbers.size:
            return None
        columns = take_rows(parsed.columns, valid_indices)
        logits = student.compute_logits(columns, self._is_batch_invariant)
        self.row_count += len(logits)
        self.unusual_value_counts += self.model.profile.count_unexpected_values(student.encoder, columns)
        self.drift_monitor.add_rows(columns)
        raw_columns = take_rows(batch.columns, valid_indices)
        scored = ScoredBatch(columns, raw_columns, schema, logits, batch.source_name, row_numbers)
        alarm_indices = np.flatnonzero(logits_to_scores(logits) > 0)
        suppressed = alarm_indices[self.allowlist.match_rows(scored, alarm_indices) if self.allowlist else slice(0)]
        logits[suppressed] = 0
        self.alarm_count += len(alarm_indices) - len(suppressed)
        self.suppressed_count += len(suppressed)
        return scored

    def _number_valid_rows(self, batch: RawBatch) -> tuple[Array | slice, Array]:
        """Return the valid rows' indices in `batch`, and their numbers in the file, which count malformed lines too."""
        if batch.is_first or batch.source_name != self._source_name:  # the next path, or file of a directory
            self._source_name, self._file_row_count = batch.source_name, 0
        first_number = self._file_row_count + 1
        if not batch.parse_errors:
            self._file_row_count += len(batch.line_numbers)
            return slice(None), first_number + np.arange(len(batch.line_numbers))
        line_numbers = np.array(batch.line_numbers, np.intp)
        all_line_numbers = np.union1d(line_numbers, list(batch.parse_errors))
        valid_indices = np.flatnonzero(~np.isin(line_numbers, list(batch.parse_errors)))
        self._file_row_count += len(all_line_numbers)
        return valid_indices, first_number + np.searchsorted(all_line_numbers, line_numbers[valid_indices])
