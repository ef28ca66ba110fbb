"""A disk cache of results, keyed by a hash of the settings, data, source code and library versions."""

import ast
import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from nkd._utils.files import write_atomically
from reproduce.harness.machine import describe_machine

ROOT = Path(__file__).parents[2]
# Whole directories are hashed, so that no source file that affects a result is missed.
SHARED_SOURCE_DIRECTORIES = ("nkd", "reproduce/harness")
KEY_LENGTH = 20  # hexadecimal digits


def get_entry_path(output_directory: Path, prefix: str, study_name: str | None, *settings: object) -> Path:
    """Return the path, without a suffix, of the cache entry for `settings`, and create its directory.

    The key also covers the shared source code, the source code of `study_name` if given, and the library versions.
    """
    source_directories = (
        SHARED_SOURCE_DIRECTORIES if study_name is None else (*SHARED_SOURCE_DIRECTORIES, f"reproduce/{study_name}")
    )
    versions = {name: version for name, version in describe_machine().items() if name != "cores"}
    key = hashlib.sha256(repr((settings, hash_source(source_directories), versions)).encode()).hexdigest()[:KEY_LENGTH]
    (output_directory / "cache").mkdir(parents=True, exist_ok=True)
    return output_directory / "cache" / f"{prefix}-{key}"


def load_or_compute(path: Path, compute: Callable[[], Any]) -> Any:
    """Return the JSON value cached at `path`. If it is missing or corrupt, call `compute` and cache the result."""
    json_path = path.with_suffix(".json")
    try:
        return json.loads(json_path.read_bytes())
    except (FileNotFoundError, ValueError):
        text = json.dumps(compute())
        write_atomically(json_path, text)
        return json.loads(text)


@cache
def hash_source(directories: tuple[str, ...]) -> str:
    """Return the SHA-256 of the Python syntax trees in `directories`, which ignores formatting and comments."""
    source_paths = [path for directory in directories for path in sorted((ROOT / directory).rglob("*.py"))]
    return hashlib.sha256("".join(ast.dump(ast.parse(path.read_bytes())) for path in source_paths).encode()).hexdigest()
