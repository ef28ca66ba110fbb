"""Decide how long a pipe's rows wait for earlier flows, which a log may list later."""

import time
from collections.abc import Callable

from nkd.monitoring.host_buffer import HostFeatureBuffer
from nkd.readers import ParsedBatch
from nkd.readers.source import PollCallback

MAX_WAIT_SECONDS = 0.5
REPLAY_ROWS_PER_SECOND = 50_000  # a pipe that delivers more for each second of waiting is a file being replayed
MAX_UNHELD_ROWS = 10  # so few are released at once, for a writer that waits for each verdict
MAX_HELD_ROWS = 2**22


class ReleaseScheduler:
    """Passes batches through `buffer` to `on_batch`. Files are held to their end, and a pipe until it slows down.

    So a pipe that replays a file gives the file's results, and a live one gives each within about a second. The
    allowed wait is a token bucket, which waiting for the pipe drains and rows refill.
    """

    def __init__(
        self, buffer: HostFeatureBuffer, on_batch: Callable[[ParsedBatch], None], is_stream: bool, on_poll: PollCallback
    ) -> None:
        self.is_stream = is_stream
        self._buffer, self._on_batch, self._on_poll = buffer, on_batch, on_poll
        self._remaining_seconds, self._wait_start = MAX_WAIT_SECONDS, time.monotonic()

    def add_batch(self, parsed: ParsedBatch) -> None:
        """Hold `parsed`, and release all batches if a stream has very few or too many rows held."""
        self._buffer.add_batch(parsed)
        refill_seconds = len(parsed.batch.line_numbers) / REPLAY_ROWS_PER_SECOND
        self._remaining_seconds = min(self._remaining_seconds + refill_seconds, MAX_WAIT_SECONDS)
        if self.is_stream and not MAX_UNHELD_ROWS < self._buffer.held_row_count < MAX_HELD_ROWS:
            self.release_batches()
        self._wait_start = time.monotonic()

    def poll_stream(self, is_idle: bool) -> None:
        """Account for one wait for the pipe, release all batches if the allowed wait is over, and call `on_poll`."""
        if self._buffer.held_row_count:
            self._remaining_seconds -= time.monotonic() - self._wait_start
            if self._remaining_seconds <= 0:
                self.release_batches()
        self._on_poll(is_idle)
        self._wait_start = time.monotonic()

    def release_batches(self) -> None:
        """Pass every held batch to `on_batch`."""
        for parsed in self._buffer.release_batches():
            self._on_batch(parsed)
        self._remaining_seconds = MAX_WAIT_SECONDS
