"""`nkd predict`: score files or streams batch by batch, and write verdicts, alarms or incidents."""

import argparse
import time
from contextlib import ExitStack, suppress
from typing import BinaryIO

from nkd._utils.command import GracefulStop, StopRequested, print_stderr
from nkd._utils.errors import InputError, validate_integer, validate_number
from nkd._utils.files import find_descriptor, open_atomically
from nkd.cli.existing_output import find_last_incident_number, make_append_prefix, validate_no_labels
from nkd.cli.input import build_read_options, describe_input, load_input_model
from nkd.model import Model
from nkd.monitoring.allowlist import load_allowlist
from nkd.monitoring.incidents import IncidentGrouper
from nkd.monitoring.stream_scorer import BatchResult, StreamScorer
from nkd.readers.directory import is_directory_path
from nkd.readers.source import is_stream_path
from nkd.readers.zeek import validate_not_only_other_logs
from nkd.report.annotation_file import LABEL_COLUMN
from nkd.report.row_formats import CsvFormat, JsonLinesFormat
from nkd.report.verdicts import IncidentFormatter, RowFormatter, format_run_summary
from nkd.schema import FlowSchema, normalise_name


def run(args: argparse.Namespace) -> int:
    model = load_input_model(args)
    is_stream = any(map(is_stream_path, args.files))
    if not is_stream and LABEL_COLUMN not in map(normalise_name, args.keep):
        validate_no_labels(args.output, replace_unreadable=True)
    formatter = _create_formatter(model, args, is_stream)
    allowlist = None if args.allowlist is None else load_allowlist(args.allowlist)
    scorer, stop = StreamScorer(model, print_stderr if is_stream else None, allowlist), GracefulStop()
    with ExitStack() as stack:
        writer = _OutputWriter(args.output, formatter, is_stream, stack)
        if is_stream:
            stack.enter_context(stop)
        try:
            with suppress(StopRequested):
                _score_files(args, scorer, writer, stop)
                if not scorer.row_count:
                    validate_not_only_other_logs(scorer.skipped_counts, describe_input(args))
        except InputError:
            if is_stream and writer.has_header:
                with suppress(InputError):
                    writer.write_text(formatter.format_remaining())
            raise
        writer.finish_output()
    print_stderr(format_run_summary(scorer, formatter))
    return stop.exit_status or (1 if scorer.malformed_count else 0)


class _OutputWriter:
    """Opens the output at the first write, so that unreadable input creates no file. A stream's output is appended."""

    def __init__(
        self, output: str, formatter: RowFormatter | IncidentFormatter, append: bool, stack: ExitStack
    ) -> None:
        self.output, self.formatter, self.append, self.stack = output, formatter, append, stack
        self.has_header = False
        self._file: BinaryIO | None = None

    def write_header(self, schema: FlowSchema) -> None:
        header = self.formatter.format_header(schema)
        self.write_text(make_append_prefix(self.output, header) if self.append else header)
        self.has_header = True

    def write_text(self, text: str) -> None:
        self._file = self._file or self.stack.enter_context(open_atomically(self.output, self.append))
        self._file.write(text.encode(errors="backslashreplace"))
        self._file.flush()

    def finish_output(self) -> None:
        """Write the last records. With no rows the columns are unknown, so a file to append to gets no header."""
        if not self.has_header and not (self.append and find_descriptor(self.output) is None):
            self.write_header(FlowSchema(None, {}))
        self.write_text(self.formatter.format_remaining())


def _score_files(args: argparse.Namespace, scorer: StreamScorer, writer: _OutputWriter, stop: GracefulStop) -> None:
    """Score and write each batch as it arrives."""
    has_identifiers, formatter = args.alarms or args.group, writer.formatter
    read_options = build_read_options(args, scorer.model, has_identifiers or bool(scorer.allowlist))
    last_row_time = time.monotonic()

    def handle_poll(is_idle: bool) -> None:
        if isinstance(formatter, IncidentFormatter) and writer.has_header:
            writer.write_text(formatter.format_expired(time.monotonic() - last_row_time))
        stop.raise_if_requested(is_idle)

    def write_result(result: BatchResult) -> None:
        nonlocal last_row_time
        batch, schema, scored = result
        if not writer.has_header and (batch.line_numbers or (writer.append and not has_identifiers)):
            writer.write_header(schema)
        lines = formatter.format_batch(scored) if scored else ""
        if batch.parse_errors and isinstance(formatter, RowFormatter) and not has_identifiers:
            lines = formatter.insert_error_lines(lines, result)
        if lines:
            writer.write_text(lines)
        for line, message in sorted(batch.parse_errors.items()):
            print_stderr(f"nkd: {batch.format_error(line, message)}")
        if scored:
            last_row_time = time.monotonic()

    scorer.score_files(args.files, read_options, write_result, args.keep, handle_poll)


def _create_formatter(model: Model, args: argparse.Namespace, is_stream: bool) -> RowFormatter | IncidentFormatter:
    """Return the formatter for the flags in `args`. Raise `InputError` if they conflict."""
    is_json = args.format == "jsonl" or (args.format is None and args.output.lower().endswith(".jsonl"))
    format = JsonLinesFormat() if is_json else CsvFormat()
    has_multiple_files = len(args.files) > 1 or is_directory_path(args.files[0])
    if not args.group:
        if args.gap is not None:
            raise InputError("`gap` sets the incident timeout; pass `group` too")
        if args.min_alarms is not None:
            raise InputError("`min_alarms` sets what opens an incident; pass `group` too")
        return RowFormatter(model, format, args.keep, args.alarms, args.reasons, has_multiple_files)
    if args.keep:
        raise InputError("`group` does not support `keep`, as an incident has many rows; use `alarms` instead")
    if args.gap is not None:
        validate_number("gap", args.gap)
    if args.min_alarms is not None:
        validate_integer("min_alarms", args.min_alarms)
    last_incident_number = find_last_incident_number(args.output) if is_stream else 0
    return IncidentFormatter(
        IncidentGrouper(model, args.gap, is_stream, args.time_format, last_incident_number, args.min_alarms),
        format,
        has_multiple_files,
    )
