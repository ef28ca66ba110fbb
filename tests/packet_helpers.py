"""Helpers that generate packet captures and run the exported tracker on them."""

import struct
from random import Random

import numpy as np
from strategies import SANITISED_COMPILER

from nkd._utils.pcap_file import write_pcap
from nkd.data.generated_capture import ICMP, TCP, UDP, SocketAddress, build_ethernet_frame, build_ip_packet
from nkd.export import export
from nkd.export.tracker_comparison import compile_tracker, track_capture

START = 1_900_000_000
HOSTS = [[f"192.0.2.{n}" for n in range(3)], [f"2001:db8:{n}::1" for n in range(3)]]
IPV6_EXTENSION_TYPES = [0, 43, 44, 60, 135]


def write_capture(frames, path):
    with path.open("wb") as stream:
        write_pcap(frames, stream)
    return path


def build_pcapng(interfaces, indexed_frames):
    """Return a pcapng file. `interfaces` are (link type, snapshot length), and `indexed_frames` (interface, frame)."""

    def build_block(block_type, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", block_type, 12 + len(body)) + body + struct.pack("<I", 12 + len(body))

    blocks = [build_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    blocks += [build_block(1, struct.pack("<H2xI", *interface)) for interface in interfaces]
    for index, frame in indexed_frames:
        fields = struct.pack("<5I", index, *divmod(frame.microseconds, 2**32), len(frame.data), frame.length)
        blocks.append(build_block(6, fields + frame.data))
    return b"".join(blocks)


# Maps a name to a link type and a function from an EtherType to the link-layer header.
LINK_LAYERS = {
    "802.1ad": (1, lambda ether_type: bytes(12) + b"\x88\xa8\x00\x05\x81\x00\x00\x06" + ether_type),
    "cooked v1 with 802.1ad": (113, lambda ether_type: bytes(14) + b"\x88\xa8\x00\x05" + ether_type),
    "cooked v2": (276, lambda ether_type: ether_type + bytes(18)),
    "cooked v2 with a tag": (276, lambda ether_type: b"\x81\x00" + bytes(18) + b"\x00\x06" + ether_type),
    "raw IP": (101, lambda ether_type: b""),
    "OpenBSD loopback": (108, lambda ether_type: bytes(4)),
    "pflog": (117, lambda ether_type: bytes([61]) + bytes(63)),
}


def replace_link_layer(frame, name):
    """Return the untagged Ethernet `frame` with the header of LINK_LAYERS[name]."""
    link_type, build_header = LINK_LAYERS[name]
    header = build_header(frame.data[12:14])
    return frame._replace(data=header + frame.data[14:], length=frame.length - 14 + len(header), link_type=link_type)


def clear_ip_length(frame):
    """Return the untagged Ethernet `frame` with an IP length field of 0, as segmentation offload leaves it."""
    offset = 16 if frame.data[14] >> 4 == 4 else 18
    return frame._replace(data=frame.data[:offset] + bytes(2) + frame.data[offset + 2 :])


def run_tracker(
    model, path, table_size=5000, format="c-int8", compiler=SANITISED_COMPILER, edit=lambda content: content
):
    exported = export(model, format, packets=True)
    with compile_tracker(exported._replace(content=edit(exported.content)), table_size, compiler) as program:
        return track_capture(program, model.student, path)


def get_record_column(flows, model, name):
    values = np.frombuffer(flows["record"].tobytes(), np.float32).reshape(len(flows), -1)
    return values[:, model.student.encoder.numeric_columns.index(name)]


def add_ip_headers(packet, size, rng):
    """Add IPv4 options or IPv6 extension headers, some of which make the packet a fragment."""
    packet = bytearray(packet)
    offset = rng.choice([0, 0, 0, 100])
    if packet[0] >> 4 == 4:
        options = bytes(4 * rng.randrange(11))
        packet[0] += len(options) // 4
        packet[2:8] = struct.pack(">HHH", size + len(options), 0, 0x2000 | offset)
        return packet[:20] + options + packet[20:], size + len(options)
    for header_type in rng.choices(IPV6_EXTENSION_TYPES, k=rng.randrange(1, 5)):
        extra_length = 0 if header_type == 44 else rng.randrange(3)
        extension = struct.pack(">BBH", packet[6], extra_length, offset << 3).ljust(8 + 8 * extra_length, b"\0")
        size += len(extension)
        packet[4:7] = struct.pack(">HB", size - 40, header_type)
        packet[40:40] = extension
    return packet, size


def generate_edge_case_frames(seed, count=6000):
    """Yield frames among a few endpoints, so that flows are long, reach both timeouts and can have equal endpoints."""
    rng, seconds = Random(seed), START
    for _ in range(count):
        seconds += rng.choice([0, 0.001, 0.05, 0.05, 0.5, -0.3] * 400 + [14.999, 15, -20, 100])
        hosts = rng.choice(HOSTS)
        source, destination = (SocketAddress(rng.choice(hosts), rng.choice([0, 80, 80, 65535])) for _ in range(2))
        protocol, payload = rng.choice([TCP, TCP, TCP, UDP, ICMP, 47, 59]), rng.choice([0, 1, 300, 1400, 65000])
        packet, size = build_ip_packet(
            source, destination, protocol, payload * (rng.random() < 0.3), rng.randrange(256)
        )
        if rng.random() < 0.3:
            packet, size = add_ip_headers(packet, size, rng)
        elif rng.random() < 0.1:  # in a tunnel, where nfstream would not notice a fragment
            outer_endpoints = [SocketAddress(address) for address in rng.choice(HOSTS)[:2]]
            outer, size = build_ip_packet(*outer_endpoints, 41 if packet[0] >> 4 == 6 else 4, size - 8)
            packet = outer[:-8] + packet
        frame = build_ethernet_frame(seconds, bytes(packet), size)
        if rng.random() < 0.05:  # with a priority tag, which is in no VLAN
            frame = frame._replace(
                data=frame.data[:12] + b"\x81\x00\x20\x00" + frame.data[12:], length=frame.length + 4
            )
        yield frame
