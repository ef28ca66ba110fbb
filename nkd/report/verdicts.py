"""Format the output of `nkd predict`: one line for each row, each alarm or each incident."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, format_list, pluralise
from nkd.model import Model, logits_to_classes, logits_to_scores
from nkd.monitoring.incident import IncidentReport
from nkd.monitoring.incidents import IncidentGrouper
from nkd.monitoring.reasons import Explainer
from nkd.monitoring.scored_batch import ScoredBatch
from nkd.monitoring.stream_scorer import BatchResult, StreamScorer
from nkd.report.incident_text import format_main_reason
from nkd.report.notices import format_skipped_records, format_unusual_values
from nkd.report.row_formats import CsvFormat, JsonLinesFormat, NumericText, format_input_column
from nkd.schema import ColumnRole, FlowSchema, normalise_name
from nkd.schema.fields import DST_PORT, SRC_IP, SRC_PORT, TIMESTAMP
from nkd.schema.flow_schema import to_strings
from nkd.table import Text, to_categorical

_NUMERIC_FIELDS = (TIMESTAMP, SRC_PORT, DST_PORT)


@dataclass
class RowFormatter:
    """Formats one line for each row or, with `only_alarms`, for each alarm.

    An alarm's line includes its flow identifiers and the model's input columns. `keep` names more columns to copy.
    """

    model: Model
    output_format: CsvFormat | JsonLinesFormat
    keep: Sequence[str]
    only_alarms: bool
    with_reasons: bool
    with_file: bool
    identifier_fields: dict[str, str] = field(default_factory=dict)  # the canonical field of each identifier column

    def format_header(self, schema: FlowSchema) -> str:
        """Choose the output columns from the first batch's `schema`, and return the header."""
        if self.only_alarms:
            kept_keys = set(map(normalise_name, self.keep))
            self.identifier_fields = {
                name: field for name, field in schema.identifier_fields.items() if normalise_name(name) not in kept_keys
            }
        return self.output_format.format_header(self._list_column_names())

    def format_batch(self, batch: ScoredBatch) -> str:
        """Return the output lines of `batch`."""
        scores = logits_to_scores(batch.logits)
        rows = np.flatnonzero(scores > 0) if self.only_alarms else slice(None)
        columns: list[Any] = [Text(logits_to_classes(batch.logits)[rows], self.model.student.classes), scores[rows]]
        if self.only_alarms:
            if self.with_file:
                columns.append(Text(np.zeros(len(columns[0]), np.intp), [batch.file]))
            columns.append(batch.row_numbers[rows])
        columns += [self._copy_column(batch, name, rows) for name in (*self.identifier_fields, *self.keep)]
        if self.with_reasons:
            columns.append(self._compute_reasons(batch, scores)[rows])
        columns += [self._copy_column(batch, name, rows) for name in self._list_remaining_inputs()]
        return self.output_format.format_rows(self._list_column_names(), columns)

    def insert_error_lines(self, text: str, result: BatchResult) -> str:
        """Return the valid rows' `text` with a line of verdict `error` for each malformed row, in the file's order."""
        batch = result.batch
        row_indices = {line: index for index, line in enumerate(batch.line_numbers)}
        valid_lines = [line for line in batch.line_numbers if line not in batch.parse_errors]
        records = {line: record + "\n" for line, record in zip(valid_lines, text.split("\n"), strict=False)}
        kept_columns = [to_categorical(batch.columns[name]) for name in self.keep] if batch.line_numbers else []
        for line in batch.parse_errors:
            kept_values = (
                [column.get_value(row_indices[line]) for column in kept_columns] if line in row_indices else []
            )
            records[line] = self._format_error_line(result.schema, kept_values)
        return "".join(records[line] for line in sorted(records))

    def _format_error_line(self, schema: FlowSchema, kept_values: Sequence[Any]) -> str:
        """Return the line for a malformed row. `kept_values` are its values in the `keep` columns, or empty."""
        values = ["error", None, *(kept_values or [None] * len(self.keep))]
        columns = [Text(np.zeros(1, np.intp), [value]) for value in values]
        columns[2:] = map(partial(self._mark_if_numeric, schema), self.keep, columns[2:])
        if self.with_reasons:
            columns.append(Text(np.zeros(1, np.intp), [()]))
        return self.output_format.format_rows(self._list_column_names(), columns)

    def format_remaining(self) -> str:
        """Return the text that ends the output, which is empty because no row is buffered."""
        return ""

    def _list_column_names(self) -> list[str]:
        names = ["verdict", "score"]
        if self.only_alarms:
            names += ["file", "row"] if self.with_file else ["row"]
        *names, reasons = (f"{name}.1" if name in self._input_names else name for name in (*names, "reasons"))
        names += [*self.identifier_fields, *self.keep]
        return [*names, *([reasons] if self.with_reasons else []), *self._list_remaining_inputs()]

    @cached_property
    def _input_names(self) -> dict[str, str]:
        """The model's input columns by normalised name. An alarm list has them all, so `nkd update` can read it."""
        return {normalise_name(name): name for name in self.model.student.encoder.columns if self.only_alarms}

    def _list_remaining_inputs(self) -> list[str]:
        written = {normalise_name(name) for name in (*self.identifier_fields, *self.keep)}
        return [name for name in self._input_names.values() if normalise_name(name) not in written]

    def _copy_column(self, batch: ScoredBatch, name: str, rows: Array | slice) -> Array | Text:
        """Return an input column as the model read it, and any other column as its raw strings."""
        if normalise_name(name) in self._input_names:
            return format_input_column(batch.columns[self._input_names[normalise_name(name)]][rows])
        if name in self.identifier_fields:
            values = self._get_identifier(batch, name, rows)
            return (
                NumericText(values.codes, values.values) if self.identifier_fields[name] in _NUMERIC_FIELDS else values
            )
        return self._mark_if_numeric(
            batch.schema, name, to_categorical(batch.raw_columns[name][rows]).remove_unused_values()
        )

    def _get_identifier(self, batch: ScoredBatch, name: str, rows: Array | slice) -> Text:
        """Return the column `name` if the output has several for its field, and otherwise the field under any name."""
        field = self.identifier_fields[name]
        if list(self.identifier_fields.values()).count(field) > 1:
            raw_names = {normalise_name(raw_name): raw_name for raw_name in batch.raw_columns}
            if normalise_name(name) in raw_names:
                return to_strings(batch.raw_columns[raw_names[normalise_name(name)]][rows])
            if name in batch.schema.columns.get(field, ()):  # a sparse log omits it from these rows
                return Text(np.full(len(batch.logits), -1)[rows], [])
        return batch.get_field(field, rows)

    def _mark_if_numeric(self, schema: FlowSchema, name: str, column: Text) -> Text:
        """Return `column` as `NumericText` if `name` is a numeric input, a timestamp or a port."""
        field_names = (name for field in _NUMERIC_FIELDS for name in schema.columns.get(field, ()))
        numeric_keys = map(normalise_name, (*field_names, *self.model.student.encoder.numeric_columns))
        return NumericText(column.codes, column.values) if normalise_name(name) in numeric_keys else column

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.model)

    def _compute_reasons(self, batch: ScoredBatch, scores: Array) -> Text:
        """Return each row's reasons, which are empty for a row that raises no alarm."""
        alarm_indices = np.flatnonzero(scores > 0)
        reasons = to_categorical(self._explainer(batch.columns, alarm_indices))
        codes = np.full(len(scores), len(reasons.values))
        codes[alarm_indices] = reasons.codes
        return Text(codes, [*reasons.values, ()])


