import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from nkd.model import save_model


@pytest.fixture
def predict(cli, office_model):
    """Return a function that groups the alarms of some tables, and returns the lines and the summary."""

    def run(*tables, flags=(), model=office_model):
        save_model(model, "model.npz")
        pd.concat(tables).sort_values("timestamp").to_csv("flows.csv", index=False)
        status, stdout, stderr = cli("predict", "flows.csv", "-m", "model.npz", "--group", "--format", "jsonl", *flags)
        assert status == 0, stderr
        return list(map(json.loads, stdout.splitlines())), stderr

    return run


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        ("beacon", "regular intervals to this host and port in an hour (limit 20)"),
        ("repeated attempts", "flows to this host and port in a minute (limit 40)"),
        ("flood", "flows in a minute (limit 600)"),
        ("host scan", "new hosts on this port in a minute (limit 30)"),
        ("upload", "MB sent to this host and port in an hour (limit 50 MB)"),
    ],
)
def test_attack_of_ordinary_flows_is_one_named_incident(predict, office, kind, reason):
    flows, attacks = office
    (line,), _ = predict(flows, attacks[kind])
    assert (line["src_ip"], line["kind"], line["top_port"], line["sources"]) == ("192.0.2.66", kind, 443, [])
    assert line["reason"].endswith(reason)
    assert line["reasons"][0].startswith("host_")


def test_port_scan_is_named(predict, office):
    scan = office[1]["host scan"].assign(dst_ip="203.0.113.7", dst_port=range(1, 1001))
    (line,), _ = predict(scan)
    assert (line["kind"], line["top_destination"]) == ("port scan", "203.0.113.7")


def test_isolated_alarms_are_counted_and_min_alarms_one_reports_them(predict, office):
    lines, summary = predict(office[0])
    every_line, _ = predict(office[0], flags=["--min-alarms", 1])
    alarm_count = sum(line["count"] for line in every_line)
    assert (lines, alarm_count > 0) == ([], True)
    assert f"{alarm_count} alarms: 0 in 0 incidents, and {alarm_count} isolated" in summary


def test_one_extreme_flow_opens_incident_with_reason_in_units(predict, office):
    (line,), _ = predict(office[0].query("dst_port == 443")[:1].assign(dst_bytes=9e8))
    assert (line["kind"], line["count"]) == ("unusual flow", 1)
    assert line["reason"].startswith("900 MB received in a flow (usually ")


def test_open_ended_column_is_not_extreme_and_hides_no_other_column(predict, office, office_model):
    model = replace(office_model, evidence=office_model.evidence._replace(open_ended_columns=("dst_port",)))
    flow = office[0].query("dst_port == 443")[:1].assign(dst_port=30_000)
    assert (len(predict(flow)[0]), len(predict(flow, model=model)[0])) == (1, 0)
    (line,), _ = predict(flow.assign(dst_bytes=9e8), model=model)
    assert line["reason"].startswith("900 MB")


def test_reply_is_extreme_by_its_size_and_not_by_its_port(predict, office):
    reply = office[0].query("dst_port == 443")[:1].assign(src_port=443, dst_port=50_000)
    assert predict(reply)[0] == []
    (line,), _ = predict(reply.assign(dst_port=1100, src_bytes=9e8))
    assert (line["src_ip"], line["top_port"]) == (reply["dst_ip"].iloc[0], 443)


def test_only_new_sources_roll_up_in_output_and_page(cli, predict, office):
    flows = office[0].query("dst_port == 443")[:31].assign(dst_bytes=9e8, timestamp=1.8e9)
    noise = flows[1:].assign(src_ip=[f"203.0.113.{index}" for index in range(30)])
    (roll_up, known), _ = predict(flows[:1], noise)
    assert (sorted(roll_up["sources"]), roll_up["src_ip"]) == (sorted(noise["src_ip"]), None)
    assert known["src_ip"] == flows["src_ip"].iloc[0]
    assert cli("evaluate", "flows.csv", "-m", "model.npz", "--report", "page.html")[0] == 0
    page = Path("page.html").read_text(encoding="utf-8")
    assert "<b>30 new sources</b>: unusual flow, 30 alarms" in page
    assert "900 MB received in a flow" in page
    assert len(predict(flows[:1], noise, flags=["--min-alarms", 1])[0]) == 31


def test_alarms_labelled_normal_raise_limits_and_end_incident(cli, predict, office, quick_updates):
    flows, attacks = office
    predict(flows, attacks["upload"])
    assert "host_target_bytes_1h=50" in cli("info", "-m", "model.npz")[1]
    cli("predict", "flows.csv", "-m", "model.npz", "--alarms", "-o", "alarms.csv")
    _, stdout, _ = cli("update", "--normal-file", "alarms.csv", "-m", "model.npz", "-o", "new.npz")
    assert "the limit of host_target_bytes_1h rose from 50 MB to " in stdout
    assert " in 0 incidents" in cli("predict", "flows.csv", "-m", "new.npz", "--group")[2]


@pytest.mark.parametrize("flags", [["--min-alarms", 2], ["--group", "--min-alarms", 0]])
def test_invalid_min_alarms_is_error(cli, flags):
    status, _, stderr = cli("predict", "flows.csv", *flags)
    assert (status, "--min-alarms" in stderr) == (1, True)


@pytest.mark.parametrize(("incidents_per_day", "is_too_short"), [(1, True), (10, False)])
def test_train_prints_generated_episodes_and_expected_incidents(cli, office, incidents_per_day, is_too_short):
    office[0].to_csv("flows.csv", index=False)
    _, stdout, _ = cli("train", "flows.csv", "--unlabelled", "-o", "m.npz", "--incidents-per-day", incidents_per_day)
    assert "Generated episodes" in stdout
    assert "30 ports an hour" in stdout
    assert "expected false incidents a day: " in stdout
    assert ("the log is too short" in stdout) == is_too_short
