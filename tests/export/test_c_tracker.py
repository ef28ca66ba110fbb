"""The flow tracker. nfstream is the oracle, and every capture here is generated."""

import os
import re
import subprocess
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path
from random import Random

import numpy as np
import pytest
from packet_helpers import (
    START,
    clear_ip_length,
    generate_edge_case_frames,
    get_record_column,
    replace_link_layer,
    run_tracker,
    write_capture,
)
from strategies import SANITISED_COMPILER, STRICT_FLAGS, require_tools, run_subprocess

import nkd
from nkd import InputError
from nkd._utils.pcap_file import Frame
from nkd.data.generated_capture import SCANNER, SYN, TCP, SocketAddress, build_ethernet_frame, build_ip_packet
from nkd.export import export, quantise, run_export
from nkd.export.c_tracker import FLOW_BYTES, TABLE_BYTES, TRACKER_STACK_BYTES
from nkd.export.tracker_comparison import compare_with_nfstream, compile_tracker, track_capture
from nkd.model import Timeouts, logits_to_scores
from nkd.model.flow_definition import DEFAULT_TIMEOUTS, TRACKED_COLUMNS
from nkd.schema.nfstream import TIMEOUT_COLUMNS
from nkd.table import to_columns
from reproduce.embedded.device import TOOLS, run_on_packets

pytest.importorskip("nfstream")
pytestmark = require_tools("gcc")


@pytest.fixture(scope="module")
def edge_case_capture(tmp_path_factory):
    path = write_capture(generate_edge_case_frames(seed=0), tmp_path_factory.mktemp("edge_cases") / "edge_cases.pcap")
    return path, to_columns(nkd.read(path))


@pytest.mark.parametrize("format", ["c", "c-int8"])
def test_tracker_matches_nfstream_flows_and_model_scores(model, edge_case_capture, format):
    path, flows = edge_case_capture
    comparison = compare_with_nfstream(run_tracker(model, path, format=format), model.student, flows)
    assert set(flows["expiration_id"]) == {0, 1}  # the idle and active timeouts
    assert comparison.is_identical.all()
    assert (comparison.flow_count, comparison.evicted_count) == (len(comparison.is_identical), 0)
    if format == "c":
        assert (comparison.scores == run_export(export(model, "c"), model.student, flows, ["gcc"]).scores).all()
        # The out-of-range detector's large weights amplify rounding errors.
        np.testing.assert_allclose(comparison.scores, model.student.score_rows(flows), atol=0.1)
    else:
        assert (comparison.scores == logits_to_scores(quantise(model.student).compute_logits(flows))).all()


def test_tracker_gives_same_flows_for_offloaded_packets_on_any_link_layer(model, sample_capture, tmp_path):
    frames, path, _ = sample_capture
    with compile_tracker(export(model, "c-int8", packets=True), 1000, SANITISED_COMPILER) as program:
        expected = track_capture(program, model.student, path).tobytes()
        for name in ("802.1ad", "cooked v2", "cooked v2 with a tag", "raw IP"):
            converted = (replace_link_layer(clear_ip_length(frame), name) for frame in frames)
            converted_path = write_capture(converted, tmp_path / "converted.pcap")
            assert track_capture(program, model.student, converted_path).tobytes() == expected, name


@pytest.mark.parametrize("table_size", [7, 5000])
def test_hash_collisions_do_not_change_flows(model, edge_case_capture, table_size):
    def disable_hash(content):
        assert content.count(b"0x9E3779B1u") == 1
        return content.replace(b"0x9E3779B1u", b"0u")

    colliding = run_tracker(model, edge_case_capture[0], table_size, edit=disable_hash)
    assert colliding.tobytes() == run_tracker(model, edge_case_capture[0], table_size, compiler=["gcc"]).tobytes()


