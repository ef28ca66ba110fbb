"""Load a packet capture as frames and flows, and split the flows into training and test sets."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nkd._utils.arrays import Array
from nkd._utils.pcap_file import MICROSECONDS_PER_SECOND, Frame, write_pcap
from nkd.readers import ReadOptions, read_files
from nkd.readers.pcap import read_capture_frames
from nkd.readers.source import ByteSource
from nkd.table import Columns, to_categorical
from reproduce.packets.floods import generate_flood

FLOOD_RATE = 50  # new flows per second; replaces every entry of a 64-flow table in just over a second


class Capture(NamedTuple):
    """A capture whose earlier half of normal flows is the training set. All other flows are the test set."""

    frames: list[Frame]
    flows: Columns
    is_attack: Array
    training: Array
    test_indices: Array

    @classmethod
    def read(cls, path: Path, attackers: Sequence[str]) -> "Capture":
        with ByteSource(path).to_seekable_file() as unpacked:
            frames = list(read_capture_frames(unpacked, path.name))
        flows = read_files([path], ReadOptions()).columns
        endpoints = [to_categorical(flows[name]) for name in ("src_ip", "dst_ip")]
        is_attack = np.any([np.isin(end.values, attackers)[end.codes] for end in endpoints], axis=0)
        time_order = np.argsort(flows["bidirectional_first_seen_ms"], kind="stable")
        training, later = np.array_split(time_order[~is_attack[time_order]], 2)
        return cls(frames, flows, is_attack, training, np.append(later, np.flatnonzero(is_attack)))

    def mix_with_flood(self) -> list[Frame]:
        """Return the frames merged with a generated many-source flood of the same duration."""
        start, end = (self.frames[index].microseconds / MICROSECONDS_PER_SECOND for index in (0, -1))
        flood = generate_flood(np.arange(start, end, 1 / FLOOD_RATE).tolist())
        return sorted([*self.frames, *flood], key=lambda frame: frame.microseconds)

    def repeat_frames(self, repeat_count: int) -> Iterator[Frame]:
        """Yield the frames `repeat_count` times, shifting the timestamps so that repetitions do not overlap."""
        span = self.frames[-1].microseconds - self.frames[0].microseconds + MICROSECONDS_PER_SECOND
        for run in range(repeat_count):
            yield from (frame._replace(microseconds=frame.microseconds + run * span) for frame in self.frames)


def write_capture(frames: Iterator[Frame] | list[Frame], path: Path) -> Path:
    """Write `frames` as a pcap file and return `path`."""
    with path.open("wb") as out:
        write_pcap(frames, out)
    return path
