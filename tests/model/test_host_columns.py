"""Host features through `Detector`, its streams and the model file."""

import json

import numpy as np
import pandas as pd
import pytest
from host_logs import generate_log

import nkd
from nkd.features import HOST_FEATURE_NAMES, compute_host_features
from nkd.model import Settings
from nkd.training import prepare_dataset

LOG = generate_log(seed=1)
HOST_COLUMNS = pd.DataFrame(compute_host_features(LOG))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.fixture(scope="module")
def expected(host_detector):
    return host_detector.student_.score_rows(LOG.join(HOST_COLUMNS))


@pytest.mark.parametrize(
    "convert",
    [
        lambda log: log,
        lambda log: log.astype(str),
        lambda log: log.rename(columns={"id.resp_p": "dst_port"}),
        lambda log: log.to_numpy(),
        lambda log: log.to_dict("records"),
        lambda log: log.rename(columns=lambda name: name.replace(".", "_").upper()),
        lambda log: log.assign(ts=pd.to_datetime(log["ts"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo")),
        lambda log: log.assign(ts=pd.to_datetime(log["ts"], unit="s").astype(str)),
        lambda log: log.replace({"id.orig_h": {"192.0.2.1": "2001:db8::1"}, "id.resp_h": {"198.51.100.1": "é"}}),
    ],
)
def test_score_rows_takes_any_form_of_table_as_one_log(host_detector, expected, convert):
    assert_close(host_detector.score_rows(convert(LOG[::-1])), expected[::-1])


def test_partitions_by_source_give_scores_of_whole_log(host_detector, expected):
    for _, partition in LOG.groupby("id.orig_h"):
        assert_close(host_detector.score_rows(partition), expected[partition.index])


@pytest.mark.parametrize("batch_size", [7, 400])
def test_stream_gives_scores_of_whole_log(host_detector, expected, batch_size):
    stream = host_detector.create_stream()
    scores = [stream.score_record(record) for record in LOG[:50].to_dict("records")]
    assert stream.score_rows(LOG[:0]).size == 0
    for start in range(50, len(LOG), batch_size):
        scores.extend(stream.score_rows(LOG[start : start + batch_size]))
    assert_close(scores, expected)


def test_missing_host_features_mean_no_history(host_detector, expected):
    zeros = host_detector.score_rows(LOG.join(HOST_COLUMNS * 0))
    assert np.abs(zeros - expected).mean() > 0.01
    assert_close(host_detector.score_rows(LOG.join(HOST_COLUMNS * np.nan)), zeros)
    assert_close(host_detector.score_rows(LOG.drop(columns="ts")), zeros)
    record = LOG.iloc[-1].to_dict()
    assert_close(host_detector.score_record(record), zeros[-1])
    assert_close(host_detector.score_record(record | dict.fromkeys(HOST_FEATURE_NAMES)), zeros[-1])


def test_carried_values_are_used(host_detector, expected):
    subset = LOG.join(HOST_COLUMNS)[::100]
    assert_close(host_detector.score_rows(subset), expected[::100])
    assert_close(host_detector.score_record(subset.iloc[-1].to_dict()), expected[::100][-1])


def test_attributions_include_host_features_and_sum_to_score(host_detector, expected):
    attributions = host_detector.explain(LOG)
    assert attributions["host_target_bytes_1h"].abs().max() > 0
    np.testing.assert_allclose(attributions.sum(axis=1), expected, atol=1e-3)


def test_high_host_feature_is_not_out_of_distribution(host_detector):
    actual = host_detector.unfamiliar(LOG.join(HOST_COLUMNS + 1e6))
    np.testing.assert_array_equal(actual, host_detector.unfamiliar(LOG.drop(columns="ts")))


def test_update_gives_picked_rows_their_host_features_in_traffic(quick, quick_updates):
    detector = nkd.Detector(quick).fit(LOG)
    indices = detector.pick(LOG, 6)
    updated = detector.update(LOG.iloc[indices], ["normal"] * 6, traffic=LOG)
    actual = updated.model_.labelled_samples.columns["host_target_bytes_1h"]
    assert sorted(actual) == sorted(HOST_COLUMNS["host_target_bytes_1h"][indices])


def test_file_has_version_3_only_if_needed(host_detector, detector, expected, tmp_path):
    for version, saved in ((2, detector), (3, host_detector)):
        saved.save(tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as archive:
            assert json.loads(archive["meta"].tobytes())["version"] == version
    assert_close(nkd.load(tmp_path / "model.npz").score_rows(LOG), expected)


LABELS = np.where(LOG["id.resp_p"] == 22, "attack", np.where(LOG["id.resp_p"] == 53, "", "normal"))


@pytest.mark.parametrize(
    ("table", "labels", "setting", "is_on"),
    [
        (LOG, None, None, True),
        (LOG, ["normal"] * len(LOG), None, True),
        (LOG, None, False, False),
        (LOG, LABELS, None, False),
        (LOG, LABELS, True, True),
        (LOG.drop(columns="id.resp_h"), None, None, False),
        (LOG.assign(idle_timeout_s=15, active_timeout_s=60, protocol=6), None, None, False),
        (LOG.assign(idle_timeout_s=15, active_timeout_s=60, protocol=6), None, True, True),
    ],
)
def test_dataset_has_host_features_by_default_only_without_labels(table, labels, setting, is_on):
    dataset = prepare_dataset(table, labels, Settings(host_features=setting))
    assert bool(dataset.host_features) == is_on
    assert not dataset.columns.keys() & set(HOST_FEATURE_NAMES)


def test_dataset_counts_unlabelled_rows_in_history():
    dataset = prepare_dataset(LOG, LABELS, Settings(host_features=True))
    np.testing.assert_array_equal(pd.DataFrame(dataset.host_features), HOST_COLUMNS[LABELS != ""])


def test_requested_host_features_need_addresses():
    with pytest.raises(nkd.InputError, match="no column gives dst_ip"):
        prepare_dataset(LOG.drop(columns="id.resp_h"), None, Settings(host_features=True))
