"""Generated floods of short flows, and whether a small table keeps a slow flow that starts during one."""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np

from nkd._utils.pcap_file import Frame, write_pcap
from nkd.data.generated_capture import (
    ACK,
    FIN,
    RST,
    SYN,
    TCP,
    UDP,
    SocketAddress,
    build_ethernet_frame,
    build_ip_packet,
)
from nkd.export import export
from nkd.export.c_tracker import DEFAULT_TABLE_SIZE
from nkd.export.tracker_comparison import compile_tracker, track_capture
from nkd.model import Model

FLOOD_TARGET, FIRST_FLOOD_SOURCE = SocketAddress("203.0.113.1", 80), IPv4Address("100.64.0.0")
# The packets of each flow in a flood: seconds after its start, whether the target sends it, and the TCP flags.
FLOOD_PACKETS = {
    "one SYN": [(0.0, False, SYN)],
    "SYN, RST": [(0.0, False, SYN), (0.002, True, RST | ACK)],
    "SYN, sent again after 1 and 3 s": [(0.0, False, SYN), (1.0, False, SYN), (3.0, False, SYN)],
    "a short connection": [
        (0.000, False, SYN),
        (0.002, True, SYN | ACK),
        (0.004, False, ACK),
        (0.005, False, FIN | ACK),
        (0.007, True, FIN | ACK),
    ],
}
FLOOD_RATES = (20, 100, 500)  # new flows a second
SLOW_FLOW_TARGET = SocketAddress("198.51.100.1", 514)
SLOW_FLOW_COUNT, SLOW_FLOW_PACKETS = 10, 55  # each sends one packet a second
SLOW_FLOW_INTERVAL = 5  # seconds between their starts
START_SECONDS = 1_900_000_000


def generate_flood(start_times: Iterable[float], flood_type: str = "one SYN") -> Iterator[Frame]:
    """Yield the frames of one flow for each of `start_times`, in seconds, each from a different address."""
    for index, start_time in enumerate(start_times):
        source = SocketAddress(str(FIRST_FLOOD_SOURCE + index), 1024)
        for delay, is_reply, flags in FLOOD_PACKETS[flood_type]:
            endpoints = (FLOOD_TARGET, source) if is_reply else (source, FLOOD_TARGET)
            yield build_ethernet_frame(start_time + delay, *build_ip_packet(*endpoints, TCP, 0, flags))


def generate_slow_flow(src_port: int, start_time: float, packet_count: int, interval: float = 1) -> list[Frame]:
    """Return the frames of a UDP flow to SLOW_FLOW_TARGET with one packet every `interval` seconds."""
    packet = build_ip_packet(SocketAddress("192.0.2.66", src_port), SLOW_FLOW_TARGET, UDP, 100)
    return [build_ethernet_frame(start_time + index * interval, *packet) for index in range(packet_count)]


def write_sorted_frames(frames: Iterable[Frame], path: Path) -> Path:
    """Write the frames as a pcap in timestamp order, and return `path`."""
    with path.open("wb") as out:
        write_pcap(sorted(frames, key=lambda frame: frame.microseconds), out)
    return path


def measure_floods(model: Model, rates: Iterable[int], seed: int, path: Path) -> dict[str, dict[str, float]]:
    """Return, by flood type and rate, the mean percentage of a slow flow's packets that are in its longest piece.

    Each capture is written to `path`.
    """
    rng = np.random.default_rng(seed)
    duration = (SLOW_FLOW_COUNT + 1) * SLOW_FLOW_INTERVAL + SLOW_FLOW_PACKETS
    ports = range(1, 1 + SLOW_FLOW_COUNT)
    percentages: dict[str, dict[str, float]] = {flood_type: {} for flood_type in FLOOD_PACKETS}
    with compile_tracker(export(model, "c-int8", packets=True), DEFAULT_TABLE_SIZE) as program:
        for rate in rates:
            for flood_type, by_rate in percentages.items():
                frames = list(generate_flood(START_SECONDS + duration * rng.random(rate * duration), flood_type))
                for port in ports:
                    start_time = START_SECONDS + port * SLOW_FLOW_INTERVAL + rng.random()
                    frames += generate_slow_flow(port, start_time, SLOW_FLOW_PACKETS)
                flows = track_capture(program, model.student, write_sorted_frames(frames, path))
                flows = flows[flows["dst_port"] == SLOW_FLOW_TARGET.port]
                max_packets = [flows["packets"][flows["src_port"] == port].max() for port in ports]
                by_rate[str(rate)] = 100 * float(np.mean(max_packets)) / SLOW_FLOW_PACKETS
    return percentages
