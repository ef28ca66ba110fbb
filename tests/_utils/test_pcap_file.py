import io
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nkd._utils.pcap_file import Frame, read_frames, write_pcap

FRAMES = [Frame(1_900_000_000_250_000, b"first", 60), Frame(1_900_000_001_500_000, b"", 0)]


def build_block(byte_order, block_type, body):
    body += bytes(-len(body) % 4)
    return (
        struct.pack(f"{byte_order}II", block_type, 12 + len(body))
        + body
        + struct.pack(f"{byte_order}I", 12 + len(body))
    )


def build_pcapng(byte_order, resolution, ticks_per_second, offset):
    options = struct.pack(f"{byte_order}HHB3xHHq4x", 9, 1, resolution, 14, 8, offset)
    content = build_block(byte_order, 0x0A0D0D0A, struct.pack(f"{byte_order}IHHq", 0x1A2B3C4D, 1, 0, -1))
    content += build_block(byte_order, 1, struct.pack(f"{byte_order}HHI", 101, 0, 0)) + build_block(
        byte_order, 5, bytes(12)
    )
    content += build_block(byte_order, 1, struct.pack(f"{byte_order}HHI", 1, 0, 0) + options)
    for frame in FRAMES:
        high, low = divmod((frame.microseconds - offset * 10**6) * ticks_per_second // 10**6, 2**32)
        content += build_block(
            byte_order, 6, struct.pack(f"{byte_order}5I", 1, high, low, len(frame.data), frame.length) + frame.data
        )
    return content


def parse_frames(content):
    return list(read_frames(io.BytesIO(content)))


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("clock", [(6, 10**6, 0), (9, 10**9, 1000), (128 + 10, 2**10, 0)])
def test_read_frames_applies_interface_resolution_and_offset(byte_order, clock):
    assert parse_frames(2 * build_pcapng(byte_order, *clock)) == 2 * FRAMES


def test_read_frames_reads_big_endian_nanosecond_pcap_and_write_pcap_output():
    content = struct.pack(">IHHIIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, 1)
    content += struct.pack(">4I", 1_900_000_000, 250_000_999, 5, 60) + b"first"
    output = io.BytesIO()
    write_pcap(FRAMES, output)
    assert (parse_frames(content), parse_frames(output.getvalue())) == (FRAMES[:1], FRAMES)


@given(st.data())
def test_read_frames_raises_only_value_error_on_corrupt_file(data):
    content = bytearray(build_pcapng("<", 6, 10**6, 0))
    content[data.draw(st.integers(4, len(content) - 1))] = data.draw(st.integers(0, 255))
    with suppress(ValueError):
        assert len(parse_frames(content[: data.draw(st.integers(4, len(content)))])) <= len(FRAMES) + 1
