"""Run `nkd monitor` as a child process, and observe it through Linux's /proc."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

TIMEOUT_SECONDS = 300


class MonitorProcess:
    """A context that monitors conn.log in `directory`, writes incidents.jsonl there, and kills the process on exit."""

    def __init__(self, directory: Path, model_path: Path, *flags: str) -> None:
        self.log, self.output = directory / "conn.log", directory / "incidents.jsonl"
        self._stderr_path = directory / "stderr.txt"
        arguments = ["-m", "nkd", "monitor", str(self.log), "-m", str(model_path), "-o", str(self.output), *flags]
        with self._stderr_path.open("wb") as stderr:
            self.process = subprocess.Popen([sys.executable, *arguments], stderr=stderr)
        self._proc_directory = Path("/proc", str(self.process.pid))

    def __enter__(self) -> "MonitorProcess":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop_process(signal.SIGKILL)

    def stop_process(self, signal_number: int = signal.SIGTERM) -> int:
        """Send `signal_number`, and return the exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT_SECONDS)

    def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait until `condition` returns a true value. Raise RuntimeError if the process ends or time runs out."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"nkd monitor stopped or timed out: {self.read_messages()}")
            time.sleep(0.01)

    def wait_for_message(self, text: str) -> None:
        """Wait until standard error contains `text`."""
        self.wait_until(lambda: text in self.read_messages())

    def wait_for_output(self, text: str) -> None:
        """Wait until the output, which must exist, contains `text`."""
        self.wait_until(lambda: text in self.output.read_text())

    def wait_for_end_of_log(self) -> None:
        """Wait until the process has read all of the current log, which must not be empty."""
        self.wait_until(self._is_at_end_of_log)

    def read_messages(self) -> str:
        """Return standard error so far."""
        return self._stderr_path.read_text()

    def read_cpu_seconds(self) -> float:
        """Return the user and system time so far."""
        return sum(map(int, self._read_stat_fields()[11:13])) / os.sysconf("SC_CLK_TCK")

    def read_peak_megabytes(self) -> float:
        """Return the peak resident memory so far."""
        return int(re.findall(r"VmHWM:\s*(\d+)", (self._proc_directory / "status").read_text())[0]) * 1024 / 1e6

    def _read_stat_fields(self) -> list[str]:
        return (self._proc_directory / "stat").read_text().rpartition(")")[2].split()

    def _is_at_end_of_log(self) -> bool:
        """Return whether the process sleeps with the log open at its end, and is not just probing it."""

        def has_log_open_at_end() -> bool:
            for link in (self._proc_directory / "fd").iterdir():
                if link.samefile(self.log):
                    offset = int((self._proc_directory / "fdinfo" / link.name).read_text().split()[1])
                    return offset == self.log.stat().st_size
            return False

        with suppress(OSError):
            return has_log_open_at_end() and self._read_stat_fields()[0] == "S" and has_log_open_at_end()
        return False
