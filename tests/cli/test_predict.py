"""Alarms, reasons and incidents in the output of `nkd predict`."""

import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nkd
from nkd.data import generate
from nkd.report import ProgressLine

IDENTIFIER_COLUMNS = ["ts", "uid", "src_ip", "src_port", "dest_ip", "dest_port"]
INPUT_COLUMNS = nkd.load().student_.encoder.columns


@pytest.fixture
def scored_flows(cli):
    """Write flows.csv, and return its table with the bundled student's scores."""
    table = generate(300).drop(columns="label")
    rows = np.arange(300)
    table = table.assign(
        dest_port=rows % 7, uid=[f"0{row}" for row in rows], src_ip=[f"192.0.2.{row % 2}" for row in rows]
    )
    table = table.assign(ts=[f"{1_700_000_000 + row}.120" for row in rows], src_port=4000, dest_ip="=cmd\x1b")
    table.to_csv("flows.csv", index=False)
    return table.assign(score=nkd.load().score_rows(table), row=rows + 1)


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype={"ts": str, "uid": str}, keep_default_na=False)


def test_alarms_include_row_values_and_reasons(cli, scored_flows):
    actual = parse_csv(cli("predict", "flows.csv", "--alarms", "--reasons", "--keep", "flag")[1])
    assert list(actual) == [
        "verdict",
        "score",
        "row",
        *IDENTIFIER_COLUMNS,
        "flag",
        "reasons",
        *(name for name in INPUT_COLUMNS if name != "flag"),
    ]
    alarms = scored_flows[scored_flows["score"] > 0]
    copied_columns = ["row", "ts", "uid", "src_ip", "dest_port", "flag"]
    assert actual[copied_columns].to_dict("list") == alarms[copied_columns].to_dict("list")
    assert set(actual["dest_ip"]) == {"'=cmd\\x1b"}
    top_columns = nkd.load().explain(alarms).drop(columns="baseline").idxmax(axis=1)
    assert [reasons.split()[0] for reasons in actual["reasons"]] == top_columns.tolist()
    assert all(re.fullmatch(r"(\w+ \S+ \(usually \S+\)(; |$)){1,3}", reasons) for reasons in actual["reasons"])


def test_default_output_has_two_columns_and_reasons_only_for_alarms(cli, scored_flows):
    assert list(parse_csv(cli("predict", "flows.csv")[1])) == ["verdict", "score"]
    actual = parse_csv(cli("predict", "flows.csv", "--reasons")[1])
    assert (actual["reasons"] != "").tolist() == (scored_flows["score"] > 0).tolist()


