"""Captures whose clock steps, in nkd.read, the exported tracker and the watch example. All are generated."""

import subprocess
from dataclasses import replace
from ipaddress import ip_address
from random import Random

import pytest
from packet_helpers import generate_edge_case_frames, write_capture
from strategies import SANITISED_COMPILER, require_tools, run_subprocess

import nkd
from nkd.data.generated_capture import SCANNER, SYN, TCP, SocketAddress, build_ip_packet
from nkd.export import export
from nkd.export.tracker_comparison import compare_with_nfstream, compile_tracker, track_capture
from nkd.model import Timeouts
from nkd.model.flow_definition import CLOCK_STEPS_KEY
from nkd.readers import ReadOptions, read_files
from nkd.readers.in_memory import to_dataframe

pytest.importorskip("nfstream")
pytestmark = require_tools("gcc")

SECOND, HOUR, YEAR = 10**6, 3600 * 10**6, 365 * 86_400 * 10**6  # in microseconds
EPOCH_OFFSET = -1_900_000_000 * SECOND  # moves a generated capture to 1970
# For each case: the (first frame, end frame, offset) of each shift, and the expected step count.
CLOCK_CASES = {
    "back 30 seconds": ([(1000, None, -30 * SECOND)], 1),
    "back an hour": ([(1000, None, -HOUR)], 1),
    "back to 1970": ([(1000, None, EPOCH_OFFSET)], 1),
    "forward from 1970": ([(0, 1000, EPOCH_OFFSET)], 1),
    "three steps": ([(500, None, -HOUR), (1000, None, -10 * YEAR), (2000, None, 12 * YEAR)], 3),
    "future outlier, 30 seconds": ([(1000, 1001, 30 * SECOND)], 1),
    "future outlier, an hour": ([(1000, 1001, HOUR)], 1),
    "future outlier, past 2038": ([(1000, 1001, 50 * YEAR)], 1),
    "future outlier first": ([(0, 1, HOUR)], 1),
    "past outlier": ([(1000, 1001, -HOUR)], 1),
    "five past outliers": ([(1000, 1005, EPOCH_OFFSET)], 1),
    "outlier after a step": ([(1000, None, -HOUR), (1003, 1004, 2 * HOUR)], 2),
}
# These shorten some gaps by seconds. A gap as long as a recent small step cannot be told from the step's reversal, and
# the gap before each change to a lagging clock is unknown.
AMBIGUOUS_CLOCK_CASES = {
    "back 5 seconds": ([(1000, None, -5 * SECOND)], 1),
    "two interleaved clocks": ([(start, start + 2, -37 * SECOND) for start in range(1000, 1200, 4)], 50),
}


def shift_timestamps(frames, shifts):
    frames = list(frames)
    for start, stop, offset in shifts:
        frames[start:stop] = [frame._replace(microseconds=frame.microseconds + offset) for frame in frames[start:stop]]
    return frames


def list_flow_sizes(columns):
    return sorted(zip(*(columns[name] for name in ("src_port", "dst_port", "bidirectional_bytes")), strict=True))


@pytest.fixture(scope="module")
def tracker(model):
    with compile_tracker(export(model, "c-int8", packets=True), 5000, SANITISED_COMPILER) as program:
        yield program


def read_with_both_trackers(frames, path, model, tracker):
    """Return nfstream's result, after asserting that the exported tracker gives the same flows."""
    files = read_files([write_capture(frames, path)], ReadOptions())
    comparison = compare_with_nfstream(track_capture(tracker, model.student, path), model.student, files.columns)
    assert (comparison.is_identical.all(), comparison.flow_count) == (True, len(comparison.is_identical))
    return files


