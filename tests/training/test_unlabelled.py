import json
import re

import numpy as np
import pandas as pd
import pytest

import nkd
from nkd import InputError
from nkd.data import generate
from nkd.teachers import NoveltyTeacher
from nkd.training import Settings, prepare_dataset
from nkd.training.metrics import compute_metrics
from nkd.training.out_of_range_units import OUT_OF_RANGE_SCORE


@pytest.fixture(scope="module")
def normal():
    table = generate(5000, seed=2).drop(columns="origin")
    return table[table["label"] == "normal"].drop(columns="label").reset_index(drop=True)


@pytest.fixture(scope="module")
def unlabelled(quick, normal):
    return nkd.Detector(quick).fit(normal)


@pytest.fixture(scope="module")
def attack(normal):
    """A row with frequent categories and the maximum of every numeric column."""
    return normal.head(1).assign(**normal.select_dtypes("number").max())


def test_unlabelled_student_detects_attacks_and_round_trips_through_file(unlabelled, traffic, tmp_path):
    features, labels = traffic
    rates = compute_metrics((labels != "normal").to_numpy(), unlabelled.score_rows(features))
    assert rates["auc"] > 90
    assert rates["false_alarm_rate"] < 3
    assert set(unlabelled.predict(features)) == {"normal", "attack"}
    assert unlabelled.student_.network.parameters.size <= 4466
    unlabelled.save(tmp_path / "model.npz")
    loaded = nkd.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.score_rows(features), unlabelled.score_rows(features))
    assert (loaded.get_params(), loaded.model_.is_label_free) == (unlabelled.get_params(), True)


@pytest.mark.parametrize(("label", "verdicts"), [("BENIGN", {"BENIGN", "attack"}), (0, {0, 1})])
def test_all_normal_labels_give_same_student_as_no_labels(quick, normal, unlabelled, traffic, label, verdicts):
    detector = nkd.Detector(quick).fit(normal, [label] * len(normal))
    np.testing.assert_array_equal(detector.student_.network.parameters, unlabelled.student_.network.parameters)
    assert set(detector.predict(traffic[0])) == verdicts


def test_custom_novelty_teacher_keeps_out_of_range_detector(quick, normal):
    recipe = nkd.Detector(quick, teacher=NoveltyTeacher(groups=2), epochs=1).fit(normal).model_.recipe
    assert (recipe.teacher.fields["groups"], recipe.guarded) == (2, True)
    assert recipe.schedule.fields["epochs"] == 1


def test_duplicated_unlabelled_attack_raises_alarm_and_is_reported(cli, normal, attack):
    duplicate_count = len(normal) // 50
    pd.concat([normal, *[attack] * duplicate_count]).to_csv("flows.csv", index=False)
    status, out, _ = cli("train", "flows.csv", "--unlabelled", "-o", "model.npz")
    assert status == 0
    assert nkd.load("model.npz").score_rows(attack)[0] > 0
    assert re.search(rf"^{duplicate_count} +{duplicate_count} +[\d.]+ +{len(normal) + 1} +\w", out, re.MULTILINE)


def test_outlier_report_keeps_file_row_numbers_when_rows_are_excluded(cli, normal, attack):
    table = pd.concat([normal, attack.assign(protocol_type="gre", flag="new", service="new")]).assign(label="benign")
    table.iloc[:100, -1] = "background"
    table.to_csv("flows.csv", index=False)
    _, out, _ = cli("train", "flows.csv", "-o", "model.npz")
    assert re.search(rf"^1 +1 +[\d.]+ +{len(table)} ", out, re.MULTILINE)


def test_train_without_labels_fails_and_suggests_unlabelled_flag(cli, normal, tmp_path):
    normal.to_csv("flows.csv", index=False)
    normal.assign(label="").to_csv("blank.csv", index=False)
    for arguments in (["flows.csv"], ["blank.csv"], ["flows.csv", "--unlabelled", "--normal", "ok"]):
        status, _, err = cli("train", *arguments, "-o", "model.npz")
        assert (status, err.count("\n"), "--unlabelled" in err) == (1, 1, True)
    assert not (tmp_path / "model.npz").exists()


@pytest.mark.parametrize("name", ["label", "Verdict of the analyst", "notes"])
def test_unlabelled_flag_excludes_label_column(cli, traffic, name):
    features, labels = traffic
    features.assign(**{name: labels}).to_csv("flows.csv", index=False)
    _, out, _ = cli("train", "flows.csv", "--unlabelled", "-o", "model.npz")
    assert name in nkd.load("model.npz").left_out_
    assert f"calls {(labels != 'normal').sum():,} of them attacks" in out


def test_constant_columns_are_included_unless_date_or_empty():
    table = {"bytes": np.arange(50) % 7, "proto": ["tcp"] * 50, "errors": [0] * 50, "day": [3] * 50, "ttl": [None] * 50}
    assert prepare_dataset(table, None, Settings()).roles.included == ["bytes", "proto", "errors"]


