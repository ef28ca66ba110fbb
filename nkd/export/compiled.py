"""Compile a C export with a driver program in a temporary directory, and run it."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nkd._utils.errors import InputError, sanitise_text
from nkd.export.formats import Export
from nkd.export.templating import render_template

COMPILERS = ("cc", "gcc", "clang")  # in order of preference
MAX_COMPILER_MESSAGE_LENGTH = 2000  # characters


class CompiledProgram(NamedTuple):
    """An executable in `directory` that takes an input path and an output path."""

    directory: Path

    def run(self, input_file: Path) -> Path:
        """Run the program on `input_file`, and return the path of its output, which the next run overwrites."""
        command = [str(self.directory / "export.exe"), str(input_file.resolve()), "out"]
        _run_command(command, self.directory, allow_stderr=False)  # a sanitiser may report an error and exit with 0
        return self.directory / "out"


@contextmanager
def compile_export(
    exported: Export, main_template: str, compiler: Sequence[str] | None = None, flags: Sequence[str] = ()
) -> Iterator[CompiledProgram]:
    """Compile `exported` with the template `main_template`, and yield the program. It is deleted on exit."""
    compiler = compiler or _find_compiler()
    with tempfile.TemporaryDirectory(prefix="nkd-") as temporary:
        directory = Path(temporary)
        (directory / "main.c").write_text(render_template(main_template, exported.name))
        if exported.header:
            (directory / "model.h").write_bytes(exported.header.content)
            (directory / "pair").mkdir()  # keeps the header's name from colliding with model.h
            (directory / "pair" / exported.header.name).write_bytes(exported.header.content)
            (directory / "pair" / "model.c").write_bytes(exported.content)
            sources = ["main.c", "pair/model.c"]
        else:
            (directory / "model.h").write_bytes(exported.content)
            sources = ["main.c"]
        _run_command([*compiler, *flags, *sources, "-o", "export.exe"], directory, allow_stderr=True)
        yield CompiledProgram(directory)


def _find_compiler() -> list[str]:
    for name in COMPILERS:
        if path := shutil.which(name):
            return [path, "-O2"]
    raise InputError("comparing a c export on data needs a C compiler; install one, or omit the data file")


def _run_command(command: Sequence[str], directory: Path, allow_stderr: bool) -> None:
    """Run `command` in `directory`. Raise `InputError` if it fails, or writes to stderr without `allow_stderr`."""
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode or (result.stderr and not allow_stderr):
        program = Path(command[0]).name.removesuffix(".exe")
        raise InputError(f"{program} failed: {sanitise_text(result.stderr, MAX_COMPILER_MESSAGE_LENGTH)}")