@dataclass
class IncidentFormatter:
    """Formats one line for each report of `grouper`."""

    grouper: IncidentGrouper
    output_format: CsvFormat | JsonLinesFormat
    with_file: bool
    source_column: str = "source"

    def format_header(self, schema: FlowSchema) -> str:
        """Name the source address as the first batch's `schema` does, and return the header."""
        self.source_column = schema.get_column_name(SRC_IP) or self.source_column
        return self.output_format.format_header(list(self._build_columns([])))

    def format_batch(self, batch: ScoredBatch) -> str:
        """Add the alarms of `batch`, and return the lines of the resulting reports."""
        if SRC_IP not in batch.schema.columns:
            excluded = self.grouper.model.columns.left_out
            candidates = [name for name, reason in excluded.items() if reason == ColumnRole.ADDRESS.value]
            hint = f" (training found addresses in {format_list(candidates)})" if candidates else ""
            raise InputError(
                f"{batch.file}: `group` needs the source's address, and no column is known to hold it; "
                f"name it with --field src_ip=COLUMN{hint}, or use `alarms`"
            )
        return self._format_reports(self.grouper.add_batch(batch))

    def format_expired(self, idle_seconds: float) -> str:
        """Return the lines of the incidents that time out after `idle_seconds` with no row."""
        return self._format_reports(self.grouper.expire_incidents(idle_seconds))

    def format_remaining(self) -> str:
        """End all open incidents, and return their lines."""
        return self._format_reports(self.grouper.end_all_incidents())

    def _format_reports(self, reports: list[IncidentReport]) -> str:
        if not reports:
            return ""
        columns = self._build_columns(reports)
        return self.output_format.format_rows(list(columns), list(columns.values()))

    def _build_columns(self, reports: list[IncidentReport]) -> dict[str, Any]:
        codes = np.arange(len(reports))
        columns = {
            "incident": np.array([report.number for report in reports]),
            "status": to_categorical([report.status for report in reports]),
            self.source_column: Text(codes, [report.source for report in reports]),
            "count": np.array([report.alarm_count for report in reports]),
            "first": NumericText(codes, [report.first for report in reports]),
            "last": NumericText(codes, [report.last for report in reports]),
            "hosts": np.array([report.host_count for report in reports]),
            "ports": np.array([report.port_count for report in reports]),
            "verdict": to_categorical([report.top_alarm.verdict for report in reports]),
            "score": np.array([report.top_alarm.score for report in reports], np.float32),
            "file": to_categorical([report.top_alarm.file for report in reports]),
            "row": np.array([report.top_alarm.row for report in reports]),
            "reasons": to_categorical([report.top_alarm.reasons for report in reports]),
            "kind": to_categorical([report.main_reason.kind.value for report in reports]),
            "top_destination": Text(codes, [report.top_host for report in reports]),
            "top_port": NumericText(codes, [report.top_port for report in reports]),
            "reason": Text(codes, [format_main_reason(report.main_reason, self.grouper.model) for report in reports]),
            "sources": Text(codes, [report.sources for report in reports]),
        }
        if not self.with_file:
            del columns["file"]
        return columns


