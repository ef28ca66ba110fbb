import numpy as np
import pandas as pd
import pytest

import nkd
from nkd.export.quantise import quantise
from nkd.features import HOST_FEATURE_NAMES, compute_host_features
from nkd.model import Settings
from nkd.training import prepare_dataset
from nkd.training.host_limits import LIMIT_BOUNDS, fit_host_limits
from nkd.training.host_units import attach_host_limits, detach_host_limits, read_host_limits

FLOORS = {name: bounds.floor for name, bounds in LIMIT_BOUNDS.items()}


def fit_limits(*tables, incidents_per_day=1):
    dataset = prepare_dataset(pd.concat(tables, ignore_index=True), None, Settings())
    return fit_host_limits(dataset, np.arange(len(dataset.labels)), incidents_per_day)


def add_host_columns(flows):
    return flows.assign(**compute_host_features(flows))


def create_detector(model):
    detector = nkd.Detector()
    detector.model_ = model
    return detector


@pytest.fixture(scope="module")
def labelled_model(quick, office):
    flows, _ = office
    labels = np.where(flows["duration"] > 6, np.where(flows["src_bytes"] > 9000, "large", "long"), "normal")
    return nkd.Detector(quick, multiclass=True, host_features=True).fit(flows, labels).model_


@pytest.fixture(params=["office_model", "labelled_model"])
def model(request):
    return request.getfixturevalue(request.param)


def test_every_host_feature_has_bounds():
    assert sorted(LIMIT_BOUNDS) == sorted(HOST_FEATURE_NAMES)


def test_limit_is_floor_or_twice_highest_training_value(office):
    flows, attacks = office
    assert fit_limits(flows) == FLOORS
    highest = compute_host_features(attacks["beacon"])["host_regular_intervals_1h"].max()
    assert fit_limits(flows, attacks["beacon"]) == FLOORS | dict.fromkeys(
        ["host_regular_intervals_1h", "host_long_intervals_1h"], 2 * highest
    )


def test_jittered_beacon_in_training_raises_no_alarm_however_long_it_runs(quick, office):
    flows, attacks = office
    intervals = 60 * np.random.default_rng(0).uniform(0.75, 1.25, 600)
    beacon = add_host_columns(attacks["beacon"].assign(timestamp=flows["timestamp"][0] + intervals.cumsum()))
    student = nkd.Detector(quick).fit(pd.concat([flows, beacon[:100][flows.columns]])).student_
    assert beacon["host_jittered_intervals"].max() > 300
    assert np.mean(student.score_rows(beacon) > 0) < 0.05
    assert np.mean(quantise(student).compute_logits(beacon)[:, 1] > 0) < 0.05


def test_large_incident_budget_ignores_highest_hours(office):
    flows, attacks = office
    assert fit_limits(flows, attacks["upload"])["host_target_bytes_1h"] > 200e6
    assert fit_limits(flows, attacks["upload"], incidents_per_day=100) == FLOORS


@pytest.mark.parametrize("kind", ["flood", "host scan"])
def test_blatant_attack_in_training_raises_no_limit(office, kind):
    flows, attacks = office
    assert fit_limits(flows, attacks[kind]) == FLOORS


def test_routine_high_value_raises_limit(office):
    flows, attacks = office
    scan = attacks["host scan"]
    rounds = [scan.assign(timestamp=scan["timestamp"] + 3700 * hour) for hour in range(-11, 11)]
    assert fit_limits(flows, *rounds)["host_new_hosts_1m"] > 1000


def test_labelled_attacks_lower_limit_below_floor(quick, office):
    flows, attacks = office
    slow_beacon = attacks["beacon"][::5]
    table = pd.concat([flows, slow_beacon], ignore_index=True)
    detector = nkd.Detector(quick, host_features=True).fit(table, table["src_ip"] == "192.0.2.66")
    assert read_host_limits(detector.student_.encoder)["host_regular_intervals_1h"] < 12
    assert detector.held_out_["student"]["recall"] > 80


