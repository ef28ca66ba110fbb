import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nkd
from nkd.training.synthetic import create_anomalies


@pytest.fixture
def traffic_files(cli, detectors, make_flows):
    """Write model.npz and today.csv, and return the rows and their true labels."""
    detectors["two classes"].save("model.npz")
    features, labels = make_flows(web=200, dns=200, scan=50, backup=100)
    features.assign(src_ip="192.0.2.1", label="old label", score=3).to_csv("today.csv", index=False)
    return features, labels


def pick_and_label(cli, labels, *flags):
    assert cli("pick", "today.csv", "-m", "model.npz", "-n", 12, "-o", "ask.csv", *flags)[0] == 0
    annotations = pd.read_csv("ask.csv", keep_default_na=False, dtype=str)
    assert set(annotations["label"]) == {""}
    return annotations.assign(label=labels[annotations["row"].astype(int) - 1].to_numpy())


def test_pick_then_update_reduces_false_alarms_and_reports_changes(cli, traffic_files, detectors):
    features, labels = traffic_files
    annotations = pick_and_label(cli, labels)
    leading_columns = ["row", "label", "verdict", "score", "stands_for"]
    assert list(annotations) == [*leading_columns, *features, "src_ip", "label.1", "score.1"]
    indices = annotations["row"].astype(int) - 1
    assert indices.tolist() == detectors["two classes"].pick(nkd.read("today.csv"), 12).tolist()
    np.testing.assert_allclose(annotations["size"].astype(float), features["size"][indices])
    assert annotations["stands_for"].astype(int).sum() == len(features)

    annotations.loc[11, "label"] = ""
    annotations.to_csv("ask.csv", index=False)
    status, stdout, _ = cli("update", "ask.csv", "--traffic", "today.csv", "-m", "model.npz", "-o", "model.npz")
    before, after = (
        100 * np.mean(detector.score_rows(features) > 0)
        for detector in (detectors["two classes"], nkd.load("model.npz"))
    )
    lines = [" ".join(line.split()) for line in stdout.splitlines()]
    assert (status, f"the traffic 550 {before:.1f} {after:.1f}" in lines) == (0, True)
    assert after < 12 < 25 < before
    assert {"scan 300 100.0 100.0", "The new model agrees with 11 of the 11 labels."} <= set(lines)
    assert "new labels, cross-validated: normal" in stdout

    (update,) = json.loads(cli("info", "-m", "model.npz", "--json")[1])["updates"]
    assert (update["normal"] + update["attacks"], update["traffic"]) == (11, 550)
    assert update["date"] in cli("info", "-m", "model.npz")[1].split("updated on")[1]


def test_update_of_label_free_model_prints_anomaly_recall(cli, detectors, make_flows):
    detectors["unlabelled"].save("model.npz")
    make_flows(backup=8)[0].to_csv("backup.csv", index=False)
    status, stdout, _ = cli("update", "--normal-file", "backup.csv", "-m", "model.npz", "-o", "new.npz")
    anomalies = create_anomalies(detectors["unlabelled"].model_)
    before, after = (100 * np.mean(nkd.load(name).score_rows(anomalies) > 0) for name in ("model.npz", "new.npz"))
    assert status == 0
    assert re.search(rf"^synthetic anomalies +4,[0-9]+ +{before:.1f} +{after:.1f}$", stdout, re.MULTILINE)


