"""Detect the separator and the header line of a delimited file, skipping any title lines."""

import csv
import re
from collections import Counter
from typing import NamedTuple

from nkd.data.schema import CATEGORIES, FEATURES
from nkd.table.values import WHITESPACE

SEPARATORS = ",\t;|"
MAX_SAMPLE_LINES = 60  # non-empty lines examined
MIN_HEADERLESS_LINES = 4  # data lines at the start of a stream after which it is taken to have no header
_KDD_NAMES = [*FEATURES, "label", "difficulty"]
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?")


class DelimitedHeader(NamedTuple):
    """A delimited file's separator and column names."""

    separator: str
    names: list[str]  # empty if the file has no header and no known layout
    line_index: int  # of the header, or of the first row if there is no header
    body_index: int  # of the first line after the header


class _SampledLine(NamedTuple):
    line_index: int
    fields: list[str]
    filled_count: int  # non-empty fields
    numeric_count: int


def split_fields(line: str, separator: str, lenient: bool = False) -> list[str] | None:
    """Return the fields of `line`, or None if it ends inside quotes. With `lenient`, `csv.Error` gives None too."""
    if '"' not in line:
        return line.split(separator)
    reader = csv.reader([line, ""], delimiter=separator, skipinitialspace=separator != " ")
    try:
        fields = next(reader)
    except csv.Error:
        if lenient:
            return None
        raise
    return fields if reader.line_num == 1 else None


def clean_header_names(fields: list[str]) -> list[str]:
    """Return header `fields` as names: drop a leading `#` and trailing empty fields, and name other empty ones."""
    names = [field.strip(WHITESPACE + "\ufeff") for field in fields]
    names[0] = names[0].removeprefix("#").strip(WHITESPACE + '"')
    while names and not names[-1]:
        names.pop()
    return [name or f"Unnamed: {index}" for index, name in enumerate(names)]


def find_header(lines: list[str], is_complete: bool) -> DelimitedHeader | None:
    """Return the header among `lines`, or None if they are too few to distinguish it from a title.

    `is_complete` is False while a stream may deliver more lines.
    """
    sample = [(index, line) for index, line in enumerate(lines) if line.strip(WHITESPACE + SEPARATORS + '"')]
    sample = sample[:MAX_SAMPLE_LINES]
    is_complete = is_complete or len(sample) == MAX_SAMPLE_LINES
    candidates = []
    for separator in SEPARATORS:
        rows = [_analyse_line(index, line, separator) for index, line in sample]
        width_counts = Counter(len(row.fields) for row in rows)
        # The score is the largest number of separators in lines of equal width.
        score = max(((width - 1) * count for width, count in width_counts.items()), default=0)
        if score and (header := _select_header(rows, separator, is_complete)):
            candidates.append((bool(header.names), score, header))
    if candidates:
        return max(candidates, key=lambda candidate: candidate[:2])[2]

    has_one_name = len(sample) > 1 and not any(separator in sample[0][1] for separator in SEPARATORS)
    is_single_column = is_complete or (has_one_name and _NUMBER.fullmatch(sample[-1][1].strip()))
    if not (sample and is_single_column):
        return None
    index, line = sample[0]
    return DelimitedHeader(",", [] if _NUMBER.fullmatch(line.strip()) else clean_header_names([line]), index, index + 1)


def _analyse_line(line_index: int, line: str, separator: str) -> _SampledLine:
    """Split `line` and count its non-empty and numeric fields. pandas' default names 0, 1, 2 are not numeric."""
    fields = [field.strip(WHITESPACE) for field in split_fields(line, separator, lenient=True) or [line]]
    is_default_header = ["0", "1", "2"] in (fields[:3], fields[1:4]) and fields.count("0") == 1
    numeric_count = 0 if is_default_header else sum(1 for field in fields if _NUMBER.fullmatch(field))
    return _SampledLine(line_index, fields, sum(1 for field in fields if field), numeric_count)


def _select_header(rows: list[_SampledLine], separator: str, is_complete: bool) -> DelimitedHeader | None:
    """Select the line with the most non-empty fields before the first data row.

    A data row has more than half of the maximum `filled_count` and `numeric_count` of `rows`.
    """
    max_filled = max(row.filled_count for row in rows)
    max_numeric = max(row.numeric_count for row in rows)
    data_rows = [row for row in rows if 2 * row.numeric_count > max_numeric and 2 * row.filled_count > max_filled]
    candidates = [row for row in rows if not data_rows or row.line_index < data_rows[0].line_index]
    best = max(candidates, key=lambda row: (row.filled_count, -row.numeric_count, -row.line_index), default=None)
    if best and 2 * best.filled_count > max_filled and 4 * best.numeric_count <= best.filled_count:
        has_next_row = any(row.line_index > best.line_index and len(row.fields) >= best.filled_count for row in rows)
        if is_complete or has_next_row:
            return DelimitedHeader(separator, clean_header_names(best.fields), best.line_index, best.line_index + 1)
        return None

    first_row = data_rows[0] if data_rows else rows[-1]
    fields = clean_header_names(first_row.fields)
    if _is_kdd_layout(fields):
        return DelimitedHeader(separator, _KDD_NAMES[: len(fields)], first_row.line_index, first_row.line_index)
    if is_complete or len(rows) >= MIN_HEADERLESS_LINES:
        return DelimitedHeader(separator, [], first_row.line_index, first_row.line_index)
    return None


def _is_kdd_layout(fields: list[str]) -> bool:
    """Return whether `fields` are a duration, three categories, the other features, and optional label columns."""
    if not len(FEATURES) <= len(fields) <= len(_KDD_NAMES):
        return False
    categories = fields[1 : 1 + len(CATEGORIES)]
    return bool(_NUMBER.fullmatch(fields[0])) and not any(_NUMBER.fullmatch(field) for field in categories)