def test_full_table_evicts_one_packet_flow_and_loses_no_packet(model, edge_case_capture, tmp_path):
    ports = [1, 2, 1, 3, 1, 4]
    packets = [
        build_ip_packet(SocketAddress("192.0.2.1", 9), SocketAddress("192.0.2.2", port), TCP, 0, SYN) for port in ports
    ]
    path = write_capture(
        [build_ethernet_frame(START + delay, *packet) for delay, packet in enumerate(packets)], tmp_path / "small.pcap"
    )
    with compile_tracker(export(model, "c-int8", packets=True), 2, SANITISED_COMPILER) as program:
        small_flows, edge_case_flows = (
            track_capture(program, model.student, capture_path) for capture_path in (path, edge_case_capture[0])
        )
    assert small_flows[["dst_port", "evicted"]].tolist() == [(2, 1), (3, 1), (1, 0), (4, 0)]
    assert (
        get_record_column(edge_case_flows, model, "bidirectional_packets").sum()
        == edge_case_capture[1]["bidirectional_packets"].sum()
    )


def test_tracker_never_reads_past_end_of_corrupt_packet(model, tmp_path):
    rng = Random(1)

    def corrupt_frame(frame, link_type, link_header):
        data = bytearray(link_header + frame.data[14:] if link_type != 1 else frame.data)
        for _ in range(rng.randrange(4)):
            data[rng.randrange(len(data))] = rng.choice([0, 4, 41, 44, 0x40, 0x4F, 0x60, 0x81, 255, rng.randrange(256)])
        microseconds = rng.choice([frame.microseconds] * 200 + [0, 2**32 * 10**6 - 1])
        return Frame(microseconds, bytes(data[: rng.randrange(2 * len(data))]), frame.length, link_type)

    links = {1: b"", 101: b"", 0: bytes(4), 113: bytes(14) + b"\x88\x64" + bytes(8), 276: b"\x86\xdd" + bytes(18)}
    with compile_tracker(export(model, "c-int8", packets=True), 5, SANITISED_COMPILER) as program:
        for link in links.items():
            frames = [corrupt_frame(frame, *link) for frame in generate_edge_case_frames(seed=link[0])]
            flows = track_capture(program, model.student, write_capture(frames, tmp_path / "corrupt.pcap"))
            assert len(frames) / 4 < get_record_column(flows, model, "bidirectional_packets").sum() < len(frames)
            assert np.isfinite(np.frombuffer(flows["record"].tobytes(), np.float32)).all()


def test_tracker_rounds_to_nearest_saturates_counters_and_handles_clock_jump(model, tmp_path):
    export(model, "c-int8", tmp_path / "model.c", packets=True)
    packet, _ = build_ip_packet(SocketAddress("192.0.2.1", 9), SocketAddress("192.0.2.2", 80), TCP, 1000, SYN)
    (tmp_path / "main.c").write_text(f"""
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include "model.c"
static const uint8_t packet[] = {{{", ".join(map(str, packet))}}};
static nkd_tracker tracker;
static nkd_flow last_flow;
static nkd_record last_record;
static void ended(const nkd_flow *flow, const nkd_record *record, void *count) {{
    last_flow = *flow, last_record = *record, ++*(int *)count;
}}
static uint32_t draw_uint32(void) {{ return ((uint32_t)rand() << 16 ^ (uint32_t)rand()) >> rand() % 32; }}
static uint32_t to_bits(float number) {{ uint32_t result; memcpy(&result, &number, 4); return result; }}
int main(void) {{
    int count = 0;
    for (int i = 0; i < 300000; i++) {{
        const uint32_t total = draw_uint32(), divisor = draw_uint32();
        assert(NKD_TO_FLOAT(total) == to_bits((float)total));
        assert(!divisor || nkd_compute_mean(total, divisor) == to_bits((float)((long double)total / divisor)));
    }}
    nkd_track(&tracker, packet, sizeof packet, 5, ended, &count);
    tracker.flows[0].src2dst.bytes = tracker.flows[0].src2dst.packets = UINT32_MAX - 1;
    tracker.flows[0].syn_packets = UINT32_MAX - 1;
    for (int i = 0; i < 3; i++) nkd_track(&tracker, packet, sizeof packet, 5, ended, &count);
    nkd_expire(&tracker, 15004, ended, &count);
    assert(count == 0);
    nkd_track(&tracker, packet, sizeof packet, 5 + ((uint64_t)1 << 32), ended, &count);
    nkd_expire(&tracker, 2005 + ((uint64_t)1 << 32), ended, &count); /* shows that the timestamp was no outlier */
    assert(count == 1 && last_flow.syn_packets == UINT32_MAX && last_flow.first_seen_ms == 5);
    assert(last_record.bidirectional_bytes == 4294967296.0f && last_record.bidirectional_packets == 4294967296.0f);
    nkd_expire(&tracker, 15005 + ((uint64_t)1 << 32), ended, &count);
    assert(count == 2 && tracker.table.open == 0);
    nkd_expire(&tracker, UINT64_MAX, ended, &count);
    nkd_track(&tracker, packet, sizeof packet, 7, ended, &count);
    nkd_track(&tracker, packet, 19, 7, ended, &count);
    nkd_expire(&tracker, UINT64_MAX, ended, &count);
    assert(count == 3 && last_flow.first_seen_ms == 7 && tracker.table.skipped == 1);
    return 0;
}}
""")
    run_subprocess(*SANITISED_COMPILER, "main.c", "-o", "main", cwd=tmp_path)
    assert run_subprocess(tmp_path / "main") == ""


