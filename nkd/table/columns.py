"""The internal table: a mapping from column names to numeric arrays or dictionary-encoded `Text` columns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress, count
from typing import Any, TypeAlias

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, sanitise_text
from nkd.table.values import parse_number

Columns: TypeAlias = Mapping[str, Any]


class Text:
    """A dictionary-encoded categorical column. Index it with an array or a slice to select rows.

    Parameters
    ----------
    codes : integer array of shape (row_count,)
        Each row's index into `values`, or -1 for a missing value.
    values : sequence
        The distinct values.

    Examples
    --------
    >>> column = Text(np.array([1, -1, 1]), ["tcp", "udp"])
    >>> column.get_value(0), column.count_values().tolist()
    ('udp', [0, 2])
    >>> column.map_values([6, 17], 0, int).tolist()
    [17, 0, 17]
    """

    def __init__(self, codes: Array, values: Sequence[Any]) -> None:
        self.codes = codes
        self.values = values

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> "Text":
        return Text(self.codes[rows], self.values)

    def get_value(self, row_index: int) -> Any:
        """Return the value at `row_index`, or None if it is missing."""
        return self.values[self.codes[row_index]] if self.codes[row_index] >= 0 else None

    def remove_unused_values(self) -> "Text":
        """Return a copy without the `values` that occur in no row."""
        is_used = self.count_values() > 0
        codes = self.map_values(is_used.cumsum() - 1, -1, np.intp)
        return Text(codes, list(compress(self.values, is_used.tolist())))

    def count_values(self) -> Array:
        """Return the row count of each of `values`, with shape (len(values),)."""
        return np.bincount(self.codes[self.codes >= 0], minlength=len(self.values))

    def map_values(self, lookup_table: Iterable[Any], fill_value: Any, dtype: Any) -> Array:
        """Replace each row's value by its entry in a lookup table.

        Parameters
        ----------
        lookup_table : iterable
            One entry for each of `values`.
        fill_value : scalar
            The result for a missing value.
        dtype : NumPy dtype

        Returns
        -------
        array of shape (row_count,)
        """
        return np.array([*lookup_table, fill_value], dtype).take(self.codes)


def to_categorical(column: Any) -> Text:
    """Dictionary-encode a column.

    Parameters
    ----------
    column : NumPy array, pandas column, list or Text, of shape (row_count,)

    Returns
    -------
    Text

    Raises
    ------
    InputError
        If a value is unhashable, such as a list.
    """
    if isinstance(column, Text):
        return column
    column = getattr(column, "array", column)  # unwraps a pandas Series
    if hasattr(column, "categories"):
        return Text(column.codes, column.categories.tolist())
    if hasattr(column, "factorize") and not _is_object_dtype(column.dtype):
        codes, values = column.factorize()
        return Text(codes, np.asarray(values, object).tolist())
    if get_dtype_kind(column) in "fiub":
        values, codes = np.unique(column, return_inverse=True)
        return Text(codes, values.tolist())

    row_values = np.asarray(column).tolist() if hasattr(column, "dtype") else column
    code_by_value: dict[Any, int] = defaultdict(count().__next__)  # a new value gets the next code
    try:
        codes = np.fromiter(map(code_by_value.__getitem__, row_values), np.intp, len(row_values))
    except TypeError as error:
        raise InputError(f"each value must be one number or one string ({error})") from None
    return Text(codes, list(code_by_value))


def _is_object_dtype(dtype: Any) -> bool:
    """Return whether `dtype` stores Python objects, which a dict factorises faster than pandas does.

    That includes pandas' string dtype without pyarrow.
    """
    return "object" in str(dtype) or getattr(dtype, "storage", None) == "python"


def to_numeric(column: Any, name: str) -> Array:
    """Convert a column to numbers. Strings are parsed, and durations become seconds.

    Parameters
    ----------
    column : NumPy array, pandas column, list or Text, of shape (row_count,)
    name : str
        The column's name, for error messages.

    Returns
    -------
    array of shape (row_count,)
        NaN marks a missing value.

    Raises
    ------
    InputError
        If a value is complex or is not a number.

    Examples
    --------
    >>> to_numeric(["1.5", "-", "0x10"], "src_bytes").tolist()
    [1.5, nan, 16.0]
    """
    dtype_kind = get_dtype_kind(column)
    if dtype_kind == "m":
        return np.asarray(np.asarray(column) / np.timedelta64(1, "s"))
    if dtype_kind in "fiub":
        values = np.asarray(column)
        if values.dtype.kind == "O":  # a nullable pandas dtype with a missing value
            return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
        return values
    if dtype_kind == "c":
        raise InputError(f"Complex data not supported: give {sanitise_text(name)} real numbers")
    categorical = to_categorical(column)
    distinct_numbers, is_invalid = parse_distinct_values(categorical)
    if (invalid_rows := find_invalid_rows(categorical, is_invalid)).size:
        raise InputError(format_invalid_value(categorical, name, invalid_rows[0]))
    return categorical.map_values(distinct_numbers, np.nan, np.float64)


def parse_distinct_values(column: Text, parse: Callable[[Any], float] = parse_number) -> tuple[Array, Array]:
    """Return the result of `parse` for each of `column.values`, and a mask of the values that it rejected."""
    numbers = np.full(len(column.values), np.nan)
    is_invalid = np.zeros(len(column.values), bool)
    for code, value in enumerate(column.values):
        try:
            numbers[code] = parse(value)
        except ValueError:
            is_invalid[code] = True
    return numbers, is_invalid


def find_invalid_rows(column: Text, is_invalid: Array) -> Array:
    """Return the indices of the rows whose value is marked in `is_invalid`, a mask over `column.values`."""
    return np.flatnonzero(column.map_values(is_invalid, False, bool) if is_invalid.any() else ())


def format_invalid_value(column: Text, name: str, row_index: int) -> str:
    """Return the error message for the non-numeric value at `row_index` of the column `name`."""
    return f'row {row_index}: {sanitise_text(name)} is "{sanitise_text(column.get_value(row_index))}", not a number'


def get_dtype_kind(column: Any) -> str:
    """Return NumPy's `dtype.kind` code for `column`. It is "O" (object) for a list and for `Text`."""
    return getattr(getattr(column, "dtype", None), "kind", "O")