def format_run_summary(scorer: StreamScorer, formatter: RowFormatter | IncidentFormatter) -> str:
    """Return the counts and warnings that `nkd predict` prints when it ends."""
    counts, notes = f"{scorer.row_count:,} rows, {scorer.alarm_count:,} alarms", []
    if isinstance(formatter, IncidentFormatter):
        incidents = pluralise(formatter.grouper.ended_count, "incident")
        if isolated_count := formatter.grouper.isolated_count:
            counts += f": {scorer.alarm_count - isolated_count:,} in {incidents}, and {isolated_count:,} isolated"
        else:
            counts += f" in {incidents}"
        notes = formatter.grouper.format_notes()
    if scorer.allowlist:
        counts += f", {scorer.suppressed_count:,} suppressed by the allowlist"
    if scorer.malformed_count:
        counts += f", {scorer.malformed_count:,} malformed"
    if scorer.rows_without_history:
        notes.append(
            f"no host features for {pluralise(scorer.rows_without_history, 'row')} with no readable time or address, "
            "so each was judged alone; check --field and --time-format"
        )
    notes += [*format_skipped_records(scorer.skipped_counts), *format_unusual_values(scorer.unusual_value_counts)]
    return "\n".join(filter(None, [counts, *notes, scorer.drift_monitor.get_warning()]))
