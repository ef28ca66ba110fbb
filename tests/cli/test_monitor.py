import json
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from manual import PAGES, find_code_blocks
from monitor_logs import BEACON_SOURCE, SCANNERS, generate_lines, save_model
from strategies import require_tools

from nkd.cli.arguments import build_parser
from reproduce.monitor.logs import append_bytes
from reproduce.monitor.process import MonitorProcess
from reproduce.monitor.replay import replay_uninterrupted, replay_with_kills

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tests observe the process through /proc")

HEADER, LINES = generate_lines()
SCAN_INDICES = [next(index for index, line in enumerate(LINES) if source.encode() in line) for source in SCANNERS]


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return save_model("zeek", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def expected_lines(model_path):
    return replay_uninterrupted(LINES, model_path, model_path.parent / "uninterrupted")


@pytest.fixture
def create_service(model_path, tmp_path, monkeypatch):
    """Return a function that starts a service in this process, in a directory that has the whole log."""
    from nkd.cli.monitor import MonitorService

    monkeypatch.chdir(tmp_path)
    shutil.copy(model_path, "model.npz")
    Path("conn.log").write_bytes(HEADER + b"".join(LINES))
    args = build_parser().parse_args("monitor conn.log -m model.npz -o incidents.jsonl".split())
    return lambda: closing(MonitorService(args, tmp_path / "incidents.jsonl.state"))


def read_sources(path):
    return {json.loads(line).get("source", {}).get("ip") for line in path.read_text().splitlines()}


def test_sigterm_and_rotations_give_the_uninterrupted_output(model_path, expected_lines, tmp_path):
    actual = replay_with_kills(LINES, model_path, tmp_path / "run", [signal.SIGTERM] * 3, np.random.default_rng(0))
    assert len(expected_lines) > 50
    assert actual == expected_lines


def test_sigkill_and_rotations_only_repeat_lines(model_path, expected_lines, tmp_path):
    actual = replay_with_kills(LINES, model_path, tmp_path / "run", [signal.SIGKILL] * 4, np.random.default_rng(1))
    assert list(dict.fromkeys(actual)) == expected_lines


def test_waits_for_log_rotates_output_and_leaves_incident_open(model_path, tmp_path, cli):
    with MonitorProcess(tmp_path, model_path) as monitor:
        monitor.wait_for_message("does not exist; waiting")
        assert "another nkd monitor" in cli("monitor", "conn.log", "-m", model_path, "-o", "incidents.jsonl")[2]
        append_bytes(monitor.log, HEADER + b"".join(LINES[: SCAN_INDICES[1]]) + b"not a flow\n")
        monitor.wait_for_end_of_log()
        monitor.wait_for_output(SCANNERS[0])
        rotated_output = monitor.output.rename(tmp_path / "incidents.jsonl.1")
        append_bytes(monitor.log, b"".join(LINES[SCAN_INDICES[1] :][:100]))
        monitor.wait_for_end_of_log()
        assert monitor.stop_process() == 0
    assert SCANNERS[1] not in read_sources(rotated_output)
    events = [json.loads(line) for line in monitor.output.read_text().splitlines() if SCANNERS[1] in line]
    assert {event["nkd"]["status"] for event in events} == {"open"}
    assert f"conn.log line {SCAN_INDICES[1] + 5}: 1 fields" in monitor.read_messages()
    assert f"{SCAN_INDICES[1] + 100:,} flows" in monitor.read_messages()
    assert "1 malformed line," in monitor.read_messages()


def test_sighup_reloads_both_files_or_neither(model_path, tmp_path):
    live_model, allowlist = Path(shutil.copy(model_path, tmp_path / "model.npz")), tmp_path / "allow.txt"
    allowlist.write_text(BEACON_SOURCE)
    with MonitorProcess(tmp_path, live_model, "--allowlist", str(allowlist)) as monitor:

        def send_hangup(model_content, rules, message):
            live_model.write_bytes(model_content)
            allowlist.write_text(rules)
            monitor.process.send_signal(signal.SIGHUP)
            monitor.wait_for_message(message)

        append_bytes(monitor.log, HEADER + b"".join(LINES[:100]))
        monitor.wait_for_end_of_log()
        send_hangup(model_path.read_bytes(), f"{SCANNERS[0]}\nbad", "allow.txt line 2")
        send_hangup(b"PK", SCANNERS[0], "truncated or damaged")
        send_hangup(save_model("suricata", tmp_path).read_bytes(), SCANNERS[0], "has no column")
        append_bytes(monitor.log, b"".join(LINES[100 : SCAN_INDICES[0] + 100]))
        monitor.wait_for_end_of_log()
        send_hangup(save_model("zeek", tmp_path, seed=1).read_bytes(), f"{BEACON_SOURCE}\n{SCANNERS[1]}", "reloaded")
        append_bytes(monitor.log, b"".join(LINES[SCAN_INDICES[0] + 100 :]))
        monitor.wait_for_end_of_log()
        assert monitor.stop_process() == 0
    assert monitor.read_messages().count("reload failed") == 3
    assert read_sources(monitor.output) & {*SCANNERS, BEACON_SOURCE} == {SCANNERS[0]}
    events = [json.loads(line) for line in monitor.output.read_text().splitlines() if SCANNERS[0] in line]
    assert len({event["event"]["id"] for event in events}) == 1
    assert (events[-1]["nkd"]["status"], events[-1]["event"]["reason"][:3]) == ("ended", "199")
    assert " suppressed" in monitor.read_messages()
    with MonitorProcess(tmp_path, live_model) as monitor:
        monitor.wait_for_message(f"after line {len(LINES) + 4:,}")


@pytest.mark.parametrize("cause", ["is damaged", "is of the model"])
def test_unusable_checkpoint_is_set_aside(create_service, cause, capsys, tmp_path):
    with create_service() as service:
        service.process_next_chunk()
    if cause == "is damaged":
        Path("incidents.jsonl.state").write_bytes(b"PK")
    else:
        save_model("zeek", tmp_path, seed=1).replace("model.npz")
    content = Path("incidents.jsonl.state").read_bytes()
    with create_service() as service:
        assert service.process_next_chunk()
    assert f"incidents.jsonl.state {cause}" in capsys.readouterr().err
    assert Path("incidents.jsonl.state.rejected").read_bytes() == content


def test_failed_write_is_repeated_after_restart(create_service, expected_lines, monkeypatch):
    def write_partially(output, text):
        append_bytes(Path(output), text.encode()[:1000])
        raise OSError("no space left")

    with create_service() as service, monkeypatch.context() as patch:
        patch.setattr("nkd.cli.monitor.append_output", write_partially)
        with pytest.raises(OSError, match="no space"):
            service.process_next_chunk()
    with create_service() as service:
        service.process_next_chunk()
    assert list(dict.fromkeys(Path("incidents.jsonl").read_text().splitlines())) == expected_lines


def test_reports_status_each_hour_and_silence_once(create_service, monkeypatch, capsys):
    header, lines = generate_lines(seed=0)
    Path("conn.log").write_bytes(header + b"".join(lines))
    clock = SimpleNamespace(monotonic=lambda: seconds, time=lambda: float(lines[-1].split()[0]) + 60)
    monkeypatch.setattr("nkd.cli.monitor.time", clock)
    seconds = 0
    with create_service() as service:
        for seconds in range(0, 7201, 300):  # noqa: B007
            service.process_next_chunk()
    _, silence, first_status, second_status = capsys.readouterr().err.splitlines()
    assert silence == "nkd: conn.log has had no new line for 15 min; waiting"
    assert first_status.startswith("nkd: in 1 h: 2,000 flows, ")
    assert second_status == "nkd: in 1 h: 0 flows, 0 alarms, 0 new incidents, drift 0.0%, lag 1 min (0 bytes unread)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (". -o out.jsonl", "not an uncompressed regular file"),
        ("conn.log -o -", "pass --state"),
        ("conn.log -o conn.log", "two purposes"),
        ("conn.log -o out.jsonl --state conn.log", "two purposes"),
        ("conn.log -o out.jsonl --state .", "cannot write"),
        ("other.log -o conn.log", "nkd monitor did not write it"),
    ],
)
def test_unusable_path_is_an_error(cli, model_path, arguments, message):
    Path("conn.log").write_bytes(HEADER)
    status, _, stderr = cli("monitor", *arguments.split(), "-m", model_path)
    assert (status, Path("conn.log").read_bytes()) == (1, HEADER)
    assert message in stderr


@require_tools("systemd-analyze")
def test_documented_unit_is_valid(tmp_path):
    (unit,) = find_code_blocks(PAGES["docs/monitor.md"], "ini")
    (command,) = (line for line in unit.replace("\\\n", "").splitlines() if line.startswith("ExecStart="))
    program, *arguments = shlex.split(command.removeprefix("ExecStart="))
    assert build_parser().parse_args(arguments).command == "monitor"
    (tmp_path / "nkd.service").write_text(unit.replace(program, sys.executable))  # verify requires that it exists
    result = subprocess.run(["systemd-analyze", "verify", tmp_path / "nkd.service"], capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
