import json
import zipfile
from itertools import pairwise

import numpy as np
import pytest
from monitor_logs import BEACON_SOURCE, FORMATS, SCANNERS, generate_lines, save_model

from nkd._utils.errors import InputError
from nkd.cli.arguments import build_parser
from nkd.cli.input import build_read_options
from nkd.model import load_model
from nkd.monitoring import checkpoint
from nkd.monitoring.checkpoint import load_checkpoint, save_checkpoint
from nkd.monitoring.log_monitor import LogMonitor
from nkd.readers.follower import LogChunk, LogPosition
from nkd.report.ecs import format_ecs_line

POSITION = LogPosition(0, ("0123",), 5, 1)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: load_model(save_model(name, tmp_path_factory.mktemp("model"))) for name in FORMATS}


def create_monitor(model, errors=None):
    args = build_parser().parse_args(["monitor", "log", "-m", "model", "-o", "output"])
    on_error = pytest.fail if errors is None else errors.append
    return LogMonitor(model, build_read_options(args, model, with_identifiers=True), None, on_error)


def process_lines(model, lines, boundaries=(), state_path=None, errors=None):
    """Return the output for `lines`, divided at `boundaries`. With `state_path`, restart at each boundary."""
    monitor, output = create_monitor(model, errors), []
    for start, stop in pairwise([0, *boundaries, len(lines)]):
        reports = monitor.process_chunk(LogChunk(b"".join(lines[start:stop]), "log", start + 1))
        output += [(format_ecs_line(report, model), report.top_alarm.score) for report in reports]
        if state_path:
            save_checkpoint(monitor.get_state(POSITION), "model", state_path)
            monitor = create_monitor(model, errors)
            monitor.restore_state(load_checkpoint(state_path, "model"))
    return output


def list_lines(log_format):
    header, lines = generate_lines(log_format)
    return [*header.splitlines(keepends=True), *lines]


@pytest.mark.parametrize("log_format", FORMATS)
def test_output_does_not_depend_on_chunks_or_restarts(models, log_format, tmp_path):
    lines, rng = list_lines(log_format), np.random.default_rng(0)
    expected = process_lines(models[log_format], lines)
    events = [json.loads(line) for line, _ in expected]
    assert {event.get("source", {}).get("ip") for event in events} >= {*SCANNERS, BEACON_SOURCE}
    assert any(len(event["nkd"].get("sources", ())) > 10 for event in events)
    starts = rng.integers(1, len(lines) - 1, 30)
    boundaries = np.unique([1, 2, 3, *starts, *starts + 1]).tolist()
    assert process_lines(models[log_format], lines, boundaries, tmp_path / "state") == expected


def test_brief_clock_jump_ends_incidents_in_any_chunk(models):
    lines = list_lines("zeek")
    index = next(index for index, line in enumerate(lines) if SCANNERS[0].encode() in line) + 100
    normal_lines = [b"1800030001" + line[10:] for line in lines[4:304] if b"\t53\tudp" in line] * 4
    lines[index:index] = [b"1800039000" + normal_lines[0][10:], *normal_lines]
    assert process_lines(models["zeek"], lines, [index + 2]) == process_lines(models["zeek"], lines)


def test_incident_has_one_id_from_any_start_and_utc_times(models):
    def find_scan_events(log_format, lines):
        events = (json.loads(line) for line, _ in process_lines(models[log_format], lines))
        return [event for event in events if event.get("source", {}).get("ip") == SCANNERS[1]]

    lines = list_lines("zeek")
    events = find_scan_events("zeek", lines)
    assert len({event["event"]["id"] for event in events}) == 1
    assert find_scan_events("zeek", lines[:4] + lines[1500:]) == events
    assert [event["nkd"]["status"] for event in events] == [*["open"] * (len(events) - 1), "ended"]
    for last in (events[-1], find_scan_events("suricata", list_lines("suricata"))[-1]):
        assert last["event"]["start"].startswith("2027-01-16T00:40:00.")
        assert last["rule"]["name"] == "port scan"


@pytest.mark.parametrize("log_format", FORMATS)
def test_malformed_lines_are_skipped_without_other_effect(models, log_format):
    lines, errors = list_lines(log_format), []
    expected = process_lines(models[log_format], lines)
    line = next(line for line in lines if SCANNERS[0].encode() in line and b"netflow" not in line)
    time = b"2027-01-1" if log_format == "suricata" else b"18000"
    quoted = b'"01/02/2031", "x": 1' if log_format == "zeek json" else b"01/02/2031"
    bad_number = line.replace(b'"bytes_toserver": ', b'"bytes_toserver": "x", "y": ')
    bad_number = bad_number.replace(b'"duration": ', b'"duration": "x", "y": ')
    if log_format == "zeek":
        bad_number = b"\t".join(b"x" if index in (8, 9, 10) else field for index, field in enumerate(line.split(b"\t")))
    malformed = [line[:50] + b"\n", b"\0\xff\rx\n", line.replace(time, quoted), bad_number]
    for index, bad_line in enumerate(malformed):
        lines.insert(500 * (index + 1), bad_line)
    assert process_lines(models[log_format], lines, [1200], errors=errors) == expected
    assert [error.split(":")[0] for error in errors] == [f"log line {500 * index + 1}" for index in (1, 2, 3, 4)]


def test_reads_suricata_events_among_other_syslog_messages(models):
    lines, prefix = list_lines("suricata"), b"Jan 15 08:00:00 gateway "
    syslog_lines = [*[prefix + b"cron[1]: started\n"] * 20, *(prefix + b"suricata[2]: " + line for line in lines)]
    assert process_lines(models["suricata"], syslog_lines, [15]) == process_lines(models["suricata"], lines)


def test_other_format_is_an_error(models):
    with pytest.raises(InputError, match="neither a Zeek log"):
        process_lines(models["zeek"], [b"1,2,3\n"] * 20, errors=[])


@pytest.fixture
def state_path(models, tmp_path):
    process_lines(models["zeek"], list_lines("zeek")[:400], state_path=tmp_path / "state")
    return tmp_path / "state"


def test_checkpoint_is_private_and_holds_only_json_and_plain_arrays(state_path):
    assert state_path.stat().st_mode & 0o777 == 0o600
    assert load_checkpoint(state_path, "model").position == POSITION
    with zipfile.ZipFile(state_path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy"):
                assert np.load(archive.open(name), allow_pickle=False).dtype.kind in "iub"
            else:
                assert all(map(json.loads, archive.open(name)))


def test_checkpoint_of_other_model_or_version_is_rejected(state_path, monkeypatch):
    with pytest.raises(InputError, match="is of the model model, not other"):
        load_checkpoint(state_path, "other")
    monkeypatch.setattr(checkpoint, "VERSION", 2)
    with pytest.raises(InputError, match="has version 1, expected 2"):
        load_checkpoint(state_path, "model")


def test_damaged_checkpoint_is_rejected(state_path):
    content = state_path.read_bytes()
    offsets = [content.index(marker) + 20 for marker in (b'"position"', b'"top_alarm"')]
    offsets.append(content.index(b"\x93NUMPY") + 130)
    flipped = [content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :] for offset in offsets]
    for damaged in (b"", content[: len(content) // 2], *flipped):
        state_path.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            load_checkpoint(state_path, "model")
