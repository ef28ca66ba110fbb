"""`nkd monitor`: follow a log, append its incidents to a file, and keep a checkpoint."""

import argparse
import signal
import time
from contextlib import closing
from pathlib import Path

from nkd._utils.command import MAX_MESSAGE_LENGTH, GracefulStop, print_stderr
from nkd._utils.errors import InputError, sanitise_text
from nkd.cli.input import build_read_options, load_input_model
from nkd.cli.monitor_files import append_output, lock_state, prepare_output, resolve_state_path
from nkd.model import Model
from nkd.monitoring.allowlist import Allowlist, load_allowlist
from nkd.monitoring.checkpoint import MonitorState, load_checkpoint, save_checkpoint
from nkd.monitoring.log_monitor import LogMonitor
from nkd.readers import ReadOptions
from nkd.readers.follower import LogFollower
from nkd.readers.rotated_files import is_compressed
from nkd.readers.source import get_display_name, is_stream_path
from nkd.report.ecs import format_ecs_line
from nkd.report.incident_text import format_seconds
from nkd.report.monitor_status import format_status

POLL_SECONDS = 0.5
STATUS_SECONDS = 3600
SILENCE_SECONDS = 900  # with no new line, after which the log is reported as silent
MISSING_SECONDS = 60  # the same for a log that no longer exists; Zeek creates the next file only at its first flow
MAX_ERROR_MESSAGES = 10  # malformed lines that are printed between two status lines
# The interval between checkpoints grows with their size, which limits the wear on flash memory.
MIN_CHECKPOINT_SECONDS, MAX_CHECKPOINT_SECONDS, CHECKPOINT_BYTES_PER_SECOND = 5, 300, 20_000


def run(args: argparse.Namespace) -> int:
    if is_stream_path(args.log) or Path(args.log).is_dir() or is_compressed(Path(args.log)):
        raise InputError(
            f"{get_display_name(args.log)} is not an uncompressed regular file; give the path of the current log, "
            "or use nkd predict --group"
        )
    state_path = resolve_state_path(args.state, args.output, list(filter(None, [args.log, args.model, args.allowlist])))
    with lock_state(state_path), GracefulStop() as stop:
        hangups: list[int] = []
        previous_handler = signal.signal(signal.SIGHUP, lambda number, frame: hangups.append(number))
        try:
            with closing(MonitorService(args, state_path)) as service:
                while stop.exit_status is None:
                    if hangups:
                        hangups.clear()
                        service.reload_configuration()
                    if not service.process_next_chunk():
                        time.sleep(POLL_SECONDS)
                service.write_checkpoint()
                service.print_status()
        finally:
            signal.signal(signal.SIGHUP, previous_handler)
    return 0


