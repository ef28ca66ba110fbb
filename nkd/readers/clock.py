"""A monotonic clock for a capture whose timestamps step. nkd/export/templates/clock.c has the same rules in C."""

from collections.abc import Iterable, Iterator

from nkd._utils.pcap_file import Frame
from nkd.model.flow_definition import MAX_GAP_MS, REORDER_TOLERANCE_MS, STEP_TIMEOUT_MS

_DAY_MS = 86_400_000
_TIMESTAMP_RANGE_MS = 2**32 * 1000  # of a pcap file


def get_timestamp_ms(frame: Frame) -> int:
    """Return the frame's timestamp in milliseconds, as a pcap file stores it."""
    return frame.microseconds // 1000 % _TIMESTAMP_RANGE_MS


class MonotonicClock:
    """Follows the timestamps of one capture, and does not advance across a step."""

    def __init__(self) -> None:
        self.step_count = 0  # including outlier timestamps
        self.monotonic_ms = _DAY_MS  # at `_now_ms`; nfstream uses 0 for a missing time
        self._now_ms = 0  # the maximum timestamp since the last step
        self._last_step_monotonic_ms = 0  # no later packet is reordered to before this time
        self._step_ms = self._step_timeout_ms = 0  # the last backward step's size, and the time left to undo it

    def convert_frames(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, int, int]]:
        """Yield each frame with its monotonic time and its timestamp, in milliseconds.

        Reordered packets stay reordered, except across a step, where both values are clamped to the step.
        """
        iterator = iter(frames)
        if (frame := next(iterator, None)) is None:
            return
        self._now_ms = timestamp_ms = get_timestamp_ms(frame)
        for next_frame in iterator:
            next_ms = get_timestamp_ms(next_frame)
            yield self._convert_frame(frame, timestamp_ms, next_ms)
            frame, timestamp_ms = next_frame, next_ms
        yield self._convert_frame(frame, timestamp_ms, timestamp_ms)

    def _convert_frame(self, frame: Frame, timestamp_ms: int, next_ms: int) -> tuple[Frame, int, int]:
        if self._is_outlier(timestamp_ms, next_ms):
            self._count_step()
            return frame, self.monotonic_ms, timestamp_ms
        delay_ms = min(self._advance_to(timestamp_ms), self.monotonic_ms - self._last_step_monotonic_ms)
        return frame, self.monotonic_ms - delay_ms, self._now_ms - delay_ms

    def _is_outlier(self, timestamp_ms: int, next_ms: int) -> bool:
        """Return whether `timestamp_ms` is ahead, and `next_ms` goes back most of the way."""
        ahead_ms, back_ms = timestamp_ms - self._now_ms, timestamp_ms - next_ms
        return (
            ahead_ms > REORDER_TOLERANCE_MS
            and max(REORDER_TOLERANCE_MS, ahead_ms // 2) < back_ms <= ahead_ms + REORDER_TOLERANCE_MS
        )

    def _advance_to(self, timestamp_ms: int) -> int:
        """Advance the clock, and return how far `timestamp_ms` is behind it, which is 0 unless it is reordered."""
        gap_ms = timestamp_ms - self._now_ms
        if self._step_timeout_ms and gap_ms > REORDER_TOLERANCE_MS and gap_ms + REORDER_TOLERANCE_MS >= self._step_ms:
            self._now_ms += self._step_ms  # the step is undone: it was an outlier, or a second clock
            self._step_timeout_ms, self._last_step_monotonic_ms = 0, self.monotonic_ms
            gap_ms -= self._step_ms
        if not -REORDER_TOLERANCE_MS <= gap_ms <= MAX_GAP_MS:
            self._step_ms, self._step_timeout_ms = -gap_ms, STEP_TIMEOUT_MS if gap_ms < 0 else 0
            self._now_ms = timestamp_ms
            self._count_step()
        elif gap_ms > 0:
            self._now_ms = timestamp_ms
            self.monotonic_ms += min(gap_ms, _DAY_MS)  # clamped, so that the sum fits a pcap file
            self._step_timeout_ms = max(self._step_timeout_ms - gap_ms, 0)
        return self._now_ms - timestamp_ms

    def _count_step(self) -> None:
        self.step_count += 1
        self._last_step_monotonic_ms = self.monotonic_ms
