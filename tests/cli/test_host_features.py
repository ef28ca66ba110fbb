"""Every way of giving a log to a model with host features gives the scores of `Detector.score_rows`."""

import io
import json
import os
import subprocess
import sys
import tempfile
import threading

import numpy as np
import pandas as pd
import pytest
from host_logs import generate_log

import nkd
from nkd.features import HOST_FEATURE_NAMES, compute_host_features, external_sort
from nkd.monitoring import host_buffer
from nkd.readers import source

LOG = generate_log(seed=1)
ORDERS = {
    "start": np.arange(len(LOG)),
    "end": np.argsort((LOG["ts"] + LOG["duration"]).to_numpy()),
    "random": np.random.default_rng(0).permutation(len(LOG)),
}
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs a FIFO")


@pytest.fixture
def run(cli, host_detector, monkeypatch):
    """Run a command with the model, in small batches and partitions and with files on disk. Return its output."""
    host_detector.save("model.npz")
    for name in ("CHUNK_BYTES", "SMALL_CHUNK_BYTES"):
        monkeypatch.setattr(source, name, 2**14)
    monkeypatch.setattr(external_sort, "PARTITION_FLOWS", 128)
    monkeypatch.setattr(external_sort, "SAMPLE_STRIDE", 16)
    monkeypatch.setattr(host_buffer, "MAX_MEMORY_BYTES", 1000)

    def run_command(*arguments):
        status, out, err = cli(*arguments, "-m", "model.npz")
        assert status == 0, err
        return out

    return run_command


def read_csv(text):
    return pd.read_csv(io.StringIO(text))


def assert_scores(text, expected):
    np.testing.assert_allclose(read_csv(text)["score"], expected, atol=1e-5)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", ["log.csv", "log.jsonl", "log.parquet"])
def test_file_in_any_order_gives_scores_of_sorted_table(run, host_detector, order, name):
    table = LOG.iloc[ORDERS[order]]
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
        table.to_parquet(name, index=False)
    else:
        table.to_csv(name, index=False) if name.endswith("csv") else table.to_json(name, orient="records", lines=True)
    assert_scores(run("predict", name), host_detector.score_rows(LOG)[ORDERS[order]])


@requires_posix
@pytest.mark.parametrize("order", ORDERS)
def test_pipe_in_any_order_gives_scores_of_sorted_table(run, host_detector, tmp_path, order):
    os.mkfifo("fifo")
    text = LOG.iloc[ORDERS[order]].to_csv(index=False)
    threading.Thread(target=(tmp_path / "fifo").write_text, args=(text,), daemon=True).start()
    assert_scores(run("predict", "fifo"), host_detector.score_rows(LOG)[ORDERS[order]])


