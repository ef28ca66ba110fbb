"""Copy the example C programs, which show how to use an export, out of the installed package."""

from pathlib import Path

from nkd._utils.errors import InputError
from nkd._utils.files import write_atomically

EXAMPLE_FILES = {
    "filter": ("filter.c",),
    "watch": ("watch.c",),
    "firmware": ("firmware.c", "board.h", "microbit.ld"),
}
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the examples in the package, and a clone has them in docs/.
EXAMPLES_DIRECTORY = (
    _PACKAGE_DIRECTORY / "examples"
    if (_PACKAGE_DIRECTORY / "examples").is_dir()
    else _PACKAGE_DIRECTORY.parent / "docs" / "examples"
)


def copy_example(example: str, directory: Path) -> tuple[str, ...]:
    """Copy the files of `example` into `directory`, and return their names.

    If an existing file has different content, raise `InputError` and write nothing.
    """
    if not directory.is_dir():
        raise InputError(f"directory {directory} does not exist; create it, or choose another")
    contents = {directory / name: (EXAMPLES_DIRECTORY / name).read_bytes() for name in EXAMPLE_FILES[example]}
    for path, content in contents.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} exists and differs from the example; move it, or choose another directory")
    for path, content in contents.items():
        if not path.exists():
            write_atomically(path, content)
    return EXAMPLE_FILES[example]
