"""Read frames from pcap and pcapng files, and write them as pcap."""

import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

LINK_TYPE_ETHERNET = 1
MAX_FRAME_BYTES = 2**18  # bytes; libpcap's limit
MICROSECONDS_PER_SECOND = 10**6

PCAP_MAGIC, NANOSECOND_MAGIC = 0xA1B2C3D4, 0xA1B23C4D
PCAP_HEADER_FORMAT = "IHHIIII"  # magic, major and minor version, two unused, snapshot length, link type
PCAP_RECORD_FORMAT = "IIII"  # seconds, their fraction, bytes captured, bytes on the wire

PCAPNG_MAGIC, PCAPNG_LITTLE_ENDIAN = b"\n\r\r\n", b"\x4d\x3c\x2b\x1a"
INTERFACE_BLOCK, OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, ENHANCED_PACKET_BLOCK = 1, 2, 3, 6
# The fields are the interface, the timestamp's high and low words, the bytes captured and the bytes on the wire.
PACKET_BLOCK_FORMATS = {ENHANCED_PACKET_BLOCK: "IIIII", OBSOLETE_PACKET_BLOCK: "H2xIIII"}
MIN_BLOCK_BYTES, MAX_BLOCK_BYTES = 12, 2**24  # bytes: a type, a length and the length again; libpcap's limit
RESOLUTION_OPTION, OFFSET_OPTION = 9, 14  # if_tsresol and if_tsoffset


class Frame(NamedTuple):
    """One packet, including its link-layer header."""

    microseconds: int  # since 1970
    data: bytes  # the captured bytes
    length: int  # on the wire
    link_type: int = LINK_TYPE_ETHERNET


class InterfaceLayout(NamedTuple):
    """The properties that libpcap requires all interfaces of a pcapng file to share."""

    byte_order: str
    link_type: int
    snapshot_length: int


class _Interface(NamedTuple):
    link_type: int
    ticks_per_second: int
    offset_seconds: int


def read_frames(capture: BinaryIO, interface_layouts: set[InterfaceLayout] | None = None) -> Iterator[Frame]:
    """Yield every frame of `capture`. Raise `ValueError` if it is truncated or corrupt.

    The layout of each interface that a pcapng file declares, even with no frames, is added to `interface_layouts`.
    """
    prefix = capture.read(MIN_BLOCK_BYTES)
    if prefix.startswith(PCAPNG_MAGIC):
        frames = _read_pcapng_frames(capture, prefix, set() if interface_layouts is None else interface_layouts)
    else:
        frames = _read_pcap_frames(capture, prefix)
    frame_count = 0
    try:
        for frame in frames:
            yield frame
            frame_count += 1
    except EOFError:
        raise ValueError(f"it ends within packet {frame_count + 1:,}") from None
    except (struct.error, IndexError, OverflowError):
        raise ValueError(f"packet {frame_count + 1:,} has an invalid header") from None


