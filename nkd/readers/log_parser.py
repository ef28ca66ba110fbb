"""Parse the chunks of a Zeek or Suricata log. The state is a few header lines, so parsing can resume at any line."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nkd._utils.errors import InputError
from nkd.readers.batch import RawBatch, ReadOptions
from nkd.readers.follower import LogChunk
from nkd.readers.format_detection import select_event_reader
from nkd.readers.source import TextSource
from nkd.readers.stream import ParsedBatch, convert_batch
from nkd.readers.unsupported_formats import SYSLOG_PREFIX
from nkd.readers.zeek import ZeekReader

MAX_UNRECOGNISED_LINES = 10  # lines before the first header or event, after which the format is an error
_COMMENT_LINE = re.compile(r"\n(#.*)")
_DIRECTIVE = re.compile(r"#(separator|unset_field|empty_field|path|fields|types)\s")


class _PushedText(TextSource):
    """A stream that has only the `text` that was last assigned."""

    def __init__(self, name: str, head: list[str]) -> None:
        self.name, self.head, self.is_stream = name, head, True
        self.text: str | None = None

    def read_chunk(self) -> str | None:
        text, self.text = self.text, None
        return text


class LogParser:
    """Parses the chunks of one log, in order.

    Attributes
    ----------
    header : tuple of str
        Zeek's directives, or one JSON event that shows the format. It also applies to a later file that has none,
        such as a Zeek log after truncation.
    """

    def __init__(self, options: ReadOptions, header: tuple[str, ...] = ()) -> None:
        self.options, self.header = options, header
        self._reader: tuple[_PushedText, Iterator[RawBatch]] | None = None
        self._reader_line_count = self._unrecognised_count = 0
        self._is_validated = False
        self._sample: LogChunk | None = None  # the latest chunk that had flows

    def parse_chunk(self, chunk: LogChunk) -> Iterator[ParsedBatch]:
        """Yield the batches of `chunk`, with the line numbers of its file. Raise `InputError` if a column is absent."""
        text = chunk.data.decode(errors="backslashreplace").replace("\r", "").replace("\ufeff", "")
        line_number = chunk.first_line_number
        if line_number == 1:
            self._detect_events(text[: text.index("\n")])
        for index, segment in enumerate(_COMMENT_LINE.split("\n" + text[:-1])):
            if index % 2:
                self._apply_directive(segment)
                line_number += 1
            elif segment:
                for batch in self._parse_lines(segment[1:] + "\n", chunk.file_name, line_number):
                    self._sample = chunk if batch.line_numbers else self._sample
                    yield convert_batch(batch, self.options)
                line_number += segment.count("\n")

    def with_options(self, options: ReadOptions) -> "LogParser":
        """Return a parser that continues with `options`. Raise `InputError` if the latest flows do not suit them."""
        if self._sample:
            list(LogParser(options, self.header).parse_chunk(self._sample))
        parser = LogParser(options, self.header)
        parser._sample = self._sample
        return parser

    def _detect_events(self, line: str) -> bool:
        """If `line` is a JSON event of Zeek or Suricata, make it the header and return True."""
        if select_event_reader(line) is None:
            return False
        self.header, self._reader = (line,), None
        return True

    def _apply_directive(self, line: str) -> None:
        if not (match := _DIRECTIVE.match(line)):
            return
        if match[1] == "separator":
            self.header, self._reader = (line,), None
        elif all(other.startswith("#") for other in self.header):
            self.header = (*(other for other in self.header if not other.startswith(f"#{match[1]}")), line)
            self._reader = None

    def _has_format(self) -> bool:
        return any(line.startswith("#fields") or not line.startswith("#") for line in self.header)

    def _parse_lines(self, text: str, file_name: str, line_number: int) -> Iterator[RawBatch]:
        """Parse `text`, which has no directives and starts at `line_number`."""
        if not self._has_format():
            lines = text.split("\n")[:-1]
            count = next((index for index, line in enumerate(lines) if self._detect_events(line)), len(lines))
            yield self._skip_lines(lines[:count], file_name, line_number)
            text, line_number = "".join(f"{line}\n" for line in lines[count:]), line_number + count
        if not text:
            return
        source, batches = self._reader = self._reader or self._create_reader(file_name)
        source.text, source.name, shift = text, file_name, line_number - 1 - self._reader_line_count
        batch = next(batches)  # a reader gives one batch for a chunk that has no directives
        self._reader_line_count += text.count("\n")
        if batch.line_numbers and not self._is_validated and self.options.validate_first_batch:
            self.options.validate_first_batch(batch)
            self._is_validated = True
        yield replace(
            batch,
            line_numbers=[number + shift for number in batch.line_numbers],
            parse_errors={number + shift: message for number, message in batch.parse_errors.items()},
        )

    def _skip_lines(self, lines: list[str], file_name: str, line_number: int) -> RawBatch:
        """Return a batch that counts `lines`, which precede any header or event."""
        errors = {
            number: "the line precedes the log's header or first event"
            for number, line in enumerate(lines, line_number)
            if line.strip() and not SYSLOG_PREFIX.match(line)
        }
        self._unrecognised_count += len(errors)
        if self._unrecognised_count > MAX_UNRECOGNISED_LINES and not self._has_format():
            raise InputError(
                f"{file_name} is neither a Zeek log with its header nor Suricata's eve.json; "
                "pipe any other format to nkd predict - --group"
            )
        return RawBatch(file_name, parse_errors=errors)

    def _create_reader(self, file_name: str) -> tuple[_PushedText, Iterator[RawBatch]]:
        """Return the source and the batches of a reader that has been given `header`."""
        source = _PushedText(file_name, list(self.header))
        reader_class: Any = select_event_reader(self.header[0]) or ZeekReader
        reader, self._reader_line_count = reader_class(source, self.options), 0
        if reader_class is ZeekReader:
            source.text, self._reader_line_count = "".join(f"{line}\n" for line in self.header), len(self.header)
            list(reader.read_batches())
        return source, reader.read_batches()
