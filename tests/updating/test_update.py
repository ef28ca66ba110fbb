import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import create_model, require_tools, student_cases, table_to_records

import nkd
from nkd import InputError
from nkd.export import export, quantise, run_export
from nkd.model import load_model, logits_to_scores, save_model
from nkd.model.updates import MAX_LABELLED_SAMPLES
from nkd.preprocessing import encode_labels
from nkd.table import count_rows
from nkd.training.out_of_range_units import OUT_OF_RANGE_SCORE
from nkd.training.synthetic import create_anomalies, estimate_anomaly_recall
from nkd.updating import TrafficReservoir, update_model
from reproduce.harness.recipes import QUICK_FINE_TUNE_CONFIG


@pytest.mark.parametrize("model", ["two classes", "multiclass", "unlabelled"])
def test_update_suppresses_only_labelled_false_alarm_type(detectors, make_flows, measure_alarm_rate, model):
    detector = detectors[model]
    columns = detector.student_.encoder.columns
    assert measure_alarm_rate(detector, "backup") > 0.9
    assert detector.update(*make_flows(backup=8)) is detector
    assert max(measure_alarm_rate(detector, flow_type) for flow_type in ("backup", "web", "dns")) < 0.06
    assert min(measure_alarm_rate(detector, flow_type) for flow_type in ("scan", "flood")) > 0.95
    assert detector.student_.network.parameters.size <= 4466
    assert detector.student_.encoder.columns == columns


def test_update_adds_class_for_new_attack_type_but_not_generic_label(trained_detectors, make_flows):
    detector = copy.copy(trained_detectors["multiclass"]).update(*make_flows(tunnel=8))
    assert detector.classes_.tolist() == ["flood", "normal", "scan", "tunnel"]
    features, labels = make_flows(seed=9, web=50, dns=50, scan=50, flood=50, tunnel=50)
    assert detector.score(features, labels) > 0.96
    detector.update(make_flows(scan=3)[0], ["attack"] * 3)
    assert len(detector.classes_) == 4
    assert set(detector.predict(features[labels == "scan"])) == {"scan"}


def test_update_with_new_classes_stays_within_parameter_limit(quick, quick_updates, traffic):
    features, labels = traffic
    detector = nkd.Detector(quick, multiclass=True).fit(features, labels)
    detector.update(features[:6], list("abcdeg"))
    assert len(detector.classes_) == labels.nunique() + 6
    assert 4466 - 32 < detector.student_.network.parameters.size <= 4466


def test_update_keeps_numeric_label_type(quick, quick_updates, make_flows):
    features, labels = make_flows(web=300, scan=100, flood=100)
    detector = nkd.Detector(quick, multiclass=True, normal=0).fit(
        features, labels.map({"normal": 0, "scan": 1, "flood": 2})
    )
    tunnel = make_flows(tunnel=4)[0]
    with pytest.raises(InputError, match="use numbers"):
        detector.update(tunnel, ["tunnel"] * 4)
    assert detector.update(tunnel, [7, 7, 7, np.nan]).predict(tunnel[:3]).tolist() == [7] * 3


def test_update_adds_input_for_discriminative_new_category(detectors, make_flows):
    rows = make_flows(web=40)[0].assign(service=["irc", "imap"] * 20)
    detector = detectors["two classes"].update(rows, ["attack", "normal"] * 20)
    new_rows = make_flows(seed=9, web=100)[0]
    assert (detector.score_rows(new_rows.assign(service="IRC")) > 0).mean() > 0.9
    assert (detector.score_rows(new_rows.assign(service="imap")) > 0).mean() < 0.1
    assert not detector.model_.profile.count_unexpected_values(detector.student_.encoder, rows)


def test_replay_buffer_survives_saving_and_later_updates(detectors, make_flows, measure_alarm_rate, tmp_path):
    detectors["two classes"].update(*make_flows(backup=5)).save(tmp_path / "model.npz")
    detector = nkd.load(tmp_path / "model.npz")
    assert table_to_records(detector.model_.labelled_samples.columns) == table_to_records(
        detectors["two classes"].model_.labelled_samples.columns
    )
    for seed in range(3):
        detector.update(*make_flows(seed, flood=20, tunnel=5))
    assert measure_alarm_rate(detector, "backup") < 0.05 < 0.95 < measure_alarm_rate(detector, "tunnel")
    assert [(record.normal, record.attacks) for record in detector.model_.updates] == [(5, 0), *[(0, 25)] * 3]


