"""Serialise rows as JSON lines, or as CSV that is safe from formula injection and terminal escape sequences."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import sanitise_text
from nkd.table import Text, to_categorical
from nkd.table.names import deduplicate_names
from nkd.table.values import UNSET_MARKER, format_category

FLOAT32_FORMAT, FLOAT64_FORMAT = "%.7g", "%.15g"
_SAFE_TEXT = re.compile(r"\w[\w.:+/ -]*", re.ASCII)  # needs no escaping: addresses, timestamps
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|-")
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]+)?([eE][+-]?[0-9]{1,2})?")
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+@-])")  # some spreadsheets also start a cell at a semicolon
_ESCAPED_FORMULA = re.compile(r"(^|;)'(?=[\s\"]*[=+@-])")
_AT_NAME = re.compile(r"@[a-z_]+", re.ASCII | re.IGNORECASE)
_NEEDS_QUOTES = re.compile(r'[,;"]')


class NumericText(Text):
    """A column of timestamps, ports or counts. JSON output writes each value as a number if it is a valid one."""


class InputCategories(Text):
    """A categorical input column. JSON output writes a blank as "", as null is read back as the category `-`."""


def format_input_column(column: Array | Text) -> Array | Text:
    """Return a model's input column in a form that is written without loss."""
    if isinstance(column, Text):
        compact = column.remove_unused_values()
        return InputCategories(compact.codes, compact.values)
    if np.isfinite(column).all():
        return column.astype(np.float64)
    distinct = to_categorical(column.astype(np.float64))
    return NumericText(
        distinct.codes, [None if np.isnan(value) else FLOAT64_FORMAT % value for value in distinct.values]
    )


def format_csv_field(value: object) -> str:
    """Return `value` as a CSV field, with control characters escaped and an apostrophe before any formula."""
    if isinstance(value, tuple):
        value = "; ".join(value)
    text = value if isinstance(value, str) else format_category(value)
    if text.isalnum() or _SAFE_TEXT.fullmatch(text) or _NUMBER.fullmatch(text.strip(" ")):
        return text
    if not text.isprintable():
        text = sanitise_text(text, len(text))
    text = _FORMULA.sub(r"\1'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def format_csv_line(values: Sequence[object]) -> str:
    """Return `values` as one line of CSV."""
    return ",".join(map(format_csv_field, values)) + "\n"


def format_csv_header(names: Sequence[str]) -> str:
    """Return `names` as one line of CSV. A name such as `@timestamp` calls no function, so it is not escaped."""
    return ",".join(name if _AT_NAME.fullmatch(name) else format_csv_field(name) for name in names) + "\n"


def unescape_formulas(field: str) -> str:
    """Remove from `field` the apostrophes that `format_csv_field` inserts before a formula."""
    return _ESCAPED_FORMULA.sub(r"\1", field)


class CsvFormat:
    """Formats columns as CSV. Each column is a `Text` or a numeric array."""

    def format_header(self, names: Sequence[str]) -> str:
        return format_csv_header(names)

    def format_rows(self, names: Sequence[str], columns: Sequence[Any]) -> str:
        return _fill_template(",".join(map(_get_placeholder, columns)), columns, lambda column: format_csv_field)


class JsonLinesFormat:
    """Formats the same columns as JSON lines. A missing value becomes null, and a tuple becomes an array."""

    def format_header(self, names: Sequence[str]) -> str:
        return ""

    def format_rows(self, names: Sequence[str], columns: Sequence[Any]) -> str:
        keys = [json.dumps(name).replace("%", "%%") for name in deduplicate_names(names)]
        fields = ",".join(f"{key}:{_get_placeholder(column)}" for key, column in zip(keys, columns, strict=True))
        formatters = {NumericText: _format_json_number, InputCategories: _format_json_category}
        return _fill_template(
            "{" + fields + "}", columns, lambda column: formatters.get(type(column), _format_json_value)
        )


def _format_json_value(value: object) -> str:
    if isinstance(value, tuple):
        return json.dumps(value, separators=(",", ":"))
    text = value if isinstance(value, str) else format_category(value)
    return "null" if text in ("", UNSET_MARKER) else json.dumps(text)


def _format_json_category(value: object) -> str:
    return _format_json_value(value) if format_category(value) else '""'


def _format_json_number(value: object) -> str:
    text = format_category(value)
    return text if _JSON_NUMBER.fullmatch(text) else _format_json_value(text)


def _get_placeholder(column: Any) -> str:
    if isinstance(column, Text) or column.dtype.kind != "f":
        return "%s"
    return FLOAT32_FORMAT if column.dtype == np.float32 else FLOAT64_FORMAT


def _fill_template(
    template: str, columns: Sequence[Any], get_formatter: Callable[[Text], Callable[[object], str]]
) -> str:
    """Apply the %-format `template` to each row of `columns`. `get_formatter` gives a `Text` column's formatter."""
    values = np.empty((len(columns[0]), len(columns)), object)
    for index, column in enumerate(columns):
        if isinstance(column, Text):
            format_value = get_formatter(column)
            column = column.map_values(map(format_value, column.values), format_value(None), object)
        values[:, index] = column
    return (f"{template}\n" * len(values)) % tuple(values.ravel().tolist())  # twice as fast as one % for each row
