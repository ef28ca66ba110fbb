"""Read a file or a pipe, optionally compressed, in chunks of bytes or of lines."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import queue
import tempfile
import threading
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from nkd._utils.errors import InputError, sanitise_text
from nkd._utils.files import PathLike

CHUNK_BYTES = 2**21
SMALL_CHUNK_BYTES = 2**16  # for a pipe, and for a file's first chunk, which has the header and is parsed line by line
MAX_LINE_LENGTH = 2**20  # characters
LONG_LINE_SENTINEL = "\0too long"  # replaces a longer line, which is never held in memory
HEAD_LINE_COUNT = 1000  # lines from which the format, the header and the decimal marks are detected
MAGIC_BYTE_COUNT = 4  # enough to identify a binary format
POLL_SECONDS = 0.2
PollCallback: TypeAlias = Callable[[bool], None]
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {b"BZh": bz2.BZ2Decompressor, b"\xfd7zXZ": lzma.LZMADecompressor}


class UnsupportedFormatError(InputError):
    """A file is in no format that nkd reads, as opposed to being a damaged file of a known format."""


def is_stream_path(path: PathLike) -> bool:
    """Return whether `path` is standard input or a pipe, as opposed to a regular file or a directory."""
    return os.fspath(path) == "-" or (Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir()))


def get_display_name(path: PathLike) -> str:
    """Return the name of `path` in messages."""
    return "standard input" if os.fspath(path) == "-" else sanitise_text(os.fspath(path), 300)


def describe_sources(names: Sequence[str]) -> str:
    """Return the first of the display `names` and the count of the others, for messages."""
    return f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]


class ByteSource:
    """The decompressed bytes of a file or a pipe, as an iterator `chunks`. A pipe's are yielded as they arrive.

    `on_poll(is_idle)` is called on the reading thread after each wait for a pipe, which lasts at most POLL_SECONDS.
    `max_chunk_bytes` lowers CHUNK_BYTES, for a caller that reads only the start of a file.
    """

    def __init__(
        self,
        path: PathLike,
        name: str | None = None,
        on_poll: PollCallback | None = None,
        max_chunk_bytes: int | None = None,
    ) -> None:
        self.path = path
        self.max_chunk_bytes = max_chunk_bytes or CHUNK_BYTES
        self.name = name or get_display_name(path)
        self.is_stream = is_stream_path(path)
        self._file_chunks = self._read_decompressed()
        chunks = _poll_chunks(self._file_chunks, on_poll) if self.is_stream else self._file_chunks
        self.prefix = b""
        while len(self.prefix) < MAGIC_BYTE_COUNT and (chunk := next(chunks, None)) is not None:
            self.prefix += chunk
        self.chunks = chain([self.prefix], chunks)

    def close(self) -> None:
        """Close a regular file that was not read to its end. A pipe stays with the thread that reads it."""
        if not self.is_stream:
            self._file_chunks.close()

    @contextmanager
    def to_seekable_file(self) -> Iterator[Path]:
        """Yield the path of an uncompressed regular file with these bytes, making a temporary copy if necessary."""
        if not self.is_stream and not self.is_compressed:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="nkd-") as directory:
            with Path(directory, "input").open("wb") as copy:
                copy.writelines(self.chunks)
            yield Path(directory, "input")

    def _read_decompressed(self) -> Generator[bytes, None, None]:
        """Open `path`, detect any compression from its magic bytes, and yield decompressed chunks."""
        is_stdin = os.fspath(self.path) == "-"
        try:
            with ExitStack() as stack:
                raw_file = stack.enter_context(open(0 if is_stdin else self.path, "rb", closefd=not is_stdin))
                prefix = raw_file.peek()
                file: Any = raw_file
                if prefix.startswith(b"\x1f\x8b"):
                    file = stack.enter_context(gzip.open(raw_file))
                elif prefix.startswith(b"PK\3\4"):
                    if self.is_stream:
                        raise InputError(
                            f"{self.name} is a zip, which cannot be read from a pipe; give the file's path"
                        )
                    file = stack.enter_context(self._open_single_member(stack.enter_context(zipfile.ZipFile(raw_file))))
                factory = next((factory for magic, factory in _DECOMPRESSORS.items() if prefix.startswith(magic)), None)
                self.is_compressed = bool(factory) or file is not raw_file
                chunks = self._read_chunks(file)
                yield from _decompress_streams(chunks, factory, self.max_chunk_bytes) if factory else chunks
        except (EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            if getattr(error, "filename", None):
                raise
            raise InputError(f"{self.name} is truncated or corrupt ({error}); copy it again") from None

    def _read_chunks(self, file: Any) -> Iterator[bytes]:
        chunk_size = min(SMALL_CHUNK_BYTES, self.max_chunk_bytes)
        while chunk := file.read1(chunk_size) if self.is_stream else file.read(chunk_size):
            yield chunk
            chunk_size = chunk_size if self.is_stream else self.max_chunk_bytes

    def _open_single_member(self, archive: zipfile.ZipFile) -> Any:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise UnsupportedFormatError(
                f"{self.name} is a workbook or an archive of {len(names)} files; save or extract one as CSV"
            )
        return archive.open(names[0])


def ensure_seekable(path: PathLike, stack: ExitStack) -> PathLike:
    """Return `path`, or for a pipe the path of a temporary copy that exists until `stack` is closed."""
    return stack.enter_context(ByteSource(path).to_seekable_file()) if is_stream_path(path) else path


def _decompress_streams(
    chunks: Iterator[bytes], create_decompressor: Callable[[], Any], max_chunk_bytes: int
) -> Iterator[bytes]:
    """Decompress concatenated streams. `bz2.open` and `lzma.open` would stop silently at padding or corruption."""
    decompressor = create_decompressor()
    for compressed in chunks:
        while compressed or not (decompressor.eof or decompressor.needs_input):
            if decompressor.eof:
                compressed = compressed.lstrip(b"\0")
                if not compressed:
                    break
                decompressor = create_decompressor()
            yield decompressor.decompress(compressed, max_chunk_bytes)
            compressed = decompressor.unused_data if decompressor.eof else b""
    if not decompressor.eof:
        raise EOFError("it ends within a stream")


def _poll_chunks(chunks: Iterator[bytes], on_poll: PollCallback | None) -> Iterator[bytes]:
    """Read `chunks` on a background thread, and yield all the bytes available at each poll.

    That is one line from a slow writer, and a large chunk from a fast one.
    """
    chunk_queue: queue.Queue[bytes | Exception | None] = queue.Queue(max(CHUNK_BYTES // SMALL_CHUNK_BYTES, 1))

    def fill_queue() -> None:
        try:
            for chunk in chunks:
                chunk_queue.put(chunk)
            chunk_queue.put(None)
        except Exception as error:
            chunk_queue.put(error)

    threading.Thread(target=fill_queue, daemon=True).start()
    while True:
        try:
            items = [chunk_queue.get(timeout=POLL_SECONDS), *(chunk_queue.get() for _ in range(chunk_queue.qsize()))]
        except queue.Empty:
            items = []
        if on_poll:
            on_poll(not items)
        if not items:
            continue
        yield b"".join(item for item in items if isinstance(item, bytes))
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return


class TextSource:
    """A `ByteSource` decoded into chunks that end with a newline, with lookahead over its first lines."""

    def __init__(self, source: ByteSource, encoding: str) -> None:
        self.name = source.name
        self.is_stream = source.is_stream
        self._path, self._encoding = source.path, encoding
        self.head: list[str] = []  # the first HEAD_LINE_COUNT lines; on a stream, those received so far
        self._chunks = self._decode_chunks(source, encoding)
        self._buffered_chunks: deque[str] = deque()
        while not self.is_stream and len(self.head) < HEAD_LINE_COUNT and self._read_ahead():
            pass

    def peek_lines(self) -> Iterator[str]:
        """Yield the first HEAD_LINE_COUNT lines without consuming them. On a stream, block only for the next line."""
        for index in range(HEAD_LINE_COUNT):
            if index == len(self.head) and not self._read_ahead():
                return
            yield self.head[index]

    def read_chunk(self) -> str | None:
        """Return the next chunk of text, or None at the end."""
        return self._buffered_chunks.popleft() if self._buffered_chunks or self._read_ahead() else None

    def reread_chunks(self) -> Iterator[str]:
        """Yield all chunks of a regular file from its start, without affecting `read_chunk`."""
        with closing(ByteSource(self._path, self.name)) as source:
            yield from self._decode_chunks(source, self._encoding)

    def _read_ahead(self) -> bool:
        """Buffer one more chunk and extend `head`. Return False at the end of the source."""
        text = next(self._chunks, None)
        if text is not None:
            self._buffered_chunks.append(text)
            if remaining_count := HEAD_LINE_COUNT - len(self.head):
                self.head += text.split("\n", remaining_count)[:-1]
        return text is not None

    def _decode_chunks(self, source: ByteSource, encoding: str) -> Iterator[str]:
        """Yield complete lines with universal newlines, replacing an overlong line by LONG_LINE_SENTINEL."""
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f'unknown `encoding` "{sanitise_text(encoding)}"; try utf-8, utf-16 or cp1252') from None
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("backslashreplace"), True)
        partial_line, is_in_long_line = "", False
        for chunk in chain(source.chunks, [None]):
            try:
                text = partial_line + decoder.decode(chunk or b"", final=chunk is None)
            except UnicodeError as error:
                raise UnsupportedFormatError(
                    f"{self.name} is not {encoding} text ({error}); check `encoding`"
                ) from None
            if is_in_long_line:
                _, newline, text = text.partition("\n")
                is_in_long_line = not newline
            end = text.rfind("\n") + 1
            partial_line = text[end:]
            if end:
                yield text[:end]
            if len(partial_line) > MAX_LINE_LENGTH:
                partial_line, is_in_long_line = "", True
                yield LONG_LINE_SENTINEL + "\n"
        if partial_line:
            yield partial_line + "\n"


def find_line_error(line: str) -> str | None:
    """Return an error message if `line` is invalid in every format, because it is too long or binary."""
    if line == LONG_LINE_SENTINEL or len(line) > MAX_LINE_LENGTH:
        return f"the line is over {MAX_LINE_LENGTH:,} characters long; check the file's line endings"
    return "the line contains binary data; remove it" if "\0" in line else None
