import gzip
import os

import numpy as np
import pytest

from nkd.readers import follower
from nkd.readers.follower import LogFollower
from nkd.readers.source import LONG_LINE_SENTINEL, MAX_LINE_LENGTH
from reproduce.monitor.logs import ROTATION_METHODS, append_bytes, rotate_log


def make_lines(start, stop):
    return b"".join(b"flow %d\n" % number for number in range(start, stop))


class FollowedLog:
    def __init__(self, path):
        self.path, self.warnings = path, []
        self.follower = LogFollower(path, None, self.warnings.append)

    def read_lines(self):
        return b"".join(chunk.data for chunk in iter(self.follower.read_chunk, None))

    def restart_follower(self):
        self.follower.close()
        self.follower = LogFollower(self.path, self.follower.position, self.warnings.append)


@pytest.fixture
def log(tmp_path):
    log = FollowedLog(tmp_path / "conn.log")
    yield log
    log.follower.close()


def test_waits_for_missing_log_and_incomplete_line(log):
    assert log.read_lines() == b""
    append_bytes(log.path, b"flow 0\nflo")
    assert log.read_lines() == b"flow 0\n"
    log.restart_follower()
    append_bytes(log.path, b"w")
    assert log.read_lines() == b""
    append_bytes(log.path, b" 1\n")
    assert log.follower.count_unread_bytes() == 3
    assert log.follower.read_chunk() == (b"flow 1\n", str(log.path), 2)


@pytest.mark.parametrize("seed", range(9, 17))
def test_gives_each_line_once_across_rotations_and_restarts(log, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(follower, "READ_BYTES", int(rng.choice([50, 3000])))
    actual, line_count = b"", 0
    for _ in range(25):
        data = make_lines(line_count, line_count := line_count + int(rng.choice([0, 1, 30, 700])))
        split = rng.integers(len(data) + 1)
        for piece in (data[:split], data[split:]):
            append_bytes(log.path, piece)
            for _ in range(rng.choice([0, 0, 1, 40])):
                actual += chunk.data if (chunk := log.follower.read_chunk()) else b""
            if rng.random() < 0.3:
                log.restart_follower()
        rotate_log(log.path, rng.choice(ROTATION_METHODS))
    assert actual + log.read_lines() == make_lines(0, line_count)
    assert log.warnings == []


def test_reads_renamed_file_until_writer_changes_files(log):
    append_bytes(log.path, make_lines(0, 2))
    assert log.read_lines() == make_lines(0, 2)
    renamed = log.path.rename(log.path.with_name("unrelated name"))
    log.path.touch()
    assert log.read_lines() == b""
    append_bytes(renamed, make_lines(2, 4)[:-1])
    append_bytes(log.path, make_lines(4, 6))
    assert log.read_lines() == make_lines(2, 6)


def test_warns_of_truncation_without_copy(log):
    append_bytes(log.path, make_lines(0, 5))
    log.read_lines()
    log.path.write_bytes(make_lines(10, 30))  # already longer than before
    assert log.read_lines() == make_lines(10, 30)
    (warning,) = log.warnings
    assert "truncated or replaced after line 5" in warning


def test_continues_in_replacement_with_same_contents(log):
    append_bytes(log.path, make_lines(0, 5))
    log.read_lines()
    log.path.with_name("copy").write_bytes(make_lines(0, 8))
    log.path.with_name("copy").replace(log.path)
    assert log.read_lines() == make_lines(5, 8)


def test_finds_zeekctl_archives_and_ignores_other_files(tmp_path):
    (tmp_path / "spool").mkdir()
    (tmp_path / "logs/2031-04-03").mkdir(parents=True)
    (tmp_path / "logs/current").symlink_to(tmp_path / "spool")
    archive = tmp_path / "logs/2031-04-03"
    (archive / "conn.07:00:00-08:00:00.log.gz").write_bytes(gzip.compress(b"before the first start\n"))
    (tmp_path / "spool/conn.log").write_bytes(make_lines(0, 2))
    log = FollowedLog(tmp_path / "logs/current/conn.log")
    assert log.read_lines() == make_lines(0, 2)
    log.restart_follower()
    (archive / "conn.08:00:00-09:00:00.log.gz").write_bytes(gzip.compress(make_lines(0, 4)))
    (archive / "conn.09:00:00-10:00:00.log.gz").write_bytes(gzip.compress(make_lines(4, 6)))
    for name in ("conn-summary.09:00:00-10:00:00.log.gz", "dns.09:00:00-10:00:00.log.gz"):
        (archive / name).write_bytes(gzip.compress(b"another log\n"))
    log.path.write_bytes(make_lines(6, 8))
    assert log.read_lines() == make_lines(2, 8)
    assert log.warnings == []
    log.follower.close()


def test_skips_rest_of_corrupt_archive(log):
    append_bytes(log.path, make_lines(0, 2))
    log.read_lines()
    rotate_log(log.path, "rename")
    log.path.with_name("conn.log-20310403.gz").write_bytes(gzip.compress(make_lines(100, 90_000))[:-5000])
    append_bytes(log.path, make_lines(2, 4))
    assert log.read_lines().endswith(make_lines(2, 4))
    (warning,) = log.warnings
    assert "conn.log-20310403.gz is corrupt" in warning


@pytest.mark.parametrize("is_restarted", [False, True])
def test_replaces_overlong_line_in_bounded_memory(log, is_restarted):
    append_bytes(log.path, b"flow 0\n")
    os.truncate(log.path, 5 * MAX_LINE_LENGTH)
    assert log.read_lines() == b"flow 0\n"
    assert len(log.follower._buffer) < 3 * MAX_LINE_LENGTH
    if is_restarted:
        log.restart_follower()
    append_bytes(log.path, b"\nflow 1\n")
    assert log.read_lines() == LONG_LINE_SENTINEL.encode() + b"\nflow 1\n"
    log.restart_follower()
    append_bytes(log.path, b"flow 2\n")
    assert (log.read_lines(), log.warnings) == (b"flow 2\n", [])