@pytest.mark.parametrize("compiler", [SANITISED_COMPILER, ["g++", "-x", "c++", *STRICT_FLAGS]], ids=["C", "C++"])
@require_tools("g++")
def test_program_reads_every_public_member_after_deferred_packet(model, tmp_path, compiler):
    export(model, "c-int8", tmp_path / "model.h", packets=True)
    packet, size = build_ip_packet(SocketAddress("192.0.2.1", 9), SocketAddress("192.0.2.2", 80), TCP, 0, SYN)
    (tmp_path / "main.c").write_text(f"""
#include <assert.h>
#define NKD_FLOWS 1
#include "model.h"
static const uint8_t packet[] = {{{", ".join(map(str, packet))}}};
static nkd_tracker tracker;
static void copy_flow(const nkd_flow *flow, const nkd_record *record, void *user) {{
    (void)record, *(nkd_flow *)user = *flow;
}}
int main(void) {{
    static nkd_flow flow;
    nkd_ended *const callback = copy_flow;
    nkd_track(&tracker, packet, sizeof packet, 1000, callback, &flow);
    nkd_track(&tracker, packet, sizeof packet, 6000, callback, &flow);
    for (uint64_t ms = 6000; ms < 6000 + NKD_IDLE_MS; ms += 1000) nkd_expire(&tracker, ms, callback, &flow);
    assert(tracker.table.open == 1);
    nkd_expire(&tracker, 6000 + NKD_IDLE_MS, callback, &flow);
    assert(!tracker.table.open && !tracker.table.evicted && !tracker.table.skipped && !tracker.table.clock_steps);
    assert(flow.src_ip[3] == 1 && flow.dst_ip[3] == 2 && flow.src_port == 9 && flow.dst_port == 80);
    assert(flow.protocol == 6 && flow.ip_version == 4 && !flow.evicted && flow.first_seen_ms == 1000);
    assert(flow.duration_ms == 5000 && flow.min_piat_ms == 5000 && flow.max_piat_ms == 5000);
    assert(flow.src2dst.packets == 2 && flow.src2dst.bytes == 2 * {size} && !flow.dst2src.packets);
    assert(flow.src2dst.min_ps == {size} && flow.src2dst.max_ps == {size} && flow.syn_packets == 2);
    assert(!(flow.fin_packets | flow.rst_packets | flow.psh_packets | flow.ack_packets | flow.urg_packets));
    return 0;
}}
""")
    run_subprocess(*compiler, "main.c", "-o", "main", cwd=tmp_path)
    assert run_subprocess(tmp_path / "main") == ""


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(line.split(), marks=require_tools(line.split()[0]), id=line)
        for line in ("clang -std=c99", "g++ -x c++ -O3")
    ],
)
def test_c_pair_uses_callers_table_size_and_supports_categorical_port(quick, sample_capture, tmp_path, compiler):
    path = sample_capture[1]
    flows = nkd.read(path, text=["dst_port", "protocol"])
    model = nkd.Detector(quick, only=["dst_port", "protocol", "src2dst_bytes"]).fit(flows).model_
    assert set(model.student.encoder.categorical_columns) == {"dst_port", "protocol"}
    exported = export(model, "c-int8", tmp_path / "model.c", "home", packets=True)
    resized_export = exported._replace(content=b"#undef HOME_FLOWS\n#define HOME_FLOWS 1\n" + exported.content)
    with compile_tracker(resized_export, 1000, [*compiler, *STRICT_FLAGS]) as program:
        tracked = track_capture(program, model.student, path)
    assert compare_with_nfstream(tracked, model.student, to_columns(flows)).is_identical.all()


