"""The files that `nkd monitor` writes: its output, and its state with a lock."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nkd._utils.errors import InputError
from nkd._utils.files import check_writable, find_descriptor, open_atomically
from nkd.cli.existing_output import is_nonempty_file
from nkd.monitoring.checkpoint import OWNER_ONLY_MODE
from nkd.readers.source import get_display_name, is_stream_path
from nkd.report.ecs import LINE_PREFIX

MAX_OUTPUT_LINE_BYTES = 2**21  # a roll-up with 10,000 IPv6 sources is under half of this


def resolve_state_path(state: str | None, output: str, input_paths: Sequence[str]) -> Path:
    """Return `state`, or by default a path beside `output`. Raise `InputError` if it or `output` cannot be used."""
    if state is None and _is_special_file(output):
        raise InputError("the output is not a regular file, so the checkpoint has no default path; pass `state`")
    state = state or f"{output}.state"
    if _is_special_file(state):
        raise InputError(f"`state` must be a regular file, not {get_display_name(state)}")
    check_writable(state)
    for path, other_paths in ((output, input_paths), (state, [*input_paths, output])):
        if any(Path(path).resolve() == Path(other_path).resolve() for other_path in other_paths):
            raise InputError(f"{get_display_name(path)} is given for two purposes; choose another file to write")
    return Path(state).resolve()


@contextmanager
def lock_state(state_path: Path) -> Iterator[None]:
    """Hold an exclusive lock for `state_path`, which ends with the process. Raise `InputError` if another has it."""
    descriptor = os.open(f"{state_path}.lock", os.O_RDWR | os.O_CREAT, OWNER_ONLY_MODE)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another nkd monitor is using {get_display_name(state_path)}; stop it, or choose another output"
            ) from None
        yield
    finally:
        os.close(descriptor)


def prepare_output(output: str) -> None:
    """Create `output`, or remove a last line that a killed process left incomplete, which will be written again.

    Raise `InputError` if the file has another format.
    """
    if is_nonempty_file(output):
        with Path(output).open("r+b") as file:
            if not LINE_PREFIX.startswith(file.read(len(LINE_PREFIX))):
                raise InputError(
                    f"cannot append to {get_display_name(output)}: nkd monitor did not write it; choose another file"
                )
            start = file.seek(max(file.seek(0, os.SEEK_END) - MAX_OUTPUT_LINE_BYTES, 0))
            tail = file.read()
            if not tail.endswith(b"\n"):
                file.truncate(start + tail.rfind(b"\n") + 1)
    if not _is_special_file(output):
        append_output(output, "")


def append_output(output: str, text: str) -> None:
    """Append `text` durably. The file is opened for each call, so rotating it needs no signal."""
    try:
        with open_atomically(output, append=True) as file:
            file.write(text.encode())
            file.flush()
            if not _is_special_file(output):
                os.fsync(file.fileno())
    except OSError as error:
        error.filename = error.filename or output
        raise


def _is_special_file(path: str) -> bool:
    return find_descriptor(path) is not None or is_stream_path(path)
