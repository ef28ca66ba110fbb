"""Read columns of known names and types batch by batch, in constant memory."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from nkd._utils.files import PathLike
from nkd._utils.memory import raise_malloc_mmap_threshold
from nkd.readers.batch import RawBatch, ReadOptions
from nkd.readers.directory import resolve_input_files
from nkd.readers.source import PollCallback
from nkd.schema.column_matching import find_spellings
from nkd.schema.fields import COUNTER_FIELDS, DURATION
from nkd.table import Columns, Text, to_categorical
from nkd.table.columns import find_invalid_rows


class ParsedBatch(NamedTuple):
    """A batch with its columns converted to the requested types.

    Attributes
    ----------
    batch : RawBatch
        The raw columns, line numbers and parse errors.
    columns : Columns
        The requested columns, or none if the batch has no rows. An invalid number is NaN here, and is recorded in
        `batch.parse_errors`.
    """

    batch: RawBatch
    columns: Columns


def stream_batches(
    path: PathLike,
    options: ReadOptions,
    keep: Sequence[str] = (),
    name: str | None = None,
    on_poll: PollCallback | None = None,
) -> Generator[ParsedBatch, None, None]:
    """Read a file, a pipe or the flow files of a directory, one batch at a time.

    Parameters
    ----------
    path : path
        "-" is standard input.
    options : ReadOptions
    keep : sequence of str
        Further required columns, which are read as raw strings into `batch.columns` only.
    name : str or None
        The file's name in messages; by default, its path.
    on_poll : callable or None
        Called with `is_idle` after each wait for a pipe.

    Yields
    ------
    ParsedBatch
        Malformed lines are left in `batch.parse_errors` for the caller to handle.

    Raises
    ------
    InputError
        If a column is missing, or the file is corrupt or in an unsupported format.
    """
    raise_malloc_mmap_threshold()
    reader_options = options._replace(categorical_columns=[*options.categorical_columns, *keep])
    for index, batch in enumerate(resolve_input_files(path, options, name).read_batches(reader_options, on_poll)):
        batch.is_first = index == 0
        yield convert_batch(batch, options)


def convert_batch(batch: RawBatch, options: ReadOptions) -> ParsedBatch:
    """Convert the columns that `options` request, and add each invalid number to `batch.parse_errors`."""
    if not batch.line_numbers:
        return ParsedBatch(batch, {})
    columns: dict[str, Any] = {
        column_name: to_categorical(batch.columns[column_name]) for column_name in options.categorical_columns
    }
    spellings = {name: name for name in options.numeric_columns}
    spellings |= find_spellings(list(batch.columns), options.optional_columns)
    for requested_name, column_name in spellings.items():
        columns[requested_name], is_invalid = batch.parse_numbers(column_name)
        if is_invalid is not None:
            for row_index in find_invalid_rows(batch.columns[column_name], is_invalid).tolist():
                message = batch.format_invalid_value(column_name, row_index)
                batch.parse_errors.setdefault(batch.line_numbers[row_index], message)
    for column_name, field in (options.typed_columns or {}).items():
        column = batch.typed_columns.get(column_name, batch.columns.get(column_name))
        if field in (DURATION, *COUNTER_FIELDS) and isinstance(column, Text):  # it may have a decimal comma
            batch.typed_columns[column_name] = batch.parse_numbers(column_name)[0]
    return ParsedBatch(batch, columns)
