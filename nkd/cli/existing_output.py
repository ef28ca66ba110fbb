"""Inspect an output file that already exists, so that a command loses none of its alarms or labels."""

import re
from contextlib import closing
from pathlib import Path

from nkd._utils.errors import InputError
from nkd._utils.files import find_descriptor
from nkd.preprocessing.label_roles import is_blank_label
from nkd.readers import ReadOptions, stream_batches
from nkd.readers.source import get_display_name
from nkd.report.annotation_file import LABEL_COLUMN
from nkd.schema import normalise_name
from nkd.table import to_categorical

_INCIDENT_NUMBER = re.compile(rb'(?:\{"incident":)?(\d{1,18}),')


def is_nonempty_file(output: str) -> bool:
    """Return whether `output` names a regular file that has content."""
    return find_descriptor(output) is None and Path(output).is_file() and Path(output).stat().st_size > 0


def make_append_prefix(output: str, header: str) -> str:
    """Return what must precede the records appended to `output`. `header` is empty for JSON lines.

    Raise `InputError` if the file has another header or format.
    """
    if not is_nonempty_file(output):
        return header
    with Path(output).open("rb") as file:
        first_line = file.readline(len(header.encode()) + 1024).decode("utf-8-sig", "replace")
        file.seek(-1, 2)
        ends_with_newline = file.read() == b"\n"
    if not (first_line.rstrip() == header.rstrip() if header else first_line.startswith("{")):
        raise InputError(
            f"cannot append to {get_display_name(output)}: its columns or format differ from this run's output; "
            "move it, or choose another file"
        )
    return "" if ends_with_newline else "\n"


def find_last_incident_number(output: str) -> int:
    """Return the highest incident number in `output`, or 0."""
    if not is_nonempty_file(output):
        return 0
    with Path(output).open("rb") as file:
        return max((int(match[1]) for match in map(_INCIDENT_NUMBER.match, file) if match), default=0)


def validate_no_labels(output: str, replace_unreadable: bool = False) -> None:
    """Raise `InputError` if replacing `output` would erase a value in its label column."""
    try:
        if not (is_nonempty_file(output) and _has_labels(output)):
            return
        problem = "holds labels"
    except InputError:
        if replace_unreadable:
            return
        problem = "cannot be read, and may hold labels"
    raise InputError(f"{get_display_name(output)} {problem}; move or delete it, or choose another output file")


def _has_labels(path: str) -> bool:
    """Return whether the file at `path` has a label column with any non-blank value."""
    options = ReadOptions(extra_column_filter=lambda name: normalise_name(name) == LABEL_COLUMN)
    with closing(stream_batches(path, options)) as batches:
        for batch, _ in batches:
            if batch.line_numbers and not batch.columns:
                return False
            if not all(
                is_blank_label(value) for column in batch.columns.values() for value in to_categorical(column).values
            ):
                return True
            batch.raise_first_error()
    return False
