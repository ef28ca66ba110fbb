"""Find, download and verify the official NSL-KDD files (Tavallaee, Bagheri, Lu and Ghorbani, 2009)."""

import gzip
import hashlib
import http.client
import os
import sys
import time
import urllib.parse
import urllib.request
import zlib
from collections.abc import Sequence
from pathlib import Path

from nkd._utils.errors import InputError
from nkd._utils.files import PathLike, write_atomically

TRAIN, TEST, TEST_21 = "KDDTrain+.txt", "KDDTest+.txt", "KDDTest-21.txt"
SHA256 = {
    TRAIN: "1b86d2f957b33082081bba410fe129b475efebcc13c9014c3f447c8271aadf95",
    TEST: "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84",
    TEST_21: "746993ac9e25868827cacf09eab450050a2a1056e1ce48a1ad39f5dc801d531d",
}
MIRRORS = (
    "https://raw.githubusercontent.com/defcom17/NSL_KDD/27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9/",
    "https://raw.githubusercontent.com/jmnwong/NSL-KDD-Dataset/9d544d0eb9b87d7e2f43ff65733bdb644631d12f/",
)
SOCKET_TIMEOUT_SECONDS = 4.0  # without data, before the next mirror is tried
DOWNLOAD_TIMEOUT_SECONDS = 600.0  # for one file
MAX_FILE_BYTES = 32 * 2**20  # the largest file has 19 MB
CHUNK_BYTES = 2**16  # read between checks of the deadline


def get_cache_directory() -> Path:
    """Return the current user's cache directory for NSL-KDD."""
    if base := os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA"):
        return Path(base, "nkd", "nsl-kdd")
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "nkd" / "nsl-kdd"


def locate_files(
    names: Sequence[str], data_dir: PathLike | None = None, mirrors: Sequence[str] = MIRRORS
) -> list[Path]:
    """Return the path of each file in `names`, after verifying its SHA-256.

    The directory is `data_dir`, else $NKD_DATA, else the cache. Only the cache is filled by downloading from `mirrors`.
    """
    explicit_directory = data_dir or os.environ.get("NKD_DATA")
    directory = Path(explicit_directory).expanduser() if explicit_directory else get_cache_directory()
    advice = (
        f"put {' and '.join(names)} (plain or .gz) in {directory}, or name their directory with `data_dir` or NKD_DATA"
    )
    paths = []
    for name in names:
        path = next((path for path in (directory / name, directory / f"{name}.gz") if path.is_file()), None)
        if path is None and explicit_directory:
            raise InputError(f"{name} is not in {directory}; {advice}")
        if path is None:
            path = directory / name
            content = _download_file(name, mirrors, advice)
            directory.mkdir(parents=True, exist_ok=True)
            write_atomically(path, content)
        elif not _has_valid_checksum(name, _read_content(path)):
            raise InputError(f"{path} is not the official {name} (its SHA-256 differs); delete or replace it")
        paths.append(path)
    return paths


def _read_content(path: Path) -> bytes:
    """Return up to MAX_FILE_BYTES of decompressed content, or nothing if the gzip stream is corrupt."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES)
    except (EOFError, gzip.BadGzipFile, zlib.error):
        return b""


def _has_valid_checksum(name: str, content: bytes) -> bool:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest() == SHA256[name]


def _download_file(name: str, mirrors: Sequence[str], advice: str) -> bytes:
    """Return the file `name` from the first of `mirrors` that serves it with the correct checksum."""
    last_error = ""
    for mirror in mirrors:
        url = mirror + urllib.parse.quote(name)
        content = bytearray()
        deadline = time.monotonic() + DOWNLOAD_TIMEOUT_SECONDS
        try:
            with urllib.request.urlopen(url, timeout=SOCKET_TIMEOUT_SECONDS) as response:
                print(f"downloading {url}", file=sys.stderr)
                while (
                    len(content) < MAX_FILE_BYTES
                    and time.monotonic() < deadline
                    and (chunk := response.read1(CHUNK_BYTES))
                ):
                    content += chunk
        except (OSError, http.client.HTTPException) as error:
            last_error = str(error)
            continue
        if _has_valid_checksum(name, bytes(content)):
            return bytes(content)
        last_error = "the checksum differs"
    raise InputError(f"cannot download {name} ({last_error}); get it from {mirrors[0]} and {advice}")