@pytest.mark.parametrize("is_text", [False, True])
def test_timestamped_rows_are_split_in_time_blocks(is_text):
    rng = np.random.default_rng(0)
    seconds = rng.permutation(2000)
    times = pd.to_datetime(1.7e9 + seconds, unit="s").astype(str) if is_text else 1.7e9 + seconds
    split = prepare_dataset({"ts": times, "bytes": rng.random(2000)}, None, Settings()).split
    blocks = [set(seconds[indices] // 100) for indices in (split.fit, split.validation, split.test)]
    assert [len(block_set) for block_set in blocks] == [12, 6, 2]
    assert len(set.union(*blocks)) == 20


def test_few_timestamped_rows_set_threshold_by_cross_fitting(quick, normal):
    threshold = nkd.Detector(quick).fit(normal[:100].assign(ts=1.7e9 + np.arange(100))).model_.threshold
    assert threshold.method == "cross-fitted"
    assert 85 <= threshold.rows <= 90


def test_calibrate_rejects_contaminated_rows_and_accepts_clean_rows(unlabelled, normal, attack, tmp_path):
    unlabelled.save(tmp_path / "model.npz")
    detector = nkd.load(tmp_path / "model.npz")
    with pytest.raises(InputError, match="synthetic anomalies"):
        detector.calibrate(pd.concat([normal, *[attack] * (len(normal) // 50)]))
    assert (detector.calibrate(normal, 0.02).score_rows(normal) > 0).mean() == pytest.approx(0.02, abs=0.002)


def test_evaluate_reports_alarm_percent_without_labels(cli, unlabelled, traffic):
    unlabelled.save("model.npz")
    traffic[0].to_csv("flows.csv", index=False)
    alarm_count = int((unlabelled.score_rows(traffic[0]) > 0).sum())
    assert f"2,000 rows: {alarm_count:,} alarms" in cli("evaluate", "flows.csv", "-m", "model.npz")[1]
    metrics = json.loads(cli("evaluate", "flows.csv", "-m", "model.npz", "--json")[1])
    assert metrics["alarm_share"] == pytest.approx(alarm_count / 20)
    assert cli("evaluate", "flows.csv", "-m", "model.npz", "--label", "verdict")[0] == 1


def generate_connections(rng, normal_count, probe_count):
    """Return flows of a client, and unanswered probes of it from outside."""
    packets = np.append(rng.geometric(0.05, normal_count) + 2, np.full(probe_count, 2))
    is_probe = np.arange(len(packets)) >= normal_count
    service = rng.choice(["ssl", "http", "dns"], len(packets), p=[0.6, 0.2, 0.2])
    table = pd.DataFrame(
        {
            "dst_port": np.where(
                is_probe, rng.choice([23, 445, 3389, 50000], len(packets)), np.where(service == "dns", 53, 443)
            ),
            "service": np.where(is_probe, "none", service),
            "state": np.where(is_probe | (rng.random(len(packets)) < 0.03), "S0", "SF"),
            "is_local": np.where(is_probe, "F", "T"),
            "duration": np.where(is_probe, 0.001, 1) * rng.lognormal(0, 1, len(packets)),
            "packets": packets,
            "bytes": packets * np.where(is_probe, 40, rng.integers(60, 1400, len(packets))),
        }
    )
    return table, is_probe


@pytest.mark.parametrize("probe_count", [3, 15, 60])
@pytest.mark.parametrize("is_burst", [False, True])
def test_attacks_hidden_in_training_still_raise_alarms(quick, probe_count, is_burst):
    rng = np.random.default_rng(probe_count)
    table, _ = generate_connections(rng, 3000, probe_count)
    if is_burst:  # all probes lie in one time block
        table["ts"] = 1.7e9 + np.append(np.arange(3000), 500 + rng.random(probe_count))
    later, is_probe = generate_connections(rng, 2000, 200)
    is_alarm = nkd.Detector(quick).fit(table).score_rows(later) > 0
    assert is_alarm[is_probe].mean() >= 0.95
    assert is_alarm[~is_probe].mean() < 0.04


def test_low_false_alarm_rate_takes_priority_over_suspected_attacks(quick):
    table, _ = generate_connections(np.random.default_rng(0), 6000, 100)
    detector = nkd.Detector(quick, false_alarm_rate=0.002).fit(table)
    assert (detector.score_rows(table) > 0).mean() < 0.01


@pytest.mark.parametrize("sign", [1, -1])
def test_extreme_values_hidden_in_training_do_not_widen_allowed_range(quick, sign):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": np.append(rng.uniform(100, 200, 2000), [sign * 1e9] * 20), "rate": rng.random(2020)})
    scores = nkd.Detector(quick).fit(table).score_rows({"size": [sign * 1e5, sign * 1e9], "rate": [0.5, 0.5]})
    assert scores[0] > OUT_OF_RANGE_SCORE > scores[1] > 0


def test_table_of_repeated_rows_raises_few_alarms(quick):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 100, (60, 4))[rng.integers(60, size=3000)]).add_prefix("size_")
    assert (nkd.Detector(quick).fit(table).score_rows(table) > 0).mean() < 0.04


def test_train_reports_lowered_threshold_and_calibrate_restores_rate(cli):
    generate_connections(np.random.default_rng(0), 3000, 60)[0].to_csv("flows.csv", index=False)
    _, out, _ = cli("train", "flows.csv", "--unlabelled", "-o", "model.npz")
    assert 1 < float(re.search(r"which may be attacks, raise alarms: ([\d.]+)%", out)[1]) <= 4
    arguments = ["--normal-file", "flows.csv", "--false-alarm-rate", 0.01, "-m", "model.npz", "-o", "calibrated.npz"]
    assert cli("calibrate", *arguments)[0] == 0
    assert (nkd.load("calibrated.npz").score_rows(nkd.read("flows.csv")) > 0).mean() <= 0.01
    assert "may be attacks" not in cli("info", "-m", "calibrated.npz")[1]
