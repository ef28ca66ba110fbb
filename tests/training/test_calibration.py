import re
from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest

import nkd
from nkd import InputError
from nkd.data import generate
from nkd.model import Threshold, load_model, save_model
from nkd.model.migration import synthesise_prototypes
from nkd.preprocessing import encode_labels
from nkd.training import calibrate
from nkd.training.calibration import CANDIDATE_RATES


@pytest.fixture(scope="module")
def mostly_normal():
    """Traffic with 5% attacks, and its labels."""
    table = generate(4000, seed=5)
    is_attack = (table["label"] != "normal").to_numpy()
    rows = np.append(np.flatnonzero(~is_attack)[:1900], np.flatnonzero(is_attack)[:100])
    return table.iloc[rows], np.where(is_attack[rows], "attack", "normal")


def test_calibrate_rejects_unlabelled_rows_that_contain_attacks(detector, mostly_normal):
    table, labels = mostly_normal
    with pytest.raises(InputError, match="label some of the alarms"):
        calibrate(detector.model_, table, 0.01)
    with pytest.raises(InputError, match="label some of the alarms"):  # some normal labels do not cover the other rows
        calibrate(detector.model_, table, 0.01, encode_labels(np.where(np.arange(2000) < 300, labels, "")))
    assert calibrate(detector.model_, table[labels == "normal"], 0.01).false_alarm_percent <= 1


def test_calibrate_accepts_labels_on_alarms_only(detector, mostly_normal):
    table, labels = mostly_normal
    alarm_labels = encode_labels(
        np.where(detector.score_rows(table) > 0, labels, ""), known_labels=detector.model_.labels
    )
    calibration = calibrate(detector.model_, table, 0.01, alarm_labels)
    assert 1900 <= calibration.is_normal.sum() < 1950
    assert calibration.model.threshold == Threshold(0.01, calibration.is_normal.sum(), "calibrated", ANY, ANY, ANY)


def parse_lowest_rate(error):
    return float(re.search(r"the lowest rate that works is (.*)", str(error.value))[1])


@pytest.mark.parametrize("labels", [None, ["normal"] * 2000])
def test_calibrate_rejects_disabling_threshold_and_names_lowest_rate(detector, mostly_normal, labels):
    table, encoded_labels = mostly_normal[0], labels and encode_labels(labels)
    with pytest.raises(InputError, match="would disable the detector" if labels else "would cut recall") as error:
        calibrate(detector.model_, table, 0.005, encoded_labels)
    rate = parse_lowest_rate(error)
    assert (
        calibrate(detector.model_, table, rate, encoded_labels).model.estimate_recall()
        >= detector.remembered_recall_ * 2 / 3
    )
    with pytest.raises(InputError):
        calibrate(detector.model_, table, CANDIDATE_RATES[CANDIDATE_RATES.index(rate) - 1], encoded_labels)


def test_calibrate_keeps_unseen_category_alarm(quick):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.uniform(100, 200, 1000), "service": rng.choice(["dns", "http"], 1000)})
    detector = nkd.Detector(quick).fit(rows)
    later = rows.assign(service=rows["service"].mask(rows.index < 200, "quic"))
    with pytest.raises(InputError, match="unseen categories") as error:
        detector.calibrate(later, 0.01, ["normal"] * 1000)
    assert parse_lowest_rate(error) == 0.2
    assert (detector.calibrate(later, 0.2, ["normal"] * 1000).score_rows(rows.assign(service="irc")) > 0).all()
    with pytest.raises(InputError, match="no rate works"):
        detector.calibrate(rows.assign(service="quic"), 0.01, ["normal"] * 1000)


def test_repeated_calibration_on_normal_labels_cannot_disable_detector(detector, traffic, tmp_path):
    model, attacks = detector.model_, traffic[0][traffic[1] != "normal"]
    with pytest.raises(InputError, match="would disable the detector"):
        for percentile in range(10, 100, 10):
            index = model.student.score_rows(attacks).argsort()[len(attacks) * percentile // 100]
            calibration = calibrate(model, attacks.iloc[[index] * 100], 0.01, encode_labels(["normal"] * 100))
            save_model(calibration.model, tmp_path / "model")
            model = load_model(tmp_path / "model")
    assert 2 / 3 <= model.estimate_recall() / detector.remembered_recall_ < 0.9


def test_calibrate_limits_unlabelled_increase_without_attack_prototypes(detector, mostly_normal):
    table, labels = mostly_normal
    model = replace(
        detector.model_, prototypes=synthesise_prototypes(detector.student_.encoder, detector.model_.profile)
    )
    assert calibrate(model, table[labels == "normal"], 0.01).false_alarm_percent <= 1
    with pytest.raises(InputError, match="has no attack prototypes"):
        calibrate(model, table, 0.01)
    assert calibrate(model, table, 0.01, encode_labels(["normal"] * 2000)).false_alarm_percent <= 1


def test_calibrate_limits_increase_on_unlabelled_ood_rows(detector, mostly_normal):
    """The attack prototypes would still be detected, but they do not represent another network's attacks."""
    table, labels = mostly_normal
    normal = table[labels == "normal"]
    model = replace(detector.model_, student=detector.student_.shift_threshold(-10))
    assert calibrate(model, normal, 0.1).model.threshold.unchecked_rise > 1
    small_radius_model = replace(model, prototypes=model.prototypes._replace(ood_radius=1e-6))
    with pytest.raises(InputError, match=r"% of the rows with no label are unlike .* train on this traffic"):
        calibrate(small_radius_model, normal, 0.1)
    assert calibrate(small_radius_model, normal, 0.1, encode_labels(["normal"] * len(normal))).false_alarm_percent <= 10


def test_repeated_unlabelled_calibration_limits_cumulative_recall_loss(detector, traffic, tmp_path):
    model, in_distribution_rows = detector.model_, traffic[0][~detector.unfamiliar(traffic[0])]
    with pytest.raises(InputError, match="would cut recall"):
        for _ in range(200):
            index = np.abs(
                model.student.score_rows(in_distribution_rows) + 0.4
            ).argmin()  # for an increase of about 0.1
            save_model(calibrate(model, in_distribution_rows.iloc[[index] * 100], 0.01).model, tmp_path / "model")
            model = load_model(tmp_path / "model")
    assert 5 < detector.remembered_recall_ - model.estimate_recall() <= 10


@pytest.mark.parametrize(("rate", "message"), [(0.01, "at least 100 normal rows"), (1, "0.01 is 1%"), (0, "fraction")])
def test_calibrate_rejects_invalid_or_unsupported_rate(detector, traffic, rate, message):
    with pytest.raises(InputError, match=message):
        calibrate(detector.model_, traffic[0][:99], rate)
