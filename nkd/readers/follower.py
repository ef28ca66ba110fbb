"""Read the complete lines of a growing log across its rotations, from a position that can be stored.

A file is recognised by its contents, since rotation may rename, copy or compress it, and inode numbers are reused.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from nkd.readers.rotated_files import (
    DECOMPRESSION_ERRORS,
    HEAD_BYTES,
    compute_digest,
    is_compressed,
    list_rotated_files,
    open_log_file,
    read_range,
)
from nkd.readers.source import LONG_LINE_SENTINEL, MAX_LINE_LENGTH, get_display_name

READ_BYTES = 2**20
TAIL_BYTES = 1024  # before a position, which must be unchanged for reading to continue there
MAX_FINISHED_FILES = 1000
MAX_OPEN_CANDIDATES = 8  # the oldest unfinished files, among which the current one is sought
MODIFIED_TOLERANCE_NS = 2 * 10**9  # a compressor may round a file's modification time


class LogPosition(NamedTuple):
    """The end of the last line that was read.

    Attributes
    ----------
    modified_ns : int
        The current file's modification time. Older rotated files precede it.
    finished_digests : tuple of str
        The digests of the first HEAD_BYTES of the latest files that precede it.
    offset, line_count : int
        The uncompressed bytes and the lines of the current file that were read.
    tail_digest : str
        The digest of the TAIL_BYTES before `offset`.
    """

    modified_ns: int
    finished_digests: tuple[str, ...]
    offset: int = 0
    line_count: int = 0
    tail_digest: str = compute_digest(b"")


class LogChunk(NamedTuple):
    """Consecutive complete lines of one file."""

    data: bytes
    file_name: str
    first_line_number: int


class LogFollower:
    """Reads the log at `path` from `position`, or with None from the start of its current file.

    `on_warning` receives a message whenever lines may have been lost.
    """

    def __init__(self, path: Path, position: LogPosition | None, on_warning: Callable[[str], None]) -> None:
        self.path, self._on_warning = path.absolute(), on_warning
        self.position = position or self._create_start_position()
        self._file: Any = None
        self._file_path = self.path
        self._head = b""  # the first HEAD_BYTES of the current file
        self._read_offset = 0  # beyond `position.offset` by the length of an incomplete line
        self._buffer = b""  # up to TAIL_BYTES before the incomplete line, and then that line or, if overlong, its end
        self._unreadable_paths: set[Path] = set()

    def read_chunk(self) -> LogChunk | None:
        """Return the next lines and advance `position`, or return None if there are none yet. It never blocks."""
        while self._file or self._open_current_file():
            has_successor = self._has_successor()  # tested first, as the writer may append until it changes files
            data = self._read_bytes()
            if data is None:
                self.close()
            elif data:
                if chunk := self._take_lines(data):
                    return chunk
            elif not has_successor:
                if not self.position.offset and self._read_offset < TAIL_BYTES:
                    self.close()  # the start of a line is too little by which to detect a truncation
                break
            elif self._read_offset > self.position.offset:
                return self._take_lines(b"", is_final=True)
            else:
                self._finish_file()
        return None

    def count_unread_bytes(self) -> int:
        """Return the size on disk of what remains of the current file and of those after it."""
        if not self._file:
            return 0
        status, sizes = os.fstat(self._file.fileno()), {}
        for path in [*(file.path for file in list_rotated_files(self.path, status.st_mtime_ns + 1)), self.path]:
            with suppress(OSError):
                sizes[path.stat().st_ino] = path.stat().st_size
        sizes[status.st_ino] = max(status.st_size - os.lseek(self._file.fileno(), 0, os.SEEK_CUR), 0)
        return sum(sizes.values())

    def close(self) -> None:
        """Close the current file. The next `read_chunk` finds it again."""
        if self._file:
            self._file.close()
        self._file = None

    def _create_start_position(self) -> LogPosition:
        """Return a position that every existing rotated file precedes."""
        modified_ns = time.time_ns()
        with suppress(FileNotFoundError):
            modified_ns = min(self.path.stat().st_mtime_ns, modified_ns)
        digests = []
        for rotated in list_rotated_files(self.path, modified_ns - MODIFIED_TOLERANCE_NS):
            with suppress(OSError), open_log_file(rotated.path) as file:
                digests.append(compute_digest(read_range(file, 0, HEAD_BYTES)))
        return LogPosition(modified_ns, tuple(digests))

    def _open_current_file(self) -> bool:
        """Open the file of `position`, or else the oldest one after it. Return False if there is none yet."""
        with ExitStack() as stack:
            candidates = self._open_candidates(stack)
            if not candidates:
                return False
            offset = self.position.offset
            for path, file in candidates:
                tail = read_range(file, offset - TAIL_BYTES, offset)
                if compute_digest(tail) == self.position.tail_digest:
                    self._file_path = path
                    break
            else:
                self._on_warning(
                    f"{get_display_name(self.path)} was truncated or replaced after line {self.position.line_count:,}, "
                    "and no rotated copy was found; any later lines of that file are lost"
                )
                self.position = LogPosition(self.position.modified_ns, self.position.finished_digests)
                (self._file_path, file), tail = candidates[0], b""
            self._head = read_range(file, 0, HEAD_BYTES)
            file.seek(self.position.offset)
            stack.pop_all()
        for _, other_file in candidates:
            if other_file is not file:
                other_file.close()
        self._file, self._buffer, self._read_offset = file, tail, self.position.offset
        return True

    def _open_candidates(self, stack: ExitStack) -> list[tuple[Path, Any]]:
        """Open the unfinished files that have contents, in order. Return none if a rotation is in progress."""
        min_modified_ns = self.position.modified_ns - MODIFIED_TOLERANCE_NS
        rotated_files, live_head = list_rotated_files(self.path, min_modified_ns), b""
        with suppress(FileNotFoundError):
            live_file = stack.enter_context(self.path.open("rb", buffering=0))
            live_head = read_range(live_file, 0, HEAD_BYTES)
        candidates, digests = [], set(self.position.finished_digests)
        for path in (rotated.path for rotated in rotated_files):
            try:
                with open_log_file(path) as file:
                    head = read_range(file, 0, HEAD_BYTES)
                if compute_digest(head) not in digests and not live_head.startswith(head):
                    digests.add(compute_digest(head))
                    candidates.append((path, stack.enter_context(open_log_file(path))))
            except FileNotFoundError:
                return []
            except OSError as error:
                if path not in self._unreadable_paths:
                    self._unreadable_paths.add(path)
                    self._on_warning(f"skipped {get_display_name(path)}: {error.strerror or error}")
            if len(candidates) == MAX_OPEN_CANDIDATES:
                break
        current_files = list_rotated_files(self.path, min_modified_ns)
        if {(file.path, file.inode) for file in current_files} != {(file.path, file.inode) for file in rotated_files}:
            return []
        return [*candidates, (self.path, live_file)] if live_head else candidates

    def _has_successor(self) -> bool:
        """Return whether a later file has contents, which shows that the writer has left the current one."""
        status = os.fstat(self._file.fileno())
        with suppress(FileNotFoundError):
            live_status = self.path.stat()
            if os.path.samestat(status, live_status):
                return False
            if live_status.st_size:
                return True
        with ExitStack() as stack:
            heads = {read_range(file, 0, HEAD_BYTES) for _, file in self._open_candidates(stack)}
        return any(not (head.startswith(self._head) or self._head.startswith(head)) for head in heads)

    def _read_bytes(self) -> bytes | None:
        """Return the next bytes of the current file, or None if it has been truncated."""
        try:
            data: bytes = self._file.read(READ_BYTES)
        except DECOMPRESSION_ERRORS as error:
            if not is_compressed(self._file_path):
                raise
            self._on_warning(f"{get_display_name(self._file_path)} is corrupt ({error}); its later lines are lost")
            self._finish_file()
            return None
        if not is_compressed(self._file_path):
            tail = self._buffer[-TAIL_BYTES:]
            if os.pread(self._file.fileno(), len(tail), self._read_offset - len(tail)) != tail:
                return None
        if data:
            self.position = self.position._replace(modified_ns=os.fstat(self._file.fileno()).st_mtime_ns)
        return data

    def _take_lines(self, data: bytes, is_final: bool = False) -> LogChunk | None:
        """Append `data`, and return the lines that it completes. `is_final` completes a line with no newline."""
        incomplete_size = self._read_offset - self.position.offset
        is_overlong = incomplete_size > MAX_LINE_LENGTH
        if self._read_offset < HEAD_BYTES:
            self._head = (self._head[: self._read_offset] + data)[:HEAD_BYTES]
        self._read_offset += len(data)
        if is_overlong:
            self._buffer = self._buffer[-TAIL_BYTES:]
        buffer, data_start = self._buffer + data, len(self._buffer)
        stop = len(buffer) if is_final else buffer.rfind(b"\n", data_start) + 1
        self._buffer = buffer[max(stop - TAIL_BYTES, 0) :]
        if not stop:
            return None
        lines = buffer[data_start if is_overlong else data_start - incomplete_size : stop] + b"\n" * is_final
        if is_overlong:
            lines = LONG_LINE_SENTINEL.encode() + lines[lines.index(b"\n") :]
        chunk = LogChunk(lines, get_display_name(self._file_path), self.position.line_count + 1)
        self.position = self.position._replace(
            offset=self._read_offset - (len(buffer) - stop),
            line_count=self.position.line_count + lines.count(b"\n"),
            tail_digest=compute_digest(buffer[max(stop - TAIL_BYTES, 0) : stop]),
        )
        return chunk

    def _finish_file(self) -> None:
        """Move `position` to the start of the next file, unless the log was replaced by a copy of the current one."""
        head, offset = self._head, self.position.offset
        self.close()
        with suppress(FileNotFoundError), self.path.open("rb", buffering=0) as live_file:
            tail, live_head = read_range(live_file, offset - TAIL_BYTES, offset), read_range(live_file, 0, HEAD_BYTES)
            if tail and live_head.startswith(head) and compute_digest(tail) == self.position.tail_digest:
                return
        digests = (*self.position.finished_digests, compute_digest(head))[-MAX_FINISHED_FILES:]
        self.position = LogPosition(self.position.modified_ns, digests)