def test_capture_model_uses_tracked_columns_and_stores_timeouts(cli, sample_capture, quick_updates):
    _, path, flows = sample_capture
    flows.to_csv("flows.csv", index=False)
    assert "generated traffic" in cli("train", path, "--unlabelled", "-o", "model.npz")[1]
    assert cli("train", "flows.csv", "--unlabelled", "-o", "csv.npz")[0] == 0
    detector = nkd.load("model.npz")
    assert set(detector.student_.encoder.columns) <= set(TRACKED_COLUMNS)
    assert nkd.load("csv.npz").student_.encoder.columns == detector.student_.encoder.columns
    fields = detector.student_.encoder.columns
    detector.update(flows[:20], ["normal"] * 20)
    assert (detector.model_.timeouts, detector.student_.encoder.columns) == (DEFAULT_TIMEOUTS, fields)

    detector.model_ = replace(detector.model_, timeouts=Timeouts(idle=5, active=20))
    detector.save("short_timeouts.npz")
    status, output, _ = cli("export", path, "-m", "short_timeouts.npz", "--format", "c", "--packets", "-o", "model.h")
    identical_count, nfstream_count, tracker_count = map(
        int, re.search(r"(\d+) of nfstream's (\d+) flows .* (\d+)\n", output).groups()
    )
    assert (status, identical_count, nfstream_count) == (0, tracker_count, tracker_count)
    assert tracker_count > len(flows) + 100
    assert f"0 of {tracker_count} verdicts differ" in output


def test_export_with_packets_rejects_unsupported_model(cli, quick, sample_capture, model):
    flows = sample_capture[2]
    status, _, errors = cli("export", "--format", "c", "--packets", "-o", "model.h")
    assert (status, errors.count("\n"), Path("model.h").exists()) == (1, 1, False)
    assert all(f'"{name}"' in errors for name in nkd.load().student_.encoder.columns)
    with pytest.raises(InputError, match='columns "src2dst_stddev_ps"; train again'):
        export(nkd.Detector(quick, use=["src2dst_stddev_ps"]).fit(flows), "c", packets=True)
    with pytest.raises(InputError, match=TIMEOUT_COLUMNS[0]):
        export(nkd.Detector(quick).fit(flows[list(TRACKED_COLUMNS)]), "c", packets=True)
    with pytest.raises(InputError, match="up to 65 seconds"):
        export(replace(model, timeouts=Timeouts(120, 1800)), "c", packets=True)
    with pytest.raises(InputError, match="c or c-int8"):
        export(model, "python", packets=True)


