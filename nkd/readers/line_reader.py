"""The base class for text formats with one row per line and a field separator.

pandas silently pads short lines and accepts long ones. It therefore parses only chunks in which every line is a
regular data row, and any other chunk is parsed line by line.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nkd._utils.errors import InputError
from nkd.readers.batch import RawBatch, ReadOptions, factorise_values
from nkd.readers.lazy import LazyColumn, LazyRows
from nkd.readers.source import TextSource, find_line_error
from nkd.schema.fields import DST_IP, SRC_IP
from nkd.table.adapters import to_table_view
from nkd.table.names import deduplicate_names
from nkd.table.values import UNSET_MARKER, WHITESPACE

BLANK_CHARACTERS = WHITESPACE + "\x1a\x0c\ufeff"
NO_MATCHING_FLOWS = "No matching flows"  # the line that nfdump writes in place of records, in every layout
MAX_LINES_WITHOUT_PANDAS = 20  # up to this count, parsing line by line takes less than pandas' overhead
PREFETCH_CHUNK_COUNT = 2
_QUOTED = re.compile(rb'"[^"\n]*"')
# A line that starts with one of these bytes is not blank, a comment or a row of totals.
_DATA_ROW_FIRST_BYTES = re.sub(rb"[^!-~]|[#\"tTsSgG]", b"", bytes(range(128)))
_ALL_BYTES = bytes(range(256))


class ParseError(Exception):
    """One line is malformed."""


class LineReader:
    """Reads a file in chunks. A subclass implements `has_only_data_rows` and `parse_line` for its format."""

    separator = ","
    has_quoting = False  # whether fields may be enclosed in double quotes
    record_type: str | None = None  # of the current rows, in a format that has several types
    has_skipped_header = False  # whether the file had a header for records that are not read

    def __init__(self, text_source: TextSource, options: ReadOptions) -> None:
        self.text_source = text_source
        self.options = options
        self.names: list[str] = []
        self.column_indices: dict[str, int] = {}  # of the columns to read
        self.categorical_indices: set[int] = set()  # as declared by the header
        self.line_number = 0  # of the last line consumed
        self.pending_lines: deque[str] = deque()
        self.batch = RawBatch(text_source.name)

    def has_only_data_rows(self, text: str) -> bool:
        """Return whether each line of `text` with the expected separator count is a row that pandas can parse."""
        raise NotImplementedError

    def normalise_separators(self, text: str) -> str:
        """Return `text` with `separator` between all of its fields, for pandas."""
        return text

    def parse_line(self, line: str) -> list[str] | None:
        """Return the fields of `line`, or None if it is not a data row. May call `set_header` or raise `ParseError`."""
        raise NotImplementedError

    def get_number_parser(self, name: str) -> Callable[[Any], float] | None:
        """Return the number parser for the column `name`, or None for the default."""
        return None

    def get_pandas_number_format(self) -> tuple[str, list[str]]:
        """Return the decimal mark for pandas, and the columns that it may parse as numbers."""
        return ".", list(self.column_indices)

    def set_header(self, names: list[str], categorical_indices: Collection[int] = ()) -> None:
        """Start a new header of `names`, which declares the columns at `categorical_indices` as non-numeric."""
        self.names = deduplicate_names(names)
        self.categorical_indices = set(categorical_indices)
        self.column_indices = self.options.resolve_columns(self.names, self.text_source.name)

    def read_batches(self) -> Iterator[RawBatch]:
        """Yield the file's batches. Unless it is a stream, pandas parses the next chunks in background threads."""
        prefetch_count = 0 if self.text_source.is_stream else PREFETCH_CHUNK_COUNT
        futures: deque[Future[RawBatch]] = deque()
        with ThreadPoolExecutor(PREFETCH_CHUNK_COUNT) as pool:
            while (text := self.text_source.read_chunk()) is not None:
                data = self.normalise_separators(text).encode(errors="backslashreplace")
                row_count = self._count_regular_rows(data) if self.names else 0
                use_pandas = row_count > MAX_LINES_WITHOUT_PANDAS and self.has_only_data_rows(text)
                if use_pandas:
                    futures.append(pool.submit(self._create_pandas_job(data, row_count)))
                while len(futures) > (prefetch_count if use_pandas else 0):
                    yield futures.popleft().result()
                if not use_pandas:
                    yield from self._parse_lines(text)
            yield from (future.result() for future in futures)
        if not (self.names or self.has_skipped_header):
            raise InputError(f"{self.text_source.name} has no column names; give the whole file, with its header")

    def peek_line(self, index: int) -> str | None:
        """Return the pending line at `index` without consuming it, or None past the end of the file."""
        while index >= len(self.pending_lines) and (text := self.text_source.read_chunk()) is not None:
            self.pending_lines.extend(text.split("\n")[:-1])
        return self.pending_lines[index] if index < len(self.pending_lines) else None

    def consume_line(self) -> str:
        """Remove and return the next pending line."""
        self.line_number += 1
        return self.pending_lines.popleft()

    def _count_regular_rows(self, data: bytes) -> int:
        """Count the lines of `data`, or return 0 if any has the wrong field count or is blank, a comment or totals."""
        separator = self.separator.encode()
        if len(separator) != 1 or len(self.names) < 2:
            return 0
        unquoted_data = _QUOTED.sub(b"x", data) if self.has_quoting and b'"' in data else data
        structural_bytes = separator + (b'\n\0"' if self.has_quoting else b"\n\0")
        structure = unquoted_data.translate(None, _ALL_BYTES.translate(None, structural_bytes))
        row_structure = separator * (len(self.names) - 1) + b"\n"
        row_count = len(structure) // len(row_structure)
        if structure != row_structure * row_count:
            return 0
        octets = np.frombuffer(data, np.uint8)
        first_bytes = octets[np.flatnonzero(octets[:-1] == ord("\n")) + 1].tobytes() + data[:1]
        if not first_bytes.translate(None, _DATA_ROW_FIRST_BYTES.replace(separator, b"")):
            return row_count
        blank_line = rb"(?:[^!#-~\n]|%s)*\n" % re.escape(separator)  # no printable ASCII except quotes and separators
        return 0 if re.search(rb'\n(?:%s|#|[ "]*(?i:total|sum|grand))' % blank_line, b"\n" + data) else row_count

    def _create_pandas_job(self, data: bytes, row_count: int) -> Callable[[], RawBatch]:
        """Consume the `row_count` regular rows in `data`, and return a function that parses them on any thread."""
        batch, column_indices = self._start_batch(), self.column_indices
        batch.line_numbers = range(self.line_number + 1, self.line_number + 1 + row_count)
        self.line_number += row_count
        decimal, parsable_names = self.get_pandas_number_format()
        lazy_indices = {name: index for name, index in column_indices.items() if self.options.is_extra_column(name)}
        typed_fields = self.options.typed_columns or {}
        typed_indices = {name: index for name, index in lazy_indices.items() if name in typed_fields}
        eager_indices = {name: index for name, index in column_indices.items() if name not in lazy_indices}
        eager_indices |= typed_indices
        address_names = {name for name in typed_indices if typed_fields[name] in (SRC_IP, DST_IP)}
        declared_names = set(batch.declared_categorical) - set(self.options.numeric_columns)
        string_names = {*self.options.categorical_columns, *declared_names, *address_names}
        string_indices = {
            index for name, index in eager_indices.items() if name in string_names or name not in parsable_names
        }
        numeric_indices = {column_indices[name] for name in (*self.options.numeric_columns, *typed_indices)}
        has_quotes = self.has_quoting and b'"' in data
        pandas_options = {
            "sep": self.separator,
            "names": range(len(self.names)),
            "index_col": False,
            "quoting": csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE,
            "skipinitialspace": has_quotes and self.separator not in " \t",
            "decimal": decimal,
            "keep_default_na": False,
            "low_memory": False,
        }
        quote_error = batch.format_error(
            batch.line_numbers[0], "a quote on or shortly after this line is unbalanced; correct it"
        )
        parse = partial(_parse_columns, pandas_options, quote_error)

        def parse_batch() -> RawBatch:
            columns = parse(eager_indices, string_indices, numeric_indices, data, row_count)
            batch.typed_columns = {name: columns[name] for name in typed_indices}
            if lazy_indices:
                lazy_rows = LazyRows(data, partial(parse, lazy_indices, set(lazy_indices.values()), set()))
                columns |= {name: LazyColumn(lazy_rows, name) for name in lazy_indices}
            batch.columns = {name: columns[name] for name in column_indices}
            return batch

        return parse_batch

    def _parse_lines(self, text: str) -> Iterator[RawBatch]:
        """Parse `text` line by line, starting a new batch at each header."""
        self.pending_lines.extend(text.split("\n")[:-1])
        while self.pending_lines:
            column_count, column_indices, batch = len(self.names), self.column_indices, self._start_batch()
            rows: dict[int, list[str]] = {}
            while self.pending_lines and self.column_indices is column_indices:
                line_number = self.line_number + 1
                try:
                    if fields := self._parse_row(self.consume_line()):
                        rows[line_number] = fields
                except (ParseError, csv.Error) as error:
                    batch.parse_errors[line_number] = str(error)
            batch.line_numbers = list(rows)
            columns = list(zip(*rows.values(), strict=True)) or [()] * column_count
            batch.columns = {name: factorise_values(columns[index]) for name, index in column_indices.items()}
            yield batch

    def _parse_row(self, line: str) -> list[str] | None:
        """Return one field per column, or None if `line` is not a data row. Raise `ParseError` if it is malformed."""
        if message := find_line_error(line):
            raise ParseError(message)
        fields = self.parse_line(line.lstrip("\ufeff"))
        if fields is None or "".join(fields).strip(BLANK_CHARACTERS) in ("", NO_MATCHING_FLOWS):
            return None
        column_count = len(self.names)
        if len(fields) < column_count or "".join(fields[column_count:]).strip(BLANK_CHARACTERS):
            raise ParseError(f"{len(fields)} fields where {column_count} were expected; correct or remove the line")
        return fields[:column_count]

    def _start_batch(self) -> RawBatch:
        """Set `batch` to an empty batch for the current header, and return it."""
        declared_names = {name for name, index in self.column_indices.items() if index in self.categorical_indices}
        self.batch = RawBatch(
            self.text_source.name,
            declared_categorical=declared_names,
            get_number_parser=self.get_number_parser,
            record_type=self.record_type,
        )
        return self.batch


def _parse_columns(
    pandas_options: dict[str, Any],
    quote_error: str,
    indices: dict[str, int],
    string_indices: set[int],
    numeric_indices: set[int],
    lines: bytes,
    line_count: int,
) -> dict[str, Any]:
    """Parse the columns at `indices` of `lines`. Those not in `string_indices` are numbers if all their values are."""
    frame = pd.read_csv(
        io.BytesIO(lines),
        usecols=sorted(set(indices.values())),
        dtype=dict.fromkeys(string_indices, object),  # with "category", pandas may parse 007 as 7
        na_values=dict.fromkeys(numeric_indices - string_indices, ("", UNSET_MARKER, "NaN")),
        **pandas_options,
    )
    if indices and len(frame) != line_count:
        raise InputError(quote_error)
    view = to_table_view(frame)
    columns = {name: view.get_column(view.names.index(index)) for name, index in indices.items()}
    return {
        name: np.asarray(column) if column.dtype.kind in "fiub" else factorise_values(column)
        for name, column in columns.items()
    }
