"""The interface that all readers share: `ReadOptions` in, `RawBatch` out."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nkd._utils.arrays import Array
from nkd._utils.errors import InputError, sanitise_text
from nkd.model import Timeouts
from nkd.schema import find_column_indices, find_missing_columns
from nkd.table import Text
from nkd.table.columns import parse_distinct_values
from nkd.table.values import parse_number

DEFAULT_ENCODING = "utf-8-sig"
MAX_COLUMNS = 2000
# The types of flow record in logs that have several types. Zeek's other logs are named in the same way.
ZEEK_CONN, SURICATA_FLOW, SURICATA_NETFLOW = "Zeek conn", "Suricata flow", "Suricata netflow"


class ReadOptions(NamedTuple):
    """Which columns to read, and how to decode them.

    Attributes
    ----------
    numeric_columns : sequence of str
        Columns to read as numbers.
    categorical_columns : sequence of str
        Columns to read as raw strings, even if their values look numeric.
    optional_columns : sequence of str
        Columns to read as numbers if a file has them. They must pass `extra_column_filter`.
    typed_columns : mapping from column name to canonical field, or None
        Columns that pass `extra_column_filter` and are needed in every row; see `RawBatch.typed_columns`.
    read_all_columns : bool
        Whether to read all other columns too.
    extra_column_filter : callable or None
        A predicate on column names that selects further columns, which are read as raw strings.
    allow_missing_columns : bool
        Whether a file may lack some of `categorical_columns`.
    encoding : str
        The encoding of text files.
    decimal : {".", ","} or None
        The decimal mark. None infers it for each column.
    timeouts : Timeouts or None
        The flow timeouts for a packet capture. None selects the defaults.
    record_type : str or None
        The records to read from a Zeek or Suricata log, such as ZEEK_CONN. None selects them by the columns requested,
        or else by the file's contents.
    validate_first_batch : callable or None
        Called with each file's first `RawBatch` that has rows. Its `InputError` gets the file's name.
    time_format : str or None
    field_overrides : mapping from field to column name, or None
        These two determine the times by which a directory's files are ordered.
    """

    numeric_columns: Sequence[str] = ()
    categorical_columns: Sequence[str] = ()
    read_all_columns: bool = False
    extra_column_filter: Callable[[str], bool] | None = None
    allow_missing_columns: bool = False
    encoding: str = DEFAULT_ENCODING
    decimal: str | None = None
    timeouts: Timeouts | None = None
    record_type: str | None = None
    validate_first_batch: "Callable[[RawBatch], None] | None" = None
    time_format: str | None = None
    field_overrides: Mapping[str, str | None] | None = None
    optional_columns: Sequence[str] = ()
    typed_columns: Mapping[str, str] | None = None

    @property
    def column_names(self) -> list[str]:
        """The columns requested by name, without duplicates."""
        return list(dict.fromkeys([*self.numeric_columns, *self.categorical_columns]))

    def resolve_columns(self, names: Sequence[str], source_name: str) -> dict[str, int]:
        """Map each column to read to its index in a file's `names`. Raise `InputError` if one is missing."""
        if len(names) > MAX_COLUMNS:
            raise InputError(f"{source_name} has {len(names):,} columns; nkd reads at most {MAX_COLUMNS:,}")
        numeric_indices = find_column_indices(names, self.numeric_columns, source_name)
        indices = dict(zip(self.numeric_columns, numeric_indices, strict=True))
        missing_names = find_missing_columns(names, self.categorical_columns) if self.allow_missing_columns else []
        indices |= {
            name: find_column_indices(names, [name], source_name)[0]
            for name in self.categorical_columns
            if name not in missing_names
        }
        requested_names = {index: name for name, index in indices.items()}
        if self.read_all_columns:
            return {requested_names.get(index, name): index for index, name in enumerate(names)}
        return indices | {
            name: index
            for index, name in enumerate(names)
            if index not in requested_names and self.is_extra_column(name)
        }

    def is_extra_column(self, name: str) -> bool:
        """Return whether `name` is not requested by name, but passes `extra_column_filter`."""
        if self.extra_column_filter is None or name in self.numeric_columns or name in self.categorical_columns:
            return False
        return self.extra_column_filter(name)