def filter_first_link_type(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Yield the frames whose link type is the first frame's."""
    link_type = None
    for frame in frames:
        if link_type in (None, frame.link_type):
            link_type = frame.link_type
            yield frame


def write_pcap(frames: Iterable[Frame], output: BinaryIO) -> None:
    """Write a little-endian pcap with times in microseconds. It can hold only the first frame's link type."""
    record = struct.Struct(f"<{PCAP_RECORD_FORMAT}")
    for index, frame in enumerate(filter_first_link_type(frames)):
        if index == 0:
            output.write(
                struct.pack(f"<{PCAP_HEADER_FORMAT}", PCAP_MAGIC, 2, 4, 0, 0, MAX_FRAME_BYTES, frame.link_type)
            )
        seconds, fraction = divmod(frame.microseconds, MICROSECONDS_PER_SECOND)
        output.write(record.pack(seconds % 2**32, fraction, len(frame.data), frame.length) + frame.data)


def _read_pcap_frames(capture: BinaryIO, prefix: bytes) -> Iterator[Frame]:
    byte_order = ">" if prefix.startswith(b"\xa1") else "<"
    prefix += _read_exactly(struct.calcsize(PCAP_HEADER_FORMAT) - len(prefix), capture)
    magic, *_, link_field = struct.unpack(byte_order + PCAP_HEADER_FORMAT, prefix)
    link_type = link_field & 0xFFFF  # the upper bits describe a checksum
    ticks_per_microsecond = 1000 if magic == NANOSECOND_MAGIC else 1
    record = struct.Struct(byte_order + PCAP_RECORD_FORMAT)
    while header := capture.read(record.size):
        if len(header) < record.size:
            raise EOFError
        seconds, fraction, captured_bytes, length = record.unpack(header)
        if captured_bytes > MAX_FRAME_BYTES:
            raise OverflowError
        microseconds = seconds * MICROSECONDS_PER_SECOND + fraction // ticks_per_microsecond
        yield Frame(microseconds, _read_exactly(captured_bytes, capture), length, link_type)


def _read_pcapng_frames(capture: BinaryIO, prefix: bytes, interface_layouts: set[InterfaceLayout]) -> Iterator[Frame]:
    byte_order = "<"
    interfaces: list[_Interface] = []
    while prefix:
        prefix += _read_exactly(MIN_BLOCK_BYTES - len(prefix), capture)
        if prefix.startswith(PCAPNG_MAGIC):  # a new section
            byte_order, interfaces = "<" if prefix.endswith(PCAPNG_LITTLE_ENDIAN) else ">", []
        block_type, block_length = struct.unpack_from(f"{byte_order}II", prefix)
        if not MIN_BLOCK_BYTES <= block_length <= MAX_BLOCK_BYTES:
            raise OverflowError
        block = prefix + _read_exactly(block_length - MIN_BLOCK_BYTES, capture)
        body = block[8:-4]  # without the type and the two lengths
        if block_type == INTERFACE_BLOCK:
            interfaces.append(_parse_interface_block(body, byte_order))
            interface_layouts.add(InterfaceLayout(byte_order, *struct.unpack_from(f"{byte_order}H2xI", body)))
        elif block_type in PACKET_BLOCK_FORMATS:
            fields_format = byte_order + PACKET_BLOCK_FORMATS[block_type]
            index, high, low, captured_bytes, length = struct.unpack_from(fields_format, body)
            link_type, ticks_per_second, offset_seconds = interfaces[index]
            microseconds = (
                high << 32 | low
            ) * MICROSECONDS_PER_SECOND // ticks_per_second + offset_seconds * MICROSECONDS_PER_SECOND
            yield Frame(microseconds, body[struct.calcsize(fields_format) :][:captured_bytes], length, link_type)
        elif block_type == SIMPLE_PACKET_BLOCK:  # This block type has no timestamp.
            (length,) = struct.unpack_from(f"{byte_order}I", body)
            yield Frame(0, body[4:][:length], length, interfaces[0].link_type)
        prefix = capture.read(MIN_BLOCK_BYTES)


def _parse_interface_block(body: bytes, byte_order: str) -> _Interface:
    (link_type,) = struct.unpack_from(f"{byte_order}H", body)
    ticks_per_second, offset_seconds = MICROSECONDS_PER_SECOND, 0
    offset = 8  # of the first option
    while offset < len(body):
        option, size = struct.unpack_from(f"{byte_order}HH", body, offset)
        offset += 4
        if option == RESOLUTION_OPTION:
            is_binary, exponent = divmod(body[offset], 128)
            ticks_per_second = (2 if is_binary else 10) ** exponent
        elif option == OFFSET_OPTION:
            (offset_seconds,) = struct.unpack_from(f"{byte_order}q", body, offset)
        offset += size + -size % 4  # a value is padded to a multiple of 4 bytes
    return _Interface(link_type, ticks_per_second, offset_seconds)


def _read_exactly(byte_count: int, capture: BinaryIO) -> bytes:
    data = capture.read(byte_count)
    if len(data) < byte_count:
        raise EOFError
    return data
