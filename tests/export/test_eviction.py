"""The exported tracker with a full table of 64 flows. All traffic is generated."""

import numpy as np
import pytest
from packet_helpers import START
from strategies import SANITISED_COMPILER, require_tools, run_subprocess

import nkd
from nkd.data.generated_capture import ACK, SYN, TCP, UDP, SocketAddress, build_ethernet_frame, build_ip_packet
from nkd.export import export
from nkd.export.tracker_comparison import compile_tracker, track_capture
from reproduce.packets.floods import (
    FLOOD_PACKETS,
    SLOW_FLOW_TARGET,
    generate_flood,
    generate_slow_flow,
    measure_floods,
    write_sorted_frames,
)

pytest.importorskip("nfstream")
pytestmark = require_tools("gcc")


@pytest.fixture(scope="module")
def track_frames(model, tmp_path_factory):
    """Return a function from frames to the flows whose destination is SLOW_FLOW_TARGET's port."""
    path = tmp_path_factory.mktemp("eviction") / "capture.pcap"
    with compile_tracker(export(model, "c-int8", packets=True), 64, SANITISED_COMPILER) as program:

        def track(frames):
            flows = track_capture(program, model.student, write_sorted_frames(frames, path))
            assert flows["packets"].sum() == len(frames)
            assert flows["evicted"].any()
            return flows[flows["dst_port"] == SLOW_FLOW_TARGET.port]

        yield track


def generate_start_times(rate, start, stop):
    return START + np.random.default_rng(0).uniform(start, stop, rate * (stop - start))


@pytest.mark.parametrize("flood_type", FLOOD_PACKETS)
def test_flood_evicts_none_of_48_established_flows(track_frames, flood_type):
    frames = list(generate_flood(generate_start_times(100, 31, 100), flood_type))
    for port in range(48):
        frames += generate_slow_flow(port, START + port / 100, packet_count=12, interval=10)
    flows = track_frames(frames)
    assert flows["packets"].tolist() == 96 * [6]  # each ends once at the active timeout, and remains protected


def test_connection_that_idles_after_handshake_survives_syn_flood(track_frames):
    client = SocketAddress("192.0.2.66", 1)
    frames = list(generate_flood(generate_start_times(100, 0, 30)))
    for delay, is_reply, flags in [(5, False, SYN), (5.02, True, SYN | ACK), (5.04, False, ACK), (15, False, ACK)]:
        endpoints = (SLOW_FLOW_TARGET, client) if is_reply else (client, SLOW_FLOW_TARGET)
        frames.append(build_ethernet_frame(START + delay, *build_ip_packet(*endpoints, TCP, 0, flags)))
    assert track_frames(frames)["packets"].tolist() == [4]


@pytest.mark.parametrize(("flood_rate", "min_packets"), [(0, 50), (20, 25)])
def test_new_flows_become_established_in_table_of_established_flows(track_frames, flood_rate, min_packets):
    frames = list(generate_flood(generate_start_times(flood_rate, 5, 58)))
    for port in range(64):  # they are idle from 5 seconds, but do not time out before 59
        frames += generate_slow_flow(port, START + port / 100, packet_count=4)
        frames += generate_slow_flow(port, START + 17 + port / 100, packet_count=3, interval=14)
    for port in range(100, 104):
        frames += generate_slow_flow(port, START + 6 + port / 1000, packet_count=50)
    flows = track_frames(frames)
    assert min(flows["packets"][flows["src_port"] == port].max() for port in range(100, 104)) >= min_packets


def test_slow_flow_that_starts_during_flood_becomes_established(model, tmp_path):
    percentages = measure_floods(model, [100], seed=0, path=tmp_path / "flood.pcap")
    assert percentages.pop("SYN, sent again after 1 and 3 s")["100"] > 20  # LRU gives one packet in 55
    assert min(by_rate["100"] for by_rate in percentages.values()) > 70


@pytest.mark.parametrize("format", ["c", "c-int8"])
def test_watch_with_64_flows_raises_alarm_for_long_flow_in_busy_traffic(quick, root, tmp_path, format):
    rng = np.random.default_rng(0)

    def generate_datagrams(count, seconds):
        for start in START + seconds * rng.random(count):
            source = SocketAddress(f"192.0.2.{rng.integers(1, 50)}", int(rng.integers(1024, 2**16)))
            yield build_ethernet_frame(
                start, *build_ip_packet(source, SLOW_FLOW_TARGET, UDP, int(rng.integers(60, 200)))
            )

    training_path = write_sorted_frames(generate_datagrams(1500, 1500), tmp_path / "training.pcap")
    export(nkd.Detector(quick).fit(nkd.read(training_path)), format, tmp_path / "model.h", packets=True)
    run_subprocess(
        *SANITISED_COMPILER, "-I.", "-DNKD_FLOWS=64", root / "docs/examples/watch.c", "-o", "watch", cwd=tmp_path
    )
    frames = [*generate_datagrams(6000, 60), *generate_slow_flow(4444, START + 3, packet_count=55)]
    with write_sorted_frames(frames, tmp_path / "busy.pcap").open("rb") as capture:
        assert "192.0.2.66 port 4444" in run_subprocess(tmp_path / "watch", stdin=capture)