def test_simultaneous_flows_give_same_scores_in_any_order(run, host_detector):
    log = LOG.assign(ts=LOG["ts"] // 900 * 900)
    log.iloc[ORDERS["random"]].to_csv("log.csv", index=False)
    assert_scores(run("predict", "log.csv"), host_detector.score_rows(log)[ORDERS["random"]])


def test_several_files_are_one_log(run, host_detector):
    LOG[700:].to_csv("later.csv", index=False)
    LOG[:700].to_csv("earlier.csv", index=False)
    assert_scores(run("predict", "later.csv", "earlier.csv"), np.roll(host_detector.score_rows(LOG), -700))


def test_locale_and_late_evidence_of_date_order_give_same_scores(run, host_detector):
    log = LOG.assign(ts=LOG["ts"] + 12 * 86_400 - 3600)  # from 12 to 13 January
    dates = pd.to_datetime(log["ts"].mul(1000).round(), unit="ms").dt.strftime("%m/%d/%Y %H:%M:%S.%f")
    log.assign(ts=dates).to_csv("log.csv", index=False, sep=";", decimal=",")
    assert_scores(run("predict", "log.csv"), host_detector.score_rows(log))


def test_file_without_addresses_is_scored_with_no_history_and_a_note(run, cli, host_detector):
    LOG.drop(columns="id.orig_h").to_csv("log.csv", index=False)
    _, out, err = cli("predict", "log.csv", "-m", "model.npz")
    assert_scores(out, [host_detector.score_record(record) for record in LOG.to_dict("records")])
    assert "no host features for 1,500 rows" in err


@pytest.mark.parametrize("name", ["alarms.csv", "alarms.jsonl"])
def test_alarm_file_carries_host_features(run, host_detector, name):
    LOG.to_csv("log.csv", index=False)
    run("predict", "log.csv", "--alarms", "-o", name)
    scores = host_detector.score_rows(LOG)
    assert_scores(run("predict", name), scores[scores > 0])
    assert json.loads(run("evaluate", name, "--json"))["alarms"] == np.count_nonzero(scores > 0)


def test_invalid_carried_value_is_an_error(run, cli):
    LOG.assign(host_flows_1m="12x").to_csv("log.csv", index=False)
    for command in ("predict", "evaluate"):
        status, _, err = cli(command, "log.csv", "-m", "model.npz")
        assert (status, 'line 2: host_flows_1m is "12x"' in err) == (1, True)


def test_picked_rows_carry_host_features_into_update_beside_a_plain_file(run, quick, quick_updates):
    nkd.Detector(quick).fit(LOG).save("model.npz")
    LOG.to_csv("log.csv", index=False)
    picked = read_csv(run("pick", "log.csv", "-n", 8))
    expected = pd.DataFrame(compute_host_features(LOG)).iloc[picked["row"] - 1]
    np.testing.assert_array_equal(picked[list(HOST_FEATURE_NAMES)], expected)

    picked.assign(label="normal").to_csv("picked.csv", index=False)
    generate_log(5, seed=2).to_csv("attacks.csv", index=False)
    run("update", "picked.csv", "--attack-file", "attacks.csv", "--traffic", "log.csv", "-o", "new.npz")
    stored = nkd.load("new.npz").model_.labelled_samples.columns["host_target_bytes_1h"]
    assert set(expected["host_target_bytes_1h"]) <= set(stored)


def test_evaluate_computes_host_features(run, host_detector):
    LOG.to_csv("log.csv", index=False)
    assert json.loads(run("evaluate", "log.csv", "--json"))["alarms"] == (host_detector.score_rows(LOG) > 0).sum()


def test_calibrate_computes_host_features(run, quick):
    nkd.Detector(quick).fit(LOG).save("model.npz")
    endpoints = LOG.loc[0, ["id.orig_h", "id.resp_h", "id.resp_p", "proto"]]
    beacon = LOG.assign(ts=LOG["ts"][0] + 60 * LOG.index, **endpoints)
    beacon.to_csv("beacon.csv", index=False)
    assert np.mean(nkd.load("model.npz").score_rows(beacon) > 0) > 0.9
    run("calibrate", "--normal-file", "beacon.csv", "--false-alarm-rate", 0.2, "-o", "new.npz")
    assert 0.19 < np.mean(nkd.load("new.npz").score_rows(beacon) > 0) <= 0.2


def test_unwritable_temporary_directory_gives_one_line_error(run, cli, monkeypatch):
    LOG.to_csv("log.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "absent")
        status, out, err = cli("predict", "log.csv", "-m", "model.npz")
    assert (status, out, err.count("\n"), "set TMPDIR" in err) == (1, "", 1, True)


def test_live_pipe_gives_scores_before_it_closes(run, host_detector):
    header, *lines = LOG[:300].to_csv(index=False, lineterminator="\n").splitlines(keepends=True)
    command = [sys.executable, "-m", "nkd", "predict", "-", "-m", "model.npz"]
    with subprocess.Popen(command, text=True, bufsize=1, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        timer = threading.Timer(60, process.kill)  # fails a test that would block
        timer.start()
        out = ""
        for chunk in ([header, *lines[:200]], lines[200:201], lines[201:]):
            process.stdin.write("".join(chunk))
            out += "".join(process.stdout.readline() for _ in chunk)
        timer.cancel()
    assert_scores(out, host_detector.score_rows(LOG[:300]))
