"""Atomic file writes, by renaming a temporary file, that never replace a read-only file, a device or a pipe."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from nkd._utils.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_STEM_LENGTH = 100  # keeps a temporary file's name within the file system's limit
MAX_SYMLINK_DEPTH = 40  # as in Linux
_DESCRIPTOR_PATTERN = re.compile(r"(?:/dev|/proc/\d+(?:/task/\d+)?)/fd/(\d+)")
_WRITE_PERMISSION_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def find_descriptor(path: PathLike) -> int | None:
    """Return the file descriptor that a `path` such as `-` or /dev/stdout refers to, or None."""
    if os.fspath(path) == "-":
        return 1
    link = Path(path).absolute()
    for _ in range(MAX_SYMLINK_DEPTH):
        link = Path(os.path.realpath(link.parent), link.name)
        if match := _DESCRIPTOR_PATTERN.fullmatch(link.as_posix()):
            return int(match[1])
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return None


def check_writable(path: PathLike) -> None:
    """Raise the error that writing to `path` would raise, so that a command can fail before its work."""
    target = Path(path)
    if find_descriptor(path) is not None:
        return
    if target.is_dir() or not target.parent.is_dir():
        raise InputError(f"cannot write {path}: give a file name in a directory that exists")
    _check_not_read_only(target)
    if target.is_file() or not target.exists():
        with _create_temporary_file(path):
            pass


@contextmanager
def open_atomically(path: PathLike, append: bool = False) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only if the block succeeds. With `append`, append directly.

    Only a regular file is replaced. A descriptor, a device or a pipe is written to directly.
    """
    target, descriptor = Path(path), find_descriptor(path)
    if descriptor == 1:
        sys.stdout.flush()
        yield sys.stdout.buffer
        return
    if descriptor is None:
        _check_not_read_only(target)
    if descriptor is not None or append or (target.exists() and not target.is_file()):
        with target.open("ab" if append or descriptor is not None else "wb") as stream:
            yield stream
        return
    with _create_temporary_file(path) as temporary_path:
        with temporary_path.open("wb") as stream:
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(os.path.realpath(target))


def write_atomically(path: PathLike, content: str | bytes) -> None:
    """Write `content` to `path` atomically, encoding a string as UTF-8."""
    with open_atomically(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def _check_not_read_only(target: Path) -> None:
    """Check the permission bits explicitly, because both a rename and the superuser ignore them."""
    if target.exists() and not (target.stat().st_mode & _WRITE_PERMISSION_BITS and os.access(target, os.W_OK)):
        raise InputError(f"{target} is read-only; make it writable, or choose another file")


@contextmanager
def _create_temporary_file(path: PathLike) -> Iterator[Path]:
    """Yield a new empty file in the directory of `path`, and delete it on exit. An `OSError` names `path`."""
    target = Path(os.path.realpath(path))
    temporary_path = target.with_name(f".{target.name[:MAX_STEM_LENGTH]}.{os.urandom(4).hex()}.partial")
    try:
        temporary_path.touch(exist_ok=False)
        yield temporary_path
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = os.fspath(path)
        raise
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()
