"""Find and open the files into which a log was rotated."""

import bz2
import gzip
import hashlib
import lzma
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

HEAD_BYTES = 4096  # the prefix that identifies a file under any name and compression
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_DATE_DIRECTORY = re.compile(r"\d{4}-\d\d-\d\d")
_ROTATION_LABEL = r"[._-]\d[\d._:T-]*"


class RotatedFile(NamedTuple):
    """A rotated file. Instances sort from the oldest to the newest."""

    modified_ns: int
    negated_number: int  # logrotate gives the oldest file the highest number, which breaks a tie in `modified_ns`
    path: Path
    inode: int


def list_rotated_files(log_path: Path, min_modified_ns: int) -> list[RotatedFile]:
    """Return the rotated files of `log_path` that were modified at or after `min_modified_ns`, the oldest first.

    For conn.log these are names such as conn.log.1, conn.log-20310403.gz and conn.09:00:00-10:00:00.log.gz. They are
    in its directory or, if that is zeekctl's `current`, in the directories beside it that are named by date.
    """
    name, stem, suffix = map(re.escape, (log_path.name, log_path.stem, log_path.suffix))
    pattern = re.compile(
        rf"(?:{name}\.(\d{{1,4}})|{name}{_ROTATION_LABEL}|{stem}{_ROTATION_LABEL}{suffix})(?:\.gz|\.bz2|\.xz)?"
    )
    directories = [log_path.parent]
    if log_path.parent.name == "current":
        dated = _scan_directory(log_path.parent.parent, _DATE_DIRECTORY, min_modified_ns)
        directories += [path for path, _, _ in dated]
    return sorted(
        RotatedFile(status.st_mtime_ns, -int(match[1] or 0), path, status.st_ino)
        for directory in directories
        for path, match, status in _scan_directory(directory, pattern, min_modified_ns)
        if path.is_file()
    )


def open_log_file(path: Path) -> Any:
    """Open `path` as a seekable binary file, which is decompressed if its suffix names a compression."""
    return _OPENERS[path.suffix](path) if is_compressed(path) else path.open("rb", buffering=0)


def is_compressed(path: Path) -> bool:
    """Return whether the suffix of `path` names a compression that `open_log_file` reads."""
    return path.suffix in _OPENERS


def read_range(file: Any, start: int, stop: int) -> bytes:
    """Return the bytes of `file` from `start`, or 0 if that is negative, to `stop`; none if it is corrupt there."""
    try:
        file.seek(max(start, 0))
        data: bytes = file.read(stop - max(start, 0))
    except DECOMPRESSION_ERRORS:
        return b""
    return data


def compute_digest(data: bytes) -> str:
    """Return a 64-bit hash of `data`, in hexadecimal."""
    return hashlib.sha256(data).hexdigest()[:16]


def _scan_directory(
    directory: Path, pattern: re.Pattern[str], min_modified_ns: int
) -> list[tuple[Path, re.Match[str], os.stat_result]]:
    """Return the entries of `directory` whose names match `pattern`, and that were modified since `min_modified_ns`."""
    entries = []
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(directory) as iterator:
        for entry in iterator:
            if match := pattern.fullmatch(entry.name):
                with suppress(FileNotFoundError):
                    if (status := entry.stat()).st_mtime_ns >= min_modified_ns:
                        entries.append((Path(entry.path), match, status))
    return entries
