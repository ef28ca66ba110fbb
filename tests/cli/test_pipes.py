"""Commands on pipes, FIFOs and file descriptors, and their handling of signals."""

import json
import os
import signal
import subprocess
import sys
import threading

import pandas as pd
import pytest

import nkd
from nkd.data import generate

TABLE = generate(3000).assign(uid=[f"C{row}" for row in range(3000)])
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def start_predict():
    processes = []

    def start_process(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "nkd", "predict", *map(str, arguments)]
        previous_handler = signal.signal(
            signal.SIGINT, signal.default_int_handler
        )  # a job in the background would ignore it
        process = subprocess.Popen(command, text=True, bufsize=1, **pipes)
        signal.signal(signal.SIGINT, previous_handler)
        processes.append((process, threading.Timer(60, process.kill)))  # fails a test that would block
        processes[-1][1].start()
        return process

    yield start_process
    for process, timer in processes:
        timer.cancel()
        with process:
            process.kill()


def to_zeek_lines(table):
    header, *lines = table.to_csv(sep="\t", index=False, lineterminator="\n").splitlines(keepends=True)
    return f"#separator \\x09\n#fields\t{header}", lines


def test_predict_flushes_each_line_across_rotation_and_parse_errors(start_predict):
    process, verdicts = start_predict("-", "--keep", "uid"), nkd.load().predict(TABLE)

    def send_and_read(text):
        process.stdin.write(text)
        verdict, _, uid = process.stdout.readline().strip().split(",")
        return verdict, uid

    header, lines = to_zeek_lines(TABLE[:3])
    assert send_and_read(header + lines[0]) == ("verdict", "uid")
    assert send_and_read("") == (verdicts[0], "C0")
    assert send_and_read("cut\tshort\n") == ("error", "")
    assert send_and_read("12x" + lines[1]) == ("error", "C1")
    header, lines = to_zeek_lines(TABLE[:3].iloc[:, ::-1])
    assert send_and_read("#close\tnow\n" + header + lines[2]) == (verdicts[2], "C2")
    _, err = process.communicate()
    assert process.returncode == 1
    assert "standard input line 4: 2 fields" in err
    assert "2 rows, " in err


def test_predict_exits_silently_on_broken_pipe(start_predict, tmp_path):
    TABLE.sample(30_000, replace=True, random_state=0).to_csv(tmp_path / "flows.csv", index=False)
    process = start_predict(tmp_path / "flows.csv")
    assert process.stdout.readline() == "verdict,score\n"
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 0)


ALARMS = TABLE[nkd.load().score_rows(TABLE) > 0][:100].assign(ts=1_900_000_000, src_ip="192.0.2.66")


@requires_posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_signal_ends_incidents_and_prints_summary(start_predict, name):
    process = start_predict("-", "--group", "--format", "jsonl")
    process.stdin.write(ALARMS[:1].to_csv(index=False))
    assert json.loads(process.stdout.readline())["status"] == "open"
    process.stdin.write(ALARMS[1:].to_csv(index=False, header=False) + "0,tcp,half a line")
    process.stdin.flush()
    process.send_signal(getattr(signal, name))
    assert process.wait() == 128 + getattr(signal, name)
    last = json.loads(process.stdout.readlines()[-1])
    assert (last["status"], last["count"]) == ("ended", 100)
    assert process.stderr.readline() == "100 rows, 100 alarms in 1 incident\n"


def test_incident_ends_by_wall_clock_on_idle_pipe(start_predict):
    process = start_predict("-", "--group", "--gap", 0.3, "--format", "jsonl")
    process.stdin.write(ALARMS[:1].to_csv(index=False))
    assert [json.loads(process.stdout.readline())["status"] for _ in range(2)] == ["open", "ended"]
    assert process.poll() is None


@pytest.fixture
def predict_stream(cli, tmp_path):
    """Run predict in this process on a FIFO that delivers `text`."""
    os.mkfifo(tmp_path / "fifo")

    def run(text, *arguments):
        threading.Thread(target=(tmp_path / "fifo").write_text, args=(text,), daemon=True).start()
        return cli("predict", "fifo", *arguments)

    return run


