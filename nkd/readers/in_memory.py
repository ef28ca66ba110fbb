"""Read files into memory as one table, inferring each column's type from all of its values."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nkd._utils.errors import InputError, format_list
from nkd._utils.files import PathLike
from nkd.readers.batch import DEFAULT_ENCODING, SURICATA_FLOW, ZEEK_CONN, RawBatch, ReadOptions, make_no_flows_error
from nkd.readers.column_builder import ColumnBuilder
from nkd.readers.directory import InputFiles, resolve_input_files
from nkd.readers.source import describe_sources, ensure_seekable, get_display_name
from nkd.schema import find_column_indices, find_missing_columns
from nkd.schema.timestamps import convert_dates, validate_time_format
from nkd.table import InvalidColumn, Text, to_categorical
from nkd.table.names import strip_duplicate_suffix
from nkd.table.values import UNSET_MARKER


class LoadedTable(NamedTuple):
    """The rows of one or more files.

    Attributes
    ----------
    columns : dict
        Numeric arrays and `Text`, of length `sum(row_counts)`. A column that has an invalid value, or that a later
        file lacks, is an `InvalidColumn`.
    row_counts : list of int
        The number of rows from each file or directory.
    skipped_counts : Counter
        The number of records that are not flows, by description.
    """

    columns: dict[str, Any]
    row_counts: list[int]
    skipped_counts: Counter[str]


def read(
    path: PathLike | Iterable[PathLike],
    *more: PathLike,
    encoding: str = DEFAULT_ENCODING,
    decimal: str | None = None,
    text: Collection[str] = (),
    time_format: str | None = None,
) -> Any:
    r"""Read one or more flow files, in any supported format, into a DataFrame.

    Parameters
    ----------
    path : path or iterable of paths
        "-" is standard input, and a directory stands for its flow files in time order. The first file defines the
        columns; later files are matched to it by name.
    *more : path
        Further files.
    encoding : str
        The encoding of text files; UTF-8 by default.
    decimal : {".", ","} or None
        The decimal mark. None infers it from the file.
    text : collection of str
        Columns to read as categorical, whatever their values.
    time_format : str or None
        As `--time-format`. Each column of such dates is returned as `datetime64` in UTC.

    Returns
    -------
    pandas.DataFrame of shape (row_count, column_count)
        Numeric and categorical columns.

    Raises
    ------
    InputError
        If a file is empty, malformed or lacks a column, or a numeric column has an invalid value.
    OSError
        If a file cannot be opened.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "flows.csv")
    ...     _ = path.write_text("duration;protocol\n0,5;tcp\n2;udp\n")
    ...     read(path).to_dict("list")
    {'duration': [0.5, 2.0], 'protocol': ['tcp', 'udp']}
    """
    validate_time_format(time_format)
    paths = [path, *more] if isinstance(path, str | os.PathLike) else [*path, *more]
    categorical_columns = [text] if isinstance(text, str) else list(text)
    table = read_files(
        paths,
        ReadOptions(
            categorical_columns=categorical_columns, encoding=encoding, decimal=decimal, time_format=time_format
        ),
    )
    if time_format is not None:
        for name, column in table.columns.items():
            table.columns[name] = convert_dates(column, time_format)
    return to_dataframe(table.columns)


def to_dataframe(columns: dict[str, Any]) -> Any:
    """Move `columns` into a DataFrame. The dict is emptied, so that no column is held twice."""
    return pd.DataFrame({name: _to_pandas_column(columns.pop(name)) for name in list(columns)}, copy=False)


def read_files(paths: Sequence[PathLike], options: ReadOptions, display_names: Sequence[str] = ()) -> LoadedTable:
    """Read every column of one or more files.

    Parameters
    ----------
    paths : sequence of paths
        Files or directories.
    options : ReadOptions
        The columns that it names are required and get the requested type. The others' types are inferred.
        Its `optional_columns` are NaN in the rows of a file that lacks them.
    display_names : sequence of str
        The files' names in messages; by default, their paths.

    Returns
    -------
    LoadedTable

    Raises
    ------
    InputError
        If `paths` is empty, or a file is malformed, has no flows or lacks a required column.
    """
    if not paths:
        raise InputError("no file was named; give one or more files of flow records")
    with ExitStack() as stack:
        # A column inferred as categorical may need a second pass for its raw strings, so a pipe is copied to a file.
        seekable_paths = [ensure_seekable(path, stack) for path in paths]
        names = display_names or list(map(get_display_name, paths))
        sources = [resolve_input_files(path, options, name) for path, name in zip(seekable_paths, names, strict=True)]
        table = _TableBuilder(sources, options._replace(read_all_columns=True))
        if len(table.record_types) > 1 and (preferred_types := table.record_types & {ZEEK_CONN, SURICATA_FLOW}):
            options = options._replace(record_type=min(preferred_types))  # as when the files are Zeek's *.log
            table = _TableBuilder(sources, options._replace(read_all_columns=True))
        if len(table.record_types) == 1:  # the second pass must select the same records
            options = options._replace(record_type=min(table.record_types))
        for builder in table.builders.values():
            builder.infer_type()
        if reread_names := [name for name, builder in table.builders.items() if builder.needs_second_pass]:
            second_pass = _TableBuilder(
                sources,
                options._replace(
                    numeric_columns=(),
                    categorical_columns=reread_names,
                    allow_missing_columns=True,
                    validate_first_batch=None,
                ),
            )
            if second_pass.row_counts != table.row_counts:
                raise InputError(
                    f"{describe_sources(names)} changed while it was read; read a copy, or a log that has been rotated"
                )
            for name in reread_names:
                table.builders[name].codes = second_pass.builders[name].codes
                table.builders[name].category_codes = second_pass.builders[name].category_codes

    columns = {name: table.builders.pop(name).build_column() for name in list(table.builders)}
    for name, source_name in table.missing_columns.items():
        if _is_duplicate_column(name, columns):  # CIC-IDS2017 has `Fwd Header Length.1`, and later data sets do not
            del columns[name]
            continue
        message = f"{source_name} has no column {format_list([name])}; give files that have the same columns"
        columns[name] = InvalidColumn(to_categorical(columns[name]), message)
    return LoadedTable(columns, table.row_counts, table.skipped_counts)


class _TableBuilder:
    """Makes one pass over `sources`, and fills a `ColumnBuilder` per column."""

    def __init__(self, sources: list[InputFiles], options: ReadOptions) -> None:
        self.builders = {name: ColumnBuilder(is_categorical=False) for name in options.optional_columns}
        self.optional_names = options.optional_columns
        self.is_categorical = dict.fromkeys(options.numeric_columns, False)
        self.is_categorical |= dict.fromkeys(options.categorical_columns, True)
        self.row_counts: list[int] = []
        self.skipped_counts: Counter[str] = Counter()
        self.missing_columns: dict[str, str] = {}  # maps a column to the first file that lacks it
        self.record_types: set[str] = set()
        for source in sources:
            self._add_source(source, options)
        if not any(self.row_counts):
            raise make_no_flows_error(describe_sources([source.name for source in sources]), self.skipped_counts)

    def _add_source(self, source: InputFiles, options: ReadOptions) -> None:
        self.row_counts.append(0)
        skipped_counts: Counter[str] = Counter()
        for batch in source.read_batches(options):
            batch.raise_first_error()
            skipped_counts += batch.skipped_counts
            if batch.line_numbers:
                self._add_batch(batch)
        if not (self.row_counts[-1] or skipped_counts):
            raise make_no_flows_error(source.name, skipped_counts)
        self.skipped_counts += skipped_counts

    def _add_batch(self, batch: RawBatch) -> None:
        """Append `batch`. Only the first batch, or a sparse one, can add columns."""
        names, previous_row_count = list(batch.columns), sum(self.row_counts)
        missing_names = find_missing_columns(names, list(self.builders))
        present_names = [name for name in self.builders if name not in missing_names]
        indices = find_column_indices(names, present_names, batch.source_name)
        for name, index in zip(present_names, indices, strict=True):
            self.builders[name].append_batch(batch, names[index])
        for name in missing_names:
            self.builders[name].append_missing(len(batch.line_numbers), UNSET_MARKER if batch.is_sparse else "")
            if not (batch.is_sparse or name in self.optional_names):
                self.missing_columns.setdefault(name, batch.source_name)
        if previous_row_count == 0 or batch.is_sparse:
            for name in [names[index] for index in sorted(set(range(len(names))) - set(indices))]:
                self.builders[name] = ColumnBuilder(self.is_categorical.get(name))
                self.builders[name].append_missing(previous_row_count, UNSET_MARKER)
                self.builders[name].append_batch(batch, name)
        self.row_counts[-1] += len(batch.line_numbers)
        if batch.record_type:
            self.record_types.add(batch.record_type)


def _is_duplicate_column(name: str, columns: dict[str, Any]) -> bool:
    """Return whether a numeric column with a `name` such as `rate.1` equals `rate` wherever it is not missing."""
    column, original = columns[name], columns.get(strip_duplicate_suffix(name))
    if column is original or not (isinstance(column, np.ndarray) and isinstance(original, np.ndarray)):
        return False
    return bool(((column == original) | np.isnan(column)).all())


def _to_pandas_column(column: Any) -> Any:
    """Convert `Text` to `pd.Categorical`, and raise the deferred error of an `InvalidColumn`."""
    if isinstance(column, InvalidColumn):
        raise InputError(column.error_message)
    if isinstance(column, Text):
        return pd.Categorical.from_codes(column.codes, pd.Index(column.values, dtype=object))
    return column
