"""Map the monotonic times in nfstream's flows back to the timestamps of a capture whose clock steps."""

from array import array
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from ipaddress import ip_address
from typing import Any

from nkd._utils.pcap_file import Frame
from nkd.readers.clock import MonotonicClock

HEADER_BYTES = 192  # of a frame, which are searched for a flow's addresses and ports
# Past either limit, a flow's time in the millisecond of a step is given on the clock after the step.
MAX_PACKETS_PER_STEP, MAX_INDEXED_PACKETS = 1024, 200_000
# The sides that can have sent the packet whose time is in each direction's columns.
_SENDERS = {"bidirectional": ("src", "dst"), "src2dst": ("src",), "dst2src": ("dst",)}
_PROTOCOLS_WITH_PORTS = (6, 17)  # TCP and UDP
_IPV6_FRAGMENT = 44
_IPV6_EXTENSIONS = (0, 43, _IPV6_FRAGMENT, 60, 135)

_Packet = tuple[int, bytes]  # its timestamp minus its monotonic time, and its first HEADER_BYTES


class TimestampIndex:
    """Rewrites one capture's timestamps, and records the offset from monotonic time to timestamp at each change.

    The packets on both sides of a step share one monotonic millisecond. Their headers identify their flows.
    """

    def __init__(self) -> None:
        self.clock = MonotonicClock()
        self._start_times_ms, self._offsets_ms = array("q"), array("q")
        self._packets_by_time: dict[int, deque[_Packet]] = {}

    def rewrite_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Yield the frames with monotonic times for timestamps."""
        current_ms, indexed_count = self.clock.monotonic_ms, 0
        current_packets: deque[_Packet] = deque(maxlen=MAX_PACKETS_PER_STEP)
        for frame, monotonic_ms, timestamp_ms in self.clock.convert_frames(frames):
            offset_ms = timestamp_ms - monotonic_ms
            if not self._offsets_ms or offset_ms != self._offsets_ms[-1]:
                self._start_times_ms.append(current_ms if self._offsets_ms else 0)
                self._offsets_ms.append(offset_ms)
                if indexed_count < MAX_INDEXED_PACKETS:
                    self._packets_by_time[current_ms] = current_packets
            if self.clock.monotonic_ms != current_ms:
                indexed_count += len(self._packets_by_time.get(current_ms, ()))
                current_ms, current_packets = self.clock.monotonic_ms, deque(maxlen=MAX_PACKETS_PER_STEP)
            current_packets.append((offset_ms, frame.data[:HEADER_BYTES]))
            yield frame._replace(microseconds=1000 * monotonic_ms)

    def restore_timestamps(self, flow: dict[str, Any]) -> dict[str, Any]:
        """Return an nfstream flow with the capture's timestamps in its first-seen and last-seen columns."""
        restored = dict(flow)
        for direction, senders in _SENDERS.items():
            if not flow[f"{direction}_packets"]:
                continue
            for column, position in ((f"{direction}_first_seen_ms", 0), (f"{direction}_last_seen_ms", -1)):
                restored[column] += self._find_offsets(flow[column], flow, senders)[position]
        return restored

    def _find_offsets(self, monotonic_ms: int, flow: dict[str, Any], senders: Iterable[str]) -> list[int]:
        """Return the offsets of the flow's indexed packets at `monotonic_ms`, or else the offset in force after it."""
        packets = self._packets_by_time.get(monotonic_ms, ())
        keys = [_pack_key(flow, sender) for sender in senders] if packets else []
        offsets_ms = [offset_ms for offset_ms, header in packets if any(_has_key(header, *key) for key in keys)]
        return offsets_ms or [self._offsets_ms[bisect_right(self._start_times_ms, monotonic_ms) - 1]]


def _pack_key(flow: dict[str, Any], sender: str) -> tuple[bytes, int, bytes]:
    """Return the address pair, the protocol and the port pair of a packet from `sender`, "src" or "dst"."""
    sides = ("src", "dst") if sender == "src" else ("dst", "src")
    addresses = b"".join(ip_address(flow[f"{side}_ip"]).packed for side in sides)
    ports = b"".join(flow[f"{side}_port"].to_bytes(2, "big") for side in sides)
    return addresses, flow["protocol"], ports if flow["protocol"] in _PROTOCOLS_WITH_PORTS else b""


def _has_key(header: bytes, addresses: bytes, protocol: int, ports: bytes) -> bool:
    """Return whether a frame is an IP packet, or its first fragment, with this key.

    The addresses locate the IP header, so this works with any link layer and inside a tunnel.
    """
    is_ipv4 = len(addresses) == 8
    start = header.rfind(addresses) - (12 if is_ipv4 else 8)
    if start < 0:
        return False
    packet = header[start:]
    if is_ipv4:
        next_header, length = packet[9], 4 * (packet[0] & 15)
        fragment_offset = int.from_bytes(packet[6:8], "big") & 0x1FFF
    else:
        next_header, length, fragment_offset = packet[6], 40, 0
        while next_header in _IPV6_EXTENSIONS and len(extension := packet[length : length + 4]) == 4:
            if next_header == _IPV6_FRAGMENT:
                fragment_offset |= int.from_bytes(extension[2:], "big") >> 3
            next_header, length = extension[0], length + 8 * (extension[1] + 1)
    return not fragment_offset and next_header == protocol and packet.startswith(ports, length)
