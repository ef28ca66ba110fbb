"""The canonical fields through the commands: detected, overridden with `--field`, and stored in the model."""

import io
import json
from pathlib import Path

import pandas as pd
import pytest
from flow_tables import generate_table

import nkd

UNKNOWN = "Zeit=iso, Quelle=src_ip, Ziel=dst_ip, dst_port=dst_port, bytes=count"


def write_days(description, suffix="csv"):
    """Write a normal `day1`, and a `day2` whose rows 3 and 98 are huge flows from one source. Return the second."""
    normal, later = (generate_table(description, 300, seed) for seed in (0, 1))
    kinds = dict(reversed(pair.strip().rsplit("=", 1)) for pair in description.split(","))
    later.loc[[2, 97], [kinds["count"], kinds["src_ip"]]] = 10**9, "192.0.2.66"
    for name, table in (("day1", normal), ("day2", later)):
        text = table.to_csv(index=False) if suffix == "csv" else table.to_json(orient="records", lines=True)
        Path(f"{name}.{suffix}").write_text(text)
    return later


def predict(cli, *arguments):
    status, output, error = cli("predict", *arguments, "-m", "model.npz")
    assert status == 0, error
    table = pd.read_csv(io.StringIO(output))
    return table[table["score"] > 100]


@pytest.mark.parametrize("suffix", ["csv", "json"])
@pytest.mark.parametrize(
    "description",
    [
        "time_flow_start_ns=nanoseconds, src_addr=src_ip, dst_port=dst_port, bytes=count, sequence_num=code",
        "@timestamp=iso, source.ip=src_ip, destination.port=dst_port, source.bytes=count",
        "a.start_time=iso, a.connection.src_ip=src_ip, a.connection.dest_port=dst_port, a.bytes_sent=count",
    ],
)
def test_unknown_exporter_gives_alarms_and_incidents_with_identifiers(cli, description, suffix):
    time_name, source_name, *_ = later = write_days(description, suffix)
    assert cli("train", f"day1.{suffix}", "--unlabelled", "-o", "model.npz")[0] == 0
    alarms = predict(cli, f"day2.{suffix}", "--alarms")
    assert alarms[[time_name, source_name]].to_numpy().tolist() == later.iloc[[2, 97], :2].to_numpy().tolist()
    incidents = predict(cli, f"day2.{suffix}", "--group")
    assert incidents[[source_name, "count"]].to_numpy().tolist() == [["192.0.2.66", 1]] * 2


def test_group_error_names_address_columns_and_field_resolves_it(cli):
    write_days(UNKNOWN)
    _, output, _ = cli("train", "day1.csv", "--unlabelled", "-o", "model.npz")
    assert "timestamp=Zeit" in output and "not found: src_ip, dst_ip" in " ".join(output.split())
    status, _, error = cli("predict", "day2.csv", "-m", "model.npz", "--group")
    assert status == 1 and '--field src_ip=COLUMN (training found addresses in "Quelle", "Ziel")' in error
    assert predict(cli, "day2.csv", "--group", "--field", "src_ip=quelle")["Quelle"].tolist() == ["192.0.2.66"] * 2


def test_model_stores_fields_from_train_and_calibrate(cli):
    write_days(UNKNOWN)
    cli("train", "day1.csv", "--unlabelled", "--field", "src_ip=Quelle", "-o", "model.npz")
    arguments = "-m", "model.npz", "-o", "model.npz", "--false-alarm-rate", 0.01, "--field", "dst_ip=Ziel"
    assert cli("calibrate", "day1.csv", *arguments)[0] == 0
    assert predict(cli, "day2.csv", "--group")[["Quelle", "hosts"]].to_numpy().tolist() == [["192.0.2.66", 1]] * 2
    assert "src_ip=Quelle, dst_ip=Ziel" in cli("info", "-m", "model.npz")[1]
    assert json.loads(cli("info", "-m", "model.npz", "--json")[1])["schema"]["columns"]["dst_ip"] == ["Ziel"]
    assert nkd.load("model.npz").fields == {"src_ip": "Quelle", "dst_ip": "Ziel"}


def test_detector_fields_exclude_identifier_that_values_do_not_reveal(quick):
    table = generate_table("station=word, bytes=count")
    detector = nkd.Detector(quick, fields={"src_ip": "station"}).fit(table)
    assert detector.left_out_ == {"station": "address"}
    assert detector.fields_ == {"src_ip": "station", "src_bytes": "bytes"}


@pytest.mark.parametrize("command", ["train --unlabelled -o new.npz", "predict -m model.npz", "pick -m model.npz"])
@pytest.mark.parametrize(
    ("field", "message"),
    [("src_ip", "expected NAME=COLUMN"), ("source=Quelle", '--field has no field "source"'), ("src_ip=x", 'from "x"')],
)
def test_invalid_field_is_one_line_error(cli, quick, command, field, message):
    nkd.Detector(quick).fit(write_days(UNKNOWN, "json")[:40]).save("model.npz")
    status, output, error = cli(*command.split(), "day1.json", "--field", field)
    assert (status > 0, output, error.count("\n")) == (True, "", 1)
    assert message in error


def test_times_of_day_give_one_incident_across_midnight(cli):
    later = write_days("SrcAddr=src_ip, TotBytes=count")
    cli("train", "day1.csv", "--unlabelled", "-o", "model.npz")
    # Rows 3 and 98 are seconds apart. Row 300 has the time of day of row 3, a day later.
    seconds = 86_390 + pd.Series([*(index / 5 for index in range(100)), *range(500, 86_400, 432), 86_400.4])
    later.loc[299] = later.loc[2]
    later.assign(StartTime=pd.to_datetime(seconds, unit="s").dt.strftime("%H:%M:%S.%f")).to_csv("day2.csv", index=False)
    assert predict(cli, "day2.csv", "--group")["count"].tolist() == [2, 1]


def test_class_column_of_applications_is_category_and_not_label(cli):
    write_days("CLASS=application, SRC_IP=src_ip, BYTES=count")
    status, _, error = cli("train", "day1.csv", "-o", "model.npz")
    assert status == 1 and "no label column" in error
    cli("train", "day1.csv", "--unlabelled", "-o", "model.npz")
    assert nkd.load("model.npz").left_out_ == {"SRC_IP": "address"}


def test_pick_merges_columns_that_files_spell_differently(cli):
    later = write_days("ts=timestamp, id.orig_h=src_ip, bytes=count")
    cli("train", "day1.csv", "--unlabelled", "-o", "model.npz")
    Path("logs").mkdir()
    Path("day1.csv").rename("logs/day1.csv")
    later.assign(ts=later["ts"] + 86_400).rename(columns={"id.orig_h": "id_orig_h"}).to_csv(
        "logs/day2.csv", index=False
    )
    picked = pd.read_csv(io.StringIO(cli("pick", "logs", "-m", "model.npz")[1]))
    assert list(picked)[5:] == list(later) and "192.0.2.66" in picked["id.orig_h"].tolist()