def test_values_within_limits_leave_scores_unchanged(model, office):
    flows, student = office[0], model.student
    expected = detach_host_limits(student).score_rows(flows)
    assert student.network.parameters.size <= 4466
    for values in (read_host_limits(student.encoder), dict.fromkeys(FLOORS, np.nan), dict.fromkeys(FLOORS, 0), {}):
        assert student.score_rows(flows.assign(**values)) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", HOST_FEATURE_NAMES)
def test_value_above_limit_raises_alarm_in_float_and_int8(model, office, name):
    limit = read_host_limits(model.student.encoder)[name]
    rows = office[0].assign(**{name: np.ceil(1.000001 * limit)})
    assert (model.student.score_rows(rows) > 0).all()
    assert (quantise(model.student).compute_logits(rows)[:, 1:].max(axis=1) > 0).all()


def test_int8_agrees_with_float_within_limits(model, office):
    rows = add_host_columns(office[0])
    is_alarm = quantise(model.student).compute_logits(rows)[:, 1:].max(axis=1) > 0
    assert np.mean(is_alarm == (model.student.score_rows(rows) > 0)) > 0.995


def test_detach_inverts_attach(model, office):
    flow_student = detach_host_limits(model.student)
    attached = attach_host_limits(flow_student, FLOORS, model.recipe.guarded, office[0])
    detached = detach_host_limits(attached)
    assert attached.network.sizes == model.student.network.sizes
    assert np.array_equal(detached.network.parameters, flow_student.network.parameters)
    assert all(map(np.array_equal, detached.activation_statistics, flow_student.activation_statistics))
    assert detached.encoder.columns == flow_student.encoder.columns


def test_detach_rejects_student_with_other_weights_on_host_features(host_detector):
    with pytest.raises(nkd.InputError, match="no limits"):
        detach_host_limits(host_detector.student_)


@pytest.mark.usefixtures("quick_updates")
@pytest.mark.parametrize("kind", ["beacon", "upload"])
def test_update_allows_episode_labelled_normal_and_keeps_other_limits(model, office, kind):
    _, attacks = office
    detector, rows = create_detector(model), add_host_columns(attacks[kind])
    assert np.mean(detector.score_rows(rows) > 0) > 0.9
    detector.update(rows[-100::10], ["normal"] * 10)
    assert np.mean(detector.score_rows(rows) > 0) < 0.2
    assert np.mean(detector.score_rows(attacks["host scan"]) > 0) > 0.9
    assert detector.student_.network.parameters.size <= 4466


@pytest.mark.usefixtures("quick_updates")
def test_update_with_flagged_ordinary_flows_adds_no_false_alarms(office_model, office):
    flows, attacks = office
    detector = create_detector(office_model).update(add_host_columns(attacks["beacon"])[-50:], ["attack"] * 50)
    assert np.mean(detector.score_rows(flows) > 0) < 0.05


@pytest.mark.parametrize(("kind", "is_allowed"), [("beacon", True), ("flood", False)])
def test_calibrate_allows_normal_episode_unless_blatant(office_model, office, kind, is_allowed):
    flows, attacks = office
    table = pd.concat([flows, attacks[kind]], ignore_index=True)
    detector = create_detector(office_model).calibrate(table, 0.01, ["normal"] * len(table))
    assert np.mean(detector.score_rows(attacks[kind]) > 0) == pytest.approx(0 if is_allowed else 1, abs=0.05)
    assert np.mean(detector.score_rows(flows) > 0) < 0.03


def test_calibrate_on_unlabelled_rows_keeps_limits(office_model, office):
    flows, attacks = office
    detector = create_detector(office_model).calibrate(pd.concat([flows, attacks["beacon"]]), 0.02)
    assert read_host_limits(detector.student_.encoder) == FLOORS
    assert detector.model_.evidence.min_alarms == 2 * office_model.evidence.min_alarms