def test_watch_prints_alarms_for_file_and_idle_pipe(model, sample_capture, tmp_path, root):
    frames, path, flows = sample_capture
    export(replace(model, timeouts=Timeouts(1, 60)), "c", tmp_path / "model.h", packets=True)
    run_subprocess(
        *SANITISED_COMPILER, "-I.", root / "docs/examples/watch.c", "-o", "short_timeout_watch", cwd=tmp_path
    )
    export(model, "c", tmp_path / "model.h", packets=True)
    run_subprocess(*SANITISED_COMPILER, "-I.", root / "docs/examples/watch.c", "-o", "watch", cwd=tmp_path)
    with path.open("rb") as capture:
        lines = run_subprocess(tmp_path / "watch", stdin=capture).splitlines()
    alarms = flows[model.student.score_rows(flows) > 0]
    assert sorted(line.split()[2] for line in lines) == sorted(alarms["src_ip"])
    assert SCANNER in set(alarms["src_ip"])
    offloaded = (replace_link_layer(clear_ip_length(frame), "cooked v2") for frame in frames)
    with write_capture(offloaded, tmp_path / "offloaded.pcap").open("rb") as capture:
        assert run_subprocess(tmp_path / "watch", stdin=capture).splitlines() == lines
    without_ip = write_capture([Frame(0, bytes(60), 60)], tmp_path / "without_ip.pcap").read_bytes()
    for content in (b"", b"not a capture, though long enough", path.read_bytes()[:-3], without_ip):
        result = subprocess.run([tmp_path / "watch"], input=content, capture_output=True)
        assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)

    scan = write_capture(
        [frame for frame in frames if ip_address(SCANNER).packed in frame.data], tmp_path / "scan.pcap"
    )
    with subprocess.Popen(
        [tmp_path / "short_timeout_watch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(scan.read_bytes())
        assert SCANNER.encode() in process.stdout.readline()


@require_tools(*TOOLS)
def test_packet_firmware_matches_host_scores_within_budget(quick, sample_capture):
    frames, path, flows = sample_capture
    model = nkd.Detector(quick).fit(flows).model_
    assert model.student.network.parameters.size > 4000
    verdicts, metrics = run_on_packets(model, frames)
    assert run_on_packets(model, map(clear_ip_length, frames)).verdicts == verdicts
    host_scores = run_tracker(model, path, 64, compiler=["gcc"])["score"].tolist()
    assert [int(line.split()[1]) for line in verdicts] == host_scores
    assert any(line.startswith("attack") and SCANNER in line for line in verdicts)
    assert (metrics["packets"], metrics["flows"]) == (len(frames), len(flows))
    assert metrics["flash"] <= 12 * 1024
    assert 64 * FLOW_BYTES < metrics["ram"] <= 8 * 1024
    stated_bytes = export(model, "c-int8").ram_bytes + 64 * FLOW_BYTES + TABLE_BYTES + TRACKER_STACK_BYTES
    assert metrics["ram"] - 104 <= stated_bytes  # 104 bytes are the firmware's own static variables
    assert 100 < metrics["instructions"] <= 1000


@require_tools(*TOOLS)
@pytest.mark.parametrize("optimisation", ["-O0", "-O1", "-Os", "-O2"])
def test_int8_tracker_links_without_any_library(model, tmp_path, optimisation):
    export(model, "c-int8", tmp_path / "model.h", packets=True)
    (tmp_path / "main.c").write_text(f"""
#include "model.h"
typedef char flow_size_matches_flow_bytes[sizeof(nkd_flow) == {FLOW_BYTES} ? 1 : -1];
typedef char table_size_matches_table_bytes[sizeof(nkd_table) == {TABLE_BYTES} ? 1 : -1];
nkd_tracker tracker;
static void ended(const nkd_flow *flow, const nkd_record *record, void *user) {{ *(int *)user = nkd_classify(record); }}
void start(const uint8_t *frame, size_t length, uint64_t time, int *verdict) {{
    nkd_track(&tracker, frame + nkd_ip_start(1, frame, length), length, time, ended, verdict);
    nkd_expire(&tracker, time, ended, verdict);
}}
""")
    flags = "-mcpu=cortex-m0 -mthumb -ffreestanding -nostdlib -ffunction-sections -Wl,--gc-sections,-e,start"
    run_subprocess("arm-none-eabi-gcc", *flags.split(), optimisation, "main.c", "-o", "main.elf", cwd=tmp_path)
    assert (tmp_path / "main.elf").stat().st_size > 4466


def test_tracker_matches_nfstream_on_public_captures(cli):
    captures = sorted(Path(os.environ.get("NKD_DATA", "absent")).parent.glob("captures/*.pcap.gz"))
    if not captures:
        pytest.skip("there is no directory of captures beside NKD_DATA")
    assert cli("train", captures[0], "--unlabelled", "-o", "model.npz")[0] == 0
    output = cli("export", *captures, "-m", "model.npz", "--format", "c", "--packets", "-o", "model.h")[1]
    agreements = re.findall(r"  ([\d,]+) of nfstream's \1 flows are among the tracker's \1\n  0 of \1 verdicts", output)
    assert len(agreements) == len(captures)