KILL_DURING_SAVE_SCRIPT = """
import os, sys
from nkd.cli import main

def kill(descriptor):
    os.kill(os.getpid(), int(sys.argv[1]))

os.fsync = kill
main("update ask.csv -m model.npz -o model.npz".split())
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "partial_file_count"), [("SIGTERM", 0), ("SIGKILL", 1)])
def test_update_killed_during_save_leaves_model_file_unchanged(cli, traffic_files, name, partial_file_count):
    pick_and_label(cli, traffic_files[1])[:2].to_csv("ask.csv", index=False)
    before, signal_number = Path("model.npz").read_bytes(), int(getattr(signal, name))
    process = subprocess.run([sys.executable, "-c", KILL_DURING_SAVE_SCRIPT, str(signal_number)], capture_output=True)
    assert process.returncode in (-signal_number, 128 + signal_number), process.stderr
    assert Path("model.npz").read_bytes() == before
    assert len(list(Path().glob(".*.partial"))) == partial_file_count


def test_update_gives_same_model_after_spreadsheet_round_trip(cli, quick, quick_updates, make_flows):
    features, labels = make_flows(web=300, dns=300, scan=100, backup=100)
    features["service"] = pd.Categorical(features["service"].map({"ssl": "06", "dns": "1.0", "-": "=x", "rsync": "02"}))
    features["size"] = features["size"].round(2)
    nkd.Detector(quick).fit(features[:700], labels[:700]).save("model.npz")
    features.to_csv("today.csv", index=False)
    annotations = pick_and_label(cli, labels)
    assert set(annotations["service"]) == {"06", "1.0", "'=x", "02"}
    annotations.to_csv("ask.csv", index=False)
    saved = annotations.replace({"service": {"06": "6", "1.0": "1", "02": "2"}}).astype(
        {"size": float, "duration": float, "score": float}
    )
    saved["label"] = saved["label"].str.upper() + " "
    saved.to_csv("saved.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    for name in ("ask", "saved"):
        assert cli("update", f"{name}.csv", "--traffic", "today.csv", "-m", "model.npz", "-o", f"{name}.npz")[0] == 0
    original, from_spreadsheet = (nkd.load(f"{name}.npz") for name in ("ask", "saved"))
    np.testing.assert_array_equal(original.score_rows(features), from_spreadsheet.score_rows(features))
    assert set(from_spreadsheet.model_.labelled_samples.columns["service"].values) == {"06", "1.0", "=x", "02"}


def test_update_with_normal_file_reports_recall_loss(cli, traffic_files, make_flows):
    make_flows(flood=30)[0].to_csv("alarms.csv", index=False)
    status, stdout, _ = cli("update", "--normal-file", "alarms.csv", "-m", "model.npz", "-o", "new.npz")
    assert (status, 'Recall falls on "flood".' in stdout) == (0, True)


@pytest.mark.parametrize("alarm_file", ["alarms.csv", "alarms.jsonl"])
@pytest.mark.parametrize("flags", [[], ["--reasons", "--keep", "size"]])
def test_update_reads_alarm_list_without_loss(cli, quick, quick_updates, make_flows, alarm_file, flags):
    features, _ = make_flows(web=400, dns=400, backup=8)
    features = features.rename(columns={"dst_port": "id.resp_p", "duration": "score"}).assign(**{"id.orig_h": "::1"})
    nkd.Detector(quick).fit(features[:800]).save("model.npz")
    features = features[800:].assign(service=["", "-", "=x", "06", "a,b", "(empty)", "rsync", "rsync"])
    features.iloc[0, 2], features.iloc[1, 2], features.iloc[2, 2] = np.nan, 391_497_445, 1e-7 / 3
    features.to_csv("today.csv", index=False)
    assert cli("predict", "today.csv", "-m", "model.npz", "--alarms", *flags, "-o", alarm_file)[0] == 0
    for source, output in (("today.csv", "expected.npz"), (alarm_file, "actual.npz")):
        status, _, stderr = cli("update", "--normal-file", source, "-m", "model.npz", "-o", output)
        assert status == 0, stderr
    assert nkd.load("actual.npz").model_.fingerprint == nkd.load("expected.npz").model_.fingerprint


def test_update_reads_alarm_list_with_added_label_column(cli, traffic_files):
    cli("predict", "today.csv", "-m", "model.npz", "--alarms", "-o", "alarms.csv")
    alarms = pd.read_csv("alarms.csv", keep_default_na=False)
    alarms["label"] = alarms["service"].map({"rsync": "false positive - backup", "-": "attack"})
    alarms.to_csv("alarms.csv", index=False)
    assert cli("update", "alarms.csv", "-m", "model.npz", "-o", "new.npz")[0] == 0
    assert np.mean(nkd.load("new.npz").score_rows(traffic_files[0][-100:]) > 0) < 0.05


@pytest.mark.parametrize("command", ["pick", "predict"])
@pytest.mark.parametrize("options", [{}, {"sep": ";", "encoding": "utf-8-sig"}, {"encoding": "cp1252", "sep": "\t"}])
def test_output_with_labels_is_not_overwritten(cli, traffic_files, command, options):
    annotations = (
        pick_and_label(cli, traffic_files[1]).assign(label=[""] * 11 + ["not sure"]).rename(columns={"label": "Label"})
    )
    assert cli(command, "today.csv", "-m", "model.npz", "-o", "ask.csv")[0] == 0
    annotations.to_csv("ask.csv", index=False, **options)
    expected = Path("ask.csv").read_bytes()
    status, _, stderr = cli(command, "today.csv", "-m", "model.npz", "-o", "ask.csv")
    assert (status, "ask.csv holds labels" in stderr, Path("ask.csv").read_bytes()) == (1, True, expected)


def test_pick_does_not_overwrite_unreadable_output(cli, traffic_files):
    pick_and_label(cli, traffic_files[1]).to_csv("ask.csv", index=False, encoding="utf-16")
    assert "may hold labels" in cli("pick", "today.csv", "-m", "model.npz", "-o", "ask.csv")[2]


def test_update_reports_conflicts_by_row_column(cli, traffic_files):
    annotations = pick_and_label(cli, traffic_files[1])
    opposite_label = "attack" if annotations["label"][0] == "normal" else "normal"
    pd.concat([annotations, annotations[:1].assign(row="9999", label=opposite_label)]).to_csv("ask.csv", index=False)
    stdout = cli("update", "ask.csv", "-m", "model.npz", "-o", "new.npz")[1]
    assert f"rows {annotations['row'][0]}, 9999 have identical inputs" in stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("update ask.csv -o out", "no row has a label"),
        ("update today.csv --traffic empty.csv -o out", "empty.csv has no flows"),
        ("update today.csv --traffic empty.csv -o empty.csv", "also an input"),
        ("pick empty.csv -o out", "empty.csv has no flows"),
        ("pick bad.csv -o out", "bad.csv line 2"),
        ("pick today.csv -n 0 -o out", "--count"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_no_file(cli, traffic_files, arguments, message):
    pick_and_label(cli, traffic_files[1])
    Path("empty.csv").write_text("dst_port,service,size,duration\n")
    Path("bad.csv").write_text("dst_port,service,size,duration\n53,dns,12x,1\n")
    status, _, stderr = cli(*arguments.split(), "-m", "model.npz")
    assert (status, stderr.count("\n"), message in stderr, Path("out").exists()) == (1, 1, True, False), stderr
