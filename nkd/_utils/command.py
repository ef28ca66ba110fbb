"""Command-line infrastructure: argument types, signal handling, and the conversion of errors to exit statuses."""

import argparse
import csv
import errno
import io
import math
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from nkd._utils.errors import InputError, quote_value, sanitise_text

MAX_MESSAGE_LENGTH = 1000  # characters
SIGNAL_EXIT_STATUS_BASE = 128  # a shell's exit status for a signal is this plus its number
DRAIN_SECONDS, IDLE_DRAIN_SECONDS = 2.0, 0.1  # after a signal, for input that has already been written
OUT_OF_MEMORY_MESSAGE = "out of memory; use fewer rows or columns, or smaller layers"
_ARGUMENT_PATTERN = re.compile(r'"[^"]*"|`(\w+)`')  # a backticked argument name outside quoted user text


class CommandParser(argparse.ArgumentParser):
    """An argument parser that reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {sanitise_text(message, MAX_MESSAGE_LENGTH)}; see {self.prog} --help\n")


class StopRequested(BaseException):
    """Raised by `GracefulStop.raise_if_requested`."""


class GracefulStop:
    """A context that defers SIGINT and SIGTERM until `raise_if_requested`, so that work ends in a valid state."""

    def __init__(self) -> None:
        self.exit_status: int | None = None  # set by the first signal
        self._signal_time = math.inf
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> "GracefulStop":
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(signal_number) != signal.SIG_IGN:
                    self._previous_handlers[signal_number] = signal.signal(signal_number, self._handle_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def raise_if_requested(self, is_idle: bool = False) -> None:
        """Raise `StopRequested` once a signal has arrived and the input is drained, or DRAIN_SECONDS have passed."""
        if time.monotonic() - self._signal_time > (IDLE_DRAIN_SECONDS if is_idle else DRAIN_SECONDS):
            raise StopRequested

    def _handle_signal(self, signal_number: int, frame: Any) -> None:
        """Record the signal. One that repeats after DRAIN_SECONDS exits at once, in case a write is blocked."""
        if self.exit_status is None:
            self.exit_status, self._signal_time = SIGNAL_EXIT_STATUS_BASE + signal_number, time.monotonic()
        elif time.monotonic() - self._signal_time > DRAIN_SECONDS:
            _exit_on_signal(signal_number, frame)


def parse_layer_sizes(text: str) -> tuple[int, ...]:
    """Parse comma-separated positive integers, such as "32,16", as an argparse type."""
    try:
        sizes = tuple(int(field) for field in text.split(","))
    except ValueError:
        sizes = ()
    if min(sizes, default=0) < 1:
        raise argparse.ArgumentTypeError(f"expected positive layer sizes such as 32,16, not {quote_value(text)}")
    return sizes


def parse_column_names(text: str) -> list[str]:
    """Parse `text` as a CSV line of column names, so that a name containing a comma can be quoted."""
    return [name for name in next(csv.reader([text], skipinitialspace=True), []) if name]


def print_stderr(text: str) -> None:
    """Print `text` to standard error. Standard output is reserved for results."""
    if sys.stderr is not None:
        print(text, file=sys.stderr, flush=True)


@contextmanager
def translate_argument_names(flags: Mapping[str, str]) -> Iterator[None]:
    """Re-raise an `InputError` with each backticked Python argument name replaced by its entry in `flags`."""
    try:
        yield
    except InputError as error:
        raise InputError(_ARGUMENT_PATTERN.sub(lambda match: flags.get(match[1], match[0]), str(error))) from None


def get_flag_names(args: argparse.Namespace) -> dict[str, str]:
    """Map each attribute name of `args` to its command-line flag."""
    return {name: "--" + name.replace("_", "-") for name in vars(args)}


def run_with_error_handling(program: str, run: Callable[[], int | None]) -> int:
    """Call `run` and return the exit status.

    Bad input and system errors print one line prefixed by `program`. Ctrl-C and a broken pipe print nothing.
    """
    if sys.stdout is None:
        print_stderr(f"{program}: standard output is closed; send it to a file, or to {os.devnull}")
        return 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _exit_on_signal)
    try:
        status = run() or 0
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return SIGNAL_EXIT_STATUS_BASE + signal.SIGINT
    except BrokenPipeError:
        discard_stdout()
        return 0
    except InputError as error:
        message = str(error)
    except MemoryError:
        message = OUT_OF_MEMORY_MESSAGE
    except ImportError as error:
        if "failed to map segment" not in str(error) and "allocate memory" not in str(error):  # from the dynamic loader
            raise
        message = OUT_OF_MEMORY_MESSAGE
    except OSError as error:
        message = (
            f"{error.filename or 'output'}: {error.strerror or error}; check the path, its permissions and free space"
        )
        if error.errno == errno.ENOMEM:
            message = OUT_OF_MEMORY_MESSAGE
        if error.filename is None:
            discard_stdout()
    print_stderr(f"{program}: {sanitise_text(message, MAX_MESSAGE_LENGTH)}")
    return 1


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that the interpreter's flush at exit cannot fail."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_on_signal(signal_number: int, frame: Any) -> None:
    """Raise `SystemExit`, so that context managers remove their temporary files."""
    sys.exit(SIGNAL_EXIT_STATUS_BASE + signal_number)
