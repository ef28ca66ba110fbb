"""Print status messages without mixing them into a command's output."""

from nkd._utils.command import discard_stdout, print_stderr
from nkd._utils.files import find_descriptor


def print_status(text: str, output: str | None) -> None:
    """Print `text` to standard output, or to standard error if the command's `output` is standard output.

    A broken pipe is ignored, since the command may still have to write `output`.
    """
    if output is not None and find_descriptor(output) == 1:
        print_stderr(text)
        return
    try:
        print(text, flush=True)
    except BrokenPipeError:
        discard_stdout()


def describe_output(output: str) -> str:
    """Return the display name of `output`, for messages."""
    return "standard output" if output == "-" else output
