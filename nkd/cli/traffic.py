"""Read unlabelled traffic files of any size in batches."""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from nkd._utils.command import print_stderr
from nkd._utils.files import PathLike
from nkd.cli.input import build_read_options
from nkd.model import Model
from nkd.monitoring.host_buffer import HostFeatureBuffer
from nkd.readers import ParsedBatch, ReadOptions, stream_batches
from nkd.readers.batch import make_no_flows_error
from nkd.readers.source import describe_sources, ensure_seekable, get_display_name
from nkd.report.notices import format_skipped_records


class TrafficReader(NamedTuple):
    """A set of traffic files, and the options with which to read them."""

    files: dict[str, PathLike]  # keyed by display name
    options: ReadOptions
    model: Model

    @classmethod
    def from_arguments(
        cls, paths: list[str], model: Model, args: argparse.Namespace, read_all_columns: bool = False
    ) -> "TrafficReader":
        """Return a reader of the columns of `model` in `paths`, or of every column if `read_all_columns`."""
        options = build_read_options(args, model)._replace(read_all_columns=read_all_columns)
        return cls({get_display_name(path): path for path in paths}, options, model)

    def spool_streams(self, stack: ExitStack) -> "TrafficReader":
        """Return a reader that can be read repeatedly: each pipe is copied to a temporary file until `stack` closes."""
        return self._replace(files={name: ensure_seekable(path, stack) for name, path in self.files.items()})

    def read_batches(self, is_quiet: bool = False) -> Iterator[ParsedBatch]:
        """Yield the non-empty batches with any host features, and report skipped records unless `is_quiet`.

        Raise `InputError` for a malformed line, for a file with no records, or if no file has flows.
        """
        if not self.model.student.encoder.host_columns:
            yield from self._parse_batches(is_quiet)
            return
        with closing(HostFeatureBuffer(self.model, self.options.time_format)) as buffer:
            for parsed in self._parse_batches(is_quiet):
                buffer.add_batch(parsed)
            yield from buffer.release_batches()

    def _parse_batches(self, is_quiet: bool) -> Iterator[ParsedBatch]:
        skipped_counts: Counter[str] = Counter()
        has_flows = False
        for name, path in self.files.items():
            is_empty = True
            for parsed in stream_batches(path, self.options, name=name):
                parsed.batch.raise_first_error()
                skipped_counts += parsed.batch.skipped_counts
                is_empty = is_empty and not (parsed.batch.line_numbers or parsed.batch.skipped_counts.total())
                if parsed.batch.line_numbers:
                    has_flows = True
                    yield parsed
            if is_empty:
                raise make_no_flows_error(name, {})
        if not has_flows:
            raise make_no_flows_error(describe_sources(list(self.files)), skipped_counts)
        for line in [] if is_quiet else format_skipped_records(skipped_counts):
            print_stderr(line)
