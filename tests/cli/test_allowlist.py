import io
from pathlib import Path

import pandas as pd
import pytest

import nkd

# Each is an alarm by its size. The last is a reply to the first.
ENDPOINTS = [
    ("10.0.0.5", 50_000, "10.1.0.9", 873),
    ("10.0.0.5", 50_000, "10.1.0.9", 22),
    ("10.0.0.5", 50_000, "10.2.0.9", 873),
    ("10.0.1.5", 50_000, "10.1.0.9", 873),
    ("2001:db8::5", 50_000, "2001:db8:1::9", 873),
    ("printer", 50_000, "10.1.0.9", 631),
    ("10.1.0.9", 873, "10.0.0.5", 50_000),
]


@pytest.fixture
def predict(cli, office, office_model):
    nkd.model.save_model(office_model, "model.npz")
    flows = office[0][: len(ENDPOINTS)].assign(src_bytes=1e10, protocol=6)
    flows[["src_ip", "src_port", "dst_ip", "dst_port"]] = ENDPOINTS
    flows.to_csv("flows.csv", index=False)

    def run(content, *flags):
        Path("allow.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("predict", "flows.csv", "-m", "model.npz", "--allowlist", "allow.txt", *flags)

    return run


@pytest.mark.parametrize(
    ("content", "expected_rows"),
    [
        ("# no rules\n", []),
        ("10.0.0.5", [0, 1, 2, 6]),
        ("10.0.0.0/23  # backups\r\n\r\n", [0, 1, 2, 3, 6]),
        ("10.0.0.5 10.1.0.0/16", [0, 1, 6]),
        ("10.0.0.5\t10.1.0.9\t873", [0, 6]),
        ("10.0.0.5 * 22\n* 10.1.0.9 631", [1, 5]),
        ("2001:DB8:0::/48", [4]),
        ("::ffff:10.0.1.5", [3]),
        ("0.0.0.0/0 * 873", [0, 2, 3, 6]),
        ("10.0.1.5\r\n".encode("utf-16"), [3]),
        ("10.0.1.5".encode("utf-8-sig"), [3]),
    ],
)
def test_matching_alarms_become_normal_and_are_counted(predict, content, expected_rows):
    status, stdout, stderr = predict(content)
    verdicts = pd.read_csv(io.StringIO(stdout))
    assert status == 0
    assert verdicts.index[verdicts["verdict"] == "normal"].tolist() == expected_rows
    assert verdicts.index[verdicts["score"] <= 0].tolist() == expected_rows
    assert f"{7 - len(expected_rows)} alarms, {len(expected_rows)} suppressed by the allowlist" in stderr


@pytest.mark.parametrize("flags", [["--alarms"], ["--group", "--min-alarms", "1"]])
def test_suppressed_alarms_are_not_listed(predict, flags):
    stdout = predict("10.0.0.0/8\n2001:db8::5", *flags)[1]
    assert pd.read_csv(io.StringIO(stdout))["src_ip"].tolist() == ["printer"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("backup.example", "not an IP address"),
        ("10.0.0.5 873", "not an IP address"),
        ("10.0.0.5/8", "write 10.0.0.5 or 10.0.0.0/8"),
        ("10.0.0.5 * 65536", "from 0 to 65535"),
        ("10.0.0.5 * 873 tcp", "4 fields"),
        ("* * *", "every alarm"),
    ],
)
def test_invalid_line_is_an_error_with_its_number(predict, line, message):
    status, stdout, stderr = predict(f"# comment\n10.0.0.1\n{line}\n")
    assert (status, stdout) == (1, "")
    assert stderr.startswith("nkd: allow.txt line 3: ")
    assert message in stderr


def test_allowlist_needs_source_column(cli):
    cli("sample", "-o", "flows.csv", "--rows", "100")
    Path("allow.txt").write_text("10.0.0.1")
    assert "--allowlist needs the source's address" in cli("predict", "flows.csv", "--allowlist", "allow.txt")[2]
