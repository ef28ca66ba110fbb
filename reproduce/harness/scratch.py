"""Temporary directories for a study's intermediate files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield the path of an empty directory, and delete it on exit."""
    with TemporaryDirectory() as directory:
        yield Path(directory)
