"""Infer whether a column is numeric or categorical from all of its values, for in-memory tables and for files."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nkd._utils.arrays import Array
from nkd.table.adapters import to_table_view, validate_column_lengths
from nkd.table.columns import (
    Text,
    find_invalid_rows,
    format_invalid_value,
    get_dtype_kind,
    parse_distinct_values,
    to_categorical,
    to_numeric,
)
from nkd.table.names import deduplicate_names

MAX_NUMERIC_CATEGORIES = 50  # distinct numbers in a categorical column that mixes words and numbers
# Words among numbers are invalid values, not categories, up to this count or this fraction of the number count.
MAX_STRAY_WORD_COUNT, MAX_STRAY_WORD_FRACTION = 2, 0.1
_FORMATTED_NUMBER = re.compile(  # a number in a format that nkd does not parse, and so not a word
    r"[(+\u2212-]?[$€£]?\d[\d ']*([.,]\d+)?\s?[%)€]?-?"  # 1,234 or 17% or (12)
    r"|[+-]?[1-9]\d{0,2}([.,]\d{3}){1,2}(,\d+)?"  # 82.005.000, but not an IP address
)


class InvalidColumn(Text):
    """A column that cannot be used, such as a numeric one with an invalid value. The error is deferred until its use.

    Parameters
    ----------
    column : Text
        The raw values.
    error_message : str
        The message to raise if the column is needed.
    """

    def __init__(self, column: Text, error_message: str) -> None:
        super().__init__(column.codes, column.values)
        self.error_message = error_message

    def __getitem__(self, rows: Array | slice) -> "InvalidColumn":
        return InvalidColumn(super().__getitem__(rows), self.error_message)


class TypeInferrer:
    """Accumulates one column's parsed values, batch by batch, and infers whether it is numeric or categorical."""

    def __init__(self) -> None:
        self.error_message: str | None = None  # for the first value that is not a number
        self._buffer = bytearray()  # float64; grows in place, so that a large file is never held twice
        self._invalid_count = 0
        self._word_count = 0  # invalid values that do not match _FORMATTED_NUMBER

    @property
    def numeric_values(self) -> Array:
        """All observed values as float64, with NaN for a missing or invalid one."""
        return np.frombuffer(self._buffer, np.float64)

    def observe_values(
        self, column: Any, numeric_values: Array, is_invalid: Array | None, format_error: Callable[[int], str]
    ) -> None:
        """Add one batch: the raw `column` and the `numeric_values` parsed from it.

        If `column` is `Text`, `is_invalid` marks its distinct values that are not numbers, and `format_error` gives
        the error message for a row index. Otherwise `is_invalid` is None.
        """
        self._buffer += np.ascontiguousarray(numeric_values, np.float64).data
        if is_invalid is None or not (invalid_rows := find_invalid_rows(column, is_invalid)).size:
            return
        self.error_message = self.error_message or format_error(int(invalid_rows[0]))
        self._invalid_count += len(invalid_rows)
        codes = np.flatnonzero(is_invalid).tolist()
        word_codes = [code for code in codes if not _FORMATTED_NUMBER.fullmatch(str(column.values[code]).strip())]
        self._word_count += int(column.count_values()[word_codes].sum())

    def is_categorical(self) -> bool:
        """Return whether the column has no numbers, more words than numbers, or words among codes, as 6, 17, icmp.

        A column whose values are mostly numbers in an unsupported format is numeric, so that they are an error.
        """
        is_number = ~np.isnan(self.numeric_values)
        number_count = int(np.count_nonzero(is_number))
        is_nearly_empty = self._invalid_count <= MAX_STRAY_WORD_COUNT and 2 * self._invalid_count < len(is_number)
        if self._word_count > number_count or (not number_count and (is_nearly_empty or not self._invalid_count)):
            return True
        has_many_words = self._word_count > max(MAX_STRAY_WORD_COUNT, MAX_STRAY_WORD_FRACTION * number_count)
        return has_many_words and len(np.unique(self.numeric_values[is_number])) <= MAX_NUMERIC_CATEGORIES


def to_columns(table: Any) -> dict[str, Any]:
    """Convert any table to typed columns.

    Parameters
    ----------
    table : table-like
        A pandas, Arrow or Polars table, a mapping of columns, a list of records, or an array of shape
        (row_count, column_count), whose columns are named x0, x1, x2.

    Returns
    -------
    dict
        A numeric array, `Text` or `InvalidColumn` of length row_count under each name.

    Raises
    ------
    InputError
        If `table` is not two-dimensional, or its columns differ in length.

    Examples
    --------
    >>> columns = to_columns({"bytes": ["60", "1500"], "protocol": ["tcp", "udp"]})
    >>> columns["bytes"].tolist(), columns["protocol"].values
    ([60.0, 1500.0], ['tcp', 'udp'])
    """
    view = to_table_view(table)
    names = [f"x{index}" for index in view.names] if view.is_positional else deduplicate_names(view.names)
    columns = {name: view.get_column(index) for index, name in enumerate(names)}
    validate_column_lengths(columns)
    return {name: _convert_column(name, column) for name, column in columns.items()}


def _convert_column(name: str, column: Any) -> Array | Text:
    """Keep the type of a numeric or categorical `column`, and infer the type of one that holds Python objects."""
    if isinstance(column, Text) or str(getattr(column, "dtype", "")) == "category":
        return to_categorical(column)
    if get_dtype_kind(column) in "fiubmc":
        return to_numeric(column, name)
    if get_dtype_kind(column) == "M":  # datetimes are never features
        return to_categorical(np.asarray(column).astype(str))

    categorical = to_categorical(column)
    distinct_numbers, is_invalid = parse_distinct_values(categorical)
    numeric_values = categorical.map_values(distinct_numbers, np.nan, np.float64)
    inferrer = TypeInferrer()
    inferrer.observe_values(categorical, numeric_values, is_invalid, partial(format_invalid_value, categorical, name))
    if inferrer.is_categorical():
        return categorical
    return InvalidColumn(categorical, inferrer.error_message) if inferrer.error_message else numeric_values
