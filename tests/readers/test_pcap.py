"""Captures that nfstream cannot read as they are. All packets are generated."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packet_helpers import LINK_LAYERS, START, build_pcapng, clear_ip_length, replace_link_layer, write_capture

import nkd
from nkd import InputError
from nkd._utils.pcap_file import Frame
from nkd.data.generated_capture import TCP, SocketAddress, build_ethernet_frame, build_ip_packet, generate_capture
from nkd.model.flow_definition import TRACKED_COLUMNS
from nkd.readers import ReadOptions, stream_batches
from nkd.readers.link_layer import CONVERTIBLE_LINK_TYPES, convert_to_ethernet, repair_frame

pytest.importorskip("nfstream")
# Whole packets, so that truncation is not what causes a copy.
FRAMES = [frame._replace(data=frame.data.ljust(frame.length, b"\0")) for frame in generate_capture(40)]


def read_flows(path):
    return sorted(nkd.read(path)[["src_ip", "bidirectional_first_seen_ms", *TRACKED_COLUMNS]].to_numpy().tolist())


@pytest.fixture(scope="module")
def expected_flows(tmp_path_factory):
    return read_flows(write_capture(FRAMES, tmp_path_factory.mktemp("capture") / "ethernet.pcap"))


@pytest.mark.parametrize("name", LINK_LAYERS)
def test_link_layer_does_not_change_flows(expected_flows, tmp_path, name):
    path = write_capture((replace_link_layer(frame, name) for frame in FRAMES), tmp_path / "converted.pcap")
    assert read_flows(path) == expected_flows


@pytest.mark.parametrize("snapshot_length", [96, 65535])
def test_zero_ip_length_is_replaced_by_wire_length(expected_flows, tmp_path, snapshot_length):
    frames = (clear_ip_length(frame._replace(data=frame.data[:snapshot_length])) for frame in FRAMES)
    assert read_flows(write_capture(frames, tmp_path / "offload.pcap")) == expected_flows


def test_offloaded_packet_size_is_clamped_to_16_bits(tmp_path):
    packets = [
        build_ip_packet(SocketAddress(host, 9), SocketAddress(host, 80), TCP)[0] for host in ("192.0.2.1", "::1")
    ]
    frames = [clear_ip_length(build_ethernet_frame(START, packet, 180_000)) for packet in packets]
    assert nkd.read(write_capture(frames, tmp_path / "big.pcap"))["bidirectional_bytes"].tolist() == [65535, 65535]


@pytest.mark.parametrize(
    ("interfaces", "indexed_frames"),
    [
        ([(1, 65535), (1, 262144)], [(index % 2, frame) for index, frame in enumerate(FRAMES)]),
        ([(220, 65535), (1, 65535)], [(1, frame) for frame in FRAMES]),
        (
            [(220, 65535), (1, 65535), (101, 65535)],
            [(0, FRAMES[0])]
            + [
                (1, frame) if index % 2 else (2, replace_link_layer(frame, "raw IP"))
                for index, frame in enumerate(FRAMES)
            ],
        ),
    ],
    ids=["snapshot lengths", "unused first interface", "link types"],
)
def test_pcapng_interfaces_may_differ(expected_flows, write_file, interfaces, indexed_frames):
    assert read_flows(write_file(build_pcapng(interfaces, indexed_frames))) == expected_flows


@pytest.mark.parametrize(
    ("link_type", "message"),
    [(1, r"3 packets of link type 1 \(Ethernet\), none of which is"), (147, "link type 147, which nkd does not read")],
)
def test_capture_with_packets_and_no_flow_raises(tmp_path, link_type, message):
    path = write_capture(3 * [Frame(START * 10**6, bytes(60), 60, link_type)], tmp_path / "no_ip.pcap")
    with pytest.raises(InputError, match=message):
        list(stream_batches(path, ReadOptions(["dst_port"])))


def test_capture_without_packets_has_no_rows(write_file):
    batches = stream_batches(write_file(build_pcapng([(1, 65535)], [])), ReadOptions(["dst_port"]))
    assert [len(parsed.batch.line_numbers) for parsed in batches] == [0]


def test_permission_error_from_killpg_is_ignored(expected_flows, tmp_path, monkeypatch):
    process_groups = []

    def raise_permission_error(process_group, signal_number):
        process_groups.append(process_group)
        raise PermissionError

    monkeypatch.setattr(os, "killpg", raise_permission_error, raising=False)
    assert read_flows(write_capture(FRAMES, tmp_path / "ethernet.pcap")) == expected_flows
    assert len(process_groups) == 1


@given(
    st.lists(st.sampled_from([b"\x88\xa8", b"\x08\x00", b"\x45\x00", b"\x60\x00", bytes(2), bytes(12)]), max_size=12),
    st.sampled_from(sorted(CONVERTIBLE_LINK_TYPES)),
    st.sampled_from([0, 60, 2**32 - 1]),
)
def test_rewriting_any_frame_is_idempotent_and_fits_pcap_record(fragments, link_type, length):
    frame = repair_frame(convert_to_ethernet(Frame(0, b"".join(fragments), length, link_type)))
    assert 0 <= frame.length < 2**32
    assert repair_frame(frame) == frame


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_capture_is_read_on_single_core(expected_flows, tmp_path):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert read_flows(write_capture(FRAMES, tmp_path / "ethernet.pcap")) == expected_flows
    finally:
        os.sched_setaffinity(0, cores)