class NoFlowsError(InputError):
    """A file is valid, but none of its records or packets gives a flow."""


def make_no_flows_error(source_name: str, skipped_counts: Mapping[str, int]) -> NoFlowsError:
    """Return the error for input with no flows, which lists its `skipped_counts`."""
    skipped = ", ".join(f"{count:,} {description}" for description, count in skipped_counts.items() if count)
    contents = f"no flows, only {skipped}" if skipped else "no flows"
    return NoFlowsError(f"{source_name} has {contents}; give a file of flow records")


class AmbiguousNumberError(ValueError):
    """A value depends on an unknown decimal mark or service name. The message replaces "not a number" in errors."""


def get_default_number_parser(name: str) -> None:
    """Return None, which selects `parse_number` for the column `name`."""


@dataclass
class RawBatch:
    """Consecutive rows of one file, before type conversion.

    Attributes
    ----------
    source_name : str
        The file's name in messages.
    columns : dict
        Columns of length row_count: an array if the reader parsed every value as a number, and `Text` otherwise.
    line_numbers : sequence of int, of length row_count
        Each row's 1-based location in the file.
    parse_errors : dict
        An error message for each malformed line, by line number.
    skipped_counts : Counter
        The number of records that are not flows, by description.
    declared_categorical : collection of str
        The columns that the file declares as non-numeric.
    is_sparse : bool
        Whether the format omits fields that have no value.
    location_unit : {"line", "row", "flow"}
        What `line_numbers` count.
    get_number_parser : callable
        Maps a column name to the parser of its values, or to None for `parse_number`.
    record_type : str or None
        The type of the rows of a Zeek or Suricata log, such as ZEEK_CONN.
    typed_columns : dict
        Faster equivalents of some of `columns`, which are parsed in full, and as numbers where possible.
    is_first : bool
        Whether `stream_batches` gave it first for its path.
    """

    source_name: str
    columns: dict[str, Any] = field(default_factory=dict)
    line_numbers: Sequence[int] = ()
    parse_errors: dict[int, str] = field(default_factory=dict)
    skipped_counts: Counter[str] = field(default_factory=Counter)
    declared_categorical: Collection[str] = ()
    is_sparse: bool = False
    location_unit: str = "line"
    get_number_parser: Callable[[str], Callable[[Any], float] | None] = get_default_number_parser
    record_type: str | None = None
    typed_columns: dict[str, Any] = field(default_factory=dict)
    is_first: bool = False

    def parse_numbers(self, name: str) -> tuple[Array, Array | None]:
        """Return the column `name` as numbers and, if it is `Text`, a mask of its `values` that are invalid."""
        column = self.columns[name]
        if not isinstance(column, Text):
            return column, None
        distinct_numbers, is_invalid = parse_distinct_values(column, self.get_number_parser(name) or parse_number)
        return column.map_values(distinct_numbers, np.nan, np.float64), is_invalid

    def format_invalid_value(self, name: str, row_index: int) -> str:
        """Return the error message for the non-numeric value at `row_index` of the column `name`."""
        value = self.columns[name].get_value(row_index)
        reason = "not a number"
        try:
            (self.get_number_parser(name) or parse_number)(value)
        except AmbiguousNumberError as error:
            reason = str(error)
        except ValueError:
            pass
        return f'{sanitise_text(name)} is "{sanitise_text(value)}", {reason}'

    def raise_first_error(self) -> None:
        """Raise `InputError` for the first of `parse_errors`, if there are any."""
        if self.parse_errors:
            raise InputError(self.format_error(*min(self.parse_errors.items())))

    def format_error(self, line_number: int, message: str) -> str:
        """Prefix `message` with the file name and `line_number`."""
        return f"{self.source_name} {self.location_unit} {line_number}: {message}"


def factorise_values(values: Any) -> Text:
    """Dictionary-encode a list or an array of `values` with pandas."""
    codes, distinct_values = pd.factorize(np.asarray(values, object))
    return Text(codes, distinct_values.tolist())
