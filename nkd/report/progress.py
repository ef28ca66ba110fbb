"""Report progress on standard error, with an estimate of the remaining time."""

import math
import sys
import time
from contextlib import suppress

LINE_WIDTH = 70  # characters; lines are padded to overwrite the previous one
TERMINAL_INTERVAL, LOG_INTERVAL = 0.2, 15  # minimum seconds between two lines of one stage


class ProgressLine:
    """A progress callback, to be used as a context manager.

    On a terminal it rewrites one line, and erases it on exit. Otherwise it appends a line when a stage ends, and every
    LOG_INTERVAL seconds during a stage.
    """

    def __init__(self) -> None:
        self.is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self.stage = ""
        self.started_at = self.written_at = 0.0
        self.done_at_start = 0.0

    def __call__(self, stage: str, done: float, total: float) -> None:
        """Report the progress of a stage.

        Parameters
        ----------
        stage : str
            The stage's name. A different name ends the previous stage.
        done, total : float
            The completed and the total work of the stage, in any one unit.
        """
        now = time.monotonic()
        if stage != self.stage:
            self._log_stage_end()
            self.stage, self.started_at, self.done_at_start = stage, now, done
            self.written_at = -math.inf if self.is_terminal else now
        if now - self.written_at < (TERMINAL_INTERVAL if self.is_terminal else LOG_INTERVAL):
            return
        self.written_at = now
        line = f"{stage}: {100 * done / total:.0f}%"
        if done > self.done_at_start:
            seconds_per_unit = (now - self.started_at) / (done - self.done_at_start)
            minutes, seconds = divmod(round(seconds_per_unit * (total - done)), 60)
            line += f", about {minutes}:{seconds:02} left"
        self._write(f"\r{line:{LINE_WIDTH}}" if self.is_terminal else f"{line}\n")

    def __enter__(self) -> "ProgressLine":
        return self

    def __exit__(self, error_type: object, *error: object) -> None:
        if error_type is None:
            self._log_stage_end()
        if self.is_terminal and self.stage:
            self._write(f"\r{'':{LINE_WIDTH}}\r")

    def _log_stage_end(self) -> None:
        if self.stage and not self.is_terminal:
            self._write(f"{self.stage}: done in {time.monotonic() - self.started_at:.1f} s\n")

    def _write(self, text: str) -> None:
        """Write `text` to standard error. A closed stream is ignored, so that the work continues."""
        if sys.stderr is not None:
            with suppress(OSError):
                print(text, end="", file=sys.stderr, flush=True)
