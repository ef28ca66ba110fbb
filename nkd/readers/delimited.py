"""Reader for CSV and other delimiter-separated text."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import Any

from nkd.readers.batch import ReadOptions
from nkd.readers.decimals import DecimalMarkResolver
from nkd.readers.header import DelimitedHeader, clean_header_names, split_fields
from nkd.readers.line_reader import LineReader, ParseError
from nkd.readers.source import TextSource
from nkd.schema import normalise_name
from nkd.table.names import deduplicate_names

MAX_CONTINUATION_LINES = 100  # of a record with a quoted multi-line field
_TOTAL_LABELS = ("total", "totals", "sum", "grand total")
_UNIT = re.compile(
    r"|-|%|[(\[].*[)\]]|[mnuµ]?s|sec|(milli|micro)?seconds|min|h|[kKmMgG]?[bB](ytes|its|ps)?(/s)?|(packets|pkts)(/s)?|count"
)


class DelimitedReader(LineReader):
    """Reads delimited text in which the header may repeat, in any column order, and quoted fields may span lines."""

    has_quoting = True
    non_flow_markers: tuple[str, ...] = ()  # lower-case substrings; each of a tool's non-flow lines contains one

    def __init__(self, text_source: TextSource, options: ReadOptions, header: DelimitedHeader) -> None:
        super().__init__(text_source, options)
        self.header = header
        self.separator = header.separator
        self.title_lines = {line.lstrip("\ufeff") for line in text_source.head[: header.line_index]}
        self.decimal_marks = DecimalMarkResolver(options.decimal, header.separator, self._iter_head_rows)
        self.numeric_comma_pattern = re.compile(r'"[^",]*\d,\d[^"]*"' if self.separator == "," else r"\d,\d")
        self.searched_line_count = 0
        self.has_numeric_commas = False
        self.is_after_header = False
        self.list_keys: set[str] = set()  # of the columns with lists of integers, which are categorical
        self.set_header(header.names)
        if options.read_all_columns and not text_source.is_stream and self._has_numeric_commas():
            self.list_keys = self.decimal_marks.find_list_columns()
            self.set_header(header.names)

    def set_header(self, names: list[str], categorical_indices: Collection[int] = ()) -> None:
        list_indices = [index for index, name in enumerate(names) if normalise_name(name) in self.list_keys]
        super().set_header(names, [*categorical_indices, *list_indices])
        self.header_keys = {normalise_name(name) for name in self.names}
        # The header's longest word: a line without it is not a repeated header.
        self.header_marker = max(re.findall(r"[^\W_]+", " ".join(self.names).lower()), key=len, default="")

    def has_only_data_rows(self, text: str) -> bool:
        lowercase_text = text.lower()
        full_width_titles = [title.lower() for title in self.title_lines if self._has_full_width(title)]
        markers = (self.header_marker, *self.non_flow_markers, *full_width_titles)
        return not (self.is_after_header or any(marker in lowercase_text for marker in markers))

    def parse_line(self, line: str) -> list[str] | None:
        if line in self.title_lines:
            return None
        fields = self._read_record(line)
        if self._is_header(line, fields):
            self.set_header(clean_header_names(fields))
            self.is_after_header = True
            return None
        is_first_row, self.is_after_header = self.is_after_header, False
        if is_first_row and _is_unit_row(fields):
            self.batch.skipped_counts["lines of units"] += 1
            return None
        if fields[0].strip().lower().rstrip(":") in _TOTAL_LABELS and "" in fields[: len(self.names)]:
            raise ParseError("a row of totals is not a flow; remove it")
        is_comment = line.startswith(("#", "```")) and len(fields) != len(self.names)
        return None if is_comment else fields

    def get_number_parser(self, name: str) -> Callable[[Any], float]:
        return self.decimal_marks.make_parser(normalise_name(name), self._is_dot_ambiguous())

    def get_pandas_number_format(self) -> tuple[str, list[str]]:
        if not self._is_dot_ambiguous():
            return ".", list(self.column_indices)
        if self.text_source.is_stream and self.decimal_marks.explicit_mark is None:
            return ".", []  # inferring every column's mark could block on the stream
        marks = {name: self.decimal_marks.get_mark(normalise_name(name)) for name in self.column_indices}
        decimal = "," if "," in marks.values() else "."
        return decimal, [name for name, mark in marks.items() if mark == decimal]

    def _is_dot_ambiguous(self) -> bool:
        """Return whether the dot in a value such as `1.580` may be a thousands separator."""
        if self.decimal_marks.explicit_mark:
            return self.decimal_marks.explicit_mark == ","
        return self.decimal_marks.default_mark == "," or self._has_numeric_commas()

    def _has_numeric_commas(self) -> bool:
        """Return whether a field in the first lines, or those received so far, has a comma between digits."""
        new_lines = self.text_source.head[self.searched_line_count :]
        self.searched_line_count = len(self.text_source.head)
        self.has_numeric_commas = self.has_numeric_commas or any(map(self.numeric_comma_pattern.search, new_lines))
        return self.has_numeric_commas

    def _iter_head_rows(self) -> Iterator[dict[str, str]]:
        """Yield the data rows among the file's first lines, keyed by normalised column name."""
        keys = [normalise_name(name) for name in deduplicate_names(self.header.names)]
        for line in islice(self.text_source.peek_lines(), self.header.body_index, None):
            fields = split_fields(line, self.separator, lenient=True) or []
            if len(fields) >= len(keys) and not self._is_header(line, fields):
                yield dict(zip(keys, fields, strict=False))

    def _is_header(self, line: str, fields: list[str]) -> bool:
        """Return whether the `fields` of `line` include more than half of the column names."""
        if self.header_marker not in line.lower():
            return False
        return 2 * len(self.header_keys & set(map(normalise_name, fields))) > len(self.header_keys)

    def _read_record(self, line: str) -> list[str]:
        """Return the fields of the record that starts with `line`, consuming further lines while a quote is open."""
        continuation_count = 0
        record = line
        while (fields := split_fields(record, self.separator)) is None:
            next_line = self.peek_line(continuation_count)
            is_new_row = continuation_count == 0 and next_line is not None and self._has_full_width(line, next_line)
            if next_line is None or is_new_row or continuation_count == MAX_CONTINUATION_LINES:
                raise ParseError("a quote is never closed; correct or remove the line")
            record += "\n" + next_line
            continuation_count += 1
        for _ in range(continuation_count):
            self.consume_line()
        return fields

    def _has_full_width(self, *lines: str) -> bool:
        """Return whether each of `lines` has enough separators to be a complete row."""
        return all(line.count(self.separator) >= len(self.names) - 1 for line in lines)


def _is_unit_row(fields: list[str]) -> bool:
    """Return whether `fields` are units of measurement, such as `ms` or `(1/s)`."""
    return len(fields) > 1 and any(fields) and all(_UNIT.fullmatch(field.strip()) for field in fields)
