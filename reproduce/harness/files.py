"""Read, checksum and name the flow files that are passed to a study."""

import hashlib
from pathlib import Path
from typing import Any

from nkd.data import generate
from nkd.preprocessing import EncodedLabels, extract_labels
from nkd.readers import ReadOptions, read_files
from nkd.table import to_columns

GENERATED_ROW_COUNT = 5000


def read_labelled_file(path: Path | None) -> tuple[dict[str, Any], EncodedLabels]:
    """Return the features and labels of `path`, read as by `nkd train`, or of generated traffic if it is None."""
    columns = read_files([path], ReadOptions()).columns if path else to_columns(generate(GENERATED_ROW_COUNT))
    return extract_labels(columns)


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def get_display_name(path: Path) -> str:
    """Return the name of `path` for tables: its file name without extensions or a `_conn` suffix."""
    return path.name.partition(".")[0].removesuffix("_conn")