@pytest.mark.parametrize("case", CLOCK_CASES)
def test_step_keeps_flows_and_capture_timestamps(sample_capture, model, tracker, tmp_path, case):
    shifts, expected_step_count = CLOCK_CASES[case]
    frames = shift_timestamps(sample_capture[0], shifts)
    files = read_with_both_trackers(frames, tmp_path / "stepped.pcap", model, tracker)
    assert files.skipped_counts[CLOCK_STEPS_KEY] == expected_step_count
    assert list_flow_sizes(files.columns) == list_flow_sizes(sample_capture[2])

    # Each time column has the timestamp of the same packet as in the capture without steps.
    timestamp_pairs = {
        (a.microseconds // 1000, b.microseconds // 1000) for a, b in zip(sample_capture[0], frames, strict=True)
    }
    actual = to_dataframe(files.columns)
    key = ["src_port", "dst_port", "bidirectional_bytes"]
    expected, actual = (table[table["src_port"] > 0].sort_values(key) for table in (sample_capture[2], actual))
    for name in expected.filter(like="_seen_ms"):
        assert set(zip(expected[name], actual[name], strict=True)) <= timestamp_pairs | {(0, 0)}, name


@pytest.mark.parametrize("case", AMBIGUOUS_CLOCK_CASES)
def test_ambiguous_step_keeps_flow_count(sample_capture, model, tracker, tmp_path, case):
    shifts, expected_step_count = AMBIGUOUS_CLOCK_CASES[case]
    files = read_with_both_trackers(
        shift_timestamps(sample_capture[0], shifts), tmp_path / "stepped.pcap", model, tracker
    )
    assert (files.skipped_counts[CLOCK_STEPS_KEY], files.row_counts[0]) == (expected_step_count, len(sample_capture[2]))
    changed_flows = set(list_flow_sizes(files.columns)) - set(list_flow_sizes(sample_capture[2]))
    assert len(changed_flows) <= 2  # one active timeout moves


@pytest.mark.parametrize("shift", [(1000, 1001, -SECOND), (1000, None, HOUR)], ids=["reordered", "idle hour"])
def test_reordering_and_idle_time_are_not_steps(sample_capture, model, tracker, tmp_path, shift):
    files = read_with_both_trackers(
        shift_timestamps(sample_capture[0], [shift]), tmp_path / "capture.pcap", model, tracker
    )
    assert CLOCK_STEPS_KEY not in files.skipped_counts
    assert (files.row_counts[0] > len(sample_capture[2])) == (shift[2] == HOUR)  # the flows that were open time out


def test_concatenated_capture_gives_each_flow_twice(sample_capture, model, tracker, tmp_path):
    files = read_with_both_trackers(2 * sample_capture[0], tmp_path / "twice.pcap", model, tracker)
    assert sorted(files.columns["bidirectional_first_seen_ms"]) == sorted(
        2 * [*sample_capture[2]["bidirectional_first_seen_ms"]]
    )


@pytest.mark.parametrize("seed", range(3))
def test_trackers_agree_on_random_steps(model, tracker, tmp_path, seed):
    rng, frames = Random(seed), list(generate_edge_case_frames(seed, count=3000))
    offsets = [sign * size for sign in (-1, 1) for size in (2 * SECOND, 30 * SECOND, HOUR, YEAR // 12, YEAR + HOUR)]
    starts = rng.sample(range(len(frames)), 150)
    shifts = [(start, rng.choice([None, start + 1, start + 1, start + 3]), rng.choice(offsets)) for start in starts]
    files = read_with_both_trackers(shift_timestamps(frames, shifts), tmp_path / "random.pcap", model, tracker)
    assert files.skipped_counts[CLOCK_STEPS_KEY] > 75


def test_commands_report_step_on_stderr(cli, quick_updates, sample_capture, tmp_path):
    path = write_capture(shift_timestamps(sample_capture[0], [(1000, None, -HOUR)]), tmp_path / "stepped.pcap")
    sample_capture[2][:20].to_csv("normal.csv", index=False)
    for command in (
        "train --unlabelled -o model.npz",
        "predict -m model.npz",
        "evaluate -m model.npz",
        "pick -m model.npz -o queue.csv",
        "calibrate -m model.npz --false-alarm-rate 0.2 -o calibrated.npz --normal-file",
        "update -m model.npz -o updated.npz --normal-file normal.csv --traffic",
        "export -m model.npz --format c --packets -o model.h",
    ):
        status, output, errors = cli(*command.split(), path)
        assert (status, errors.count("saw 1 clock step in")) == (0, 1), errors
    assert f"{len(sample_capture[2])} of nfstream's {len(sample_capture[2])} flows" in output


def test_expire_follows_stepped_clock(model, tmp_path):
    export(model, "c-int8", tmp_path / "model.h", packets=True)
    packet, _ = build_ip_packet(SocketAddress("192.0.2.1", 9), SocketAddress("192.0.2.2", 80), TCP, 0, SYN)
    (tmp_path / "main.c").write_text(f"""
#include <assert.h>
#include "model.h"
static uint8_t packet[] = {{{", ".join(map(str, packet))}}};
static nkd_tracker tracker;
static nkd_flow last_flow;
static int ended_count;
static void on_ended(const nkd_flow *flow, const nkd_record *record, void *user) {{
    (void)record, (void)user, last_flow = *flow, ended_count++;
}}
static void track_at(uint64_t ms) {{ nkd_track(&tracker, packet, sizeof packet, ms, on_ended, NULL); }}
static int expire_at(uint64_t ms) {{ nkd_expire(&tracker, ms, on_ended, NULL); return ended_count; }}
int main(void) {{
    const uint64_t hour = 3600000, start = 100 * hour, years = 20000 * hour;
    track_at(start); /* only nkd_expire sees the step */
    for (uint64_t ms = 0; ms < 15000; ms += 1000) assert(expire_at(start - hour + ms) == 0);
    assert(expire_at(start - hour + 15000) == 1 && last_flow.first_seen_ms == start);
    assert(tracker.table.clock_steps == 1);

    expire_at(UINT64_MAX);
    track_at(start), track_at(start + hour); /* both functions get an outlier */
    assert(expire_at(start + hour) == 1);
    track_at(start + 10);
    assert(expire_at(start + years) == 1 && tracker.table.clock_steps == 3); /* a forward step */
    assert(expire_at(start + years + 15000) == 2 && last_flow.src2dst.packets == 3 && last_flow.duration_ms == 10);

    track_at(start + years + hour), packet[19] = 99; /* the deferred packet does not refer to the caller's buffer */
    assert(expire_at(start + years + hour + 14999) == 2 && expire_at(start + years + hour + 15000) == 3);
    assert(last_flow.dst_ip[3] == 2 && tracker.table.clock_steps == 3);
    return 0;
}}
""")
    run_subprocess(*SANITISED_COMPILER, "main.c", "-o", "main", cwd=tmp_path)
    assert run_subprocess(tmp_path / "main") == ""


def build_watch(model, root, directory):
    export(model, "c", directory / "model.h", packets=True)
    run_subprocess(*SANITISED_COMPILER, "-I.", root / "docs/examples/watch.c", "-o", "watch", cwd=directory)
    return directory / "watch"


def test_watch_reports_steps_and_matches_alarms_of_read(sample_capture, model, root, tmp_path):
    watch = build_watch(model, root, tmp_path)
    for shifts, step_count in (CLOCK_CASES | AMBIGUOUS_CLOCK_CASES).values():
        path = write_capture(shift_timestamps(sample_capture[0], shifts), tmp_path / "stepped.pcap")
        errors = subprocess.run([watch], input=path.read_bytes(), capture_output=True, check=True).stderr.decode()
        notices = [line for line in errors.splitlines() if "clock step" in line]
        assert f"saw {step_count} clock step" in notices[-1]
        assert len(notices) < 10
        assert f"\n{len(sample_capture[2])} flows" in errors
    path = write_capture(shift_timestamps(sample_capture[0], CLOCK_CASES["back an hour"][0]), path)
    flows = nkd.read(path)
    with path.open("rb") as capture:
        alarm_times = [
            round(1000 * float(line.split()[0])) for line in run_subprocess(watch, stdin=capture).splitlines()
        ]
    assert sorted(alarm_times) == sorted(flows["bidirectional_first_seen_ms"][model.student.score_rows(flows) > 0])


def test_watch_prints_alarm_on_idle_pipe_after_step(sample_capture, model, root, tmp_path):
    watch = build_watch(replace(model, timeouts=Timeouts(1, 60)), root, tmp_path)
    scan = [frame for frame in sample_capture[0] if ip_address(SCANNER).packed in frame.data]
    path = write_capture(shift_timestamps(scan, [(1, None, -HOUR)]), tmp_path / "scan.pcap")
    with subprocess.Popen(
        ["timeout", "30", watch], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        process.stdin.write(path.read_bytes())
        assert SCANNER.encode() in process.stdout.readline()