def to_float32(values: Array) -> Array:
    """Round the array `values` to float32, as every export does. Overflow gives infinity, with no warning."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def find_unique_values(values: Array) -> Array:
    """Return `np.unique(values)`. `return_counts` makes NumPy sort instead of hash, which is up to 50 times as fast."""
    unique_values, _ = np.unique(values, return_counts=True)
    return unique_values


def count_rows(columns: Columns) -> int:
    """Return the number of rows in `columns`, which is 0 if there are no columns."""
    return len(next(iter(columns.values()), ()))


def take_rows(columns: Columns, rows: Array | slice) -> dict[str, Any]:
    """Return a table of the `rows` of `columns`, selected by an index array, a boolean mask or a slice."""
    return {name: column[rows] for name, column in columns.items()}


def concatenate_rows(tables: Sequence[Columns]) -> dict[str, Any]:
    """Concatenate tables vertically, merging the categories of `Text` columns.

    Parameters
    ----------
    tables : sequence of Columns
        At least one. Each must have the first one's columns, with the same types.

    Returns
    -------
    dict
        The first table's columns, with the rows of all `tables` in order.
    """
    result: dict[str, Any] = {}
    for name, first_column in tables[0].items():
        chunks = [table[name] for table in tables]
        if isinstance(first_column, Text):
            code_by_value: dict[Any, int] = defaultdict(count().__next__)
            codes = [chunk.map_values(map(code_by_value.__getitem__, chunk.values), -1, np.intp) for chunk in chunks]
            result[name] = Text(np.concatenate(codes), list(code_by_value))
        else:
            result[name] = np.concatenate(chunks)
    return result


def choose_values(mask: Array, if_true: Text, if_false: Text) -> Text:
    """Return the equivalent of `np.where` for two `Text` columns."""
    both: Text = concatenate_rows([{"": if_false}, {"": if_true}])[""]
    return both[np.arange(len(mask)) + len(mask) * mask].remove_unused_values()
