"""The example programs when standard input or standard output fails."""

import os
import subprocess
from ipaddress import ip_address
from pathlib import Path

import pytest
from packet_helpers import write_capture
from strategies import SANITISED_COMPILER, require_tools, run_subprocess

import nkd
from nkd.data.generated_capture import SCANNER
from nkd.export import export

pytestmark = [require_tools("gcc"), pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")]


def assert_exits_on_write_error(program, content):
    """Standard input stays open, so the program must stop at the failed write."""
    with (
        Path("/dev/full").open("wb") as full,
        subprocess.Popen([program], stdin=subprocess.PIPE, stdout=full, stderr=subprocess.PIPE, bufsize=0) as process,
    ):
        process.stdin.write(content)
        assert process.wait(timeout=30) == 1
        assert b"cannot write to standard output: No space" in process.stderr.read()


def test_watch_exits_on_write_error(sample_capture, model, root, tmp_path):
    frames, _, _ = sample_capture
    scan = [frame for frame in frames if ip_address(SCANNER).packed in frame.data]
    later_frame = frames[0]._replace(microseconds=frames[-1].microseconds + 20 * 10**6)
    export(model, "c", tmp_path / "model.h", packets=True)
    run_subprocess(*SANITISED_COMPILER, "-I.", root / "docs/examples/watch.c", "-o", "watch", cwd=tmp_path)
    path = write_capture([*scan, later_frame, later_frame], tmp_path / "scan.pcap")
    assert_exits_on_write_error(tmp_path / "watch", path.read_bytes())


def test_filter_exits_on_write_error_and_read_error(root, tmp_path):
    export(nkd.load(), "c", tmp_path / "model.h")
    run_subprocess(*SANITISED_COMPILER, "-I.", root / "docs/examples/filter.c", "-o", "filter", cwd=tmp_path)
    assert_exits_on_write_error(tmp_path / "filter", b"")
    directory_descriptor = os.open(tmp_path, os.O_RDONLY)
    result = subprocess.run([tmp_path / "filter"], stdin=directory_descriptor, capture_output=True, text=True)
    os.close(directory_descriptor)
    assert (result.returncode, "cannot read standard input" in result.stderr) == (1, True)