@pytest.mark.parametrize("classes", [[0, 2], [0, -2], [0]])
def test_load_rejects_invalid_replay_buffer_classes(detectors, make_flows, tmp_path, classes):
    detectors["two classes"].update(*make_flows(backup=2)).save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as archive:
        np.savez(tmp_path / "changed.npz", **{**archive, "correction_classes": np.array(classes, np.int64)})
    with pytest.raises(InputError, match="invalid correction"):
        nkd.load(tmp_path / "changed.npz")


def test_replay_buffer_is_bounded_and_stores_only_input_columns(detectors, make_flows, measure_alarm_rate):
    detector = detectors["two classes"].update(*make_flows(backup=5))
    features, labels = make_flows(web=1100, tunnel=10)
    detector.update(features.assign(src_ip="192.0.2.1"), labels)
    samples = detector.model_.labelled_samples
    assert (count_rows(samples.columns), tuple(samples.columns)) == (
        MAX_LABELLED_SAMPLES,
        detector.student_.encoder.columns,
    )
    assert samples.is_attack.sum() == 10  # misclassified rows have priority
    assert measure_alarm_rate(detector, "backup") < 0.05


def test_update_warns_of_conflicts_and_keeps_newest_label(detectors, make_flows):
    detector, rows = detectors["two classes"], make_flows(backup=2)[0]
    with pytest.warns(UserWarning, match="rows") as caught:
        detector.update(rows.iloc[[0, 0, 0, 1, 1, 1]], ["normal", "attack", "normal", "", "normal", "attack"])
    first, second = (str(warning.message) for warning in caught)
    assert first.startswith("rows 0, 1, 2 ") and first.endswith('treated as "normal"')
    assert second.startswith("rows 4, 5 ") and second.endswith("excluded")
    with pytest.warns(UserWarning, match="another label for row 0"):
        detector.update(rows[:1], ["attack"])
    assert detector.model_.labelled_samples.classes.tolist() == [1]
    assert detector.score_rows(rows[:1]) > 0


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["normal", "nromal"], 'unclear what the label "nromal"'),
        (["attack", "Bening"], "unclear what"),
        (["benign malware", "attack"], "unclear what"),
        (["ok", "ok"], "unclear what"),
        (["??", "normal"], "unclear what"),
        (["harmlos", "angriff"], "one may mean it"),
        ([0.5, 0.25], "continuous"),
        ([None, " "], "no row has a label"),
        (["normal"], "1 `labels` for 2 rows"),
    ],
)
def test_update_rejects_ambiguous_labels_without_changing_model(
    detectors, trained_detectors, make_flows, labels, message
):
    with pytest.raises(InputError, match=message):
        detectors["two classes"].update(make_flows(backup=2)[0], labels)
    assert detectors["two classes"].model_ is trained_detectors["two classes"].model_


def test_update_applies_normal_and_ignore_settings(detectors, make_flows):
    detector = detectors["two classes"].set_params(normal=["ok*", "unused"], ignore="skip")
    detector.update(make_flows(backup=4)[0], ["OK by admin", "normal", "skip", "flood"])
    assert detector.model_.labelled_samples.classes.tolist() == [0, 0, 1]


def test_update_extends_out_of_range_detector_only_to_normal_rows(detectors, make_flows):
    rows, labels = make_flows(backup=4)
    rows.loc[0, "duration"] = np.nan
    student = detectors["unlabelled"].update(rows, labels).student_
    out_of_range_rows = pd.concat([rows.assign(service="irc"), rows.assign(size=1e12), rows.assign(size=np.nan)])
    assert student.score_rows(rows).max() < 0
    assert student.score_rows(out_of_range_rows).min() > OUT_OF_RANGE_SCORE
    assert logits_to_scores(quantise(student).compute_logits(out_of_range_rows)).min() > 0