class MonitorService:
    """One run of the command. Output precedes the checkpoint that covers it, so a kill can only repeat lines."""

    def __init__(self, args: argparse.Namespace, state_path: Path) -> None:
        self._args, self._state_path, self._log_name = args, state_path, get_display_name(args.log)
        self._monitor = LogMonitor(*_load_configuration(args), self._print_error)
        prepare_output(args.output)
        state = self._load_state()
        if state:
            self._monitor.restore_state(state)
        self._follower = LogFollower(Path(args.log), state.position if state else None, _print_message)
        self._status_time = self._line_time = time.monotonic()
        self._error_count, self._status_number = 0, self._monitor.grouper.last_number
        self.write_checkpoint()
        self._is_silent = not Path(args.log).exists()
        start = f"after line {state.position.line_count:,}" if state else "from its start"
        _print_message(f"following {self._log_name} {start}, with the model {self._monitor.scorer.model.fingerprint}")
        if self._is_silent:
            _print_message(f"{self._log_name} does not exist; waiting for it")

    def process_next_chunk(self) -> bool:
        """Process the log's next lines and do the periodic work that is due. Return False if there were no lines."""
        if chunk := self._follower.read_chunk():
            if reports := self._monitor.process_chunk(chunk):
                model = self._monitor.scorer.model
                append_output(self._args.output, "".join(format_ecs_line(report, model) for report in reports))
            if self._is_silent:
                _print_message(f"{self._log_name} has new lines")
            self._line_time, self._is_silent = time.monotonic(), False
        elif not self._is_silent:
            self._report_silence()
        is_due = time.monotonic() >= self._checkpoint_time or (chunk and chunk.first_line_number == 1)
        if is_due and self._follower.position != self._saved_position:
            self.write_checkpoint()
        if time.monotonic() - self._status_time >= STATUS_SECONDS:
            self.print_status()
        return chunk is not None

    def reload_configuration(self) -> None:
        """Load the model and the allowlist again. If either fails, keep both."""
        try:
            configuration = _load_configuration(self._args)
            self.print_status()
            self._monitor.replace_model(*configuration)
        except (InputError, OSError) as error:
            _print_message(f"reload failed, so the model and the allowlist are unchanged: {error}")
            return
        self.write_checkpoint()
        allowlist = " and the allowlist" if self._args.allowlist else ""
        _print_message(f"reloaded the model {self._monitor.scorer.model.fingerprint}{allowlist}")

    def write_checkpoint(self) -> None:
        """Save the state, and schedule the next checkpoint."""
        self._saved_position = self._follower.position
        state = self._monitor.get_state(self._saved_position)
        size = save_checkpoint(state, self._monitor.scorer.model.fingerprint, self._state_path)
        interval = min(max(size / CHECKPOINT_BYTES_PER_SECOND, MIN_CHECKPOINT_SECONDS), MAX_CHECKPOINT_SECONDS)
        self._checkpoint_time = time.monotonic() + interval

    def print_status(self) -> None:
        """Print the counts since the previous status, and reset them."""
        scorer, grouper, now = self._monitor.scorer, self._monitor.grouper, time.monotonic()
        lag_seconds = time.time() - grouper.clock if grouper.clock else None
        incident_count, unread_bytes = grouper.last_number - self._status_number, self._follower.count_unread_bytes()
        for line in format_status(scorer, incident_count, now - self._status_time, lag_seconds, unread_bytes):
            _print_message(line)
        scorer.reset_statistics()
        self._status_time, self._status_number, self._error_count = now, grouper.last_number, 0

    def close(self) -> None:
        """Close the log."""
        self._follower.close()

    def _load_state(self) -> MonitorState | None:
        """Return the checkpoint, or None if there is none. One that cannot be used is renamed."""
        try:
            return load_checkpoint(self._state_path, self._monitor.scorer.model.fingerprint)
        except FileNotFoundError:
            return None
        except InputError as error:
            new_path = self._state_path.replace(f"{self._state_path}.rejected")
            _print_message(f"{self._state_path} {error}; renamed it to {new_path.name}, and starting with no history")
            return None

    def _report_silence(self) -> None:
        silent_seconds = time.monotonic() - self._line_time
        if silent_seconds >= MISSING_SECONDS and not self._follower.path.exists():
            self._is_silent = True
            _print_message(f"{self._log_name} does not exist; waiting for it")
        elif silent_seconds >= SILENCE_SECONDS:
            self._is_silent = True
            _print_message(f"{self._log_name} has had no new line for {format_seconds(SILENCE_SECONDS)}; waiting")

    def _print_error(self, message: str) -> None:
        self._error_count += 1
        if self._error_count <= MAX_ERROR_MESSAGES:
            _print_message(f"skipped {message}")


def _load_configuration(args: argparse.Namespace) -> tuple[Model, ReadOptions, Allowlist | None]:
    model = load_input_model(args)
    options = build_read_options(args, model, with_identifiers=True)
    return model, options, load_allowlist(args.allowlist) if args.allowlist else None


def _print_message(message: str) -> None:
    print_stderr(f"nkd: {sanitise_text(message, MAX_MESSAGE_LENGTH)}")