@requires_posix
@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize("flags", [[], ["--alarms"], ["--group"]])
def test_restarted_stream_appends_with_one_header(predict_stream, tmp_path, output, flags):
    for table in (ALARMS[:0], ALARMS[:1], ALARMS[:0], ALARMS[1:2]):
        assert predict_stream(table.to_csv(index=False), *flags, "-o", output)[0] == 0
    actual = pd.read_csv(output) if output.endswith("csv") else pd.read_json(output, lines=True)
    assert actual["verdict"].tolist() == ["attack"] * (4 if "--group" in flags else 2)
    if "--group" in flags:
        assert actual["incident"].tolist() == [1, 1, 2, 2]


@requires_posix
def test_append_starts_new_line_after_truncated_record(predict_stream, tmp_path):
    (tmp_path / "out.csv").write_text("verdict,score\natt")
    predict_stream(ALARMS[:1].to_csv(index=False), "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith("verdict,score\natt\nattack,")


@requires_posix
@pytest.mark.parametrize("flags", [["--alarms"], ["--format", "jsonl"]])
def test_append_rejects_file_with_other_columns(predict_stream, tmp_path, flags):
    (tmp_path / "out").write_text("verdict,score\n")
    status, _, err = predict_stream(ALARMS[:1].to_csv(index=False), *flags, "-o", "out")
    assert (status, "cannot append to out" in err, (tmp_path / "out").read_text()) == (1, True, "verdict,score\n")


def test_stream_error_ends_open_incidents(start_predict):
    process = start_predict("-", "--group", "--format", "jsonl")
    process.stdin.write(ALARMS[:1].to_csv(index=False))
    assert json.loads(process.stdout.readline())["status"] == "open"
    out, err = process.communicate(ALARMS[:1].drop(columns="src_bytes").to_csv(index=False))
    assert (process.returncode, "src_bytes" in err, json.loads(out)["status"]) == (1, True, "ended")


def run_shell(command, directory):
    command = command.replace("nkd", f"{sys.executable} -m nkd")
    return subprocess.run(["sh", "-c", command], cwd=directory, capture_output=True, text=True)


@requires_posix
@pytest.mark.parametrize("target", ["-", "/dev/stdout", "/dev/fd/3"])
def test_output_to_descriptor_appends_to_redirected_file(tmp_path, target):
    (tmp_path / "log").write_text("earlier\n")
    result = run_shell(f"nkd export --format c -o {target} {3 if '3' in target else 1}>> log", tmp_path)
    log = (tmp_path / "log").read_text()
    assert (log[:10], log[-7:], result.returncode) == ("earlier\n/*", "#endif\n", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


@requires_posix
def test_train_reads_stdin_and_writes_model_to_stdout(tmp_path):
    train = "nkd train - -o - --recipe paper --teacher-hidden 4 --teacher-epochs 1 --epochs 1"
    result = run_shell(f"nkd sample -o - --rows 300 | {train} > model", tmp_path)
    assert "wrote standard output" in result.stderr
    assert nkd.load(tmp_path / "model").model_.rows == 300


@requires_posix
def test_closed_stdout_gives_one_line_error(tmp_path):
    result = run_shell("nkd info >&-", tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "standard output is closed" in result.stderr


def test_memory_error_gives_one_line_error(cli, monkeypatch):
    monkeypatch.setattr("nkd.cli.sample.generate", lambda *arguments: bytearray(2**60))
    assert cli("sample", "-o", "out") == (1, "", "nkd: out of memory; use fewer rows or columns, or smaller layers\n")


def test_read_only_output_is_rejected_before_reading_input(cli, tmp_path):
    (tmp_path / "model.npz").touch(0o444)
    status, _, err = cli("train", "absent.csv", "-o", "model.npz")
    assert (status, err) == (1, "nkd: model.npz is read-only; make it writable, or choose another file\n")