def test_update_keeps_unseen_category_alarm(detectors, make_flows, tmp_path):
    rows, labels = make_flows(web=6)
    rows = rows.assign(service=list("abcdef"), duration=np.inf)
    detectors["unlabelled"].update(rows, labels).save(tmp_path / "model.npz")
    detector = nkd.load(tmp_path / "model.npz")
    assert detector.score_rows(rows).max() < 0
    for anomalies in (rows.assign(service="g"), rows.assign(duration=1e9), rows.assign(size=1e12)):
        assert detector.score_rows(anomalies).min() > OUT_OF_RANGE_SCORE


@require_tools("gcc")
@pytest.mark.parametrize("format", [None, "c-int8", "python"])
def test_update_keeps_alarm_between_training_range_and_labelled_outliers(detectors, make_flows, format):
    detector, rows = detectors["unlabelled"], make_flows(web=1)[0]
    for size in (4e9, 4e13):
        detector.update(rows.assign(size=size), ["normal"])
    table = pd.concat([rows.assign(size=size) for size in (3000, 4e9, 4e13, 4e6, 4e8, 4e11, 4e15)])
    scores = detector.score_rows(table)
    if format:
        scores = run_export(export(detector.model_, format), detector.student_, table, ["gcc"]).scores
    assert (scores > 0).tolist() == [False] * 3 + [True] * 4


def test_update_rehearsal_keeps_recall_on_synthetic_anomalies(trained_detectors, make_flows):
    model = trained_detectors["unlabelled"].model_
    rows = make_flows(web=25, dns=25)[0]
    rows["size"] *= np.random.default_rng(0).lognormal(0, 1, len(rows))
    anomalies = create_anomalies(model)
    configs = QUICK_FINE_TUNE_CONFIG, replace(QUICK_FINE_TUNE_CONFIG, anomaly_count=0)
    traffic = TrafficReservoir(model.student, 0)
    traffic.add_batch(rows)
    updated = [
        update_model(model, rows, encode_labels(["normal"] * len(rows)), traffic, 0, config).model for config in configs
    ]
    before, rehearsed, unrehearsed = (
        estimate_anomaly_recall(version.student, anomalies) for version in (model, *updated)
    )
    assert before - rehearsed < (before - unrehearsed) / 2


def test_update_with_many_range_checked_columns_stays_within_parameter_limit(quick, quick_updates):
    table = np.random.default_rng(0).exponential(size=(1200, 80))
    detector = nkd.Detector(quick).fit(table)
    detector.update(table[:20] * 3, ["normal", "attack"] * 10, table)
    assert detector.student_.network.parameters.size <= 4466
    assert len(set(detector.student_.encoder.ramps.column)) == 80


def test_update_of_version_1_model_keeps_other_verdicts(root, quick_updates, tmp_path):
    detector = nkd.load(root / "tests/model/version-1.npz")
    table = pd.DataFrame({"size": [900, 0, 250], "proto": ["new", "tcp", "udp"]})
    assert (detector.score_rows(table) > 0).tolist() == [False, True, True]
    detector.update(table[:1], ["attack"]).save(tmp_path / "model.npz")
    assert (nkd.load(tmp_path / "model.npz").score_rows(table) > 0).all()


def test_update_gives_same_scores_for_array_and_data_frame(detectors, trained_detectors, make_flows):
    features, labels = make_flows(backup=5, dns=5)
    by_name = detectors["two classes"].update(features.iloc[:, ::-1], labels, features).score_rows(features)
    detectors["two classes"].model_ = trained_detectors["two classes"].model_
    by_position = (
        detectors["two classes"].update(features.to_numpy(), list(labels), features.to_numpy()).score_rows(features)
    )
    np.testing.assert_array_equal(by_name, by_position)


@settings(max_examples=12)
@given(student_cases(), st.integers(1, 12))
def test_random_student_can_be_updated_and_saved(quick_updates, tmp_path, case, count):
    student, table = case
    detector = nkd.Detector()
    detector.model_ = create_model(student, table)
    indices = detector.pick(table, count)
    detector.update({name: column[indices] for name, column in table.items()}, ["normal"] * len(indices), table)
    save_model(detector.model_, tmp_path / "model.npz")
    loaded = load_model(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.student.score_rows(table), detector.score_rows(table))
    assert loaded.student.encoder.columns == student.encoder.columns
    assert len(loaded.labelled_samples.classes) == len(indices)
