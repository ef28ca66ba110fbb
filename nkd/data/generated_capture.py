"""A synthetic packet capture of a small home network, for trying nkd without a real capture.

Three devices use DNS, NTP, HTTPS, MQTT and ping. Near the end, SCANNER runs a SYN scan of one of them. Only headers
are captured. All addresses are in the ranges reserved for documentation.
"""

import struct
from collections.abc import Iterator
from ipaddress import ip_address
from typing import NamedTuple

import numpy as np

from nkd._utils.errors import validate_integer, validate_number
from nkd._utils.pcap_file import MICROSECONDS_PER_SECOND, Frame

MAX_CONNECTIONS = 500_000
MAC_ADDRESS = "02:6e:6b:64:00:00"  # marks every frame as synthetic: bytes 2 to 4 are "nkd" in ASCII
DEVICES, SERVER, SCANNER = ("192.0.2.10", "192.0.2.11", "2001:db8::12"), "198.51.100.1", "203.0.113.66"
IPV6_SERVER = "2001:db8:1::1"
SCAN_FRACTION = 0.005  # of the connections; few enough to remain outliers for a model trained on all of them
START_EPOCH_SECONDS = 1_900_000_000
MEAN_INTERARRIVAL_SECONDS = 2.0
LATENCY_SECONDS, LATENCY_SIGMA = 0.02, 0.5  # the median and sigma of a log-normal distribution
FIRST_CLIENT_PORT = 32768

ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
MAX_SEGMENT_BYTES = 1400


class SocketAddress(NamedTuple):
    """The IP address and port of one endpoint."""

    address: str
    port: int = 0


class _PacketSpec(NamedTuple):
    """One packet of a connection."""

    is_reply: bool
    payload_bytes: int
    flags: int = 0
    delay_seconds: float = 0.0  # before the packet, in addition to the latency


def build_ip_packet(
    source: SocketAddress, destination: SocketAddress, protocol: int, payload_bytes: int = 0, flags: int = 0
) -> tuple[bytes, int]:
    """Return the headers of a packet, IPv4 or IPv6 as its addresses are, and its size with the payload."""
    if protocol == TCP:
        transport = struct.pack(">HH8xBBH4x", source.port, destination.port, 5 << 4, flags, 0xFFFF)
    elif protocol == UDP:
        transport = struct.pack(">HHH2x", source.port, destination.port, 8 + payload_bytes)
    else:
        transport = bytes(8)
    addresses = ip_address(source.address).packed + ip_address(destination.address).packed
    ip_payload_bytes = len(transport) + payload_bytes
    if ":" in source.address:
        header = struct.pack(">B3xHBB", 6 << 4, ip_payload_bytes, protocol, 64) + addresses
    else:
        header = struct.pack(">BxH4xBB2x", 4 << 4 | 5, 20 + ip_payload_bytes, 64, protocol) + addresses
    return header + transport, len(header) + ip_payload_bytes


def build_ethernet_frame(seconds: float, packet: bytes, size: int) -> Frame:
    """Return the Ethernet frame of an IP packet of `size` bytes, of which `packet` is the captured prefix."""
    ether_type = b"\x86\xdd" if packet[0] >> 4 == 6 else b"\x08\x00"
    header = 2 * bytes.fromhex(MAC_ADDRESS.replace(":", "")) + ether_type
    return Frame(round(seconds * MICROSECONDS_PER_SECOND), header + packet, len(header) + size)


def generate_capture(connection_count: int = 10_000, seed: int = 0) -> list[Frame]:
    """Return the frames of `connection_count` connections, sorted by timestamp."""
    validate_integer("rows", connection_count)
    validate_number("rows", connection_count, maximum=MAX_CONNECTIONS)
    validate_integer("seed", seed, minimum=0)
    rng = np.random.default_rng(seed)
    probe_count = round(SCAN_FRACTION * connection_count)
    start_times = START_EPOCH_SECONDS + np.cumsum(
        rng.exponential(MEAN_INTERARRIVAL_SECONDS, connection_count - probe_count)
    )
    frames = [frame for start in start_times.tolist() for frame in _generate_normal_connection(start, rng)]
    for port in range(1, 1 + probe_count):
        packets = [_PacketSpec(False, 0, SYN), _PacketSpec(True, 0, RST | ACK)]
        client, server = SocketAddress(SCANNER, FIRST_CLIENT_PORT), SocketAddress(DEVICES[0], port)
        frames += _generate_frames(packets, client, server, TCP, start_times[-1], rng)
    return sorted(frames, key=lambda frame: frame.microseconds)


def _generate_normal_connection(start: float, rng: np.random.Generator) -> Iterator[Frame]:
    device = DEVICES[rng.integers(len(DEVICES))]
    is_ipv6 = ":" in device
    service = rng.choice(["dns", "https", "ntp", "mqtt", "ping"], p=[0.4, 0.3, 0.1, 0.1, 0.1])
    if service == "dns":
        protocol, port = UDP, 53
        packets = [_PacketSpec(False, int(rng.integers(25, 50))), _PacketSpec(True, int(rng.integers(50, 200)))]
    elif service == "ntp":
        protocol, port, packets = UDP, 123, [_PacketSpec(False, 48), _PacketSpec(True, 48)]
    elif service == "ping":
        protocol, port, packets = ICMPV6 if is_ipv6 else ICMP, 0, [_PacketSpec(False, 56), _PacketSpec(True, 56)]
    elif service == "https":
        response = [_PacketSpec(True, MAX_SEGMENT_BYTES, ACK)] * int(rng.integers(1, 12))
        request = _PacketSpec(False, int(rng.integers(200, 600)), PSH | ACK)
        protocol, port, packets = TCP, 443, _add_tcp_handshakes([request, *response])
    else:
        exchange = [_PacketSpec(False, 40, PSH | ACK, delay_seconds=10), _PacketSpec(True, 0, ACK)]
        protocol, port, packets = TCP, 8883, _add_tcp_handshakes(exchange * int(rng.integers(1, 9)))
    client = SocketAddress(device, int(rng.integers(FIRST_CLIENT_PORT, 2**16)))
    return _generate_frames(
        packets, client, SocketAddress(IPV6_SERVER if is_ipv6 else SERVER, port), protocol, start, rng
    )


def _add_tcp_handshakes(packets: list[_PacketSpec]) -> list[_PacketSpec]:
    handshake = [_PacketSpec(False, 0, SYN), _PacketSpec(True, 0, SYN | ACK), _PacketSpec(False, 0, ACK)]
    teardown = [_PacketSpec(False, 0, FIN | ACK), _PacketSpec(True, 0, FIN | ACK), _PacketSpec(False, 0, ACK)]
    return [*handshake, *packets, *teardown]


def _generate_frames(
    packets: list[_PacketSpec],
    client: SocketAddress,
    server: SocketAddress,
    protocol: int,
    seconds: float,
    rng: np.random.Generator,
) -> Iterator[Frame]:
    for packet in packets:
        seconds += packet.delay_seconds + LATENCY_SECONDS * rng.lognormal(sigma=LATENCY_SIGMA)
        source, destination = (server, client) if packet.is_reply else (client, server)
        yield build_ethernet_frame(
            seconds, *build_ip_packet(source, destination, protocol, packet.payload_bytes, packet.flags)
        )
