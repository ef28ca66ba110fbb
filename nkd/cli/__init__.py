"""The command-line entry point. Each command has its own module, which is imported lazily."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from nkd._utils.command import get_flag_names, run_with_error_handling, translate_argument_names
from nkd._utils.errors import InputError
from nkd._utils.files import check_writable, find_descriptor
from nkd.cli.arguments import build_parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `nkd` command.

    Parameters
    ----------
    argv : sequence of str, optional
        The arguments after the program name. The default is `sys.argv[1:]`.

    Returns
    -------
    int
        The exit status. An input error is printed to standard error, not raised.
    """

    def run_command() -> int | None:
        args = build_parser().parse_args(argv)
        if not _is_training_network_teacher(args) and "numpy" not in sys.modules:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if args.command in ("predict", "monitor"):
            from nkd._utils.memory import reduce_resident_memory  # imports NumPy

            reduce_resident_memory()
        for output in _list_output_paths(args):
            _validate_output_path(output, args)
        with translate_argument_names(get_flag_names(args) | {"fields": "--field"}):
            status: int | None = import_module(f"nkd.cli.{args.command}").run(args)
        return status

    return run_with_error_handling("nkd", run_command)


def _is_training_network_teacher(args: argparse.Namespace) -> bool:
    """Return whether `args` trains a network teacher, the only work that gains much from BLAS threads.

    The threads slow other work badly whenever a core is busy.
    """
    return args.command == "train" and bool(args.recipe == "paper" or args.teacher_hidden or args.teacher_epochs)


def _list_output_paths(args: argparse.Namespace) -> list[str]:
    outputs = [getattr(args, "output", None), getattr(args, "report", None)]
    if args.command == "export":
        from nkd.export.formats import get_header_path

        outputs.append(get_header_path(args.output, args.format))
    return [str(output) for output in outputs if output]


def _validate_output_path(output: str, args: argparse.Namespace) -> None:
    """Raise `InputError`, before any work starts, if `output` is not writable or is one of the inputs."""
    options = vars(args)
    check_writable(output)
    is_binary = args.command in ("train", "calibrate", "update") or options.get("format") == "onnx"
    if is_binary and find_descriptor(output) == 1 and sys.stdout.isatty():
        raise InputError("a model file is binary; redirect standard output to a file or a pipe")
    inputs = [path for option in ("files", "normal_file", "attack_file", "traffic") for path in options.get(option, [])]
    if options.get("model") and args.command not in ("calibrate", "update"):
        inputs.append(args.model)
    if options.get("allowlist"):
        inputs.append(args.allowlist)
    if output != "-" and Path(output).is_file():
        for input_path in inputs:
            if _is_read_as_input(Path(output), input_path, args):
                raise InputError(f"{output} is also an input; choose another output file")


def _is_read_as_input(output: Path, input_path: str, args: argparse.Namespace) -> bool:
    """Return whether the existing file `output` is `input_path`, or a flow file in that directory."""
    if input_path == "-" or not Path(input_path).is_dir():
        return os.path.samestat(output.stat(), os.fstat(0) if input_path == "-" else Path(input_path).stat())
    from nkd.cli.input import build_read_options  # imports pandas
    from nkd.readers.directory import is_input_in_directory

    return is_input_in_directory(output, Path(input_path), build_read_options(args))