def test_jsonl_alarms_keep_numeric_types(cli, scored_flows):
    assert cli("predict", "flows.csv", "flows.csv", "--alarms", "--reasons", "-o", "out.JSONL")[0] == 0
    records = [json.loads(line) for line in Path("out.JSONL").read_text().splitlines()]
    first = scored_flows[scored_flows["score"] > 0].iloc[0]
    assert len(records) == 2 * (scored_flows["score"] > 0).sum()
    assert records[0] == records[len(records) // 2]
    assert [type(reason) for reason in records[0].pop("reasons")] == [str] * 3
    converted_values = {"ts": float(first["ts"]), "score": pytest.approx(first["score"], rel=1e-5)}
    assert records[0] == {
        "verdict": "attack",
        "file": "flows.csv",
        **first[["row", *IDENTIFIER_COLUMNS, *INPUT_COLUMNS]].to_dict(),
        **converted_values,
    }


def test_sparse_log_gets_port_columns_if_first_flow_has_none(scored_flows):
    alarm = scored_flows[scored_flows["score"] > 0].drop(columns=["score", "row"]).iloc[0].to_dict()
    lines = [
        json.dumps({key: value for key, value in alarm.items() if "_port" not in key or "rate" in key}),
        "{",
        json.dumps(alarm),
    ]
    command = [sys.executable, "-m", "nkd", "predict", "-", "--alarms", "--format", "jsonl"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        print(lines[0], file=process.stdin, flush=True)
        first = json.loads(process.stdout.readline())
        second = json.loads(process.communicate("\n".join(lines[1:]))[0])
    assert [(record["row"], record["src_port"]) for record in (first, second)] == [(1, None), (3, 4000)]
    assert process.returncode == 1


def test_malformed_line_on_pipe_gives_valid_json(scored_flows):
    header, row, *_ = Path("flows.csv").read_text().splitlines()
    command = [sys.executable, "-m", "nkd", "predict", "-", "--format", "jsonl", "--reasons", "--keep", "uid"]
    result = subprocess.run(command, input="\n".join([header, row, "1,2", f"x{row}"]), capture_output=True, text=True)
    error = {"verdict": "error", "score": None, "reasons": []}
    assert [json.loads(line) for line in result.stdout.splitlines()][1:] == [
        error | {"uid": None},
        error | {"uid": "00"},
    ]


def test_group_aggregates_alarms_by_source(cli, scored_flows):
    status, out, err = cli("predict", "flows.csv", "--group")
    actual = parse_csv(out).set_index("src_ip")
    by_source = scored_flows[scored_flows["score"] > 0].groupby("src_ip")
    assert actual["count"].to_dict() == by_source.size().to_dict()
    assert actual["last"].to_dict() == by_source["ts"].max().astype(float).to_dict()
    assert actual["score"].to_dict() == pytest.approx(by_source["score"].max().to_dict(), rel=1e-5)
    assert (status, set(actual["hosts"]), set(actual["ports"]), "in 2 incidents" in err) == (0, {1}, {7}, True)
    assert len(parse_csv(cli("predict", "flows.csv", "--group", "--gap", 1)[1])) == (scored_flows["score"] > 0).sum()


def test_group_counts_alarms_with_unreadable_time(cli, scored_flows):
    assert "time" not in cli("predict", "flows.csv", "--group")[2]
    scored_flows.drop(columns=["score", "row"]).assign(ts="invalid").to_csv("flows.csv", index=False)
    assert "no time could be read for" in cli("predict", "flows.csv", "--group")[2]


@pytest.mark.parametrize("command", ["predict flows.csv --group -o out", "evaluate flows.csv --report out"])
@pytest.mark.parametrize("time_format", ["month-first", "%m/%d/%Y %H:%M:%S", "days"])
def test_ambiguous_times_need_time_format(cli, scored_flows, command, time_format):
    times = pd.date_range("2031-03-04 23:59", periods=len(scored_flows), freq="s")
    if time_format == "days":
        values = (times - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
    else:
        values = times.strftime("%m/%d/%Y %H:%M:%S")
    table = scored_flows.drop(columns=["score", "row"]).assign(ts=values)
    table.to_csv("flows.csv", index=False)
    command = command.replace("--group", "--group --gap 30" if time_format != "days" else "--group --gap 1.5").split()
    status, _, err = cli(*command)
    assert (status, err.count("\n"), "--time-format" in err, Path("out").exists()) == (1, 1, True, False)
    assert cli(*command, "--time-format", time_format)[0] == 0
    if command[0] == "predict":
        counts = pd.read_csv("out")["count"].tolist()
        table.assign(ts=times).to_csv("flows.csv", index=False)
        cli(*command)
        assert counts == pd.read_csv("out")["count"].tolist()


@pytest.mark.parametrize("flag", ["--alarms", "--group"])
def test_predict_writes_header_without_alarms(cli, scored_flows, flag):
    scored_flows[scored_flows["score"] < 0].drop(columns=["score", "row"]).to_csv("normal.csv", index=False)
    status, out, _ = cli("predict", "normal.csv", flag, "--reasons")
    assert (status, out.count("\n"), "src_ip" in out) == (0, 1, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("flows.csv no_addresses.csv --group", "no_addresses.csv: --group needs the source's address"),
        ("flows.csv --group --keep uid", "does not support --keep"),
        ("flows.csv --gap 5", "pass --group too"),
        ("flows.csv --group --gap nan", "--gap must be a number"),
    ],
)
def test_invalid_group_input_gives_one_line_error_and_no_file(cli, scored_flows, arguments, message):
    generate(20).to_csv("no_addresses.csv", index=False)
    status, _, err = cli("predict", *arguments.split(), "-o", "out.csv")
    assert (status, err.count("\n"), message in err, Path("out.csv").exists()) == (1, 1, True, False), err


def test_info_prints_wrapped_text_without_python_reprs(cli):
    out = cli("info")[1]
    assert re.search(r'^trained: +on \d{4}-\d\d-\d\d, from 125,973 rows labelled in "label"', out, re.MULTILINE)
    assert "=" not in re.sub(r"\nfields: .*(\n .*)*", "", out)  # that entry has the form NAME=COLUMN
    assert max(map(len, out.splitlines())) == pytest.approx(95, abs=5)


def test_progress_logs_completed_stages_only(cli, capfd):
    generate(600).to_csv("flows.csv", index=False)
    err = cli("train", "flows.csv", "-o", "model.npz")[2]
    assert re.findall(r"^(\w+): done in \d+\.\d s$", err, re.MULTILINE) == ["teacher", "inputs", "student", "threshold"]
    with pytest.raises(KeyError), ProgressLine() as progress:
        progress("teacher", 0, 1)
        raise KeyError
    assert capfd.readouterr().err == ""
