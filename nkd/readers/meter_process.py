"""The subprocess in which `meter.py` runs nfstream.

nfstream pins its caller to one core, forks, and treats Ctrl-C as the end of the capture, so it cannot run in nkd's own.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from nkd.model import Timeouts
from nkd.model.flow_definition import DEFAULT_TIMEOUTS


class MeterProcess:
    """Starts on first use, and serves one capture after another, as loading nfstream takes most of a second."""

    def __init__(self, timeouts: Timeouts | None) -> None:
        self.timeouts = timeouts or DEFAULT_TIMEOUTS
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_started(self) -> "subprocess.Popen[bytes]":
        """Start the process unless it is running, and return it without waiting for nfstream to load."""
        self._process = self._process or subprocess.Popen(
            [sys.executable, Path(__file__).with_name("meter.py"), *map(str, self.timeouts)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        return self._process

    def read_messages(self, path: Path) -> Iterator[dict[str, Any]]:
        """Send the capture's `path`, and return an iterator over the messages, of which "packets" is its last."""
        process = self.ensure_started()
        if process.stdin:
            with suppress(BrokenPipeError):  # a meter that has already exited has printed its error
                os.write(process.stdin.fileno(), json.dumps(str(path.resolve())).encode() + b"\n")
        return map(json.loads, process.stdout or ())

    def close(self) -> None:
        """Kill the process, and the child process that nfstream forks."""
        if self._process is None:
            return
        with self._process as process:
            with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies
                if hasattr(os, "killpg"):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
